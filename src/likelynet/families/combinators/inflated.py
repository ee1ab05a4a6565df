"""Point masses on top of a base family."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from likelynet.families.bernoulli import UNSEEN
from likelynet.families.categorical import Categorical
from likelynet.families.combinators.wrapper import Wrapper
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Directions
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import Interval, is_at, next_above
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.families.laws.draws import draw_classes
from likelynet.families.laws.spectral import from_polar, weighted
from likelynet.kernels import loss_and_gradient
from likelynet.numerics.columns import Columns, Listed, Value
from likelynet.numerics.elementary import total, where, widen_if
from likelynet.numerics.special import SHARP, sigmoids, softmax_parts, softpluses
from likelynet.numerics.tails import Tail, Tails


@dataclass(frozen=True, eq=False)
class InflatedLaw(Law):
    base: Law
    shares: Tensor  # the probability of each point, then that of the base
    points: tuple[float, ...]
    support: Interval

    def inner_axes(self, field: str) -> int:
        return int(field == "shares")

    @property
    def domain(self) -> Interval:
        return self.support

    def _at_points(self, value_at: Any) -> Tensor:
        return total(self.shares[..., k] * value_at(point) for k, point in enumerate(self.points))

    def mean(self) -> Tensor:
        return self._at_points(lambda point: point) + self.shares[..., -1] * self.base.mean()

    def variance(self) -> Tensor:
        mean, within = self.mean(), self.base.variance()
        of_base = self.shares[..., -1] * (within + (self.base.mean() - mean).square())
        return torch.where(
            within.isinf(), within, self._at_points(lambda point: (point - mean).square()) + of_base
        )

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        of_points = self._at_points(lambda point: ((x >= point) | is_at(x, point)) != upper)
        return (of_points + self.shares[..., -1] * self.base.tail(x, upper)).clamp(max=1)

    def tail_penalty(self) -> Tensor | float:
        return self.base.tail_penalty()

    def mass(self, x: Tensor) -> Tensor:
        return self._at_points(lambda point: is_at(x, point)) + self.shares[..., -1] * self.base.mass(x)

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        if self.domain.discrete:
            return super()._quantile(q, upper)
        # Walk in from the tail. What each point leaves of q is the base's to supply.
        share, left = self.shares[..., -1], q
        result = torch.full_like(q + share, math.nan)
        for k in sorted(range(len(self.points)), key=self.points.__getitem__, reverse=upper):
            point = q.new_tensor(self.points[k])
            before = share * self.base.tail(point, upper)
            after = before + self.shares[..., k]
            on_point = (
                (left >= before) & (left < after)
                if upper
                else (left > before) & (left <= after * (1 + 4e-15))
            )
            result = torch.where(on_point & result.isnan(), point, result)
            left = torch.where(left >= after, left - self.shares[..., k], left)
        return torch.where(result.isnan(), self.base.quantile((left / share).clamp(max=1), upper), result)

    def _crps(self, x: Tensor) -> Tensor:
        # A mixture's CRPS is its parts' average, less their weighted squared distances from one another.
        share = self.shares[..., -1]
        own = self._at_points(lambda point: (x - point).abs()) + share * self.base.crps(x)
        to_base = self._at_points(lambda point: self.base.crps(x.new_tensor(point)))
        between = self._at_points(lambda point: self._at_points(lambda other: abs(point - other)))
        return torch.where(own.isinf(), own, own - share * to_base - between / 2)

    def entropy(self) -> Tensor | None:
        own = None if self.base.has_masses else self.base.entropy()
        return None if own is None else torch.special.entr(self.shares).sum(-1) + self.shares[..., -1] * own

    def _divergence(self, other: Self) -> Tensor | None:
        own = (
            None if self.base.has_masses or self.points != other.points else self.base.divergence(other.base)
        )
        if own is None:
            return None
        return torch.xlogy(self.shares, self.shares / other.shares).sum(-1) + self.shares[..., -1] * own

    @property
    def has_characteristic(self) -> bool:
        return self.base.has_characteristic

    def characteristic(self, t: Tensor) -> Tensor:
        at_points = self._at_points(lambda point: from_polar(torch.ones_like(t), point * t))
        return at_points + self.shares[..., -1] * self.base.characteristic(t)

    def distance(self, x: Tensor) -> Tensor:
        return self._at_points(lambda point: (x - point).abs()) + self.shares[..., -1] * self.base.distance(x)

    def bumps(self) -> Tensor:
        masses = self.shares[..., :-1]
        points = torch.stack([masses, masses.new_tensor(self.points).expand_as(masses), 0 * masses], -1)
        return torch.cat([points, weighted(self.base.bumps(), self.shares[..., -1])], -2)

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self.base.sketch()

    def landmarks(self, q: Tensor, upper: bool, of_density: bool = False) -> list[Tensor]:
        points = self.base.landmarks(q, upper, of_density)
        return [*points, *(torch.full_like(points[0], point) for point in self.points)]

    def edge_log_density(self, x: Tensor) -> Tensor:
        return self.base.edge_log_density(x) + self.shares[..., -1].log()

    def sample(self, generator: torch.Generator | None) -> Tensor:
        law = self.expanded(self.shape)
        draws, chosen = law.base.sample(generator), draw_classes(law.shares, generator)
        if not self.base.has_masses:
            # A draw that rounds onto an end of the base's range, in either precision, is not the point there.
            ends = self.base.domain
            low, high = next_above(ends.lower, 24), -next_above(-ends.upper, 24)
            draws = draws.clamp(max(low, 1e-37) if low > 0 else low, high if ends.upper < math.inf else None)
        for k, point in enumerate(self.points):
            draws = torch.where(chosen == k, point, draws)
        return draws


@dataclass(frozen=True)
class Inflated(Wrapper):
    """`base`, with extra probability at the points `at`: `Inflated("beta", at=(0, 1))`.

    After the base's raw outputs comes one for each point: its log-odds against the base. The parameters are
    the base's and `mass_at_0`, `mass_at_1`, ... A point's probability is never added to a density: only where
    the base itself gives that value a probability, as count families do, are the two summed.
    """

    at: Any = (0.0,)

    quirks = quirks_of("tails need double")

    def __post_init__(self) -> None:
        super().__post_init__()
        points = tuple(float(point) for point in (self.at if isinstance(self.at, Sequence) else [self.at]))
        if not points or len(set(points)) < len(points) or not all(map(math.isfinite, points)):
            raise ValueError(f"at must be one or more different finite numbers, not {self.at!r}")
        if self.base.has("circular"):
            raise ValueError(f"Inflated needs a family on the number line, not {self.base.name}")
        if self.base_support.discrete and not all(self.base_support.holds(torch.tensor(points))):
            raise ValueError(
                f"at={self.at!r} is outside the support of {self.base.name}: {self.base_support}"
            )
        object.__setattr__(self, "at", points)
        object.__setattr__(self, "_mixed_points", tuple(filter(self._base_has_mass, points)))
        object.__setattr__(self, "_support", self._widened_support())

    def _base_has_mass(self, point: float) -> bool:
        return self.base_support.discrete or point in self.base_support.atoms

    def _widened_support(self) -> Interval:
        base = self.base_support
        if base.discrete:
            return base
        if min(self.at) < base.lower or max(self.at) > base.upper:
            raise ValueError(f"at={self.at!r} is beyond the range of {self.base.name}: {base}")
        return dataclasses.replace(
            base,
            description=f"{base}, or exactly {' or '.join(f'{point:g}' for point in self.at)}",
            atoms=tuple(sorted({*base.atoms, *self.at})),
        )

    @property
    def name(self) -> str:
        return f"Inflated({self.base.name}, at={', '.join(f'{point:.12g}' for point in self.at)})"

    @property
    def support(self) -> Interval:
        return self._support  # type: ignore[attr-defined]

    @property
    def outputs(self) -> tuple[Output, ...]:
        activation = "sigmoid" if len(self.at) == 1 else "softmax"
        return (*self.base.outputs, *(Output(f"mass_at_{point:.12g}", activation) for point in self.at))

    @property
    def activation(self) -> str:
        masses = (f"{own.activation} → {own.name}" for own in self.outputs[-len(self.at) :])
        return ", ".join([self.base.activation, *masses])

    @property
    def log_mean_outputs(self) -> tuple[int, ...]:
        return self.base.log_mean_outputs if self.at == (0,) else ()

    @property
    def mean_directions(self) -> Directions:
        ends = {
            self.base_support.lower: -1,
            self.base_support.upper: 1,
        }  # a mass there pulls the mean that way
        return self.base.mean_directions and (*self.base.mean_directions, *map(ends.get, self.at))

    @property
    def derivation(self) -> Derivation:
        points, base = " or ".join(f"{point:g}" for point in self.at), self.base.derivation
        if self.base_support.discrete:
            suits, at_point = (
                f"counts with more values of {points} than {self.base.name} allows",
                "π + (1 − Σπ) f(t)",
            )
        else:
            suits, at_point = f"{base.suits}, and values of exactly {points}", "π"
        masses = " or ".join(own.name for own in self.outputs[-len(self.at) :])
        return Derivation(
            suits=suits,
            distribution=f"t is {points} with probability π = {masses}, and otherwise {base.distribution}",
            likelihood=f"{at_point} at {points}; elsewhere (1 − Σπ) f(t), where f(t) = {base.likelihood}",
            loss=f"−ln({at_point}) at {points}; elsewhere −ln(1 − Σπ) + {base.loss}",
            loss_name=f"cross-entropy for {points}, plus {base.loss_name}",
            constant=base.constant,
        )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        width, t = self.base.n_outputs, target[0]
        logits = [raw[width + k] for k in range(len(self.at))]
        (*masses, _), (*point_losses, entry_loss) = softmax_parts([*logits, 0.0])
        hits = [is_at(t, point) for point in self.at]
        mixed = [point in self._mixed_points for point in self.at]  # type: ignore[attr-defined]
        if not all(mixed):
            apart = functools.reduce(
                operator.or_, [hit for hit, both in zip(hits, mixed, strict=True) if not both]
            )
            t = where(apart, self.base_support.interior, t)
        base_loss, base_gradient = self.base.formula(raw.part(0, width), Listed(t))
        loss, from_base, gradient = entry_loss + base_loss, 1.0, []
        widen_if((entry_loss > 4) & (base_loss < -4))
        for logit, mass, point_loss, hit, both in zip(logits, masses, point_losses, hits, mixed, strict=True):
            on_point, on_base = sigmoids(logit + base_loss) if both else (1.0, 0.0)
            if both:
                odds = logit + base_loss
                point_loss = where(odds > 0, point_loss - softpluses(odds)[1], loss - softpluses(odds)[0])
                widen_if(hit & (base_loss > SHARP) & (odds < 40))
            loss, from_base = where(hit, point_loss, loss), where(hit, on_base, from_base)
            gradient.append(mass - where(hit, on_point, 0.0))
        return loss, [*(where(from_base == 0, 0.0, from_base * slope) for slope in base_gradient), *gradient]

    def in_parts(self, raw: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor] | None:
        """`formula` from the kernels of the base and of `categorical`, which serve whatever the points are."""
        if self._mixed_points:  # type: ignore[attr-defined]
            return None
        width, target = self.base.n_outputs, target.reshape(*raw.shape[:-1], 1)
        which = total(is_at(target, point) * (k + 1.0) for k, point in enumerate(self.at)).to(target.dtype)
        logits, is_base = (
            torch.nn.functional.pad(raw[..., width:], (1, 0)),
            (which == 0).squeeze(-1).to(raw.dtype),
        )
        loss, by_logit = loss_and_gradient(Categorical(len(self.at) + 1), logits, which, weight)
        inner = torch.where(which == 0, target, self.base_support.interior)
        base_loss, by_base = loss_and_gradient(
            self.base, raw[..., :width], inner, is_base if weight is None else is_base * weight
        )
        return loss + base_loss, torch.cat([by_base, by_logit[..., 1:]], -1)

    @property
    def has_log_tails(self) -> bool:
        return self.base.has_log_tails and self.at == (self.base_support.lower,)

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        width, inside = self.base.n_outputs, x > self.at[0]
        lower, upper = self.base.log_tails(raw.part(0, width), where(inside, x, self.base_support.interior))
        mass, (entry_loss, point_loss) = sigmoids(raw[width])[0], softpluses(raw[width])
        odds = raw[width] - lower.log
        on_point, on_base = sigmoids(odds)
        below = where(
            odds > 0, softpluses(odds)[1] - point_loss, lower.log - entry_loss + softpluses(odds)[0]
        )
        return Tails(
            Tail(below, [*(on_base * slope for slope in lower.slopes), on_point - mass]),
            Tail(upper.log - entry_loss, [*upper.slopes, -mass]),
        )

    def _shares(self, raw: Tensor) -> Tensor:
        return torch.nn.functional.pad(raw[..., self.base.n_outputs :], (0, 1)).softmax(-1)

    @property
    def _mass_names(self) -> list[str]:
        return [output.name for output in self.outputs[self.base.n_outputs :]]

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        masses = zip(self._mass_names, self._shares(raw).unbind(-1), strict=False)
        return {**self.base.parameters(raw[..., : self.base.n_outputs]), **dict(masses)}

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        of_base = {name: value for name, value in values.items() if name not in self._mass_names}
        masses = self._in_order({k: v for k, v in values.items() if k not in of_base}, self._mass_names)
        logits = [mass.log() - torch.log1p(-sum(masses)) for mass in masses]  # type: ignore[arg-type]
        return torch.stack(torch.broadcast_tensors(*self.base._to_raw(of_base).unbind(-1), *logits), -1)

    def law(self, raw: Tensor) -> Law:
        return InflatedLaw(
            self.base.law(raw[..., : self.base.n_outputs]), self._shares(raw), self.at, self.support
        )

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        on_point = functools.reduce(operator.or_, [is_at(target, point) for point in self.at])
        # A point that is matched after rounding would no longer be, once moved.
        if not torch.isin(target[on_point], target.new_tensor(self.at)).all() and self.base.has_unit(
            "location", "scale", "log scale"
        ):
            return Units()
        others = ~on_point.reshape(len(target), -1).all(-1)
        return self.base.natural_units(
            *((target[others], weight[others]) if others.any() else (target, weight))
        )

    def standardised(self, units: Units) -> Family:
        points = tuple(map(units.standardise_point, self.at))
        base = self.base.standardised(units)
        return self if (base, points) == (self.base, self.at) else Inflated(base, points)

    def without_unseen(self, target: Tensor) -> Family:
        seen = tuple(point for point in self.at if is_at(target, point).any())
        return self if seen == self.at else Inflated(self.base, seen) if seen else self.base

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        hits = torch.stack([is_at(target, point) for point in self.at], -1)
        discrete = self.base_support.discrete
        masses = (weight @ hits.double() * (0.5 if discrete else 1.0)).clamp(min=UNSEEN)
        base = self.base_guess(target, weight, ~hits.any(-1) | discrete)
        return torch.cat([base, masses.log() - (1 - masses.sum()).clamp(min=UNSEEN).log()])
