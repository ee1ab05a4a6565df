"""Everything that was decided about a table's columns when a model was fitted."""

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from likelynet.data.cells.labels import Vocabulary, label_of
from likelynet.data.messages import counted, listed, quoted
from likelynet.data.options import ReadOptions

Kind = Literal["number", "label", "date", "time", "duration"]
Role = Literal["feature", "ignored", "exposure", "target", "trials", "event", "weight", "group"]
TargetForm = Literal["numbers", "classes", "flags", "bounds", "successes"]

ANY_ZONE = "any"
"""In place of a time zone that is not known: each time is taken as its own clock shows it."""

_FORMS = {
    "numbers": "numbers",
    "flags": "0 or 1 for each of several labels",
    "bounds": "a lower and an upper bound, which are equal unless the value is censored",
    "successes": "successes out of trials",
}


@dataclass(frozen=True)
class Spelling:
    """How the training table wrote a column. It settles what a later table leaves open."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None
    separator: str | None = None  # a file with another may have another decimal mark too


@dataclass(frozen=True)
class Column:
    """A column's role, how it is read, and what the training rows held.

    As numbers, a date is days since 1970 on the clock of `time_zone`, and a time or a duration is seconds.
    A label's code is its position in `labels`; then come `other_code` and `missing_code`.
    """

    name: str
    role: Role = "feature"
    kind: Kind | None = None  # None until it is decided, and for a column that is never read
    spelling: Spelling = Spelling()
    time_zone: str | None = None
    labels: tuple[str, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    missing_share: float = 0.0
    other_share: float = 0.0  # of new rows, how many are expected to have none of the `labels`
    note: str = ""  # why some or all of it is ignored

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels)

    @property
    def other_code(self) -> int:
        return len(self.labels)

    @property
    def missing_code(self) -> int:
        return len(self.labels) + 1

    def show(self, value: float) -> str:
        """One of its numbers, as a person would write it."""
        if self.kind == "date" and abs(value) < 1e7:
            return str(np.datetime64(round(value * 86_400), "s")).replace("T", " ").removesuffix(" 00:00:00")
        if self.kind == "time":
            return f"{value // 3600:02.0f}:{value // 60 % 60:02.0f}"
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.4g}"

    @property
    def description(self) -> str:
        if self.role == "ignored":
            return self.note
        kinds = {
            "number": "numbers",
            "date": "dates",
            "time": "times of day",
            "duration": "durations in seconds",
        }
        parts = [kinds.get(str(self.kind), "labels" if self.kind else "")]
        if self.labels:
            parts = [f"{counted(len(self.labels), 'label')}: {listed(self.labels, 4)}"]
        if math.isfinite(self.low):
            parts[0] += f" from {self.show(self.low)} to {self.show(self.high)}"
        if self.time_zone not in (None, ANY_ZONE):
            parts.append(f"time zone {self.time_zone}")
        if self.spelling.decimal == ",":
            parts.append("decimal comma")
        if self.spelling.date_order:
            parts.append(f"date order {self.spelling.date_order}")
        if self.missing_share:
            parts.append(f"{100 * self.missing_share:.2g}% missing")
        return "; ".join(filter(None, [*parts, self.note]))


@dataclass(frozen=True)
class Target:
    """What the target's values mean."""

    form: TargetForm
    names: tuple[str, ...] = ()  # of its columns, if they had any
    width: int = 1  # how many numbers each row has, once it is read
    classes: np.ndarray | None = None  # sorted, as scikit-learn's metrics assume
    ranks: tuple[
        int, ...
    ] = ()  # each class's index in the family, which differs if the classes have an order
    in_seconds: bool = False  # whether it was a duration

    @property
    def has_classes(self) -> bool:
        return self.classes is not None

    @functools.cached_property
    def ranked_classes(self) -> list[object]:
        """In the family's order."""
        return [] if self.classes is None else self.classes[np.argsort(self.ranks)].tolist()

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary([str(label_of(label)) for label in self.ranked_classes])

    @property
    def description(self) -> str:
        if self.form == "classes":
            return f"{len(self.ranks):,} classes: {listed(self.vocabulary.labels, 8)}"
        return _FORMS[self.form] + ", in seconds" * self.in_seconds


@dataclass(frozen=True)
class Schema:
    """How a model reads a table: `model.schema_`. Print it, or look a column up by its name."""

    columns: tuple[Column, ...]  # a column with two roles is here twice
    target: Target
    inputs: tuple[str, ...]  # the columns of X in order, for a table that has no names
    has_names: bool
    has_text_names: bool  # scikit-learn reports names only if all of them are text
    options: ReadOptions = ReadOptions()  # noqa: RUF009
    rows: int = 0  # in the training table; 0 if that and the columns' ranges are not known

    def __getitem__(self, name: str | int) -> Column:
        return {column.name: column for column in reversed(self.columns)}[str(name)]

    def having(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role == role]

    def name_of(self, role: Role) -> str | None:
        return next((column.name for column in self.having(role)), None)

    @functools.cached_property
    def numeric(self) -> list[Column]:
        """The columns of `Features.numbers`."""
        return [column for column in self.having("feature") if column.kind != "label"]

    @functools.cached_property
    def labelled(self) -> list[Column]:
        """The columns of `Features.codes`."""
        return [column for column in self.having("feature") if column.kind == "label"]

    @functools.cached_property
    def exposure(self) -> Column | None:
        return next(iter(self.having("exposure")), None)

    @functools.cached_property
    def needed(self) -> list[Column]:
        """What a prediction reads."""
        return [*self.numeric, *self.labelled, *self.having("exposure")]

    @functools.cached_property
    def needed_in_order(self) -> np.ndarray:
        """The position of each `needed` column among the `inputs`."""
        order = {name: position for position, name in enumerate(self.inputs)}
        return np.array([order[column.name] for column in self.needed], dtype=np.int64)

    @functools.cached_property
    def is_plain(self) -> np.ndarray:
        """For each `numeric` column, whether it is of numbers, and not of dates or times."""
        return np.array([column.kind == "number" for column in self.numeric], bool)

    def __repr__(self) -> str:
        rows = [("column", "role", "read as")]
        rows.append((", ".join(self.target.names) or "y", "target", self.target.description))
        rows += [(own.name, own.role, own.description) for own in self.columns if own.role != "target"]
        width = min(max(len(name) for name, *_ in rows), 40)
        lines = [f"{' '.join(name.split()):{width}}  {role:8}  {text}".rstrip() for name, role, text in rows]
        for name, value in self.options.given.items():
            shown = listed(value) if name == "missing" else quoted(str(value))
            lines.append(f"Option {name}: {shown}")
        return "\n".join(lines)
