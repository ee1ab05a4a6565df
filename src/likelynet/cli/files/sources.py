"""Open what the user named, and hand it to the reader for its format."""

import bz2
import errno
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import polars as pl

from .cells import Cells, check_width
from .delimited import read_delimited
from .names import listed
from .options import ReadOptions

_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY&SY": bz2.decompress,
    rb"\xfd7zXZ": lzma.decompress,
}
_DAMAGED_ARCHIVE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def read_cells(source: str, options: ReadOptions) -> Cells:
    """Read a file, a glob of Parquet parts or "-". Contents decide the format, as suffixes often mislead."""
    if source == "-":
        return _from_bytes(sys.stdin.buffer.read(), options)
    if re.match(r"[A-Za-z][\w+.-]+://", source):
        raise ValueError("addresses are not fetched; download the file and give its path")
    if Path(source).is_dir():
        raise IsADirectoryError(f"{source} is a folder; give a file, or a pattern such as 'parts/*.parquet'")
    paths = [source] if Path(source).exists() else sorted(glob.glob(source, recursive=True))  # noqa: PTH207
    if not paths:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
    if len(paths) > 1:
        return _from_parts(paths)
    return _from_bytes(Path(paths[0]).read_bytes(), options)


def _from_bytes(data: bytes, options: ReadOptions) -> Cells:
    try:
        data = _unpacked(data)
    except _DAMAGED_ARCHIVE:
        raise ValueError("it is damaged, cut short or locked; unpack it yourself or get a new copy") from None
    if data.startswith(_ZSTANDARD):
        raise ValueError(
            "Zstandard files are not read; unpack it, or pipe it: zstd -dc FILE | likelynet ... -"
        )
    if data.startswith((_ZIP, _OLD_EXCEL)):
        from .workbook import read_workbook  # its library is slow to load

        return read_workbook(data, options)
    if data.startswith(_PARQUET) and b"\0" in data:  # a CSV file's first column may be called PAR1
        frame = _read_parquet(data, "it")
        return Cells(frame.columns, frame, first_row=1)
    return read_delimited(data, options)


def _unpacked(data: bytes) -> bytes:
    for signature, decompress in _DECOMPRESSORS.items():
        if re.match(signature, data):
            return decompress(data)
    if data.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
            if len(members) == 1:  # a workbook always has several
                return archive.read(members[0])
    return data


def _read_parquet(data: bytes, subject: str) -> pl.DataFrame:
    try:
        check_width(len(pl.read_parquet_schema(io.BytesIO(data))))
        return pl.read_parquet(io.BytesIO(data))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise ValueError(f"{subject} is not a whole, valid Parquet file; export it again") from None


def _from_parts(paths: list[str]) -> Cells:
    parts: list[pl.DataFrame] = []
    for path in paths:
        data = Path(path).read_bytes()
        if not data.startswith(_PARQUET):
            raise ValueError(f"{path} is not Parquet, and only Parquet parts are joined; give a single file")
        part = _read_parquet(data, path)
        if parts and (unshared := set(part.columns) ^ set(parts[0].columns)):
            raise ValueError(
                f"only one of {paths[0]} and {path} has {listed(sorted(unshared))}; "
                "narrow the pattern to parts of one table"
            )
        parts.append(part)
    try:
        frame = pl.concat(parts, how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise ValueError("the parts give a column different types; export them again alike") from None
    return Cells(frame.columns, frame, first_row=1)
