"""From the text of an R-style formula to its terms."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import formulaic
from formulaic.errors import FormulaicError

from likelynet.linear.expressions import QUOTED, expression, spelt

Factor = tuple[str, str]
"""An expression, and what it is: "literal", "lookup", "python", "smooth" or "random"."""
Terms = list[list[Factor]]

ONE: Factor = ("1", "literal")
_MARKS = re.compile(rf"{QUOTED}|(?:[^\W\d][\w.]*\s*)?\(|[){{}}]|\|\|?|[/:]")


@functools.lru_cache(maxsize=256)
def parse(formula: str, columns: tuple[str, ...] = (".",)) -> tuple[Terms, list[Terms]]:
    """The terms of the target, and those of each part between bars. A dot stands for all other columns."""
    # formulaic expands the operators. It sees a stand-in for each call and each random effect.
    factors: dict[str, Factor] = {}
    text = _with_stand_ins(formula, factors)
    try:
        parsed: Any = formulaic.Formula(text, _context={"__formulaic_variables_available__": list(columns)})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula {formula!r} cannot be read: {str(error).splitlines()[0]}") from None
    if not hasattr(parsed, "lhs") or isinstance(parsed.lhs, tuple):
        raise ValueError(f"the formula {formula!r} needs one target and a ~, as in 'y ~ a + b | c'")
    parts = [parsed.lhs, *(parsed.rhs if isinstance(parsed.rhs, tuple) else [parsed.rhs])]
    target, *rest = [
        [[factors.get(f.expr, (f.expr, f.eval_method.value)) for f in term.factors] for term in part]
        for part in parts
    ]
    for term in (term for part in rest for term in part if len(term) > 1):
        if alone := [own for own, kind in term if kind in ("smooth", "random") or own.startswith("offset(")]:
            raise ValueError(
                f"{alone[0]} cannot be part of the interaction {':'.join(own for own, _ in term)}. Write offset(a * b) "
                "for a product, s(x, by=g) for a smooth in each category, and (x | g) for a slope in each group"
            )
    return target, rest


def _marks(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Brackets, bars, slashes and colons outside quotes, each with the number of brackets around it."""
    depth = 0
    for mark in _MARKS.finditer(text):
        if mark[0][0] not in "`'\"":
            depth -= mark[0] in ")}"
            yield mark, depth
            depth += mark[0][-1] in "({"


def _split(text: str, *separators: str) -> list[str]:
    cuts = [mark for mark, depth in _marks(text) if mark[0] in separators and not depth]
    starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def _with_stand_ins(text: str, factors: dict[str, Factor]) -> str:
    def stand_in(factor: Factor) -> str:
        name = next((name for name, own in factors.items() if own == factor), f"__factor_{len(factors)}")
        factors[name] = factor
        return name

    result, done, opening = "", 0, None
    for mark, depth in _marks(text):
        if not depth and mark[0][-1] in "({":
            opening = mark
        elif not depth and mark[0] in ")}" and opening:
            inside, function = text[opening.end() : mark.start()], opening[0][:-1].strip()
            if function or opening[0] == "{":
                tidied = expression(f"{function}({inside})" if function else inside).tidied
                replacement = stand_in((tidied, "smooth" if function == "s" else "python"))
            elif len(_split(inside, "|", "||")) > 1:
                replacement = f"({' + '.join(stand_in((own, 'random')) for own in _random_effects(inside))})"
            else:
                replacement = f"({_with_stand_ins(inside, factors)})"
            result, done = result + text[done : opening.start()] + replacement, mark.end()
    return result + text[done:]


def _random_effects(text: str) -> list[str]:
    """`a/b` stands for a and a:b, and a double bar for one effect for each term."""
    left, *right = _split(text, "|", "||")
    if len(right) != 1 or not left or not right[0]:
        raise ValueError(f"the term ({text}) cannot be read; write a random effect as (1 | g) or (1 + x | g)")
    lefts, nested = [left], _split(right[0], "/")
    if len(_split(text, "||")) > 1:
        written = [
            ":".join(spelt(own) if kind == "lookup" else own for own, kind in term) for term in terms_in(left)
        ]
        lefts = [own if own == "1" else f"0 + {own}" for own in written]
    return [f"{own} | {':'.join(nested[: k + 1])}" for k in range(len(nested)) for own in lefts]


def terms_in(text: str) -> Terms:
    return parse(f"y ~ {text}")[1][0]


def random_effect(text: str) -> tuple[Terms, list[str]]:
    """The terms that vary, and the columns whose combinations are the groups."""
    left, right = _split(text, "|")
    names = [expression(own) for own in _split(right, ":")]
    terms = terms_in(left)
    if (
        any(
            own.tidied != spelt(own.columns[0]) and not own.columns_as_categories
            for own in names
            if own.columns
        )
        or not all(own.columns for own in names)
        or not terms
        or any(
            kind in ("smooth", "random") or own.startswith("offset(") for term in terms for own, kind in term
        )
    ):
        raise ValueError(
            f"the term ({text}) needs plain terms before its bar, and columns after it, as in (1 + x | g)"
        )
    return terms, [own.columns[0] for own in names]


def columns_of(terms: Terms, *, grouping: bool = True) -> list[str]:
    """Unless `grouping`, a column that only defines the groups of a random effect is left out."""
    found = []
    for text, kind in (factor for term in terms for factor in term):
        if kind == "lookup":
            found.append(text)
        elif kind in ("python", "smooth"):
            found += expression(text).columns
        elif kind == "random":
            varying, groups = random_effect(text)
            found += columns_of(varying) + groups * grouping
        elif (text, kind) != ONE:
            raise ValueError(f"the formula's term {text!r} is neither a column nor a function of columns")
    return list(dict.fromkeys(found))
