"""The Gumbel distribution of maxima."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.location_scale import LocationScaleFamily, LocationScaleLaw
from likelynet.families.laws import special
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import expm1, widen_if
from likelynet.numerics.tails import Tail, Tails, minimum_tails


class GumbelLaw(LocationScaleLaw):
    def standard_cdf(self, z: Tensor) -> Tensor:
        return torch.exp(-torch.exp(-z))

    def standard_sf(self, z: Tensor) -> Tensor:
        return -torch.expm1(-torch.exp(-z))

    def standard_icdf(self, q: Tensor) -> Tensor:
        return -torch.log(-q.log())

    def standard_isf(self, q: Tensor) -> Tensor:
        return -torch.log(-torch.log1p(-q))

    def standard_entropy(self) -> float:
        return 1 + np.euler_gamma

    def _divergence(self, other: Self) -> Tensor:
        ratio, gap = self.scale / other.scale, other.standardised(self.loc)
        return np.euler_gamma * (ratio - 1) + gap + torch.expm1((1 + ratio).lgamma() - gap) - ratio.log()

    def standard_moments(self) -> tuple[float, float]:
        return np.euler_gamma, math.pi**2 / 6

    def exp_moment(self, power: float) -> Tensor:
        return torch.exp(power * self.loc + (1 - power * self.scale).clamp(min=0).lgamma())

    def _crps(self, x: Tensor) -> Tensor:
        z = self.standardised(x)
        integral = torch.where(z > 40, z - np.euler_gamma, special("exp1", torch.exp(-z)))
        return self.scale * (2 * integral - z + np.euler_gamma - math.log(2))


@dataclass(frozen=True)
class Gumbel(LocationScaleFamily):
    """Maxima, such as a year's highest water level: real targets with a long upper tail.

    `loc` and `scale` are those of `scipy.stats.gumbel_r`.
    """

    name = "gumbel"
    law_type = GumbelLaw
    standard_variance = math.pi**2 / 6
    derivation = Derivation(
        suits="maxima, and other real numbers with a long upper tail",
        distribution="t = loc + scale × z, where z is standard Gumbel",
        likelihood="exp(−z − e⁻ᶻ) / scale",
        loss="z + e⁻ᶻ + ln scale",
        loss_name="Gumbel loss",
        constant="No term is constant.",
    )

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        widen_if(z < -24)  # the exponential magnifies the rounding of z
        return z + expm1(-z) + 1, -expm1(-z), ()

    def standard_tails(self, z: Value, *shapes: Value) -> Tails:
        widen_if(z < -24)
        lower, upper = minimum_tails(-z)
        return Tails(*[Tail(log, [-slope]) for log, (slope,) in (upper, lower)])

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        # One very low target makes the loss overflow unless the scale covers it.
        raw = super().guess(target, weight)
        scale = self.outputs[1]
        raw[1] = scale.to_raw(torch.maximum(scale.activate(raw[1]), (raw[0] - target.min()) / 10))
        return raw
