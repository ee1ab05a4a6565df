"""From a file name to a typed frame."""

import contextlib
import functools
import math
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType
from typing import Any, NamedTuple

import polars as pl

from .cells import CellError, Cells, has_content, is_filled
from .columns import Context, Spelling, as_text, read_column
from .labels import match_labels
from .names import find_column, quoted, tidy_name
from .numbers import shared_decimal
from .options import Kind, ReadOptions
from .pieces import Share, Source

_TOTAL = re.compile(r"\s*(grand total|totals?|totale|totaal|sum|summe|gesamt)\b", re.IGNORECASE)
_ROWS_OF_EVIDENCE = 1000
_KINDS: dict[Any, Kind] = {pl.Float64: "number", pl.String: "category", pl.Datetime: "date"}


class Piece(NamedTuple):
    table: pl.DataFrame
    kept: pl.DataFrame  # the columns that were asked for untouched
    row_numbers: pl.Series


def read_table(source: str, options: ReadOptions, **columns: Any) -> pl.DataFrame:
    """The whole of what `read_pieces` gives."""
    return pl.concat(piece.table for piece in read_pieces(open_source(source, options), **columns))


def open_source(source: str, options: ReadOptions) -> Source:
    with _naming(source):
        return Source(source, options)


def is_large(source: Source) -> bool:
    """Whether it is read in several pieces."""
    with _naming(source.name):
        return source.is_large


@contextlib.contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def read_pieces(
    source: Source,
    *,
    kinds: Mapping[str, Kind | None] = MappingProxyType({}),
    only: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    share: Share = Share(),  # noqa: B008
) -> Iterator[Piece]:
    """Pieces of a table whose columns are Float64 (number), String (category) or Datetime (date).

    `kinds` forces the kinds of some columns; the rest are inferred from the first piece, and later pieces must
    agree. `only` takes just those columns, in that order, and `drop` leaves some out. A column comes back under
    the name that the caller used for it.
    """
    settled: dict[str, Spelling] = {}
    first: pl.DataFrame | None = None
    with _naming(source.name):
        for cells, own in source.pieces(share):
            piece = _typed(cells, source.options, settled, kinds, only, drop, keep)
            if first is None:
                first = piece.table
                if not first.height:
                    raise ValueError("it has no rows of data below the column names")
                kinds = {name: _KINDS[dtype.base_type()] for name, dtype in first.schema.items()}
                labels = functools.cache(lambda name: first[name].drop_nulls().unique().to_list())  # noqa: B023
            else:
                texts = [name for name, kind in kinds.items() if kind == "category"]
                piece = piece._replace(
                    table=piece.table.with_columns(
                        match_labels(piece.table[name], labels(name)).alias(name) for name in texts
                    )
                )
            if own and piece.table.height:
                yield piece


def _typed(
    cells: Cells,
    options: ReadOptions,
    settled: dict[str, Spelling],
    kinds: Mapping[str, Kind | None],
    only: Sequence[str] | None,
    drop: Sequence[str],
    keep: Sequence[str],
) -> Piece:
    filled = pl.repeat(True, cells.frame.height, eager=True) if cells.is_typed else has_content(cells.frame)
    frame = cells.frame if filled.all() else cells.frame.filter(filled)
    row_numbers = filled.arg_true().cast(pl.Int64) + cells.first_row
    if not frame.height:
        return Piece(frame, frame, row_numbers)
    named = _named_columns(cells.headers, frame, kinds)
    headers = [header for header, _ in named]
    columns = dict(named)

    kind_of = {find_column(name, headers): kind for name, kind in kinds.items()}
    evidence = functools.cache(lambda: shared_decimal(frame.head(_ROWS_OF_EVIDENCE)))
    context = Context(options, cells.separator, evidence, settled)
    selected = _select(headers, list(kinds), only, drop)

    def read(header: str) -> pl.Series:
        try:
            return read_column(columns[header], kind_of.get(header), context)
        except ValueError as error:
            row = f", row {row_numbers[error.position]}" if isinstance(error, CellError) else ""
            raise ValueError(f"column {quoted(header)}{row}: {error}") from None

    # Polars converts a single column on a single core, but releases the GIL.
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        table = pl.DataFrame(dict(zip(selected.values(), pool.map(read, selected), strict=True)))
    _check_no_totals(frame, table, row_numbers[-1])
    kept = {name: columns[header] for header, name in _select(headers, [], keep, ()).items()}
    return Piece(
        table,
        pl.DataFrame({name: c if cells.is_typed else as_text(c) for name, c in kept.items()}),
        row_numbers,
    )


def _named_columns(
    headers: list[str], frame: pl.DataFrame, wanted: Container[str]
) -> list[tuple[str, pl.Series]]:
    """Name unnamed columns by position, and leave out those that are empty too."""
    return [
        (tidy_name(header) or f"column_{position}", column)
        for position, (header, column) in enumerate(zip(headers, frame, strict=True), start=1)
        if header.strip() or f"column_{position}" in wanted or is_filled(column).any()
    ]


def _select(
    headers: list[str],
    forced: list[str],
    only: Sequence[str] | None,
    drop: Sequence[str],
) -> dict[str, str]:
    """Map each header that is kept to the name that the caller knows it by."""
    names: dict[str, str] = {}
    for name in [*(only or ()), *forced]:
        header = find_column(name, headers)
        if names.setdefault(header, name) != name:
            raise ValueError(
                f"{quoted(names[header])} and {quoted(name)} both match column {quoted(header)}; "
                "spell it one way, or add the column that is missing"
            )
    dropped = {find_column(name, headers) for name in drop}
    wanted = headers if only is None else [find_column(name, headers) for name in only]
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
