"""Compile a plan with Numba. Imported only when no cached machine code is found."""

from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from likelynet.kernels.cpu.layouts import CellsBlock, RowsBlock
from likelynet.kernels.cpu.plan import Job, Plan
from likelynet.kernels.cpu.simd import I64, Block

_TILE_ROWS = 1024
_HEADER = int(Job.ROWS)
_BLOCK_RESULT = types.Tuple((types.float64, types.int64))


def compile_plan(plan: Plan) -> tuple[str, bytes]:
    """The name and object code of a C function that works on a `Job` until no chunk is left."""
    fast_block, exact_block = _block_intrinsics(plan)
    has_fast, sums_weights = plan.fast is not None, plan.weights == "summed"
    data = types.float64 if plan.data_is_double else types.float32
    fast_rows, exact_rows = plan.fast_rows, plan.exact_rows

    def work(job: Any) -> None:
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
                while has_fast and row + fast_rows <= tile_stop:
                    loss, inexact = fast_block(header, row)
                    total += loss
                    while inexact:
                        redo[listed] = row + trailing_zeros(inexact)
                        listed += 1
                        inexact &= inexact - 1
                    row += fast_rows
                while row < tile_stop:
                    redo[listed] = row
                    listed += 1
                    row += 1
                for done in range(0, listed, exact_rows):
                    total += exact_block(header, redo, done, min(exact_rows, listed - done))[0]
            _as_doubles(job)[Job.SUMS.value + chunk] = total

    function = numba.cfunc(types.void(types.CPointer(types.int64)), error_model="numpy")(work)
    _, _, (object_code, _) = function._library.serialize_using_object_code()
    return function.native_name, object_code


@numba.njit(fastmath={"reassoc"}, error_model="numpy")
def _sum_of_weights(weights: Any, has_weights: int, mask: Any, has_mask: int, start: int, stop: int) -> float:
    total = 0.0
    for row in range(start, stop):
        weight = weights[row] if has_weights else 1.0
        total += weight if not has_mask or mask[row] else 0.0
    return total


def _block_intrinsics(plan: Plan) -> tuple[Any, Any]:
    def finish(context: Any, block: Block) -> Any:
        return context.make_tuple(block.builder, _BLOCK_RESULT, block.emit())

    @intrinsic
    def fast_block(_: Any, header: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            if plan.fast is None:
                return context.get_constant_null(_BLOCK_RESULT)
            job = cgutils.unpack_tuple(builder, args[0])
            if plan.wide:
                neighbours = [builder.add(args[1], I64(k)) for k in range(plan.fast_rows)]
                return finish(context, CellsBlock(builder, plan, plan.fast, job, neighbours))
            rows = RowsBlock(builder, plan, plan.fast, job, plan.fast_rows)
            rows.first = args[1]
            return finish(context, rows)

        return _BLOCK_RESULT(header, types.int64), generate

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
            rows = RowsBlock(builder, plan, plan.exact, job, plan.exact_rows)
            rows.listed, rows.count = [listed(lane) for lane in range(plan.exact_rows)], count
            return finish(context, rows)

        return _BLOCK_RESULT(header, redo, types.int64, types.int64), generate

    return fast_block, exact_block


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
