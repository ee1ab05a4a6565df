"""Successes out of a known number of trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.bernoulli import UNSEEN, BernoulliLaw
from likelynet.families.beta import regularised_beta
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import COUNT, TRIALS
from likelynet.families.laws import Law
from likelynet.families.laws.spectral import from_polar
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.counts import factorial_remainder
from likelynet.numerics.elementary import at_least, log, where, widen_if
from likelynet.numerics.special import SHARP, log_ratio, sigmoids, softpluses


def binomial_loss(target: Columns, p: Value, q: Value, log_p: Value, log_q: Value, residual: Value) -> Value:
    """The loss for a probability p = 1 − q, where `residual` is successes − trials × p."""
    successes, trials = target
    failures = trials - successes
    y, f, n = at_least(successes, 1.0), at_least(failures, 1.0), at_least(trials, 1.0)
    log_n = log(n)
    of_successes = log_ratio(y, n * p, log_n + log_p, residual)
    of_failures = log_ratio(f, n * q, log_n + log_q, -residual)
    remainders = factorial_remainder(successes) + factorial_remainder(failures) - factorial_remainder(trials)
    mixed = (successes > 0) & (failures > 0)
    rest = where(mixed, remainders + 0.5 * log(y * (f / n)), 0.0)
    return successes * of_successes + failures * of_failures + rest


def success_residual(target: Columns, p: Value, q: Value) -> Value:
    """successes − trials × p, from whichever of p and q = 1 − p is the more precise."""
    successes, trials = target
    return where(p < 0.5, successes - trials * p, trials * q - (trials - successes))


def pooled_logit(target: Tensor, weight: Tensor) -> Tensor:
    successes, trials = weight @ target
    return (successes / trials).nan_to_num(0.5).clamp(UNSEEN**2, 1 - UNSEEN**2).logit()


@dataclass(frozen=True, eq=False)
class TrialsLaw(Law):
    """A law of successes, which is for one trial until `with_trials` says otherwise."""

    trials: Tensor

    domain = COUNT

    def largest(self) -> Tensor:
        return self.trials.expand(self.shape)

    def outcomes(self) -> Tensor:
        """Up to the most trials of any row. Those beyond a row's own have no probability."""
        most = int(self.trials.max()) if self.trials.numel() else 0
        return torch.arange(most + 1, dtype=self.trials.dtype, device=self.trials.device)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return torch.where(x >= self.trials, float(not upper), self._tail_below_trials(x, upper))

    def _tail_below_trials(self, x: Tensor, upper: bool) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class BinomialLaw(TrialsLaw):
    logit: Tensor

    has_characteristic = True

    def mode(self) -> Tensor:
        return ((self.trials + 1) * self.logit.sigmoid()).floor().minimum(self.trials)

    def _divergence(self, other: Self) -> Tensor | None:
        if not (self.trials == other.trials).all():
            return None
        return self.trials * BernoulliLaw(self.logit)._divergence(BernoulliLaw(other.logit))

    def mean(self) -> Tensor:
        return self.trials * self.logit.sigmoid()

    def variance(self) -> Tensor:
        return self.mean() * (-self.logit).sigmoid()

    def characteristic(self, t: Tensor) -> Tensor:
        (p, q), fall = sigmoids(self.logit), 2 * (t / 2).sin().square()
        size = torch.exp(0.5 * torch.special.xlog1py(self.trials, (-2 * p * q * fall).clamp(min=-1)))
        return from_polar(size, self.trials * torch.atan2(p * t.sin(), 1 - p * fall))

    def distance(self, x: Tensor) -> Tensor:
        one_fewer = BinomialLaw((self.trials - 1).clamp(min=0), self.logit)
        return x * (2 * self.tail(x, False) - 1) - self.mean() * (2 * one_fewer.tail(x - 1, False) - 1)

    def _tail_below_trials(self, x: Tensor, upper: bool) -> Tensor:
        return regularised_beta((self.trials - x).clamp(min=1), x + 1, *sigmoids(-self.logit), upper)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        trials, logit = torch.broadcast_tensors(self.trials, self.logit)
        rarer = torch.binomial(trials.contiguous(), (-logit.abs()).sigmoid(), generator)
        return torch.where(logit > 0, trials - rarer, rarer)


@dataclass(frozen=True)
class Binomial(Family):
    """Successes out of trials, given as (..., 2). `probability` is the `p` of `scipy.stats.binom`.

    The distribution counts successes out of `distribution(raw, trials=n)`, or out of one trial by default.
    """

    name = "binomial"
    outputs = (Output("probability", "sigmoid"),)
    support = TRIALS
    guess_is_best = True
    derivation = Derivation(
        suits="successes out of a known number of trials",
        distribution="t ~ Binomial(n, y), with y = probability and n trials",
        likelihood="C(n, t) yᵗ (1 − y)ⁿ⁻ᵗ",
        loss="−t ln y − (n − t) ln(1 − y) − ln C(n, t)",
        loss_name="binomial cross-entropy",
        constant="ln C(n, t) does not depend on the outputs.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        (p, q), (minus_log_q, minus_log_p) = sigmoids(raw[0]), softpluses(raw[0])
        widen_if(target[1] * p * q > SHARP)
        residual = success_residual(target, p, q)
        return binomial_loss(target, p, q, -minus_log_p, -minus_log_q, residual), [-residual]

    def law(self, raw: Tensor) -> Law:
        return BinomialLaw(raw.new_ones(()), raw[..., 0])

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return pooled_logit(target, weight).reshape(1)
