"""Write a frame so that no spreadsheet runs the text in it."""

import itertools
import math
import os
import sys
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import BinaryIO

import polars as pl

from likelynet.atomic import replacing
from likelynet.data.cells.numbers import PLAIN_NUMBER

_SEPARATORS = {".csv": ",", ".tsv": "\t", "": ","}  # devices and pipes have no suffix
_FORMULA = r"^(?:\s*[=+\-@][\s\S]|[\t\r])"
_ROWS_PER_WRITE = 100_000
_SHEET_DIGITS, _FIRST_SHEET_DAY = 15, date(1900, 3, 1)
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL_LENGTH = 1_048_576, 16_384, 32_767


def check_destination(destination: Path | None) -> None:
    """Refuse a suffix that cannot be written; worth calling before long work."""
    if destination is not None and destination.suffix.lower() not in (*_SEPARATORS, ".parquet", ".xlsx"):
        raise ValueError(
            f"{destination}: cannot write {destination.suffix} files; use .csv, .tsv, .parquet or .xlsx"
        )


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Write one table, piece by piece: as CSV to standard output, or in the format that a file's suffix names.

    Examples:
        >>> ln.write_table(model.predict_table(table), "predictions.parquet")
    """
    pieces = iter([frames] if isinstance(frames, pl.DataFrame) else frames)
    if path is None:
        sys.stdout.flush()
        _write_delimited(pieces, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    check_destination(destination := Path(path))
    suffix = destination.suffix.lower()
    with replacing(destination) as partial, partial.open("wb") as file:
        if suffix == ".parquet":
            _write_parquet(pieces, file)
        elif suffix == ".xlsx":
            frame = next(pieces)
            while _check_fits_a_sheet(frame, destination) and (more := next(pieces, None)) is not None:
                frame = frame.vstack(more)
            _write_workbook(frame, file)
        else:
            _write_delimited(pieces, file, _SEPARATORS[suffix])


def _write_parquet(pieces: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    import pyarrow.parquet

    first = next(pieces).to_arrow()
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for table in itertools.chain([first], (piece.to_arrow() for piece in pieces)):
            writer.write_table(table.cast(first.schema))


def _defused(text: pl.Series) -> pl.Series:
    """Put an apostrophe, a spreadsheet's mark for text, before anything that it would calculate."""
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(PLAIN_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(text.name) if risky.any() else text


def _write_delimited(pieces: Iterator[pl.DataFrame], file: BinaryIO, separator: str) -> None:
    texts = (pl.String, pl.Categorical, pl.Enum)
    for k, frame in enumerate(pieces):
        header_row = pl.DataFrame(
            [_defused(pl.Series(frame.columns, dtype=pl.String)).to_list()], orient="row"
        )
        body = pl.DataFrame([_defused(c.cast(pl.String)) if c.dtype in texts else c for c in frame])
        # Python does the writing, so that a closed pipe or a full disk raises the usual OSError.
        for part in (*[header_row] * (k == 0), *body.iter_slices(_ROWS_PER_WRITE)):
            file.write(part.write_csv(include_header=False, separator=separator).encode())


def _check_fits_a_sheet(frame: pl.DataFrame, destination: Path) -> bool:
    too_long = any((c.str.len_chars() > _SHEET_CELL_LENGTH).any() for c in frame if c.dtype == pl.String)
    if frame.height >= _SHEET_ROWS or frame.width > _SHEET_COLUMNS or too_long:
        raise ValueError(
            f"{destination}: a sheet holds at most {_SHEET_ROWS - 1:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_SHEET_CELL_LENGTH:,} characters in a cell; write .csv or .parquet instead"
        )
    return True


def _for_a_sheet(column: pl.Series) -> pl.Series:
    """As text, if a sheet would change it: it keeps 15 digits, no time zone, and no date before March 1900."""
    if column.dtype.is_integer():
        changed = (column.cast(pl.Float64).abs() >= 10**_SHEET_DIGITS).any()
    elif column.dtype in (pl.Date, pl.Datetime):
        changed = (
            bool(getattr(column.dtype, "time_zone", None)) or (column.dt.date() < _FIRST_SHEET_DAY).any()
        )
    else:
        changed = False
    return column.cast(pl.String) if changed else column


def _write_workbook(frame: pl.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter  # type: ignore[import-untyped, unused-ignore]

    # Polars' own writer makes an Excel table, which cannot have both of the headers p_a and p_A.
    settings = {
        "constant_memory": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with xlsxwriter.Workbook(file, settings) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate(
            [frame.columns, *pl.DataFrame(list(map(_for_a_sheet, frame))).iter_rows()]
        ):
            for column, cell in enumerate(cells):
                if isinstance(cell, int | date) or (isinstance(cell, float) and math.isfinite(cell)):
                    sheet.write(row, column, cell)
                elif cell is not None:
                    sheet.write_string(row, column, str(cell))
