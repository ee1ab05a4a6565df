"""Find out before long work that its result can be written, and will not replace an input."""

import glob
import os
import tempfile
from pathlib import Path


def check_writable(option: str, destination: Path | None, *inputs: str | Path | None) -> None:
    if destination is None:
        return
    for source in filter(None, inputs):
        paths = [Path(source), *map(Path, glob.glob(str(source), recursive=True))]  # noqa: PTH207
        same = any(
            path.resolve() == destination.resolve()
            or (path.exists() and destination.exists() and path.samefile(destination))
            for path in paths
        )
        if same or (
            source == "-" and destination.is_file() and os.path.samestat(os.fstat(0), destination.stat())
        ):
            raise ValueError(
                f"{option} {destination} is also an input or another output; choose a different name"
            )
    if destination.is_dir():
        raise ValueError(f"{option} {destination} is a folder; give a file name")
    if destination.exists() and not destination.is_file():
        return  # a device or a pipe
    try:
        tempfile.TemporaryFile(dir=destination.resolve().parent).close()
        if destination.exists():
            destination.open("ab").close()
    except OSError as error:
        raise ValueError(
            f"{option} {destination} cannot be written ({error.strerror}); choose another place"
        ) from None
