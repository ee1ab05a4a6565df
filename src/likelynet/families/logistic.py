"""The logistic distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.location_scale import LocationScaleFamily, LocationScaleLaw
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import expm1, where
from likelynet.numerics.special import sigmoids, softpluses
from likelynet.numerics.tails import Tail, Tails


class LogisticLaw(LocationScaleLaw):
    def standard_cdf(self, z: Tensor) -> Tensor:
        return z.sigmoid()

    def standard_icdf(self, q: Tensor) -> Tensor:
        return q.logit()

    def standard_entropy(self) -> float:
        return 2.0

    def standard_moments(self) -> tuple[float, float]:
        return 0.0, math.pi**2 / 3

    def exp_moment(self, power: float) -> Tensor:
        s = power * self.scale
        return (power * self.loc).exp() / s.sinc().where(s < 1, 0.0)

    def _crps(self, x: Tensor) -> Tensor:
        return self.scale * (sum(softpluses(self.standardised(x))) - 1)


@dataclass(frozen=True)
class Logistic(LocationScaleFamily):
    """Real targets with tails somewhat heavier than the normal's.

    `loc` and `scale` are those of `scipy.stats.logistic`.
    """

    name = "logistic"
    is_symmetric = first_output_is_mean = True
    law_type = LogisticLaw
    standard_variance = math.pi**2 / 3
    derivation = Derivation(
        suits="real numbers with tails a little heavier than normal",
        distribution="t = loc + scale × z, where z is standard logistic",
        likelihood="e⁻ᶻ / ((1 + e⁻ᶻ)² scale)",
        loss="z + 2 ln(1 + e⁻ᶻ) + ln scale",
        loss_name="log-cosh loss",
        constant="No term is constant.",
    )

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        rising, falling = softpluses(z)
        # tanh(z/2), without subtracting two sigmoids that are both near ½.
        larger = where(z > 0, *sigmoids(z))
        size = expm1(where(z > 0, -z, z)) * larger
        return rising + falling, where(z > 0, -size, size), ()

    def standard_tails(self, z: Value, *shapes: Value) -> Tails:
        (rising, falling), (below, above) = softpluses(z), sigmoids(z)
        return Tails(Tail(-falling, [above]), Tail(-rising, [-below]))
