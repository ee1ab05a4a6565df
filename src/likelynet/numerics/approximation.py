"""Give a kernel any smooth function that PyTorch has, as a polynomial fitted to it."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import multiply_add, polynomial
from likelynet.numerics.graph import Node

_SAMPLES = 96


def on_unit_interval(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Value], Value]:
    """Let a tensor function that is smooth on [0, 1], with values of order 1 at most, be traced.

    Graphs get its Chebyshev series, cut where the terms fall below the absolute error of their precision.
    """

    @functools.cache
    def coefficients(single: bool) -> list[float]:
        points = np.polynomial.chebyshev.chebpts1(_SAMPLES + 1)
        values = function(torch.from_numpy((points + 1) / 2)).numpy()
        series = np.polynomial.chebyshev.chebfit(points, values, _SAMPLES)
        degree = np.flatnonzero(np.abs(series) > (1e-7 if single else 3e-14)).max()
        if degree > _SAMPLES // 2:
            raise ArithmeticError(f"{function.__name__} is not smooth enough for a polynomial")
        return np.polynomial.chebyshev.cheb2poly(series[: degree + 1]).tolist()

    def evaluate(x: Value) -> Value:
        if isinstance(x, Node):
            return polynomial(multiply_add(x, 2.0, -1.0), coefficients(x.graph.single))
        return function(x)

    return evaluate
