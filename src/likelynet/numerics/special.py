"""The pieces that keep likelihoods free of cancellation: logistic functions, log-ratios, Stirling's series."""

import functools
from collections.abc import Sequence

import torch

from likelynet.numerics.approximation import on_unit_interval
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import (
    HALF_LOG_TWO_PI,
    absolute,
    at_least,
    at_most,
    exp_of_nonpositive,
    is_single,
    log,
    log1p_small,
    polynomial,
    total,
    where,
    with_slope,
)

SHARP = 24.0
"""How far a formula may magnify single-precision rounding and stay within 2e-5. Past it, widen the row."""


def _exp_of_minus_abs(x: Value) -> Value:
    # Not abs(x): autograd gives that a slope of 0 at 0, where networks often start.
    return exp_of_nonpositive(where(x > 0, -x, x))


def sigmoids(x: Value) -> tuple[Value, Value]:
    """sigmoid(x) and 1 − sigmoid(x), each to full relative precision."""
    odds = _exp_of_minus_abs(x)
    larger = 1 / (1 + odds)
    smaller = odds * larger
    yes, no = where(x > 0, larger, smaller), where(x > 0, smaller, larger)
    return with_slope(yes, x, lambda: larger * smaller), with_slope(no, x, lambda: -(larger * smaller))


def softpluses(x: Value) -> tuple[Value, Value]:
    """softplus(x) and softplus(−x), which are −ln(1 − sigmoid(x)) and −ln sigmoid(x)."""
    shared = log1p_small(_exp_of_minus_abs(x))
    return (
        with_slope(shared + where(x > 0, x, 0.0), x, lambda: sigmoids(x)[0]),
        with_slope(shared - where(x > 0, 0.0, x), x, lambda: -sigmoids(x)[1]),
    )


def softmax_parts(logits: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The softmax of a few values, and minus its logarithm."""
    if len(logits) == 2:
        difference = logits[0] - logits[1]
        return list(sigmoids(difference)), list(softpluses(difference))[::-1]
    largest = logits[0]
    for logit in logits[1:]:
        largest = where(largest < logit, logit, largest)
    odds = [exp_of_nonpositive(logit - largest) for logit in logits]
    normaliser = total(odds)
    return [value * (1 / normaliser) for value in odds], [
        (largest - logit) + log(normaliser) for logit in logits
    ]


def mixed_loss(losses: Sequence[Value]) -> tuple[Value, list[Value]]:
    """−ln Σ exp(−loss), and each term's share of that sum."""
    shares, surprises = softmax_parts([-loss for loss in losses])
    return functools.reduce(at_most, losses) - functools.reduce(at_most, surprises), shares


def softplus_parts(x: Value) -> tuple[Value, Value, Value]:
    """softplus(x), its logarithm, and the slope of that logarithm."""
    if is_single(x):
        value = softpluses(x)[0]
        return value, log(value), sigmoids(x)[0] * (1 / value)
    # The value stops short of underflow, and its logarithm goes on as x.
    bounded = at_least(x, -700.0)
    value = softpluses(bounded)[0]
    return value, log(value) + (x - bounded), sigmoids(bounded)[0] / value


def log_ratio(x: Value, mean: Value, log_mean: Value, difference: Value | None = None) -> Value:
    """ln(x / mean) for positive x, even if `mean` has underflowed.

    Given `difference` = x − mean, the result keeps the relative precision of that difference.
    """
    if is_single(x):
        inverse = 1 / mean
        ratio = x * inverse
        value = log(ratio)
    else:
        in_range = (mean > 1e-150 * x) & (x > 1e-150 * mean) & (mean > 1e-150)
        inverse = 1 / where(in_range, mean, 1.0)
        ratio = x * inverse
        value = log(ratio) - where(in_range, 0.0, log_mean)
    if difference is None:
        return value
    close = absolute(difference) < 0.25 * mean
    excess = difference * inverse
    value = value + where(close, excess - (ratio - 1), 0.0)
    # That leaves the square of the ratio's rounding, which only a factor past 1e20 brings out.
    return value if is_single(x) else where(absolute(difference) < 1e-16 * mean, excess, value)


# Bernoulli numbers B₂ₖ over 2k(2k − 1). From x = 10 up, the next term is below 1e-16.
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_SLOPE_SERIES = tuple(-(2 * k + 1) * term for k, term in enumerate(_STIRLING_SERIES))


@on_unit_interval
def _remainder(inverse: torch.Tensor) -> torch.Tensor:
    x = 1 / at_least(inverse, 0.1)
    direct = torch.lgamma(x) - (x - 0.5) * x.log() + x - HALF_LOG_TWO_PI
    return where(inverse < 0.1, inverse * polynomial(inverse * inverse, _STIRLING_SERIES), direct)


@on_unit_interval
def _remainder_slope(inverse: torch.Tensor) -> torch.Tensor:
    x = 1 / at_least(inverse, 0.1)
    direct = x * (torch.digamma(x) - x.log()) + 0.5
    return where(inverse < 0.1, inverse * polynomial(inverse * inverse, _STIRLING_SLOPE_SERIES), direct)


@on_unit_interval
def _small_remainder(x: torch.Tensor) -> torch.Tensor:
    return torch.lgamma(1 + x) + x - HALF_LOG_TWO_PI


@on_unit_interval
def _small_remainder_slope(x: torch.Tensor) -> torch.Tensor:
    return x * torch.digamma(1 + x) - 0.5


def stirling_from_one(x: Value) -> tuple[Value, Value]:
    """`stirling` for x ≥ 1, which needs no logarithm."""
    inverse = 1 / x
    return _remainder(inverse), _remainder_slope(inverse)


def stirling(x: Value, log_x: Value) -> tuple[Value, Value]:
    """Stirling's remainder δ(x) = ln Γ(x) − (x − ½) ln x + x − ½ ln 2π, and its slope against ln x."""
    remainder, slope = stirling_from_one(at_least(x, 1.0))
    small = at_most(x, 1.0)
    x_log_x = small * log_x
    remainder = where(x < 1, _small_remainder(small) - x_log_x - 0.5 * log_x, remainder)
    slope = where(x < 1, _small_remainder_slope(small) - x_log_x, slope)
    return with_slope(remainder, log_x, lambda: slope, floor=4), slope
