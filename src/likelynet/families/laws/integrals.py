"""Integrals over any law: CRPS and moments from its tails, and sums of any other terms."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from likelynet.families.laws.rows import Line, by_rows

if TYPE_CHECKING:
    from likelynet.families.laws.law import Law, MixtureLaw

Integrand = Callable[[Tensor, Tensor], Tensor]
"""A function of the tail probability and of the signed distance from the pivot."""

Terms = Callable[[Tensor, Tensor], Tensor]
"""A function of some rows of a law, and of points whose last axis follows those rows."""

_NODES = 12
_TOLERANCE = 1e-6  # on the last Legendre terms of a panel; its integral is far more accurate
_MOST_HALVINGS = 20
_MOST_TERMS = 256  # in one panel of a discrete law, before neighbouring integers share a term
_REACH = 3.5  # of the trapezoids, in the inverse sinh of spreads from the centre
_CRPS_LEVELS = (1e-9, 1e-6, 1e-3, 0.1)
_DENSITY_LEVELS = (1e-30, 1e-15, 1e-9, 1e-5, 0.01)
_MOMENT_LEVELS = (1e-30, 1e-20, 1e-13, *_CRPS_LEVELS)


def crps(law: Law, x: Tensor) -> Tensor:
    def score(law: Law, x: Tensor) -> Tensor:
        edges = _edges(law, x, (1e-6, 0.01) if law.domain.discrete else _CRPS_LEVELS)
        # Past the last landmark the squared tail is 1 all the way to x.
        pivot = x.clamp(edges[:, 0], edges[:, -1])
        if law.domain.discrete:
            return (x - pivot).abs() + _sum_squared_tails(law, edges, pivot)
        return (x - pivot).abs() + _integrate(law, edges, pivot, lambda tail, _: tail.square())

    return by_rows("a numerical CRPS", score, law, x, chunk=1024)


def mixture_crps(law: MixtureLaw, x: Tensor) -> Tensor:
    """The components' average CRPS, less the integral of the variance of their CDFs.

    That integrand is smooth, and small where the components are alike, so a few trapezoids are enough.
    """

    def score(mixture: Any, x: Tensor) -> Tensor:
        line, (centre, spread) = Line(mixture.domain), mixture.sketch()
        average = mixture.average(mixture.components.crps(x.unsqueeze(-1)))

        def heights(rows: Tensor, v: Tensor) -> Tensor:
            part, u = mixture[rows], centre[rows] + spread[rows] * v.sinh().unsqueeze(-1)
            tails = part.components.tail(line.restore(u).unsqueeze(-1), False)
            variance = torch.linalg.vecdot(
                part.weights, (tails - torch.linalg.vecdot(part.weights, tails).unsqueeze(-1)).square_()
            )
            return torch.where(
                variance > 1e-28, variance * line.slope(u) * spread[rows] * v.cosh().unsqueeze(-1), 0.0
            )

        rows, step = torch.arange(len(x)), _REACH / 8
        first = heights(rows, torch.arange(-8, 9, dtype=x.dtype) * step)
        area, change = step * first.sum(0), step * (first[::2].sum(0) - first[1::2].sum(0))
        beyond = first[0] + first[-1]
        # Halving the step about squares the error. No component may be narrow enough to slip between points.
        finest = mixture.components.sketch()[1].amin(-1) / spread
        for halvings in range(5):
            rows = ((change.abs() > 2e-5 * (average - area)) | (step > 2 * finest)).nonzero().squeeze(-1)
            if not len(rows) or halvings == 4:
                break
            between = torch.arange(-_REACH + step / 2, _REACH, step, dtype=x.dtype)
            change, step, settled = torch.zeros_like(area), step / 2, torch.full_like(finest, math.inf)
            change[rows] = step * sum(heights(rows, v).sum(0) for v in between.split(16)) - area[rows] / 2
            area, finest = area + change, settled.index_copy(0, rows, finest[rows])
        result = average - area
        rough = (beyond > 1e-6 * result).index_fill(0, rows, True)
        return result.masked_scatter(rough, crps(mixture[rough], x[rough]))

    return by_rows("a numerical CRPS", score, law, x, chunk=1024)


def moments(law: Law) -> tuple[Tensor, Tensor]:
    """Mean and variance of a continuous law."""

    def both(law: Law, half: Tensor) -> Tensor:
        edges, median = _edges(law, half, _MOMENT_LEVELS), law._quantile(half, False)
        first = _integrate(law, edges, median, lambda tail, distance: tail * distance.sign())
        second = _integrate(law, edges, median, lambda tail, distance: 2 * tail * distance.abs())
        return torch.stack([median + first, second - first.square()], -1)

    result = by_rows("a numerical moment", both, law, law.tensors()[0].new_full((), 0.5), chunk=1024)
    return (result[..., 0], result[..., 1]) if result.numel() else (result, result)


def exp_moment(law: Law, power: float) -> Tensor:
    """Gauss–Hermite quadrature over the normal scores of the quantiles."""
    nodes, weights = (law.tensors()[0].new_tensor(part) for part in np.polynomial.hermite_e.hermegauss(96))
    tails = 0.5 * torch.special.erfc(nodes[48:] / 2**0.5).reshape(-1, *(1,) * len(law.shape))
    values = sum(torch.exp(power * law.quantile(tails, upper)) for upper in (False, True))
    return torch.tensordot(weights[48:] / weights.sum(), values, 1)


def density_edges(law: Law, like: Tensor) -> Tensor:
    """For each row, rising points that span the law, with a smooth density between them."""
    return _edges(law, like, (1e-15, 1e-4) if law.domain.discrete else _DENSITY_LEVELS, of_density=True)


def total_of(terms: Terms, law: Law, like: Tensor) -> Tensor:
    """For each row, the sum of the terms at its point masses and their integral elsewhere. It keeps their gradient."""
    edges, domain = density_edges(law, like), law.domain
    if domain.discrete:
        rows, first, width = _groups(*_panels(edges, edges[:, -1] + 1))
        return torch.zeros_like(like).index_add(0, rows, width * terms(rows, first + (width / 2).floor()))
    line = Line(domain)
    between = _adaptive(lambda rows, _, x: terms(rows, x), line, like, *_panels(line.stretch(edges)))
    return between + terms(torch.arange(len(like)), like.new_tensor(domain.atoms).unsqueeze(-1)).sum(0)


def _edges(law: Law, like: Tensor, levels: tuple[float, ...], of_density: bool = False) -> Tensor:
    tails = like.new_tensor(levels).unsqueeze(-1)
    points = [
        *law.landmarks(torch.cat([tails, like.new_full((1, 1), 0.5)]), False, of_density),
        *law.landmarks(tails, True, of_density),
        *(like.new_full((1, len(like)), atom) for atom in law.domain.atoms),
    ]
    return torch.cat(points).T.clamp(-1e300, 1e300).sort().values


def _panels(edges: Tensor, *cuts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, start and end of every panel that is not empty. A row of NaN keeps its panels."""
    edges = torch.cat([edges, *(cut.unsqueeze(-1) for cut in cuts)], -1).sort().values
    rows, columns = (edges[:, 1:] != edges[:, :-1]).nonzero().unbind(-1)
    return rows, edges[rows, columns], edges[rows, columns + 1]


