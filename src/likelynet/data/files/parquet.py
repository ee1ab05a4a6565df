"""A Parquet file, or the parts that a pattern names, as one table."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl

from likelynet.data.files.formats import PARQUET
from likelynet.data.files.sheet import Share, Sheet, check_width
from likelynet.data.messages import listed

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class _Part(NamedTuple):
    path: str
    rows: int
    stored: list[str]
    from_folders: pl.DataFrame  # one row, or none if the path adds no column


class ParquetParts:
    def __init__(self, paths: list[str], *, read_folder_names: bool) -> None:
        """With `read_folder_names`, a folder such as `year=2024` gives its parts a column."""
        self.parts: list[_Part] = []
        self.names: list[str] = []
        keys = _folder_values(paths) if read_folder_names else pl.DataFrame()
        for k, path in enumerate(paths):
            with Path(path).open("rb") as file:
                if file.read(4) != PARQUET:
                    raise ValueError(
                        f"{path} is not Parquet, and only Parquet parts are joined; give a single file"
                    )
            with _as_parquet(path if len(paths) > 1 else "it"):
                scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
                stored = scan.collect_schema().names()
                check_width(len(stored))
                added = pl.DataFrame([column[k : k + 1] for column in keys if column.name not in stored])
                self.parts.append(_Part(path, scan.select(pl.len()).collect().item(), stored, added))
            self.names = self.names or [*stored, *added.columns]
            if unshared := {*stored, *added.columns} ^ set(self.names):
                raise ValueError(
                    f"only one of {paths[0]} and {path} has {listed(sorted(unshared))}; "
                    "narrow the pattern to parts of one table"
                )

    @property
    def cells(self) -> int:
        return sum(part.rows for part in self.parts) * len(self.names)

    def _completed(self, frame: pl.DataFrame, part: _Part) -> pl.DataFrame:
        columns = frame.to_dict() | {
            own.name: own.new_from_index(0, frame.height) for own in part.from_folders
        }
        return pl.DataFrame([columns[name] for name in self.names])

    def whole(self) -> Sheet:
        with _as_parquet("it"):
            frames = [pl.read_parquet(part.path, glob=False, hive_partitioning=False) for part in self.parts]
        try:
            frame = pl.concat(map(self._completed, frames, self.parts, strict=True), how="vertical_relaxed")
        except pl.exceptions.PolarsError:
            raise ValueError("the parts give a column different types; export them again alike") from None
        return Sheet("parquet", self.names, frame, 1)

    def pieces(self, cells: int, share: Share) -> Iterator[Sheet]:
        import pyarrow.parquet  # Polars would map the whole file, and decode a row group again for each slice of it

        size, before, count = max(cells // len(self.names), 1), 0, 0
        for part in self.parts:
            with (
                _as_parquet(part.path),
                pyarrow.parquet.ParquetFile(part.path, buffer_size=2**20, pre_buffer=False) as file,
            ):
                lengths = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
                for groups, rows in _runs(lengths, size):
                    start = before
                    for batch in (
                        file.iter_batches(size, groups, use_threads=False) if share.owns(count) else ()
                    ):
                        yield Sheet(
                            "parquet", self.names, self._completed(pl.DataFrame(batch), part), start + 1
                        )
                        start += len(batch)
                    before, count = before + rows, count + bool(rows)


def _folder_values(paths: list[str]) -> pl.DataFrame:
    """A row for each path. Values are whole numbers if all are written as such, and otherwise text."""
    folders = ([own.partition("=") for own in Path(path).parts[:-1]] for path in paths)
    rows = [{unquote(name): unquote(value) for name, sign, value in own if name and sign} for own in folders]
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        text = pl.Series(name, [row.get(name, _NO_VALUE) for row in rows]).replace(_NO_VALUE, None)
        columns.append(text.cast(pl.Int64) if text.str.contains("^-?(?:0|[1-9][0-9]{0,17})$").all() else text)
    return pl.DataFrame(columns)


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
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        raise ValueError(f"{subject} is not a whole, valid Parquet file; export it again") from None
