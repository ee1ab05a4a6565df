"""A table as a typed Polars frame, read by the rules that a model reads it by."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from likelynet.data.columns import for_each, is_declared_categorical, read_labels, read_values
from likelynet.data.learning import named_columns
from likelynet.data.messages import called_from, option
from likelynet.data.observations import ColumnNames, Roles, observe, report_empty_targets
from likelynet.data.reading import find_inputs
from likelynet.data.schema import Column, Schema
from likelynet.data.series import as_text
from likelynet.data.source import as_source, open_table
from likelynet.data.table import Table

_EXACT_IN_A_FLOAT = 2**53


def read_table(table: Any, *, categorical: Any = None, drop: Any = None, **options: Any) -> pl.DataFrame:
    """Read a file as the command line does, or clean a data frame's text columns in the same way.

    Each column becomes floats, text, datetimes, times or durations, with null for a missing cell.

    Args:
        table: The path of a CSV, Parquet or Excel file, a pattern of Parquet parts, a data frame or an array.
        categorical: Columns to read as labels, whatever they hold. They get Polars' categorical type.
        drop: Columns to leave out, unread.
        options: Those of `open_table`: missing, decimal, date_order, separator, encoding, header_row and sheet.

    Examples:
        >>> ln.read_table("examples/households.csv").shape
        (2000, 5)
    """
    with called_from("read_table"):
        cells = open_table(table, **options).whole
        labelled = cells.positions_of(categorical, option("categorical"))
        dropped = cells.positions_of(drop, option("drop"))
        positions = cells.positions([cells.names[k] for k in named_columns(cells) if k not in dropped])

        def read(position: int) -> pl.Series:
            column = Column(cells.names[position], kind="label" if position in labelled else None)
            return _typed_column(cells, position, column)

        return pl.DataFrame(for_each(read, positions, cells))


def read_target(table: Any, y: str | Sequence[str]) -> np.ndarray:
    """The values of a table's target column, or of several, as `fit` reads them. Empty rows are left out.

    `table` is a data frame, the path of a file, or what `open_table` returns.

    Examples:
        >>> len(ln.read_target("examples/households.csv", ["food_share"]))
        2000
    """
    roles = Roles(ColumnNames([y] if isinstance(y, str) else y))
    pieces = [
        (own.y, own.empty_targets) for own in (observe(piece, roles) for piece in as_source(table).pieces())
    ]
    values = np.concatenate([own for own, _ in pieces])
    report_empty_targets(sum(empty for _, empty in pieces), len(values), roles.y)
    return values


def converted(schema: Schema, table: Table) -> Table:
    """A file's table with its features of numbers and dates already read, for a caller that predicts it often."""
    if table.origin.declares_types:
        return table
    frame = table.native.clone()
    for column, position in zip(schema.numeric, find_inputs(schema, table).tolist(), strict=False):
        frame.replace_column(position, _typed_column(table, position, column).alias(frame.columns[position]))
    return Table(frame, table.keys, table.origin, table.row_numbers)


def _typed_column(table: Table, position: int, column: Column) -> pl.Series:
    with table.naming(table.describe(position)):
        cells, named = table.cells(position), column.kind == "label"
        column, values = read_values(cells, column, table)
        if column.kind == "label":
            distinct, index = read_labels(cells, column, table, merge_codes=not named)
            values = pl.Series(distinct, dtype=pl.String).gather(index)
            if is_declared_categorical(cells) or named:
                values = values.cast(cells.dtype if is_declared_categorical(cells) else pl.Categorical)
            elif not values.count() and not named:
                values = values.cast(pl.Float64)
        elif column.kind == "time":
            values = (values % 86_400 * 1e9).round().cast(pl.Int64).cast(pl.Time)
        elif column.kind == "duration":
            values = (values * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
        elif column.kind == "number" and (values.abs() > _EXACT_IN_A_FLOAT).any():
            # Identifiers of 16 digits or more would change as floats.
            text = as_text(cells).str.strip_chars().set(values.is_null(), None)
            if text.str.contains("^-?[0-9]+$").all():
                whole = text.cast(pl.Int64, strict=False)
                values = whole if whole.count() == text.count() else text
    return values.alias(column.name)
