"""Shapley values: how much each column moves one row's prediction away from that of an ordinary row."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.quasirandom import SobolEngine

from likelynet.data.dataset import Dataset, Features
from likelynet.numerics.samples import evenly

BACKGROUND_ROWS = 64  # a power of two, at which Sobol points cover every pair of columns evenly
_MOST_EXACT = 4  # columns; up to here, all subsets of them cost about as much as sampling does
_CELLS_AT_A_TIME = 2**21

Answer = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The prediction for made-up rows of cells, given which real row each stands for."""


@dataclass(frozen=True)
class Explanation:
    """Each column's contribution to each row's prediction. `base_values + values.sum(1)` is the prediction.

    Attributes:
        values: (rows, features), in the units of what is explained.
        base_values: (rows,): the average prediction for ordinary rows.
        feature_names: The columns, as the table names them.
        data: (rows, features): each cell as text, to show beside its contribution.
        subject: What is explained, in words, for each row.
    """

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    data: np.ndarray
    subject: list[str]

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's plots: `shap.plots.waterfall(parts.to_shap()[0])`. It needs shap."""
        import shap

        return shap.Explanation(self.values, self.base_values, self.data, feature_names=self.feature_names)


def cells_of(features: Features) -> np.ndarray:
    """Numbers and then labels' codes, side by side."""
    return np.column_stack([features.numbers, features.codes])


def ordinary_rows(dataset: Dataset) -> np.ndarray:
    """Made-up rows in which each column has its own distribution. The columns are unrelated, so none is a real row."""
    rows = evenly(
        np.arange(dataset.rows), min(10_000, _CELLS_AT_A_TIME // max(len(dataset.schema.needed), 1))
    )
    cells, weight = cells_of(dataset.features.take(rows)), dataset.weight[rows]
    if not cells.shape[1]:
        return np.zeros((1, 0))
    levels = SobolEngine(cells.shape[1], scramble=True, seed=0).draw(BACKGROUND_ROWS).numpy()
    order = np.argsort(cells, 0, kind="stable")
    shares = np.cumsum(weight[order], 0) / weight.sum()
    middles = (np.floor(levels * BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS
    places = np.column_stack(
        [own.searchsorted(level) for own, level in zip(shares.T, middles.T, strict=True)]
    )
    return np.take_along_axis(cells, np.take_along_axis(order, places, 0), 0)


def _orders(columns: int, background: int) -> np.ndarray:
    """(background rows, orders, columns): when each column is switched from the background's value to the row's.

    Each order comes with its reverse, which makes the result exact for every interaction of two columns.
    """
    if columns <= _MOST_EXACT:
        return np.tile(list(itertools.permutations(range(columns))), (background, 1, 1))
    pairs = math.ceil(BACKGROUND_ROWS / background)
    draws = SobolEngine(columns, scramble=True, seed=1).draw(background * pairs).numpy()
    ranks = draws.argsort(1).argsort(1).reshape(background, pairs, columns)
    return np.concatenate([ranks, columns - 1 - ranks], 1)


def shapley_values(
    answer: Answer, cells: np.ndarray, background: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The contributions and the base values. Along each order they add up exactly, and so does their average."""
    rows, columns = cells.shape
    ranks = _orders(columns, len(background))
    # Orders share their steps, and always their two ends, so each different step is predicted once.
    switched = ranks[:, :, None] < np.arange(columns + 1)[:, None]
    sources = np.where(switched.all(-1), 0, np.arange(len(background))[:, None, None])
    keys = np.column_stack([sources.ravel(), np.packbits(switched, -1).reshape(sources.size, -1)])
    _, first, place = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    masks, starts = switched.reshape(sources.size, columns)[first], sources.ravel()[first]
    place, size = place.reshape(sources.shape), max(_CELLS_AT_A_TIME // max(columns, 64), 1)
    values, base = np.empty((rows, columns)), np.empty(rows)
    for start in range(0, rows, step := max(size // len(masks), 1)):
        own = np.arange(start, min(start + step, rows))
        found = []
        for jobs in np.array_split(np.arange(len(own) * len(masks)), math.ceil(len(own) * len(masks) / size)):
            row, k = own[jobs // len(masks)], jobs % len(masks)
            found.append(answer(np.where(masks[k], cells[row], background[starts[k]]), row))
        path = np.concatenate(found).reshape(len(own), -1)[:, place]
        values[own] = np.take_along_axis(np.diff(path), ranks[None], -1).mean((1, 2))
        base[own] = path[..., 0].mean((1, 2))
    return values, base
