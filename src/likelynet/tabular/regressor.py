"""Predict a distribution for a numeric target."""

from typing import Any

from sklearn.utils import Tags

from likelynet.data.dataset import Dataset
from likelynet.data.observations import Observations
from likelynet.data.schema import Target
from likelynet.models.choice import Choice, adapted, choice_for, numeric_target
from likelynet.models.model import NumericModel
from likelynet.tabular.estimator import NetworkModel


class Regressor(NumericModel, NetworkModel):
    """An ensemble of small networks whose mixture is the distribution of the target.

    Args:
        family: "auto" compares the families that suit the target on held-out rows. Or give a family, a list of
            families to compare, or for several targets a dict with one of those for each column of `y`.
        preset: "fast", "default" or "best".
        exposure: The name or position of the column of X that multiplies the mean. It is not a feature.
        random_state: The seed.
        categorical: Names or positions of columns whose numbers are only codes. Text columns need no mention.
        drop: Names or positions of columns that are not features.
        bounds: Limits that the target cannot pass, such as (0, 100) for a percentage.
        monotone: Numeric columns in which the predicted mean never falls (1) or never rises (-1), such as
            `{"age": 1, "excess": -1}`.
        time_limit: Seconds after which training stops, and keeps the best model so far.
        device: Where to train, such as "cuda".

    Attributes:
        schema_: Each column's role and how it is read.
        family_: The family that was fitted.
        leaderboard_: Each candidate's held-out score, with its standard error.
        history_: Training and validation NLL by step.
        held_out_: NLL, that of a constant prediction, and the coverage of 90% intervals, on held-out rows.

    Examples:
        >>> ln.Regressor("beta", preset="fast").fit(table, "food_share").predict(table[:3]).shape
        (3,)
    """

    def __init__(
        self,
        family: Any = "auto",
        preset: str = "default",
        exposure: Any = None,
        random_state: Any = 0,
        *,
        categorical: Any = None,
        drop: Any = None,
        bounds: tuple[float, float] | None = None,
        monotone: Any = None,
        time_limit: float | None = None,
        device: Any = "cpu",
    ) -> None:
        self.family = family
        self.preset = preset
        self.exposure = exposure
        self.random_state = random_state
        self.categorical = categorical
        self.drop = drop
        self.bounds = bounds
        self.monotone = monotone
        self.time_limit = time_limit
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _target(self, observed: Observations) -> Target:
        return numeric_target(self.family, observed)

    def _choice(self, dataset: Dataset) -> Choice:
        return choice_for(adapted(self.family, dataset, self.bounds), dataset)
