"""A family's prediction as a PyTorch distribution."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from likelynet.families.core.loss import exposed
from likelynet.families.core.supports import Interval
from likelynet.families.core.validation import as_tensor, check_width, per_row
from likelynet.families.laws import Law
from likelynet.kernels import evaluate
from likelynet.numerics.columns import TensorColumns

if TYPE_CHECKING:
    from likelynet.families.core.family import Family


class Predictive(Distribution):
    """The distribution that raw outputs of shape (..., n_outputs) describe.

    For a vector target, `log_prob` and `sample` are joint and the other methods treat each element alone.
    Everything is computed in double precision, and returned in the precision of `raw`.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(
        self, family: Family, raw: Tensor, *, exposure: Any = None, trials: Any = None, members: bool = False
    ) -> None:
        check_width(family, raw)
        self.family, self.members = family, members
        self._dtype, self._device = torch.promote_types(raw.dtype, torch.float32), raw.device
        self.raw = raw if exposure is None else exposed(family, raw, per_row("exposure", exposure, raw))
        self.trials = (
            None if trials is None else family.support.checked_trials(per_row("trials", trials, raw))
        )
        event_shape = family.support.event_shape(raw.shape[-1])
        super().__init__(raw.shape[: -2 if members else -1], torch.Size(event_shape), validate_args=False)

    def __repr__(self) -> str:
        return f"Predictive({self.family.name}, batch_shape={tuple(self.batch_shape)})"

    def expand(self, batch_shape: Any, _instance: None = None) -> Predictive:
        rows = (*batch_shape, *self.raw.shape[len(self.batch_shape) : -1])
        trials = None if self.trials is None else self.trials.expand(rows)
        expanded = self.family.distribution(self.raw.expand(*rows, -1), trials=trials, members=self.members)
        expanded._dtype = self._dtype
        return expanded

    @property
    def support(self) -> constraints.Constraint:
        return _InSupport(self)

    @property
    def parameters(self) -> dict[str, Tensor]:
        return {name: self._result(v) for name, v in self.family.parameters(_double(self.raw)).items()}

    @property
    def mean(self) -> Tensor:
        return self._result(self.law.mean())

    @property
    def variance(self) -> Tensor:
        return self._result(self.law.variance())

    @property
    def median(self) -> Tensor:
        return self.icdf(0.5)

    def log_prob(self, value: Any) -> Tensor:
        """The log-density or log-probability: −inf outside the support, and NaN only for NaN."""
        target = self._as_rows(value)
        raw = self.raw
        if self.members:
            target = target.unsqueeze(-2)
        rows = torch.broadcast_shapes(raw.shape[:-1], target.shape[:-1])
        raw, target = raw.expand(*rows, -1), target.expand(*rows, -1)
        inside = self.family.accepts(TensorColumns(raw), TensorColumns(_comparable(target))).squeeze(-1)
        result = -evaluate(self.family, raw, target, None, inside, "none")
        outside = torch.where(target.isnan().any(-1), math.nan, -math.inf).to(result.dtype)
        if self.family.has_edges:
            at_edge = self.family.law(_double(self.raw.detach())).edge_log_density(
                _double(target[..., 0].detach())
            )
            outside = torch.where(outside.isnan(), outside, at_edge.to(outside))
        result = torch.where(inside, result, outside)
        if self.members:
            result = result.logsumexp(-1) - math.log(rows[-1])
        return result.to(self._dtype)

    def cdf(self, value: Any) -> Tensor:
        law, x = self._at(value)
        return self._result(law.tail(x, upper=False))

    def sf(self, value: Any) -> Tensor:
        """P(target > value), exact where 1 − cdf would round to 0."""
        law, x = self._at(value)
        return self._result(law.tail(x, upper=True))

    def icdf(self, value: Any) -> Tensor:
        """The smallest value whose `cdf` reaches the given probability."""
        return self._result(self._ordered_law.quantile(self._probability("q", value), upper=False))

    def isf(self, value: Any) -> Tensor:
        """The smallest value whose `sf` is at most the given probability."""
        return self._result(self._ordered_law.quantile(self._probability("q", value), upper=True))

    def interval(self, level: Any = 0.9) -> tuple[Tensor, Tensor]:
        """The equal-tailed interval that holds the target with probability `level` or more."""
        tail = (1 - self._probability("level", level)) / 2
        return self.icdf(tail), self.isf(tail)

    def crps(self, value: Any) -> Tensor:
        """The continuous ranked probability score, in the target's units. Lower is better."""
        law, x = self._at(value)
        return self._result(law.crps(x))

    def pit(self, value: Any, generator: torch.Generator | None = None) -> Tensor:
        """The probability integral transform: uniform if the distribution is right.

        Where the value has a probability of its own, or is censored, it is drawn from within that jump.
        """
        first, last = None, self._number(value)
        if self.family.support.is_censored:
            first, last = self._as_rows(last).unbind(-1)
        law, last = self._at(last)
        high = law.tail(last, upper=False)
        if first is None and not law.has_masses:
            return self._result(high)
        low = high - law.mass(last) if first is None else law.tail(first, upper=False)
        uniform = torch.rand(high.shape, dtype=high.dtype, device=high.device, generator=generator)
        return self._result(torch.lerp(low.clamp(min=0), high, uniform))

    def sample(self, sample_shape: Any = (), generator: torch.Generator | None = None) -> Tensor:
        shape = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        raw = _double(self.raw.detach()).expand(*shape, *self.raw.shape)
        trials = None if self.trials is None else self.trials.expand(raw.shape[:-1])
        if self.members:
            chosen = torch.randint(
                raw.shape[-2], (*raw.shape[:-2], 1, 1), generator=generator, device=raw.device
            )
            raw = raw.gather(-2, chosen.expand(*raw.shape[:-2], 1, raw.shape[-1])).squeeze(-2)
            trials = None if trials is None else trials[..., 0]
        draws = self.family.sample(raw, generator, None if trials is None else _double(trials))
        if not draws.is_floating_point():
            return draws.to(self._device)
        return _inside(self._result(draws), self.family.support)

    @functools.cached_property
    def law(self) -> Law:
        return self._law_for(self.trials)

    def _law_for(self, trials: Tensor | None) -> Law:
        law = self.family.law(_double(self.raw)).with_trials(None if trials is None else _double(trials))
        return law.mixed(len(self.batch_shape)) if self.members else law

    @property
    def _ordered_law(self) -> Law:
        if not self.family.is_ordered:
            raise TypeError(
                f"the classes of {self.family.name} have no order, so no CDF or quantiles; "
                "use parameters['probabilities'], or the family 'ordinal'"
            )
        return self.law

    def _at(self, value: Any) -> tuple[Law, Tensor]:
        """The law and the points to evaluate it at. A target may bring its own number of trials."""
        x = self._number(value)
        if self.trials is None and self.family.support.has_trials:
            x, trials = self._as_rows(x).unbind(-1)
            return self._law_for(trials.unsqueeze(-1) if self.members else trials), x
        return self._ordered_law, self._without_unit_axis(x)

    def _without_unit_axis(self, x: Tensor) -> Tensor:
        # A column of n targets means n values, never an n × n table.
        column = not self.event_shape and self.batch_shape and x.shape == (*self.batch_shape, 1)
        return x.squeeze(-1) if column else x

    def _as_rows(self, value: Any) -> Tensor:
        target = as_tensor("value", value, self.raw.device)
        if self.trials is not None and target.shape != (*self.batch_shape, 2):
            trials = self.trials[..., 0] if self.members else self.trials
            return torch.stack(torch.broadcast_tensors(_double(target), _double(trials)), -1)
        if self.family.support.is_censored and (
            target.ndim <= len(self.batch_shape) or target.shape[-1] != 2
        ):
            return torch.stack([self._without_unit_axis(target)] * 2, -1)
        widths = self.family.support.widths(self.raw.shape[-1])
        if target.ndim > len(self.batch_shape) and target.shape[-1] == widths[-1] > 1:
            is_sample_of_classes = 1 in widths and (
                not target.is_floating_point() and target.shape != (*self.batch_shape, widths[-1])
            )
            if not is_sample_of_classes:
                return target
        if 1 in widths:
            return self._without_unit_axis(target).unsqueeze(-1)
        if target.shape[-1:] != widths:
            raise ValueError(
                f"value has shape {tuple(target.shape)}, but {self.family.name} takes {self.family.support}"
            )
        return target

    def _number(self, value: Any) -> Tensor:
        return _double(as_tensor("value", value).to("cpu" if self.raw.is_mps else self.raw.device))

    def _probability(self, name: str, value: Any) -> Tensor:
        q = self._number(value)
        if q.is_cpu and ((q < 0) | (q > 1)).any():
            raise ValueError(f"{name} must be between 0 and 1, such as 0.9; got {q[(q < 0) | (q > 1)][0]:g}")
        return q

    def _result(self, values: Tensor) -> Tensor:
        return values.to(self._dtype).to(self._device)


class _InSupport(constraints.Constraint):
    def __init__(self, distribution: Predictive) -> None:
        self.distribution = distribution
        self.event_dim = len(distribution.event_shape)
        self.is_discrete = getattr(distribution.family.support, "discrete", False)

    def check(self, value: Tensor) -> Tensor:
        owner = self.distribution
        target = TensorColumns(_comparable(owner._as_rows(value)))
        return owner.family.accepts(TensorColumns(owner.raw), target).squeeze(-1)


def _double(values: Tensor) -> Tensor:
    return (values.cpu() if values.is_mps else values).double()


def _comparable(values: Tensor) -> Tensor:
    return values if values.is_mps else values.double()


def _inside(draws: Tensor, support: Any) -> Tensor:
    """Move draws that have rounded onto an open end of the support to the nearest number inside it."""
    if not isinstance(support, Interval) or support.closed or support.discrete:
        return draws
    ends = draws.new_tensor([support.lower, support.upper])
    low, high = ends.nextafter(ends.flip(0))
    clamped = draws.clamp(low, high)
    return (
        torch.where(support.holds(draws.double()), draws, clamped)
        if support.atoms or support.reached
        else clamped
    )
