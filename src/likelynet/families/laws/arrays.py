"""Call NumPy and SciPy code on tensors, without losing a gradient silently."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

_THREADED_SIZE = 8192


class _NotDifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, what: str, result: Tensor, *sources: Tensor) -> Tensor:
        ctx.what = what
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise NotImplementedError(f"{ctx.what} has no gradient; detach the raw outputs, or train on nll")


class _GradientOfTwin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, twin: Callable[..., Tensor], result: Tensor, *sources: Tensor) -> Tensor:
        ctx.twin = twin
        ctx.save_for_backward(*sources)
        return result.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        _, pull_back = torch.func.vjp(
            lambda *own: ctx.twin(*torch.broadcast_tensors(*own)), *ctx.saved_tensors
        )[:2]
        return None, None, *pull_back(upstream)


def without_gradient(what: str, result: Tensor, sources: list[Tensor]) -> Tensor:
    """Put `result` on the device of its `sources`, and make differentiating through it an error."""
    result = result.to(sources[0].device)
    if torch.is_grad_enabled() and any(source.requires_grad for source in sources):
        return _NotDifferentiable.apply(what, result, *sources)
    return result


def special(name: str, *tensors: Tensor, twin: Callable[..., Tensor] | None = None) -> Tensor:
    """`scipy.special.<name>`. Its `twin` is the same function in slower tensor code, used only for a gradient."""
    import scipy.special

    function, threads = getattr(scipy.special, name), torch.get_num_threads()

    def on_threads(*arrays: np.ndarray) -> np.ndarray:
        result = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)))
        if threads == 1 or result.size < _THREADED_SIZE:
            return function(*arrays, out=result)
        axis = int(np.argmax(result.shape))
        pieces = [np.array_split(array, threads, axis) for array in (*np.broadcast_arrays(*arrays), result)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(function, *pieces))
        return result

    with np.errstate(all="ignore"):
        values = on_threads(*(tensor.detach().cpu().numpy() for tensor in tensors))
    if twin and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _GradientOfTwin.apply(twin, torch.from_numpy(values).to(tensors[0].device), *tensors)
    return without_gradient(f"SciPy's {name}", torch.from_numpy(values), list(tensors))
