"""The fused kernels as a PyTorch operator, which is how `torch.compile` can put them in its graph."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from likelynet.kernels.formula import Call, Formula, tensors_of
from likelynet.kernels.routes import HAS_CPU_KERNELS, PLAIN, run_kernel, triton_works
from likelynet.kernels.tensors import differentiable_gradient, gradient_on_tensors

# An operator's arguments are tensors and plain values, so it is given a formula's place in this list.
_formulas: list[Any] = [None]


def key_for(formula: Formula, raw: Tensor) -> int:
    """What `loss` needs to find the formula again, or 0 if the call must take the tensor route."""
    # The operator has no rule for transforms.
    if type(raw) not in PLAIN or torch._C._are_functorch_transforms_active():
        return 0
    return _key(recipe(formula), raw.device)


def recipe(value: Any) -> Any:
    """A formula as nested constants. Reading its options is what makes the compiler notice when one changes."""
    if isinstance(value, tuple):
        return (tuple, tuple([recipe(item) for item in value]))
    if isinstance(value, (int, float)):
        # A number that has changed once is traced as a symbol. This fixes its value again.
        return (None, torch.fx.experimental.symbolic_shapes.guard_scalar(value))
    if not hasattr(value, "__dataclass_fields__"):
        return (None, value)
    if hasattr(value, "own_recipe"):
        return value.own_recipe
    return (type(value), tuple([recipe(getattr(value, name)) for name in _options(type(value))]))


def _constant_result(function: Any) -> Any:
    """`torch.compiler.assume_constant_result`, without the second that it takes to import the compiler."""
    function._dynamo_marked_constant = True
    return function


@_constant_result
def _options(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.init)


def _made(kind: Any, content: Any) -> Any:
    if kind is None:
        return content
    parts = [_made(*part) for part in content]
    return tuple(parts) if kind is tuple else kind(*parts)


@_constant_result
def _key(described: Any, device: torch.device) -> int:
    formula = _made(*described)
    has_kernels = HAS_CPU_KERNELS if device.type == "cpu" else device.type == "cuda" and triton_works(device)
    # An exported program should run without this library. Asked in traced code, PyTorch 2.11 always says yes.
    if torch.compiler.is_exporting() or not (has_kernels and formula.traceable):
        return 0
    if formula not in _formulas:
        _formulas.append(formula)
    return _formulas.index(formula)


def loss(raw: Tensor, call: Call, key: int) -> Tensor:
    return torch.ops.likelynet.loss(raw, key, call.reduction, *tensors_of(call))


def _kernel(raw: Tensor, with_gradient: bool, key: int, reduction: Any, *data: Any) -> tuple[Tensor, Tensor]:
    call = Call.of(_formulas[key], reduction, *data)
    if call.formula.traceable:
        value, gradient, weight_sum = run_kernel(raw, call, with_gradient, checked=False)
    else:  # a user's function has changed since it was compiled
        (value, gradient), weight_sum = gradient_on_tensors(raw, call), None
    if gradient is None or not with_gradient:
        return value, value.new_empty(0)
    if weight_sum is not None:
        gradient /= weight_sum
    if gradient.stride() != raw.stride():
        gradient = torch.empty_like(raw, dtype=value.dtype).copy_(gradient)
    return value.contiguous(), gradient


def _shapes(raw: Tensor, with_gradient: bool, key: int, reduction: str, *data: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(raw.dtype, torch.float32)
    value = raw.new_empty(raw.shape[:-1] if reduction == "none" else (), dtype=dtype)
    return value, torch.empty_like(raw, dtype=dtype) if with_gradient else value.new_empty(0)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, raw: Tensor, key: int, reduction: str, *data: Any) -> Tensor:
        value, gradient = torch.ops.likelynet.kernel(raw, ctx.needs_input_grad[0], key, reduction, *data)
        ctx.save_for_backward(gradient, raw, *data)
        ctx.key, ctx.reduction = key, reduction
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradient, raw, *data = ctx.saved_tensors
        if torch.is_grad_enabled():
            gradient = differentiable_gradient(
                raw, Call.of(_formulas[ctx.key], ctx.reduction, *data), upstream
            )
        else:
            gradient = gradient * upstream.unsqueeze(-1)
        return gradient, None, None, *(None for _ in data)


# `loss` dissolves into `kernel` when it is traced, so the compiled graph pays for one call into Python only.
_DATA = "Tensor target, Tensor? weight, Tensor? mask, Tensor? class_weight, Tensor? divisor"
_ARGUMENTS = f"int key, str reduction, {_DATA}"
_library = torch.library.Library("likelynet", "DEF")
_library.define(f"loss(Tensor raw, {_ARGUMENTS}) -> Tensor")
_library.impl("loss", _WithGradient.apply, "CompositeImplicitAutograd")
_library.define(f"kernel(Tensor raw, bool with_gradient, {_ARGUMENTS}) -> (Tensor, Tensor)")
_library.impl("kernel", _shapes, "Meta")
for _device in ("CPU", "CUDA"):
    _library.impl("kernel", _kernel, _device)
