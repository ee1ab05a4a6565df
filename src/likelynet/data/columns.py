"""Read one column's cells as its kind, deciding the kind and the spelling where they are not yet known."""

import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from likelynet.data.cells import dates, numbers, times, zones
from likelynet.data.cells.labels import TRUTH_VALUES, Vocabulary, usual_spellings
from likelynet.data.cells.missing import (
    NEVER_LABELS,
    SPREADSHEET_ERRORS,
    blank_out,
    na_is_a_code,
    without_missing_values,
)
from likelynet.data.files.sheet import MAX_CELL_LENGTH
from likelynet.data.kinds import infer_kind, is_chosen_text
from likelynet.data.messages import CellError, option
from likelynet.data.schema import ANY_ZONE, Column, Kind
from likelynet.data.series import as_text, distinct_labels
from likelynet.data.table import Table

_EXPECTED = {
    "number": "a number",
    "date": "a date, such as 2024-01-31",
    "time": "a time of day, such as 18:30",
    "duration": "a duration, such as 01:30:00 or a number of seconds",
}
_DECLARED: dict[object, Kind] = {
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
    pl.Duration: "duration",
}
_ROWS_FOR_THREADS = 20_000


class Labels(NamedTuple):
    """A column of labels: the different ones, of which None is a missing cell, and each row's index among them."""

    distinct: list[str | None]
    of_row: np.ndarray


def for_each[T](read: Callable[[int], T], columns: Sequence[int], table: Table) -> list[T]:
    """Polars converts a single column on a single core, but releases the GIL."""
    if table.rows < _ROWS_FOR_THREADS or len(columns) < 2 or not isinstance(table.native, pl.DataFrame):
        return list(map(read, columns))
    context = contextvars.copy_context()
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(lambda column: context.copy().run(read, column), columns))


def missing_codes(column: Column, table: Table) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*column.spelling.missing, *table.origin.options.missing]))


def missing_numbers(codes: Sequence[str]) -> np.ndarray:
    """The code -999 also covers -999.0, in either precision."""
    given = pl.Series(codes, dtype=pl.String)
    values = numbers.to_numbers(given, ".").fill_null(numbers.to_numbers(given, ",")).drop_nulls().to_numpy()
    with np.errstate(over="ignore"):
        return np.union1d(values, values.astype(np.float32))


def is_declared_categorical(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Categorical, pl.Enum)


def read_values(cells: pl.Series, column: Column, table: Table) -> tuple[Column, pl.Series]:
    """The column with its kind and spelling filled in, and its cells as floats or datetimes.

    Times and durations are seconds. Labels come back untouched, for `read_labels` or `read_codes`.
    """
    codes = missing_codes(column, table)
    column = _respelt(column, missing=codes, separator=column.spelling.separator or table.origin.separator)
    declared = "number" if cells.dtype.is_numeric() else _DECLARED.get(cells.dtype.base_type())
    kind = column.kind or declared or ("label" if cells.dtype not in (pl.String, pl.Null) else None)
    if kind == "label":
        return dataclasses.replace(column, kind=kind), cells
    if declared == kind == "date":
        values = cells.cast(pl.Datetime("us")) if cells.dtype == pl.Date else cells.dt.cast_time_unit("us")
        if spelt := [code for code in codes if dates.is_date(pl.Series([code]))[0]]:
            absent = dates.to_dates(pl.Series(spelt), table.origin.options.date_order).dt.replace_time_zone(
                None
            )
            values = values.set(
                values.dt.replace_time_zone(None).is_in(absent.to_list()).fill_null(False), None
            )
    elif declared == kind == "time":
        values = cells.to_physical() / 1e9
    elif declared in ("number", "duration") and kind in ("number", "duration"):
        values = cells.dt.total_microseconds() / 1e6 if declared == "duration" else cells.cast(pl.Float64)
    else:
        column, values = _from_text(cells, column, table)
        kind = column.kind
    if kind in ("number", "duration"):
        if values.is_nan().any():  # asking is quicker than filling
            values = values.fill_nan(None)
        if codes:
            values = values.set(values.is_in(missing_numbers(codes).tolist()).fill_null(False), None)
        if column.role != "target" and (infinite := values.is_infinite()).any():  # a bound may be infinite
            raise _stray(cells, infinite, "is not finite")
    return dataclasses.replace(column, kind=kind), values


