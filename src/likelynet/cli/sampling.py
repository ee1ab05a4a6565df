"""Split a table that does not fit in memory into a random sample that does, and the rest."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from likelynet.cli.files import match_labels
from likelynet.cli.roles import Roles
from likelynet.tabular.classifier import MOST_CLASSES
from likelynet.tabular.fitting.team import Team

SAMPLE_CELLS = 4_000_000
_FEWEST_ROWS = 20_000
_PER_RARE_VALUE = 3
ROW, _KEY = "\0row", "\0key"  # names that no file's columns have


class Split:
    """Rows are sampled by a hash of their number or group, so the file's order and the shares do not matter."""

    def __init__(
        self, pieces: Callable[[], Iterable[pl.DataFrame]], roles: Roles, seed: int, team: Team
    ) -> None:
        """`pieces` gives this process's share, with each row's number in the column `ROW`."""
        self.pieces, self.roles, self.seed = pieces, roles, seed
        held: list[pl.DataFrame] = []
        self.threshold, rows = 2**64 - 1, 0
        for piece in pieces():
            held, rows = [self._thinned([*held, self._keyed(piece)])], rows + piece.height
        shares = team.gather((held, rows, self.threshold))
        self.threshold = min(threshold for *_, threshold in shares)
        frames = [frame for held, *_ in shares for frame in held]
        sample = self._thinned(frames).sort(ROW) if frames else pl.DataFrame(schema=[ROW, _KEY])
        self.rows, self._numbers = sum(rows for _, rows, _ in shares), sample[ROW].implode()
        self.sample = pl.DataFrame([column for column in sample if column.name not in (ROW, _KEY)])

    def _keyed(self, piece: pl.DataFrame) -> pl.DataFrame:
        return piece.with_columns(piece[self.roles.group or ROW].hash(self.seed).alias(_KEY))

    def _thinned(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        frame = pl.concat(frames)
        most = max(SAMPLE_CELLS // frame.width, _FEWEST_ROWS)
        if frame.height > most:
            self.threshold = min(self.threshold, int(np.partition(frame[_KEY].to_numpy(), most)[most]))
        return frame.filter((frame[_KEY] <= self.threshold) | self._is_telling(frame))

    def _is_telling(self, frame: pl.DataFrame) -> pl.Series:
        """Rows that decide which families can take the target: its extremes, a fraction, and each rare value."""
        found = pl.repeat(False, frame.height, eager=True)
        for target in (frame[name] for name in self.roles.targets):
            if target.dtype != pl.String:
                for marked in (target == target.min(), target == target.max(), target != target.floor()):
                    found |= (marked & (marked.cum_sum() == 1)).fill_null(False)
            if target.n_unique() <= (MOST_CLASSES + 1 if target.dtype == pl.String else 1000):
                found |= (
                    target.to_frame("t")
                    .select(pl.int_range(pl.len()).over("t") < _PER_RARE_VALUE)
                    .to_series()
                )
        return found

    def rest(self) -> Iterator[pl.DataFrame]:
        """This process's other rows, with labels spelt as in the sample."""
        labels = {
            column.name: column.drop_nulls().unique().to_list()
            for column in self.sample
            if column.dtype == pl.String
        }
        for piece in self.pieces():
            piece = piece.filter(~piece[ROW].is_in(self._numbers))
            if piece.height:
                yield piece.with_columns(
                    match_labels(piece[name], known).alias(name) for name, known in labels.items()
                ).drop(ROW)
