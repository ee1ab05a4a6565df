"""Launch a formula's Triton kernel. Nothing here waits for the device, so a CUDA graph can capture it."""

import functools
import hashlib
import linecache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from likelynet.kernels.formula import FITS_SINGLE, Call, Formula, trace_both
from likelynet.kernels.gpu.source import kernel_source
from likelynet.kernels.planes import in_memory, laid_out
from likelynet.numerics.graph import ANY_WIDTH

_ROWS, _WIDE_CELLS, _PLANAR_CELLS, _SCALED_CELLS, _SUMMED_BLOCKS = 256, 1024, 8, 8192, 4096
# The formulas correct for the rounding of certain products, which fusing them into a sum would change.
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}


class GpuKernel:
    def __init__(self, source: str, table: list[float], wide: bool) -> None:
        # Triton reads a kernel's source as `inspect` does, and so finds it in the line cache.
        name = f"<likelynet {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(source, name, "exec"), scope)
        self.function = triton.jit(scope["kernel"], do_not_specialize=["rows", "divisor"])
        self.wide = wide
        self.table = functools.cache(
            lambda device: torch.tensor(table, dtype=torch.float64, device=device) if table else None
        )

    def block(self, width: int, planar: bool) -> tuple[int, int]:
        """Rows, and cells of each at a time. A block is long in whichever direction memory runs."""
        cells = min(triton.next_power_of_2(width), _PLANAR_CELLS if planar else 2 * _WIDE_CELLS)
        return (max(_WIDE_CELLS // cells, 1), cells) if self.wide else (_ROWS, 1)


@functools.lru_cache(maxsize=1024)
def gpu_kernel(
    formula: Formula, raw_width: int, target_width: int, raw_is_double: bool, narrowed: bool
) -> GpuKernel:
    fast, exact, raw_width, target_width = trace_both(
        formula, raw_width, target_width, raw_is_double, narrowed
    )
    return GpuKernel(*kernel_source(fast, exact, raw_width, target_width), wide=raw_width == ANY_WIDTH)


def run(raw: Tensor, call: Call, with_gradient: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The loss, its gradient, and what the gradient has yet to be divided by."""
    formula, target, weight, mask, reduction, class_weight, weight_sum = call
    raw, target, plane = laid_out(in_memory(raw), in_memory(target))
    width, device = raw.shape[-1], raw.device
    rows, is_double = raw.numel() // width, raw.dtype is torch.float64
    kernel = gpu_kernel(
        formula,
        width,
        target.shape[-1] if target.ndim == raw.ndim else 1,
        is_double,
        target.dtype not in FITS_SINGLE,
    )
    # Even for half-precision outputs: a mean's gradient would underflow before a loss scale reached it.
    dtype = torch.float64 if is_double else torch.float32
    (block_rows, cells), weighted = kernel.block(width, plane > 1), weight is not None or mask is not None
    blocks, divisor = -(-rows // block_rows), rows if reduction == "mean" and not weighted else 1
    gradient = torch.empty_like(raw, dtype=dtype) if with_gradient else None
    results = torch.empty(
        raw.shape[:-1] if reduction == "none" else (1 + weighted, blocks),
        dtype=dtype if reduction == "none" else torch.float64,
        device=device,
    )
    losses, sums = (results, None) if reduction == "none" else (None, results)
    data = [
        None if values is None else in_memory(values).contiguous() for values in (weight, mask, class_weight)
    ]
    with torch.cuda.device(device.index if raw.is_cuda else -1):
        kernel.function[(blocks,)](
            raw,
            target,
            *data,
            losses,
            gradient,
            sums,
            kernel.table(device),
            rows,
            divisor,
            plane,
            width,
            block_rows,
            cells,
            **OPTIONS,
        )
        if losses is not None:
            return losses, gradient, None
        loss = torch.empty((), dtype=dtype, device=device)
        summed = torch.empty_like(loss) if weighted and reduction == "mean" else None
        if blocks > _SUMMED_BLOCKS:
            results, blocks = results.sum(1), 1
        _finish[(1,)](results, blocks, divisor, loss, summed, _SUMMED_BLOCKS)
    if weight_sum is None:
        return loss, gradient, summed
    weight_sum = torch.where(weight_sum == 0, 1.0, weight_sum)
    return loss / weight_sum, gradient, weight_sum


@triton.jit(do_not_specialize=["blocks", "divisor"])
def _finish(sums, blocks, divisor, loss, weight_sum, SIZE: tl.constexpr):  # type: ignore[no-untyped-def]
    """Add up the blocks in a fixed order, so that a loss is the same on every run."""
    at = tl.arange(0, SIZE)
    total = tl.sum(tl.load(sums + at, at < blocks, 0)) / divisor
    if weight_sum is not None:
        weight = tl.sum(tl.load(sums + blocks + at, at < blocks, 0))
        weight = tl.where(weight == 0, 1, weight)
        total /= weight
        tl.store(weight_sum, weight.to(weight_sum.dtype.element_ty))
    tl.store(loss, total.to(loss.dtype.element_ty))


def rescale(gradient: Tensor, upstream: Tensor, weight_sum: Tensor | None) -> Tensor:
    with torch.cuda.device(gradient.device.index if gradient.is_cuda else -1):
        _rescale[(-(-gradient.numel() // _SCALED_CELLS),)](
            gradient, gradient.numel(), upstream, weight_sum, _SCALED_CELLS, num_warps=8
        )
    return gradient


@triton.jit(do_not_specialize=["upstream", "weight_sum"])
def _rescale(gradient, size, upstream, weight_sum, SIZE: tl.constexpr):  # type: ignore[no-untyped-def]
    """The usual factor is 1, and then the gradient's memory is never touched."""
    factor = tl.load(upstream)
    if weight_sum is not None:
        factor /= tl.load(weight_sum)
    if factor != 1:
        at = tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)
        tl.store(gradient + at, tl.load(gradient + at, at < size) * factor, at < size)
