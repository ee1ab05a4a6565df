"""Maximum likelihood with the penalised coefficients integrated out, by Laplace's approximation.

The parameters are the plain coefficients and then, for each penalised block, the lower triangle of the Cholesky
factor of its prior covariance, with the diagonal as logarithms.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from likelynet.linear.penalised import Curvature, Layout
from likelynet.linear.solver import MOST_STEPS, FitError, Problem, descending_inverse, inverse_root

_CONVERGED = 1e-6  # in log-likelihood
_AT_THE_MODE = 1e-12  # the determinant moves with the square root of this
_LEAST_DEVIATION = 1e-4  # as a share of the standard error of the best-known level
NO_FREEDOM = 0.01  # effective degrees of freedom, below which a variance is taken to be 0
_MOST_DIFFERENCED = 40  # each plain coefficient whose row of the Hessian is exact costs one more gradient


@dataclass
class State:
    """Everything at one value of the parameters, with the penalised coefficients at their mode."""

    parameters: np.ndarray
    factors: list[np.ndarray]
    modes: np.ndarray
    predictors: np.ndarray
    gradient: np.ndarray  # of each row
    hessians: dict[int, np.ndarray]  # of each row, weighted: row k for each penalised output k
    curvature: Curvature
    loss: float  # minus the log-likelihood


class Solution(NamedTuple):
    state: State
    root: np.ndarray  # of the parameters' covariance
    sensitivity: np.ndarray  # of the modes to the parameters
    given_variances: (
        np.ndarray
    )  # the covariance of the plain coefficients and the wiggles, were the priors known
    freedoms: list[
        np.ndarray
    ]  # for each block, (terms, terms); the trace is its effective degrees of freedom


class Laplace:
    def __init__(self, problem: Problem, layout: Layout, point: np.ndarray, hessian: np.ndarray) -> None:
        """`point` and `hessian` are those of the fit without the penalised blocks."""
        self.problem, self.layout, self.rows = problem, layout, problem.rows
        self.has_kink = self.rows.family.has("kink")
        self.entries = [
            (k, i, j)
            for k, (terms, _) in enumerate(layout.shapes)
            for i in range(terms)
            for j in range(i + 1)
        ]
        self.is_log = np.array([False] * problem.size + [i == j for _, i, j in self.entries])
        predictors = problem.predictors(point)
        gradient = self.rows.at(predictors)[1]
        self.units = self.rows.units(gradient, problem.mean_curvatures(hessian))
        hessians = self._hessians(predictors, gradient)
        squares = [
            own.weighted(abs(hessians[own.output][:, own.output])) * own.matrix for own in layout.pieces
        ]
        known = layout.split(np.concatenate([own.sum(0) for own in squares]) + 1e-300)
        # Each deviation starts where it halves the effects that are better known than most.
        self.scales = [np.quantile(own, 0.75, method="higher") ** -0.5 for own in known]
        lowest = [
            math.log(_LEAST_DEVIATION * own.max() ** -0.5 / scale)
            for own, scale in zip(known, self.scales, strict=True)
        ]
        self.lowest = np.array(
            [-math.inf] * problem.size + [lowest[k] if i == j else -math.inf for k, i, j in self.entries]
        )
        self.start = np.append(point, np.zeros(len(self.entries)))

    def _hessians(self, predictors: np.ndarray, gradient: np.ndarray) -> dict[int, np.ndarray]:
        weight = self.rows.weight[:, None]
        return {
            k: weight * self.rows.curvature(predictors, gradient, self.units, k) for k in self.layout.outputs
        }

    def _factors(self, parameters: np.ndarray) -> list[np.ndarray]:
        factors = [np.zeros((terms, terms)) for terms, _ in self.layout.shapes]
        for (k, i, j), value in zip(self.entries, parameters[self.problem.size :], strict=True):
            factors[k][i, j] = self.scales[k] * (np.exp(value) if i == j else value)
        return factors

    def _curvature(
        self, hessians: dict[int, np.ndarray], precisions: list[np.ndarray]
    ) -> tuple[Curvature, bool]:
        """And whether it is the true one. Far from the mode, only the rows' upward curvature is used."""
        try:
            return Curvature(self.layout, lambda a, b: hessians[a][:, b], precisions), True
        except np.linalg.LinAlgError:
            return Curvature(self.layout, lambda a, b: abs(hessians[a][:, b]) * (a == b), precisions), False

    def at(self, parameters: np.ndarray, modes: np.ndarray) -> State | None:
        """Find the mode from a guess at it. None if that fails, as it may after too long a step."""
        layout, rows, factors = self.layout, self.rows, self._factors(parameters)
        precisions = [own.T @ own for own in map(np.linalg.inv, factors)]
        fixed = self.problem.predictors(parameters[: self.problem.size])

        def evaluated(modes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            predictors, pull = fixed + layout.moves(modes, fixed.shape), layout.times(precisions, modes)
            loss, gradient = rows.at(predictors)
            slope = layout.total(lambda k: rows.weight * gradient[:, k]) + pull
            return loss + 0.5 * modes @ pull, slope, predictors, gradient

        loss, slope, predictors, gradient = evaluated(modes)
        hessians: dict[int, np.ndarray] = {}
        refresh, gain, stalled = True, math.inf, False
        for _ in range(MOST_STEPS):
            if refresh:
                before, hessians = hessians, self._hessians(predictors, gradient)
                if not (math.isfinite(loss) and all(np.isfinite(own).all() for own in hessians.values())):
                    return None
                # For a normal target the curvature does not depend on the mode, and one factoring is enough.
                if not before or not all(
                    np.allclose(own[:, layout.outputs], before[k][:, layout.outputs], 1e-8, 0)
                    for k, own in hessians.items()
                ):
                    try:
                        curvature, is_true = self._curvature(hessians, precisions)
                    except np.linalg.LinAlgError:
                        return None
            step = -curvature.solve(slope)
            previous, gain = gain, -(slope @ step)
            is_there = stalled or gain < _AT_THE_MODE * max(rows.mean_weight, 1e-6 * abs(loss), 1)
            if is_there and refresh:
                priors = sum(
                    levels * np.log(own.diagonal()).sum()
                    for own, (_, levels) in zip(factors, layout.shapes, strict=True)
                )
                loss += priors + 0.5 * curvature.log_determinant
                return (
                    State(parameters, factors, modes, predictors, gradient, hessians, curvature, loss)
                    if is_true
                    else None
                )
            # A factoring costs many gradients, so it is kept for as long as the steps shrink quickly.
            refresh = (
                is_there
                or not (is_true and (refresh or gain < 0.05 * previous))
                or gain > 1e3 * (1 + len(modes))
            )
            if not is_there:
                for length in 0.5 ** np.arange(30.0):
                    trial = evaluated(modes + length * step)
                    if trial[0] <= loss or (gain < _CONVERGED and is_true and not self.has_kink):
                        break
                stalled = self.has_kink and not trial[0] < loss - 1e-5
                modes, (loss, slope, predictors, gradient) = modes + length * step, trial
        return None

    def _freedoms(self, state: State) -> list[np.ndarray]:
        pairs = zip(map(np.linalg.inv, state.factors), state.curvature.level_covariances(), strict=True)
        return [len(own) * np.eye(len(inverse)) - inverse @ own.sum(0) @ inverse.T for inverse, own in pairs]

    def slope(self, state: State) -> np.ndarray:
        """The exact gradient. The determinant depends on the predictors, and so also on how the mode moves."""
        layout, weight = self.layout, self.rows.weight
        by_predictor = 0.5 * self.rows.curvature_slope(
            state.predictors, state.gradient, self.units, state.curvature.row_covariances()
        )
        response = state.curvature.solve(layout.total(lambda k: weight * by_predictor[:, k]))
        moved = layout.moves(response, by_predictor.shape) / weight[:, None]
        by_rows = (
            state.gradient + by_predictor - sum(own * moved[:, k, None] for k, own in state.hessians.items())
        )
        by_factor = []
        for factor, freedom, modes, own in zip(
            state.factors,
            self._freedoms(state),
            layout.split(state.modes),
            layout.split(response),
            strict=True,
        ):
            inverse = np.linalg.inv(factor)
            modes, own = inverse @ modes, inverse @ own
            by_factor.append(inverse.T @ (freedom - modes @ modes.T + own @ modes.T + modes @ own.T))
        priors = [by_factor[k][i, j] * self._factor_slope(state, k, i, j) for k, i, j in self.entries]
        return np.append(self.problem.total(by_rows), priors)

    def _factor_slope(self, state: State, k: int, i: int, j: int) -> float:
        return state.factors[k][i, j] if i == j else self.scales[k]

    def information(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """A cheap stand-in for the Hessian, and how the modes follow the parameters.

        For a normal target it is the average information of Gilmour, Thompson and Cullis (1995).
        """
        problem, layout, weight = self.problem, self.layout, self.rows.weight
        plain = problem.sandwiched(
            lambda k: (
                state.hessians[k] / weight[:, None]
                if k in state.hessians
                else self.rows.curvature(state.predictors, state.gradient, self.units, k, rough=True)
            )
        )
        columns = [
            layout.total(lambda k, block=block: block.matrix * state.hessians[k][:, block.output, None])  # type: ignore[misc]
            for block in problem.blocks
        ]
        # A change of the prior covariance is like moving the modes by `shifts`, against a pull of `pulls`.
        shifts, pulls = np.zeros((2, layout.size, len(self.entries)))
        for column, (k, i, j) in enumerate(self.entries):
            factor, change = state.factors[k], np.zeros_like(state.factors[k])
            change[i, j], precision = (
                self._factor_slope(state, k, i, j),
                np.linalg.inv(factor).T @ np.linalg.inv(factor),
            )
            shift = (change @ factor.T + factor @ change.T) @ precision @ layout.split(state.modes)[k]
            shifts[layout.spans[k], column], pulls[layout.spans[k], column] = (
                shift.ravel(),
                (precision @ shift).ravel(),
            )
        couplings = np.column_stack([*columns, -pulls])
        sensitivity = -state.curvature.solve(couplings)
        # What acts through a variance is averaged with its expectation, which halves its share.
        is_variance = [block.output not in state.hessians for block in problem.blocks for _ in block.names]
        shares = np.where([*is_variance, *[True] * len(self.entries)], math.sqrt(0.5), 1.0)
        result = couplings.T @ sensitivity * shares * shares[:, None]
        result[: problem.size, : problem.size] += plain
        result[problem.size :, problem.size :] += 0.5 * shifts.T @ pulls
        return (result + result.T) / 2, sensitivity

    def solve(self) -> Solution:
        state, size = self.at(self.start, np.zeros(self.layout.size)), self.problem.size
        for shrunk in (2, 4):  # with less freedom, the mode is nearer
            state = state or self.at(self.start - shrunk * self.is_log, np.zeros(self.layout.size))
        if state is None:
            raise self.problem.not_converged()
        slope, pairs, drifting = self.slope(state), list[tuple[np.ndarray, np.ndarray]](), 0
        tolerance = _CONVERGED * max(self.rows.mean_weight, 1e-6 * abs(state.loss), 1)
        for _ in range(MOST_STEPS):
            information, sensitivity = self.information(state)
            self.units = self.rows.units(state.gradient, self.problem.mean_curvatures(information)).clip(
                max=self.units
            )
            free = (state.parameters > self.lowest) | (slope < 0)
            # Near 0 a deviation has almost no information, and this holds its step to a factor of e².
            damped = information + np.diag(self.is_log * (abs(slope) / 2 + 1e-12))
            step = np.zeros_like(slope)
            step[free] = _secant_step(
                damped[np.ix_(free, free)], slope[free], [(s[free], y[free]) for s, y in pairs]
            )
            gain, moved = -(slope @ step), (abs(self.problem.moves(step[:size])) / self.units).max()
            drifting = drifting + 1 if gain < tolerance else 0
            if drifting and moved < 1e-2:
                return self._solution(state, slope, information, sensitivity)
            if drifting == 5:
                raise self.problem.runs_away(step[:size])
            step /= max(1, abs(step[self.is_log]).max() / 3, moved / 5)
            for length in 0.4 ** np.arange(10.0):
                change = np.maximum(state.parameters + length * step, self.lowest) - state.parameters
                is_short = abs(change[self.is_log]).max() < 0.7
                trial = self.at(state.parameters + change, state.modes + is_short * (sensitivity @ change))
                if trial and trial.loss <= state.loss + 0.1 * tolerance:
                    break
            else:
                if pairs:
                    pairs = []
                    continue
                if gain < (len(slope) if self.has_kink else 1e3 * tolerance):
                    return self._solution(state, slope, information, sensitivity)
                break
            if self.has_kink and trial.loss > state.loss - 1e-2:
                return self._solution(state, slope, information, sensitivity)
            before, state, slope = slope, trial, self.slope(trial)
            pairs = [*pairs[-7:], (change, slope - before)] if is_short and not self.has_kink else []
        raise self.problem.not_converged()

    def _solution(
        self, state: State, slope: np.ndarray, information: np.ndarray, sensitivity: np.ndarray
    ) -> Solution:
        freedoms, size, blocks = self._freedoms(state), self.problem.size, self.layout.blocks
        is_smooth = np.array([False] * size + [blocks[k].codes is None for k, _, _ in self.entries])
        # A variance of 0 is taken as known, and so is the direction that it no longer has.
        kept = np.array([True] * size + [freedoms[k][j, j] > NO_FREEDOM for k, _, j in self.entries])
        hessian = information.copy()
        if any(own.codes is not None for own in blocks) and not self.has_kink:
            is_exact = [
                size <= _MOST_DIFFERENCED or len(own.names) == 1
                for own in self.problem.blocks
                for _ in own.names
            ]
            for k in np.flatnonzero(kept & ~is_smooth & np.append(is_exact, [True] * len(self.entries))):
                change = np.zeros_like(slope)
                change[k] = 0.004 / math.sqrt(abs(information[k, k]) + self.is_log[k])
                if moved := self.at(state.parameters + change, state.modes + sensitivity @ change):
                    hessian[k] = hessian[:, k] = (self.slope(moved) - slope) / change[k]
        # A weak prior keeps a smoothness that the data hardly decide from widening the bands without limit.
        hessian = (hessian + np.diag(0.5 * is_smooth))[np.ix_(kept, kept)]
        root = np.zeros((len(kept), kept.sum()))
        root[kept], is_peak = inverse_root(hessian)
        if not is_peak and not inverse_root(information[:size, :size])[1]:
            raise FitError(
                f"the model is not identified: the data cannot tell {', '.join(own.name for own in blocks)} from "
                "the other terms or from the noise; drop one of them"
            )
        spread = np.concatenate([np.eye(size), sensitivity[self.layout.smooth_span, :size]])
        given_variances = spread @ descending_inverse(hessian[:size, :size])[0] @ spread.T
        given_variances[size:, size:] += state.curvature.smooth_covariance
        return Solution(state, root, sensitivity, given_variances, freedoms)


def _secant_step(
    information: np.ndarray, slope: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Newton's step, once BFGS has corrected the information for what the last few steps showed."""
    inverse = descending_inverse(information)[0]
    for step, change in pairs:
        if (bend := step @ change) > 0.05 * abs(step @ information @ step):
            moved = inverse @ change
            inverse += (1 + change @ moved / bend) * np.outer(step, step) / bend
            inverse -= (np.outer(moved, step) + np.outer(step, moved)) / bend
    return -inverse @ slope
