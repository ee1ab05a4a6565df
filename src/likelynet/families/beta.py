"""The Beta distribution, by mean and precision or by its two shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import Derivation, Directions, Family
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import PROPORTION
from likelynet.families.gamma import edge_limit
from likelynet.families.laws import Law, special
from likelynet.families.laws.draws import log_gamma_draws
from likelynet.families.laws.inversion import invert
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, exp, log, where, widen_if
from likelynet.numerics.special import SHARP, log_ratio, sigmoids, softplus_parts, softpluses, stirling


def regularised_beta(a: Tensor, b: Tensor, x: Tensor, rest: Tensor, upper: bool) -> Tensor:
    """Iₓ(a, b), or its complement if `upper`. `rest` is 1 − x, and may hold more digits than x does."""
    if upper:
        a, b, x, rest = b, a, rest, x
    # betaincc is many times slower than betainc, which is as good unless x has lost the digits of 1 − x.
    tail, rounded = special("betainc", a, b, x), (rest < 1e-5) & (1 - x != rest)
    if not rounded.any():
        return tail
    a, b, rest, rounded = torch.broadcast_tensors(a, b, rest, rounded)
    return tail.masked_scatter(rounded, special("betaincc", b[rounded], a[rounded], rest[rounded]))


@dataclass(frozen=True, eq=False)
class BetaLaw(Law):
    alpha: Tensor
    beta: Tensor

    domain = PROPORTION

    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    def variance(self) -> Tensor:
        precision = self.alpha + self.beta
        return self.mean() * (self.beta / precision) / (precision + 1)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return regularised_beta(self.alpha, self.beta, x, 1 - x, upper)

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        x = special("betainccinv" if upper else "betaincinv", self.alpha, self.beta, q)
        if (failed := x.isnan()).any():  # SciPy gives up far in some tails
            x = x.masked_scatter(
                failed, invert(self.expanded(x.shape)[failed], q.expand(x.shape)[failed], upper)
            )
        return x

    def _crps(self, x: Tensor) -> Tensor:
        # Jordan, Krüger and Lerch (2019), with B(2α, 2β) / B(α, β)² written so that nothing cancels.
        precision = self.alpha + self.beta
        roots = [
            special("poch", shape, torch.full_like(shape, 0.5))
            for shape in (self.alpha, self.beta, precision)
        ]
        half_gap = roots[0] * roots[1] / (roots[2] * precision * torch.pi**0.5)
        size_biased = BetaLaw(self.alpha + 1, self.beta)
        return (
            x * (2 * self.tail(x, False) - 1) - self.mean() * (2 * size_biased.tail(x, False) - 1) - half_gap
        )

    def edge_log_density(self, x: Tensor) -> Tensor:
        at_zero = edge_limit(x == 0, self.alpha, self.beta.log())
        return torch.maximum(at_zero, edge_limit(x == 1, self.beta, self.alpha.log()))

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.logit_draws(generator).sigmoid()

    def logit_draws(self, generator: torch.Generator | None) -> Tensor:
        first, second = (
            log_gamma_draws(shape.expand(self.shape), generator) for shape in (self.alpha, self.beta)
        )
        return first - second


class BetaParameters(NamedTuple):
    """The mean μ, its complement 1 − μ and the precision φ, each with its logarithm."""

    mean: Value
    rest: Value
    precision: Value
    log_mean: Value
    log_rest: Value
    log_precision: Value

    @staticmethod
    def from_raw(logit: Value, log_precision: Value) -> "BetaParameters":
        minus_log_rest, minus_log_mean = softpluses(logit)
        return BetaParameters(
            *sigmoids(logit), exp(log_precision), -minus_log_mean, -minus_log_rest, log_precision
        )

    def remainders(self) -> tuple[Value, Value, Value, Value]:
        """Stirling's remainder of ln B(α, β), and its slopes against ln α, ln β and ln φ, each taken alone."""
        of_alpha, alpha_slope = stirling(self.mean * self.precision, self.log_mean + self.log_precision)
        of_beta, beta_slope = stirling(self.rest * self.precision, self.log_rest + self.log_precision)
        of_precision, precision_slope = stirling(self.precision, self.log_precision)
        return of_alpha + of_beta - of_precision, alpha_slope, beta_slope, precision_slope


