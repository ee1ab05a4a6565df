"""The spellings of a missing cell."""

import polars as pl

# Nobody means these as labels.
_NEVER_LABELS = [
    "",
    "?",
    "N/A",
    "n/a",
    "N/a",
    "#N/A",
    "#NA",
    "<NA>",
    "NaN",
    "nan",
    "NULL",
    "null",
    "NaT",
    r"\N",
]
# These can be labels ("None" for no garage), but cannot be numbers or dates. Lower case.
_NEVER_VALUES = [
    *(spelling.lower() for spelling in _NEVER_LABELS),
    *["na", "n.a.", "n.a", "none", "nil", "missing", "(null)", "-nan", ".", "..", "-", "--", "–", "—"],
]
_ANSWERS = ["YES", "NO", "TRUE", "FALSE", "LOW", "HIGH", "MALE"]


def blank_out(text: pl.Series, spellings: list[str]) -> pl.Series:
    found = text.is_in(spellings)
    return text.set(found.fill_null(False), None) if found.any() else text


def without_missing_labels(text: pl.Series) -> pl.Series:
    return blank_out(text, _NEVER_LABELS)


def without_missing_values(text: pl.Series) -> pl.Series:
    distinct = text.drop_nulls().unique()
    return blank_out(text, distinct.filter(distinct.str.to_lowercase().is_in(_NEVER_VALUES)).to_list())


def na_is_a_code(labels: pl.Series) -> bool:
    """Among codes such as DE or EMEA, NA is Namibia or North America."""
    others = labels.filter(labels != "NA")
    return others.str.contains(r"^[A-Z]{2,5}$").all() and not (len(others) and others.is_in(_ANSWERS).all())
