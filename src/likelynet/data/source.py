"""A table that has been named but not yet read: a file or something in memory, with its reading options."""

import codecs
import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import charset_normalizer.utils

from likelynet.data.files.delimited import USUAL_CODE_PAGE
from likelynet.data.files.file import File
from likelynet.data.files.sheet import Share
from likelynet.data.options import LAYOUT, ReadOptions
from likelynet.data.table import Origin, Table
from likelynet.data.totals import check_no_totals

_NO_OPTIONS = ReadOptions()


class Source:
    """What `open_table` returns."""

    def __init__(self, content: Any, options: ReadOptions, code_page: str = USUAL_CODE_PAGE) -> None:
        self.content, self.options, self.code_page = content, options, code_page
        self.samples: dict[Any, Any] = {}  # of a large file, kept as each costs a pass over it

    def __repr__(self) -> str:
        name = repr(self.content.name) if self.is_file else type(self.content).__name__
        return (
            f"open_table({name}{''.join(f', {key}={value!r}' for key, value in self.options.given.items())})"
        )

    @property
    def is_file(self) -> bool:
        return isinstance(self.content, File)

    @property
    def is_large(self) -> bool:
        """Whether it is read in several pieces."""
        if not self.is_file:
            return False
        with _naming(self.content.name):
            return self.content.is_large

    def pieces(self, share: Share = Share()) -> Iterator[Table]:  # noqa: B008
        """This process's pieces of a large file, or the whole of any other table."""
        return self._read(share) if self.is_large else iter([self.whole])

    @functools.cached_property
    def whole(self) -> Table:
        if self.is_file:
            return Table.joined(list(self._read(Share())))
        if isinstance(self.content, Table):
            return self.content
        return Table.in_memory(self.content, Origin(options=self.options))

    def _read(self, share: Share) -> Iterator[Table]:
        settled, rows = dict[str, str](), 0
        with _naming(self.content.name):
            for sheet in self.content.pieces(self.options, self.code_page, share):
                if (table := Table.of_sheet(sheet, self.content.name, self.options, settled)).rows:
                    check_no_totals(table)
                    rows += table.rows
                    yield table
            if not rows and share.of == 1:
                raise ValueError("it has no rows of data below the column names")

    def laid_out_as(self, earlier: ReadOptions, names: Sequence[str]) -> Source:
        """Split as an earlier file was, if that finds more of these columns than working the layout out does."""
        if not self.is_file:
            return self
        layout = {key: value for key, value in earlier.given.items() if key in LAYOUT}
        if not layout:
            return self
        # A file in Unicode is known by its bytes, so the earlier encoding is only for other files.
        code_page = charset_normalizer.utils.iana_name(
            codecs.lookup(earlier.encoding or self.code_page).name, strict=False
        )
        plain = Source(self.content, self.options, code_page)
        if (found := plain._columns_among(names)) == len(names):
            return plain
        same = Source(self.content, ReadOptions(**(layout | self.options.given)))
        return same if same._columns_among(names) > found else plain

    def _columns_among(self, names: Sequence[str]) -> int:
        try:
            return sum(map(next(self.pieces()).has, names))
        except ValueError:
            return -1


@contextlib.contextmanager
def _naming(file_name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{file_name}: {error}") from None


def as_source(table: Any, options: ReadOptions = _NO_OPTIONS) -> Source:
    if isinstance(table, Source):
        given = options.given
        return Source(table.content, dataclasses.replace(table.options, **given)) if given else table
    if isinstance(table, str | os.PathLike):
        with _naming(os.fspath(table)):
            return Source(File(os.fspath(table)), options)
    return Source(table, options)


def open_table(
    table: Any,
    *,
    missing: Any = (),
    decimal: str | None = None,
    date_order: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> Source:
    """Say how a table is to be read. Give the result to `fit`, `predict` or `evaluate` in place of X.

    A model remembers the options of the table that it was fitted to. Options left out are worked out.

    Args:
        table: The path of a CSV, Parquet or Excel file, a pattern of Parquet parts, a data frame or an array.
        missing: Further spellings of a missing cell, such as `["-999"]`.
        decimal: The decimal mark, "." or ",".
        date_order: "dmy", "mdy" or "ymd".
        separator: The character between the cells of a text file.
        encoding: That of a text file, such as "cp1250".
        header_row: The row of the column names, counting from 1.
        sheet: The name of a workbook's sheet.

    Examples:
        >>> model.predict(ln.open_table("examples/households.csv", separator=",")).shape
        (2000,)
    """
    return as_source(table, ReadOptions(separator, decimal, encoding, date_order, header_row, sheet, missing))
