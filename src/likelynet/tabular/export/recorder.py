"""Turn the PyTorch operations that a function runs into ONNX nodes.

PyTorch's exporter would leave double-precision operators that ONNX Runtime lacks, and stops at log-gamma.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_PRIMES = (101, 103, 107, 109, 113, 127, 131, 137, 139, 149, 151, 157)

_SAME = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "pow": "Pow",
    "maximum": "Max",
    "minimum": "Min",
}
_SAME |= {"gt": "Greater", "lt": "Less", "ge": "GreaterOrEqual", "le": "LessOrEqual", "eq": "Equal"}
_SAME |= {
    "exp": "Exp",
    "log": "Log",
    "neg": "Neg",
    "abs": "Abs",
    "sqrt": "Sqrt",
    "floor": "Floor",
    "sign": "Sign",
}
_SAME |= {
    "sin": "Sin",
    "reciprocal": "Reciprocal",
    "round": "Round",
    "isnan": "IsNaN",
    "where": "Where",
    "bitwise_and": "And",
}
_SAME |= dict.fromkeys(["mm", "bmm", "mv", "matmul"], "MatMul") | dict.fromkeys(
    ["detach", "clone", "alias"], "Identity"
)
_SHAPE_ONLY = ("_like", "new_full", "new_zeros", "new_ones")
_TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.int64: onnx.TensorProto.INT64,
}


def _log1p(x: Tensor) -> Tensor:
    return torch.where(x.abs() < 1e-5, x - x * x / 2, (1 + x).log())


def _log_gamma(x: Tensor) -> Tensor:
    y = x + 8
    series = (
        (y - 0.5) * y.log()
        - y
        + 0.5 * math.log(2 * math.pi)
        + (1 / 12 - (1 / 360 - 1 / (1260 * y * y)) / (y * y)) / y
    )
    return series - sum((x + k).log() for k in range(8))


# Operations that ONNX Runtime lacks in double precision, in terms of those that it has.
_REWRITTEN: dict[str, Callable[..., Tensor]] = {
    "log1p": _log1p,
    "lgamma": _log_gamma,
    "expm1": lambda x: torch.where(x.abs() < 1e-5, x + x * x / 2, x.exp() - 1),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "silu": lambda x: x * x.sigmoid(),
    "elu": lambda x, *_: x.clamp(min=0) + (x.clamp(max=0).exp() - 1),
    "softplus": lambda x, *_: x.clamp(min=0) + _log1p((-x.abs()).exp()),
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "sinc": lambda x: torch.where(x == 0, 1.0, (math.pi * x).sin() / (math.pi * x)),
    "rsub": lambda x, other: -x + other,
    "addmm": lambda x, a, b: x + a @ b,
    "baddbmm": lambda x, a, b: x + a @ b,
    "nan_to_num": lambda x, nan=0.0, high=None, low=None: torch.where(x.isnan(), nan, x).clamp(
        torch.finfo(x.dtype).min if low is None else low, torch.finfo(x.dtype).max if high is None else high
    ),
    "narrow": lambda x, axis, start, size: torch.ops.aten.slice(x, axis, start, start + size),
    "slice_scatter": lambda x, part, axis, start, end: torch.cat(
        [x.narrow(axis, 0, start), part, x.narrow(axis, end, x.shape[axis] - end)][start == 0 :], axis
    ),
    "select_copy": torch.select,
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "logsumexp": lambda x, axes, keep=False: x.exp().sum(axes, keep).log(),
    "addcmul": lambda x, a, b: x + a * b,
    "remainder": lambda x, period: x - (x / period).floor() * period,
    "linalg_vector_norm": lambda x, _, axes, keep=False: (x * x).sum(axes, keep).sqrt(),
    "_log_softmax": lambda x, axis, _: x.softmax(axis).log(),
    "clamp": lambda x, low=None, high=None: functools.reduce(
        lambda y, bound: y if bound[1] is None else bound[0](y, torch.as_tensor(bound[1], dtype=x.dtype)),
        [(torch.maximum, low), (torch.minimum, high)],
        x,
    ),
}


class NotExportableError(ValueError):
    pass


class Recorder(TorchDispatchMode):
    """Record under `with`; then `name_of` adds the nodes that a result needs."""

    def __init__(self, sizes: Sequence[int]) -> None:
        """An axis that is a multiple of the number of rows is taken to vary, so none of these `sizes` may be one."""
        super().__init__()
        self.rows = next(prime for prime in _PRIMES if all(size % prime or not size for size in sizes))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names: dict[int, str] = {}
        self._made_by: dict[int, tuple[str, tuple[Any, ...], Tensor]] = {}

    def declare(self, name: str, dtype: torch.dtype) -> Tensor:
        """A column that the graph already has under this name."""
        tensor = torch.ones(self.rows, dtype=dtype)
        self._names[id(tensor)], self._made_by[id(tensor)] = name, ("input", (), tensor)
        return tensor

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, flat = (
            function.overloadpacket.__name__,
            [x for arg in args for x in (arg if isinstance(arg, list) else [arg])],
        )
        if not any(id(x) in self._made_by for x in flat) or op.endswith(_SHAPE_ONLY):
            return function(*args, **kwargs or {})
        if op == "nonzero":  # it starts a numerical search, which would take long to record for nothing
            raise NotExportableError("a numerical search")
        with self:
            if op in _REWRITTEN:
                return _REWRITTEN[op](*args)
            if op in ("unbind", "split_with_sizes"):
                axis = args[-1] if len(args) > (op != "unbind") + 1 else 0
                if op == "unbind":
                    return [args[0].select(axis, k) for k in range(args[0].shape[axis])]
                return [args[0].narrow(axis, sum(args[1][:k]), size) for k, size in enumerate(args[1])]
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor):
            self._made_by[id(result)] = (
                "unsupported " * bool(op != "_to_copy" and kwargs and op != "clone") + op,
                args,
                result,
            )
        return result

    def node(self, kind: str, *inputs: Any, dtype: torch.dtype | None = None, **attributes: Any) -> str:
        """Inputs are tensors, names, lists of whole numbers, or numbers of `dtype`."""
        names = [
            x
            if isinstance(x, str)
            else self.name_of(x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype))
            for x in inputs
        ]
        self.nodes.append(onnx.helper.make_node(kind, names, [f"_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def name_of(self, tensor: Tensor) -> str:
        if id(tensor) not in self._made_by:
            self.constants.append(
                onnx.numpy_helper.from_array(
                    np.array(tensor.detach().numpy()), f"_constant{len(self.constants)}"
                )
            )
            return self.constants[-1].name
        if id(tensor) not in self._names:
            self._names[id(tensor)] = self._translate(*self._made_by[id(tensor)])
        return self._names[id(tensor)]

    def _translate(self, op: str, args: tuple[Any, ...], result: Tensor) -> str:
        x, rest = args[0], args[1:]
        if op in _SAME:
            dtype = result.dtype if result.dtype != torch.bool else x.dtype
            return self.node(_SAME[op], *(self._without_rows(arg, dtype) for arg in args), dtype=dtype)
        match op:
            case "_to_copy":
                return self.node("Cast", x, to=_TYPES[result.dtype])
            case "view" | "_unsafe_view" | "unsqueeze" | "squeeze":
                return self.node("Reshape", x, [size if size % self.rows else -1 for size in result.shape])
            case "expand":
                return self.node("Expand", x, [1, *result.shape[1:]])
            case "permute":
                return self.node("Transpose", x, perm=[axis % x.ndim for axis in rest[0]])
            case "transpose":
                return self.node("Transpose", x, perm=np.swapaxes(np.empty(range(x.ndim)), *rest).shape)
            case "select" | "index_select":
                return self.node("Gather", x, rest[1], axis=rest[0])
            case "embedding":
                return self.node("Gather", x, rest[0], axis=0)
            case "gather" if (
                x.ndim == 2 and id(rest[1]) not in self._made_by
            ):  # the same columns of every row
                return self.node("Gather", x, rest[1][0], axis=1)
            case "index" if all(axis is None for axis in rest[0][:-1]):
                return self.node("Gather", x, rest[0][-1], axis=len(rest[0]) - 1)
            case "slice":
                return (
                    self.node("Slice", x, [rest[1]], [rest[2]], [rest[0]])
                    if x.shape != result.shape
                    else self.name_of(x)
                )
            case "cat":
                return self.node("Concat", *self._with_rows(x), axis=rest[0] if rest else 0)
            case "stack":
                return self.node(
                    "Concat", *(self.node("Unsqueeze", part, [rest[0]]) for part in x), axis=rest[0]
                )
            case "_softmax" | "softmax":
                return self.node("Softmax", x, axis=rest[0])
            case "cumsum":
                return self.node("CumSum", x, rest[0])
            case "flip":
                return self.node("Slice", x, [-1], [-(2**62)], rest[0], [-1])
            case "sum" | "mean":
                return self.node(f"Reduce{op.title()}", x, rest[0], keepdims=int(x.ndim == result.ndim))
            case "constant_pad_nd":
                value = torch.tensor(rest[1] if len(rest) > 1 else 0, dtype=x.dtype)
                return self.node("Pad", x, rest[0], value, [-1])
        raise NotExportableError(op)

    def _with_rows(self, parts: list[Tensor]) -> list[Tensor | str]:
        """Parts to be joined. A constant among them was made like one that varies, and gets its number of rows."""
        like = next(part for part in parts if id(part) in self._made_by)
        return [
            part
            if id(part) in self._made_by or len(part) % self.rows
            else self.node("Expand", part[:1], self.node("Shape", like))
            for part in parts
        ]

    def _without_rows(self, value: Any, dtype: torch.dtype) -> Any:
        """A constant that was made in the shape of the rows, as one row that broadcasts."""
        if not isinstance(value, Tensor) or id(value) in self._made_by:
            return value
        value = value if value.dtype == torch.bool else value.to(dtype)
        return (
            value[:1] if value.ndim and len(value) % self.rows == 0 and (value == value[:1]).all() else value
        )
