"""Notice a row of totals under a table, which would be fitted as an observation."""

import math
import re
from collections.abc import Iterator

import polars as pl

from likelynet.data.cells import numbers
from likelynet.data.messages import quoted
from likelynet.data.table import Table

_TOTAL = re.compile(r"\s*(grand total|totals?|totale|totaal|sum|summe|gesamt)\b", re.IGNORECASE)


def check_no_totals(table: Table) -> None:
    """Refuse a last row that both calls itself a total and adds up the rows above it."""
    if table.rows < 3 or table.is_numeric.all():
        return
    native = table.native
    last = (
        native.row(-1) if isinstance(native, pl.DataFrame) else getattr(native, "iloc", native)[-1].tolist()
    )
    label = next((cell for cell in last if isinstance(cell, str) and _TOTAL.match(cell)), None)
    for position, values in _columns_of_numbers(table) if label else ():
        if values[-1] and math.isclose(values[-1], values[:-1].sum(), rel_tol=1e-3):
            raise ValueError(
                f"{table.describe_row(table.rows - 1)} ({quoted(str(label))}) is the total of "
                f"{table.describe(position)}, not an observation; delete the row"
            )


def _columns_of_numbers(table: Table) -> Iterator[tuple[int, pl.Series]]:
    for position in range(table.width):
        cells = table.cells(position)
        if cells.dtype == pl.String:
            text = cells.str.strip_chars()
            yield position, numbers.to_numbers(text, numbers.evident_decimal(text) or ".")
        elif cells.dtype.is_numeric():
            yield position, cells.cast(pl.Float64).fill_nan(None)
