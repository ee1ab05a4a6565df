"""The Conway–Maxwell–Poisson distribution, for counts that are more regular than Poisson's."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import COUNT
from likelynet.families.laws import Law, SteppedLaw
from likelynet.families.laws.rows import by_rows
from likelynet.families.laws.sums import sum_of_terms
from likelynet.families.poisson import log_mean_count
from likelynet.numerics.columns import Columns, TensorColumns, Value
from likelynet.numerics.counts import count_deviance, factorial_remainder, lattice
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, at_least, at_most, exp, log, row_sum, sqrt, where
from likelynet.numerics.special import sigmoids, softpluses

_NEWTON_STEPS = 4


def _poisson_loss(count: Value, offset: Value, centre: Value) -> Value:
    """Poisson's loss at rate `centre`, less its usual size there. `offset` is count − centre."""
    log_centre = log(centre)
    deviance, excess = count_deviance(count, centre, log_centre, offset)
    return (
        deviance + factorial_remainder(count) + 0.5 * where(count > 0, excess, -log_centre) - HALF_LOG_TWO_PI
    )


class _Solution(NamedTuple):
    """P(k) = exp(tilt × (k − mean) − regularity × `_poisson_loss`(k) − log_normaliser)."""

    centre: Value
    tilt: Value
    log_normaliser: Value
    variance: Value
    average_loss: Value
    covariance: Value  # of k and its Poisson loss


def _solve(log_mean: Value, regularity: Value) -> _Solution:
    mean = exp(log_mean)
    centre = at_least(mean + 0.5, 1.0)
    count, offset, stride = lattice(centre, sqrt(centre / regularity), first=0.0)
    losses = _poisson_loss(count, offset, centre)
    distance = where(mean < 1e6, count - mean, offset + 0.5)
    above = at_least(distance, 0.0)
    below = above - distance
    tilt = log_mean - log(centre)
    for _ in range(_NEWTON_STEPS):
        # The logarithm of the ratio of the pulls on each side of the mean is almost straight in the tilt.
        weights = exp(tilt * distance - regularity * losses)
        up, down = row_sum(weights * above), row_sum(weights * below)
        tilt = tilt - log(up / down) / (
            row_sum(weights * above * above) / up + row_sum(weights * below * below) / down
        )
    weights = exp(tilt * distance - regularity * losses)
    total = row_sum(weights)
    averages = [
        row_sum(weights * value) / total for value in (distance * distance, losses, distance * losses)
    ]
    return _Solution(centre, tilt, log(total * stride), *averages)


def _bounded(raw: Columns) -> tuple[Value, Value]:
    return at_least(raw[0], -600.0), 1 + softpluses(at_most(raw[1], ComPoisson.MOST_REGULAR))[0]


@dataclass(frozen=True, eq=False)
class ComPoissonLaw(SteppedLaw):
    mean_: Tensor
    regularity: Tensor
    centre: Tensor
    tilt: Tensor
    log_normaliser: Tensor
    variance_: Tensor

    domain = COUNT

    def mean(self) -> Tensor:
        return self.mean_

    def variance(self) -> Tensor:
        return self.variance_

    def log_term(self, k: Tensor) -> Tensor:
        loss = _poisson_loss(k, k - self.centre, self.centre)
        return self.tilt * (k - self.mean_) - self.regularity * loss - self.log_normaliser

    def ratio(self, k: Tensor) -> Tensor:
        return torch.exp(self.tilt + self.regularity * (self.centre / (k + 1)).log())

    def _summed_tail(self, x: Tensor, upper: bool) -> Tensor:
        above, reach = x >= self.mean_.floor(), (12 + 9 * self.variance_.sqrt()).floor()
        first, last = (
            torch.where(above, x + 1, (x - reach).clamp(min=0)),
            torch.where(above, x + 1 + reach, x),
        )
        side = sum_of_terms(self.log_term, first, last)
        return torch.where(above == upper, side, 1 - side).clamp(0, 1)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        method = functools.partial(ComPoissonLaw._summed_tail, upper=upper)
        return by_rows("the COM-Poisson CDF", method, self, x, chunk=4096)


@dataclass(frozen=True)
class ComPoisson(Family):
    """Counts with less variance than their mean, such as litter sizes. SciPy has no counterpart.

    P(t) ∝ λᵗ / t!^ν, with λ solved to give `mean` (Huang, 2017). `regularity` ν is 1 for Poisson; the variance
    is about `mean` / ν. It levels off at 201, where nearly all the probability is on one or two small counts.
    """

    MOST_REGULAR = 200.0

    name = "com_poisson"
    outputs = (Output("mean", "exp"), Output("regularity", "1 + softplus"))
    support = COUNT
    log_mean_outputs = (0,)
    quirks = quirks_of("needs double", "slow tails")
    derivation = Derivation(
        suits="counts whose variance is below their mean",
        distribution="t ~ Conway–Maxwell–Poisson(λ, ν), with ν = regularity and λ set to give the mean",
        likelihood="λᵗ / (t!^ν Z), where Z = Σₖ λᵏ / k!^ν",
        loss="ν ln t! − t ln λ + ln Z",
        loss_name="COM-Poisson loss",
        constant="No term is constant.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        log_mean, regularity = _bounded(raw)
        (count,), mean, fit = target, exp(log_mean), _solve(log_mean, regularity)
        own = _poisson_loss(count, count - fit.centre, fit.centre)
        score = (count - mean) / fit.variance
        by_regularity = own - fit.average_loss - fit.covariance * score
        loss = regularity * own - fit.tilt * (count - mean) + fit.log_normaliser + count * (log_mean - raw[0])
        slope = where(raw[1] > self.MOST_REGULAR, 0.0, sigmoids(raw[1])[0])
        return loss, [-mean * score, by_regularity * slope]

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return super().parameters(torch.stack([raw[..., 0], raw[..., 1].clamp(max=self.MOST_REGULAR)], -1))

    def law(self, raw: Tensor) -> Law:
        log_mean, regularity = _bounded(TensorColumns(raw))
        parts = (log_mean.exp(), regularity, *_solve(log_mean, regularity)[:4])
        return ComPoissonLaw(*(part.squeeze(-1) for part in parts))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean, variance = weighted_moments(target, weight)
        regularity = (mean / variance).clamp(1.1, 30)
        return torch.stack([log_mean_count(target, weight), self.outputs[1].to_raw(regularity)])
