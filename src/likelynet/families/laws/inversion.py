"""Quantiles of any law, from its tails."""

import functools
import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from likelynet.families.laws.rows import Line, by_rows

if TYPE_CHECKING:
    from likelynet.families.laws.law import Law

# A tail within rounding error of q counts as reaching it, so that icdf(cdf(k)) is k.
_ROUNDING = 4e-15
_MOST_STEPS = 400


def invert(law: Law, q: Tensor, upper: bool) -> Tensor:
    method = _search_integers if law.domain.discrete else _find_root
    return by_rows("a numerical quantile", functools.partial(method, upper=upper), law, q, chunk=8192)


def _reaches(tail: Tensor, q: Tensor, upper: bool) -> Tensor:
    slack = _ROUNDING * torch.minimum(q, 1 - q)
    return tail <= q + slack if upper else tail >= q - slack


def _search_integers(law: Law, q: Tensor, upper: bool) -> Tensor:
    """Step out from the normal approximation in doubling strides, then bisect."""
    deviation = law.variance().sqrt().nan_to_num(math.nan, 0.0)
    guess = law.mean() + deviation * torch.special.ndtri(q) * (-1 if upper else 1)
    probe = guess.clamp(law.domain.lower, min(law.domain.upper, 1e300)).round()
    stride = (deviation / 16).clamp(min=1).floor()
    short = torch.full_like(q, law.domain.lower - 1)  # the largest value known not to reach q
    enough = torch.full_like(q, law.domain.upper)
    enough[probe.isnan()] = math.nan
    rows = (~probe.isnan()).nonzero().squeeze(-1)
    while len(rows):
        tail = law[rows].tail(probe[rows], upper)
        reached = _reaches(tail, q[rows], upper)
        low = short[rows] = torch.where(reached, short[rows], probe[rows])
        high = torch.where(reached, probe[rows], enough[rows])
        high = enough[rows] = torch.where(tail.isnan(), math.nan, high)
        middle = (low / 2 + high / 2).floor()
        step = torch.maximum(stride[rows], probe[rows].abs() * 1e-15).ceil()
        probe[rows] = torch.where(
            reached, torch.maximum(high - step, middle), torch.minimum(low + step, middle)
        )
        stride[rows] = 2 * step
        rows = rows[(probe[rows] > low) & (probe[rows] < high)]
    return enough


def _find_root(law: Law, q: Tensor, upper: bool) -> Tensor:
    """Secant steps on the normal score of the tail, which is nearly a straight line on the stretched domain.

    SciPy's root finder would need a bracket first, and that costs more than this whole search.
    """
    line, sign = Line(law.domain), -1 if upper else 1
    wanted = sign * torch.special.ndtri(q)
    result, rows = torch.full_like(q, math.nan), torch.ones_like(q, dtype=torch.bool)
    for atom in law.domain.atoms:
        point = torch.full_like(q, atom)
        tail, mass = law.tail(point, upper), law.mass(point)
        inside = _reaches(tail, q, upper) & ((tail + mass > q) if upper else (tail - mass < q))
        result[inside], rows = atom, rows & ~inside
    centre, spread = law.sketch()
    low, high = (line.stretch(q.new_tensor(0.0) + end).expand_as(q) for end in law.limits())
    spread = spread.clamp(min=1e-15 * centre.abs() + 1e-300).clamp(max=1e300)
    u = (centre + spread * wanted).clamp(low, high)
    rows = (rows & ~u.isnan()).nonzero().squeeze(-1)
    state = torch.stack(torch.broadcast_tensors(u, low, high, spread, wanted, u * math.nan, u * math.nan))[
        :, rows
    ]
    law = law if len(rows) == len(q) else law[rows]
    for step in range(_MOST_STEPS):
        u, low, high, spread, wanted, last_u, last_miss = state
        miss = sign * torch.special.ndtri(law.tail(line.restore(u), upper)) - wanted
        low, high = torch.where(miss < 0, u, low), torch.where(miss > 0, u, high)
        secant = (u - last_u) / (miss - last_miss)
        guess = u - miss * (torch.where(secant > 0, secant, math.nan) if step else spread)
        # A secant step's error is about the product of the last two, if the line is as straight as was sketched.
        straight = (secant > 0.3 * spread) & (secant < 3 * spread) & (miss.abs() < 2e-6)
        done = (miss.abs() < 1e-10) | (straight & ((miss * last_miss).abs() < 2e-10))
        trusted = (guess > low) & (guess < high) & ((guess - u).abs() < 8 * spread)
        # A slow search bisects every third step, but its last step is always the secant's.
        trusted &= done | (step < 8 or step % 3 > 0)
        cautious = torch.where(
            miss < 0,
            (u + 4 * spread).minimum(low / 2 + high / 2),
            (u - 4 * spread).maximum(low / 2 + high / 2),
        )
        following = torch.where(trusted, guess, torch.where(done, u, cautious))
        done |= (following <= low) | (following >= high) | miss.isnan()
        result[rows] = line.restore(torch.where(miss.isnan(), math.nan, following))
        state = torch.stack([following, low, high, torch.where(trusted, spread, 4 * spread), wanted, u, miss])
        if done.all():
            break
        if done.any():
            left = (~done).nonzero().squeeze(-1)
            rows, state, law = rows[left], state[:, left], law[left]
    return result
