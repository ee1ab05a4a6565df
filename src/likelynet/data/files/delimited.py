"""Split CSV and its relatives into cells of text."""

import codecs
import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import charset_normalizer
import polars as pl

from likelynet.data.files.header import ROWS_TO_INSPECT, find_header
from likelynet.data.files.sheet import MAX_CELL_LENGTH, Sheet, check_width
from likelynet.data.messages import listed, option
from likelynet.data.options import ReadOptions

# Ties go to the earlier one: commas are the likeliest to be part of the values.
_SEPARATORS = "\t;|,"
_UNICODE = ["utf_8", "utf_32", "utf_16"]
# A table holds too little prose to tell code pages apart, so any other has to be named.
USUAL_CODE_PAGE = "cp1252"
_GARBLED = 0.2  # charset-normalizer's usual threshold
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\n', re.IGNORECASE)


def read_delimited(data: bytes, options: ReadOptions, code_page: str, rows_before: int = 0) -> Sheet:
    """`rows_before` were left out between the header and these rows, and count in messages."""
    data = _as_utf8(data, options.encoding, code_page)
    separator = options.separator
    if hint := _EXCEL_HINT.match(data):
        separator = separator or hint[1].decode()
        data = b"\n" + data[hint.end() :]
    if data.startswith(b"```"):
        raise ValueError("row 1 is a Markdown code fence; delete the ``` lines around the table")
    inspected = ROWS_TO_INSPECT + (options.header_row or 0)
    with _cell_length_limit():
        separator = separator or _find_separator(data, inspected)
        head = list(islice(_rows(data, separator), inspected))
        index = find_header(head, options.header_row)
        headers = head[index]
        check_width(len(headers))
        frame = _read_strictly(data, separator, len(headers)) if index == 0 else None
        if frame is None:
            frame = _parse(
                _standardised(data, separator, index, len(headers), rows_before), separator, len(headers)
            )
    return Sheet("text", headers, frame, rows_before + index + 2, separator)


def _as_utf8(data: bytes, encoding: str | None, code_page: str) -> bytes:
    """Re-encode as UTF-8 with no byte-order mark and with Unix line ends."""
    is_given = encoding is not None
    encoding = encoding or encoding_of(data, code_page)
    if is_given or encoding != "utf_8":  # detected UTF-8 has already been checked
        try:
            data = data.decode(encoding).encode()
        except UnicodeError:
            raise ValueError(f"it is not {encoding} text; correct the encoding or leave it out") from None
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise ValueError(
            f"line {line} holds a NUL character; remove it, or give {option('encoding', 'utf-16-le')}"
        )
    return data


def encoding_of(data: bytes, code_page: str) -> str:
    """A form of Unicode or else `code_page`."""
    encodings = [*_UNICODE, code_page]
    # Ranking by how much the text resembles prose would read a UTF-8 minus sign as three Windows letters.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    for encoding in encodings:
        for match in matches:
            if encoding in match.could_be_from_charset and (encoding in _UNICODE or match.chaos < _GARBLED):
                return encoding
    raise ValueError(f"it is not recognisable as text; save it as CSV in UTF-8, or give {option('encoding')}")


@contextmanager
def _cell_length_limit() -> Iterator[None]:
    previous = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _has_padded_quotes(data: bytes, separator: str) -> bool:
    return b'"' in data and re.search(re.escape(separator).encode() + rb' +"', data) is not None


def _rows(data: bytes, separator: str, *, strict: bool = False, unpad: bool = True) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    number = 0
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=unpad, strict=strict):
            number += 1
            yield row
    except csv.Error as error:
        problem = (
            f"a cell over the limit of {MAX_CELL_LENGTH:,} characters; shorten it, or close its quotes"
            if "limit" in str(error)
            else 'a quotation mark that does not end with its cell; close it, and write " as "" inside quotes'
        )
        raise ValueError(f"row {number + 1} has {problem}") from None


def _find_separator(data: bytes, inspected: int) -> str:
    """Choose the separator that splits the most rows into the same number of cells."""

    def agreement(separator: str) -> int:
        widths: Counter[int] = Counter()
        try:
            widths.update(len(row) for row in islice(_rows(data, separator), inspected) if row)
        except ValueError:
            return 0  # a wrong separator can pair the wrong quotation marks
        split = [count for width, count in widths.items() if width > 1]
        return max(split) if split and sum(split) >= widths[1] else 0

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _parse(data: bytes, separator: str, width: int) -> pl.DataFrame:
    schema = {str(position): pl.String for position in range(width)}
    if data.startswith(b"x"):  # Polars takes a start such as "x^" for zlib's signature; this row is not used
        data = b"_" + data
    return pl.read_csv(data, has_header=False, separator=separator, schema=schema)[1:]


def _read_strictly(data: bytes, separator: str, width: int) -> pl.DataFrame | None:
    """Read a file that follows the CSV standard to the letter, or return None."""
    if _has_padded_quotes(data, separator):
        return None
    try:
        frame = _parse(data, separator, width)
    except pl.exceptions.PolarsError:
        return None
    # Polars pads short rows without a word, so every separator has to be accounted for.
    if frame.to_series(width - 1).has_nulls():
        between_cells = data.count(separator.encode()) - data.partition(b"\n")[0].count(separator.encode())
        if b'"' in data:
            inside = frame.select(pl.all().str.count_matches(separator, literal=True).sum())
            between_cells -= sum(inside.row(0))
        if between_cells != frame.height * (width - 1):
            return None
    return frame


def _standardised(data: bytes, separator: str, header_index: int, width: int, rows_before: int) -> bytes:
    """Rewrite loosely written CSV, from its header on, as standard CSV, or name the row that prevents it."""
    standard = io.StringIO()
    writer = csv.writer(standard, delimiter=separator, lineterminator="\n")
    rows = _rows(data, separator, strict=True, unpad=separator == " " or _has_padded_quotes(data, separator))
    header = next(islice(rows, header_index, None))
    writer.writerow(header)
    named = max(position for position, name in enumerate(header, start=1) if name.strip())
    usual = 0
    for number, row in enumerate(rows, start=rows_before + header_index + 2):
        if any(cell.strip() for cell in row):
            # Spare separators may end the header or every row; on some rows only, cells may have shifted.
            usual = usual or len(row)
            if len(row) != usual or len(row) < named or any(cell.strip() for cell in row[width:]):
                expected = f"the header has {width}" if len(row) != width else f"rows above have {usual}"
                raise ValueError(
                    f"row {number} has {len(row)} cell{'s' * (len(row) != 1)} ({listed(row, 4)}) but "
                    f"{expected}; correct or delete the row, quote "
                    f"values that contain {separator!r}, or give {option('separator')} or {option('header_row')}"
                )
        writer.writerow(row[:width] + [""] * (width - len(row)))
    return standard.getvalue().encode()
