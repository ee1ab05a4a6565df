"""Elementary functions. Tensors use PyTorch's; graphs get polynomials, which vectorise.

Autograd differentiates formulas through `where`, so both of its branches must stay finite: give the branch
that is not taken a harmless argument.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

import torch

from likelynet.numerics.columns import Value
from likelynet.numerics.graph import OPTIONAL, ROW, Node, Rule

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

# Cody and Waite's split of ln 2: whole multiples of the first part are exact in single precision.
_LN2_HEAD, _LN2_REST = 0.693359375, -2.1219444005469058e-4

# The minimax polynomial for 2ˣ on [−½, ½] that is exact at 0; its relative error is 1e-7.
_POWER_OF_TWO = (1.0, 0.6931469776, 0.2402224209, 0.05550733737, 0.00967151264, 0.00132647291)


def is_single(x: Value) -> bool:
    """Whether `x` is in a kernel's single-precision pass, which may leave hard rows to the double one."""
    return isinstance(x, Node) and x.graph.single


def widen_if(condition: Value) -> None:
    """Have a kernel redo, in double precision, the rows on which `condition` holds."""
    if is_single(condition):
        condition.graph.inexact.append(row_any(condition))


def with_slope(value: Value, x: Value, slope: Callable[[], Value] | None, floor: float = 0.0) -> Value:
    """`value`, noted as a function of x, so that derived gradients need not look at how it was computed."""
    if isinstance(value, Node):
        value.graph.rules[value.number] = Rule(x, slope, floor)
    return value


def frozen(x: Value) -> Value:
    """x as a constant: for a choice, such as the scale of a quadrature rule, that the result does not depend on."""
    return with_slope(x.graph.add("neg", -x), x, None) if isinstance(x, Node) else x.detach()


def where(condition: Value, a: Value, b: Value) -> Value:
    if isinstance(condition, Node):
        graph = condition.graph
        return graph.add("where", condition, graph.lift(a), graph.lift(b))
    if not isinstance(a, torch.Tensor) and not isinstance(b, torch.Tensor):
        # Two plain numbers would give single precision.
        a = torch.full(
            (), a, dtype=torch.float32 if condition.is_mps else torch.float64, device=condition.device
        )
    return torch.where(condition, a, b)


def constant_like(like: Value, value: Value) -> Value:
    if isinstance(like, Node):
        return like.graph.lift(value)
    return value if isinstance(value, torch.Tensor) else torch.full_like(like, value)


