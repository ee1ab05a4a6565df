"""Maximum likelihood for predictors that are linear in their coefficients, by Newton's method."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from likelynet.families.core.fittable import Predictor
from likelynet.linear.rows import RowLosses

MOST_STEPS = 200
FLAT = 1e-7  # a gain in log-likelihood that is no gain


class FitError(ValueError):
    """The likelihood has no single, finite maximum, or it was not found."""


class NotIdentifiedError(FitError):
    """Some terms can stand in for one another, whatever the family."""


class Block(NamedTuple):
    """One output's design, with orthonormal columns: coefficients = `back` @ the solver's own."""

    output: int
    predictor: Predictor
    names: list[str]
    matrix: np.ndarray
    back: np.ndarray


def orthonormal(matrix: np.ndarray, names: list[str], shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix in a basis where Newton's equations are well conditioned, and the way back, which is triangular."""
    weighted = matrix * np.sqrt(shares)[:, None]
    sizes = np.maximum(abs(weighted).max(0, initial=0), 1e-300)
    weighted /= sizes
    gram = weighted.T @ weighted
    values = np.linalg.eigvalsh(gram)
    # The Gram matrix is quicker, but it squares the condition number, and a column far from 0 makes that large.
    if len(values) and values[0] > 1e-7 * values[-1]:
        factor = np.linalg.cholesky(gram).T
    else:
        factor = np.linalg.qr(np.pad(weighted, [(0, max(len(names) - len(matrix), 0)), (0, 0)])).R
        _refuse_collinear(factor / np.maximum(np.linalg.norm(factor, axis=0), 1e-300), names)
    back = np.linalg.inv(factor) / sizes[:, None]
    # Stored by columns, so that weighting its rows vectorises.
    return (back.T @ matrix.T).T, back


def _refuse_collinear(factor: np.ndarray, names: list[str]) -> None:
    for k in np.flatnonzero(abs(factor.diagonal()) < 1e-12)[:1]:
        parts = linalg.solve_triangular(factor[:k, :k], factor[:k, k])
        involved = [*(name for name, part in zip(names, parts, strict=False) if abs(part) > 1e-7), names[k]]
        problem = (
            "is 0 on every row" if len(involved) == 1 else "are collinear: one is a combination of the others"
        )
        raise NotIdentifiedError(
            f"the terms {', '.join(involved)} {problem}, so the model is not identified; drop one of them"
        )


