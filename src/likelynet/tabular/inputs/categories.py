"""Labels as a network's inputs: indicators for the common ones, and summaries where there are many."""

from typing import NamedTuple

import numpy as np

from likelynet.data.schema import Column

FOLDS, _FOLDS_USED = 20, 15
_FEW_LEVELS = 24
_FEWEST_ROWS = 8  # for an indicator, in a column of many levels


class Levels(NamedTuple):
    """A column's labels, and its missing cells, ranked from the most common. The last level is for all others."""

    of_code: np.ndarray  # the level of each of the schema's codes
    indicators: int  # how many of the first levels have an input of their own
    summaries: np.ndarray  # (levels, summaries)


def ranked_levels(column: Column, codes: np.ndarray, weight: np.ndarray, most_indicators: int) -> Levels:
    """Without summaries as yet."""
    size = column.missing_code + 1
    rows, totals, first = np.bincount(codes, minlength=size), np.bincount(codes, weight, size), np.zeros(size)
    seen, positions = np.unique(codes, return_index=True)
    first[seen] = positions
    # Ties keep the order of first appearance, so that renaming labels changes nothing.
    order = np.lexsort([first, -totals])
    kept = order[(order != column.other_code) & (rows[order] > (order == column.missing_code))]
    of_code = np.full(size, len(kept))
    of_code[kept] = np.arange(len(kept))
    common = len(kept) if len(kept) <= _FEW_LEVELS else int(np.sum(rows[kept] >= _FEWEST_ROWS))
    return Levels(of_code, min(common, most_indicators), np.zeros((len(kept) + 1, 0), np.float32))


def needs_summaries(levels: Levels) -> bool:
    return len(levels.summaries) - 1 > min(_FEW_LEVELS, levels.indicators)


class Scores(NamedTuple):
    """Which way each training row's target pulls a model, with mean 0 and variance 1."""

    values: np.ndarray  # (rows, scores)
    weight: np.ndarray
    fold: np.ndarray

    def take(self, rows: np.ndarray) -> Scores:
        return Scores(*(part[rows] for part in self))

    def totals(self, codes: np.ndarray, size: int, values: np.ndarray | None = None) -> np.ndarray:
        """For each code, as (FOLDS + 1, size): for the rows of each fold in turn, and then from all rows.

        A training row's total leaves out its own fold, or the network would read its target from it. It leaves out
        some others too, or the network would read the target from what is missing.
        """
        by_fold = np.bincount(self.fold * size + codes, values, FOLDS * size).reshape(FOLDS, size)
        used = (np.arange(FOLDS)[:, None] - np.arange(FOLDS) - 1) % FOLDS < _FOLDS_USED
        return np.vstack([used, np.ones(FOLDS)]) @ by_fold

    def means(self, codes: np.ndarray, size: int) -> np.ndarray:
        """Shrunken toward 0, as (FOLDS + 1, size, scores)."""
        mass, tables = self.totals(codes, size, self.weight), []
        for score in self.values.T:
            sums = self.totals(codes, size, self.weight * score)
            # What the codes' means vary beyond their noise is the prior's variance.
            excess = np.sum(sums[-1] ** 2 / np.maximum(mass[-1], 1e-12)) - np.count_nonzero(mass[-1])
            signal = excess / max(self.weight.sum() - np.count_nonzero(mass[-1]), 1)
            tables.append(sums / (mass + 1 / np.clip(signal, 1e-3, 1)))
        return np.stack(tables, -1)


def summaries(codes: np.ndarray, size: int, scores: Scores) -> np.ndarray:
    """Each level's log-frequency and mean scores, as (FOLDS + 1, size, summaries).

    The last level stands for rare and unseen labels, and has no mean.
    """
    tables = np.insert(
        scores.means(codes, size), 0, np.log1p(np.bincount(codes, scores.weight, size)), axis=-1
    )
    # A level that is in none of the folds used looks as an unseen one will.
    result = (tables * (scores.totals(codes, size) > 0)[..., None]).astype(np.float32)
    result[:, -1] = 0
    return result
