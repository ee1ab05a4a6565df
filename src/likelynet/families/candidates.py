"""The families worth comparing for a target, and the cells in which to compare them fairly."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from likelynet.families import registry
from likelynet.families.combinators.censored import Censored
from likelynet.families.combinators.inflated import Inflated
from likelynet.families.combinators.mixture import Mixture
from likelynet.families.combinators.transformed import Bounded
from likelynet.families.core.family import Family
from likelynet.numerics.columns import TensorColumns

_HEAPED = 0.01  # the share of rows on one value, from which it counts as a heap
_ROWS_FOR_MIXTURES = 500
# One of their tails falls so fast that a single unforeseen row can cost thousands of nats.
_THIN_TAILED, _ROWS_FOR_THIN_TAILS = ("gumbel", "weibull", "inverse_gaussian", "sinh_arcsinh"), 300
_LARGEST_COUNT = 1000  # a median above this is an amount that happens to be whole
_REAL = ("normal", "student_t", "laplace", "logistic", "gumbel", "sinh_arcsinh")
_POSITIVE = ("gamma", "lognormal", "weibull", "inverse_gaussian")


class Candidates(NamedTuple):
    """`presumed` families suit the kind of target; `bounded` ones rest on a limit guessed from the sample."""

    presumed: list[Family]
    bounded: list[Family]
    plainest_first: bool = True  # a user's list is in no such order

    def those(self, test: Callable[[Family], object]) -> "Candidates":
        return self._replace(
            presumed=list(filter(test, self.presumed)), bounded=list(filter(test, self.bounded))
        )

    @property
    def families(self) -> list[Family]:
        return [*self.presumed, *self.bounded]

    def accepting(self, target: Tensor) -> "Candidates":
        """Those whose support holds these further rows."""
        columns = TensorColumns(target)
        return self.those(lambda f: f.accepts(TensorColumns(target.new_zeros(f.n_outputs)), columns).all())


def resolution(y: np.ndarray) -> float:
    """The step to which the target was rounded, or 0 if no value repeats and they are not whole numbers."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2:
        return 0.0
    gaps, whole = np.diff(values), bool(np.all(values == np.floor(values)))
    if counts.max() == 1 or (whole and np.median(gaps) == 1):
        return float(whole)
    return float(np.quantile(gaps, 0.25, method="lower"))


def _named(*names: str | Family) -> list[Family]:
    return [registry.family(name) for name in names]


def for_target(y: np.ndarray, *, exposure: bool = False) -> Candidates:
    """For one finite number per row. Every candidate has a finite mean; within a list, simpler ones come first."""
    if not exposure and np.isin(y, (0, 1)).all() and y.min() < y.max():
        return Candidates(_named("bernoulli"), [])
    found = _for_values(y)
    if len(y) < _ROWS_FOR_THIN_TAILS:
        found = found.those(lambda family: family.name not in _THIN_TAILED)
    if not exposure:
        return found
    able = [family for family in found.families if family.takes_exposure]
    if not able and y.min() < 0:
        raise ValueError(
            f"an exposure needs a target of counts or amounts, but the target goes down to {y.min():g}"
        )
    return Candidates(able or _named("gamma" if y.min() > 0 else "zero_inflated_gamma"), [])


