"""Tails of laws of counts that have a formula only for their probabilities."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_EXACT_TERMS = 64
_PANELS, _NODES = 24, 8


def sum_of_terms(log_term: Callable[[Tensor], Tensor], first: Tensor, last: Tensor) -> Tensor:
    """Σ exp(log_term(k)) for k from `first` to `last`, at a cost that does not grow with the range.

    `log_term` takes (terms, rows), must be smooth between whole numbers, and may peak only near the ends.
    Terms near each end are added one by one; the rest are integrated, with Euler and Maclaurin's correction.
    """
    length = last - first + 1
    count = int(length.nan_to_num(0).clamp(0, 2 * _EXACT_TERMS).max()) if len(length) else 0
    steps = torch.arange(count, dtype=first.dtype).unsqueeze(-1)
    k = torch.where(steps < _EXACT_TERMS, first + steps, last - (steps - _EXACT_TERMS))
    used = steps < length
    result = torch.where(used, log_term(torch.where(used, k, first)).exp(), 0.0).sum(0) + 0 * length
    long = length > 2 * _EXACT_TERMS
    if not long.any():
        return result
    half = torch.where(long, length / 2, _EXACT_TERMS)
    nodes, weights = (torch.from_numpy(part) for part in np.polynomial.legendre.leggauss(_NODES))
    position = ((torch.arange(_PANELS).unsqueeze(-1) + (nodes + 1) / 2) / _PANELS).reshape(-1, 1)
    span = (half / _EXACT_TERMS).log()
    distance = _EXACT_TERMS * (position * span).exp()  # evenly spaced in its logarithm
    measure = weights.repeat(_PANELS).unsqueeze(-1) / (2 * _PANELS) * span * distance
    joint = first.new_tensor([[_EXACT_TERMS + 0.5], [_EXACT_TERMS - 0.5]]).expand(2, len(first))
    for end, direction in ((first - 0.5, 1), (last + 0.5, -1)):
        values = log_term(torch.where(long, end + direction * torch.cat([joint, distance]), first)).exp()
        result = result + torch.where(long, (measure * values[2:]).sum(0) + (values[0] - values[1]) / 24, 0.0)
    return result
