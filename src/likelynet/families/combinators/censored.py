"""Targets that are known only to lie between two bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.combinators.partial import TailWrapper, between
from likelynet.families.core.family import Derivation
from likelynet.families.core.fittable import Directions
from likelynet.families.core.supports import Interval, Support
from likelynet.families.laws import Law
from likelynet.numerics.columns import Columns, Listed, Value
from likelynet.numerics.elementary import at_most, log, only_if, where
from likelynet.numerics.tails import Tail, choose

_NARROW = 1e-4  # below this change in the log tail, density × width is the more exact probability


@dataclass(frozen=True)
class Bounds(Support):
    values: Interval

    is_censored = True

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (2,)

    def event_shape(self, n_outputs: int) -> tuple[int, ...]:
        return ()

    def contains(self, raw: Columns, target: Columns) -> Value:
        lower, upper = target
        overlaps = (lower < upper) & (upper > self.values.lower) & (lower < self.values.upper)
        return overlaps | ((lower == upper) & self.values.holds(lower))

    def placeholder(self, columns: int) -> float:
        return self.values.interior


@dataclass(frozen=True)
class Censored(TailWrapper):
    """`base`, for targets of shape (..., 2): a lower and an upper bound, which are equal if it was observed.

    An upper bound of `inf` is right censoring, and a lower bound of `-inf` left censoring. The distribution is
    that of the value itself; its `log_prob` and `pit` take bounds or plain values.
    """

    @property
    def name(self) -> str:
        return f"Censored({self.base.name})"

    @property
    def support(self) -> Bounds:
        description = f"pairs (lower bound, upper bound) on {self.base_support}, equal if observed"
        return Bounds(description, self.base_support)

    @property
    def log_mean_outputs(self) -> tuple[int, ...]:
        return self.base.log_mean_outputs

    @property
    def mean_directions(self) -> Directions:
        return self.base.mean_directions

    @property
    def derivation(self) -> Derivation:
        base = self.base.derivation
        return Derivation(
            suits=f"{base.suits}, some known only to lie between bounds",
            distribution=f"{base.distribution}; what is seen is t itself, or that a < t ≤ b",
            likelihood=f"{base.likelihood} if t is seen; otherwise F(b) − F(a), with F the CDF",
            loss=f"{base.loss} if t is seen; otherwise −ln(F(b) − F(a))",
            loss_name=f"censored {base.loss_name}",
            constant=base.constant,
        )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        (lower, upper), values = target, self.base_support
        has_lower, has_upper = lower > values.lower, upper < values.upper
        low = where(has_lower, lower, where(has_upper, upper, values.interior))
        high = where(has_upper, upper, low)
        ranged, at_low = low < high, self.base.log_tails(raw, low)

        def of_range() -> list[Value]:
            inside, gap = between(at_low, self.base.log_tails(raw, high), ranged)
            room = at_most(low - values.lower, values.upper - high)
            narrow = ranged & (gap > -_NARROW) & (high - low < _NARROW * room)
            loss, gradient = self.base.formula(raw, Listed(low + 0.5 * (high - low)))
            by_density = Tail(log(where(narrow, high - low, 1.0)) - loss, [-slope for slope in gradient])
            tail = choose(narrow, by_density, inside)
            return [tail.log, *tail.slopes]

        inside, *slopes = only_if(ranged, of_range)
        left, *left_slopes = only_if(~has_lower, lambda: [at_low.lower.log, *at_low.lower.slopes])
        one_sided = choose(has_upper, Tail(left, left_slopes), Tail(0.0, [0.0] * len(slopes)))
        censored = choose(ranged, Tail(inside, slopes), choose(has_lower, at_low.upper, one_sided))
        loss, gradient = self.base.formula(raw, Listed(low))
        seen = lower == upper
        return where(seen, loss, -censored.log), [
            where(seen, slope, -other) for slope, other in zip(gradient, censored.slopes, strict=True)
        ]

    def law(self, raw: Tensor) -> Law:
        return self.base.law(raw)

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        known = self.base_support.holds(target)
        return self.base_guess(torch.where(known, target, math.nan).nanmean(-1), weight, known.any(-1))
