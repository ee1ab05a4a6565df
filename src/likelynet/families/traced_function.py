"""Run a user's PyTorch function of the raw outputs and a target inside a formula, and so inside a kernel."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.supports import Interval
from likelynet.families.laws.rows import Line
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.tape import Tape, record

RowFunction = Callable[[Tensor, Tensor], Tensor]

_PROBE_ROWS = 32


class Traced(NamedTuple):
    """A function's tape, and what it gave on some probe rows when that was recorded."""

    tape: Tape
    raw: Tensor
    target: Tensor
    results: Tensor

    def still_describes(self, function: RowFunction) -> bool:
        """It no longer does if the function reads a variable that has changed, or a tensor that is being trained."""
        with torch.inference_mode(False), torch.enable_grad():
            results = function(self.raw, self.target)
        return not results.requires_grad and torch.equal(
            results.view(torch.int64), self.results.view(torch.int64)
        )


def traced(function: RowFunction, width: int, support: Interval) -> Traced | None:
    """None unless the function treats each row alone, with operations that a kernel has."""
    raw, target = _probe(width, support)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            results, tape = function(raw, target), record(function, raw[:1].clone(), target[:1].clone())
            replayed = tape.play([own.unsqueeze(-1) for own in (*raw.unbind(-1), target)]).squeeze(-1)
        # Rounding may decide between a huge loss and an infinite one.
        agrees = torch.isclose(replayed, results, 1e-6, 1e-9, equal_nan=True) | ~(results.abs() < 1e15)
    except Exception:  # a user's code may raise anything; on the tensor route it will again, to its author
        return None
    return Traced(tape, raw, target, results) if agrees.all() else None


def apply(function: RowFunction, trace: Callable[[], Traced | None], raw: Columns, target: Value) -> Value:
    """The function's value in a formula: from the function itself on tensors, and from its tape in a graph."""
    if not isinstance(target, Tensor):
        return trace().tape.play([*raw, target])  # type: ignore[union-attr]
    *columns, target = torch.broadcast_tensors(*list(raw), target)
    return function(torch.cat(columns, -1), target.squeeze(-1)).unsqueeze(-1)


@functools.cache
def _probe(width: int, support: Interval) -> tuple[Tensor, Tensor]:
    """Ordinary rows, and some far out, where a function may have a limit of its own."""
    spreads = np.geomspace(0.3, 1e4, _PROBE_ROWS) * (-1) ** np.arange(_PROBE_ROWS)
    noise = np.random.default_rng(0).normal(size=(_PROBE_ROWS, width))
    with torch.inference_mode(False):
        line, u = Line(support), torch.from_numpy(spreads)
        target = line.restore(u if line.is_plain else 1.5 * u.asinh())
        return torch.from_numpy(
            noise * np.abs(spreads)[:, None] ** 0.15
        ), target.floor() if support.discrete else target
