"""The ways to fill a vector: with one cell of many rows, or with many cells of a few wide ones."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from likelynet.kernels.cpu.plan import CELL_LANES, Job, Plan
from likelynet.kernels.cpu.simd import I32, I64, NEUTRAL, Block
from likelynet.kernels.emitter import Cell, Register
from likelynet.kernels.formula import UNROLLED_CELLS, Program
from likelynet.numerics.graph import ANY_WIDTH, ROW, Node, needed_for


class RowsBlock(Block):
    """Each lane holds a row: `lanes` neighbours from `first`, or the rows listed, of which `count` are real."""

    first: Register | None = None
    repeated: Register  # how many of the neighbours an earlier block has counted
    listed: list[Register]
    count: Register

    def _offsets(self, array: Job, column: int) -> list[Register]:
        b, width = self.builder, I64(self.widths.get(array, 1))
        if self.first is None:
            return [b.add(b.mul(row, width), I64(column)) for row in self.listed]
        start = b.mul(self.first, width)
        return [b.add(start, I64(lane * width.constant + column)) for lane in range(self.lanes)]

    def _interleaved(self, array: Job) -> Register | None:
        """The address of the whole block, where shuffling it is faster than moving single numbers."""
        width = self.widths.get(array, 1)
        if self.first is None or width > 4:
            return None
        return self.address(array, self.builder.mul(self.first, I64(width)), self.lanes * width)

    def load(self, array: Job, cell: Cell) -> Register:
        b = self.builder
        if array == Job.CLASS_WEIGHT:
            return self.splat(b.load(self.address(array, _register(cell))))
        if (whole := self._interleaved(array)) is not None:
            width = self.widths.get(array, 1)
            return self.shuffle(b.load(whole, align=1), list(range(cell, self.lanes * width, width)))
        return self.gather(array, self._offsets(array, cell))

    def store(self, array: Job, nodes: list[Node]) -> None:
        b = self.builder
        columns = self.compute_columns(nodes)
        columns = [self.convert(column, self.stored[array]) for column in columns]
        if (whole := self._interleaved(array)) is not None:
            lanes, width = self.lanes, len(columns)
            pairs = [
                self.shuffle(columns[k % width], list(range(2 * lanes)), columns[(k + 1) % width])
                for k in (0, 2)
            ]
            order = [column * lanes + lane for lane in range(lanes) for column in range(width)]
            b.store(self.shuffle(pairs[0], order, pairs[1]), whole, align=1)
            return
        for position, column in enumerate(columns):
            self.scatter(array, self._offsets(array, position), column)

    def position(self, cell: Cell) -> Register:
        return self.constant(float(cell))

    def reduce(self, reductions: list[Node], summands: Callable[[Cell], list[Register]]) -> list[Register]:
        width = reductions[0].args[0].width
        if ROW < width <= UNROLLED_CELLS:
            by_reduction = zip(*(summands(cell) for cell in range(width)), strict=True)
            return [
                functools.reduce(functools.partial(self.combine, node.op), values)
                for node, values in zip(reductions, by_reduction, strict=True)
            ]
        slots = self.accumulators(reductions)
        with cgutils.for_range(self.builder, self._length(width)) as loop:
            self.accumulate(reductions, slots, summands(loop.index))
        return [self.builder.load(slot) for slot in slots]

    def _length(self, width: int) -> Register:
        return self.job[Job.WIDTH] if width == ANY_WIDTH else I64(width)

    def over_rows(self, vector: Register) -> Register:
        b, lanes = self.builder, ir.Constant(self.vector(I32), list(range(self.lanes)))
        if self.first is None or self.plan.planar:
            side, bound = ("<", self.count) if self.first is None else (">=", self.repeated)
            counted = b.icmp_signed(side, lanes, self.splat(b.trunc(bound, I32)))
            vector = b.select(counted, vector, self.constant(0.0))
        return super().over_rows(vector)


class PlanesBlock(RowsBlock):
    """Rows of a channel-first map, of any width. Neighbouring rows' cells are neighbours in memory."""

    def offset(self, array: Job, lane: int, cell: Register) -> Register:
        if array == Job.CLASS_WEIGHT:
            return cell
        b, plane = self.builder, self.job[Job.PLANE]
        row, past = (self.listed[lane], 0) if self.first is None else (self.first, lane)
        if (width := self.widths.get(array, 1)) != 1:
            planes_before = b.add(b.mul(b.udiv(row, plane), self._length(width)), cell)
            row = b.add(b.mul(planes_before, plane), b.urem(row, plane))
        return b.add(row, I64(past))

    def _each_offset(self, array: Job, cell: Cell) -> list[Register]:
        return [self.offset(array, lane, _register(cell)) for lane in range(self.lanes)]

    def _whole(self, array: Job, cell: Cell) -> Register:
        return self.address(array, self.offset(array, 0, _register(cell)), self.lanes)

    def load(self, array: Job, cell: Cell) -> Register:
        if array == Job.CLASS_WEIGHT:
            return super().load(array, cell)
        if self.first is None:
            return self.gather(array, self._each_offset(array, cell))
        return self.builder.load(self._whole(array, cell), align=1)

    def _store_cell(self, array: Job, cell: Cell, value: Register) -> None:
        value = self.convert(value, self.stored[array])
        if self.first is None:
            self.scatter(array, self._each_offset(array, cell), value)
        else:
            self.builder.store(value, self._whole(array, cell), align=1)

    def store(self, array: Job, nodes: list[Node]) -> None:
        if nodes[0].width != ANY_WIDTH:
            for cell, value in enumerate(self.compute_columns(nodes)):
                self._store_cell(array, cell, value)
            return
        with cgutils.for_range(self.builder, self.job[Job.WIDTH]) as loop:
            self._store_cell(array, loop.index, *self.compute_cells(nodes, loop.index))

    def position(self, cell: Cell) -> Register:
        return self.splat(self.builder.sitofp(_register(cell), self.scalar))


