"""Several small networks, evaluated together as batched matrix products."""

import functools
import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from likelynet.tabular.inputs.basis import Basis
from likelynet.tabular.lookup import Lookup

_BLOCK = 64  # rows are padded to this, so that no row's arithmetic depends on its neighbours
_CACHE_ROWS = 1024


class Shape(NamedTuple):
    members: int
    width: int
    depth: int
    inputs: int
    indicators: int
    gates: int
    outputs: int


class Ensemble(nn.Module):
    """Channels (rows, channels), or (members, rows, channels), to outputs (members, rows, outputs)."""

    limits: Tensor  # the lowest and highest outputs that `predict` gives

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.basis = Basis(shape.inputs, shape.indicators)
        sizes = list(itertools.pairwise([shape.inputs, *[shape.width] * shape.depth, shape.outputs]))
        self.register_buffer("limits", torch.zeros(2, shape.outputs))
        self.gates = nn.Parameter(torch.ones(shape.members, shape.gates))
        self.weights = nn.ParameterList(torch.zeros(shape.members, after, before) for before, after in sizes)
        self.biases = nn.ParameterList(torch.zeros(shape.members, size, 1) for _, size in sizes)

    @torch.no_grad()
    def initialize(self, basis: Basis, gates: Tensor, generator: torch.Generator) -> None:
        """Random hidden layers and an output of 0."""
        self.basis.load_state_dict(basis.state_dict())
        self.gates.copy_(gates)
        for layer in range(self.shape.depth):
            deviation = self.shape.width**-0.5 if layer else 0.5 * max(self.shape.gates, 1) ** -0.5
            self.weights[layer].normal_(0, deviation, generator=generator)
            self.biases[layer].normal_(0, 0.3 if layer else 0.15, generator=generator)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        # Gating the weights, not the inputs, spares the backward pass a product as large as the forward one.
        first, *others = self.weights
        gated = first * self.gates.index_select(1, self.basis.gate).unsqueeze(1)
        return list(zip([gated, *others], self.biases, strict=True))

    def forward(self, channels: Tensor, layers: list[tuple[Tensor, Tensor]] | None = None) -> Tensor:
        # Rows run along the last axis, which makes the first layer one large product and the last a wide one.
        inputs, ((weight, bias), *later) = self.basis(channels).mT, layers or self.layers()
        if inputs.ndim == 2:
            hidden = torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), inputs).unflatten(
                0, bias.shape[:2]
            )
        else:
            hidden = torch.baddbmm(bias, weight, inputs)
        return _later_layers(hidden, later)

    @functools.cached_property
    def _lookup(self) -> Lookup | None:
        """For `predict`, which comes only after training."""
        weight, bias = self.layers()[0]
        return Lookup(self.basis, weight.flatten(0, 1), bias) if Lookup.pays_for(self.basis) else None

    @torch.no_grad()
    def predict(self, channels: Tensor) -> Tensor:
        """Outputs as (rows, members, outputs), on the CPU."""
        rows, layers, device = len(channels), self.layers(), self.gates.device
        result = torch.empty(rows, self.shape.members, self.shape.outputs)
        step = _CACHE_ROWS if device.type == "cpu" else 2**16
        for start in range(0, rows, step):
            block = channels[start : start + step].to(device)
            padded = nn.functional.pad(block, (0, 0, 0, -len(block) % _BLOCK))
            if device.type == "cpu" and self._lookup is not None:
                hidden = nn.functional.silu(self._lookup(padded), inplace=True).unflatten(
                    1, (self.shape.members, -1)
                )
                outputs = _later_layers(
                    torch.baddbmm(layers[1][1], layers[1][0], hidden.permute(1, 2, 0)), layers[2:]
                )
            else:
                outputs = self(padded, layers)
            result[start : start + step] = outputs[:, : len(block)].transpose(0, 1)
        return result.clamp_(*self.limits.cpu())


def _later_layers(hidden: Tensor, layers: list[tuple[Tensor, Tensor]]) -> Tensor:
    for weight, bias in layers:
        hidden = torch.baddbmm(bias, weight, nn.functional.silu(hidden, inplace=not hidden.requires_grad))
    return hidden.mT
