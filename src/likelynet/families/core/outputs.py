"""Raw outputs, and the activations that turn them into parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from likelynet.families.core.units import Units


@dataclass(frozen=True)
class Activation:
    name: str
    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]


def _softplus(raw: Tensor) -> Tensor:
    # The default threshold of 20 is an error of 2e-9 in double precision. A strided column is not vectorised.
    return torch.nn.functional.softplus(raw.contiguous(), threshold=40)


def _inverse_softplus(value: Tensor) -> Tensor:
    return value + torch.log(-torch.expm1(-value))


ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("identity", lambda raw: raw, lambda value: value),
        Activation("exp", torch.exp, torch.log),
        Activation("sigmoid", torch.sigmoid, torch.logit),
        Activation("softmax", lambda raw: raw.softmax(-1), torch.log),
        Activation("softplus", _softplus, _inverse_softplus),
        Activation(
            "1 + softplus", lambda raw: 1 + _softplus(raw), lambda value: _inverse_softplus(value - 1)
        ),
        Activation(
            "2 + softplus", lambda raw: 2 + _softplus(raw), lambda value: _inverse_softplus(value - 2)
        ),
        Activation("1 + sigmoid", lambda raw: 1 + raw.sigmoid(), lambda value: (value - 1).logit()),
    )
}


@dataclass(frozen=True)
class Output:
    """A parameter, the name of its activation, and how it follows a change of the target's units."""

    name: str
    activation: str
    unit: Literal["location", "scale", "log scale"] | None = None

    def activate(self, raw: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation].forward(raw)

    def to_raw(self, value: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation].inverse(value)

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        shift, scale = raw.new_tensor(units.shift), raw.new_tensor(units.scale)
        if self.unit is None:
            return raw
        if self.unit == "location":
            return shift + scale * raw
        if self.unit == "log scale" or self.activation == "exp":
            return raw + scale.log()
        return self.to_raw(scale * self.activate(raw))
