"""Predict calibrated probabilities of classes."""

from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from torch import Tensor

from likelynet.families import Family, registry
from likelynet.families.candidates import Candidates
from likelynet.families.core.supports import Interval
from likelynet.tabular import targets
from likelynet.tabular.estimator import Model, NetworkModel
from likelynet.tabular.fitting.procedure import Choice
from likelynet.tabular.inputs.table import is_missing, label_of
from likelynet.tabular.predictions import Predictions

MOST_CLASSES = 10_000


def takes_classes(family: Family) -> bool:
    yes_or_no = isinstance(family.support, Interval)
    return (
        family.cellwise and not family.has_unit("location") and (yes_or_no or 1 in family.support.widths(3))
    )


class ClassModel(ClassifierMixin, Model):
    """Labels and their probabilities, from a model's distributions."""

    classes_: np.ndarray
    multilabel_: bool

    @property
    def predicts_classes(self) -> bool:
        return True

    def _learn_classes(self, y: Any, weight: np.ndarray, *, keep_order: bool) -> None:
        """Unless the family uses their order, classes are sorted, as scikit-learn's metrics assume."""
        if np.asarray(y).shape[1:] == (1,):
            column_or_1d(np.asarray(y), warn=True)
        labels = targets.as_array(y, len(weight))
        self.multilabel_ = labels.ndim == 2
        if self.multilabel_:
            self.classes_ = np.arange(labels.shape[1])
            return
        distinct = (
            list(dict.fromkeys(labels[weight > 0].tolist()))
            if labels.dtype == object
            else np.unique(labels[weight > 0]).tolist()
        )
        if any(is_missing(label) or label in (np.inf, -np.inf) for label in distinct):
            missing = np.array([is_missing(v) or v in (np.inf, -np.inf) for v in labels.tolist()]) & (
                weight > 0
            )
            raise ValueError(
                f"{missing.sum()} of {len(labels)} labels in y are NaN, missing or infinite, "
                f"such as the one at position {missing.argmax()}; drop those rows"
            )
        if odd := [label for label in distinct if isinstance(label, float | np.floating) and label % 1]:
            raise ValueError(
                f"y holds continuous values such as {odd[0]:g}, not labels (Unknown label type); use Regressor"
            )
        if not 2 <= len(distinct) <= MOST_CLASSES:
            problem = (
                f"only one class, {distinct[0]!r}" if len(distinct) < 2 else f"{len(distinct):,} classes"
            )
            raise ValueError(f"y has {problem}; a classifier takes from 2 to {MOST_CLASSES:,} classes")
        dtype: Any = getattr(y, "dtype", None)
        if keep_order and (getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"):
            distinct = sorted(distinct, key=list(dtype.categories).index)
        else:
            distinct = sorted(distinct, key=lambda label: (isinstance(label, str), label))
        self.classes_ = np.array(distinct, dtype=labels.dtype)

    def encode_target(self, y: Any, rows: int | None = None) -> Tensor:
        """Class indices. A label that the model does not know becomes −1, which no family takes."""
        if self.multilabel_:
            return super().encode_target(y, rows)
        labels = targets.as_array(y, rows).tolist()
        known = {label_of(label): k for k, label in enumerate(self.classes_.tolist())}
        index = {label: known.get(label_of(label), -1) for label in dict.fromkeys(labels)}
        return torch.from_numpy(np.fromiter(map(index.__getitem__, labels), float, len(labels))).unsqueeze(-1)

    def _family_for_classes(self, wanted: Any) -> Any:
        count = len(self.classes_)
        if wanted == "auto":
            wanted = "bernoulli" if self.multilabel_ or count == 2 else "categorical"
        family = registry.family(wanted)
        yes_or_no = isinstance(family.support, Interval)
        if not takes_classes(family) or (not yes_or_no if self.multilabel_ else yes_or_no and count > 2):
            raise ValueError(
                f"{family.name} does not suit these {count} classes; use 'bernoulli' for two classes or several "
                "labels, and 'categorical' or 'ordinal' for more"
            )
        return family.resized(1 if yes_or_no and not self.multilabel_ else count)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`. With several labels, the probability of each."""
        return self.probabilities(self.predict_distribution(X))

    def probabilities(self, predictions: Predictions) -> np.ndarray:
        if self.multilabel_:
            return predictions.mean
        if self.family_.n_outputs == 1:
            return np.stack([predictions.cdf(0), predictions.mean], -1)
        return predictions.parameters["probabilities"].mean(1)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        probabilities = self.predict_proba(X)
        return (
            (probabilities > 0.5).astype(int) if self.multilabel_ else self.classes_[probabilities.argmax(1)]
        )


class Classifier(ClassModel, NetworkModel):
    """An ensemble of small networks, calibrated on held-out rows.

    `y` holds labels, or a column of 0 and 1 for each of several labels. `family` may be "ordinal", for classes
    in sorted order or in that of an ordered categorical. The other arguments and attributes are `Regressor`'s.
    """

    def __init__(
        self,
        family: Any = "auto",
        preset: str = "default",
        random_state: Any = 0,
        *,
        categorical: Any = None,
        time_limit: float | None = None,
        device: Any = "cpu",
    ) -> None:
        self.family = family
        self.preset = preset
        self.random_state = random_state
        self.categorical = categorical
        self.time_limit = time_limit
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _choose(self, y: Any, weight: np.ndarray) -> tuple[Tensor, Choice]:
        named = None if self.family == "auto" else registry.family(self.family)
        self._learn_classes(y, weight, keep_order=named is not None and named.is_ordered)
        family, target = self._family_for_classes(self.family), self.encode_target(y)
        targets.check_target(family, target, weight)
        return target, Choice([Candidates([family], [])])
