"""Times of day and durations as people and programs write them. Both become seconds."""

import polars as pl

SECONDS_A_DAY = 86_400
_CLOCK = (
    r"(?i)^(?:(?P<days>-?[0-9]+) days?,? ?\+?|(?P<minus>-))?"
    r"(?:(?P<hour>[0-9]{1,6}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?)?\s?(?P<half>[ap]m)?$"
)
_WITH_POINTS = r"^([01]?[0-9]|2[0-3])\.([0-5][0-9])\.([0-5][0-9])$"


def to_seconds(text: pl.Series) -> pl.Series:
    """Convert `18:30`, `6:30 PM`, `18.30.00` or `2 days 01:00:00`, with null for anything else."""
    distinct = text.drop_nulls().unique()
    parts = distinct.str.replace(_WITH_POINTS, "$1:$2:$3").str.extract_groups(_CLOCK).struct.unnest()
    days, hour, minute, second = (
        pl.col(part).cast(pl.Float64).fill_null(0) for part in ("days", "hour", "minute", "second")
    )
    seconds = SECONDS_A_DAY * days + 60 * (60 * on_24_hours(hour, pl.col("half")) + minute) + second
    signed = pl.when(pl.col("minus").is_null()).then(seconds).otherwise(-seconds)
    found = parts.select(pl.when(pl.col("hour").is_not_null() | pl.col("days").is_not_null()).then(signed))
    return text.replace_strict(distinct, found.to_series(), default=None, return_dtype=pl.Float64)


def on_24_hours(hour: pl.Expr, half: pl.Expr) -> pl.Expr:
    return pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half.str.to_lowercase() == "pm"))
