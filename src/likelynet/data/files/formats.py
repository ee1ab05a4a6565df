"""Find what the user named, and hand a whole file to the reader for its format."""

import bz2
import errno
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from likelynet.data.files.delimited import read_delimited
from likelynet.data.files.sheet import Sheet
from likelynet.data.options import ReadOptions

PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
WORKBOOKS = (_ZIP, _OLD_EXCEL)
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY&SY": bz2.decompress,
    rb"\xfd7zXZ": lzma.decompress,
}
DAMAGED_ARCHIVE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def find_paths(source: str) -> list[str]:
    if re.match(r"[A-Za-z][\w+.-]+://", source):
        raise ValueError("addresses are not fetched; download the file and give its path")
    if Path(source).is_dir():
        raise IsADirectoryError(f"{source} is a folder; give a file, or a pattern such as 'parts/*.parquet'")
    paths = [source] if Path(source).exists() else sorted(glob.glob(source, recursive=True))  # noqa: PTH207
    if not paths:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
    return paths


def from_bytes(data: bytes, options: ReadOptions, code_page: str) -> Sheet:
    try:
        data = _unpacked(data)
    except DAMAGED_ARCHIVE:
        raise ValueError("it is damaged, cut short or locked; unpack it yourself or get a new copy") from None
    if data.startswith(_ZSTANDARD):
        raise ValueError(
            "Zstandard files are not read; unpack it, or pipe it: zstd -dc FILE | likelynet ... -"
        )
    if data.startswith(WORKBOOKS):
        from likelynet.data.files.workbook import read_workbook  # its library is slow to load

        return read_workbook(data, options)
    if data.startswith(PARQUET) and b"\0" in data:
        raise ValueError("it is Parquet inside an archive; unpack it first")
    return read_delimited(data, options, code_page)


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
