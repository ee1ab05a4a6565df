"""The normal distribution, with a scale that the network predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.location_scale import LocationScaleFamily, LocationScaleLaw
from likelynet.families.core.values import at_least_single
from likelynet.families.laws.draws import standard_normal
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI
from likelynet.numerics.tails import Tails, normal_tails


def normal_cdf(z: Tensor) -> Tensor:
    # torch.special.ndtr goes through erf, and loses the lower tail.
    return 0.5 * torch.special.erfc(z * -math.sqrt(0.5))


class NormalLaw(LocationScaleLaw):
    def standard_cdf(self, z: Tensor) -> Tensor:
        return normal_cdf(z)

    def standard_icdf(self, q: Tensor) -> Tensor:
        return torch.special.ndtri(q)

    def standard_entropy(self) -> float:
        return 0.5 + HALF_LOG_TWO_PI

    def _divergence(self, other: Self) -> Tensor:
        ratio = self.scale / other.scale
        return 0.5 * (ratio.square() - 1 + other.standardised(self.loc).square()) - ratio.log()

    def standard_moments(self) -> tuple[float, float]:
        return 0.0, 1.0

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return torch.addcmul(self.loc, self.scale, standard_normal(self.scale, generator))

    def exp_moment(self, power: float) -> Tensor:
        return torch.exp(power * self.loc + 0.5 * (power * self.scale).square())

    def _crps(self, x: Tensor) -> Tensor:
        z = self.standardised(x)
        density = torch.exp(-0.5 * z.square() - HALF_LOG_TWO_PI)
        return self.scale * (z * torch.erf(z * math.sqrt(0.5)) + 2 * density - 1 / math.sqrt(math.pi))


@dataclass(frozen=True)
class Normal(LocationScaleFamily):
    """Real targets with symmetric noise whose size may differ from row to row.

    `loc` and `scale` are those of `scipy.stats.norm`.
    """

    name = "normal"
    is_symmetric = first_output_is_mean = True
    law_type = NormalLaw
    guess_is_best = True
    derivation = Derivation(
        suits="real numbers with symmetric noise of varying size",
        distribution="t ~ Normal(μ, σ), with μ = loc and σ = scale",
        likelihood="exp(−(t − μ)² / 2σ²) / (σ √(2π))",
        loss="½ ((t − μ) / σ)² + ln σ + ½ ln 2π",
        loss_name="Gaussian negative log-likelihood",
        constant="½ ln 2π is constant.",
    )

    def sample(self, raw: Tensor, generator: torch.Generator | None, trials: Tensor | None = None) -> Tensor:
        return self.law(at_least_single(raw)).sample(generator)  # nothing cancels, so double is not needed

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        return 0.5 * z * z + HALF_LOG_TWO_PI, z, ()

    def standard_tails(self, z: Value, *shapes: Value) -> Tails:
        return normal_tails(z)