def _respelt(column: Column, **changes: object) -> Column:
    return dataclasses.replace(column, spelling=dataclasses.replace(column.spelling, **changes))  # type: ignore[arg-type]


def _from_text(cells: pl.Series, column: Column, table: Table) -> tuple[Column, pl.Series]:
    text, inferred = as_text(cells), column.kind is None
    if inferred and not text.str.contains(r"\d").any():
        return dataclasses.replace(column, kind="label"), cells
    if (text.str.len_bytes() > MAX_CELL_LENGTH).any():
        _check_lengths(text, column)
    if column.kind in (None, "number") and (plain := _plain_numbers(text, column, table)) is not None:
        is_whole = inferred and table.origin.declares_types and text.str.contains("^[0-9]+$").all()
        if is_whole and is_chosen_text(text, table):
            return dataclasses.replace(column, kind="label"), cells
        return dataclasses.replace(column, kind="number"), plain
    text = blank_out(text.str.strip_chars(), column.spelling.missing)
    kind = column.kind or infer_kind(text, column.name, table)
    column = dataclasses.replace(column, kind=kind)
    if kind == "label":
        return column, cells
    text, expected = without_missing_values(text), _EXPECTED[kind]
    if kind == "number":
        if not inferred and text.str.contains("^[tfTF]").any():
            text = text.str.to_lowercase().replace_strict(TRUTH_VALUES, default=text)
        column = _respelt(column, decimal=_decimal_mark(text, column, table))
        values = numbers.to_numbers(text, column.spelling.decimal or ".")
        numbers.check_one_scale(text, values)
        expected += " with a decimal comma" * (column.spelling.decimal == ",")
    elif kind == "date":
        full, origin = dates.spelt_out(text), table.origin
        order = origin.options.date_order or origin.settled.get(column.name)
        if order := order or dates.decide_order(full, column.spelling.date_order):
            origin.settled[column.name] = order
        column, values = _respelt(column, date_order=order), dates.to_dates(full, order)
    else:
        values = times.to_seconds(text)
        values = values.fill_null(text.cast(pl.Float64, strict=False)) if kind == "duration" else values
    if (stray := values.is_null() & text.is_not_null()).any():
        raise _stray(text, stray, f"is not {expected}", may_be_labels=column.name if inferred else None)
    return column, values


def _stray(
    cells: pl.Series, flagged: pl.Series, problem: str, *, may_be_labels: str | None = None
) -> CellError:
    value = str(cells.filter(flagged)[0])[:60]
    remedy = f"correct it, or give {option('missing', [value])} if it means no value"
    if may_be_labels is not None:
        remedy += f"; if the column holds labels, give {option('categorical', [may_be_labels])}"
    return CellError(cells, flagged, f"{problem}; {remedy}")


def _check_lengths(text: pl.Series, column: Column) -> None:
    if (too_long := text.str.len_chars() > MAX_CELL_LENGTH).any():
        remedy = f"shorten it, or give {option('drop', [column.name])}"
        raise CellError(text, too_long, f"is over the limit of {MAX_CELL_LENGTH:,} characters; {remedy}")


def _plain_numbers(text: pl.Series, column: Column, table: Table) -> pl.Series | None:
    """Convert in one cast the usual column, which leaves nothing to decide, or return None."""
    values, origin = text.cast(pl.Float64, strict=False), table.origin
    if not values.count() or (column.kind is None and text.str.contains(r"^0[0-9]").any()):
        return None
    if values.null_count() != text.null_count():
        others = blank_out(text.filter(values.is_null()), column.spelling.missing)
        if without_missing_values(others).count():
            return None
    decimal = origin.options.decimal or origin.settled.get(column.name)
    if decimal == "." or origin.format == "workbook" or not text.str.contains(".", literal=True).any():
        return values
    shows_its_point = text.head(1000).str.contains(r"\.(?:[0-9]{1,2}|[0-9]{4,})$|^-?0\.").any()
    return values if decimal is None and shows_its_point else None


