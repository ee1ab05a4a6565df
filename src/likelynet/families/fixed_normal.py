"""The normal distribution with a known scale, whose loss is the sum of squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.core.family import CellwiseFamily, Derivation
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import Interval
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.families.normal import NormalLaw
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, row_sum, widen_if


@dataclass(frozen=True)
class FixedNormal(CellwiseFamily):
    """One real target, or several, with noise of the same known `scale` on every row.

    `mean` and `scale` are the `loc` and `scale` of `scipy.stats.norm`.
    """

    scale: float = 1.0

    name = "fixed_normal"
    outputs = (Output("mean", "identity", "location"),)
    support = Interval("any real number, one for each output", per_output=True)
    guess_is_best = True
    derivation = Derivation(
        suits="real numbers with noise of constant size",
        distribution="t ~ Normal(y, σ), with y = mean and a fixed σ = scale",
        likelihood="exp(−(y − t)² / 2σ²) / (σ √(2π))",
        loss="½ (y − t)² / σ² + ln σ + ½ ln 2π, summed over the targets",
        loss_name="sum of squares",
        constant="ln σ + ½ ln 2π is constant, which leaves the sum of squares.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.scale < math.inf:
            raise ValueError(f"scale must be a positive number, not {self.scale!r}")

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        z = (raw.cells - target.cells) * (1 / self.scale)
        constant = raw.count * (math.log(self.scale) + HALF_LOG_TWO_PI)
        loss = 0.5 * row_sum(z * z) + constant
        if math.log(self.scale) + HALF_LOG_TWO_PI < 0:  # the constants of many targets can cancel the squares
            widen_if(32 * (1 + loss * loss) < -constant)
        return loss, [z * (1 / self.scale)]

    def standardised(self, units: Units) -> FixedNormal:
        return FixedNormal(self.size, units.standardise_length(self.scale))

    def with_fitted_options(self, raw: Tensor, target: Tensor, weight: Tensor) -> FixedNormal:
        variance = weight @ (raw - target).square().mean(-1) / weight.sum()
        return FixedNormal(self.size, variance.sqrt().item() or 1e-12 * self.scale)

    def law(self, raw: Tensor) -> Law:
        return NormalLaw(raw.squeeze(-1), torch.full_like(raw, self.scale).squeeze(-1))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return (weight @ target).reshape(-1)
