"""Successes out of trials whose probability itself varies."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.beta import Beta, BetaLaw, BetaParameters
from likelynet.families.binomial import BinomialLaw, TrialsLaw, binomial_loss, pooled_logit, success_residual
from likelynet.families.core.family import Derivation
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import TRIALS
from likelynet.families.laws import Law, SteppedLaw
from likelynet.families.laws.rows import by_rows
from likelynet.families.laws.sums import sum_of_terms
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import absolute, log, widen_if
from likelynet.numerics.special import SHARP, log_ratio


@dataclass(frozen=True, eq=False)
class BetaBinomialLaw(TrialsLaw, SteppedLaw):
    probability: BetaLaw

    def mean(self) -> Tensor:
        return self.trials * self.probability.mean()

    def variance(self) -> Tensor:
        return (
            self.trials
            * self.probability.variance()
            * (self.probability.alpha + self.probability.beta + self.trials)
        )

    def log_term(self, k: Tensor) -> Tensor:
        alpha, beta, n = self.probability.alpha, self.probability.beta, self.trials
        return _log_multiset(alpha, k) + _log_multiset(beta, n - k) - _log_multiset(alpha + beta, n)

    def ratio(self, k: Tensor) -> Tensor:
        alpha, beta, failures = self.probability.alpha, self.probability.beta, self.trials - k
        return failures * (k + alpha) / ((k + 1) * ((failures - 1).clamp(min=0) + beta))

    def _summed_tail(self, x: Tensor, upper: bool) -> Tensor:
        # Sum the side that lacks the mean, so that the terms peak only at its ends.
        x = torch.minimum(x, self.trials - 1).clamp(min=0)
        above = x >= self.mean()
        side = sum_of_terms(self.log_term, torch.where(above, x + 1, 0.0), torch.where(above, self.trials, x))
        return torch.where(above == upper, side, 1 - side).clamp(0, 1)

    def _tail_below_trials(self, x: Tensor, upper: bool) -> Tensor:
        method = functools.partial(BetaBinomialLaw._summed_tail, upper=upper)
        return by_rows("the beta-binomial CDF", method, self, x, chunk=4096)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return BinomialLaw(self.trials, self.probability.expanded(self.shape).logit_draws(generator)).sample(
            generator
        )


def _log_multiset(shape: Tensor, k: Tensor) -> Tensor:
    """ln(Γ(shape + k) / (Γ(shape) k!)), without the cancellation of a huge shape."""
    large = shape.clamp(min=1e6)
    by_stirling = (
        (large + k - 0.5) * torch.log1p(k / large) + k * (large.log() - 1) - k / (12 * large * (large + k))
    )
    return torch.where(shape > 1e6, by_stirling, (shape + k).lgamma() - shape.lgamma()) - (k + 1).lgamma()


@dataclass(frozen=True)
class BetaBinomial(Beta):
    """Successes out of trials, given as (..., 2), that vary more than the binomial allows.

    The parameters are those of `beta`; `alpha` and `beta` are the `a` and `b` of `scipy.stats.betabinom`.
    """

    name = "beta_binomial"
    support = TRIALS  # type: ignore[assignment]
    has_log_tails = first_output_is_mean = False
    quirks = quirks_of("slow tails")
    derivation = Derivation(
        suits="successes out of trials, with more spread than the binomial",
        distribution="t ~ Binomial(n, p), where p ~ Beta(α, β), α = mean × precision, β = (1 − mean) × precision",
        likelihood="C(n, t) B(t + α, n − t + β) / B(α, β)",
        loss="ln B(α, β) − ln B(t + α, n − t + β) − ln C(n, t)",
        loss_name="beta-binomial loss",
        constant="ln C(n, t) does not depend on the outputs.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        # Bayes' rule at the posterior mean: likelihood × prior / posterior, each as a deviance.
        prior = BetaParameters.from_raw(*raw)
        successes, trials = target
        alpha, beta = prior.mean * prior.precision, prior.rest * prior.precision
        precision = prior.precision + trials
        inverse = 1 / precision
        mean, rest = (alpha + successes) * inverse, (beta + (trials - successes)) * inverse
        shift = success_residual(target, prior.mean, prior.rest) * inverse
        over_mean = log_ratio(mean, prior.mean, prior.log_mean, shift)
        over_rest = log_ratio(rest, prior.rest, prior.log_rest, -shift)
        log_precision = log(precision)
        posterior = BetaParameters(
            mean, rest, precision, prior.log_mean + over_mean, prior.log_rest + over_rest, log_precision
        )
        kept = prior.precision * inverse
        sharpness = trials * kept * (prior.mean * prior.rest + absolute(shift))
        widen_if((sharpness > SHARP) | (absolute(raw[0]) + absolute(raw[1]) > 10))
        before, alpha_slope, beta_slope, precision_slope = prior.remainders()
        after, *slopes = posterior.remainders()
        loss = binomial_loss(
            target, mean, rest, posterior.log_mean, posterior.log_rest, prior.precision * shift
        )
        loss = loss - (alpha * over_mean + beta * over_rest) + (before - after)
        shared = (slopes[2] - 0.5) * kept - (precision_slope - 0.5)
        by_alpha = alpha_slope - 0.5 - alpha * over_mean - (slopes[0] - 0.5) * (alpha / (alpha + successes))
        by_beta = (
            beta_slope - 0.5 - beta * over_rest - (slopes[1] - 0.5) * (beta / (beta + (trials - successes)))
        )
        return (
            loss + 0.5 * (over_mean + over_rest + log_precision - prior.log_precision),
            [prior.rest * by_alpha - prior.mean * by_beta, by_alpha + by_beta + shared],
        )

    def law(self, raw: Tensor) -> Law:
        return BetaBinomialLaw(raw.new_ones(()), BetaLaw(*self._shapes(raw)))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return target.new_tensor([pooled_logit(target, weight), 3.0])
