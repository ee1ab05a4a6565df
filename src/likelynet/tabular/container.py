"""Plain data and the library's own records in a safetensors file. Opening one runs no code from it."""

import hashlib
import importlib
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from likelynet.atomic import replacing
from likelynet.families import Family, registry
from likelynet.tabular.fitting.selection import Leaderboard
from likelynet.tabular.network import Ensemble

FORMAT_VERSION = 1
_KEY = "likelynet"
_RECORDS = {"Units": "fitting.objective", "Levels": "inputs.categories", "Shape": "network"}
_RECORDS |= {"Features": "inputs.features", "Design": "linear.design"}

Arrays = dict[str, np.ndarray]


class _MissingFamilyError(Exception):
    pass


def write_file(path: str | os.PathLike[str], content: Any) -> None:
    arrays: Arrays = {}
    description = json.dumps(_pack(content, arrays), allow_nan=False)
    # As a tensor, the description is not held to the size limit of a safetensors header.
    arrays["description"] = np.frombuffer(description.encode(), np.uint8)
    header = json.dumps({"format_version": FORMAT_VERSION, "sha256": _digest(arrays)})
    with replacing(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {_KEY: header}))


def read_file(path: str | os.PathLike[str], families: Sequence[Family] = ()) -> Any:
    Path(path).open("rb").close()  # a missing file or a folder gets the usual error
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_KEY])
            version, digest = int(header["format_version"]), header["sha256"]
            arrays = (
                {name: file.get_tensor(name) for name in file.offset_keys()}
                if version == FORMAT_VERSION
                else {}
            )
    except Exception as error:
        raise ValueError(
            f"{path} is not a likelynet model file, or is incomplete; copy it again, or refit"
        ) from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has model format {version}, and this likelynet reads {FORMAT_VERSION}; upgrade likelynet"
        )
    if digest != _digest(arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match; copy it again, or refit")
    try:
        return _unpack(
            json.loads(arrays["description"].tobytes()), arrays, {family.name: family for family in families}
        )
    except _MissingFamilyError as error:
        raise ValueError(
            f"{path} uses your own family {error}; open it with load(path, families=[that_family])"
        ) from None
    except Exception as error:
        raise ValueError(f"{path} does not describe a valid model ({error!r}); refit it") from error


def own_class(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"likelynet.tabular.{module}"), name)


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(repr((name, array.dtype.name, array.shape)).encode() + array.tobytes())
    return digest.hexdigest()


def _pack(value: Any, arrays: Arrays) -> Any:
    """Plain JSON values stay as they are; any other becomes {"its kind": its content}."""
    if isinstance(value, np.generic):
        value = value.item()
    if (
        value is None
        or isinstance(value, bool | int | str)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    if isinstance(value, float):
        return {"float": repr(value)}
    if isinstance(value, Family):
        return {"family": registry.describe(value)}
    if isinstance(value, Ensemble):
        return {
            "network": _pack(
                [value.shape, {k: v.cpu().numpy() for k, v in value.state_dict().items()}], arrays
            )
        }
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name := f"array{len(arrays)}"] = np.array(value, order="C")
        return {"array": name}
    if isinstance(value, np.ndarray):
        return {"text" if value.dtype.kind == "U" else "objects": _pack(value.tolist(), arrays)}
    if type(value).__name__ in _RECORDS:
        fields = getattr(value, "_fields", None) or value.__dataclass_fields__
        return {type(value).__name__: [_pack(getattr(value, name), arrays) for name in fields]}
    if isinstance(value, dict):
        return {"dict": [[_pack(key, arrays), _pack(item, arrays)] for key, item in value.items()]}
    if hasattr(value, "__iter__") and not isinstance(value, bytes):
        items = [_pack(item, arrays) for item in value]
        return (
            {"leaderboard": items}
            if isinstance(value, Leaderboard)
            else {"tuple": items}
            if isinstance(value, tuple)
            else items
        )
    raise TypeError(
        f"a model file cannot hold {value!r}, a {type(value).__name__}; use text or numbers as labels"
    )


def _unpack(value: Any, arrays: Arrays, families: dict[str, Family]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, arrays, families) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "family":
        return registry.rebuild(content, _Supplied(families))
    content = _unpack(content, arrays, families)
    if kind in _RECORDS:
        return own_class(_RECORDS[kind], kind)(*content)
    if kind in ("text", "objects"):
        # Text is padded to its longest item, so one long label among many could ask for any amount of memory.
        compact = kind == "text" and len(content) * max(map(len, content), default=0) < 1e7
        return np.array(content, dtype=str if compact else object)
    return {"float": float, "dict": dict, "tuple": tuple, "leaderboard": Leaderboard, "network": _network}[
        kind
    ](content)  # type: ignore[operator]


class _Supplied(dict[str, Family]):
    def __missing__(self, name: str) -> Family:
        raise _MissingFamilyError(repr(name))


def _network(content: list[Any]) -> Ensemble:
    shape, arrays = content
    if not 0 < shape.depth < len(arrays):
        raise ValueError(f"a depth of {shape.depth}")
    # Nothing is allocated from the stated shape: the tensors in the file must match it, and take its place.
    with torch.device("meta"):
        network = Ensemble(shape)
    for name, tensor in network.state_dict().items():
        if torch.from_numpy(arrays[name]).dtype != tensor.dtype or not np.isfinite(arrays[name]).all():
            raise ValueError(f"the values of {name}")
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()}, assign=True)
    return network.requires_grad_(False)
