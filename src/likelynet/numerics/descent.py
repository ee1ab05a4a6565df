"""Minimise a smooth function of a few numbers within a budget of evaluations."""

from collections.abc import Callable

import numpy as np


def quasi_newton(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]],
    point: np.ndarray,
    inverse_hessian: np.ndarray,
    evaluations: int,
    tolerance: float = 1e-3,
    radius: np.ndarray | float = np.inf,
) -> tuple[float, np.ndarray, np.ndarray]:
    """BFGS with backtracking, within `radius` of 0. Returns the value, the point and the inverse Hessian.

    SciPy's bounded BFGS cannot carry its curvature from one search to the next, and wakes a pool of BLAS
    threads at each step, which costs more than the function does.
    """
    value, gradient = function(point)
    length, reach = 1.0, 2.0
    for _ in range(evaluations - 1):
        free = np.where((np.abs(point) >= radius) & (gradient * point < 0), 0.0, gradient)
        direction = -inverse_hessian @ free * (free != 0)
        if not -direction @ free > tolerance**2 or length < 1e-10:
            break
        trial = np.clip(point + length * direction / max(1, np.abs(direction).max() / reach), -radius, radius)
        new_value, new_gradient = function(trial)
        if not new_value < value:
            length /= 4
            continue
        reach *= 2 if length == 1 and np.abs(direction).max() > reach else 1
        step, change = trial - point, new_gradient - gradient
        if (bend := step @ change) > 1e-12 * (change @ change) > 0:
            projector = np.eye(len(point)) - np.outer(step, change) / bend
            inverse_hessian = projector @ inverse_hessian @ projector.T + np.outer(step, step) / bend
        else:
            inverse_hessian = 2 * inverse_hessian  # no curvature yet, so take longer steps
        point, value, gradient, length = trial, new_value, new_gradient, 1.0
    return value, point, inverse_hessian
