"""From a dataset and settings to a fitted network: encode, compare families, train, adjust."""

import dataclasses
import functools
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Dataset
from likelynet.data.repeats import FEWEST_GROUPS, are_frequencies
from likelynet.families import Family
from likelynet.families.candidates import Candidates
from likelynet.kernels import compiling
from likelynet.models.choice import Choice, check_target
from likelynet.models.team import Team
from likelynet.numerics.samples import evenly
from likelynet.tabular.adjustments.balance import Imbalance, Predicted, has_mean_to_balance
from likelynet.tabular.adjustments.extrapolation import can_extrapolate, centre_outputs, fit_extrapolation
from likelynet.tabular.adjustments.fallback import find_unknowns
from likelynet.tabular.fitted import FittedNetwork
from likelynet.tabular.fitting.backtest import with_backtest
from likelynet.tabular.fitting.held_out import held_out_scores
from likelynet.tabular.fitting.holdout import Outlook
from likelynet.tabular.fitting.monotone import column_directions, monotone_choice
from likelynet.tabular.fitting.objective import Objective, has_own_constants
from likelynet.tabular.fitting.rows import Rows, rows_of
from likelynet.tabular.fitting.runs import FitSettings, Selection, Task, choose_family, train, train_fallback
from likelynet.tabular.fitting.selection import Standing
from likelynet.tabular.fitting.training import Trainer
from likelynet.tabular.inputs.basis import fit_basis
from likelynet.tabular.inputs.encoder import Encoder, fit_encoder
from likelynet.tabular.network import Ensemble

FEWEST_ROWS = 3
_HISTORY = ("step", "training_nll", "validation_nll", "calibrated_nll")
_MOST_REPEATS = 10  # of a row, on average, that lengthen training; survey weights can be in the thousands
_MOST_EXAMINED_COLUMNS = 64
_BALANCING_ROUNDS = 3
_SHAPE_MARGIN = 0.05  # of an output's range
_MOST_ATTEMPTS, _CHECKED_ROWS = 3, 20_000
_WORSE_THAN_A_CONSTANT, _COSTLY = 1.15, 0.02  # in squared error, and in nats a row
# In nats a row. A family that the user named is not bent far from its own best fit.
_MOST_FOR_BALANCE, _MOST_FOR_A_NAMED_FAMILY = 0.2, 0.03


def fit_network(
    dataset: Dataset, choice: Choice, settings: FitSettings, validation: Dataset | None = None
) -> FittedNetwork:
    directions = column_directions(settings.monotone, dataset.schema)
    choice = monotone_choice(choice) if directions.any() else choice
    encoder, task = _encoded(dataset, choice, settings, validation, directions)
    selection, trainer, rows = _trained(dataset, encoder, task, choice)
    objective = trainer.contenders[0].objective
    (contender,), holdout, family = trainer.contenders, trainer.holdout, objective.family
    if choice.fit_options:
        raw = objective.in_units(contender.corrected_outputs.mean(0))
        family = family.with_fitted_options(raw, holdout.rows.target, holdout.shares)
    network = trainer.corrected_network()
    if choice.is_automatic and can_extrapolate(family):
        network.limits.copy_(_limits_of_the_shapes(network, family, rows))
    columns, fallback, extrapolation = _useful_columns(network, encoder), None, None
    if contender.step and not settings.is_backtest and (unknowns := find_unknowns(dataset, encoder, columns)):
        fallback = train_fallback(task, trainer, rows, unknowns)
    if can_extrapolate(family):
        numeric = [column for column in columns if column < len(dataset.schema.numeric)]
        judges = len(holdout.groups.unique())
        extrapolation = fit_extrapolation(dataset, encoder, objective, rows, network.predict, numeric, judges)
        extrapolation = extrapolation.keeping_to(directions, objective) if directions.any() else extrapolation
    fitted = FittedNetwork(
        schema=dataset.schema,
        family=family,
        constant=objective.in_units(torch.zeros(1)).numpy(),
        encoder=encoder,
        network=network,
        units=objective.units,
        fallback=fallback,
        extrapolation=extrapolation,
        history=dict(zip(_HISTORY, map(list, zip(*trainer.history, strict=True)), strict=True)),
        cell=selection.cell,
    )
    most_cost = _MOST_FOR_BALANCE if choice.is_automatic else _MOST_FOR_A_NAMED_FAMILY
    fitted = _balanced(fitted, validation or dataset, task, trainer, most_cost)
    with compiling(not has_own_constants(family)):
        scores = held_out_scores(fitted, contender, holdout)
    only = Standing(
        family=family.name,
        nll=scores["nll"],
        nll_standard_error=scores["nll_standard_error"],
        behind=0,
        standard_error=0,
        chosen=True,
        note="chosen",
    )
    fitted = dataclasses.replace(fitted, held_out=scores, leaderboard=selection.board or [only])
    return (
        fitted
        if settings.is_backtest
        else with_backtest(fitted, dataset, functools.partial(_refit, fitted, choice, task))
    )


