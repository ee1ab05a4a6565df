"""Rank families that were trained side by side, by their likelihood on held-out rows."""

import math
from typing import TypedDict, cast

import numpy as np
import torch
from torch import Tensor

from likelynet.families.candidates import Candidates
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.supports import Interval
from likelynet.kernels import compiling
from likelynet.tabular.adjustments.balance import Imbalance, Predicted, has_mean_to_balance
from likelynet.tabular.fitting.holdout import Assessment, Holdout
from likelynet.tabular.fitting.training import Contender

_TIE = 0.003  # nats; a smaller lead is within the noise of training
_WIDEST_TIE = 0.03
_NATS_AN_OUTPUT = 2.0  # what one more output can gain by chance, over all the held-out rows
_USUAL_SQUARED_ERROR = 0.1  # in logarithms; families that are all sound differ by this much
_NATS_FOR_SQUARED_ERROR = 0.25  # half of what a Gaussian likelihood would charge
_PAST_A_LIMIT = 0.001  # a probability, so that new rows keep their 1% and 99% quantiles inside
_MEAN_ROWS = 2000
_TELLING_ROWS = 7.0  # none of so many expected rows has a chance of 1 in 1,000


class Standing(TypedDict):
    """`behind` is the gap to the lowest `nll`, and `standard_error` that of the gap, row by row."""

    family: str
    nll: float
    nll_standard_error: float
    behind: float
    standard_error: float
    chosen: bool
    note: str


class Leaderboard(list[Standing]):
    """One dict for each family, the best first. `pandas.DataFrame(leaderboard)` makes it a table."""

    def __repr__(self) -> str:
        width = max((len(row["family"]) for row in self), default=6)
        lines = [f"{'family':{width}}  held-out NLL  behind the best"]
        for row in self:
            gap = f"{row['behind']:.4f} ± {row['standard_error']:.4f}"
            lines.append(f"{row['family']:{width}}  {row['nll']:12.4f}  {gap}  {row['note']}".rstrip())
        return "\n".join(lines)


def held_out_distribution(contender: Contender, holdout: Holdout, rows: slice = slice(None)) -> Predictive:
    objective = contender.objective
    exposure = None if objective.exposed is None else holdout.rows.exposure[rows].unsqueeze(-1)
    raw = objective.in_units(contender.corrected_outputs[:, rows].transpose(0, 1))
    return objective.family.distribution(raw, exposure, members=True)


def cell_losses(distribution: Predictive, target: Tensor, cell: float) -> Tensor:
    """−ln P(the target's cell), so that densities and probabilities can be compared. With no cell, the NLL."""
    losses = -distribution.log_prob(target, as_target=True)
    if not cell:
        return losses
    y, domain = target.squeeze(-1), distribution.law.domain
    if domain.discrete and cell == 1:
        return losses
    # Where the cell is narrow beside the density, density × width is exact enough and much quicker.
    losses -= math.log(cell)
    wide = (losses < 5) | torch.isin(y, y.new_tensor(domain.atoms)) | domain.discrete
    wide |= (y - cell < domain.lower) | (y + cell > domain.upper)
    part = distribution.family.distribution(distribution.raw[wide], members=True)
    edges = y[wide] + y.new_tensor([[-cell / 2], [cell / 2]])
    probability = part.cdf(edges).diff(dim=0)[0]
    if (probability < 1e-9).any():
        probability = torch.maximum(probability, -part.sf(edges).diff(dim=0)[0])
    return losses.masked_scatter(wide, -probability.clamp(min=1e-300).log())


