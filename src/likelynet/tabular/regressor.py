"""Predict a distribution for a numeric target."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from torch import Tensor

from likelynet.tabular import targets
from likelynet.tabular.estimator import Model, NetworkModel
from likelynet.tabular.fitting.procedure import Choice
from likelynet.tabular.inputs.table import Table
from likelynet.tabular.settings import plain_torch


class NumericModel(RegressorMixin, Model):
    """Means, quantiles and intervals from a model's distributions."""

    def predict(self, X: Any) -> np.ndarray:
        """The mean of each row's distribution."""
        mean = self._mean(X)
        if not np.isfinite(mean).all():
            raise ValueError(
                f"under {self.family_.name}, {np.sum(~np.isfinite(mean))} of {mean.size} means do not exist; "
                "use the median instead: predict_quantiles(X, 0.5)"
            )
        return mean

    def _mean(self, X: Any) -> np.ndarray:
        return self.predict_distribution(X).mean

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> np.ndarray:
        """(rows, quantiles), or (rows,) for a single number. Several targets add an axis before the last."""
        predictions, levels = self.predict_distribution(X), np.asarray(quantiles, dtype=float)
        if levels.ndim > 1 or not np.all((levels >= 0) & (levels <= 1)):
            raise ValueError(f"quantiles must be numbers from 0 to 1, such as [0.1, 0.5]; got {quantiles!r}")
        return (
            np.stack([predictions.icdf(q) for q in levels], -1) if levels.ndim else predictions.icdf(levels)
        )

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """(rows, 2): the equal-tailed interval that holds the target with probability `level`."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.9; got {level!r}")
        predictions, tail = self.predict_distribution(X), self.interval_tail(level)
        return np.stack([predictions.icdf(tail), predictions.isf(tail)], -1)

    def interval_tail(self, level: float) -> float:
        """The probability that an interval leaves out on each side."""
        scores = getattr(self, "conformal_scores_", None)
        if scores is None:
            return (1 - level) / 2
        rank = math.floor((len(scores) + 1) * (1 - level) + 1e-9)
        # Just inside the score, so that a target which ties with it is covered.
        return min(scores[rank - 1] * (1 - 1e-9), 0.5) if rank else 0.0

    def calibrate(self, X: Any, y: Any) -> Self:
        """Make `predict_interval` split-conformal, from rows that the model has not seen.

        For new rows exchangeable with these, an interval then covers with probability `level` or more, whether
        or not the family is right. With fewer than level / (1 − level) rows, that takes the whole support.
        """
        predictions = self.predict_distribution(X)
        target = self.encode_target(y, len(predictions))
        if target.shape[1] != 1 or not len(target):
            raise ValueError(
                f"calibrate needs one observed value for each row, but y has shape {tuple(target.shape)}"
            )
        if outside := int(np.sum(~np.isfinite(predictions.log_prob(target)))):
            raise ValueError(
                f"{outside} of {len(target)} targets are missing or outside the support of {self.family_.name} "
                f"({self.family_.support}), where no interval can reach; refit with a family that takes them"
            )
        law, value = predictions.distribution.law, target[:, 0]
        self.conformal_scores_ = np.sort(
            law.tail(value, False).minimum(law.tail(value, True) + law.mass(value)).numpy()
        )
        return self


class Regressor(NumericModel, NetworkModel):
    """An ensemble of small networks whose mixture is the distribution of the target.

    Args:
        family: "auto" compares the families that suit the target on held-out rows. Or give a family, a list of
            families to compare, or for several targets a dict with one of those for each column of `y`.
        preset: "fast", "default" or "best".
        exposure: The name or position of the column of X that multiplies the mean. It is not a feature.
        random_state: The seed.
        categorical: Names or positions of columns whose numbers are only codes. Text columns need no mention.
        time_limit: Seconds after which training stops, and keeps the best model so far.
        device: Where to train, such as "cuda".

    Attributes:
        family_: The family that was fitted.
        leaderboard_: Each candidate's held-out score, with its standard error.
        history_: Training and validation NLL by step.
        held_out_: NLL, that of a constant prediction, and the coverage of 90% intervals, on held-out rows.
    """

    def __init__(
        self,
        family: Any = "auto",
        preset: str = "default",
        exposure: Any = None,
        random_state: Any = 0,
        *,
        categorical: Any = None,
        time_limit: float | None = None,
        device: Any = "cpu",
    ) -> None:
        self.family = family
        self.preset = preset
        self.exposure = exposure
        self.random_state = random_state
        self.categorical = categorical
        self.time_limit = time_limit
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _mean(self, X: Any) -> np.ndarray:
        self._require_fitted()
        if not self.family_.is_symmetric:
            return super()._mean(X)
        # Activating the other outputs would take a quarter of the time.
        with plain_torch():
            table = Table(X)
            centres = self._outputs(table, self._positions(table))[..., 0].double()
            return self.family_.outputs[0].in_units(centres.mean(-1), self.units_).numpy()

    def _choose(self, y: Any, weight: np.ndarray) -> tuple[Tensor, Choice]:
        target = targets.as_numbers(y, len(weight))
        choice = targets.choice_for(self.family, y, target, weight, exposed=self.exposure is not None)
        return target, choice

    def encode_target(self, y: Any, rows: int | None = None) -> Tensor:
        target, given = super().encode_target(y, rows), list(map(str, getattr(y, "columns", ())))
        known = getattr(self, "target_names_", [])
        return (
            target[:, [given.index(name) for name in known]] if known and set(known) == set(given) else target
        )
