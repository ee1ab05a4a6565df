"""Choose the route for a call, and tie the fused kernels into autograd."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from likelynet.kernels import operator
from likelynet.kernels.formula import Call, Formula, tensors_of
from likelynet.kernels.routes import (
    PLAIN,
    back_end,
    can_inspect,
    compiling,
    may_compile,
    run_kernel,
    runs_fused,
)
from likelynet.kernels.tensors import differentiable_gradient, gradient_on_tensors, run_on_tensors


def evaluate(raw: Tensor, call: Call, *, checked: bool = True) -> Tensor:
    """The loss of `raw`. Unless `checked`, bad data gives NaN even where it could be an error.

    The caller has checked the shapes: kernels read memory on that promise.
    """
    if raw.is_cpu and raw.dtype is not torch.float32 and raw.dtype is not torch.float64:
        raw = raw.float()
    if forward_ad._current_level < 0 and _is_plain_data(call):
        if runs_fused(call.formula, raw):
            if raw.requires_grad and torch.is_grad_enabled():
                return _apply_fused(raw, call, checked)
            return run_kernel(raw, call, False, checked)[0]
        if torch.compiler.is_dynamo_compiling() and (key := operator.key_for(call.formula, raw)):
            return operator.loss(raw, call, key)
    loss = run_on_tensors(raw, call)
    if checked and can_inspect(raw) and loss.isnan().any():
        call.check(raw)
    return loss


def _is_plain_data(call: Call) -> bool:
    for tensor in tensors_of(call):
        if tensor is not None and (tensor.requires_grad or type(tensor) not in PLAIN):
            return False
    return True


def loss_and_gradient(
    formula: Formula, raw: Tensor, target: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each row's weighted loss and its gradient, outside autograd, for callers that have checked their data."""
    call = Call(formula, target, weight, None, "none")
    if runs_fused(formula, raw):
        losses, gradient, _ = run_kernel(raw.detach().contiguous(), call, with_gradient=True)
        return losses, cast(Tensor, gradient)
    if not may_compile.get() and (in_parts := getattr(formula, "in_parts", None)):
        with compiling(allowed=True):
            if found := in_parts(raw, target, weight):
                return found
    return gradient_on_tensors(raw, call)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, raw: Tensor, call: Call, checked: bool) -> Tensor:
        loss, gradient, weight_sum = run_kernel(raw, call, True, checked)
        ctx.save_for_backward(raw, *tensors_of(call))
        ctx.state = [call.formula, call.reduction, weight_sum, gradient]
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        formula, reduction, weight_sum, gradient = ctx.state
        # Handing the gradient over, rather than keeping it, saves autograd a copy.
        ctx.state[3] = None
        if torch.is_grad_enabled() or gradient is None:
            raw, *data = ctx.saved_tensors
            call = Call.of(formula, reduction, *data)
            if torch.is_grad_enabled():
                return differentiable_gradient(raw, call, upstream), None, None
            _, gradient, weight_sum = run_kernel(raw, call, with_gradient=True, checked=False)
        if reduction == "none":
            upstream = upstream.unsqueeze(-1)
        if (
            torch._C._functorch.is_legacy_batchedtensor(upstream)
            or torch._C._are_functorch_transforms_active()
        ):
            # A batch of upstream gradients, as in a vectorised Jacobian.
            gradient = gradient * (upstream if weight_sum is None else upstream / weight_sum)
        elif reduction == "none":
            gradient.mul_(upstream)
        elif not gradient.is_cpu:
            back_end("gpu.guard").rescale(gradient, upstream, weight_sum)
        elif (factor := upstream.item()) != 1:
            gradient.mul_(factor)
        return gradient, None, None


# Function.apply only adds checks for the transforms that were sent the other way, at a cost of microseconds.
_apply_fused = super(torch.autograd.Function, _Fused).apply
