"""Tell rows that are copies of one observation from rows that are alike by chance.

A copy must be held out with its original, or it is predicted from memory. But in a table of a few categories, or
of frequencies, identical rows are separate observations, and holding them out together would leave nothing to
learn from.
"""

import dataclasses

import numpy as np
import polars as pl
from scipy import sparse

from likelynet.data.dataset import Dataset

FEWEST_GROUPS = 3
_BY_CHANCE = 0.1  # of a row's twins; columns that depend on each other give more twins than independent ones
_COMMON_TARGET = 0.05
_MOST_RECURRENCE = 0.5  # the copies may be a mistake, so they never count for more than other rows
_MOST_WRITTEN_OUT = 50_000  # rows; past this, each stands for several


def are_frequencies(weight: np.ndarray) -> bool:
    return bool(np.all(weight % 1 == 0))


def with_copies_grouped(dataset: Dataset) -> Dataset:
    """Copies share a group, and a whole-number weight that stands for separate observations becomes rows."""
    features, weight = dataset.features, dataset.weight
    exposure = () if features.exposure is None else (features.exposure,)
    inputs = np.column_stack([features.numbers, features.codes, *exposure])
    pattern = _identities(inputs)
    identity = _identities(np.column_stack([pattern, dataset.target]))
    stands_for = weight if are_frequencies(weight) else np.ones(dataset.rows)
    twins = np.bincount(identity, stands_for)[identity] - 1
    if not twins.any():
        return dataset
    shares = [_share_of_rows(column, stands_for) for column in dataset.target.T]
    # Features that come with several common targets are those of several observations.
    outcomes = np.bincount(pattern[np.unique(identity, return_index=True)[1]])[pattern]
    is_separate = (outcomes > 1) & (np.mean(np.prod(shares, 0)) > _COMMON_TARGET)
    expected = stands_for.sum() * np.prod(shares, 0)
    for column in inputs.T:
        if (expected > _BY_CHANCE).any():
            expected *= _share_of_rows(column, stands_for)
    is_separate |= expected > _BY_CHANCE * twins
    groups = _joined(np.where(is_separate, dataset.rows + np.arange(dataset.rows), identity), dataset.groups)
    if groups.max() + 1 < FEWEST_GROUPS:
        return dataset
    # Where some rows recur and others do not, new rows will too. Where nearly all do, the table was copied.
    copied = np.mean((np.bincount(identity)[identity] > 1) & ~is_separate) * (dataset.groups is None)
    recurrence = float(min(copied, 2 * (1 - copied), _MOST_RECURRENCE))
    repeats = np.where(is_separate & (dataset.groups is None), stands_for, 1)
    repeats = np.ceil(repeats * min(1, max(_MOST_WRITTEN_OUT, 2 * dataset.rows) / repeats.sum())).astype(int)
    if repeats.max() > 1:
        rows = np.repeat(np.arange(dataset.rows), repeats)
        groups = np.where(repeats[rows] > 1, dataset.rows + np.arange(len(rows)), groups[rows])
        dataset, weight = dataset.take(rows), (weight / repeats)[rows]
    observed = dataclasses.replace(
        dataset.observed, weight=weight, groups=np.unique(groups, return_inverse=True)[1]
    )
    return dataclasses.replace(dataset, observed=observed, recurrence=recurrence)


def _identities(values: np.ndarray) -> np.ndarray:
    """One number for each different row, in order of first appearance."""
    hashes = (
        pl.from_numpy(values + 0.0, orient="row").hash_rows().to_numpy()
        if values.size
        else np.zeros(len(values))
    )
    _, first, index = np.unique(hashes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[index]


def _share_of_rows(column: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each row, the share of all rows that have its value."""
    index = np.unique(column, return_inverse=True)[1]
    return np.bincount(index, weight)[index] / weight.sum()


def _joined(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Groups in which rows are together if either labelling puts them together."""
    copies = np.unique(copies, return_inverse=True)[1]
    if groups is None:
        return copies
    size = copies.max() + groups.max() + 2
    links = sparse.coo_array((np.ones(len(copies)), (groups, groups.max() + 1 + copies)), (size, size))
    joined = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    # A few rows that recur in every group would join them all into one.
    return joined if 2 * len(np.unique(joined)) > groups.max() + 1 else groups
