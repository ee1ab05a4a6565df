"""Decide, from the training rows, how each column is read and whether it can be a feature."""

import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from likelynet.data.cells.labels import in_natural_order
from likelynet.data.columns import (
    Labels,
    as_numbers,
    for_each,
    is_declared_categorical,
    read_labels,
    read_values,
    time_zone_of,
)
from likelynet.data.dataset import Dataset, Features
from likelynet.data.files.sheet import is_filled
from likelynet.data.messages import listed, option, warn
from likelynet.data.observations import Observations
from likelynet.data.reading import plain_numbers, read_exposure
from likelynet.data.repeats import are_frequencies
from likelynet.data.schema import Column, Schema, Spelling, Target
from likelynet.data.table import Key, Table
from likelynet.data.targets import encode_target

MOST_LABELS = 1_000_000
# A model file holds its labels, and often each one's mean target. A rarer label may be a person's name or address.
FEWEST_ROWS_OF_A_LABEL = 5
_WORTH_A_NOTE = 0.25  # the share of rows whose label is too rare to keep

_EMPTY, _CONSTANT, _DROPPED = "empty in every row", "the same in every row", "dropped, as asked"
_UNIQUE = "identifiers or free text, as no value repeats"
_TOO_RARE = f"no label is in {FEWEST_ROWS_OF_A_LABEL} rows, and a model keeps no rarer one"
_ONLY_FILLED = "free text or rare labels, so only whether the cell is empty is used"
_MANY_RARE = (
    f"many rows have a label that is in fewer than {FEWEST_ROWS_OF_A_LABEL} rows, and these are pooled"
)
_LIKE_DATES = "read as numbers, though they look like dates, so the season and the weekday are ignored"
_DATE_NAME = re.compile("date|datum|fecha|day$", re.IGNORECASE)
_DATE_NUMBERS = ((10_000, 75_000), (19_000_101, 21_001_231))  # a spreadsheet's day numbers, and 20240131
_DERIVE = "Derive numbers or a few labels from it"
_REMEDIES = {
    _UNIQUE: _DERIVE,
    _ONLY_FILLED: _DERIVE,
    _EMPTY: "Fill it in",
    _CONSTANT: "Add rows that differ",
    _LIKE_DATES: "Write them as 2024-01-31",
}


@dataclass(frozen=True)
class FeatureRules:
    """What the caller says about the columns of X."""

    categorical: Any = None  # a column or several, by name or position
    drop: Any = None
    exposure: Key | None = None
    # A formula's columns. Each is a feature whatever it holds, and keeps all of its labels.
    only: Sequence[str] | None = None


def learn_dataset(observed: Observations, target: Target, rules: FeatureRules, rows: int) -> Dataset:
    """`rows` is the size of the whole table, of which these may be a sample."""
    table = observed.table
    categorical, dropped = (
        table.positions_of(keys, option(name))
        for name, keys in (("categorical", rules.categorical), ("drop", rules.drop))
    )
    with_roles = {table.position(column.name) for column in observed.columns}
    exposure = None if rules.exposure is None else table.position(rules.exposure, option("exposure"))
    if needed := sorted(dropped & {*with_roles, exposure, *table.positions(rules.only or ())}):
        raise ValueError(f"{option('drop')} names {table.describe(needed[0])}, which the fit needs")
    if rules.only is None:
        names = {k: table.names[k] for k in named_columns(table) if k not in with_roles}
        table.positions(
            [name for k, name in names.items() if k not in dropped]
        )  # a repeated name is an error
        wanted = [k for k in names if k not in dropped and k != exposure]
    else:
        names = dict(zip(table.positions(rules.only), rules.only, strict=True))
        wanted = list(names)
    learner = _Learner(table, names, observed.weight, categorical, keeps_all=rules.only is not None)
    found = learner.read(wanted)
    columns = {k: column for k, (column, _) in found.items()}
    columns |= {
        k: Column(names[k], "ignored", note=_DROPPED) for k in dropped if k in names and k not in columns
    }
    listing, exposures = [columns[k] for k in names if k in columns], None
    if exposure is not None:
        name = names.setdefault(exposure, table.names[exposure])
        column, exposures = read_exposure(Column(name, "exposure", "number"), exposure, table)
        listing.append(column)
    has_text_names = table.keys is not None and all(isinstance(key, str) for key in table.keys)
    described = (tuple(names.values()), table.has_names, has_text_names, table.origin.options, rows)
    schema = Schema((*listing, *observed.columns), target, *described)

    def stacked(is_label: bool, dtype: type) -> np.ndarray:
        used = [
            own
            for column, own in found.values()
            if column.role == "feature" and (column.kind == "label") == is_label
        ]
        return np.array(used, dtype).reshape(len(used), table.rows).T

    features = Features(stacked(False, float), stacked(True, np.int64), exposures, table.describe_row)
    return Dataset(schema, features, encode_target(target, observed), observed)


def named_columns(table: Table) -> list[int]:
    """All but those that have neither a name nor a cell, such as a separator at the end of each line makes."""
    unnamed = table.origin.unnamed
    return [k for k, name in enumerate(table.names) if name not in unnamed or is_filled(table.cells(k)).any()]


