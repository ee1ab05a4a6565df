"""A density of any shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation
from likelynet.families.core.fittable import Predictor
from likelynet.families.core.location_scale import LOC_AND_SCALE, LocationScaleFamily
from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.laws import Law
from likelynet.families.normal import NormalLaw
from likelynet.numerics.columns import Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, total
from likelynet.numerics.samples import weighted_quantiles
from likelynet.numerics.special import mixed_loss, softmax_parts

_REACH = 2.0  # the knots run from −2 to 2, so that with equal weights the deviation is about `scale`
_OVERLAP = 0.55  # a bump's deviation, in gaps between knots; equal weights then ripple by half a percent
_MOST_KNOTS = 40  # a kernel writes each one out, and compile time follows
_TRIMMED = (0.002, 0.02, 0.1)  # shares of the targets at each end that a first guess leaves to the wide bump
_GUESSING_ROUNDS = 6


@dataclass(frozen=True)
class Spline(LocationScaleFamily):
    """Real targets of any shape: several peaks, a plateau, a sharp edge (Komárek, Lesaffre and Hilton, 2005).

    (t − `loc`) / `scale` is a mixture of narrow normal bumps at evenly spaced `knots` from −2 to 2, and of one wide
    bump for the tails. The network gives the `weights` of all, the wide one last. `Log("spline")` is for amounts.

    SciPy has no counterpart.
    """

    knots: int = 20

    name = "spline"
    activation = "identity → loc, softplus → scale, softmax → weights"
    quirks = quirks_of("needs double")  # a bump's narrowness magnifies the rounding of z
    standard_variance = 1.5
    derivation = Derivation(
        suits="real numbers that no named shape fits",
        distribution="t = μ + σ z, with μ = loc and σ = scale, and z from bump k with probability wₖ = weights",
        likelihood="Σₖ wₖ φ((z − cₖ) / hₖ) / (σ hₖ), where bump k has the fixed centre cₖ and width hₖ",
        loss="−ln Σₖ wₖ φ((z − cₖ) / hₖ) / hₖ + ln σ",
        loss_name="spline density loss",
        constant="The ½ ln 2π of the normal density φ is constant.",
    )

    def __post_init__(self) -> None:
        if not isinstance(self.knots, int) or not 2 <= self.knots <= _MOST_KNOTS:
            raise ValueError(f"knots must be a whole number from 2 to {_MOST_KNOTS}, not {self.knots!r}")
        object.__setattr__(
            self, "outputs", (*LOC_AND_SCALE, *(Output("weights", "softmax"),) * (self.knots + 1))
        )

    @property
    def _bumps(self) -> list[tuple[float, float]]:
        """Each one's centre and deviation."""
        gap = 2 * _REACH / (self.knots - 1)
        return [*((k * gap - _REACH, _OVERLAP * gap) for k in range(self.knots)), (0.0, 1.5 * _REACH)]

    def standard(self, z: Value, *shapes: Value) -> tuple[Value, Value, Sequence[Value]]:
        weights, entry_losses = softmax_parts(shapes)
        offsets = [(z - centre) * (1 / width) for centre, width in self._bumps]
        widths = [width for _, width in self._bumps]
        losses = [
            entry + 0.5 * offset * offset + math.log(width)
            for entry, offset, width in zip(entry_losses, offsets, widths, strict=True)
        ]
        loss, shares = mixed_loss(losses)
        slope = total(
            share * offset * (1 / width) for share, offset, width in zip(shares, offsets, widths, strict=True)
        )
        return (
            loss + HALF_LOG_TWO_PI,
            slope,
            [weight - share for weight, share in zip(weights, shares, strict=True)],
        )

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        return {
            "loc": raw[..., 0],
            "scale": self.outputs[1].activate(raw[..., 1]),
            "weights": raw[..., 2:].softmax(-1),
        }

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        loc, scale, weights = self._in_order(values, ["loc", "scale", "weights"])
        if weights.shape[-1:] != (self.knots + 1,):
            raise ValueError(f"spline needs weights with {self.knots + 1} values on the last axis")
        return torch.stack(
            torch.broadcast_tensors(loc, self.outputs[1].to_raw(scale), *weights.log().unbind(-1)), -1
        )

    def law(self, raw: Tensor) -> Law:
        (loc, scale, weights), (centres, widths) = (
            self.parameters(raw).values(),
            raw.new_tensor(self._bumps).T,
        )
        bumps = NormalLaw(loc.unsqueeze(-1) + scale.unsqueeze(-1) * centres, scale.unsqueeze(-1) * widths)
        return bumps.mixed(raw.ndim - 1, weights)

    @property
    def predictors(self) -> list[Predictor]:
        predictors = super().predictors
        predictors[2] = predictors[2]._replace(part=None)
        return predictors

    def identified(self, raw: Tensor) -> Tensor:
        return torch.cat([raw[:2], raw[2:] - raw[2]])

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        """The best of a few spans for the knots, as the likelihood has a peak for each way that they can line up."""
        starts = [self._spanning(target, weight, share) for share in _TRIMMED]
        return max(starts, key=lambda start: start[0])[1]

    def _spanning(self, target: Tensor, weight: Tensor, share: float) -> tuple[float, Tensor]:
        """The log-likelihood and the raw outputs, after a few rounds of expectation-maximisation."""
        low, high = weighted_quantiles(target.numpy(), [share, 1 - share], weight.numpy()).tolist()
        loc, scale = (low + high) / 2, max((high - low) / (2 * _REACH), 1e-6)
        centres, widths = scale * target.new_tensor(self._bumps).T
        log_densities = -0.5 * ((target.unsqueeze(-1) - loc - centres) / widths).square() - widths.log()
        weights = torch.ones_like(centres)
        for _ in range(_GUESSING_ROUNDS):
            weights = weight @ (log_densities + weights.log()).softmax(-1) + 0.5 / len(target)
        weights = weights / weights.sum()
        fit = weight @ (log_densities + weights.log()).logsumexp(-1)
        return fit.item(), self.to_raw(loc=loc, scale=scale, weights=weights)
