"""A file, whole or, if it may not fit in memory, in pieces."""

import bz2
import contextlib
import dataclasses
import functools
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from likelynet.data.files.delimited import USUAL_CODE_PAGE, encoding_of, read_delimited
from likelynet.data.files.formats import DAMAGED_ARCHIVE, PARQUET, WORKBOOKS, find_paths, from_bytes
from likelynet.data.files.parquet import ParquetParts
from likelynet.data.files.sheet import Share, Sheet
from likelynet.data.messages import option
from likelynet.data.options import ReadOptions

LARGE_CELLS, LARGE_BYTES = 30_000_000, 200_000_000
PIECE_CELLS, PIECE_BYTES = 4_000_000, 24_000_000
_COMPRESSION_RATIO = 5
_OPENERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}


class File:
    """A path, a pattern of Parquet parts or "-". Contents decide the format, as suffixes often mislead."""

    def __init__(self, name: str) -> None:
        self.name = "standard input" if name == "-" else name
        self.paths = [] if name == "-" else find_paths(name)
        self._is_pattern = self.paths not in ([], [name])
        if name == "-" or not Path(self.paths[0]).is_file():
            self.paths = [self._copied(None if name == "-" else self.paths[0])]
        with Path(self.paths[0]).open("rb") as file:
            self._start = file.read(4096)
        self._opener = next(
            (opener for start, opener in _OPENERS.items() if re.match(start, self._start)), None
        )

    def _copied(self, pipe: str | None) -> str:
        """A pipe can be read only once, and fitting a large table takes two passes."""
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        # The copy is closed before it is read, as Windows will not open a temporary file twice.
        with (
            contextlib.nullcontext(sys.stdin.buffer) if pipe is None else Path(pipe).open("rb") as stream,
            Path(folder, "table").open("wb") as copy,
        ):
            shutil.copyfileobj(stream, copy)
        return copy.name

    @functools.cached_property
    def _parquet(self) -> ParquetParts | None:
        # A CSV file's first column may be called PAR1.
        if len(self.paths) > 1 or (self._start.startswith(PARQUET) and b"\0" in self._start):
            return ParquetParts(self.paths, read_folder_names=self._is_pattern)
        return None

    @property
    def is_large(self) -> bool:
        if self._parquet:
            return self._parquet.cells > LARGE_CELLS
        size = Path(self.paths[0]).stat().st_size * (_COMPRESSION_RATIO if self._opener else 1)
        return size > LARGE_BYTES and not self._start.startswith(WORKBOOKS)

    def pieces(self, options: ReadOptions, code_page: str, share: Share) -> Iterator[Sheet]:
        """This process's pieces of a large file, or the whole of any other."""
        if self.is_large:
            return (
                self._parquet.pieces(PIECE_CELLS, share)
                if self._parquet
                else self._text_pieces(options, code_page, share)
            )
        if self._parquet:
            return iter([self._parquet.whole()])
        return iter([from_bytes(Path(self.paths[0]).read_bytes(), options, code_page)])

    def _open(self) -> IO[bytes]:
        return (self._opener or open)(self.paths[0], "rb")

    def _text_pieces(self, options: ReadOptions, code_page: str, share: Share) -> Iterator[Sheet]:
        try:
            with self._open() as file:
                start = file.read(PIECE_BYTES)
            # Cut between characters, whatever the encoding.
            encoding = options.encoding or encoding_of(
                start[: start.rfind(b"\n") // 4 * 4]
                if b"\0" in start
                else start.rpartition(b"\n")[0] or start,
                code_page,
            )
            with io.TextIOWrapper(self._open(), encoding) as text:
                yield from self._blocks(text, options, share)
        except UnicodeError:
            raise ValueError(
                f"far into the file, it is not {encoding} text; give {option('encoding')}"
            ) from None
        except DAMAGED_ARCHIVE as error:
            if isinstance(error, ValueError) or not self._opener:
                raise
            raise ValueError("it is damaged or cut short; unpack it yourself or get a new copy") from None

    def _blocks(self, text: IO[str], options: ReadOptions, share: Share) -> Iterator[Sheet]:
        options, header, next_row, count = dataclasses.replace(options, encoding="utf_8"), "", 0, 0
        while block := text.read(PIECE_BYTES) + text.readline():
            lines, quoted, size = [block], block.count('"') % 2, 0
            # A quoted cell may hold line breaks. A lone mark, as in 5" pipe, never closes.
            while quoted and size < PIECE_BYTES and (line := text.readline()):
                lines.append(line)
                quoted, size = quoted ^ line.count('"') % 2, size + len(line)
            own, data = share.owns(count), (header + "".join(lines)).encode()
            if own or not count:
                sheet = read_delimited(data, options, USUAL_CODE_PAGE, max(next_row - 2, 0))
                next_row = sheet.first_row + sheet.frame.height
                if own:
                    yield sheet
            else:
                next_row += data.count(b"\n") - 1
            if not count:
                options = dataclasses.replace(options, separator=sheet.separator, header_row=1)
                header = (
                    str(sheet.separator).join('"' + name.replace('"', '""') + '"' for name in sheet.headers)
                    + "\n"
                )
            count += 1
