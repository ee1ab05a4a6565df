"""The columns that are not features: the target and what goes with it."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from likelynet.cli.files import Kind
from likelynet.cli.files.names import listed, quoted

_EVENTS = {
    "1": True,
    "true": True,
    "yes": True,
    "y": True,
    "0": False,
    "false": False,
    "no": False,
    "n": False,
}


class Roles(NamedTuple):
    targets: list[str]
    weight: str | None = None
    event: str | None = None
    trials: str | None = None
    exposure: str | None = None
    group: str | None = None

    def check(self) -> None:
        if not self.targets:
            raise ValueError("name the column to predict with --target")
        if (self.event or self.trials) and len(self.targets) > 1 or (self.event and self.trials):  # noqa: RUF021
            raise ValueError("--event and --trials each go with a single --target, and not with each other")
        named = [*self.targets, *filter(None, [self.event, self.trials, self.exposure, self.group])]
        if repeated := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"column {quoted(repeated[0])} is given two roles; name it once")

    @property
    def kinds(self) -> dict[str, Kind | None]:
        """Targets are of whichever kind their cells are."""
        numbers: dict[str, Kind | None] = dict.fromkeys(
            filter(None, [self.weight, self.trials, self.exposure]), "number"
        )
        labels: dict[str, Kind | None] = dict.fromkeys(filter(None, [self.event, self.group]), "category")
        return dict.fromkeys(self.targets) | labels | numbers

    def with_target(self, table: pl.DataFrame) -> pl.DataFrame:
        if dated := [name for name in self.targets if table[name].dtype == pl.Datetime]:
            raise ValueError(
                f"the target {quoted(dated[0])} holds dates; convert them to numbers, such as days"
            )
        return table.filter(self.has_target(table))

    def has_target(self, table: pl.DataFrame) -> pl.Series:
        return table.select(pl.any_horizontal(table[name].is_not_null() for name in self.targets)).to_series()

    def features(self, table: pl.DataFrame) -> pl.DataFrame:
        others = {*self.targets, self.weight, self.event, self.trials, self.group} - {self.exposure}
        return pl.DataFrame([column for column in table if column.name not in others])

    def target(self, table: pl.DataFrame) -> Any:
        first = table[self.targets[0]]
        if self.trials:
            return np.column_stack([first.to_numpy(), _filled(table, self.trials, "--trials").to_numpy()])
        if self.event:
            return np.column_stack(
                [first.to_numpy(), np.where(self._events(table), first.to_numpy(), math.inf)]
            )
        return first if len(self.targets) == 1 else pl.DataFrame([table[name] for name in self.targets])

    def weights(self, table: pl.DataFrame) -> np.ndarray | None:
        return None if self.weight is None else _filled(table, self.weight, "--weight").to_numpy()

    def groups(self, table: pl.DataFrame) -> np.ndarray | None:
        return None if self.group is None else _filled(table, self.group, "--group").to_numpy()

    def _events(self, table: pl.DataFrame) -> np.ndarray:
        cells = _filled(table, str(self.event), "--event")
        events = cells.str.to_lowercase().replace_strict(_EVENTS, default=None, return_dtype=pl.Boolean)
        if events.has_nulls():
            raise ValueError(
                f"--event column {quoted(cells.name)} holds {quoted(cells.filter(events.is_null())[0])}; write 1, "
                "yes or true where the target was observed, and 0, no or false where it is censored"
            )
        return events.to_numpy()


def _filled(table: pl.DataFrame, name: str, option: str) -> pl.Series:
    if empty := table[name].null_count():
        raise ValueError(
            f"{option} column {quoted(name)} has {empty:,} empty cells; fill them in, or delete those rows"
        )
    return table[name]


def note_empty_targets(empty: int, left: int, targets: Sequence[str]) -> None:
    if not left:
        raise ValueError(f"the target {listed(targets)} is empty in every row")
    if empty:
        print(f"Left out {empty:,} row{'s' * (empty > 1)} with an empty target.", file=sys.stderr)
