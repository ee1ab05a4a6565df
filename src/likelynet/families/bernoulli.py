"""The Bernoulli distribution, whose loss is binary cross-entropy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.core.family import CellwiseFamily, Derivation
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import Interval
from likelynet.families.laws import Law
from likelynet.families.laws.vectors import ClassLaw
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import row_sum, where
from likelynet.numerics.special import sigmoids, softpluses

UNSEEN = 1e-6
"""The probability that a constant prediction gives to an outcome that never occurred."""


@dataclass(frozen=True, eq=False)
class BernoulliLaw(Law):
    logit: Tensor

    domain = Interval("0 or 1", 0.0, 1.0, closed=True, discrete=True)

    def entropy(self) -> Tensor:
        return self._classes().entropy()

    def mode(self) -> Tensor:
        return self.mean().round()

    def _divergence(self, other: Self) -> Tensor:
        return self._classes()._divergence(other._classes())

    def _classes(self) -> ClassLaw:
        return ClassLaw(torch.nn.functional.logsigmoid(torch.stack([-self.logit, self.logit], -1)))

    def outcomes(self) -> Tensor:
        return self.logit.new_tensor([0, 1])

    def mean(self) -> Tensor:
        return self.logit.sigmoid()

    def variance(self) -> Tensor:
        return self.logit.sigmoid() * (-self.logit).sigmoid()

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return (self.logit if upper else -self.logit).sigmoid() + 0 * x

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        tail = self._tail(q, upper)
        return torch.where(tail.isnan(), tail, (tail > q if upper else tail < q).to(q.dtype))

    def _crps(self, x: Tensor) -> Tensor:
        inside = x.clamp(0, 1)
        return (
            inside * (-self.logit).sigmoid().square()
            + (1 - inside) * self.mean().square()
            + (x - inside).abs()
        )


@dataclass(frozen=True)
class Bernoulli(CellwiseFamily):
    """Yes or no, for one label or several. A soft label between 0 and 1 gives the expected loss.

    `probability` is the `p` of `scipy.stats.bernoulli`.
    """

    name = "bernoulli"
    outputs = (Output("probability", "sigmoid"),)
    support = Interval(
        "labels from 0 to 1, one for each output",
        0.0,
        1.0,
        closed=True,
        per_output=True,
        wider=("poisson", "normal"),
    )
    guess_is_best = True
    derivation = Derivation(
        suits="yes or no, for one label or several",
        distribution="t ~ Bernoulli(y), with y = probability",
        likelihood="yᵗ (1 − y)¹⁻ᵗ",
        loss="−t ln y − (1 − t) ln(1 − y), summed over the labels",
        loss_name="binary cross-entropy",
        constant="No term is constant.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        logit, label = raw.cells, target.cells
        if_no, if_yes = softpluses(logit)
        yes, no = sigmoids(logit)
        # The smaller of the two losses, plus the gap between them times the share of the unlikely label.
        loss = where(logit > 0, if_yes + (1 - label) * logit, if_no - label * logit)
        return row_sum(loss), [where(logit > 0, (1 - label) - no, yes - label)]

    def law(self, raw: Tensor) -> Law:
        return BernoulliLaw(raw.squeeze(-1))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        share = (weight @ target).reshape(-1)
        return torch.where(share <= 0, UNSEEN, torch.where(share >= 1 - 1e-12, 1 - UNSEEN, share)).logit()
