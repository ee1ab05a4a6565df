"""Judge an ensemble on rows that some of its members have not seen, and correct its outputs there.

Neighbouring members share a block of held-out rows, so each such row is scored by a mixture of two. That
rewards members for disagreeing usefully, as the whole ensemble will be, where scoring each alone would not.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from likelynet.numerics.descent import quasi_newton
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.rows import Rows
from likelynet.tabular.network import Ensemble

_MOST_ROWS = 24_000
_SEEN_ROWS = 2000
_MOST_CELLS = 2_000_000
_PRIOR_ROWS = 8.0  # how firmly a correction is held at none, in rows
_FEW_OUTPUTS = 24
_EVALUATIONS = 6
_LEAST_SPREAD = 0.4  # of a cell; with none, a density could shrink onto values that the features determine
_SOFTEST = 0.05  # the least curvature that a search assumes
_MOST_LOST = 0.03
_TRUSTED_ROWS = 200
_HUGE_LOSS = 1e3
_CHANCE_GAIN = 1.0  # nats, over all the held-out rows
_MOST_GAINED = 0.7  # nats on one row; more is one member's wild miss, which a pair has already covered


class Correction(NamedTuple):
    """outputs × slope + offset"""

    slope: Tensor
    offset: Tensor

    def apply(self, outputs: Tensor) -> Tensor:
        return torch.addcmul(self.offset, outputs, self.slope)


class Assessment(NamedTuple):
    loss: float  # before the correction
    corrected: float
    penalised: float
    correction: Correction
    point: np.ndarray
    curvature: np.ndarray  # the inverse Hessian there, for the next search to start from
    expected: float  # of all the members together, on new rows: what checkpoints are compared on


class Outlook(NamedTuple):
    """How new rows will differ from held-out ones."""

    recurrence: float = 0.0  # the share of them that will be copies of training rows
    # Whether a held-out row's target is in other rows' label means. A network that is trained for long enough
    # finds a trace of it there, so late gains on held-out rows are not to be trusted.
    leaks: bool = False


class Holdout:
    def __init__(
        self,
        training: Rows,
        validation: Rows | None,
        members: int,
        outputs: int,
        seed: int,
        outlook: Outlook,
    ) -> None:
        """Every member judges every validation row. Without those, block k is judged by members k and k − 1."""
        self.seed, self.members, self.outlook = seed, members, Outlook() if validation else outlook
        generator, rows, unseen_by_all = (
            torch.Generator().manual_seed(seed),
            validation or training,
            bool(validation),
        )
        # Rows on which to see whether a family's mean balances; a rare large target may not be among the held-out.
        self.seen = training.at_most(_SEEN_ROWS)
        self.is_whole = training.size <= _SEEN_ROWS
        order = torch.randperm(rows.size, generator=generator)
        self.judges = members if unseen_by_all else 2
        block = torch.arange(rows.size) % members if unseen_by_all else rows.block[order]
        most = max(min(_MOST_ROWS, _MOST_CELLS // (outputs * self.judges)) // members, 64)
        picks = [order[block == k][:most] for k in range(members)]
        index = torch.nn.utils.rnn.pad_sequence(picks, batch_first=True, padding_value=-1)
        self.channels, self.real = rows.channels[index], (index >= 0).flatten()
        self.rows = rows.take(index.flatten()[self.real])
        self.shares = self.rows.weight.double() / self.rows.weight.sum()
        self.groups = self.rows.group.unique(return_inverse=True)[1]
        self.noise = torch.rand(self.rows.target.shape, generator=generator, dtype=torch.float64) - 0.5

    def mean_and_error(self, values: Tensor) -> tuple[float, float]:
        """Of a value for each row. The rows of a group are not independent."""
        mean = self.shares @ values
        return mean.item(), self.groups.bincount(self.shares * (values - mean)).norm().item()

    @torch.no_grad()
    def outputs(self, network: Ensemble) -> Tensor:
        """(judges, rows, outputs), on the CPU."""
        self.channels = self.channels.to(network.gates.device)
        layers, step = network.layers(), 256 if self.channels.is_cpu else 8192
        judged = [
            torch.cat([network(part, layers) for part in self.channels.roll(-k, 0).split(step, 1)], 1).roll(
                k, 0
            )
            for k in range(self.judges)
        ]
        return torch.stack(judged).flatten(1, 2).cpu()[:, self.real]

    def assess(
        self,
        objective: Objective,
        outputs: Tensor,
        previous: Assessment | None,
        seen: Tensor | None,
        *,
        spread: bool,
    ) -> Assessment:
        """Search on from the previous assessment's correction. With `spread`, targets fill their cells.

        `seen` is the outputs for the rows of that name, if new rows may repeat them.
        """
        fit = _CorrectionFit(self, objective, outputs, spread)
        none = np.zeros(fit.size)
        plain = fit.penalised(none)[0]
        value, point, curvature = plain, none, np.eye(fit.size)
        if previous is not None:
            found = quasi_newton(fit.penalised, previous.point, previous.curvature, _EVALUATIONS)
            value, point, curvature = found if found[0] < plain else (value, point, curvature)
        correction, expected = fit.correction(point), value
        if previous is None:  # the constant, which the best of many checks would often beat by chance
            expected -= _CHANCE_GAIN * fit.prior / _PRIOR_ROWS * (not spread)
        elif not spread and not self.outlook.leaks:
            # What two members gain over one falls as 1 / members does, so more members will bear longer training.
            losses = objective.losses(correction.apply(outputs), fit.target, fit.exposure, None)[0]
            gains = (losses.mean(0) - _mixed(losses)).nan_to_num(0.0).clamp(0, _MOST_GAINED)
            expected -= (1 - self.judges / self.members) * (self.shares @ gains.double()).item()
        if seen is not None:
            target = objective.target(self.seen.target)
            losses = _mixed(objective.losses(correction.apply(seen), target, self.seen.exposure, None)[0])
            repeated = np.average(losses.nan_to_num(_HUGE_LOSS, _HUGE_LOSS), weights=self.seen.weight).item()
            expected += self.outlook.recurrence * (repeated - expected)
        corrected = float(value - fit.prior * point @ point)
        return Assessment(plain, corrected, value, correction, point, curvature, expected)

    def unexplained(self, objective: Objective, outputs: Tensor) -> float:
        """Roughly, the share of the target's variance that these outputs leave.

        A family with a scale shows that in its loss, and one without in the size of its gradient.
        """
        target, shares = objective.target(self.rows.target, self.noise), self.shares.float()
        (loss, slope), (plain_loss, plain_slope) = (
            (shares @ _mixed(losses).nan_to_num(0, 0, 0), shares @ gradient.square().mean(0).sum(-1))
            for own in (outputs, torch.zeros_like(outputs[:1]))
            for losses, gradient in [objective.losses(own, target, self.rows.exposure, None)]
        )
        numbers = outputs.shape[-1] if objective.family.cellwise else len(objective.parts())
        by_loss = torch.exp(2 * (loss - plain_loss) / numbers)
        return torch.fmin(by_loss, slope / plain_slope).nan_to_num(1.0).clamp(max=1).item()

    def refined(self, objective: Objective, outputs: Tensor, assessment: Assessment) -> Assessment:
        """With the best correction for these outputs. The checks during training take only a few steps toward it."""
        fit = _CorrectionFit(self, objective, outputs, spread=False)
        _, point, curvature = quasi_newton(
            fit.penalised, assessment.point, fit.curvature(assessment.point), 3 * _EVALUATIONS
        )
        return assessment._replace(correction=fit.correction(point), point=point, curvature=curvature)

    def for_all_members(
        self, objective: Objective, outputs: Tensor, assessment: Assessment, members: int
    ) -> Correction:
        """The correction for the whole ensemble, whose disagreement adds more spread than a pair's does.

        It is extrapolated in 1 / members from the corrections for single members and for pairs.
        """
        if members <= self.judges:
            return assessment.correction
        fit, paired = _CorrectionFit(self, objective, outputs, spread=False), assessment.point
        alone = quasi_newton(
            functools.partial(fit.penalised, mixed=False), paired, assessment.curvature, 2 * _EVALUATIONS
        )[1]
        step = (paired - alone) * (1 - 2 / members) * len(self.shares) / (len(self.shares) + _TRUSTED_ROWS)
        # A single member's wild row can pull its correction anywhere, so the pairs must bear the step out.
        for _ in range(4):
            if fit.penalised(paired + step)[0] < fit.penalised(paired)[0] + _MOST_LOST:
                return fit.correction(paired + step)
            step = step / 2
        return fit.correction(paired)


def _mixed(losses: Tensor) -> Tensor:
    """Each row's loss under the mixture of members, from their own along the first axis."""
    return math.log(len(losses)) - (-losses).logsumexp(0)


