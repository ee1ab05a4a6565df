"""Fit a formula with one family."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import linalg

from likelynet.data.dataset import Dataset
from likelynet.families import Family
from likelynet.families.core.constant import best_constant
from likelynet.families.core.loss import exposed
from likelynet.linear import information
from likelynet.linear.design import Design, check_complete, formula_columns
from likelynet.linear.fitted import FittedLinear, Part, by_output
from likelynet.linear.formula import ONE, Terms
from likelynet.linear.mixed import fit_penalised
from likelynet.linear.rows import RowLosses
from likelynet.linear.solver import Block, FitError, Problem, inverse_root, orthonormal
from likelynet.numerics.samples import evenly

_ROWS_FOR_THE_CONSTANT = 50_000


class Fitter:
    """The design matrices of a dataset, which every family that is tried shares."""

    def __init__(
        self,
        dataset: Dataset,
        target_terms: Terms,
        parts: Sequence[Terms],
        information: str,
        clusters: np.ndarray | None,
    ) -> None:
        self.dataset, self.target_terms, self.information, self.clusters = (
            dataset,
            target_terms,
            information,
            clusters,
        )
        check_complete(dataset.schema, dataset.features)
        columns = formula_columns(dataset.schema, dataset.features)
        self.matrices = [Design(terms).evaluate(columns, dataset.features) for terms in [*parts, [[ONE]]]]
        self._bases: dict[tuple[int, bool], tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def _basis(self, part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An orthonormal matrix, the way back from it, and the constant that each of its columns has lost."""
        key, shares = (
            (id(part.matrix), part.predictor.intercept),
            self.dataset.weight / self.dataset.weight.sum(),
        )
        if key not in self._bases and part.predictor.intercept:
            self._bases[key] = (*orthonormal(part.values, part.names, shares), np.zeros(len(part.names)))
        elif key not in self._bases:
            # The next output is this one's constant. Fitting centred columns keeps the two apart.
            with_ones = np.column_stack([np.ones(len(shares)), part.values])
            matrix, back = orthonormal(with_ones, ["the thresholds", *part.names], shares)
            self._bases[key] = (matrix[:, 1:], back[1:, 1:], -back[0, 1:])
        return self._bases[key]

    def fit(self, family: Family, *, fit_options: bool) -> FittedLinear:
        """With `fit_options`, one such as a fixed scale is estimated too."""
        dataset, labels = self.dataset, list(map(str, self.dataset.schema.target.ranked_classes))
        if len(self.matrices) > 2 + max(predictor.part or 0 for predictor in family.predictors):
            raise ValueError(
                f"the formula has {len(self.matrices) - 1} parts, but {family.name} has only: {family.activation}"
            )
        parts, offset = by_output(family, self.matrices)
        logged = [part.output for part in parts if _is_a_varying_scale(family, part)]
        terms = [(part.predictor.label(labels), name) for part in parts for name in part.names]
        if not 0 < len(terms) <= dataset.rows:
            raise FitError(
                f"the model has {len(terms)} coefficients for {dataset.rows} rows; it needs from 1 to one a row"
            )
        problem, back = self._problem(family, parts, offset, logged)
        constant = self._constant(family)
        point = problem.nearest(self._start(family, constant, logged))
        problem = self._with_options(problem, point) if fit_options else problem
        is_penalised = any(own.wiggles or own.groups for own in self.matrices)
        try:
            point, hessian = problem.solve(point)
        except FitError:
            if not is_penalised:
                raise
            # This fit is only a start, and what fails may need the terms that it lacks.
            hessian = problem.outer_products(problem.rows.at(problem.predictors(point))[1])
        if has_option := problem.rows.family != family:
            problem = self._with_options(problem, point)
            point, hessian = problem.solve(point)
        more: dict[str, Any] = {"n_parameters": len(point) + has_option}
        if is_penalised:
            if has_option:
                raise ValueError(
                    f"{family.name} cannot estimate its scale beside smooths or random effects; use 'normal'"
                )
            point, roots, more = fit_penalised(
                problem, parts, labels, point, hessian, self.information, self.clusters
            )
        else:
            predictors, expected = problem.predictors(point), self.information == "expected"
            roots = information.roots(
                problem, predictors, inverse_root(hessian)[0], self.clusters, expected=expected
            )
            more["log_likelihood"] = -problem.rows.at(predictors)[0]
        roots = {
            name: np.concatenate([back @ own[: len(back)], own[len(back) :]]) for name, own in roots.items()
        }
        return FittedLinear(
            schema=dataset.schema,
            family=problem.rows.family,
            constant=constant.numpy(),
            designs=[matrix.design for matrix in self.matrices],
            target_terms=self.target_terms,
            terms=terms,
            coefficients=back @ point,
            covariances={name: own[: len(back)] @ own[: len(back)].T for name, own in roots.items()},
            root=roots[information.default_kind(self.information, roots)],
            links={
                part.predictor.label(labels): "exp" if part.output in logged else part.predictor.activation
                for part in parts
            },
            logged=logged,
            clusters=0 if self.clusters is None else int(self.clusters.max()) + 1,
            total_weight=float(dataset.weight.sum()),
            target_sum=float((dataset.weight @ np.nan_to_num(dataset.target, posinf=0, neginf=0)).sum()),
            typical=self._typical(),
            **more,
        )

    def _problem(
        self, family: Family, parts: list[Part], offset: np.ndarray, logged: list[int]
    ) -> tuple[Problem, np.ndarray]:
        """And the matrix that turns the solver's coefficients into those of the formula's terms."""
        dataset, parts = self.dataset, [part for part in parts if part.names]
        blocks = [Block(part.output, part.predictor, part.names, *self._basis(part)[:2]) for part in parts]
        if (exposure := dataset.features.exposure) is not None:
            offset = exposed(family, torch.from_numpy(offset), torch.from_numpy(exposure)).numpy()
        problem = Problem(RowLosses(family, dataset.target, dataset.weight, logged), blocks, offset)
        back = linalg.block_diag(*(block.back for block in blocks))
        for part, span in zip(parts, problem.spans, strict=True):
            if not part.predictor.intercept:
                back[span.stop, span] = self._basis(part)[2]
        return problem, back

    def _constant(self, family: Family) -> torch.Tensor:
        dataset, rows = self.dataset, evenly(np.arange(self.dataset.rows), _ROWS_FOR_THE_CONSTANT)
        exposure = None if dataset.features.exposure is None else dataset.features.exposure[rows]
        return best_constant(family, dataset.target[rows], dataset.weight[rows], exposure, tolerance=1e-4)

    def _start(self, family: Family, constant: torch.Tensor, logged: list[int]) -> np.ndarray:
        start = np.tile(family.identified(constant).numpy(), (self.dataset.rows, 1))
        start[:, logged] = np.log(np.logaddexp(0, start[:, logged]))
        if (exposure := self.dataset.features.exposure) is not None:
            start[:, family.log_mean_outputs] += np.log(exposure)[:, None]
        return start

    def _with_options(self, problem: Problem, point: np.ndarray) -> Problem:
        rows = problem.rows
        family = rows.family.with_fitted_options(
            torch.from_numpy(problem.predictors(point)), rows.target, torch.from_numpy(rows.weight)
        )
        if family == rows.family:
            return problem
        return Problem(
            RowLosses(family, self.dataset.target, rows.weight, rows.logged), problem.blocks, problem.offset
        )

    def _typical(self) -> dict[str, float]:
        schema, features, weight = self.dataset.schema, self.dataset.features, self.dataset.weight
        values = [
            *(weight @ features.numbers / weight.sum()),
            *(np.bincount(own, weight).argmax() for own in features.codes.T),
        ]
        return {
            column.name: float(own)
            for column, own in zip((*schema.numeric, *schema.labelled), values, strict=True)
        }


def _is_a_varying_scale(family: Family, part: Part) -> bool:
    """Behind softplus, a scale with terms of its own would be a different model in each unit of the target."""
    output = (family.outputs * (family.n_outputs // len(family.outputs)))[part.output]
    design = part.matrix.design
    return output.unit == "scale" and output.activation == "softplus" and design.terms != [[ONE]]
