"""Changes of the target's units, so that fitting always meets numbers of order 1."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from torch import Tensor


class Units(NamedTuple):
    """target = shift + scale × standardised target. Tuples hold one value for each column."""

    shift: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 1.0

    @staticmethod
    def of(target: Tensor, weight: Tensor, *, shifted: bool) -> Units:
        """From quantiles of all columns together, so that outliers and infinite bounds have no say."""
        values, weights = target.flatten().numpy(), weight.repeat_interleave(target[0].numel()).numpy()
        usable = np.isfinite(values) & (shifted | (values != 0))
        if not usable.any():
            return Units()
        values, weights = values[usable], weights[usable]
        if not shifted:
            return Units(0.0, float(np.quantile(abs(values), 0.5, weights=weights, method="inverted_cdf")))
        low, middle, high = np.quantile(values, [0.16, 0.5, 0.84], weights=weights, method="inverted_cdf")
        spread = (high - low) / 2 or np.average(abs(values - middle), weights=weights) or abs(middle) or 1.0
        return Units(float(middle), float(spread))

    @staticmethod
    def joined(columns: Sequence[Units]) -> Units:
        return Units(*zip(*cast(Sequence[tuple[float, float]], columns), strict=True))

    def standardise(self, target: Tensor) -> Tensor:
        return (target - target.new_tensor(self.shift)) / target.new_tensor(self.scale)

    def standardise_point(self, point: float) -> float:
        return (point - cast(float, self.shift)) / cast(float, self.scale)

    def standardise_length(self, length: float) -> float:
        return length / cast(float, self.scale)
