"""A family from nothing but its parameters' activations, its support and a log-density."""

import functools
import math
import uuid
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from likelynet.families import traced_function
from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import ACTIVATIONS, Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import Interval
from likelynet.families.laws import Law
from likelynet.families.laws.tabulated import SummedLaw, TabulatedLaw
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.derivatives import derived_gradient
from likelynet.numerics.elementary import log, where
from likelynet.numerics.tails import Tail, Tails

# A compiled graph can hold only plain values, so it holds a family's token.
_by_token: WeakValueDictionary[str, Custom] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class GivenLaw(Law):
    """It uses the CDF or the sampler that a user gave, and quadrature for the rest."""

    raw: Tensor
    family: Custom

    def inner_axes(self, field: str) -> int:
        return 1

    @property
    def domain(self) -> Interval:
        return self.family.support

    @property
    def _numerical(self) -> Law:
        return self.family.numerical_law(self.raw)

    def mean(self) -> Tensor:
        return self._numerical.mean()

    def variance(self) -> Tensor:
        return self._numerical.variance()

    def sketch(self) -> tuple[Tensor, Tensor]:
        return self._numerical.sketch()

    def _tail(self, x: Tensor, upper: bool) -> Tensor:
        if self.family.cdf is None:
            return self._numerical._tail(x, upper)
        raw, x = torch.broadcast_tensors(self.raw, x.unsqueeze(-1))
        if upper and self.family.sf is not None:
            return self.family.call("sf", raw, x[..., 0])
        below = self.family.call("cdf", raw, x[..., 0])
        return 1 - below if upper else below

    def _quantile(self, q: Tensor, upper: bool) -> Tensor:
        return self._numerical._quantile(q, upper) if self.family.cdf is None else super()._quantile(q, upper)

    def _crps(self, x: Tensor) -> Tensor:
        return self._numerical._crps(x)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        if self.family.sampler is None:
            return super().sample(generator)
        # A user's sampler draws from PyTorch's own generator, so that is seeded from the one given, and put back.
        with torch.random.fork_rng([self.raw.device] * self.raw.is_cuda, enabled=generator is not None):
            if generator is not None:
                own = (
                    torch.cuda.default_generators[self.raw.device.index]
                    if self.raw.is_cuda
                    else torch.default_generator
                )
                own.manual_seed(int(torch.randint(2**62, (), generator=generator, device=generator.device)))
            draws = self.family.sampler(**self.family.parameters(self.raw))
        if draws.shape != self.shape:
            raise ValueError(
                f"sampler gave shape {tuple(draws.shape)}, but needs one draw for each row: {tuple(self.shape)}"
            )
        return draws.to(self.raw.dtype)


