"""The network with no hidden layer, solved exactly, with standard errors."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import torch
from scipy import special
from sklearn.base import clone
from sklearn.utils import Tags

from likelynet.data.dataset import Dataset
from likelynet.data.learning import FeatureRules, learn_dataset, named_columns
from likelynet.data.messages import option
from likelynet.data.observations import (
    ColumnNames,
    Computed,
    Observations,
    Roles,
    observe,
    report_empty_targets,
)
from likelynet.data.source import as_source
from likelynet.data.table import Table
from likelynet.families import Family, candidates
from likelynet.families.advice import recommend
from likelynet.linear.design import Design, Terms, columns_of, parse
from likelynet.linear.fitted import FittedLinear, fit_linear
from likelynet.linear.information import DESCRIPTIONS
from likelynet.linear.summary import RatioTest, Summary, coefficient_table
from likelynet.models import choice
from likelynet.models.model import ClassModel, NumericModel
from likelynet.models.settings import Progress, plain_torch
from likelynet.models.team import Team


class GLM(NumericModel, ClassModel):
    """Each of a family's raw outputs is linear in the terms of one part of a formula.

    Args:
        formula: As in R: "y ~ a + b | c" models the first parameter on a and b, the second on c, and any others
            as constants. `offset(...)` is a term whose coefficient is 1. Columns of a target are joined with +.
        family: A family, or "auto" for the one that `recommend` gives.
        exposure: The column that multiplies the mean.
        information: Where standard errors come from: "observed", "expected" (as in R's betareg) or "robust".
        categorical, drop, bounds: As for `Regressor`.
        order: For "ordinal", the labels from the lowest to the highest.

    Attributes:
        terms_: The parameter and term of each coefficient.
        coef_, standard_errors_, covariance_: In that order.
        log_likelihood_, aic_, bic_: Weights count as repeated rows.
    """

    fitted_: FittedLinear

    def __init__(
        self,
        formula: str,
        family: Any = "auto",
        exposure: str | None = None,
        information: str = "observed",
        *,
        categorical: Any = None,
        drop: Any = None,
        bounds: tuple[float, float] | None = None,
        order: Any = None,
    ) -> None:
        self.formula = formula
        self.family = family
        self.exposure = exposure
        self.information = information
        self.categorical = categorical
        self.drop = drop
        self.bounds = bounds
        self.order = order

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = None
        return tags

    def fit(
        self, table: Any, y: Any = None, sample_weight: Any = None, *, event: Any = None, trials: Any = None
    ) -> Self:
        """Find the maximum of the likelihood.

        Args:
            table: A data frame, the path of a file, or what `open_table` returns.
            y: If given, it takes the place of the formula's target.
            sample_weight, event, trials: As for `Regressor`: a column's name, or a value for each row.
        """
        if self.information not in ("observed", "expected", "robust"):
            raise ValueError(
                f"information must be 'observed', 'expected' or 'robust', not {self.information!r}"
            )
        if isinstance(self.family, list | tuple):
            raise ValueError("a formula takes one family; fit each and compare their AIC")
        cells = as_source(table).whole
        if not cells.has_names or not cells.rows:
            raise ValueError("a formula needs a table with named columns and at least one row")
        left = parse(self.formula)[0]
        observed = observe(
            cells,
            Roles(_target_of(left) if y is None else y, sample_weight, None, event, trials, self.categorical),
        )
        report_empty_targets(
            observed.empty_targets, cells.rows - observed.empty_targets, observed.target_names
        )
        if not observed.table.rows:
            raise ValueError(
                "every sample_weight is zero, so there is nothing to fit; give some rows a positive weight"
            )
        parts = parse(self.formula, self._free_columns(cells, observed))[1]
        rules = FeatureRules(
            self.categorical, self.drop, self.exposure, columns_of([term for part in parts for term in part])
        )
        dataset, family = self._dataset_and_family(observed, rules)
        return self.adopt(self._solved(dataset, family, left, parts))

    def _free_columns(self, table: Table, observed: Observations) -> tuple[str, ...]:
        """Those that a dot in the formula may stand for."""
        taken = table.positions_of(self.drop, option("drop")) | table.positions_of(
            self.exposure, option("exposure")
        )
        taken |= {table.position(column.name) for column in observed.columns}
        return tuple(table.names[k] for k in named_columns(table) if k not in taken)

    def _dataset_and_family(self, observed: Observations, rules: FeatureRules) -> tuple[Dataset, Family]:
        wanted = self.family
        if self.order is not None or (self.bounds is None and choice.holds_classes(wanted, observed)):
            if choice.is_auto(wanted) and observed.is_ordered and len(set(observed.y.tolist())) > 2:
                wanted = "ordinal"
            dataset = learn_dataset(
                observed, choice.class_target(wanted, self.order, observed), rules, observed.table.rows
            )
            family = choice.class_family(wanted, self.order, dataset.schema.target)
        else:
            dataset = learn_dataset(
                observed, choice.numeric_target(wanted, observed), rules, observed.table.rows
            )
            wanted = choice.adapted(wanted, dataset, self.bounds)
            if choice.is_auto(wanted):
                is_censored = dataset.schema.target.form == "bounds"
                wanted = (
                    candidates.for_bounds(dataset.target).families
                    if is_censored
                    else recommend(dataset.target).family
                )
            family = choice.named_families(wanted)[0].sized_for(torch.from_numpy(dataset.target).squeeze(-1))
        choice.check_target(family, dataset)
        return dataset, family if isinstance(self.family, Family) else family.without_unseen(
            torch.from_numpy(dataset.target)
        )

    def _solved(self, dataset: Dataset, family: Family, left: Terms, parts: list[Terms]) -> FittedLinear:
        fit_options, expected = not isinstance(self.family, Family), self.information == "expected"
        with plain_torch():
            return fit_linear(dataset, family, left, parts, fit_options=fit_options, expected=expected)

    def refitted(self, dataset: Dataset, team: Team, progress: Progress | None) -> Self:
        parts = [design.terms for design in self._fitted.designs[:-1]]
        return clone(self).adopt(self._solved(dataset, self.family_, self.fitted_.target_terms, parts))

    def _completed(self, roles: Roles) -> Roles:
        y = _target_of(self._fitted.target_terms) if roles.y is None else roles.y
        return super()._completed(dataclasses.replace(roles, y=y))

    @property
    def terms_(self) -> list[tuple[str, str]]:
        return self._fitted.terms

    @property
    def coef_(self) -> np.ndarray:
        return self._fitted.coefficients

    @property
    def log_likelihood_(self) -> float:
        return self._fitted.log_likelihood

    @property
    def n_parameters_(self) -> int:
        return self._fitted.n_parameters

    def _information(self, wanted: str | None) -> str:
        name = wanted or (self.information if self.information in self._fitted.covariances else "outer")
        if name not in self._fitted.covariances:
            hint = "; fit with GLM(..., information='expected')" if name == "expected" else ""
            raise ValueError(
                f"this fit has standard errors of the kinds {list(self._fitted.covariances)}, not {name!r}{hint}"
            )
        return name

    @property
    def covariance_(self) -> np.ndarray:
        return self._fitted.covariances[self._information(None)]

    @property
    def standard_errors_(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance_))

    @property
    def aic_(self) -> float:
        return 2 * self.n_parameters_ - 2 * self.log_likelihood_

    @property
    def bic_(self) -> float:
        return math.log(self._fitted.total_weight) * self.n_parameters_ - 2 * self.log_likelihood_

    def summary(self, level: float = 0.95, information: str | None = None) -> Summary:
        """Coefficients, standard errors, z and p values, confidence intervals, and the fit's likelihood."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")
        kind = self._information(information)
        table = coefficient_table(self.terms_, self.coef_, self._fitted.covariances[kind], level)
        fit = (self._fitted.total_weight, self.log_likelihood_, self.n_parameters_, self.aic_, self.bic_)
        return Summary(
            self.formula, self.family_.name, table, self._fitted.links, level, DESCRIPTIONS[kind], *fit
        )

    def likelihood_ratio_test(self, other: "GLM") -> RatioTest:
        """Whether the larger of two models fits better than chance explains. The smaller must be nested in it."""
        small, large = sorted([self, other], key=lambda model: model.n_parameters_)
        if not np.allclose(
            [small.fitted_.total_weight, small.fitted_.target_sum],
            [large.fitted_.total_weight, large.fitted_.target_sum],
            rtol=1e-9,
        ):
            raise ValueError(
                "the two models were fitted to different rows or targets; fit both to the same table"
            )
        statistic, df = (
            2 * (large.log_likelihood_ - small.log_likelihood_),
            large.n_parameters_ - small.n_parameters_,
        )
        if not df or statistic < -1e-6:
            raise ValueError("neither model is nested in the other; compare their aic_ instead")
        return RatioTest(statistic, df, float(special.chdtrc(df, max(statistic, 0))))

    def predict(self, X: Any) -> np.ndarray:
        """The mean, which for a target of 0 and 1 is the probability. For other classes, the likeliest."""
        has_labels = self.predicts_classes and (
            self.family_.n_outputs > 1 or self.classes_.tolist() != [0, 1]
        )
        return ClassModel.predict(self, X) if has_labels else super().predict(X)


def _target_of(left: Terms) -> ColumnNames | Computed:
    """The left side of a formula."""
    names = tuple(columns_of(left))
    if all(len(term) == 1 and term[0][1] == "lookup" for term in left):
        return ColumnNames(names)
    return Computed(names, lambda columns: Design(left).term_values(columns, len(columns[names[0]]))[1])
