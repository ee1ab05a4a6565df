"""Families by name, and as plain data for model files."""

import ast
import dataclasses
import difflib
import inspect
import math
import re
from typing import Any

from likelynet.families.core.family import Family
from likelynet.families.core.supports import NAMED_SUPPORTS

_by_name: dict[str, Family] = {}
_by_class: dict[str, type[Family]] = {}


def register(exports: dict[str, Any]) -> None:
    """Take in the families among a module's names. Those that need no argument can be asked for by name."""
    for kind in exports.values():
        if (
            isinstance(kind, type)
            and issubclass(kind, Family)
            and "user code" not in kind.quirks
            and dataclasses.is_dataclass(kind)
        ):
            _by_class[kind.__name__] = kind
            if isinstance(vars(kind).get("name"), str):
                _by_name[vars(kind)["name"]] = kind()
                kind.__doc__ = _with_formula(kind())
    NAMED_SUPPORTS.update((name, own.support) for name, own in _by_name.items())


def _with_formula(own: Family) -> str:
    """Its docstring and then its derivation, so that the formula is written in one place."""
    steps = own.derivation
    return (
        f"{inspect.getdoc(own)}\n\n- Raw outputs: {own.activation}\n- Distribution: {steps.distribution}\n"
        f"- Loss: {steps.loss}\n\nExamples:\n    >>> ln.family({own.name!r}).n_outputs\n    {own.n_outputs}\n"
    )


def available() -> list[str]:
    """The name of every family."""
    return sorted(_by_name)


def family(name: str | Family, *, n_outputs: int | None = None, **options: Any) -> Family:
    """A family by name. `n_outputs` sets the number of classes, labels or targets, where that varies.

    A combinator may be written as a leaderboard or a verdict writes it.

    >>> family("categorical", n_outputs=10).n_outputs
    10
    >>> family("fixed_normal", scale=0.5).scale
    0.5
    >>> family("Inflated(Mixture(gamma, 2), at=0)").n_outputs
    7
    """
    if isinstance(name, str) and "(" in name:
        name = _parsed(name)
    found: Any = _by_name.get(name) if isinstance(name, str) else name if isinstance(name, Family) else None
    if found is None:
        nearest = difflib.get_close_matches(str(name).lower(), _by_name, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise ValueError(f"There is no family {name!r}.{hint} The families are: {', '.join(available())}.")
    if options:
        known = [field.name for field in dataclasses.fields(found) if field.init and field.name != "size"]
        if unknown := sorted(set(options) - set(known)):
            raise ValueError(f"{found.name} has no option {unknown[0]!r}; its options are {known}")
        found = dataclasses.replace(found, **options)
    return found if n_outputs is None else found.resized(int(n_outputs))


def _parsed(text: str) -> Family:
    """Nothing is evaluated: only the library's own families are built, from names and numbers."""

    def built(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id=kind), args=arguments, keywords=keywords):
                values, options = (
                    list(map(built, arguments)),
                    {str(own.arg): built(own.value) for own in keywords},
                )
                takes_a_list = kind in ("Grades", "Joint") and len(values) > 1
                return _by_class[kind](*([values] if takes_a_list else values), **options)
            case ast.List(elts=items):
                return list(map(built, items))
            case ast.Name(id=name) if name != "inf":
                return family(name)
        return ast.literal_eval(ast.unparse(node).replace("inf", "1e999"))

    try:
        return family(
            built(ast.parse(re.sub(r"at=([-+.e\d, ]+)\)", r"at=[\1])", text.strip()), mode="eval").body)
        )
    except SyntaxError, KeyError, TypeError, RecursionError:
        raise ValueError(f"There is no family {text!r}. Write one such as 'Mixture(gamma, 2)'.") from None


def describe(value: Any) -> Any:
    """A family as JSON data."""
    if isinstance(value, Family):
        if _by_class.get(type(value).__name__) is not type(value):
            return {"custom": value.name}
        fields = [field.name for field in dataclasses.fields(value) if field.init]  # type: ignore[arg-type]
        return {
            "class": type(value).__name__,
            "options": {name: describe(getattr(value, name)) for name in fields},
        }
    if isinstance(value, tuple):
        return [describe(item) for item in value]
    return {"float": repr(value)} if isinstance(value, float) and math.isinf(value) else value


def rebuild(data: Any, custom: dict[str, Family]) -> Any:
    """The inverse of `describe`. It only ever constructs the library's own families."""
    if isinstance(data, list):
        return tuple(rebuild(item, custom) for item in data)
    if not isinstance(data, dict):
        return data
    if "float" in data:
        return float(data["float"])
    if "custom" in data:
        return custom[data["custom"]]
    return _by_class[data["class"]](
        **{name: rebuild(value, custom) for name, value in data["options"].items()}
    )
