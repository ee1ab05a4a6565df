"""Say in plain words whether the assumed distribution is right.

A fault is reported only if chance cannot explain it and it is large enough to matter: with enough rows, any
model is measurably wrong.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from likelynet.diagnostics.outcomes import Outcomes
from likelynet.diagnostics.wording import totals_in_words
from likelynet.families.remedies import Symptom, remedy_for
from likelynet.models.choice import takes_classes

_ERRORS = 3.3  # one chance in 1,000 for each of about ten checks
_FEW_ROWS = 100  # with fewer, a coverage of 80% could still pass for 90%
_SHIFT = 0.03  # in coverage, or in the share of rows above the median; at 90%, that is a third more misses
_MISSED_TOTAL = 0.05  # less than this seldom changes a budget
_CALIBRATION_BINS, _MISCALIBRATED = 8, 0.03
_RARE = 0.15  # below this share, always saying no is right so often that accuracy tells nothing
_MISSED_EVENTS = 0.1  # as a share of their number


@dataclass(frozen=True)
class Verdict:
    """What the checks found on some `rows`: a `headline` with the main figures, and any `problems`."""

    headline: str
    problems: list[str]
    rows: int

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    @property
    def conclusion(self) -> str:
        """That, as a sentence."""
        if self.problems:
            return "The predicted distributions do not fit these rows."
        caveat = f", though {self.rows} rows are too few to show much" if self.rows < _FEW_ROWS else ""
        return f"There is no sign that the predicted distributions are wrong{caveat}."

    def __str__(self) -> str:
        return "\n".join(
            [f"{self.conclusion} {self.headline}", *(f"- {problem}" for problem in self.problems)]
        )


def verdict(distribution: Any, y: Any, sample_weight: Any = None) -> Verdict:
    """Check `model.predict_distribution(X)` or `family.distribution(raw)` against held-out targets.

    Examples:
        >>> ln.diagnostics.verdict(model.predict_distribution(table), table["food_share"]).rows
        2000
    """
    return judge(Outcomes.of(distribution, y, sample_weight))


def judge(outcomes: Outcomes) -> Verdict:
    family = outcomes.predictions.family
    if takes_classes(family):
        headline, problems = _judge_classes(outcomes)
    elif outcomes.has_quantiles:
        headline, problems = _judge_numbers(outcomes)
    else:
        return Verdict(
            "Targets of mixed kinds are checked one at a time: verdict(predictions[name], y[name]).", [], 0
        )
    if outside := int(outcomes.outside_support.sum()):
        problems.insert(
            0, f"{family.name} takes only {family.support}, so it finds {outside:,} of the rows impossible."
        )
    return Verdict(headline, problems, len(outcomes))


def _judge_numbers(outcomes: Outcomes) -> tuple[str, list[str]]:
    (pit, shares, count), family = outcomes.pooled, outcomes.predictions.family

    def excess(rows: np.ndarray, expected: float, least: float) -> float:
        gap = shares @ rows - expected
        # The last term keeps a few rows in a far tail from counting as evidence.
        return (
            gap
            if abs(gap) > max(least, _ERRORS * np.sqrt(expected * (1 - expected) / count) + 2 / count)
            else 0.0
        )

    def advice(symptom: Symptom) -> str:
        return f": try {name}." if (name := remedy_for(family, symptom)) else "."

    within = {level: np.abs(pit - 0.5) <= level / 2 for level in (0.5, 0.9)}
    wide, central = excess(within[0.9], 0.9, _SHIFT), excess(within[0.5], 0.5, _SHIFT + 0.01)
    problems = []
    if wide < 0:
        problems.append(f"The intervals are too narrow{advice('narrow')}")
    elif wide > 0:
        problems.append(f"The intervals are too wide{advice('wide')}")
    elif central:
        shape: Symptom = "peaked" if central > 0 else "flat"
        covered = f"The 50% intervals covered {shares @ within[0.5]:.0%}"
        problems.append(
            f"{covered}, so the target's distribution is more {shape} than predicted{advice(shape)}"
        )
    sides: list[tuple[Symptom, np.ndarray]] = [("upper tail", 1 - pit), ("lower tail", pit)]
    for side, tail in sides if wide >= 0 else ():
        beyond = [
            level for level in (0.01, 0.001, 0.0001) if excess(tail < level, level, max(level, 0.002)) > 0
        ]
        if beyond:
            seen = f"{shares @ (tail < beyond[0]):.2%} of rows lie beyond where {beyond[0]:.2%} should"
            problems.append(f"The {side} is too thin ({seen}){advice(side)}")
    if above := excess(pit > 0.5, 0.5, _SHIFT + 0.01):
        problems.append(
            f"The predicted medians are too {'low' if above > 0 else 'high'}, "
            f"with {0.5 + above:.0%} of rows above them{advice('skewed')}"
        )
    totals = ""
    if outcomes.totals:
        predicted, actual, error = outcomes.totals
        totals = f" Their total was {totals_in_words(predicted, actual)}."
        if _is_unbalanced(outcomes, predicted, actual, error):
            problems.append(
                f"The predicted means are too {'low' if predicted < actual else 'high'}: try the family auto, and "
                "check that these rows are like the training rows."
            )
    shared = family.support.is_censored or (
        not family.support.allows_missing and outcomes.predictions[:1].distribution.law.has_masses
    )
    unsure = "is censored" if family.support.is_censored else "lands exactly on an end"
    how = f" (a row that {unsure} counts in part)" if shared else ""
    return (
        f"The 90% intervals covered {shares @ within[0.9]:.0%} of {len(outcomes):,} held-out rows{how}.{totals}",
        problems,
    )


def _is_unbalanced(outcomes: Outcomes, predicted: float, actual: float, error: float) -> bool:
    if abs(predicted - actual) <= max(
        _ERRORS * error, _MISSED_TOTAL * outcomes.weight @ np.abs(outcomes.value)
    ):
        return False
    # A sample that happens to lack a large target has a low total and a small error. So ask the model's own draws.
    some = outcomes.sample(5000)
    draws = some.predictions.sample(400, random_state=0) @ some.weight
    own = some.weight @ some.value
    return not draws.min() <= own <= draws.max()


def calibration_bins(chances: np.ndarray, occurred: np.ndarray, weight: np.ndarray, bins: int) -> np.ndarray:
    """For bins of equal size along one column of chances: weight, mean chance, frequency and its standard error."""
    rows = []
    for part in np.array_split(np.argsort(chances, kind="stable"), min(bins, len(chances))):
        shares = weight[part] / weight[part].sum()
        error = np.sqrt(shares**2 @ (chances[part] * (1 - chances[part])))
        rows.append(
            (weight[part].sum() / weight.sum(), shares @ chances[part], shares @ occurred[part], error)
        )
    return np.array(rows).T


def _judge_classes(outcomes: Outcomes) -> tuple[str, list[str]]:
    (chances, occurred), weight = outcomes.class_chances, outcomes.weight
    if chances.shape[1] == 1 and not _RARE < (rate := np.average(chances[:, 0], weights=weight)) < 1 - _RARE:
        chance, outcome = (own[:, 0] if rate < 0.5 else 1 - own[:, 0] for own in (chances, occurred))
        return _judge_a_rare_event(chance, outcome, weight)
    if "probability" in outcomes.predictions.parameters:
        likeliest, right = np.maximum(chances, 1 - chances), np.where(chances > 0.5, occurred, 1 - occurred)
    else:
        likeliest, right = (
            chances.max(1, keepdims=True),
            np.take_along_axis(occurred, chances.argmax(1)[:, None], 1),
        )
    stated, actual = (np.average(values.mean(1), weights=weight) for values in (likeliest, right))
    problems: list[str] = []
    # The likeliest class, and then the commonest few on their own.
    columns = [
        (likeliest[:, 0], right[:, 0]),
        *((chances[:, k], occurred[:, k]) for k in np.argsort(-chances.mean(0))[:4]),
    ]
    for predicted, happened in columns:
        share, chance, frequency, error = calibration_bins(predicted, happened, weight, _CALIBRATION_BINS)
        misfit = np.sum(((frequency - chance) / (error + _CALIBRATION_BINS / len(weight))) ** 2)
        if (
            misfit > 26.1 and share @ np.abs(frequency - chance) > _MISCALIBRATED and not problems
        ):  # χ²₈ at 0.001
            worst = np.abs(frequency - chance).argmax()
            problems.append(
                f"The probabilities are not calibrated: what was given {chance[worst]:.0%} "
                f"happened {frequency[worst]:.0%} "
                "of the time. Check that these rows are like the training rows, or give them as validation_data."
            )
    return (
        f"The likeliest class was right on {actual:.0%} of {len(weight):,} held-out rows; "
        f"the model expected {stated:.0%}.",
        problems,
    )


def _judge_a_rare_event(
    chances: np.ndarray, occurred: np.ndarray, weight: np.ndarray
) -> tuple[str, list[str]]:
    """By counts of the rarer outcome: among all rows, among those rated highest, and among the rest."""
    order = np.argsort(-chances, kind="stable")
    is_top = (np.cumsum(weight[order]) <= 0.1 * weight.sum())[order.argsort()]
    problems: list[str] = []
    for where, rows in (
        ("in all", is_top | True),
        ("in the tenth of rows rated highest", is_top),
        ("in the other rows", ~is_top),
    ):
        expected, actual = weight[rows] @ chances[rows], weight[rows] @ occurred[rows]
        error = np.sqrt(weight[rows] ** 2 @ (chances * (1 - chances))[rows]) + weight.mean() / 2
        if abs(actual - expected) > max(_ERRORS * error, _MISSED_EVENTS * expected) and not problems:
            problems.append(
                f"The probabilities are not calibrated: they give {expected:,.0f} cases {where}, and there were "
                f"{actual:,.0f}. Check that these rows are like the training rows, or give them as validation_data."
            )
    actual = weight @ occurred
    found = (
        f" The tenth of rows that it rated highest held {weight @ (occurred * is_top) / actual:.0%} of them."
        if actual
        else ""
    )
    return (
        f"The rarer outcome occurred {actual:,.0f} times in {len(weight):,} held-out rows; the model expected "
        f"{weight @ chances:,.0f}.{found}",
        problems,
    )
