"""Quantiles of any law, from its tails."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from likelynet.families.laws.rows import Line, by_rows

if TYPE_CHECKING:
    from likelynet.families.laws.law import Law

# A tail within rounding error of q counts as reaching it, so that icdf(cdf(k)) is k.
_ROUNDING = 4e-15


def invert(law: Law, q: Tensor, upper: bool) -> Tensor:
    method = _search_integers if law.domain.discrete else _find_root
    return by_rows("a numerical quantile", functools.partial(method, upper=upper), law, q, chunk=32768)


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
    from scipy.optimize.elementwise import find_root

    line, wanted = Line(law.domain), torch.special.ndtri(q)
    result, solved = torch.full_like(q, math.nan), torch.zeros_like(q, dtype=torch.bool)
    for atom in law.domain.atoms:
        point = torch.full_like(q, atom)
        tail, mass = law.tail(point, upper), law.mass(point)
        inside = _reaches(tail, q, upper) & ((tail + mass > q) if upper else (tail - mass < q))
        result[inside], solved = atom, solved | inside

    def excess(u: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # Measured in normal scores, most tails are nearly straight lines.
        index = torch.from_numpy(np.array(rows, dtype=np.int64))
        tail = law[index].tail(line.restore(torch.from_numpy(np.array(u))), upper)
        return (torch.special.ndtri(tail).clamp(-40, 40) - wanted[index]).numpy()

    rows = (~solved).nonzero().squeeze(-1)
    if len(rows):
        low, high = (line.stretch(end).numpy() for end in law[rows].bracket(q[rows], upper))
        with np.errstate(all="ignore"):
            found = find_root(excess, (low, high), args=(rows.numpy(),), tolerances={"fatol": 1e-11})
        # Both ends have one sign where the root is within rounding error of an end, or beyond the floats.
        rising = np.asarray(found.f_bracket[0]) * (-1 if upper else 1)
        root = np.where(found.status == -1, np.where(rising >= 0, low, high), found.x)
        result[rows] = line.restore(torch.from_numpy(root))
    return result
