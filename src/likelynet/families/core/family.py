"""The base class of families: the contract, and everything that follows from it."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor

from likelynet.families.core.fittable import Fittable, Predictor
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.quirks import Quirk
from likelynet.families.core.supports import Support
from likelynet.families.core.units import Units
from likelynet.families.core.validation import check_data
from likelynet.families.core.values import in_double
from likelynet.families.laws import Law
from likelynet.families.laws.vectors import IndependentLaw
from likelynet.numerics.columns import Columns, TensorColumns, Value
from likelynet.numerics.derivatives import derived_gradient
from likelynet.numerics.tails import Tails


class Derivation(NamedTuple):
    """From a distribution to its loss, in words and formulas, for a target t."""

    suits: str
    distribution: str
    likelihood: str
    loss: str
    loss_name: str
    constant: str


class Family(Fittable):
    """A distribution for the target, seen from a network's raw outputs.

    A subclass is a frozen dataclass, whose fields are its options. It gives `name`, `outputs`, `support` and
    `derivation`, writes `loss`, `law` and `guess`, and lists any `quirks`. Everything else has a default.
    """

    if TYPE_CHECKING:  # read-only, so that subclasses may give plain attributes or properties

        @property
        def name(self) -> str: ...
        @property
        def support(self) -> Support: ...
        @property
        def derivation(self) -> Derivation: ...
        @property
        def log_mean_outputs(self) -> tuple[int, ...]: ...
        @property
        def inner(self) -> tuple[Family, ...]: ...

    else:
        log_mean_outputs = ()  # the raw outputs to which the logarithm of an exposure is added
        inner = ()  # the families that a combinator is made of

    cellwise = False

    def _add_quirks(self, *own: Quirk) -> None:
        """The one rule for combinators: each has the quirks of all its inner families, and any of its own."""
        object.__setattr__(self, "quirks", self.quirks.union(own, *(one.quirks for one in self.inner)))

    def __str__(self) -> str:
        return self.name

    def loss(self, raw: Columns, target: Columns) -> Value:
        """The negative log-likelihood of one row."""
        raise NotImplementedError

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        """The loss and its gradient. Write it in place of `loss` where a derived gradient would cancel."""
        loss = self.loss(raw, target)
        return loss, derived_gradient(loss, list(raw))

    def law(self, raw: Tensor) -> Law:
        """The distribution of the target or, where that is a vector, of each of its elements."""
        raise NotImplementedError

    def joint_law(self, raw: Tensor) -> Law:
        """The distribution of the whole target, where that is a vector or a class."""
        return self.law(raw)

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        """Raw outputs near the best constant prediction. `weight` sums to 1."""
        raise NotImplementedError

    def _best_of(self, guesses: list[Tensor], target: Tensor, weight: Tensor) -> Tensor:
        if len(guesses) == 1:
            return guesses[0]
        raw = torch.stack(guesses)
        losses, _ = self.formula(TensorColumns(raw.unsqueeze(1)), TensorColumns(target.unsqueeze(-1)))
        return raw[(losses.squeeze(-1) @ weight).nan_to_num(torch.inf).argmin()]

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        """ln P(target ≤ x) and ln P(target > x) with their gradients, if `has_log_tails`. x is in the support."""
        raise NotImplementedError

    @property
    def takes_exposure(self) -> bool:
        """Whether an exposure can multiply its mean."""
        return bool(self.log_mean_outputs)

    @property
    def has_log_tails(self) -> bool:
        """Whether it can be censored and truncated."""
        return type(self).log_tails is not Family.log_tails and all(one.has_log_tails for one in self.inner)

    @property
    def traceable(self) -> bool:
        """Whether a kernel can be made of it. A user's function has to be asked anew at each call."""
        if "user code" in self.quirks and not all(one.traceable for one in self.inner):
            return False
        return "too wide to trace" not in self.quirks

    def fits_width(self, n_outputs: int) -> bool:
        """Whether it can have this many raw outputs."""
        return n_outputs == self.n_outputs

    def resized(self, n_outputs: int) -> Self:
        """The family with this many raw outputs, where that number can vary."""
        if not self.fits_width(n_outputs):
            raise ValueError(f"{self.name} has {self.n_outputs} raw outputs, not n_outputs={n_outputs}")
        return self

    def sized_for(self, target: Tensor) -> Self:
        """The family with as many outputs as this whole target, one row after another, needs."""
        return self

    @property
    def needs_size(self) -> bool:
        """Whether the number of outputs is open and has no natural default."""
        return False

    @property
    def activation(self) -> str:
        """In words: which activation turns each raw output into which parameter."""
        return ", ".join(f"{output.activation} → {output.name}" for output in self.outputs)

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        """The parameters by name, from raw outputs of shape (..., n_outputs)."""
        return {
            output.name: output.activate(own)
            for output, own in zip(self.outputs, raw.unbind(-1), strict=True)
        }

    def to_raw(self, **parameters: Any) -> Tensor:
        """The raw outputs that give these parameters. Plain numbers give float64.

        Examples:
            >>> ln.family("poisson").to_raw(rate=1.0)
            tensor([0.], dtype=torch.float64)
        """
        given = [value for value in parameters.values() if torch.is_tensor(value)]
        device = given[0].device if given else None
        values = {k: torch.as_tensor(v, dtype=torch.float64, device=device) for k, v in parameters.items()}
        raw = self._to_raw(values)
        if raw.isnan().any():
            raise ValueError(f"{parameters} is outside the range of {self.name}: {self.activation}")
        dtypes = [value.dtype for value in given if value.is_floating_point()]
        return raw.to(functools.reduce(torch.promote_types, dtypes, torch.float32)) if dtypes else raw

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        ordered = self._in_order(values, [output.name for output in self.outputs])
        columns = [output.to_raw(value) for output, value in zip(self.outputs, ordered, strict=True)]
        return torch.stack(torch.broadcast_tensors(*columns), -1)

    def _in_order(self, values: dict[str, Tensor], names: list[str]) -> list[Tensor]:
        if set(values) != set(names):
            raise ValueError(f"{self.name} has the parameters {names}, but was given {list(values)}")
        return [values[name] for name in names]

    def distribution(
        self, raw: Tensor, exposure: Any = None, *, trials: Any = None, members: bool = False
    ) -> Predictive:
        """The predictive distribution for raw outputs of shape (..., n_outputs).

        With `members=True`, `raw` is (..., members, n_outputs), and this is the members' equal-weight mixture.

        Examples:
            >>> ln.family("poisson").distribution(torch.zeros(2, 1)).mean
            tensor([1., 1.])
        """
        return Predictive(self, raw, exposure=exposure, trials=trials, members=members)

    def sample(self, raw: Tensor, generator: torch.Generator | None, trials: Tensor | None = None) -> Tensor:
        """One draw for each row of `raw`."""
        return self.joint_law(in_double(raw)).with_trials(trials).sample(generator)

    def accepts(self, raw: Columns, target: Columns) -> Value:
        """Whether a row's target is one that the family is defined for."""
        return self.support.contains(raw, target)

    def placeholder(self, columns: int) -> float:
        """An accepted value, to stand in for the target of a row that is left out."""
        return self.support.placeholder(columns)

    def check(self, width: int, target: Tensor, weight: Tensor | None, mask: Tensor | None) -> None:
        """Raise an error that says why, if the family cannot take this data."""
        check_data(self, width, target, weight, mask)


