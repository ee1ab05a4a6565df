"""The two distributions of extreme-value theory. Their shape decides where their support ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Directions
from likelynet.families.core.location_scale import LOC_AND_SCALE, LocationScaleFamily, LocationScaleLaw
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import Interval
from likelynet.families.gumbel import Gumbel
from likelynet.families.laws import Law
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.derivatives import derived_gradient
from likelynet.numerics.elementary import (
    absolute,
    at_least,
    exp,
    is_single,
    log,
    log1p,
    polynomial,
    where,
    widen_if,
)
from likelynet.numerics.special import softplus_parts
from likelynet.numerics.tails import Tail, Tails, choose, complement, minimum_tails

_NEAR_ZERO = 0.125  # up to here, series replace the quotients that are 0/0 at a shape of 0
_LOG1P_OVER_X = [(-1) ** k / (k + 1) for k in range(20)]
_LOG1P_OVER_X_SLOPE = [k * own for k, own in enumerate(_LOG1P_OVER_X)][1:]
_EXPM1_OVER_X = [1 / math.factorial(k + 1) for k in range(12)]
_ZETA = list(
    enumerate(torch.special.zeta(torch.arange(2, 32, dtype=torch.float64, device="cpu"), 1).tolist(), 2)
)
_LOG_GAMMA_OVER_X = [np.euler_gamma, *(zeta / k for k, zeta in _ZETA)]  # of ln Γ(1 − x) / x
_SPREAD_OVER_X_SQUARED = [zeta * (2**k - 2) / k for k, zeta in _ZETA]  # of ln(Γ(1 − 2x) / Γ(1 − x)²) / x²

_SHAPE = Output("shape", "identity")


def _reduced(z: Value, shape: Value) -> tuple[Value, Value]:
    """ln(1 + ξz) / ξ, which is z at ξ = 0; and whether z is outside the support, where that value is 0."""
    outside = shape * z <= -1
    z = where(outside, 0.0, z)
    small = absolute(shape * z) < _NEAR_ZERO
    near, far = where(small, shape * z, 0.0), where(small, 1.0, shape * z)
    series = polynomial(near, _LOG1P_OVER_X[: 10 if is_single(z) else None])
    return z * where(small, series, log1p(far) / far), outside


def _or_impossible(loss: Value, outside: Value, product: Value) -> Value:
    """Outside the support the loss is infinite, but its slope is finite and leads back in. `product` is ξz."""
    return where(outside, log(1 - where(outside, product, 0.0)), loss) + where(outside, math.inf, 0.0)


def _certain(is_upper: Value, slopes: int) -> Tails:
    """The tails at a point beyond the upper end of the support, or else beyond the lower one."""
    flat = [0.0] * slopes
    return Tails(Tail(where(is_upper, 0.0, -math.inf), flat), Tail(where(is_upper, -math.inf, 0.0), flat))


def _near_zero_or(x: Tensor, series: Sequence[float], exact: Tensor) -> Tensor:
    return torch.where(x.abs() < _NEAR_ZERO, polynomial(x.clamp(-1, 1), series), exact)


def _away_from_zero(x: Tensor) -> Tensor:
    return torch.where(x.abs() < _NEAR_ZERO, 0.25, x)


def _expm1_over(x: Tensor) -> Tensor:
    return _near_zero_or(x, _EXPM1_OVER_X, _away_from_zero(x).expm1() / _away_from_zero(x))


@dataclass(frozen=True, eq=False)
class _ExtremeLaw(LocationScaleLaw):
    shape_: Tensor

    def _to_reduced(self, z: Tensor) -> Tensor:
        reduced, outside = _reduced(z, self.shape_)
        return torch.where(outside, z.sign() * 1e300, reduced)

    def _from_reduced(self, reduced: Tensor) -> Tensor:
        return reduced * _expm1_over(self.shape_ * reduced)

    def limits(self) -> tuple[Tensor, Tensor]:
        end = self.loc - self.scale / torch.where(self.shape_ == 0, 1.0, self.shape_)
        lower = torch.where(self.shape_ > 0, end, -math.inf).clamp(min=self.domain.lower)
        return lower, torch.where(self.shape_ < 0, end, math.inf)

    def smallest(self) -> Tensor:
        return self.limits()[0]

    def largest(self) -> Tensor:
        return self.limits()[1]

    def tail_penalty(self) -> Tensor:
        return torch.zeros_like(self.shape_).masked_fill(self.shape_ >= 2, math.inf)

    def exp_moment(self, power: float) -> Tensor:
        return super().exp_moment(power).masked_fill((self.shape_ > 0) & (power > 0), math.inf)

    def _if_below(self, limit: float) -> Tensor:
        """The shape, with a harmless value where a moment that needs it below `limit` is infinite."""
        return torch.where(self.shape_ < limit, self.shape_, 0.0)

    def _infinite_past_their_limits(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return mean.masked_fill(self.shape_ >= 1, math.inf), variance.masked_fill(
            self.shape_ >= 0.5, math.inf
        )


class ExtremeValueLaw(_ExtremeLaw):
    def standard_cdf(self, z: Tensor) -> Tensor:
        return torch.exp(-torch.exp(-self._to_reduced(z).clamp(min=-700)))

    def standard_sf(self, z: Tensor) -> Tensor:
        return -torch.expm1(-torch.exp(-self._to_reduced(z).clamp(min=-700)))

    def standard_icdf(self, q: Tensor) -> Tensor:
        return self._from_reduced(-torch.log(-q.log()))

    def standard_isf(self, q: Tensor) -> Tensor:
        return self._from_reduced(-torch.log(-torch.log1p(-q)))

    def standard_moments(self) -> tuple[Tensor, Tensor]:
        shape = self._if_below(1)
        away = _away_from_zero(shape)
        slope = _near_zero_or(shape, _LOG_GAMMA_OVER_X, (1 - away).lgamma() / away)
        mean = slope * _expm1_over(shape * slope)
        shape = self._if_below(0.5)
        away = _away_from_zero(shape)
        spread = _near_zero_or(
            shape, _SPREAD_OVER_X_SQUARED, ((1 - 2 * away).lgamma() - 2 * (1 - away).lgamma()) / away**2
        )
        variance = torch.exp(2 * shape * slope) * spread * _expm1_over(shape**2 * spread)
        return self._infinite_past_their_limits(mean, variance)

    def standard_entropy(self) -> Tensor:
        return np.euler_gamma * (1 + self.shape_) + 1

    def standard_mode(self) -> Tensor:
        at_the_end = self.shape_ <= -1
        inside = self._from_reduced(-torch.log1p(torch.where(at_the_end, 0.0, self.shape_)))
        return torch.where(at_the_end, -1 / self.shape_.clamp(max=-1), inside)


@dataclass(frozen=True)
class GeneralisedExtremeValue(LocationScaleFamily):
    """Maxima, such as a year's highest flood, with a tail that is heavy (`shape` above 0) or ends (below 0).

    In `scipy.stats.genextreme`, `c` is −`shape`. At a shape of 0 it is `gumbel`. A target beyond the end of the
    support has an infinite loss, with a finite gradient that moves the end past it.
    """

    name = "generalised_extreme_value"
    outputs = (*LOC_AND_SCALE, _SHAPE)
    law_type = ExtremeValueLaw
    standard_variance = math.pi**2 / 6
    quirks = quirks_of("moving bounds", "tails need double")
    derivation = Derivation(
        suits="maxima whose upper tail may be heavy, or may end",
        distribution="t = loc + scale × (e^(ξg) − 1) / ξ, where g is standard Gumbel and ξ = shape",
        likelihood="exp(−(1 + ξ) g − e⁻ᵍ) / scale, with g = ln(1 + ξ (t − loc) / scale) / ξ",
        loss="(1 + ξ) g + e⁻ᵍ + ln scale",
        loss_name="extreme-value loss",
        constant="No term is constant.",
    )

    def loss(self, raw: Columns, target: Columns) -> Value:
        (loc, _, shape), (scale, log_scale, _) = raw, softplus_parts(raw[1])
        z = (target[0] - loc) / scale
        reduced, outside = _reduced(z, shape)
        return _or_impossible(
            (1 + shape) * reduced + exp(-at_least(reduced, -700.0)) + log_scale, outside, shape * z
        )

    formula = Family.formula

    def standard_tails(self, z: Value, *shapes: Value) -> Tails:
        reduced, outside = _reduced(z, *shapes)
        slopes = derived_gradient(reduced, [z, *shapes])
        upper, lower = (
            Tail(value, [-slope * own for own in slopes])
            for value, (slope,) in minimum_tails(-at_least(reduced, -700.0))
        )
        return Tails(
            *[choose(outside, *pair) for pair in zip(_certain(z > 0, 2), (lower, upper), strict=True)]
        )

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return torch.nn.functional.pad(Gumbel().guess(target, weight), (0, 1))  # its support has no end


_EXCESS = Interval(
    "numbers from 0 up", 0.0, reached=(0.0,), remedy="Keep the values above a threshold, less that threshold."
)


class ParetoLaw(_ExtremeLaw):
    domain = _EXCESS

    def standard_cdf(self, z: Tensor) -> Tensor:
        return -torch.expm1(-self._to_reduced(z))

    def standard_sf(self, z: Tensor) -> Tensor:
        return torch.exp(-self._to_reduced(z))

    def standard_icdf(self, q: Tensor) -> Tensor:
        return self._from_reduced(-torch.log1p(-q))

    def standard_isf(self, q: Tensor) -> Tensor:
        return self._from_reduced(-q.log())

    def standard_moments(self) -> tuple[Tensor, Tensor]:
        mean = 1 / (1 - self._if_below(1))
        return self._infinite_past_their_limits(mean, mean.square() / (1 - 2 * self._if_below(0.5)))

    def standard_entropy(self) -> Tensor:
        return 1 + self.shape_

    def standard_mode(self) -> Tensor:
        return torch.where(self.shape_ < -1, -1 / self.shape_.clamp(max=-1), 0.0)

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self.scale.log(), torch.ones_like(self.scale)


@dataclass(frozen=True)
class GeneralisedPareto(Family):
    """By how much values exceed a high threshold, with a tail that is heavy (`shape` above 0) or ends (below 0).

    In `scipy.stats.genpareto`, `c` is `shape` and `scale` is `scale`. A target beyond the end of the support has
    an infinite loss, with a finite gradient that moves the end past it.
    """

    name = "generalised_pareto"
    outputs = (Output("scale", "exp", "scale"), _SHAPE)
    support = _EXCESS
    quirks = quirks_of("moving bounds", "tails need double")
    derivation = Derivation(
        suits="excesses over a high threshold, such as large claims",
        distribution="t = scale × (e^(ξg) − 1) / ξ, where g is standard exponential and ξ = shape",
        likelihood="exp(−(1 + ξ) g) / scale, with g = ln(1 + ξ t / scale) / ξ",
        loss="(1 + ξ) g + ln scale",
        loss_name="generalised Pareto loss",
        constant="No term is constant.",
    )

    @property
    def mean_directions(self) -> Directions:
        return (1, 1)

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        # Written out, since bounding the rounding of a derived gradient would cost twice what this does.
        log_scale, shape = raw
        z = target[0] * exp(-log_scale)
        product, (reduced, outside) = shape * z, _reduced(z, shape)
        widen_if((product < -0.75) | (z > 1e3) | (absolute(shape) > 4) | (absolute(log_scale) > 30))
        by_z = z / where(outside, product - 1, 1 + product)
        small = absolute(product) < _NEAR_ZERO
        series = polynomial(where(small, product, 0.0), _LOG1P_OVER_X_SLOPE[: 9 if is_single(z) else None])
        by_shape = where(small, z * (z * series), (by_z - reduced) / where(small, 1.0, shape))
        return _or_impossible((1 + shape) * reduced + log_scale, outside, product), [
            where(outside, -shape * by_z, 1 - (1 + shape) * by_z),
            where(outside, by_z, reduced + (1 + shape) * by_shape),
        ]

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        reduced, outside = _reduced(x * exp(-raw[0]), raw[1])
        log_upper = -at_least(reduced, 1e-300)
        upper = Tail(log_upper, derived_gradient(log_upper, list(raw)))
        pairs = zip(_certain(outside, 2), (complement(upper), upper), strict=True)
        return Tails(*[choose(outside, *pair) for pair in pairs])

    def law(self, raw: Tensor) -> Law:
        scale, shape = self.parameters(raw).values()
        return ParetoLaw(torch.zeros_like(scale), scale, shape)

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return torch.nn.functional.pad((weight @ target).clamp(min=1e-12).log().reshape(1), (0, 1))
