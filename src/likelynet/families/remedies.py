"""Which family to try when held-out targets show that one is wrong."""

from typing import Literal

from likelynet.families import registry
from likelynet.families.core.family import Family

Symptom = Literal["narrow", "wide", "peaked", "flat", "upper tail", "lower tail", "skewed"]

_HEAVIER = {
    "poisson": "negative_binomial",
    "com_poisson": "negative_binomial",
    "zero_inflated_poisson": "zero_inflated_negative_binomial",
    "binomial": "beta_binomial",
    **dict.fromkeys(["zero_inflated_gamma", "tweedie"], "Inflated(Mixture(gamma, 2), at=0)"),
    "zero_inflated_lognormal": "Inflated(Mixture(lognormal, 2), at=0)",
    "lognormal": "Mixture(lognormal, 2)",
    "Censored(weibull)": "Censored(lognormal)",
    "Censored(gamma)": "Censored(lognormal)",
    **dict.fromkeys(["gamma", "inverse_gaussian"], "lognormal, or with an exposure Mixture(gamma, 2)"),
    "weibull": "lognormal",
    **dict.fromkeys(["fixed_normal", "normal", "logistic", "laplace", "gumbel", "sinh_arcsinh"], "student_t"),
}


def remedy_for(family: Family, symptom: Symptom) -> str:
    """What to try when held-out targets show this symptom."""
    discrete = getattr(family.support, "discrete", False) or family.support.has_trials
    if symptom == "wide" and family.name == "poisson":
        return "com_poisson"
    # Heavy tails make a light-tailed family too wide in the middle, but only counts too narrow.
    if symptom in ("wide", "narrow") and not (family.name in _HEAVIER and discrete == (symptom == "narrow")):
        if family.support.widths(family.n_outputs) != (1,):  # `calibrate` takes one observed value a row
            return "validation_data that is like these rows"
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
    return f"Mixture({family.name}, 2)" if can_mix else ""
