"""A fitted linear model, and the function that fits one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Dataset, Features
from likelynet.data.schema import Schema
from likelynet.families import Family
from likelynet.families.core.loss import exposed
from likelynet.linear import information
from likelynet.linear.design import (
    INTERCEPT,
    Design,
    Matrix,
    Terms,
    check_complete,
    columns_of,
    formula_columns,
)
from likelynet.linear.solver import Block, FitError, Problem, orthonormal
from likelynet.models.fitted import Fitted

_CONSTANT_PART: Terms = [[("1", "literal")]]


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

    def check_features(self, features: Features) -> None:
        check_complete(self.schema, features)

    def raw(self, features: Features) -> Tensor:
        columns = formula_columns(self.schema, features)
        parts, raw = _by_output(self.family, [design.evaluate(columns, features) for design in self.designs])
        coefficients = torch.tensor(self.coefficients).split([len(names) for _, names, _ in parts])
        for (output, _, matrix), own in zip(parts, coefficients, strict=True):
            raw[:, output] += matrix @ own
        return raw.unsqueeze(1)

    def check_consistency(self) -> None:
        columns_of(self.target_terms)
        read = {name for design in self.designs for name in columns_of(design.terms)}
        if (
            not read <= {column.name for column in self.schema.having("feature")}
            or any(
                own.shape != (len(self.terms), len(self.coefficients)) for own in self.covariances.values()
            )
            or self.family.n_outputs != len(self.constant)
        ):
            raise ValueError("the formula, its columns and its coefficients do not match")


def fit_linear(
    dataset: Dataset,
    family: Family,
    target_terms: Terms,
    parts: Sequence[Terms],
    *,
    fit_options: bool,
    expected: bool,
) -> FittedLinear:
    """With `fit_options`, one such as a fixed scale is estimated too. `expected` asks for that information."""
    schema, features = dataset.schema, dataset.features
    if len(parts) > 1 + max(predictor.part or 0 for predictor in family.predictors):
        raise ValueError(
            f"the formula has {len(parts)} parts, but {family.name} has only: {family.activation}"
        )
    check_complete(schema, features)
    columns = formula_columns(schema, features)
    matrices = [Design(terms).evaluate(columns, features) for terms in [*parts, _CONSTANT_PART]]
    by_output, offset = _by_output(family, matrices)
    target, weight = torch.from_numpy(dataset.target), torch.from_numpy(dataset.weight)
    exposure = None if features.exposure is None else torch.from_numpy(features.exposure)
    bases = {id(matrix): (matrix, names) for _, names, matrix in by_output}
    ready = {key: orthonormal(*pair, weight) for key, pair in bases.items()}
    blocks = [
        Block(k, family.predictors[k], names, *ready[id(matrix)]) for k, names, matrix in by_output if names
    ]
    labels = _class_names(schema)
    terms = [(block.predictor.label(labels), name) for block in blocks for name in block.names]
    if not 0 < len(terms) <= dataset.rows:
        raise FitError(
            f"the model has {len(terms)} coefficients for {dataset.rows} rows; it needs from 1 to one a row"
        )
    offset = offset if exposure is None else exposed(family, offset, exposure)
    problem = Problem(family, blocks, offset, target, weight)
    point, constant = problem.start(exposure)

    def with_options_at(point: Tensor) -> Problem:
        return Problem(
            family.with_fitted_options(problem.raw(point), target, weight), blocks, offset, target, weight
        )

    problem = with_options_at(point) if fit_options else problem
    point, hessian = problem.solve(point)
    if has_option := problem.family != family:
        problem = with_options_at(point)
        point, hessian = problem.solve(point)
    return FittedLinear(
        schema=schema,
        family=problem.family,
        constant=constant.numpy(),
        designs=[matrix.design for matrix in matrices],
        target_terms=target_terms,
        terms=terms,
        coefficients=(problem.back @ point).numpy(),
        covariances=information.covariances(problem, point, hessian, expected=expected),
        links={block.predictor.label(labels): block.predictor.activation for block in blocks},
        log_likelihood=-problem.at(problem.raw(point))[0],
        n_parameters=len(point) + has_option,
        total_weight=weight.sum().item(),
        target_sum=(weight @ target.nan_to_num(0, 0, 0)).sum().item(),
    )


def _class_names(schema: Schema) -> list[str]:
    return list(map(str, schema.target.ranked_classes))


def _by_output(family: Family, matrices: list[Matrix]) -> tuple[list[tuple[int, list[str], Tensor]], Tensor]:
    """Each free raw output's position, terms and design matrix, and all outputs' offsets."""
    offset, parts = torch.zeros(len(matrices[0].values), family.n_outputs, dtype=torch.float64), []
    tensors = [torch.from_numpy(np.require(matrix.values, requirements="W")) for matrix in matrices]
    for output, predictor in enumerate(family.predictors):
        if predictor.part is not None:
            part = predictor.part if 0 <= predictor.part < len(matrices) else -1
            names, matrix = matrices[part].design.names, tensors[part]
            if not predictor.intercept and INTERCEPT in names:
                names, matrix = names[1:], matrix[:, 1:]
            offset[:, output] = torch.from_numpy(matrices[part].offset)
            parts.append((output, names, matrix))
    return parts, offset
