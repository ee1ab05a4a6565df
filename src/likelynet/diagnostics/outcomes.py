"""A distribution and its targets, in the one form that checks and plots take."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.data.observations import as_weights
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.validation import as_tensor, refuse_rows
from likelynet.models.predictions import Predictions
from likelynet.numerics.columns import TensorColumns
from likelynet.numerics.samples import evenly


def as_predictions(distribution: Predictions | Predictive) -> Predictions:
    """A PyTorch user's distribution, of any shape and on any device, becomes rows with one member each."""
    if isinstance(distribution, Predictions):
        return distribution
    if not isinstance(distribution, Predictive):
        raise TypeError(
            f"expected model.predict_distribution(X) or family.distribution(raw), not {type(distribution).__name__}"
        )
    members = distribution.raw.shape[-2] if distribution.members else 1
    raw = distribution.raw.detach().cpu().double().reshape(-1, members, distribution.raw.shape[-1])
    trials = None if distribution.trials is None else distribution.trials.cpu().reshape(-1, members)
    return Predictions(distribution.family.distribution(raw, trials=trials, members=True))


@dataclass
class Outcomes:
    predictions: Predictions  # of the observed number: of successes, if there are trials
    target: Tensor  # (rows, columns)
    weight: np.ndarray

    @staticmethod
    def of(distribution: Predictions | Predictive | Outcomes, y: Any, weight: Any = None) -> Outcomes:
        if isinstance(distribution, Outcomes):
            return distribution
        if y is None:
            raise ValueError("give y, the targets to check the distributions against")
        predictions, target = as_predictions(distribution), as_tensor("y", y).detach().cpu().double()
        if (
            not len(predictions)
            or target.numel() % len(predictions)
            or target.numel() // len(predictions)
            not in (1, *predictions.family.support.widths(predictions.distribution.raw.shape[-1]))
        ):
            raise ValueError(
                f"y has shape {tuple(target.shape)}, but there are {len(predictions)} predictions"
            )
        target = target.reshape(len(predictions), -1)
        if predictions.family.support.has_trials and target.shape[1] == 2:
            raw = predictions.distribution.raw
            predictions = Predictions(
                predictions.family.distribution(raw, trials=target[:, 1:], members=True)
            )
        weight = as_weights(weight, len(target))
        kept = np.flatnonzero(weight)
        if not predictions.family.support.allows_missing:
            refuse_rows(
                target.isnan().any(-1) & torch.from_numpy(weight > 0),
                target,
                "targets are NaN",
                "Drop those rows.",
            )
        return Outcomes(predictions[kept], target[kept], weight[kept])

    @staticmethod
    def joined(parts: list[Outcomes]) -> Outcomes:
        if len(parts) == 1:
            return parts[0]
        raws = [own.predictions.distribution.raw for own in parts]
        # A linear model has one member for known groups, and many where some group is new.
        raw = torch.cat([own.expand(-1, max(one.shape[1] for one in raws), -1) for own in raws])
        distribution = parts[0].predictions.family.distribution(raw, members=True)
        return Outcomes.of(
            distribution,
            torch.cat([own.target for own in parts]),
            np.concatenate([own.weight for own in parts]),
        )

    def __len__(self) -> int:
        return len(self.target)

    def sample(self, most: int) -> Outcomes:
        rows = evenly(np.arange(len(self)), most)
        return (
            self
            if len(rows) == len(self)
            else Outcomes(self.predictions[rows], self.target[rows], self.weight[rows])
        )

    @property
    def outside_support(self) -> np.ndarray:
        """Whether each row's target is one that the family is not defined for."""
        raw = TensorColumns(self.predictions.distribution.raw[:, 0])
        return ~self.predictions.family.accepts(raw, TensorColumns(self.target)).squeeze(-1).numpy()

    @property
    def has_quantiles(self) -> bool:
        """Whether each column of the target is a number with a distribution of its own."""
        family = self.predictions.family
        parts = getattr(family, "parts", ())
        return not family.has("unordered") and all(p.columns.stop == p.columns.start + 1 for p in parts)

    @property
    def value(self) -> np.ndarray:
        """The observed number: NaN where it is censored, and for an angle the turn nearest to the prediction."""
        family, values = self.predictions.family, self.target.numpy()
        if family.support.is_censored:
            return np.where(values[:, 0] == values[:, -1], values[:, 0], np.nan)
        value = values[:, 0] if values.shape[1] == 1 or family.support.has_trials else values
        if family.has("circular"):
            centre = self.mean
            if centre.shape == value.shape:
                nearest = centre + (value - centre + np.pi) % (2 * np.pi) - np.pi
                return np.where(self.predictions.angles, nearest, value)
        return value

    @functools.cached_property
    def pit(self) -> np.ndarray:
        """NaN where a target is missing."""
        return self.predictions.pit(
            self.target if self.predictions.family.support.is_censored else self.value, 0
        )

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """Kept, as some families need an integral for it."""
        return self.predictions.mean

    @functools.cached_property
    def totals(self) -> tuple[float, float, float] | None:
        """The predicted and the actual total of a target of one number, and the standard error of their difference."""
        family = self.predictions.family
        if (
            family.support.is_censored
            or family.has("circular")
            or not self.has_quantiles
            or self.value.ndim > 1
        ):
            return None
        if not np.isfinite([mean := self.mean, self.value]).all():
            return None
        residuals = self.value - mean
        error = np.linalg.norm(self.weight * (residuals - np.average(residuals, weights=self.weight)))
        return float(self.weight @ mean), float(self.weight @ self.value), float(error)

    @property
    def pooled(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The PIT of all columns together, each value's share of the weight, and the effective number of values."""
        pit = self.pit.reshape(len(self), -1)
        present = ~np.isnan(pit)
        if not present.any():
            raise ValueError("every target is missing, so there is nothing to check")
        shares = np.broadcast_to(self.weight[:, None], pit.shape)[present]
        shares = shares / shares.sum()
        return pit[present], shares, 1 / (shares @ shares)

    @property
    def class_chances(self) -> tuple[np.ndarray, np.ndarray]:
        """The predicted probability of each class or label, and whether it occurred. Yes-or-no has one column."""
        parameters, target = self.predictions.parameters, self.target.numpy()
        if "probabilities" not in parameters and "probability" not in parameters:
            raise ValueError(f"{self.predictions.family.name} predicts no classes")
        chances = (
            parameters["probabilities" if "probabilities" in parameters else "probability"]
            .mean(1)
            .reshape(len(self), -1)
        )
        return chances, target if target.shape == chances.shape else (
            target == np.arange(chances.shape[1])
        ).astype(float)
