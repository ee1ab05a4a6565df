"""Mixtures whose components are of different families."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from likelynet.families import registry
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.fittable import Predictor
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import REAL, Interval
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.families.laws.draws import draw_classes
from likelynet.families.laws.rows import Line
from likelynet.numerics.columns import Columns, Listed, Value
from likelynet.numerics.elementary import absolute, total, where, widen_if
from likelynet.numerics.special import mixed_loss, softmax_parts

MOST_FUSED = 16  # components; a kernel repeats a formula for each, and compile time follows


def mixed(
    parts: Sequence[tuple[Value, Sequence[Value]]], logits: Sequence[Value], may_be_infinite: bool
) -> tuple[Value, list[Value]]:
    """A mixture's loss and gradient, from those of its components and from the logits of their weights."""
    weights, entry_losses = softmax_parts(logits)
    losses = [entry + loss for entry, (loss, _) in zip(entry_losses, parts, strict=True)]
    if may_be_infinite:
        impossible = functools.reduce(operator.and_, [loss == math.inf for loss in losses])
        losses = [where(impossible, *pair) for pair in zip(entry_losses, losses, strict=True)]
    result, shares = mixed_loss(losses)
    gradient = []
    for share, entry, (loss, slopes) in zip(shares, entry_losses, parts, strict=True):
        gradient += [where(share == 0, 0.0, share * slope) for slope in slopes]
        # The rounding of a large loss is a relative error in that component's share.
        influence = share * total([1.0, *map(absolute, slopes[:1])])
        widen_if((entry + absolute(loss) > 32) & (share < 0.999) & (influence > 0.01))
    gradient += [weight - share for weight, share in zip(weights, shares, strict=True)]
    return result + where(impossible, math.inf, 0.0) if may_be_infinite else result, gradient


@dataclass(frozen=True, eq=False)
class BlendLaw(Law):
    """Two laws in shares that sum to 1. For more than two, the second is a blend itself."""

    first: Law
    second: Law
    shares: Tensor
    support: Interval

    def inner_axes(self, field: str) -> int:
        return int(field == "shares")

    @property
    def domain(self) -> Interval:
        return self.support

    def _average(self, of: Callable[[Law], Any]) -> Tensor:
        return self.shares[..., 0] * of(self.first) + self.shares[..., 1] * of(self.second)

    def mean(self) -> Tensor:
        return self._average(lambda law: law.mean())

    def variance(self) -> Tensor:
        within, gap = self._average(lambda law: law.variance()), self.first.mean() - self.second.mean()
        return torch.where(within.isinf(), within, within + self.shares.prod(-1) * gap.square())

    def exp_moment(self, power: float) -> Tensor:
        return self._average(lambda law: law.exp_moment(power))

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return self._average(lambda law: law.tail(x, upper)).clamp(max=1)

    def tail_penalty(self) -> Tensor | float:
        return self.first.tail_penalty() + self.second.tail_penalty()

    def edge_log_density(self, x: Tensor) -> Tensor:
        return self._average(lambda law: law.edge_log_density(x).exp()).log()

    def landmarks(self, q: Tensor, upper: bool, of_density: bool = False) -> list[Tensor]:
        return [*self.first.landmarks(q, upper, of_density), *self.second.landmarks(q, upper, of_density)]

    def sketch(self) -> tuple[Tensor, Tensor]:
        def stretched_quantile(upper: bool) -> Tensor:
            return self._average(lambda law: Line(self.support).stretch(law.quantile(one_deviation, upper)))

        one_deviation = self.shares.new_tensor(0.16)
        low, high = stretched_quantile(False), stretched_quantile(True)
        return (low + high) / 2, (high - low) / 2

    def sample(self, generator: torch.Generator | None) -> Tensor:
        law = self.expanded(self.shape)
        return torch.where(
            draw_classes(law.shares, generator) == 0,
            law.first.sample(generator),
            law.second.sample(generator),
        )


