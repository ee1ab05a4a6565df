"""The families worth comparing for a target."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from likelynet.families import registry
from likelynet.families.combinators.censored import Censored
from likelynet.families.combinators.inflated import Inflated
from likelynet.families.combinators.mixture import Mixture
from likelynet.families.combinators.rescaled import Rescaled
from likelynet.families.combinators.transformed import Asinh, Bounded, Log
from likelynet.families.core.family import Family
from likelynet.families.grades import Grades
from likelynet.families.shape import Shape
from likelynet.numerics.columns import TensorColumns

_ROWS_FOR_TWO_PEAKS, _ROWS_FOR_MORE_PEAKS = 30, 500
# One of their tails falls so fast that a single unforeseen row can cost thousands of nats.
_THIN_TAILED, _ROWS_FOR_THIN_TAILS = ("gumbel", "weibull", "inverse_gaussian", "sinh_arcsinh"), 300
_ROWS_NEEDED = dict.fromkeys(_THIN_TAILED, _ROWS_FOR_THIN_TAILS) | dict.fromkeys(
    ["spline", "Log(spline)"], 1000
)
_LARGEST_COUNT = 1000  # a median above this is an amount that happens to be whole
_FEW_VALUES, _MOST_GRADES = 12, 40  # no density suits the first; the second is as many as can be learnt
_ROWS_A_GRADE = 4
_RARE_END = 5  # rows; beyond an end that is this rare, the next value may yet turn up
_LONG_TAIL = 6.0  # robust deviations from the median, which normal noise never reaches
_ZERO_INFLATED = ("gamma", "lognormal", "poisson", "negative_binomial")


class Candidates(NamedTuple):
    """`presumed` families suit the kind of target; `bounded` ones rest on a limit guessed from the sample."""

    presumed: list[Family]
    bounded: list[Family]
    plainest_first: bool = True  # a user's list is in no such order
    limits: tuple[float, float] = (
        -math.inf,
        math.inf,
    )  # which no training row passes, nor should a prediction

    def those(self, test: Callable[[Family], object]) -> Candidates:
        return self._replace(
            presumed=list(filter(test, self.presumed)), bounded=list(filter(test, self.bounded))
        )

    @property
    def families(self) -> list[Family]:
        return [*self.presumed, *self.bounded]

    def accepting(self, target: Tensor) -> Candidates:
        """Those whose support holds these further rows."""
        columns = TensorColumns(target)
        return self.those(lambda f: f.accepts(TensorColumns(target.new_zeros(f.n_outputs)), columns).all())


def _named(*names: str | Family) -> list[Family]:
    return [registry.family(name) for name in names]


def for_target(y: np.ndarray, *, exposure: bool = False) -> Candidates:
    """For one finite number per row. Every candidate has a finite mean; within a list, simpler ones come first."""
    shape = Shape.of(y)
    if exposure:
        return Candidates(_with_exposure(shape), [])
    if len(shape.values) == 1:
        return Candidates(_named("normal"), [])
    if shape.values.tolist() == [0, 1]:
        return Candidates(_named("bernoulli"), [])
    heaps = shape.heaps()
    lowers, uppers = shape.limits(heaps)
    counts = _counts(shape, heaps) if uppers[0] == math.inf else []
    grades = _grades(shape, lowers[-1], uppers[-1], may_pass_the_top=bool(counts))
    limits = (lowers[-1], uppers[-1])
    if grades and len(shape.values) <= _FEW_VALUES:
        return Candidates([*counts, *grades], [], limits=limits)
    # Small counts are their own kind; among larger ones, a density may stand for whole numbers.
    if counts and shape.values[0] <= 1 and shape.quantile(0.75) < 5:
        return Candidates([*counts, *grades], [], limits=limits)
    first, *others = (_densities(shape, *ends, heaps) for ends in itertools.product(lowers, uppers))
    bounded = [family for own in others for family in own]
    if lowers[0] == -math.inf:
        return Candidates(first, [*counts, *grades, *bounded], limits=limits)
    return Candidates([*counts, *grades, *first], bounded, limits=limits)


def _with_exposure(shape: Shape) -> list[Family]:
    if (low := shape.values[0]) < 0:
        raise ValueError(
            f"an exposure needs a target of counts or amounts, but the target goes down to {low:g}"
        )
    counts = _counts(shape, ())
    bases = _for_size(shape, ["gamma", "inverse_gaussian", *_mixtures(shape, "gamma", 2)])
    amounts = bases if low > 0 else [*(_inflated(base, (0.0,)) for base in bases), registry.family("tweedie")]
    return counts if counts and low <= 1 else [*counts, *amounts]


def _counts(shape: Shape, heaps: tuple[float, ...]) -> list[Family]:
    low, high = shape.values[0], shape.values[-1]
    if low < 0 or not shape.is_whole or shape.quantile(0.5) > _LARGEST_COUNT:
        return []
    found = _named("poisson", "negative_binomial")
    found += [_inflated(base, (0.0,)) for base in found] if low == 0 else []
    mean = np.average(shape.values, weights=shape.counts)
    if low <= 1 and np.average((shape.values - mean) ** 2, weights=shape.counts) < 1.5 * mean:
        found += _named("com_poisson")
    found += _mixtures(shape, "negative_binomial", 2) if high > 10 else []
    return [*found, Inflated("negative_binomial", heaps)] if set(heaps) - {0} else found


def _grades(shape: Shape, lower: float, upper: float, *, may_pass_the_top: bool) -> list[Family]:
    """A probability for each value, if there are few enough and new rows are unlikely to have another."""
    values, counts = shape
    step = np.diff(values).min()
    positions = (values - values[0]) / step
    if positions[-1] < min(_MOST_GRADES, 2 * len(values)) and np.allclose(
        positions, positions.round(), atol=1e-6
    ):
        seen = dict(zip(positions.round().astype(int).tolist(), values.tolist(), strict=True))
        span = range(-int(counts[0] < _RARE_END), max(seen) + 1 + int(counts[-1] < _RARE_END))
        grid = [seen.get(k, float(f"{values[0] + k * step:.10g}")) for k in span]
        values = np.array([value for value in grid if lower <= value <= upper])
    elif len(values) > _FEW_VALUES or np.sum(counts == 1) > 0.01 * shape.rows:
        return []
    is_open_count = (
        may_pass_the_top and shape.values[0] <= 1 and counts[-1] < _RARE_END and len(values) > _FEW_VALUES
    )
    return (
        []
        if shape.rows < max(_ROWS_A_GRADE, len(shape.values) - 4) * len(shape.values) or is_open_count
        else [Grades(values)]
    )


def _mixtures(shape: Shape, base: str | Family, *sizes: int) -> list[Family]:
    needed = {size: _ROWS_FOR_TWO_PEAKS if size == 2 else _ROWS_FOR_MORE_PEAKS for size in sizes}
    return [Mixture(base, size) for size, rows in needed.items() if shape.rows >= rows]


def _for_size(shape: Shape, bases: list[str | Family]) -> list[Family]:
    return [own for own in _named(*bases) if shape.rows >= _ROWS_NEEDED.get(own.name, 0)]


def _densities(whole: Shape, lower: float, upper: float, heaps: tuple[float, ...]) -> list[Family]:
    """Between two limits, with a mass at each heap and at each limit that some row is on."""
    atoms = {*heaps, *({lower, upper} & {*whole.values[[0, -1]].tolist()})}
    shape, bases = whole.without(tuple(atoms)), list[Family]()
    if math.isfinite(lower) and math.isfinite(upper):
        sizes = (3,) if shape.rows >= _ROWS_FOR_MORE_PEAKS else (2,)
        bases = _named("beta", "logit_normal", *_mixtures(shape, "beta", *sizes))
        if (lower, upper) != (0, 1):
            bases = [Bounded(base, lower, upper) for base in bases]
        # A proportion that is sometimes on one of its ends may be on the other.
        atoms |= {lower, upper} if atoms & {lower, upper} and (lower, upper) in ((0, 1), (0, 100)) else set()
    elif math.isfinite(lower) or math.isfinite(upper):
        positive: list[str | Family] = ["gamma", "lognormal", "weibull", "inverse_gaussian", Log("laplace")]
        bases = _for_size(shape, [*positive, *_mixtures(shape, "lognormal", 2, 4), Log("spline")])
        if lower != 0:
            bases = [
                Rescaled(base, *((lower, 1.0) if math.isfinite(lower) else (upper, -1.0))) for base in bases
            ]
    else:
        real = ["normal", "student_t", "laplace", "logistic", "gumbel", "sinh_arcsinh"]
        bases = _for_size(shape, [*real, *_mixtures(shape, "normal", 2, 4), *_long_tailed(shape), "spline"])
    if not atoms:
        return bases
    found = [_inflated(base, tuple(sorted(atoms))) for base in bases]
    return [*found, registry.family("tweedie")] if (lower, upper, atoms) == (0, math.inf, {0}) else found


def _long_tailed(shape: Shape) -> list[Family]:
    """Like the lognormal in their long tail, which may be either, but with no limit on the other side."""
    low, middle, high = map(shape.quantile, (0.16, 0.5, 0.84))
    if (
        not (spread := min(middle - low, high - middle) or (high - low) / 2)
        or shape.rows < _ROWS_FOR_TWO_PEAKS
    ):
        return []

    def around(base: Family, origin: float, scale: float) -> Family:
        digits = 2 - math.floor(math.log10(scale))  # so that the family's name is short
        return Rescaled(base, round(origin, digits) + 0.0, round(scale, digits))

    found, is_right = list[Family](), high - middle > middle - low
    for side, origin in ((True, shape.quantile(0.02)), (False, shape.quantile(0.98))):
        is_skewed = side == is_right and max(middle - low, high - middle) > 1.5 * spread
        scale = abs(shape.quantile(0.16 if side else 0.84) - origin) or spread
        found += (
            [around(Asinh("normal"), origin, scale)] if is_skewed or shape.rows < _ROWS_FOR_THIN_TAILS else []
        )
        found += [around(Mixture(Asinh("normal"), 2), origin, scale)] if is_skewed else []
    if max(shape.values[-1] - middle, middle - shape.values[0]) > _LONG_TAIL * spread:
        found += [around(own, middle, 2 * spread) for own in _mixtures(shape, Asinh("normal"), 2, 3)]
    return found


def _inflated(base: Family, atoms: tuple[float, ...]) -> Family:
    """By its own name, if it has one."""
    if (base.name, atoms) == ("beta", (0, 1)):
        return registry.family("inflated_beta")
    if atoms == (0,) and base.name in _ZERO_INFLATED:
        return registry.family(f"zero_inflated_{base.name}")
    return Inflated(base, atoms)


def for_bounds(y: np.ndarray) -> Candidates:
    """For censored rows of (lower bound, upper bound)."""
    is_zero = (y[:, 0] == 0) & (y[:, 1] == 0)
    if not (np.all((y[:, 1] > 0) | is_zero) and np.all((y[:, 0] >= 0) | (y[:, 0] == -np.inf))):
        return Candidates([Censored(name) for name in ("normal", "logistic", "laplace", "gumbel")], [])
    bases = _named("weibull", "lognormal", "gamma")
    return Candidates([Censored(_inflated(base, (0.0,)) if is_zero.any() else base) for base in bases], [])


def between(y: np.ndarray, low: float, high: float) -> Candidates:
    """For a target that is known to lie from `low` to `high`."""
    bases = _named("beta", "logit_normal")
    if np.any((y == low) | (y == high)):
        bases = _named("inflated_beta", Inflated("logit_normal", (0, 1)))
    return Candidates([Bounded(base, low, high) for base in bases], [])
