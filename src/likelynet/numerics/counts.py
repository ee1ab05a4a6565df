"""Factorials and sums over whole numbers, for the likelihoods of counts."""

from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, absolute, at_least, floor, terms, where
from likelynet.numerics.special import log_ratio, stirling_from_one
from likelynet.numerics.tails import exp_excess

_LATTICE_TERMS = 48


def factorial_remainder(count: Value) -> Value:
    """ln n! − (n + ½) ln n + n, and 0 for n = 0."""
    return where(count > 0, stirling_from_one(at_least(count, 1.0))[0] + HALF_LOG_TWO_PI, 0.0)


def lattice(centre: Value, deviation: Value, first: float) -> tuple[Value, Value, Value]:
    """Whole numbers, as cells, that cover a bell no wider than Poisson's; their offsets; and their spacing.

    A smooth bell is summed to the last digit from terms 0.7 deviations apart, so 48 terms serve any size.
    """
    stride = where(centre > 20, at_least(floor(0.7 * deviation), 1.0), 1.0)
    middle = floor(centre)
    lowest = at_least(-(_LATTICE_TERMS // 2 - 2) * stride, first - middle)
    steps = lowest + stride * terms(centre, tuple(map(float, range(_LATTICE_TERMS))))
    return middle + steps, steps - (centre - middle), stride


def count_deviance(count: Value, mean: Value, log_mean: Value, offset: Value) -> tuple[Value, Value]:
    """n ln(n / mean) − (n − mean) to full relative precision, and ln(n / mean). `offset` is n − mean."""
    positive = at_least(count, 1.0)
    excess = log_ratio(positive, mean, log_mean, where(count > 0, offset, 1 - mean))
    close = absolute(excess) < 0.02
    deviance = where(
        close & (count > 0), count * exp_excess(-where(close, excess, 0.0)), count * excess - offset
    )
    return deviance, excess
