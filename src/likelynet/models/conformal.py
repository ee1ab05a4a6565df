"""Split-conformal intervals, which cover whether or not the family is right.

A row's score is the probability beyond its target, on the nearer side. Far out, that rounds to 0 and no longer
orders the rows. There, the score is minus the distance past the widest interval, in widths of that interval.
"""

from typing import Any

import numpy as np
import torch

from likelynet.models.predictions import Predictions

_SMALLEST_TAIL = 1e-12


def conformal_scores(predictions: Predictions, y: np.ndarray) -> np.ndarray:
    """Sorted, from the most surprising row."""
    law, value = predictions.distribution.law, torch.from_numpy(y)
    scores = law.tail(value, False).minimum(law.tail(value, True) + law.mass(value)).numpy()
    if (far := scores < _SMALLEST_TAIL).any():
        lower, upper, width = _widest(predictions[far])
        scores[far] = -np.maximum(lower - y[far], y[far] - upper).clip(0) / width - np.finfo(float).tiny
    return np.sort(scores)


def score_for(scores: np.ndarray, level: float) -> Any:
    """The score that a new row reaches with probability `level` or more."""
    rank = int((len(scores) + 1) * (1 - level) + 1e-9)
    return scores[rank - 1] if rank else 0.0


def conformal_interval(
    predictions: Predictions, scores: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    score = score_for(scores, level)
    if score >= 0:
        tail = min(
            score * (1 - 1e-9), 0.5
        )  # just inside the score, so that a target which ties with it is covered
        return predictions.icdf(tail), predictions.isf(tail)
    (lower, upper, width), domain = _widest(predictions), predictions.distribution.law.domain
    reach = -score * (1 + 1e-9) * width
    reach = np.floor(reach) if domain.discrete else reach
    return np.maximum(lower - reach, domain.lower), np.minimum(upper + reach, domain.upper)


def _widest(predictions: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lower, upper = predictions.icdf(_SMALLEST_TAIL), predictions.isf(_SMALLEST_TAIL)
    return lower, upper, np.where(upper > lower, upper - lower, 1)
