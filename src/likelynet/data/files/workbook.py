"""Read one sheet of a workbook into cells of text."""

import re
from datetime import datetime

import fastexcel
import polars as pl

from likelynet.data.files.header import ROWS_TO_INSPECT, find_header
from likelynet.data.files.sheet import Sheet
from likelynet.data.messages import listed, option, quoted
from likelynet.data.names import folded_name
from likelynet.data.options import ReadOptions

# By the reader's names for them.
_ERRORS = {
    "Div0": "#DIV/0!",
    "Ref": "#REF!",
    "Name": "#NAME?",
    "Num": "#NUM!",
    "Null": "#NULL!",
    "NA": "#N/A",
}
_DAY_ZERO = datetime(1899, 12, 31)


def read_workbook(data: bytes, options: ReadOptions) -> Sheet:
    try:
        book = fastexcel.read_excel(data)
        sheet = _choose_sheet(book, options.sheet)
        text = _with_errors(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string"))
        numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except fastexcel.FastExcelError:
        raise ValueError(
            "it is damaged, locked with a password or not a workbook; save it again as .xlsx or CSV"
        ) from None
    frame = pl.DataFrame([_with_all_digits(*columns) for columns in zip(text, numbers, strict=True)])
    head = frame.head(ROWS_TO_INSPECT + (options.header_row or 0)).fill_null("").rows()
    index = find_header(head, options.header_row)
    body = pl.DataFrame([_with_times(column) for column in frame[index + 1 :]])
    return Sheet("workbook", list(head[index]), body, index + 2)


def _with_errors(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """The reader empties a cell whose formula failed. Put back what the spreadsheet shows there."""
    batch, errors = sheet.to_arrow_with_errors()
    columns, shown = pl.DataFrame(batch).get_columns(), dict[int, dict[int, str]]()
    for error in errors.errors if errors else ():
        if kind := re.search(r"Error\((\w+)\)", error.detail):
            row, column = error.offset_position
            shown.setdefault(column, {})[row] = _ERRORS.get(kind[1], "#VALUE!")
    for column, cells in shown.items():
        columns[column] = columns[column].scatter(list(cells), list(cells.values()))
    return pl.DataFrame(columns)


def _with_times(text: pl.Series) -> pl.Series:
    """A time of day or a duration arrives as a date that counts from the spreadsheet's day zero."""
    early = text.str.contains(r"^(?:1899-12-31|190[0-4]-[0-9-]{5}) [0-9:.]+$").fill_null(False)
    if not early.any() or text.filter(~early).str.contains("^[0-9]{4}-").any():
        return text
    moments = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    if not (moments < datetime(1900, 3, 1)).any():
        return text
    # Spreadsheets count a 29 February 1900, which never was.
    days = (moments - _DAY_ZERO).dt.total_days() + (moments >= datetime(1900, 3, 1))
    clock = text.str.slice(len("1899-12-31 "))
    return (
        (days.cast(pl.String) + " days " + clock if days.max() else clock)
        .zip_with(early, text)
        .alias(text.name)
    )


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | None) -> str:
    names = book.sheet_names
    if wanted is not None:
        for name in names:
            if folded_name(name) == folded_name(wanted):
                return name
        raise ValueError(f"there is no sheet {quoted(wanted)}; the sheets are {listed(names)}")
    if len(names) > 1:
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
        names = [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.height > 1] or names[
            :1
        ]
    if len(names) > 1:
        raise ValueError(
            f"it has the sheets {listed(names)}; choose one, and give {option('sheet', names[0])}"
        )
    return names[0]


def _with_all_digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restore the numbers that the reader rounded to nine decimals in making text of them."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text)
