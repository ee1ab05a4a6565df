"""The network with no hidden layer, solved exactly, with standard errors."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import special
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from likelynet.data.dataset import Dataset, Features
from likelynet.data.observations import (
    Roles,
)
from likelynet.families import Family
from likelynet.linear import comparison, effects, summary
from likelynet.linear.fitted import FittedLinear
from likelynet.linear.fitting import Fitter
from likelynet.linear.formula import Terms
from likelynet.linear.information import DESCRIPTIONS, default_kind
from likelynet.linear.specification import Specification, target_of
from likelynet.linear.summary import RatioTest, Summary
from likelynet.models.fitted import check_level
from likelynet.models.model import ClassModel, NumericModel
from likelynet.models.settings import Progress, one_blas_thread, plain_torch
from likelynet.models.team import Team

_MOST_SAVED_EFFECTS = 200  # each takes two passes over the training rows


class GLM(NumericModel, ClassModel):
    """Each of a family's raw outputs is linear in the terms of one part of a formula.

    Args:
        formula: As in R: "y ~ a + b | c" models the first parameter on a and b, the second on c, and any others
            as constants. `offset(...)` is a term whose coefficient is 1. Columns of a target are joined with +.
            `s(x)` is a smooth, and `(1 | g)` or `(1 + x | g)` a random effect, in any part.
        family: A family, or "auto" to compare those that suit the target by their BIC.
        exposure: The column that multiplies the mean.
        information: Where standard errors come from: "observed", "expected" (as in R's betareg) or "robust".
        categorical: Columns of numbers to read as labels.
        drop: Columns to ignore.
        bounds: The lowest and highest value that the target can take, as for `Regressor`.
        order: For "ordinal", the labels from the lowest to the highest.

    Attributes:
        terms_: The parameter and term of each coefficient.
        coef_, standard_errors_, covariance_: In that order.
        log_likelihood_, aic_, bic_: Weights count as repeated rows. Smooths and random effects are integrated out.

    Examples:
        >>> ln.GLM("food_share ~ s(income) + area", "beta").fit(table).family_.name
        'beta'
    """

    fitted_: FittedLinear
    _training: tuple[Features, np.ndarray] | None = None  # the rows and their weights; never in a model file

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
        if self.__sklearn_is_fitted__() and self.predicts_classes:
            tags.estimator_type, tags.regressor_tags = "classifier", None
        else:
            tags.classifier_tags = None
        return tags

    def fit(
        self,
        table: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        event: Any = None,
        trials: Any = None,
    ) -> Self:
        """Find the maximum of the likelihood.

        Args:
            table: A data frame, the path of a file, or what `open_table` returns.
            y: If given, it takes the place of the formula's target.
            sample_weight: How many rows each row stands for. This and the next three are each a column's name,
                or a value for each row.
            groups: Standard errors are clustered by these groups.
            event: 1 where the target was seen, and 0 where it is only known to be larger.
            trials: The number of trials, where the target counts successes.
        """
        if self.information not in ("observed", "expected", "robust"):
            raise ValueError(
                f"information must be 'observed', 'expected' or 'robust', not {self.information!r}"
            )
        specification = Specification(
            self.formula, self.family, self.exposure, self.categorical, self.drop, self.bounds, self.order
        )
        roles = Roles(y, sample_weight, groups, event, trials, self.categorical)
        dataset, families, left, parts = specification.applied_to(table, roles)
        return self._solved(dataset, families, left, parts, dataset.groups)

    def _solved(
        self, dataset: Dataset, families: list[Family], left: Terms, parts: list[Terms], clusters: Any
    ) -> Self:
        # A trial step may overflow, and is then shortened.
        with plain_torch(), one_blas_thread(), np.errstate(all="ignore"):
            fitter = Fitter(dataset, left, parts, self.information, clusters)
            fitted = (
                comparison.best_of(fitter, families)
                if families[1:]
                else fitter.fit(families[0], fit_options=not isinstance(self.family, Family))
            )
        features = dataset.features
        self._training = (
            Features(features.numbers, features.codes, features.exposure, "row {}".format),
            dataset.weight,
        )
        return self.adopt(fitted.knowing(dataset))

    def refitted(self, dataset: Dataset, team: Team, progress: Progress | None) -> Self:
        fitted, parts = self._fitted, [design.terms for design in self._fitted.designs[:-1]]
        clusters = dataset.groups if fitted.clusters else None
        return clone(self)._solved(dataset, [self.family_], fitted.target_terms, parts, clusters)

    def _for_saving(self) -> FittedLinear:
        """With the marginal effects, since a file holds no rows to compute them from."""
        fitted = self._fitted
        if self._training and not list(
            itertools.islice(
                effects.contrasts(fitted, self._training[0]), _MOST_SAVED_EFFECTS, _MOST_SAVED_EFFECTS + 1
            )
        ):
            with contextlib.suppress(ValueError):  # then they are refused after loading too
                return dataclasses.replace(
                    fitted, marginal_effects=effects.marginal_effects(fitted, *self._training)
                )
        return fitted

    def _completed(self, roles: Roles) -> Roles:
        y = target_of(self._fitted.target_terms) if roles.y is None else roles.y
        return super()._completed(dataclasses.replace(roles, y=y))

    @property
    def terms_(self) -> list[tuple[str, str]]:
        """The parameter and the term of each coefficient."""
        return self._fitted.terms

    @property
    def coef_(self) -> np.ndarray:
        """The coefficients, in the order of `terms_`."""
        return self._fitted.coefficients

    @property
    def log_likelihood_(self) -> float:
        """At the maximum, with any smooths and random effects integrated out."""
        return self._fitted.log_likelihood

    @property
    def n_parameters_(self) -> int:
        """The coefficients, and one more for each variance, correlation and smooth."""
        return self._fitted.n_parameters

    def _information(self, wanted: str | None) -> str:
        name = wanted or default_kind(self.information, self._fitted.covariances)
        if name not in self._fitted.covariances:
            hint = "; fit with GLM(..., information='expected')" if name == "expected" else ""
            raise ValueError(
                f"this fit has standard errors of the kinds {list(self._fitted.covariances)}, not {name!r}{hint}"
            )
        return name

    @property
    def covariance_(self) -> np.ndarray:
        """Of the coefficients, from the kind of information that the summary names."""
        return self._fitted.covariances[self._information(None)]

    @property
    def standard_errors_(self) -> np.ndarray:
        """Of the coefficients, in the order of `terms_`."""
        return np.sqrt(np.diag(self.covariance_))

    @property
    def aic_(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * self.n_parameters_ - 2 * self.log_likelihood_

    @property
    def bic_(self) -> float:
        """The Bayesian information criterion, which asks more of each parameter. Lower is better."""
        return comparison.bic(self._fitted)

    def summary(self, level: float = 0.95, information: str | None = None) -> Summary:
        """Coefficients, standard errors, z and p values, confidence intervals, and the fit's likelihood.

        Examples:
            >>> model.summary().table.shape
            (5, 6)
        """
        check_level(level)
        fitted, kind = self._fitted, self._information(information)
        return Summary(
            self.formula,
            self.family_.name,
            summary.coefficient_table(self.terms_, self.coef_, fitted.covariances[kind], level),
            fitted.links,
            level,
            DESCRIPTIONS[kind].format(clusters=fitted.clusters),
            *(fitted.total_weight, self.log_likelihood_, self.n_parameters_, self.aic_, self.bic_),
            summary.smooth_table(fitted),
            summary.random_effect_table(fitted),
            summary.notes(fitted),
        )

    def group_effects(self) -> pd.DataFrame:
        """Each level's estimated random effects, with their standard errors, on the scale of the linear predictor.

        Examples:
            >>> len(ln.GLM("food_share ~ (1 | area)", "beta").fit(table).group_effects())
            3
        """
        return summary.level_table(self._fitted)

    @property
    def _with_errors(self) -> FittedLinear:
        if self._fitted.root is None:
            raise ValueError(
                "this model was saved by likelynet 0.1.0, and lacks what effects need; fit it again"
            )
        return self.fitted_

    def marginal_effects(self, X: Any = None, level: float = 0.95) -> pd.DataFrame:
        """How much each column changes the mean or a class's probability, on average, with standard errors.

        For a number, that is the change per unit. For a category, it is each label's difference from the first.
        The average is over the rows of X, or else over the training rows.

        Examples:
            >>> model.marginal_effects().index[0]
            'income'
        """
        check_level(level)
        fitted, rows = self._with_errors, self._training
        if X is not None:
            rows = (features := self.read_features(X), np.ones(features.rows))
        with plain_torch():
            found = effects.marginal_effects(fitted, *rows) if rows else fitted.marginal_effects
        if found is None:
            raise ValueError(
                "a model file holds no rows to average over; give some, as in marginal_effects(table)"
            )
        table = pd.DataFrame(found, columns=["term", "estimate", "error"])
        return summary.estimates_table(
            pd.Index(table["term"]), table["estimate"].to_numpy(float), table["error"].to_numpy(float), level
        )

    def effect_curve(
        self,
        column: str,
        values: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        parameter: str | None = None,
    ) -> pd.DataFrame:
        """The mean as one column varies, in the target's units: its `estimate`, and a band from `lower` to `upper`.

        Args:
            column: It becomes the index.
            values: By default its labels, or 100 points across its training range.
            at: Values for other columns. The rest are at their mean or their commonest label. Random effects are 0.
            level: The probability that the band holds the true mean at a point.
            parameter: A parameter to give in place of the mean, such as "scale".

        Examples:
            >>> list(model.effect_curve("income", at={"area": "town"}))
            ['estimate', 'lower', 'upper']
        """
        check_level(level)
        shown, rows = effects.along(self._with_errors, column, values, at)
        with plain_torch():
            return effects.curve(
                self.fitted_, column, shown, self.fitted_.linear(rows, "typical"), level, parameter
            )

    def centiles(
        self,
        column: str,
        values: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        levels: Sequence[float] = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97),
    ) -> pd.DataFrame:
        """A reference chart: the target's quantile at each of `levels`, for a new group, as one column varies.

        The other arguments are those of `effect_curve`.

        Examples:
            >>> model.centiles("income", levels=[0.1, 0.9]).shape
            (100, 2)
        """
        return effects.centiles(
            self._with_errors, column, *effects.along(self._with_errors, column, values, at), levels
        )

    def z_scores(self, X: Any, y: Any = None) -> np.ndarray:
        """Where each row's target lies in its distribution, as a standard normal score. 0 is the median.

        A value that has a probability of its own is placed at the middle of it. Without y, the target is in X.

        Examples:
            >>> model.z_scores(table[:3]).shape
            (3,)
        """
        dataset = self.read(X, Roles(y))
        if (
            dataset.observed.empty_targets
            or self.family_.support.is_censored
            or self.family_.support.event_shape(self.family_.n_outputs)
        ):
            raise ValueError(
                "z-scores need one observed number in every row; leave out empty or censored targets"
            )
        value, *trials = dataset.target.T
        predictions = self.fitted_.predictions(dataset.features, *trials)
        half = predictions.distribution.law.mass(torch.from_numpy(value.copy())).numpy() / 2
        below, above = predictions.cdf(value) - half, predictions.sf(value) + half
        return np.where(below < above, special.ndtri(below), -special.ndtri(above))

    def likelihood_ratio_test(self, other: GLM) -> RatioTest:
        """Whether the larger of two models fits better than chance explains. The smaller must be nested in it.

        Examples:
            >>> model.likelihood_ratio_test(ln.GLM("food_share ~ log(income)", "beta").fit(table)).df
            2
        """
        small, large = sorted([self, other], key=lambda model: model.n_parameters_)
        rows = [own._training and own._training[0] for own in (small, large)]
        return comparison.ratio_test(small.fitted_, large.fitted_, rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """As in scikit-learn: the accuracy for classes, and R² for numbers."""
        if not self.predicts_classes:
            return super().score(X, y, sample_weight)
        return accuracy_score(y, ClassModel.predict(self, X), sample_weight=sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The mean, which for a target of 0 and 1 is the probability. For other classes, the likeliest."""
        has_labels = self.predicts_classes and (
            self.family_.n_outputs > 1 or self.classes_.tolist() != [0, 1]
        )
        return ClassModel.predict(self, X) if has_labels else super().predict(X)
