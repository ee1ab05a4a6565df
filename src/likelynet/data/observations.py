"""The rows of a table that count, with their targets, weights and groups, from columns or given beside it."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from likelynet.data.cells.labels import label_of
from likelynet.data.columns import is_declared_categorical, read_labels, read_values
from likelynet.data.messages import CellError, counted, listed, option, quoted, warn
from likelynet.data.schema import Column, Kind, Role, TargetForm
from likelynet.data.series import as_series
from likelynet.data.table import Table

_EVENTS = dict.fromkeys(["1", "true", "yes", "y"], True) | dict.fromkeys(["0", "false", "no", "n"], False)


class ColumnNames(tuple[str, ...]):
    """Text that is known to name columns, and not to be labels."""


class Computed(NamedTuple):
    """A target that is a function of some columns of numbers."""

    names: tuple[str, ...]
    function: Callable[[dict[str, np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Roles:
    """The arguments of `fit` that go with each row. Each is a column's name, a value for each row, or None."""

    y: Any
    sample_weight: Any = None
    groups: Any = None
    event: Any = None
    trials: Any = None
    categorical: Any = None  # as given for the features, as it may name the target too

    def target_names(self, table: Table | None = None) -> tuple[str, ...]:
        """Empty if y holds values. A list of text holds names, unless it has a label for each row of a frame."""
        y = self.y
        if isinstance(y, Computed | ColumnNames | str):
            return (y,) if isinstance(y, str) else y.names if isinstance(y, Computed) else y
        if not isinstance(y, list | tuple) or not y or not all(isinstance(name, str) for name in y):
            return ()
        in_memory = table is not None and table.origin.format == "memory"
        return (
            ()
            if table and in_memory and (len(y) == table.rows or not any(map(table.has, y[:50])))
            else tuple(y)
        )

    @property
    def are_all_columns(self) -> bool:
        others = (self.sample_weight, self.groups, self.event, self.trials)
        return bool(self.target_names()) and all(own is None or isinstance(own, str) for own in others)


@dataclass(frozen=True)
class Observations:
    table: Table
    y: np.ndarray  # (rows,) or (rows, columns), of numbers or labels
    weight: np.ndarray
    groups: np.ndarray | None  # numbered from 0
    kept: np.ndarray  # the rows' positions in the table that was given
    columns: tuple[Column, ...]  # those that gave the above
    target_names: tuple[str, ...]
    pair_form: TargetForm | None  # what an event or trials made of y
    categories: list[str] | None  # those that y's type declares
    is_ordered: bool  # whether it declares an order too
    in_seconds: bool
    empty_targets: int  # rows that were left out

    def take(self, rows: np.ndarray) -> Observations:
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        taken = {"y": self.y[rows], "weight": self.weight[rows], "kept": self.kept[rows], "groups": groups}
        return dataclasses.replace(self, table=self.table.take(rows), **taken)

    @property
    def subject(self) -> str:
        return f"the target {listed(self.target_names)}" if self.target_names else "y"


