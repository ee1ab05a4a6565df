"""Turn a later table into numbers, as a schema says."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from likelynet.data.columns import (
    as_numbers,
    for_each,
    missing_numbers,
    read_codes,
    read_values,
    time_zone_of,
)
from likelynet.data.dataset import Dataset, Features
from likelynet.data.messages import counted, option
from likelynet.data.observations import ColumnNames, Computed, Observations, Roles, observe
from likelynet.data.schema import ANY_ZONE, Column, Kind, Schema, Spelling
from likelynet.data.source import Source, as_source
from likelynet.data.table import Table
from likelynet.data.targets import encode_target


def source_for(schema: Schema, X: Any) -> Source:
    source = as_source(X)
    return (
        source.laid_out_as(schema.options, [own.name for own in schema.needed]) if source.is_file else source
    )


def find_inputs(schema: Schema, table: Table, owner: str = "the model") -> np.ndarray:
    """Where `schema.needed` are: by name, or in order if either table has no names."""
    if table.keys is not None:
        names = [column.name for column in schema.needed]
        if (schema.has_names and table.has_names) or set(names) <= set(table.names):
            return np.array(table.positions(names), dtype=np.int64)
    if table.width != len(schema.inputs):
        raise ValueError(
            f"X has {table.width} features, but {owner} is expecting {len(schema.inputs)} features as input."
        )
    return schema.needed_in_order


def read_features(schema: Schema, table: Table, owner: str = "the model") -> Features:
    positions = find_inputs(schema, table, owner)
    count = len(schema.numeric)
    numbers, without_zone = _read_numbers(schema, positions[:count], table)

    def codes_of(k: int) -> tuple[np.ndarray, str | None]:
        with table.naming(table.describe(positions[count + k])):
            return read_codes(table.native_column(positions[count + k]), schema.labelled[k], table)

    found = for_each(codes_of, range(len(schema.labelled)), table)
    codes = np.array([own for own, _ in found], np.int64).reshape(len(found), table.rows).T
    unseen = {
        own.name: label for own, (_, label) in zip(schema.labelled, found, strict=True) if label is not None
    }
    exposure = None if schema.exposure is None else read_exposure(schema.exposure, positions[-1], table)[1]
    return Features(numbers, codes, exposure, table.describe_row, unseen, without_zone)


def _read_numbers(schema: Schema, positions: np.ndarray, table: Table) -> tuple[np.ndarray, tuple[str, ...]]:
    """(rows, columns), and the names of those that have lost their time zone."""
    columns, plain = schema.numeric, table.is_numeric[positions] & schema.is_plain
    block = plain_numbers(table, positions[plain], schema.options.missing)
    if plain.all():
        return block, ()

    def read(k: int) -> tuple[np.ndarray, bool]:
        column = columns[k]
        with table.naming(table.describe(positions[k])):
            values = read_values(table.cells(positions[k]), column, table)[1]
            lost = column.time_zone not in (None, ANY_ZONE, "UTC") and not time_zone_of(values)
            return as_numbers(values, column), lost and values.count() > 0

    numbers, others, without_zone = (
        np.empty((table.rows, len(columns)), order="F"),
        np.flatnonzero(~plain).tolist(),
        [],
    )
    numbers[:, plain] = block
    for k, (values, lost) in zip(others, for_each(read, others, table), strict=True):
        numbers[:, k] = values
        without_zone += [columns[k].name] * lost
    return numbers, tuple(without_zone)


def plain_numbers(table: Table, positions: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    """Columns of a numeric type, all at once. It gives what `read_values` would, far sooner for a wide table."""
    block = table.numbers(positions)
    if codes := (*missing, *table.origin.options.missing):
        block = np.where(np.isin(block, missing_numbers(codes)), np.nan, block)
    if (infinite := np.isinf(block)).any():
        position = int(positions[infinite.any(0).argmax()])
        with table.naming(table.describe(position)):
            read_values(table.cells(position), Column(table.names[position]), table)  # which refuses them
    return block


def read_exposure(column: Column, position: int, table: Table) -> tuple[Column, np.ndarray]:
    with table.naming(table.describe(position)):
        column, cells = read_values(table.cells(position), column, table)
        values = cells.to_numpy(writable=True)
        if (bad := ~(values > 0)).any():
            raise ValueError(
                f"{counted(int(bad.sum()), 'exposure')} of {len(bad):,} are not positive numbers, such as "
                f"{values[bad][0]:g} in {table.describe_row(int(bad.argmax()))}; correct those rows or leave them out"
            )
    return column, values


def with_remembered(schema: Schema, roles: Roles) -> Roles:
    """Without y, the target is in the columns that it was fitted from.

    Where the target is a column, the weight, event and trials default to the columns that they were fitted from.
    """
    if roles.y is None:
        if not (names := schema.target.names):
            raise ValueError(f"the model was fitted on a target that had no name, so give {option('y')}")
        roles = dataclasses.replace(roles, y=ColumnNames(names))
    if not isinstance(roles.y, str | ColumnNames | Computed):
        return roles
    remembered = {"sample_weight": schema.name_of("weight")}
    if roles.event is None and roles.trials is None:
        remembered |= {"event": schema.name_of("event"), "trials": schema.name_of("trials")}
    return dataclasses.replace(
        roles, **{key: own for key, own in remembered.items() if getattr(roles, key) is None}
    )


def observe_as(schema: Schema, table: Table, roles: Roles) -> Observations:
    """Columns with roles are read as they were in training, and new ones with the same missing codes."""
    target, spelling = schema.target, Spelling(schema.options.missing)
    kind: Kind = "label" if target.form == "classes" else "duration" if target.in_seconds else "number"
    new = [Column(name, "target", kind, spelling) for name in roles.target_names(table)]
    return observe(table, roles, [*new, *schema.columns])


def read_dataset(schema: Schema, table: Table, roles: Roles) -> Dataset:
    observed = observe_as(schema, table, roles)
    return Dataset(
        schema, read_features(schema, observed.table), encode_target(schema.target, observed), observed
    )