def _decimal_mark(text: pl.Series, column: Column, table: Table) -> str | None:
    """An option decides, then the cells, then the training table, and then the other columns."""
    origin, spelling = table.origin, column.spelling
    if origin.format == "workbook" and text.str.contains(numbers.PLAIN_NUMBER).all():
        return spelling.decimal if not text.count() else "."  # stored numbers, whatever its text cells use
    if mark := origin.options.decimal or origin.settled.get(column.name):
        return mark
    if not text.str.contains("[.,]").any():
        return spelling.decimal
    alike = origin.separator in (None, spelling.separator) and table.decimal_mark in (None, spelling.decimal)
    origin.settled[column.name] = (
        numbers.evident_decimal(text)
        or (spelling.decimal if alike else None)
        or numbers.settle_decimal(text, origin.separator, table.decimal_mark)
    )
    return origin.settled[column.name]


def read_labels(cells: pl.Series, column: Column, table: Table, *, merge_codes: bool = True) -> Labels:
    """Each label in its usual spelling. A categorical column's are taken as they are declared."""
    distinct, index = distinct_labels(cells)
    absent = _missing_test(
        column, table, distinct, index, () if is_declared_categorical(cells) else NEVER_LABELS
    )
    uses = {
        label: count
        for label, count in zip(distinct, np.bincount(index).tolist(), strict=True)
        if label is not None and not absent(label)
    }
    usual = {label: label for label in uses}
    if not is_declared_categorical(cells):
        usual = usual_spellings(uses, merge_codes=merge_codes)
        if "NA" in usual.values() and not na_is_a_code(usual.values()):
            usual = {label: own for label, own in usual.items() if own != "NA"}
    merged: dict[str | None, int] = {}
    codes = [merged.setdefault(usual.get(label), len(merged)) for label in distinct]  # type: ignore[arg-type]
    return Labels(list(merged), np.array(codes, dtype=np.int64)[index])


def read_codes(cells: Any, column: Column, table: Table) -> tuple[np.ndarray, str | None]:
    """Each row's code among the column's known labels, and the first label that is not one of them.

    `cells` is the column as the table holds it.
    """
    (distinct, index), known = distinct_labels(cells), column.vocabulary
    codes = [column.missing_code if label is None else known.exact.get(label) for label in distinct]
    unseen = None
    if None in codes:
        unknown = [label if code is None else None for label, code in zip(distinct, codes, strict=True)]
        absent = _missing_test(column, table, unknown, index, NEVER_LABELS)
        for k, label in enumerate(unknown):
            if label is None:
                continue
            codes[k] = column.missing_code if absent(label) else known.find(label)
            if codes[k] is None and label.strip() == "NA" and not na_is_a_code(column.labels):
                codes[k] = column.missing_code
            elif codes[k] is None:
                codes[k], unseen = column.other_code, unseen or label
    return np.array(codes, dtype=np.int64)[index], unseen


def _missing_test(
    column: Column, table: Table, distinct: list[str | None], index: np.ndarray, spellings: Sequence[str]
) -> Callable[[str], bool]:
    """Whether a label means no value. On the way, refuse any that is a spreadsheet's error or far too long."""
    codes = missing_codes(column, table)
    failed = SPREADSHEET_ERRORS.intersection(distinct).difference(codes)
    if failed or any(label and len(label) > MAX_CELL_LENGTH for label in distinct):
        cells = pl.Series(distinct, dtype=pl.String).gather(index)
        _check_lengths(cells, column)
        raise _stray(cells, cells.is_in(list(failed)).fill_null(False), "is a spreadsheet's error")
    usual, given = frozenset(spellings), Vocabulary(codes)
    return lambda label: label.strip() in usual or (bool(codes) and given.find(label) is not None)


def as_numbers(values: pl.Series, column: Column) -> np.ndarray:
    """What `read_values` gave, in the units that a model takes, with NaN for a missing cell."""
    if column.kind != "date":
        return values.to_numpy()
    if zone := time_zone_of(values):
        if column.time_zone is None and values.count():
            raise CellError(
                values,
                values.is_not_null(),
                "has a time zone, but the model was fitted on times without one; convert the column to the "
                "clock of the training rows and remove the zone, or refit on times that have a zone",
            )
        values = zones.on_clock(
            values, zone if column.time_zone in (None, ANY_ZONE) else str(column.time_zone)
        )
    return zones.in_days(values)


def time_zone_of(values: pl.Series) -> str | None:
    return getattr(values.dtype, "time_zone", None)
