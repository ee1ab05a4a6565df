"""Compile a plan with Numba. Imported only when no cached machine code is found."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from likelynet.kernels.cpu.layouts import CellsBlock, PlanesBlock, RowsBlock
from likelynet.kernels.cpu.plan import Job, Plan
from likelynet.kernels.cpu.simd import I64, Block

_TILE_ROWS = 1024
_HEADER, _PLANE = int(Job.ROWS), int(Job.PLANE)
_C_PREFIX = "from_c"
_BLOCK_RESULT = types.Tuple((types.float64, types.int64))


def compile_plan(plan: Plan) -> tuple[str, bytes]:
    """The name and object code of a C function that works on a `Job` until no chunk is left."""
    name, library = library_for(plan)
    _, _, (object_code, _) = library.serialize_using_object_code()
    return name, object_code


def library_for(plan: Plan) -> tuple[str, Any]:
    fast_block, exact_block = _block_intrinsics(plan)
    has_fast, sums_weights = plan.fast is not None, plan.weights == "summed"
    data = types.float64 if plan.data_is_double else types.float32
    fast_rows, exact_rows = plan.fast_rows, plan.exact_rows
    planar = plan.planar

    def work(job: Any) -> None:
        _export_to_c()
        header = _read_header(job)
        rows, chunk_rows = job[Job.ROWS.value], job[Job.CHUNK_ROWS.value]
        redo = _tile_of_integers()
        while True:
            chunk = _claim_chunk(job)
            if chunk * chunk_rows >= rows:
                return
            row, stop = chunk * chunk_rows, min(rows, (chunk + 1) * chunk_rows)
            total = 0.0
            if sums_weights and not job[Job.RAW.value]:
                weights, mask = (
                    _pointer(job[Job.WEIGHT.value], data),
                    _pointer(job[Job.MASK.value], types.int8),
                )
                total = _sum_of_weights(weights, job[Job.WEIGHT.value], mask, job[Job.MASK.value], row, stop)
                row = stop
            while row < stop:
                tile_stop, listed = min(stop, row + _TILE_ROWS), 0
                if planar:
                    tile_stop = min(tile_stop, (row // header[_PLANE] + 1) * header[_PLANE])
                # A plane's last block overlaps the one before, rather than leave rows to the slow pass.
                needed = 1 if planar and row + fast_rows <= tile_stop else fast_rows
                while has_fast and row + needed <= tile_stop:
                    first = min(row, tile_stop - fast_rows) if planar else row
                    loss, inexact = fast_block(header, first, row - first)
                    total += loss
                    inexact &= -1 << (row - first)
                    while inexact:
                        redo[listed] = first + trailing_zeros(inexact)
                        listed += 1
                        inexact &= inexact - 1
                    row = first + fast_rows
                while row < tile_stop:
                    redo[listed] = row
                    listed += 1
                    row += 1
                for done in range(0, listed, exact_rows):
                    total += exact_block(header, redo, done, min(exact_rows, listed - done))[0]
            _as_doubles(job)[Job.SUMS.value + chunk] = total

    # Numba's own wrappers report errors through its runtime, which a cached kernel must do without.
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    (compiled,) = numba.njit(types.void(types.CPointer(types.int64)), **options)(work).overloads.values()
    return _C_PREFIX + compiled.fndesc.llvm_func_name, compiled.library


@numba.njit(fastmath={"reassoc"}, error_model="numpy")
def _sum_of_weights(weights: Any, has_weights: int, mask: Any, has_mask: int, start: int, stop: int) -> float:
    total = 0.0
    for row in range(start, stop):
        weight = weights[row] if has_weights else 1.0
        total += weight if not has_mask or mask[row] else 0.0
    return total


def _block_intrinsics(plan: Plan) -> tuple[Any, Any]:
    layout = PlanesBlock if plan.planar else RowsBlock

    def finish(context: Any, block: Block) -> Any:
        return context.make_tuple(block.builder, _BLOCK_RESULT, block.emit())

    @intrinsic
    def fast_block(_: Any, header: Any, row: Any, repeated: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            if plan.fast is None:
                return context.get_constant_null(_BLOCK_RESULT)
            job = cgutils.unpack_tuple(builder, args[0])
            if plan.wide:
                neighbours = [builder.add(args[1], I64(k)) for k in range(plan.fast_rows)]
                return finish(context, CellsBlock(builder, plan, plan.fast, job, neighbours))
            rows = layout(builder, plan, plan.fast, job, plan.fast_rows)
            rows.first, rows.repeated = args[1:]
            return finish(context, rows)

        return _BLOCK_RESULT(header, types.int64, types.int64), generate

    @intrinsic
    def exact_block(_: Any, header: Any, redo: Any, start: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            job, (redo, start, count) = cgutils.unpack_tuple(builder, args[0]), args[1:]

            def listed(lane: int) -> Any:
                # Spare lanes repeat the first row, and store the same results again.
                offset = builder.select(builder.icmp_signed("<", I64(lane), count), I64(lane), I64(0))
                return builder.load(builder.gep(redo, [builder.add(start, offset)]))

            if plan.wide:
                return finish(context, CellsBlock(builder, plan, plan.exact, job, [listed(0)]))
            rows = layout(builder, plan, plan.exact, job, plan.exact_rows)
            rows.listed, rows.count = [listed(lane) for lane in range(plan.exact_rows)], count
            return finish(context, rows)

        return _BLOCK_RESULT(header, redo, types.int64, types.int64), generate

    return fast_block, exact_block


@intrinsic
def _export_to_c(_: Any) -> Any:
    """Give the function being compiled a twin that C can call: Numba's takes two more pointers, for results."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        inner = builder.function
        *results, job = inner.function_type.args
        twin = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [job]), _C_PREFIX + inner.name)
        body = ir.IRBuilder(twin.append_basic_block())
        body.call(inner, [*(body.alloca(own.pointee) for own in results), *twin.args], attrs=("noinline",))
        body.ret_void()
        return context.get_dummy_value()

    return types.void(), generate


@intrinsic
def _read_header(_: Any, job: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slots = [builder.load(builder.gep(args[0], [I64(slot)])) for slot in range(_HEADER)]
        return context.make_tuple(builder, signature.return_type, slots)

    return types.UniTuple(types.int64, _HEADER)(job), generate


@intrinsic
def _claim_chunk(_: Any, job: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.atomic_rmw(
            "add", builder.gep(args[0], [I64(int(Job.NEXT_CHUNK))]), I64(1), "monotonic"
        )

    return types.int64(job), generate


@intrinsic
def _tile_of_integers(_: Any) -> Any:
    """Stack memory, so that the object code needs nothing from Numba's runtime."""
    return types.CPointer(types.int64)(), lambda _, builder, *__: cgutils.alloca_once(
        builder, I64, _TILE_ROWS + 1
    )


@intrinsic
def _as_doubles(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(pointer), generate


@intrinsic
def _pointer(_: Any, address: Any, element: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(element.instance_type)(address, element), generate
