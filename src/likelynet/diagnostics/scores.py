"""How good a model's predictions are on rows whose targets are known."""

import sys
from collections import defaultdict
from typing import Any

import numpy as np

from likelynet.data.dataset import Dataset
from likelynet.data.observations import Roles
from likelynet.diagnostics.outcomes import Outcomes
from likelynet.models.fitted import check_level
from likelynet.models.model import Model
from likelynet.models.scorers import unwrapped

PINBALL_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_CALIBRATION_BINS = 10
_EXAMPLES = 5


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    level: float = 0.9,
    event: Any = None,
    trials: Any = None,
) -> dict[str, Any]:
    """Scores of a fitted model, or of a Pipeline that ends in one. `docs/diagnostics.md` defines each.

    The arguments are as for `fit`. Without y, the target is in the columns of X that it was fitted from, and so
    are its weight, event and trials. A large file is then read in pieces.

    Rows whose target is outside the family's support make `nll` infinite; they are counted and named, and
    `nll_inside_support` is the mean without them.
    """
    model, X = unwrapped(model, X)
    tally = Tally(model, level)
    for dataset in model.read_pieces(X, Roles(y, sample_weight, None, event, trials)):
        for rows in model.fitted_.blocks(dataset.rows):
            tally.add(dataset.take(np.arange(dataset.rows)[rows]))
    return tally.scores()


class Tally:
    """Scores summed over any number of pieces of a table. Those that need quantiles may be held to a sample."""

    def __init__(self, model: Model, level: float = 0.9, detailed_rows: int = sys.maxsize) -> None:
        self.model, self.level, self.detailed_rows = model, level, detailed_rows
        check_level(level)
        self.sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self.bins = np.zeros(_CALIBRATION_BINS)
        self.totals, self.rows, self.outside = np.zeros(2), 0, 0
        self.examples: list[dict[str, Any]] = []

    def add(self, dataset: Dataset) -> Outcomes:
        model, fitted, observed = self.model, self.model.fitted_, dataset.observed
        if not fitted.family.support.allows_missing and (missing := np.isnan(dataset.target).any(1)).any():
            raise ValueError(
                f"{missing.sum()} of {dataset.rows} targets are NaN, such as the one in "
                f"{observed.table.describe_row(int(missing.argmax()))}. Drop those rows."
            )
        outcomes = Outcomes.of(fitted.predictions(dataset.features), dataset.target, dataset.weight)
        target, weight = outcomes.target, outcomes.weight
        outside = outcomes.outside_support
        for row in np.flatnonzero(outside)[: _EXAMPLES - len(self.examples)]:
            self.examples.append(
                {"row": int(observed.table.row_numbers[row]), "value": observed.y[[row]].tolist()[0]}
            )
        self.rows, self.outside = self.rows + dataset.rows, self.outside + int(outside.sum())
        self._record("nll", -outcomes.predictions.log_prob(target), weight * ~outside)
        self._record(
            "constant_nll", -fitted.constant_predictions(dataset.features).log_prob(target), weight * ~outside
        )
        if model.predicts_classes:
            self._add_classes(
                fitted.probabilities(outcomes.predictions),
                target.numpy(),
                weight,
                fitted.schema.target.form == "flags",
            )
        elif outcomes.has_quantiles:
            distance = np.abs(outcomes.pit - 0.5)
            self._record(
                "pit_coverage", np.where(np.isnan(distance), np.nan, distance <= self.level / 2), weight
            )
            self._add_numbers(outcomes.sample(self.detailed_rows))
            if totals := outcomes.totals:
                self.totals += totals[:2]
        return outcomes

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

    def _add_numbers(self, outcomes: Outcomes) -> None:
        predictions, family, value, weight = (
            outcomes.predictions,
            outcomes.predictions.family,
            outcomes.value,
            outcomes.weight,
        )
        lower, upper = self.model.fitted_.interval(predictions, self.level)
        tail, is_plain = (1 - self.level) / 2, self.model.fitted_.conformal_scores is None
        known = {round(tail, 12): lower, round(1 - tail, 12): upper} if is_plain else {}
        self._record("width", upper - lower, weight)
        if family.support.is_censored:
            return  # the other scores need the value itself, and the rows that have one are not a fair sample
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
        if self.totals.any():
            means |= {"predicted_total": float(self.totals[0]), "actual_total": float(self.totals[1])}
        scores |= means | {"outside_support": self.outside}
        if self.outside:
            scores |= {"nll_inside_support": nll, "outside_support_examples": self.examples}
        return scores
