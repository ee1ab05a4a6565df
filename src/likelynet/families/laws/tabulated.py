"""Laws that are known only through a log-density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.supports import Interval
from likelynet.families.laws.arrays import without_gradient
from likelynet.families.laws.law import Law
from likelynet.families.laws.rows import Line, by_rows

LogDensity = Callable[[Tensor, Tensor], Tensor]

_NODES = 6
# Panels in v, for points at peak + width × sinh v. The long outer ones are for the moments of heavy tails.
_HALF = [*np.linspace(0, 14, 49)[1:].tolist(), *range(17, 63, 3)]
_EDGES = [*(-edge for edge in reversed(_HALF)), 0.0, *_HALF]
_CHUNK = 512  # rows
_MOST_TERMS = 2**20
_NORMALISED = 1e-3


@dataclass(frozen=True, eq=False)
class _DensityLaw(Law):
    raw: Tensor
    log_density: LogDensity
    support: Interval

    def inner_axes(self, field: str) -> int:
        return 1

    @property
    def domain(self) -> Interval:
        return self.support

    def _log_density(self, x: Tensor) -> Tensor:
        """At points with one more axis, the last, than the law has."""
        raw = self.raw.unsqueeze(-2)
        shape = torch.broadcast_shapes(raw.shape[:-1], x.shape)
        inside = self.support.holds(x)
        value = self.log_density(
            raw.expand(*shape, -1), torch.where(inside, x, self.support.interior).expand(shape)
        )
        return torch.where(inside & ~value.isnan(), value, -torch.inf) + 0 * raw.sum(-1)


def _require_normalised(total: Tensor) -> None:
    wrong = (total - 1).abs() > _NORMALISED
    if wrong.any():
        raise ValueError(
            f"the log-density gives a total probability of {total[wrong][0]:.4g}, not 1; check that it is "
            "normalised over the support, and that its peaks are not too far apart to be found"
        )


@dataclass(frozen=True, eq=False)
class _FramedLaw(_DensityLaw):
    frame: Tensor  # on the stretched line: a peak, its width, and how far the density reaches down and up from it

    def points(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """The target's value at v, and the density of v there."""
        line, (peak, width, below, above) = Line(self.support), self.frame.split(1, -1)
        reach, offset = torch.where(v < 0, below, above), width * v.sinh()
        # Where the density ends, points crowd towards that end and never pass it.
        shrink = torch.expm1(-offset.abs() / reach)
        u = peak + torch.where(reach.isinf(), offset, -v.sign() * reach * shrink)
        x, stretch = line.restore(u), line.slope(u) * width * v.cosh() * (1 + shrink)
        with torch.no_grad():
            density = (self._log_density(x).exp() * stretch).nan_to_num(0.0, 0.0)
        if self.raw.requires_grad and torch.is_grad_enabled():
            # Points of no probability are kept from autograd, as a user's function may overflow there.
            present = density > 1e-100
            density = self._log_density(torch.where(present, x, line.restore(peak))).exp() * stretch.where(
                present, 0.0
            )
        return x, density + 0 * self.raw.sum(-1, keepdim=True)

    def table(self) -> Tensor:
        """Each panel's area, then the mean and the variance."""
        (nodes, weights), edges = _unit_rule(self.raw), self.raw.new_tensor(_EDGES).unsqueeze(-1)
        x, density = self.points((edges[:-1] + edges.diff(dim=0) * nodes).flatten())
        masses = density * (edges.diff(dim=0) * weights).flatten()
        _require_normalised(masses.sum(-1))
        x, shares = torch.where(masses > 0, x, 0.0), masses / masses.sum(-1, keepdim=True)
        mean = _convergent(shares * x, torch.nan)
        variance = _convergent(shares * (x - mean.nan_to_num()).square(), torch.inf)
        return torch.cat([masses.unflatten(-1, (-1, _NODES)).sum(-1), mean, variance], -1)

    def ends_abruptly(self) -> bool:
        """Whether some row's density drops to 0 at a point that moves. A gradient would miss that movement."""
        line, (peak, _, below, above) = Line(self.support), self.frame.split(1, -1)
        ends = peak + (1 - 1e-9) * torch.cat([-below, above, 0 * peak], -1)
        heights = self._log_density(line.restore(ends)).detach() + line.slope(ends).log()
        return bool((heights[..., :2] > heights[..., 2:] - 14).any())


