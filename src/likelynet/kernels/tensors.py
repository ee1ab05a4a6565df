"""Run a formula as ordinary tensor operations: any device, any PyTorch transform. This defines the result."""

import math

import torch

from likelynet.kernels.formula import Formula, Reduction
from likelynet.numerics.columns import TensorColumns


def widest_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.float32 if tensor.is_mps else torch.float64


def run_on_tensors(
    formula: Formula,
    raw: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    mask: torch.Tensor | None,
    reduction: Reduction,
) -> torch.Tensor:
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
    loss, _ = formula.formula(TensorColumns(outputs), TensorColumns(target))
    invalid = counted & ~(accepted & (weight >= 0) & (weight < math.inf))
    loss = (torch.where(evaluated, loss, 0.0) * torch.where(invalid, math.nan, weight)).squeeze(-1)
    if reduction != "none":
        loss = loss.sum()
    if reduction == "mean":
        weight_sum = weight.sum()
        loss = loss / torch.where(weight_sum == 0, 1.0, weight_sum)
    return loss.to(torch.promote_types(raw.dtype, torch.float32))
