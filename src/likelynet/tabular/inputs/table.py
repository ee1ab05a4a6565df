"""One view of NumPy arrays and data frames: named columns of numbers, categories or dates."""

import datetime
import difflib
import functools
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from sklearn.utils import check_array

Kind = Literal["number", "category", "date"]
Key = str | int

MOST_COLUMNS = 20_000
FLAGS = dict.fromkeys(["true", "True", "TRUE"], "1") | dict.fromkeys(["false", "False", "FALSE"], "0")
_MICROSECONDS_A_DAY = 86_400e6


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or bool(value != value)


def label_of(value: Any) -> str | None:
    """A category as text. 1, 1.0 and "1" are one category, as a column's type often changes on the way."""
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def level_of(value: Any) -> str | None:
    """`label_of` for a feature, where True, "true" and 1 are one category too."""
    label = label_of(value)
    return label and FLAGS.get(label, label)


class Table:
    """Columns are found by name if the input has text names, and otherwise by position."""

    def __init__(self, X: Any, argument: str = "X") -> None:
        self.argument = argument
        self.names: list[str] | None = None
        self._array: np.ndarray | None = None
        try:
            frame = None if isinstance(X, np.ndarray) else nw.from_native(X, pass_through=True)
        except DuplicateError as error:
            raise ValueError(f"{argument} has several columns of one name; rename them. {error}") from None
        if isinstance(frame, nw.LazyFrame):
            raise ValueError(f"{argument} is a lazy frame; collect it first")
        if isinstance(frame, nw.DataFrame):
            self._frame, self._labels = frame, frame.columns
            self.rows, self.width = frame.shape
            if all(isinstance(name, str) for name in frame.columns):
                self.names = frame.columns
        else:
            self._array = _as_array(X, argument)
            self.rows, self.width = self._array.shape
        if self.width > MOST_COLUMNS:
            raise ValueError(f"{argument} has {self.width:,} columns; the limit is {MOST_COLUMNS:,}")

    def describe(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names else f"column {column}"

    def position(self, key: Key, argument: str) -> int:
        if isinstance(key, numbers.Integral) and -self.width <= key < self.width:
            return int(key) % self.width
        if self.names and key in self.names:
            return self.names.index(str(key))
        nearest = difflib.get_close_matches(str(key), self.names or [], n=1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        if self.names is None:
            hint = f"; its columns have no names, so give a position from 0 to {self.width - 1}"
        raise ValueError(f"{argument} names the column {key!r}, which {self.argument} does not have{hint}")

    def positions(self, names: list[str]) -> np.ndarray:
        index = {name: k for k, name in enumerate(self.names or [])}
        return np.array(
            [index[name] if name in index else self.position(name, "the model") for name in names]
        )

    def subset(self, rows: np.ndarray) -> "Table":
        """Rows in rising order, without repeats."""
        return self if len(rows) == self.rows else Table(self.take(rows), self.argument)

    def take(self, rows: np.ndarray, column: int | None = None, column_rows: np.ndarray | None = None) -> Any:
        """Those rows, as the kind of table that was given. One column may come from other rows."""
        if self._array is not None:
            array = self._array[rows]
            if column is not None:
                array[:, column] = self._array[column_rows, column]
            return array
        frame = self._frame[rows]
        if column is not None and column_rows is not None:
            frame = frame.with_columns(self._series(column)[column_rows])
        return frame.to_native()

    def column(self, column: int) -> Any:
        return self._series(column).to_native() if self._array is None else self._array[:, column]

    def level_order(self, column: int, labels: list[str]) -> list[str]:
        """The labels in the order that the column's type declares, or else sorted."""
        dtype: Any = getattr(self.column(column), "dtype", None)
        declared = (
            list(map(level_of, dtype.categories))
            if type(dtype).__name__ in ("CategoricalDtype", "Enum")
            else []
        )
        present = set(labels)
        by_value = all(label.lstrip("-").isdigit() for label in present)
        return [label for label in declared if label in present and label is not None] or sorted(
            present, key=int if by_value else str
        )

    def _series(self, column: int) -> nw.Series:
        return self._frame.get_column(self._labels[column])

    @functools.cached_property
    def _dtypes(self) -> list[Any]:
        return self._frame.schema.dtypes()

    def _values(self, column: int) -> np.ndarray:
        if self._array is not None:
            return self._array[:, column]
        series = self._series(column)
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            exact = series.dtype.is_integer() and not series.null_count()
            return series.to_numpy() if exact else series.cast(nw.Float64).to_numpy()
        return np.fromiter(series.to_list(), object, self.rows)

    def kind(self, column: int) -> Kind:
        if self._array is None:
            dtype = self._dtypes[column]
            if dtype in (nw.Datetime, nw.Date):
                return "date"
            if dtype in (nw.Categorical, nw.Enum, nw.Boolean):
                return "category"
            if dtype.is_numeric() or dtype == nw.Duration:
                return "number"
        values = self._values(column)
        if values.dtype.kind != "O":
            return (
                "date"
                if values.dtype.kind == "M"
                else "number"
                if values.dtype.kind in "biufm"
                else "category"
            )
        types = {type(value) for value in values.tolist()}
        if odd := [kind for kind in types if issubclass(kind, dict | list | set | tuple | np.ndarray)]:
            raise TypeError(
                f"{self.describe(column)} holds a {odd[0].__name__}, but each argument must be a string, a date "
                "or a number; flatten the column or drop it"
            )
        types = {kind for kind in types if kind.__name__ not in ("NoneType", "NAType", "NaTType")}
        if bool not in types and all(issubclass(kind, numbers.Number | datetime.timedelta) for kind in types):
            return "number"
        return "date" if all(issubclass(kind, datetime.date | float) for kind in types) else "category"

    def numbers(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """(rows, columns) in double precision, with NaN for a missing cell."""
        if self._array is not None and self._array.dtype.kind in "biuf":
            block = self._array[:, columns].astype(float, copy=False)
        elif (
            self._array is None
            and len(columns) > 1
            and all(self._dtypes[k].is_float() or self._dtypes[k].is_integer() for k in columns)
        ):
            block = _as_floats(self._frame[:, list(map(int, columns))].to_numpy())
        else:
            block = np.empty((self.rows, len(columns)), order="F")
            for k, column in enumerate(columns):
                block[:, k] = self._number_column(column)
        if (infinite := np.isinf(block)).any():
            row, k = np.argwhere(infinite)[0]
            raise ValueError(
                f"{self.describe(columns[k])} has {infinite[:, k].sum()} infinite values, such as {block[row, k]} "
                f"at position {row}; replace them with a number, or with NaN for missing"
            )
        return block

    def _number_column(self, column: int) -> np.ndarray:
        values = self._values(column)
        if values.dtype.kind in "biuf":
            return values
        if values.dtype.kind == "m":
            return values / np.timedelta64(1, "s")
        result = np.full(self.rows, np.nan)
        for row, value in enumerate(values.tolist()):
            try:
                if not is_missing(value):
                    result[row] = (
                        value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)
                    )
            except (TypeError, ValueError):
                raise ValueError(
                    f"{self.describe(column)} must hold numbers, but has {value!r} at position {row}; "
                    "correct it, or use NaN for missing"
                ) from None
        return result

    def days(self, column: int) -> np.ndarray:
        """Days since 1970 on the local clock, with NaN for a missing cell."""
        if self._array is None and (series := self._series(column)).dtype in (nw.Datetime, nw.Date):
            if getattr(series.dtype, "time_zone", None):
                series = series.dt.replace_time_zone(None)
            values = series.to_numpy()
        else:
            values = self._values(column)
        try:
            if values.dtype.kind != "M":
                values = np.array([None if is_missing(value) else str(value) for value in values.tolist()])
            moments = values.astype("datetime64[us]")
        except ValueError as error:
            raise ValueError(
                f"{self.describe(column)} must hold dates, such as 2024-01-31: {error}"
            ) from None
        return np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / _MICROSECONDS_A_DAY)

    def categories(self, column: int) -> tuple[list[str | None], np.ndarray]:
        """Labels, which may repeat, and each row's index among them."""
        values = self._values(column)
        if values.dtype.kind != "O":
            distinct, codes = np.unique(values, return_inverse=True)
            return list(map(level_of, distinct.tolist())), codes
        cells = values.tolist()
        index = {value: k for k, value in enumerate(dict.fromkeys(cells))}
        return list(map(level_of, index)), np.fromiter(map(index.__getitem__, cells), np.int64, self.rows)


def _as_array(X: Any, argument: str) -> np.ndarray:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # rows that mix numbers and text keep their numbers
    return check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name=argument)


def _as_floats(block: np.ndarray) -> np.ndarray:
    if block.dtype == object:  # nullable or decimal columns
        block = np.where(np.vectorize(is_missing, otypes=[bool])(block), np.nan, block)
    return block.astype(float, copy=False)
