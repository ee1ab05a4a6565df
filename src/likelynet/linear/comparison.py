"""Choose among families by their likelihood, and test one model against another that it is nested in."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from likelynet.data.dataset import Features
from likelynet.families import Family
from likelynet.families.for_formulas import is_special_case
from likelynet.linear.design import formula_columns
from likelynet.linear.fitted import FittedLinear, Part, by_output
from likelynet.linear.fitting import Fitter
from likelynet.linear.solver import NotIdentifiedError
from likelynet.linear.summary import RatioTest
from likelynet.numerics.samples import evenly

_MARGIN = (
    4.0  # of BIC; with several rivals, a smaller lead over the plainest family arises by chance too often
)
_ROWS_FOR_NESTING = 20_000


def bic(fitted: FittedLinear) -> float:
    return math.log(fitted.total_weight) * fitted.n_parameters - 2 * fitted.log_likelihood


def best_of(fitter: Fitter, families: Sequence[Family]) -> FittedLinear:
    """The first family that fits, unless another is clearly better. One that does not converge is passed over."""
    fits, compared, errors = list[FittedLinear](), dict[str, float | str](), []
    for family in families:
        if family.has("slow tails") and not family.support.has_trials and _is_overdispersed(fits):
            continue
        try:
            fits.append(fitter.fit(family, fit_options=True))
            compared[family.name] = bic(fits[-1])
        except NotIdentifiedError:
            raise
        except ValueError as error:
            errors.append(error)
            compared[family.name] = str(error)
    if not fits:
        raise errors[0]
    best = min(fits, key=lambda own: bic(own) + _MARGIN * (own is not fits[0]))
    return dataclasses.replace(best, compared=compared if len(compared) > 1 else {})


def _is_overdispersed(fits: list[FittedLinear]) -> bool:
    """Counts that gain from a family of more spread have no use for a slow one of less."""
    return len(fits) > 1 and fits[1].log_likelihood > fits[0].log_likelihood


def ratio_test(small: FittedLinear, large: FittedLinear, rows: Sequence[Features | None]) -> RatioTest:
    """`rows` are each model's training rows, where it still has them."""
    if not np.allclose(
        [small.total_weight, small.target_sum],
        [large.total_weight, large.target_sum],
        rtol=1e-9,
    ):
        raise ValueError(
            "the two models were fitted to different rows or targets; fit both to the same table"
        )
    statistic, df = (
        2 * (large.log_likelihood - small.log_likelihood),
        large.n_parameters - small.n_parameters,
    )
    reason = _why_not_nested(small, large, rows) if df else "they have equally many parameters"
    if reason or statistic < -1e-2:
        raise ValueError(
            f"the models are not nested, as {reason or 'the smaller fits better'}; compare their aic_ instead"
        )
    statistic = max(statistic, 0.0)
    return RatioTest(statistic, df, float(special.chdtrc(df, statistic)))


def _why_not_nested(small: FittedLinear, large: FittedLinear, rows: Sequence[Features | None]) -> str:
    """Empty if it is. Given both models' training rows, terms may be spelt differently."""
    if not is_special_case(small.family, large.family):
        return f"{small.family.name} is not a special case of {large.family.name}"
    if small.schema.name_of("exposure") != large.schema.name_of("exposure") and None in rows:
        return "their exposures differ"
    penalised = [
        {*((own.parameter, own.name) for own in one.random_effects), *(own[:2] for own in one.smooths)}
        for one in (small, large)
    ]
    for _, name in penalised[0] - penalised[1]:
        if not _is_within_a_larger_effect(small, large, name):
            return f"only the smaller has {name}"
    if rows[0] is None or rows[1] is None:
        pairs = zip(
            small.designs[:-1], [*large.designs, *large.designs[-1:] * len(small.designs)], strict=False
        )
        lacking = [name for own, other in pairs for name in own.names if name not in other.names]
        return f"only the smaller has {lacking[0]}" if lacking else ""
    chosen = evenly(np.arange(rows[0].rows), _ROWS_FOR_NESTING)
    ours, our_offset = _parts(small, rows[0].take(chosen))
    theirs, their_offset = _parts(large, rows[1].take(chosen))
    for part in ours:
        basis = next((own.values for own in theirs if own.output == part.output), np.zeros((len(chosen), 0)))
        basis = basis if part.predictor.intercept else np.column_stack([np.ones(len(chosen)), basis])
        gap = our_offset[:, part.output] - their_offset[:, part.output]
        wanted, basis = np.column_stack([part.values, gap]), np.linalg.qr(basis)[0]
        left = np.linalg.norm(wanted - basis @ (basis.T @ wanted), axis=0)
        for k in np.flatnonzero(left > 1e-9 * np.linalg.norm(wanted, axis=0) + 1e-12)[:1]:
            return f"only the smaller has {[*part.names, 'its offset or exposure'][k]}"
    return ""


def _is_within_a_larger_effect(small: FittedLinear, large: FittedLinear, name: str) -> bool:
    def groups(text: str) -> str:
        return text.rpartition("|")[2]

    return any(
        own.name == name and groups(name) == groups(other.name) and set(own.terms) <= set(other.terms)
        for own in small.random_effects
        for other in large.random_effects
    )


def _parts(fitted: FittedLinear, features: Features) -> tuple[list[Part], np.ndarray]:
    columns = formula_columns(fitted.schema, features)
    parts, offset = by_output(fitted.family, [own.evaluate(columns, features) for own in fitted.designs])
    if features.exposure is not None:
        offset[:, fitted.family.log_mean_outputs] += np.log(features.exposure)[:, None]
    return parts, offset
