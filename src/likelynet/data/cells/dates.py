"""Dates as people write them: first decide a column's order of day and month, then convert with it."""

import polars as pl

from likelynet.data.cells.times import on_24_hours
from likelynet.data.cells.zones import with_zone
from likelynet.data.messages import CellError, option

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:\.[0-9]+)?))?"
    r"\s?(?P<half>[ap]m)? ?(?:(?P<utc>z|utc|gmt)|(?P<sign>[-+])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?)?"
)
_PARTS = (
    rf"(?i)^(?P<first>[0-9]{{1,4}}|{_NAME})(?:st|nd|rd|th)?[-/. ]+"
    rf"(?P<middle>[0-9]{{1,2}}|{_NAME})(?:st|nd|rd|th)?[-/., ]+(?P<last>[0-9]{{1,4}}){_TIME}$"
)
# Narrower than _PARTS, so that version numbers such as 1.2.10 are not taken for dates.
_SHAPES = [
    r"[12][0-9]{3}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    r"(?:0001|9999)-[01][0-9]-[0-3][0-9]",  # databases' "since always" and "for ever"
    r"[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[12][0-9]{3}",
    r"[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}",
    r"[0-3][0-9][-.][0-3][0-9][-.][0-9]{2}",
    rf"[0-9]{{1,4}}(?:st|nd|rd|th)?[-/. ]+{_NAME}[-/., ]+[0-9]{{2}}(?:[0-9]{{2}})?",
    rf"{_NAME}[-/. ]+[0-9]{{1,2}}(?:st|nd|rd|th)?[-/., ]+[0-9]{{2}}(?:[0-9]{{2}})?",
]
_DATE = rf"(?i)^(?:{'|'.join(_SHAPES)}){_TIME}$"
_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?$"
_QUICK_FORMATS = {
    f"^{_ISO_DAY}$": "%Y-%m-%d",
    f"^{_ISO_DAY} {_ISO_TIME}": "%Y-%m-%d %H:%M:%S%.f",
    f"^{_ISO_DAY}T{_ISO_TIME}": "%Y-%m-%dT%H:%M:%S%.f",
}
_YEAR = "((?:19|20)[0-9]{2})"
# A month or a quarter stands for its first day.
_PERIODS = {
    rf"^{_YEAR}-(0[1-9]|1[0-2])$": "$1-$2-01",
    rf"(?i)^({_NAME})[- ]{_YEAR}$": "1 $1 $2",
    **{rf"(?i)^{_YEAR}[- ]?q{k + 1}$": f"$1-{3 * k + 1:02}-01" for k in range(4)},
}
_FIRST_SHORT_YEAR = 69  # as in POSIX: 69 is 1969 and 68 is 2068


def is_date(text: pl.Series) -> pl.Series:
    return text.str.contains(_DATE).fill_null(False)


def holds_periods(distinct: pl.Series) -> bool:
    """Whether every cell is a month or a quarter. Seasons such as 2010-11 and 2011-12 are neither."""
    if not distinct.str.contains("|".join(f"(?:{pattern})" for pattern in _PERIODS)).all():
        return False
    first, second = (distinct.str.slice(start, 2).cast(pl.Int32, strict=False) for start in (2, 5))
    return not (second == first + 1).fill_null(False).all()


def spelt_out(text: pl.Series) -> pl.Series:
    """Write months, quarters and `20240131` in full. Only for a column that is known to hold dates."""
    if not (text.str.len_bytes() < len("2024-01-31")).any() and not text.str.contains("^[A-Za-z]").any():
        return text
    for pattern, full in (_PERIODS | {rf"^{_YEAR}([01][0-9])([0-3][0-9])(?:\.0)?$": "$1-$2-$3"}).items():
        text = text.str.replace(pattern, full)
    return text


def decide_order(text: pl.Series, usual: str | None) -> str | None:
    """The order under which the most cells are real dates. `usual` breaks a tie; None means any order."""
    if not text.str.contains(r"^[0-9]{1,2}[-/. ]+[0-9]").any():
        return usual  # every cell starts with its year or names its month
    orders = ["dmy", "mdy"]
    if usual == "ymd" or text.str.contains(r"^[0-9]{2}-[0-9]{2}-[0-9]{2}\b").any():
        orders.append("ymd")
    readings = {order: _clock_and_offset(text, order)[0] for order in orders}
    best = min(orders, key=lambda order: readings[order].null_count())
    if usual in readings and readings[usual].null_count() == readings[best].null_count():
        return usual
    if best == "dmy" and not text.str.contains(r"^[0-9]{1,2}[-/ ]").any():
        return best  # where dates are written with points, the day comes first
    for rival in orders:
        differs = readings[rival] != readings[best]
        if readings[rival].null_count() == readings[best].null_count() and differs.any():
            remedy = f"give {option('date_order', best)} or {option('date_order', rival)}"
            raise CellError(text, differs, f"can be read as two dates; {remedy}")
    return best


def to_dates(text: pl.Series, order: str | None) -> pl.Series:
    """Convert cell by cell, with null for whatever is not a date. Offsets from UTC give it a time zone."""
    for pattern, layout in _QUICK_FORMATS.items():
        if text.str.contains(pattern).all():
            return text.str.to_datetime(layout, time_unit="us", strict=False)
    clock, offset = _clock_and_offset(text, order or "dmy")
    return with_zone(clock, offset) if (clock - offset).count() else clock


def _clock_and_offset(text: pl.Series, order: str) -> list[pl.Series]:
    distinct = text.drop_nulls().unique()
    parts = distinct.str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
    found = parts.select(
        clock=pl.when(is_date(distinct)).then(_day(order) + _time_of_day()), offset=_offset()
    )
    return [text.replace_strict(distinct, own, default=None, return_dtype=own.dtype) for own in found]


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


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Float64).fill_null(0)


def _duration(seconds: pl.Expr) -> pl.Expr:
    return pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))


def _time_of_day() -> pl.Expr:
    hour, minute, second = map(_number, ("hour", "minute", "second"))
    seconds = 60 * (60 * on_24_hours(hour, pl.col("half")) + minute) + second
    return pl.when((hour < 24) & (minute < 60) & (second < 61)).then(_duration(seconds))


def _offset() -> pl.Expr:
    minutes = (60 * _number("hours") + _number("minutes")) * pl.when(pl.col("sign") == "-").then(
        -1
    ).otherwise(1)
    return pl.when(pl.col("sign").is_not_null() | pl.col("utc").is_not_null()).then(_duration(60 * minutes))