def rank(
    contenders: list[Contender], candidates: Candidates, holdout: Holdout, cell: float
) -> tuple[list[Contender], Leaderboard]:
    """By held-out likelihood, plus what a family's mean would cost to put right.

    The chosen contender comes first, and then those that are no larger, to turn to if its mean goes wrong.
    """
    target, shares, mean_and_error = holdout.rows.target, holdout.shares, holdout.mean_and_error
    with compiling(allowed=False):
        likelihoods = [
            cell_losses(held_out_distribution(own, holdout), target, cell).nan_to_num(1e30, 1e30)
            for own in contenders
        ]
    scores = [mean_and_error(values) for values in likelihoods]
    costs = _costs_of_the_means(contenders, holdout)
    losses = [values + cost for values, cost in zip(likelihoods, costs, strict=True)]
    ranked = sorted(range(len(contenders)), key=lambda k: scores[k][0])
    notes = {
        k: "it predicts values past the target's limit"
        for k in ranked
        if _passes(contenders[k], candidates.limits, holdout)
    }
    eligible = sorted((k for k in ranked if k not in notes), key=lambda k: scores[k][0] + costs[k]) or ranked
    sound = list(eligible)
    notes |= {k: "its mean is unreliable" for k in eligible if costs[k] > costs[eligible[0]] + _TIE}

    def is_near(k: int, rival: int, errors: float) -> bool:
        gap, error = mean_and_error(losses[k] - losses[rival])
        # A few wild rows make a standard error huge, but do not make a huge gap a tie.
        spared = max(len(contenders[rival].objective.start) - len(contenders[k].objective.start), 1)
        return gap <= max(min(errors * error, _WIDEST_TIE + _NATS_AN_OUTPUT * spared / len(shares)), _TIE)

    presumed = [k for k in eligible if k < len(candidates.presumed)]
    bounded = [k for k in eligible if k not in presumed]
    if presumed and bounded:
        # A limit is real if the best family without it expects many rows beyond, or needs more outputs to keep up.
        size = contenders[bounded[0]].objective.family.n_outputs
        as_simple = [k for k in presumed if contenders[k].objective.family.n_outputs <= size]
        obeyed = (
            _rows_expected_outside(contenders[presumed[0]], contenders[bounded[0]], holdout) > _TELLING_ROWS
        )
        obeyed |= bool(as_simple) and not is_near(as_simple[0], bounded[0], errors=2 + 30 / len(shares))
        preferred = bounded if obeyed else presumed
        if is_near(preferred[0], eligible[0], errors=2 + 30 / len(shares)):
            notes |= dict.fromkeys(
                eligible[: eligible.index(preferred[0])], "not clearly better, and its support suits less"
            )
            eligible = preferred
    tied = [k for k in eligible if is_near(k, eligible[0], errors=2)]
    by_preference = sorted(tied) if candidates.plainest_first else tied
    chosen = min(by_preference, key=lambda k: contenders[k].objective.family.n_outputs)
    notes |= dict.fromkeys(tied[: tied.index(chosen)], "tied with a simpler family") | {chosen: "chosen"}
    board = Leaderboard()
    for k in ranked:
        behind, error = mean_and_error(likelihoods[k] - likelihoods[ranked[0]])
        board.append(
            Standing(
                family=contenders[k].objective.family.name,
                nll=scores[k][0],
                nll_standard_error=scores[k][1],
                behind=behind,
                standard_error=error,
                chosen=k == chosen,
                note=notes.get(k, ""),
            )
        )
    order = [contenders[chosen]]
    for k in sound:
        if contenders[k] not in order and len(contenders[k].objective.start) <= len(order[0].objective.start):
            order.append(contenders[k])
    return order, board


def _rows_expected_outside(unbounded: Contender, bounded: Contender, holdout: Holdout) -> float:
    support, stride = cast(Interval, bounded.objective.family.support), len(holdout.shares) // _MEAN_ROWS + 1
    distribution = held_out_distribution(unbounded, holdout, slice(0, None, stride))
    margin = unbounded.objective.cell / 2
    if distribution.law.domain.discrete:
        return 0.0
    return (
        stride
        * (distribution.cdf(support.lower - margin) + distribution.sf(support.upper + margin)).sum().item()
    )


def _passes(contender: Contender, limits: tuple[float, float], holdout: Holdout) -> bool:
    support, (low, high) = cast(Interval, contender.objective.family.support), limits
    if limits == (-math.inf, math.inf) or (support.lower >= low and support.upper <= high):
        return False
    distribution = held_out_distribution(
        contender, holdout, slice(0, None, len(holdout.shares) // _MEAN_ROWS + 1)
    )
    beyond = distribution.sf(high) + (distribution.cdf(low) if support.lower < low else 0)
    return bool(beyond.max() > _PAST_A_LIMIT)


def _costs_of_the_means(contenders: list[Contender], holdout: Holdout) -> list[float]:
    """In nats: for balancing the total, and for missing the targets by more than the other families do."""
    if not all(has_mean_to_balance(own.objective) for own in contenders):
        return [0.0] * len(contenders)
    costs, errors = [], []
    for own in contenders:
        objective, correction = own.objective, cast(Assessment, own.assessment).correction
        seen = Predicted(objective.raw(correction.apply(own.seen_outputs)).transpose(0, 1), holdout.seen)
        imbalance = Imbalance(objective, seen, slack=0.0 if holdout.is_whole else 1.0)
        unseen = Predicted(objective.raw(own.corrected_outputs).transpose(0, 1), holdout.rows)
        costs.append(min(imbalance.cost(), 1e6))
        errors.append(max(imbalance.squared_error(unseen), imbalance.squared_error()))
    excess = np.log(np.array(errors) / min(np.median(errors), 1)) - _USUAL_SQUARED_ERROR
    return (costs + _NATS_FOR_SQUARED_ERROR * excess.clip(0)).tolist()
