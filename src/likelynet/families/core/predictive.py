"""A family's prediction as a PyTorch distribution."""

import math
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from likelynet.families.core import numerical
from likelynet.families.core.constraints import constraint_of
from likelynet.families.core.loss import exposed
from likelynet.families.core.supports import Interval, next_above
from likelynet.families.core.validation import as_tensor, check_type, check_width, per_row
from likelynet.families.core.values import as_rows, in_double, read
from likelynet.families.laws import Law
from likelynet.kernels import Call, can_inspect, evaluate, widest_dtype
from likelynet.numerics.columns import TensorColumns

if TYPE_CHECKING:
    from likelynet.families.core.family import Family


class Predictive(Distribution):
    """The distribution that raw outputs of shape (..., n_outputs) describe. `distribution[rows]` keeps some rows.

    For a vector target, `log_prob`, `entropy`, `mode` and draws are of the whole vector, and the other methods
    treat each element alone. Results have the precision of `raw`, or float32 if that is less.

    A value in the shape of a sample is read as draws. Any other may have the columns that the loss takes, such as
    bounds or trials. Where a shape could be either, `as_target=True` means columns and `False` means draws.
    """

    arg_constraints = {"raw": constraints.real_vector}  # noqa: RUF012
    _validate_args = False
    _law: Law | None = None

    def __init__(
        self, family: Family, raw: Tensor, *, exposure: Any = None, trials: Any = None, members: bool = False
    ) -> None:
        check_type(raw)
        if raw.ndim == 1 and family.n_outputs == 1 and raw.shape[0] != 1:
            raw = raw.unsqueeze(-1)
        check_width(family, raw)
        self.family, self.members = family, members
        self._dtype = torch.float64 if raw.dtype is torch.float64 else torch.float32
        self.raw = raw if exposure is None else exposed(family, raw, per_row("exposure", exposure, raw))
        self.trials = (
            None if trials is None else family.support.checked_trials(per_row("trials", trials, raw))
        )

    def __repr__(self) -> str:
        return f"Predictive({self.family.name}, batch_shape={tuple(self.batch_shape)})"

    @property
    def batch_shape(self) -> torch.Size:
        return self.raw.shape[: -2 if self.members else -1]

    @property
    def event_shape(self) -> torch.Size:
        return torch.Size(self.family.support.event_shape(self.raw.shape[-1]))

    _batch_shape, _event_shape = batch_shape, event_shape

    def _with(self, raw: Tensor, trials: Tensor | None, members: bool) -> Self:
        other = type(self)(self.family, raw, members=members)
        other.trials, other._dtype = trials, self._dtype
        return other

    def __getitem__(self, rows: Any) -> Predictive:
        index = (*(rows if isinstance(rows, tuple) else (rows,)), *(slice(None),) * self.members)
        trials = None if self.trials is None else self.trials[index]
        return self._with(self.raw[(*index, slice(None))], trials, self.members)

    def expand(self, batch_shape: Any, _instance: None = None) -> Self:
        rows = (*batch_shape, *self.raw.shape[len(self.batch_shape) : -1])
        trials = None if self.trials is None else self.trials.expand(rows)
        return self._with(self.raw.expand(*rows, -1), trials, self.members)

    def flattened(self) -> Self:
        """With one axis of rows, in double precision on the CPU."""
        rows = (self.batch_shape.numel(), *self.raw.shape[len(self.batch_shape) : -1])
        trials = None if self.trials is None else self.trials.cpu().reshape(rows)
        flat = self._with(self.raw.cpu().double().reshape(*rows, self.raw.shape[-1]), trials, self.members)
        flat._dtype = torch.float64
        return flat

    @property
    def support(self) -> constraints.Constraint:
        return constraint_of(self)

    @property
    def parameters(self) -> dict[str, Tensor]:
        """The family's parameters by name, each with one value for each row."""
        return {name: self._result(v) for name, v in self.family.parameters(in_double(self.raw)).items()}

    @property
    def mean(self) -> Tensor:
        if not self.members and self.family.first_output_is_mean:
            first = torch.select_copy(self.raw, -1, 0)
            if first.dtype is self._dtype:
                return self.family.outputs[0].activate(first)
        return self._result(self.law.mean())

    @property
    def variance(self) -> Tensor:
        return self._result(self.law.variance())

    @property
    def median(self) -> Tensor:
        """The value that half of the probability lies below."""
        return self.icdf(0.5)

    @property
    def mode(self) -> Tensor:
        """The likeliest value. One with a probability of its own outweighs any density."""
        found = self.joint_law.mode()
        found = numerical.mode(self) if found is None else found
        return self._result(found) if found.is_floating_point() else found

    def entropy(self) -> Tensor:
        """The mean of −`log_prob` over the distribution itself."""
        found = self.joint_law.entropy()
        return self._result(-numerical.mean_log_ratio(self) if found is None else found)

    def log_prob(self, value: Any, *, as_target: bool | None = None) -> Tensor:
        """The log-density or log-probability: −inf outside the support, and NaN only for NaN."""
        raw = self.raw
        target = as_rows(self, as_tensor("value", value, raw.device), as_target)
        if self.members:
            target = target.unsqueeze(-2)
        if raw.shape[:-1] != target.shape[:-1]:
            rows = torch.broadcast_tensors(raw[..., 0], target[..., 0])[0].shape
            raw, target = raw.expand(*rows, -1), target.expand(*rows, -1)
        result = self._log_densities(raw, target)
        if self.members:
            result = result.logsumexp(-1) - math.log(raw.shape[-2])
        return self._result(result)

    def _log_densities(self, raw: Tensor, target: Tensor) -> Tensor:
        if can_inspect(raw):
            # Nearly always every value is in the support, and the loss is all there is to compute.
            losses = evaluate(raw, Call(self.family, target, reduction="none"), checked=False)
            if not math.isnan(losses.sum().item()):
                return -losses
        exact = target.to(widest_dtype(target))
        inside = self.family.accepts(TensorColumns(raw), TensorColumns(exact)).squeeze(-1)
        result = -evaluate(raw, Call(self.family, target, None, inside, "none"))
        outside = torch.where(exact.isnan().any(-1), math.nan, -math.inf).to(result.dtype)
        if self.family.has("edges") and not self.event_shape:
            at_edge = self.family.law(in_double(self.raw.detach())).edge_log_density(
                in_double(exact[..., 0].detach())
            )
            outside = torch.where(exact[..., 0] == exact[..., -1], at_edge.to(outside), outside)
        return torch.where(inside, result, outside)

    def cdf(self, value: Any, *, as_target: bool | None = None) -> Tensor:
        """P(target ≤ value)."""
        law, x = self._at(value, as_target)
        return self._result(law.tail(x, upper=False))

    def sf(self, value: Any, *, as_target: bool | None = None) -> Tensor:
        """P(target > value), exact where 1 − cdf would round to 0."""
        law, x = self._at(value, as_target)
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

    def crps(self, value: Any, *, as_target: bool | None = None) -> Tensor:
        """The continuous ranked probability score, in the target's units. Lower is better."""
        law, x = self._at(value, as_target)
        return self._result(law.crps(x))

    def pit(
        self, value: Any, generator: torch.Generator | None = None, *, as_target: bool | None = None
    ) -> Tensor:
        """The probability integral transform: uniform if the distribution is right.

        Where the value has a probability of its own, or is censored, it is drawn from within that jump.
        """
        first, last = None, self._number(value)
        if self.family.support.is_censored:
            (first, last), as_target = as_rows(self, last, as_target).unbind(-1), False
        law, last = self._at(last, as_target)
        high = law.tail(last, upper=False)
        if first is None and not law.has_masses:
            return self._result(high)
        low = high - law.mass(last) if first is None else law.tail(first, upper=False)
        uniform = torch.rand(high.shape, dtype=high.dtype, device=high.device, generator=generator)
        return self._result(torch.lerp(low.clamp(min=0), high, uniform))

    def sample(self, sample_shape: Any = (), generator: torch.Generator | None = None) -> Tensor:
        """Draws of shape (*sample_shape, *batch_shape, *event_shape), with no gradient."""
        raw = self.raw.detach() if self.raw.requires_grad else self.raw
        raw, trials = self._one_row_for_each_draw(raw, sample_shape, generator)
        return self._drawn(self.family.sample(raw, generator, trials))

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return not self.family.joint_law(in_double(self.raw.detach())).has_masses

    def rsample(self, sample_shape: Any = (), generator: torch.Generator | None = None) -> Tensor:
        """Draws that can be differentiated against the raw outputs. They need a density with no point masses."""
        raw, _ = self._one_row_for_each_draw(self.raw, sample_shape, generator)
        return self._with(raw, None, members=False)._reparameterised(generator)

    def _reparameterised(self, generator: torch.Generator | None) -> Tensor:
        law = self.joint_law
        if law.has_masses:
            raise NotImplementedError(
                f"{self.family.name} gives some values a probability of their own, so its draws have no gradient; "
                "use sample, and differentiate log_prob"
            )
        if law.pathwise:
            return self._drawn(self.family.sample(self.raw, generator))
        # A draw keeps its place on the CDF as the parameters move (Figurnov, Mohamed and Mnih, 2018).
        fixed = self._with(in_double(self.raw.detach()), None, members=False)
        fixed._dtype = torch.float64
        draws = fixed.sample(generator=generator)
        below, density = law.tail(draws, upper=False), fixed.log_prob(draws).exp().clamp(min=1e-300)
        return self._drawn(draws - (below - below.detach()) / density)

    def _one_row_for_each_draw(
        self, raw: Tensor, sample_shape: Any, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor | None]:
        if shape := (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape):
            raw = raw.expand(*shape, *raw.shape)
        trials = None if self.trials is None else in_double(self.trials).expand(raw.shape[:-1])
        if not self.members:
            return raw, trials
        chosen = torch.randint(raw.shape[-2], (*raw.shape[:-2], 1, 1), generator=generator, device=raw.device)
        raw = raw.gather(-2, chosen.expand(*raw.shape[:-2], 1, raw.shape[-1])).squeeze(-2)
        return raw, None if trials is None else trials[..., 0]

    def _drawn(self, draws: Tensor) -> Tensor:
        if not draws.is_floating_point():
            return draws.to(self.raw.device)
        return _inside(self._result(draws), self.family.support)

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self._outcomes() is not None

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every value that a draw can take, along a new first axis. Unless `expand`, the rows' axes have size 1."""
        outcomes, rows = self._outcomes(), self.batch_shape
        if outcomes is None:
            raise NotImplementedError(f"the values of {self.family.name} cannot be listed here; use sample")
        outcomes = self._drawn(outcomes).reshape(-1, *(1,) * len(rows))
        return outcomes.expand(-1, *rows) if expand else outcomes

    def _outcomes(self) -> Tensor | None:
        return None if self.event_shape else self.joint_law.outcomes()

    @property
    def law(self) -> Law:
        """Of the target or, for a vector, of each element."""
        law = self._law or self._law_for(self.trials)
        # A law that was kept would be tied to the autograd mode in which it was first asked for.
        if can_inspect(self.raw) and not self.raw.requires_grad and not torch.is_inference_mode_enabled():
            self._law = law
        return law

    @property
    def joint_law(self) -> Law:
        """Of the whole target."""
        if not self.event_shape and not self.family.has("unordered"):
            return self.law
        law = self.family.joint_law(in_double(self.raw))
        return law.mixed(len(self.batch_shape)) if self.members else law

    def _law_for(self, trials: Tensor | None) -> Law:
        law = self.family.law(in_double(self.raw)).with_trials(None if trials is None else in_double(trials))
        return law.mixed(len(self.batch_shape)) if self.members else law

    @property
    def _ordered_law(self) -> Law:
        if self.family.has("unordered"):
            raise TypeError(
                f"the classes of {self.family.name} have no order, so no CDF or quantiles; "
                "use parameters['probabilities'], or the family 'ordinal'"
            )
        return self.law

    def _at(self, value: Any, as_target: bool | None) -> tuple[Law, Tensor]:
        """The law and the points to evaluate it at. A target may bring its own number of trials."""
        x, has_columns = read(self, self._number(value), as_target)
        if has_columns and self.family.support.has_trials:
            x, trials = x.unbind(-1)
            return self._law_for(trials.unsqueeze(-1) if self.members else trials), x
        return self._ordered_law, x

    def _number(self, value: Any) -> Tensor:
        return in_double(as_tensor("value", value).to("cpu" if self.raw.is_mps else self.raw.device))

    def _probability(self, name: str, value: Any) -> Tensor:
        q = self._number(value)
        if can_inspect(q) and ((q < 0) | (q > 1)).any():
            raise ValueError(f"{name} must be between 0 and 1, such as 0.9; got {q[(q < 0) | (q > 1)][0]:g}")
        return q

    def _result(self, values: Tensor) -> Tensor:
        if values.dtype is not self._dtype:
            values = values.type(self._dtype)
        return values if self.raw.is_cpu else values.to(self.raw.device)


def _inside(draws: Tensor, support: Any) -> Tensor:
    """Move draws that have rounded onto an open end of the support to the nearest number inside it."""
    if not isinstance(support, Interval) or support.closed or support.discrete:
        return draws
    if support.lower == -math.inf and support.upper == math.inf:
        return draws
    digits = 53 if draws.dtype is torch.float64 else 24
    clamped = draws.clamp(next_above(support.lower, digits), -next_above(-support.upper, digits))
    return (
        torch.where(support.holds(draws.double()), draws, clamped)
        if support.atoms or support.reached
        else clamped
    )
