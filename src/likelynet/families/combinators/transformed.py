"""A base family for some increasing function of the target."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, cast

import torch
from torch import Tensor

from likelynet.families.combinators.wrapper import Wrapper
from likelynet.families.core.constant import weighted_moments
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Directions
from likelynet.families.core.location_scale import LocationScaleFamily
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import POSITIVE, PROPORTION, REAL, Interval, is_at
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.numerics.columns import Columns, Listed, Value
from likelynet.numerics.elementary import absolute, at_most, log, log1p, sqrt, where, widen_if
from likelynet.numerics.special import SHARP, softpluses
from likelynet.numerics.tails import Tails

_HARMLESS_SCALE = 1.3  # it raises the mean to 2.3 times the median


@dataclass(frozen=True, eq=False)
class TransformedLaw(Law):
    base: Law
    family: Transformed

    @property
    def domain(self) -> Interval:
        return self.family.support

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return self.base.tail(self.family.forward(x)[0], upper)

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        return self.family.inverse(self.base._quantile(q, upper))

    def landmarks(self, q: Tensor, upper: bool, of_density: bool = False) -> list[Tensor]:
        return list(map(self.family.inverse, self.base.landmarks(q, upper, of_density)))

    @property
    def pathwise(self) -> bool:
        return self.base.pathwise

    def _divergence(self, other: Self) -> Tensor | None:
        is_alike = self.domain == other.domain  # then the change of variable is the same, and cancels
        return self.base.divergence(other.base) if is_alike else None

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self.base.sketch()  # the stretched line is the base's

    def mass(self, x: Tensor) -> Tensor:
        return self.base.mass(self.family.forward(x)[0])

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.family.inverse(self.base.sample(generator))


@dataclass(frozen=True)
class Transformed(Wrapper):
    law_type: ClassVar[type[TransformedLaw]] = TransformedLaw

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.base, LocationScaleFamily):
            self._add_quirks("needs double")

    @property
    def support(self) -> Interval:
        raise NotImplementedError

    def forward(self, target: Value) -> tuple[Value, Value]:
        """The base's target, and what the change of variable adds to the loss."""
        raise NotImplementedError

    def inverse(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        return Family.natural_units(self, target, weight)

    def _base_target(self, raw: Columns, target: Value) -> tuple[Value, Value]:
        x, stretch = self.forward(target)
        if not self.has("needs double"):
            # The gradient magnifies the rounding of x by 1 / scale².
            scale = softpluses(raw[1])[0]
            widen_if(absolute(x) > 2 * SHARP * scale * at_most(scale, 1.0))
            widen_if(absolute(stretch) > 16)
        return x, stretch

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        x, stretch = self._base_target(raw, target[0])
        loss, gradient = self.base.formula(raw, Listed(x))
        return loss + stretch, gradient

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        return self.base.log_tails(raw, self._base_target(raw, x)[0])

    def law(self, raw: Tensor) -> Law:
        return self.law_type(self.base.law(raw), self)

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return self.base.guess(self.forward(target)[0], weight)

    def _derived(self, suits: str, variable: str, slope: str, term: str) -> Derivation:
        base = self.base.derivation
        return Derivation(
            suits=suits,
            distribution=f"x = {variable} follows {self.base.name}: {base.distribution.replace('t ', 'x ', 1)}",
            likelihood=f"the {self.base.name} likelihood of x, divided by {slope}",
            loss=f"the {self.base.name} loss of x, plus {term}",
            loss_name=f"{base.loss_name} of {variable}",
            constant=f"{term} does not depend on the outputs. {base.constant}",
        )


@dataclass(frozen=True)
class _OfRealBase(Transformed):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base.support != REAL:
            raise ValueError(f"{type(self).__name__} needs a family of any real number, not {self.base.name}")

    @property
    def name(self) -> str:
        return f"{type(self).__name__}({self.base.name})"

    @property
    def mean_directions(self) -> Directions:
        # Moving the whole of the base moves every quantile. What a shape does to the mean depends on the rest.
        pairs = zip(self.base.mean_directions, self.base.outputs, strict=False)
        directions = tuple(own if output.unit == "location" else None for own, output in pairs)
        return directions if any(directions) else ()

    def highest_outputs(self, target: Tensor, weight: Tensor, *, guarded: bool = False) -> Tensor:
        # The likelihood hardly minds a large scale on a few rows, but the mean grows as exp(loc + scale² / 2).
        limits = Family.highest_outputs(self, target, weight)
        if guarded and isinstance(self.base, LocationScaleFamily):
            x = self.forward(target)[0]
            spread = weighted_moments(x, weight / weight.sum())[1].sqrt().clamp(min=_HARMLESS_SCALE)
            spread = spread.clamp(max=self.base.largest_log_scale)
            limits[0], limits[1] = x.max(), self.outputs[1].to_raw(spread)
        return limits


@dataclass(frozen=True, eq=False)
class _LogLaw(TransformedLaw):
    def mean(self) -> Tensor:
        return self.base.exp_moment(1.0)

    def entropy(self) -> Tensor | None:
        own = self.base.entropy()
        return None if own is None else own + self.base.mean()

    def tail_penalty(self) -> Tensor:
        centred = self.base.exp_moment(0.5)
        return torch.zeros_like(centred).masked_fill(centred.isinf(), math.inf)

    def variance(self) -> Tensor:
        second = self.base.exp_moment(2.0)
        return torch.where(second.isinf(), second, second - self.mean().square())


@dataclass(frozen=True)
class Log(_OfRealBase):
    """A positive target whose logarithm follows `base`: `Log("logistic")` is the log-logistic."""

    support = POSITIVE
    law_type: ClassVar[type[TransformedLaw]] = _LogLaw

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(
            dataclasses.replace(output, unit="log scale" if output.unit == "location" else None)
            for output in self.base.outputs
        )

    @property
    def mean_directions(self) -> Directions:
        directions = super().mean_directions
        return (1, 1, *directions[2:]) if self.base.is_symmetric and directions[1:] else directions

    @property
    def derivation(self) -> Derivation:
        return self._derived("positive amounts that span orders of magnitude", "ln t", "t", "ln t")

    def has_unit(self, *units: str) -> bool:
        return "log scale" in units and self.base.has_unit("location")

    def forward(self, target: Value) -> tuple[Value, Value]:
        return log(target), log(target)

    def inverse(self, x: Tensor) -> Tensor:
        return x.exp()

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        return self.base.in_units(raw, self._of_logarithm(units))

    def standardised(self, units: Units) -> Family:
        return self.around(self.base.standardised(self._of_logarithm(units)))

    def _of_logarithm(self, units: Units) -> Units:
        return Units(shift=math.log(cast(float, units.scale)))


@dataclass(frozen=True)
class Logit(_OfRealBase):
    """A proportion whose log-odds follow `base`."""

    support = PROPORTION

    @property
    def derivation(self) -> Derivation:
        suits = "proportions strictly between 0 and 1, bell-shaped in their log-odds"
        return self._derived(suits, "ln(t / (1 − t))", "t (1 − t)", "ln t + ln(1 − t)")

    def has_unit(self, *units: str) -> bool:
        return False

    def forward(self, target: Value) -> tuple[Value, Value]:
        rest = 1 - target
        odds = target / rest
        # Near ½ the log-odds are tiny, and would otherwise be no better than the rounding of the odds.
        rounding = where(absolute(odds - 1) < 0.25, (2 * target - 1) / rest - (odds - 1), 0.0)
        return log(odds) + rounding, log(target * rest)

    def inverse(self, x: Tensor) -> Tensor:
        return x.sigmoid()


@dataclass(frozen=True, eq=False)
class _AsinhLaw(TransformedLaw):
    def mean(self) -> Tensor:
        return (self.base.exp_moment(1.0) - self.base.exp_moment(-1.0)) / 2

    def variance(self) -> Tensor:
        second = (self.base.exp_moment(2.0) + self.base.exp_moment(-2.0)) / 4 - 0.5
        return torch.where(second.isinf(), second, (second - self.mean().square()).clamp(min=0))

    def sketch(self) -> tuple[Tensor, Tensor]:
        centre, spread = self.base.sketch()
        return centre.sinh(), centre.cosh() * spread


@dataclass(frozen=True)
class Asinh(_OfRealBase):
    """A target whose inverse hyperbolic sine follows `base`: like `Log` far from 0, but for either sign.

    `Asinh("normal")` is Johnson's S_U (1949). Put it in `Rescaled` to say where the tails begin.
    """

    support = REAL
    law_type: ClassVar[type[TransformedLaw]] = _AsinhLaw
    quirks = quirks_of("needs double")

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(dataclasses.replace(output, unit=None) for output in self.base.outputs)

    @property
    def derivation(self) -> Derivation:
        return self._derived(
            "numbers of either sign with a long tail", "asinh t", "√(1 + t²)", "½ ln(1 + t²)"
        )

    def has_unit(self, *units: str) -> bool:
        return False

    def forward(self, target: Value) -> tuple[Value, Value]:
        square, sign = target * target, where(target < 0, -1.0, 1.0 + 0.0 * target)
        # sign × target, unlike an absolute value, has the right slope at 0.
        return sign * log1p(sign * target + square / (1 + sqrt(1 + square))), 0.5 * log1p(square)

    def inverse(self, x: Tensor) -> Tensor:
        return x.sinh()


@dataclass(frozen=True, eq=False)
class _BoundedLaw(TransformedLaw):
    family: Bounded

    def mean(self) -> Tensor:
        return self.family.inverse(self.base.mean())

    def variance(self) -> Tensor:
        return self.base.variance() * self.family.width**2

    def entropy(self) -> Tensor | None:
        if (own := self.base.entropy()) is None:
            return None
        on_points = sum(self.base.mass(own.new_tensor(atom)) for atom in self.base.domain.atoms)
        return own + (1 - on_points) * math.log(self.family.width)

    def mode(self) -> Tensor | None:
        return None if (own := self.base.mode()) is None else self.family.inverse(own)

    def _crps(self, x: Tensor) -> Tensor:
        return self.base.crps(self.family.forward(x)[0]) * self.family.width

    def edge_log_density(self, x: Tensor) -> Tensor:
        return self.base.edge_log_density(self.family.forward(x)[0]) - math.log(self.family.width)


@dataclass(frozen=True)
class Bounded(Transformed):
    """A family of proportions, stretched to other limits: `Bounded("beta", 0, 100)` for percentages.

    The parameters stay those of the proportion; everything else is in the target's units.
    """

    low: float = 0.0
    high: float = 1.0

    law_type = _BoundedLaw
    quirks = quirks_of(
        "needs double"
    )  # rescaling in single precision would round targets near the upper limit

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.base_support.lower, self.base_support.upper) != (0, 1):
            raise ValueError(f"bounds need a family of proportions, such as 'beta', not {self.base.name}")
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"bounds must be finite, with the lower one first; got {self.low}, {self.high}")
        object.__setattr__(self, "_support", self._described_support())

    @property
    def name(self) -> str:
        return f"Bounded({self.base.name}, {self.low:.12g}, {self.high:.12g})"

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def support(self) -> Interval:
        return self._support  # type: ignore[attr-defined]

    def _described_support(self) -> Interval:
        atoms = tuple(
            self.high if atom == 1 else self.low + self.width * atom for atom in self.base_support.atoms
        )
        description = f"numbers strictly between {self.low:g} and {self.high:g}"
        description += "".join(f", or {atom:g}" for atom in atoms)
        remedy = "Check the bounds; for targets exactly on them, use the base 'inflated_beta'."
        return Interval(description, float(self.low), float(self.high), atoms=atoms, remedy=remedy)

    @property
    def mean_directions(self) -> Directions:
        return self.base.mean_directions

    @property
    def derivation(self) -> Derivation:
        suits = f"numbers between {self.low:g} and {self.high:g}"
        return self._derived(
            suits, f"(t − {self.low:g}) / {self.width:g}", f"{self.width:g}", f"ln {self.width:g}"
        )

    def forward(self, target: Value) -> tuple[Value, Value]:
        x = (target - self.low) / self.width
        stretch = math.log(self.width) + 0 * x
        for atom, base_atom in zip(self.support.atoms, self.base_support.atoms, strict=True):
            # A probability, unlike a density, has no units.
            x, stretch = where(is_at(target, atom), base_atom, x), where(is_at(target, atom), 0.0, stretch)
        return x, stretch

    def inverse(self, x: Tensor) -> Tensor:
        return torch.where(x == 1, self.high, self.low + self.width * x)

    def without_unseen(self, target: Tensor) -> Family:
        return self.around(self.base.without_unseen(self.forward(target)[0]))

    # Standardising gives the proportion, so a network trains on the base's own kernel.
    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        is_exact = not any((is_at(target, atom) & (target != atom)).any() for atom in self.support.atoms)
        return Units(float(self.low), float(self.width)) if is_exact else Units()

    def standardised(self, units: Units) -> Family:
        return self if units == Units() else self.base

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        return raw
