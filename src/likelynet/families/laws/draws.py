"""Random draws from a PyTorch generator. On the CPU it seeds NumPy's, whose samplers are several times faster."""

import numpy as np
import torch
from torch import Tensor

_NORMAL_LIMIT = 1e9  # samplers of Poisson counts lose their accuracy where the normal limit has become exact


def _numpy(generator: torch.Generator | None) -> np.random.Generator:
    return np.random.default_rng(torch.randint(2**62, (2,), generator=generator, device="cpu").numpy())


def standard_normal(shape: torch.Size, like: Tensor, generator: torch.Generator | None) -> Tensor:
    if like.is_cpu:
        return torch.as_tensor(_numpy(generator).standard_normal(shape), dtype=like.dtype)
    return torch.randn(shape, dtype=like.dtype, device=like.device, generator=generator)


def log_gamma_draws(shape: Tensor, generator: torch.Generator | None) -> Tensor:
    """Logarithms of unit gamma draws. For tiny shapes the draws themselves would underflow."""
    tiny = shape < 0.1
    raised = (shape + tiny).detach()
    if shape.is_cpu:
        draws = torch.as_tensor(_numpy(generator).standard_gamma(raised.numpy()), dtype=shape.dtype).log()
    else:
        draws = torch._standard_gamma(raised, generator).log()
    if tiny.any():
        uniform = 1 - torch.rand(shape.shape, dtype=shape.dtype, device=shape.device, generator=generator)
        draws = torch.where(tiny, draws + uniform.log() / shape, draws)
    return draws


def poisson_draws(rate: Tensor, generator: torch.Generator | None) -> Tensor:
    usual = rate < _NORMAL_LIMIT
    modest = torch.where(usual, rate, 0.0).detach()
    draws = (
        torch.as_tensor(_numpy(generator).poisson(modest.numpy())).to(rate)
        if rate.is_cpu
        else torch.poisson(modest, generator)
    )
    if usual.all():
        return draws
    noise = standard_normal(rate.shape, rate, generator)
    return torch.where(usual, draws, (rate + rate.sqrt() * noise + (noise.square() - 1) / 6).round())
