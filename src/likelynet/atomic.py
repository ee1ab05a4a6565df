"""Write a file so that readers see the old one or the whole new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block ends without error."""
    final = Path(path).resolve()
    if final.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give a file name")
    if final.exists() and not final.is_file():
        yield Path(path)  # a device or a pipe must be written to, not replaced
        return
    partial = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        if final.exists():
            partial.chmod(final.stat().st_mode)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
