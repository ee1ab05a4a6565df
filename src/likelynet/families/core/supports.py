"""The targets that a family is defined for, and the shapes in which they may be given."""

import math
from dataclasses import dataclass, field

from torch import Tensor

from likelynet.kernels import can_inspect
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import absolute, floor, row_any, row_sum, where


@dataclass(frozen=True)
class Support:
    description: str
    wider: tuple[str, ...] = field(default=(), kw_only=True)
    """Families to suggest for a target that does not fit, the closest first."""
    remedy: str = field(default="Correct those rows or leave them out.", kw_only=True)

    has_classes = False
    has_trials = False
    is_censored = False
    allows_missing = False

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

    def checked_trials(self, trials: Tensor) -> Tensor:
        raise ValueError(f"trials= is for successes out of trials, not for a target of {self}")

    def placeholder(self, columns: int) -> float:
        """A value that fills an unremarkable row of the support."""
        return 0.0


@dataclass(frozen=True)
class Interval(Support):
    """Numbers between two bounds. `atoms` are further values, inside or not, that have a probability."""

    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = False
    discrete: bool = False
    atoms: tuple[float, ...] = ()
    reached: tuple[
        float, ...
    ] = ()  # open bounds that are allowed after all, with no probability of their own
    per_output: bool = False  # one target for each raw output

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (n_outputs if self.per_output else 1,)

    def holds(self, x: Value) -> Value:
        inside = (x >= self.lower) if self.closed and self.lower > -math.inf else (x > self.lower)
        inside = inside & ((x <= self.upper) if self.closed and self.upper < math.inf else (x < self.upper))
        if self.discrete:
            inside = inside & (floor(x) == x)
        for atom in (*self.atoms, *self.reached):
            inside = inside | is_at(x, atom)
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

    def placeholder(self, columns: int) -> float:
        return self.interior


@dataclass(frozen=True)
class Shares(Support):
    """Rows that sum to 1 within `tolerance`. With `classes`, zeros or a single class index will do too."""

    tolerance: float
    classes: bool

    @property
    def has_classes(self) -> bool:  # type: ignore[override]
        return self.classes

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (1, n_outputs) if self.classes else (n_outputs,)

    def contains(self, raw: Columns, target: Columns) -> Value:
        if target.width == 1:
            return is_class_index(target[0], raw)
        shares = target.cells
        usable = shares >= 0 if self.classes else shares > 0
        return absolute(row_sum(where(usable, shares, math.nan)) - 1) < self.tolerance

    def placeholder(self, columns: int) -> float:
        return 0.0 if columns == 1 else 1 / columns


@dataclass(frozen=True)
class ClassIndex(Support):
    has_classes = True

    def contains(self, raw: Columns, target: Columns) -> Value:
        return is_class_index(target[0], raw)


@dataclass(frozen=True)
class Trials(Support):
    """Pairs of successes and trials."""

    has_trials = True

    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (2,)

    def event_shape(self, n_outputs: int) -> tuple[int, ...]:
        return ()

    def contains(self, raw: Columns, target: Columns) -> Value:
        successes, trials = target
        return COUNT.holds(successes) & COUNT.holds(trials) & (successes <= trials)

    def checked_trials(self, trials: Tensor) -> Tensor:
        if can_inspect(trials) and not (usable := COUNT.holds(trials.double())).all():
            raise ValueError(f"trials must be whole numbers from 0 up, not {trials[~usable][0]:g}")
        return trials


def in_single_precision(value: float) -> float:
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 2**24), exponent - 24)


def next_above(value: float, digits: int) -> float:
    """The next number up from `value`, once that is rounded to 24 or 53 binary digits."""
    if value == 0:
        return 2.0**-149 if digits == 24 else 5e-324
    if value == -math.inf:
        return -(2 - 2.0 ** (1 - digits)) * 2.0 ** (127 if digits == 24 else 1023)
    fraction, exponent = math.frexp(in_single_precision(value) if digits == 24 else value)
    # Below a power of two, numbers are twice as dense.
    return math.ldexp(fraction + 2.0 ** -(digits + (fraction == -0.5)), exponent)


def is_at(x: Value, point: float) -> Value:
    """Whether x is `point`, as a target of either precision holds it."""
    rounded = in_single_precision(point)
    return x == point if rounded == point else (x == point) | (x == rounded)


def is_class_index(index: Value, raw: Columns) -> Value:
    return (index >= 0) & (index < raw.count) & (floor(index) == index)


NAMED_SUPPORTS: dict[str, Support] = {}
"""That of each family that has a name, for an error to suggest one. The registry fills it."""

REAL = Interval("any real number")
POSITIVE = Interval("numbers above 0", 0.0, wider=("zero_inflated_gamma", "normal"))
PROPORTION = Interval(
    "numbers strictly between 0 and 1", 0.0, 1.0, wider=("inflated_beta", "gamma", *POSITIVE.wider)
)
COUNT = Interval("whole numbers from 0 up", 0.0, closed=True, discrete=True, wider=("gamma", *POSITIVE.wider))
TRIALS = Trials("pairs of whole numbers (successes, trials), with 0 ≤ successes ≤ trials")