@dataclass(frozen=True)
class CellwiseFamily(Family):
    """A family with one raw output for each class, label or target, all with the same activation."""

    size: int | None = None

    cellwise = True
    smallest = 1

    def __post_init__(self) -> None:
        if self.size is not None and (not isinstance(self.size, int) or self.size < self.smallest):
            raise ValueError(f"{self.name} needs n_outputs of {self.smallest} or more, not {self.size!r}")

    @property
    def n_outputs(self) -> int:
        return self.size or self.smallest

    @property
    def needs_size(self) -> bool:
        return self.size is None and self.smallest > 1

    def fits_width(self, n_outputs: int) -> bool:
        return n_outputs >= self.smallest if self.size is None else n_outputs == self.size

    def resized(self, n_outputs: int) -> Self:
        return dataclasses.replace(self, size=n_outputs)

    def sized_for(self, target: Tensor) -> Self:
        if self.size is not None:
            return self
        if target.ndim > 1 and target.shape[-1] > 1:
            return self.resized(target.shape[-1])
        highest = int(target.nan_to_num(0, 0, 0).max()) if self.smallest > 1 else 0
        return self.resized(max(self.smallest, highest + 1))

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        (output,) = self.outputs
        return {output.name: output.activate(raw).squeeze(-1)}

    def joint_law(self, raw: Tensor) -> Law:
        return IndependentLaw(self.law(raw)) if self.support.event_shape(raw.shape[-1]) else self.law(raw)

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        (output,) = self.outputs
        raw = output.to_raw(*self._in_order(values, [output.name]))
        return raw.unsqueeze(-1) if self.n_outputs == 1 else raw

    @property
    def predictors(self) -> list[Predictor]:
        ((name, activation, _),) = map(dataclasses.astuple, self.outputs)
        return [
            Predictor(name + "[{}]" * (self.n_outputs > 1), activation, 0, cell=k)
            for k in range(self.n_outputs)
        ]

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        return self.outputs[0].in_units(raw, units)
