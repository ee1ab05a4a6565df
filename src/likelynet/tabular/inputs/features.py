"""Turn a table into one single-precision number per channel, whatever its columns' units."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from likelynet.tabular.inputs.categories import FOLDS, MOST_LEVELS, Levels, summaries
from likelynet.tabular.inputs.table import Kind, Table

QUANTILE_ROWS = 50_000
LINEAR_RANGE = 3.0  # robust deviations; past them a value grows only as its logarithm
DATE_PARTS = ("days", "part of the year", "day of the week", "part of the day")
_MOST_INDICATORS = 256  # over all columns, beyond a few for each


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


@dataclass
class Features:
    """The channels are: numbers and dates' parts; flags for missing ones; category codes; their summaries."""

    kinds: list[Kind | None]  # None for a column that the model does not read
    centre: np.ndarray
    spread: np.ndarray
    flagged: np.ndarray
    levels: list[Levels]
    tables: list[np.ndarray]  # (levels + 1, summaries) for each category column

    @staticmethod
    def fit(
        table: Table,
        kinds: list[Kind | None],
        weight: np.ndarray,
        scores: Callable[[], np.ndarray],
        seed: int,
    ) -> tuple["Features", np.ndarray]:
        """The features, and the table's channels. `scores` gives the way that each row's target pulls a model."""
        features = Features(kinds, np.zeros(0), np.zeros(0), np.zeros(0, np.int64), [], [])
        numbers, scores = features._numbers(table, np.arange(table.width)), functools.cache(scores)
        sample = evenly(np.arange(table.rows), QUANTILE_ROWS)
        scales = [_centre_and_spread(column[sample], weight[sample], column) for column in numbers.T]
        features.centre, features.spread = np.array(scales).reshape(-1, 2).T.copy()
        features.flagged = np.flatnonzero(np.isnan(numbers).any(0))
        columns = features.columns("category")
        most = max(8, _MOST_INDICATORS // max(len(columns), 1), 24 * (len(columns) <= 64))
        fold = np.random.default_rng(seed).integers(FOLDS, size=table.rows)
        codes, summarised = [], []
        for column in columns:
            labels, own = table.categories(column)
            levels = Levels.of(labels, own, weight, most)
            if len(levels.labels) > MOST_LEVELS:
                raise ValueError(
                    f"{table.describe(column)} has {len(levels.labels):,} repeated categories, and the limit is "
                    f"{MOST_LEVELS:,}; merge the rare ones, or drop the column"
                )
            codes.append(_recode(labels, own, _index(levels)))
            tables = np.zeros((FOLDS + 1, len(levels.labels) + 1, 0), np.float32)
            if levels.is_summarised:
                tables = summaries(codes[-1], len(levels.labels) + 1, scores(), weight, fold)
            features.levels.append(levels)
            features.tables.append(tables[-1].copy())
            summarised.append(tables[fold, codes[-1]])
        return features, features._channels(numbers, codes, summarised)

    def columns(self, kind: Kind) -> list[int]:
        return [column for column, own in enumerate(self.kinds) if own == kind]

    @functools.cached_property
    def _by_kind(self) -> tuple[np.ndarray, list[int], list[int]]:
        return (
            np.array(self.columns("number"), dtype=np.int64),
            self.columns("date"),
            self.columns("category"),
        )

    @functools.cached_property
    def _indices(self) -> list[dict[str | None, int]]:
        return [_index(levels) for levels in self.levels]

    @property
    def code_channels(self) -> range:
        start = len(self.centre) + len(self.flagged)
        return range(start, start + len(self.levels))

    @property
    def n_channels(self) -> int:
        return self.code_channels.stop + sum(table.shape[1] for table in self.tables)

    def is_consistent(self) -> bool:
        plain, dates, categories = self._by_kind
        return (
            self.centre.shape == self.spread.shape == (len(plain) + len(DATE_PARTS) * len(dates),)
            and bool(np.all(self.spread > 0) and np.isin(self.flagged, np.arange(len(self.centre))).all())
            and [len(table) for table in self.tables] == [len(levels.labels) + 1 for levels in self.levels]
            and len(self.levels) == len(categories)
        )

    def transform(self, table: Table, positions: np.ndarray) -> np.ndarray:
        """`positions` says where each column of the training table is in this one."""
        pairs = zip(self._by_kind[2], self._indices, strict=True)
        codes = [_recode(*table.categories(int(positions[column])), index) for column, index in pairs]
        summarised = [summary[own] for summary, own in zip(self.tables, codes, strict=True)]
        return self._channels(self._numbers(table, positions), codes, summarised)

    def _numbers(self, table: Table, positions: np.ndarray) -> np.ndarray:
        plain, dates, _ = self._by_kind
        numbers = table.numbers(positions[plain])
        return (
            np.column_stack(
                [numbers, *(part for k in dates for part in date_parts(table.days(int(positions[k]))))]
            )
            if dates
            else numbers
        )

    def _channels(
        self, numbers: np.ndarray, codes: list[np.ndarray], summarised: list[np.ndarray]
    ) -> np.ndarray:
        channels = np.empty((len(numbers), self.n_channels), np.float32)
        step = max(1, 2**16 // max(numbers.shape[1], 1))  # rows that stay in the cache
        for start in range(0, len(numbers), step):
            with np.errstate(over="ignore"):
                z = (numbers[start : start + step] - self.centre) / self.spread
            far = np.abs(z) > LINEAR_RANGE
            z[far] = np.sign(z[far]) * (
                LINEAR_RANGE + np.log1p(np.minimum(np.abs(z[far]), 1e300) - LINEAR_RANGE)
            )
            z[np.isnan(z)] = 0
            channels[start : start + step, : len(self.centre)] = z
        if channels.shape[1] > len(self.centre):
            others = [np.isnan(numbers[:, self.flagged]), *codes, *summarised]
            channels[:, len(self.centre) :] = np.column_stack(others)
        return channels


def _centre_and_spread(sample: np.ndarray, weight: np.ndarray, whole: np.ndarray) -> tuple[float, float]:
    present = ~np.isnan(sample)
    if not present.any():
        return 0.0, 1.0
    values, weight = sample[present], weight[present]
    low, middle, high = weighted_quantiles(values, [0.16, 0.5, 0.84], weight)
    if high > low:
        return middle, high / 2 - low / 2
    distances = np.abs(whole - middle)
    return middle, float(np.median(distances[distances > 0])) if (distances > 0).any() else 1.0


def date_parts(days: Any) -> list[Any]:
    """Of an array or a tensor."""
    return [days, days % 365.2425, (days + 3 - days % 1) % 7, (days % 1 * 86_400).round()]


def _index(levels: Levels) -> dict[str | None, int]:
    return {label: code for code, label in enumerate(levels.labels)}


def _recode(labels: list[str | None], codes: np.ndarray, index: dict[str | None, int]) -> np.ndarray:
    return np.array([index.get(label, len(index)) for label in labels], dtype=np.int64)[codes]