class Problem:
    def __init__(self, rows: RowLosses, blocks: list[Block], offset: np.ndarray) -> None:
        self.rows, self.blocks, self.offset = rows, blocks, offset
        ends = list(itertools.accumulate((len(block.names) for block in blocks), initial=0))
        self.spans, self.size = [slice(*span) for span in itertools.pairwise(ends)], ends[-1]

    def moves(self, point: np.ndarray) -> np.ndarray:
        """What these coefficients add to the predictors."""
        result = np.zeros(self.offset.shape)
        for block, span in zip(self.blocks, self.spans, strict=True):
            result[:, block.output] = block.matrix @ point[span]
        return result

    def predictors(self, point: np.ndarray) -> np.ndarray:
        return self.offset + self.moves(point)

    def nearest(self, predictors: np.ndarray) -> np.ndarray:
        return self.total(predictors - self.offset) / self.rows.weight.sum()

    def total(self, gradient: np.ndarray) -> np.ndarray:
        weight = self.rows.weight
        return np.concatenate([(weight * gradient[:, block.output]) @ block.matrix for block in self.blocks])

    def sandwiched(self, row_matrix: Callable[[int], np.ndarray]) -> np.ndarray:
        """Σ weight × Xᵀ M X over rows, where `row_matrix(k)` gives row k of each row's matrix M."""
        result = np.zeros((self.size, self.size))
        for i, (block, span) in enumerate(zip(self.blocks, self.spans, strict=True)):
            entries = row_matrix(block.output)
            for other, other_span in zip(self.blocks[i:], self.spans[i:], strict=True):
                part = (other.matrix.T * (self.rows.weight * entries[:, other.output])) @ block.matrix
                result[other_span, span], result[span, other_span] = part, part.T
        return result

    def outer_products(self, gradient: np.ndarray) -> np.ndarray:
        return self.sandwiched(lambda k: gradient * gradient[:, k, None])

    def mean_curvatures(self, hessian: np.ndarray) -> np.ndarray:
        """Of one row, for each output."""
        result = np.full(self.offset.shape[1], np.inf)
        for block, span in zip(self.blocks, self.spans, strict=True):
            result[block.output] = abs(hessian.diagonal()[span]).max() / self.rows.weight.sum()
        return result

    def solve(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients at the maximum, and the Hessian there."""
        rows, at, has_kink = self.rows, self.predictors(point), self.rows.family.has("kink")
        (loss, gradient), drifting, largest, refresh = rows.at(at), 0, math.inf, True
        curvatures, reach = None, 20.0
        for _ in range(MOST_STEPS):
            if refresh:
                units, rough = rows.units(gradient, curvatures), largest > 1e-3
                hessian = self.sandwiched(functools.partial(rows.curvature, at, gradient, units, rough=rough))
                if not (math.isfinite(loss) and np.isfinite(hessian).all()):
                    break
                (inverse, is_peak), curvatures = descending_inverse(hessian), self.mean_curvatures(hessian)
            slope = self.total(gradient)
            step = -inverse @ slope
            change, gain = self.moves(step), -(slope @ step) / rows.mean_weight
            previous, largest = largest, (abs(change) / units).max()
            if refresh and not rough and is_peak and gain < FLAT and largest < 1e-6:
                return point + step, hessian
            # A Hessian costs many gradients, so it is kept while short steps keep shrinking, until the last.
            refresh = not (is_peak and 3e-6 < largest < min(1.0, 0.25 * previous))
            # Steps that stay long though they gain nothing lead to infinity.
            drifting = drifting + 1 if gain < FLAT and largest > 1e-2 else 0
            if drifting == 3:
                raise self.runs_away(step)
            longest = min(1, reach / max(largest, 1e-300))
            rounding = 1e-14 * (abs(loss) + len(at) * rows.mean_weight) * (not has_kink)
            for length in longest * 0.5 ** np.arange(40.0):
                trial = rows.at(at + length * change)
                if trial[0] <= loss + rounding or (gain < FLAT and largest < 1e-4 and not has_kink):
                    break
            reach = 4 * reach if length == longest < 1 else 20.0
            stalled = not trial[0] < loss - 10 * FLAT * rows.mean_weight
            if has_kink and stalled and gain < 0.1 + 10 * len(point) ** 2 / len(at):
                return point, hessian  # at a kink the gradient never vanishes
            point, at, (loss, gradient) = point + length * step, at + length * change, trial
        raise self.not_converged()

    def not_converged(self) -> FitError:
        return FitError(
            f"the fit did not converge. The terms may fit some rows exactly, or {self.rows.family.name} "
            "may not suit the target; try fewer terms or another family"
        )

    def runs_away(self, step: np.ndarray) -> FitError:
        block, span = max(
            zip(self.blocks, self.spans, strict=True), key=lambda pair: np.linalg.norm(step[pair[1]])
        )
        effects = abs(block.back @ step[span]) * np.linalg.norm(np.linalg.inv(block.back), axis=0)
        terms = [
            name for name, effect in zip(block.names, effects, strict=True) if effect > 0.05 * effects.max()
        ]
        if block.predictor.part == 0:
            return FitError(
                f"perfect separation: {', '.join(terms)} predict some rows' targets exactly, so their coefficients "
                "are infinite; drop or merge those terms, or use Regressor or Classifier"
            )
        return FitError(
            f"the fit does not converge: {block.predictor.name} runs to the edge of its range (through "
            f"{', '.join(terms)}), so the data do not need it; use a simpler family than {self.rows.family.name}"
        )


def inverse_root(hessian: np.ndarray) -> tuple[np.ndarray, bool]:
    """R such that R Rᵀ is the inverse, with any downward curvature turned upwards; and whether there was none."""
    size = np.maximum(np.sqrt(abs(hessian.diagonal())), 1e-150)[:, None]
    scaled = hessian / size / size.T
    with contextlib.suppress(np.linalg.LinAlgError):
        root = np.linalg.inv(np.linalg.cholesky(scaled)).T
        if np.vdot(root, root) < 1e12:  # no eigenvalue is then near 0, so their slower search is not needed
            return root / size, True
    values, vectors = np.linalg.eigh(scaled)
    return vectors / size / np.sqrt(np.maximum(abs(values), 1e-14)), bool(values[0] > 1e-13)


def descending_inverse(hessian: np.ndarray) -> tuple[np.ndarray, bool]:
    root, is_peak = inverse_root(hessian)
    return root @ root.T, is_peak
