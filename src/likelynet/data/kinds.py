"""Work out what a column of text holds."""

import polars as pl

from likelynet.data.cells import dates, numbers, times
from likelynet.data.cells.missing import without_missing_values
from likelynet.data.messages import CellError, option
from likelynet.data.schema import Kind
from likelynet.data.table import Table

# A scale such as 1, 2, 3, "4+" has few levels, all of them in regular use.
_MOST_LEVELS = 12
_REGULAR_USES = 5
_SMALLEST_SHARE_OF_WORDS = 0.05
_SMALLEST_SHARE_OF_CODES = 0.01  # slips of the finger are rarer
_FEWEST_CELLS_TO_DOUBT_A_CODE = 20
_CODE = r"^[\p{Lu}0-9][\p{Lu}0-9 ./_-]*$|^\S*(?:\p{L}\S*[0-9]|[0-9]\S*\p{L})\S*$|^\p{Lu}.*[0-9]$"
_SLIP = r"^[0-9.,OolI]*[0-9][0-9.,OolI]*$|^[0-9.]+ ?- ?[0-9.]{1,3}$"  # O for 0, l for 1, or a range


def infer_kind(text: pl.Series, name: str, table: Table) -> Kind:
    """From unpadded text. Numbers, dates and times are each the kind if at least half of the filled cells are."""
    values = without_missing_values(text)
    tally = values.drop_nulls().alias("cell").value_counts(name="uses")
    distinct, uses, total = tally["cell"], tally["uses"], values.count()
    if not total:
        return "label"

    def most_are(marked: pl.Series) -> bool:
        return 2 * uses.filter(marked).sum() >= total

    if not most_are(distinct.str.contains(r"\d")):
        return "label"
    is_number = numbers.is_number(distinct)
    words = total - int(uses.filter(is_number).sum())
    if 2 * words >= total:
        if kind := _kind_of_moments(distinct, uses):
            return kind
        if 2 * words > total:
            if not is_chosen_text(values, table):
                numbers.check_no_unit(values, distinct, name)
            return "label"
    is_scale = len(distinct) <= min(_MOST_LEVELS, total / _REGULAR_USES) and words >= min(
        _REGULAR_USES, max(2, _SMALLEST_SHARE_OF_WORDS * total)
    )
    is_label = (
        is_scale or _mixes_codes(distinct, uses, is_number) or _has_leading_zeros(values, distinct, name)
    )
    return "label" if is_label else "number"


def is_chosen_text(text: pl.Series, table: Table) -> bool:
    """Whether someone made repeating values text on purpose, where the table could have held them as numbers."""
    if (
        not table.origin.declares_types
        or 2 * text.is_duplicated().filter(text.is_not_null()).sum() < text.count()
    ):
        return False
    return table.decimal_mark != "."  # other numbers are text too, so the whole table was read as text


def _kind_of_moments(distinct: pl.Series, uses: pl.Series) -> Kind | None:
    seconds, total = times.to_seconds(distinct), uses.sum()
    timed, dated = uses.filter(seconds.is_not_null()).sum(), uses.filter(dates.is_date(distinct)).sum()
    if timed and dated:  # 18.00.00 has the shape of a date, and 18.01.22 that of a time
        dated = uses.filter(dates.to_dates(distinct, "dmy").is_not_null()).sum()
    if 2 * timed >= total and timed > dated:
        within_a_day = (
            seconds.is_between(0, times.SECONDS_A_DAY).all() and not distinct.str.contains("day").any()
        )
        return "time" if within_a_day else "duration"
    return "date" if 2 * dated >= total or dates.holds_periods(distinct) else None


def _mixes_codes(distinct: pl.Series, uses: pl.Series, is_number: pl.Series) -> bool:
    """Such as the ticket numbers 113803 and PC 17599, or the chromosomes 1 to 22, X and Y."""
    if is_number.all() or not distinct.filter(is_number).str.contains(r"^[0-9]+(?:\.[0-9]{1,2})?$").all():
        return False
    is_code = ~is_number & distinct.str.contains(_CODE) & ~distinct.str.contains(_SLIP)
    if distinct.filter(is_number).str.contains(".", literal=True).any():
        is_code &= distinct.str.contains(
            r"^\p{Lu}[0-9]"
        )  # as in medical codes; 12.5kg and ND are measurements
    codes, words, total = (int(own.sum()) for own in (uses.filter(is_code), uses.filter(~is_number), uses))
    # One word among numbers, such as UNKNOWN, more likely stands for no value.
    if is_code.sum() < 2 and not distinct.filter(is_code).str.contains("[0-9]").any():
        return False
    return codes >= max(2, _SMALLEST_SHARE_OF_CODES * total, words / 2)


def _has_leading_zeros(values: pl.Series, distinct: pl.Series, name: str) -> bool:
    """They mark postal codes and the like, unless a lone one may be a slip among numbers."""
    padded = values.str.contains(r"^0[0-9]+$")
    if not padded.any() or distinct.str.contains(r"^-|[.,]").any():
        return False
    if padded.sum() == 1 and distinct.str.len_bytes().n_unique() > 1:
        if not distinct.str.contains(r"^[0-9]+$").all():
            return False
        if values.count() >= _FEWEST_CELLS_TO_DOUBT_A_CODE:
            remedy = f"remove it, or give {option('categorical', [name])} if the column holds codes"
            raise CellError(values, padded, f"alone has a leading zero; {remedy}")
    return True