def _tails(law: Law, rows: Tensor, x: Tensor, above: Tensor) -> Tensor:
    """The upper tail where `above`, and the lower one elsewhere. The last axis of `x` follows `rows`."""
    tails = torch.empty_like(x)
    for upper in (False, True):
        side = above == upper
        tails[..., side] = law[rows[side]].tail(x[..., side], upper)
    return tails


@functools.cache
def _gauss_rule() -> tuple[Tensor, Tensor, Tensor]:
    """Nodes and weights on [0, 1], and the rows that give the two highest Legendre coefficients."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    highest = np.linalg.inv(np.polynomial.legendre.legvander(nodes, _NODES - 1))[-2:]
    return torch.from_numpy((nodes + 1) / 2), torch.from_numpy(weights / 2), torch.from_numpy(highest)


def _integrate(law: Law, edges: Tensor, pivot: Tensor, integrand: Integrand) -> Tensor:
    line = Line(law.domain)
    centre = line.stretch(pivot)

    def heights(rows: Tensor, start: Tensor, x: Tensor) -> Tensor:
        return integrand(_tails(law, rows, x, start >= centre[rows]), x - pivot[rows])

    return _adaptive(heights, line, pivot, *_panels(line.stretch(edges), centre))


def _adaptive(
    heights: Callable[..., Tensor], line: Line, like: Tensor, rows: Tensor, start: Tensor, end: Tensor
) -> Tensor:
    """Gauss's rule on each panel, which is halved for as long as the heights look rough on it."""
    nodes, weights, highest = _gauss_rule()
    result, size = torch.zeros_like(like), torch.zeros_like(like)
    for halvings in range(_MOST_HALVINGS + 1):
        u = start + (end - start) * nodes.unsqueeze(-1)
        values = heights(rows, start, line.restore(u)) * line.slope(u) * (end - start)
        areas = weights @ values
        size = torch.maximum(size, result.abs().index_add(0, rows, areas.abs()))
        rough = (highest @ values).abs().sum(0) > _TOLERANCE * size[rows]
        # Rounding noise in the tails would otherwise double the work at every step.
        rough &= (rows.bincount()[rows] < 64) & (halvings < _MOST_HALVINGS)
        result = result.index_add(0, rows[~rough], areas[~rough])
        if not rough.any():
            break
        start, end, middle = start[rough], end[rough], (start[rough] + end[rough]) / 2
        rows, start, end = rows[rough].repeat(2), torch.cat([start, middle]), torch.cat([middle, end])
    return result


def _groups(rows: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Panels cut into groups of neighbouring whole numbers: the row, first number and width of each."""
    length = end - start
    # An odd stride puts a whole number at the middle of each group.
    stride = 2 * (length / (2 * _MOST_TERMS)).floor() + 1
    counts = (length / stride).ceil().nan_to_num(1).long()
    panel = torch.repeat_interleave(counts)
    first = start[panel] + stride[panel] * (torch.arange(len(panel)) - (counts.cumsum(0) - counts)[panel])
    return rows[panel], first, torch.minimum(stride[panel], end[panel] - first)


def _sum_squared_tails(law: Law, edges: Tensor, pivot: Tensor) -> Tensor:
    rows, first, width = _groups(*_panels(edges, pivot.floor(), pivot, pivot.ceil()))
    tails = _tails(law, rows, first + width / 2, first >= pivot[rows])
    return torch.zeros_like(pivot).index_add_(0, rows, width * tails.square())
