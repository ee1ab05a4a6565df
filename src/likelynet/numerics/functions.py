"""More of PyTorch's functions for traced formulas, each with its slope."""

import math
from collections.abc import Sequence

import torch

from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import (
    HALF_LOG_TWO_PI,
    absolute,
    at_least,
    exp,
    expm1,
    floor,
    log,
    log1p,
    only_if,
    polynomial,
    sin_cos,
    sqrt,
    where,
    widen_if,
    with_slope,
)
from likelynet.numerics.graph import Node
from likelynet.numerics.special import softpluses, stirling
from likelynet.numerics.tails import normal_tails

_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12)]


def sign(x: Value) -> Value:
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0 * x))


def _odd(x: Value, of_size: Value) -> Value:
    return where(x < 0, -of_size, of_size)


def power(x: Value, exponent: Value) -> Value:
    if not isinstance(x, Node):
        return x**exponent
    fixed = exponent.detail if exponent.op == "constant" else None
    if fixed is not None and fixed in (0.5, -0.5):
        return sqrt(x) if fixed > 0 else 1 / sqrt(x)
    if fixed is not None and fixed.is_integer() and abs(fixed) <= 8:
        product = math.prod([x] * int(abs(fixed) - 1), start=x) if fixed else x.graph.lift(1.0)
        return product if fixed >= 0 else 1 / product
    size = exp(exponent * log(where(x == 0, 1.0, absolute(x))))
    is_odd = floor(0.5 * exponent) != 0.5 * exponent
    of_negative = where(floor(exponent) == exponent, where(is_odd, -1.0, 1.0), math.nan)
    at_zero = where(exponent > 0, 0.0, where(exponent == 0, 1.0, math.inf))
    return size * where(x < 0, of_negative, where(x == 0, at_zero, 1.0))


def tanh(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.tanh()
    fall = expm1(-2 * absolute(x))
    return with_slope(
        _odd(x, -fall / (2 + fall)), x, lambda: 4 * exp(-2 * absolute(x)) / ((2 + fall) * (2 + fall))
    )


def sinh(x: Value) -> Value:
    return 0.5 * (expm1(x) - expm1(-x))


def cosh(x: Value) -> Value:
    return 0.5 * (exp(x) + exp(-x))


def asinh(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.asinh()
    size, root = absolute(x), sqrt(1 + x * x)
    return with_slope(_odd(x, log1p(size + where(size > 1e9, size, x * x / (1 + root)))), x, lambda: 1 / root)


def log_add_exp(a: Value, b: Value) -> Value:
    gap = where((a == b) & (absolute(a) == math.inf), 0.0, a - b)
    return where(a > b, a + softpluses(gap)[1], b + softpluses(gap)[0])


def log_ndtr(x: Value) -> Value:
    if not isinstance(x, Node):
        return torch.special.log_ndtr(x)
    value, (slope,) = normal_tails(x).lower
    with_slope(slope, x, lambda: -slope * (x + slope))
    return with_slope(value, x, lambda: slope)


def erfc(x: Value) -> Value:
    return 2 * exp(log_ndtr(x * -math.sqrt(2)))


def erf(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.erf()
    series = x * polynomial(x * x, _ERF_SERIES[: 6 if x.graph.single else None])
    value = where(absolute(x) < 0.5, series, _odd(x, 1 - erfc(absolute(x))))
    return with_slope(value, x, lambda: _ERF_SERIES[0] * exp(-(x * x)))


def sine_and_cosine(x: Value) -> tuple[Value, Value]:
    widen_if(absolute(x) > 100)  # whole turns are then no longer taken off exactly
    return sin_cos(x)


def lgamma(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.lgamma()
    size = at_least(absolute(x), 5e-324)
    log_size = log(size)
    remainder, slope = stirling(size, log_size)
    value = (size - 0.5) * log_size - size + (HALF_LOG_TWO_PI + remainder)
    digamma = log_size + (slope - 0.5) / size
    widen_if(x <= 0)
    if not x.graph.single:

        def reflected() -> Sequence[Value]:
            sine, cosine = sin_cos(math.pi * (x - floor(x + 0.5)))
            return math.log(math.pi) - log(
                absolute(x * sine)
            ) - value, digamma - 1 / x - math.pi * cosine / sine

        below, below_slope = only_if(x <= 0, reflected)
        value, digamma = where(x <= 0, below, value), where(x <= 0, below_slope, digamma)
    with_slope(
        digamma, x, lambda: (1 + 1 / x) / x, floor=8
    )  # a bound on the slope, which is all that is asked
    return with_slope(value, x, lambda: digamma, floor=8)
