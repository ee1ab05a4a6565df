"""One spelling for each label, within a file and between a file and a model."""

from collections.abc import Sequence

import polars as pl

from .missing import na_is_a_code
from .numbers import PLAIN_NUMBER

# In short or numbered codes, such as the genotypes AA and Aa, letter case can be the meaning.
_CODE = r"^\S{1,2}$|^\S*[0-9]\S*$"
_FLAG_SETS = [{"y", "n"}, {"t", "f"}, {"m", "f"}, {"yes", "no"}]
_RAREST_DELIBERATE_SHARE = 0.2
_UNPADDED_NUMBER = r"^[-+]?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"


def decide_respellings(text: pl.Series, *, merge_codes: bool) -> dict[str, str | None]:
    """Map each label that should be written differently to its usual spelling, or to None if missing."""
    label, key, uses = pl.col("label"), pl.col("key"), pl.col("uses")
    table = (
        text.drop_nulls()
        .to_frame("written")
        .group_by("written", maintain_order=True)
        .len("uses")
        .with_columns(label=pl.col("written").str.normalize("NFC"))
    )
    respellings: dict[str, str | None] = {}
    if (table["label"] == "NA").any() and not na_is_a_code(table["label"]):
        respellings["NA"] = None
        table = table.filter(label != "NA")
    if table["label"].str.contains(PLAIN_NUMBER).all():
        table = table.with_columns(without_zero_fraction(table["label"]))
    table = table.with_columns(key=label.str.to_lowercase(), uses=uses.sum().over("label"))
    table = table.with_columns(usual=label.get(uses.arg_max()).over("key"))

    keys = set(table["key"].unique().head(3))
    if keys <= {"true", "false"}:
        table = table.with_columns(usual=key)
    elif not any(keys <= flags for flags in _FLAG_SETS):
        is_code = label.str.contains(_CODE)
        is_common = uses > _RAREST_DELIBERATE_SHARE * uses.max().over("key")
        if not merge_codes or table.select((is_code & is_common & (label != pl.col("usual"))).any()).item():
            table = table.with_columns(usual=pl.when(is_code).then(label).otherwise("usual"))
    return respellings | dict(
        table.filter(pl.col("written") != pl.col("usual")).select("written", "usual").rows()
    )


def respell(text: pl.Series, respellings: dict[str, str | None]) -> pl.Series:
    return text.replace(respellings) if respellings else text


def without_zero_fraction(text: pl.Series) -> pl.Series:
    return text.str.replace(r"^(-?[0-9]+)\.0+$", "${1}")


def match_labels(column: pl.Series, known: Sequence[str]) -> pl.Series:
    """Respell labels as the `known` ones: exactly, else ignoring case and padding, else as equal numbers.

    A label that fits none of them, or several, is left alone, except that an unknown "NA" is missing.
    """
    column = column.cast(pl.String)
    targets = pl.Series(list(known), dtype=pl.String).unique()
    unknown = column.drop_nulls().unique()
    unknown = unknown.filter(~unknown.is_in(targets.to_list()))
    respellings: dict[str, str | None] = {"NA": None} if "NA" in unknown else {}
    for key_of in (_as_number, _folded, _unpadded):  # closer matches come later and win
        choices = pl.DataFrame({"key": key_of(targets), "known": targets}).unique("key", keep="none")
        found = pl.DataFrame({"label": unknown, "key": key_of(unknown)}).join(choices, on="key")
        respellings.update(found.select("label", "known").rows())
    return respell(column, respellings)


def _unpadded(labels: pl.Series) -> pl.Series:
    return labels.str.strip_chars().str.normalize("NFC")


def _folded(labels: pl.Series) -> pl.Series:
    return _unpadded(labels).str.to_lowercase()


def _as_number(labels: pl.Series) -> pl.Series:
    """Leading zeros mark a code, and so do more digits than a float can tell apart."""
    return _unpadded(labels).str.extract(_UNPADDED_NUMBER, 0).cast(pl.Float64)
