"""The logarithm of the incomplete beta function, for the tails of the Beta and of Student's t."""

import math

from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import (
    HALF_LOG_TWO_PI,
    exp,
    expm1,
    frozen,
    log,
    log1p,
    log1p_small,
    row_sum,
    sqrt,
    terms,
    where,
)
from likelynet.numerics.special import softpluses, stirling
from likelynet.numerics.tails import exp_excess

# Takahasi and Mori's rule for a decaying function on (0, ∞): trapezoids in s, at the points exp(s − exp(−s)).
_STEP = 0.15
_S = [_STEP * k for k in range(-22, 27)]
_NODES = tuple(math.exp(s - math.exp(-s)) for s in _S)
_WEIGHTS = tuple(_STEP * (1 + math.exp(-s)) * node for s, node in zip(_S, _NODES, strict=True))
_NEAR_AN_END = 1.5  # x times the other shape; below it, the tail is nearly a power of x


def beta_tail(log_a: Value, log_b: Value, logit: Value) -> tuple[Value, Value]:
    """The logarithm of one tail at x = sigmoid(logit), and whether it is the upper one. Double precision only.

    It is the tail from which the other follows without losing digits.
    """
    minus_log_rest, minus_log_x = softpluses(logit)
    near_zero = (logit <= 0) & (log_b - minus_log_x < math.log(_NEAR_AN_END))
    near_one = (logit > 0) & (log_a - minus_log_rest < math.log(_NEAR_AN_END))
    is_upper = near_one | (~near_zero & (logit > log_a - log_b))
    mirrored = where(is_upper, log_b, log_a), where(is_upper, log_a, log_b), where(is_upper, -logit, logit)
    return _lower_tail(*mirrored, near_zero | near_one), is_upper


def _lower_tail(log_a: Value, log_b: Value, logit: Value, near_zero: Value) -> Value:
    a, b = exp(log_a), exp(log_b)
    log_x, log_rest = -softpluses(logit)[1], -softpluses(logit)[0]
    log_mean, log_mean_rest = -softpluses(log_a - log_b)[1], -softpluses(log_a - log_b)[0]
    x, rest, log_sum = exp(log_x), exp(log_rest), log_a - log_mean

    # The density of the log-odds, xᵃ (1 − x)ᵇ / B(a, b), as a deviance plus Stirling's remainders.
    deviance = a * exp_excess(log_x - log_mean) + b * exp_excess(log_rest - log_mean_rest)
    remainders = stirling(a, log_a)[0] + stirling(b, log_b)[0] - stirling(a + b, log_sum)[0]
    log_density = 0.5 * (log_a + log_mean_rest) - HALF_LOG_TWO_PI - deviance - remainders

    pull = where(near_zero, a + 1, a * rest - b * x + sqrt((a + b) * x * rest))
    scale = frozen(1 / pull)
    v, weights = scale * terms(logit, _NODES), terms(logit, _WEIGHTS)

    # Near 0, the tail is xᵃ / (a B(a, b)) times 1 plus a correction, which keeps the digits of a tiny shape.
    small = where(near_zero, x, 0.0)
    correction = a * scale * row_sum(weights * exp(-a * v) * expm1((b - 1) * log1p_small(-small * exp(-v))))
    from_power = log1p(correction) - b * log_rest - log_a

    # Elsewhere the density falls away below the log-odds. Its fall is written around the smaller of x and 1 − x.
    is_low = logit <= 0
    signed = where(is_low, -v, v)
    fall = (a + b) * log1p(where(is_low, x, rest) * expm1(signed)) - where(is_low, a, b) * signed
    from_density = log(scale * row_sum(weights * exp(-where(near_zero, 0.0, fall))))
    return log_density + where(near_zero, from_power, from_density)
