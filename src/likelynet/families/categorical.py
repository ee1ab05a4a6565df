"""The categorical distribution, whose loss is cross-entropy."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.bernoulli import UNSEEN, BernoulliLaw
from likelynet.families.core.family import CellwiseFamily, Derivation
from likelynet.families.core.fittable import Predictor
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import Shares
from likelynet.families.laws import Law
from likelynet.families.laws.vectors import ClassLaw
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import exp_of_nonpositive, log, row_max, row_sum, where


def class_shares(target: Tensor, weight: Tensor, classes: int) -> Tensor:
    shares = weight @ target if target.ndim > 1 else target.long().bincount(weight, classes)
    return torch.where(shares > 0, shares, UNSEEN / classes)


def _softmax_steps(raw: Columns) -> tuple[Value, Value, Value, Value]:
    largest = row_max(raw.cells)
    shifted = raw.cells - largest
    odds = exp_of_nonpositive(shifted)
    return largest, shifted, odds, row_sum(odds)


def cross_entropy(raw: Columns, labels: Value) -> tuple[Value, Sequence[Value]]:
    """The loss and its gradient, for a share of each class. The shares need not sum to 1."""
    _, shifted, odds, normaliser = _softmax_steps(raw)
    label_sum = row_sum(labels)
    # A class may be ruled out with a logit of −inf.
    chosen = row_sum(labels * where((labels > 0) | (shifted > -1e30), shifted, 0.0))
    return label_sum * log(normaliser) - chosen, [odds * (label_sum / normaliser) - labels]


@dataclass(frozen=True)
class Categorical(CellwiseFamily):
    """One of K unordered classes, given as an index, a one-hot row or a row of soft labels.

    The distribution's `mean` and `variance` are those of the one-hot row; `sample` draws indices.

    `probabilities` is the `p` of `scipy.stats.multinomial` with one trial.
    """

    name = "categorical"
    outputs = (Output("probabilities", "softmax"),)
    # The tolerance lets in soft labels that were rounded to bfloat16.
    support = Shares(
        "class indices from 0 to n_outputs − 1, or rows of probabilities that sum to 1",
        tolerance=1e-2,
        classes=True,
        wider=("gamma", "normal"),
    )
    smallest = 2
    guess_is_best = True
    quirks = quirks_of("unordered")
    derivation = Derivation(
        suits="one of several unordered classes",
        distribution="t ~ Categorical(y₁ ... y_K), with y = probabilities and t a one-hot row",
        likelihood="∏ₖ yₖ^tₖ",
        loss="−Σₖ tₖ ln yₖ",
        loss_name="cross-entropy",
        constant="No term is constant.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        if target.width != 1:
            return cross_entropy(raw, target.cells)
        largest, _, odds, normaliser = _softmax_steps(raw)
        loss = log(normaliser) - (raw.cell_at(target[0]) - largest)
        return loss, [odds * (1 / normaliser) - where(raw.positions == target[0], 1.0, 0.0)]

    def law(self, raw: Tensor) -> Law:
        log_probabilities = raw.log_softmax(-1)
        return BernoulliLaw(log_probabilities - torch.log(-log_probabilities.expm1()))

    def joint_law(self, raw: Tensor) -> Law:
        return ClassLaw(raw.log_softmax(-1))

    @property
    def predictors(self) -> list[Predictor]:
        return [
            Predictor("odds of {} against the first class", "exp", 0 if k else None, cell=k)
            for k in range(self.n_outputs)
        ]

    def identified(self, raw: Tensor) -> Tensor:
        return raw - raw[0]

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        logits = class_shares(target, weight, self.n_outputs).log()
        return logits - logits.max()
