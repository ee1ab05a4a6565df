"""The multivariate normal distribution, with full covariance."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from likelynet.families.core.family import Derivation, Family
from likelynet.families.core.outputs import ACTIVATIONS, Output
from likelynet.families.core.quirks import quirks_of
from likelynet.families.core.supports import Interval
from likelynet.families.core.units import Units
from likelynet.families.laws import Law
from likelynet.families.laws.draws import standard_normal
from likelynet.families.laws.vectors import VectorLaw
from likelynet.families.normal import NormalLaw
from likelynet.numerics.columns import Columns, TensorColumns, Value
from likelynet.numerics.elementary import HALF_LOG_TWO_PI, total
from likelynet.numerics.special import softplus_parts

_MOST_FUSED = 8  # a kernel's code grows with the square of the dimension


def _dimension(n_outputs: int) -> int:
    # Not `math.isqrt`, which torch.compile cannot follow on Python 3.15.
    return (int(math.sqrt(9 + 8 * int(n_outputs))) - 3) // 2


def _by_substitution(raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
    """The loss and its gradient with the triangular solves written out, as a kernel has no matrices."""
    d = target.width
    below = [(row, column) for row in range(d) for column in range(row)]
    entries = {place: raw[2 * d + k] for k, place in enumerate(below)}
    scales, log_scales, log_slopes = zip(*(softplus_parts(raw[d + k]) for k in range(d)), strict=True)
    scaled = [(target[k] - raw[k]) * (1 / scales[k]) for k in range(d)]
    z = list(scaled)
    for row, column in below:
        z[row] -= entries[row, column] * z[column]
    slopes = list(z)  # of the loss against `scaled`
    for row, column in reversed(below):
        slopes[column] -= entries[row, column] * slopes[row]
    return total(0.5 * z[k] * z[k] + log_scales[k] for k in range(d)) + d * HALF_LOG_TWO_PI, [
        *(-slopes[k] * (1 / scales[k]) for k in range(d)),
        *((1 - slopes[k] * scaled[k]) * log_slopes[k] for k in range(d)),
        *(-slopes[row] * z[column] for row, column in below),
    ]


@dataclass(frozen=True, eq=False)
class MultivariateNormalLaw(VectorLaw):
    loc: Tensor
    scale_tril: Tensor

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.loc + (self.scale_tril @ standard_normal(self.loc, generator).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return (self.scale_tril.diagonal(dim1=-2, dim2=-1).log() + (0.5 + HALF_LOG_TWO_PI)).sum(-1)

    def mode(self) -> Tensor:
        return self.loc

    def _divergence(self, other: Self) -> Tensor:
        spread, offset = (
            torch.linalg.solve_triangular(other.scale_tril, own, upper=False).square().sum((-2, -1))
            for own in (self.scale_tril, (self.loc - other.loc).unsqueeze(-1))
        )
        return 0.5 * (spread + offset - self.loc.shape[-1]) + other.entropy() - self.entropy()


@dataclass(frozen=True)
class _Vectors(Interval):
    def widths(self, n_outputs: int) -> tuple[int, ...]:
        return (_dimension(n_outputs),)


@dataclass(frozen=True)
class MultivariateNormal(Family):
    """Several real targets whose noise is correlated. Past eight of them, it runs on tensors.

    For d targets there are d(d + 3)/2 raw outputs: `loc`; through softplus the diagonal of the Cholesky factor
    `scale_tril`; and its other entries row by row, each as a multiple of its row's diagonal entry.
    `loc` and `covariance` are the `mean` and `cov` of `scipy.stats.multivariate_normal`.
    """

    dimension: int | None = None

    name = "multivariate_normal"
    activation = (
        "identity → loc, softplus → diagonal of scale_tril, identity → its other entries over that diagonal"
    )
    support = _Vectors("rows of d real numbers, for d(d + 3)/2 raw outputs")
    quirks = quirks_of("needs double")
    guess_is_best = True
    derivation = Derivation(
        suits="several real numbers with correlated noise",
        distribution="t ~ Normal(μ, L Lᵀ), with μ = loc and L = scale_tril",
        likelihood="exp(−½ |L⁻¹ (t − μ)|²) / ((2π)^(d/2) ∏ₖ Lₖₖ)",
        loss="½ |L⁻¹ (t − μ)|² + Σₖ ln Lₖₖ + ½ d ln 2π",
        loss_name="Mahalanobis loss",
        constant="½ d ln 2π is constant.",
    )

    def __post_init__(self) -> None:
        if self.dimension is not None and (not isinstance(self.dimension, int) or self.dimension < 2):
            raise ValueError(
                f"dimension must be 2 or more, not {self.dimension!r}; for one target use 'normal'"
            )

    @property
    def outputs(self) -> tuple[Output, ...]:
        d = self.dimension or 2
        loc, scale = Output("loc", "identity", "location"), Output("scale_tril", "softplus", "scale")
        return (loc,) * d + (scale,) * d + (Output("scale_tril", "identity"),) * (d * (d - 1) // 2)

    @property
    def needs_size(self) -> bool:
        return self.dimension is None

    @property
    def traceable(self) -> bool:
        return self.dimension is not None and self.dimension <= _MOST_FUSED

    def fits_width(self, n_outputs: int) -> bool:
        d = _dimension(n_outputs)
        return d >= 2 and d * (d + 3) == 2 * n_outputs and self.dimension in (None, d)

    def resized(self, n_outputs: int) -> Self:
        if not MultivariateNormal().fits_width(n_outputs):
            raise ValueError(
                f"n_outputs={n_outputs} is not d(d + 3)/2 for any number of targets d; "
                f"for {n_outputs} targets use family('multivariate_normal', dimension={n_outputs})"
            )
        return dataclasses.replace(self, dimension=_dimension(n_outputs))

    def sized_for(self, target: Tensor) -> Self:
        return self if self.dimension else dataclasses.replace(self, dimension=target[0].numel())

    def _parts(self, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """loc, the raw diagonal, and the factor with its rows divided by their diagonal entries."""
        d = _dimension(raw.shape[-1])
        row, column = torch.arange(d, device=raw.device).unsqueeze(-1), torch.arange(d, device=raw.device)
        entries = raw[..., torch.where(column < row, 2 * d + row * (row - 1) // 2 + column, 0)]
        return (
            raw[..., :d],
            raw[..., d : 2 * d],
            torch.where(column < row, entries, (column == row).to(raw.dtype)),
        )

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        if not isinstance(raw, TensorColumns):
            return _by_substitution(raw, target)
        loc, raw_scale, unit = self._parts(raw.cells)
        scale, log_scale, _ = softplus_parts(raw_scale)
        scaled = ((target.cells - loc) / scale).unsqueeze(-1)
        z = torch.linalg.solve_triangular(unit, scaled, upper=False, unitriangular=True).squeeze(-1)
        return (0.5 * z.square() + log_scale + HALF_LOG_TWO_PI).sum(-1, keepdim=True), ()

    def parameters(self, raw: Tensor) -> dict[str, Tensor]:
        loc, raw_scale, unit = self._parts(raw)
        factor = ACTIVATIONS["softplus"].forward(raw_scale).unsqueeze(-1) * unit
        return {"loc": loc, "scale_tril": factor, "covariance": factor @ factor.mT}

    def _to_raw(self, values: dict[str, Tensor]) -> Tensor:
        values = dict(values)
        if "covariance" in values:
            factor, failed = torch.linalg.cholesky_ex(values.pop("covariance"))
            values.setdefault("scale_tril", torch.where(failed[..., None, None] == 0, factor, math.nan))
        loc, factor = self._in_order(values, ["loc", "scale_tril"])
        loc, scale = torch.broadcast_tensors(loc, factor.diagonal(dim1=-2, dim2=-1))
        rows, columns = torch.tril_indices(loc.shape[-1], loc.shape[-1], -1)
        return torch.cat(
            [loc, ACTIVATIONS["softplus"].inverse(scale), (factor / scale.unsqueeze(-1))[..., rows, columns]],
            -1,
        )

    def law(self, raw: Tensor) -> Law:
        parameters = self.parameters(raw)
        return NormalLaw(parameters["loc"], parameters["scale_tril"].norm(dim=-1))

    def joint_law(self, raw: Tensor) -> Law:
        parameters = self.parameters(raw)
        return MultivariateNormalLaw(parameters["loc"], parameters["scale_tril"])

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        return Units.joined([Units.of(column, weight, shifted=True) for column in target.T])

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        d = _dimension(raw.shape[-1])
        loc, spread = self.outputs[0], self.outputs[self.dimension or 2]
        return torch.cat(
            [
                loc.in_units(raw[..., :d], units),
                spread.in_units(raw[..., d : 2 * d], units),
                raw[..., 2 * d :],
            ],
            -1,
        )

    def guess(self, target: Tensor, weight: Tensor) -> Tensor:
        centred = target - weight @ target
        ridge = 1e-10 * torch.eye(target.shape[-1], dtype=target.dtype)  # for collinear targets
        return self.to_raw(
            loc=weight @ target, covariance=centred.T @ (weight.unsqueeze(-1) * centred) + ridge
        )
