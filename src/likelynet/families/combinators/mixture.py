"""Mixtures of one base family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from likelynet.families.combinators.blend import MOST_FUSED, Blend, mixed
from likelynet.families.combinators.wrapper import Wrapper
from likelynet.families.core.family import Derivation
from likelynet.families.core.fittable import Directions, Predictor
from likelynet.families.core.outputs import Output
from likelynet.families.core.supports import Interval
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.numerics.columns import Columns, Value

_FAR = 4.0  # robust deviations from the median


@dataclass(frozen=True)
class Mixture(Wrapper):
    """A weighted mixture of `components` distributions of the family `base`, for targets with several peaks.

    The raw outputs are those of each component in turn, then one for each weight, through softmax. The
    parameters are the base's and `weights`, with the components on their last axis. A list of
    families, as in `Mixture(["normal", "gamma"])`, gives a `Blend` of them.
    """

    components: int = 2

    def __new__(cls, base: Any = None, components: int | None = None) -> Any:
        if not isinstance(base, list | tuple):
            return object.__new__(cls)
        if components not in (None, len(base)):
            raise ValueError(f"components={components!r}, but {len(base)} families are listed; leave it out")
        return Blend(base)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.components, int) or self.components < 1:
            raise ValueError(f"components must be a whole number from 1 up, not {self.components!r}")
        if self.components > MOST_FUSED:
            self._add_quirks("too wide to trace")

    @property
    def name(self) -> str:
        return f"Mixture({self.base.name}, {self.components})"

    @property
    def support(self) -> Interval:
        return self.base_support

    @property
    def outputs(self) -> tuple[Output, ...]:
        return (*self.base.outputs * self.components, *(Output("weights", "softmax"),) * self.components)

    @property
    def activation(self) -> str:
        return f"{self.components} × ({self.base.activation}), softmax → weights"

    @property
    def log_mean_outputs(self) -> tuple[int, ...]:
        width = self.base.n_outputs
        return tuple(k * width + at for k in range(self.components) for at in self.base.log_mean_outputs)

    @property
    def mean_directions(self) -> Directions:
        each = self.base.mean_directions
        return each and (*each * self.components, *(None,) * self.components)

    @property
    def derivation(self) -> Derivation:
        base = self.base.derivation
        return Derivation(
            suits=f"targets with up to {self.components} peaks, each like {self.base.name}",
            distribution=f"component k is chosen with probability wₖ = weights, and then {base.distribution}",
            likelihood=f"Σₖ wₖ fₖ(t), where fₖ(t) = {base.likelihood}",
            loss="−ln Σₖ wₖ fₖ(t)",
            loss_name="mixture density loss",
            constant=base.constant,
        )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        width = self.base.n_outputs
        parts = [self.base.formula(raw.part(k * width, width), target) for k in range(self.components)]
        return mixed(parts, list(raw)[-self.components :], self.has("moving bounds"))

    def _split(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        return raw[..., : -self.components].unflatten(-1, (self.components, -1)), raw[..., -self.components :]

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        components, logits = self._split(raw)
        return {**self.base.parameters(components), "weights": logits.softmax(-1)}

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        if "weights" not in values or values["weights"].shape[-1:] != (self.components,):
            raise ValueError(f"{self.name} needs weights, with {self.components} values on the last axis")
        components = self.base._to_raw({name: value for name, value in values.items() if name != "weights"})
        *columns, logits = torch.broadcast_tensors(*components.unbind(-1), values["weights"].log())
        return torch.cat([torch.stack(columns, -1).flatten(-2), logits], -1)

    def law(self, raw: Tensor) -> Law:
        components, logits = self._split(raw)
        return self.base.law(components).mixed(raw.ndim - 1, logits.softmax(-1))

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        components, logits = self._split(raw)
        return torch.cat([self.base.in_units(components, units).flatten(-2), logits], -1)

    def highest_outputs(self, target: Tensor, weight: Tensor, *, guarded: bool = False) -> Tensor:
        each = self.base.highest_outputs(target, weight, guarded=True).repeat(self.components)
        return torch.nn.functional.pad(each, (0, self.components), value=torch.inf)

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        width = self.base.n_outputs
        parts = [
            self.base.widened(raw[..., k * width : (k + 1) * width], variance) for k in range(self.components)
        ]
        return torch.cat([*parts, raw[..., -self.components :]], -1)

    @property
    def base_copies(self) -> int:
        return self.components

    @property
    def predictors(self) -> list[Predictor]:
        predictors = super().predictors
        predictors[-self.components] = predictors[-self.components]._replace(part=None)
        return predictors

    def identified(self, raw: Tensor) -> Tensor:
        logits = raw[-self.components :]
        return torch.cat([super().identified(raw)[: -self.components], logits - logits[0]])

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        """Each component starts on a slice of the sorted target: an equal share, or a far tail of its own."""
        ordered, order = target.sort()
        weight, count = weight[order], self.components
        place = weight.cumsum(0) - weight / 2
        starts = [self._on_slices(ordered, weight, (place * count).long(), 0.02)]
        middle, spread = Units.of(target, weight[order.argsort()], shifted=True)
        distance = (ordered - middle) / spread  # type: ignore[operator]
        for is_far in (distance < -_FAR, distance > _FAR, distance.abs() > _FAR) if count > 1 else ():
            if is_far.any():
                slices = torch.where(is_far, count - 1, (place * (count - 1)).long())
                starts.append(self._on_slices(ordered, weight, slices, 1e-3 * weight[is_far].sum().item()))
        return self._best_of(starts, ordered, weight)

    def _on_slices(self, target: Tensor, weight: Tensor, slices: Tensor, rest: float) -> Tensor:
        """The other rows count a little too, which keeps each component wide."""
        shares = [weight * torch.where(slices == k, 1.0, rest) for k in range(self.components)]
        guesses = [self.base.guess(target, share / share.sum()) for share in shares]
        return torch.cat([*guesses, torch.stack(shares).sum(1).log()])
