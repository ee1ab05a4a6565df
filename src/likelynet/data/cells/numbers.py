"""Numbers as people write them: first decide a column's decimal mark, then convert with it."""

from collections.abc import Iterable

import polars as pl

from likelynet.data.cells.missing import without_missing_values
from likelynet.data.messages import CellError, option

PLAIN_NUMBER = r"^[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"
_CURRENCY = "[$€£¥₹]"
_TYPOGRAPHY = {"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"} | {
    chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-%"
}  # the second group is the full-width forms
_NUMBER_AND_UNIT = r"^[-+]?[0-9][0-9.,]* ?([\p{L}°][\p{L}°/²³]{0,7})$"
_FEWEST_MEASUREMENTS = 5


def _pattern(decimal: str) -> str:
    group = "," if decimal == "." else "."
    # Groups of two come before the last group in India: 12,34,567.
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    return rf"^[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+| ?%)?$"


def _bare(text: pl.Series) -> pl.Series:
    """Remove currency signs, and write every kind of minus as a leading hyphen."""
    return (
        text.str.replace_many(list(_TYPOGRAPHY), list(_TYPOGRAPHY.values()))
        .str.replace(rf"^([-+(]?){_CURRENCY} ?| ?{_CURRENCY}(\)?)$", "${1}${2}")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    )


def to_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Convert cell by cell, with null for whatever is not a number with this decimal mark."""
    if decimal == "." and (plain := text.cast(pl.Float64, strict=False)).null_count() == text.null_count():
        return plain
    bare = _bare(text)
    group = "," if decimal == "." else "."
    # Shifting the exponent gives the float nearest to 7.1%, which dividing by 100 does not.
    digits = bare.str.replace_many([group, " ", "'", decimal, "%"], ["", "", "", ".", "e-2"])
    valid = bare.str.contains(_pattern(decimal)).fill_null(False)
    return digits.cast(pl.Float64, strict=False).set(~valid, None)


def is_number(text: pl.Series) -> pl.Series:
    """Mark the cells that are numbers with either decimal mark."""
    return _bare(text).str.contains(f"{_pattern('.')}|{_pattern(',')}").fill_null(False)


def evident_decimal(text: pl.Series) -> str | None:
    """Return the decimal mark under which more cells are numbers, if there is one."""
    bare = _bare(text)
    points, commas = (bare.str.contains(_pattern(mark)).sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def shared_decimal(columns: Iterable[pl.Series]) -> str | None:
    """Return the decimal mark that a table's numeric columns agree on, if they show one."""
    texts = (
        without_missing_values(c.str.strip_chars()).drop_nulls() for c in columns if c.dtype == pl.String
    )
    marks = {evident_decimal(text) for text in texts if is_number(text).all()} - {None}
    return marks.pop() if len(marks) == 1 else None


def settle_decimal(text: pl.Series, separator: str | None, elsewhere: str | None) -> str:
    """Choose the mark for a column whose own cells, such as 1.234 or 1,234, allow both."""
    has_comma = text.str.contains(",", literal=True)
    # Semicolons are how spreadsheets save where the decimal mark is a comma.
    points_are_usual = separator != ";" and not has_comma.any()
    if points_are_usual and elsewhere != ",":
        return "."
    if elsewhere and not (points_are_usual and separator != "\t"):
        return elsewhere
    marked = text.str.contains("[.,]")
    if marked.any():
        raise CellError(
            text,
            marked,
            "could have a decimal mark or a thousands separator; "
            f"give {option('decimal', '.')} or {option('decimal', ',')}",
        )
    return "."


def check_one_scale(text: pl.Series, values: pl.Series) -> None:
    """Refuse columns whose cells are numbers but do not measure the same thing."""
    percent = text.str.ends_with("%")
    if percent.any() and (unmarked := ~percent & (values.abs() > 1)).any():
        raise CellError(text, unmarked, "has no % sign, unlike other cells; add it, or write a fraction")
    if text.str.contains(_CURRENCY).any():
        signs = text.str.extract(f"({_CURRENCY})")
        first = signs.drop_nulls()[0]
        if (foreign := signs != first).any():
            raise CellError(text, foreign, f"is not in {first}, unlike cells above; use one currency")


def check_no_unit(text: pl.Series, distinct: pl.Series, name: str) -> None:
    """Refuse measurements such as "12 kg", which would otherwise become labels and lose their order."""
    if len(distinct) >= _FEWEST_MEASUREMENTS and distinct.str.contains(_NUMBER_AND_UNIT).all():
        units = distinct.str.extract(_NUMBER_AND_UNIT)
        if units.n_unique() == 1 and units[0] != "th":
            raise CellError(
                text,
                text.is_not_null(),
                f"has a unit; remove {units[0]!r} from the cells, "
                f"or give {option('categorical', [name])} if they are labels",
            )
