"""Penalised splines: `s(x)`, as a straight line plus wiggles whose sizes have a normal prior."""

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from likelynet.linear.expressions import as_numbers, expression
from likelynet.numerics.samples import evenly

_KNOTS, _MOST_KNOTS = 20, 200  # the penalty decides the smoothness, so the knots need only be enough
_ROWS_TO_CENTRE_ON = 5000


class Arguments(NamedTuple):
    """Those of `s(x, k=20, by=g, period=24)`. As in mgcv, `bs="cc"` is cyclic over the range of x."""

    x: ast.expr
    by: ast.expr | None
    knots: int | None
    cyclic: bool
    period: float | None

    @staticmethod
    def of(text: str) -> Arguments:
        call: Any = expression(text).tree
        given = {own.arg: own.value for own in call.keywords}
        by = given.pop("by", None)
        options = {name: getattr(own, "value", ...) for name, own in given.items()}
        knots, period, basis = options.pop("k", None), options.pop("period", None), options.pop("bs", "cr")
        cyclic = options.pop("cyclic", False) is True or basis == "cc" or period is not None
        if (
            len(call.args) != 1
            or options
            or basis not in ("cr", "tp", "cc")
            or not (knots is None or (isinstance(knots, int) and 3 <= knots <= _MOST_KNOTS))
            or not (period is None or (isinstance(period, int | float) and period > 0))
        ):
            raise ValueError(
                f"the term {text} cannot be used. A smooth takes one column, and may take "
                f"k= (3 to {_MOST_KNOTS} knots), by= (a column), and period= (a positive number) or bs='cc'"
            )
        return Arguments(call.args[0], by, knots, cyclic, period)


@dataclass(frozen=True, eq=False)
class Smooth:
    """Cubic splines through `heights` at `knots`, each with a squared second derivative that integrates to 1."""

    name: str
    text: str
    level: Any  # of the category that it is for, or None
    knots: np.ndarray
    heights: np.ndarray  # (knots, wiggles)
    middle: float  # where its straight line is 0

    @staticmethod
    def learnt(text: str, value_of: Callable[[ast.expr], Any]) -> list[Smooth]:
        """One smooth, or one for each level of its category."""
        arguments = Arguments.of(text)
        x, by = _inputs(text, value_of)
        if not isinstance(by, pd.Categorical):
            return [_spanning(text, text, None, x, arguments)]
        levels = by.remove_unused_categories().categories.tolist()
        return [_spanning(f"{text}[{level}]", text, level, x[by == level], arguments) for level in levels]

    @functools.cached_property
    def _arguments(self) -> Arguments:
        return Arguments.of(self.text)

    def columns(self, value_of: Callable[[ast.expr], Any]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Its straight line by name, unless it is cyclic, and its wiggles."""
        (x, by), is_cyclic = _inputs(self.text, value_of), self._arguments.cyclic
        factor = by == self.level if isinstance(by, pd.Categorical) else by
        wiggles = _values(self.knots, self.heights, x, is_cyclic)
        line = (
            {}
            if is_cyclic
            else {f"{self.name}.linear": (x - self.middle) * (1.0 if factor is None else factor)}
        )
        return line, wiggles if factor is None else wiggles * factor[:, None]


def _inputs(text: str, value_of: Callable[[ast.expr], Any]) -> tuple[np.ndarray, Any]:
    arguments = Arguments.of(text)
    try:
        x = as_numbers(value_of(arguments.x), expression(text).written(arguments.x))
    except ValueError as error:
        raise ValueError(
            f"the term {text} cannot be used: {error}; for a random effect, write (1 | g)"
        ) from None
    by: Any = None if arguments.by is None else value_of(arguments.by)
    by = pd.Categorical(by.__wrapped__) if hasattr(by, "__wrapped__") else by
    if x.ndim != 1 or not np.isfinite(x).all():
        raise ValueError(
            f"the term {text} needs one finite number in each row; change it, or drop the other rows"
        )
    return x, by


def _spline(knots: np.ndarray, heights: np.ndarray, is_cyclic: bool) -> CubicSpline:
    return CubicSpline(
        (knots - knots[0]) / np.ptp(knots), heights, bc_type="periodic" if is_cyclic else "natural"
    )


def _values(knots: np.ndarray, heights: np.ndarray, x: np.ndarray, is_cyclic: bool) -> np.ndarray:
    spline, place = _spline(knots, heights, is_cyclic), (x - knots[0]) / np.ptp(knots)
    inside = place if is_cyclic else place.clip(0, 1)
    values, beyond = spline(inside), np.flatnonzero(place != inside)
    values[beyond] += spline(inside[beyond], 1) * (place - inside)[beyond, None]
    return values


def _spanning(name: str, text: str, level: Any, x: np.ndarray, arguments: Arguments) -> Smooth:
    period, is_cyclic = arguments.period, arguments.cyclic
    distinct = np.unique(x if period is None else x % period)
    if len(distinct) < 3 + (is_cyclic and period is None):
        raise ValueError(
            f"the term {name} has only {len(distinct)} different values; use a plain term or a category"
        )
    count = min(arguments.knots or _KNOTS, len(distinct))
    if period is None:
        knots = np.quantile(distinct, np.linspace(0, 1, count))
    else:
        knots = np.append(
            np.quantile(distinct, np.linspace(0, 1, count, endpoint=False), method="nearest"),
            distinct[0] + period,
        )
        knots = np.unique(knots)
    free = len(knots) - is_cyclic
    unit = np.eye(free)[np.arange(len(knots)) % free]  # a cyclic spline ends where it began
    spline = _spline(knots, unit, is_cyclic)
    # The second derivative is straight between knots, so two Gauss points integrate its square exactly.
    gaps = np.diff(spline.x)[:, None]
    points = spline.x[:-1, None] + gaps * (0.5 + np.array([-0.5, 0.5]) / np.sqrt(3))
    _, sizes, directions = np.linalg.svd(
        (spline(points, 2) * np.sqrt(gaps / 2)[..., None]).reshape(-1, free), full_matrices=False
    )
    straight = 1 if is_cyclic else 2
    heights = unit @ directions[:-straight].T / sizes[:-straight]
    # Take each wiggle's best straight line out of it, so that the unpenalised terms keep their meaning.
    rows, middle = evenly(np.sort(x), _ROWS_TO_CENTRE_ON), float(x.mean())
    at_rows, at_knots = (np.vander((own - middle) / np.ptp(knots), straight) for own in (rows, knots))
    heights -= at_knots @ np.linalg.lstsq(at_rows, _values(knots, heights, rows, is_cyclic))[0]
    heights[-1] = heights[0] if is_cyclic else heights[-1]
    return Smooth(name, text, level, knots, heights, middle)
