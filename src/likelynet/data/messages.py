"""Errors and warnings about data, with advice spelt for the interface that the user called."""

import contextlib
import inspect
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

import polars as pl

Interface = Literal["estimator", "read_table", "command line"]

_interface: ContextVar[Interface] = ContextVar("interface", default="estimator")
_READING_OPTIONS = ("separator", "decimal", "encoding", "date_order", "header_row", "sheet", "missing")
_FLAGS = {"sample_weight": "weight", "groups": "group", "y": "target", "validation_data": "validation"}
_PACKAGE = str(Path(__file__).parents[1])


class DataWarning(UserWarning):
    """A table can be used, but something in it deserves a look. The message names the columns."""


class CellError(ValueError):
    """A problem with the first of the `flagged` cells. The caller adds its column and row."""

    def __init__(self, cells: pl.Series, flagged: pl.Series, problem: str) -> None:
        positions = flagged.arg_true()
        self.position: int = positions[0]
        others = f" (the first of {len(positions):,} such cells)" if len(positions) > 1 else ""
        super().__init__(f"{quoted(str(cells[self.position]))}{others} {problem}")


@contextlib.contextmanager
def called_from(interface: Interface) -> Iterator[None]:
    """Spell advice for this interface, unless an outer call has named another."""
    token = _interface.set(interface if _interface.get() == "estimator" else _interface.get())
    try:
        yield
    finally:
        _interface.reset(token)


def on_command_line() -> bool:
    return _interface.get() == "command line"


def option(name: str, value: Any = ...) -> str:
    """How the user gives an option: `--date-order dmy`, or `date_order='dmy'`."""
    if on_command_line():
        values = [] if value is ... else value if isinstance(value, list) else [value]
        return " ".join(
            [f"--{_FLAGS.get(name, name).replace('_', '-')}", *map(shlex.quote, map(str, values))]
        )
    argument = f"{name}={'...' if value is ... else repr(value)}"
    wrapped = name in _READING_OPTIONS and _interface.get() == "estimator"
    return f"the table as likelynet.open_table(table, {argument})" if wrapped else argument


def warn(message: str) -> None:
    """The warning points at the user's line, however deep it is raised."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


def quoted(text: str, limit: int = 60) -> str:
    """Show user text in a message, on one line and at a readable length."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(names: Sequence[str], limit: int = 12) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(quoted(name) for name in names[:limit]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
