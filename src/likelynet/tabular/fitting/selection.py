"""Rank families that were trained side by side, by their likelihood on held-out rows."""

import math
from typing import TypedDict, cast

import numpy as np
import torch
from torch import Tensor

from likelynet.families.candidates import Candidates
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.supports import Interval
from likelynet.tabular.fitting.holdout import Holdout
from likelynet.tabular.fitting.training import Contender

_TIE = 0.003  # nats; a smaller lead is within the noise of training
_WIDEST_TIE = 0.03
_WILD_MEAN = 2.0  # times the candidates' median squared error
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
    losses = -distribution.log_prob(target)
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


def mean_and_error(values: Tensor, shares: Tensor) -> tuple[float, float]:
    mean = shares @ values
    return mean.item(), (shares * (values - mean)).norm().item()


def rank(
    contenders: list[Contender], candidates: Candidates, holdout: Holdout, cell: float
) -> tuple[Contender, Leaderboard]:
    target, shares = holdout.rows.target, holdout.shares
    losses = [
        cell_losses(held_out_distribution(e, holdout), target, cell).nan_to_num(1e30, 1e30)
        for e in contenders
    ]
    scores = [mean_and_error(values, shares) for values in losses]
    ranked = sorted(range(len(contenders)), key=lambda k: scores[k][0])
    notes = dict.fromkeys(_with_wild_means(contenders, holdout), "its mean is unreliable")
    eligible = [k for k in ranked if k not in notes]

    def is_near(k: int, rival: int, errors: float) -> bool:
        gap, error = mean_and_error(losses[k] - losses[rival], shares)
        # A few wild rows make a standard error huge, but do not make a huge gap a tie.
        return gap <= max(min(errors * error, _WIDEST_TIE + 10 / len(shares)), _TIE)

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
        behind, error = mean_and_error(losses[k] - losses[ranked[0]], shares)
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
    return contenders[chosen], board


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


def _with_wild_means(contenders: list[Contender], holdout: Holdout) -> list[int]:
    """A long tail can fit well and still put the mean far from any target."""
    rows, errors = slice(0, None, len(holdout.shares) // _MEAN_ROWS + 1), {}
    for k, contender in enumerate(contenders):
        if (
            holdout.rows.target.shape[-1] == 1
            and getattr(contender.objective.family.support, "upper", 0) == math.inf
        ):
            residual = held_out_distribution(contender, holdout, rows).mean - holdout.rows.target[rows, 0]
            errors[k] = (holdout.shares[rows] @ residual.square()).item()
    # A mean that never exists was the user's choice.
    usual = np.median([error for error in errors.values() if math.isfinite(error)] or [math.inf])
    return [k for k, error in errors.items() if math.isfinite(error) and error > _WILD_MEAN * usual]