@dataclass(frozen=True)
class Blend(Family):
    """A weighted mixture of different families, which is what `Mixture(["normal", "gamma"])` gives.

    The raw outputs are those of each family in turn, then one for each weight, through softmax. The parameters
    are `weights` and each family's own, after its position: "0.loc". A target may lie in any one's support.
    """

    families: Any

    def __post_init__(self) -> None:
        families = tuple(map(registry.family, self.families))
        supports = [own.support for own in families if not own.cellwise and not own.has("circular")]
        kinds = [
            own.discrete
            for own in supports
            if isinstance(own, Interval) and not own.atoms and not own.event_shape(9)
        ]
        if len(families) < 2 or len(kinds) < len(families) or len(set(kinds)) > 1:
            raise ValueError(
                f"a Mixture needs two or more families of one number, all with a density or all of counts, not "
                f"{[own.name for own in families]}; for point masses, put Inflated outside"
            )
        object.__setattr__(self, "families", families)
        object.__setattr__(self, "_support", _spanning(cast(list[Interval], supports)))
        self._add_quirks()
        if len(families) > MOST_FUSED:
            self._add_quirks("too wide to trace")

    @property
    def inner(self) -> tuple[Family, ...]:
        return self.families

    @property
    def name(self) -> str:
        return f"Mixture([{', '.join(own.name for own in self.families)}])"

    @property
    def support(self) -> Interval:
        return self._support  # type: ignore[attr-defined]

    @property
    def outputs(self) -> tuple[Output, ...]:
        weights = (Output("weights", "softmax"),) * len(self.families)
        return (*[output for own in self.families for output in own.outputs], *weights)

    @property
    def activation(self) -> str:
        return "; ".join([*(own.activation for own in self.families), "softmax → weights"])

    @property
    def mean_directions(self) -> tuple[()]:
        return ()

    @property
    def _starts(self) -> list[tuple[Family, int]]:
        starts = itertools.accumulate([own.n_outputs for own in self.families], initial=0)
        return list(zip(self.families, starts, strict=False))

    @property
    def log_mean_outputs(self) -> tuple[int, ...]:
        if not all(own.takes_exposure for own in self.families):
            return ()
        return tuple(start + at for own, start in self._starts for at in own.log_mean_outputs)

    @property
    def derivation(self) -> Derivation:
        return Derivation(
            suits=f"targets that come from one of {', '.join(own.name for own in self.families)}",
            distribution="family k is chosen with probability wₖ = weights, and then gives t",
            likelihood="Σₖ wₖ fₖ(t), where fₖ is that family's likelihood, or 0 outside its support",
            loss="−ln Σₖ wₖ fₖ(t)",
            loss_name="mixture density loss",
            constant="No term is dropped.",
        )

    def accepts(self, raw: Columns, target: Columns) -> Value:
        return functools.reduce(operator.or_, [own.accepts(raw, target) for own in self.families])

    def placeholder(self, columns: int) -> float:
        return self.families[0].placeholder(columns)

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        parts = []
        for own, start in self._starts:
            inside = own.accepts(raw, target)
            stand_in = Listed(where(inside, target[0], own.placeholder(1)))
            loss, slopes = own.formula(raw.part(start, own.n_outputs), stand_in)
            parts.append((where(inside, loss, math.inf), slopes))
        return mixed(parts, list(raw)[-len(parts) :], may_be_infinite=True)

    def _split(self, raw: Tensor) -> tuple[list[tuple[Family, Tensor]], Tensor]:
        parts = [(own, raw[..., start : start + own.n_outputs]) for own, start in self._starts]
        return parts, raw[..., -len(parts) :]

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        parts, logits = self._split(raw)
        each = {
            f"{k}.{name}": value
            for k, (own, its) in enumerate(parts)
            for name, value in own.parameters(its).items()
        }
        return {**each, "weights": logits.softmax(-1)}

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        if "weights" not in values or values["weights"].shape[-1:] != (len(self.families),):
            raise ValueError(f"{self.name} needs weights, with {len(self.families)} values on the last axis")
        columns: list[Tensor] = []
        for k, own in enumerate(self.families):
            its = {name.removeprefix(f"{k}."): v for name, v in values.items() if name.startswith(f"{k}.")}
            columns += own._to_raw(its).unbind(-1)
        return torch.stack(torch.broadcast_tensors(*columns, *values["weights"].log().unbind(-1)), -1)

    def law(self, raw: Tensor) -> Law:
        parts, logits = self._split(raw)
        *laws, law = [own.law(its) for own, its in parts]
        for k in reversed(range(len(laws))):
            shares = torch.stack([logits[..., k], logits[..., k + 1 :].logsumexp(-1)], -1).softmax(-1)
            law = BlendLaw(laws[k], law, shares, self.support)
        return law

    def has_unit(self, *units: str) -> bool:
        """It can follow a shift, or a change of scale, only if all of its families can."""
        return all(own.has_unit(*units) for own in self.families)

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        # A combinator inside may have limits or an origin of its own.
        return (
            Units()
            if any(own.inner for own in self.families if own.name not in registry.available())
            else super().natural_units(target, weight)
        )

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        if units == Units():
            return raw
        parts, logits = self._split(raw)
        return torch.cat([*(own.in_units(its, units) for own, its in parts), logits], -1)

    @property
    def predictors(self) -> list[Predictor]:
        each = [
            one._replace(name=f"{k}.{one.name}")
            for k, own in enumerate(self.families)
            for one in own.predictors
        ]
        part = 1 + max(one.part or 0 for one in each)
        return [
            *each,
            *(Predictor(f"weights[{k}]", "softmax", part if k else None) for k in range(len(self.families))),
        ]

    def identified(self, raw: Tensor) -> Tensor:
        parts, logits = self._split(raw)
        return torch.cat([*(own.identified(its) for own, its in parts), logits - logits[0]])

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        """Each family starts on its own slice of the sorted target, in whichever rotation of them fits best."""
        count, (ordered, order) = len(self.families), target.sort()
        weight = weight[order]
        slices = ((weight.cumsum(0) - weight / 2) * count).long()
        starts = []
        for turn in range(count):
            guesses = []
            for k, own in enumerate(self.families):
                inside = cast(Interval, own.support).holds(ordered)
                share = (weight * torch.where(slices == (k + turn) % count, 1.0, 0.02))[inside]
                guesses.append(
                    own.guess(ordered[inside], share / share.sum())
                    if inside.any()
                    else target.new_zeros(own.n_outputs)
                )
            starts.append(torch.cat([*guesses, target.new_zeros(count)]))
        return self._best_of(starts, ordered, weight)


def _spanning(supports: list[Interval]) -> Interval:
    lower, upper = min(own.lower for own in supports), max(own.upper for own in supports)
    if (lower, upper) == (REAL.lower, REAL.upper):
        return REAL
    description = ", or ".join(dict.fromkeys(map(str, supports)))
    reached = tuple(end for own in supports for end in own.reached if end in (lower, upper))
    return Interval(description, lower, upper, supports[0].discrete, supports[0].discrete, reached=reached)
