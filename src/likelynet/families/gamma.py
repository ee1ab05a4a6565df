"""The gamma distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import POSITIVE
from likelynet.families.laws import Law, special
from likelynet.families.laws.draws import gamma_draws
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, exp, widen_if
from likelynet.numerics.special import SHARP, log_ratio, stirling
from likelynet.numerics.tails import Tail, Tails, gamma_tails

# Past this shape, SciPy's series stops before it has converged in the tails.
_LARGE_SHAPE = 1e5


def regularised_gamma(shape: Tensor, x: Tensor, upper: bool) -> Tensor:
    """P(shape, x), or Q(shape, x) if `upper`."""

    def by_quadrature(shape: Tensor, x: Tensor) -> Tensor:
        ratio = (x.clamp(min=1e-300) / shape).log()
        return gamma_tails(shape.log().unsqueeze(-1), ratio.unsqueeze(-1))[upper].log.exp().squeeze(-1)

    tail = special("gammaincc" if upper else "gammainc", shape, x, twin=by_quadrature)
    large = (shape > _LARGE_SHAPE) & (tail < 1e-5) & (tail > 0) | (shape > _LARGE_SHAPE) & (
        tail > 1 - 1e-5
    ) & (tail < 1)
    if large.any():
        shape, x = (values.expand(large.shape)[large].unsqueeze(-1) for values in (shape, x))
        exact = gamma_tails(shape.log(), ((x - shape) / shape).log1p())[upper].log.exp()
        tail = tail.masked_scatter(large, exact)
    return tail


def edge_limit(at_edge: Tensor, shape: Tensor, if_one: Tensor) -> Tensor:
    """The limit of a log-density that behaves like (shape − 1) ln t + `if_one` as t falls to 0."""
    # A shape that was meant to be 1 has been through single-precision raw outputs.
    limit = torch.where((shape - 1).abs() < 1e-6, if_one, (1 - shape) * math.inf)
    return torch.where(at_edge, limit, -math.inf)


@dataclass(frozen=True, eq=False)
class GammaLaw(Law):
    shape_: Tensor
    scale: Tensor

    domain = POSITIVE
    pathwise = True

    def entropy(self) -> Tensor:
        shape = self.shape_
        return shape + self.scale.log() + shape.lgamma() + (1 - shape) * shape.digamma()

    def mode(self) -> Tensor:
        return (self.shape_ - 1).clamp(min=0) * self.scale

    def _divergence(self, other: Self) -> Tensor:
        own, theirs, ratio = self.shape_, other.shape_, self.scale / other.scale
        of_shapes = (own - theirs) * own.digamma() - own.lgamma() + theirs.lgamma()
        return of_shapes - theirs * ratio.log() + own * (ratio - 1)

    def mean(self) -> Tensor:
        return self.shape_ * self.scale

    def variance(self) -> Tensor:
        return self.mean() * self.scale

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return regularised_gamma(self.shape_, x / self.scale, upper)

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        x = special("gammainccinv" if upper else "gammaincinv", self.shape_, q)
        large = (self.shape_ > _LARGE_SHAPE).expand(x.shape)
        if large.any():
            # Wilson and Hilferty's cube, whose error falls with the shape, corrected on our own tails.
            shape, score = (v.expand(x.shape)[large] for v in (self.shape_, -abs(torch.special.ndtri(q))))
            side = torch.where((q > 0.5).expand(x.shape)[large] != upper, -1.0, 1.0)
            aim = score
            for _ in range(4):
                point = shape * (1 - 1 / (9 * shape) + side * aim / (3 * shape.sqrt())) ** 3
                tail = torch.minimum(*(regularised_gamma(shape, point, end) for end in (False, True)))
                aim = aim + torch.where(score < -1, score - torch.special.ndtri(tail), 0.0)
            x = x.masked_scatter(large, torch.where(score < -4, point, x[large]))
        return self.scale * x

    def _crps(self, x: Tensor) -> Tensor:
        # Scheuerer and Möller (2015), Annals of Applied Statistics 9(3).
        size_biased = GammaLaw(self.shape_ + 1, self.scale)
        half_gap = (
            self.scale * special("poch", self.shape_, torch.full_like(self.shape_, 0.5)) / math.sqrt(math.pi)
        )
        return (
            x * (2 * self.tail(x, False) - 1) - self.mean() * (2 * size_biased.tail(x, False) - 1) - half_gap
        )

    def edge_log_density(self, x: Tensor) -> Tensor:
        return edge_limit(x == 0, self.shape_, -self.scale.log())

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.scale * gamma_draws(self.shape_, generator)


@dataclass(frozen=True)
class Gamma(Family):
    """Positive amounts, such as prices and durations, whose spread grows with their mean.

    In `scipy.stats.gamma`, `a` is `shape` and `scale` is `mean / shape`.
    """

    name = "gamma"
    outputs = (Output("mean", "exp", "scale"), Output("shape", "exp"))
    support = POSITIVE
    log_mean_outputs = (0,)
    first_output_is_mean = True
    quirks = quirks_of("edges", "tails need double")
    derivation = Derivation(
        suits="positive amounts whose spread grows with the mean",
        distribution="t ~ Gamma(k, r), with k = shape and rate r = shape / mean",
        likelihood="rᵏ tᵏ⁻¹ exp(−r t) / Γ(k)",
        loss="ln Γ(k) − k ln r − (k − 1) ln t + r t",
        loss_name="Gamma loss",
        constant="No term is constant.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        log_mean, log_shape = raw
        mean, shape = exp(log_mean), exp(log_shape)
        widen_if(shape > SHARP)
        residual = target[0] - mean
        excess = residual * (1 / mean)
        log_excess = log_ratio(target[0], mean, log_mean, residual)
        deviance = shape * (excess - log_excess)
        remainder, slope = stirling(shape, log_shape)
        loss = deviance + remainder + (log_excess + log_mean - 0.5 * log_shape) + HALF_LOG_TWO_PI
        return loss, [-shape * excess, deviance + slope - 0.5]

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        mean = exp(raw[0])
        tails = gamma_tails(raw[1], log_ratio(x, mean, raw[0], x - mean))
        return Tails(*[Tail(log, [-by_ratio, by_shape]) for log, (by_ratio, by_shape) in tails])

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        return self._with_more_spread(raw, variance, -1)

    def law(self, raw: Tensor) -> Law:
        return GammaLaw(raw[..., 1].exp(), (raw[..., 0] - raw[..., 1]).exp())

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        log_mean = (weight @ target).log()
        gap = (log_mean - weight @ target.log()).clamp(min=1e-12)
        return torch.stack([log_mean, -(2 * gap).log()])
