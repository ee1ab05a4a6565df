"""Make the predicted means add up to the targets, at the least cost in likelihood.

A family that fits well can still have the wrong mean, as the likelihood cares little about a tail's far end.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from likelynet.numerics.samples import evenly, weighted_quantiles
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.rows import Rows

_ROWS_A_BAND, _MOST_BANDS = 150, 10
_SLOPE_ROWS, _ERROR_ROWS = 1500, 4000
_STEP = 0.01  # of an output's usual step, for differences
# A total is always brought within the larger of these, and within a quarter of an error if that is cheap.
_NEAR_ERRORS, _NEAR_SHARE, _NEARER_ERRORS = 0.35, 0.02, 0.25
_CHEAP = 0.002  # nats a row
_BAND_ERRORS = 1.5  # a band is left alone unless some band is twice this far out, and it is this far
_RIDGE = 0.02


@dataclass(frozen=True)
class Balance:
    """Offsets to the raw outputs, interpolated along an index that rises with the predicted mean."""

    index: np.ndarray  # the weight of each raw output
    knots: np.ndarray
    offsets: np.ndarray  # (knots, outputs)

    def __call__(self, raw: Tensor) -> Tensor:
        """For (rows, members, outputs). Export traces this."""
        offsets = torch.tensor(self.offsets)
        if len(self.knots) == 1:
            return raw + offsets[0]
        ramps = _ramps((raw.mean(1) * torch.tensor(self.index)).sum(1), torch.tensor(self.knots))
        return raw + (offsets[0] + ramps @ offsets.diff(dim=0)).unsqueeze(1)

    def within(self, outputs: slice, count: int) -> Balance:
        """For a family of `count` outputs, of which these are some."""
        room = (outputs.start, count - outputs.stop)
        return Balance(np.pad(self.index, room), self.knots, np.pad(self.offsets, ((0, 0), room)))


def _ramps(index: Tensor, knots: Tensor) -> Tensor:
    return ((index.unsqueeze(1) - knots[:-1]) / knots.diff()).clamp(0.0, 1.0)


class Predicted(NamedTuple):
    """Raw outputs of the standardised family, as (rows, members, outputs), and the rows that they are for."""

    raw: Tensor
    rows: Rows

    def take(self, index: np.ndarray) -> Predicted:
        return Predicted(self.raw[torch.from_numpy(index)], self.rows.take(torch.from_numpy(index)))

    def at_most(self, count: int) -> Predicted:
        return self if len(self.raw) <= count else self.take(evenly(np.arange(len(self.raw)), count))


def has_mean_to_balance(objective: Objective) -> bool:
    family = objective.family
    is_number = not family.has("unordered") and not family.has("circular") and not family.has("user code")
    return (
        is_number
        and family.support.widths(family.n_outputs) == (1,)
        and (family.n_outputs == 1 or not family.cellwise)
    )


def means(objective: Objective, predicted: Predicted) -> np.ndarray:
    exposure = None if objective.exposed is None else predicted.rows.exposure.unsqueeze(-1)
    return objective.standard.distribution(predicted.raw.double(), exposure, members=True).mean.numpy()


class Imbalance:
    """How far the predicted means are from the targets, in bands from the lowest predictions to the highest.

    To first order, moving a band by λ times its `directions` adds λ × `capacity` to the mean target, and
    λ² × `capacity` / 2 to the mean loss. No other direction gives as much for that cost.
    """

    def __init__(
        self, objective: Objective, predicted: Predicted, slack: float = 0.0, *, banded: bool = True
    ) -> None:
        """`slack` is further standard errors to allow, where the rows are only a sample.

        Unless `banded`, all rows move alike, which keeps a monotone effect monotone.
        """
        self.most_bands = _MOST_BANDS if banded else 1
        self.objective, self.predicted, self.slack = objective, predicted, slack
        self.means, weight = means(objective, predicted), predicted.rows.weight.double().numpy()
        self.is_finite = bool(np.isfinite(self.means).all())
        self.shares = weight / weight.sum()
        self.residuals = self.residuals_of(predicted, self.means if self.is_finite else np.zeros(len(weight)))
        self.gap = float(self.shares @ self.residuals)
        self.error = float(np.linalg.norm(self.shares * (self.residuals - self.gap)))
        size = abs(self.shares @ predicted.rows.target[:, 0].numpy() / float(objective.units.scale))  # type: ignore[arg-type]
        self.allowed = max((_NEAR_ERRORS + slack) * self.error, _NEAR_SHARE * size)

    def residuals_of(self, predicted: Predicted, own_means: np.ndarray) -> np.ndarray:
        return self.objective.units.standardise(predicted.rows.target)[:, 0].numpy() - own_means

    def cost(self) -> float:
        """In nats a row, of bringing the total as near as it has to be."""
        if not self.is_finite:
            return math.inf
        if not (needed := _beyond(self.gap, self.allowed)):
            return 0.0
        return needed**2 / 2 / max(self._slopes(*self._bands())[1].sum(), 1e-300)

    def squared_error(self, predicted: Predicted | None = None) -> float:
        """Of the means, as a multiple of a constant's; on these rows, or on others."""
        predicted = (predicted or self.predicted).at_most(_ERROR_ROWS if predicted else len(self.means))
        residuals = self.residuals_of(
            predicted, self.means if predicted is self.predicted else means(self.objective, predicted)
        )
        target, weight = self.residuals_of(predicted, np.zeros(1)), predicted.rows.weight.numpy()
        errors = (
            np.nan_to_num(residuals, nan=1e100).clip(-1e100, 1e100),
            target - np.average(target, weights=weight),
        )
        ours, constant = (np.average(own**2, weights=weight) + 1e-300 for own in errors)
        return float(ours / constant)

    def _bands(self) -> tuple[np.ndarray, np.ndarray]:
        raw, rate = (
            self.predicted.raw.mean(1).double().numpy(),
            self.means / self.predicted.rows.exposure.numpy(),
        )
        some = evenly(np.arange(len(raw)), 5000)
        centred, rank = raw[some] - raw[some].mean(0), rate[some].argsort().argsort() / len(some) - 0.5
        gram = centred.T @ centred
        index = np.linalg.solve(gram + np.diag(1e-3 * gram.diagonal() + 1e-9), centred.T @ rank)
        count = int(np.clip(len(raw) // _ROWS_A_BAND, 1, self.most_bands))
        knots = weighted_quantiles(raw @ index, (np.arange(count) + 0.5) / count, self.shares).astype(
            np.float32
        )
        return index.astype(np.float32), knots[np.append(True, np.diff(knots) > 1e-3)]

    @staticmethod
    def _membership(predicted: Predicted, index: np.ndarray, knots: np.ndarray) -> np.ndarray:
        """(bands, rows): each row's share of the weight, divided between the two nearest bands."""
        ramps = _ramps(predicted.raw.mean(1) @ torch.tensor(index), torch.tensor(knots)).double().numpy()
        weight = predicted.rows.weight.double().numpy()
        return -np.diff(ramps, prepend=1, append=0).T * (weight / weight.sum())

    def _slopes(self, index: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each band's direction and capacity."""
        objective, some = self.objective, self.predicted.at_most(_SLOPE_ROWS)
        bands, (raw, rows) = self._membership(some, index, knots), some
        pulls = objective.losses_at(raw.transpose(0, 1), objective.target(rows.target), rows.exposure)[1]
        gradient, steps = pulls.double().nan_to_num(0, 0, 0).numpy(), objective.gain.double()
        information = np.einsum(
            "kr,rij->kij", bands, np.einsum("mri,mrj->rij", gradient, gradient) / len(gradient)
        )
        centre = Predicted(raw.double().mean(1, keepdim=True), rows)
        base = means(objective, centre)
        changes = [
            means(objective, centre._replace(raw=centre.raw + step)) - base
            for step in torch.diag(_STEP * steps)
        ]
        slopes = bands @ np.nan_to_num(np.array(changes).T / (_STEP * steps.numpy()), posinf=0, neginf=0)
        # An output that hardly any row uses has no measured information, and must not look free to move.
        ridge = _RIDGE * (
            np.einsum("kii->ki", information) + (bands.sum(1, keepdims=True) + 1e-9) / steps.numpy() ** 2
        )
        directions = np.linalg.solve(information + ridge[..., None] * np.eye(len(steps)), slopes[..., None])[
            ..., 0
        ]
        return directions, np.maximum((slopes * directions).sum(1), 1e-300)

    def _band_gaps(self, held_out: Predicted, index: np.ndarray, knots: np.ndarray) -> np.ndarray:
        """The part of each band's gap that is not chance, and that held-out rows show too."""
        bands = self._membership(self.predicted, index, knots)
        gaps = bands @ self.residuals
        # A band that happens to hold no large target would otherwise seem to have no noise.
        level = np.abs(self.means) if self.means.min() >= 0 else np.ones_like(self.means)
        errors = np.maximum(
            np.linalg.norm(bands * self.residuals, axis=1),
            self.error * (bands @ level) / (self.shares @ level + 1e-300) / np.sqrt(bands.sum(1) + 1e-12) / 2,
        )
        terms = self._membership(held_out, index, knots) * np.nan_to_num(
            self.residuals_of(held_out, means(self.objective, held_out))
        )
        # A model fits its own rows' noise a little, so their gaps overstate those of new rows.
        borne_out = terms.sum(1) * np.sign(gaps) + np.linalg.norm(terms, axis=1)
        excess, far = (
            np.minimum(np.abs(gaps) - errors / 2, borne_out).clip(0),
            np.abs(gaps) / (errors + 1e-300),
        )
        return np.sign(gaps) * excess * (far > _BAND_ERRORS) * (far.max() > 2 * _BAND_ERRORS)

    def correction(self, held_out: Predicted, most_cost: float) -> Balance | None:
        """Costing at most `most_cost` nats a row. None if there is nothing to correct."""
        if not self.is_finite:
            return None
        index, knots = self._bands()
        local = self._band_gaps(held_out, index, knots) if len(knots) > 1 else np.zeros(1)
        if not local.any() and abs(self.gap) <= min((_NEAR_ERRORS + self.slack) * self.error, self.allowed):
            return None
        directions, capacity = self._slopes(index, knots)
        moves = local / capacity
        moves *= min(1, math.sqrt(2 * _CHEAP / max(capacity @ moves**2, 1e-300)))
        some = self.predicted.at_most(4 * _SLOPE_ROWS)
        shares, before = some.rows.weight.double().numpy(), means(self.objective, some)

        def balance(common: float) -> Balance:
            return Balance(index, knots, ((moves + common)[:, None] * directions).astype(np.float32))

        def gap_after(common: float) -> float:
            after = means(self.objective, some._replace(raw=balance(common)(some.raw)))
            return self.gap - float(np.average(after - before, weights=shares))

        start, total = gap_after(0.0), capacity.sum()
        cheap, needed = math.sqrt(2 * _CHEAP * total), abs(_beyond(start, self.allowed))
        wanted = math.copysign(
            max(needed, min(abs(_beyond(start, (_NEARER_ERRORS + self.slack) * self.error)), cheap)), start
        )
        # The mean is not linear in the outputs, so search for the move, within what it may cost.
        low, high, common = 0.0, math.sqrt(2 * most_cost / total), abs(wanted) / total
        for _ in range(12 if wanted else 0):
            common = common if low < common < high else (low + high) / 2
            share = (start - gap_after(math.copysign(common, wanted))) / wanted
            if 0.99 < share < 1.1:
                break
            low, high = (common, high) if share < 1 else (low, common)
            common = common / share if share > 0 else 0.0
        else:
            common = low
        found = balance(math.copysign(common, wanted))
        if abs(self.gap) > self.allowed:
            return found
        # Where rows differ greatly in their noise, the true cost can be far above the first-order one.
        cost = self._loss(held_out._replace(raw=found(held_out.raw))) - self._loss(held_out)
        return found if cost < 2 * _CHEAP else None

    def _loss(self, predicted: Predicted) -> float:
        raw, rows = predicted
        losses = self.objective.losses_at(
            raw.transpose(0, 1), self.objective.target(rows.target), rows.exposure
        )[0]
        return -float(np.average((-losses).logsumexp(0), weights=rows.weight))


def _beyond(value: float, margin: float) -> float:
    return math.copysign(max(abs(value) - margin, 0), value)
