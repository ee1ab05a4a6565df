"""A fitted linear model."""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Features
from likelynet.families import Family
from likelynet.families.core.fittable import Predictor
from likelynet.linear.design import INTERCEPT, Design, Matrix, check_complete, formula_columns
from likelynet.linear.formula import Terms, columns_of
from likelynet.linear.rows import raw_outputs
from likelynet.linear.uncertainty import FEW, MANY, LinearPredictions, spread_out
from likelynet.models.fitted import Fitted
from likelynet.models.predictions import Predictions
from likelynet.models.settings import plain_torch
from likelynet.numerics.elementary import total

_CELLS_AT_A_TIME = 2**21

Groups = Literal["own", "typical", "new"]
"""Whether rows have the effects of their own groups, effects of 0, or those of groups that were never seen."""


class Part(NamedTuple):
    """A raw output that has coefficients, with the part of the formula that it takes."""

    output: int
    predictor: Predictor
    names: list[str]
    values: np.ndarray
    matrix: Matrix


def by_output(family: Family, matrices: list[Matrix]) -> tuple[list[Part], np.ndarray]:
    """The parts, and all outputs' offsets. The last matrix is that of a constant."""
    offset, parts = np.zeros((len(matrices[0].values), family.n_outputs)), []
    for output, predictor in enumerate(family.predictors):
        if predictor.part is not None:
            matrix = matrices[predictor.part if 0 <= predictor.part < len(matrices) else -1]
            names, values = matrix.design.names, matrix.values
            if not predictor.intercept and INTERCEPT in names:
                names, values = names[1:], values[:, 1:]
            offset[:, output] = matrix.offset
            parts.append(Part(output, predictor, names, values, matrix))
    return parts, offset


@dataclass(frozen=True, eq=False)
class RandomEffect:
    parameter: str
    name: str
    terms: list[str]
    prior: np.ndarray  # (terms, terms): the covariance from one level to the next
    lacks_a_direction: bool  # whether that is singular
    modes: np.ndarray  # (levels, terms)
    covariances: np.ndarray  # (levels, terms, terms), given the parameters
    loadings: np.ndarray  # (levels, terms, columns of the model's root that the parameters have)


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedLinear(Fitted):
    designs: list[Design]  # for each part of the formula, and then for a constant
    target_terms: Terms
    terms: list[tuple[str, str]]  # the parameter and term of each coefficient
    coefficients: np.ndarray
    covariances: dict[str, np.ndarray]  # by the kind of information
    links: dict[str, str]
    log_likelihood: float
    n_parameters: int
    total_weight: float
    target_sum: float  # with the total weight, it tells whether two models were fitted to the same rows
    logged: list[int] = field(default_factory=list)  # the outputs whose predictor is the logarithm of a scale
    wiggles: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the smooths' coefficients
    smooths: list[tuple[str, str, float]] = field(
        default_factory=list
    )  # parameter, name and degrees of freedom
    random_effects: list[RandomEffect] = field(default_factory=list)
    # Times its transpose, the covariance of the coefficients and then the wiggles. A version 1 file has none.
    root: np.ndarray | None = None
    clusters: int = 0
    compared: dict[str, float | str] = field(default_factory=dict)  # each family's BIC, or why it has none
    typical: dict[str, float] = field(
        default_factory=dict
    )  # each column's mean, or its commonest label's code
    marginal_effects: list[tuple[str, float, float]] | None = None  # kept in a file, which has no rows

    @property
    def members(self) -> int:
        return MANY if self.random_effects else FEW

    @functools.cached_property
    def explanatory(self) -> list[str]:
        """The columns that do more than define groups."""
        return columns_of([term for design in self.designs for term in design.terms], grouping=False)

    def check_features(self, features: Features) -> None:
        grouping = [column.name for column in self.schema.labelled if column.name not in self.explanatory]
        check_complete(self.schema, features, exempt=grouping)

    def linear(self, features: Features, groups: Groups = "own") -> Linear:
        return Linear(self, features, groups)

    def raw_of(self, predictors: np.ndarray) -> np.ndarray:
        return raw_outputs(predictors, self.logged)

    def raw(self, features: Features) -> Tensor:
        return self.linear(features).raw()

    def mean(self, features: Features) -> np.ndarray:
        return super().predictions(features).mean

    def predictions(
        self, features: Features, trials: np.ndarray | None = None, groups: Groups = "own"
    ) -> Predictions:
        linear = self.linear(features, groups)
        with plain_torch():
            own = self.predictions_from(linear.raw(), features.exposure, trials)
        if self.root is None or self.family.has("unordered"):
            return own
        trials = None if trials is None else np.broadcast_to(np.ravel(trials), features.rows)
        covariance = linear.covariance() + linear.of_new_groups
        return LinearPredictions(own, self, [linear.predictors, covariance, features.exposure, trials])

    def uncertain_predictions(
        self,
        predictors: np.ndarray,
        covariance: np.ndarray,
        exposure: np.ndarray | None,
        trials: np.ndarray | None,
    ) -> Predictions:
        with plain_torch():
            if self.family.is_symmetric:
                # Maximum likelihood leaves out of the noise what the coefficients of the mean have absorbed.
                used = sum(parameter == self.terms[0][0] for parameter, _ in self.terms)
                share, covariance = used / max(self.total_weight - used, 1), covariance.copy()
                noise = self.family.distribution(torch.from_numpy(self.raw_of(predictors))).variance.numpy()
                covariance[:, 0, 0] += share * (noise + covariance[:, 0, 0])
            raw = spread_out(self.family, self.raw_of, predictors, covariance, self.members)
            return self.predictions_from(raw, exposure, trials)

    def check_consistency(self) -> None:
        columns_of(self.target_terms)
        read = {name for design in self.designs for name in columns_of(design.terms)}
        if (
            not read <= {column.name for column in self.schema.having("feature")}
            or any(
                own.shape != (len(self.terms), len(self.coefficients)) for own in self.covariances.values()
            )
            or (self.root is not None and len(self.root) != len(self.coefficients) + len(self.wiggles))
            or self.family.n_outputs != len(self.constant)
        ):
            raise ValueError("the formula, its columns and its coefficients do not match")


