"""A fitted ensemble of networks."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Features
from likelynet.families import Family
from likelynet.families.core.units import Units
from likelynet.kernels import can_inspect
from likelynet.models.fitted import Fitted
from likelynet.models.settings import plain_torch
from likelynet.tabular.adjustments.balance import Balance
from likelynet.tabular.adjustments.extrapolation import Extrapolation
from likelynet.tabular.adjustments.fallback import Fallback
from likelynet.tabular.inputs.encoder import Encoder, in_pieces
from likelynet.tabular.network import Ensemble


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedNetwork(Fitted):
    encoder: Encoder
    network: Ensemble  # its outputs are the raw outputs for the standardised target
    units: Units
    fallback: Fallback | None = None
    extrapolation: Extrapolation | None = None
    balances: tuple[Balance, ...] = ()
    leaderboard: list[Any] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    held_out: dict[str, Any] = dataclasses.field(default_factory=dict)
    cell: float = 0.0  # the width over which a rounded target was spread in training

    @property
    def members(self) -> int:
        return self.network.shape.members

    @property
    def networks(self) -> list[Ensemble]:
        return [self.network] if self.fallback is None else [self.network, self.fallback.network]

    @functools.cached_property
    def standard(self) -> Family:
        return self.family.standardised(self.units)

    def outputs_for(
        self, numbers: Tensor, codes: Tensor, run: Callable[[Ensemble, Tensor], Tensor] = Ensemble.predict
    ) -> Tensor:
        """From features to the standardised family's raw outputs, (rows, members, n_outputs). Export traces this."""
        channels, fallback, beyond = self.encoder(numbers, codes), self.fallback, self.extrapolation
        channels = channels if beyond is None else beyond.inside(channels)
        raw = run(self.network, channels)
        if fallback is not None:
            flags = fallback.unknowns.flags(numbers, codes)
            raw = _where(
                flags,
                raw,
                lambda *own: run(fallback.network, fallback.unknowns.hidden(*own)),
                channels,
                flags,
            )
        if beyond is not None:
            distances = beyond.distances(numbers) if self.schema.numeric else channels[:, :0].double()
            change = functools.partial(beyond, self.standard)
            raw = (
                change(raw, distances) if beyond.few_rows else _where(distances, raw, change, raw, distances)
            )
        for balance in self.balances:
            raw = balance(raw)
        return raw

    def outputs(self, features: Features) -> Tensor:
        return in_pieces(self.outputs_for, features, (self.members, self.family.n_outputs))

    def in_units(self, outputs: Tensor) -> Tensor:
        return self.family.in_units(outputs.double(), self.units)

    def raw(self, features: Features) -> Tensor:
        return self.in_units(self.outputs(features))

    def mean(self, features: Features) -> np.ndarray:
        if not self.family.is_symmetric:
            return super().mean(features)
        # Activating the other outputs would take a quarter of the time.
        with plain_torch():
            centres = self.outputs(features)[..., 0].double()
            return self.family.outputs[0].in_units(centres.mean(-1), self.units).numpy()

    def check_consistency(self) -> None:
        if self.network.shape.outputs != self.family.n_outputs or not self.encoder.suits(self.schema):
            raise ValueError("the features, the network and the family do not match")
        numbers = torch.tensor([[torch.nan], [1e300]], dtype=torch.float64).expand(
            -1, len(self.schema.numeric)
        )
        self.in_units(self.outputs_for(numbers, torch.zeros(2, len(self.schema.labelled), dtype=torch.int64)))


def _where(marks: Tensor, raw: Tensor, compute: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`raw`, but what `compute` gives for the rows that have a mark above 0. A trace has to compute all rows."""
    if not marks.shape[1]:
        return raw
    if not can_inspect(marks):
        return torch.where(marks.sum(1).reshape(-1, 1, 1) > 0, compute(*inputs), raw)
    if marks.any():
        rows = marks.any(1)
        raw[rows] = compute(*(own[rows] for own in inputs))
    return raw
