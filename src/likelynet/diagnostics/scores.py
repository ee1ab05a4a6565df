"""How good a model's predictions are on rows whose targets are known."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.validation import refuse_rows
from likelynet.tabular import targets
from likelynet.tabular.classifier import ClassModel
from likelynet.tabular.estimator import Model
from likelynet.tabular.predictions import Predictions
from likelynet.tabular.scorers import unwrapped

PINBALL_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_CALIBRATION_BINS = 10
_EXAMPLES = 5


def evaluate(model: Any, X: Any, y: Any, sample_weight: Any = None, *, level: float = 0.9) -> dict[str, Any]:
    """Scores of a fitted model, or of a Pipeline that ends in one. `docs/diagnostics.md` defines each.

    Rows whose target is outside the family's support make `nll` infinite; they are counted and named, and
    `nll_inside_support` is the mean without them.
    """
    model, X = unwrapped(model, X)
    tally = Tally(model, level)
    tally.add(X, y, sample_weight)
    return tally.scores()


class Tally:
    """Scores summed over any number of pieces of a table."""

    def __init__(self, model: Model, level: float = 0.9) -> None:
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.9; got {level!r}")
        self.model, self.level = model, level
        self.sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self.bins = np.zeros(_CALIBRATION_BINS)
        self.rows = self.seen = self.outside = 0
        self.examples: list[dict[str, Any]] = []
        self.random = np.random.default_rng(0)

    def add(self, X: Any, y: Any, sample_weight: Any = None, positions: np.ndarray | None = None) -> None:
        """`positions` are the numbers by which to name these rows."""
        model = self.model
        predictions = model.predict_distribution(X)
        target = model.encode_target(y, len(predictions))
        weight = targets.as_weights(sample_weight, len(target))
        if not model.family_.allows_missing:
            missing = target.isnan().any(-1) & torch.from_numpy(weight > 0)
            refuse_rows(missing, target, "targets are NaN", "Drop those rows.")
        kept = np.flatnonzero(weight)
        predictions, target, weight = predictions[kept], target[kept], weight[kept]
        losses = -predictions.log_prob(target)
        outside = ~predictions.distribution.support.check(target).numpy()
        positions = self.seen + kept if positions is None else positions[kept]
        labels = np.asarray(y)[kept[outside][: _EXAMPLES - len(self.examples)]].tolist()
        self.examples += [
            {"row": int(row), "value": value} for row, value in zip(positions[outside], labels, strict=False)
        ]
        self.rows, self.seen, self.outside = (
            self.rows + len(kept),
            self.seen + len(y),
            self.outside + int(outside.sum()),
        )
        constant = -model.constant_distribution(X)[kept].log_prob(target)
        self._record("nll", losses, weight * ~outside)
        self._record("constant_nll", constant, weight * ~outside)
        if isinstance(model, ClassModel):
            self._add_classes(model.probabilities(predictions), target.numpy(), weight, model.multilabel_)
        elif model.family_.is_ordered:
            self._add_numbers(predictions, target, weight)

    def _record(self, name: str, values: np.ndarray, weight: np.ndarray) -> None:
        """Several targets share a row's weight. NaN stands for a cell that is missing or censored."""
        values = values.reshape(len(weight), -1)
        weights = np.where(np.isnan(values) & (name != "nll"), 0, weight[:, None])
        self.sums[name] += np.sum(weights * np.where(weights > 0, values, 0)), weights.sum()

    def _add_classes(
        self, probabilities: np.ndarray, target: np.ndarray, weight: np.ndarray, multilabel: bool
    ) -> None:
        truth = target if multilabel else target == np.arange(probabilities.shape[1])
        squares = (probabilities - truth) ** 2
        self._record(
            "brier", squares.mean(1) if multilabel or squares.shape[1] == 2 else squares.sum(1), weight
        )
        if multilabel:
            confidence, right = (
                np.maximum(probabilities, 1 - probabilities),
                (probabilities > 0.5) == (truth > 0.5),
            )
        else:
            confidence, right = (
                probabilities.max(1, keepdims=True),
                probabilities.argmax(1, keepdims=True) == target,
            )
        self._record("accuracy", right.astype(float), weight)
        bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
        self.bins += np.bincount(
            bins.ravel(), (weight[:, None] * (right - confidence)).ravel(), _CALIBRATION_BINS
        )

    def _add_numbers(self, predictions: Predictions, target: Tensor, weight: np.ndarray) -> None:
        family = predictions.family
        if not all(
            part.family.is_ordered and part.columns.stop - part.columns.start == 1
            for part in getattr(family, "parts", ())
        ):
            return
        predictions, value = observed(predictions, target)
        pit = predictions.pit(target if family.support.is_censored else value, self.random)
        self._record(
            "pit_coverage", np.where(np.isnan(pit), np.nan, np.abs(pit - 0.5) <= self.level / 2), weight
        )
        tail = self.model.interval_tail(self.level)
        lower, upper = predictions.icdf(tail), predictions.isf(tail)
        known = {round(tail, 12): lower, round(1 - tail, 12): upper}
        self._record("width", upper - lower, weight)
        if family.support.is_censored:
            return  # the other scores need the value itself, and the rows that have one are not a fair sample
        if family.is_circular:
            value = predictions.mean + (value - predictions.mean + np.pi) % (2 * np.pi) - np.pi
        self._record(
            "coverage", np.where(np.isnan(value), np.nan, (lower <= value) & (value <= upper)), weight
        )
        self._record("crps", predictions.crps(value), weight)
        self._record("squared_error", (predictions.mean - value) ** 2, weight)
        for level in PINBALL_LEVELS:
            error = value - (known[level] if level in known else predictions.icdf(level))
            self._record("pinball", np.maximum(level * error, (level - 1) * error), weight)

    def scores(self) -> dict[str, Any]:
        means = {name: float(total / mass) if mass else np.nan for name, (total, mass) in self.sums.items()}
        nll, constant = means.pop("nll"), means.pop("constant_nll")
        scores = {
            "family": self.model.family_.name,
            "rows": self.rows,
            "nll": np.inf if self.outside else nll,
        }
        scores |= {"constant_nll": constant, "skill": constant - nll}
        if "squared_error" in means:
            means["rmse"] = means.pop("squared_error") ** 0.5
        if "accuracy" in means:
            scores["log_loss"] = scores["nll"]
            means["calibration_error"] = float(np.abs(self.bins).sum() / self.sums["accuracy"][1])
        scores |= {"level": self.level} if "width" in means else {}
        scores |= means | {"outside_support": self.outside}
        if self.outside:
            scores |= {"nll_inside_support": nll, "outside_support_examples": self.examples}
        return scores


def observed(predictions: Predictions, target: Tensor) -> tuple[Predictions, np.ndarray]:
    """The distribution of the observed number, and that number: NaN where it is censored."""
    family, values = predictions.family, target.numpy()
    if family.support.has_trials:
        counted = family.distribution(predictions.distribution.raw, trials=target[:, 1:], members=True)
        return Predictions(counted), values[:, 0]
    if family.support.is_censored:
        return predictions, np.where(values[:, 0] == values[:, 1], values[:, 0], np.nan)
    return predictions, values[:, 0] if values.shape[1] == 1 else values
