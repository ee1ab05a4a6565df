"""A base family, cut off at known limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from likelynet.families.combinators.partial import TailWrapper, between
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.supports import Interval, in_single_precision
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.families.laws.rows import Line
from likelynet.kernels import can_inspect
from likelynet.numerics.columns import Columns, TensorColumns, Value
from likelynet.numerics.elementary import absolute, constant_like, widen_if
from likelynet.numerics.special import SHARP
from likelynet.numerics.tails import Tail

_LEAST_KEPT = 1e-200  # leaves room for the smallest share of it that is asked for, above underflow


@dataclass(frozen=True, eq=False)
class TruncatedLaw(Law):
    """It works from log tails if the base's probability of the whole range may underflow, or a gradient is needed."""

    raw: Tensor
    family: Truncated

    def inner_axes(self, field: str) -> int:
        return 1

    @property
    def domain(self) -> Interval:
        return self.family.support

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        family, raw = self.family, TensorColumns(self.raw)
        if not x.requires_grad and (kept := self._kept()) is not None:
            return (self._from_limit(x, upper) / kept).clamp(0, 1)
        x = x.unsqueeze(-1)
        part = (
            family.probability(raw, x, family.limits[1])
            if upper
            else family.probability(raw, family.limits[0], x)
        )
        return (part.log - family.probability(raw, *family.limits).log).exp().clamp(max=1).squeeze(-1)

    def _kept(self) -> Tensor | None:
        """The base's probability of the range, if the base's own tails can be used: they are quicker than log tails."""
        if self.raw.requires_grad or not can_inspect(self.raw):
            return None
        kept = self._from_limit(self._limit(True), False)
        return kept if (kept > _LEAST_KEPT).all() else None

    def _limit(self, upper: bool) -> Tensor:
        return self.raw.new_tensor(self.family.high if upper else self.family.low)

    def _outside(self, upper: bool) -> tuple[Law, Tensor, Tensor]:
        """The base, its probability of lying past one limit, and that of not doing so."""
        base = self.family.base.law(self.raw)
        return base, base.tail(self._limit(upper), upper), base.tail(self._limit(upper), not upper)

    def _from_limit(self, x: Tensor, upper: bool) -> Tensor:
        """The base's probability between one limit and x. Tails near 1 would cancel, so the others serve there."""
        base, outside, rest = self._outside(upper)
        part, is_large = base.tail(x, upper) - outside, outside > 0.99
        return torch.where(is_large, rest - base.tail(x, not upper), part) if is_large.any() else part

    def landmarks(self, q: Tensor, upper: bool, of_density: bool = False) -> list[Tensor]:
        if (kept := self._kept()) is None:
            return super().landmarks(q, upper, of_density)
        base, outside, rest = self._outside(upper)
        # A smaller step from the limit would be lost in rounding.
        step = torch.maximum(q * kept, 1e-13 * torch.minimum(outside, rest))
        points = torch.where(
            outside < 0.5, base.quantile(outside + step, upper), base.quantile(rest - step, not upper)
        )
        return [points.clamp(self.family.low, self.family.high)]

    def sketch(self) -> tuple[Tensor, Tensor]:
        median = self.family.base.law(self.raw).quantile(self.raw.new_tensor(0.5), False)
        inside = self.domain.holds(median)
        return Line(self.domain).stretch(median.where(inside, self.domain.interior)), torch.ones_like(median)


@dataclass(frozen=True)
class Truncated(TailWrapper):
    """`base`, given that the target lies from `low` to `high`: values beyond them are never seen at all.

    The raw outputs and parameters are those of the base before it is cut.
    """

    low: Any = -math.inf
    high: Any = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        base = self.base_support
        if base.atoms:
            raise ValueError(f"Truncated needs a density, not {self.base.name}; put Inflated outside")
        low = base.lower if self.low is None else max(float(self.low), base.lower)
        high = base.upper if self.high is None else min(float(self.high), base.upper)
        if not low < high:
            raise ValueError(f"low={self.low} and high={self.high} leave nothing of {self.base.name}: {base}")
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)
        if any(limit != in_single_precision(limit) for limit in self.limits if limit is not None):
            self._add_quirks("needs double")
        object.__setattr__(self, "_support", self._described_support())

    @property
    def name(self) -> str:
        return f"Truncated({self.base.name}, {self.low:g}, {self.high:g})"

    @property
    def limits(self) -> tuple[float | None, float | None]:
        """The limits that cut something off."""
        base = self.base_support
        return (self.low if self.low > base.lower else None, self.high if self.high < base.upper else None)

    @property
    def support(self) -> Interval:
        return self._support  # type: ignore[attr-defined]

    def _described_support(self) -> Interval:
        reached = tuple(limit for limit in self.limits if limit is not None)
        return Interval(f"numbers from {self.low:g} to {self.high:g}", self.low, self.high, reached=reached)

    @property
    def derivation(self) -> Derivation:
        base, kept = self.base.derivation, f"F({self.high:g}) − F({self.low:g})"
        return Derivation(
            suits=f"{base.suits}, seen only from {self.low:g} to {self.high:g}",
            distribution=f"{base.distribution}, given that {self.low:g} ≤ t ≤ {self.high:g}",
            likelihood=f"{base.likelihood}, divided by {kept}, with F the CDF",
            loss=f"{base.loss} + ln({kept})",
            loss_name=f"truncated {base.loss_name}",
            constant=base.constant,
        )

    def probability(self, raw: Columns, low: Value, high: Value) -> Tail:
        """The base's probability of a range. None is no limit."""
        at_low, at_high = [
            None if x is None else self.base.log_tails(raw, constant_like(raw[0], x)) for x in (low, high)
        ]
        if at_low is not None and at_high is not None:
            return between(at_low, at_high, raw[0] == raw[0])[0]
        if at_high is not None:
            return at_high.lower
        return Tail(0 * raw[0], [0 * value for value in raw]) if at_low is None else at_low.upper

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        loss, gradient = self.base.formula(raw, target)
        kept = self.probability(raw, *self.limits)
        sums = []
        for own, of_range in zip([loss, *gradient], [kept.log, *kept.slopes], strict=True):
            sums.append(own + of_range)
            widen_if(absolute(of_range) > 0.5 * SHARP * (1 + absolute(sums[-1])))
        return sums[0], sums[1:]

    def law(self, raw: Tensor) -> Law:
        return TruncatedLaw(raw, self)

    def standardised(self, units: Units) -> Family:
        return Truncated(self.base.standardised(units), *map(units.standardise_point, (self.low, self.high)))

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return self.base.guess(target, weight)
