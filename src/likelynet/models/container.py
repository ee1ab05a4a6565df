"""Plain data and the library's own records in a safetensors file. Opening one runs no code from it."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from likelynet.atomic import replacing
from likelynet.families import Family, registry

FORMAT_VERSION = 2
_KEY = "likelynet"

Arrays = dict[str, np.ndarray]
Builders = Mapping[str, Callable[..., Any]]
"""For each kind of record that a file may hold, what makes one from its fields."""


class MissingFamilyError(Exception):
    """The file uses a user's own family, which was not supplied."""


def write_file(path: str | os.PathLike[str], content: Any) -> None:
    arrays: Arrays = {}
    description = json.dumps(_pack(content, arrays), allow_nan=False)
    # As a tensor, the description is not held to the size limit of a safetensors header.
    arrays["description"] = np.frombuffer(description.encode(), np.uint8)
    header = json.dumps({"format_version": FORMAT_VERSION, "sha256": _digest(arrays)})
    with replacing(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {_KEY: header}))


class Container(NamedTuple):
    """A file that is whole, and of a version that can be read."""

    version: int
    arrays: Arrays

    def content(self, builders: Builders, families: Sequence[Family] = ()) -> Any:
        supplied = _Supplied({family.name: family for family in families})
        return _unpack(json.loads(self.arrays["description"].tobytes()), self.arrays, builders, supplied)


def read_file(path: str | os.PathLike[str]) -> Container:
    Path(path).open("rb").close()  # a missing file or a folder gets the usual error
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_KEY])
            version, digest = int(header["format_version"]), header["sha256"]
            is_known = 1 <= version <= FORMAT_VERSION
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()} if is_known else {}
    except Exception as error:
        raise ValueError(
            f"{path} is not a likelynet model file, or is incomplete; copy it again, or refit"
        ) from error
    if not is_known:
        raise ValueError(
            f"{path} has model format {version}, and this likelynet reads up to {FORMAT_VERSION}; upgrade likelynet"
        )
    if digest != _digest(arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match; copy it again, or refit")
    return Container(version, arrays)


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(repr((name, array.dtype.name, array.shape)).encode() + array.tobytes())
    return digest.hexdigest()


def _pack(value: Any, arrays: Arrays) -> Any:
    """Plain JSON values stay as they are; any other becomes {"its kind": its content}."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, Family):
        return {"family": registry.describe(value)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name := f"array{len(arrays)}"] = np.array(value, order="C")
        return {"array": name}
    if isinstance(value, np.ndarray):
        return {"text" if value.dtype.kind == "U" else "objects": _pack(value.tolist(), arrays)}
    if (fields := _fields_of(value)) is not None:
        return {type(value).__name__: {name: _pack(item, arrays) for name, item in fields.items()}}
    if isinstance(value, dict):
        return {"dict": [[_pack(key, arrays), _pack(item, arrays)] for key, item in value.items()]}
    if hasattr(value, "__iter__") and not isinstance(value, bytes):
        items = [_pack(item, arrays) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    raise TypeError(
        f"a model file cannot hold {value!r}, a {type(value).__name__}; use text or numbers as labels"
    )


def _fields_of(value: Any) -> dict[str, Any] | None:
    if not type(value).__module__.startswith("likelynet."):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if hasattr(value, "_asdict") else None


def _unpack(value: Any, arrays: Arrays, builders: Builders, families: dict[str, Family]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, arrays, builders, families) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "family":
        return registry.rebuild(content, families)
    if isinstance(content, dict):
        return builders[kind](
            **{name: _unpack(item, arrays, builders, families) for name, item in content.items()}
        )
    content = _unpack(content, arrays, builders, families)
    if kind in ("text", "objects"):
        # Text is padded to its longest item, so one long label among many could ask for any amount of memory.
        compact = kind == "text" and len(content) * max(map(len, content), default=0) < 1e7
        return np.array(content, dtype=str if compact else object)
    return {"float": float, "dict": dict, "tuple": tuple, **builders}[kind](content)  # type: ignore[operator]


class _Supplied(dict[str, Family]):
    def __missing__(self, name: str) -> Family:
        raise MissingFamilyError(repr(name))
