"""Walk a traced program in the order that a kernel computes it. Back ends supply the instructions."""

from collections.abc import Callable
from typing import Any

from likelynet.kernels.formula import Program
from likelynet.numerics.graph import REDUCTIONS, ROW, Node, needed_for

Register = Any
Cell = Any
"""A back end's name for the cell, or group of cells, that a pass over a row has reached."""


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

    def compute_rows(self) -> None:
        nodes = [node for node in needed_for(self.program.results) if node.width == ROW]
        for node in sorted(nodes, key=lambda node: (node.stage, node.op not in REDUCTIONS)):
            if node.number in self.registers:
                continue
            if node.op in REDUCTIONS:
                key = (node.stage, node.args[0].width)
                self._pass([n for n in nodes if n.op in REDUCTIONS and (n.stage, n.args[0].width) == key])
            else:
                args = [self.registers[arg.number] for arg in node.args]
                self.registers[node.number] = self.instruction(node, args, None)

    def compute_cells(self, results: list[Node], cell: Cell) -> list[Register]:
        # An int is a cell of an unrolled pass, whose registers later passes can still use.
        local = self._unrolled.setdefault((results[0].width, cell), {}) if isinstance(cell, int) else {}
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
