"""The best prediction that ignores the features: where networks start, and what they are compared with."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.family import Family
from likelynet.families.core.loss import exposed
from likelynet.families.core.validation import as_tensor, check_data
from likelynet.kernels import loss_and_gradient
from likelynet.numerics.descent import quasi_newton

_SEARCH_RADIUS = 8.0  # around the guess, in raw units: a constant target has no finite optimum
_MOST_ROWS = 100_000


def weighted_moments(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance. The variance stays above rounding error, so that guesses made from it are finite."""
    mean = weight @ values
    return mean, (weight @ (values - mean).square()).clamp(min=1e-14 * mean.square() + 1e-300)


def best_constant(
    family: Family, target: Any, weight: Any = None, exposure: Any = None, *, tolerance: float = 1e-6
) -> Tensor:
    """The raw outputs, of shape (n_outputs,), with the least loss on these targets."""
    width = family.n_outputs
    target = as_tensor("target", target).detach().cpu().double()
    widths = family.support.widths(width)
    columns = target.shape[-1] if target.ndim > 1 and target.shape[-1] in widths else 1
    if target.numel() == 0 or columns not in widths:
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but {family.name} needs rows of {family.support}"
        )
    target = target.reshape(-1, columns)
    weight = _one_per_row("weight", weight, len(target))
    check_data(family, width, target, weight)
    if not weight.any():
        raise ValueError("every weight is 0, so there is nothing to fit")
    kept = weight.nonzero().squeeze(-1)
    if exposure is not None:
        exposure = _one_per_row("exposure", exposure, len(target))[kept]
    target, weight = target[kept].squeeze(-1), weight[kept] / weight.sum()
    units = family.natural_units(target, weight)
    target, standard = units.standardise(target), family.standardised(units)
    raw = standard.guess(target, weight)
    if exposure is not None:
        raw = exposed(family, raw, 1 / (weight @ exposure))
    if exposure is not None or not family.guess_is_best:
        rows = slice(None)
        if len(target) > _MOST_ROWS:
            rows = np.random.default_rng(0).choice(len(target), _MOST_ROWS, replace=False)  # type: ignore[assignment]
        raw = _improve(
            standard, raw, target[rows], weight[rows], None if exposure is None else exposure[rows], tolerance
        )
    return family.in_units(raw, units)


def _one_per_row(name: str, values: Any, rows: int) -> Tensor:
    if values is None:
        return torch.ones(rows, dtype=torch.float64)
    values = as_tensor(name, values).detach().cpu().double().flatten()
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values)} values for {rows} targets; give one for each")
    return values


def row_gradients(
    family: Family, raw: Tensor, target: Tensor, exposure: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each row's loss and gradient under one constant prediction."""
    with torch.inference_mode(False):
        rows = raw.repeat(len(target), 1)
        rows = rows if exposure is None else exposed(family, rows, exposure)
        return loss_and_gradient(family, rows, target.clone(), None)


def _improve(
    family: Family, start: Tensor, target: Tensor, weight: Tensor, exposure: Tensor | None, tolerance: float
) -> Tensor:
    weight = weight / weight.sum()
    # Steps are measured in standard errors of one row, which makes the problem about equally steep each way.
    stride = (weight @ row_gradients(family, start, target, exposure)[1].square()).rsqrt().nan_to_num(1.0)
    reach = 1.0 if not family.has("user code") else 1 + float(target.nan_to_num(0, 0, 0).abs().max())
    stride = stride.clamp(1e-6, reach + 1)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradients = row_gradients(family, start + stride * torch.tensor(point), target, exposure)
        loss, gradient = weight @ losses, weight @ gradients * stride
        return (loss.item(), gradient.numpy()) if (loss + gradient.sum()).isfinite() else (1e30, point)

    radius = ((_SEARCH_RADIUS * reach + start.abs() * (start.abs() > 30)) / stride).numpy()
    point = quasi_newton(objective, 0 * radius, np.eye(len(radius)), 300, tolerance, radius)[1]
    return start + stride * torch.from_numpy(point)
