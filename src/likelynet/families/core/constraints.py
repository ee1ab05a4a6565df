"""A distribution's support as one of PyTorch's own constraints, which `transform_to` and others understand."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.distributions import constraints

from likelynet.families.core.supports import Interval, Shares

if TYPE_CHECKING:
    from likelynet.families.core.predictive import Predictive


class _OneOf(constraints.Constraint):
    is_discrete = True

    def __init__(self, values: Interval) -> None:
        self.values = values

    def check(self, value: Tensor) -> Tensor:
        return self.values.holds(value.double())


def constraint_of(distribution: Predictive) -> constraints.Constraint:
    family = distribution.family
    if family.support.has_classes:
        return constraints.integer_interval(0, distribution.raw.shape[-1] - 1)
    if isinstance(family.support, Shares):
        return constraints.simplex
    if family.support.has_trials:
        return constraints.integer_interval(0, distribution.law.largest())
    if family.has("moving bounds"):
        like = distribution.raw.new_zeros(distribution.batch_shape, dtype=torch.float64)
        return constraints.interval(*(distribution.icdf(like + end) for end in (0, 1)))
    law = distribution.law
    each = _OneOf(law.domain) if law.domain.atoms and law.outcomes() is not None else _of_interval(law.domain)
    return constraints.independent(each, 1) if distribution.event_shape else each


def _of_interval(values: Interval) -> Any:
    lower, upper = values.lower, values.upper
    if values.discrete:
        named = {(0.0, 1.0): constraints.boolean, (0.0, math.inf): constraints.nonnegative_integer}
        return named.get((lower, upper)) or constraints.integer_interval(lower, upper)
    if upper == math.inf:
        if lower == -math.inf:
            return constraints.real
        is_reached = values.closed or lower in (*values.atoms, *values.reached)
        return (constraints.greater_than_eq if is_reached else constraints.greater_than)(lower)
    if lower == -math.inf and upper not in (*values.atoms, *values.reached):
        return constraints.less_than(upper)
    return constraints.interval(lower, upper)
