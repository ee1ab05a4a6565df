"""The training loop, for one family or for several that share the hidden layers."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from likelynet.kernels import runs_fused
from likelynet.models.team import Team
from likelynet.tabular.fitting.dropout import Dropout
from likelynet.tabular.fitting.holdout import Assessment, Holdout
from likelynet.tabular.fitting.monotone import Signs
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.optimizer import Optimizer
from likelynet.tabular.fitting.plan import TrainingPlan
from likelynet.tabular.fitting.replay import Replay
from likelynet.tabular.fitting.rows import Rows, RowSupply
from likelynet.tabular.network import Ensemble

_HOPELESS = 0.25  # nats behind the leader, at which a rival family stops being trained
_NEGLIGIBLE = 1e-10  # a smaller gradient leads to subnormal numbers, which make a product 20 times as slow


@dataclass(eq=False)
class Contender:
    """A family in training, and the best that it has done on held-out rows."""

    objective: Objective
    columns: slice
    offset: float  # from the loss of the standardised target to that of the target itself
    cell_offset: float  # to the loss of the target's cell, where it has one
    step: int = 0
    assessment: Assessment | None = None
    latest: Assessment | None = None
    outputs: Tensor = field(default_factory=torch.Tensor)  # of the held-out rows
    seen_outputs: Tensor = field(default_factory=torch.Tensor)  # of `Holdout.seen`, if it has rivals

    @property
    def corrected_outputs(self) -> Tensor:
        return self.outputs if self.assessment is None else self.assessment.correction.apply(self.outputs)

    @property
    def standing(self) -> float:
        return math.inf if self.assessment is None else self.assessment.penalised + self.cell_offset


class Trainer:
    def __init__(
        self,
        network: Ensemble,
        objectives: list[Objective],
        holdout: Holdout,
        plan: TrainingPlan,
        device: torch.device,
        team: Team,
        share: float = 1.0,
        monotone: np.ndarray | None = None,
    ) -> None:
        """`share` is this process's rows, as a multiple of the average process's.

        `monotone` is the direction of each of the first channels, for a network of that kind.
        """
        self.network, self.holdout, self.plan, self.device = network.to(device), holdout, plan, device
        signs = None if monotone is None else Signs(network, monotone, [own.family for own in objectives])
        if signs:
            signs.start()
        self.averaged, self.optimizer = copy.deepcopy(network), Optimizer(network, plan, signs)
        self.dropout = Dropout(plan, device, holdout.seed + team.rank)
        for parameter, average in zip(self.averaged.parameters(), self.optimizer.averages, strict=True):
            parameter.data = average
        self.best = copy.deepcopy(network)
        self.team, self.forward = team, team.averaging(network)
        self.share = share
        ends = itertools.accumulate((len(objective.start) for objective in objectives), initial=0)
        self.contenders = [
            Contender(o, slice(*span), *o.offsets(holdout.rows))
            for o, span in zip(objectives, itertools.pairwise(ends), strict=True)
        ]
        self.training = [(contender, contender.objective.to(device)) for contender in self.contenders]
        members = torch.arange(plan.members, device=device).unsqueeze(-1)
        self.own_blocks = (members, (members + 1) % plan.members)
        self.usual_size = torch.ones(plan.members, 1, network.shape.outputs, device=device)
        self.loss_sums = torch.zeros(2, dtype=torch.float64, device=device)
        self._replay = self._new_replay()
        self.history: list[list[float]] = []
        self.step = 0

    @property
    def leader(self) -> Contender:
        return min(self.contenders, key=lambda contender: contender.standing)

    def run(self, source: RowSupply, seed: int, deadline: float, progress: Callable[[float], None]) -> None:
        batches = self._batches(source, seed + self.step + self.team.rank * self.plan.steps)
        if not self.history:
            self.check()
        self._adapt_dropout()
        checkpoints = {
            round(self.plan.steps * (k / self.plan.checks) ** 1.5) for k in range(self.plan.checks + 1)
        }
        while self.step < self.plan.steps:
            if self._replay is None:
                self.advance(next(batches))
            else:
                self._replay(self.advance, next(batches))
            self.step += 1
            is_check = self.step in checkpoints
            # A team stops together, and asks only now and then.
            late = (self.team.count == 1 or is_check or self.step % 50 == 0) and self.team.agree(
                time.monotonic() > deadline
            )
            if late or is_check:
                self.check()
                self._adapt_dropout()
                if late or self.team.agree(self.has_overfitted()):
                    break
            if self.step % 10 == 0:
                progress(self.step / self.plan.steps)

    def _adapt_dropout(self) -> None:
        leader = self.leader
        self.dropout.adapt(
            self.holdout.unexplained(leader.objective, leader.corrected_outputs),
            self.holdout.outlook.recurrence,
        )

    def refine_correction(self) -> None:
        """After training, for the one family that is kept."""
        (own,) = self.contenders
        if own.assessment is not None:
            own.assessment = self.holdout.refined(own.objective, own.outputs, own.assessment)

    def corrected_network(self, *, cautious: bool = False) -> Ensemble:
        """A copy of the best network, with its start, gain and held-out correction folded into its last layer.

        If `cautious`, it keeps the correction that suits a pair of members, whose intervals are a little wider.
        """
        (contender,), network = self.contenders, copy.deepcopy(self.best).cpu().requires_grad_(False)
        objective, members = contender.objective, 2 if cautious else network.shape.members
        if contender.assessment is not None:
            correction = self.holdout.for_all_members(
                objective, contender.outputs, contender.assessment, members
            )
            slope, shift = (
                correction.slope * objective.gain,
                objective.start + correction.offset * objective.gain,
            )
            if network.shape.monotone:  # a slope below 0 would turn the effects round
                slope = slope.clamp(min=0)
            network.weights[-1].mul_(slope.unsqueeze(-1))
            network.biases[-1].mul_(slope.unsqueeze(-1)).add_(shift.unsqueeze(-1))
        network.limits.copy_(objective.limits.nan_to_num())
        return network

    @property
    def state(self) -> list[Tensor]:
        return [*self.optimizer.state, *self.best.parameters(), self.usual_size, self.loss_sums]

    def _new_replay(self) -> Replay | None:
        capturable = Replay.is_wanted() and self.device.type == "cuda" and self.team.count == 1
        fused = capturable and all(
            own.compiled and runs_fused(own.standard, own.start) for _, own in self.training
        )
        return Replay() if fused else None

    def has_overfitted(self) -> bool:
        return self.step > max(1.6 * self.leader.step + self.plan.patience, self.plan.earliest_stop)

    def _batches(self, source: RowSupply, seed: int) -> Iterator[list[Tensor]]:
        """Channels, each member's weights, exposure, dropout's masks, and then each family's target."""
        generator, size = (
            torch.Generator(self.device).manual_seed(seed),
            -(-self.plan.batch // self.team.count),
        )
        spread = any(contender.objective.cell for contender in self.contenders)
        for rows in source.shuffled(seed, self.device):
            noise = (
                torch.rand(rows.target.shape, generator=generator, device=self.device) - 0.5
                if spread
                else None
            )
            targets = [
                contender.objective.to(self.device).target(rows.target, noise)
                for contender in self.contenders
            ]
            parts = [rows.channels, self._member_weights(rows), rows.exposure, *targets]
            # The last batch of a piece overlaps the one before, so that all have one size.
            for stop in range(size, rows.size + size, size):
                batch = [part[max(min(stop, rows.size) - size, 0) : stop] for part in parts]
                yield [*batch[:3], self.dropout.masks(len(batch[0])), *batch[3:]]

    def _member_weights(self, rows: Rows) -> Tensor:
        return (rows.weight * ((rows.block != self.own_blocks[0]) & (rows.block != self.own_blocks[1]))).T

    def advance(self, batch: list[Tensor]) -> None:
        channels, weight, exposure, masks, *targets = batch
        outputs, weight = self.forward(channels, masks=masks), weight.T.contiguous()
        with torch.no_grad():
            gradient = torch.zeros_like(outputs)  # rows run along memory, as the sizes below are over rows
            for contender, objective in self.training:
                target = targets[self.contenders.index(contender)]
                losses, gradient[..., contender.columns] = objective.losses(
                    outputs[..., contender.columns], target, exposure, weight
                )
            self.loss_sums += torch.stack([losses.sum(), weight.sum()])
            # One wild row must not undo what has been learnt: no output's gradient may far exceed its usual size.
            gradient.nan_to_num_(0.0).clamp_(-1e12, 1e12)
            size = gradient.square().mean(1, keepdim=True).sqrt_().add_(1e-12)
            allowed = torch.minimum(size, 2 * self.usual_size)
            self.usual_size.lerp_(allowed, 0.05)
            gradient.mul_(self.share * allowed / size)
        outputs.backward(torch.nn.functional.hardshrink(gradient, _NEGLIGIBLE))
        self.optimizer.step()

    def check(self) -> None:
        outputs, seen = self.holdout.outputs(self.averaged), None
        has_rivals = len(self.contenders) > 1
        if has_rivals or self.holdout.outlook.recurrence:
            with torch.no_grad():
                seen = self.averaged(self.holdout.seen.channels.to(self.device)).cpu()
        for contender, _ in self.training:
            own = outputs[..., contender.columns].contiguous()
            contender.latest = assessment = self.holdout.assess(
                contender.objective, own, contender.latest, None if has_rivals else seen, spread=has_rivals
            )
            if contender.assessment is None or assessment.expected < contender.assessment.expected:
                contender.step, contender.assessment, contender.outputs = self.step, assessment, own
                if has_rivals and seen is not None:
                    contender.seen_outputs = seen[..., contender.columns]
                else:
                    self.best.load_state_dict(self.averaged.state_dict())
        loss, weight = self.loss_sums.tolist()
        self.loss_sums.zero_()
        losses = (loss / weight if weight else math.nan, assessment.loss, assessment.corrected)
        self.history.append([self.step, *(float(value + contender.offset) for value in losses)])
        hopeful = [pair for pair in self.training if pair[0].standing <= self.leader.standing + _HOPELESS]
        if self.step > 0.2 * self.plan.steps and len(hopeful) < len(self.training):
            self.training = hopeful
            self._replay = self._new_replay()
