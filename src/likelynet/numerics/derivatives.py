"""Gradients derived from a traced formula, and a bound on what single precision does to them."""

import functools
import math
import operator
import struct
from collections.abc import Sequence

import torch

from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import absolute, row_sum, total, where, widen_if
from likelynet.numerics.graph import OPTIONAL, ROW, Node

_FUNCTION_ERROR = 3.0  # of an elementary function, in roundings
_MOST_ROUNDINGS = 256.0  # each is 6e-8 at worst, and a loss or a gradient is promised to 2e-5


def derived_gradient(value: Value, inputs: Sequence[Value]) -> list[Value]:
    """The slopes of `value`. A kernel redoes in double precision any row where rounding could spoil them.

    Tensors get zeros, since autograd differentiates their formula.
    """
    if not isinstance(value, Node):
        return [torch.zeros_like(value)] * len(inputs)
    gradient = [_slope(value, own) for own in inputs]
    if value.graph.single:
        results = [value, *gradient]
        bounds = _rounding_bounds(results)
        risky = [
            ~(_absolute_error(own, bounds[own.number]) < _MOST_ROUNDINGS * (1 + absolute(own)))
            for own in results
        ]
        widen_if(functools.reduce(operator.or_, risky))
        # The bounds do not see underflow, which matters only beside a huge divisor or function value.
        nodes, rules = _in_order([value]), value.graph.rules
        sizes = [own.args[1] for own in nodes if own.op == "div"] + [
            own for own in nodes if own.number in rules
        ]
        widen_if(total(map(absolute, [*sizes, value])) > 1e12)
    return gradient


def _sources(node: Node) -> tuple[Node, ...]:
    """The real numbers that a node's value follows."""
    if rule := node.graph.rules.get(node.number):
        return (rule.argument,)
    return () if node.op in ("floor", "max") else tuple(arg for arg in node.args if arg.kind != "flag")


def _in_order(results: Sequence[Node]) -> list[Node]:
    found: dict[int, Node] = {}
    pending = list(results)
    while pending:
        if (node := pending.pop()).number not in found:
            found[node.number] = node
            pending.extend(_sources(node))
    return [found[number] for number in sorted(found)]


def _partials(node: Node) -> list[Value]:
    """The node's slope against each of its sources, for an operation that is arithmetic."""
    if rule := node.graph.rules.get(node.number):
        return [0.0 if rule.slope is None else rule.slope()]
    match node.op, node.args:
        case "add", _:
            return [1.0, 1.0]
        case "sub", _:
            return [1.0, -1.0]
        case "neg", _:
            return [-1.0]
        case "mul", (a, b):
            return [b, a]
        case "fma", (a, b, _):
            return [b, a, 1.0]
        case "div", (_, b):
            return [1 / b, -(node * (1 / b))]
        case "sqrt", _:
            return [0.5 / node]
        case "abs", (a,):
            return [where(a > 0, 1.0, where(a < 0, -1.0, 0.0))]
    raise NotImplementedError(f"the operation {node.op!r} has no derivative; wrap its function in with_slope")


def _times(factor: Value, value: Value) -> Value:
    if isinstance(factor, float) and abs(factor) == 1:
        return value if factor > 0 else -value
    return factor if isinstance(value, float) and value == 1 else factor * value


def _carried(node: Node, changes: list[Value | None], *, unsigned: bool = False) -> Value:
    """The change in a node, given those in its sources. None is no change."""
    graph = node.graph
    if node.number not in graph.rules and node.op in ("where", OPTIONAL, "sum"):
        lifted = [graph.lift(0.0 if change is None else change) for change in changes]
        if node.op != "sum":
            return graph.add(node.op, node.args[0], *lifted)
        return lifted[0] * node.args[0].width if lifted[0].width == ROW else row_sum(lifted[0])
    parts = []
    for partial, change in zip(_partials(node), changes, strict=True):
        if change is not None:
            size = abs(partial) if isinstance(partial, float) else absolute(partial)
            part = _times(size if unsigned else partial, change)
            # A branch that has been cut off stays so, even where the next slope is infinite.
            is_cut = isinstance(change, Node) and change.op == "where" and isinstance(partial, Node)
            parts.append(where(change == 0, 0.0, part) if is_cut else part)
    return total(parts)


def _slope(value: Node, of: Node) -> Node:
    """Forward mode: unlike the reverse, it never multiplies by the branch of a `where` that was not taken."""
    slopes: dict[int, Value] = {of.number: 1.0}
    for node in _in_order([value]):
        changes = [slopes.get(source.number) for source in _sources(node)]
        rule = node.graph.rules.get(node.number)
        if node is not of and any(own is not None for own in changes) and not (rule and rule.slope is None):
            slopes[node.number] = _carried(node, changes)
    return value.graph.lift(slopes.get(value.number, 0.0))


def _absolute_error(node: Node, bound: Value) -> Value:
    if not isinstance(bound, float):
        return bound
    return bound * absolute(node) if bound else 0.0


def _is_exact(constant: float) -> bool:
    return not math.isfinite(constant) or (
        abs(constant) < 3e38 and struct.unpack("f", struct.pack("f", constant)) == (constant,)
    )


def _rounding_bounds(results: list[Node]) -> dict[int, Value]:
    """Each node's error in roundings: a plain number is a relative error, and a node an absolute one."""
    bounds: dict[int, Value] = {}
    for node in _in_order(results):
        sources, rule = _sources(node), node.graph.rules.get(node.number)
        known = [bounds[source.number] for source in sources]
        is_relative = rule is None and all(isinstance(bound, float) for bound in known)
        own = _FUNCTION_ERROR if rule else float(node.op not in ("neg", "abs", "where", OPTIONAL))
        if not sources:
            bounds[node.number] = float(node.op == "constant" and not _is_exact(node.detail))
        elif is_relative and node.op in ("mul", "div", "sqrt", "neg", "abs", "where"):
            bounds[node.number] = (max if node.op == "where" else sum)(known) + own
        elif not any(isinstance(bound, Node) or bound for bound in known) and not (rule and rule.floor):
            bounds[node.number] = own
        else:
            errors = [_absolute_error(*pair) for pair in zip(sources, known, strict=True)]
            changes = [error if isinstance(error, Node) else None for error in errors]
            parts = [own * absolute(node)] if own else []
            parts += [rule.floor] if rule and rule.floor else []
            if any(change is not None for change in changes):
                parts.append(_carried(node, changes, unsigned=True))
            bounds[node.number] = total(parts)
    return bounds
