"""Keep compiled kernels on disk, under names that change whenever anything they depend on does."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from likelynet.atomic import replacing


def cache_folder() -> Path:
    if chosen := os.environ.get("LIKELYNET_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "likelynet"


def _is_private(path: Path) -> bool:
    """Whether only this user, or the administrator, can have written it. A cached kernel is code that will run."""
    status = path.stat()
    return os.name == "nt" or (status.st_uid in (os.getuid(), 0) and not status.st_mode & 0o022)


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. A cache that is damaged, shared, or cannot be read or written only costs time."""
    name = hashlib.sha256(description.encode()).hexdigest()
    with contextlib.suppress(OSError, RuntimeError):  # RuntimeError: the user has no home folder
        if _is_private(cache_folder()) and _is_private(cache_folder() / name):
            stored = (cache_folder() / name).read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                return stored[32:]
    content = build()
    with contextlib.suppress(OSError, RuntimeError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(cache_folder()):
            with replacing(cache_folder() / name) as partial:
                partial.write_bytes(hashlib.sha256(content).digest() + content)
            (cache_folder() / name).chmod(0o644)
    return content
