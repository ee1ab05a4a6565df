"""From a file name to a typed frame."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import polars as pl

from .cells import CellError, Cells, has_content, is_filled
from .columns import Context, as_text, read_column
from .names import find_column, quoted, tidy_name
from .numbers import shared_decimal
from .options import Kind, ReadOptions
from .sources import read_cells

_TOTAL = re.compile(r"\s*(grand total|totals?|totale|totaal|sum|summe|gesamt)\b", re.IGNORECASE)
_ROWS_OF_EVIDENCE = 1000


def read_table(
    source: str,
    options: ReadOptions,
    *,
    kinds: Mapping[str, Kind | None] = MappingProxyType({}),
    only: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    verbatim: Sequence[str] = (),
) -> pl.DataFrame:
    """Read a table whose columns are Float64 (number), String (category) or Datetime (date).

    `kinds` forces the kinds of some columns; the rest are inferred from all their cells. `only` keeps just
    those columns, in that order, and `drop` leaves some out. `verbatim` columns are always kept, as
    untouched text. A column comes back under the name that the caller used for it.
    """
    try:
        return _typed(read_cells(source, options), options, kinds, only, drop, verbatim)
    except ValueError as error:
        raise ValueError(f"{'standard input' if source == '-' else source}: {error}") from None


def _typed(
    cells: Cells,
    options: ReadOptions,
    kinds: Mapping[str, Kind | None],
    only: Sequence[str] | None,
    drop: Sequence[str],
    verbatim: Sequence[str],
) -> pl.DataFrame:
    filled = has_content(cells.frame)
    if not filled.any():
        raise ValueError("it has no rows of data below the column names")
    frame = cells.frame if filled.all() else cells.frame.filter(filled)
    row_numbers = filled.arg_true() + cells.first_row
    named = _named_columns(cells.headers, frame)
    headers = [header for header, _ in named]
    columns = dict(named)

    kind_of = {find_column(name, headers): kind for name, kind in kinds.items()}
    untouched = {find_column(name, headers) for name in verbatim}
    evidence = functools.cache(lambda: shared_decimal(frame.head(_ROWS_OF_EVIDENCE)))
    context = Context(options, cells.separator, evidence)
    selected = _select(headers, list(kinds), only, drop, verbatim)

    def read(header: str) -> pl.Series:
        column = columns[header]
        try:
            return (
                as_text(column) if header in untouched else read_column(column, kind_of.get(header), context)
            )
        except ValueError as error:
            row = f", row {row_numbers[error.position]}" if isinstance(error, CellError) else ""
            raise ValueError(f"column {quoted(header)}{row}: {error}") from None

    # Polars converts a single column on a single core, but releases the GIL.
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        table = pl.DataFrame(dict(zip(selected.values(), pool.map(read, selected), strict=True)))
    _check_no_totals(frame, table, row_numbers[-1])
    return table


def _named_columns(headers: list[str], frame: pl.DataFrame) -> list[tuple[str, pl.Series]]:
    """Name unnamed columns by position, and leave out those that are empty too."""
    return [
        (tidy_name(header) or f"column_{position}", column)
        for position, (header, column) in enumerate(zip(headers, frame, strict=True), start=1)
        if header.strip() or is_filled(column).any()
    ]


def _select(
    headers: list[str],
    forced: list[str],
    only: Sequence[str] | None,
    drop: Sequence[str],
    verbatim: Sequence[str],
) -> dict[str, str]:
    """Map each header that is kept to the name that the caller knows it by."""
    names: dict[str, str] = {}
    for name in [*(only or ()), *forced, *verbatim]:
        header = find_column(name, headers)
        if names.setdefault(header, name) != name:
            raise ValueError(
                f"{quoted(names[header])} and {quoted(name)} both match column {quoted(header)}; "
                "spell it one way, or add the column that is missing"
            )
    carried = [find_column(name, headers) for name in verbatim]
    dropped = {find_column(name, headers) for name in drop} - set(carried)
    wanted = headers if only is None else [*(find_column(name, headers) for name in only), *carried]
    kept = {header: names.get(header, header) for header in wanted if header not in dropped}
    for header, count in Counter(headers).items():
        if count > 1 and header in kept:
            raise ValueError(
                f"{count} columns are called {quoted(header)}; rename them, or give --header-row "
                "if the names are in another row"
            )
    return kept


def _check_no_totals(cells: pl.DataFrame, table: pl.DataFrame, row_number: int) -> None:
    """Refuse a last row that both calls itself a total and adds up the rows above it."""
    last_texts = (column[-1] or "" for column in cells if column.dtype == pl.String)
    label = next((text for text in last_texts if _TOTAL.match(text)), None)
    if label is None or table.height < 3:
        return
    for column in table.select(pl.col(pl.Float64)):
        if column[-1] and math.isclose(column[-1], column[:-1].sum(), rel_tol=1e-3):
            raise ValueError(
                f"row {row_number} ({quoted(label)}) is the total of column {quoted(column.name)}, "
                "not an observation; delete the row"
            )
