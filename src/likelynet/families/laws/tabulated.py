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

_PANELS, _NODES = 96, 6
_REACH = 14.0  # panels are even in v, for points at peak + width × sinh v, from v = −_REACH to _REACH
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
class TabulatedLaw(_DensityLaw):
    """Integrated once over panels that spread out from the density's peak."""

    frame: Tensor  # the peak and its width on the stretched line
    areas: Tensor  # of each panel
    moments: Tensor

    @staticmethod
    def of(raw: Tensor, log_density: LogDensity, support: Interval) -> "TabulatedLaw":
        def tabulate(law: Law, _: Tensor) -> Tensor:
            return _tabulate(law.tensors()[0], log_density, support)

        table = by_rows(
            "a numerical distribution",
            tabulate,
            _DensityLaw(raw, log_density, support),
            raw.new_zeros(()),
            512,
        )
        return TabulatedLaw(raw.detach(), log_density, support, *table.split([2, _PANELS, 2], -1))

    def mean(self) -> Tensor:
        return self.moments[..., 0]

    def variance(self) -> Tensor:
        return self.moments[..., 1]

    def points(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """The target's value at v, and the density of v there."""
        line, (peak, width) = Line(self.support), self.frame.split(1, -1)
        u = peak + width * v.sinh()
        x = line.restore(u)
        return x, (self._log_density(x).exp() * line.slope(u) * width * v.cosh()).nan_to_num(0.0)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        step, (peak, width) = 2 * _REACH / _PANELS, self.frame.unbind(-1)
        v = ((Line(self.support).stretch(x) - peak) / width).asinh().clamp(-_REACH, _REACH)
        panel = ((v + _REACH) / step).floor().clamp(max=_PANELS - 1).unsqueeze(-1)
        edge = (panel + upper) * step - _REACH
        nodes, weights = _unit_rule(x)
        length = v.unsqueeze(-1) - edge
        part = (self.points(edge + length * nodes)[1] * length.abs()) @ weights
        index = torch.arange(_PANELS, device=x.device)
        whole = (self.areas * (index > panel if upper else index < panel)).sum(-1)
        return without_gradient("a numerical CDF", ((whole + part) / self.areas.sum(-1)).clamp(max=1), [x])

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self.frame[..., 0], self.frame[..., 1]


def _unit_rule(like: Tensor) -> tuple[Tensor, Tensor]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return like.new_tensor((nodes + 1) / 2), like.new_tensor(weights / 2)


def _tabulate(raw: Tensor, log_density: LogDensity, support: Interval) -> Tensor:
    law, line = _DensityLaw(raw, log_density, support), Line(support)

    def height(u: Tensor) -> Tensor:
        return (law._log_density(line.restore(u)) + line.slope(u).log()).nan_to_num(-torch.inf, -torch.inf)

    grid = torch.linspace(-28, 28, 113, dtype=raw.dtype).sinh().expand(len(raw), -1)
    for _ in range(10):
        best = height(grid).argmax(-1, keepdim=True).clamp(1, grid.shape[-1] - 2)
        peak, (start, end) = grid.gather(-1, best), (grid.gather(-1, best + side) for side in (-1, 1))
        grid = torch.lerp(start, end, torch.linspace(0, 1, 17, dtype=raw.dtype))
    widths = 2.0 ** torch.arange(-30, 41, dtype=raw.dtype)
    fall = height(peak) - torch.minimum(height(peak - widths), height(peak + widths))
    frame = torch.cat([peak, widths[(fall < 0.5).sum(-1, keepdim=True).clamp(max=len(widths) - 1)]], -1)

    nodes, weights = _unit_rule(raw)
    step = 2 * _REACH / _PANELS
    v = ((torch.arange(_PANELS).unsqueeze(-1) + nodes) * step - _REACH).flatten()
    x, density = TabulatedLaw(raw, log_density, support, frame, frame, frame).points(v)
    masses = density * (step * weights).repeat(_PANELS)
    _require_normalised(masses.sum(-1))
    x, shares = torch.where(masses > 0, x, 0.0), masses / masses.sum(-1, keepdim=True)
    mean = _convergent(shares * x, torch.nan)
    variance = _convergent(shares * (x - mean).square(), torch.inf)
    return torch.cat([frame, masses.unflatten(-1, (_PANELS, _NODES)).sum(-1), mean, variance], -1)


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