def _for_values(y: np.ndarray) -> Candidates:
    values, counts = np.unique(y, return_counts=True)
    low, high = values[0], values[-1]
    whole = bool(np.all(values == np.floor(values)))

    def mixtures(*bases: tuple[str, int], beside: tuple[float, ...] = ()) -> list[Family]:
        # A component could sit on a repeated value and win by a spike.
        heap = counts[~np.isin(values, beside)].max(initial=0)
        allowed = len(y) >= _ROWS_FOR_MIXTURES and heap <= max(_HEAPED * len(y), 10)
        return [Mixture(*base) for base in bases if allowed]

    real = _named(*_REAL, *mixtures(("normal", 2), ("normal", 4)))
    if len(values) == 1:
        return Candidates(real[:1], [])
    if low >= 0 and whole and np.median(y) <= _LARGEST_COUNT:
        count = _named("poisson", "negative_binomial")
        count += _named("zero_inflated_poisson", "zero_inflated_negative_binomial") if low == 0 else []
        count += _named("com_poisson") if low <= 1 and y.var() < 1.5 * y.mean() else []
        count += (
            [Mixture("negative_binomial", 2)]
            if low <= 1 and len(y) >= 4 * _ROWS_FOR_MIXTURES and high > 10
            else []
        )
        others = _named("normal", "student_t", *(_POSITIVE[:2] if low > 0 else ()))
        return Candidates(count, others) if low <= 1 else Candidates(real, [*count, *others[2:]])
    ends = np.mean((y == 0) | ((y == 1) & (high == 1)))
    if low >= 0 and high <= 1:
        bases = _named("beta", "logit_normal", *mixtures(("beta", 3), beside=(0, 1)))
        if not ends:
            return Candidates(real, [*bases, *_named(*_POSITIVE)])
        inflated = _named("inflated_beta", *(Inflated(base, (0, 1)) for base in bases[1:]))
        # On a grid that happens to end at 0 or 1, the end is no more common than other values.
        heaped = ends >= _HEAPED and ((low, high) == (0, 1) or ends * len(y) > 2 * np.sort(counts)[-2])
        return Candidates(inflated, []) if heaped else Candidates(real, inflated)
    if low == 0 and ends >= _HEAPED and counts[0] > 1:
        others = [Inflated(base) for base in ("weibull", *mixtures(("lognormal", 2), beside=(0,)))]
        return Candidates(_named("zero_inflated_gamma", "zero_inflated_lognormal", "tweedie", *others), [])
    return Candidates(
        real, _named(*_POSITIVE, *mixtures(("lognormal", 2), ("lognormal", 4))) if low > 0 else []
    )


def for_bounds(y: np.ndarray) -> Candidates:
    """For censored rows of (lower bound, upper bound)."""
    positive = np.all(y[:, 1] > 0) and np.all((y[:, 0] >= 0) | (y[:, 0] == -np.inf))
    names = ("weibull", "lognormal", "gamma") if positive else ("normal", "logistic", "laplace", "gumbel")
    return Candidates([Censored(name) for name in names], [])


def between(y: np.ndarray, low: float, high: float) -> Candidates:
    """For a target that is known to lie from `low` to `high`."""
    bases = _named("beta", "logit_normal")
    if np.any((y == low) | (y == high)):
        bases = _named("inflated_beta", Inflated("logit_normal", (0, 1)))
    return Candidates([Bounded(base, low, high) for base in bases], [])


Symptom = Literal["narrow", "wide", "peaked", "flat", "upper tail", "lower tail", "skewed"]

_HEAVIER = {
    "poisson": "negative_binomial",
    "com_poisson": "negative_binomial",
    "zero_inflated_poisson": "zero_inflated_negative_binomial",
    "binomial": "beta_binomial",
    "zero_inflated_gamma": "zero_inflated_lognormal",
    "tweedie": "zero_inflated_lognormal",
    "lognormal": "log_student_t",
    "Censored(weibull)": "Censored('lognormal')",
    "Censored(gamma)": "Censored('lognormal')",
    **dict.fromkeys(["gamma", "weibull", "inverse_gaussian"], "lognormal or log_student_t"),
    **dict.fromkeys(["fixed_normal", "normal", "logistic", "laplace", "gumbel", "sinh_arcsinh"], "student_t"),
}


def remedy_for(family: Family, symptom: Symptom) -> str:
    """What to try when held-out targets show this symptom."""
    discrete = getattr(family.support, "discrete", False) or family.support.has_trials
    if symptom == "wide" and family.name == "poisson":
        return "com_poisson"
    # Heavy tails make a light-tailed family too wide in the middle, but only counts too narrow.
    if symptom in ("wide", "narrow") and not (family.name in _HEAVIER and discrete == (symptom == "narrow")):
        return "calibrate(X, y) on held-out rows, and check that these rows are like the training rows"
    if (
        symptom == "skewed"
        and family.support == registry.family("normal").support
        and family.name != "sinh_arcsinh"
    ):
        return "sinh_arcsinh"
    # The lognormal's upper tail is heavier than the gamma's or Weibull's, but its lower tail is lighter.
    lighter = symptom == "lower tail" and "lognormal" in _HEAVIER.get(family.name, "")
    if symptom not in ("flat", "skewed") and family.name in _HEAVIER and not lighter:
        return _HEAVIER[family.name]
    can_mix = (
        family.name in registry.available()
        and not family.cellwise
        and family.support.widths(family.n_outputs) == (1,)
    )
    return f"Mixture({family.name!r})" if can_mix else ""
