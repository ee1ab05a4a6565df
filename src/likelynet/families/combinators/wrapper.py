"""What the combinators of a single base family have in common."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self, cast

import torch
from torch import Tensor

from likelynet.families import registry
from likelynet.families.core.family import Family
from likelynet.families.core.fittable import Directions, Predictor
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import Interval
from likelynet.families.core.units import Units


@dataclass(frozen=True)
class Wrapper(Family):
    """By default, the outputs and abilities are the base's. The base is a family of one number, or its name."""

    base: Any

    def __post_init__(self) -> None:
        base = registry.family(self.base)
        if base.cellwise or not isinstance(base.support, Interval):
            raise ValueError(
                f"{type(self).__name__} needs a family of one number per row, such as 'normal', 'gamma' or "
                f"'poisson', not {base.name}"
            )
        object.__setattr__(self, "base", base)
        self._add_quirks()

    @property
    def inner(self) -> tuple[Family, ...]:
        return (self.base,)

    @property
    def base_support(self) -> Interval:
        return cast(Interval, self.base.support)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.base.outputs

    @property
    def mean_directions(self) -> Directions:
        return ()

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return self.base.parameters(raw)

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        return self.base._to_raw(values)

    def has_unit(self, *units: str) -> bool:
        return self.base.has_unit(*units)

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        return self.base.natural_units(target, weight)

    def highest_outputs(self, target: Tensor, weight: Tensor, *, guarded: bool = False) -> Tensor:
        if not (inside := self.base_support.holds(target)).any() or target.ndim > 1:
            return super().highest_outputs(target, weight)
        base = self.base.highest_outputs(target[inside], weight[inside], guarded=guarded)
        return torch.nn.functional.pad(base, (0, self.n_outputs - len(base)), value=torch.inf)

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        width = self.base.n_outputs
        base = self.base.widened(raw[..., :width], variance)
        return base if width == self.n_outputs else torch.cat([base, raw[..., width:]], -1)

    def standardised(self, units: Units) -> Family:
        return self.around(self.base.standardised(units))

    def around(self, base: Family) -> Self:
        return self if base == self.base else dataclasses.replace(self, base=base)

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        width = self.base.n_outputs
        return torch.cat([self.base.in_units(raw[..., :width], units), raw[..., width:]], -1)

    @property
    def base_copies(self) -> int:
        """How many times the base's raw outputs come, before any of the combinator's own."""
        return 1

    @property
    def predictors(self) -> list[Predictor]:
        """What a linear model must hold at 0 for the base, it must hold at 0 here too."""
        predictors = super().predictors
        for k, inner in enumerate(self.base.predictors * self.base_copies):
            part = None if inner.part is None else predictors[k].part
            predictors[k] = predictors[k]._replace(part=part, intercept=inner.intercept)
        return predictors

    def identified(self, raw: Tensor) -> Tensor:
        width = self.base.n_outputs
        copies = raw[: width * self.base_copies].split(width)
        return torch.cat([*map(self.base.identified, copies), raw[width * self.base_copies :]])

    def base_guess(self, target: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
        """The base's guess from some of the rows, or a neutral one if there are none."""
        if not rows.any():
            return target.new_zeros(self.base.n_outputs)
        return self.base.guess(target[rows], weight[rows] / weight[rows].sum())
