"""Expand channels into the first layer's inputs: straight lines, ramps between quantiles, and indicators."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from likelynet.numerics.samples import evenly, weighted_quantiles
from likelynet.tabular.fitting.rows import Rows
from likelynet.tabular.inputs.encoder import QUANTILE_ROWS, Encoder

_MOST_RAMPS = 256  # over all channels; the first layer's cost follows it
_ROWS_TO_SORT_BY = 256
_DETAIL_ROWS, _MOST_DETAILED, _FINEST, _ROWS_A_RAMP = 5000, 32, 128, 5
# Finer ramps must explain this much more of the target, by this many standard errors.
_DETAIL_SHARE, _DETAIL_ERRORS = 0.04, 6.0
_MONTHS = 12
_CONTRAST_GATE = 0.5  # most contrasts are of no use, and a gate that is needed soon opens
_RAMP_GATE = 0.3  # ramps start quieter than lines, as they fit noise more easily


class _Input(NamedTuple):
    """height × clip((channel − origin) × slope, floor, ceiling), less its mean."""

    channel: int
    origin: float
    slope: float
    floor: float
    ceiling: float
    height: float
    gate: int


class Basis(nn.Module):
    """Ramps let a network follow a jump as a tree does (Gorishniy, Rubachev and Babenko, 2022).

    The inputs of one channel share a gate, its ramps another, which the network learns.
    """

    channel: Tensor
    gate: Tensor
    shapes: Tensor  # origin, slope, floor and ceiling
    offset: Tensor

    def __init__(self, size: int, indicators: int) -> None:
        super().__init__()
        self.size, self.indicators = size, indicators
        for name in ("channel", "gate"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.int64))
        self.register_buffer("shapes", torch.zeros(4, size))
        self.register_buffer("offset", torch.zeros(size))

    def forward(self, channels: Tensor) -> Tensor:
        origin, slope, floor, ceiling = self.shapes
        inputs = channels.gather(-1, self.channel.expand(*channels.shape[:-1], -1)).sub_(origin)
        if self.indicators:
            inputs[..., : self.indicators].abs_()
        return inputs.mul_(slope).clamp_(floor, ceiling).add_(self.offset)


def _ramps_needed(values: np.ndarray, target: np.ndarray, usual: int) -> int:
    """More than usual, if the target swings with this channel faster than the usual ramps can follow."""
    order = np.argsort(values, kind="stable")
    values, target, best, count = values[order], target[order], usual, usual
    first_of_value = np.searchsorted(values, values)

    def binned(count: int) -> np.ndarray:
        return np.unique(first_of_value * count // len(values), return_inverse=True)[1]

    def averages(bins: np.ndarray, of: np.ndarray) -> np.ndarray:
        return np.bincount(bins, of) / np.bincount(bins)

    while (count := 2 * count) <= min(_FINEST, len(values) / _ROWS_A_RAMP):
        coarse, fine = binned(best), binned(count)
        left = target - np.interp(values, averages(coarse, values), averages(coarse, target))
        left -= averages(coarse, left)[coarse]
        explained, added = np.sum(averages(fine, left)[fine] ** 2), fine[-1] - coarse[-1]
        noise = (left @ left - explained) / (len(values) - fine[-1])
        excess = explained - added * noise
        if excess > max(
            _DETAIL_ERRORS * noise * (2 * added) ** 0.5, _DETAIL_SHARE * len(target) * target.var()
        ):
            best = count
    return best


def _edges(values: np.ndarray, weight: np.ndarray, ramps: int) -> np.ndarray:
    """Quantiles, in which no single value takes up several ramps. Most rows may be 0, and the others still matter."""
    distinct, index = np.unique(values, return_inverse=True)
    shares = np.bincount(index, weight)
    for _ in range(4):
        shares = shares.clip(max=2 * shares.sum() / ramps)
    return np.unique(weighted_quantiles(distinct, np.linspace(0, 1, ramps + 1), shares))


def fit_basis(encoder: Encoder, training: Rows) -> tuple[Basis, Tensor]:
    """The basis, and the value at which each gate starts."""
    channels, weight = training.channels.numpy(), training.weight.double().numpy()
    varying = np.flatnonzero(channels.min(0) < channels.max(0)).tolist()
    sample = evenly(np.arange(len(channels)), QUANTILE_ROWS)
    rows, weight = channels[sample], weight[sample]
    # In an order that their contents decide, so that reordering or renaming columns changes nothing.
    varying = [varying[k] for k in np.lexsort(rows[:_ROWS_TO_SORT_BY, varying])]
    inputs: list[_Input] = []
    levels_of = dict(zip(encoder.level_channels, encoder.levels, strict=True))
    gates: list[float] = []
    for channel in varying:
        if (levels := levels_of.get(channel)) and levels.indicators:
            inputs += [_Input(channel, code, -1, -1, 0, 1, len(gates)) for code in range(levels.indicators)]
            gates.append(1.0)
    indicators = len(inputs)
    numeric = [channel for channel in varying if channel not in encoder.level_channels]
    distinct = evenly(np.unique(training.group.numpy(), return_index=True)[1], _DETAIL_ROWS)
    ranks = stats.rankdata(training.target[distinct, 0].nan_to_num().numpy())
    usual = int(min(np.clip(0.9 * len(channels) ** (1 / 3), 4, 16), _MOST_RAMPS / max(len(numeric), 1)))
    for channel in numeric:
        values = rows[:, channel].astype(float)
        ramps = (
            _ramps_needed(channels[distinct, channel], ranks, usual)
            if len(numeric) <= _MOST_DETAILED
            else usual
        )
        ramps = max(ramps, _MONTHS) if channel in encoder.season_channels and usual > 2 else ramps
        mean = np.average(values, weights=weight)
        # The floor keeps a rare flag from becoming a huge input.
        deviation = max(
            np.average((values - mean) ** 2, weights=weight) ** 0.5, 0.25 * min(np.ptp(values), 1) or 1
        )
        inputs.append(_Input(channel, mean, 1 / deviation, -30, 30, 1, len(gates)))
        start = _CONTRAST_GATE if channel in encoder.contrast_channels else 1.0
        gates.append(start)
        edges = _edges(values, weight, ramps) if ramps > 2 else values[:0]
        if len(edges) > 2:
            height = 2 / (len(edges) - 1) ** 0.5
            inputs += [
                _Input(channel, a, 1 / max(b - a, 1e-20), 0, 1, height, len(gates))
                for a, b in itertools.pairwise(edges)
            ]
            # A date's days come just before its season, and must not learn the season in its place.
            is_days = channel + 1 in encoder.season_channels
            is_needed = (ramps > usual and not is_days) or channel in encoder.season_channels
            gates.append(1.0 if is_needed else start * _RAMP_GATE)
    basis = Basis(len(inputs), indicators)
    if inputs:
        channel, origin, slope, floor, ceiling, height, gate = torch.tensor(inputs, dtype=torch.float64).T
        basis.channel, basis.gate = channel.long(), gate.long()
        basis.shapes = torch.stack([origin, slope * height, floor * height, ceiling * height]).float()
        few = evenly(np.arange(len(rows)), 2**22 // len(inputs) + 256)
        shares = torch.from_numpy(weight[few] / weight[few].sum())
        basis.offset = -(shares @ basis(torch.from_numpy(rows[few])).double()).float()
    return basis, torch.tensor(gates)
