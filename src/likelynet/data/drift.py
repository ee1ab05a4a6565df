"""Notice when new rows are unlike the training rows, and stay quiet on ordinary ones."""

import numpy as np
from scipy import special

from likelynet.data.dataset import Features
from likelynet.data.messages import quoted, warn
from likelynet.data.schema import Column, Schema

# A share is reported if it is this far above the training rows', and chance would give it less than once in 100.
_MORE_UNSEEN, _MORE_MISSING, _BY_CHANCE = 0.1, 0.3, 0.01
# Distances beyond the training range are in widths of that range. Forecasts and trends reach about one.
_FAR = 2.0
_FAR_BY_CHANCE = 0.002
_SHORTEST_SPAN_OF_DATES = 183  # days, so that a date within a year is never far
# A quantity that stayed this close to its least value is far off when it is this many times smaller.
_NARROW_RATIO, _SMALLER = 1000.0, 10.0
_KEPT_DISTANCES = 1000
_MOST_LINES = 10


class UsualRange:
    """For each numeric column of a schema, the values beyond which a row may be far from the training rows."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.low, self.high = (
            np.array([getattr(own, end) for own in schema.numeric]) for end in ("low", "high")
        )
        floors = [_SHORTEST_SPAN_OF_DATES if own.kind == "date" else 0 for own in schema.numeric]
        with np.errstate(over="ignore", invalid="ignore"):
            self.span = np.maximum(self.high - self.low, floors)
            self.span[(self.span == 0) | np.array([own.kind == "time" for own in schema.numeric], bool)] = (
                np.inf
            )
            self.is_scaled = (self.low > 0) & (self.high < _NARROW_RATIO * self.low) & (np.array(floors) == 0)
            self.lowest = np.where(self.is_scaled, self.low / _SMALLER, self.low - _FAR * self.span)
            self.lowest = np.maximum(self.lowest, self.low - _FAR * self.span)
            self.highest = self.high + _FAR * self.span

    def distances(self, k: int, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            beyond = np.maximum(self.low[k] - values, values - self.high[k]) / self.span[k]
            return np.where(
                self.is_scaled[k] & (values > 0),
                np.maximum(beyond, self.low[k] / values / _SMALLER * _FAR),
                beyond,
            )


class Drift:
    """Counts, over any number of pieces of a table, what `warn` then reports in one warning."""

    def __init__(self, usual: UsualRange) -> None:
        self.usual, self.schema, self.rows = usual, usual.schema, 0
        self.missing: dict[str, int] = {}
        self.unseen: dict[str, tuple[int, str]] = {}
        self.far: dict[str, tuple[int, np.ndarray, float]] = {}  # how many, the largest distances, an example
        self.without_zone: dict[str, None] = {}

    def add(self, features: Features) -> Drift:
        usual, numbers = self.usual, features.numbers
        self.rows += features.rows
        self.without_zone |= dict.fromkeys(features.without_zone)
        ordinary = (numbers >= usual.lowest) & (numbers <= usual.highest)
        for k in () if ordinary.all() else np.flatnonzero(~ordinary.all(0)).tolist():
            name, values = self.schema.numeric[k].name, numbers[~ordinary[:, k], k]
            self.missing[name] = self.missing.get(name, 0) + int(np.isnan(values).sum())
            distances = usual.distances(k, values)
            if (far := distances > _FAR).any():
                count, largest, example = self.far.get(
                    name, (0, distances[:0], values[np.nanargmax(distances)])
                )
                largest = -np.sort(-np.append(largest, distances[far]))[:_KEPT_DISTANCES]
                self.far[name] = (count + int(far.sum()), largest, example)
        for column, codes in zip(self.schema.labelled, features.codes.T, strict=True):
            name = column.name
            self.missing[name] = self.missing.get(name, 0) + int((codes == column.missing_code).sum())
            if name in features.unseen:
                count, label = self.unseen.get(name, (0, features.unseen[name]))
                self.unseen[name] = (count + int((codes == column.other_code).sum()), label)
        return self

    def warn(self) -> None:
        if not self.schema.rows or not (
            self.far or self.unseen or self.without_zone or any(self.missing.values())
        ):
            return
        lines = [
            f"{quoted(own.name)} {text}"
            for own in self.schema.having("feature")
            for text in self._findings(own)
        ]
        if lines:
            rest = [f"and {len(lines) - _MOST_LINES:,} more"] if len(lines) > _MOST_LINES else []
            heading = "These rows are unlike the training rows, so their predictions may be wrong:"
            warn("\n- ".join([heading, *lines[:_MOST_LINES], *rest]))

    def _findings(self, column: Column) -> list[str]:
        name, rows, found = column.name, self.rows, []
        if self._is_excess(count := self.missing.get(name, 0), column.missing_share, _MORE_MISSING):
            found.append(
                f"is empty in {count:,} of {rows:,} rows, against {column.missing_share:.0%} in training."
            )
        count, label = self.unseen.get(name, (0, ""))
        if self._is_excess(count, column.other_share, _MORE_UNSEEN):
            found.append(f"has an unseen label in {count:,} of {rows:,} rows, such as {quoted(label)}.")
        if name in self.far:
            count, distances, example = self.far[name]
            # Even under a tail as heavy as 1 / x, only so many new rows are expected at each distance.
            expected = rows / self.schema.rows / distances
            if special.pdtrc(np.arange(len(distances)), expected).min() < _FAR_BY_CHANCE or count == rows:
                found.append(
                    f"is far outside its training range ({column.show(column.low)} to {column.show(column.high)}) "
                    f"in {count:,} of {rows:,} rows, such as {column.show(example)}. Check its unit."
                )
        if name in self.without_zone:
            found.append(
                f"has no time zone, so it is read as the time in {column.time_zone}, as in training."
            )
        return found

    def _is_excess(self, count: int, usual: float, margin: float) -> bool:
        if count <= (usual + margin * (1 - usual)) * self.rows:
            return False
        chance = min(usual + 1 / self.schema.rows, 1)
        return bool(special.bdtrc(count - 1, self.rows, chance) < _BY_CHANCE)
