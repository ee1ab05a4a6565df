"""Shared by the numerical methods: work through a law's rows, in coordinates without bounds."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from likelynet.families.core.supports import Interval
from likelynet.families.laws.arrays import without_gradient

if TYPE_CHECKING:
    from likelynet.families.laws.law import Law


def by_rows(what: str, method: Callable[[Law, Tensor], Tensor], law: Law, x: Tensor, chunk: int) -> Tensor:
    """Apply `method` on the CPU to `chunk` rows at a time, which bounds the memory that it takes."""
    shape = torch.broadcast_shapes(law.shape, x.shape)
    count = math.prod(shape)
    flat = law.expanded(shape).map(
        lambda t, inner: t.detach().cpu().reshape(count, *t.shape[t.ndim - inner :])
    )
    points = x.detach().cpu().expand(shape).reshape(count)
    parts = [method(flat[i : i + chunk], points[i : i + chunk]) for i in range(0, count, chunk)]
    result = torch.cat(parts) if parts else points
    return without_gradient(what, result.reshape(shape + result.shape[1:]), [*law.tensors(), x])


class Line:
    """A domain stretched over the real line, so that values near a bound keep their relative precision."""

    def __init__(self, domain: Interval) -> None:
        self.lower, self.upper = domain.lower, domain.upper
        self.is_plain = math.isinf(self.lower) and math.isinf(self.upper)

    def stretch(self, x: Tensor) -> Tensor:
        if self.is_plain:
            return x.clamp(-1e300, 1e300)
        x = x.clamp(self.lower, self.upper)
        from_lower = (x - self.lower).log() if self.lower > -math.inf else 0.0
        from_upper = (self.upper - x).log() if self.upper < math.inf else 0.0
        return torch.as_tensor(from_lower - from_upper).clamp(
            -708, 708 if math.isinf(self.upper) or self.upper == 0 else 40
        )

    def restore(self, u: Tensor) -> Tensor:
        if math.isinf(self.upper):
            return u if math.isinf(self.lower) else self.lower + u.exp()
        if math.isinf(self.lower):
            return self.upper - (-u).exp()
        return self.lower + (self.upper - self.lower) * u.sigmoid()

    def slope(self, u: Tensor) -> Tensor:
        if math.isinf(self.upper):
            return torch.ones_like(u) if math.isinf(self.lower) else u.exp()
        if math.isinf(self.lower):
            return (-u).exp()
        return (self.upper - self.lower) * u.sigmoid() * (-u).sigmoid()