def _register(cell: Cell) -> Register:
    return I64(cell) if isinstance(cell, int) else cell


class CellsBlock(Block):
    """A few wide rows. What a row has once takes one lane; its cells take a group of lanes at a time."""

    def __init__(
        self, builder: ir.IRBuilder, plan: Plan, program: Program, job: list[Any], rows: list[Register]
    ):
        super().__init__(builder, plan, program, job, len(rows))
        self.rows = rows
        # One value that both a sum and the gradient need waits in the gradient's memory, to be computed once.
        summed = {node.args[0].number for node in needed_for(program.results) if node.op == "sum"}
        shared = [
            node
            for node in needed_for(program.gradient, cells_only=True)
            if node.number in summed and node.args
        ]
        self.parked = shared[-1] if shared and self.stored[Job.GRADIENT] == self.scalar else None

    @contextlib.contextmanager
    def _on_cells(self) -> Iterator[None]:
        self.lanes *= CELL_LANES
        yield
        self.lanes //= CELL_LANES

    def instruction(self, node: Node, args: list[Register], cell: Cell) -> Register:
        owners = [lane // CELL_LANES for lane in range(self.lanes)]
        args = [arg if arg.type.count == self.lanes else self.shuffle(arg, owners) for arg in args]
        return super().instruction(node, args, cell)

    def _is_wide(self, array: Job) -> bool:
        return array == Job.CLASS_WEIGHT or self.widths.get(array, 1) != 1

    def offset(self, array: Job, lane: int, cell: Register) -> Register:
        if array == Job.CLASS_WEIGHT:
            return cell
        return self.builder.add(self.builder.mul(self.rows[lane], self.job[Job.WIDTH]), cell)

    def _cells_at(self, array: Job, cell: Cell) -> list[Register]:
        return [self.address(array, self.offset(array, k, cell), CELL_LANES) for k in range(len(self.rows))]

    def _each_vector(self, body: Callable[[Cell, Register | None], None]) -> None:
        """Visit the rows. The last vector overlaps the one before; `body` is told which of its lanes are new."""
        b, step = self.builder, I64(CELL_LANES)
        last = b.sub(self.job[Job.WIDTH], step)
        with cgutils.for_range_slice(b, I64(0), last, step) as (cell, _):
            body(cell, None)
        repeated = b.trunc(b.and_(b.neg(self.job[Job.WIDTH]), I64(CELL_LANES - 1)), I32)
        body(last, b.icmp_signed(">=", self._lane_numbers(), self.splat(repeated)))

    def _lane_numbers(self) -> Register:
        return ir.Constant(self.vector(I32), [lane % CELL_LANES for lane in range(self.lanes)])

    def load(self, array: Job, cell: Cell) -> Register:
        if not self._is_wide(array):
            return self.gather(array, self.rows)
        groups = [self.builder.load(address, align=1) for address in self._cells_at(array, cell)]
        while len(groups) > 1:
            order = list(range(2 * groups[0].type.count))
            groups = [
                self.shuffle(first, order, second)
                for first, second in zip(groups[::2], groups[1::2], strict=True)
            ]
        return groups[0]

    def _store_cells(self, value: Register, cell: Cell) -> None:
        for k, address in enumerate(self._cells_at(Job.GRADIENT, cell)):
            group = self.shuffle(value, list(range(k * CELL_LANES, (k + 1) * CELL_LANES)))
            self.builder.store(group, address, align=1)

    def store(self, array: Job, nodes: list[Node]) -> None:
        if not self._is_wide(array):
            self.scatter(array, self.rows, self.convert(self.registers[nodes[0].number], self.stored[array]))
            return

        def unparked(cell: Cell) -> dict[int, Register]:
            return {} if self.parked is None else {self.parked.number: self.load(array, cell)}

        def store_cells(cell: Cell, new: Register | None) -> None:
            (value,) = self.compute_cells(nodes, cell, unparked(cell) if new is None else at_end)
            self._store_cells(self.convert(value, self.stored[array]), cell)

        with self._on_cells():
            # The vector before the last overwrites some of the last one's cells.
            at_end = unparked(self.builder.sub(self.job[Job.WIDTH], I64(CELL_LANES)))
            self._each_vector(store_cells)

    def position(self, cell: Cell) -> Register:
        b = self.builder
        return b.sitofp(b.add(self.splat(b.trunc(cell, I32)), self._lane_numbers()), self.vector(self.scalar))

    def reduce(self, reductions: list[Node], summands: Callable[[Cell], list[Register]]) -> list[Register]:
        b = self.builder

        def add_cells(cell: Cell, new: Register | None) -> None:
            values = summands(cell)
            for k, node in enumerate(reductions):
                if node.args[0] is self.parked:
                    with b.if_then(self.present(Job.GRADIENT)):
                        self._store_cells(values[k], cell)
                if new is not None:
                    values[k] = b.select(new, values[k], self.constant(NEUTRAL[node.op]))
            self.accumulate(reductions, slots, values)

        with self._on_cells():
            slots = self.accumulators(reductions)
            self._each_vector(add_cells)
        return [
            self.fold(node.op, b.load(slot), self.lanes) for node, slot in zip(reductions, slots, strict=True)
        ]
