"""A number that takes one of a few known values."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Directions, Predictor
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import Interval, is_at
from likelynet.families.laws import Law
from likelynet.families.laws.draws import draw_classes
from likelynet.families.ordinal import Ordinal
from likelynet.kernels import loss_and_gradient
from likelynet.kernels.formula import UNROLLED_CELLS
from likelynet.numerics.columns import Columns, Listed, Value
from likelynet.numerics.elementary import total, where

_ROUNDING = 1e-13  # a sum of probabilities this close to a level has reached it


@dataclass(frozen=True)
class _Values(Interval):
    """Only the `atoms`."""

    def holds(self, x: Value) -> Value:
        return functools.reduce(operator.or_, [is_at(x, atom) for atom in self.atoms])

    @property
    def interior(self) -> float:
        return self.lower


@dataclass(frozen=True, eq=False)
class GradesLaw(Law):
    probabilities: Tensor
    support: Interval

    def inner_axes(self, field: str) -> int:
        return 1

    @property
    def domain(self) -> Interval:
        return self.support

    @property
    def values(self) -> Tensor:
        return torch.tensor(self.support.atoms, dtype=torch.float64, device=self.probabilities.device)

    def _average(self, terms: Tensor) -> Tensor:
        return (self.probabilities * terms).sum(-1)

    def outcomes(self) -> Tensor:
        return self.values

    def mean(self) -> Tensor:
        return self._average(self.values)

    def variance(self) -> Tensor:
        return self._average((self.values - self.mean().unsqueeze(-1)).square())

    def _hits(self, x: Tensor) -> Tensor:
        return torch.stack([is_at(x, value) for value in self.support.atoms], -1)

    def mass(self, x: Tensor) -> Tensor:
        return self._average(self._hits(x))

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return self._average(((x.unsqueeze(-1) >= self.values) | self._hits(x)) != upper).clamp(max=1) + 0 * x

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        q = q.unsqueeze(-1)
        if upper:
            short = self.probabilities.flip(-1).cumsum(-1).flip(-1)[..., 1:] > q * (1 + _ROUNDING)
        else:
            short = self.probabilities.cumsum(-1)[..., :-1] < q * (1 - _ROUNDING)
        return self.values[short.sum(-1)] + 0 * (q[..., 0] + self.probabilities[..., 0])

    def _crps(self, x: Tensor) -> Tensor:
        below = self.probabilities.cumsum(-1)[..., :-1]
        return self._average((self.values - x.unsqueeze(-1)).abs()) - (
            below * (1 - below) * self.values.diff()
        ).sum(-1)

    def mixed(self, axis: int, weights: Tensor | None = None) -> Any:
        shares = self.probabilities.movedim(axis, -2)
        return GradesLaw(
            shares.mean(-2) if weights is None else (weights.unsqueeze(-1) * shares).sum(-2), self.support
        )

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.values[draw_classes(self.probabilities, generator)]


@dataclass(frozen=True)
class Grades(Family):
    """A probability for each of a few `values`, such as the grades 3 to 9: `Grades(range(3, 10))`.

    It is `ordinal`, with the same raw outputs and parameters, but its targets, mean and quantiles are the values.
    """

    values: Any

    guess_is_best = True
    quirks = quirks_of("needs double")

    def __post_init__(self) -> None:
        values = tuple(map(float, self.values))
        if len(values) < 2 or not all(-math.inf < a < b < math.inf for a, b in itertools.pairwise(values)):
            raise ValueError(
                f"values must be two or more finite numbers in rising order, not {self.values!r}"
            )
        object.__setattr__(self, "values", values)
        if len(values) > UNROLLED_CELLS:  # a wider row is not written out cell by cell
            self._add_quirks("too wide to trace")
        object.__setattr__(self, "_support", self._described_support())

    @property
    def _classes(self) -> Ordinal:
        return Ordinal(len(self.values))

    @property
    def name(self) -> str:
        return f"Grades({', '.join(f'{value:.12g}' for value in self.values)})"

    @property
    def outputs(self) -> tuple[Output, ...]:
        gaps = (Output("gap", "softplus"),) * (len(self.values) - 2)
        return (Output("score", "identity"), Output("first threshold", "identity"), *gaps)

    @property
    def activation(self) -> str:
        return Ordinal.activation

    @property
    def support(self) -> Interval:
        return self._support  # type: ignore[attr-defined]

    def _described_support(self) -> Interval:
        low, high, shown = (
            self.values[0],
            self.values[-1],
            self.name.removeprefix("Grades(").removesuffix(")"),
        )
        is_whole = all(value % 1 == 0 for value in self.values)
        return _Values(f"one of {shown}", low, high, closed=True, discrete=is_whole, atoms=self.values)

    @property
    def derivation(self) -> Derivation:
        return Ordinal.derivation._replace(suits="a number that takes one of a few values, such as a grade")

    @property
    def mean_directions(self) -> Directions:
        return (1, -1, *(-1 for _ in self.values[2:]))

    def _index(self, target: Value) -> Value:
        return total(
            where(target > (a + b) / 2, 1.0, 0.0 * target) for a, b in itertools.pairwise(self.values)
        )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        return self._classes.formula(raw, Listed(self._index(target[0])))

    def in_parts(self, raw: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        """`formula` from the kernel of `ordinal`, which serves whatever the values are."""
        return loss_and_gradient(self._classes, raw, self._index(target), weight)

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return self._classes.parameters(raw)

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        return self._classes._to_raw(values)

    def law(self, raw: Tensor) -> Law:
        return GradesLaw(self.parameters(raw)["probabilities"], self.support)

    @property
    def predictors(self) -> list[Predictor]:
        return self._classes.predictors

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        shares = self._index(target).long().bincount(weight, len(self.values))
        # A value that no row has is given the share of half a row.
        return self.to_raw(probabilities=torch.where(shares > 0, shares, 0.5 / len(target)))
