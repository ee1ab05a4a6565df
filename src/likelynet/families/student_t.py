"""Student's t distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.location_scale import LOC_AND_SCALE, LocationScaleFamily, LocationScaleLaw
from likelynet.families.core.outputs import Output
from likelynet.families.laws import special
from likelynet.families.laws.draws import log_gamma_draws, standard_normal
from likelynet.numerics.approximation import on_unit_interval
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, log1p
from likelynet.numerics.special import sigmoids, softpluses, stirling_from_one


@on_unit_interval
def _normaliser(u: Tensor) -> Tensor:
    """ln Γ(ν/2) − ln Γ((ν + 1)/2) + ½ ln νπ, of u = 2/ν."""
    half = 1 / u
    remainders = stirling_from_one(half)[0] - stirling_from_one(half + 0.5)[0]
    return HALF_LOG_TWO_PI + 0.5 - half * torch.log1p(0.5 * u) + remainders


@on_unit_interval
def _normaliser_slope(u: Tensor) -> Tensor:
    """The slope of `_normaliser` against ν."""
    half = 1 / u
    slopes = stirling_from_one(half)[1] * u - stirling_from_one(half + 0.5)[1] / (half + 0.5)
    return 0.5 * (slopes + 0.5 / (half + 0.5) - torch.log1p(0.5 * u))


@dataclass(frozen=True, eq=False)
class StudentTLaw(LocationScaleLaw):
    df: Tensor

    def standard_cdf(self, z: Tensor) -> Tensor:
        return special("stdtr", self.df, z)

    def standard_icdf(self, q: Tensor) -> Tensor:
        return special("stdtrit", self.df, q)

    def standard_moments(self) -> tuple[float, Tensor]:
        return 0.0, self.df / (self.df - 2)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        half = (self.df / 2).expand(self.shape)
        spread = torch.exp(0.5 * (half.log() - log_gamma_draws(half, generator)))
        return self.loc + self.scale * spread * standard_normal(self.shape, self.loc, generator)

    def exp_moment(self, power: float) -> Tensor:
        return self.mean() * 0 + math.inf

    def _crps(self, x: Tensor) -> Tensor:
        # Jordan, Krüger and Lerch (2019), Journal of Statistical Software 90(12).
        z, df, half = self.standardised(x), self.df, torch.full_like(self.df, 0.5)
        peak = torch.exp(-_normaliser(2 / df))
        spread = peak * df / (df - 1) * 2
        ratio = special("poch", df / 2, half) / special("poch", df - 0.5, half)
        falloff = torch.exp(-0.5 * (df - 1) * torch.log1p(z.square() / df))
        return self.scale * (z * (2 * self.standard_cdf(z) - 1) + spread * (falloff - ratio))


@dataclass(frozen=True)
class StudentT(LocationScaleFamily):
    """Real targets with outliers. `df` stays above 2, so the variance is finite.

    `df`, `loc` and `scale` are those of `scipy.stats.t`.
    """

    name = "student_t"
    is_symmetric = True
    outputs = (*LOC_AND_SCALE, Output("df", "2 + softplus"))
    law_type = StudentTLaw
    shape_guess = (math.log(math.expm1(3.0)),)
    derivation = Derivation(
        suits="real numbers with outliers",
        distribution="t = loc + scale × z, where z ~ Student's t with ν = df degrees of freedom",
        likelihood="Γ((ν + 1)/2) (1 + z²/ν)^(−(ν + 1)/2) / (Γ(ν/2) √(νπ) scale)",
        loss="½ (ν + 1) ln(1 + z²/ν) + ln scale + ln Γ(ν/2) − ln Γ((ν + 1)/2) + ½ ln νπ",
        loss_name="Student-t loss",
        constant="½ ln π is constant.",
    )

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        df = 2 + softpluses(shapes[0])[0]
        inverse = 1 / df
        spread = log1p(z * z * inverse)
        slope = z * ((df + 1) / (df + z * z))
        by_df = 0.5 * (spread - z * slope * inverse) + _normaliser_slope(2 * inverse)
        return 0.5 * (df + 1) * spread + _normaliser(2 * inverse), slope, [by_df * sigmoids(shapes[0])[0]]
