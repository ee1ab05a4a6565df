"""Predict calibrated probabilities of classes."""

from typing import Any

from sklearn.utils import Tags, column_or_1d

from likelynet.data.dataset import Dataset
from likelynet.data.observations import Observations, Roles
from likelynet.data.schema import Target
from likelynet.families.candidates import Candidates
from likelynet.models.choice import Choice, check_target, class_family, class_target
from likelynet.models.model import ClassModel
from likelynet.tabular.estimator import NetworkModel
from likelynet.tabular.fitting.runs import FitSettings


class Classifier(ClassModel, NetworkModel):
    """An ensemble of small networks, calibrated on held-out rows.

    `y` holds labels, or a column of 0 and 1 for each of several labels. The other arguments and attributes
    are `Regressor`'s.

    Args:
        family: "auto", or "ordinal" for classes that have an order: that of their numbers, that of an ordered
            categorical, or `order`.
        order: The labels from the lowest to the highest. With it, "auto" means "ordinal".
        monotone: For two classes. The direction is that of the probability of the second of `classes_`.

    Examples:
        >>> ln.Classifier(preset="fast").fit(table, "area").classes_.size
        3
    """

    def __init__(
        self,
        family: Any = "auto",
        preset: str = "default",
        random_state: Any = 0,
        *,
        categorical: Any = None,
        drop: Any = None,
        order: Any = None,
        monotone: Any = None,
        time_limit: float | None = None,
        device: Any = "cpu",
    ) -> None:
        self.family = family
        self.preset = preset
        self.random_state = random_state
        self.categorical = categorical
        self.drop = drop
        self.order = order
        self.monotone = monotone
        self.time_limit = time_limit
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _training_rows(self, X: Any, roles: Roles, settings: FitSettings) -> Dataset:
        if getattr(roles.y, "shape", ())[1:] == (1,):
            column_or_1d(roles.y, warn=True)  # as scikit-learn's classifiers warn
        return super()._training_rows(X, roles, settings)

    def _target(self, observed: Observations) -> Target:
        return class_target(self.family, self.order, observed)

    def _choice(self, dataset: Dataset) -> Choice:
        family = class_family(self.family, self.order, dataset.schema.target)
        check_target(family, dataset)
        return Choice([Candidates([family], [])])
