"""The von Mises distribution of angles."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Predictor
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import REAL, Interval
from likelynet.families.laws import Law, MixtureLaw
from likelynet.numerics.approximation import on_unit_interval
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import (
    absolute,
    exp,
    expm1,
    log,
    polynomial,
    sin_cos,
    sqrt,
    where,
    widen_if,
)
from likelynet.numerics.special import SHARP

_TURN = 2 * math.pi
_PIVOT = 6.0  # the concentration that the middle of the unit interval stands for


@on_unit_interval
def _log_normaliser(u: Tensor) -> Tensor:
    """ln(2π I₀(κ) exp(−κ) / √u), of u = 6 / (6 + κ)."""
    # For large κ the slope of i0e is a difference that cancels, and the asymptotic series takes over.
    is_sharp = u < 1e-3
    broad, sharp = u.clamp(min=1e-3), u.clamp(max=1e-3)
    inverse = sharp / (_PIVOT - _PIVOT * sharp)
    series = inverse * polynomial(inverse, (1 / 8, 1 / 16, 25 / 384, 13 / 128))
    return torch.where(
        is_sharp,
        series + 0.5 * (math.log(_TURN / _PIVOT) - torch.log1p(-sharp)),
        torch.log(_TURN * torch.special.i0e(_PIVOT / broad - _PIVOT)) - 0.5 * broad.log(),
    )


def circular_variance(concentration: Tensor) -> Tensor:
    """1 − I₁(κ) / I₀(κ). For large κ the ratio rounds to 1, and its asymptotic series takes over."""
    inverse = 1 / concentration.clamp(min=100)
    series = inverse * polynomial(inverse, (1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32, 1073 / 1024, 103 / 32))
    return torch.where(
        concentration > 100, series, 1 - torch.special.i1e(concentration) / torch.special.i0e(concentration)
    )


@on_unit_interval
def _scaled_circular_variance(u: Tensor) -> Tensor:
    return circular_variance(_PIVOT / u - _PIVOT) / u


def _wrapped(angle: Tensor) -> Tensor:
    return angle - _TURN * (angle / _TURN).round()


@dataclass(frozen=True, eq=False)
class VonMisesLaw(Law):
    """The circle is cut open opposite `centre`, so quantiles run from centre − π to centre + π."""

    loc: Tensor
    concentration: Tensor
    centre: Tensor

    domain = REAL

    def mean(self) -> Tensor:
        return self.loc

    def variance(self) -> Tensor:
        return circular_variance(self.concentration)

    def mode(self) -> Tensor:
        return self.loc

    def _mean_loss(self, other: Self) -> Tensor:
        offset = (1 - self.variance()) * 2 * ((self.loc - other.loc) / 2).sin().square()
        normaliser = torch.log(_TURN * torch.special.i0e(other.concentration))
        return other.concentration * (self.variance() + offset) + normaliser

    def entropy(self) -> Tensor:
        return self._mean_loss(self)

    def _divergence(self, other: Self) -> Tensor:
        return self._mean_loss(other) - self.entropy()

    def _beyond(self, angle: Tensor) -> Tensor:
        """The probability of the arc from `angle` up to π, measured from the mode."""
        start, kappa = angle.abs().unsqueeze(-1), self.concentration.unsqueeze(-1)
        # Integrate only until the density has fallen by e⁻³⁶.
        end = 2 * ((start / 2).sin().square() + 18 / kappa).clamp(max=1).sqrt().asin().detach()
        nodes, weights = (angle.new_tensor(part) for part in np.polynomial.legendre.leggauss(32))
        density = torch.exp(-2 * kappa * ((start + (end - start) * (nodes + 1) / 2) / 2).sin().square())
        arc = (
            (density * (end - start).clamp(min=0) / 2)
            @ weights
            / (_TURN * torch.special.i0e(self.concentration))
        )
        return torch.where(angle < 0, 1 - arc, arc)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        sign = 1 if upper else -1
        mode = sign * _wrapped(self.loc - self.centre)
        point, cut = sign * _wrapped(x - self.centre) - mode, math.pi - mode
        turns = (cut / _TURN).round() - (point / _TURN).round()
        return (self._beyond(_wrapped(point)) - self._beyond(_wrapped(cut)) + turns).clamp(0, 1)

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self.centre + _wrapped(self.loc - self.centre), (self.concentration + 0.3).rsqrt()

    def limits(self) -> tuple[Tensor, Tensor]:
        return self.centre - math.pi * (1 - 1e-15), self.centre + math.pi * (1 - 1e-15)

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        return super().quantile(q, upper).clamp(self.centre - math.pi, self.centre + math.pi)

    def _crps(self, x: Tensor) -> Tensor:
        return super()._crps(self.centre + _wrapped(x - self.centre))

    def sample(self, generator: torch.Generator | None) -> Tensor:
        # Rejection from a wrapped Cauchy distribution (Best and Fisher, 1979), in terms that do not cancel.
        kappa = self.concentration.expand(self.shape).nan_to_num(1.0).clamp(1e-300, 1e300)
        root = torch.hypot(kappa, kappa.new_tensor(0.5))
        excess = 0.5 + 0.25 / (root + kappa)  # κ (r − 1), in their notation
        narrowing = (excess / (excess + 2 * kappa)).sqrt()
        draws, pending = torch.zeros_like(kappa), torch.ones_like(kappa, dtype=torch.bool)
        while pending.any():
            angle = 2 * torch.atan(narrowing * torch.tan(math.pi * (self.uniform(generator) - 0.5)))
            c = excess + 2 * kappa * (angle / 2).sin().square()
            draws = torch.where(pending, angle, draws)
            pending &= self.uniform(generator) > c * torch.exp(1 - c)
        return _wrapped(self.loc + draws)

    def mixed(self, axis: int, weights: Tensor | None = None) -> MixtureLaw:
        mixture = super().mixed(axis, weights)
        members = cast(VonMisesLaw, mixture.components)
        resultant = mixture.average(torch.polar(1 - members.variance(), members.loc))
        members = dataclasses.replace(members, centre=resultant.angle().unsqueeze(-1).expand_as(members.loc))
        return _VonMisesMixture(members, mixture.weights)


@dataclass(frozen=True, eq=False)
class _VonMisesMixture(MixtureLaw):
    components: VonMisesLaw

    def mean(self) -> Tensor:
        return self.components.centre[..., 0]

    def mixed(self, axis: int, weights: Tensor | None = None) -> MixtureLaw:
        # One flat mixture, so that every component's circle is cut at the same angle.
        flat = super().mixed(axis, weights).flattened()
        return flat.components.mixed(len(flat.shape), flat.weights)

    def limits(self) -> tuple[Tensor, Tensor]:
        low, high = self.components.limits()
        return low[..., 0], high[..., 0]

    def variance_parts(self) -> tuple[Tensor, Tensor]:
        within = self.components.variance()
        between = 2 * (1 - within) * ((self.components.loc - self.components.centre) / 2).sin().square()
        return self.average(within), self.average(between)

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        return super().quantile(q, upper).clamp(self.mean() - math.pi, self.mean() + math.pi)

    def _crps(self, x: Tensor) -> Tensor:
        return Law._crps(self, self.mean() + _wrapped(x - self.mean()))


@dataclass(frozen=True)
class VonMises(Family):
    """Angles in radians. `loc` and `concentration` are the `loc` and `kappa` of `scipy.stats.vonmises`.

    The two raw outputs are a vector, so a network never meets the jump from π to −π: its direction is `loc`
    and the sinh of its length is `concentration`. `mean` and `variance` are the circular ones.
    """

    name = "von_mises"
    outputs = (Output("x", "identity"), Output("y", "identity"))
    activation = "direction of (x, y) → loc, sinh of its length → concentration"
    support = Interval(
        "angles in radians, from −2π to 2π",
        -6.2832,
        6.2832,
        closed=True,
        remedy="Convert degrees to radians, and take whole turns off.",
    )
    quirks = quirks_of("circular")
    derivation = Derivation(
        suits="angles, directions and times of day",
        distribution="t ~ VonMises(μ, κ), with μ = loc and κ = concentration",
        likelihood="exp(κ cos(t − μ)) / (2π I₀(κ))",
        loss="−κ cos(t − μ) + ln I₀(κ) + ln 2π",
        loss_name="von Mises loss",
        constant="ln 2π is constant.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        x, y = raw
        x = where(absolute(x) + absolute(y) < 1e-12, x + 2e-12, x)  # the zero vector has no direction
        length = sqrt(x * x + y * y)
        inverse = 1 / length
        x, y = x * inverse, y * inverse
        shrink = 1 / exp(length)
        concentration = 0.5 * expm1(length) * (1 + shrink)
        widen_if(concentration > SHARP)
        sine, cosine = sin_cos(target[0])
        along, across = x * cosine + y * sine, x * sine - y * cosine
        gap = where(along > 0, across * across / (1 + absolute(along)), 1 - along)
        u = _PIVOT / (_PIVOT + concentration)
        outward = (concentration + shrink) * (gap - u * _scaled_circular_variance(u))
        sideways = concentration * inverse * across
        loss = concentration * gap + _log_normaliser(u) + 0.5 * log(u)
        return loss, [outward * x + sideways * y, outward * y - sideways * x]

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return {"loc": torch.atan2(raw[..., 1], raw[..., 0]), "concentration": raw.norm(dim=-1).sinh()}

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        loc, concentration = self._in_order(values, ["loc", "concentration"])
        length = torch.where(concentration >= 0, concentration.asinh(), math.nan)
        return torch.stack([length * loc.cos(), length * loc.sin()], -1)

    def law(self, raw: Tensor) -> Law:
        loc, concentration = self.parameters(raw).values()
        return VonMisesLaw(loc, concentration, loc)

    @property
    def predictors(self) -> list[Predictor]:
        return [predictor._replace(part=0) for predictor in super().predictors]

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        x, y = weight @ target.cos(), weight @ target.sin()
        length = torch.hypot(x, y).clamp(max=1 - 1e-9)
        return self.to_raw(loc=torch.atan2(y, x), concentration=length * (2 - length**2) / (1 - length**2))
