"""Entropy, divergence and mode from a distribution's own log-density, where there is no closed form."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from likelynet.families.laws import Law, integrals
from likelynet.families.laws.arrays import without_gradient
from likelynet.families.laws.rows import Line

if TYPE_CHECKING:
    from likelynet.families.core.predictive import Predictive

_CHUNK = 256  # rows at a time; each is evaluated at up to a few thousand points
_ZOOMS = 12  # each narrows the search for a mode eightfold


def mean_log_ratio(own: Predictive, other: Predictive | None = None) -> Tensor:
    """The mean of ln(own density / the other's), or of ln(own density) alone."""
    return _by_chunks(_mean_log_ratio, *([own] if other is None else [own, other]))


def mode(distribution: Predictive) -> Tensor:
    with torch.no_grad():
        found = _by_chunks(_mode, distribution)
    return without_gradient("a numerical mode", found, [distribution.raw])


def _by_chunks(method: Callable[..., Tensor], *distributions: Predictive) -> Tensor:
    """Apply `method` to flat rows of the distributions, in double precision on the CPU, and to the first one's law."""
    first = distributions[0]
    if first.event_shape:
        raise NotImplementedError(
            f"this has no closed form for {first.family.name} here, and a vector target is not integrated over; "
            "average log_prob over samples instead"
        )
    shape = torch.broadcast_shapes(*(own.batch_shape for own in distributions))
    flat = [own.expand(shape).flattened() for own in distributions]
    parts = [torch.zeros(0, dtype=torch.float64)]
    for start in range(0, shape.numel(), _CHUNK):
        chunks = [own[start : start + _CHUNK] for own in flat]
        law = chunks[0].law.expanded(chunks[0].batch_shape).map(lambda tensor, _: tensor.detach())
        parts.append(method(law, torch.zeros(law.shape, dtype=torch.float64), *chunks))
    return torch.cat(parts).reshape(shape)


def _listed(law: Law, distribution: Predictive) -> Tensor | None:
    # Rows differ in their trials, which may be many.
    return None if distribution.family.support.has_trials else law.outcomes()


def _mean_log_ratio(law: Law, like: Tensor, own: Predictive, other: Predictive | None = None) -> Tensor:
    def terms(rows: Tensor, x: Tensor) -> Tensor:
        log_density = own[rows].log_prob(x, as_target=False)
        ratio = log_density if other is None else log_density - other[rows].log_prob(x, as_target=False)
        absent = log_density < -700
        return log_density.exp().masked_fill(absent, 0) * ratio.masked_fill(absent, 0)

    if (outcomes := _listed(law, own)) is not None:
        return terms(torch.arange(len(like)), outcomes.unsqueeze(-1)).sum(0)
    return integrals.total_of(terms, law, like)


def _mode(law: Law, like: Tensor, distribution: Predictive) -> Tensor:
    def highest(x: Tensor) -> Tensor:
        return distribution.log_prob(x, as_target=False).nan_to_num(-math.inf).argmax(0, keepdim=True)

    domain, outcomes = law.domain, _listed(law, distribution)
    if outcomes is None and domain.atoms and not domain.discrete:
        outcomes = like.new_tensor(domain.atoms)  # a probability outweighs any density
    if outcomes is not None:
        return outcomes[highest(outcomes.unsqueeze(-1))[0]] + 0 * law.mass(outcomes[0])
    line = Line(domain)
    stretch, restore = (torch.round, torch.round) if domain.discrete else (line.stretch, line.restore)
    edges = stretch(integrals.density_edges(law, like).T)
    steps = torch.linspace(0, 1, 9, dtype=like.dtype).unsqueeze(-1)
    grid = torch.lerp(edges[:-1, None], edges[1:, None], steps[::2]).flatten(0, 1)
    for _ in range(_ZOOMS):
        grid = grid.round() if domain.discrete else grid
        best = grid.gather(0, highest(restore(grid)))
        # Between points that all but coincide, rounding decides which is higher.
        below = torch.where(grid < best - 1e-10 * best.abs(), grid, grid.amin(0)).amax(0)
        above = torch.where(grid > best + 1e-10 * best.abs(), grid, grid.amax(0)).amin(0)
        grid = torch.cat([torch.lerp(best, end, steps) for end in (below, above)])
    return restore(best[0])
