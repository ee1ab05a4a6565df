"""The Poisson distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.bernoulli import UNSEEN
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import COUNT
from likelynet.families.gamma import regularised_gamma
from likelynet.families.laws import Law
from likelynet.families.laws.draws import poisson_draws
from likelynet.families.laws.spectral import from_polar
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.counts import factorial_remainder
from likelynet.numerics.elementary import at_least, exp, where, widen_if
from likelynet.numerics.special import SHARP, log_ratio


def log_mean_count(target: Tensor, weight: Tensor) -> Tensor:
    mean = weight @ target
    return torch.where(mean > 0, mean, UNSEEN).log()


@dataclass(frozen=True, eq=False)
class PoissonLaw(Law):
    rate: Tensor

    domain = COUNT
    has_characteristic = True

    def mode(self) -> Tensor:
        return self.rate.floor()

    def _divergence(self, other: Self) -> Tensor:
        return torch.xlogy(self.rate, self.rate / other.rate) - self.rate + other.rate

    def mean(self) -> Tensor:
        return self.rate

    def variance(self) -> Tensor:
        return self.rate

    def characteristic(self, t: Tensor) -> Tensor:
        return from_polar(torch.exp(-2 * self.rate * (t / 2).sin().square()), self.rate * t.sin())

    def distance(self, x: Tensor) -> Tensor:
        return x * (2 * self.tail(x, False) - 1) - self.rate * (2 * self.tail(x - 1, False) - 1)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return regularised_gamma(x + 1, self.rate, not upper)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return poisson_draws(self.rate, generator)


@dataclass(frozen=True)
class Poisson(Family):
    """Counts whose variance equals their mean. `rate` is the `mu` of `scipy.stats.poisson`."""

    name = "poisson"
    outputs = (Output("rate", "exp"),)
    support = COUNT
    log_mean_outputs = (0,)
    first_output_is_mean = True
    derivation = Derivation(
        suits="counts whose variance equals their mean",
        distribution="t ~ Poisson(λ), with λ = rate",
        likelihood="λᵗ exp(−λ) / t!",
        loss="λ − t ln λ + ln t!",
        loss_name="Poisson loss",
        constant="ln t! does not depend on the outputs.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        (log_rate,), (count,) = raw, target
        rate = exp(log_rate)
        widen_if(count > SHARP)
        positive = at_least(count, 1.0)
        excess = log_ratio(positive, rate, log_rate, positive - rate)
        rest = where(count > 0, (count + 0.5) * excess + 0.5 * log_rate, 0.0)
        return (rate - count) + rest + factorial_remainder(count), [rate - count]

    def law(self, raw: Tensor) -> Law:
        return PoissonLaw(raw[..., 0].exp())

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return log_mean_count(target, weight).reshape(1)
