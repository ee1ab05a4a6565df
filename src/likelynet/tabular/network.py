"""Several small networks, evaluated together as batched matrix products."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from likelynet.tabular.inputs.basis import Basis

_BLOCK = 64  # rows are padded to this, so that no row's arithmetic depends on its neighbours
_CACHE_ROWS = 512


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

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.basis = Basis(shape.inputs, shape.indicators)
        sizes = list(itertools.pairwise([shape.inputs, *[shape.width] * shape.depth, shape.outputs]))
        self.gates = nn.Parameter(torch.ones(shape.members, shape.gates))
        self.weights = nn.ParameterList(torch.zeros(shape.members, *size) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(shape.members, 1, size) for _, size in sizes)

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
        gated = first * self.gates.index_select(1, self.basis.gate).unsqueeze(-1)
        return list(zip([gated, *others], self.biases, strict=True))

    def forward(self, channels: Tensor, layers: list[tuple[Tensor, Tensor]] | None = None) -> Tensor:
        hidden = self.basis(channels).expand(self.shape.members, -1, -1)
        for depth, (weight, bias) in enumerate(layers or self.layers()):
            if depth:
                hidden = nn.functional.silu(hidden, inplace=not hidden.requires_grad)
            hidden = torch.baddbmm(bias, hidden, weight)
        return hidden

    @torch.no_grad()
    def predict(self, channels: Tensor) -> Tensor:
        """Outputs as (rows, members, outputs), on the CPU."""
        rows, layers, device = len(channels), self.layers(), self.gates.device
        result = torch.empty(rows, self.shape.members, self.shape.outputs)
        step = _CACHE_ROWS if device.type == "cpu" else 2**16
        for start in range(0, rows, step):
            block = channels[start : start + step].to(device)
            padded = nn.functional.pad(block, (0, 0, 0, -len(block) % _BLOCK))
            result[start : start + step] = self(padded, layers)[:, : len(block)].transpose(0, 1)
        return result
