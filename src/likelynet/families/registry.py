"""Families by name, and as plain data for model files."""

import dataclasses
import difflib
import math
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
            and kind.portable is not False
            and dataclasses.is_dataclass(kind)
        ):
            _by_class[kind.__name__] = kind
            if isinstance(vars(kind).get("name"), str):
                _by_name[vars(kind)["name"]] = kind()
    NAMED_SUPPORTS.update((name, own.support) for name, own in _by_name.items())


def available() -> list[str]:
    """The name of every family."""
    return sorted(_by_name)


def family(name: str | Family, *, n_outputs: int | None = None, **options: Any) -> Family:
    """A family by name. `n_outputs` sets the number of classes, labels or targets, where that varies.

    >>> family("categorical", n_outputs=10).n_outputs
    10
    >>> family("fixed_normal", scale=0.5).scale
    0.5
    """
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