@dataclass(frozen=True, eq=False)
class TabulatedLaw(_FramedLaw):
    """Integrated once over panels that spread out from the density's peak."""

    areas: Tensor  # of each panel
    moments: Tensor

    @staticmethod
    def of(raw: Tensor, log_density: LogDensity, support: Interval) -> TabulatedLaw:
        chunks = [
            _FramedLaw(rows, log_density, support, _frame(_DensityLaw(rows.detach(), log_density, support)))
            for rows in raw.reshape(-1, raw.shape[-1]).split(_CHUNK)
        ]
        table = torch.cat([torch.cat([chunk.frame, chunk.table()], -1) for chunk in chunks])
        frame, areas, moments = table.reshape(*raw.shape[:-1], table.shape[-1]).split(
            [4, len(_EDGES) - 1, 2], -1
        )
        if raw.requires_grad and any(chunk.ends_abruptly() for chunk in chunks):
            what = "the integral of a density that ends abruptly"
            areas, moments = (without_gradient(what, own.detach(), [raw]) for own in (areas, moments))
        return TabulatedLaw(raw, log_density, support, frame.detach(), areas, moments)

    def mean(self) -> Tensor:
        return self.moments[..., 0]

    def variance(self) -> Tensor:
        return self.moments[..., 1]

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        (peak, width, below, above), edges = self.frame.unbind(-1), x.new_tensor(_EDGES)
        offset = Line(self.support).stretch(x.detach()) - peak
        reach = torch.where(offset < 0, below, above)
        spread = -offset.sign() * reach * torch.log1p(-(offset.abs() / reach).clamp(max=1))
        v = (torch.where(reach.isinf(), offset, spread) / width).asinh().clamp(_EDGES[0], _EDGES[-1])
        panel = torch.bucketize(v.contiguous(), edges[1:-1]).unsqueeze(-1)
        edge, (nodes, weights) = edges[panel + upper], _unit_rule(x)
        length = v.unsqueeze(-1) - edge
        part = (self.points(edge + length * nodes)[1] * length.abs()) @ weights
        index = torch.arange(len(_EDGES) - 1, device=x.device)
        whole = (self.areas * (index > panel if upper else index < panel)).sum(-1)
        tail = ((whole + part) / self.areas.sum(-1)).clamp(max=1)
        if not x.requires_grad:
            return tail
        density = self._log_density(x.detach().unsqueeze(-1)).detach().exp().squeeze(-1)
        return tail + (x - x.detach()) * (-density if upper else density)

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self.frame[..., 0], self.frame[..., 1]


def _unit_rule(like: Tensor) -> tuple[Tensor, Tensor]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return like.new_tensor((nodes + 1) / 2), like.new_tensor(weights / 2)


@torch.no_grad()
def _frame(law: _DensityLaw) -> Tensor:
    line, raw = Line(law.support), law.raw

    def height(u: Tensor) -> Tensor:
        return (law._log_density(line.restore(u)) + line.slope(u).log()).nan_to_num(
            -torch.inf, -torch.inf, -torch.inf
        )

    grid = raw.new_tensor(np.sinh(np.linspace(-28, 28, 113))).expand(len(raw), -1)
    # A density with two ends may fit between those points, but it is likely to hold one of its own parameters.
    grid = torch.cat([grid, line.stretch(raw), line.stretch(raw + 1e-9 * raw.abs())], -1).sort().values
    for _ in range(10):
        best = height(grid).argmax(-1, keepdim=True).clamp(1, grid.shape[-1] - 2)
        peak, (start, end) = grid.gather(-1, best), (grid.gather(-1, best + side) for side in (-1, 1))
        steps = raw.new_tensor(np.linspace(0, 1, 9))
        grid = torch.cat([torch.lerp(start, peak, steps[:-1]), torch.lerp(peak, end, steps)], -1)
    widths, sides = 2.0 ** raw.new_tensor(np.arange(-30, 41)), raw.new_tensor([-1, 1])
    heights = torch.stack([height(peak + side * widths) for side in sides], 1)
    present = heights > -torch.inf
    # Where the density ends, bisect between the last width that has any and the next.
    last = (present * torch.arange(1, len(widths) + 1, device=raw.device)).amax(-1)
    low = torch.where(last > 0, widths[(last - 1).clamp(min=0)], 0.0)
    high = widths[last.clamp(max=len(widths) - 1)]
    has_end = (last < len(widths)) & law.support.holds(line.restore(peak + sides * high))
    for _ in range(52 if has_end.any() else 0):
        middle = (low + high) / 2
        inside = height(peak + sides * middle) > -torch.inf
        low, high = torch.where(inside, middle, low), torch.where(inside, high, middle)
    reach = torch.where(has_end, low.clamp(min=1e-300), torch.inf)
    fall = height(peak) - torch.where(present, heights, torch.inf).amin(1)
    narrow = ((fall < 0.5) & present.any(1)).sum(-1, keepdim=True)
    return torch.cat([peak, widths[narrow.clamp(max=len(widths) - 1)], reach], -1)


def _convergent(terms: Tensor, otherwise: float) -> Tensor:
    """The sum, unless the outermost panels still add to it: then the moment does not exist."""
    outermost = terms[:, :_NODES].abs().sum(-1) + terms[:, -_NODES:].abs().sum(-1)
    return torch.where(outermost > 1e-3 * terms.abs().sum(-1), otherwise, terms.sum(-1)).unsqueeze(-1)


@dataclass(frozen=True, eq=False)
class SummedLaw(_DensityLaw):
    """Whole numbers, summed from the lowest until nothing is left."""

    def _expectation(self, x: Tensor, of: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        def add_up(law: Law, x: Tensor) -> Tensor:
            rows = _DensityLaw(law.tensors()[0], self.log_density, self.support)
            result, total, start = torch.zeros_like(x), torch.zeros_like(x), 0
            while start < _MOST_TERMS:
                k = self.support.lower + torch.arange(start, start + min(start + 32, 4096), dtype=x.dtype)
                masses = rows._log_density(k).exp()
                added = (masses * of(k, x.unsqueeze(-1))).sum(-1)
                result, total, start = result + added, total + masses.sum(-1), start + len(k)
                if not (
                    (total < 0.5) | (masses.sum(-1) > 1e-17) | (added.abs() > 1e-12 * result.abs())
                ).any():
                    break
            _require_normalised(total)
            return result / total

        return by_rows("a numerical distribution", add_up, self, x, chunk=1024)

    def mean(self) -> Tensor:
        return self._expectation(self.raw.new_zeros(()), lambda k, _: k)

    def variance(self) -> Tensor:
        return self._expectation(self.mean(), lambda k, mean: (k - mean).square())

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return self._expectation(x, lambda k, x: (k > x) == upper) + 0 * x
