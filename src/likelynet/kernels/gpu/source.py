"""Write traced programs as the source of a Triton kernel."""

import contextlib
import math
import struct
from collections.abc import Callable, Iterator

from likelynet.kernels.emitter import Cell, Emitter, Register, in_single_range
from likelynet.kernels.formula import UNROLLED_CELLS, Program
from likelynet.numerics.graph import ANY_WIDTH, ROW, Node

# An array that is absent is None. `sums` has a loss and a weight for each block of ROWS rows.
# `plane` is how far apart one row's cells are. Triton compiles the usual 1 in, and the division out.
_HEAD = """\
def kernel(
    raw, target, weight, mask, class_weight, losses, gradient, sums, table, rows, divisor, plane,
    width: tl.constexpr, ROWS: tl.constexpr, CELLS: tl.constexpr,
):
    block = tl.program_id(0).to(tl.int64)
    row = block * ROWS + tl.arange(0, ROWS){axis}
    real = row < rows
    step = tl.full([], 0, tl.int64) + plane
    within = row % step
    before = row - within
    share = tl.where(real, 1.0, 0.0)
    if weight is not None:
        share = tl.load(weight + row, real, 0)
    if mask is not None:
        share = tl.where(tl.load(mask + row, real, 0) != 0, share, 0)
"""
_TAIL = """\
    if losses is not None:
        tl.store(losses + row, loss.to(losses.dtype.element_ty), real)
    if sums is not None:
        tl.store(sums + block, tl.sum(loss.to(tl.float64)))
        if weight is not None or mask is not None:
            tl.store(sums + tl.num_programs(0) + block, tl.sum(share.to(tl.float64)))
"""
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "shl": "<<", "shr": ">>"}
_OPERATORS |= {name: name for name in ("<", "<=", "==", "!=")}
_FUNCTIONS = {
    "abs": "tl.abs",
    "floor": "tl.floor",
    "fma": "tl.fma",
    "where": "tl.where",
    "neg": "-",
    "not": "~",
}
_NEUTRAL = {"sum": 0.0, "max": -math.inf}


def kernel_source(
    fast: Program | None, exact: Program, raw_width: int, target_width: int
) -> tuple[str, list[float]]:
    """The source, and the constants that it reads from `table`.

    A block runs in single precision, and again in double precision only if one of its rows needs that.
    """
    lines: list[str] = []
    table: list[float] = []
    widths = {"raw": raw_width, "target": target_width}
    second = _Writer(exact, widths, lines, table)
    if fast is None:
        lines.append(f"    loss = {second.write('real')}")
    else:
        first = _Writer(fast, widths, lines, table)
        lines.append(f"    loss = {first.write('real')}.to(tl.float64)")
        lines.append(f"    redo = real & {first.registers[fast.results[-1].number]}")
        with second.indented("if tl.max(redo.to(tl.int32)) > 0:"):
            second.line(f"loss = tl.where(redo, {second.write('redo')}, loss)")
    return _HEAD.format(axis="[:, None]" * (raw_width == ANY_WIDTH)) + "\n".join(lines) + "\n" + _TAIL, table


