"""A column of NumPy, pandas or Python objects as a Polars series, which is what the rules for cells take."""

import datetime
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from likelynet.data.cells.labels import label_of
from likelynet.data.cells.missing import is_missing

_EXACT_IN_A_FLOAT = 2**53
_FEW_ROWS = 5000  # for which a Python loop is quicker than a call to Polars


def as_series(values: Any) -> pl.Series:
    """The type that the column declares is kept. One that Polars lacks becomes text, as in a CSV file."""
    if isinstance(values, pl.Series):
        # Unnamed, as Polars takes a name such as "^a$" for a pattern.
        return _from_objects(values.to_list()) if values.dtype == pl.Object else values.alias("")
    if isinstance(values, np.ndarray):
        return _from_array(values)
    dtype = values.dtype
    if isinstance(dtype, np.dtype) or hasattr(dtype, "fill_value"):  # the second is a sparse column
        return _from_array(values.to_numpy())
    if dtype.name == "category":
        labels = [str(label_of(label)) for label in dtype.categories.tolist()]
        levels, codes = pl.Series(labels, dtype=pl.Enum(list(dict.fromkeys(labels)))), values.array.codes
        return levels.extend_constant(None, 1).gather(np.where(codes < 0, len(labels), codes))
    if dtype.name.startswith("period"):
        return _from_array(values.dt.to_timestamp().to_numpy())
    if zone := getattr(dtype, "tz", None):
        if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
            utc = _from_array(values.array.tz_convert(None).to_numpy())
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(name)
    elif dtype.kind in "biuf" or hasattr(dtype, "pyarrow_dtype"):
        return pl.Series("", values)
    elif "str" in dtype.name:
        return pl.Series("", values, dtype=pl.String)
    return _from_objects(values.tolist())


def _from_array(values: np.ndarray) -> pl.Series:
    kind = values.dtype.kind
    if kind in "Mm":
        return pl.Series(values.astype(f"{kind}8[us]"))
    if kind in "biuf":
        usable = kind != "f" or values.dtype.itemsize in (4, 8)
        return pl.Series(np.ascontiguousarray(values, values.dtype.newbyteorder("=") if usable else float))
    return _from_objects((values.astype(str) if kind == "S" else values).tolist())


def _from_objects(cells: Sequence[Any]) -> pl.Series:
    types = set(map(type, cells))
    if odd := [kind for kind in types if issubclass(kind, dict | list | set | tuple | np.ndarray)]:
        raise TypeError(
            f"it holds a {odd[0].__name__}, but each argument must be a string, a date or a number; "
            "flatten the column or drop it"
        )
    if not types <= {str, type(None)}:
        cells = [cell if type(cell) is str or not is_missing(cell) else None for cell in cells]
    types = set(map(type, cells)) - {type(None)}

    def all_are(kind: Any) -> bool:
        return all(issubclass(own, kind) for own in types)

    if types <= {str}:
        return pl.Series(cells, dtype=pl.String)
    if all_are(bool | np.bool_):
        return pl.Series([None if cell is None else bool(cell) for cell in cells])
    if all_are(datetime.timedelta | np.timedelta64):
        return pl.Series(np.array(cells, "m8[us]"))
    if all_are(numbers.Number) and not any(issubclass(own, complex) for own in types):
        values = np.array([np.nan if cell is None else float(cell) for cell in cells])
        if not (all_are(numbers.Integral) and (np.abs(values) > _EXACT_IN_A_FLOAT).any()):
            return pl.Series("", values)
    return pl.Series([label_of(cell) for cell in cells], dtype=pl.String)


def as_text(column: pl.Series) -> pl.Series:
    """Spell a column of any flat type as a CSV file would."""
    if column.dtype == pl.String:
        return column
    if column.dtype.is_nested():
        raise ValueError("its cells are lists or records, not single values; flatten the column or drop it")
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def distinct_labels(values: Any) -> tuple[list[str | None], np.ndarray]:
    """A column's different cells as text, in order of first appearance, and each row's index among them."""
    if hasattr(values, "iloc") and values.dtype.name in ("category", "str", "string"):
        if (
            len(values) == 1
        ):  # as a service sends them, when setting up a table of labels would take most of the time
            return [label_of(values.array[0])], np.zeros(1, np.int64)
        codes, found = values.array.factorize(use_na_sentinel=False)  # quicker than converting every cell
        return list(map(label_of, np.asarray(found, dtype=object).tolist())), codes
    column = as_series(values)
    if len(column) <= _FEW_ROWS:
        cells = as_text(column).to_list()
        index = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        return list(index), np.fromiter(map(index.__getitem__, cells), np.int64, len(cells))
    if column.dtype.is_nested() or column.dtype in (pl.Null, pl.Categorical):
        column = as_text(column)
    keys = column.to_physical().alias("key")
    first = keys.arg_unique()
    distinct = keys.gather(first).to_frame().with_row_index()
    joined = keys.to_frame().join(distinct, "key", "left", nulls_equal=True, maintain_order="left")
    return as_text(column.gather(first)).to_list(), joined["index"].to_numpy().astype(np.int64)
