"""`held_out_`: what a model can be expected to do on new rows."""

import dataclasses
from typing import Any

import numpy as np
import torch

from likelynet.families.core.loss import family_loss
from likelynet.tabular.adjustments.balance import has_mean_to_balance
from likelynet.tabular.fitted import FittedNetwork
from likelynet.tabular.fitting.holdout import Holdout
from likelynet.tabular.fitting.training import Contender

_PIT_ROWS = 5000
_LEARNT_ERRORS = 1.0  # choosing the best step on these rows gives about this much by chance


def held_out_scores(fitted: FittedNetwork, contender: Contender, holdout: Holdout) -> dict[str, Any]:
    objective, family, rows, shares = contender.objective, fitted.family, holdout.rows, holdout.shares
    raw = objective.raw(contender.corrected_outputs).transpose(0, 1)
    for balance in fitted.balances:
        raw = balance(raw)
    exposure = None if objective.exposed is None else rows.exposure
    raw, per_member = fitted.in_units(raw), None if exposure is None else exposure.unsqueeze(-1)
    losses = -family.distribution(raw, per_member, members=True).log_prob(rows.target, as_target=True)
    constant = torch.tensor(fitted.constant).expand(rows.size, -1)
    constant_losses = family_loss(
        objective.family, constant, rows.target, reduction="none", exposure=exposure
    )
    (nll, error), (gain, gain_error) = (
        holdout.mean_and_error(own) for own in (losses, constant_losses - losses)
    )
    # The family's constants and their corrections were fitted to these very rows: Akaike's allowance for that.
    optimism = min(family.n_outputs / len(holdout.seen.group.unique()), error) if holdout.is_whole else 0.0
    scores = {
        "rows": rows.size,
        "nll": nll + optimism,
        "nll_standard_error": error,
        "constant_nll": nll + gain + optimism,
        "beats_a_constant": bool(contender.step and gain > _LEARNT_ERRORS * gain_error),
        "best_step": contender.step,
    }
    some = slice(0, None, rows.size // _PIT_ROWS + 1)
    if (
        not family.has("unordered")
        and not family.cellwise
        and not family.support.event_shape(family.n_outputs)
    ):
        distribution = family.distribution(
            raw[some], None if per_member is None else per_member[some], members=True
        )
        pit = distribution.pit(rows.target[some], torch.Generator().manual_seed(0), as_target=True)
        scores["coverage_90"] = np.average((pit - 0.5).abs() <= 0.45, weights=shares[some]).item()
    if has_mean_to_balance(dataclasses.replace(objective, family=family)):
        weight = shares * rows.size
        mean = family.distribution(raw, per_member, members=True).mean
        scores |= {
            "predicted_total": (weight @ mean).item(),
            "actual_total": (weight @ rows.target[:, 0]).item(),
        }
    return scores
