"""Several targets on one network, each with its own family, and any of them missing."""

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from likelynet.families import registry
from likelynet.families.combinators.joint_distribution import JointPredictive, in_columns
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Predictor
from likelynet.families.core.outputs import Output
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.supports import Support
from likelynet.families.core.units import Units
from likelynet.families.core.values import in_double
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import row_any, total, where

_MOST_FUSED_PART, _MOST_FUSED = 16, 64  # raw outputs; a kernel holds each of them in a register of its own


class Part(NamedTuple):
    family: Family
    outputs: slice
    columns: slice

    def of(self, raw: Columns, target: Columns) -> tuple[Columns, Columns, Value]:
        """Its raw outputs, its target with a stand-in where that is missing, and whether it is present."""
        own = target.part(self.columns.start, self.columns.stop - self.columns.start)
        present = row_any(own.cells == own.cells)
        filled = _Filled(own, present, self.family.placeholder(own.width))
        return raw.part(self.outputs.start, self.family.n_outputs), filled, present

    def present_rows(self, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        own = target.reshape(len(target), -1)[:, self.columns]
        present = ~own.isnan().all(-1)
        if not present.any():
            raise ValueError(
                f"column {self.columns.start} of the target is missing on every row; leave it out"
            )
        return own[present].squeeze(-1), weight[present] / weight[present].sum()

    def units(self, units: Units) -> Units:
        shift, scale = (value[self.columns] if isinstance(value, tuple) else (value,) for value in units)
        return Units(shift[0], scale[0]) if len(set(shift)) == len(set(scale)) == 1 else Units(shift, scale)


class _Filled(Columns):
    def __init__(self, columns: Columns, present: Value, stand_in: float) -> None:
        self.columns, self.present, self.stand_in, self.width = columns, present, stand_in, columns.width

    def __getitem__(self, position: int) -> Value:
        return where(self.present, self.columns[position], self.stand_in)

    @property
    def cells(self) -> Value:
        return where(self.present, self.columns.cells, self.stand_in)


@dataclass(frozen=True)
class _Columns(Support):
    joint: Joint

    allows_missing = True

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (self.joint.parts[-1].columns.stop,)

    def contains(self, raw: Columns, target: Columns) -> Value:
        accepted = [part.family.accepts(*part.of(raw, target)[:2]) for part in self.joint.parts]
        return functools.reduce(operator.and_, accepted)

    def placeholder(self, columns: int) -> float:
        return math.nan


@dataclass(frozen=True)
class Joint(Family):
    """Targets that are independent given the features: `Joint({"price": "gamma", "sold": "bernoulli"})`.

    Raw outputs and target columns are those of each family in turn, and a row's loss is their sum. A NaN cell
    is missing: it adds nothing to the loss or the gradient. `distribution(raw)["price"]` is one target's.
    """

    families: Any
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        given = self.families
        if isinstance(given, str | Family) or len(given) < 2:
            raise ValueError(f"Joint needs a list or dict of two or more families, not {given!r}")
        families = tuple(map(registry.family, given.values() if isinstance(given, Mapping) else given))
        names = tuple(map(str, given if isinstance(given, Mapping) else self.names or range(len(families))))
        for family in families:
            if family.needs_size or family.support.allows_missing:
                raise ValueError(
                    f"Joint cannot take {family.name} as it is: give each family its size, as in "
                    "family('categorical', n_outputs=3), and list all the targets in one Joint"
                )
        outputs = itertools.accumulate((family.n_outputs for family in families), initial=0)
        columns = itertools.accumulate((f.support.widths(f.n_outputs)[0] for f in families), initial=0)
        spans = zip(families, itertools.pairwise(outputs), itertools.pairwise(columns), strict=True)
        object.__setattr__(self, "families", families)
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "_parts", tuple(Part(f, slice(*a), slice(*b)) for f, a, b in spans))
        self._add_quirks()
        if self.n_outputs > _MOST_FUSED or any(family.n_outputs > _MOST_FUSED_PART for family in families):
            self._add_quirks("too wide to trace")

    @property
    def inner(self) -> tuple[Family, ...]:
        return self.families

    @property
    def mean_directions(self) -> tuple[()]:
        return ()

    @property
    def parts(self) -> tuple[Part, ...]:
        return self._parts  # type: ignore[attr-defined]

    @property
    def name(self) -> str:
        return f"Joint({', '.join(family.name for family in self.families)})"

    @property
    def n_outputs(self) -> int:
        return self.parts[-1].outputs.stop

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(out for f in self.families for out in f.outputs * (f.n_outputs // len(f.outputs)))

    def _each(self, text: Any) -> str:
        return "; ".join(
            f"{name}: {text(family)}" for name, family in zip(self.names, self.families, strict=True)
        )

    @property
    def activation(self) -> str:
        return self._each(lambda family: family.activation)

    @functools.cached_property
    def support(self) -> Support:
        return _Columns("in turn, or NaN if missing, " + self._each(lambda family: family.support), self)

    @property
    def log_mean_outputs(self) -> tuple[int, ...]:
        return tuple(part.outputs.start + at for part in self.parts for at in part.family.log_mean_outputs)

    @property
    def derivation(self) -> Derivation:
        return Derivation(
            suits="several targets of different kinds, some of them missing",
            distribution=self._each(lambda family: family.derivation.distribution),
            likelihood="the product over the targets that are present",
            loss="the sum of " + self._each(lambda family: family.derivation.loss),
            loss_name=" + ".join(family.derivation.loss_name for family in self.families),
            constant=self._each(lambda family: family.derivation.constant),
        )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        losses, gradient = [], []
        for part in self.parts:
            own_raw, own_target, present = part.of(raw, target)
            loss, slopes = part.family.formula(own_raw, own_target)
            losses.append(where(present, loss, 0.0))
            gradient += [where(present, slope, 0.0) for slope in slopes]
        return total(losses), gradient

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": value
            for name, part in zip(self.names, self.parts, strict=True)
            for key, value in part.family.parameters(raw[..., part.outputs]).items()
        }

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        columns: list[Tensor] = []
        for name, family in zip(self.names, self.families, strict=True):
            own = {key.rpartition(".")[2]: v for key, v in values.items() if key.rpartition(".")[0] == name}
            columns += family._to_raw(own).unbind(-1)
        return torch.stack(torch.broadcast_tensors(*columns), -1)

    def distribution(
        self, raw: Tensor, exposure: Any = None, *, trials: Any = None, members: bool = False
    ) -> Predictive:
        return JointPredictive(self, raw, exposure=exposure, trials=trials, members=members)

    def sample(self, raw: Tensor, generator: torch.Generator | None, trials: Tensor | None = None) -> Tensor:
        draws = [part.family.sample(in_double(raw[..., part.outputs]), generator) for part in self.parts]
        return in_columns([own.double() for own in draws], raw.ndim)

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        columns: list[Units] = []
        for part in self.parts:
            units, width = (
                part.family.natural_units(*part.present_rows(target, weight)),
                len(target[0, part.columns]),
            )
            columns += map(
                Units,
                *(value if isinstance(value, tuple) else [value] * width for value in units),
                strict=True,
            )
        return Units.joined(columns)

    def standardised(self, units: Units) -> Family:
        return Joint([part.family.standardised(part.units(units)) for part in self.parts], self.names)

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        return torch.cat(
            [part.family.in_units(raw[..., part.outputs], part.units(units)) for part in self.parts], -1
        )

    def with_fitted_options(self, raw: Tensor, target: Tensor, weight: Tensor) -> Family:
        families = []
        for part in self.parts:
            rows = ~target[:, part.columns].isnan().all(-1)
            data = (raw[rows, part.outputs], target[rows, part.columns], weight[rows])
            families.append(part.family.with_fitted_options(*data) if rows.any() else part.family)
        return Joint(families, self.names)

    @property
    def predictors(self) -> list[Predictor]:
        pairs = zip(self.names, self.families, strict=True)
        return [
            one._replace(name=f"{name}: {one.label([])}")
            for name, family in pairs
            for one in family.predictors
        ]

    def identified(self, raw: Tensor) -> Tensor:
        return torch.cat([part.family.identified(raw[part.outputs]) for part in self.parts])

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        return torch.cat([part.family.guess(*part.present_rows(target, weight)) for part in self.parts])
