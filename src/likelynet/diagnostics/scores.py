"""How good a model's predictions are on rows whose targets are known."""

import math
import sys
from collections import defaultdict
from typing import Any

import numpy as np

from likelynet.data.dataset import Dataset
from likelynet.data.messages import option
from likelynet.data.observations import Roles
from likelynet.diagnostics.groups import GroupTally
from likelynet.diagnostics.outcomes import Outcomes
from likelynet.diagnostics.ranking import class_ranking, concordance
from likelynet.diagnostics.verdicts import judge
from likelynet.models.fitted import check_level
from likelynet.models.model import Model
from likelynet.models.scorers import unwrapped

PINBALL_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_CALIBRATION_BINS = 10
_EXAMPLES = 5
_MOST_RANKED_CLASSES = 50  # ranking keeps each row's probabilities in memory
_MOST_KEPT_CELLS = 4_000_000  # raw outputs, for the verdict


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    level: float = 0.9,
    event: Any = None,
    trials: Any = None,
    by: str | None = None,
) -> dict[str, Any]:
    """Scores of a fitted model, or of a Pipeline that ends in one. `docs/diagnostics.md` defines each.

    The arguments are as for `fit`. Without y, the target is in the columns of X that it was fitted from, and so
    are its weight, event and trials. A large file is then read in pieces. `by` names a column of X, for coverage
    and totals in each of its groups.

    Rows whose target is outside the family's support make `nll` infinite; they are counted and named, and
    `nll_inside_support` is the mean without them.

    Examples:
        >>> len(ln.evaluate(model, table, by="area")["groups"])
        3
    """
    model, X = unwrapped(model, X)
    known = next((own for own in model.schema_.labelled if own.name == by), None)
    tally, groups = Tally(model, level), GroupTally(level, known)
    for dataset in model.read_pieces(X, Roles(y, sample_weight, None, event, trials)):
        for rows in model.fitted_.blocks(dataset.rows):
            outcomes = tally.add(own := dataset.take(np.arange(dataset.rows)[rows]))
            if by is not None:
                table = own.observed.table
                groups.add(table.cells(table.position(by, option("by"))), outcomes, model.predicts_classes)
    scores, verdict = tally.scores(), judge(tally.sample)
    scores |= {"verdict": str(verdict), "verdict_ok": verdict.ok}
    return scores if by is None else scores | {"by": by, "groups": groups.groups()}


class Tally:
    """Scores summed over any number of pieces of a table. Those that need quantiles may be held to a sample."""

    def __init__(self, model: Model, level: float = 0.9, detailed_rows: int = sys.maxsize) -> None:
        self.model, self.level, self.detailed_rows = model, level, detailed_rows
        check_level(level)
        self.sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self.bins = np.zeros(_CALIBRATION_BINS)
        self.totals, self.rows, self.outside = np.zeros(2), 0, 0
        self.examples: list[dict[str, Any]] = []
        self._ranked: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # predictions, targets and weights
        self._kept: list[Outcomes] = []
        self._stride = 1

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
        if fitted.family.support.is_censored:
            self._ranked.append((outcomes.predictions.median, target.numpy(), weight))
        elif model.predicts_classes and fitted.family.n_outputs <= _MOST_RANKED_CLASSES:
            chances, occurred = outcomes.class_chances
            self._ranked.append((chances, occurred > 0.5, weight))
        self._keep(outcomes)
        return outcomes

    def _keep(self, outcomes: Outcomes) -> None:
        """An even sample of all the rows so far, which is thinned whenever it grows too large."""
        self._kept.append(outcomes.sample(math.ceil(len(outcomes) / self._stride)))
        if sum(own.predictions.distribution.raw.numel() for own in self._kept) > _MOST_KEPT_CELLS:
            self._kept, self._stride = (
                [own.sample(math.ceil(len(own) / 2)) for own in self._kept],
                2 * self._stride,
            )

    @property
    def sample(self) -> Outcomes:
        return Outcomes.joined(self._kept)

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
        self._record("squared_error", (outcomes.mean - value) ** 2, weight)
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
        if self._ranked:
            ranked = map(np.concatenate, zip(*self._ranked, strict=True))
            means |= (
                class_ranking(*ranked)
                if self.model.predicts_classes
                else {"concordance": concordance(*ranked)}
            )
        scores |= means | {"outside_support": self.outside}
        if self.outside:
            scores |= {"nll_inside_support": nll, "outside_support_examples": self.examples}
        return scores
