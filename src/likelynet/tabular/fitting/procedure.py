"""From a checked table and target to a trained model: encode, compare families, train, correct."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from likelynet.families import Family, Joint
from likelynet.families.candidates import Candidates, resolution
from likelynet.families.core.loss import family_loss
from likelynet.families.core.units import Units
from likelynet.tabular.fitting.checkpoint import Checkpoint
from likelynet.tabular.fitting.holdout import Holdout
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.plan import Plan
from likelynet.tabular.fitting.rows import NEVER_HELD_OUT, InMemory, Rows, deal
from likelynet.tabular.fitting.selection import (
    Leaderboard,
    Standing,
    held_out_distribution,
    mean_and_error,
    rank,
)
from likelynet.tabular.fitting.spill import Spill
from likelynet.tabular.fitting.team import Team
from likelynet.tabular.fitting.training import Progress, Trainer
from likelynet.tabular.inputs.basis import fit_basis
from likelynet.tabular.inputs.features import Features
from likelynet.tabular.network import Ensemble, Shape

_PIT_ROWS = 5000
HISTORY = ("step", "training_nll", "validation_nll", "calibrated_nll")


class Choice(NamedTuple):
    """The candidates for the whole target or, if there are `names`, for each of its columns."""

    candidates: list[Candidates]
    names: tuple[str, ...] = ()
    fit_options: bool = False  # whether options such as a fixed scale are estimated too

    @property
    def first(self) -> Family:
        return self.joined([own.families[0] for own in self.candidates])

    def joined(self, families: list[Family]) -> Family:
        return Joint(families, self.names) if self.names else families[0]


class Outcome(NamedTuple):
    network: Ensemble  # its outputs are the raw outputs for the standardised target
    family: Family
    units: Units
    constant: np.ndarray  # the raw outputs of the best prediction without features
    leaderboard: Leaderboard
    history: dict[str, list[float]]
    held_out: dict[str, float]


@dataclass
class Procedure:
    features: Features
    rows: Rows
    validation: Rows | None
    groups: np.ndarray | None
    exposed: bool
    preset: str
    seed: int
    device: torch.device
    deadline: float
    progress: Progress
    team: Team = Team()  # noqa: RUF009
    more_rows: Callable[[Family], Iterable[Rows]] | None = None  # this process's, checked against a family
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        if self.groups is not None:  # until they are dealt, so that any subset of the rows keeps its groups
            self.rows = self.rows._replace(block=torch.from_numpy(self.groups))
        self.basis, self.gates = fit_basis(
            self.features, self.rows.channels.numpy(), self.rows.weight.double().numpy()
        )

    def run(self, choice: Choice) -> Outcome:
        families, board, cell = [], Leaderboard(), 0.0
        for column, candidates in enumerate(choice.candidates):
            family, own_cell, own_board = self.choose(
                candidates, column if choice.names else None, len(choice.candidates)
            )
            prefix = f"{choice.names[column]}: " if choice.names else ""
            board.extend(row | {"family": prefix + row["family"]} for row in own_board)
            families.append(family)
            cell = 0.0 if choice.names else own_cell
        objective = Objective.of(choice.joined(families), self.rows, exposed=self.exposed, cell=cell)
        if choice.fit_options:
            start = objective.in_units(torch.zeros(self.rows.size, 1))
            family = objective.family.with_fitted_options(start, self.rows.target, self.rows.weight.double())
            if family != objective.family:
                objective = Objective.of(family, self.rows, exposed=self.exposed, cell=cell)
        return self.finish(self.train(objective), board, choice.fit_options)

    def choose(
        self, candidates: Candidates, column: int | None, columns: int
    ) -> tuple[Family, float, Leaderboard]:
        """The best family, the width over which to spread its target in training, and the ranking."""
        if len(candidates.families) == 1:
            return candidates.families[0], 0.0, Leaderboard()
        rows = _one_target(self.rows, column)
        validation = self.validation and _one_target(self.validation, column)
        cell = resolution(rows.target[:, 0].numpy()) if rows.target.shape[1] == 1 else 0.0
        objectives = [
            Objective.of(
                family,
                rows,
                exposed=self.exposed,
                cell=0.0 if getattr(family.support, "discrete", True) else cell,
            )
            for family in candidates.families
        ]
        trainer, rows = self.prepare(
            objectives, rows, validation, Plan.of(self.preset, self.rows.size).pilot(rows.size), Team()
        )
        deadline = time.monotonic() + (self.deadline - time.monotonic()) * 0.35 / columns
        trainer.run(
            InMemory(rows), self.seed, deadline, functools.partial(self.progress, "Comparing families")
        )
        entry, board = rank(trainer.entries, candidates, trainer.holdout, cell)
        return self.team.agree((entry.objective.family, entry.objective.cell, board))

    def prepare(
        self, objectives: list[Objective], rows: Rows, validation: Rows | None, plan: Plan, team: Team
    ) -> tuple[Trainer, Rows]:
        """A trainer, and the rows with their blocks."""
        groups = None if self.groups is None else np.unique(rows.block.numpy(), return_inverse=True)[1]
        units = rows.size if groups is None else int(groups.max()) + 1
        if validation is None:
            # Each member must have something to hold out, and something left to learn from.
            members = min(plan.members, units)
            plan = dataclasses.replace(plan, members=members, blocks=min(plan.blocks, units))
            rows = rows._replace(block=deal(rows.target, groups, plan.blocks, self.seed))
        outputs = sum(len(objective.start) for objective in objectives)
        basis = self.basis
        network = Ensemble(
            Shape(
                plan.members, plan.width, plan.depth, basis.size, basis.indicators, len(self.gates), outputs
            )
        )
        network.initialize(basis, self.gates, torch.Generator().manual_seed(self.seed))
        holdout = Holdout(
            validation or rows, plan.members, outputs, unseen_by_all=validation is not None, seed=self.seed
        )
        return Trainer(network, objectives, holdout, plan, self.device, team), rows

    def train(self, objective: Objective) -> Trainer:
        team, spill = self.team, None
        if self.more_rows is not None:
            spill = Spill(self.seed)
            spill.extend(self.more_rows(objective.family))
            objective.single = False  # rows outside the sample may need the digits
        sizes = team.gather(0 if spill is None else spill.size)
        plan = Plan.of(self.preset, self.rows.size + sum(sizes)).widened(len(objective.start))
        plan = dataclasses.replace(plan, blocks=Plan.of(self.preset, self.rows.size).blocks)
        trainer, rows = self.prepare([objective], self.rows, self.validation, plan, team)
        own = rows if rows.size < 2 * team.count else rows.take(slice(team.rank, None, team.count))
        trainer.share = (own.size + sizes[team.rank]) * team.count / (rows.size + sum(sizes))
        if spill is not None:
            spill.extend([own])
        if self.checkpoint is not None:
            self.checkpoint.attach(trainer, [objective.family.name, plan, self.seed, sum(sizes), *rows])
        trainer.run(
            spill or InMemory(own), self.seed, self.deadline, functools.partial(self.progress, "Training")
        )
        return trainer

    def finish(self, trainer: Trainer, board: Leaderboard, fit_options: bool) -> Outcome:
        (entry,), holdout = trainer.entries, trainer.holdout
        network = trainer.best.cpu().requires_grad_(False)
        objective, target = entry.objective, holdout.rows.target
        if entry.verdict is not None:
            correction = holdout.for_all_members(
                objective, entry.outputs, entry.verdict, network.shape.members
            )
            slope = correction.slope * objective.gain
            shift = objective.start + correction.offset * objective.gain
            network.weights[-1].mul_(slope.unsqueeze(-1))
            network.biases[-1].mul_(slope.unsqueeze(-1)).add_(shift.unsqueeze(-1))
        network.limits = objective.limits.nan_to_num()
        exposure = holdout.rows.exposure if self.exposed else None
        constant = objective.in_units(torch.zeros(len(target), 1))
        constant_nll = family_loss(
            objective.family, constant, target, holdout.shares, exposure=exposure
        ).item()
        if fit_options:
            fitted = objective.in_units(entry.corrected_outputs.mean(0))
            objective.family = objective.family.with_fitted_options(fitted, target, holdout.shares)
        nll, error = mean_and_error(-held_out_distribution(entry, holdout).log_prob(target), holdout.shares)
        held_out = {"rows": len(target), "nll": nll, "constant_nll": constant_nll, "best_step": entry.step}
        family = objective.family
        if family.is_ordered and not family.cellwise and not family.support.event_shape(family.n_outputs):
            some = slice(0, None, len(target) // _PIT_ROWS + 1)
            pit = held_out_distribution(entry, holdout, some).pit(
                target[some], torch.Generator().manual_seed(0)
            )
            held_out["coverage_90"] = np.average(
                (pit - 0.5).abs() <= 0.45, weights=holdout.shares[some]
            ).item()
        only = Standing(
            family=family.name,
            nll=nll,
            nll_standard_error=error,
            behind=0,
            standard_error=0,
            chosen=True,
            note="chosen",
        )
        history = dict(zip(HISTORY, map(list, zip(*trainer.history, strict=True)), strict=True))
        return Outcome(
            network,
            family,
            objective.units,
            constant[0].numpy().copy(),
            board or Leaderboard([only]),
            history,
            held_out,
        )


def new_rows(channels: np.ndarray, target: Tensor, weight: np.ndarray, exposure: np.ndarray | None) -> Rows:
    """`weight` should be near 1 on average."""
    count = len(target)
    exposures = torch.ones(count) if exposure is None else torch.tensor(exposure, dtype=torch.float32)
    block = torch.full((count,), NEVER_HELD_OUT, dtype=torch.int32)
    return Rows(
        torch.from_numpy(channels), target, torch.tensor(weight, dtype=torch.float32), exposures, block
    )


def _one_target(rows: Rows, column: int | None) -> Rows:
    if column is None:
        return rows
    target = rows.target[:, column : column + 1]
    return rows._replace(target=target).take((~target.isnan()).nonzero()[:, 0])


def deadline_after(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds
