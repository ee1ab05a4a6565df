"""CRPS from a characteristic function φ, for laws whose tails are too slow to add up.

CRPS = E|X − x| − ½ E|X − X′|, and ½ E|X − X′| = ∫ (1 − |φ(t)|²) / (π t²) dt over t > 0.
"""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from likelynet.families.laws import integrals
from likelynet.families.laws.rows import by_rows

if TYPE_CHECKING:
    from likelynet.families.laws.law import Law

# Nodes are evenly spaced in ln t. Many are enough to follow the ripple of parts that lie 50 deviations apart.
_FEW_NODES, _MANY_NODES = 160, 640
_RIPPLE = 1e-5  # as a share of the result, about the error that it causes


def from_polar(size: Tensor, angle: Tensor) -> Tensor:
    """`torch.polar`, which is not vectorised on the CPU."""
    return torch.complex(size * angle.cos(), size * angle.sin())


def weighted(bumps: Tensor, share: Tensor) -> Tensor:
    weight, mean, variance = bumps.unbind(-1)
    return torch.stack(torch.broadcast_tensors(weight * share.unsqueeze(-1), mean, variance), -1)


def crps(law: Law, x: Tensor) -> Tensor:
    def wide(rows: Law, x: Tensor) -> Tensor:
        distance, (gap, ripple) = rows.distance(x), _half_gap(rows, _FEW_NODES)
        for rough in (ripple > _RIPPLE * (distance - gap)).nonzero().squeeze(-1).split(32):
            gap[rough] = _half_gap(rows[rough], _MANY_NODES)[0]
        return (distance - gap).clamp(min=0)

    def score(rows: Law, x: Tensor) -> Tensor:
        # Counts that take only a few dozen values are quicker to add up one by one.
        narrow = (rows.variance() < (10 * rows.mean()).clamp(max=9)) & rows.domain.discrete
        result = torch.empty_like(x)
        result[narrow] = integrals.crps(rows[narrow], x[narrow])
        result[~narrow] = by_rows("a numerical CRPS", wide, rows[~narrow], x[~narrow], chunk=128)
        return result

    return by_rows("a numerical CRPS", score, law, x, chunk=4096)


def _half_gap(law: Law, nodes: int) -> tuple[Tensor, Tensor]:
    """½ E|X − X′|, and the size of any ripple that the nodes are too few to follow.

    That of a mixture of normals with the same parts has a closed form, so only the difference is integrated.
    """
    weight, mean, variance = law.bumps().unbind(-1)
    gaps, spreads = (
        mean[:, None] - mean[..., None],
        (2 * (variance[:, None] + variance[..., None])).sqrt() + 1e-300,
    )
    between = gaps * torch.erf(gaps / spreads) + spreads * torch.exp(-(gaps / spreads).square()) / math.sqrt(
        math.pi
    )
    of_normals = torch.einsum("ri,rij,rj->r", weight, between, weight) / 2
    scale = law.variance().sqrt().clamp(min=1e-100)
    low, high = 1e-4 / scale, 1e6 / scale
    if law.domain.discrete:
        low, high = 1e-4 / scale.clamp(min=1), 1e3 / scale.clamp(max=1)
    step = (high / low).log() / (nodes - 1)
    t = low * torch.exp(step * torch.arange(nodes).unsqueeze(-1))
    # For whole numbers the integral is over an angle from 0 to π, and this change of variable gives it the same form.
    own = (
        torch.view_as_real(law.characteristic(2 * torch.atan(t / 2) if law.domain.discrete else t))
        .square()
        .sum(-1)
    )
    sizes, angles = (
        weight * torch.exp(-0.5 * (variance * t.unsqueeze(-1).square()).clamp(max=200)),
        mean * t.unsqueeze(-1),
    )
    heights = ((sizes * angles.cos()).sum(-1).square() + (sizes * angles.sin()).sum(-1).square() - own) / t
    # Past the last node, the heights fall as 1 / t.
    area = step * (heights.sum(0) + heights[-1] / step.expm1()) / math.pi
    # High differences all but remove a smooth curve, and leave whatever alternates from node to node.
    return of_normals + area, step * heights.diff(n=16, dim=0).abs().sum(0) / (2**16 * math.pi)
