"""A trained first layer as tables to interpolate in.

What a channel adds to that layer is piecewise linear in the channel. So two rows of a table do the work of all of
its ramps or indicators, at a fraction of the arithmetic.
"""

import torch
from torch import Tensor

from likelynet.tabular.inputs.basis import Basis

_FEW_KNOTS = 32  # up to this many, comparing a value with all of them is quicker than a search
_INPUTS_PER_CHANNEL = 5  # below this, one matrix product is quicker


class Lookup:
    def __init__(self, basis: Basis, weight: Tensor, bias: Tensor) -> None:
        """`weight` is (hidden units, inputs)."""
        origin, slope, floor, ceiling = basis.shapes.double()
        bends = torch.stack(
            [origin, origin + floor / slope, origin + ceiling / slope, origin - floor / slope * (slope < 0)]
        )
        self.channels = basis.channel.unique()
        knots = [bends[:, basis.channel == channel].float().unique() for channel in self.channels]
        self.knots = torch.nn.utils.rnn.pad_sequence(knots, batch_first=True, padding_value=torch.inf)
        self.first, self.last = self.knots[:, :1], torch.stack([own[-1:] for own in knots])
        self.final_span = torch.tensor([[len(own) - 2] for own in knots])
        self.starts = torch.arange(len(knots)).unsqueeze(-1) * self.knots.shape[1]
        tables = []
        for channel, points in zip(self.channels, self.knots.minimum(self.last), strict=True):
            inputs, own = (
                basis(points.unsqueeze(-1).expand(-1, int(self.channels[-1]) + 1)),
                basis.channel == channel,
            )
            tables.append(inputs[:, own].double() @ weight[:, own].T.double())
        tables[0] += bias.flatten()
        self.table = torch.cat(tables).float()

    @staticmethod
    def pays_for(basis: Basis) -> bool:
        return basis.channel.is_cpu and basis.size >= _INPUTS_PER_CHANNEL * len(basis.channel.unique()) > 0

    def _knots_reached(self, values: Tensor) -> Tensor:
        if self.knots.shape[1] > _FEW_KNOTS:
            return torch.searchsorted(self.knots, values, right=True)
        reached = values.new_empty(*self.knots.shape, values.shape[1])  # as numbers, which add up quickest
        return torch.ge(values.unsqueeze(1), self.knots.unsqueeze(2), out=reached).sum(1).long()

    def __call__(self, channels: Tensor) -> Tensor:
        """(rows, hidden units)"""
        values = channels.T[self.channels].clamp(self.first, self.last)
        span = (self._knots_reached(values) - 1).minimum(self.final_span)
        low, high = self.knots.gather(1, span), self.knots.gather(1, span + 1)
        share, index = (values - low) / (high - low), span + self.starts
        rows, shares = (
            torch.cat([index, index + 1]).T.contiguous(),
            torch.cat([1 - share, share]).T.contiguous(),
        )
        return torch.nn.functional.embedding_bag(rows, self.table, mode="sum", per_sample_weights=shares)
