"""The base class of laws, and mixtures of them."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from likelynet.families.core.supports import Interval
from likelynet.families.laws import integrals, inversion, spectral, stepwise
from likelynet.families.laws.rows import Line


@dataclass(frozen=True, eq=False)
class Law:
    """The distribution of one number. Fields are float64 tensors that broadcast together, or other laws.

    A subclass gives `domain` and `_tail`. Everything else has a numerical default, to be replaced where
    there is a closed form.
    """

    if TYPE_CHECKING:

        @property
        def domain(self) -> Interval: ...

    @property
    def pathwise(self) -> bool:
        """Whether `sample` is a differentiable function of the parameters, for fixed random numbers."""
        return False

    def entropy(self) -> Tensor | None:
        """None, here and in the next two, if there is no closed form. A `Predictive` then uses the density."""
        return None

    def mode(self) -> Tensor | None:
        return None

    def _divergence(self, other: Self) -> Tensor | None:
        return None

    def divergence(self, other: Law) -> Tensor | None:
        """Kullback and Leibler's: the mean of ln(own density / the other's)."""
        return self._divergence(other) if type(other) is type(self) else None

    def outcomes(self) -> Tensor | None:
        """Every value that it can take, if they are few enough to list."""
        return None

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        """`tail` for values that are within the domain's bounds."""
        raise NotImplementedError

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        return inversion.invert(self, q, upper)

    def _crps(self, x: Tensor) -> Tensor:
        return spectral.crps(self, x) if self.has_characteristic else integrals.crps(self, x)

    @property
    def has_characteristic(self) -> bool:
        """Whether it gives the next two, from which a CRPS takes the same short time however wide the law is."""
        return False

    def characteristic(self, t: Tensor) -> Tensor:
        """The mean of exp(i t X)."""
        raise NotImplementedError

    def distance(self, x: Tensor) -> Tensor:
        """The mean of |X − x|."""
        raise NotImplementedError

    def bumps(self) -> Tensor:
        """(..., parts, 3): the weight, mean and variance of each part that it is a mixture of."""
        mean, variance = torch.broadcast_tensors(self.mean(), self.variance())
        return torch.stack([torch.ones_like(mean), mean, variance], -1).unsqueeze(-2)

    def mean(self) -> Tensor:
        return integrals.moments(self)[0]

    def variance(self) -> Tensor:
        return integrals.moments(self)[1]

    def exp_moment(self, power: float) -> Tensor:
        """The mean of exp(power × X)."""
        return integrals.exp_moment(self, power)

    def tail(self, x: Tensor, upper: bool) -> Tensor:
        """P(X > x) if `upper`, otherwise P(X ≤ x)."""
        domain = self.domain
        x = x.floor() if domain.discrete else x
        below = (x < domain.lower) | (x == -math.inf)
        above = x >= domain.upper
        if not self.has_masses:
            below = x <= domain.lower
        inner = self._tail(torch.where(below | above, domain.interior, x), upper)
        return torch.where(below, float(upper), torch.where(above, float(not upper), inner))

    def quantile(self, q: Tensor, upper: bool) -> Tensor:
        """The smallest x whose lower tail reaches q, or whose upper tail is at most q."""
        inner = self._quantile(torch.where((q <= 0) | (q >= 1), 0.5, q), upper)
        lowest, highest = (q >= 1, q <= 0) if upper else (q <= 0, q >= 1)
        return torch.where(lowest, self.smallest(), torch.where(highest, self.largest(), inner))

    def smallest(self) -> Tensor | float:
        return self.domain.lower

    def largest(self) -> Tensor | float:
        return self.domain.upper

    def crps(self, x: Tensor) -> Tensor:
        finite = self._crps(torch.where(x.isfinite(), x, self.domain.interior))
        return torch.where(x.isfinite(), finite + self.tail_penalty(), x.abs())

    def tail_penalty(self) -> Tensor | float:
        """Infinite where a tail is too heavy for its square to be integrated, and otherwise 0."""
        return 0.0

    def sketch(self) -> tuple[Tensor, Tensor]:
        """A rough centre and spread on the stretched `Line`, cheap to compute, for searches to start from."""
        line, mean = Line(self.domain), self.mean()
        centre = line.stretch(mean)
        spread = self.variance().sqrt() / line.slope(centre)
        return centre, spread if line.is_plain else spread.square().log1p().sqrt()

    def limits(self) -> tuple[Tensor | float, Tensor | float]:
        """Between which values `tail` rises or falls."""
        return self.domain.lower, self.domain.upper

    def landmarks(self, q: Tensor, upper: bool, of_density: bool = False) -> list[Tensor]:
        """Points between which the tail, or else the density, is smooth enough to integrate."""
        return [self._quantile(q, upper)]

    @property
    def has_masses(self) -> bool:
        return self.domain.discrete or bool(self.domain.atoms)

    def mass(self, x: Tensor) -> Tensor:
        """P(X = x), to the absolute precision of `tail`."""
        if not self.domain.discrete:
            return x.new_zeros(torch.broadcast_shapes(x.shape, self.shape))
        return torch.where(x == x.floor(), self.tail(x, False) - self.tail(x - 1, False), 0.0)

    def edge_log_density(self, x: Tensor) -> Tensor:
        """The limit of the log-density where x is an open end of the domain; −inf elsewhere."""
        return torch.full_like(x, -math.inf)

    def uniform(self, generator: torch.Generator | None) -> Tensor:
        like = self.tensors()[0]
        return like.new_empty(self.shape).uniform_(generator=generator).clamp(min=2.0**-54)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self._quantile(self.uniform(generator), False)

    def with_trials(self, trials: Tensor | None) -> Self:
        return self if trials is None else dataclasses.replace(self, trials=trials)  # type: ignore[call-arg]

    def mixed(self, axis: int, weights: Tensor | None = None) -> MixtureLaw:
        """The mixture along one axis of the parameters, with equal weights unless they are given."""
        shape = self.shape
        components = self.expanded(shape).map(lambda tensor, _: tensor.movedim(axis, len(shape) - 1))
        if weights is None:
            weights = self.tensors()[0].new_full((shape[axis],), 1 / shape[axis])
        return MixtureLaw(components, weights)

    def inner_axes(self, field: str) -> int:
        """How many of a field's last axes belong to one distribution, such as a mixture's components."""
        return 0

    def map(self, change: Callable[[Tensor, int], Tensor], inner: int = 0) -> Self:
        """Apply `change` to every tensor. It is also told how many of the last axes to leave alone."""
        changed: dict[str, object] = {}
        for name, value in self._fields():
            axes = inner + self.inner_axes(name)
            if isinstance(value, Law):
                value = value.map(change, axes)
            changed[name] = change(value, axes) if isinstance(value, Tensor) else value
        return type(self)(**changed)

    def _fields(self) -> list[tuple[str, Any]]:
        names: tuple[str, ...] = type(self).__match_args__
        return [(name, getattr(self, name)) for name in names]

    def _parts(self) -> list[tuple[Tensor, int]]:
        found: list[tuple[Tensor, int]] = []
        for name, value in self._fields():
            if isinstance(value, Law):
                found += [(tensor, inner + self.inner_axes(name)) for tensor, inner in value._parts()]
            elif isinstance(value, Tensor):
                found.append((value, self.inner_axes(name)))
        return found

    def tensors(self) -> list[Tensor]:
        return [tensor for tensor, _ in self._parts()]

    @property
    def shape(self) -> torch.Size:
        first, *others = [t.shape[: max(t.ndim - inner, 0)] for t, inner in self._parts()]
        return first if all(own == first for own in others) else torch.broadcast_shapes(first, *others)

    def expanded(self, shape: tuple[int, ...]) -> Self:
        def expand(tensor: Tensor, inner: int) -> Tensor:
            padded = (1,) * inner + tuple(tensor.shape)
            return tensor.expand(*shape, *padded[len(padded) - inner :]) if shape or inner else tensor

        return self.map(expand)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        """Some rows of a law that has been `expanded` to one axis."""
        return self.map(lambda tensor, _: tensor[rows])


