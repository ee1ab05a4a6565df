"""Run a formula as ordinary tensor operations: any device, any PyTorch transform. This defines the result."""

import math

import torch

from likelynet.kernels.formula import Call
from likelynet.numerics.columns import TensorColumns


def widest_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.float32 if tensor.is_mps else torch.float64


def run_on_tensors(raw: torch.Tensor, call: Call) -> torch.Tensor:
    formula, target, weight, mask, reduction, class_weight, divisor = call
    dtype = widest_dtype(raw)
    outputs, target = raw.to(dtype), target.to(dtype)
    if target.ndim < raw.ndim:
        target = target.unsqueeze(-1)
    weight = torch.ones_like(target[..., :1]) if weight is None else weight.to(dtype).unsqueeze(-1)
    if mask is not None:
        weight = torch.where(mask.unsqueeze(-1), weight, 0.0)
    accepted = formula.accepts(TensorColumns(outputs), TensorColumns(target))
    counted = weight != 0
    # Harmless inputs for the rows left out: autograd would turn 0 × NaN into NaN.
    # A row of weight 0 is still evaluated if it can be, as its loss is that weight's gradient.
    evaluated = counted | (accepted & outputs.isfinite().all(-1, keepdim=True) & weight.requires_grad)
    outputs = torch.where(evaluated, outputs, 0.0)
    target = torch.where(evaluated & accepted, target, formula.placeholder(target.shape[-1]))
    columns = TensorColumns(outputs)
    if class_weight is not None:
        columns.class_weights = TensorColumns(class_weight.to(dtype))
    loss, _ = formula.formula(columns, TensorColumns(target))
    invalid = counted & ~(accepted & (weight >= 0) & (weight < math.inf))
    loss = (torch.where(evaluated, loss, 0.0) * torch.where(invalid, math.nan, weight)).squeeze(-1)
    if reduction != "none":
        loss = loss.sum()
    if reduction == "mean":
        divisor = weight.sum()
    if divisor is not None:
        loss = loss / torch.where(divisor == 0, 1.0, divisor)
    return loss.to(torch.promote_types(raw.dtype, torch.float32))


def gradient_on_tensors(raw: torch.Tensor, call: Call) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss and the gradient of its sum, as a kernel gives them: outside autograd."""
    # Inside an operator, PyTorch has switched autograd off at a lower level than `no_grad` does.
    autograd_on = torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False)
    with autograd_on, torch.enable_grad():
        raw = raw.detach().requires_grad_()
        loss = run_on_tensors(raw, call)
        return loss.detach(), torch.autograd.grad(loss.sum(), raw)[0]


def differentiable_gradient(raw: torch.Tensor, call: Call, upstream: torch.Tensor) -> torch.Tensor:
    """For second derivatives, which a kernel's gradient would make wrong: to autograd it is a constant."""
    return torch.autograd.grad(run_on_tensors(raw, call), raw, upstream, create_graph=True)[0]
