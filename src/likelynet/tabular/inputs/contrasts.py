"""Contrasts: what a numeric column holds beyond what the columns that go with it imply.

Where columns are strongly correlated, the information is often in their small differences, such as rooms per
household or the distance from a diagonal coast. A network is very slow to find those by itself.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from likelynet.numerics.samples import weighted_quantiles

_FEWEST_ROWS, _ROWS_A_COLUMN = 200, 10  # with fewer, correlations are mostly chance
_MOST_COLUMNS, _MOST_CONTRASTS = 128, 12  # the cost of every prediction follows them
_FEW_VALUES = 10  # a flag's or a grade's contrast would only be another column in stripes
_MOST_MISSING, _LEAST_COMPLETE = 0.05, 0.8  # shares of one column's cells, and of the rows
_TRIMMED = 0.001  # from each end, so that a few wild cells do not decide the correlations
_BENDS = 0.01 * 10 ** (np.arange(11) / 2)  # from nearly straight to nearly a logarithm
_RIDGE = 1e-4  # a difference below 1% of a deviation is not magnified any further
# Variance inflation factors: from these on, the other columns explain a fifth, or 60%, of a column's variance.
_INVOLVED, _HIDDEN = 1.25, 2.5


class Contrasts(NamedTuple):
    """Each of the `channels` is made symmetric by a shifted logarithm, and then they are whitened together."""

    channels: np.ndarray
    owners: np.ndarray  # the channel that each contrast is mostly about
    shapes: np.ndarray  # (4, channels): the lowest and highest values, the bend, and the mean once bent
    matrix: np.ndarray  # (channels, contrasts)

    def __call__(self, standardised: Tensor) -> Tensor:
        """All of a row's contrasts are 0 if a cell that they need is missing. Export traces this."""
        low, high, bend, mean = torch.tensor(self.shapes)
        values = standardised.index_select(1, torch.tensor(self.channels)).double().clamp(low, high)
        return (
            ((((values - low) * bend + 1).log() - mean) @ torch.tensor(self.matrix)).float().nan_to_num(0.0)
        )


def fit_contrasts(standardised: np.ndarray, weight: np.ndarray, allowed: np.ndarray) -> Contrasts | None:
    """From a sample of rows, for the `allowed` channels."""
    if not _FEWEST_ROWS <= len(weight) >= _ROWS_A_COLUMN * len(allowed) or len(allowed) > _MOST_COLUMNS:
        return None
    channels = allowed[np.isnan(standardised[:, allowed]).mean(0) <= _MOST_MISSING]
    complete = ~np.isnan(standardised[:, channels]).any(1)
    values, weight = standardised[complete].astype(float), weight[complete]
    if complete.mean() < _LEAST_COMPLETE:
        return None
    bent = {k: own for k in channels if (own := _symmetric(values[:, k], weight)) is not None}
    if len(bent) < 2:
        return None
    # In an order that their contents decide, so that reordering columns changes nothing.
    channels = np.array(list(bent))[np.lexsort(values[:_FEWEST_ROWS, list(bent)])]
    covariance = np.cov([bent[k][0] for k in channels], aweights=weight, ddof=0)
    involved = np.flatnonzero(_whitening(covariance)[1] > _INVOLVED)
    if len(involved) < 2:
        return None
    matrix, inflation = _whitening(covariance[np.ix_(involved, involved)])
    kept = np.argsort(-inflation.round(6), kind="stable")[: min(np.sum(inflation > _HIDDEN), _MOST_CONTRASTS)]
    channels = channels[involved]
    shapes = np.column_stack([bent[k][1] for k in channels])
    return Contrasts(channels, channels[kept], shapes, matrix[:, kept].copy()) if len(kept) else None


def _symmetric(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, list[float]] | None:
    """The values with the bend that leaves them least skewed, and their column of `Contrasts.shapes`."""
    low, high = weighted_quantiles(values, [_TRIMMED, 1 - _TRIMMED], weight)
    if len(np.unique(inside := values.clip(low, high))) <= _FEW_VALUES:
        return None
    bends, shares = _BENDS / (high - low), weight / weight.sum()
    bent = np.log(np.outer(bends, inside - low) + 1)
    means = bent @ shares
    squares = np.square(centred := bent - means[:, None])
    best = np.argmin(np.abs((squares * centred) @ shares) / (squares @ shares) ** 1.5)
    return centred[best], [low, high, bends[best], means[best]]


def _whitening(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The whitening that changes each column least (Kessy, Lewin and Strimmer, 2018), and each one's inflation.

    A column that exactly repeats another leaves no difference to look at, and has no inflation from it.
    """
    deviations = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    variances = variances.clip(0)
    matrix = (axes / np.sqrt(variances + _RIDGE)) @ axes.T / deviations[:, None]
    return matrix, axes**2 @ np.where(variances > _RIDGE**1.5, 1 / (variances + _RIDGE), 0)
