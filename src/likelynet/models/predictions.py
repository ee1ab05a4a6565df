"""A predictive distribution on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.predictive import Predictive


def _array(values: Tensor) -> np.ndarray:
    return values.detach().numpy()


def _generator(random_state: Any) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.default_rng(random_state).integers(2**63)))


class Predictions:
    """One distribution for each row, in the target's units: the equal-weight mixture of the model's members.

    Arguments broadcast against the rows. `predictions[rows]` keeps some rows, and `predictions["name"]` one of
    several targets. `distribution` is the same thing as a PyTorch distribution. Where the target has labels, the
    distribution is of their positions in `classes`.

    Examples:
        >>> predictions = model.predict_distribution(table[:3])
        >>> predictions.sf(0.5).shape, predictions.sample(10).shape
        ((3,), (10, 3))
    """

    def __init__(self, distribution: Predictive, classes: Sequence[Any] = ()) -> None:
        self.distribution, self.family, self.classes = distribution, distribution.family, classes

    def __repr__(self) -> str:
        return f"Predictions({self.family.name}, rows={len(self)}, members={self.distribution.raw.shape[1]})"

    def __len__(self) -> int:
        return len(self.distribution.raw)

    def __getitem__(self, rows: Any) -> Predictions:
        whole = self.distribution
        if isinstance(rows, str):
            return Predictions(whole[rows])
        index = torch.from_numpy(np.atleast_1d(np.arange(len(self))[rows]))
        return Predictions(whole[index], self.classes)

    def with_uncertainty(self) -> Predictions:
        """These distributions with the uncertainty of the model's coefficients. A network's members already hold it."""
        return self

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """By name, each of shape (rows, members, ...)."""
        return {name: _array(values) for name, values in self.distribution.parameters.items()}

    @property
    def mean(self) -> np.ndarray:
        """Of shape (rows,), or (rows, targets) for several. So are the other results."""
        return _array(self.distribution.mean)

    @property
    def median(self) -> np.ndarray:
        """The value that half of the probability lies below."""
        return self.icdf(0.5)

    @property
    def variance(self) -> np.ndarray:
        """The sum of `noise_variance` and `model_variance`."""
        return _array(self.distribution.variance)

    @property
    def stddev(self) -> np.ndarray:
        """The standard deviation."""
        return np.sqrt(self.variance)

    @property
    def _members(self) -> Predictive:
        return self.family.distribution(self.distribution.raw, trials=self.distribution.trials)

    @property
    def noise_variance(self) -> np.ndarray:
        """The members' average variance: what more data would not remove."""
        return _array(self._members.variance.mean(1))

    @property
    def model_variance(self) -> np.ndarray:
        """The rest of the variance, which comes from the members' disagreement."""
        spread = _array(self._members.mean.var(1, correction=0))
        if self.family.has("circular"):
            return np.where(self.angles, np.maximum(self.variance - self.noise_variance, 0), spread)
        return spread

    @property
    def angles(self) -> np.ndarray:
        """Whether the target is an angle; for several targets, whether each column of `mean` is."""
        if not self.family.support.allows_missing:
            return np.array(self.family.has("circular"))
        targets = [self.distribution[k] for k in range(len(self.family.inner))]
        return np.concatenate([[one.family.has("circular")] * one.mean[0].numel() for one in targets])

    def _is_target(self, y: Any) -> bool | None:
        """A table with a line for each row holds those rows' targets, however few the rows are."""
        shape, widths = np.shape(y), self.family.support.widths(self.distribution.raw.shape[-1])
        return (len(shape) == 2 and shape[0] == len(self) and shape[1] in widths) or None

    def log_prob(self, y: Any) -> np.ndarray:
        """The log-density or log-probability of y, which has a value for each row. It is −inf outside the support."""
        return _array(self.distribution.log_prob(y, as_target=self._is_target(y)))

    def cdf(self, y: Any) -> np.ndarray:
        """The probability of a target of y or less. y is one number, or one for each row."""
        return _array(self.distribution.cdf(y, as_target=self._is_target(y)))

    def sf(self, y: Any) -> np.ndarray:
        """The probability of a target above y. y is one number, or one for each row."""
        return _array(self.distribution.sf(y, as_target=self._is_target(y)))

    def icdf(self, q: Any) -> np.ndarray:
        """The quantile: the smallest value whose `cdf` reaches q."""
        return _array(self.distribution.icdf(q))

    def isf(self, q: Any) -> np.ndarray:
        """The smallest value whose `sf` is at most q."""
        return _array(self.distribution.isf(q))

    def interval(self, level: Any = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the equal-tailed interval that holds the target with probability `level`."""
        lower, upper = self.distribution.interval(level)
        return _array(lower), _array(upper)

    def crps(self, y: Any) -> np.ndarray:
        """The continuous ranked probability score of y, in the target's units. Lower is better."""
        return _array(self.distribution.crps(y, as_target=self._is_target(y)))

    def pit(self, y: Any, random_state: Any = None) -> np.ndarray:
        """Where y falls in each distribution, from 0 to 1. It is uniform if the distributions are right."""
        return _array(self.distribution.pit(y, _generator(random_state), as_target=self._is_target(y)))

    def sample(self, shape: Any = (), random_state: Any = None) -> np.ndarray:
        """Random draws, of shape (*shape, rows)."""
        return _array(self.distribution.sample(shape, _generator(random_state)))
