"""CRPS from a table of probabilities, for laws of counts that have a formula for little else."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from likelynet.families.laws.rows import by_rows

if TYPE_CHECKING:
    from likelynet.families.laws.law import Law, MixtureLaw

# A part that stands alone then has a point at each third of a deviation, which gives four or five digits.
_POINTS_A_PART, _FEWEST_POINTS = 48, 384


def crps(mixture: MixtureLaw, x: Tensor) -> Tensor:
    return by_rows("a numerical CRPS", _crps, mixture, x, chunk=32)


def _crps(mixture: Any, x: Tensor) -> Tensor:
    points = _points(mixture.components, mixture.weights.shape[-1])
    inside = x.clamp(points.amin(0), points.amax(0))
    whole = inside.floor()
    k = torch.cat([points, whole[None]]).sort(0).values
    each = k.unsqueeze(-1)
    mass = mixture.components.log_term(each).exp()
    next_mass = mass * mixture.components.ratio(each)
    running = _sums(each, mass, next_mass - mass).cumsum(0)
    weights = mixture.weights / (running[-1] + mass[-1])
    cdf = torch.linalg.vecdot(weights, mass + torch.cat([torch.zeros_like(running[:1]), running]))
    rise = torch.linalg.vecdot(weights, next_mass)
    below, above = (_sums(k, tail.square(), rise * (2 * tail + rise)) for tail in (cdf, cdf - 1))
    # Between two whole numbers, the score is a straight line in x.
    slope = 2 * torch.where(k == whole, cdf, 0.0).amax(0) - 1
    return torch.where(k[:-1] < whole, below, above).sum(0) + (inside - whole) * slope + (x - inside).abs()


def _points(parts: Law, n_parts: int) -> Tensor:
    """(points, rows): whole numbers that span each part, evenly in their logarithm or, with a top, their logit."""
    mean, top = parts.mean() + 0.5, torch.as_tensor(parts.largest(), dtype=torch.float64) + 1

    def stretch(k: Tensor) -> Tensor:
        return k.log() - torch.log1p(-k / top)

    def restore(u: Tensor) -> Tensor:
        return 1 / (torch.exp(-u) + 1 / top)

    spread = parts.variance().sqrt() / (mean * (1 - mean / top))
    reach = spread * (7 + 12 * spread)  # a wide law's tails fall more slowly than a normal's
    low = stretch((restore(stretch(mean) - reach) - 3).clamp(min=0.25))
    high = stretch((restore(stretch(mean) + reach) + 3).minimum(top - 0.25))
    count = max(_POINTS_A_PART, _FEWEST_POINTS // n_parts)
    # Each part's points fall between the others', so that parts which are alike share a finer table.
    position = torch.linspace(0, 1, count * n_parts, dtype=mean.dtype).view(count, 1, n_parts)
    return restore(low + (high - low) * position).floor().transpose(1, 2).flatten(0, 1)


def _sums(k: Tensor, terms: Tensor, rises: Tensor) -> Tensor:
    """The sum of the terms from each k up to just before the next, by Gregory's formula. It is exact for a gap of 1."""
    gap = k.diff(dim=0)
    return gap * terms[:-1] + (gap - 1) * (terms.diff(dim=0) / 2 - (gap + 1) / 12 * rises.diff(dim=0))