def observe(table: Table, roles: Roles, known: Sequence[Column] = ()) -> Observations:
    """Rows of weight 0 are left out, and so are rows whose cells in the target's columns are all empty."""
    reader, names = _RoleReader(known), roles.target_names(table)
    _check_roles(table, roles, names)
    given = None if names else _given_target(roles.y, table.rows)
    kept = np.arange(table.rows)
    if names:
        labelled = table.positions_of(roles.categorical, option("categorical"))
        targets = [reader.target(table, name, table.position(name) in labelled) for name in names]
        kept = np.flatnonzero(~np.all([_is_empty(own) for own in targets], axis=0))
    rows, empty = table.rows, table.rows - len(kept)
    weight = reader.numbers(_rows(table, kept), roles.sample_weight, "weight", "sample_weight", kept, rows)
    weight = (
        np.ones(len(kept))
        if weight is None
        else as_weights(weight, len(kept), lambda row: table.describe_row(kept[row]))
    )
    if not weight.all():
        kept, weight = kept[weight > 0], weight[weight > 0]
    whole, table = table, _rows(table, kept)
    declared = roles.y
    if given is not None:
        y = given if len(kept) == rows else given[kept]
        names = tuple(map(str, getattr(roles.y, "columns", ())))
        names = names or ((roles.y.name,) if isinstance(getattr(roles.y, "name", None), str) else ())
    elif isinstance(roles.y, Computed):
        columns = {
            name: numeric_target(own[kept], table, name) for name, own in zip(names, targets, strict=True)
        }
        y, declared = _one_or_two_axes(roles.y.function(columns)), None
    else:
        declared = whole.native_column(whole.position(names[0])) if len(names) == 1 else None
        y = _one_or_two_axes(np.column_stack([own[kept] for own in targets]))
    in_seconds = y.dtype.kind == "m" or any(own.kind == "duration" for own in reader.columns)
    y = y / np.timedelta64(1, "s") if y.dtype.kind == "m" else y
    pair_form: TargetForm | None = None
    if roles.trials is not None or roles.event is not None:
        if y.ndim > 1:
            raise ValueError(f"{option('event')} and {option('trials')} each go with a single target")
        value = numeric_target(y, table, *names)
        if roles.trials is not None:
            pair_form, second = (
                "successes",
                reader.numbers(table, roles.trials, "trials", "trials", kept, rows),
            )
        else:
            pair_form, second = (
                "bounds",
                np.where(reader.events(table, roles.event, kept, rows), value, math.inf),
            )
        y = np.column_stack([value, second])  # type: ignore[list-item]
    groups = reader.groups(table, roles.groups, kept, rows)
    dtype: Any = getattr(declared, "dtype", None)
    has_levels = type(dtype).__name__ in ("CategoricalDtype", "Enum")
    categories = [str(label_of(label)) for label in dtype.categories] if has_levels else None
    ordered = has_levels and getattr(dtype, "ordered", True)
    return Observations(
        table,
        y,
        weight,
        groups,
        kept,
        tuple(reader.columns),
        names,
        pair_form,
        categories,
        ordered,
        in_seconds,
        empty,
    )


def report_empty_targets(empty: int, left: int, names: Sequence[str]) -> None:
    if empty and not left:
        raise ValueError(f"the target {listed(names)} is empty in every row")
    if empty:
        warn(f"Left out {counted(empty, 'row')} with an empty target ({listed(names)}).")


def read_trials(table: Table, name: str, known: Sequence[Column]) -> np.ndarray | None:
    return _RoleReader(known).numbers(table, name, "trials", "trials", np.arange(table.rows), table.rows)


def _rows(table: Table, kept: np.ndarray) -> Table:
    return table if len(kept) == table.rows else table.take(kept)


def _check_roles(table: Table, roles: Roles, targets: tuple[str, ...]) -> None:
    if roles.event is not None and roles.trials is not None:
        raise ValueError(f"give {option('event')} or {option('trials')}, not both")
    named = [*targets, *(own for own in (roles.event, roles.trials, roles.groups) if isinstance(own, str))]
    positions = [table.position(name) for name in named]
    if repeated := [position for position in positions if positions.count(position) > 1]:
        raise ValueError(f"{table.describe(repeated[0])} is given two roles; name it once")