class _Writer(Emitter):
    """A value that a row has once is a vector over the block's rows. A wide row's cells add an axis."""

    def __init__(
        self, program: Program, widths: dict[str, int], lines: list[str], table: list[float]
    ) -> None:
        super().__init__(program)
        self.widths, self.lines, self.table, self.depth = widths, lines, table, 1
        self.wide = widths["raw"] == ANY_WIDTH
        self.real, self.bits = ("tl.float32", "tl.int32") if program.single else ("tl.float64", "tl.int64")
        self.shape = "[ROWS, 1]" if self.wide else "[ROWS]"

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def assign(self, expression: str) -> Register:
        self.line(f"{(name := f'v{len(self.lines)}')} = {expression}")
        return name

    @contextlib.contextmanager
    def indented(self, opening: str) -> Iterator[None]:
        self.line(opening)
        self.depth += 1
        yield
        self.depth -= 1

    def write(self, rows: str) -> Register:
        """Compute the block, store the gradient of `rows`, and return the loss."""
        self.compute_rows()
        with self.indented("if gradient is not None:"):
            if self.wide:
                with self._each_wide_cell() as cell:
                    (value,) = self.compute_cells(self.program.gradient, cell)
                    self._store(cell, value, f"{rows} & ({cell} < width)")
            else:
                for k, value in enumerate(self.compute_columns(self.program.gradient)):
                    self._store(k, value, rows)
        return self.registers[self.program.loss.number]

    def _store(self, cell: Cell, value: Register, where: str) -> None:
        self.line(f"tl.store({self._at('gradient', cell)}, {value}.to(gradient.dtype.element_ty), {where})")

    def _at(self, array: str, cell: Cell) -> str:
        if array == "class_weight":
            return f"{array} + 0 * row + {cell}"
        width = self.widths.get(array, ANY_WIDTH)
        return f"{array} + before * {'width' if width == ANY_WIDTH else width} + within + {cell} * step"

    def constant(self, value: float, shape: str | None = None) -> str:
        # By its bits: a literal would be rounded to single precision, and NaN has none.
        (bits,) = (
            struct.unpack("i", struct.pack("f", in_single_range(value)))
            if self.program.single
            else struct.unpack("q", struct.pack("d", value))
        )
        return f"tl.full({shape or self.shape}, {bits}, {self.bits}).to({self.real}, bitcast=True)"

    def instruction(self, node: Node, args: list[Register], cell: Cell) -> Register:
        op = node.op
        if op in _OPERATORS:
            return self.assign(f"{args[0]} {_OPERATORS[op]} {args[1]}")
        if op == "fma" and self.wide:  # it does not broadcast
            return self.assign(f"{args[0]} * {args[1]} + {args[2]}")
        if op in _FUNCTIONS:
            return self.assign(f"{_FUNCTIONS[op]}({', '.join(args)})")
        return self.assign(self._other(node, args, cell))

    def _other(self, node: Node, args: list[Register], cell: Cell) -> str:
        match node.op:
            case "constant":
                return (
                    self.constant(node.detail)
                    if node.kind == "real"
                    else f"tl.full({self.shape}, {node.detail}, {self.bits})"
                )
            case "sqrt":
                return f"tl.sqrt{'_rn' * self.program.single}({args[0]})"
            case "cast":
                return f"{args[0]}.to({self.real if node.kind == 'real' else self.bits}, bitcast=True)"
            case "to_real":
                return f"{args[0]}.to(tl.int32).to({self.real})"
            case "weight":
                return f"share.to({self.real})"
            case "counted":
                return "share != 0"
            case "scale":
                return f"{self.constant(1.0)} / tl.full({self.shape}, divisor, tl.int64).to({self.real})"
            case "count":
                return f"tl.full({self.shape}, width, tl.int64).to({self.real})"
            case "position":
                return self.constant(cell) if isinstance(cell, int) else f"{cell}.to({self.real})"
            case "table":
                self.table.extend(node.detail)
                return f"tl.load(table + {len(self.table) - node.width} + {cell} + 0 * row).to({self.real})"
            case "cell_at":
                return f"tl.load({self._at(node.detail, f'{args[0]}.to(tl.int64)')}, real, 0).to({self.real})"
        name, column = node.detail
        array = name.removesuffix("_rounding")
        if node.width == ANY_WIDTH:
            stored = f"tl.load({self._at(array, cell)}, real & ({cell} < width), 0)"
        else:
            column += 0 if node.width == ROW else cell
            stored = f"tl.load({self._at(array, column)}, real, 0)"
        if name == array:
            return f"{stored}.to({self.real})"
        exact = self.assign(f"{stored}.to(tl.float64)")
        return f"({exact}.to(tl.float32).to(tl.float64) != {exact}).to({self.real})"

    @contextlib.contextmanager
    def _each_wide_cell(self) -> Iterator[Cell]:
        with self.indented(f"for start{len(self.lines)} in range(0, width, CELLS):"):
            yield self.assign(f"start{len(self.lines) - 1} + tl.arange(0, CELLS)[None, :]")

    def _combined(self, op: str, a: Register, b: Register) -> str:
        return f"{a} + {b}" if op == "sum" else f"tl.where({b} > {a}, {b}, {a})"

    def reduce(self, reductions: list[Node], summands: Callable[[Cell], list[Register]]) -> list[Register]:
        width = reductions[0].args[0].width
        totals = [
            self.assign(self.constant(_NEUTRAL[n.op], "[ROWS, CELLS]" if self.wide else None))
            for n in reductions
        ]

        def add(cell: Cell) -> None:
            for node, total, value in zip(reductions, totals, summands(cell), strict=True):
                combined = self._combined(node.op, total, value)
                self.line(
                    f"{total} = tl.where({cell} < width, {combined}, {total})"
                    if self.wide
                    else f"{total} = {combined}"
                )

        if self.wide:
            with self._each_wide_cell() as cell:
                add(cell)
            return [
                self.assign(f"tl.{n.op}({total}, 1, keep_dims=True)")
                for n, total in zip(reductions, totals, strict=True)
            ]
        if width <= UNROLLED_CELLS:
            for position in range(width):
                add(position)
        else:
            with self.indented(f"for {(term := f'term{len(self.lines)}')} in range({width}):"):
                add(term)
        return totals
