"""The training runs of one fit: comparing families, the ensemble itself, and its fallback."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from likelynet.families import Family
from likelynet.families.candidates import Candidates
from likelynet.families.shape import resolution
from likelynet.models.choice import Choice
from likelynet.models.settings import Progress
from likelynet.models.team import Team
from likelynet.tabular.adjustments.fallback import (
    Fallback,
    Hiding,
    Unknowns,
    hiding_chances,
    with_hidden_cells,
)
from likelynet.tabular.fitting.checkpoint import Checkpoint
from likelynet.tabular.fitting.holdout import Holdout, Outlook
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.plan import TrainingPlan
from likelynet.tabular.fitting.rows import InMemory, Rows, deal
from likelynet.tabular.fitting.selection import Standing, rank
from likelynet.tabular.fitting.spill import Spill
from likelynet.tabular.fitting.training import Trainer
from likelynet.tabular.inputs.basis import Basis
from likelynet.tabular.network import Ensemble, Shape

# Of the time that a limit still leaves.
_TIME_FOR_COMPARING, _TIME_FOR_TRAINING, _TIME_FOR_THE_FALLBACK = 0.3, 0.7, 0.6


@dataclass(frozen=True)
class FitSettings:
    preset: str
    seed: int
    device: torch.device
    seconds: float
    progress: Progress
    team: Team
    checkpoint: Checkpoint | None
    monotone: Any = None  # the estimator's argument
    cell: float = 0.0  # over which to spread the target of a family that was chosen earlier
    is_backtest: bool = False  # a smaller fit, with no fallback and no backtest of its own


@dataclass(frozen=True)
class Task:
    """The encoded rows, and what every network that is trained on them starts from."""

    rows: Rows
    size: int  # how many rows they stand for
    validation: Rows | None
    exposed: bool
    is_automatic: bool  # whether the user left the family open
    basis: Basis
    gates: Tensor
    settings: FitSettings
    deadline: float
    outlook: Outlook
    monotone: np.ndarray | None  # the direction of each of the first channels, if any has one

    def deadline_for(self, share: float) -> float:
        return time.monotonic() + (self.deadline - time.monotonic()) * share


class Selection(NamedTuple):
    family: Family
    cell: float  # the width over which to spread its target in training
    board: list[Standing]
    others: tuple[tuple[Family, float], ...] = ()  # the next best, with their cells

    def passed_over(self) -> Selection:
        """With the next family in place of one whose mean went wrong in full training."""
        (family, cell), *others = self.others
        notes = {self.family.name: "its mean is unreliable", family.name: "chosen"}
        board = [
            row | {"note": notes.get(row["family"], row["note"]), "chosen": row["family"] == family.name}
            for row in self.board
        ]
        return Selection(family, cell, cast(list[Standing], board), tuple(others))


def choose_family(task: Task, choice: Choice) -> Selection:
    if not choice.names:
        (candidates,) = choice.candidates
        return _compare(
            task, candidates.accepting(task.validation.target) if task.validation else candidates, 1
        )
    families, board = [], list[Standing]()
    for column, (name, candidates) in enumerate(zip(choice.names, choice.candidates, strict=True)):
        rows, validation = task.rows.of_target(column), task.validation and task.validation.of_target(column)
        family, _, own, _ = _compare(
            dataclasses.replace(task, rows=rows, validation=validation), candidates, len(choice.names)
        )
        families.append(family)
        board += [row | {"family": f"{name}: {row['family']}"} for row in own]
    return Selection(choice.joined(families), 0.0, board)


def _compare(task: Task, candidates: Candidates, targets: int) -> Selection:
    """Train all the candidates for one of so many targets briefly, as heads on shared hidden layers."""
    rows, settings = task.rows, task.settings
    if len(candidates.families) == 1:
        return Selection(candidates.families[0], settings.cell, [])
    cell = resolution(rows.target[:, 0].numpy()) if rows.target.shape[1] == 1 else 0.0
    objectives = [
        Objective.of(own, rows, exposed=task.exposed, cell=cell, guarded=task.is_automatic)
        for own in candidates.families
    ]
    plan, rows = _dealt(task, TrainingPlan.of(settings.preset, task.size).pilot(task.size))
    trainer = _trainer(task, rows, objectives, plan, Team())
    progress = functools.partial(settings.progress, "Comparing families")
    trainer.run(InMemory(rows), settings.seed, task.deadline_for(_TIME_FOR_COMPARING / targets), progress)
    order, board = rank(trainer.contenders, candidates, trainer.holdout, cell)
    first, *others = ((own.objective.family, own.objective.cell) for own in order)
    return settings.team.agree(Selection(*first, list(board), tuple(others)))


def _dealt(task: Task, plan: TrainingPlan) -> tuple[TrainingPlan, Rows]:
    """The rows with their blocks, and a plan in which each member has rows to hold out and rows to learn from."""
    rows = task.rows
    if task.validation is not None:
        return plan, rows
    groups = np.unique(rows.group.numpy(), return_inverse=True)[1]
    count = int(groups.max()) + 1
    plan = dataclasses.replace(plan, members=min(plan.members, count), blocks=min(plan.blocks, count))
    return plan, rows._replace(block=deal(rows.target, groups, plan.blocks, task.settings.seed))


def _trainer(
    task: Task, rows: Rows, objectives: list[Objective], plan: TrainingPlan, team: Team, share: float = 1.0
) -> Trainer:
    outputs, basis, seed = sum(len(own.start) for own in objectives), task.basis, task.settings.seed
    plan = plan.for_channels(len(basis.channel.unique()))
    plan = plan if task.monotone is None else plan.with_fixed_signs()
    sizes = (plan.members, plan.width, plan.depth, basis.size, basis.indicators, len(task.gates), outputs)
    network = Ensemble(Shape(*sizes, monotone=task.monotone is not None))
    network.initialize(basis, task.gates, torch.Generator().manual_seed(seed))
    holdout = Holdout(rows, task.validation, plan.members, outputs, seed, task.outlook)
    return Trainer(network, objectives, holdout, plan, task.settings.device, team, share, task.monotone)


def train(task: Task, objective: Objective, more: Iterator[Rows] | None) -> tuple[Trainer, Rows]:
    """The finished trainer, and the rows with their blocks."""
    settings, team, spill = task.settings, task.settings.team, None
    if more is not None:
        spill = Spill(settings.seed)
        spill.extend(more)
    sizes, digests = zip(
        *team.gather((spill.size, spill.digest.digest()) if spill else (0, b"")), strict=True
    )
    plan = TrainingPlan.of(settings.preset, task.size + sum(sizes)).widened(len(objective.start))
    plan = dataclasses.replace(plan, blocks=TrainingPlan.of(settings.preset, task.rows.size).blocks)
    plan, rows = _dealt(task, plan.for_a_backtest() if settings.is_backtest else plan)
    own = rows if rows.size < 2 * team.count else rows.take(slice(team.rank, None, team.count))
    share = (own.size + sizes[team.rank]) * team.count / (rows.size + sum(sizes))
    trainer = _trainer(task, rows, [objective], plan, team, share)
    if spill is not None:
        spill.extend([own])
    if checkpoint := settings.checkpoint:
        identity = [objective.family, plan, settings.seed, settings.monotone, digests]
        checkpoint.resume(trainer, [*identity, *rows, *(task.validation or ())])

    def after_steps(done: float) -> None:
        settings.progress("Training", done)
        if checkpoint:
            checkpoint.save_if_due(trainer)

    trainer.run(spill or InMemory(own), settings.seed, task.deadline_for(_TIME_FOR_TRAINING), after_steps)
    trainer.refine_correction()
    return trainer, rows


def train_fallback(task: Task, main: Trainer, rows: Rows, unknowns: Unknowns) -> Fallback:
    """From the main network as it was trained, with the same rows held out."""
    settings, (contender,), plan = task.settings, main.contenders, main.plan.for_the_fallback()
    generator, start = torch.Generator().manual_seed(settings.seed), main.best.cpu()
    chances = hiding_chances(unknowns, start, rows)
    # Each held-out row stands in several times, with other cells hidden, if there are few.
    judged, validation = (
        own and with_hidden_cells(own.repeated(2000), unknowns, chances, generator)
        for own in (rows, task.validation)
    )
    holdout = Holdout(
        cast(Rows, judged),
        validation,
        plan.members,
        start.shape.outputs,
        settings.seed,
        task.outlook._replace(recurrence=0.0),
    )
    network = start.with_flags(rows.channels.shape[1], len(chances), generator)
    trainer = Trainer(
        network, [contender.objective], holdout, plan, settings.device, Team(), monotone=task.monotone
    )
    progress = functools.partial(settings.progress, "Training for empty cells")
    trainer.run(
        Hiding(InMemory(rows), unknowns, chances),
        settings.seed,
        task.deadline_for(_TIME_FOR_THE_FALLBACK),
        progress,
    )
    trainer.refine_correction()
    return Fallback(unknowns, trainer.corrected_network(cautious=True))
