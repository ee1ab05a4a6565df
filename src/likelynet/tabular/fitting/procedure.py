"""From a dataset and settings to a fitted network: encode, compare families, train, correct."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Dataset
from likelynet.families import Family
from likelynet.families.candidates import Candidates, resolution
from likelynet.families.core.loss import family_loss
from likelynet.models.choice import Choice, check_target
from likelynet.models.settings import Progress
from likelynet.models.team import Team
from likelynet.tabular.fitted import FittedNetwork
from likelynet.tabular.fitting.checkpoint import Checkpoint
from likelynet.tabular.fitting.holdout import Holdout
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.plan import TrainingPlan
from likelynet.tabular.fitting.rows import InMemory, Rows, deal, rows_of
from likelynet.tabular.fitting.selection import Standing, held_out_distribution, mean_and_error, rank
from likelynet.tabular.fitting.spill import Spill
from likelynet.tabular.fitting.training import Contender, Trainer
from likelynet.tabular.inputs.basis import Basis, fit_basis
from likelynet.tabular.inputs.encoder import fit_encoder
from likelynet.tabular.network import Ensemble, Shape

FEWEST_ROWS = 3
_HISTORY = ("step", "training_nll", "validation_nll", "calibrated_nll")
_PIT_ROWS = 5000
_TIME_FOR_COMPARING = 0.35  # of a time limit


@dataclass(frozen=True)
class FitSettings:
    preset: str
    seed: int
    device: torch.device
    seconds: float
    progress: Progress
    team: Team
    checkpoint: Checkpoint | None
    cell: float = 0.0  # over which to spread the target of a family that was chosen earlier


@dataclass(frozen=True)
class _Task:
    """The encoded rows, and what every network that is trained on them starts from."""

    rows: Rows
    validation: Rows | None
    is_grouped: bool
    exposed: bool
    basis: Basis
    gates: Tensor
    settings: FitSettings
    deadline: float


def fit_network(
    dataset: Dataset, choice: Choice, settings: FitSettings, validation: Dataset | None = None
) -> FittedNetwork:
    deadline, exposed = time.monotonic() + settings.seconds, dataset.features.exposure is not None
    if exposed and not choice.first.takes_exposure:
        raise ValueError(f"{choice.first.name} takes no exposure; count families, gamma and tweedie do")
    is_grouped = dataset.groups is not None and validation is None
    if is_grouped and (groups := np.max(dataset.groups) + 1) < FEWEST_ROWS:  # type: ignore[arg-type]
        raise ValueError(f"groups has {groups} different labels; holding groups out needs {FEWEST_ROWS}")
    unit = float(dataset.weight.mean())
    rows = rows_of(dataset, torch.zeros(dataset.rows, 0), unit)
    weight = rows.weight.double().numpy()
    encoder, channels = fit_encoder(
        dataset, weight, lambda: Objective.of(choice.first, rows, exposed=exposed).scores(rows), settings.seed
    )

    def encoded(other: Dataset) -> Rows:
        return rows_of(other, encoder.channels(other.features), unit)

    basis, gates = fit_basis(encoder, channels.numpy(), weight)
    task = _Task(
        rows._replace(channels=channels),
        None if validation is None else encoded(validation),
        is_grouped,
        exposed,
        basis,
        gates,
        settings,
        deadline,
    )
    family, cell, board = _choose(task, choice)
    objective = _final_objective(
        task, family, cell, fit_options=choice.fit_options, all_rows=dataset.more is None
    )
    more = None if dataset.more is None else map(encoded, _checked(dataset.more, objective.family))
    trainer = _train(task, objective, more)
    (contender,), holdout = trainer.contenders, trainer.holdout
    constant, network = objective.in_units(torch.zeros(1))[None], _corrected_network(trainer)
    if choice.fit_options:
        raw = objective.in_units(contender.corrected_outputs.mean(0))
        family = objective.family.with_fitted_options(raw, holdout.rows.target, holdout.shares)
    held_out, error = _held_out_scores(contender, family, holdout, exposed)
    only = Standing(
        family=family.name,
        nll=held_out["nll"],
        nll_standard_error=error,
        behind=0,
        standard_error=0,
        chosen=True,
        note="chosen",
    )
    return FittedNetwork(
        schema=dataset.schema,
        family=family,
        constant=constant[0].numpy(),
        encoder=encoder,
        network=network,
        units=objective.units,
        leaderboard=board or [only],
        history=dict(zip(_HISTORY, map(list, zip(*trainer.history, strict=True)), strict=True)),
        held_out=held_out,
        cell=cell,
    )


def _checked(pieces: Iterator[Dataset], family: Family) -> Iterator[Dataset]:
    for piece in pieces:
        if piece.rows:
            check_target(family, piece)
            yield piece


def _choose(task: _Task, choice: Choice) -> tuple[Family, float, list[Standing]]:
    """The best family, the width over which to spread its target in training, and the ranking."""
    if not choice.names:
        (candidates,) = choice.candidates
        return _compare(
            task, candidates.accepting(task.validation.target) if task.validation else candidates, 1
        )
    families, board = [], list[Standing]()
    for column, (name, candidates) in enumerate(zip(choice.names, choice.candidates, strict=True)):
        rows, validation = (
            _one_target(task.rows, column),
            task.validation and _one_target(task.validation, column),
        )
        family, _, own = _compare(
            dataclasses.replace(task, rows=rows, validation=validation), candidates, len(choice.names)
        )
        families.append(family)
        board += [row | {"family": f"{name}: {row['family']}"} for row in own]
    return choice.joined(families), 0.0, board


def _one_target(rows: Rows, column: int) -> Rows:
    target = rows.target[:, column : column + 1]
    return rows._replace(target=target).take((~target.isnan()).nonzero()[:, 0])


def _compare(task: _Task, candidates: Candidates, targets: int) -> tuple[Family, float, list[Standing]]:
    """Train all the candidates for one of so many targets briefly, as heads on shared hidden layers."""
    rows, settings = task.rows, task.settings
    if len(candidates.families) == 1:
        return candidates.families[0], settings.cell, []
    cell = resolution(rows.target[:, 0].numpy()) if rows.target.shape[1] == 1 else 0.0
    objectives = [
        Objective.of(
            own, rows, exposed=task.exposed, cell=0.0 if getattr(own.support, "discrete", True) else cell
        )
        for own in candidates.families
    ]
    plan, rows = _dealt(task, TrainingPlan.of(settings.preset, rows.size).pilot(rows.size))
    trainer = _trainer(task, rows, objectives, plan, Team())
    deadline = time.monotonic() + (task.deadline - time.monotonic()) * _TIME_FOR_COMPARING / targets
    trainer.run(
        InMemory(rows), settings.seed, deadline, functools.partial(settings.progress, "Comparing families")
    )
    winner, board = rank(trainer.contenders, candidates, trainer.holdout, cell)
    return settings.team.agree((winner.objective.family, winner.objective.cell, list(board)))


def _final_objective(
    task: _Task, family: Family, cell: float, *, fit_options: bool, all_rows: bool
) -> Objective:
    rows = task.rows
    of = functools.partial(Objective.of, rows=rows, exposed=task.exposed, cell=cell, all_rows=all_rows)
    objective = of(family)
    if fit_options:
        start = objective.in_units(torch.zeros(rows.size, 1))
        family = family.with_fitted_options(start, rows.target, rows.weight.double())
    return objective if family == objective.family else of(family)


def _dealt(task: _Task, plan: TrainingPlan) -> tuple[TrainingPlan, Rows]:
    """The rows with their blocks, and a plan in which each member has rows to hold out and rows to learn from."""
    rows = task.rows
    if task.validation is not None:
        return plan, rows
    groups = np.unique(rows.group.numpy(), return_inverse=True)[1] if task.is_grouped else None
    units = rows.size if groups is None else int(groups.max()) + 1
    plan = dataclasses.replace(plan, members=min(plan.members, units), blocks=min(plan.blocks, units))
    return plan, rows._replace(block=deal(rows.target, groups, plan.blocks, task.settings.seed))


def _trainer(
    task: _Task, rows: Rows, objectives: list[Objective], plan: TrainingPlan, team: Team, share: float = 1.0
) -> Trainer:
    outputs, basis, seed = sum(len(own.start) for own in objectives), task.basis, task.settings.seed
    network = Ensemble(
        Shape(plan.members, plan.width, plan.depth, basis.size, basis.indicators, len(task.gates), outputs)
    )
    network.initialize(basis, task.gates, torch.Generator().manual_seed(seed))
    holdout = Holdout(
        task.validation or rows, plan.members, outputs, unseen_by_all=task.validation is not None, seed=seed
    )
    return Trainer(network, objectives, holdout, plan, task.settings.device, team, share)


def _train(task: _Task, objective: Objective, more: Iterator[Rows] | None) -> Trainer:
    settings, team, spill = task.settings, task.settings.team, None
    if more is not None:
        spill = Spill(settings.seed)
        spill.extend(more)
    sizes, digests = zip(
        *team.gather((spill.size, spill.digest.digest()) if spill else (0, b"")), strict=True
    )
    total = task.rows.size + sum(sizes)
    plan = TrainingPlan.of(settings.preset, total).widened(len(objective.start))
    plan, rows = _dealt(
        task, dataclasses.replace(plan, blocks=TrainingPlan.of(settings.preset, task.rows.size).blocks)
    )
    own = rows if rows.size < 2 * team.count else rows.take(slice(team.rank, None, team.count))
    trainer = _trainer(
        task, rows, [objective], plan, team, (own.size + sizes[team.rank]) * team.count / total
    )
    if spill is not None:
        spill.extend([own])
    if checkpoint := settings.checkpoint:
        checkpoint.resume(
            trainer, [objective.family, plan, settings.seed, digests, *rows, *(task.validation or ())]
        )

    def after_steps(done: float) -> None:
        settings.progress("Training", done)
        if checkpoint:
            checkpoint.save_if_due(trainer)

    trainer.run(spill or InMemory(own), settings.seed, task.deadline, after_steps)
    return trainer


def _corrected_network(trainer: Trainer) -> Ensemble:
    """The best network so far, with its start, gain and held-out correction folded into its last layer."""
    (contender,), network = trainer.contenders, trainer.best.cpu().requires_grad_(False)
    objective = contender.objective
    if contender.assessment is not None:
        correction = trainer.holdout.for_all_members(
            objective, contender.outputs, contender.assessment, network.shape.members
        )
        slope, shift = correction.slope * objective.gain, objective.start + correction.offset * objective.gain
        network.weights[-1].mul_(slope.unsqueeze(-1))
        network.biases[-1].mul_(slope.unsqueeze(-1)).add_(shift.unsqueeze(-1))
    network.limits.copy_(objective.limits.nan_to_num())
    return network


def _held_out_scores(
    contender: Contender, family: Family, holdout: Holdout, exposed: bool
) -> tuple[dict[str, Any], float]:
    """`held_out_`, and the standard error of its NLL. `family` is the contender's, with its options estimated."""
    objective, target, shares = contender.objective, holdout.rows.target, holdout.shares
    constant, exposure = (
        objective.in_units(torch.zeros(len(target), 1)),
        holdout.rows.exposure if exposed else None,
    )
    constant_nll = family_loss(objective.family, constant, target, shares, exposure=exposure).item()
    contender = dataclasses.replace(contender, objective=dataclasses.replace(objective, family=family))
    nll, error = mean_and_error(-held_out_distribution(contender, holdout).log_prob(target), shares)
    scores = {"rows": len(target), "nll": nll, "constant_nll": constant_nll, "best_step": contender.step}
    if family.is_ordered and not family.cellwise and not family.support.event_shape(family.n_outputs):
        some = slice(0, None, len(target) // _PIT_ROWS + 1)
        pit = held_out_distribution(contender, holdout, some).pit(
            target[some], torch.Generator().manual_seed(0)
        )
        scores["coverage_90"] = np.average((pit - 0.5).abs() <= 0.45, weights=shares[some]).item()
    return scores, error
