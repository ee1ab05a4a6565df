"""What fitting returns, and what a model file holds."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Dataset, Features
from likelynet.data.drift import UsualRange
from likelynet.data.schema import Schema
from likelynet.families import Family
from likelynet.models.conformal import conformal_interval, score_for
from likelynet.models.predictions import Predictions
from likelynet.models.settings import plain_torch
from likelynet.models.shapley import ordinary_rows


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    """The part that networks and linear models have in common."""

    schema: Schema
    family: Family
    constant: np.ndarray  # the raw outputs of the best prediction without features
    conformal_scores: np.ndarray | None = None  # sorted, from `calibrate`
    background: np.ndarray | None = None  # made-up ordinary rows, for `explain`; a version 1 file has none
    follow_up: float | None = None  # of a censored target: the longest time that any training row was watched

    def knowing(self, dataset: Dataset) -> Self:
        """With what explanations and survival curves need to know about the training rows."""
        bounds = dataset.target[np.isfinite(dataset.target)] if self.family.support.is_censored else ()
        return dataclasses.replace(
            self, background=ordinary_rows(dataset), follow_up=float(np.max(bounds)) if len(bounds) else None
        )

    @property
    def members(self) -> int:
        return 1

    def raw(self, features: Features) -> Tensor:
        """(rows, members, n_outputs), in the target's units and for an exposure of 1."""
        raise NotImplementedError

    def check_features(self, features: Features) -> None:
        """Raise an error for rows that cannot be predicted."""

    def check_consistency(self) -> None:
        """Raise an error if parts that were read from a file do not fit together."""
        raise NotImplementedError

    @functools.cached_property
    def usual_range(self) -> UsualRange:
        return UsualRange(self.schema)

    def predictions(self, features: Features, trials: np.ndarray | None = None) -> Predictions:
        with plain_torch():
            return self.predictions_from(self.raw(features), features.exposure, trials)

    def constant_predictions(self, features: Features) -> Predictions:
        return self.predictions_from(
            torch.tensor(self.constant).expand(features.rows, 1, -1), features.exposure
        )

    def mean(self, features: Features) -> np.ndarray:
        return self.predictions(features).mean

    def predictions_from(
        self, raw: Tensor, exposure: np.ndarray | None, trials: np.ndarray | None = None
    ) -> Predictions:
        exposure, trials = (None if own is None else np.reshape(own, (-1, 1)) for own in (exposure, trials))
        distribution = self.family.distribution(raw, exposure, trials=trials, members=True)
        return Predictions(distribution, self.schema.target.ranked_classes)

    def probabilities(self, predictions: Predictions) -> np.ndarray:
        """(rows, classes), in the family's order. With several labels, the probability of each."""
        if self.schema.target.form == "flags":
            return predictions.mean
        if self.family.n_outputs == 1:
            logits = predictions.distribution.raw
            return torch.cat([-logits, logits], -1).sigmoid().mean(1).numpy()
        return predictions.parameters["probabilities"].mean(1)

    def blocks(self, rows: int, most: int = 50_000) -> list[slice]:
        """Runs of rows that are predicted together, so that many classes do not fill the memory."""
        size = min(50_000, most, max(4_000_000 // (self.members * self.family.n_outputs), 64))
        return [slice(start, start + size) for start in range(0, max(rows, 1), size)]

    def interval(self, predictions: Predictions, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Equal-tailed, and split-conformal if the model has been calibrated."""
        check_level(level)
        if self.conformal_scores is None:
            return predictions.with_uncertainty().interval(level)
        return conformal_interval(predictions, self.conformal_scores, level)

    def class_sets(self, probabilities: np.ndarray, level: float) -> np.ndarray:
        """Whether each class is in its row's set. The likeliest always is."""
        check_level(level)
        if self.conformal_scores is not None:
            least = score_for(self.conformal_scores, level)
        else:
            ordered = -np.sort(-probabilities, 1)
            least = np.take_along_axis(ordered, (ordered.cumsum(1)[:, :-1] < level).sum(1, keepdims=True), 1)
        return probabilities >= np.minimum(least, probabilities.max(1, keepdims=True))


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9; got {level!r}")
