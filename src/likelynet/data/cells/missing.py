"""The spellings of a missing cell."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import polars as pl

# Nobody means these as labels.
NEVER_LABELS = [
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
    *(spelling.lower() for spelling in NEVER_LABELS),
    *["na", "n.a.", "n.a", "none", "nil", "missing", "(null)", "-nan", ".", "..", "-", "--", "–", "—"],
]
# What a spreadsheet shows where a formula failed. The value is not missing but wrong, so it is refused.
SPREADSHEET_ERRORS = frozenset(
    ["#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
)
_ANSWERS = {"YES", "NO", "TRUE", "FALSE", "LOW", "HIGH", "MALE"}
_CAPITAL_CODE = re.compile("[A-Z]{2,5}")


def is_missing(value: Any) -> bool:
    """For a Python object: None, NaN, or pandas' NA and NaT."""
    return value is None or type(value).__name__ in ("NAType", "NaTType") or bool(value != value)


def blank_out(text: pl.Series, spellings: Collection[str]) -> pl.Series:
    if not spellings:
        return text
    found = text.is_in(list(spellings))
    return text.set(found.fill_null(False), None) if found.any() else text


def without_missing_values(text: pl.Series) -> pl.Series:
    short = text.filter(text.str.len_bytes() <= max(map(len, _NEVER_VALUES))).unique()
    return blank_out(text, short.filter(short.str.to_lowercase().is_in(_NEVER_VALUES)).to_list())


def na_is_a_code(labels: Iterable[str]) -> bool:
    """Among codes such as DE or EMEA, NA is Namibia or North America."""
    others = set(labels) - {"NA"}
    return bool(others) and all(map(_CAPITAL_CODE.fullmatch, others)) and not others <= _ANSWERS
