"""Families whose target is loc + scale × z, for some standard distribution of z."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from likelynet.families.core.family import Family
from likelynet.families.core.fittable import Directions
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import REAL
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import absolute, widen_if
from likelynet.numerics.special import softplus_parts
from likelynet.numerics.tails import Tail, Tails

LOC_AND_SCALE = (Output("loc", "identity", "location"), Output("scale", "softplus", "scale"))


@dataclass(frozen=True, eq=False)
class LocationScaleLaw(Law):
    """A subclass describes z. The defaults suit a distribution that is symmetric about 0."""

    loc: Tensor
    scale: Tensor

    domain = REAL
    pathwise = True

    def standard_entropy(self) -> Tensor | float | None:
        return None

    def standard_mode(self) -> Tensor | float | None:
        return 0.0

    def entropy(self) -> Tensor | None:
        own = self.standard_entropy()
        return None if own is None else own + self.scale.log()

    def mode(self) -> Tensor | None:
        own = self.standard_mode()
        return None if own is None else self.loc + self.scale * own

    def standard_cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def standard_icdf(self, q: Tensor) -> Tensor:
        raise NotImplementedError

    def standard_moments(self) -> tuple[Tensor | float, Tensor | float]:
        raise NotImplementedError

    def standard_sf(self, z: Tensor) -> Tensor:
        return self.standard_cdf(-z)

    def standard_isf(self, q: Tensor) -> Tensor:
        return -self.standard_icdf(q)

    def standardised(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return (self.standard_sf if upper else self.standard_cdf)(self.standardised(x))

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        return self.loc + self.scale * (self.standard_isf if upper else self.standard_icdf)(q)

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self.loc, self.scale

    def mean(self) -> Tensor:
        return self.loc + self.scale * self.standard_moments()[0]

    def variance(self) -> Tensor:
        return self.scale.square() * self.standard_moments()[1]


class LocationScaleFamily(Family):
    outputs: tuple[Output, ...] = LOC_AND_SCALE
    support = REAL
    law_type: type[LocationScaleLaw]
    shape_guess: tuple[float, ...] = ()
    largest_log_scale = math.inf  # the scale up to which exp(target) has a finite variance
    standard_variance = 1.0  # of z; roughly, if it depends on the shapes

    @property
    def mean_directions(self) -> Directions:
        return (1, *(0 if self.is_symmetric else None for _ in self.outputs[1:]))

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        """The loss of z, its slope in z, and its slopes in the raw outputs that follow loc and scale."""
        raise NotImplementedError

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        loc, raw_scale, *shapes = raw
        scale, log_scale, log_slope = softplus_parts(raw_scale)
        widen_if(raw_scale < -16)  # ln scale is then large enough to cancel against the rest
        inverse = 1 / scale
        z = (target[0] - loc) * inverse
        loss, slope, shape_slopes = self.standard(z, *shapes)
        return loss + log_scale, [-slope * inverse, (1 - z * slope) * log_slope, *shape_slopes]

    def standard_tails(self, z: Value, *shapes: Value) -> Tails:
        """The tails of z, with their slopes in z and in the raw outputs that follow loc and scale."""
        raise NotImplementedError

    @property
    def has_log_tails(self) -> bool:
        return type(self).standard_tails is not LocationScaleFamily.standard_tails

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        scale, _, log_slope = softplus_parts(raw[1])
        inverse = 1 / scale
        z = (x - raw[0]) * inverse
        widen_if((absolute(z) > 6) & (scale < 1e-4))  # a tiny slope in z is then a gradient that matters
        tails = self.standard_tails(z, *list(raw)[2:])
        return Tails(
            *[
                Tail(log, [-slope * inverse, -z * slope * log_slope, *others])
                for log, (slope, *others) in tails
            ]
        )

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        return self._with_more_spread(raw, variance / self.standard_variance, 2)

    def law(self, raw: Tensor) -> Law:
        return self.law_type(*self.parameters(raw).values())

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        mean = weight @ target
        scale = (weight @ (target - mean).square()).sqrt().clamp(min=1e-6)
        guesses = [(mean.item(), scale.item())]
        if not self.guess_is_best:  # an outlier moves the moments far from where a heavy tail would fit
            guesses.append(cast(tuple[float, float], Units.of(target, weight, shifted=True)))
        return self._best_of([self._starting_at(*pair) for pair in guesses], target, weight)

    def _starting_at(self, loc: float, scale: float) -> Tensor:
        values = torch.tensor([loc, scale, *self.shape_guess], dtype=torch.float64)
        values[1] = self.outputs[1].to_raw(values[1])
        return values
