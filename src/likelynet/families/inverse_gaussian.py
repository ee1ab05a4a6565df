"""The inverse Gaussian distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import POSITIVE
from likelynet.families.laws import Law
from likelynet.families.normal import normal_cdf
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, absolute, exp, log, widen_if
from likelynet.numerics.special import SHARP


@dataclass(frozen=True, eq=False)
class InverseGaussianLaw(Law):
    mean_: Tensor
    shape_: Tensor

    domain = POSITIVE

    def mode(self) -> Tensor:
        skew = 1.5 * self.mean_ / self.shape_
        return self.mean_ / ((1 + skew.square()).sqrt() + skew)

    def _divergence(self, other: Self) -> Tensor:
        ratio = other.shape_ / self.shape_
        return 0.5 * (
            ratio - 1 - ratio.log() + other.shape_ / self.mean_ * (self.mean_ / other.mean_ - 1).square()
        )

    def mean(self) -> Tensor:
        return self.mean_

    def variance(self) -> Tensor:
        return self.mean_**3 / self.shape_

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        root = (self.shape_ / x).sqrt()
        near, far = root * (x / self.mean_ - 1), root * (x / self.mean_ + 1)
        # exp(2 shape / mean) Φ(−far), without the exponential that overflows.
        reflected = 0.5 * torch.exp(-0.5 * near.square()) * torch.special.erfcx(far * math.sqrt(0.5))
        return (normal_cdf(-near) - reflected if upper else normal_cdf(near) + reflected).clamp(0, 1)

    def _at_score(self, near: Tensor) -> Tensor:
        return self.mean_ * torch.exp(2 * torch.asinh(0.5 * near * (self.mean_ / self.shape_).sqrt()))

    def sample(self, generator: torch.Generator | None) -> Tensor:
        # Michael, Schucany and Haas (1976): one of the two roots for a normal draw.
        root = self._at_score(-torch.special.ndtri(self.uniform(generator)).abs())
        keep = self.uniform(generator) * (self.mean_ + root) <= self.mean_
        return torch.where(keep, root, self.mean_ * (self.mean_ / root))


@dataclass(frozen=True)
class InverseGaussian(Family):
    """Positive amounts with a sharp rise and a long tail, such as first-passage times.

    In `scipy.stats.invgauss`, `mu` is `mean / shape` and `scale` is `shape`.
    """

    name = "inverse_gaussian"
    outputs = (Output("mean", "exp", "scale"), Output("shape", "exp", "scale"))
    support = POSITIVE
    derivation = Derivation(
        suits="positive amounts with a sharp rise and a long tail",
        distribution="t ~ InverseGaussian(μ, λ), with μ = mean and λ = shape",
        likelihood="√(λ / 2πt³) exp(−λ (t − μ)² / 2μ²t)",
        loss="λ (t − μ)² / 2μ²t − ½ ln λ + ½ ln 2πt³",
        loss_name="inverse Gaussian loss",
        constant="½ ln 2πt³ does not depend on the outputs.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        log_mean, log_shape = raw
        (t,) = target
        inverse_mean, shape = exp(-log_mean), exp(log_shape)
        excess, sharpness, log_t = t * inverse_mean - 1, shape * inverse_mean, log(t)
        widen_if((sharpness > 2 * SHARP) | (absolute(log_t) + absolute(log_shape) > 16))
        deviance = 0.5 * (shape * excess) * (excess / t)
        return deviance + 1.5 * log_t - 0.5 * log_shape + HALF_LOG_TWO_PI, [
            -sharpness * excess,
            deviance - 0.5,
        ]

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        return self._with_more_spread(raw, variance / raw[..., 0].exp(), -1)

    def law(self, raw: Tensor) -> Law:
        return InverseGaussianLaw(*raw.exp().unbind(-1))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean = weight @ target
        return torch.stack([mean.log(), -(weight @ (1 / target) - 1 / mean).clamp(min=1e-12 / mean).log()])