class _CorrectionFit:
    """A shift and a stretch for each output. For classes, that is temperature scaling.

    Without them, training would have to stop when the predicted spread starts to overfit, though the centre is
    often still improving.
    """

    def __init__(self, holdout: Holdout, objective: Objective, outputs: Tensor, spread: bool) -> None:
        self.objective, self.outputs, self.exposure = objective, outputs, holdout.rows.exposure
        target = objective.target(holdout.rows.target, holdout.noise * (1.0 if spread else _LEAST_SPREAD))
        self.target, self.shares = target.expand(len(outputs), -1, -1).contiguous(), holdout.shares
        self.centre, width = outputs.mean((0, 1)), outputs.shape[-1]
        self.centred = outputs - self.centre
        self.prior = _PRIOR_ROWS * holdout.groups.bincount(self.shares).square().sum().item()
        self.pace = 1 / objective.pace
        self.size = 1 if width > _FEW_OUTPUTS else 2 * width  # many outputs get one stretch, and no shift

    def correction(self, point: np.ndarray) -> Correction:
        values = torch.from_numpy(point).float()
        stretch, shift = (values.expand(len(self.centre)), 0.0) if self.size == 1 else values.view(2, -1)
        return Correction(1 + stretch, shift * self.pace - stretch * self.centre)

    def _pulls(self, point: np.ndarray, mixed: bool) -> tuple[float, Tensor]:
        """The penalised loss, and each row's own gradient with respect to the point, as (rows, size)."""
        losses, gradient = self.objective.losses(
            self.correction(point).apply(self.outputs), self.target, self.exposure, None
        )
        if mixed:
            row_losses = _mixed(losses)
            blame = (row_losses - losses).exp_().div_(len(losses))
        else:
            row_losses, blame = losses.mean(0), torch.full_like(losses, 1 / len(losses))
        loss = (self.shares @ row_losses.double()).item() + self.prior * point @ point
        gradient = gradient.mul_(blame.unsqueeze(-1)).nan_to_num_(0, 0, 0)
        by_stretch = (gradient * self.centred).sum(0)
        pulls = (
            by_stretch.sum(1, keepdim=True)
            if self.size == 1
            else torch.cat([by_stretch, gradient.sum(0) * self.pace], 1)
        )
        return loss if math.isfinite(loss) else 1e30, pulls

    def penalised(self, point: np.ndarray, mixed: bool = True) -> tuple[float, np.ndarray]:
        loss, pulls = self._pulls(point, mixed)
        slopes = (self.shares.float() @ pulls).nan_to_num_(0, 0, 0)
        return loss, slopes.double().numpy() + 2 * self.prior * point

    def curvature(self, point: np.ndarray) -> np.ndarray:
        """An inverse Hessian to start a search from.

        Where the noise is small, the centre is a million times stiffer than the scale. A search that did not know
        that would spend all of its steps on the centre.
        """
        pulls = self._pulls(point, mixed=True)[1]
        information = (self.shares @ pulls.double().square()).nan_to_num_(1e30).numpy()
        return np.diag(1 / (information + 2 * self.prior + _SOFTEST))
