"""The last layer of a network."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from likelynet.families import Family, registry
from likelynet.families.core.constant import best_constant
from likelynet.families.core.predictive import Predictive


class Head(nn.Linear):
    """A linear layer from features to a family's raw outputs. The loss applies the activations.

    >>> Head(128, "categorical", n_outputs=10)(torch.zeros(4, 128)).shape
    torch.Size([4, 10])
    """

    def __init__(
        self,
        in_features: int,
        family: str | Family,
        n_outputs: int | None = None,
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        family = registry.family(family, n_outputs=n_outputs)
        if family.needs_size:
            raise ValueError(
                f"a {family.name} head needs its size: Head({in_features}, {family.name!r}, n_outputs=K)"
            )
        super().__init__(in_features, family.n_outputs, device=device, dtype=dtype)
        self.family = family

    def initialize(self, target: Any, weight: Any = None, *, exposure: Any = None) -> Self:
        """Start at the best constant prediction for these targets: zero weights, and a bias that fits them."""
        raw = best_constant(self.family, target, weight, exposure)
        with torch.no_grad():
            self.weight.zero_()
            self.bias.copy_(raw)
        return self

    def distribution(self, features: Tensor, exposure: Any = None, *, trials: Any = None) -> Predictive:
        return self.family.distribution(self(features), exposure, trials=trials)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, family={self.family.name}, n_outputs={self.out_features}"
