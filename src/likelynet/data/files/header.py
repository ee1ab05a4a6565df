"""Find the row of column names below any titles and export details."""

import re
import statistics
from collections.abc import Sequence

from likelynet.data.files.sheet import check_width
from likelynet.data.messages import listed, option

ROWS_TO_INSPECT = 200
_LONGEST_PREAMBLE = 30
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*")

Row = Sequence[str]


def find_header(rows: Sequence[Row], header_row: int | None) -> int:
    """Return the header's index among a file's first rows."""
    widths = [_filled_width(row) for row in rows]
    if not any(widths):
        raise ValueError("it is empty; expected a row of column names and then rows of data")
    check_width(max(widths))
    if header_row is not None:
        if header_row > len(rows) or not widths[header_row - 1]:
            raise ValueError(
                f"row {header_row} is empty; give the row of the names in {option('header_row')}"
            )
        return header_row - 1

    typical = statistics.median_high(width for width in widths if width)
    index = next(index for index, width in enumerate(widths) if 2 * width > typical)
    # Details such as "Exported by, Ann" can be nearly as wide as a narrow table, but a gap follows them.
    for later in range(index + 1, min(len(rows), _LONGEST_PREAMBLE)):
        if not widths[later - 1] and widths[later] > max(widths[:later]) and not _numbers(rows[later]):
            index = later
            break

    names = [cell.strip() for cell in rows[index] if cell.strip()]
    numbers = _numbers(names)
    counts_from_zero = names == [str(position) for position in range(len(names))]  # pandas' default names
    if numbers and (len(numbers) == len(names) or any(widths[:index])) and not counts_from_zero:
        raise ValueError(
            f"row {index + 1} ({listed(names, 4)}) looks like data, not column names; add a row of names, "
            f"give {option('header_row')} to point to it, "
            f"or give {option('separator')} if the cells were split wrongly"
        )
    return index


def _filled_width(row: Row) -> int:
    """Count filled cells, allowing for the blank corner above a column of row names."""
    filled = sum(1 for cell in row if cell.strip())
    return filled + 1 if filled and not row[0].strip() and row[1].strip() else filled


def _numbers(row: Row) -> list[str]:
    return [cell for cell in row if _NUMBER.fullmatch(cell)]
