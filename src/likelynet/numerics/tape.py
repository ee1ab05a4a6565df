"""Record what a PyTorch function does to one row, so that a kernel can do the same to every row."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import constant_like
from likelynet.numerics.operations import OPERATIONS, REDUCED_BY

_MOST_STEPS = 400  # compile time grows faster than this does
_REARRANGING = {
    *(
        "alias",
        "clone",
        "expand",
        "view",
        "_unsafe_view",
        "squeeze",
        "unsqueeze",
        "permute",
        "transpose",
        "t",
    ),
    *("select", "slice", "unbind", "split", "stack", "cat", "flip"),
}
_BY_SHAPE_ALONE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_CHECKS = {"_is_all_true"}  # how torch.distributions validates its arguments


class Step(NamedTuple):
    operation: str
    arguments: tuple[Any, ...]  # places on the tape, or None; for a constant, its value
    options: dict[str, int]


class Tape(NamedTuple):
    """The first places hold the function's inputs, and each step fills one more."""

    steps: list[Step]
    result: int

    def play(self, inputs: Sequence[Value]) -> Value:
        values = list(inputs)
        for operation, arguments, options in self.steps:
            if operation == "constant":
                values.append(constant_like(inputs[0], *arguments))
            else:
                given = [None if place is None else values[place] for place in arguments]
                values.append(OPERATIONS[operation](*given, **{k: values[v] for k, v in options.items()}))
        return values[self.result]


def record(function: Callable[..., Tensor], *row: Tensor) -> Tape:
    """Its inputs are the cells of each tensor in turn. What cannot be recorded raises an error."""
    with _Recorder(row) as recorder:
        result = function(*row)
    return Tape(recorder.steps, int(recorder.places_of(result)))


class _Recorder(TorchDispatchMode):
    """Beside each tensor that depends on the inputs, it keeps a tensor of its cells' places on the tape."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.inputs = sum(tensor.numel() for tensor in inputs)
        places = torch.arange(self.inputs, device="cpu").split([tensor.numel() for tensor in inputs])
        # Holding each tensor keeps its id from being used again.
        self.known = {id(own): (own, at.view(own.shape)) for own, at in zip(inputs, places, strict=True)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import the compiler, and take a second

    def _add(self, operation: str, *arguments: Any, **options: int) -> int:
        if len(self.steps) > _MOST_STEPS:
            raise NotImplementedError("the function is too long")
        self.steps.append(Step(operation, arguments, options))
        return self.inputs + len(self.steps) - 1

    def places_of(self, value: Any) -> Tensor:
        if id(value) in self.known:
            return self.known[id(value)][1]
        return self._each(
            lambda number: self._add("constant", number), torch.as_tensor(value, dtype=torch.float64)
        )

    def _each(self, step: Callable[..., int], *tensors: Tensor) -> Tensor:
        tensors = torch.broadcast_tensors(*tensors)
        places = map(step, *(tensor.flatten().tolist() for tensor in tensors), strict=True)
        return torch.tensor(list(places), device="cpu").view(tensors[0].shape)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        given = [
            own for arg in (*args, *kwargs.values()) for own in (arg if isinstance(arg, list) else [arg])
        ]
        if name in _BY_SHAPE_ALONE | _CHECKS or not any(id(own) in self.known for own in given):
            return function(*args, **kwargs)
        places = self._places_after(function, name.removesuffix("_"), args, kwargs)
        results = function(*args, **kwargs)
        if name.endswith("_") and id(args[0]) in self.known:
            self.known[id(args[0])][1].copy_(places)
        else:
            pairs = zip(
                *([own] if isinstance(own, Tensor) else own for own in (results, places)), strict=False
            )
            self.known.update((id(result), (result, at)) for result, at in pairs)
        return results

    def _places_after(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        first = args[0]
        if name in _REARRANGING:
            places = list(map(self.places_of, first)) if isinstance(first, list) else self.places_of(first)
            return function(places, *args[1:], **kwargs)
        if name == "_to_copy" and kwargs.get("dtype", torch.float64).is_floating_point:
            return self.places_of(first).clone()
        if name in REDUCED_BY:
            (axis,), keep = args[1] if isinstance(args[1], list) else [args[1]], any(args[2:])
            join = functools.partial(self._each, functools.partial(self._add, REDUCED_BY[name]))
            reduced = functools.reduce(join, self.places_of(first).unbind(axis))
            return reduced.unsqueeze(axis) if keep else reduced
        if name.startswith("bitwise") and first.dtype is torch.bool:
            name = name.replace("bitwise", "logical")
        if name not in OPERATIONS:
            raise NotImplementedError(f"{function} cannot be traced")
        options = {key: int(self.places_of(value)) for key, value in kwargs.items()}

        def step(*places: int) -> int:
            rest = iter(places)
            return self._add(name, *(None if arg is None else next(rest) for arg in args), **options)

        return self._each(step, *(self.places_of(arg) for arg in args if arg is not None))
