"""A fitted linear model as a table."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special


class RatioTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True)
class Summary:
    """It prints as a regression table. `table` has the same numbers, indexed by parameter and term."""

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
        fit = f"Log-likelihood {self.log_likelihood:.4f} with {self.n_parameters} parameters on {self.rows:,.10g} rows"
        return "\n".join(
            [
                *lines,
                "",
                f"{fit}; AIC {self.aic:.2f}, BIC {self.bic:.2f}",
                f"Standard errors are from {self.errors_from}.",
            ]
        )

    __repr__ = __str__


def coefficient_table(
    terms: list[tuple[str, str]], estimate: np.ndarray, covariance: np.ndarray, level: float
) -> pd.DataFrame:
    error = np.sqrt(np.diag(covariance))
    z, reach = estimate / error, special.ndtri((1 + level) / 2) * error
    columns = {"estimate": estimate, "standard_error": error, "z": z, "p_value": 2 * special.ndtr(-abs(z))}
    index = pd.MultiIndex.from_tuples(terms, names=["parameter", "term"])
    return pd.DataFrame(columns | {"lower": estimate - reach, "upper": estimate + reach}, index)
