"""The base class of families: the contract, and everything that follows from it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor

from likelynet.families.core.outputs import Output
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.supports import Support
from likelynet.families.core.units import Units
from likelynet.families.core.validation import check_data
from likelynet.families.laws import Law
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.tails import Tails

Directions = tuple[int | None, ...]


class Derivation(NamedTuple):
    """From a distribution to its loss, in words and formulas, for a target t."""

    suits: str
    distribution: str
    likelihood: str
    loss: str
    loss_name: str
    constant: str


class Predictor(NamedTuple):
    """A raw output in a linear model: which part of the formula it takes. −1 is a constant, and None is 0."""

    name: str  # "{}" stands for the label of class `cell`
    activation: str
    part: int | None
    intercept: bool = True
    cell: int = 0

    def label(self, classes: list[str]) -> str:
        return self.name.replace("{}", classes[self.cell] if classes else str(self.cell))


class Family:
    """A distribution for the target, seen from a network's raw outputs.

    A subclass is a frozen dataclass, whose fields are its options. It gives `name`, `outputs`, `support`
    and `derivation`, and writes `formula`, `law` and `guess`.
    """

    if TYPE_CHECKING:  # read-only, so that subclasses may give plain attributes or properties

        @property
        def name(self) -> str: ...
        @property
        def outputs(self) -> tuple[Output, ...]: ...
        @property
        def support(self) -> Support: ...
        @property
        def derivation(self) -> Derivation: ...
        @property
        def fused(self) -> bool: ...
        @property
        def always_double(self) -> bool: ...
        @property
        def takes_exposure(self) -> bool: ...
        @property
        def has_edges(self) -> bool: ...
        @property
        def has_log_tails(self) -> bool: ...
        @property
        def tails_need_double(self) -> bool: ...
        @property
        def guess_is_best(self) -> bool: ...
        @property
        def is_circular(self) -> bool: ...
        @property
        def portable(self) -> bool: ...

    else:
        fused = True
        always_double = False
        takes_exposure = False  # if so, `log_mean_outputs` says where it is added
        has_edges = False  # whether the density can be positive at an open end of the support
        has_log_tails = False  # whether it can be censored and truncated
        tails_need_double = False
        guess_is_best = False
        is_circular = False
        portable = True  # whether its options alone describe it, so that a model file can

    cellwise = False
    is_ordered = True
    is_symmetric = False  # about its first raw output, which is then its mean
    allows_missing = False
    has_slow_tails = False  # whether each value of its CDF is a long sum
    is_smooth = True  # whether the loss has second derivatives

    def __str__(self) -> str:
        return self.name

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        """The negative log-likelihood of one row, and its gradient with respect to the raw outputs."""
        raise NotImplementedError

    def law(self, raw: Tensor) -> Law:
        """The distribution of the target or, where that is a vector, of each of its elements."""
        raise NotImplementedError

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        """Raw outputs near the best constant prediction. `weight` sums to 1."""
        raise NotImplementedError

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        """ln P(target ≤ x) and ln P(target > x) with their gradients, if `has_log_tails`. x is in the support."""
        raise NotImplementedError

    @property
    def n_outputs(self) -> int:
        return len(self.outputs)

    @property
    def log_mean_outputs(self) -> tuple[int, ...]:
        return (0,) if self.takes_exposure else ()

    @property
    def mean_directions(self) -> Directions:
        """For each raw output: 1 if the mean rises with it, −1 if it falls, 0 if it stays, None if that depends.

        Empty unless the mean is one finite number that is known to follow some output.
        """
        first, *others = self.outputs
        is_mean = self.is_symmetric or first.name in ("mean", "rate", "probability")
        return (
            (1, *(0 for _ in others))
            if is_mean and self.portable and self.n_outputs == len(self.outputs)
            else ()
        )

    def fits_width(self, n_outputs: int) -> bool:
        return n_outputs == self.n_outputs

    def resized(self, n_outputs: int) -> Self:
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
        return ", ".join(f"{output.activation} → {output.name}" for output in self.outputs)

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return {output.name: output.activate(raw[..., k]) for k, output in enumerate(self.outputs)}

    def to_raw(self, **parameters: Any) -> Tensor:
        """The raw outputs that give these parameters. Plain numbers give float64."""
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
        """
        return Predictive(self, raw, exposure=exposure, trials=trials, members=members)

    def sample(self, raw: Tensor, generator: torch.Generator | None, trials: Tensor | None = None) -> Tensor:
        """One draw for each row of `raw`."""
        return self.law(raw).with_trials(trials).sample(generator)

    def has_unit(self, *units: str) -> bool:
        return any(output.unit in units for output in self.outputs)

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        """A shift and scale that bring the target to order 1, as far as the family can follow them."""
        if not self.has_unit("location", "scale", "log scale"):
            return Units()
        return Units.of(target, weight, shifted=self.has_unit("location"))

    def standardised(self, units: Units) -> Family:
        """The family for `units.standardise(target)`. It differs where an option is in the target's units."""
        return self

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        """Raw outputs for the target itself, from those of the `standardised` family."""
        return torch.stack([out.in_units(raw[..., k], units) for k, out in enumerate(self.outputs)], -1)

    def highest_outputs(self, target: Tensor, weight: Tensor, *, guarded: bool = False) -> Tensor:
        """Limits for a network's raw outputs. If `guarded`, they keep the mean near the targets."""
        return torch.full((self.n_outputs,), torch.inf)

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        """Raw outputs (rows, members, n_outputs) once the first is uncertain, with this variance (rows, 1).

        A family with a parameter for its spread raises that. Any other moves its members apart.
        """
        members = raw.shape[1]
        scores = torch.special.ndtri((torch.arange(members, dtype=raw.dtype) + 0.5) / members)
        first = raw[..., 0] + variance.sqrt() * (scores / scores.square().mean().sqrt().clamp(min=1e-9))
        return torch.stack([first, *raw.unbind(-1)[1:]], -1)

    def _with_more_spread(self, raw: Tensor, variance: Tensor, power: float) -> Tensor:
        """For `widened`, where the second parameter to this power is a variance."""
        first, second, *others = raw.unbind(-1)
        output = self.outputs[1]
        return torch.stack(
            [first, output.to_raw((output.activate(second) ** power + variance) ** (1 / power)), *others], -1
        )

    @property
    def predictors(self) -> list[Predictor]:
        """Raw outputs with one name share a part of the formula."""
        names = [output.name for output in self.outputs]
        return [
            Predictor(
                out.name + f"[{names[:k].count(out.name)}]" * (names.count(out.name) > 1),
                out.activation,
                list(dict.fromkeys(names)).index(out.name),
            )
            for k, out in enumerate(self.outputs)
        ]

    def identified(self, raw: Tensor) -> Tensor:
        """Raw outputs of the same distribution, with 0 wherever `predictors` leaves no constant."""
        return raw

    def without_unseen(self, target: Tensor) -> Family:
        """The family less any point mass that the target never takes, whose estimate would be infinite."""
        return self

    def with_fitted_options(self, raw: Tensor, target: Tensor, weight: Tensor) -> Family:
        """The family with any option that is really a parameter estimated. `target` is (rows, columns)."""
        return self

    def accepts(self, raw: Columns, target: Columns) -> Value:
        return self.support.contains(raw, target)

    def placeholder(self, columns: int) -> float:
        return self.support.placeholder(columns)

    def check(self, width: int, target: Tensor, weight: Tensor | None, mask: Tensor | None) -> None:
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
