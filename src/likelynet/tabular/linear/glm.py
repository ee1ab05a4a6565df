"""The network with no hidden layer, solved exactly, with standard errors."""

import math
from typing import Any, Self

import numpy as np
import torch
from scipy import special
from sklearn.utils import Tags
from torch import Tensor

from likelynet.families import Family, registry
from likelynet.families.advice import recommend
from likelynet.families.core.loss import exposed
from likelynet.tabular import targets
from likelynet.tabular.classifier import ClassModel, takes_classes
from likelynet.tabular.inputs.table import Kind, Table
from likelynet.tabular.linear import information
from likelynet.tabular.linear.design import INTERCEPT, Design, Terms, columns_of, parse, read_columns
from likelynet.tabular.linear.solver import Block, FitError, Problem, orthonormal
from likelynet.tabular.linear.summary import RatioTest, Summary, coefficient_table
from likelynet.tabular.regressor import NumericModel
from likelynet.tabular.settings import plain_torch


class GLM(NumericModel, ClassModel):
    """Each of a family's raw outputs is linear in the terms of one part of a formula.

    Args:
        formula: As in R: "y ~ a + b | c" models the first parameter on a and b, the second on c, and any others
            as constants. `offset(...)` is a term whose coefficient is 1. Columns of a target are joined with +.
        family: A family, or "auto" for the one that `recommend` gives.
        exposure: The column that multiplies the mean.
        information: Where standard errors come from: "observed", "expected" (as in R's betareg) or "robust".

    Attributes:
        terms_: The parameter and term of each coefficient.
        coef_, standard_errors_, covariance_: In that order.
        log_likelihood_, aic_, bic_: Weights count as repeated rows.
    """

    def __init__(
        self, formula: str, family: Any = "auto", exposure: str | None = None, information: str = "observed"
    ) -> None:
        self.formula = formula
        self.family = family
        self.exposure = exposure
        self.information = information

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = None
        return tags

    @property
    def predicts_classes(self) -> bool:
        return hasattr(self, "classes_")

    def fit(self, table: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y`, if given, takes the place of the formula's target. `sample_weight` may name a column."""
        if self.information not in ("observed", "expected", "robust"):
            raise ValueError(
                f"information must be 'observed', 'expected' or 'robust', not {self.information!r}"
            )
        fitted = self._blank()
        with plain_torch():
            fitted._fit(Table(table, "the table"), y, sample_weight)
        return self._become(fitted)

    def _fit(self, table: Table, y: Any, sample_weight: Any) -> None:
        if table.names is None or not table.rows:
            raise ValueError("a formula needs a data frame with named columns and at least one row")
        weight_column = sample_weight if isinstance(sample_weight, str) else None
        if weight_column is not None:
            sample_weight = table.numbers([table.position(weight_column, "sample_weight")])[:, 0]
        weight = targets.as_weights(sample_weight, table.rows)
        left, parts = parse(
            self.formula, tuple(name for name in table.names if name not in (weight_column, self.exposure))
        )
        kept = np.flatnonzero(weight)
        table, y = table.subset(kept), None if y is None else targets.as_array(y, len(weight))[kept]
        self.designs_ = [Design(terms) for terms in [*parts, [[("1", "literal")]]]]
        self.target_terms_, self.levels_ = left, dict[str, list[str]]()
        names = [*columns_of([term for part in parts for term in part]), *filter(None, [self.exposure])]
        self.kinds_ = {name: table.kind(table.position(name, "the formula")) for name in names}
        family, target = self._family_and_target(self._target_in(table) if y is None else y, weight[kept])
        if len(parts) > 1 + max(predictor.part or 0 for predictor in family.predictors):
            raise ValueError(
                f"the formula has {len(parts)} parts, but {family.name} has only: {family.activation}"
            )
        self._solve(family, table, target, torch.from_numpy(weight[kept]))

    def target_in(self, table: Any) -> Any:
        """The formula's left side, worked out on a table."""
        if not hasattr(self, "target_terms_"):
            self.target_terms_ = parse(self.formula)[0]
        return self._target_in(Table(table, "the table"))

    def _target_in(self, table: Table) -> Any:
        names = columns_of(self.target_terms_)
        positions = [table.position(name, "the formula") for name in names]
        if self.target_terms_ == [[(names[0] if names else "", "lookup")]]:
            self.target_names_ = names
            return table.column(positions[0])
        if all(len(term) == 1 and term[0][1] == "lookup" for term in self.target_terms_):
            self.target_names_ = names
            return np.column_stack(
                [targets.as_numbers(table.column(position), None) for position in positions]
            )
        columns = read_columns(table, dict.fromkeys(names, "number"), {})
        return Design(self.target_terms_).matrix(columns, table.rows)[0]

    def _family_and_target(self, y: Any, weight: np.ndarray) -> tuple[Family, Tensor]:
        family = registry.family(recommend(y).family if self.family == "auto" else self.family)
        values = targets.as_array(y, None)
        if (
            takes_classes(family)
            and values.ndim == 1
            and (family.needs_size or len(set(values.tolist())) == 2 or family.n_outputs > 1)
        ):
            self._learn_classes(y, weight, keep_order=family.is_ordered)
            family = self._family_for_classes(family)
        target = self.encode_target(y)
        family = family.sized_for(target.squeeze(-1))
        targets.check_target(family, target, weight)
        return family if isinstance(self.family, Family) else family.without_unseen(target), target

    def encode_target(self, y: Any, rows: int | None = None) -> Tensor:
        return super().encode_target(y, rows) if self.predicts_classes else targets.as_numbers(y, rows)

    def _linear_parts(
        self, family: Family, table: Table
    ) -> tuple[list[tuple[int, list[str], Tensor]], Tensor, Tensor | None]:
        """Each free raw output's position, terms and design matrix; all outputs' offsets; and the exposure."""
        columns = read_columns(table, self.kinds_, self.levels_)
        matrices = [design.matrix(columns, table.rows) for design in self.designs_]
        offset, parts = torch.zeros(table.rows, family.n_outputs, dtype=torch.float64), []
        tensors = [torch.from_numpy(np.require(matrix, requirements="W")) for matrix, _ in matrices]
        for output, predictor in enumerate(family.predictors):
            if predictor.part is not None:
                part = predictor.part if 0 <= predictor.part < len(matrices) else -1
                names, matrix = self.designs_[part].names, tensors[part]
                if not predictor.intercept and INTERCEPT in names:
                    names, matrix = names[1:], matrix[:, 1:]
                offset[:, output] = torch.from_numpy(matrices[part][1])
                parts.append((output, names, matrix))
        return parts, offset, None if self.exposure is None else torch.tensor(columns[self.exposure])

    def _solve(self, family: Family, table: Table, target: Tensor, weight: Tensor) -> None:
        parts, offset, exposure = self._linear_parts(family, table)
        bases = {id(matrix): (matrix, names) for _, names, matrix in parts}
        ready = {key: orthonormal(*pair, weight) for key, pair in bases.items()}
        blocks = [
            Block(k, family.predictors[k], names, *ready[id(matrix)]) for k, names, matrix in parts if names
        ]
        labels = [str(label) for label in self.classes_.tolist()] if self.predicts_classes else []
        self.terms_ = [(block.predictor.label(labels), name) for block in blocks for name in block.names]
        if not 0 < len(self.terms_) <= table.rows:
            raise FitError(
                f"the model has {len(self.terms_)} coefficients for {table.rows} rows; it needs from 1 to one a row"
            )
        problem = Problem(
            family, blocks, offset if exposure is None else exposed(family, offset, exposure), target, weight
        )
        point, constant = problem.start(exposure)
        self.n_parameters_ = len(point)
        if not isinstance(self.family, Family):
            problem.family = family.with_fitted_options(problem.raw(point), target, weight)
        point, hessian = problem.solve(point)
        if problem.family != family:
            problem.family = family = family.with_fitted_options(problem.raw(point), target, weight)
            (point, hessian), self.n_parameters_ = problem.solve(point), len(point) + 1
        self.covariances_ = information.covariances(
            problem, point, hessian, expected=self.information == "expected"
        )
        self.family_, self.coef_, self.constant_ = family, (problem.back @ point).numpy(), constant.numpy()
        self.log_likelihood_, self.rows_ = -problem.at(problem.raw(point))[0], weight.sum().item()
        self.target_sum_ = (weight @ target.nan_to_num(0, 0, 0)).sum().item()
        self.links_ = {block.predictor.label(labels): block.predictor.activation for block in blocks}

    def _information(self, wanted: str | None) -> str:
        name = wanted or (self.information if self.information in self.covariances_ else "outer")
        if name not in self.covariances_:
            hint = "; fit with GLM(..., information='expected')" if name == "expected" else ""
            raise ValueError(
                f"this fit has standard errors of the kinds {list(self.covariances_)}, not {name!r}{hint}"
            )
        return name

    @property
    def covariance_(self) -> np.ndarray:
        return self.covariances_[self._information(None)]

    @property
    def standard_errors_(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance_))

    @property
    def aic_(self) -> float:
        return 2 * self.n_parameters_ - 2 * self.log_likelihood_

    @property
    def bic_(self) -> float:
        return math.log(self.rows_) * self.n_parameters_ - 2 * self.log_likelihood_

    def summary(self, level: float = 0.95, information: str | None = None) -> Summary:
        """Coefficients, standard errors, z and p values, confidence intervals, and the fit's likelihood."""
        from likelynet.tabular.linear.information import DESCRIPTIONS

        self._require_fitted()
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")
        kind = self._information(information)
        table = coefficient_table(self.terms_, self.coef_, self.covariances_[kind], level)
        fit = (self.rows_, self.log_likelihood_, self.n_parameters_, self.aic_, self.bic_)
        return Summary(self.formula, self.family_.name, table, self.links_, level, DESCRIPTIONS[kind], *fit)

    def likelihood_ratio_test(self, other: "GLM") -> RatioTest:
        """Whether the larger of two models fits better than chance explains. The smaller must be nested in it."""
        small, large = sorted([self, other], key=lambda model: model.n_parameters_)
        if not np.allclose([small.rows_, small.target_sum_], [large.rows_, large.target_sum_], rtol=1e-9):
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

    def _raw(self, X: Any, constant: bool = False) -> tuple[Tensor, np.ndarray | None]:
        parts, raw, exposure = self._linear_parts(self.family_, Table(X))
        for (output, _, matrix), coefficients in zip(
            parts, torch.tensor(self.coef_).split([len(p[1]) for p in parts]), strict=True
        ):
            raw[:, output] += matrix @ coefficients
        raw = torch.tensor(self.constant_).expand_as(raw) if constant else raw
        return raw.unsqueeze(1), None if exposure is None else exposure.numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The mean, which for a target of 0 and 1 is the probability. For other classes, the likeliest."""
        has_labels = self.predicts_classes and (
            self.family_.n_outputs > 1 or self.classes_.tolist() != [0, 1]
        )
        return ClassModel.predict(self, X) if has_labels else super().predict(X)

    def input_columns(self) -> dict[str, tuple[Kind, list[str]]]:
        return {name: (kind, self.levels_.get(name, [])) for name, kind in self.kinds_.items()}

    def check_consistency(self) -> None:
        terms: Terms = self.target_terms_
        columns_of(terms)
        read = {name for design in self.designs_ for name in columns_of(design.terms)}
        if (
            not read <= set(self.kinds_)
            or self.covariance_.shape != (len(self.terms_), len(self.coef_))
            or self.family_.n_outputs != len(self.constant_)
        ):
            raise ValueError("the formula, its columns and its coefficients do not match")
