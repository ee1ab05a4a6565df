"""A table as it comes out of a file, before its columns have kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import polars as pl

MAX_COLUMNS = 20_000
MAX_CELL_LENGTH = 1_000_000

Format = Literal["text", "workbook", "parquet", "memory"]


@dataclass(frozen=True)
class Sheet:
    """Headers are kept beside the frame, because a file's headers can be blank or repeated."""

    format: Format
    headers: list[str]
    frame: pl.DataFrame
    first_row: int  # the number that a spreadsheet would show beside the frame's first row
    separator: str | None = None


class Share(NamedTuple):
    """Which of several processes this is, when they read a large file together."""

    rank: int = 0
    of: int = 1
    gather: Callable[[Any], list[Any]] = lambda own: [own]  # every process's value, to every process

    def owns(self, piece: int) -> bool:
        return piece % self.of == self.rank


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"there are {width:,} columns and the limit is {MAX_COLUMNS:,}; "
            "keep one row per observation and only the columns that you need"
        )


def has_content(frame: pl.DataFrame) -> pl.Series:
    """Mark the rows in which some cell is neither empty nor only spaces. Dashes under the header are a rule."""
    found = pl.repeat(False, frame.height, eager=True)
    for column in frame:
        found |= is_filled(column)
        if found.all():
            break
    if frame.height and frame.width > 1 and not "".join(cell or "" for cell in frame.row(0)).strip(" -–—=:"):
        found[0] = False
    return found


def is_filled(column: pl.Series) -> pl.Series:
    return column.str.contains(r"\S").fill_null(False) if column.dtype == pl.String else column.is_not_null()
