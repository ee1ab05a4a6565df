"""What censoring and truncation share: the probability of a range, from a base family's log tails."""

from dataclasses import dataclass

from likelynet.families import registry
from likelynet.families.combinators.wrapper import Wrapper
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import absolute, at_most, exp, expm1, log, where, widen_if
from likelynet.numerics.special import SHARP
from likelynet.numerics.tails import Tail, Tails, choose


@dataclass(frozen=True)
class TailWrapper(Wrapper):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.base.has_log_tails:
            able = ", ".join(name for name in registry.available() if registry.family(name).has_log_tails)
            raise ValueError(
                f"{type(self).__name__} needs a base whose tails are differentiable, and {self.base.name} "
                f"is not one. These are: {able}, and a Custom family with cdf=."
            )
        if self.has("tails need double"):
            self._add_quirks("needs double")


def between(low: Tails, high: Tails, wanted: Value) -> tuple[Tail, Value]:
    """The probability of the range, and ln(smaller tail / larger tail), which is near 0 if it is narrow.

    It is the difference of two tails on whichever side they are smaller. Rows not `wanted` stay finite.
    """
    from_below = high.lower.log < low.upper.log
    outer, inner = choose(from_below, high.lower, low.upper), choose(from_below, low.lower, high.upper)
    gap = where(wanted & (outer.log > -1e300), inner.log - outer.log, -1.0)
    widen_if(wanted & (-8 * gap < 1 + absolute(outer.log)))
    negative = at_most(gap, -1e-30)
    share = -expm1(negative)
    ratio = exp(negative) / share
    slopes = []
    for of_outer, of_inner in zip(outer.slopes, inner.slopes, strict=True):
        slopes.append(of_outer + where(ratio == 0, 0.0, ratio * (of_outer - of_inner)))
        widen_if(wanted & (ratio * absolute(of_inner) > SHARP * (1 + absolute(slopes[-1]))))
    return Tail(outer.log + log(share), slopes), gap
