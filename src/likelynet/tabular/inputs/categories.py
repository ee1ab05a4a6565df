"""Categories as a network's inputs: indicators for the common ones, and summaries where there are many."""

from typing import NamedTuple

import numpy as np

MOST_LEVELS = 1_000_000
FOLDS = 10
_FEW_LEVELS = 24
_FEWEST_ROWS = 8  # for an indicator, in a column of many levels


class Levels(NamedTuple):
    """The labels that occurred more than once, the most common first. Any other has the code len(labels)."""

    labels: list[str | None]
    indicators: int

    @staticmethod
    def of(labels: list[str | None], codes: np.ndarray, weight: np.ndarray, most_indicators: int) -> "Levels":
        merged: dict[str | None, list[float]] = {}
        for label, rows, total in zip(
            labels, np.bincount(codes).tolist(), np.bincount(codes, weight).tolist(), strict=False
        ):
            sums = merged.setdefault(label, [0, 0])
            sums[0] += rows
            sums[1] += total
        # Ties keep the order of first appearance, so that renaming categories changes nothing.
        first = {labels[code]: at for code, at in zip(*np.unique(codes, return_index=True), strict=True)}
        kept = sorted(
            (label for label in merged if merged[label][0] > 1), key=lambda k: (-merged[k][1], first[k])
        )
        common = (
            len(kept) if len(kept) <= _FEW_LEVELS else sum(merged[label][0] >= _FEWEST_ROWS for label in kept)
        )
        return Levels(kept, min(common, most_indicators))

    @property
    def is_summarised(self) -> bool:
        return len(self.labels) > min(_FEW_LEVELS, self.indicators)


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
    tables = [np.broadcast_to(np.log1p(mass[-1]), mass.shape)]
    for score in scores.T:
        sums = totals(weight * score)
        # Scores have variance 1. What the levels' means vary beyond their noise is the prior's variance.
        signal = (np.sum(sums[-1] ** 2 / np.maximum(mass[-1], 1e-12)) - size) / weight.sum()
        tables.append(sums / (mass + 1 / np.clip(signal, 1e-3, 1)))
    result = np.stack(tables, -1).astype(np.float32)
    result[:, -1] = 0
    return result