@dataclass(frozen=True, init=False)
class Custom(Family):
    """Your own family of one number per row. Quadrature gives whatever you leave out.

    A log-density made of ordinary tensor operations becomes a fused kernel. Any other runs as it is written.

    Args:
        name: What messages and model files call it.
        activations: For each parameter in order, "identity", "exp", "softplus" or "sigmoid".
        log_density: A PyTorch function of the target and the parameters, by name. It must be normalised. Where
            the parameters rule a target out, it may give −inf.
        support: The lower and upper bound of the target, which are not themselves included.
        discrete: Whether the target is a whole number. The bounds are then included.
        cdf: P(target ≤ x), called like `log_density`. With it, a continuous family can be censored and truncated.
        sf: P(target > x), to go with `cdf`. Without it, an upper tail below about 1e-10 loses its digits.
        sampler: A function of the parameters, by name, that draws one value for each of their elements.
    """

    name: str = ""
    outputs: tuple[Output, ...] = ()
    support: Interval = Interval("")  # noqa: RUF009
    log_density: Callable[..., Tensor] = torch.zeros_like
    cdf: Callable[..., Tensor] | None = None
    sf: Callable[..., Tensor] | None = None
    sampler: Callable[..., Tensor] | None = None

    quirks = quirks_of("slow tails", "user code", "tails need double")

    def __init__(
        self,
        name: str,
        activations: Mapping[str, str],
        log_density: Callable[..., Tensor],
        support: tuple[float, float] = (-math.inf, math.inf),
        *,
        discrete: bool = False,
        cdf: Callable[..., Tensor] | None = None,
        sf: Callable[..., Tensor] | None = None,
        sampler: Callable[..., Tensor] | None = None,
    ) -> None:
        if sf is not None and cdf is None:
            raise ValueError("sf needs cdf beside it; give both")
        known = [activation for activation in ACTIVATIONS if activation != "softmax"]
        if not activations or not set(activations.values()) <= set(known):
            raise ValueError(f"activations must map each parameter to one of {known}; got {activations!r}")
        lower, upper = map(float, support)
        if not lower < upper or (discrete and not lower.is_integer()):
            raise ValueError(
                f"support must be (lower, upper), from a whole number if discrete; got {support!r}"
            )
        words = f"whole numbers from {lower:g} to" if discrete else f"numbers strictly between {lower:g} and"
        state = dict(  # noqa: C408
            name=name,
            outputs=tuple(Output(*pair) for pair in activations.items()),
            support=Interval(f"{words} {upper:g}", lower, upper, closed=discrete, discrete=discrete),
            log_density=log_density,
            cdf=cdf,
            sf=sf,
            sampler=sampler,
        )
        self.__setstate__(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        token = uuid.uuid4().hex
        vars(self).update(state, own_recipe=(_with_token, ((None, token),)))
        _by_token[token] = self

    @property
    def derivation(self) -> Derivation:
        return Derivation(
            suits=str(self.support),
            distribution=f"t ~ {self.name}({', '.join(output.name for output in self.outputs)})",
            likelihood="exp(log_density(t))",
            loss="−log_density(t)",
            loss_name=f"{self.name} loss",
            constant="No term is dropped.",
        )

    def call(self, function: str, raw: Tensor, x: Tensor) -> Tensor:
        """The user's "log_density", "cdf" or "sf"."""
        return getattr(self, function)(x, **self.parameters(raw))

    def log_density_at(self, raw: Tensor, target: Tensor) -> Tensor:
        return self.call("log_density", raw, target)

    @property
    def traceable(self) -> bool:
        for function in ("log_density", "cdf", "sf"):
            if (given := getattr(self, function)) is not None:
                trace = _traced(self, function) if isinstance(given, Hashable) else None
                if trace is None or not trace.still_describes(functools.partial(self.call, function)):
                    return False
        return True

    def _in_formula(self, function: str, raw: Columns, x: Value) -> Value:
        return traced_function.apply(
            functools.partial(self.call, function), lambda: _traced(self, function), raw, x
        )

    def loss(self, raw: Columns, target: Columns) -> Value:
        return -self._in_formula("log_density", raw, target[0])

    @property
    def has_log_tails(self) -> bool:
        return self.cdf is not None and not self.support.discrete

    def log_tails(self, raw: Columns, x: Value) -> Tails:
        below = self._in_formula("cdf", raw, x)
        above = 1 - below if self.sf is None else self._in_formula("sf", raw, x)
        logs = [where(own <= 0, -math.inf, log(where(own <= 0, 1.0, own))) for own in (below, above)]
        return Tails(*[Tail(own, derived_gradient(own, list(raw))) for own in logs])

    def numerical_law(self, raw: Tensor) -> Law:
        if self.support.discrete:
            return SummedLaw(raw, self.log_density_at, self.support)
        return TabulatedLaw.of(raw, self.log_density_at, self.support)

    def law(self, raw: Tensor) -> Law:
        return self.numerical_law(raw) if self.cdf is None and self.sampler is None else GivenLaw(raw, self)

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        # Each parameter tries 0 and the target's centre and spread, and keeps whichever fits best.
        mean = weight @ target
        sizes = torch.stack([mean, (weight @ (target - mean).square()).sqrt()])
        raw = target.new_zeros(self.n_outputs)
        for k, output in [*enumerate(self.outputs)] * 2:
            trials = raw.repeat(3, 1)
            trials[1:, k] = output.to_raw(sizes)
            fits = torch.stack(
                [weight @ self.log_density_at(trial.expand(len(target), -1), target) for trial in trials]
            )
            raw = trials[fits.nan_to_num(-math.inf, -math.inf).argmax()]
        return raw


def _with_token(token: str) -> Custom:
    return _by_token[token]


@functools.lru_cache(maxsize=256)
def _traced(family: Custom, function: str) -> traced_function.Traced | None:
    return traced_function.traced(functools.partial(family.call, function), family.n_outputs, family.support)
