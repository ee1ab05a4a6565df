"""A family from nothing but its parameters' activations, its support and a log-density."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import ACTIVATIONS, Output
from likelynet.families.core.supports import Interval
from likelynet.families.laws import Law
from likelynet.families.laws.tabulated import SummedLaw, TabulatedLaw
from likelynet.numerics.columns import Columns, Value


@dataclass(frozen=True, init=False)
class Custom(Family):
    """Your own family of one number per row. Autograd gives its gradient, and quadrature its distribution.

    Args:
        name: What messages and model files call it.
        activations: For each parameter in order, "identity", "exp", "softplus" or "sigmoid".
        log_density: A PyTorch function of the target and the parameters, by name. It must be normalised.
        support: The lower and upper bound of the target, which are not themselves included.
        discrete: Whether the target is a whole number. The bounds are then included.
    """

    name: str = ""
    outputs: tuple[Output, ...] = ()
    support: Interval = Interval("")  # noqa: RUF009
    log_density: Callable[..., Tensor] = torch.zeros_like

    fused = False
    portable = False
    has_slow_tails = True

    def __init__(
        self,
        name: str,
        activations: Mapping[str, str],
        log_density: Callable[..., Tensor],
        support: tuple[float, float] = (-math.inf, math.inf),
        *,
        discrete: bool = False,
    ) -> None:
        known = [activation for activation in ACTIVATIONS if activation != "softmax"]
        if not activations or not set(activations.values()) <= set(known):
            raise ValueError(f"activations must map each parameter to one of {known}; got {activations!r}")
        lower, upper = map(float, support)
        if not lower < upper or (discrete and not lower.is_integer()):
            raise ValueError(
                f"support must be (lower, upper), from a whole number if discrete; got {support!r}"
            )
        words = f"whole numbers from {lower:g} to" if discrete else f"numbers strictly between {lower:g} and"
        vars(self).update(
            name=name,
            outputs=tuple(Output(*pair) for pair in activations.items()),
            support=Interval(f"{words} {upper:g}", lower, upper, closed=discrete, discrete=discrete),
            log_density=log_density,
        )

    @property
    def derivation(self) -> Derivation:
        return Derivation(
            suits=str(self.support),
            distribution=f"t ~ {self.name}({', '.join(output.name for output in self.outputs)})",
            likelihood="exp(log_density(t))",
            loss="−log_density(t)",
            loss_name=f"{self.name} loss",
            constant="No term is dropped.",
        )

    def log_density_at(self, raw: Tensor, target: Tensor) -> Tensor:
        return self.log_density(target, **self.parameters(raw))

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        return -self.log_density_at(raw.cells, target[0].squeeze(-1)).unsqueeze(-1), ()

    def law(self, raw: Tensor) -> Law:
        if self.support.discrete:
            return SummedLaw(raw, self.log_density_at, self.support)
        return TabulatedLaw.of(raw, self.log_density_at, self.support)

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        # Each parameter tries 0 and the target's centre and spread, and keeps whichever fits best.
        mean = weight @ target
        sizes = torch.stack([mean, (weight @ (target - mean).square()).sqrt()])
        raw = target.new_zeros(self.n_outputs)
        for k, output in [*enumerate(self.outputs)] * 2:
            trials = raw.repeat(3, 1)
            trials[1:, k] = output.to_raw(sizes)
            fits = torch.stack(
                [weight @ self.log_density_at(trial.expand(len(target), -1), target) for trial in trials]
            )
            raw = trials[fits.nan_to_num(-math.inf, -math.inf).argmax()]
        return raw
