"""The best prediction that ignores the features: where networks start, and what they are compared with."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.family import Family
from likelynet.families.core.loss import exposed, family_loss
from likelynet.families.core.validation import as_tensor, check_data

_SEARCH_RADIUS = 8.0  # around the guess, in raw units: a constant target has no finite optimum
_MOST_ROWS = 100_000


def weighted_moments(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance. The variance stays above rounding error, so that guesses made from it are finite."""
    mean = weight @ values
    return mean, (weight @ (values - mean).square()).clamp(min=1e-14 * mean.square() + 1e-300)


def weighted_quantiles(values: Tensor, weight: Tensor, levels: list[float]) -> Tensor:
    quantiles = np.quantile(values.numpy(), levels, weights=weight.numpy(), method="inverted_cdf")
    return torch.from_numpy(quantiles)


def natural_units(family: Family, target: Tensor, weight: Tensor) -> tuple[float, float]:
    """A shift and scale that bring the target to order 1, as far as the family can follow them."""
    if not family.has_unit("location", "scale", "log scale"):
        return 0.0, 1.0
    values, weight = target.flatten(), weight.repeat_interleave(target[0].numel())
    usable = values.isfinite() & (family.has_unit("location") | (values > 0))
    if not usable.any():
        return 0.0, 1.0
    values, weight = values[usable], weight[usable] / weight[usable].sum()
    low, middle, high = weighted_quantiles(values, weight, [0.16, 0.5, 0.84]).tolist()
    if not family.has_unit("location"):
        return 0.0, middle
    return middle, (high - low) / 2 or float(weight @ (values - middle).abs()) or abs(middle) or 1.0


def best_constant(family: Family, target: Any, weight: Any = None, exposure: Any = None) -> Tensor:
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
    shift, scale = natural_units(family, target, weight)
    target = (target - shift) / scale
    raw = family.guess(target, weight)
    if exposure is not None:
        raw = exposed(family, raw, 1 / (weight @ exposure))
    if not family.guess_is_best:
        rows = slice(None)
        if len(target) > _MOST_ROWS:
            rows = np.random.default_rng(0).choice(len(target), _MOST_ROWS, replace=False)  # type: ignore[assignment]
        raw = _improve(family, raw, target[rows], weight[rows], None if exposure is None else exposure[rows])
    return family.in_units(raw, shift, scale)


def _one_per_row(name: str, values: Any, rows: int) -> Tensor:
    if values is None:
        return torch.ones(rows, dtype=torch.float64)
    values = as_tensor(name, values).detach().cpu().double().flatten()
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values)} values for {rows} targets; give one for each")
    return values


def _improve(
    family: Family, start: Tensor, target: Tensor, weight: Tensor, exposure: Tensor | None
) -> Tensor:
    from scipy.optimize import minimize

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.inference_mode(False), torch.enable_grad():
            raw = torch.tensor(point, requires_grad=True)
            rows = raw.expand(len(target), -1)
            loss = family_loss(family, rows, target.clone(), weight.clone(), exposure=exposure)
            return loss.item(), torch.autograd.grad(loss, raw)[0].numpy()

    radius = _SEARCH_RADIUS + np.abs(start.numpy()) * (np.abs(start.numpy()) > 30)
    bounds = np.stack([start.numpy() - radius, start.numpy() + radius], -1)
    result = minimize(
        objective,
        start.numpy(),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxfun": 200, "ftol": 1e-13, "gtol": 1e-7},
    )
    return torch.from_numpy(result.x) if np.isfinite(result.fun) else start
