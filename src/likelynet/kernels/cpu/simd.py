"""The body of a CPU kernel: a traced program as LLVM vector instructions, for a Numba intrinsic.

Stating the vectors, rather than hoping that a loop is vectorised, holds for every formula and row width.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from likelynet.kernels.cpu.plan import Job, Plan
from likelynet.kernels.emitter import Cell, Emitter, Register, in_single_range
from likelynet.kernels.formula import Program
from likelynet.numerics.graph import ROW, Node

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()

_REAL_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg", "where": "select"}
_INTEGER_OPS = {"sub": "sub", "and": "and_", "or": "or_", "not": "not_", "shl": "shl", "shr": "ashr"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "fma": "fmuladd"}
NEUTRAL = {"sum": 0.0, "max": -math.inf}


class Block(Emitter):
    """Arithmetic on vectors of `lanes` numbers. Subclasses say what the lanes hold."""

    def __init__(self, builder: ir.IRBuilder, plan: Plan, program: Program, job: list[Any], lanes: int):
        super().__init__(program)
        self.builder, self.plan, self.job, self.lanes = builder, plan, job, lanes
        self.scalar = FLOAT if program.single else DOUBLE
        self.types = {"real": self.scalar, "bits": I32 if program.single else I64, "flag": I1}
        raw, data = (DOUBLE if double else FLOAT for double in (plan.raw_is_double, plan.data_is_double))
        self.stored = {Job.RAW: raw, Job.LOSS: raw, Job.GRADIENT: raw, Job.WEIGHT: data, Job.MASK: I8}
        self.stored[Job.CLASS_WEIGHT] = raw
        self.stored[Job.TARGET] = I64 if plan.target_is_long else data
        self.widths = {Job.RAW: plan.raw_width, Job.GRADIENT: plan.raw_width, Job.TARGET: plan.target_width}

    def load(self, array: Job, cell: Cell) -> Register:
        """A vector of an array's values, as stored."""
        raise NotImplementedError

    def store(self, array: Job, nodes: list[Node]) -> None:
        raise NotImplementedError

    def offset(self, array: Job, lane: int, cell: Register) -> Register:
        """Where in an array a cell of one of the block's rows is. Needed only where the width is open."""
        raise NotImplementedError

    def position(self, cell: Cell) -> Register:
        raise NotImplementedError

    def over_rows(self, vector: Register) -> Register:
        """The sum over the block's rows, as a double."""
        return self.builder.fpext(self.builder.extract_element(self.fold("sum", vector, 1), I32(0)), DOUBLE)

    def if_any(
        self, condition: Register, nodes: list[Node], body: Callable[[], list[Register]]
    ) -> list[Register]:
        b = self.builder
        slots = [cgutils.alloca_once_value(b, self.constant(0, self.types[node.kind])) for node in nodes]
        bits = b.bitcast(condition, ir.IntType(self.lanes))
        with b.if_then(b.icmp_unsigned("!=", bits, bits.type(0))):
            for slot, value in zip(slots, body(), strict=True):
                b.store(value, slot)
        return [b.load(slot) for slot in slots]

    def emit(self) -> list[Register]:
        """Compute and store the block. Return its loss, and a bit for each row to redo."""
        b, program = self.builder, self.program
        self.weight = self._load_weight()
        self.compute_rows()
        for array, nodes in ((Job.LOSS, [program.loss]), (Job.GRADIENT, program.gradient)):
            with b.if_then(self.present(array)):
                self.store(array, nodes)
        redo = I64(0)
        if program.redo is not None:
            redo = b.zext(b.bitcast(self.registers[program.redo.number], ir.IntType(self.lanes)), I64)
        return [self.over_rows(self.registers[program.loss.number]), redo]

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
        if op == "cell_at":
            array = Job[node.detail.upper()]
            cells = b.fptosi(args[0], self.vector(I32))
            offsets = [
                self.offset(array, lane, b.sext(b.extract_element(cells, I32(lane)), I64))
                for lane in range(self.lanes)
            ]
            return self.convert(self.gather(array, offsets), self.scalar)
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
            return self.convert(self.weight, self.scalar)
        if node.op == "counted":
            return b.fcmp_unordered("!=", self.weight, self.constant(0.0, self.weight.type.element))
        if node.op == "scale":
            scale = b.fdiv(DOUBLE(1), b.bitcast(self.job[Job.DIVISOR], DOUBLE))
            return self.splat(b.fptrunc(scale, self.scalar))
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
        stored = self.load(Job[array.removesuffix("_rounding").upper()], column)
        value = self.convert(stored, self.scalar)
        if array == "target_rounding":
            before, after = self.convert(stored, DOUBLE), self.convert(value, DOUBLE)
            return b.uitofp(b.fcmp_unordered("!=", before, after), value.type)
        return value

    def _load_weight(self) -> Register:
        b, stored = self.builder, self.stored[Job.WEIGHT]
        if self.plan.weights == "none":
            return self.constant(1.0)
        weight = cgutils.alloca_once_value(b, self.constant(1.0, stored))
        with b.if_then(self.present(Job.WEIGHT)):
            b.store(self.load(Job.WEIGHT, 0), weight)
        with b.if_then(self.present(Job.MASK)):
            kept = b.icmp_unsigned("!=", self.load(Job.MASK, 0), self.constant(0, I8))
            b.store(b.select(kept, b.load(weight), self.constant(0.0, stored)), weight)
        return b.load(weight)

    def present(self, array: Job) -> Register:
        return self.builder.icmp_unsigned("!=", self.job[array], I64(0))

    def vector(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes)

    def constant(self, value: float, element: ir.Type | None = None) -> Register:
        element = element or self.scalar
        value = in_single_range(value) if element == FLOAT else value
        return ir.Constant(self.vector(element), [value] * self.lanes)

    def shuffle(self, vector: Register, order: list[int], second: Register | None = None) -> Register:
        indices = ir.Constant(ir.VectorType(I32, len(order)), order)
        return self.builder.shuffle_vector(vector, vector if second is None else second, indices)

    def splat(self, value: Register) -> Register:
        empty = ir.Constant(self.vector(value.type), ir.Undefined)
        return self.shuffle(self.builder.insert_element(empty, value, I32(0)), [0] * self.lanes)

    def convert(self, vector: Register, element: ir.Type) -> Register:
        if vector.type.element == element:
            return vector
        if vector.type.element == I64:
            return self.builder.sitofp(vector, self.vector(element))
        return (self.builder.fpext if element == DOUBLE else self.builder.fptrunc)(
            vector, self.vector(element)
        )

    def address(self, array: Job, offset: Register, count: int | None = None) -> Register:
        """A pointer to one element, or to a vector of `count`."""
        element = self.stored[array]
        pointer = self.builder.gep(self.builder.inttoptr(self.job[array], element.as_pointer()), [offset])
        return self.builder.bitcast(pointer, ir.VectorType(element, count).as_pointer()) if count else pointer

    def gather(self, array: Job, offsets: Iterable[Register]) -> Register:
        vector = ir.Constant(self.vector(self.stored[array]), ir.Undefined)
        for lane, offset in enumerate(offsets):
            vector = self.builder.insert_element(
                vector, self.builder.load(self.address(array, offset)), I32(lane)
            )
        return vector

    def scatter(self, array: Job, offsets: Iterable[Register], vector: Register) -> None:
        for lane, offset in enumerate(offsets):
            self.builder.store(self.builder.extract_element(vector, I32(lane)), self.address(array, offset))

    def fold(self, op: str, vector: Register, groups: int) -> Register:
        """The sum or maximum of each of so many equal groups of neighbouring lanes."""
        while (half := vector.type.count // groups // 2) > 0:
            lanes = range(vector.type.count)
            halves = ([lane for lane in lanes if lane // half % 2 == side] for side in (0, 1))
            vector = self.combine(op, *(self.shuffle(vector, order) for order in halves))
        return vector

    def combine(self, op: str, a: Register, b: Register) -> Register:
        if op == "sum":
            return self.builder.fadd(a, b)
        return self.builder.select(self.builder.fcmp_ordered(">", b, a), b, a)

    def accumulate(self, reductions: list[Node], slots: list[Register], values: list[Register]) -> None:
        for node, slot, value in zip(reductions, slots, values, strict=True):
            self.builder.store(self.combine(node.op, self.builder.load(slot), value), slot)

    def accumulators(self, reductions: list[Node]) -> list[Register]:
        return [cgutils.alloca_once_value(self.builder, self.constant(NEUTRAL[n.op])) for n in reductions]
