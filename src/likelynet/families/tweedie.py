"""The Tweedie distribution: a Poisson number of gamma amounts."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import Interval
from likelynet.families.core.units import Units
from likelynet.families.gamma import GammaLaw, regularised_gamma
from likelynet.families.laws import Law
from likelynet.families.laws.draws import poisson_draws
from likelynet.families.laws.rows import by_rows
from likelynet.families.laws.spectral import from_polar
from likelynet.families.poisson import log_mean_count
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.counts import count_deviance, factorial_remainder, lattice
from likelynet.numerics.elementary import (
    HALF_LOG_TWO_PI,
    at_least,
    at_most,
    exp,
    expm1,
    floor,
    log,
    row_sum,
    sqrt,
    where,
)
from likelynet.numerics.special import log_ratio, sigmoids, softpluses, stirling, stirling_from_one
from likelynet.numerics.tails import exp_excess

NON_NEGATIVE = Interval("numbers from 0 up", 0.0, atoms=(0.0,), wider=("normal",))
_MOST_TERMS = 2048


def _log_poisson(count: Tensor, rate: Tensor, log_rate: Tensor) -> Tensor:
    """The log-probability of a count of 1 or more, which need not be whole."""
    return (
        -count_deviance(count, rate, log_rate, count - rate)[0] - factorial_remainder(count) - count.log() / 2
    )


@dataclass(frozen=True, eq=False)
class TweedieLaw(Law):
    rate: Tensor
    amount: GammaLaw

    domain = NON_NEGATIVE
    has_characteristic = True

    def mean(self) -> Tensor:
        return self.rate * self.amount.mean()

    def variance(self) -> Tensor:
        return self.rate * (self.amount.variance() + self.amount.mean().square())

    def mass(self, x: Tensor) -> Tensor:
        return torch.where(x == 0, torch.exp(-self.rate), 0.0)

    def characteristic(self, t: Tensor) -> Tensor:
        shape, scaled = self.amount.shape_, self.amount.scale * t
        log_size, angle = -0.5 * shape * scaled.square().log1p(), shape * scaled.atan()
        less_one, sine = log_size.expm1(), (angle / 2).sin()
        size = less_one + 1
        fall = (self.rate * (less_one - 2 * size * sine.square())).clamp(min=-200)  # an underflow is slow
        return from_polar(fall.exp(), self.rate * size * angle.sin())

    def distance(self, x: Tensor) -> Tensor:
        inside, summed = x.clamp(min=0), functools.partial(TweedieLaw._summed_distance)
        return inside - x + by_rows("the Tweedie CRPS", summed, self, inside, chunk=4096)

    def _summed_distance(self, x: Tensor) -> Tensor:
        """For a gamma of shape a and scale 1, E|X − z| = (z − a)(2 F(z) − 1) + 2 z f(z)."""
        rows, shape, probability = self._amounts(x)
        z = (x / self.amount.scale)[rows]
        # z f(z) is a multiple of Poisson's formula at a + 1, which keeps its digits for any shape.
        log_z = z.clamp(min=1e-300).log()
        density = shape * (shape + 1) * torch.exp(_log_poisson(shape + 1, z, log_z) - log_z)
        distances = (z - shape) * (2 * regularised_gamma(shape, z, False) - 1) + 2 * density.where(z > 0, 0.0)
        return (x * torch.exp(-self.rate)).index_add(
            0, rows, probability * distances * self.amount.scale[rows]
        )

    def _amounts(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The terms of a sum over the number of amounts: the row, gamma shape and probability of each."""
        rate, shape = self.rate, self.amount.shape_
        # The numbers of amounts that matter lie around the rate and around the likeliest number given x.
        likeliest = (rate * (x / self.mean()) ** (shape / (1 + shape))).clamp(
            max=rate + 40 * rate.sqrt() + 200
        )
        low, high = torch.minimum(rate, likeliest), torch.maximum(rate, likeliest)
        first, last = (low - 8 * low.sqrt()).floor().clamp(min=1), high + 8 * high.sqrt() + 12
        stride = torch.maximum(
            (0.6 * (first / (1 + shape)).sqrt()).floor(), ((last - first) / _MOST_TERMS).ceil()
        )
        terms = ((last - first) / stride).nan_to_num(1).ceil().long() + 1
        rows = torch.repeat_interleave(terms)
        count = first[rows] + stride[rows] * (torch.arange(len(rows)) - (terms.cumsum(0) - terms)[rows])
        probability = stride[rows] * torch.exp(_log_poisson(count, rate[rows], rate.log()[rows]))
        return rows, count * shape[rows], probability

    def _summed_tail(self, x: Tensor, upper: bool) -> Tensor:
        rows, shape, probability = self._amounts(x)
        tails = regularised_gamma(shape, (x / self.amount.scale)[rows], upper)
        return (torch.exp(-self.rate) * (not upper)).index_add(0, rows, probability * tails).clamp(max=1)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return by_rows(
            "the Tweedie CDF", functools.partial(TweedieLaw._summed_tail, upper=upper), self, x, chunk=4096
        )

    def sample(self, generator: torch.Generator | None) -> Tensor:
        count = poisson_draws(self.rate.expand(self.shape), generator)
        total = GammaLaw(count.clamp(min=1) * self.amount.shape_, self.amount.scale).sample(generator)
        return torch.where(count == 0, 0.0, total.clamp(min=math.ulp(0.0)))


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts that are often exactly 0, such as insurance claims and rainfall. SciPy has no counterpart.

    The variance is `dispersion` × `mean`^`power`, with `power` between 1 and 2. The density is the normalised
    series of Dunn and Smyth (2005).
    """

    name = "tweedie"
    outputs = (Output("mean", "exp", "scale"), Output("dispersion", "exp"), Output("power", "1 + sigmoid"))
    support = NON_NEGATIVE
    log_mean_outputs = (0,)
    quirks = quirks_of("needs double", "slow tails")
    derivation = Derivation(
        suits="totals of a random number of amounts, often exactly 0",
        distribution="t is a sum of Poisson(λ) gamma amounts, with variance φμᵖ: φ = dispersion, μ = mean, p = power",
        likelihood="exp(−λ) at 0, for λ = μ²⁻ᵖ / (φ (2 − p)); above 0, a(t, φ, p) exp(t μ¹⁻ᵖ / (φ (1 − p)) − λ)",
        loss="λ + t μ¹⁻ᵖ / (φ (p − 1)) − ln a(t, φ, p)",
        loss_name="Tweedie loss",
        constant="The series a(t, φ, p) is constant only if dispersion and power are; here they are fitted.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        log_mean, log_dispersion, logit = raw
        s, q = sigmoids(logit)  # power − 1 and 2 − power
        shape = exp(-logit)  # of one amount
        log_rate = q * log_mean - log_dispersion + softpluses(logit)[0]
        rate, mean = exp(log_rate), exp(log_mean)
        is_zero = target[0] == 0
        t = where(is_zero, mean, target[0])
        d = log_ratio(t, mean, log_mean, t - mean)
        log_peak = log_rate + q * d  # the likeliest number of amounts, were it not a whole number
        peak = exp(log_peak)
        deviance = peak * (exp_excess(-q * d) + shape * exp_excess(s * d))

        def term_loss(count: Value, offset: Value) -> tuple[Value, Value]:
            misfit, excess = count_deviance(count, peak, log_peak, offset)
            remainder, slope = stirling(count * shape, excess + log_peak - logit)
            return (1 + shape) * misfit + stirling_from_one(count)[0] + remainder, shape * misfit + slope

        below = at_least(floor(peak), 1.0)
        least = at_most(term_loss(below, below - peak)[0], term_loss(below + 1, (below - peak) + 1)[0])
        count, offset, stride = lattice(peak, sqrt(peak * s), first=1.0)
        losses, shape_slopes = term_loss(count, offset)
        weights = exp(least - losses)
        total = row_sum(weights)
        by_peak = deviance - (1 + shape) * row_sum(weights * offset) / total
        log_t = d + log_mean
        by_logit = (
            by_peak * s * (1 - q * log_t)
            + peak * (s * q * d * (expm1(-q * d) + shape * expm1(s * d)) - shape * exp_excess(s * d))
            - row_sum(weights * shape_slopes) / total
            + 0.5
        )
        loss = deviance + least - log(total * stride) + log_t + 0.5 * logit + 2 * HALF_LOG_TWO_PI
        return where(is_zero, rate, loss), [
            rate * q * where(is_zero, 1.0, -expm1(d)),
            -where(is_zero, rate, by_peak),
            where(is_zero, rate * s * (1 - q * log_mean), by_logit),
        ]

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        log_mean, log_dispersion, logit = raw.unbind(-1)
        change = raw.new_tensor(units.scale).log()
        return torch.stack([log_mean + change, log_dispersion + (-logit).sigmoid() * change, logit], -1)

    def law(self, raw: Tensor) -> Law:
        log_mean, log_dispersion, logit = raw.unbind(-1)
        log_rate = (-logit).sigmoid() * log_mean - log_dispersion + softpluses(logit)[0]
        return TweedieLaw(log_rate.exp(), GammaLaw((-logit).exp(), (log_mean - log_rate + logit).exp()))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        log_mean, variance = log_mean_count(target, weight), weighted_moments(target, weight)[1]
        return target.new_tensor([log_mean, (variance.log() - 1.5 * log_mean).clamp(min=-20), 0.0])
