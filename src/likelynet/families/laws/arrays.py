"""Call NumPy and SciPy code on tensors, without losing a gradient silently."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


class _NotDifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, what: str, result: Tensor, *sources: Tensor) -> Tensor:
        ctx.what = what
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise NotImplementedError(f"{ctx.what} has no gradient; detach the raw outputs, or train on nll")


def without_gradient(what: str, result: Tensor, sources: list[Tensor]) -> Tensor:
    """Put `result` on the device of its `sources`, and make differentiating through it an error."""
    result = result.to(sources[0].device)
    if torch.is_grad_enabled() and any(source.requires_grad for source in sources):
        return _NotDifferentiable.apply(what, result, *sources)
    return result


def on_arrays(function: Callable[..., Any], *tensors: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        result = function(*(tensor.detach().cpu().numpy() for tensor in tensors))
    return without_gradient(
        f"SciPy's {function.__name__}", torch.from_numpy(np.asarray(result)), list(tensors)
    )


def special(name: str, *tensors: Tensor) -> Tensor:
    """`scipy.special.<name>`, which is imported on first use."""
    import scipy.special

    return on_arrays(getattr(scipy.special, name), *tensors)
