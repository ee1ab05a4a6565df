"""Logarithms of tail probabilities that stay exact, and differentiable, far from the centre."""

import math
from typing import NamedTuple

import numpy as np
import torch

from likelynet.numerics.approximation import on_unit_interval
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import (
    HALF_LOG_TWO_PI,
    absolute,
    at_least,
    at_most,
    exp,
    expm1,
    log,
    log1p,
    log1p_small,
    polynomial,
    row_sum,
    sqrt,
    terms,
    where,
)
from likelynet.numerics.special import stirling


class Tail(NamedTuple):
    """The logarithm of a probability, and its slopes."""

    log: Value
    slopes: list[Value]


class Tails(NamedTuple):
    lower: Tail
    upper: Tail


def choose(condition: Value, a: Tail, b: Tail) -> Tail:
    slopes = [where(condition, x, y) for x, y in zip(a.slopes, b.slopes, strict=True)]
    return Tail(where(condition, a.log, b.log), slopes)


def complement(tail: Tail) -> Tail:
    """One minus a probability that is below 1."""
    probability, rest = exp(tail.log), -expm1(tail.log)
    small = probability < 0.5
    value = where(small, log1p_small(-where(small, probability, 0.0)), log(rest))
    return Tail(value, [-(probability / rest) * slope for slope in tail.slopes])


def both_tails(tail: Tail, is_upper: Value) -> Tails:
    other = complement(tail)
    return Tails(choose(is_upper, other, tail), choose(is_upper, tail, other))


def symmetric_tails(z: Value, log_far: Value, hazard: Value) -> Tails:
    """Both tails at z, from the logarithm of the one beyond |z| and the density over that tail."""
    far = exp(log_far)
    beyond, within = Tail(log_far, [hazard]), Tail(log1p_small(-far), [hazard * far / (1 - far)])
    upper = choose(z > 0, beyond, within)
    return Tails(choose(z > 0, within, beyond), Tail(upper.log, [-upper.slopes[0]]))


@on_unit_interval
def _scaled_mills_ratio(u: torch.Tensor) -> torch.Tensor:
    z = 4 / u - 4
    return torch.special.erfcx(z * math.sqrt(0.5)) * (0.25 * math.sqrt(math.pi / 2)) * (z + 4)


def normal_tails(z: Value) -> Tails:
    distance = where(z > 0, z, -z)
    u = 4 / (distance + 4)
    mills_ratio = u * _scaled_mills_ratio(u)
    return symmetric_tails(z, log(mills_ratio) - (0.5 * z * z + HALF_LOG_TWO_PI), 1 / mills_ratio)


def minimum_tails(w: Value) -> Tails:
    """The tails of the distribution whose survival function is exp(−eʷ)."""
    hazard = exp(w)
    bounded = exp(at_most(at_least(w, -40.0), 6.5))
    survival, failure = exp(-bounded), -expm1(-bounded)
    near_one = survival < 0.5
    log_failure = where(near_one, log1p_small(-where(near_one, survival, 0.0)), log(failure))
    # Below −40 the failure probability is eʷ to the last digit.
    lower = Tail(log_failure + at_most(w + 40, 0.0), [bounded * survival / failure])
    return Tails(lower, Tail(-hazard, [-hazard]))


_NODES, _WEIGHTS = (tuple(part.tolist()) for part in np.polynomial.legendre.leggauss(32))
_DROP = 34.0  # integrate until the density has fallen by this power of e
_SERIES_LIMIT = 1.5


@on_unit_interval
def _log_gamma_over_x(x: torch.Tensor) -> torch.Tensor:
    """ln Γ(1 + x) / x."""
    series = polynomial(
        x, (-np.euler_gamma, math.pi**2 / 12, -0.4006856343865314, math.pi**4 / 360, -0.2073855510286740)
    )
    return where(x < 2e-3, series, torch.lgamma(1 + x) / at_least(x, 2e-3))


@on_unit_interval
def _digamma_of_next(x: torch.Tensor) -> torch.Tensor:
    return torch.digamma(1 + x)


_EXCESS_SERIES = [1 / math.factorial(k) for k in range(2, 9)]


def exp_excess(x: Value) -> Value:
    """eˣ − 1 − x, to full relative precision."""
    close = absolute(x) < 0.02
    small = where(close, x, 0.0)
    return where(close, small * small * polynomial(small, _EXCESS_SERIES), expm1(x) - x)


def gamma_tails(log_shape: Value, s: Value) -> Tails:
    """The tails of a gamma distribution at eˢ times its mean. Slopes are against s and ln shape. Double only."""
    shape, log_x = exp(log_shape), log_shape + s
    by_series = log_x < math.log(_SERIES_LIMIT)
    remainder, remainder_slope = stirling(shape, log_shape)

    # Small x: the power series of the lower tail, arranged so that tiny shapes keep the upper tail's digits.
    small_log_x = at_most(log_x, 1.0)
    x = exp(small_log_x)
    term: Value = 1.0
    series = squared = 0.0
    for n in range(1, 22):
        term = term * x * (-1 / n)
        part = term / (shape + n)
        series, squared = series + part, squared + part / (shape + n)
    tiny = at_most(shape, 1.0)
    log_factorial = where(
        shape < 1,
        tiny * _log_gamma_over_x(tiny),
        (shape + 0.5) * log_shape - shape + HALF_LOG_TWO_PI + remainder,
    )
    factorial_slope = where(
        shape < 1, tiny * _digamma_of_next(tiny), shape * log_shape + remainder_slope + 0.5
    )
    correction = where(by_series, shape * series, 0.0)
    by_log_x = shape * exp(-x) / (1 + correction)
    by_shape = shape * small_log_x - factorial_slope + shape * (series - shape * squared) / (1 + correction)
    from_series = Tail(
        shape * small_log_x - log_factorial + log1p(correction), [by_log_x, by_shape + by_log_x]
    )

    # Otherwise: Gauss–Legendre quadrature of the density of ln x, from s away from its mode.
    far_s = where(by_series, at_least(1 - log_shape, 1.0), s)
    above = far_s > 0
    direction = where(above, 1.0, -1.0)
    x = shape * exp(far_s)
    pull = direction * shape * expm1(far_s)
    upward = at_most(
        log1p(_DROP / x + sqrt(2 * _DROP / x)), 2 * _DROP / (pull + sqrt(pull * pull + 2 * _DROP * x))
    )
    linear = 2 * pull - _DROP
    downward = 4 * _DROP / (linear + sqrt(linear * linear + 8 * _DROP * (x + pull)))
    reach = where(above, upward, downward)
    v = reach * (0.5 * terms(s, _NODES) + 0.5)
    fall = x * exp_excess(direction * v) + pull * v
    density = terms(s, _WEIGHTS) * exp(-fall)
    mass = row_sum(density)
    integral, deviance = 0.5 * reach * mass, shape * exp_excess(far_s)
    from_integral = Tail(
        log(integral) - deviance - remainder + 0.5 * log_shape - HALF_LOG_TWO_PI,
        [-direction / integral, 0.5 - remainder_slope - deviance - row_sum(density * fall) / mass],
    )
    return both_tails(choose(by_series, from_series, from_integral), above & ~by_series)
