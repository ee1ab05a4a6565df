"""The targets that a family is defined for, and the shapes in which they may be given."""

import math
from dataclasses import dataclass, field

from torch import Tensor

from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import absolute, floor, row_any, row_sum, where


@dataclass(frozen=True)
class Support:
    description: str
    wider: tuple[str, ...] = field(default=(), kw_only=True)
    """Families to suggest for a target that does not fit, the closest first."""

    has_trials = False

    def __str__(self) -> str:
        return self.description

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        """How many numbers one row's target may have."""
        return (1,)

    def event_shape(self, n_outputs: int) -> tuple[int, ...]:
        """The shape of one draw from the distribution."""
        width = self.widths(n_outputs)[0]
        return () if width == 1 else (width,)

    def contains(self, raw: Columns, target: Columns) -> Value:
        raise NotImplementedError

    def bounds_of(self, target: Tensor) -> tuple[Tensor | None, Tensor]:
        """The lower and upper bound that a censored target gives; None and the target for any other."""
        return None, target

    def checked_trials(self, trials: Tensor) -> Tensor:
        raise ValueError(f"trials= is for successes out of trials, not for a target of {self}")

    def placeholder(self, target: Tensor) -> Tensor:
        """An unremarkable row of the support."""
        raise NotImplementedError


@dataclass(frozen=True)
class Interval(Support):
    """Numbers between two bounds. `atoms` are further values, inside or not, that have a probability."""

    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = False
    discrete: bool = False
    atoms: tuple[float, ...] = ()
    per_output: bool = False  # one target for each raw output

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (n_outputs if self.per_output else 1,)

    def holds(self, x: Value) -> Value:
        inside = (x >= self.lower) if self.closed and self.lower > -math.inf else (x > self.lower)
        inside = inside & ((x <= self.upper) if self.closed and self.upper < math.inf else (x < self.upper))
        if self.discrete:
            inside = inside & (floor(x) == x)
        for atom in self.atoms:
            inside = inside | (x == atom)
        return inside

    def contains(self, raw: Columns, target: Columns) -> Value:
        return ~row_any(~self.holds(target.cells))

    @property
    def interior(self) -> float:
        if self.lower == -math.inf:
            return 0.0 if self.upper == math.inf else self.upper - 1 - abs(self.upper)
        if self.upper == math.inf:
            return self.lower + 1 + abs(self.lower)
        return self.lower if self.discrete else (self.lower + self.upper) / 2

    def placeholder(self, target: Tensor) -> Tensor:
        return target.new_full((), self.interior)


@dataclass(frozen=True)
class Shares(Support):
    """Rows that sum to 1 within `tolerance`. With `classes`, zeros or a single class index will do too."""

    tolerance: float
    classes: bool

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (1, n_outputs) if self.classes else (n_outputs,)

    def contains(self, raw: Columns, target: Columns) -> Value:
        if target.width == 1:
            return is_class_index(target[0], raw)
        shares = target.cells
        usable = shares >= 0 if self.classes else shares > 0
        return absolute(row_sum(where(usable, shares, math.nan)) - 1) < self.tolerance

    def placeholder(self, target: Tensor) -> Tensor:
        return target.new_full((), 0.0 if target.shape[-1] == 1 else 1 / target.shape[-1])


def is_class_index(index: Value, raw: Columns) -> Value:
    return (index >= 0) & (index < raw.count) & (floor(index) == index)


REAL = Interval("any real number")
POSITIVE = Interval("numbers above 0", 0.0, wider=("zero_inflated_gamma", "normal"))
PROPORTION = Interval(
    "numbers strictly between 0 and 1", 0.0, 1.0, wider=("inflated_beta", "gamma", *POSITIVE.wider)
)
COUNT = Interval("whole numbers from 0 up", 0.0, closed=True, discrete=True, wider=("gamma", *POSITIVE.wider))
