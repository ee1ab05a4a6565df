"""Random draws from a PyTorch generator. For many draws on the CPU it seeds NumPy's, which is several times faster."""

import numpy as np
import torch
from torch import Tensor

from likelynet.kernels import can_inspect

_NORMAL_LIMIT = 1e9  # samplers of Poisson counts lose their accuracy where the normal limit has become exact
_MANY = 1024  # draws that repay the making of a NumPy generator
_TINY_SHAPE = 0.1  # a gamma draw of a smaller shape may underflow


def _suits_numpy(parameter: Tensor) -> bool:
    return can_inspect(parameter) and parameter.numel() >= _MANY and not parameter.requires_grad


def _numpy(generator: torch.Generator | None) -> np.random.Generator:
    seed = torch.randint(2**62, (2,), generator=generator, device="cpu").numpy()
    return np.random.Generator(np.random.SFC64(seed))


def _all_below(values: Tensor, limit: float) -> bool:
    """False wherever looking would stall a device or break a compiled graph."""
    return can_inspect(values) and values.numel() > 0 and values.max().item() < limit


def standard_normal(like: Tensor, generator: torch.Generator | None) -> Tensor:
    if like.dtype is torch.float64 and _suits_numpy(like):
        return torch.from_numpy(_numpy(generator).standard_normal(like.shape))
    return like.new_empty(like.shape).normal_(generator=generator)


def gamma_draws(shape: Tensor, generator: torch.Generator | None) -> Tensor:
    """Draws of scale 1, with a gradient against the shape."""
    if _suits_numpy(shape):
        return torch.from_numpy(_numpy(generator).standard_gamma(shape.numpy())).to(shape.dtype)
    return torch._standard_gamma(shape, generator)


def log_gamma_draws(shape: Tensor, generator: torch.Generator | None) -> Tensor:
    """Logarithms of `gamma_draws`, even where the draws themselves would underflow."""
    # A draw of shape a is one of shape a + 1, times a uniform number to the power 1 / a.
    if _suits_numpy(shape):  # whose sampler is also slower for shapes below 1
        source, values = _numpy(generator), shape.numpy()
        small = values < 1
        draws = (
            np.log(source.standard_gamma(values + small))
            - small * source.standard_exponential(values.shape) / values
        )
        return torch.from_numpy(draws).to(shape.dtype)
    if _all_below(-shape, -_TINY_SHAPE):
        return gamma_draws(shape, generator).log()
    tiny = shape < _TINY_SHAPE
    raised = gamma_draws(shape + tiny, generator).log()
    uniform = 1 - shape.new_empty(shape.shape).uniform_(generator=generator)
    return torch.where(tiny, raised + uniform.log() / shape, raised)


def poisson_draws(rate: Tensor, generator: torch.Generator | None) -> Tensor:
    if _all_below(rate, _NORMAL_LIMIT):
        return torch.poisson(rate, generator)
    usual = rate < _NORMAL_LIMIT
    draws, noise = torch.poisson(torch.where(usual, rate, 0.0), generator), standard_normal(rate, generator)
    return torch.where(usual, draws, (rate + rate.sqrt() * noise + (noise.square() - 1) / 6).round())


def draw_classes(probabilities: Tensor, generator: torch.Generator | None) -> Tensor:
    uniform = probabilities.new_empty((*probabilities.shape[:-1], 1)).uniform_(generator=generator)
    return (probabilities.cumsum(-1)[..., :-1] <= uniform).sum(-1)
