"""Predictions whose linear predictors are not known exactly, as mixtures over points that stand for a normal."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from likelynet.families import Family
from likelynet.models.predictions import Predictions

FEW, MANY = 16, 64  # members: for the coefficients' uncertainty, and for the far larger one of a new group


@functools.cache
def _standard_points(count: int, outputs: int) -> np.ndarray:
    """Opposite pairs of normal scores, with a covariance that is exactly the identity if there are enough."""
    scores, generator = special.ndtri((np.arange(count // 2) + 0.5) / count), np.random.default_rng(0)
    shuffled = [
        generator.permutation(scores) * generator.choice([-1, 1], len(scores)) for _ in range(outputs - 1)
    ]
    points = np.column_stack([scores, *shuffled])
    if outputs <= count // 4:
        points = np.linalg.qr(points)[0]
    return np.concatenate([points, -points]) / np.sqrt(np.mean(points**2, 0))


def spread_out(
    family: Family, raw_of: Any, predictors: np.ndarray, covariance: np.ndarray, count: int
) -> Tensor:
    """Raw outputs (rows, members, outputs), for predictors with this covariance (rows, outputs, outputs)."""
    first = covariance[:, :1, 0].copy()
    if (
        family.is_symmetric
    ):  # then a wider scale stands for the first predictor's variance, and needs no points
        covariance = covariance * np.outer(*[np.arange(family.n_outputs) > 0] * 2)
    sizes = np.sqrt(covariance.diagonal(0, 1, 2))[..., None]
    correlation = covariance / np.maximum(sizes * sizes.mT, 1e-300) + 1e-9 * np.eye(family.n_outputs)
    moves = _standard_points(count, family.n_outputs) @ (sizes * np.linalg.cholesky(correlation)).mT
    raw = torch.from_numpy(raw_of(predictors[:, None] + moves))
    return family.widened(raw, torch.from_numpy(first)) if family.is_symmetric else raw


class LinearPredictions(Predictions):
    """At the estimated coefficients. It can also give the distributions that allow for their uncertainty."""

    def __init__(self, own: Predictions, fitted: Any, arrays: Sequence[np.ndarray | None]) -> None:
        super().__init__(own.distribution, own.classes)
        self._fitted, self._arrays = fitted, arrays

    def __getitem__(self, rows: Any) -> Predictions:
        if isinstance(rows, str):
            return super().__getitem__(rows)
        index = np.atleast_1d(np.arange(len(self))[rows])
        return LinearPredictions(
            super().__getitem__(rows),
            self._fitted,
            [own if own is None else own[index] for own in self._arrays],
        )

    def with_uncertainty(self) -> Predictions:
        return self._fitted.uncertain_predictions(*self._arrays)
