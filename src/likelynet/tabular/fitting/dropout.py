"""The noise that training puts into the hidden layers: units that are dropped, and rounding to 16 bits."""

import functools

import numpy as np
import torch
from torch import Tensor

from likelynet.tabular.fitting.plan import TrainingPlan

_SMALL_PRODUCT = 1_000_000  # multiplications; starting a product in 16 bits takes as long as so many in 32
_FINEST_FOR_16_BITS = 0.0025  # a share of the variance; their rounding is then a tenth of the noise


@functools.cache
def _has_16_bit_instructions() -> bool:
    # Early versions of PyTorch do not say.
    abilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and any(map(abilities.get, ("avx512_bf16", "amx_bf16")))


def quickest_type(device: torch.device, multiplications: int) -> torch.dtype:
    """For a matrix product. bfloat16 is four times as quick where the processor has it, and far slower elsewhere."""
    is_quick = device.type == "cpu" and multiplications > _SMALL_PRODUCT and _has_16_bit_instructions()
    is_quick = is_quick and bool(torch.backends.mkldnn.enabled)
    return torch.bfloat16 if is_quick else torch.float32


class Dropout:
    """Both kinds of noise are kept well below the target's own, so a nearly exact target gets neither."""

    def __init__(self, plan: TrainingPlan, device: torch.device, seed: int) -> None:
        self.plan, self.offsets = plan, np.random.default_rng(seed)
        # Drawing a mask takes longer than the products that it is for, so masks are windows on one set of draws.
        size = 2 * plan.depth * plan.width * plan.batch
        self.draws = torch.rand(size, generator=torch.Generator().manual_seed(seed)).to(device)
        self.adapt(1.0)

    def adapt(self, unexplained: float, recurrence: float = 0.0) -> None:
        """To the share of the target's variance that the model leaves, and that of new rows that will be copies."""
        plan = self.plan
        rate = min(plan.dropout * unexplained**2, plan.most_dropout)
        rate *= (1 - recurrence) ** 4  # rows that will recur are worth remembering
        work = plan.members * plan.width**2 * plan.batch
        dtype = quickest_type(self.draws.device, work) if unexplained > _FINEST_FOR_16_BITS else torch.float32
        scale = torch.tensor(1 / (1 - rate), dtype=dtype).item()  # as rounded, so that the mean stays 1
        self.kept = (self.draws * scale < 1).to(dtype) * scale

    def masks(self, rows: int) -> Tensor:
        """(hidden layers, units, rows), in the type that the step is to use."""
        start, size = self.offsets.integers(len(self.kept) // 2), self.plan.depth * self.plan.width * rows
        return self.kept[start : start + size].view(self.plan.depth, self.plan.width, rows)
