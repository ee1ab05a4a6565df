"""Each row's loss and its derivatives, against the linear predictors."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from likelynet.families import Family
from likelynet.kernels import loss_and_gradient
from likelynet.numerics.elementary import total


def raw_outputs(predictors: np.ndarray, logged: Sequence[int]) -> np.ndarray:
    """The outputs `logged` are scales behind softplus, whose predictor is their logarithm instead."""
    if not logged:
        return predictors
    raw, scales = predictors.copy(), np.exp(predictors[..., logged].clip(-690, 690))
    raw[..., logged] = scales + np.log(-np.expm1(-scales))
    return raw


class RowLosses:
    """Predictors and gradients are (rows, outputs). Only the loss is weighted."""

    def __init__(self, family: Family, target: np.ndarray, weight: np.ndarray, logged: Sequence[int]) -> None:
        self.family, self.target, self.weight, self.logged = (
            family,
            torch.from_numpy(target),
            weight,
            list(logged),
        )
        self.shares, self.mean_weight = weight / weight.sum(), weight.mean()
        outputs = family.outputs * (family.n_outputs // len(family.outputs))
        has_units = [own.unit in ("location", "scale") and own.activation != "exp" for own in outputs]
        self._largest_units = np.array(
            [math.inf if own and k not in logged else 1.0 for k, own in enumerate(has_units)]
        )

    def at(self, predictors: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and each row's gradient."""
        raw = torch.from_numpy(raw_outputs(predictors, self.logged))
        losses, gradient = (own.numpy() for own in loss_and_gradient(self.family, raw, self.target, None))
        return float(self.weight @ losses), gradient * self.raw_slopes(
            predictors
        ) if self.logged else gradient

    def raw_slopes(self, predictors: np.ndarray) -> np.ndarray:
        slopes, scales = np.ones_like(predictors), np.exp(predictors[:, self.logged].clip(-690, 690))
        slopes[:, self.logged] = scales / -np.expm1(-scales)
        return slopes

    def units(self, gradient: np.ndarray, curvatures: np.ndarray | None = None) -> np.ndarray:
        """For each output, a change that matters: about one row's standard error.

        Rows that scatter more than the family allows have large gradients. Given each output's mean curvature,
        the unit is then the step that one row would take.
        """
        size = np.sqrt(self.shares @ (gradient * gradient))
        units = (
            1 / size
            if curvatures is None
            else np.fmax(1 / size, np.where(size * size > curvatures, size / curvatures, 0))
        )
        return np.minimum(np.where(np.isfinite(units), units, 1.0), self._largest_units)

    def _moved(self, predictors: np.ndarray, outputs: Sequence[int], steps: np.ndarray) -> np.ndarray:
        shifted = predictors.copy()
        for k in outputs:
            shifted[:, k] += steps[k]
        return self.at(shifted)[1]

    def curvature(
        self, predictors: np.ndarray, gradient: np.ndarray, units: np.ndarray, k: int, *, rough: bool = False
    ) -> np.ndarray:
        """Row k of each row's Hessian, by differences of the exact gradient: nine digits, or six if `rough`."""
        if self.family.has("kink"):
            return gradient * gradient[:, k, None]
        steps = np.maximum(units * (1e-6 if rough else 3e-5), 1e-9 * abs(predictors[0]))
        if rough:
            return (self._moved(predictors, [k], steps) - gradient) / steps[k]
        return (self._moved(predictors, [k], steps) - self._moved(predictors, [k], -steps)) / (2 * steps[k])

    def curvature_slope(
        self,
        predictors: np.ndarray,
        gradient: np.ndarray,
        units: np.ndarray,
        shares: dict[tuple[int, int], np.ndarray],
    ) -> np.ndarray:
        """The gradient of Σ share × Hessian entry. `shares` has each pair (a, b) with a ≤ b of some outputs."""
        steps = 2e-3 * units
        if self.family.has("kink"):
            slopes = [
                (self._moved(predictors, [k], 1e-4 * steps) - gradient) / (1e-4 * steps[k])
                for k in range(len(units))
            ]
            # A row that sits on the kink has a jump in place of a slope.
            slopes = [np.where(abs(own) * units * units[k] < 100, own, 0) for k, own in enumerate(slopes)]
            return total(
                share[:, None]
                * np.column_stack([own[:, a] * gradient[:, b] + own[:, b] * gradient[:, a] for own in slopes])
                for (a, b), share in shares.items()
            )
        bends = {
            pair: self._moved(predictors, own, steps) + self._moved(predictors, own, -steps) - 2 * gradient
            for pair in shares
            for own in [sorted(set(pair))]
        }
        result = np.zeros_like(gradient)
        for (a, b), share in shares.items():
            bend = bends[a, a] if a == b else (bends[a, b] - bends[a, a] - bends[b, b]) / 2
            result += bend * (share / (steps[a] * steps[b]))[:, None]
        return result
