"""The Laplace distribution, whose loss is the absolute error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.location_scale import LocationScaleFamily, LocationScaleLaw
from likelynet.families.core.quirks import quirks_of
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import absolute, where
from likelynet.numerics.tails import Tails, symmetric_tails


class LaplaceLaw(LocationScaleLaw):
    def standard_cdf(self, z: Tensor) -> Tensor:
        far = 0.5 * torch.where(z > 0, -z, z).exp()
        return torch.where(z > 0, 1 - far, far)

    def standard_icdf(self, q: Tensor) -> Tensor:
        return torch.where(q < 0.5, (2 * q).log(), -(2 - 2 * q).log())

    def standard_entropy(self) -> float:
        return 1 + math.log(2)

    def _divergence(self, other: Self) -> Tensor:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc).abs()
        return ratio * torch.exp(-distance / self.scale) + distance / other.scale - ratio.log() - 1

    def standard_moments(self) -> tuple[float, float]:
        return 0.0, 2.0

    def exp_moment(self, power: float) -> Tensor:
        return torch.exp(power * self.loc) / (1 - (power * self.scale).square()).clamp(min=0)

    def _crps(self, x: Tensor) -> Tensor:
        distance = self.standardised(x).abs()
        return self.scale * (distance + (-distance).exp() - 0.75)


@dataclass(frozen=True)
class Laplace(LocationScaleFamily):
    """Real targets with a sharp peak and some outliers. `loc` is the median.

    `loc` and `scale` are those of `scipy.stats.laplace`.
    """

    name = "laplace"
    is_symmetric = first_output_is_mean = True
    law_type = LaplaceLaw
    standard_variance = 2.0
    largest_log_scale = 0.45
    quirks = quirks_of("kink")
    derivation = Derivation(
        suits="real numbers with a sharp peak and some outliers",
        distribution="t ~ Laplace(μ, b), with μ = loc and b = scale",
        likelihood="exp(−|t − μ| / b) / 2b",
        loss="|t − μ| / b + ln b + ln 2",
        loss_name="scaled absolute error",
        constant="ln 2 is constant.",
    )

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        return absolute(z) + math.log(2), where(z > 0, 1.0, where(z < 0, -1.0, 0.0)), ()

    def standard_tails(self, z: Value, *shapes: Value) -> Tails:
        return symmetric_tails(z, where(z > 0, -z, z) - math.log(2), 1.0)
