"""A table as it comes out of a file, before its columns have kinds."""

from dataclasses import dataclass

import polars as pl

from .names import quoted

MAX_COLUMNS = 20_000
MAX_CELL_LENGTH = 1_000_000


@dataclass(frozen=True)
class Cells:
    """Headers are kept beside the frame, because a file's headers can be blank or repeated."""

    headers: list[str]
    frame: pl.DataFrame
    first_row: int  # the number that a spreadsheet would show beside the frame's first row
    separator: str | None = None  # None for formats that store numbers as numbers
    is_typed: bool = False  # whether a program wrote it, so that a row of missing cells is still a row


class CellError(ValueError):
    """A problem with the first of the `flagged` cells; the caller knows its column and row number."""

    def __init__(self, cells: pl.Series, flagged: pl.Series, problem: str) -> None:
        positions = flagged.arg_true()
        self.position: int = positions[0]
        others = f" (the first of {len(positions):,} such cells)" if len(positions) > 1 else ""
        super().__init__(f"{quoted(str(cells[self.position]))}{others} {problem}")


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"there are {width:,} columns and the limit is {MAX_COLUMNS:,}; "
            "keep one row per observation and only the columns that you need"
        )


def check_cell_lengths(text: pl.Series) -> None:
    # Bytes are counted much faster than characters, and are never fewer.
    if (text.str.len_bytes() > MAX_CELL_LENGTH).any():
        too_long = text.str.len_chars() > MAX_CELL_LENGTH
        if too_long.any():
            problem = f"is over the limit of {MAX_CELL_LENGTH:,} characters; shorten it or --drop the column"
            raise CellError(text, too_long, problem)


def has_content(frame: pl.DataFrame) -> pl.Series:
    """Mark the rows in which some cell is neither empty nor only spaces."""
    found = pl.repeat(False, frame.height, eager=True)
    for column in frame:
        found |= is_filled(column)
        if found.all():
            break
    return found


def is_filled(column: pl.Series) -> pl.Series:
    return column.str.contains(r"\S").fill_null(False) if column.dtype == pl.String else column.is_not_null()