def _encoded(
    dataset: Dataset,
    choice: Choice,
    settings: FitSettings,
    validation: Dataset | None,
    directions: np.ndarray,
) -> tuple[Encoder, Task]:
    deadline, exposed = time.monotonic() + settings.seconds, dataset.features.exposure is not None
    if exposed and not choice.first.takes_exposure:
        raise ValueError(f"{choice.first.name} takes no exposure; count families, gamma and tweedie do")
    if (
        dataset.groups is not None
        and validation is None
        and (groups := dataset.groups.max() + 1) < FEWEST_GROUPS
    ):
        raise ValueError(f"groups has {groups} different labels; holding groups out needs {FEWEST_GROUPS}")
    unit = float(dataset.weight.mean())
    rows = rows_of(dataset, torch.zeros(dataset.rows, 0), unit)
    encoder, channels = fit_encoder(
        dataset,
        rows,
        lambda: Objective.of(choice.first, rows, exposed=exposed).scores(rows),
        settings.seed,
        directions,
    )
    rows = rows._replace(channels=channels)
    size = round(dataset.rows * min(unit, _MOST_REPEATS)) if are_frequencies(dataset.weight) else dataset.rows
    judged = None if validation is None else rows_of(validation, encoder.channels(validation.features), unit)
    return encoder, Task(
        rows,
        size,
        judged,
        exposed,
        choice.is_automatic,
        *fit_basis(encoder, rows),
        settings,
        deadline,
        Outlook(dataset.recurrence, leaks=any(own.summaries.size for own in encoder.levels)),
        directions[~encoder.is_date] if directions.any() else None,
    )


def _trained(
    dataset: Dataset, encoder: Encoder, task: Task, choice: Choice
) -> tuple[Selection, Trainer, Rows]:
    """The chosen family, trained. If its mean then turns out unsound, the next best get their turn."""
    selection, attempts = choose_family(task, choice), list[tuple[float, tuple[Selection, Trainer, Rows]]]()
    agree = task.settings.team.agree
    while True:
        objective = _final_objective(
            task, selection, fit_options=choice.fit_options, all_rows=dataset.more is None
        )
        trainer, rows = train(
            task, objective, None if dataset.more is None else _more_rows(dataset, encoder, objective.family)
        )
        can_retry = agree(
            bool(selection.others) and dataset.more is None and time.monotonic() < task.deadline
        )
        doubt = agree(_doubt_about_the_mean(trainer, rows)) if can_retry or attempts else 0.0
        attempts.append((doubt, (selection, trainer, rows)))
        if not doubt or len(attempts) == _MOST_ATTEMPTS or not can_retry:
            return min(attempts, key=lambda attempt: attempt[0])[1]
        selection = selection.passed_over()


def _doubt_about_the_mean(trainer: Trainer, rows: Rows) -> float:
    """0 if the means are no worse than a constant, and balance at little cost."""
    (contender,) = trainer.contenders
    if not has_mean_to_balance(objective := contender.objective):
        return 0.0
    rows = rows.at_most(_CHECKED_ROWS)
    slack = float(rows.size == _CHECKED_ROWS)
    imbalance = Imbalance(
        objective, Predicted(trainer.corrected_network().predict(rows.channels), rows), slack
    )
    unseen = Predicted(objective.raw(contender.corrected_outputs).transpose(0, 1), trainer.holdout.rows)
    worst = max(imbalance.squared_error(), imbalance.squared_error(unseen))
    return max(worst / _WORSE_THAN_A_CONSTANT - 1, 0) + max(imbalance.cost() / _COSTLY - 1, 0)


