"""Dates as people write them: first decide a column's order of day and month, then convert with it."""

import polars as pl

from .cells import CellError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:\.[0-9]+)?))?"
    r"\s?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<sign>[-+])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?)?"
)
_PARTS = (
    rf"(?i)^(?P<first>[0-9]{{1,4}}|{_NAME})(?:st|nd|rd|th)?[-/. ]+"
    rf"(?P<middle>[0-9]{{1,2}}|{_NAME})(?:st|nd|rd|th)?[-/., ]+(?P<last>[0-9]{{1,4}}){_TIME}$"
)
# Narrower than _PARTS, so that version numbers such as 1.2.10 are not taken for dates.
_SHAPES = [
    r"[12][0-9]{3}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    r"[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[12][0-9]{3}",
    r"[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}",
    r"[0-3][0-9][-.][0-3][0-9][-.][0-9]{2}",
    rf"[0-9]{{1,4}}(?:st|nd|rd|th)?[-/. ]+{_NAME}[-/., ]+[0-9]{{2}}(?:[0-9]{{2}})?",
    rf"{_NAME}[-/. ]+[0-9]{{1,2}}(?:st|nd|rd|th)?[-/., ]+[0-9]{{2}}(?:[0-9]{{2}})?",
]
_DATE = rf"(?i)^(?:{'|'.join(_SHAPES)}){_TIME}$"
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?$"
_FIRST_SHORT_YEAR = 69  # as in POSIX: 69 is 1969 and 68 is 2068


def is_date(text: pl.Series) -> pl.Series:
    return text.str.contains(_DATE).fill_null(False)


def decide_order(text: pl.Series) -> str:
    """Return the order under which the most cells are real dates."""
    if not text.str.contains(r"^[0-9]{1,2}[-/. ]+[0-9]").any():
        return "dmy"  # every cell starts with its year or names its month, so any order will do
    orders = ["dmy", "mdy"]
    if text.str.contains(r"^[0-9]{2}-[0-9]{2}-[0-9]{2}\b").any():
        orders.append("ymd")
    readings = {order: to_dates(text, order) for order in orders}
    best = min(orders, key=lambda order: readings[order].null_count())
    if best == "dmy" and not text.str.contains(r"^[0-9]{1,2}[-/ ]").any():
        return best  # where dates are written with points, the day comes first
    for rival in orders:
        differs = readings[rival] != readings[best]
        if readings[rival].null_count() == readings[best].null_count() and differs.any():
            raise CellError(
                text, differs, f"can be read as two dates; give --date-order {best} or --date-order {rival}"
            )
    return best


def to_dates(text: pl.Series, order: str) -> pl.Series:
    """Convert cell by cell, with null for whatever is not a date. Times with an offset become UTC."""
    if text.str.contains(_ISO).all():
        spaced = text.str.replace("T", " ", literal=True)
        return spaced.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    distinct = text.drop_nulls().unique()
    parts = distinct.str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
    moments = parts.select(pl.when(is_date(distinct)).then(_day(order) + _time_of_day())).to_series()
    return text.replace_strict(distinct, moments, default=None, return_dtype=pl.Datetime("us"))


def _day(order: str) -> pl.Expr:
    first, middle, last = pl.col("first"), pl.col("middle"), pl.col("last")
    month_named_first, month_named_second = first.str.contains("[a-z]"), middle.str.contains("[a-z]")
    short_year_first = pl.lit(order == "ymd") & (last.str.len_bytes() <= 2)
    year_first = ~month_named_first & ((first.str.len_bytes() == 4) | short_year_first)
    month_first = month_named_first | (pl.lit(order == "mdy") & ~month_named_second & ~year_first)

    year = pl.when(year_first).then(first).otherwise(last).cast(pl.Int32, strict=False)
    year = (
        pl.when(year < 100)
        .then((year + 100 - _FIRST_SHORT_YEAR) % 100 + 1900 + _FIRST_SHORT_YEAR)
        .otherwise(year)
    )
    month = pl.when(month_first).then(first).otherwise(middle).str.slice(0, 3)
    month = month.replace({name: str(number) for number, name in enumerate(_MONTHS, start=1)})
    day = pl.when(year_first).then(last).when(month_first).then(middle).otherwise(first)
    iso = pl.concat_str(year, month.str.zfill(2), day.str.zfill(2), separator="-")
    return iso.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)


def _time_of_day() -> pl.Expr:
    hour, minute, second, hours, minutes = (
        pl.col(part).cast(pl.Float64).fill_null(0)
        for part in ("hour", "minute", "second", "hours", "minutes")
    )
    half = pl.col("half")
    real = (hour < 24) & (minute < 60) & (second < 61)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    offset = (60 * hours + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    seconds = 60 * (60 * hour + minute - offset) + second
    return pl.when(real).then(pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64)))
