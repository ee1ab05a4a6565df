"""Which families a linear model compares, and which are special cases of others."""

import numpy as np

from likelynet.families import registry
from likelynet.families.advice import recommend
from likelynet.families.core.family import Family

_COUNTS = ["poisson", "negative_binomial", "com_poisson"]
_RIVALS = {
    "beta": ["logit_normal"],
    "zero_inflated_gamma": ["zero_inflated_lognormal"],
    "gamma": ["lognormal", "weibull", "inverse_gaussian", "normal", "student_t"],
    "normal": ["student_t"],
}
_SPECIAL_CASES = {
    "negative_binomial": ["poisson"],
    "com_poisson": ["poisson"],
    "zero_inflated_negative_binomial": ["poisson"],
    "beta_binomial": ["binomial"],
    "normal": ["fixed_normal"],
    "student_t": ["normal", "fixed_normal"],
    "sinh_arcsinh": ["normal", "fixed_normal"],
    "log_student_t": ["lognormal"],
    "generalised_extreme_value": ["gumbel"],
}


def candidates(y: np.ndarray) -> list[Family]:
    """The plainest comes first. Their likelihoods can be compared, as a whole number's cell has a width of 1."""
    names = [first := recommend(y).family]
    if y.shape[1] == 1 and first != "bernoulli":
        names += _RIVALS.get(first, [])
        names += ["gamma", "lognormal"] if first == "normal" and y.min() > 0 else []
        if y.min() >= 0 and not (y % 1).any():
            has_zeros = (y == 0).any()
            counts = _COUNTS + ["zero_inflated_poisson", "zero_inflated_negative_binomial"] * bool(has_zeros)
            # A density can beat any probability on a few different values, however badly it fits them.
            names = counts + (names if len(np.unique(y)) > 20 and y.min() > 1 else [])
    return [registry.family(name) for name in dict.fromkeys(names)]


def is_special_case(small: Family, large: Family) -> bool:
    """Whether `large` can be `small`, or come as near as one likes, with the same first raw outputs."""
    if small.name == large.name or small.name in _SPECIAL_CASES.get(large.name, ()):
        return True
    if (
        len(small.inner) == len(large.inner) == 1
        and type(small) is type(large)
        and small.support == large.support
    ):
        return small.n_outputs - small.inner[0].n_outputs <= large.n_outputs - large.inner[
            0
        ].n_outputs and is_special_case(small.inner[0], large.inner[0])
    has_more_outputs = len(large.inner) == 1 and large.n_outputs > large.inner[0].n_outputs
    return has_more_outputs and large.support == small.support and is_special_case(small, large.inner[0])
