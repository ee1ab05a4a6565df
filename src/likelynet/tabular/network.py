"""Several small networks, evaluated together as batched matrix products."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from likelynet.tabular.inputs.basis import Basis
from likelynet.tabular.lookup import Lookup

_BLOCK = 64  # rows are padded to this, so that no row's arithmetic depends on its neighbours
_CACHE_ROWS = 512
_FLAG_HEIGHT = 3.0  # a flag has to change the answer as much as the column that it stands for

Layers = list[tuple[Tensor, Tensor]]


class Shape(NamedTuple):
    members: int
    width: int
    depth: int
    inputs: int
    indicators: int
    gates: int
    outputs: int
    monotone: bool = False  # if so, the activation is ELU, which never falls, in place of SiLU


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

    @torch.no_grad()
    def with_flags(self, channels: int, count: int, generator: torch.Generator) -> Ensemble:
        """A copy that takes `count` further channels of 0 or 1, after the `channels` that this one takes."""
        shape, basis = self.shape, self.basis
        wider = Ensemble(shape._replace(inputs=shape.inputs + count, gates=shape.gates + 1))
        added = {
            "basis.channel": channels + torch.arange(count),
            "basis.gate": torch.full((count,), shape.gates),
            "basis.shapes": torch.tensor([[0.0], [_FLAG_HEIGHT], [0.0], [_FLAG_HEIGHT]]).expand(-1, count),
            "basis.offset": basis.offset.new_zeros(count),
            "gates": torch.ones(shape.members, 1),
            "weights.0": 0.1 * torch.randn(shape.members, shape.width, count, generator=generator),
        }
        state = self.state_dict()
        wider.load_state_dict(
            state | {name: torch.cat([state[name], own], -1) for name, own in added.items()}
        )
        return wider

    def layers(self) -> Layers:
        # Gating the weights, not the inputs, spares the backward pass a product as large as the forward one.
        first, *others = self.weights
        gated = first * self.gates.index_select(1, self.basis.gate).unsqueeze(1)
        return list(zip([gated, *others], self.biases, strict=True))

    def forward(
        self,
        channels: Tensor,
        layers: Layers | None = None,
        lookup: Lookup | None = None,
        masks: Tensor | None = None,
    ) -> Tensor:
        """Training, prediction and export all run this.

        `lookup` is a quicker way to the same first layer. Training gives dropout's `masks`, and runs in their type.
        """
        dtype = channels.dtype if masks is None else masks.dtype
        (weight, bias), *later = ((own.to(dtype) for own in layer) for layer in layers or self.layers())
        activation = nn.functional.elu if self.shape.monotone else nn.functional.silu
        # Rows run along the last axis, which makes the first layer one large product and the last a wide one.
        if channels.ndim == 3:
            hidden = torch.baddbmm(bias, weight, self.basis(channels).mT)
        elif lookup is None:
            hidden = torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), self.basis(channels).to(dtype).mT)
        else:
            hidden = lookup(channels).mT
        hidden = hidden if hidden.ndim == 3 else hidden.unflatten(0, bias.shape[:2])
        for layer, (weight, bias) in enumerate(later):
            hidden = activation(hidden, inplace=not hidden.requires_grad)
            hidden = torch.baddbmm(bias, weight, hidden if masks is None else hidden * masks[layer])
        return hidden.float().mT

    def limited(self, outputs: Tensor) -> Tensor:
        """What `forward` gave, as (rows, members, outputs) within the `limits`."""
        return outputs.transpose(0, 1).clamp(*self.limits)

    @functools.cached_property
    def _for_the_cpu(self) -> tuple[Layers, Lookup | None]:
        """For `predict`, which comes only after training."""
        (weight, bias), *_ = layers = self.layers()
        # Interpolation can round the wrong way, and a sum of products with fixed signs cannot.
        looks_up = Lookup.pays_for(self.basis) and not self.shape.monotone
        return layers, Lookup(self.basis, weight.flatten(0, 1), bias) if looks_up else None

    @torch.no_grad()
    def predict(self, channels: Tensor) -> Tensor:
        """Outputs as (rows, members, outputs), on the CPU."""
        rows, device = len(channels), self.gates.device
        result = torch.empty(rows, self.shape.members, self.shape.outputs)
        step, layers, lookup = (
            (_CACHE_ROWS, *self._for_the_cpu) if device.type == "cpu" else (2**16, self.layers(), None)
        )
        for start in range(0, rows, step):
            block = channels[start : start + step].to(device)
            padded = nn.functional.pad(block, (0, 0, 0, -len(block) % _BLOCK))
            result[start : start + step] = self.limited(self.forward(padded, layers, lookup))[: len(block)]
        return result

    def _asdict(self) -> dict[str, Any]:
        """Its fields in a model file."""
        return {
            "shape": self.shape,
            "tensors": {name: own.cpu().numpy() for name, own in self.state_dict().items()},
        }

    @staticmethod
    def restored(shape: Shape, tensors: dict[str, np.ndarray]) -> Ensemble:
        """Nothing is allocated from the stated shape: the tensors must match it, and take its place."""
        if not 0 < shape.depth < len(tensors):
            raise ValueError(f"a depth of {shape.depth}")
        with torch.device("meta"):
            network = Ensemble(shape)
        for name, own in network.state_dict().items():
            if torch.from_numpy(tensors[name]).dtype != own.dtype or not np.isfinite(tensors[name]).all():
                raise ValueError(f"the values of {name}")
        network.load_state_dict({name: torch.from_numpy(own) for name, own in tensors.items()}, assign=True)
        return network.requires_grad_(False)
