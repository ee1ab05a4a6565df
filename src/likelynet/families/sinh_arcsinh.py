"""The sinh-arcsinh distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.location_scale import LOC_AND_SCALE, LocationScaleFamily, LocationScaleLaw
from likelynet.families.core.outputs import Output
from likelynet.families.normal import normal_cdf
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import (
    HALF_LOG_TWO_PI,
    absolute,
    at_least,
    at_most,
    exp,
    log,
    log1p,
    sqrt,
    where,
    widen_if,
)
from likelynet.numerics.special import softplus_parts


@dataclass(frozen=True, eq=False)
class SinhArcsinhLaw(LocationScaleLaw):
    skew: Tensor
    lightness: Tensor

    def _normal_score(self, z: Tensor) -> Tensor:
        return torch.sinh(self.lightness * z.asinh() - self.skew)

    def _from_normal_score(self, score: Tensor) -> Tensor:
        return torch.sinh((score.asinh() + self.skew) / self.lightness)

    def standard_cdf(self, z: Tensor) -> Tensor:
        return normal_cdf(self._normal_score(z))

    def standard_sf(self, z: Tensor) -> Tensor:
        return normal_cdf(-self._normal_score(z))

    def standard_icdf(self, q: Tensor) -> Tensor:
        return self._from_normal_score(torch.special.ndtri(q))

    def standard_isf(self, q: Tensor) -> Tensor:
        return self._from_normal_score(-torch.special.ndtri(q))

    def exp_moment(self, power: float) -> Tensor:
        return torch.where(self.lightness <= 0.5, math.inf, super().exp_moment(power))

    def standard_mode(self) -> None:
        return None

    def standard_moments(self) -> tuple[Tensor, Tensor]:
        def mean_cosh(power: Tensor) -> Tensor:
            # Trapezoids over the normal score; the closed form's Bessel functions are several times slower.
            z = torch.arange(0, 16, 0.3, dtype=power.dtype, device=power.device)
            weights = (-0.5 * z * z).exp() * (1 + z.sign()) * 0.3 / math.sqrt(2 * math.pi)
            return (power.unsqueeze(-1) * z.asinh()).cosh() @ weights

        shift = self.skew / self.lightness
        mean = shift.sinh() * mean_cosh(1 / self.lightness)
        return mean, 0.5 * ((2 * shift).cosh() * mean_cosh(2 / self.lightness) - 1) - mean.square()


@dataclass(frozen=True)
class SinhArcsinh(LocationScaleFamily):
    """Real targets with any skew and tail weight (Jones and Pewsey, 2009). SciPy has no counterpart.

    `skew` above 0 leans to the right, and `lightness` below 1 gives heavier tails than the normal's.
    """

    name = "sinh_arcsinh"
    outputs = (*LOC_AND_SCALE, Output("skew", "identity"), Output("lightness", "softplus"))
    law_type = SinhArcsinhLaw
    shape_guess = (0.0, math.log(math.expm1(1.0)))
    derivation = Derivation(
        suits="real numbers that are skewed, or have unusually heavy or light tails",
        distribution="sinh w is standard normal, for w = δ asinh z − skew, δ = lightness, z = (t − loc) / scale",
        likelihood="δ cosh w exp(−½ sinh² w) / (scale √(2π (1 + z²)))",
        loss="½ sinh² w − ln cosh w + ½ ln(1 + z²) − ln δ + ln scale + ½ ln 2π",
        loss_name="sinh-arcsinh loss",
        constant="½ ln 2π is constant.",
    )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        widen_if(raw[1] < -2.5)  # the slope in z is a difference, whose rounding a small scale magnifies
        return super().formula(raw, target)

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        skew, (lightness, log_lightness, log_slope) = shapes[0], softplus_parts(shapes[1])
        distance, root = where(z > 0, z, -z), sqrt(1 + z * z)
        size = log1p(distance + z * z / (1 + root))
        stretched = lightness * where(z > 0, size, -size)
        w = stretched - skew
        widen_if(absolute(stretched) + absolute(skew) + lightness > 10)
        growth = exp(at_most(at_least(w, -400.0), 400.0))  # the loss has overflowed by then
        shrink = 1 / growth
        sinh, cosh = 0.5 * (growth - shrink), 0.5 * (growth + shrink)
        by_w = sinh * sinh * (sinh / cosh)
        inverse = 1 / root
        loss = 0.5 * sinh * sinh - log(cosh * inverse) - log_lightness + HALF_LOG_TWO_PI
        slope = by_w * lightness + z * inverse
        return loss, slope * inverse, [-by_w, (by_w * stretched - 1) * log_slope]
