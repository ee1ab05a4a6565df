"""Run the command line in this process, which spares each test the import of PyTorch."""

import contextlib
import io
import signal
from typing import NamedTuple
from unittest import mock

from likelynet.cli import main


class Output(NamedTuple):
    out: str
    err: str


def run(*arguments):
    """A failure raises SystemExit with its message."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with (
        mock.patch("sys.argv", ["likelynet", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise
    out.seek(0)
    return Output(out.read(), err.getvalue())
