"""What a person at a terminal sees."""

import contextlib
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import likelynet as ln
from likelynet.data.messages import counted


@contextlib.contextmanager
def warnings_as_notes(category: type[Warning]) -> Iterator[None]:
    """Print warnings of this category as plain notes on standard error."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Any, kind: type[Warning], *where: Any) -> None:
            print(f"Note: {message}", file=sys.stderr) if issubclass(kind, category) else usual(
                message, kind, *where
            )

        warnings.simplefilter("always", category)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextlib.contextmanager
def progress_bar(*, shown: bool) -> Iterator[Callable[[str, float], None] | None]:
    if not shown or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Preparing", total=1)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)


def print_lines(lines: Mapping[str, str]) -> None:
    width = max(map(len, lines)) + 2
    for label, text in lines.items():
        print(f"{label:{width}}" + text.replace("\n", "\n" + " " * width))


def print_model(model: Any, more: Mapping[str, str]) -> None:
    """A linear model's table of coefficients, or how a network's family was chosen and how well it did."""
    if hasattr(model, "summary"):
        print(model.summary(), end="\n\n")
    print_lines(more if hasattr(model, "summary") else _network_lines(model) | dict(more))


def _network_lines(model: Any) -> dict[str, str]:
    family, board, schema = model.family_, model.leaderboard_, model.schema_
    reason = "which suits the kind of target" if model.family == "auto" else "as asked"
    if len(board) > 1:
        reason = f"the best of {len(board)} on held-out rows"
        reason += "" if board[0]["chosen"] else ", or a simpler or safer one that tied with it"
    ignored = [column.name for column in schema.having("ignored")]
    table = f"{counted(len(schema.having('feature')), 'feature')} ({len(schema.labelled)} categorical)"
    lines = {
        "Table": f"{schema.rows:,} rows, " * bool(schema.rows)
        + table
        + f", {len(ignored)} ignored" * bool(ignored),
        "Family": f"{family.name}, {reason}\nfor {family.derivation.suits}",
        "Activation": family.activation,
        "Loss": family.derivation.loss_name,
        **ln.diagnostics.held_out_lines(model.held_out_),
    }
    if directions := [(name, sign) for name, sign in (model.monotone or {}).items() if sign]:
        rules = [f"never {'falls' if sign > 0 else 'rises'} with {name}" for name, sign in directions]
        lines["Monotone"] = ", ".join(rules)
    if len(board) > 1 and not family.support.allows_missing:
        chosen = min(row["nll"] for row in board if row["chosen"])
        others = [row for row in board if not row["chosen"]][:3]
        lines["Runners-up"] = ", ".join(f"{row['family']} ({row['nll'] - chosen:+.3f})" for row in others)
    return lines


def print_json(value: Any) -> None:
    print(json.dumps(_without_infinities(value), indent=2))


def _without_infinities(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_infinities(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