def _more_rows(dataset: Dataset, encoder: Encoder, family: Family) -> Iterator[Rows]:
    for piece in dataset.more or ():
        if piece.rows:
            check_target(family, piece)
            yield rows_of(piece, encoder.channels(piece.features), float(dataset.weight.mean()))


def _final_objective(task: Task, selection: Selection, *, fit_options: bool, all_rows: bool) -> Objective:
    rows, family = task.rows, selection.family
    of = functools.partial(
        Objective.of,
        rows=rows,
        exposed=task.exposed,
        cell=selection.cell,
        all_rows=all_rows,
        guarded=task.is_automatic,
    )
    objective = of(family)
    if fit_options:
        start = objective.in_units(torch.zeros(rows.size, 1))
        family = family.with_fitted_options(start, rows.target, rows.weight.double())
    return objective if family == objective.family else of(family)


def _limits_of_the_shapes(network: Ensemble, family: Family, rows: Rows) -> Tensor:
    """No new row gets a scale or a shape much beyond any training row's, as its mean could then be anything."""
    some = torch.from_numpy(evenly(np.arange(rows.size), _CHECKED_ROWS))
    low, high = network.predict(rows.channels[some]).flatten(0, 1).aminmax(dim=0)
    seen = torch.stack([low, high]) + _SHAPE_MARGIN * torch.stack([low - high, high - low])
    return torch.where(centre_outputs(family) > 0, network.limits, seen.clamp(*network.limits))


def _useful_columns(network: Ensemble, encoder: Encoder) -> list[int]:
    """Counting the numeric ones and then the labelled ones, from the one whose gate is most open."""
    owners, gates = encoder.owners[network.basis.channel.numpy()], network.gates.mean(0)[network.basis.gate]
    return list(dict.fromkeys(owners[gates.argsort(descending=True, stable=True).numpy()].tolist()))[
        :_MOST_EXAMINED_COLUMNS
    ]


def _balanced(
    fitted: FittedNetwork, dataset: Dataset, task: Task, trainer: Trainer, most_cost: float
) -> FittedNetwork:
    """`dataset` is the validation rows if there are any, as the model was calibrated to them."""
    (contender,), rows, balances = trainer.contenders, task.validation or task.rows, []
    parts = [part for part in contender.objective.parts() if has_mean_to_balance(part[0])]
    if not parts:
        return fitted
    # The mean target of a label would give a training row its own target, as no new row's does.
    raw = (
        fitted.network.predict(rows.channels)
        if trainer.holdout.outlook.leaks
        else fitted.outputs(dataset.features)
    )
    held_out = contender.objective.raw(contender.corrected_outputs).transpose(0, 1)
    for objective, outputs, column in parts:
        seen, unseen = (
            Predicted(own[..., outputs][~of.target[:, column].isnan()], of.of_target(column))
            for own, of in ((raw, rows), (held_out, trainer.holdout.rows))
        )
        is_sample = dataset.more is not None or task.validation is not None
        for _ in range(_BALANCING_ROUNDS):  # each is only a first-order step
            if (
                balance := Imbalance(
                    objective, seen, float(is_sample), banded=task.monotone is None
                ).correction(unseen, most_cost / _BALANCING_ROUNDS)
            ) is None:
                break
            balances.append(balance.within(outputs, fitted.family.n_outputs))
            seen, unseen = (own._replace(raw=balance(own.raw)) for own in (seen, unseen))
    return dataclasses.replace(fitted, balances=tuple(balances))


def _refit(fitted: FittedNetwork, choice: Choice, task: Task, dataset: Dataset) -> FittedNetwork:
    """A small fit of the same family, for a backtest."""
    settings = dataclasses.replace(
        task.settings,
        seconds=(task.deadline - time.monotonic()) / 2,
        progress=lambda _, done: task.settings.progress("Backtesting", done),
        team=Team(),
        checkpoint=None,
        cell=fitted.cell,
        is_backtest=True,
    )
    return fit_network(
        dataset, choice._replace(candidates=[Candidates([fitted.family], [])], names=()), settings
    )
