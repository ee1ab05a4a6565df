"""One spelling for each label, within a table and between a table and a model."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from likelynet.data.cells.missing import is_missing
from likelynet.data.cells.numbers import PLAIN_NUMBER

# In short or numbered codes, such as the genotypes AA and Aa, letter case can be the meaning.
_CODE = re.compile(r"\S{1,2}|\S*[0-9]\S*")
_FLAG_SETS = [{"y", "n"}, {"t", "f"}, {"m", "f"}, {"yes", "no"}]
_RAREST_DELIBERATE_SHARE = 0.2
_NUMBER = re.compile(PLAIN_NUMBER)
_WHOLE = re.compile(r"(?:\+|(-))?0*([0-9]+?)(?:\.0*)?")
_ZERO_FRACTION = re.compile(r"(?<=[0-9])\.0+$")
_MOMENT = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[ t]([0-9:]{8})(?:\.0+)?")
_ODD_SPACE = re.compile("[\u00a0\u2009\u202f]")
TRUTH_VALUES = {"true": "1", "false": "0"}


def label_of(value: Any) -> str | None:
    """A Python object as a label. 1 and 1.0 are one label, as a column's type often changes on the way."""
    if is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def tidied(label: str) -> str:
    """Without padding, with one kind of space, and in one Unicode form."""
    label = label.strip()
    return label if label.isascii() else unicodedata.normalize("NFC", _ODD_SPACE.sub(" ", label))


def _folded(label: str) -> str:
    label = " ".join(label.split())
    label = label[:-1] if label[-1:] == "." and label[-2:-1].isalpha() else label  # a full stop
    return label.lower() if label.isascii() else unicodedata.normalize("NFKC", label).casefold()


def _meaning(label: str) -> str:
    """The same for all the ways that programs write one number, truth value or date."""
    label = _folded(label)
    if not label or label[0] not in "0123456789+-.":
        return TRUTH_VALUES.get(label, label)
    if whole := _WHOLE.fullmatch(label):
        return "".join(whole.groups(""))
    if _NUMBER.match(label):
        return f"{float(label):.7g}"  # the digits that survive single precision
    if moment := _MOMENT.fullmatch(label):
        return f"{moment[1]} {moment[2]}".removesuffix(" 00:00:00")
    return label


class Vocabulary:
    """Known labels, found again under other spellings."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels, self.exact = labels, {label: code for code, label in enumerate(labels)}

    @functools.cached_property
    def _by_meaning(self) -> dict[str, list[int]]:
        codes = defaultdict(list)
        for code, label in enumerate(self.labels):
            codes[_meaning(label)].append(code)
        return codes

    def find(self, label: str) -> int | None:
        """The label's position. If it could be several, the nearest spelling wins, and a tie gives None."""
        if (code := self.exact.get(label)) is not None or not self.labels:
            return code
        fitting = self._by_meaning.get(_meaning(label), [])
        for key in (_folded, tidied):
            if len(fitting) > 1:
                fitting = [code for code in fitting if key(self.labels[code]) == key(label)]
        return fitting[0] if len(fitting) == 1 else None


def usual_spellings(uses: Mapping[str, float], *, merge_codes: bool) -> dict[str, str]:
    """Map each label of a column to the commonest way that the column spells it."""
    tidy = {label: tidied(label) for label in uses}
    if all(map(_NUMBER.match, tidy.values())):
        return {label: _ZERO_FRACTION.sub("", own) for label, own in tidy.items()}
    keys = {own: _folded(own) for own in tidy.values()}
    if (distinct := set(keys.values())) <= set(TRUTH_VALUES):
        return {label: keys[own] for label, own in tidy.items()}
    if len(distinct) == len(keys):
        return tidy
    totals: Counter[str] = Counter()
    for label, own in tidy.items():
        totals[own] += uses[label]  # type: ignore[assignment]
    commonest = {keys[own]: own for own, _ in reversed(totals.most_common())}
    usual = {own: commonest[key] for own, key in keys.items()}
    if not any(distinct <= flags for flags in _FLAG_SETS):
        codes = [own for own in usual if own != usual[own] and _CODE.fullmatch(own)]
        if not merge_codes or any(
            totals[own] > _RAREST_DELIBERATE_SHARE * totals[usual[own]] for own in codes
        ):
            usual |= {own: own for own in codes}
    return {label: usual[own] for label, own in tidy.items()}


def in_natural_order(labels: Iterable[str]) -> list[str]:
    """By value if all are whole numbers, and otherwise by alphabet."""
    labels = list(labels)
    key: Callable[[str], Any] = int if all(re.fullmatch("-?[0-9]{1,30}", one) for one in labels) else str
    return sorted(labels, key=key)


def likely_spellings(label: str) -> set[str]:
    """Common ways to write a label, for a reader that can only look text up."""
    meaning = _meaning(label)
    forms = {label, meaning, *(word for word, digit in TRUTH_VALUES.items() if digit == meaning)}
    forms |= {f"{meaning}.0"} if _WHOLE.fullmatch(meaning) else set()
    forms |= {case(form) for form in forms for case in (str.lower, str.upper, str.title, str.capitalize)}
    return forms | {unicodedata.normalize("NFD", form) for form in forms}
