"""Scorers for scikit-learn's model selection. As it expects, higher is better, so both are negated."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from likelynet.data.observations import Roles
from likelynet.models.model import Model


def unwrapped(estimator: Any, X: Any) -> tuple[Model, Any]:
    """The model inside pipelines and fitted searches, and X as it reaches that model."""
    while not isinstance(estimator, Model):
        if isinstance(estimator, Pipeline):
            estimator, X = estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            raise TypeError(
                f"expected a likelynet model or a Pipeline that ends in one, not {type(estimator).__name__}"
            )
    return estimator, X


def nll_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The mean log-likelihood: `GridSearchCV(..., scoring=nll_scorer)`.

    Examples:
        >>> ln.nll_scorer(model, table, table["food_share"]) > 0
        True
    """
    return _mean(estimator, X, y, sample_weight, "log_prob")


def crps_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the mean continuous ranked probability score.

    Examples:
        >>> ln.crps_scorer(model, table, table["food_share"]) < 0
        True
    """
    return -_mean(estimator, X, y, sample_weight, "crps")


def _mean(estimator: Any, X: Any, y: Any, sample_weight: Any, method: str) -> float:
    model, X = unwrapped(estimator, X)
    dataset = model.read(X, Roles(y, sample_weight))
    scores = getattr(model.fitted_.predictions(dataset.features), method)(dataset.target)
    return float(np.average(scores.reshape(dataset.rows, -1).sum(1), weights=dataset.weight))
