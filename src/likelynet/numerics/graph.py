"""Symbolic values. Running a formula on them records the graph that a kernel is generated from."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Kind = Literal["real", "flag", "bits"]

ROW = 0
"""The width of a value that a row has once. Other values have one cell per class, label or term."""

ANY_WIDTH = -1
"""The width of a row whose number of cells is known only when the kernel runs."""

REDUCTIONS = ("sum", "max")

OPTIONAL = "optional"
"""An operation on a condition and a value, which is the value on the rows where the condition holds."""


class Rule(NamedTuple):
    """Says that a node is a known function of `argument`, whatever instructions approximate it."""

    argument: Node
    slope: Callable[[], Any] | None  # None for a value that derivatives treat as a constant
    floor: float = 0.0  # its absolute error, in roundings of 1, where the relative error is not small


class Graph:
    """The operations of one formula in one precision, in order and without repeats."""

    def __init__(self, single: bool) -> None:
        self.single = single
        self.nodes: list[Node] = []
        self.inexact: list[Node] = []  # flags, true on rows that single precision cannot serve
        self.rules: dict[int, Rule] = {}
        self._known: dict[tuple[object, ...], Node] = {}

    def add(
        self, op: str, *args: Node, kind: Kind = "real", detail: Any = None, width: int | None = None
    ) -> Node:
        key = (op, kind, repr(detail), width, *(arg.number for arg in args))
        if key not in self._known:
            if width is None:
                width = next((arg.width for arg in args if arg.width != ROW), ROW)
            self._known[key] = Node(self, len(self.nodes), op, args, kind, detail, width)
            self.nodes.append(self._known[key])
        return self._known[key]

    def lift(self, value: Node | float, kind: Kind = "real") -> Node:
        if isinstance(value, Node):
            return value
        return self.add("constant", kind=kind, detail=float(value) if kind == "real" else int(value))


def _operator(op: str, *, reflected: bool = False, kind: Kind | None = None) -> Any:
    def method(self: Node, other: Node | float) -> Node:
        operands = (self, self.graph.lift(other, self.kind))
        return self.graph.add(op, *(operands[::-1] if reflected else operands), kind=kind or self.kind)

    return method


class Node:
    """One value in a graph. It supports the operators that formulas use on tensors."""

    __slots__ = ("args", "detail", "graph", "kind", "number", "op", "stage", "width")

    def __init__(
        self, graph: Graph, number: int, op: str, args: tuple[Node, ...], kind: Kind, detail: Any, width: int
    ) -> None:
        self.graph, self.number, self.op, self.args = graph, number, op, args
        self.kind, self.detail, self.width = kind, detail, width
        # How many passes over a row's cells must finish before this value is known.
        self.stage: int = max((arg.stage for arg in args), default=0) + (op in REDUCTIONS)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("<", kind="flag"), _operator("<", reflected=True, kind="flag")
    __le__, __ge__ = _operator("<=", kind="flag"), _operator("<=", reflected=True, kind="flag")
    __eq__, __ne__ = _operator("==", kind="flag"), _operator("!=", kind="flag")
    __and__, __or__ = _operator("and"), _operator("or")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")

    def __neg__(self) -> Node:
        return self.graph.add("neg", self)

    def __invert__(self) -> Node:
        return self.graph.add("not", self, kind="flag")

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its values; use where(condition, a, b)")

    def __repr__(self) -> str:
        return (
            f"{self.number}={self.op}:{self.kind}:{self.width}:{self.detail}{[a.number for a in self.args]}"
        )


def needed_for(results: list[Node], *, cells_only: bool = False, skip_optional: bool = False) -> list[Node]:
    """The nodes that `results` depend on, in the order of evaluation."""
    found: dict[int, Node] = {}
    pending = list(results)
    while pending:
        node = pending.pop()
        if node.number not in found and not (cells_only and node.width == ROW):
            found[node.number] = node
            pending.extend(node.args[:1] if skip_optional and node.op == OPTIONAL else node.args)
    return [found[number] for number in sorted(found)]
