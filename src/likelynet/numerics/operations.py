"""PyTorch's operations on single numbers, in terms that can be traced. The arguments are those of `torch.ops.aten`."""

import math
import operator
from collections.abc import Callable

from likelynet.numerics import functions as f
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import (
    absolute,
    at_least,
    at_most,
    exp,
    expm1,
    floor,
    frozen,
    log,
    log1p,
    sqrt,
    where,
    widen_if,
)
from likelynet.numerics.special import sigmoids, softpluses


def _truth(condition: Value) -> Value:
    """Flags are the numbers 0 and 1 here, as a user's function may multiply by them."""
    return where(condition, 1.0, 0.0)


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def compared(a: Value, b: Value) -> Value:
        widen_if(absolute(a - b) < 1e-5 * absolute(a))  # rounding could put it on the wrong side
        return _truth(compare(a, b))

    return compared


def _clamp(x: Value, low: Value = None, high: Value = None) -> Value:
    x = x if low is None else at_least(x, low)
    return x if high is None else at_most(x, high)


def _extreme(a: Value, b: Value, a_wins: Value) -> Value:
    """As in PyTorch, a tie shares the gradient and NaN spreads."""
    return where(a == b, 0.5 * (a + b), where(a_wins | (a != a), a, b))


def _logit(x: Value, margin: Value = None) -> Value:
    x = x if margin is None else _clamp(x, margin, 1 - margin)
    return log(x / (1 - x))


def _times_log(logarithm: Callable[[Value], Value], one: float) -> Callable[[Value, Value], Value]:
    """0 × ln 0 is 0."""
    return lambda a, b: a * logarithm(where((a == 0) & (b <= one - 1), one, b))


def _scaled(value: Value, factor: Value) -> Value:
    return value if factor is None else value * factor


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b, alpha=None: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=None: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=None: b - _scaled(a, alpha),
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda a, b, c, value=None: a + _scaled(b * c, value),
    "lerp": lambda a, b, share: a + share * (b - a),
    "pow": f.power,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1 / sqrt(x),
    "abs": absolute,
    "sign": f.sign,
    "sgn": f.sign,
    "floor": floor,
    "detach": frozen,
    "exp": exp,
    "expm1": expm1,
    "exp2": lambda x: exp(x * math.log(2)),
    "log": log,
    "log1p": log1p,
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "logit": _logit,
    "logaddexp": f.log_add_exp,
    "xlogy": _times_log(log, 1.0),
    "special_xlog1py": _times_log(log1p, 0.0),
    "sigmoid": lambda x: sigmoids(x)[0],
    "log_sigmoid_forward": lambda x: -softpluses(x)[1],
    "softplus": lambda x, beta=1.0, threshold=20.0: where(
        x * beta > threshold, x, softpluses(x * beta)[0] * (1 / beta)
    ),
    "tanh": f.tanh,
    "sinh": f.sinh,
    "cosh": f.cosh,
    "asinh": f.asinh,
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "sin": lambda x: f.sine_and_cosine(x)[0],
    "cos": lambda x: f.sine_and_cosine(x)[1],
    "erf": f.erf,
    "erfc": f.erfc,
    "special_log_ndtr": f.log_ndtr,
    "lgamma": f.lgamma,
    "where": lambda condition, a, b: where(condition != 0, a, b),
    "masked_fill": lambda a, condition, b: where(condition != 0, b, a),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": at_most,
    "relu": lambda x: where(x <= 0, 0.0, x),
    "maximum": lambda a, b: _extreme(a, b, a > b),
    "minimum": lambda a, b: _extreme(a, b, a < b),
    **{name: _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "logical_and": lambda a, b: _truth((a != 0) & (b != 0)),
    "logical_or": lambda a, b: _truth((a != 0) | (b != 0)),
    "logical_not": lambda a: _truth(a == 0),
}

REDUCED_BY = {"sum": "add", "prod": "mul", "logsumexp": "logaddexp", "amax": "maximum", "amin": "minimum"}
