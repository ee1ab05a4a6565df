"""Choose the route for a call, and tie the fused kernels into autograd."""

import contextlib
import functools
import importlib.util
import os
import shutil
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from likelynet.kernels.formula import FITS_SINGLE, Formula, Reduction
from likelynet.kernels.tensors import run_on_tensors

_PLAIN = (Tensor, torch.nn.Parameter)
_FLOAT, _DOUBLE = torch.float32, torch.float64
_CPU = torch.device("cpu")
_may_compile = ContextVar("may_compile", default=True)
_HUGE_CELLS = 2**22  # from about here, each allocation is fresh memory from the system


def evaluate(
    formula: Formula,
    raw: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The loss of `raw` (..., outputs) for `target` (...) or (..., columns); `weight` and `mask` are (...).

    The caller has checked the shapes: kernels read memory on that promise.
    """
    on_cpu = can_inspect(raw)
    if not on_cpu and not _has_gpu_kernels(raw):
        return run_on_tensors(formula, raw, target, weight, mask, reduction)
    if on_cpu and raw.dtype is not _FLOAT and raw.dtype is not _DOUBLE:
        raw = raw.float()
    if (
        not formula.fused
        or not _may_compile.get()
        or target.requires_grad
        or type(target) not in _PLAIN
        or (weight is not None and (weight.requires_grad or type(weight) not in _PLAIN))
        or (mask is not None and type(mask) not in _PLAIN)
        or forward_ad._current_level >= 0
    ):
        loss = run_on_tensors(formula, raw, target, weight, mask, reduction)
        if on_cpu and loss.isnan().any():
            formula.check(raw.shape[-1], target.reshape(raw.shape[:-1].numel(), -1), weight, mask)
        return loss
    call = (formula, target, weight, mask, reduction)
    if raw.requires_grad and torch.is_grad_enabled():
        return _apply_fused(raw, call)
    return _run_kernel(raw, call, with_gradient=False)[0]


def loss_and_gradient(
    formula: Formula, raw: Tensor, target: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each row's weighted loss and its gradient, outside autograd, for callers that have checked their data."""
    if runs_fused(formula, raw):
        losses, gradient, _ = _run_kernel(
            raw.detach(), (formula, target, weight, None, "none"), with_gradient=True
        )
        return losses, cast(Tensor, gradient)
    if not _may_compile.get() and (in_parts := getattr(formula, "in_parts", None)):
        with compiling(allowed=True):
            if found := in_parts(raw, target, weight):
                return found
    with torch.enable_grad():
        raw = raw.detach().requires_grad_()
        losses = run_on_tensors(formula, raw, target, weight, None, "none")
        return losses.detach(), torch.autograd.grad(losses.sum(), raw)[0]


def runs_fused(formula: Formula, raw: Tensor) -> bool:
    return formula.fused and (can_inspect(raw) or _has_gpu_kernels(raw)) and _may_compile.get()


@contextlib.contextmanager
def compiling(allowed: bool) -> Iterator[None]:
    """Unless allowed, losses take the tensor route: a kernel that is used only briefly is not worth compiling."""
    token = _may_compile.set(allowed)
    try:
        yield
    finally:
        _may_compile.reset(token)


def can_inspect(tensor: Tensor) -> bool:
    """Whether values can be read at no cost: real CPU memory, with nothing recording or transforming."""
    return _is_eager(tensor) and tensor.is_cpu


def _is_eager(tensor: Tensor) -> bool:
    return not (
        torch.compiler.is_compiling()
        or type(tensor) not in _PLAIN
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def _has_gpu_kernels(tensor: Tensor) -> bool:
    return _is_eager(tensor) and tensor.is_cuda and tensor.numel() > 0 and _triton_works(tensor.device)


@functools.cache
def _triton_works(device: torch.device) -> bool:
    """Triton needs an NVIDIA GPU from Ampere on, and a C compiler for its launcher."""
    # These kernels have run only in Triton's interpreter, so they wait to be asked for.
    if os.environ.get("LIKELYNET_GPU_KERNELS") != "1":
        return False
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    recent = torch.version.cuda is not None and torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(compiler and recent and importlib.util.find_spec("triton"))


@functools.cache
def _gpu() -> Any:
    return importlib.import_module("likelynet.kernels.gpu.kernel")


Call = tuple[Formula, Tensor, Tensor | None, Tensor | None, Reduction]


def _run_kernel(raw: Tensor, call: Call, with_gradient: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The loss, its gradient, and on a GPU any sum of weights that the gradient has yet to be divided by."""
    if not raw.is_cpu:
        return _gpu().run(call[0], raw, *call[1:], with_gradient)
    formula, target, weight, mask, reduction = call
    raw = raw.contiguous()
    data_dtype = _FLOAT
    if raw.dtype is _DOUBLE or target.dtype not in FITS_SINGLE:
        data_dtype = _DOUBLE
    if weight is not None:
        if weight.dtype not in FITS_SINGLE:
            data_dtype = _DOUBLE
        weight = weight.to(data_dtype).contiguous()
    if mask is not None:
        mask = mask.contiguous()
    is_long = target.dtype is torch.int64
    target = (target if is_long or target.dtype is data_dtype else target.type(data_dtype)).contiguous()
    width = raw.shape[-1]
    rows = raw.numel() // width
    target_width = target.shape[-1] if target.ndim == raw.ndim else 1
    if weight is not None or mask is not None:
        weights = "summed" if reduction == "mean" else "optional"
    else:
        # A kernel without weights is a tenth quicker, which is worth compiling only for a network's own loss.
        weights = "optional" if reduction == "none" or raw.dtype is _DOUBLE else "none"
    kernel = _cpu_kernel(
        formula, width, target_width, raw.dtype is _DOUBLE, data_dtype is _DOUBLE, is_long, weights
    )
    losses = raw.new_empty(raw.shape[:-1]) if reduction == "none" else None
    allocate = torch.empty_like if rows * width < _HUGE_CELLS else _empty_on_huge_pages
    gradient = allocate(raw) if with_gradient else None
    loss = kernel.run(raw, target, weight, mask, losses, gradient, width, rows, reduction == "mean")
    if loss != loss:
        formula.check(width, target.reshape(rows, -1), weight, mask)
    if losses is not None:
        return losses, gradient, None
    # The quicker constructor refuses a number that overflows its type.
    value = (
        torch.scalar_tensor(loss, dtype=raw.dtype, device=_CPU) if abs(loss) < 3e38 else raw.new_tensor(loss)
    )
    return value, gradient, None


def _empty_on_huge_pages(like: Tensor) -> Tensor:
    """NumPy asks Linux for huge pages and PyTorch does not. Faulting small ones in costs more than a loss."""
    return torch.from_numpy(np.empty(like.shape, np.float64 if like.dtype is _DOUBLE else np.float32))


def _cpu_kernel(*specialisation: Any) -> Any:
    """Import the kernels on first use, then step aside."""
    global _cpu_kernel
    from likelynet.kernels.cpu.kernel import cpu_kernel

    _cpu_kernel = cpu_kernel
    return cpu_kernel(*specialisation)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, raw: Tensor, call: Call) -> Tensor:
        loss, gradient, weight_sum = _run_kernel(raw, call, with_gradient=True)
        ctx.save_for_backward(raw, *call[1:4])
        ctx.state = [call[0], call[4], weight_sum, gradient]
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        formula, reduction, weight_sum, gradient = ctx.state
        # Handing the gradient over, rather than keeping it, saves autograd a copy.
        ctx.state[3] = None
        if torch.is_grad_enabled():
            # A stored gradient is a constant to autograd, which would make second derivatives wrong.
            raw, target, weight, mask = ctx.saved_tensors
            loss = run_on_tensors(formula, raw, target, weight, mask, reduction)
            return torch.autograd.grad(loss, raw, upstream, create_graph=True)[0], None
        if gradient is None:
            raw, *data = ctx.saved_tensors
            _, gradient, weight_sum = _run_kernel(raw, (formula, *data, reduction), with_gradient=True)
        if reduction == "none":
            upstream = upstream.unsqueeze(-1)
        if (
            torch._C._functorch.is_legacy_batchedtensor(upstream)
            or torch._C._are_functorch_transforms_active()
        ):
            # A batch of upstream gradients, as in a vectorised Jacobian.
            return gradient * (upstream if weight_sum is None else upstream / weight_sum), None
        if reduction == "none":
            return gradient.mul_(upstream), None
        if not gradient.is_cpu:
            return _gpu().rescale(gradient, upstream, weight_sum), None
        factor = upstream.item()
        return (gradient if factor == 1 else gradient.mul_(factor)), None


# Function.apply only adds checks for the transforms that were sent the other way, at a cost of microseconds.
_apply_fused = super(torch.autograd.Function, _Fused).apply
