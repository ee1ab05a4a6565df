"""Give a column its kind: `decide` how it is written, then `convert` it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from . import dates, labels, numbers
from .cells import CellError, check_cell_lengths
from .missing import blank_out, without_missing_labels, without_missing_values
from .options import Kind, ReadOptions

# A scale such as 1, 2, 3, "4+" has few levels, all of them in regular use.
_MOST_LEVELS = 12
_FEWEST_USES_OF_A_LEVEL = 5
_SMALLEST_SHARE_OF_WORDS = 0.05
_FEWEST_CELLS_TO_DOUBT_A_CODE = 20


@dataclass(frozen=True)
class Context:
    """What is known about the whole file."""

    options: ReadOptions
    separator: str | None
    decimal_elsewhere: Callable[[], str | None]
    settled: dict[str, "Spelling"]  # by the first piece of a large file, for its numbers and dates


@dataclass(frozen=True)
class Spelling:
    """How one column's values are written."""

    kind: Kind
    decimal: str = "."
    date_order: str = "dmy"
    respellings: dict[str, str | None] = field(default_factory=dict)


def read_column(column: pl.Series, kind: Kind | None, context: Context) -> pl.Series:
    """Return the column as Float64, String or Datetime, inferring its kind if none is given."""
    missing = [spelling.strip() for spelling in context.options.missing or ()]
    if column.dtype.is_numeric() and kind in (None, "number"):
        values = (column.cast(pl.String) if column.dtype == pl.Float32 else column).cast(pl.Float64)
        return _finite(column, _without_sentinels(values, missing))
    if column.dtype in (pl.Date, pl.Datetime) and kind in (None, "date"):
        return column.cast(pl.Datetime("us"))  # the cast keeps the instant in UTC
    if kind is None and column.dtype in (pl.Categorical, pl.Enum):
        kind = "category"

    text = as_text(column)
    undecided = kind in (None, "number") and column.name not in context.settled
    if undecided and not missing and (plain := _plain_numbers(text, context)) is not None:
        return _finite(text, plain)
    text = blank_out(text.str.strip_chars(), missing)
    spelling = context.settled.get(column.name) or decide(text, kind, context)
    if spelling.kind != "category" and text.str.contains("[^0-9]").any():
        context.settled[column.name] = spelling
    converted = convert(text, spelling, inferred=kind is None)
    return _without_sentinels(converted, missing) if spelling.kind == "number" else converted


def as_text(column: pl.Series) -> pl.Series:
    """Spell a column of any flat type as a CSV file would."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise ValueError("its cells are lists, records or bytes, not single values; --drop the column")
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    if column.dtype.is_float():
        return labels.without_zero_fraction(column.fill_nan(None).cast(pl.String))
    text = column.cast(pl.String)
    check_cell_lengths(text)
    return text


def decide(text: pl.Series, kind: Kind | None, context: Context) -> Spelling:
    """Work out how a column of unpadded text is written."""
    values = without_missing_values(text)
    chosen = kind or _infer_kind(text, values)
    if chosen == "number":
        return Spelling(chosen, decimal=_decide_decimal(values, context))
    if chosen == "date":
        return Spelling(chosen, date_order=context.options.date_order or dates.decide_order(values))
    # A model may know both "a" and "A", however rare one of them is in the rows at hand.
    respellings = labels.decide_respellings(without_missing_labels(text), merge_codes=kind is None)
    return Spelling(chosen, respellings=respellings)


def convert(text: pl.Series, spelling: Spelling, *, inferred: bool) -> pl.Series:
    """Convert unpadded text, refusing any cell that is neither missing nor a value of its kind."""
    if spelling.kind == "category":
        return labels.respell(without_missing_labels(text), spelling.respellings)
    text = without_missing_values(text)
    if spelling.kind == "number":
        values = _finite(text, numbers.to_numbers(text, spelling.decimal))
        numbers.check_one_scale(text, values)
        expected = "a number" if spelling.decimal == "." else "a number with a decimal comma"
    else:
        values = dates.to_dates(text, spelling.date_order)
        expected = "a date"
    if (stray := values.is_null() & text.is_not_null()).any():
        remedy = "correct it, or give it to --missing if it means no value"
        if inferred:
            remedy += "; if the column holds labels, name it with --categorical"
        raise CellError(text, stray, f"is not {expected}; {remedy}")
    return values


def _plain_numbers(text: pl.Series, context: Context) -> pl.Series | None:
    """Convert in one cast the usual column, which leaves nothing to decide, or return None."""
    values = text.cast(pl.Float64, strict=False)
    if not values.count() or text.str.contains(r"^0[0-9]").any():
        return None
    if (
        values.null_count() != text.null_count()
        and without_missing_values(text.filter(values.is_null())).count()
    ):
        return None
    decimal = context.options.decimal
    if decimal == "." or context.separator is None or not text.str.contains(".", literal=True).any():
        return values
    shows_its_point = text.head(1000).str.contains(r"\.(?:[0-9]{1,2}|[0-9]{4,})$|^-?0\.").any()
    return values if decimal is None and shows_its_point else None


def _infer_kind(text: pl.Series, values: pl.Series) -> Kind:
    tally = values.drop_nulls().alias("cell").value_counts(name="uses")
    distinct, uses = tally["cell"], tally["uses"]
    total = values.count()
    if not total:
        return "category" if (without_missing_labels(text) != "NA").any() else "number"
    if 2 * uses.filter(dates.is_date(distinct)).sum() >= total:
        return "date"
    words = total - int(uses.filter(numbers.is_number(distinct)).sum())
    if 2 * words > total:
        numbers.check_no_unit(values, distinct)
        return "category"
    is_scale = len(distinct) <= min(_MOST_LEVELS, total / _FEWEST_USES_OF_A_LEVEL) and words >= max(
        2, _SMALLEST_SHARE_OF_WORDS * total
    )
    return "category" if is_scale or _holds_codes(values, distinct) else "number"


def _holds_codes(values: pl.Series, distinct: pl.Series) -> bool:
    """Leading zeros mark postal codes and the like, unless a lone one may be a slip among numbers."""
    padded = values.str.contains(r"^0[0-9]+$")
    if not padded.any() or distinct.str.contains(r"^-|[.,]").any():
        return False
    if padded.sum() == 1 and distinct.str.len_bytes().n_unique() > 1:
        if not distinct.str.contains(r"^[0-9]+$").all():
            return False
        if values.count() >= _FEWEST_CELLS_TO_DOUBT_A_CODE:
            problem = (
                "alone has a leading zero; remove it, or name the column with --categorical if it holds codes"
            )
            raise CellError(values, padded, problem)
    return True


def _decide_decimal(values: pl.Series, context: Context) -> str:
    if context.separator is None and values.str.contains(numbers.PLAIN_NUMBER).all():
        return "."  # stored numbers, whatever the text cells of the workbook use
    return (
        context.options.decimal
        or numbers.evident_decimal(values)
        or numbers.settle_decimal(values, context.separator, context.decimal_elsewhere())
    )


def _finite(cells: pl.Series, values: pl.Series) -> pl.Series:
    if (infinite := values.is_infinite()).any():
        raise CellError(
            cells, infinite, "is not finite; correct it, or give it to --missing if it means no value"
        )
    return values.fill_nan(None) if values.is_nan().any() else values


def _without_sentinels(values: pl.Series, missing: list[str]) -> pl.Series:
    """--missing -999 also covers -999.0."""
    if not missing:
        return values
    sentinels = pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls().to_list()
    return values.set(values.is_in(sentinels).fill_null(False), None)
