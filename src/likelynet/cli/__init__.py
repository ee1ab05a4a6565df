"""The command line: files in, text and files out."""

import gc
import io
import os
import re
import signal
import sys

_LISTS = (
    "--categorical",
    "--drop",
    "--keep",
    "--target",
    "--order",
    "--increasing",
    "--decreasing",
    "--quantiles",
    "--above",
)


def main() -> None:
    """Whatever goes wrong ends as one message and a non-zero status. LIKELYNET_DEBUG=1 shows the traceback."""
    # Importing PyTorch and scikit-learn would set off several full garbage collections, which free little.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    from likelynet.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # formulas have Greek letters, and some terminals do not
    # As an exception, a request to stop lets a half-written file be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        app(_with_lists_spelt_out(sys.argv[1:]), prog_name="likelynet")
    except Exception as error:
        if os.environ.get("LIKELYNET_DEBUG"):
            raise
        message = (
            str(error) if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {error}"
        )
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        sys.exit(f"Error: {message}")


def _with_lists_spelt_out(arguments: list[str]) -> list[str]:
    """Once the file names have been given, `--drop a b` is `--drop a --drop b`."""
    files = 2 if arguments[:1] in (["predict"], ["evaluate"], ["calibrate"]) else 1
    if any(word.startswith("--") for word in arguments[: files + 1]):
        return arguments
    result: list[str] = []
    for word in arguments:
        if len(result) > 1 and result[-2] in _LISTS and not re.match(r"-[^\d.]|-$", word):
            result.append(result[-2])
        result.append(word)
    return result
