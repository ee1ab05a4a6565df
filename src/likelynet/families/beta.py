"""The Beta distribution, by mean and precision or by its two shapes."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Directions
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import PROPORTION
from likelynet.families.gamma import edge_limit
from likelynet.families.laws import Law, special
from likelynet.families.laws.draws import log_gamma_draws
from likelynet.families.laws.inversion import invert
from likelynet.numerics.beta_tails import beta_tail
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.derivatives import derived_gradient
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, exp, log, where, widen_if
from likelynet.numerics.special import SHARP, log_ratio, sigmoids, softplus_parts, softpluses, stirling
from likelynet.numerics.tails import Tail, Tails, both_tails


def _lower_tail(a: Tensor, b: Tensor, x: Tensor, upper: bool = False) -> Tensor:
    x = x.clamp(1e-300, 1 - 2**-53)
    tail, is_upper = beta_tail(*(own.unsqueeze(-1) for own in (a.log(), b.log(), x.logit())))
    return torch.where(is_upper == upper, tail.exp(), -tail.expm1()).squeeze(-1)


def regularised_beta(a: Tensor, b: Tensor, x: Tensor, rest: Tensor, upper: bool) -> Tensor:
    """Iₓ(a, b), or its complement if `upper`. `rest` is 1 − x, and may hold more digits than x does."""
    if upper:
        a, b, x, rest = b, a, rest, x
    # betaincc is many times slower than betainc, which is as good unless x has lost the digits of 1 − x.
    tail, rounded = special("betainc", a, b, x, twin=_lower_tail), (rest < 1e-5) & (1 - x != rest)
    if not rounded.any():
        return tail
    a, b, rest, rounded = torch.broadcast_tensors(a, b, rest, rounded)
    upper_tail = functools.partial(_lower_tail, upper=True)
    return tail.masked_scatter(
        rounded, special("betaincc", b[rounded], a[rounded], rest[rounded], twin=upper_tail)
    )


def _log_normaliser(shapes: Tensor) -> Tensor:
    return shapes.lgamma().sum(-1) - shapes.sum(-1).lgamma()


def _mean_logs(shapes: Tensor) -> Tensor:
    return shapes.digamma() - shapes.sum(-1, keepdim=True).digamma()


def dirichlet_entropy(shapes: Tensor) -> Tensor:
    return _log_normaliser(shapes) - ((shapes - 1) * _mean_logs(shapes)).sum(-1)


def dirichlet_divergence(shapes: Tensor, others: Tensor) -> Tensor:
    return (
        _log_normaliser(others) - _log_normaliser(shapes) + ((shapes - others) * _mean_logs(shapes)).sum(-1)
    )


def dirichlet_mode(shapes: Tensor) -> Tensor:
    """With no shape above 1, the density peaks in the corners, and this is the corner of the largest shape."""
    excess = (shapes - 1).clamp(min=0)
    corner = shapes.argmax(-1, keepdim=True) == torch.arange(shapes.shape[-1], device=shapes.device)
    excess = torch.where(excess.sum(-1, keepdim=True) == 0, corner.to(excess.dtype), excess)
    return excess / excess.sum(-1, keepdim=True)


@dataclass(frozen=True, eq=False)
class BetaLaw(Law):
    alpha: Tensor
    beta: Tensor

    domain = PROPORTION
    pathwise = True

    def entropy(self) -> Tensor:
        return dirichlet_entropy(self._shapes())

    def mode(self) -> Tensor:
        return dirichlet_mode(self._shapes())[..., 0]

    def _divergence(self, other: Self) -> Tensor:
        return dirichlet_divergence(self._shapes(), other._shapes())

    def _shapes(self) -> Tensor:
        return torch.stack([self.alpha, self.beta], -1)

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
        first, second = log_gamma_draws(torch.stack([self.alpha, self.beta]), generator).unbind()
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
    def from_raw(logit: Value, log_precision: Value) -> BetaParameters:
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


@dataclass(frozen=True)
class Beta(Family):
    """Proportions strictly between 0 and 1, by `mean` μ and `precision` φ (Ferrari and Cribari-Neto, 2004).

    In `scipy.stats.beta`, `a` is `alpha` = μφ and `b` is `beta` = (1 − μ)φ. `to_raw` takes either pair.
    """

    name = "beta"
    outputs = (Output("mean", "sigmoid"), Output("precision", "exp"))
    support = PROPORTION
    first_output_is_mean = True
    quirks = quirks_of("edges", "tails need double")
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

    def _log_shapes(self, raw: Columns) -> Sequence[Value]:
        return [raw[1] - own for own in softpluses(raw[0])[::-1]]

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        log_a, log_b = self._log_shapes(raw)
        tail, is_upper = beta_tail(log_a, log_b, log(x / (1 - x)))
        return both_tails(Tail(tail, derived_gradient(tail, list(raw))), is_upper)

    def _shapes(self, raw: Tensor) -> Iterable[Tensor]:
        logit, log_precision = raw.unbind(-1)
        logit, precision = (
            logit.contiguous(),
            log_precision.contiguous().exp(),
        )  # a strided column is not vectorised
        return logit.sigmoid() * precision, (-logit).sigmoid() * precision

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        alpha, beta = self._shapes(raw)
        return {"mean": alpha / (alpha + beta), "precision": alpha + beta, "alpha": alpha, "beta": beta}

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        if {"alpha", "beta"} <= set(values):
            log_alpha, log_beta = torch.broadcast_tensors(values["alpha"].log(), values["beta"].log())
            return torch.stack([log_alpha - log_beta, log_alpha.logaddexp(log_beta)], -1)
        return super()._to_raw(values)

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        mean = raw[..., 0].sigmoid()
        return self._with_more_spread(raw, variance * mean * (1 - mean), -1)

    def law(self, raw: Tensor) -> Law:
        return BetaLaw(*self._shapes(raw))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean, variance = weighted_moments(target, weight)
        return self.to_raw(mean=mean, precision=(mean * (1 - mean) / variance - 1).clamp(min=1e-2))


@dataclass(frozen=True)
class BetaShapes(Beta):
    """The same distribution as `Beta`, with the two shapes as outputs.

    `alpha` and `beta` are the `a` and `b` of `scipy.stats.beta`.
    """

    name = "beta_shapes"
    outputs = (Output("alpha", "softplus"), Output("beta", "softplus"))
    first_output_is_mean = False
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

    def _log_shapes(self, raw: Columns) -> Sequence[Value]:
        return [softplus_parts(own)[1] for own in raw]

    def _shapes(self, raw: Tensor) -> Iterable[Tensor]:
        return Family.parameters(self, raw).values()

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        if set(values) == {"mean", "precision"}:
            mean, precision = values["mean"], values["precision"]
            values = {"alpha": mean * precision, "beta": (1 - mean) * precision}
        return Family._to_raw(self, {k: v for k, v in values.items() if k not in ("mean", "precision")})