@dataclass
class _Learner:
    table: Table
    names: dict[int, str]
    weight: np.ndarray
    categorical: set[int]
    keeps_all: bool

    def read(self, positions: list[int]) -> dict[int, tuple[Column, np.ndarray]]:
        """Each column, and its numbers or codes."""
        table, options = self.table, self.table.origin.options
        plain = [k for k in positions if table.is_numeric[k] and k not in self.categorical]
        block = np.asfortranarray(plain_numbers(table, np.array(plain, dtype=np.int64), ()))
        spelling = Spelling(options.missing, options.decimal)
        found = {
            k: self._with_range(Column(self.names[k], kind="number", spelling=spelling), values)
            for k, values in zip(plain, block.T, strict=True)
        }
        others = [k for k in positions if k not in found]
        found |= zip(others, for_each(self._read_one, others, table), strict=True)
        return {k: found[k] for k in positions}

    def _read_one(self, position: int) -> tuple[Column, np.ndarray]:
        table, named = self.table, position in self.categorical
        with table.naming(table.describe(position)):
            cells = table.cells(position)
            column = Column(self.names[position], kind="label" if named else None)
            column, values = read_values(cells, column, table)
            if column.kind == "label":
                return self._with_labels(
                    column, read_labels(cells, column, table, merge_codes=not named), cells, named
                )
            column = dataclasses.replace(column, time_zone=time_zone_of(values))
            return self._with_range(column, as_numbers(values, column))

    def _with_range(self, column: Column, values: np.ndarray) -> tuple[Column, np.ndarray]:
        low, high, missing = (
            np.fmin.reduce(values).item(),
            np.fmax.reduce(values).item(),
            np.isnan(values).mean(),
        )
        if math.isnan(low):
            return self._unless_needed(column, _EMPTY), values
        column = dataclasses.replace(column, low=low, high=high, missing_share=missing.item())
        if (
            column.kind == "number"
            and _DATE_NAME.search(column.name)
            and any(a <= low <= high <= b for a, b in _DATE_NUMBERS)
        ):
            column = dataclasses.replace(column, note=_LIKE_DATES)
        return column if low < high or missing else self._unless_needed(column, _CONSTANT), values

    def _unless_needed(self, column: Column, reason: str) -> Column:
        return column if self.keeps_all else Column(column.name, "ignored", column.kind, note=reason)

    @functools.cached_property
    def _repeats(self) -> np.ndarray:
        """How many rows each one stands for. In a table of frequencies, that is its weight."""
        return self.weight if are_frequencies(self.weight) else np.ones(len(self.weight))

    def _with_labels(
        self, column: Column, labels: Labels, cells: pl.Series, named: bool
    ) -> tuple[Column, np.ndarray]:
        uses = dict(zip(labels.distinct, np.bincount(labels.of_row, self._repeats).tolist(), strict=True))
        total, missing = self._repeats.sum().item(), uses.pop(None, 0)
        is_private = not (
            named or is_declared_categorical(cells) or (uses and set(uses) <= {"true", "false"})
        )
        fewest = 1 if self.keeps_all else FEWEST_ROWS_OF_A_LABEL if is_private else 2
        common = {str(label) for label, count in uses.items() if count >= fewest}
        if len(common) > MOST_LABELS:
            raise ValueError(
                f"it has {len(common):,} repeated labels, and the limit is {MOST_LABELS:,}; "
                f"merge the rare ones, or give {option('drop', [column.name])}"
            )
        declared = cells.dtype.categories.to_list() if isinstance(cells.dtype, pl.Enum) else []
        rare = sum(count for count in uses.values() if count < fewest) / total
        repeated = any(1 < count < fewest for count in uses.values())
        # A new row is like a training row left out of the count, which takes its label one row nearer to rare.
        borderline = sum(count for count in uses.values() if count == fewest) / total
        column = dataclasses.replace(
            column,
            labels=tuple([label for label in declared if label in common] or in_natural_order(common)),
            missing_share=missing / total,
            other_share=rare + min(borderline, _WORTH_A_NOTE),
            note=_MANY_RARE if is_private and repeated and rare > _WORTH_A_NOTE else "",
        )
        known = column.vocabulary.exact
        codes = [
            column.missing_code if own is None else known.get(own, column.other_code)
            for own in labels.distinct
        ]
        if not uses and is_private:
            return self._with_range(dataclasses.replace(column, kind="number"), np.full(len(cells), np.nan))
        if not uses:
            column = self._unless_needed(column, _EMPTY)
        elif len(uses) == 1 and not missing:
            column = self._unless_needed(column, _CONSTANT)
        elif not common:
            tells = min(missing, total - missing) >= FEWEST_ROWS_OF_A_LABEL
            column = (
                dataclasses.replace(column, note=_ONLY_FILLED)
                if tells
                else self._unless_needed(column, _TOO_RARE if repeated else _UNIQUE)
            )
        return column, np.array(codes, dtype=np.int64)[labels.of_row]


def report_ignored(schema: Schema) -> None:
    """One warning, which names each column that is not used in full, with the reason and a remedy."""
    lines = []
    for reason in (*_REMEDIES, _TOO_RARE, _MANY_RARE):
        if names := [column.name for column in schema.columns if column.note == reason]:
            keys = names[:12] if schema.has_names else list(map(int, names[:12]))
            remedy = _REMEDIES.get(
                reason, f"To use every label that repeats, give {option('categorical', keys)}"
            )
            lines.append(
                f"{listed(names)}: {reason}. {remedy}; or, to leave it out, give {option('drop', keys)}."
            )
    if lines:
        warn("\n- ".join(["These columns are ignored, wholly or in part:", *lines]))
