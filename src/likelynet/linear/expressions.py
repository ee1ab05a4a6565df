"""The expressions in a formula, such as `log(a / b)`. They are interpreted here, so a model file can run no code."""

import ast
import functools
import keyword
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from likelynet.data.messages import quoted

_MATHS = (
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "expm1",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tanh",
    "minimum",
    "maximum",
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{prefix + name: getattr(np, name) for name in _MATHS for prefix in ("", "np.")},
    **dict.fromkeys(("I", "offset"), np.positive),
}
_LEARNING = ("center", "scale", "poly", "bs", "cr", "cc")  # they remember the training rows
_SIZED = ("poly", "bs", "cr", "cc")  # their second argument is a number of columns
_CATEGORICAL = ("C", "factor", "as.factor")
_CONTRASTS = {name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert")}
_CONTRASTS |= {f"contr.{name.lower()}": getattr(TRANSFORMS["contr"], name.lower()) for name in _CONTRASTS}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.FloorDiv: np.floor_divide,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LARGEST_SIZE = 100

# Python gives ^, & and | another precedence than R does, so they are replaced before it reads the text.
_AS_IN_R = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not "}
_CONSTANTS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False", "None": "None"}
QUOTED = "|".join(f"{mark}[^{mark}]*{mark}" for mark in "`'\"")
_TOKEN = re.compile(rf"{QUOTED}|\.?\d[\w.]*|[^\W\d][\w.]*(?:\s*\(|\s*=(?!=))?|&&?|\|\|?|\^|!(?!=)")


def spelt(column: str) -> str:
    """A column's name as a formula writes it."""
    return column if column.isidentifier() and not keyword.iskeyword(column) else f"`{column}`"


class Expression:
    """Anything but columns, constants, arithmetic and the functions named above is an error."""

    def __init__(self, text: str, *, outermost: tuple[str, ...] = ()) -> None:
        """`outermost` names further functions, which may stand at the top only, and which the caller interprets."""
        self.text, self._names = text.strip(), dict[str, str]()
        try:
            self.tree = ast.parse(_TOKEN.sub(self._for_python, self.text).strip(), mode="eval").body
            call = (
                self.tree
                if isinstance(self.tree, ast.Call) and ast.unparse(self.tree.func) in outermost
                else None
            )
            parts = [self.tree] if call is None else [*call.args, *(own.value for own in call.keywords)]
            self.columns = sorted(set[str]().union(*map(self._checked, parts)))
        except (SyntaxError, RecursionError, PermissionError) as error:
            what = f"{error}" if isinstance(error, PermissionError) else "it"
            raise ValueError(
                f"the formula's term {text!r} cannot be used, as {what} is not allowed. A formula takes columns (in "
                f"`backticks` if need be), arithmetic, {', '.join([*_MATHS, 'I', 'C', *_LEARNING, 's'])} and offset."
            ) from None

    def _for_python(self, match: re.Match[str]) -> str:
        token = match[0]
        if token[0] in "'\".0123456789" or token[-1] in "(=":
            return token
        if token in _AS_IN_R or token in _CONSTANTS:
            return (_AS_IN_R | _CONSTANTS)[token]
        # Each column gets a stand-in, so that no name can clash with Python's own or with another column's.
        self._names[alias := f"_{len(self._names)}_"] = token.strip("`")
        return alias

    def written(self, node: ast.expr, spell: Callable[[str], str] = spelt) -> str:
        return re.sub(
            rf"{QUOTED}|_\d+_",
            lambda own: spell(self._names[own[0]]) if own[0] in self._names else own[0],
            ast.unparse(node),
        )

    @property
    def tidied(self) -> str:
        """With the usual spacing, unless it has one of R's operators, which Python cannot write."""
        return self.text if re.search(r"[&|^]|!(?!=)", self.text) else self.written(self.tree)

    def calls(self, *names: str) -> Iterator[ast.Call]:
        """Those of the functions named, or else of the ones that remember the training rows."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return (call for call in calls if ast.unparse(call.func) in (names or _LEARNING))

    @property
    def columns_as_categories(self) -> set[str]:
        firsts = [call.args[0] for call in self.calls(*_CATEGORICAL)]
        return {self._names[own.id] for own in firsts if isinstance(own, ast.Name)}

    def _checked(self, node: ast.expr) -> set[str]:
        """The columns that a node reads."""
        parts: list[ast.expr] | None = None
        match node:
            case ast.Name(id=alias):
                return {self._names[alias]}
            case ast.Constant(value=int() | float() | str() | None):
                return set()
            case ast.UnaryOp(operand=operand):
                parts = [operand]
            case ast.BoolOp(values=items) | ast.List(elts=items) | ast.Tuple(elts=items):
                parts = items
            case ast.Compare(left=left, ops=[comparison], comparators=[right]) if (
                type(comparison) in _OPERATORS
            ):
                parts = [left, right]
            case ast.BinOp(left=left, op=operation, right=right) if type(operation) in _OPERATORS:
                is_tower = isinstance(operation, ast.Pow) and isinstance(getattr(right, "op", None), ast.Pow)
                parts = None if is_tower else [left, right]
            case ast.Call(func=function, args=arguments, keywords=keywords):
                name, parts = ast.unparse(function), [*arguments, *(own.value for own in keywords)]
                sizes = [*arguments[1:], *(own.value for own in keywords if own.arg in ("df", "degree"))]
                is_modest = name not in _SIZED or all(map(_is_modest, sizes))
                if name in _FUNCTIONS:
                    is_modest = not keywords and len(arguments) == _FUNCTIONS[name].nin  # type: ignore[attr-defined]
                is_known = name in (*_FUNCTIONS, *_LEARNING, *_CATEGORICAL, *_CONTRASTS)
                if not (is_known and is_modest and all(own.arg and own.arg[0] != "_" for own in keywords)):
                    parts = None
                elif name in (*_LEARNING, *_CATEGORICAL):
                    parts = parts if arguments and self._checked(arguments[0]) else None
                    parts = parts and [own for own in parts if own is parts[0] or not self._contrast(own)]
        if parts is None:
            raise PermissionError(self.written(node))
        return set().union(*map(self._checked, parts))

    def _contrast(self, node: ast.expr) -> Any:
        name = self._names[node.id] if isinstance(node, ast.Name) else None
        return _CONTRASTS[name]() if name in _CONTRASTS else None

    def value(
        self,
        columns: dict[str, Any],
        states: dict[str, Any],
        node: ast.expr | None = None,
        *,
        centred: bool = False,
    ) -> Any:
        """An array, a categorical, or what a transform gives. Transforms keep what they learn in `states`.

        If `centred`, a spline leaves out the constant, which an intercept supplies.
        """
        try:
            with np.errstate(all="ignore"):
                return self._value(node or self.tree, columns, states, centred)
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise ValueError(
                f"the formula's term {self.text!r} cannot be evaluated on this table: {error}"
            ) from None

    def _value(
        self, node: ast.expr, columns: dict[str, Any], states: dict[str, Any], centred: bool = False
    ) -> Any:
        def value(part: ast.expr) -> Any:
            return self._value(part, columns, states)

        def number(part: ast.expr) -> Any:
            return as_numbers(value(part), self.written(part))

        match node:
            case ast.Name(id=alias):
                return columns[self._names[alias]]
            case ast.Constant(value=constant):
                return constant
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return list(map(value, items))
            case ast.UnaryOp(op=operation, operand=operand):
                return _OPERATORS[type(operation)](number(operand)).astype(float)
            case ast.BinOp(left=left, op=operation, right=right):
                return _OPERATORS[type(operation)](number(left), number(right))
            case ast.BoolOp(op=joining, values=items):
                return functools.reduce(_OPERATORS[type(joining)], map(number, items)).astype(float)
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                sides = [value(left), value(right)]
                if isinstance(comparison, ast.Eq | ast.NotEq) and all(
                    isinstance(own, str | pd.Categorical) for own in sides
                ):
                    sides = [np.asarray(own).astype(str) for own in sides]
                else:
                    sides = [number(left), number(right)]
                return _OPERATORS[type(comparison)](*sides).astype(float)
        assert isinstance(node, ast.Call)
        name = ast.unparse(node.func)
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(number, node.args))
        rest = [self._contrast(own) or value(own) for own in node.args[name not in _CONTRASTS :]]
        options = {str(own.arg): self._contrast(own.value) or value(own.value) for own in node.keywords}
        if name in _CONTRASTS:
            return _CONTRASTS[name](*rest, **options)
        if name in _CATEGORICAL:
            return TRANSFORMS["C"](pd.Series(value(node.args[0])), *rest, **options)
        if name == "bs":
            options.setdefault("extrapolation", "extend")
        if name in ("cr", "cc") and centred:
            options.setdefault("constraints", "center")
        state = states.setdefault(self.written(node), {})
        return TRANSFORMS[name](number(node.args[0]), *rest, **options, _state=state)


def as_numbers(value: Any, name: str) -> np.ndarray:
    """False and true are 0 and 1, and labels that are all numbers are those numbers."""
    try:
        return np.asarray(value, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"{quoted(name)} holds labels, where numbers are needed") from None


def _is_modest(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value <= _LARGEST_SIZE


@functools.lru_cache(maxsize=4096)
def expression(text: str) -> Expression:
    return Expression(text, outermost=("s",) if text.startswith("s(") else ())
