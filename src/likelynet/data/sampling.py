"""The rows to fit: a whole table, or for a file that does not fit in memory a random sample and the rest."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from likelynet.data.dataset import Dataset
from likelynet.data.files.sheet import Share
from likelynet.data.observations import ColumnNames, Observations, Roles, observe
from likelynet.data.reading import read_dataset
from likelynet.data.schema import Column
from likelynet.data.series import as_text
from likelynet.data.source import Source
from likelynet.data.table import Table
from likelynet.data.targets import MOST_CLASSES

SAMPLE_CELLS = 4_000_000
FEWEST_SAMPLE_ROWS = 20_000
_PER_RARE_VALUE = 3
_MOST_RARE_NUMBERS = 1000


class Sample(NamedTuple):
    table: Table
    rest: Callable[[], Iterator[Table]] | None = None  # this process's other rows
    other_rows: int = 0  # with a target, over all processes
    empty_targets: int = 0  # among the other rows

    def joined_to(self, dataset: Dataset, roles: Roles) -> Dataset:
        """The sample's dataset, from which the other rows can be read."""
        if (rest := self.rest) is None:
            return dataset
        roles = dataclasses.replace(roles, groups=None)
        return dataset.followed_by(read_dataset(dataset.schema, piece, roles) for piece in rest())


def draw_sample(source: Source, roles: Roles, seed: int, share: Share) -> Sample:
    if not (roles.are_all_columns and source.is_large):
        return Sample(source.whole)
    if (key := (roles.target_names(), roles.groups, seed)) not in source.samples:
        source.samples[key] = _Reservoir(source, roles, seed, share).sample()
    return source.samples[key]


class _Held(NamedTuple):
    """Rows that may end up in the sample."""

    table: Table
    keys: np.ndarray  # the sample is the rows with the lowest
    targets: pl.DataFrame
    fills: np.ndarray  # whether the row has the first filled cell of some column

    def take(self, rows: np.ndarray) -> _Held:
        return _Held(self.table.take(rows), self.keys[rows], self.targets[rows], self.fills[rows])


class _Reservoir:
    """Rows are sampled by a hash of their number or group, so the file's order and the shares do not matter."""

    def __init__(self, source: Source, roles: Roles, seed: int, share: Share) -> None:
        self.source, self.roles, self.group, self.seed, self.share = (
            source,
            Roles(ColumnNames(roles.target_names()), categorical=roles.categorical),
            roles.groups,
            seed,
            share,
        )
        self.threshold, self.filled = 2**64 - 1, set[int]()

    def sample(self) -> Sample:
        held, rows, empty, known = list[_Held](), 0, 0, tuple[Column, ...]()
        for piece in self.source.pieces(self.share):
            observed = observe(piece, self.roles, known)
            rows, empty = rows + observed.table.rows, empty + observed.empty_targets
            if observed.table.rows:
                held, known = [self._thinned([*held, self._keyed(observed)])], observed.columns
        shares = self.share.gather((held, rows, empty, self.threshold))
        parts, counts, empties, thresholds = zip(*shares, strict=True)
        held, rows, empty = [own for part in parts for own in part], sum(counts), sum(empties)
        self.threshold = min(thresholds)
        if not held:
            return Sample(next(self.source.pieces()))  # whose empty targets the caller reports
        table = self._thinned(held).table
        table = table.take(np.argsort(table.row_numbers))

        def rest() -> Iterator[Table]:
            for piece in self.source.pieces(self.share):
                piece.origin.settled.update(table.origin.settled)
                if len(others := np.flatnonzero(~np.isin(piece.row_numbers, table.row_numbers))):
                    yield piece.take(others)

        return Sample(table, rest, rows - table.rows, empty)

    def _keyed(self, observed: Observations) -> _Held:
        table, y = observed.table, observed.y.reshape(observed.table.rows, -1)
        basis = pl.Series(table.row_numbers)
        if self.group is not None:
            basis = as_text(table.cells(table.position(self.group))).str.strip_chars().str.to_lowercase()
        # Else a column that is rarely filled could be empty in the sample, and so be ignored.
        fills = np.zeros(table.rows, bool)
        for column in set(range(table.width)) - self.filled:
            if len(present := table.cells(column).is_not_null().arg_true()):
                fills[present[0]] = True
                self.filled.add(column)
        targets = {str(k): own.tolist() if own.dtype == object else own for k, own in enumerate(y.T)}
        return _Held(table, basis.hash(self.seed).to_numpy(), pl.DataFrame(targets, strict=False), fills)

    def _thinned(self, parts: list[_Held]) -> _Held:
        tables, keys, targets, fills = zip(*parts, strict=True)
        joined = pl.concat(targets, how="vertical_relaxed")
        held = _Held(Table.joined(tables), np.concatenate(keys), joined, np.concatenate(fills))
        most = max(SAMPLE_CELLS // held.table.width, FEWEST_SAMPLE_ROWS)
        if held.table.rows > most:
            self.threshold = min(self.threshold, int(np.partition(held.keys, most)[most]))
        return held.take(
            np.flatnonzero((held.keys <= self.threshold) | held.fills | _is_telling(held.targets))
        )


def _is_telling(targets: pl.DataFrame) -> np.ndarray:
    """Rows that decide which families can take the target: its extremes, a fraction, and each rare value."""
    found = pl.repeat(False, targets.height, eager=True)
    for target in targets:
        if target.dtype.is_float():
            target = target.fill_nan(None)
            for marked in (target == target.min(), target == target.max(), target != target.floor()):
                found |= (marked & (marked.cum_sum() == 1)).fill_null(False)
        if target.n_unique() <= (_MOST_RARE_NUMBERS if target.dtype.is_float() else MOST_CLASSES + 1):
            found |= (
                target.to_frame("t").select(pl.int_range(pl.len()).over("t") < _PER_RARE_VALUE).to_series()
            )
    return found.to_numpy()
