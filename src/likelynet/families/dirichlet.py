"""The Dirichlet distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.beta import BetaLaw, dirichlet_divergence, dirichlet_entropy, dirichlet_mode
from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import CellwiseFamily, Derivation
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import Shares
from likelynet.families.laws import Law
from likelynet.families.laws.draws import log_gamma_draws
from likelynet.families.laws.vectors import VectorLaw
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import (
    HALF_LOG_TWO_PI,
    absolute,
    exp,
    is_single,
    log,
    polynomial,
    row_sum,
    where,
    widen_if,
)
from likelynet.numerics.special import SHARP, log_ratio, stirling


@dataclass(frozen=True, eq=False)
class DirichletLaw(VectorLaw):
    concentration: Tensor

    def sample(self, generator: torch.Generator | None) -> Tensor:
        shares = log_gamma_draws(self.concentration, generator).softmax(-1)
        return shares.clamp(min=torch.finfo(torch.float32).tiny)

    def entropy(self) -> Tensor:
        return dirichlet_entropy(self.concentration)

    def mode(self) -> Tensor:
        return dirichlet_mode(self.concentration)

    def _divergence(self, other: Self) -> Tensor:
        return dirichlet_divergence(self.concentration, other.concentration)


def _less_sum(whole: Value, factor: Value, cells: Value, mean: Value) -> Value:
    """factor × Σ cells − whole. Tiny cells are added last, or they would be rounded away."""
    large, tiny = row_sum(where(mean < 1e-3, 0.0, cells)), row_sum(where(mean < 1e-3, cells, 0.0))
    return (factor * large - whole) + factor * tiny


def _fit(shares: Value, precision: Value, mean: Value, residual: Value, excess: Value) -> Value:
    """Σ α ln(share / mean), arranged so that its slopes do not cancel either, however large α is."""
    close = absolute(residual) < 1e-4 * mean
    ratio = where(close, residual, 0.0) / where(close, mean, 1.0)
    series = ratio * ratio * polynomial(ratio, (1 / 2, -1 / 3, 1 / 4, -1 / 5))
    deviance = where(close, mean * series, residual - mean * excess)
    return precision * (_less_sum(1.0, 1.0, shares, mean) - row_sum(deviance))


@dataclass(frozen=True)
class Dirichlet(CellwiseFamily):
    """K positive shares that sum to 1. `concentration` is the `alpha` of `scipy.stats.dirichlet`."""

    name = "dirichlet"
    outputs = (Output("concentration", "exp"),)
    support = Shares(
        "rows of shares above 0 that sum to 1",
        tolerance=1e-4,
        classes=False,
        remedy="Divide each row by its sum; for shares of exactly 0, use 'categorical' with soft rows.",
    )
    smallest = 2
    derivation = Derivation(
        suits="several positive shares that sum to 1",
        distribution="t ~ Dirichlet(α₁ ... α_K), with α = concentration",
        likelihood="Γ(Σₖ αₖ) ∏ₖ tₖ^(αₖ − 1) / Γ(αₖ)",
        loss="Σₖ ln Γ(αₖ) − ln Γ(Σₖ αₖ) − Σₖ (αₖ − 1) ln tₖ",
        loss_name="Dirichlet loss",
        constant="Σₖ ln tₖ does not depend on the outputs.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        log_alpha, alpha = raw.cells, exp(raw.cells)
        precision = row_sum(alpha)
        log_precision, mean = log(precision), alpha * (1 / precision)
        log_mean = log_alpha - log_precision
        # A share near 1 is known better from the others than from itself.
        others = row_sum(where(mean > 0.5, 0.0, mean))
        gap = (
            target.cells - mean
            if is_single(mean)
            else _less_sum(alpha, target.cells, alpha, mean) / precision
        )
        residual = where(mean > 0.5, (target.cells - 1) + others, gap)
        excess = log_ratio(target.cells, mean, log_mean, residual)
        fit = (
            row_sum(alpha * excess)
            if is_single(mean)
            else _fit(target.cells, precision, mean, residual, excess)
        )
        remainder, slope = stirling(alpha, log_alpha)
        total_remainder, total_slope = stirling(precision, log_precision)
        parts = excess + (remainder + log_mean - 0.5 * log_alpha + HALF_LOG_TWO_PI)
        loss = row_sum(parts) - fit + (0.5 * log_precision - total_remainder - HALF_LOG_TWO_PI)
        size = precision + row_sum(absolute(log_alpha) + absolute(log_mean))
        widen_if(size > 2 * SHARP * (1 + absolute(loss)))
        widen_if(alpha > SHARP)
        return loss, [slope - 0.5 - alpha * excess - mean * (total_slope - 0.5)]

    def law(self, raw: Tensor) -> Law:
        alpha, pad = raw.exp(), torch.nn.functional.pad
        before, after = (pad(part.cumsum(-1)[..., :-1], (1, 0)) for part in (alpha, alpha.flip(-1)))
        return BetaLaw(alpha, before + after.flip(-1))

    def joint_law(self, raw: Tensor) -> Law:
        return DirichletLaw(raw.exp())

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean, variance = weighted_moments(target, weight)
        return (mean * ((mean * (1 - mean)).sum() / variance.sum() - 1).clamp(min=1e-2)).log()
