"""Maximum likelihood for raw outputs that are linear in their coefficients, by Newton's method."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from likelynet.families import Family
from likelynet.families.core.constant import best_constant
from likelynet.families.core.fittable import Predictor
from likelynet.kernels import loss_and_gradient
from likelynet.numerics.samples import evenly

_MOST_STEPS = 200
_FLAT = 1e-7  # a gain in log-likelihood that is no gain


class FitError(ValueError):
    """The likelihood has no single, finite maximum, or it was not found."""


class Block(NamedTuple):
    """One raw output's design, with orthonormal columns: coefficients = `back` @ the solver's own."""

    output: int
    predictor: Predictor
    names: list[str]
    matrix: Tensor
    back: Tensor


def orthonormal(matrix: Tensor, names: list[str], weight: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix in a basis where Newton's equations are well conditioned, and the way back."""
    gram = matrix.T @ (matrix * (weight / weight.sum()).unsqueeze(-1))
    size = gram.diag().sqrt().clamp(min=1e-300)
    values, vectors = torch.linalg.eigh(gram / size / size.unsqueeze(-1))
    if len(values) and values[0] < 1e-13 * len(values):
        involved = [name for name, part in zip(names, vectors[:, 0].abs(), strict=True) if part > 1e-4]
        problem = (
            "is 0 on every row" if len(involved) == 1 else "are collinear: one is a combination of the others"
        )
        raise FitError(f"the terms {', '.join(involved)} {problem}; drop one of them from the formula")
    back = vectors / values.sqrt() / size.unsqueeze(-1)
    # Stored by columns, so that weighting its rows vectorises.
    return (back.T @ matrix.T).T, back


