"""Judge an ensemble on rows that some of its members have not seen, and correct its outputs there.

Neighbouring members share a block of held-out rows, so each such row is scored by a mixture of two. That
rewards members for disagreeing usefully, as the whole ensemble will be, where scoring each alone would not.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.rows import Rows
from likelynet.tabular.network import Ensemble

_MOST_ROWS = 24_000
_MOST_CELLS = 2_000_000
_PRIOR_ROWS = 8.0  # how firmly a correction is held at none, in rows
_FEW_OUTPUTS = 24


class Correction(NamedTuple):
    """outputs × slope + offset"""

    slope: Tensor
    offset: Tensor

    def apply(self, outputs: Tensor) -> Tensor:
        return torch.addcmul(self.offset, outputs, self.slope)


class Verdict(NamedTuple):
    loss: float  # before the correction
    corrected: float
    penalised: float  # what checkpoints are compared on
    correction: Correction
    point: np.ndarray


class Holdout:
    def __init__(self, rows: Rows, members: int, outputs: int, *, unseen_by_all: bool, seed: int) -> None:
        """If `unseen_by_all`, every member judges every row; otherwise block k is judged by members k and k − 1."""
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(rows.size, generator=generator)
        self.judges = members if unseen_by_all else 2
        block = torch.arange(rows.size) % members if unseen_by_all else rows.block[order]
        most = max(min(_MOST_ROWS, _MOST_CELLS // (outputs * self.judges)) // members, 64)
        picks = [order[block == k][:most] for k in range(members)]
        index = torch.nn.utils.rnn.pad_sequence(picks, batch_first=True, padding_value=-1)
        self.channels, self.real = rows.channels[index], (index >= 0).flatten()
        self.rows = rows.take(index.flatten()[self.real])
        self.shares = self.rows.weight.double() / self.rows.weight.sum()
        self.noise = torch.rand(self.rows.target.shape, generator=generator, dtype=torch.float64) - 0.5

    @torch.no_grad()
    def outputs(self, network: Ensemble) -> Tensor:
        """(judges, rows, outputs), on the CPU."""
        self.channels = self.channels.to(network.gates.device)
        layers, step = network.layers(), 256 if self.channels.is_cpu else 8192
        judged = [
            torch.cat([network(part, layers) for part in self.channels.roll(-k, 0).split(step, 1)], 1).roll(k, 0)
            for k in range(self.judges)
        ]
        return torch.stack(judged).flatten(1, 2).cpu()[:, self.real]

    def judge(self, objective: Objective, outputs: Tensor, start: np.ndarray | None, effort: int) -> Verdict:
        """Fit a shift and a stretch for each output.

        Without them, training would have to stop when the predicted spread starts to overfit, though the
        centre is often still improving. For classes, this is temperature scaling.
        """
        target = objective.target(self.rows.target, self.noise).expand(len(outputs), -1, -1).contiguous()
        centre, width = outputs.mean((0, 1)), outputs.shape[-1]
        centred, shares = outputs - centre, self.shares.float()
        prior = _PRIOR_ROWS * self.shares.square().sum().item()
        pace = 1 / objective.gain.clamp(max=1)
        many = width > _FEW_OUTPUTS  # then one stretch for all, and no shift

        def correction(point: np.ndarray) -> Correction:
            values = torch.from_numpy(point).float()
            stretch, shift = (values.expand(width), 0.0) if many else values.view(2, width)
            return Correction(1 + stretch, shift * pace - stretch * centre)

        def penalised(point: np.ndarray) -> tuple[float, np.ndarray]:
            losses, gradient = objective.losses(correction(point).apply(outputs), target, self.rows.exposure, None)
            mixed = (-losses).logsumexp(0)
            loss = math.log(len(outputs)) - (self.shares @ mixed.double()).item()
            gradient = gradient.mul_((-losses - mixed).exp_().mul_(shares).unsqueeze(-1)).nan_to_num_(0, 0, 0)
            by_stretch = (gradient * centred).sum((0, 1))
            slopes = by_stretch.sum(0, keepdim=True) if many else torch.cat([by_stretch, gradient.sum((0, 1)) * pace])
            if not math.isfinite(loss):
                return 1e30, point
            return loss + prior * point @ point, slopes.double().numpy() + 2 * prior * point

        none = np.zeros(1 if many else 2 * width)
        plain = penalised(none)[0]
        bounds = [(-0.9, 0.5)] if many else [(-0.9, 0.5)] * width + [(-3, 3)] * width
        options = {"maxfun": effort, "maxls": 6, "gtol": 1e-3}
        found = minimize(penalised, none if start is None else start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        value, point = (found.fun, found.x) if found.fun < plain else (plain, none)
        return Verdict(plain, value - prior * point @ point, value, correction(point), point)