def _given_target(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    values = np.asarray(y)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported; give the real and imaginary parts as two targets")
    if values.ndim not in (1, 2) or len(values) != rows:
        raise ValueError(
            f"y has shape {values.shape}, but needs one value, or one row of values, for each of X's {rows} rows"
        )
    return _one_or_two_axes(values)


def _one_or_two_axes(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1:] == (1,) else values


def _is_empty(values: np.ndarray) -> np.ndarray:
    return np.equal(values, None) if values.dtype == object else values != values  # type: ignore[call-overload]


def numeric_target(values: np.ndarray, table: Table, name: str = "y") -> np.ndarray:
    """One column of a target that has to hold numbers, in double precision."""
    if values.dtype.kind in "biuf":
        return values.astype(float)
    cells, subject = as_series(values), "y" if name == "y" else f"the target {quoted(name)}"
    if cells.dtype.is_temporal() and cells.dtype != pl.Duration:
        raise ValueError(f"{subject} holds dates; convert them to numbers, such as days")
    try:
        return read_values(cells, Column(name, "target", "number"), table)[1].to_numpy()
    except CellError as error:
        raise ValueError(
            f"{subject} must hold numbers, but holds labels such as {quoted(str(cells[error.position]))} in "
            f"{table.describe_row(error.position)}; correct it or, for labels, use Classifier and a family of classes"
        ) from None


def as_weights(
    given: Any, rows: int, describe_row: Callable[[int], str] = "the row at position {}".format
) -> np.ndarray:
    weight = (
        np.ones(rows) if given is None else np.array(_beside(np.asarray(given, float), "sample_weight", rows))
    )
    if (bad := ~((weight >= 0) & (weight < math.inf))).any():
        raise ValueError(
            f"{bad.sum()} of {len(bad)} weights are negative, infinite or NaN, such as {weight[bad][0]:g} in "
            f"{describe_row(int(bad.argmax()))}. Use 0 to leave a row out."
        )
    return weight


class _RoleReader:
    """Reads the columns that have roles, and keeps how it read them."""

    def __init__(self, known: Sequence[Column]) -> None:
        self.known: Mapping[tuple[str, Role], Column] = {(own.name, own.role): own for own in known}
        self.columns: list[Column] = []

    def _read(self, table: Table, name: str, role: Role, kind: Kind | None) -> tuple[Column, pl.Series]:
        position = table.position(name)
        column = self.known.get((name, role), Column(name, role, kind))
        with table.naming(table.describe(position)):
            column, values = read_values(table.cells(position), column, table)
        self.columns.append(column)
        return column, values

    def target(self, table: Table, name: str, is_label: bool) -> np.ndarray:
        column, values = self._read(table, name, "target", "label" if is_label else None)
        if column.kind in ("date", "time"):
            raise ValueError(f"the target {quoted(name)} holds dates; convert them to numbers, such as days")
        position = table.position(name)
        is_typed = values.dtype == pl.Boolean or is_declared_categorical(values) or table.is_numeric[position]
        # A frame's own labels become the classes, unless some cell is empty.
        if table.origin.format == "memory" and is_typed and not values.null_count():
            return np.asarray(table.native_column(position))
        if column.kind != "label":
            return values.to_numpy()
        with table.naming(table.describe(table.position(name))):
            labels = read_labels(values, column, table)
        return np.array(labels.distinct, dtype=object)[labels.of_row]

    def _filled(self, table: Table, name: str, argument: str, empty: np.ndarray) -> None:
        if empty.any():
            raise ValueError(
                f"{option(argument, name)} has {counted(int(empty.sum()), 'empty cell')}, such as in "
                f"{table.describe_row(int(empty.argmax()))}; fill them in, or delete those rows"
            )

    def numbers(
        self, table: Table, given: Any, role: Role, argument: str, kept: np.ndarray, rows: int
    ) -> np.ndarray | None:
        if given is None:
            return None
        if not isinstance(given, str):
            return _beside(np.array(given, dtype=float), argument, rows)[kept]
        values = self._read(table, given, role, "number")[1].to_numpy()
        self._filled(table, given, argument, np.isnan(values))
        return values

    def _labels(self, table: Table, name: str, role: Role, argument: str) -> tuple[list[str], np.ndarray]:
        column, cells = self._read(table, name, role, "label")
        with table.naming(table.describe(table.position(name))):
            distinct, index = read_labels(cells, column, table, merge_codes=role == "event")
        self._filled(table, name, argument, np.array([label is None for label in distinct], bool)[index])
        return list(map(str, distinct)), index

    def events(self, table: Table, given: Any, kept: np.ndarray, rows: int) -> np.ndarray:
        if isinstance(given, str):
            labels, index = self._labels(table, given, "event", "event")
        else:
            cells = as_series(_beside(np.asarray(given), "event", rows)[kept])
            distinct, index = read_labels(cells, Column("event", "event"), table)
            labels = list(map(str, distinct))
        for code, label in enumerate(labels):
            if label.lower() not in _EVENTS:
                raise ValueError(
                    f"{option('event', given if isinstance(given, str) else ...)} holds {quoted(label)} in "
                    f"{table.describe_row(int((index == code).argmax()))}; write 1, yes or true where the target "
                    "was observed, and 0, no or false where it is censored"
                )
        return np.array([_EVENTS[label.lower()] for label in labels], bool)[index]

    def groups(self, table: Table, given: Any, kept: np.ndarray, rows: int) -> np.ndarray | None:
        if given is None:
            return None
        if isinstance(given, str):
            return self._labels(table, given, "group", "groups")[1]
        labels = _beside(np.asarray(given), "groups", rows)[kept]
        return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]


def _beside(values: np.ndarray, argument: str, rows: int) -> np.ndarray:
    """Values that were given beside the table. A single one stands for all rows."""
    if values.shape not in ((), (rows,)):
        raise ValueError(
            f"{argument} has shape {values.shape}, but needs one value for each of the {rows} rows"
        )
    return np.broadcast_to(values, rows)
