"""Walk a traced program in the order that a kernel computes it. Back ends supply the instructions."""

import math
from collections.abc import Callable
from typing import Any

from likelynet.kernels.formula import Program
from likelynet.numerics.graph import OPTIONAL, REDUCTIONS, ROW, Node, needed_for

Register = Any
Cell = Any
"""A back end's name for the cell, or group of cells, that a pass over a row has reached."""


def in_single_range(value: float) -> float:
    """Infinite if it is too large for single precision, which `struct` would refuse to pack."""
    return value if abs(value) < 3.4e38 else value * math.inf


class Emitter:
    """Values that a row has once are computed once; cells are recomputed in each pass that needs them."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.registers: dict[int, Register] = {}
        self._unrolled: dict[tuple[int, int], dict[int, Register]] = {}

    def instruction(self, node: Node, args: list[Register], cell: Cell) -> Register:
        """Compute one node. `cell` is None for a value that a row has once."""
        raise NotImplementedError

    def reduce(self, reductions: list[Node], summands: Callable[[Cell], list[Register]]) -> list[Register]:
        """Make one pass over cells for several sums and maxima."""
        raise NotImplementedError

    def if_any(
        self, condition: Register, nodes: list[Node], body: Callable[[], list[Register]]
    ) -> list[Register]:
        """The registers that `body` computes for `nodes`. It may be skipped if no row has the condition."""
        return body()

    def compute_rows(self, results: list[Node] | None = None) -> None:
        needed = needed_for(results or self.program.results, skip_optional=True)
        nodes = [node for node in needed if node.width == ROW and node.number not in self.registers]
        for node in sorted(nodes, key=lambda node: (node.stage, node.op not in REDUCTIONS)):
            if node.number in self.registers:
                continue
            if node.op in REDUCTIONS:
                key = (node.stage, node.args[0].width)
                self._pass([n for n in nodes if n.op in REDUCTIONS and (n.stage, n.args[0].width) == key])
            elif node.op == OPTIONAL:
                self._optional([n for n in nodes if n.op == OPTIONAL and n.args[0] is node.args[0]])
            else:
                args = [self.registers[arg.number] for arg in node.args]
                self.registers[node.number] = self.instruction(node, args, None)

    def _optional(self, nodes: list[Node]) -> None:
        known, unrolled = self.registers, self._unrolled

        def body() -> list[Register]:
            # What is computed here does not exist where the branch is skipped.
            self.registers, self._unrolled = dict(known), {}
            self.compute_rows([node.args[1] for node in nodes])
            return [self.registers[node.args[1].number] for node in nodes]

        results = self.if_any(known[nodes[0].args[0].number], nodes, body)
        self.registers, self._unrolled = known, unrolled
        known.update(zip((node.number for node in nodes), results, strict=True))

    def compute_cells(
        self, results: list[Node], cell: Cell, known: dict[int, Register] | None = None
    ) -> list[Register]:
        # An int is a cell of an unrolled pass, whose registers later passes can still use.
        local = (
            self._unrolled.setdefault((results[0].width, cell), {}) if isinstance(cell, int) else known or {}
        )
        for node in needed_for(results, cells_only=True):
            if node.number not in local:
                args = [(self.registers if arg.width == ROW else local)[arg.number] for arg in node.args]
                local[node.number] = self.instruction(node, args, cell)
        return [local[node.number] for node in results]

    def compute_columns(self, results: list[Node]) -> list[Register]:
        """One register for each column that `results` cover, where widths are known."""
        columns = []
        for node in results:
            cells = [self.compute_cells([node], cell)[0] for cell in range(node.width)]
            columns.extend(cells or [self.registers[node.number]])
        return columns

    def _pass(self, reductions: list[Node]) -> None:
        summands = [node.args[0] for node in reductions]
        results = self.reduce(reductions, lambda cell: self.compute_cells(summands, cell))
        self.registers.update(zip((node.number for node in reductions), results, strict=True))
