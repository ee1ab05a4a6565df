"""A fitted linear model as a table."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from likelynet.linear.fitted import FittedLinear


class RatioTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True)
class Summary:
    """It prints as a regression table. `table`, `smooths` and `random_effects` have the same numbers."""

    formula: str
    family: str
    table: pd.DataFrame
    links: dict[str, str]
    level: float
    errors_from: str
    rows: float
    log_likelihood: float
    n_parameters: int
    aic: float
    bic: float
    smooths: pd.DataFrame
    random_effects: pd.DataFrame
    notes: list[str]

    def __str__(self) -> str:
        lines, width = [f"{self.family}: {self.formula}"], max(len(term) for _, term in self.table.index)
        ends = [f"{100 * tail:g}%" for tail in ((1 - self.level) / 2, (1 + self.level) / 2)]
        header = " " * width + "".join(f"{name:>12}" for name in ("estimate", "std. error", "z", "p", *ends))
        for parameter, rows in itertools.groupby(self.table.itertuples(name=None), lambda row: row[0][0]):
            lines += [
                "",
                f"{parameter} = {self.links[parameter]}(linear predictor)".replace(
                    "identity(linear predictor)", "linear predictor"
                ),
                header,
            ]
            for (_, term), estimate, error, z, p, lower, upper in rows:
                shown = f"{p:.3g}" if p > 1e-300 else "<1e-300"
                lines.append(
                    f"{term:{width}}{estimate:12.6g}{error:12.5g}{z:12.3f}{shown:>12}{lower:12.5g}{upper:12.5g}"
                )
        for table in (self.smooths, self.random_effects):
            if len(table):
                shown = table.reset_index().to_string(index=False, float_format="{:.4g}".format, na_rep="")
                lines += ["", shown.replace("degrees_of_freedom", "degrees of freedom")]
        fit = f"Log-likelihood {self.log_likelihood:.4f} with {self.n_parameters} parameters on {self.rows:,.10g} rows"
        return "\n".join(
            [
                *lines,
                "",
                f"{fit}; AIC {self.aic:.2f}, BIC {self.bic:.2f}",
                f"Standard errors are from {self.errors_from}.",
                *self.notes,
            ]
        )

    __repr__ = __str__


def coefficient_table(
    terms: list[tuple[str, str]], estimate: np.ndarray, covariance: np.ndarray, level: float
) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(terms, names=["parameter", "term"])
    return estimates_table(index, estimate, np.sqrt(np.diag(covariance)), level)


def estimates_table(index: pd.Index, estimate: np.ndarray, error: np.ndarray, level: float) -> pd.DataFrame:
    z, reach = estimate / np.where(error > 0, error, np.nan), special.ndtri((1 + level) / 2) * error
    columns = {"estimate": estimate, "standard_error": error, "z": z, "p_value": 2 * special.ndtr(-abs(z))}
    return pd.DataFrame(columns | {"lower": estimate - reach, "upper": estimate + reach}, index)


def smooth_table(fitted: FittedLinear) -> pd.DataFrame:
    return pd.DataFrame(fitted.smooths, columns=["parameter", "smooth", "degrees_of_freedom"]).set_index(
        ["parameter", "smooth"]
    )


def random_effect_table(fitted: FittedLinear) -> pd.DataFrame:
    """The correlation is with the effect's first term."""
    rows = []
    for own in fitted.random_effects:
        deviations = np.sqrt(own.prior.diagonal())
        for k, term in enumerate(own.terms):
            product = deviations[0] * deviations[k]
            correlation = own.prior[0, k] / product if k and product else np.nan
            rows.append((own.parameter, own.name, term, len(own.modes), deviations[k], correlation))
    table = pd.DataFrame(rows, columns=["parameter", "group", "term", "levels", "deviation", "correlation"])
    return table.set_index(["parameter", "group", "term"])


def notes(fitted: FittedLinear) -> list[str]:
    found = []
    for own in (own for own in fitted.random_effects if own.lacks_a_direction):
        found.append(
            f"The covariance of {own.name} is estimated at the edge of its range: some combination of its terms has "
            "zero variance. A random effect with fewer terms would do."
            if own.prior.any()
            else f"The variance of {own.name} is estimated at zero: its groups differ no more than chance explains."
        )
    sizes = {own.name: own.heights.shape[1] for design in fitted.designs for own in design.smooths}
    for name in dict.fromkeys(
        name for _, name, freedom in fitted.smooths if freedom > 0.9 * (sizes[name] + 1) > 5
    ):
        found.append(f"{name} uses nearly all the freedom that its knots allow; a larger k= may fit better.")
    if fitted.compared:
        scores = [
            f"{name} {own:.1f}" if isinstance(own, float) else f"{name} (no fit)"
            for name, own in fitted.compared.items()
        ]
        found.append(f"The family was chosen by BIC, which is better when lower: {', '.join(scores)}.")
    return found


def level_table(fitted: FittedLinear) -> pd.DataFrame:
    columns, rows = {own.name: own for own in fitted.schema.having("feature")}, []
    parts = [own.part for own in fitted.family.predictors if own.part is not None]
    designs = [fitted.designs[part] for part in parts if 0 <= part < len(fitted.designs)]
    groupings = [grouping for design in designs for grouping in design.groupings]
    for own, grouping in zip(fitted.random_effects, groupings, strict=True):
        errors = np.sqrt(own.covariances.diagonal(0, 1, 2) + (own.loadings**2).sum(-1))
        for k, keys in enumerate(grouping.levels):
            pairs = zip((columns[name] for name in grouping.columns), keys, strict=True)
            level = ":".join(
                column.labels[int(key)] if column.labels else column.show(key) for column, key in pairs
            )
            rows += [
                (own.parameter, own.name, level, *one)
                for one in zip(own.terms, own.modes[k], errors[k], strict=True)
            ]
    return pd.DataFrame(rows, columns=["parameter", "group", "level", "term", "estimate", "standard_error"])
