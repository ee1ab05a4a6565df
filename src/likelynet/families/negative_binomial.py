"""The negative binomial distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.beta import regularised_beta
from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import COUNT
from likelynet.families.gamma import GammaLaw
from likelynet.families.laws import Law
from likelynet.families.laws.draws import poisson_draws
from likelynet.families.laws.spectral import from_polar
from likelynet.families.poisson import log_mean_count
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.counts import factorial_remainder
from likelynet.numerics.elementary import absolute, at_least, exp, log, where, widen_if
from likelynet.numerics.special import SHARP, log_ratio, stirling, stirling_from_one


@dataclass(frozen=True, eq=False)
class NegativeBinomialLaw(Law):
    mean_: Tensor
    size: Tensor

    domain = COUNT
    has_characteristic = True

    def mode(self) -> Tensor:
        return (self.mean_ * (1 - 1 / self.size)).clamp(min=0).floor()

    def mean(self) -> Tensor:
        return self.mean_

    def variance(self) -> Tensor:
        return self.mean_ * (1 + self.mean_ / self.size)

    def characteristic(self, t: Tensor) -> Tensor:
        odds, fall = self.mean_ / self.size, 2 * (t / 2).sin().square()
        size = torch.exp(-0.5 * self.size * torch.log1p(2 * odds * (1 + odds) * fall))
        return from_polar(size, self.size * torch.atan(odds * t.sin() / (1 + odds * fall)))

    def distance(self, x: Tensor) -> Tensor:
        size_biased = NegativeBinomialLaw(self.mean_ * (1 + 1 / self.size), self.size + 1)
        return x * (2 * self.tail(x, False) - 1) - self.mean_ * (2 * size_biased.tail(x - 1, False) - 1)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        total = self.size + self.mean_
        return regularised_beta(self.size, x + 1, self.size / total, self.mean_ / total, upper)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return poisson_draws(GammaLaw(self.size, self.mean_ / self.size).sample(generator), generator)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts that vary more than Poisson's: the variance is `mean` + `mean`² / `size`.

    In `scipy.stats.nbinom`, `n` is `size` and `p` is `size / (size + mean)`.
    """

    name = "negative_binomial"
    outputs = (Output("mean", "exp"), Output("size", "exp"))
    support = COUNT
    log_mean_outputs = (0,)
    first_output_is_mean = True
    derivation = Derivation(
        suits="counts whose variance exceeds their mean",
        distribution="t ~ NegativeBinomial(μ, r), with μ = mean and r = size",
        likelihood="Γ(t + r) rʳ μᵗ / (Γ(r) t! (r + μ)ʳ⁺ᵗ)",
        loss="ln Γ(r) − ln Γ(t + r) + ln t! + r ln(1 + μ/r) + t ln(1 + r/μ)",
        loss_name="negative binomial loss",
        constant="ln t! does not depend on the outputs.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        (log_mean, log_size), (count,) = raw, target
        mean, size = exp(log_mean), exp(log_size)
        expected, observed = size + mean, size + count
        share = size / expected
        by_mean = (mean - count) * share
        widen_if(
            (mean * share > SHARP)
            | (absolute(by_mean) > 2 * SHARP)
            | (absolute(log_mean) > 16)
            | (log_size > 18)
        )
        of_size = log_ratio(expected, observed, log(observed), mean - count)
        positive = at_least(count, 1.0)
        of_count = log_ratio(positive, mean * (observed / expected), log_mean - of_size, -by_mean)
        size_remainder, size_slope = stirling(size, log_size)
        sum_remainder, sum_slope = stirling_from_one(at_least(observed, 1.0))
        log_observed = log(observed)
        rest = (count + 0.5) * of_count + 0.5 * (log_mean - of_size + log_observed - log_size)
        rest = where(count > 0, rest + size_remainder - sum_remainder, 0.0) + factorial_remainder(count)
        rest_slope = where(count > 0, size_slope - (sum_slope * size + 0.5 * count) / observed, 0.0)
        return size * of_size + rest, [by_mean, size * of_size - by_mean + rest_slope]

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        return self._with_more_spread(raw, variance, -1)

    def law(self, raw: Tensor) -> Law:
        return NegativeBinomialLaw(*raw.exp().unbind(-1))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean, variance = weighted_moments(target, weight)
        size = (mean.square() + 1e-12) / (variance - mean).clamp(min=0.05 * mean + 1e-12)
        return torch.stack([log_mean_count(target, weight), size.log()])