def only_if(condition: Value, compute: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Values that only rows with `condition` use. A kernel skips them on blocks that have no such row."""
    if not isinstance(condition, Node):
        return compute()
    graph, outside = condition.graph, len(condition.graph.inexact)
    values = [graph.add(OPTIONAL, condition, graph.lift(value)) for value in compute()]
    if inexact := graph.inexact[outside:]:
        flag = condition & functools.reduce(operator.or_, inexact)
        graph.inexact[outside:] = [graph.add(OPTIONAL, condition, flag, kind="flag")]
    return values


def at_least(x: Value, low: Value) -> Value:
    return where(x < low, low, x)


def at_most(x: Value, high: Value) -> Value:
    return where(x > high, high, x)


def absolute(x: Value) -> Value:
    return x.graph.add("abs", x) if isinstance(x, Node) else x.abs()


def sqrt(x: Value) -> Value:
    return x.graph.add("sqrt", x) if isinstance(x, Node) else x.sqrt()


def floor(x: Value) -> Value:
    return x.graph.add("floor", x) if isinstance(x, Node) else x.floor()


def total(values: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, values)


def row_sum(x: Value) -> Value:
    if isinstance(x, Node):
        return x if x.width == ROW else x.graph.add("sum", x, width=ROW)
    return x.sum(-1, keepdim=True)


def row_max(x: Value) -> Value:
    """The largest cell, as a constant: it is for shifts that cancel. It may pass over a NaN."""
    if isinstance(x, Node):
        return x if x.width == ROW else x.graph.add("max", x, width=ROW)
    return x.detach().amax(-1, keepdim=True)


def row_any(condition: Value) -> Value:
    if isinstance(condition, Node):
        return condition if condition.width == ROW else row_max(where(condition, 1.0, 0.0)) > 0
    return condition.any(-1, keepdim=True)


def terms(like: Value, values: tuple[float, ...]) -> Value:
    """Constants as cells, to sum a series or a quadrature rule with `row_sum`."""
    if isinstance(like, Node):
        return like.graph.add("table", detail=values, width=len(values))
    if like.is_cpu or type(like) is not torch.Tensor or torch.compiler.is_compiling():
        return torch.tensor(values, dtype=like.dtype, device=like.device)
    return _kept_on_device(values, like.dtype, like.device)


@functools.cache
def _kept_on_device(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A copy at each call would wait for the device, which a CUDA graph's capture may not do."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    if isinstance(a, Node):
        return a.graph.add("fma", a, a.graph.lift(b), a.graph.lift(c))
    return a * b + c


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """c₀ + c₁x + c₂x² + ..."""
    result: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = multiply_add(x, result, coefficient)
    return result


def exp(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.exp()
    power, rest = _exp_parts(x)
    value = power * (rest + 1)
    return with_slope(value, x, lambda: value)


def exp_of_nonpositive(x: Value) -> Value:
    """exp(x) for x ≤ 0, in two thirds of the instructions. Its relative error grows by 1e-8 with each unit of x."""
    if not is_single(x):
        return exp(x)
    bounded, rounder = at_least(x, -127 * math.log(2)), 1.5 * 2.0**23 + 127
    shifted = multiply_add(bounded, 1 / math.log(2), rounder)
    fraction = multiply_add(bounded, 1 / math.log(2), rounder - shifted)
    value = _from_bits(_to_bits(shifted) << 23) * polynomial(fraction, _POWER_OF_TWO)
    return with_slope(value, x, lambda: value)


def expm1(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.expm1()
    power, rest = _exp_parts(x)
    return with_slope(where(power < math.inf, multiply_add(power, rest, power - 1), power), x, lambda: exp(x))


def log(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.log()
    if x.graph.single:
        widen_if(~((x > 1e-37) & (x < math.inf)))
        return with_slope(_log_of_normal_number(x), x, lambda: 1 / x)
    subnormal = x < 1e-300
    value = _log_of_normal_number(where(subnormal, x * 2.0**64, x)) - where(subnormal, 64 * math.log(2), 0.0)
    value = where(x > 0, where(x < math.inf, value, x), where(x == 0, -math.inf, math.nan))
    return with_slope(value, x, lambda: 1 / x)


def log1p(x: Value) -> Value:
    if not isinstance(x, Node):
        return x.log1p()
    rounded = 1 + x
    return with_slope(log(rounded) + where(absolute(x) < 0.5, x - (rounded - 1), 0.0), x, lambda: 1 / rounded)


def log1p_small(x: Value) -> Value:
    """ln(1 + x) for −½ ≤ x ≤ 1, at half the cost of `log1p`."""
    if not isinstance(x, Node):
        return x.log1p()
    return with_slope(_twice_atanh(x / (x + 2), 7 if x.graph.single else 17), x, lambda: 1 / (1 + x))


def sin_cos(x: Value) -> tuple[Value, Value]:
    """Sine and cosine, for angles within a few turns of zero."""
    if not isinstance(x, Node):
        return x.sin(), x.cos()
    half_turns = floor(x * (1 / math.pi) + 0.5)
    angle = multiply_add(half_turns, -9.676535897932384e-4, multiply_add(half_turns, -3.140625, x))
    sign = 1 - 2 * (half_turns - 2 * floor(0.5 * half_turns))
    orders = range(7 if x.graph.single else 12)
    sine = angle * polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + 1) for k in orders])
    cosine = polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k) for k in orders])
    sine, cosine = sign * sine, sign * cosine
    return with_slope(sine, x, lambda: cosine, floor=2), with_slope(cosine, x, lambda: -sine, floor=2)


def _float_format(x: Node) -> tuple[int, int]:
    """The number of fraction bits and the exponent's bias."""
    return (23, 127) if x.graph.single else (52, 1023)


def _to_bits(x: Node) -> Value:
    return x.graph.add("cast", x, kind="bits")


def _from_bits(x: Node) -> Value:
    return x.graph.add("cast", x)


def _exp_parts(x: Node) -> tuple[Value, Value]:
    """2ⁿ and eʳ − 1, where x = n ln 2 + r. Past the range of normal numbers 2ⁿ is 0 or infinite."""
    fraction_bits, bias = _float_format(x)
    x = at_most(at_least(x, -bias * math.log(2)), (bias + 1) * math.log(2))
    # Adding this number rounds to a whole n, and leaves n + bias in the lowest bits.
    rounder = 1.5 * 2.0**fraction_bits + bias
    shifted = multiply_add(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = multiply_add(n, -_LN2_REST, multiply_add(n, -_LN2_HEAD, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.graph.single else 14)]
    return _from_bits(_to_bits(shifted) << fraction_bits), multiply_add(r * r, polynomial(r, series), r)


def _log_of_normal_number(x: Node) -> Value:
    """n ln 2 + ln m, where x = 2ⁿm and √½ ≤ m < √2."""
    fraction_bits, bias = _float_format(x)
    root_half = int((bias - 2 + math.sqrt(2)) * 2**fraction_bits)
    exponent = (_to_bits(x) - root_half) >> fraction_bits
    m = _from_bits(_to_bits(x) - (exponent << fraction_bits))
    fraction = _twice_atanh((m - 1) / (m + 1), 5 if x.graph.single else 11)
    return multiply_add(x.graph.add("to_real", exponent), math.log(2), fraction)


def _twice_atanh(s: Node, length: int) -> Value:
    return s * polynomial(s * s, [2 / (2 * k + 1) for k in range(length)])
