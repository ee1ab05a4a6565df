"""From a target's values to a family, and from a family to its activation and loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from likelynet.families import registry
from likelynet.families.core.family import Family
from likelynet.families.core.supports import in_single_precision

_SKEWED = 0.5  # the usual threshold of moderate skewness
_GUESS = (
    "This is a guess from the values alone; Regressor(family='auto') compares families given the features."
)


@dataclass(frozen=True)
class Advice:
    """A family for a target, with what follows from it. `family(advice.family, n_outputs=...)` builds it."""

    problem: str
    family: str
    n_outputs: int
    activation: str
    loss: str
    reason: str
    alternatives: dict[str, str]

    def __str__(self) -> str:
        lines = {
            "Problem": self.problem,
            "Family": self.family,
            "Outputs": self.n_outputs,
            "Activation": self.activation,
            "Loss": self.loss,
            "Reason": self.reason,
        }
        others = [f"  {name}: {suits}" for name, suits in self.alternatives.items()]
        return "\n".join(
            [
                *(f"{label + ':':<12}{text}" for label, text in lines.items()),
                *(["Alternatives:"] if others else []),
                *others,
            ]
        )

    __repr__ = __str__


def recommend(y: Any) -> Advice:
    """Guess the problem, family, outputs, activation and loss from a target's values.

    >>> recommend([0.2, 0.5, 0.9]).family
    'beta'
    >>> recommend(["cat", "dog", "bird"]).n_outputs
    3
    """
    dtype = getattr(y, "dtype", None)
    values = _checked(y)
    if getattr(dtype, "ordered", False) and len(labels := set(values.tolist())) > 2:
        return _advice(
            "ordered classes", "ordinal", len(labels), "its categories have an order", "categorical"
        )
    if values.ndim == 2:
        return _for_rows(values)
    is_label = values.dtype.kind not in "iuf" or getattr(dtype, "name", None) == "category"
    distinct = len(set(values.tolist())) if is_label else len(np.unique(values))
    if distinct == 2 or (distinct == 1 and (is_label or values[0] in (0, 1))):
        coded = "" if set(values.tolist()) <= {0, 1} else " (give them to the loss as 0 and 1)"
        return _advice("binary classification", "bernoulli", 1, f"it takes two values at most{coded}")
    if is_label:
        return _advice("classification", "categorical", distinct, f"it holds {distinct} labels", "ordinal")
    return _for_numbers(values.astype(float), distinct)


def _checked(y: Any) -> np.ndarray:
    if hasattr(y, "detach"):
        y = y.detach().cpu()
        y = y.double() if y.is_floating_point() else y
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.size == 0 or values.ndim not in (1, 2):
        raise ValueError(
            f"y has shape {values.shape}; give one value, or one row of values, for each example"
        )
    if values.dtype.kind in "mM":
        raise ValueError("y holds dates or durations; convert them to numbers, such as days")
    missing = values != values if values.dtype.kind != "O" else np.vectorize(_is_missing)(values)
    if missing.any() and values.ndim == 1:
        raise ValueError(
            f"{missing.sum()} of {len(values)} targets are missing, such as the one at position "
            f"{missing.argmax()}. Drop those rows."
        )
    if values.dtype.kind == "O" and not any(isinstance(value, str | bool) for value in values.flat):
        values = np.where(missing, np.nan, values).astype(float)
    if values.ndim == 1 and values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        raise ValueError(
            f"{infinite.sum()} of {len(values)} targets are infinite, such as the one at position "
            f"{infinite.argmax()}. Drop those rows, or see Censored for values known only to exceed a bound."
        )
    return values


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _advice(
    problem: str, name: str, n_outputs: int | None, because: str, *others: str, **notes: str
) -> Advice:
    family = registry.family(name, n_outputs=n_outputs)
    derivation = family.derivation
    return Advice(
        problem,
        name,
        family.n_outputs,
        family.activation,
        f"{derivation.loss_name}: {derivation.loss}",
        f"The target suggests {name} because {because}. {_GUESS}",
        {**{other: registry.family(other).derivation.suits for other in others}, **notes},
    )


def _for_numbers(y: np.ndarray, distinct: int) -> Advice:
    low, high, zeros = y.min(), y.max(), np.mean(y == 0)
    whole = bool(np.all(y == np.floor(y)))
    if low > 0 and high < 1:
        because = "every value is strictly between 0 and 1"
        return _advice("proportion", "beta", None, because, "beta_shapes", "logit_normal", "normal")
    if low >= 0 and high <= 1:
        because = f"the values run from 0 to 1, and {np.mean((y == 0) | (y == 1)):.1%} are exactly on an end"
        return _advice("proportion", "inflated_beta", None, because, "binomial", "beta_binomial")
    if whole and 0 <= low <= 1:
        return _for_counts(y, distinct)
    others = ["von_mises"] if low >= -np.pi - 1e-6 and 3 < high <= in_single_precision(2 * np.pi) else []
    if low == 0 and zeros >= 0.01 and (y == 0).sum() > 1:
        because = f"the values are amounts, and {zeros:.1%} are exactly 0"
        return _advice(
            "amount with zeros", "zero_inflated_gamma", None, because, "zero_inflated_lognormal", "tweedie"
        )
    scaled = y / (np.abs(y).max() or 1)
    skewness = np.mean((scaled - scaled.mean()) ** 3) / scaled.std() ** 3 if distinct > 1 else 0.0
    if low > 0 and skewness > _SKEWED:
        because = f"the values are positive and skewed to the right (skewness {skewness:.2g})"
        others += [
            "lognormal",
            "weibull",
            "inverse_gaussian",
            "log_student_t",
            "generalised_pareto",
            *["negative_binomial"] * whole,
        ]
        return _advice("positive amount", "gamma", None, because, *others)
    others += ["fixed_normal", "student_t", "laplace", "logistic", "sinh_arcsinh", "gumbel", "spline"]
    others += ["generalised_extreme_value"]
    others += ["gamma"] * bool(low > 0) + ["ordinal"] * (whole and distinct <= 12)
    return _advice("regression", "normal", None, "the values are numbers with no sign of a bound", *others)


def _for_counts(y: np.ndarray, distinct: int) -> Advice:
    ratio = y.var() / y.mean()
    name = "negative_binomial" if ratio > 1 + max(0.1, 3 * np.sqrt(2 / len(y))) else "poisson"
    because = (
        f"the values are whole numbers from {y.min():g} up, with a variance {ratio:.2g} times their mean"
    )
    others = [other for other in ("poisson", "negative_binomial", "com_poisson") if other != name]
    if y.min() == 0:
        others += ["zero_inflated_poisson", "zero_inflated_negative_binomial"]
    if distinct <= 20:
        others += ["categorical", "ordinal"]
    return _advice("count", name, None, because, *others)


def _for_rows(y: np.ndarray) -> Advice:
    if y.dtype.kind not in "biuf":
        raise ValueError("y has several columns, and some hold labels; ask for each alone, and see Joint")
    y, width = y.astype(float), y.shape[1]
    apart = {"Joint([...])": "targets of different kinds, or with missing cells"}
    ties = np.mean(y[:, 0] == y[:, 1]) > 0.1 and not np.all(y == np.floor(y))
    if width == 2 and np.all(y[:, 0] <= y[:, 1]) and (ties or np.isinf(y).any()):
        name = "weibull" if np.all(y[:, 1] > 0) and np.all((y[:, 0] >= 0) | np.isinf(y[:, 0])) else "normal"
        return _advice(
            "censored values", name, None, f"its rows look like bounds; wrap it as Censored({name!r})"
        )
    if not np.isfinite(y).all():
        raise ValueError(
            f"{(~np.isfinite(y)).sum()} cells of y are missing or infinite. Ask for each column alone; "
            "Joint([...]) takes several targets with missing cells."
        )
    sums_to_one = np.all(y >= 0) and np.allclose(y.sum(1), 1, atol=1e-4)
    if np.isin(y, (0, 1)).all() and not sums_to_one:
        return _advice("multi-label classification", "bernoulli", width, "each column is yes or no")
    if sums_to_one and np.all(y > 0):
        return _advice("shares", "dirichlet", width, "each row holds positive shares of 1", "categorical")
    if sums_to_one:
        return _advice(
            "classification", "categorical", width, "each row is one-hot, or soft labels with zeros"
        )
    if width == 2 and np.all((y == np.floor(y)) & (y[:, :1] >= 0) & (y[:, :1] <= y[:, 1:])):
        because = "its rows look like (successes, trials)"
        return _advice("successes out of trials", "binomial", None, because, "beta_binomial", **apart)
    because = f"it has {width} columns of numbers"
    return _advice("regression", "fixed_normal", width, because, "multivariate_normal", **apart)


def explain(family: str | Family) -> str:
    """How a family's activation and loss follow from its distribution, in three steps.

    Examples:
        >>> "cross-entropy" in ln.explain("bernoulli")
        True
    """
    family = registry.family(family)
    steps = family.derivation
    return (
        f"{family.name}: {steps.suits}\n\n"
        f"1. Assume a distribution for the target t.\n     {steps.distribution}\n"
        f"   The activation maps the raw outputs into its parameters' range.\n     {family.activation}\n"
        f"2. Write the likelihood of one row.\n     {steps.likelihood}\n"
        f"3. Take the negative logarithm. That is the loss: {steps.loss_name}.\n     {steps.loss}\n"
        f"   {steps.constant}"
    )
