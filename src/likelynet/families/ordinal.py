"""Ordered classes, by cumulative logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.categorical import class_shares
from likelynet.families.core.family import CellwiseFamily, Derivation
from likelynet.families.core.fittable import Predictor
from likelynet.families.core.outputs import ACTIVATIONS, Output
from likelynet.families.core.supports import ClassIndex, Interval
from likelynet.families.laws import Law
from likelynet.families.laws.draws import draw_classes
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import absolute, row_sum, where, widen_if
from likelynet.numerics.special import sigmoids, softpluses


@dataclass(frozen=True, eq=False)
class OrdinalLaw(Law):
    cuts: Tensor  # the log-odds of being in a class or below it, for all but the last class

    def inner_axes(self, field: str) -> int:
        return 1

    @property
    def domain(self) -> Interval:
        return Interval("class indices", 0.0, float(self.cuts.shape[-1]), closed=True, discrete=True)

    def probabilities(self) -> Tensor:
        pad = torch.nn.functional.pad
        gaps = pad(-torch.expm1(-self.cuts.diff()), (1, 1), value=1.0)
        return (
            pad(self.cuts.sigmoid(), (0, 1), value=1.0)
            * pad((-self.cuts).sigmoid(), (1, 0), value=1.0)
            * gaps
        )

    def outcomes(self) -> Tensor:
        return torch.arange(self.cuts.shape[-1] + 1, dtype=self.cuts.dtype, device=self.cuts.device)

    def mean(self) -> Tensor:
        return (-self.cuts).sigmoid().sum(-1)

    def variance(self) -> Tensor:
        classes = torch.arange(self.cuts.shape[-1] + 1, device=self.cuts.device)
        return (self.probabilities() * (classes - self.mean().unsqueeze(-1)).square()).sum(-1)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        shape = torch.broadcast_shapes(x.shape, self.shape)
        cut = (
            self.cuts.expand(*shape, -1)
            .gather(-1, x.nan_to_num().long().expand(shape).unsqueeze(-1))
            .squeeze(-1)
        )
        return (-cut if upper else cut).sigmoid() + 0 * x

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return draw_classes(self.probabilities(), generator).to(self.cuts.dtype)


@dataclass(frozen=True)
class Ordinal(CellwiseFamily):
    """One of K ordered classes, as an index from 0, such as a rating (McCullagh, 1980).

    There are K raw outputs: a `score`, the first of the K − 1 `thresholds`, and through softplus the gaps to
    the others. P(t ≤ k) = sigmoid(thresholdₖ − score). `to_raw` takes those two, or `probabilities`.

    SciPy has no counterpart.
    """

    name = "ordinal"
    outputs = (Output("probabilities", "softmax"),)
    activation = "identity → score, identity → first threshold, softplus → each gap between thresholds"
    support = ClassIndex("class indices from 0 to n_outputs − 1, in their order", wider=("poisson", "normal"))
    smallest = 2
    guess_is_best = True
    derivation = Derivation(
        suits="ordered classes, such as ratings",
        distribution="score plus logistic noise falls between the thresholds θₜ₋₁ and θₜ",
        likelihood="sigmoid(θₜ − score) − sigmoid(θₜ₋₁ − score)",
        loss="−ln(sigmoid(θₜ − score) − sigmoid(θₜ₋₁ − score))",
        loss_name="cumulative-logit loss",
        constant="No term is constant.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        cells, position, (index,) = raw.cells, raw.positions, target
        steps = where(position > 1, softpluses(cells)[0], where(position > 0, cells, -cells))
        # Both cuts take the score and the first threshold. The lower one is unused for the first class.
        lower = row_sum(where((position <= index) | (position < 2), steps, 0.0))
        own = position == index + 1
        gap, gap_input = (row_sum(where(own & (position > 1), values, 0.0)) for values in (steps, cells))
        upper = lower + gap
        widen_if(row_sum(absolute(steps)) > 48)  # the cuts can then cancel
        has_lower, has_upper = index > 0, index < raw.count - 1
        between = has_lower & has_upper
        loss = (
            where(has_lower, softpluses(lower)[0], 0.0)
            + where(has_upper, softpluses(upper)[1], 0.0)
            + where(between, softpluses(gap_input)[1], 0.0)
        )
        by_lower, by_upper = (
            where(has_lower, sigmoids(lower)[0], 0.0),
            where(has_upper, -sigmoids(upper)[1], 0.0),
        )
        opening, closing = sigmoids(cells)
        by_gap = where(
            position <= index, (by_lower + by_upper) * opening, where(own, by_upper * opening - closing, 0.0)
        )
        return loss, [where(position > 1, by_gap, where(position > 0, 1.0, -1.0) * (by_lower + by_upper))]

    def _thresholds(self, raw: Tensor) -> Tensor:
        return torch.cat([raw[..., 1:2], ACTIVATIONS["softplus"].forward(raw[..., 2:])], -1).cumsum(-1)

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        thresholds = self._thresholds(raw)
        probabilities = OrdinalLaw(thresholds - raw[..., :1]).probabilities()
        return {"score": raw[..., 0], "thresholds": thresholds, "probabilities": probabilities}

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        if set(values) == {"probabilities"}:
            shares = values["probabilities"]
            thresholds = (
                shares.cumsum(-1)[..., :-1].log() - shares.flip(-1).cumsum(-1).flip(-1)[..., 1:].log()
            )
            values = {"score": thresholds.new_zeros(()), "thresholds": thresholds}
        values = {name: value for name, value in values.items() if name != "probabilities"}
        score, thresholds = self._in_order(values, ["score", "thresholds"])
        score, thresholds = torch.broadcast_tensors(score.unsqueeze(-1), thresholds)
        return torch.cat(
            [score[..., :1], thresholds[..., :1], ACTIVATIONS["softplus"].inverse(thresholds.diff())], -1
        )

    def law(self, raw: Tensor) -> Law:
        return OrdinalLaw(self._thresholds(raw) - raw[..., :1])

    @property
    def predictors(self) -> list[Predictor]:
        gaps = [Predictor("width of {}", "softplus", -1, cell=k) for k in range(1, self.n_outputs - 1)]
        return [
            Predictor("score", "identity", 0, intercept=False),
            Predictor("first threshold", "identity", -1),
            *gaps,
        ]

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return self.to_raw(probabilities=class_shares(target, weight, self.n_outputs))