@dataclass(frozen=True, eq=False)
class SteppedLaw(Law):
    """A law of counts that has a formula for its probabilities, but none for its tails."""

    def log_term(self, k: Tensor) -> Tensor:
        """ln P(k), smooth between whole numbers."""
        raise NotImplementedError

    def ratio(self, k: Tensor) -> Tensor:
        """P(k + 1) / P(k)."""
        raise NotImplementedError

    def _crps(self, x: Tensor) -> Tensor:
        return MixtureLaw(self.map(lambda tensor, _: tensor.unsqueeze(-1)), x.new_ones(1))._crps(x)


@dataclass(frozen=True, eq=False)
class MixtureLaw(Law):
    """A weighted mixture along the last axis of `components` and `weights`."""

    components: Law
    weights: Tensor

    def inner_axes(self, field: str) -> int:
        return 1

    @property
    def domain(self) -> Interval:
        return self.components.domain

    def average(self, values: Tensor) -> Tensor:
        return (self.weights * torch.where(self.weights > 0, values, 0.0)).sum(-1)

    def mean(self) -> Tensor:
        return self.average(self.components.mean())

    def variance(self) -> Tensor:
        within, between = self.variance_parts()
        return torch.where(within.isinf(), within, within + between)

    def variance_parts(self) -> tuple[Tensor, Tensor]:
        """The components' average variance, and the variance of their means."""
        means = self.components.mean()
        between = self.average((means - self.average(means).unsqueeze(-1)).square())
        return self.average(self.components.variance()), between

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        return torch.linalg.vecdot(self.weights, self.components._tail(x.unsqueeze(-1), upper)).clamp(max=1)

    def exp_moment(self, power: float) -> Tensor:
        return self.average(self.components.exp_moment(power))

    def mass(self, x: Tensor) -> Tensor:
        return self.average(self.components.mass(x.unsqueeze(-1)))

    def edge_log_density(self, x: Tensor) -> Tensor:
        return (self.components.edge_log_density(x.unsqueeze(-1)) + self.weights.log()).logsumexp(-1)

    def tail_penalty(self) -> Tensor | float:
        penalty = self.components.tail_penalty()
        return penalty.amax(-1) if isinstance(penalty, Tensor) else penalty

    def smallest(self) -> Tensor | float:
        smallest = self.components.smallest()
        return smallest.amin(-1) if isinstance(smallest, Tensor) else smallest

    def largest(self) -> Tensor | float:
        largest = self.components.largest()
        return largest.amax(-1) if isinstance(largest, Tensor) else largest

    def sketch(self) -> tuple[Tensor, Tensor]:
        centres, spreads = self.components.sketch()
        centre = self.average(centres)
        return centre, self.average(spreads.square() + (centres - centre.unsqueeze(-1)).square()).sqrt()

    def outcomes(self) -> Tensor | None:
        return self.components.outcomes()

    def landmarks(self, q: Tensor, upper: bool, of_density: bool = False) -> list[Tensor]:
        if not of_density:
            return super().landmarks(q, upper)
        return [
            own for each in self.components.landmarks(q.unsqueeze(-1), upper, True) for own in each.unbind(-1)
        ]

    @property
    def has_characteristic(self) -> bool:
        return self.components.has_characteristic

    def characteristic(self, t: Tensor) -> Tensor:
        return (self.weights * self.components.characteristic(t.unsqueeze(-1))).sum(-1)

    def distance(self, x: Tensor) -> Tensor:
        return self.average(self.components.distance(x.unsqueeze(-1)))

    def bumps(self) -> Tensor:
        return spectral.weighted(self.components.bumps(), self.weights).flatten(-3, -2)

    def flattened(self) -> MixtureLaw:
        """A mixture of mixtures as one mixture."""
        if not isinstance(self.components, MixtureLaw):
            return self
        outer = self.expanded(self.shape)
        inner = outer.components.flattened()  # type: ignore[attr-defined]
        inner = inner.expanded((*self.shape, self.weights.shape[-1]))
        axis = len(self.shape)
        components = inner.components.map(lambda tensor, _: tensor.flatten(axis, axis + 1))
        return MixtureLaw(components, (outer.weights.unsqueeze(-1) * inner.weights).flatten(-2))

    def _crps(self, x: Tensor) -> Tensor:
        flat = self.flattened()
        if isinstance(flat.components, SteppedLaw):
            return stepwise.crps(flat, x)
        if type(flat.components)._crps is Law._crps or self.domain.discrete:
            return super()._crps(x)
        return integrals.mixture_crps(flat, x)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        draws = self.components.expanded((*self.shape, self.weights.shape[-1])).sample(generator)
        chosen = (self.weights.cumsum(-1)[..., :-1] < self.uniform(generator).unsqueeze(-1)).sum(
            -1, keepdim=True
        )
        return draws.gather(-1, chosen).squeeze(-1)
