"""A fitted ensemble of networks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Features
from likelynet.families.core.units import Units
from likelynet.models.fitted import Fitted
from likelynet.models.settings import plain_torch
from likelynet.tabular.inputs.encoder import Encoder
from likelynet.tabular.network import Ensemble


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedNetwork(Fitted):
    encoder: Encoder
    network: Ensemble  # its outputs are the raw outputs for the standardised target
    units: Units
    leaderboard: list[Any]
    history: dict[str, list[float]]
    held_out: dict[str, Any]
    cell: float = 0.0  # the width over which a rounded target was spread in training

    @property
    def members(self) -> int:
        return self.network.shape.members

    def in_units(self, outputs: Tensor) -> Tensor:
        return self.family.in_units(outputs.double(), self.units)

    def raw(self, features: Features) -> Tensor:
        return self.in_units(self.network.predict(self.encoder.channels(features)))

    def mean(self, features: Features) -> np.ndarray:
        if not self.family.is_symmetric:
            return super().mean(features)
        # Activating the other outputs would take a quarter of the time.
        with plain_torch():
            centres = self.network.predict(self.encoder.channels(features))[..., 0].double()
            return self.family.outputs[0].in_units(centres.mean(-1), self.units).numpy()

    def check_consistency(self) -> None:
        if self.network.shape.outputs != self.family.n_outputs or not self.encoder.suits(self.schema):
            raise ValueError("the features, the network and the family do not match")
        self.in_units(self.network.predict(torch.zeros(1, self.encoder.n_channels)))