def beta_loss(p: BetaParameters, t: Value) -> tuple[Value, Value, Value]:
    """The loss, and its slopes against logit μ and ln φ: a deviance plus Stirling's remainders."""
    concentration = p.mean * p.rest * p.precision
    widen_if((concentration > SHARP) | (p.log_mean + p.log_rest + p.log_precision < -16))
    residual = where(p.mean < 0.5, t - p.mean, p.rest - (1 - t))
    over_mean = log_ratio(t, p.mean, p.log_mean, residual)
    over_rest = log_ratio(1 - t, p.rest, p.log_rest, -residual)
    deviance = -p.precision * (p.mean * over_mean + p.rest * over_rest)
    remainder, alpha_slope, beta_slope, precision_slope = p.remainders()
    logs = over_mean + over_rest + 0.5 * (p.log_mean + p.log_rest - p.log_precision)
    return (
        deviance + logs + remainder + HALF_LOG_TWO_PI,
        concentration * (over_rest - over_mean) + p.rest * (alpha_slope - 0.5) - p.mean * (beta_slope - 0.5),
        deviance + alpha_slope + beta_slope - precision_slope - 0.5,
    )


def _both_pairs(alpha: Tensor, beta: Tensor) -> dict[str, Tensor]:
    return {"mean": alpha / (alpha + beta), "precision": alpha + beta, "alpha": alpha, "beta": beta}


@dataclass(frozen=True)
class Beta(Family):
    """Proportions strictly between 0 and 1, by `mean` μ and `precision` φ (Ferrari and Cribari-Neto, 2004).

    In `scipy.stats.beta`, `a` is `alpha` = μφ and `b` is `beta` = (1 − μ)φ. `to_raw` takes either pair.
    """

    name = "beta"
    outputs = (Output("mean", "sigmoid"), Output("precision", "exp"))
    support = PROPORTION
    has_edges = True
    derivation = Derivation(
        suits="proportions strictly between 0 and 1",
        distribution="t ~ Beta(α, β), with α = mean × precision and β = (1 − mean) × precision",
        likelihood="t^(α − 1) (1 − t)^(β − 1) Γ(α + β) / (Γ(α) Γ(β))",
        loss="ln Γ(α) + ln Γ(β) − ln Γ(α + β) − (α − 1) ln t − (β − 1) ln(1 − t)",
        loss_name="Beta loss",
        constant="No term is constant: the log-gamma terms depend on the outputs too.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        loss, *gradient = beta_loss(BetaParameters.from_raw(*raw), target[0])
        return loss, gradient

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        precision = raw[..., 1].exp()
        return _both_pairs(raw[..., 0].sigmoid() * precision, (-raw[..., 0]).sigmoid() * precision)

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        if {"alpha", "beta"} <= set(values):
            log_alpha, log_beta = torch.broadcast_tensors(values["alpha"].log(), values["beta"].log())
            return torch.stack([log_alpha - log_beta, log_alpha.logaddexp(log_beta)], -1)
        return super()._to_raw(values)

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        mean = raw[..., 0].sigmoid()
        return self._with_more_spread(raw, variance * mean * (1 - mean), -1)

    def law(self, raw: Tensor) -> Law:
        parameters = self.parameters(raw)
        return BetaLaw(parameters["alpha"], parameters["beta"])

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean, variance = weighted_moments(target, weight)
        return self.to_raw(mean=mean, precision=(mean * (1 - mean) / variance - 1).clamp(min=1e-2))


@dataclass(frozen=True)
class BetaShapes(Beta):
    """The same distribution as `Beta`, with the two shapes as outputs."""

    name = "beta_shapes"
    outputs = (Output("alpha", "softplus"), Output("beta", "softplus"))
    derivation = Beta.derivation._replace(
        suits="proportions strictly between 0 and 1, by two shapes",
        distribution="t ~ Beta(α, β), with α = alpha and β = beta",
    )

    @property
    def mean_directions(self) -> Directions:
        return (1, -1)

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        (alpha, log_alpha, alpha_slope), (beta, log_beta, beta_slope) = [softplus_parts(x) for x in raw]
        precision = alpha + beta
        log_precision, inverse = log(precision), 1 / precision
        mean, rest = alpha * inverse, beta * inverse
        logs = (log_alpha - log_precision, log_beta - log_precision, log_precision)
        loss, by_logit, by_precision = beta_loss(BetaParameters(mean, rest, precision, *logs), target[0])
        return loss, [
            (mean * by_precision + by_logit) * alpha_slope,
            (rest * by_precision - by_logit) * beta_slope,
        ]

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return _both_pairs(*Family.parameters(self, raw).values())

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        if set(values) == {"mean", "precision"}:
            mean, precision = values["mean"], values["precision"]
            values = {"alpha": mean * precision, "beta": (1 - mean) * precision}
        return Family._to_raw(self, {k: v for k, v in values.items() if k not in ("mean", "precision")})
