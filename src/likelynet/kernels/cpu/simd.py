"""The body of a CPU kernel: a traced program as LLVM vector instructions, for a Numba intrinsic.

Stating the vectors, rather than hoping that a loop is vectorised, holds for every formula and row width.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from likelynet.kernels.cpu.plan import UNROLLED_CELLS, Job, Plan
from likelynet.kernels.emitter import Cell, Emitter, Register
from likelynet.kernels.formula import Program
from likelynet.numerics.graph import ROW, Node

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()

_REAL_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg", "where": "select"}
_INTEGER_OPS = {"sub": "sub", "and": "and_", "or": "or_", "not": "not_", "shl": "shl", "shr": "ashr"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "fma": "fmuladd"}
_NEUTRAL = {"sum": 0.0, "max": -math.inf}


class Block(Emitter):
    """Arithmetic on vectors of `lanes` numbers. Subclasses say what the lanes hold."""

    def __init__(self, builder: ir.IRBuilder, plan: Plan, program: Program, job: list[Any], lanes: int):
        super().__init__(program)
        self.builder, self.plan, self.job, self.lanes = builder, plan, job, lanes
        self.scalar = FLOAT if program.single else DOUBLE
        self.types = {"real": self.scalar, "bits": I32 if program.single else I64, "flag": I1}
        raw, data = (DOUBLE if double else FLOAT for double in (plan.raw_is_double, plan.data_is_double))
        self.stored = {Job.RAW: raw, Job.LOSS: raw, Job.GRADIENT: raw, Job.TARGET: data, Job.WEIGHT: data}
        self.stored[Job.MASK] = I8
        self.widths = {Job.RAW: plan.raw_width, Job.GRADIENT: plan.raw_width, Job.TARGET: plan.target_width}

    def load(self, array: Job, cell: Cell) -> Register:
        """A vector of an array's values, as stored."""
        raise NotImplementedError

    def store(self, array: Job, nodes: list[Node]) -> None:
        raise NotImplementedError

    def position(self, cell: Cell) -> Register:
        raise NotImplementedError

    def over_rows(self, vector: Register) -> Register:
        """The sum over the block's rows, as a double."""
        raise NotImplementedError

    def emit(self) -> list[Register]:
        """Compute and store the block. Return its loss, its weight, and a bit for each row to redo."""
        b, program = self.builder, self.program
        self.weight, weight_sum = self._load_weight()
        self.compute_rows()
        for array, nodes in ((Job.LOSS, [program.loss]), (Job.GRADIENT, program.gradient)):
            with b.if_then(self.present(array)):
                self.store(array, nodes)
        redo = I64(0)
        if program.redo is not None:
            redo = b.zext(b.bitcast(self.registers[program.redo.number], ir.IntType(self.lanes)), I64)
        return [self.over_rows(self.registers[program.loss.number]), weight_sum, redo]

    def instruction(self, node: Node, args: list[Register], cell: Cell) -> Register:
        b, op = self.builder, node.op
        if op in ("<", "<=", "==", "!="):
            return (b.fcmp_unordered if op == "!=" else b.fcmp_ordered)(op, *args)
        if op in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[op]}.v{self.lanes}{self.scalar.intrinsic_name}"
            signature = ir.FunctionType(args[0].type, [arg.type for arg in args])
            return b.call(cgutils.get_or_insert_function(b.module, signature, name), args)
        if op == "constant":
            return self.constant(node.detail, self.types[node.kind])
        if op == "cast":
            return b.bitcast(args[0], self.vector(self.types[node.kind]))
        if op == "to_real":
            # AVX2 converts only 32-bit integers, and exponents are small.
            return b.sitofp(b.trunc(args[0], self.vector(I32)), self.vector(self.scalar))
        if not node.args:
            return self._input(node, cell)
        return getattr(b, (_REAL_OPS if node.kind == "real" else _INTEGER_OPS)[op])(*args)

    def _input(self, node: Node, cell: Cell) -> Register:
        b = self.builder
        if node.op == "weight":
            return self.weight
        if node.op == "scale":
            return self.splat(b.fdiv(self.scalar(1), b.sitofp(self.job[Job.DIVISOR], self.scalar)))
        if node.op == "count":
            return self.splat(b.sitofp(self.job[Job.WIDTH], self.scalar))
        if node.op == "position":
            return self.position(cell)
        if node.op == "table":
            values = ir.Constant(ir.ArrayType(self.scalar, node.width), list(node.detail))
            table = cgutils.global_constant(b, "table", values)
            return self.splat(b.load(b.gep(table, [I64(0), I64(cell) if isinstance(cell, int) else cell])))
        array, column = node.detail
        if node.width != ROW:
            column = column + cell if column else cell
        stored = self.load(Job.RAW if array == "raw" else Job.TARGET, column)
        value = self.convert(stored, self.scalar)
        if array == "target_rounding":
            return b.uitofp(b.fcmp_unordered("!=", stored, self.convert(value, DOUBLE)), value.type)
        return value

    def _load_weight(self) -> tuple[Register, Register]:
        b = self.builder
        weight = cgutils.alloca_once_value(b, self.constant(1.0))
        weight_sum = cgutils.alloca_once_value(b, DOUBLE(0))
        with b.if_then(b.or_(self.present(Job.WEIGHT), self.present(Job.MASK))):
            with b.if_then(self.present(Job.WEIGHT)):
                b.store(self.convert(self.load(Job.WEIGHT, 0), self.scalar), weight)
            with b.if_then(self.present(Job.MASK)):
                kept = b.icmp_unsigned("!=", self.load(Job.MASK, 0), self.constant(0, I8))
                b.store(b.select(kept, b.load(weight), self.constant(0.0)), weight)
            # Redone rows were counted by the fast pass, so the driver ignores this sum for them.
            b.store(self.over_rows(b.load(weight)), weight_sum)
        return b.load(weight), b.load(weight_sum)

    def present(self, array: Job) -> Register:
        return self.builder.icmp_unsigned("!=", self.job[array], I64(0))

    def vector(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes)

    def constant(self, value: float, element: ir.Type | None = None) -> Register:
        return ir.Constant(self.vector(element or self.scalar), [value] * self.lanes)

    def shuffle(self, vector: Register, order: list[int], second: Register | None = None) -> Register:
        indices = ir.Constant(ir.VectorType(I32, len(order)), order)
        return self.builder.shuffle_vector(vector, vector if second is None else second, indices)

    def splat(self, value: Register) -> Register:
        empty = ir.Constant(self.vector(value.type), ir.Undefined)
        return self.shuffle(self.builder.insert_element(empty, value, I32(0)), [0] * self.lanes)

    def convert(self, vector: Register, element: ir.Type) -> Register:
        if vector.type.element == element:
            return vector
        return (self.builder.fpext if element == DOUBLE else self.builder.fptrunc)(
            vector, self.vector(element)
        )

    def address(self, array: Job, offset: Register, count: int | None = None) -> Register:
        """A pointer to one element, or to a vector of `count`."""
        element = self.stored[array]
        pointer = self.builder.gep(self.builder.inttoptr(self.job[array], element.as_pointer()), [offset])
        return self.builder.bitcast(pointer, ir.VectorType(element, count).as_pointer()) if count else pointer

    def combine(self, op: str, a: Register, b: Register) -> Register:
        if op == "sum":
            return self.builder.fadd(a, b)
        return self.builder.select(self.builder.fcmp_ordered(">", b, a), b, a)

    def across_lanes(self, op: str, vector: Register) -> Register:
        while (half := vector.type.count // 2) > 0:
            halves = (self.shuffle(vector, list(range(start, start + half))) for start in (0, half))
            vector = self.combine(op, *halves)
        return self.builder.extract_element(vector, I32(0))

    def accumulate(self, reductions: list[Node], slots: list[Register], values: list[Register]) -> None:
        for node, slot, value in zip(reductions, slots, values, strict=True):
            self.builder.store(self.combine(node.op, self.builder.load(slot), value), slot)

    def accumulators(self, reductions: list[Node]) -> list[Register]:
        return [cgutils.alloca_once_value(self.builder, self.constant(_NEUTRAL[n.op])) for n in reductions]


class RowsBlock(Block):
    """Each lane holds a row: `lanes` neighbours from `first`, or the rows listed, of which `count` are real."""

    first: Register | None = None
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
        if (whole := self._interleaved(array)) is not None:
            width = self.widths.get(array, 1)
            return self.shuffle(b.load(whole, align=1), list(range(cell, self.lanes * width, width)))
        vector = ir.Constant(self.vector(self.stored[array]), ir.Undefined)
        for lane, offset in enumerate(self._offsets(array, cell)):
            vector = b.insert_element(vector, b.load(self.address(array, offset)), I32(lane))
        return vector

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
            for lane, offset in enumerate(self._offsets(array, position)):
                b.store(b.extract_element(column, I32(lane)), self.address(array, offset))

    def position(self, cell: Cell) -> Register:
        return self.constant(float(cell))

    def reduce(self, reductions: list[Node], summands: Callable[[Cell], list[Register]]) -> list[Register]:
        width = reductions[0].args[0].width
        if width <= UNROLLED_CELLS:
            by_reduction = zip(*(summands(cell) for cell in range(width)), strict=True)
            return [
                functools.reduce(functools.partial(self.combine, node.op), values)
                for node, values in zip(reductions, by_reduction, strict=True)
            ]
        slots = self.accumulators(reductions)
        with cgutils.for_range(self.builder, I64(width)) as loop:
            self.accumulate(reductions, slots, summands(loop.index))
        return [self.builder.load(slot) for slot in slots]

    def over_rows(self, vector: Register) -> Register:
        b = self.builder
        if self.first is None:
            real = b.icmp_signed(
                "<", ir.Constant(self.vector(I64), list(range(self.lanes))), self.splat(self.count)
            )
            vector = b.select(real, vector, self.constant(0.0))
        return b.fpext(self.across_lanes("sum", vector), DOUBLE)


class CellsBlock(Block):
    """The lanes hold neighbouring cells of one wide row. A value that the row has once fills every lane."""

    row: Register

    def _is_wide(self, array: Job) -> bool:
        return self.widths.get(array, 1) != 1

    def _cells_at(self, array: Job, cell: Cell) -> Register:
        b = self.builder
        return self.address(array, b.add(b.mul(self.row, self.job[Job.WIDTH]), cell), self.lanes)

    def _each_vector(self, body: Callable[[Cell, Register | None], None]) -> None:
        """Visit the row. The last vector overlaps the one before; `body` is told which of its lanes are new."""
        b, lanes = self.builder, I64(self.lanes)
        last = b.sub(self.job[Job.WIDTH], lanes)
        with cgutils.for_range_slice(b, I64(0), last, lanes) as (cell, _):
            body(cell, None)
        repeated = b.trunc(b.and_(b.neg(self.job[Job.WIDTH]), I64(self.lanes - 1)), I32)
        body(last, b.icmp_signed(">=", self._lane_numbers(), self.splat(repeated)))

    def _lane_numbers(self) -> Register:
        return ir.Constant(self.vector(I32), list(range(self.lanes)))

    def load(self, array: Job, cell: Cell) -> Register:
        if not self._is_wide(array):
            return self.splat(self.builder.load(self.address(array, self.row)))
        return self.builder.load(self._cells_at(array, cell), align=1)

    def store(self, array: Job, nodes: list[Node]) -> None:
        b = self.builder
        if not self._is_wide(array):
            value = self.convert(self.registers[nodes[0].number], self.stored[array])
            b.store(b.extract_element(value, I32(0)), self.address(array, self.row))
            return

        def store_cells(cell: Cell, _: Register | None) -> None:
            value = self.convert(self.compute_cells(nodes, cell)[0], self.stored[array])
            b.store(value, self._cells_at(array, cell), align=1)

        self._each_vector(store_cells)

    def position(self, cell: Cell) -> Register:
        b = self.builder
        return b.sitofp(b.add(self.splat(b.trunc(cell, I32)), self._lane_numbers()), self.vector(self.scalar))

    def reduce(self, reductions: list[Node], summands: Callable[[Cell], list[Register]]) -> list[Register]:
        b, slots = self.builder, self.accumulators(reductions)

        def add_cells(cell: Cell, new: Register | None) -> None:
            values = summands(cell)
            if new is not None:
                values = [
                    b.select(new, value, self.constant(_NEUTRAL[node.op]))
                    for node, value in zip(reductions, values, strict=True)
                ]
            self.accumulate(reductions, slots, values)

        self._each_vector(add_cells)
        return [
            self.splat(self.across_lanes(node.op, b.load(slot)))
            for node, slot in zip(reductions, slots, strict=True)
        ]

    def over_rows(self, vector: Register) -> Register:
        return self.builder.fpext(self.builder.extract_element(vector, I32(0)), DOUBLE)
