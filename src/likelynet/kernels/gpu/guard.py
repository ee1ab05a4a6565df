"""Trust a Triton kernel only once it has matched the tensor route on a few rows."""

import warnings
from typing import Any

import torch
from torch import Tensor

from likelynet.kernels.formula import Call, tensors_of
from likelynet.kernels.gpu import kernel
from likelynet.kernels.tensors import gradient_on_tensors

_PROBE_ROWS = 320  # more than one block, and not a whole number of them
_PROBE_CELLS = 2**20
_TOLERANCE = 1e-3  # a miscompiled kernel is far out; rounding is not the probe's concern

_trusted: dict[tuple[Any, ...], bool] = {}
_warned = False


def run(raw: Tensor, call: Call, with_gradient: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """As `kernel.run`, on tensors if the kernel is not to be trusted."""
    dtypes = [None if tensor is None else tensor.dtype for tensor in (raw, *tensors_of(call))]
    columns = call.target.shape[raw.ndim - 1 :]
    kind = (call.formula, call.reduction, raw.device, raw.shape[-1], raw.is_contiguous(), columns, *dtypes)
    # A capture may not wait for the device, as a probe does.
    if kind not in _trusted and not (raw.is_cuda and torch.cuda.is_current_stream_capturing()):
        _trusted[kind] = _works(lambda: _probe(raw, call))
    if _trusted.get(kind):
        results: list[Any] = []
        # Triton compiles anew for another alignment or size, so a later call can still fail.
        _trusted[kind] = _works(lambda: results.extend(kernel.run(raw, call, with_gradient)))
        if results:
            return results[0], results[1], results[2]
    loss, gradient = gradient_on_tensors(raw.to(torch.promote_types(raw.dtype, torch.float32)), call)
    return loss, gradient, None


def rescale(gradient: Tensor, upstream: Tensor, weight_sum: Tensor | None) -> None:
    if _warned:
        gradient.mul_(upstream if weight_sum is None else upstream / weight_sum)
    else:
        kernel.rescale(gradient, upstream, weight_sum)


def _works(attempt: Any) -> bool:
    global _warned
    try:
        attempt()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's compiler, assembler and driver each have errors of their own
        if not _warned:
            warnings.warn(
                f"A fused GPU kernel failed ({type(error).__name__}: {str(error)[:200]}). That loss now runs as tensor "
                "operations, which are as exact but slower. LIKELYNET_GPU_KERNELS=0 does so for every loss.",
                RuntimeWarning,
                stacklevel=2,
            )
        _warned = True
        return False
    return True


def _probe(raw: Tensor, call: Call) -> None:
    """Raise an error unless both routes agree on some of the call's own rows, laid out as they are."""
    rows = raw.shape[:-1]
    count = max(min(_PROBE_ROWS, _PROBE_CELLS // raw.shape[-1]), 1)
    chosen = torch.linspace(0, rows.numel() - 1, count, dtype=torch.float64, device=raw.device).long()
    index = torch.unravel_index(chosen, rows) if rows else (None,)
    target, weight, mask = (None if own is None else own[index] for own in tensors_of(call)[:3])
    few, small = raw.detach()[index], Call.of(call.formula, call.reduction, target, weight, mask, *call[5:])
    if not raw.is_contiguous():
        few = few.T.contiguous().T
    loss, gradient, weight_sum = kernel.run(few, small, with_gradient=True)
    assert gradient is not None
    if call.reduction != "none":
        kernel.rescale(gradient, loss.new_ones(()), weight_sum)
    for got, want in zip((loss, gradient), gradient_on_tensors(few.to(loss.dtype), small), strict=True):
        judged = want.abs() < 1e30  # the two may overflow differently
        size = want.abs() + torch.where(judged, want.abs(), 0).mean() + 1e-2 / count
        if (judged & ~((got - want).abs() <= _TOLERANCE * size)).any():
            raise ArithmeticError("its results differ from those of tensor operations")