class Problem:
    def __init__(
        self, family: Family, blocks: list[Block], offset: Tensor, target: Tensor, weight: Tensor
    ) -> None:
        self.family, self.blocks, self.offset, self.target, self.weight = (
            family,
            blocks,
            offset,
            target,
            weight,
        )
        ends = itertools.accumulate((len(block.names) for block in blocks), initial=0)
        self.spans = [slice(*span) for span in itertools.pairwise(ends)]
        self.back = torch.block_diag(*(block.back for block in blocks))
        self.shares, self.mean_weight = weight / weight.sum(), weight.mean().item()
        outputs = family.outputs * (offset.shape[1] // len(family.outputs))
        has_units = [
            output.unit in ("location", "scale") and output.activation != "exp" for output in outputs
        ]
        self._largest_units = offset.new_tensor([math.inf if own else 1.0 for own in has_units])

    def raw(self, point: Tensor) -> Tensor:
        raw = self.offset.clone()
        for block, span in zip(self.blocks, self.spans, strict=True):
            raw[:, block.output] += block.matrix @ point[span]
        return raw

    def start(self, exposure: Tensor | None) -> tuple[Tensor, Tensor]:
        """The coefficients nearest to the best constant prediction, and that prediction."""
        rows = torch.from_numpy(evenly(np.arange(len(self.target)), 50_000))
        data = (self.target[rows], self.weight[rows], None if exposure is None else exposure[rows])
        constant = best_constant(self.family, *data, tolerance=1e-4)
        wanted = self.family.identified(constant) - self.offset
        if exposure is not None:
            wanted[:, self.family.log_mean_outputs] += exposure.log().unsqueeze(-1)
        return torch.cat(
            [(self.shares * wanted[:, block.output]) @ block.matrix for block in self.blocks]
        ), constant

    def at(self, raw: Tensor) -> tuple[float, Tensor]:
        """The loss, and each row's gradient before weighting."""
        losses, gradient = loss_and_gradient(self.family, raw, self.target, None)
        return (self.weight @ losses).item(), gradient

    def total(self, gradient: Tensor) -> Tensor:
        return torch.cat([(self.weight * gradient[:, block.output]) @ block.matrix for block in self.blocks])

    def units(self, gradient: Tensor) -> Tensor:
        """For each raw output, a change that matters: about one row's standard error."""
        error = (self.shares @ gradient.square()).rsqrt().nan_to_num(1, 1)
        return error.minimum(self._largest_units)

    def sandwiched(self, row_matrix: Callable[[int], Tensor]) -> Tensor:
        """Σ weight × Xᵀ M X over rows, where `row_matrix(k)` gives row k of each row's matrix M."""
        result = self.back.new_zeros(self.back.shape)
        for i, (block, span) in enumerate(zip(self.blocks, self.spans, strict=True)):
            entries = row_matrix(block.output)
            for other, other_span in zip(self.blocks[i:], self.spans[i:], strict=True):
                part = (other.matrix.T * (self.weight * entries[:, other.output])) @ block.matrix
                result[other_span, span], result[span, other_span] = part, part.T
        return result

    def hessian(self, raw: Tensor, gradient: Tensor, units: Tensor, *, rough: bool) -> Tensor:
        """By differences of the exact gradient. Central ones leave about nine digits, and `rough` ones six."""
        if self.family.has("kink"):
            return self.outer_products(gradient)

        def moved(k: int, step: float) -> Tensor:
            shifted = raw.clone()
            shifted[:, k] += step
            return loss_and_gradient(self.family, shifted, self.target, None)[1]

        steps = (units * (1e-6 if rough else 3e-5)).tolist()
        if rough:
            return self.sandwiched(lambda k: (moved(k, steps[k]) - gradient) / steps[k])
        return self.sandwiched(lambda k: (moved(k, steps[k]) - moved(k, -steps[k])) / (2 * steps[k]))

    def outer_products(self, gradient: Tensor) -> Tensor:
        return self.sandwiched(lambda k: gradient * gradient[:, k, None])

    def solve(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients at the maximum, and the Hessian there."""
        raw = self.raw(point)
        (loss, gradient), drifting, largest, refresh = self.at(raw), 0, math.inf, True
        for _ in range(_MOST_STEPS):
            if refresh:
                units, rough = self.units(gradient), largest > 1e-3
                hessian = self.hessian(raw, gradient, units, rough=rough)
                if not (math.isfinite(loss) and hessian.isfinite().all()):
                    break
                inverse, is_peak = _descending_inverse(hessian)
            slope = self.total(gradient)
            step = -inverse @ slope
            change, gain = self.raw(point + step) - raw, -(slope @ step).item() / self.mean_weight
            previous, largest = largest, (change / units).abs().max().item()
            if refresh and not rough and is_peak and gain < _FLAT and largest < 1e-6:
                return point + step, hessian
            # A Hessian costs many gradients, so it is kept while short steps keep shrinking, until the last.
            refresh = not (is_peak and 3e-6 < largest < min(1.0, 0.25 * previous))
            # Steps that stay long though they gain nothing lead to infinity.
            drifting = drifting + 1 if gain < _FLAT and largest > 1e-2 else 0
            if drifting == 3:
                raise self._runs_away(step)
            for length in min(1, 20 / max(largest, 1e-300)) * 0.5 ** np.arange(40.0):
                trial = self.at(raw + length * change)
                if trial[0] <= loss + 1e-14 * (abs(loss) + len(raw) * self.mean_weight) * (
                    not self.family.has("kink")
                ):
                    break
            stalled = not trial[0] < loss - 10 * _FLAT * self.mean_weight
            if self.family.has("kink") and stalled and gain < 0.1 + 10 * len(point) ** 2 / len(raw):
                return point, hessian  # at a kink the gradient never vanishes
            point, raw, (loss, gradient) = point + length * step, raw + length * change, trial
        raise FitError(
            f"the fit did not converge in {_MOST_STEPS} steps. "
            f"The terms may fit some rows exactly, or {self.family.name} "
            "may not suit the target; try fewer terms or another family"
        )

    def _runs_away(self, step: Tensor) -> FitError:
        block, span = max(zip(self.blocks, self.spans, strict=True), key=lambda pair: step[pair[1]].norm())
        effects = (block.back @ step[span]).abs() * torch.linalg.inv(block.back).norm(dim=0)
        terms = [
            name for name, effect in zip(block.names, effects, strict=True) if effect > 0.05 * effects.max()
        ]
        if block.predictor.part == 0:
            return FitError(
                f"perfect separation: {', '.join(terms)} predict some rows' targets exactly, so their coefficients "
                "are infinite; drop or merge those terms, or use Regressor or Classifier"
            )
        return FitError(
            f"the fit does not converge: {block.predictor.name} runs to the edge of its range (through "
            f"{', '.join(terms)}), so the data do not need it; use a simpler family than {self.family.name}"
        )


def _descending_inverse(hessian: Tensor) -> tuple[Tensor, bool]:
    """The inverse, with any downward curvature turned upwards so that steps descend; and whether there was none."""
    size = hessian.diag().abs().sqrt().clamp(min=1e-150)
    values, vectors = torch.linalg.eigh(hessian / size / size.unsqueeze(-1))
    vectors = vectors / size.unsqueeze(-1)
    return vectors / values.abs().clamp(min=1e-14) @ vectors.T, bool(values[0] > 1e-13)
