"""What a target's values show: rounding, heaps, limits, and values that are wildly out of line."""

import math
from typing import NamedTuple

import numpy as np

_NEIGHBOURS = 3  # on each side, among the different values
_TIMES_THE_NEIGHBOURS = 2.5
_HEAP_ERRORS = 4.0  # among thousands of values, chance gives none this far above its neighbours
_SMALLEST_HEAP, _SMALLEST_HEAP_AT_AN_END = 0.015, 0.005  # shares of the rows
_MOST_HEAPS = 12
_FAR = 1.0  # widths of the sample's range; no 1% quantile of a fit reaches that far beyond the sample
_PRESSING = 0.35  # the top 3% of a Beta(2, 2) lie within 0.2 of the way from its limit to its median
_WILD_RATIO = 15.0
_WILD_SPACINGS = 6.0  # under a power law, the largest value jumps this far once in 400 samples
_TAIL_ROWS = 10


def resolution(y: np.ndarray) -> float:
    """The step to which the target was rounded, or 0 if no value repeats and they are not whole numbers."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2:
        return 0.0
    gaps, whole = np.diff(values), bool(np.all(values == np.floor(values)))
    if counts.max() == 1 or (whole and np.median(gaps) == 1):
        return float(whole)
    return float(np.quantile(gaps, 0.25, method="lower"))


class Shape(NamedTuple):
    values: np.ndarray  # the different ones, sorted
    counts: np.ndarray

    @staticmethod
    def of(y: np.ndarray) -> Shape:
        return Shape(*np.unique(y, return_counts=True))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def is_whole(self) -> bool:
        return bool(np.all(self.values == np.floor(self.values)))

    def quantile(self, level: float) -> float:
        return float(self.values[np.searchsorted(np.cumsum(self.counts), level * self.rows)])

    def without(self, points: tuple[float, ...]) -> Shape:
        kept = ~np.isin(self.values, points)
        return Shape(self.values[kept], self.counts[kept]) if kept.any() else self

    def heaps(self) -> tuple[float, ...]:
        """Values that far more rows have than the values around them."""
        counts, last, found = self.counts, len(self.counts) - 1, []
        for k in np.flatnonzero(counts >= max(3, _SMALLEST_HEAP_AT_AN_END * self.rows)):
            sides = [
                side
                for side in (counts[max(k - _NEIGHBOURS, 0) : k], counts[k + 1 : k + 1 + _NEIGHBOURS])
                if len(side)
            ]
            usual = max((np.median(side) for side in sides), default=math.inf)
            if k in (
                0,
                last,
            ):  # a density may well be highest at its end, so the nearest value is the measure
                usual = max(usual, counts[1 if k == 0 else -2] / 1.5) if last else usual
            # Where other values do not repeat, even a few rows on one value are no chance.
            errors = 1.0 if usual == 1 and np.mean(counts > 1) < 0.1 else _HEAP_ERRORS
            is_large = k in (0, last) or counts[k] >= max(_SMALLEST_HEAP * self.rows, 6)
            if (
                is_large
                and counts[k] > _TIMES_THE_NEIGHBOURS * usual
                and counts[k] - usual > errors * math.sqrt(counts[k])
            ):
                found.append(k)
        found.sort(key=lambda k: (k not in (0, last), -counts[k]))
        return tuple(sorted(self.values[found[:_MOST_HEAPS]].tolist()))

    def limits(self, heaps: tuple[float, ...]) -> tuple[list[float], list[float]]:
        """The lower and the upper ends that a family's support may have. Where there are two, the first is open."""
        low, high, inf = float(self.values[0]), float(self.values[-1]), math.inf
        reach = _FAR * (high - low) * (1 + 30 / self.rows)  # a few rows understate the range
        lower = [low] if low in heaps else [-inf] if low < 0 else [-inf, 0.0] if low > reach else [0.0]
        upper = [high] if high in heaps else [inf] if high > 0 else [inf, 0.0] if -high > reach else [0.0]
        if upper == [inf] and low >= 0 and high <= 100:
            limit = 1.0 if high <= 1 else 100.0
            if high == limit or limit - self.quantile(0.97) < _PRESSING * (limit - self.quantile(0.5)):
                upper = [limit]
            elif limit == 1 or high > 0.9 * limit:
                upper = [inf, limit]
        return [0.0] if low >= 0 and upper in ([1], [100]) else lower, upper


def wild_rows(y: np.ndarray) -> np.ndarray:
    """The one row, or in a large table two, that lies far beyond where even the target's own tail leads."""
    distance = np.abs(y - np.median(y))
    farthest = np.argsort(-distance)[: _TAIL_ROWS + 3]
    logs = np.log(distance[farthest][distance[farthest] > 0])
    for count in (2, 1) if len(y) >= 1000 else (1,):
        if len(logs) > count + _TAIL_ROWS:
            spacing = np.mean(logs[count : count + _TAIL_ROWS] - logs[count + _TAIL_ROWS])  # Hill's estimator
            if logs[count - 1] - logs[count] > max(math.log(_WILD_RATIO), _WILD_SPACINGS * spacing):
                return np.sort(farthest[:count])
    return farthest[:0]
