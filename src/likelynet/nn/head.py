"""The last layer of a network."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from likelynet.families import Family, registry
from likelynet.families.core.constant import best_constant
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.validation import as_tensor


class Head(nn.Linear):
    """A linear layer from features to a family's raw outputs. The loss applies the activations.

    With `dim=1`, it takes and gives channel-first maps, such as (N, C, H, W). Give the loss the same `dim`.

    >>> Head(128, "categorical", n_outputs=10)(torch.zeros(4, 128)).shape
    torch.Size([4, 10])
    >>> Head(128, "beta", dim=1)(torch.zeros(4, 128, 32, 32)).shape
    torch.Size([4, 2, 32, 32])
    """

    def __init__(
        self,
        in_features: int,
        family: str | Family,
        n_outputs: int | None = None,
        *,
        dim: int = -1,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        family = registry.family(family, n_outputs=n_outputs)
        if family.needs_size:
            raise ValueError(
                f"a {family.name} head needs its size: Head({in_features}, {family.name!r}, n_outputs=K)"
            )
        super().__init__(in_features, family.n_outputs, device=device, dtype=dtype)
        self.family, self.dim = family, dim

    def forward(self, features: Tensor) -> Tensor:
        if self.dim == -1:
            return super().forward(features)
        return super().forward(features.movedim(self.dim, -1)).movedim(-1, self.dim)

    def initialize(self, target: Any, weight: Any = None, *, exposure: Any = None) -> Self:
        """Start at the best constant prediction for these targets: zero weights, and a bias that fits them."""
        if self.dim != -1:
            target = as_tensor("target", target)
            widths = self.family.support.widths(self.out_features)
            has_columns = widths[-1] > 1 and (1 not in widths or target.is_floating_point())
            target = target.movedim(self.dim, -1) if has_columns else target.reshape(-1, 1)
        raw = best_constant(self.family, target, weight, exposure)
        with torch.no_grad():
            self.weight.zero_()
            self.bias.copy_(raw)
        return self

    def distribution(self, features: Tensor, exposure: Any = None, *, trials: Any = None) -> Predictive:
        """The predictive distribution for these features. `exposure` and `trials` have one value for each row."""
        return self.family.distribution(self(features).movedim(self.dim, -1), exposure, trials=trials)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, family={self.family.name}, n_outputs={self.out_features}"
