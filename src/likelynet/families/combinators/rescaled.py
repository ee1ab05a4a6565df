"""A family moved, stretched or mirrored along the number line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor

from likelynet.families.combinators.wrapper import Wrapper
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Directions
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import REAL, Interval
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.numerics.columns import Columns, Listed, Value


@dataclass(frozen=True, eq=False)
class RescaledLaw(Law):
    base: Law
    family: Rescaled

    @property
    def domain(self) -> Interval:
        return self.family.support

    def _side(self, upper: bool) -> bool:
        return upper != (self.family.scale < 0)

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return self.base.tail(self.family.forward(x), self._side(upper))

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        return self.family.inverse(self.base._quantile(q, self._side(upper)))

    def landmarks(self, q: Tensor, upper: bool, of_density: bool = False) -> list[Tensor]:
        return list(map(self.family.inverse, self.base.landmarks(q, self._side(upper), of_density)))

    @property
    def pathwise(self) -> bool:
        return self.base.pathwise

    def entropy(self) -> Tensor | None:
        return None if (own := self.base.entropy()) is None else own + math.log(abs(self.family.scale))

    def mode(self) -> Tensor | None:
        return None if (own := self.base.mode()) is None else self.family.inverse(own)

    def _divergence(self, other: Self) -> Tensor | None:
        is_alike = (self.family.origin, self.family.scale) == (other.family.origin, other.family.scale)
        return self.base.divergence(other.base) if is_alike else None

    def mean(self) -> Tensor:
        return self.family.inverse(self.base.mean())

    def variance(self) -> Tensor:
        return self.base.variance() * self.family.scale**2

    def _crps(self, x: Tensor) -> Tensor:
        return self.base.crps(self.family.forward(x)) * abs(self.family.scale)

    def sketch(self) -> tuple[Tensor, Tensor]:
        (centre, spread), scale = self.base.sketch(), self.family.scale
        ends = math.isfinite(self.domain.lower) + math.isfinite(self.domain.upper)
        if not ends:
            return self.family.inverse(centre), spread * abs(scale)
        return math.copysign(1, scale) * (centre + math.log(abs(scale)) * (ends == 1)), spread

    def edge_log_density(self, x: Tensor) -> Tensor:
        return self.base.edge_log_density(self.family.forward(x)) - math.log(abs(self.family.scale))

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.family.inverse(self.base.sample(generator))


@dataclass(frozen=True)
class Rescaled(Wrapper):
    """The target is `origin + scale × x`, where x follows the continuous family `base`.

    `Rescaled("gamma", 21, -1)` is for a target that stays below 21. The parameters are those of x.
    """

    origin: float = 0.0
    scale: float = 1.0

    quirks = quirks_of("needs double")  # in single precision, a target near the origin would lose its digits

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_support.discrete or self.base_support.atoms or self.base.has("circular"):
            raise ValueError(
                f"Rescaled needs a density on the number line, not {self.base.name}; put Inflated outside"
            )
        if not (math.isfinite(self.origin) and math.isfinite(self.scale) and self.scale):
            raise ValueError(
                f"origin and scale must be finite, and scale not 0; got {self.origin}, {self.scale}"
            )
        object.__setattr__(self, "_support", self._described_support())

    @property
    def name(self) -> str:
        return f"Rescaled({self.base.name}, {self.origin:.12g}, {self.scale:.12g})"

    @property
    def mean_directions(self) -> Directions:
        return tuple(own and (own if self.scale > 0 else -own) for own in self.base.mean_directions)

    @property
    def support(self) -> Interval:
        return self._support  # type: ignore[attr-defined]

    def _described_support(self) -> Interval:
        lower, upper = sorted(map(self.inverse, (self.base_support.lower, self.base_support.upper)))
        limits = [
            f"{word} {end:g}" for word, end in (("above", lower), ("below", upper)) if math.isfinite(end)
        ]
        return Interval(f"numbers {' and '.join(limits)}", lower, upper) if limits else REAL

    @property
    def derivation(self) -> Derivation:
        base, size = self.base.derivation, f"{abs(self.scale):g}"
        return Derivation(
            suits=f"{base.suits}, measured {'down' if self.scale < 0 else 'up'} from {self.origin:g}",
            distribution=f"x = (t − {self.origin:g}) / {self.scale:g} follows {self.base.name}",
            likelihood=f"the {self.base.name} likelihood of x, divided by {size}",
            loss=f"the {self.base.name} loss of x, plus ln {size}",
            loss_name=base.loss_name,
            constant=f"ln {size} is constant. {base.constant}",
        )

    def forward(self, target: Value) -> Value:
        return (target - self.origin) / self.scale

    def inverse(self, x: Value) -> Value:
        return self.origin + self.scale * x

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        loss, gradient = self.base.formula(raw, Listed(self.forward(target[0])))
        return loss + math.log(abs(self.scale)), gradient

    def law(self, raw: Tensor) -> Law:
        return RescaledLaw(self.base.law(raw), self)

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return self.base.guess(self.forward(target), weight)

    # Standardising undoes the rescaling, so a network trains on the base's own kernel.
    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        shift, scale = cast(tuple[float, float], self.base.natural_units(self.forward(target), weight))
        return Units(self.inverse(shift), self.scale * scale)

    def _of_base(self, units: Units) -> Units:
        return Units(self.forward(units.shift), cast(float, units.scale) / self.scale)

    def standardised(self, units: Units) -> Family:
        return self.base.standardised(self._of_base(units))

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        return self.base.in_units(raw, self._of_base(units))
