"""The Weibull distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Directions
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import POSITIVE
from likelynet.families.gamma import edge_limit
from likelynet.families.laws import Law, special
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import absolute, exp, expm1, is_single, log, widen_if
from likelynet.numerics.special import SHARP, log_ratio
from likelynet.numerics.tails import Tail, Tails, minimum_tails


@dataclass(frozen=True, eq=False)
class WeibullLaw(Law):
    scale: Tensor
    shape_: Tensor

    domain = POSITIVE
    pathwise = True

    def entropy(self) -> Tensor:
        return np.euler_gamma * (1 - 1 / self.shape_) + (self.scale / self.shape_).log() + 1

    def mode(self) -> Tensor:
        rising = self.shape_ > 1
        return rising * self.scale * torch.where(rising, 1 - 1 / self.shape_, 1.0) ** (1 / self.shape_)

    def _divergence(self, other: Self) -> Tensor:
        ratio, gap = other.shape_ / self.shape_, other.shape_ * (self.scale / other.scale).log()
        return np.euler_gamma * (ratio - 1) - gap + torch.expm1((1 + ratio).lgamma() + gap) - ratio.log()

    def mean(self) -> Tensor:
        return self.scale * torch.lgamma(1 + 1 / self.shape_).exp()

    def variance(self) -> Tensor:
        h = 1 / self.shape_
        # ln Γ(1 + 2h) − 2 ln Γ(1 + h) cancels for small h, where its series takes over.
        series = h * h * (math.pi**2 / 6 - 2.404113806319188 * h + 3.788131317989 * h * h)
        gap = torch.where(h < 1e-3, series, torch.lgamma(1 + 2 * h) - 2 * torch.lgamma(1 + h))
        return self.mean().square() * gap.expm1()

    def _hazard(self, x: Tensor) -> Tensor:
        return (x.clamp(min=0) / self.scale) ** self.shape_

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return torch.exp(-self._hazard(x)) if upper else -torch.expm1(-self._hazard(x))

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        return self.scale * (-q.log() if upper else -torch.log1p(-q)) ** (1 / self.shape_)

    def _crps(self, x: Tensor) -> Tensor:
        size_biased = special("gammainc", 1 + 1 / self.shape_, self._hazard(x))
        return x * (2 * self.tail(x, False) - 1) + self.mean() * (2 ** (-1 / self.shape_) - 2 * size_biased)

    def edge_log_density(self, x: Tensor) -> Tensor:
        return edge_limit(x == 0, self.shape_, -self.scale.log())


@dataclass(frozen=True)
class Weibull(Family):
    """Lifetimes, with a hazard that rises (`shape` above 1) or falls.

    In `scipy.stats.weibull_min`, `c` is `shape` and `scale` is `scale`.
    """

    name = "weibull"
    outputs = (Output("scale", "exp", "scale"), Output("shape", "exp"))
    support = POSITIVE
    quirks = quirks_of("edges")
    derivation = Derivation(
        suits="lifetimes and times to an event",
        distribution="t ~ Weibull(λ, k), with λ = scale and k = shape",
        likelihood="(k / t) (t / λ)ᵏ exp(−(t / λ)ᵏ)",
        loss="(t / λ)ᵏ − k ln(t / λ) − ln k + ln t",
        loss_name="Weibull loss",
        constant="ln t does not depend on the outputs.",
    )

    def _log_hazard(self, raw: Columns, x: Value) -> tuple[Value, Value, Value]:
        """k, ln(x / λ), and their product."""
        scale, shape = exp(raw[0]), exp(raw[1])
        # In single precision the scale's own rounding is as large as any that the difference would remove.
        excess = log(x * exp(-raw[0])) if is_single(x) else log_ratio(x, scale, raw[0], x - scale)
        # The gradient magnifies the rounding of the scale by k², and the exponential that of its argument.
        widen_if(
            (shape * shape > 2 * SHARP)
            | (shape * excess > SHARP)
            | (absolute(raw[0]) + absolute(raw[1]) > 16)
        )
        return shape, excess, shape * excess

    @property
    def mean_directions(self) -> Directions:
        return (1, None)

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        shape, excess, w = self._log_hazard(raw, target[0])
        grown = expm1(w)
        return (grown - w) + (excess + raw[0] - raw[1] + 1), [-shape * grown, w * grown - 1]

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        shape, _, w = self._log_hazard(raw, x)
        return Tails(*[Tail(value, [-shape * slope, w * slope]) for value, (slope,) in minimum_tails(w)])

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        return self._with_more_spread(raw, variance * 6 / math.pi**2, -2)

    def law(self, raw: Tensor) -> Law:
        return WeibullLaw(*raw.exp().unbind(-1))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean, variance = weighted_moments(log(target), weight)
        spread = torch.maximum(
            variance.sqrt() * math.sqrt(6) / math.pi, (target.max().log() - mean) / 10
        ).clamp(min=1e-6)
        return torch.stack([mean + np.euler_gamma * spread, -spread.log()])
