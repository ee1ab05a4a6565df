"""Student's t distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.location_scale import LOC_AND_SCALE, LocationScaleFamily, LocationScaleLaw
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.values import at_least_single
from likelynet.families.laws import special
from likelynet.families.laws.draws import gamma_draws, standard_normal
from likelynet.numerics.approximation import on_unit_interval
from likelynet.numerics.beta_tails import beta_tail
from likelynet.numerics.columns import Value
from likelynet.numerics.derivatives import derived_gradient
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, constant_like, exp, log, log1p, where
from likelynet.numerics.special import sigmoids, softpluses, stirling_from_one
from likelynet.numerics.tails import Tail, Tails, both_tails, symmetric_tails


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


def _far_tail(z: Value, df: Value) -> Value:
    """ln P(T > |z|)."""
    log_df = log(df)
    distance = where(z > 0, z, -z) + 1e-150  # so that 0 has a logarithm, and keeps its slope
    tail, is_upper = beta_tail(
        log_df - math.log(2), constant_like(z, -math.log(2)), log_df - 2 * log(distance)
    )
    return both_tails(Tail(tail, []), is_upper).lower.log - math.log(2)


def _cdf(df: Tensor, z: Tensor) -> Tensor:
    far = _far_tail(z.unsqueeze(-1), df.unsqueeze(-1)).exp().squeeze(-1)
    return torch.where(z > 0, 1 - far, far)


@dataclass(frozen=True, eq=False)
class StudentTLaw(LocationScaleLaw):
    df: Tensor

    def standard_cdf(self, z: Tensor) -> Tensor:
        return special("stdtr", self.df, z, twin=_cdf)

    def standard_icdf(self, q: Tensor) -> Tensor:
        return special("stdtrit", self.df, q)

    def standard_entropy(self) -> Tensor:
        half = self.df / 2
        # ψ(h + ½) − ψ(h), from Stirling's remainders, which do not cancel for a large h.
        slopes = stirling_from_one(half + 0.5)[1] - (1 + 0.5 / half) * stirling_from_one(half)[1]
        return (half + 0.5) * torch.log1p(0.5 / half) + 0.25 / half + slopes + _normaliser(1 / half)

    def standard_moments(self) -> tuple[float, Tensor]:
        return 0.0, self.df / (self.df - 2)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        half = self.df / 2
        z = (half / gamma_draws(half, generator)).sqrt() * standard_normal(half, generator)
        return torch.addcmul(self.loc, self.scale, z)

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
    is_symmetric = first_output_is_mean = True
    quirks = quirks_of("tails need double")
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

    def sample(self, raw: Tensor, generator: torch.Generator | None, trials: Tensor | None = None) -> Tensor:
        return self.law(at_least_single(raw)).sample(generator)

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        df = 2 + softpluses(shapes[0])[0]
        inverse = 1 / df
        spread = log1p(z * z * inverse)
        slope = z * ((df + 1) / (df + z * z))
        by_df = 0.5 * (spread - z * slope * inverse) + _normaliser_slope(2 * inverse)
        return 0.5 * (df + 1) * spread + _normaliser(2 * inverse), slope, [by_df * sigmoids(shapes[0])[0]]

    def standard_tails(self, z: Value, *shapes: Value) -> Tails:
        log_far = _far_tail(z, 2 + softpluses(shapes[0])[0])
        far = Tail(log_far, derived_gradient(log_far, shapes))
        by_z = symmetric_tails(z, log_far, exp(-self.standard(z, *shapes)[0] - log_far))
        pairs = zip(by_z, both_tails(far, z > 0), strict=True)
        return Tails(*[Tail(own.log, [*own.slopes, *by_shape.slopes]) for own, by_shape in pairs])
