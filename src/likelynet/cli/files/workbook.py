"""Read one sheet of a workbook into cells of text."""

import fastexcel
import polars as pl

from .cells import Cells
from .header import ROWS_TO_INSPECT, find_header
from .names import listed, quoted, tidy_name
from .options import ReadOptions


def read_workbook(data: bytes, options: ReadOptions) -> Cells:
    try:
        book = fastexcel.read_excel(data)
        sheet = _choose_sheet(book, options.sheet)
        text = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
        numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except fastexcel.FastExcelError:
        raise ValueError(
            "it is damaged, locked with a password or not a workbook; save it again as .xlsx or CSV"
        ) from None
    frame = pl.DataFrame([_with_all_digits(*columns) for columns in zip(text, numbers, strict=True)])
    head = frame.head(ROWS_TO_INSPECT + (options.header_row or 0)).fill_null("").rows()
    index = find_header(head, options.header_row)
    return Cells(list(head[index]), frame[index + 1 :], first_row=index + 2)


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | None) -> str:
    names = book.sheet_names
    if wanted is not None:
        for name in names:
            if tidy_name(name).casefold() == tidy_name(wanted).casefold():
                return name
        raise ValueError(f"there is no sheet {quoted(wanted)}; give --sheet one of {listed(names)}")
    if len(names) > 1:
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
        names = [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.height > 1] or names[
            :1
        ]
    if len(names) > 1:
        raise ValueError(f"it has the sheets {listed(names)}; choose one with --sheet")
    return names[0]


def _with_all_digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restore the numbers that the reader rounded to nine decimals in making text of them."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text)
