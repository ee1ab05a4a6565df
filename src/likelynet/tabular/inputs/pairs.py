"""The mean score of each pair of labels, where two columns tell more together than apart.

Where a column has many labels, no pair of them has rows enough for a network to learn it.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from likelynet.numerics.samples import evenly
from likelynet.tabular.inputs.categories import Levels, Scores, needs_summaries

_MOST_COLUMNS, _MOST_PAIRS = 12, 36
_TESTED_ROWS = 30_000
# Each two rows count twice in the test, so the first is three true standard errors. If no pair reaches it,
# none is used.
_CLEAR, _LIKELY = 4.5, 0.0
_PRIOR_ROWS = 1.5  # a mean is shrunk little, as the network shrinks it further
_FEWEST_ROWS = 2  # the mean of one row would be that row's target, which a model file must not hold
_MOST_KEYS = 500_000  # the commonest; their table then takes 64 MB
_SLOTS_A_KEY = 8  # one pair of labels in 16, the rarer of two, then finds its slot taken


@dataclass(frozen=True)
class Pairs:
    """A pair of levels has the key (first × `stride` + second) × the number of channels + its channel."""

    columns: np.ndarray  # (2, channels), among the labelled columns
    stride: int
    keys: np.ndarray  # from the rarest to the commonest
    means: np.ndarray

    @functools.cached_property
    def _table(self) -> Tensor:
        """A hash table of keys and their means."""
        table = np.full((slots := _slots(len(self.keys)), 2), -1.0)
        table[self.keys % slots] = np.column_stack([self.keys, self.means])
        return torch.tensor(table)

    def keys_of(self, levels: Tensor) -> Tensor:
        first, second = (levels.double().index_select(1, own) for own in torch.tensor(self.columns))
        count = self.columns.shape[1]
        return (first * self.stride + second) * count + torch.arange(count, dtype=torch.float64)

    def __call__(self, levels: Tensor) -> Tensor:
        """0 for a pair that has no mean. Export traces this."""
        keys = self.keys_of(levels)
        found = torch.nn.functional.embedding((keys % len(self._table)).long(), self._table)
        return torch.where(found[..., 0] == keys, found[..., 1], 0.0).float()

    def has_slot(self) -> np.ndarray:
        """For each key, whether no later one has taken its slot."""
        return self._table[self.keys % len(self._table), 0].numpy() == self.keys


def _slots(keys: int) -> int:
    """Without small factors, which keys in regular steps would share."""
    return next(n for n in itertools.count(_SLOTS_A_KEY * keys + 1) if all(n % k for k in range(2, 100)))


def fit_pairs(known: list[Levels], levels: np.ndarray, scores: Scores) -> tuple[Pairs, np.ndarray] | None:
    """With the training rows' channels, which leave their own folds out. `levels` is (rows, labelled columns)."""
    scores, stride = scores._replace(values=scores.values[:, :1]), max(len(own.summaries) for own in known)
    some = evenly(np.arange(len(levels)), _TESTED_ROWS)
    if not (columns := _telling_pairs(known, levels[some], scores.take(some))):
        return None
    empty = Pairs(np.array(columns).T.copy(), stride, np.zeros(0, np.int64), np.zeros(0, np.float32))
    row_keys = empty.keys_of(torch.from_numpy(levels)).long().numpy()
    is_pooled = levels == [len(own.summaries) - 1 for own in known]
    channels, found = np.empty(row_keys.shape, np.float32), []
    for channel, own in enumerate(row_keys.T):
        keys, codes, rows = np.unique(own, return_inverse=True, return_counts=True)
        table = _means(codes, scores)
        # Rare labels are pooled, and which are rare depends on the row itself in training, but not afterwards.
        table[:, codes[is_pooled[:, columns[channel]].any(1)]] = 0
        table /= table[scores.fold, codes].std() + 1e-6
        channels[:, channel] = table[scores.fold, codes]
        found.append([part[table[-1] != 0] for part in (keys, table[-1], rows)])
    keys, means, rows = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(rows, kind="stable")[-_MOST_KEYS:]
    pairs = Pairs(empty.columns, stride, keys[order], means[order].astype(np.float32))
    channels[np.isin(row_keys, pairs.keys[pairs.has_slot()], invert=True)] = 0
    return pairs, channels


def _means(codes: np.ndarray, scores: Scores) -> np.ndarray:
    """(folds + 1, codes)"""
    size = codes.max() + 1
    sums, mass, rows = (
        scores.totals(codes, size, own) for own in (scores.weight * scores.values[:, 0], scores.weight, None)
    )
    return sums / (mass + _PRIOR_ROWS) * (rows >= _FEWEST_ROWS)


def _telling_pairs(known: list[Levels], levels: np.ndarray, scores: Scores) -> list[tuple[int, int]]:
    """Those whose means predict, in other folds, what the columns' own means leave. The clearest come first."""
    # The most levels first, and then by content, so that reordering columns changes nothing.
    columns = np.lexsort([*levels[:100], -levels.max(0)])[:_MOST_COLUMNS].tolist()

    def out_of_fold(codes: np.ndarray, of: Scores) -> np.ndarray:
        codes = np.unique(codes, return_inverse=True)[1]
        return _means(codes, of)[of.fold, codes]

    alone = np.column_stack([out_of_fold(levels[:, k], scores) for k in columns])
    left = scores.values - alone @ np.linalg.lstsq(alone, scores.values)[0]
    rest, errors = scores._replace(values=left / (left.std() + 1e-12)), {}
    for a, b in itertools.combinations(columns, 2):
        if needs_summaries(known[a]) or needs_summaries(known[b]):
            codes = levels[:, a] * len(known[b].summaries) + levels[:, b]
            terms = rest.weight * rest.values[:, 0] * out_of_fold(codes, rest)
            errors[a, b] = terms.sum() / (np.linalg.norm(terms) + 1e-300)
    likely = sorted((own for own in errors if errors[own] > _LIKELY), key=lambda own: -errors[own])
    return likely[:_MOST_PAIRS] if likely and errors[likely[0]] > _CLEAR else []
