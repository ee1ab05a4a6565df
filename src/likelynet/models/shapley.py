"""Shapley values: how much each column moves one row's prediction away from that of an ordinary row."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.quasirandom import SobolEngine

from likelynet.data.dataset import Dataset, Features
from likelynet.numerics.samples import evenly

BACKGROUND_ROWS = 64  # a power of two, at which Sobol points cover every pair of columns evenly
_MOST_EXACT = 8  # columns; up to here, all subsets of them cost about as much as sampling a rough model does
# Rounds of random orders go on until no contribution's standard error is above this share of the predictions' spread.
# So small an error cannot be seen in a plot. The last round stops a very rough model from taking for ever.
_TOLERANCE, _MOST_ROUNDS = 0.01, 16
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
        data: (rows, features): each cell as a number. A label is its code, and a date counts days from 1970.
        display_data: The same cells as text, to show beside their contributions.
        subject: What is explained, in words, for each row.
    """

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    data: np.ndarray
    display_data: np.ndarray
    subject: list[str]

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's plots: `shap.plots.waterfall(parts.to_shap()[0])`. It needs shap."""
        import shap

        return shap.Explanation(
            self.values, self.base_values, self.data, self.display_data, feature_names=self.feature_names
        )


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
    columns = np.ascontiguousarray(cells.T)
    order = columns.argsort()
    shares = weight[order].cumsum(1) / weight.sum()
    places = [own.searchsorted(level) for own, level in zip(shares, _levels(len(columns)), strict=True)]
    return np.take_along_axis(columns, np.take_along_axis(order, np.array(places), 1), 1).T.copy()


@functools.lru_cache(16)
def _levels(columns: int) -> np.ndarray:
    """(columns, background rows): which quantile of each column each ordinary row has."""
    points = SobolEngine(columns, scramble=True, seed=0).draw(BACKGROUND_ROWS).numpy().T
    return (np.floor(points * BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS


def shapley_values(
    answer: Answer, cells: np.ndarray, background: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The contributions and the base values. Sampled or not, they add up exactly to the prediction."""
    game, rows = _Game(answer, cells, background), np.arange(len(cells))
    if cells.shape[1] <= _MOST_EXACT:
        return game.over_all_subsets(rows)
    pieces = np.array_split(rows, min(len(rows), cells.size * len(background) // _CELLS_AT_A_TIME) + 1)
    values, base = zip(*map(game.sampled, pieces), strict=True)
    return np.concatenate(values), np.concatenate(base)


@dataclass(frozen=True)
class _Game:
    """Predictions for mixes, which take some cells from a real row and the rest from an ordinary one."""

    answer: Answer
    cells: np.ndarray
    background: np.ndarray

    def over_all_subsets(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns = self.cells.shape[1]
        subsets = np.arange(2**columns)[:, None] >> np.arange(columns) & 1 == 1
        # The chance, in a random order, that the rest of a subset comes just before a column.
        chances = np.array([1 / (columns * math.comb(columns - 1, size)) for size in range(columns)])
        weights = np.where(subsets, 1, -1) * chances[subsets.sum(1, keepdims=True) - subsets]
        mixes = np.broadcast_to(subsets, (len(self.background), *subsets.shape))
        worth = np.concatenate([found.mean(1) for found in self._predictions(rows, mixes)])
        return worth @ weights, worth[:, 0]

    def sampled(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, base, spread = self._along_random_orders(rows, seed=1)
        squares, unsure = np.zeros_like(mean[:, 0]), np.arange(len(rows))
        for rounds in range(2, _MOST_ROUNDS + 1):
            change = self._along_random_orders(rows[unsure], seed=rounds)[0] - mean[unsure]
            mean[unsure] += change / rounds
            squares[unsure] += np.square(change).sum(1) * (1 - 1 / rounds)
            error = np.sqrt(squares[unsure].max(1) / (rounds * (rounds - 1))) / len(self.background)
            if not len(unsure := unsure[error > _TOLERANCE * spread[unsure]]):
                break
        return mean.mean(1), base

    def _along_random_orders(self, rows: np.ndarray, seed: int) -> list[np.ndarray]:
        """The contributions against each background row, the base values and the spread of the predictions.

        Each order comes with its reverse, which makes the result exact for every interaction of two columns.
        """
        columns, count = self.cells.shape[1], len(self.background)
        pairs = math.ceil(BACKGROUND_ROWS / count)
        draws = SobolEngine(columns, scramble=True, seed=seed).draw(count * pairs).numpy()
        ranks = draws.argsort(1).argsort(1).reshape(count, pairs, columns)
        ranks = np.concatenate([ranks, columns - 1 - ranks], 1)
        parts = [
            (
                np.take_along_axis(np.diff(path), ranks[None], -1).mean(2),
                path[..., 0].mean((1, 2)),
                path.std((1, 2, 3)),
            )
            for path in self._predictions(rows, ranks[:, :, None] < np.arange(columns + 1)[:, None])
        ]
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    def _predictions(self, rows: np.ndarray, mixes: np.ndarray) -> Iterator[np.ndarray]:
        """For a few rows at a time. `mixes` is (background rows, ..., columns), and true for a real row's cell."""
        shape, columns = mixes.shape[:-1], mixes.shape[-1]
        masks = mixes.reshape(math.prod(shape), columns)
        starts = np.where(masks.all(1), 0, np.arange(len(masks)) // math.prod(shape[1:]))
        # Many mixes are the same, and each is predicted once.
        keys = np.column_stack([starts, np.packbits(masks, 1)])
        _, first, place = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        size = _CELLS_AT_A_TIME // max(columns, 64)
        for own in np.array_split(rows, max(min(len(rows), len(rows) * len(first) // size), 1)):
            found, count = [np.empty(0)], len(own) * len(first)
            for start in range(0, count, size):
                jobs = np.arange(start, min(start + size, count))
                row, k = own[jobs // len(first)], first[jobs % len(first)]
                found.append(
                    self.answer(np.where(masks[k], self.cells[row], self.background[starts[k]]), row)
                )
            yield np.concatenate(found).reshape(len(own), len(first))[:, place.reshape(shape)]
