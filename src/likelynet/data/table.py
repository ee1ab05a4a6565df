"""One view of an array, a data frame or a piece of a file: named columns of cells, not yet interpreted."""

import contextlib
import functools
import numbers
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from likelynet.data.cells.numbers import shared_decimal
from likelynet.data.files.sheet import Format, Sheet, check_width, has_content
from likelynet.data.messages import CellError, quoted
from likelynet.data.names import find_column, folded_name, tidy_name
from likelynet.data.options import ReadOptions
from likelynet.data.series import as_series

Key = str | int

MOST_SPARSE_CELLS = 500_000_000
_ROWS_OF_EVIDENCE = 1000


@dataclass(frozen=True)
class Origin:
    """Where a table came from. The pieces of one file share it."""

    format: Format = "memory"
    file_name: str = ""
    options: ReadOptions = ReadOptions()  # noqa: RUF009
    separator: str | None = None
    unnamed: frozenset[str] = frozenset()  # the names that were made up for blank headers
    settled: dict[str, str] = field(default_factory=dict)  # decimal marks and date orders, by earlier pieces

    @property
    def declares_types(self) -> bool:
        return self.format in ("parquet", "memory")


class Table:
    """`native` is a NumPy array, a SciPy sparse matrix, or a pandas or Polars frame."""

    def __init__(
        self, native: Any, keys: Sequence[Any] | None, origin: Origin, row_numbers: np.ndarray | None = None
    ) -> None:
        """`keys` are the columns' names. `row_numbers` are for messages, and default to positions."""
        self.native, self.keys, self.origin, self._row_numbers = native, keys, origin, row_numbers
        self.rows, self.width = native.shape

    @staticmethod
    def in_memory(X: Any, origin: Origin) -> Table:
        native = _as_native(X)
        check_width(native.shape[1])
        return Table(native, list(native.columns) if hasattr(native, "columns") else None, origin)

    @staticmethod
    def of_sheet(sheet: Sheet, file_name: str, options: ReadOptions, settled: dict[str, str]) -> Table:
        """Wholly empty rows are skipped, unless a program wrote them."""
        frame, row_numbers = sheet.frame, np.arange(sheet.frame.height) + sheet.first_row
        if sheet.format != "parquet" and not (filled := has_content(frame)).all():
            frame, row_numbers = frame.filter(filled), row_numbers[filled.to_numpy()]
        names = [tidy_name(header) or f"column_{k}" for k, header in enumerate(sheet.headers, start=1)]
        unnamed = frozenset(
            name for name, header in zip(names, sheet.headers, strict=True) if not header.strip()
        )
        origin = Origin(sheet.format, file_name, options, sheet.separator, unnamed, settled)
        return Table(frame, names, origin, row_numbers)

    @functools.cached_property
    def names(self) -> list[str]:
        """As text. The columns of an array are "0", "1" and so on."""
        return list(map(str, range(self.width) if self.keys is None else self.keys))

    @property
    def has_names(self) -> bool:
        """False for an array, and for a frame whose columns pandas has merely numbered."""
        return self.keys is not None and list(self.keys) != list(range(self.width))

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(self.rows) if self._row_numbers is None else self._row_numbers

    @functools.cached_property
    def _positions(self) -> dict[str, int | None]:
        """None for a name that several columns have."""
        found: dict[str, int | None] = {}
        for position, name in enumerate(self.names):
            found[name] = None if name in found else position
        return found

    def has(self, name: str) -> bool:
        try:
            return name in self._positions or bool(find_column(name, self.names))
        except ValueError:
            return False

    def position(self, key: Key, argument: str = "") -> int:
        """Of a column, by its name or, if no column is named by that number, by its position."""
        if (
            isinstance(key, numbers.Integral)
            and str(key) not in self._positions
            and -self.width <= key < self.width
        ):
            return int(key) % self.width
        name = str(key)
        if (found := self._positions.get(name)) is not None:
            return found
        with self.naming(argument):
            if self.keys is None:
                raise ValueError(
                    f"there is no column {key!r}; an array's columns have no names, "
                    f"so give a position from 0 to {self.width - 1}"
                )
            name = find_column(name, self.names)
            if (found := self._positions[name]) is None:
                raise ValueError(f"{self.names.count(name)} columns are called {quoted(name)}; rename them")
        return found

    def positions(self, names: Sequence[str]) -> list[int]:
        """Of several columns, which must not turn out to be one."""
        found = [self.position(name) for name in names]
        if len(set(found)) < len(set(names)):
            owners: dict[int, str] = {}
            for name, position in zip(names, found, strict=True):
                if owners.setdefault(position, name) != name:
                    with self.naming():
                        raise ValueError(
                            f"{quoted(owners[position])} and {quoted(name)} both match "
                            f"{self.describe(position)}; spell it one way, or add the column that is missing"
                        )
        return found

    def positions_of(self, keys: Any, argument: str) -> set[int]:
        """For an argument that is None, a column or several columns."""
        listing: Any = () if keys is None else [keys] if isinstance(keys, str | numbers.Integral) else keys
        repeated = {key for key in map(folded_name, map(str, listing)) if key in self._repeated}
        found = {self.position(key, argument) for key in listing if folded_name(str(key)) not in repeated}
        return found | {position for key in repeated for position in self._repeated[key]}

    @functools.cached_property
    def _repeated(self) -> dict[str, list[int]]:
        names = (name for name, position in self._positions.items() if position is None)
        return {folded_name(name): [k for k, own in enumerate(self.names) if own == name] for name in names}

    def describe(self, column: int) -> str:
        return f"column {column}" if self.keys is None else f"column {quoted(self.names[column])}"

    def describe_row(self, row: int) -> str:
        number = self.row_numbers[row]
        return f"the row at position {number}" if self.origin.format == "memory" else f"row {number}"

    @contextlib.contextmanager
    def naming(self, subject: str = "") -> Iterator[None]:
        """Put the file, the subject and a bad cell's row before any error's message."""
        try:
            yield
        except (TypeError, ValueError) as error:
            row = f", {self.describe_row(error.position)}" if isinstance(error, CellError) else ""
            message = ": ".join(filter(None, [self.origin.file_name, subject + row, str(error)]))
            raise (TypeError if isinstance(error, TypeError) else ValueError)(message) from None

    def native_column(self, column: int) -> Any:
        native = self.native
        if isinstance(native, pl.DataFrame):
            return native.to_series(int(column))
        if self.keys is not None:
            # By name is several times quicker.
            return native[self.keys[column]] if native.columns.is_unique else native.iloc[:, column]
        return native[:, column] if isinstance(native, np.ndarray) else native[:, [column]].toarray()[:, 0]

    def cells(self, column: int) -> pl.Series:
        return as_series(self.native_column(column))

    @functools.cached_property
    def is_numeric(self) -> np.ndarray:
        """For each column, whether its type is one of integers or floats."""
        if self.keys is None:
            return np.full(self.width, self.native.dtype.kind in "biuf")
        if isinstance(self.native, pl.DataFrame):
            return np.array([dtype.is_integer() or dtype.is_float() for dtype in self.native.dtypes], bool)
        return np.array([dtype.kind in "iuf" for dtype in self.native.dtypes.tolist()], bool)

    def numbers(self, columns: np.ndarray) -> np.ndarray:
        """Numeric columns, all at once, in double precision and with NaN for a missing cell."""
        native = self.native
        if not len(columns):
            return np.empty((self.rows, 0))
        whole = np.array_equal(columns, np.arange(self.width))
        if isinstance(native, pl.DataFrame):
            return native[:, columns.tolist()].to_numpy().astype(float, copy=False)
        if self.keys is not None:
            return (native if whole else native.take(columns, axis=1)).to_numpy(float, na_value=np.nan)
        if isinstance(native, np.ndarray):
            return (native if whole else native[:, columns]).astype(float, copy=False)
        if self.rows * len(columns) > MOST_SPARSE_CELLS:
            raise ValueError(
                f"the sparse matrix has {self.rows * len(columns):,} cells, and the limit is "
                f"{MOST_SPARSE_CELLS:,}, as it is made dense; give fewer rows at a time, or fewer columns"
            )
        return native[:, columns].astype(float).toarray()

    @functools.cached_property
    def decimal_mark(self) -> str | None:
        """The one that the table's text columns of numbers agree on, if they show one."""
        head = self.take(slice(_ROWS_OF_EVIDENCE))
        columns = []
        for column in np.flatnonzero(~self.is_numeric).tolist():
            with contextlib.suppress(TypeError):  # a column of lists may be one that is not used
                columns.append(head.cells(column))
        return shared_decimal(columns)

    def take(self, rows: np.ndarray | slice) -> Table:
        native = self.native.iloc[rows] if hasattr(self.native, "iloc") else self.native[rows]
        return Table(native, self.keys, self.origin, self.row_numbers[rows])

    def mixed(self, rows: np.ndarray, column: int, donors: np.ndarray) -> Table:
        """Those rows, with one column taken from the rows `donors`."""
        table, values = self.take(rows), self.take(donors).native_column(column)
        native = table.native
        if isinstance(native, pl.DataFrame):
            native.replace_column(column, values)
        elif self.keys is not None:
            native = native.copy()
            native.isetitem(column, values.array)
        else:
            native = native if isinstance(native, np.ndarray) else native.toarray()
            native[:, column] = values
        return Table(native, self.keys, self.origin, table.row_numbers)

    @staticmethod
    def joined(pieces: Sequence[Table]) -> Table:
        """Pieces of one file."""
        if len(pieces) == 1:
            return pieces[0]
        frame = pl.concat([piece.native for piece in pieces], how="vertical_relaxed")
        return Table(frame, pieces[0].keys, pieces[0].origin, np.concatenate([p.row_numbers for p in pieces]))


def _as_native(X: Any) -> Any:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    if isinstance(X, pl.DataFrame) or (
        "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)
    ):
        return X
    # Both are slow to load, and reading a file needs neither.
    import narwhals.stable.v2 as nw
    from sklearn.utils import check_array

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame; collect it first")
    if isinstance(frame, nw.DataFrame):
        return frame.to_polars()
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # rows that mix numbers and text keep their numbers
    return check_array(X, "csr", dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
