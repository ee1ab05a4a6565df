"""Subsamples and quantiles of weighted rows."""

from collections.abc import Sequence

import numpy as np


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows, the same ones every time."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def weighted_quantiles(
    values: np.ndarray, levels: np.ndarray | Sequence[float], weight: np.ndarray
) -> np.ndarray:
    order = np.argsort(values)
    reached = np.cumsum(weight[order])
    # The margin keeps a level that falls exactly on a row from depending on rounding.
    return values[order[np.searchsorted(reached, np.asarray(levels) * reached[-1] * (1 - 1e-9))]]
