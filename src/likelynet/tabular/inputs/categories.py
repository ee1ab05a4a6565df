"""Labels as a network's inputs: indicators for the common ones, and summaries where there are many."""

from typing import NamedTuple

import numpy as np

from likelynet.data.schema import Column

FOLDS = 10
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


def summaries(
    codes: np.ndarray, size: int, scores: np.ndarray, weight: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """Each level's log-frequency and shrunken mean scores, as (FOLDS + 1, size, summaries).

    A training row takes the means that leave its own fold out, or the network would read its target from them.
    The last table is from all rows. The last level stands for rare and unseen labels, and has no mean.
    """
    cells = fold * size + codes

    def totals(values: np.ndarray) -> np.ndarray:
        by_fold = np.bincount(cells, values, FOLDS * size).reshape(FOLDS, size)
        return by_fold.sum(0) - np.vstack([by_fold, np.zeros(size)])

    mass = totals(weight)
    # A level that is wholly within a fold looks there as an unseen one will.
    is_seen = totals(np.ones(len(codes))) > 0
    tables = [np.broadcast_to(np.log1p(mass[-1]), mass.shape)]
    for score in scores.T:
        sums = totals(weight * score)
        # Scores have variance 1. What the levels' means vary beyond their noise is the prior's variance.
        signal = (np.sum(sums[-1] ** 2 / np.maximum(mass[-1], 1e-12)) - size) / weight.sum()
        tables.append(sums / (mass + 1 / np.clip(signal, 1e-3, 1)))
    result = (np.stack(tables, -1) * is_seen[..., None]).astype(np.float32)
    result[:, -1] = 0
    return result
