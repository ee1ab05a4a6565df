"""Cut a source that may not fit in memory into pieces, each of which the ordinary readers can take."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl

from .cells import Cells, check_width
from .delimited import encoding_of, read_delimited
from .names import listed
from .options import ReadOptions
from .sources import DAMAGED_ARCHIVE, PARQUET, WORKBOOKS, find_paths, from_bytes

LARGE_CELLS, LARGE_BYTES = 30_000_000, 200_000_000
PIECE_CELLS, PIECE_BYTES = 4_000_000, 24_000_000
_COMPRESSION_RATIO = 5
_OPENERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}


class Share(NamedTuple):
    """Which of several processes this is."""

    rank: int = 0
    of: int = 1


class Source:
    """A file, a pattern of Parquet parts or "-". Contents decide the format, as suffixes often mislead."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.options = "standard input" if name == "-" else name, options
        self.paths = [] if name == "-" else find_paths(name)
        if name == "-" or not Path(self.paths[0]).is_file():
            # A pipe can be read only once, and fitting a large table takes two passes.
            self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
            with (
                contextlib.nullcontext(sys.stdin.buffer)
                if name == "-"
                else Path(self.paths[0]).open("rb") as pipe
            ):
                shutil.copyfileobj(pipe, self._copy)
            self._copy.flush()
            self.paths = [self._copy.name]
        with Path(self.paths[0]).open("rb") as file:
            self._start = file.read(4096)
        self._opener = next(
            (opener for start, opener in _OPENERS.items() if re.match(start, self._start)), None
        )
        # A CSV file's first column may be called PAR1.
        self._is_parquet = len(self.paths) > 1 or (self._start.startswith(PARQUET) and b"\0" in self._start)

    @property
    def is_large(self) -> bool:
        if self._is_parquet:
            return sum(rows for _, rows in self._parts()) * self._width() > LARGE_CELLS
        size = Path(self.paths[0]).stat().st_size * (_COMPRESSION_RATIO if self._opener else 1)
        return size > LARGE_BYTES and not self._start.startswith(WORKBOOKS)

    def pieces(self, share: Share) -> Iterator[tuple[Cells, bool]]:
        """Pieces, and whether each is of this share. Every share sees the first, which settles the columns' kinds."""
        if self._is_parquet:
            return self._parquet_pieces(share)
        if self.is_large:
            return self._text_pieces(share)
        return iter([(from_bytes(Path(self.paths[0]).read_bytes(), self.options), share.rank == 0)])

    def _width(self) -> int:
        return len(pl.scan_parquet(self.paths[0], glob=False).collect_schema())

    def _parts(self) -> list[tuple[pl.LazyFrame, int]]:
        parts, names = [], None
        for path in self.paths:
            with Path(path).open("rb") as file:
                if file.read(4) != PARQUET:
                    raise ValueError(
                        f"{path} is not Parquet, and only Parquet parts are joined; give a single file"
                    )
            with _as_parquet(path if len(self.paths) > 1 else "it"):
                scan = pl.scan_parquet(path, glob=False)
                columns = scan.collect_schema().names()
                check_width(len(columns))
                if unshared := set(columns) ^ set(names := names or columns):
                    raise ValueError(
                        f"only one of {self.paths[0]} and {path} has {listed(sorted(unshared))}; "
                        "narrow the pattern to parts of one table"
                    )
                parts.append(
                    (
                        scan.select(map(pl.nth, map(columns.index, names))),
                        scan.select(pl.len()).collect().item(),
                    )
                )
        return parts

    def _parquet_pieces(self, share: Share) -> Iterator[tuple[Cells, bool]]:
        parts = self._parts()
        if not self.is_large:
            with _as_parquet("it"):
                frames = [scan.collect() for scan, _ in parts]
            try:
                frame = pl.concat(frames, how="vertical_relaxed")
            except pl.exceptions.PolarsError:
                raise ValueError("the parts give a column different types; export them again alike") from None
            yield Cells(frame.columns, frame, first_row=1, is_typed=True), share.rank == 0
            return
        import pyarrow.parquet  # Polars would map the whole file, and decode a row group again for each slice of it

        size, before, count = max(PIECE_CELLS // self._width(), 1), 0, 0
        names = parts[0][0].collect_schema().names()
        for path in self.paths:
            with (
                _as_parquet(path),
                pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file,
            ):
                for groups, rows in _runs(
                    [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)], size
                ):
                    own, start = count % share.of == share.rank, before
                    for batch in (
                        file.iter_batches(size, groups, names, use_threads=False) if own or not count else ()
                    ):
                        frame = pl.DataFrame(batch)
                        yield Cells(frame.columns, frame, first_row=start + 1, is_typed=True), own
                        start += frame.height
                        if not own:
                            break
                    before, count = before + rows, count + bool(rows)

    def _open(self) -> IO[bytes]:
        return (self._opener or open)(self.paths[0], "rb")

    def _text_pieces(self, share: Share) -> Iterator[tuple[Cells, bool]]:
        try:
            with self._open() as file:
                start = file.read(PIECE_BYTES)
            # Cut between characters, whatever the encoding.
            encoding = self.options.encoding or encoding_of(
                start[: start.rfind(b"\n") // 4 * 4]
                if b"\0" in start
                else start.rpartition(b"\n")[0] or start
            )
            with io.TextIOWrapper(self._open(), encoding) as text:
                yield from self._blocks(text, share)
        except UnicodeError:
            raise ValueError(f"far into the file, it is not {encoding} text; give its --encoding") from None
        except DAMAGED_ARCHIVE as error:
            if isinstance(error, ValueError) or not self._opener:
                raise
            raise ValueError("it is damaged or cut short; unpack it yourself or get a new copy") from None

    def _blocks(self, text: IO[str], share: Share) -> Iterator[tuple[Cells, bool]]:
        options, header, next_row, count = dataclasses.replace(self.options, encoding="utf_8"), "", 0, 0
        while block := text.read(PIECE_BYTES) + text.readline():
            lines, quoted, size = [block], block.count('"') % 2, 0
            # A quoted cell may hold line breaks. A lone mark, as in 5" pipe, never closes.
            while quoted and size < PIECE_BYTES and (line := text.readline()):
                lines.append(line)
                quoted, size = quoted ^ line.count('"') % 2, size + len(line)
            own, data = count % share.of == share.rank, (header + "".join(lines)).encode()
            if own or not count:
                cells = read_delimited(data, options, rows_before=max(next_row - 2, 0))
                next_row = cells.first_row + cells.frame.height
                yield cells, own
            else:
                next_row += data.count(b"\n") - 1
            if not count:
                options = dataclasses.replace(options, separator=cells.separator, header_row=1)
                header = (
                    str(cells.separator).join('"' + name.replace('"', '""') + '"' for name in cells.headers)
                    + "\n"
                )
            count += 1


def _runs(lengths: list[int], size: int) -> Iterator[tuple[list[int], int]]:
    """Neighbouring row groups that together have at least `size` rows, and how many they have."""
    groups, rows = [], 0
    for group, length in enumerate(lengths):
        groups.append(group)
        if (rows := rows + length) >= size or group == len(lengths) - 1:
            yield groups, rows
            groups, rows = [], 0


@contextlib.contextmanager
def _as_parquet(subject: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise ValueError(f"{subject} is not a whole, valid Parquet file; export it again") from None
