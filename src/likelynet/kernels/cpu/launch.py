"""Prepare a call's arrays for the CPU kernel that suits them, and run it."""

import numpy as np
import torch
from torch import Tensor

from likelynet.kernels.cpu.kernel import cpu_kernel
from likelynet.kernels.cpu.plan import Weights
from likelynet.kernels.formula import FITS_SINGLE, Call
from likelynet.kernels.planes import in_memory, laid_out

_FLOAT, _DOUBLE = torch.float32, torch.float64
_CPU = torch.device("cpu")
_HUGE_CELLS = 2**22  # from about here, each allocation is fresh memory from the system


def run(raw: Tensor, call: Call, with_gradient: bool, checked: bool) -> tuple[Tensor, Tensor | None, None]:
    """The loss and its gradient. If `checked`, data that makes the loss NaN is an error."""
    formula, target, weight, mask, reduction, class_weight, divisor = call
    data_dtype = _FLOAT
    if raw.dtype is _DOUBLE or target.dtype not in FITS_SINGLE:
        data_dtype = _DOUBLE
    if weight is not None:
        if weight.dtype not in FITS_SINGLE:
            data_dtype = _DOUBLE
        weight = in_memory(weight).to(data_dtype).contiguous()
    if mask is not None:
        mask = mask.contiguous()
    if class_weight is not None:
        class_weight = in_memory(class_weight).to(raw.dtype).contiguous()
    is_long = target.dtype is torch.int64
    target = target if is_long or target.dtype is data_dtype else target.type(data_dtype)
    raw, target, plane = laid_out(in_memory(raw), in_memory(target))
    width = raw.shape[-1]
    rows = raw.numel() // width
    weights: Weights
    if weight is not None or mask is not None:
        weights = "summed" if reduction == "mean" else "optional"
    else:
        # A kernel without weights is a tenth quicker, which is worth compiling only for a network's own loss.
        weights = "optional" if reduction == "none" or raw.dtype is _DOUBLE else "none"
    kernel = cpu_kernel(
        formula,
        width,
        target.shape[-1] if target.ndim == raw.ndim else 1,
        raw.dtype is _DOUBLE,
        data_dtype is _DOUBLE,
        is_long,
        weights,
        plane > 1,
    )
    losses = raw.new_empty(raw.shape[:-1]) if reduction == "none" else None
    allocate = torch.empty_like if rows * width < _HUGE_CELLS else _empty_on_huge_pages
    gradient = allocate(raw) if with_gradient else None
    over = None if reduction == "mean" else 1.0 if divisor is None else divisor.item()
    loss = kernel.run(raw, target, weight, mask, losses, gradient, class_weight, width, plane, rows, over)
    if loss != loss and checked:
        call.check(raw)
    if losses is not None:
        return losses, gradient, None
    # The quicker constructor refuses a number that overflows its type.
    value = (
        torch.scalar_tensor(loss, dtype=raw.dtype, device=_CPU) if abs(loss) < 3e38 else raw.new_tensor(loss)
    )
    return value, gradient, None


def _empty_on_huge_pages(like: Tensor) -> Tensor:
    """NumPy asks Linux for huge pages and PyTorch does not. Faulting small ones in costs more than a loss."""
    memory = torch.from_numpy(np.empty(like.numel(), np.float64 if like.dtype is _DOUBLE else np.float32))
    return memory.as_strided(like.shape, like.stride())
