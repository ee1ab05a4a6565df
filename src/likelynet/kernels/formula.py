"""What the engine needs from a formula, and the traced program that every kernel is generated from."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import torch

from likelynet.numerics.columns import Columns, TracedColumns, Value
from likelynet.numerics.elementary import absolute, row_any, total, where
from likelynet.numerics.graph import ANY_WIDTH, ROW, Graph, Node, needed_for

Reduction = Literal["mean", "sum", "none"]

UNROLLED_CELLS = 16
"""Up to this width a vector holds one cell of several rows; past it, several cells of one row."""

FITS_SINGLE = frozenset(
    {torch.bool, torch.uint8, torch.int8, torch.int16, torch.half, torch.bfloat16, torch.float32}
)


class Formula(Protocol):
    """A loss per row. It must be hashable, and equal formulas must compute the same thing."""

    @property
    def traceable(self) -> bool:
        """If not, it only ever sees tensors, and the gradient that it gives is ignored."""

    @property
    def quirks(self) -> frozenset[str]:
        """Among them "needs double", if single precision is never enough."""

    @property
    def cellwise(self) -> bool:
        """Whether it takes raw outputs of any width, through `raw.cells`."""

    def __hash__(self) -> int: ...

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        """The loss, and its gradient: one value per raw output, or a single one for `raw.cells`."""

    def accepts(self, raw: Columns, target: Columns) -> Value:
        """Whether the row's target is one that the formula is defined for."""

    def placeholder(self, columns: int) -> float:
        """A value that makes an accepted row of the target, to stand in for rows that are left out."""

    def check(
        self, width: int, target: torch.Tensor, weight: torch.Tensor | None, mask: torch.Tensor | None
    ) -> None:
        """Raise an error if the data, with `target` as (rows, columns), is the reason for a NaN loss."""


class Call(NamedTuple):
    """Everything that a loss depends on but the raw outputs, which are (..., outputs)."""

    formula: Formula
    target: torch.Tensor  # (...) or (..., columns)
    weight: torch.Tensor | None = None  # (...)
    mask: torch.Tensor | None = None  # (...)
    reduction: Reduction = "mean"
    class_weight: torch.Tensor | None = None  # (outputs,)
    divisor: torch.Tensor | None = None  # of a sum; 0 counts as 1

    @staticmethod
    def of(formula: Formula, reduction: Reduction, *tensors: Any) -> Call:
        target, weight, mask, class_weight, divisor = tensors
        return Call(formula, target, weight, mask, reduction, class_weight, divisor)

    def check(self, raw: torch.Tensor) -> None:
        """Raise an error if the data is the reason for a NaN loss."""
        target = self.target.reshape(raw.shape[:-1].numel(), -1)
        self.formula.check(raw.shape[-1], target, self.weight, self.mask)


def tensors_of(call: Call) -> tuple[torch.Tensor | None, ...]:
    # Not a property: early versions of torch.compile cannot follow one on a named tuple, nor `_replace`.
    return call.target, call.weight, call.mask, call.class_weight, call.divisor


@dataclass(frozen=True, eq=False)
class Program:
    """A formula in one precision, with weights applied.

    Its inputs are the arrays "raw", "target" and "class_weight", a row's "weight" (0 where masked), whether the
    row is "counted" (its weight was not 0 before any rounding), and the gradient's "scale".
    In single precision, rows with `redo` set are wrong and must be run again in double precision.
    """

    single: bool
    loss: Node
    gradient: list[Node]
    redo: Node | None

    @property
    def results(self) -> list[Node]:
        return [self.loss, *self.gradient, *([] if self.redo is None else [self.redo])]

    def __repr__(self) -> str:
        return repr((self.single, needed_for(self.results), [node.number for node in self.results]))


def trace_both(
    formula: Formula, raw_width: int, target_width: int, raw_is_double: bool, narrowed: bool
) -> tuple[Program | None, Program, int, int]:
    """The single-precision program, if one is of use; the double one; and the widths that they are for."""
    if formula.cellwise and raw_width > UNROLLED_CELLS:
        raw_width, target_width = ANY_WIDTH, 1 if target_width == 1 else ANY_WIDTH
    record = functools.partial(trace, formula, raw_width, target_width, narrowed=narrowed)
    fast = None if raw_is_double or "needs double" in formula.quirks else record(single=True)
    return fast, record(single=False), raw_width, target_width


def trace(formula: Formula, raw_width: int, target_width: int, *, single: bool, narrowed: bool) -> Program:
    """Record a formula. `narrowed` says that a single-precision program is given a double target."""
    graph = Graph(single)
    raw, target = TracedColumns(graph, "raw", raw_width), TracedColumns(graph, "target", target_width)
    raw.class_weights = TracedColumns(graph, "class_weight", raw_width)
    weight, scale = graph.add("weight"), graph.add("scale")
    loss, slopes = formula.formula(raw, target)
    gradient = [graph.lift(slope) for slope in slopes]
    kept = graph.add("counted", kind="flag")
    lightest, heaviest = (1e-20, 1e20) if single else (0.0, math.inf)
    valid = formula.accepts(raw, target) & (weight >= lightest) & (weight < heaviest)
    redo = None
    if single:
        overflowed = ~(absolute(total([loss, *(g for g in gradient if g.width == ROW)])) < 1e30)
        if narrowed:
            rounded = TracedColumns(graph, "target_rounding", target_width)
            parts = [rounded.cells] if formula.cellwise else list(rounded)
            graph.inexact.extend(row_any(part != 0) for part in parts)
        redo = kept & functools.reduce(operator.or_, graph.inexact, overflowed | ~valid)
        kept = kept & ~redo
    else:
        weight = where(valid, weight, math.nan)
    factor = weight * scale
    return Program(
        single, where(kept, loss * weight, 0.0), [where(kept, g * factor, 0.0) for g in gradient], redo
    )