class Linear:
    """Some rows' linear predictors, and how uncertain they are."""

    def __init__(self, fitted: FittedLinear, features: Features, groups: Groups) -> None:
        columns = formula_columns(fitted.schema, features)
        parts, self.predictors = by_output(
            fitted.family, [own.evaluate(columns, features) for own in fitted.designs]
        )
        self.fitted, coefficients = fitted, np.append(fitted.coefficients, fitted.wiggles)
        matrices = [(part.output, part.values) for part in parts]
        matrices += [(part.output, own) for part in parts for own in part.matrix.wiggles]
        ends = np.cumsum([0, *(own.shape[1] for _, own in matrices)])
        self._dense = [(output, own, slice(*ends[k : k + 2])) for k, (output, own) in enumerate(matrices)]
        for output, matrix, span in self._dense:
            self.predictors[:, output] += matrix @ coefficients[span]
        self._known: list[tuple[int, RandomEffect, np.ndarray, np.ndarray]] = []
        self._new_variances = np.zeros_like(self.predictors)
        found = [(part.output, *own) for part in parts for own in part.matrix.groups]
        for effect, (output, levels, values) in zip(fitted.random_effects, found, strict=True):
            is_known = ((levels >= 0) & (groups == "own"))[:, None]
            self.predictors[:, output] += (is_known * values * effect.modes[levels]).sum(1)
            self._known.append((output, effect, levels, is_known * values))
            if groups != "typical":
                self._new_variances[:, output] += (~is_known * values * (values @ effect.prior)).sum(1)

    @property
    def of_new_groups(self) -> np.ndarray:
        return self._new_variances[..., None] * np.eye(self.predictors.shape[1])

    def raw(self) -> Tensor:
        """(rows, members, outputs). There is one member, unless some row's group is new."""
        if self._new_variances.any():
            return spread_out(
                self.fitted.family, self.fitted.raw_of, self.predictors, self.of_new_groups, MANY
            )
        return torch.from_numpy(self.fitted.raw_of(self.predictors)).unsqueeze(1)

    def loadings(self, rows: slice = slice(None)) -> np.ndarray:
        """(rows, outputs, ...): the error of each predictor, in terms of independent standard normals."""
        root: Any = self.fitted.root
        result = np.zeros((*self.predictors[rows].shape, root.shape[1]))
        for output, matrix, span in self._dense:
            result[:, output] += matrix[rows] @ root[span]
        for output, effect, levels, values in self._known:
            result[:, output, : effect.loadings.shape[-1]] += np.einsum(
                "it,itc->ic", values[rows], effect.loadings[levels[rows]]
            )
        return result

    def total_loading(self, slopes: np.ndarray) -> np.ndarray:
        """That of Σ slope × predictor over all rows and outputs."""
        root: Any = self.fitted.root
        result = total((slopes[:, output] @ matrix) @ root[span] for output, matrix, span in self._dense)
        for output, effect, levels, values in self._known:
            totals = np.zeros_like(effect.modes)
            np.add.at(totals, levels, values * slopes[:, output, None])
            result[: effect.loadings.shape[-1]] += np.tensordot(totals, effect.loadings)
        return result

    def covariance(self) -> np.ndarray:
        """(rows, outputs, outputs), from the errors of the coefficients and of known groups' effects."""
        rows, outputs = self.predictors.shape
        result = np.empty((rows, outputs, outputs))
        size = max(_CELLS_AT_A_TIME // self.loadings(slice(1)).size, 1) if rows else 1
        for start in range(0, rows, size):
            loadings = self.loadings(slice(start, start + size))
            result[start : start + size] = np.einsum("iac,ibc->iab", loadings, loadings)
        for output, effect, levels, values in self._known:
            result[:, output, output] += np.einsum("ia,iab,ib->i", values, effect.covariances[levels], values)
        return result
