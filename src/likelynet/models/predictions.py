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
    """

    def __init__(self, distribution: Predictive, classes: Sequence[Any] = ()) -> None:
        self.distribution, self.family, self.classes = distribution, distribution.family, classes

    def __repr__(self) -> str:
        return f"Predictions({self.family.name}, rows={len(self)}, members={self.distribution.raw.shape[1]})"

    def __len__(self) -> int:
        return len(self.distribution.raw)

    def __getitem__(self, rows: Any) -> "Predictions":
        whole = self.distribution
        if isinstance(rows, str):
            return Predictions(whole[rows])  # type: ignore[index]
        index = torch.from_numpy(np.atleast_1d(np.arange(len(self))[rows]))
        trials = None if whole.trials is None else whole.trials[index]
        return Predictions(
            self.family.distribution(whole.raw[index], trials=trials, members=True), self.classes
        )

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """By name, each of shape (rows, members, ...)."""
        return {name: _array(values) for name, values in self.distribution.parameters.items()}

    @property
    def mean(self) -> np.ndarray:
        return _array(self.distribution.mean)

    @property
    def median(self) -> np.ndarray:
        return self.icdf(0.5)

    @property
    def variance(self) -> np.ndarray:
        return _array(self.distribution.variance)

    @property
    def stddev(self) -> np.ndarray:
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
        if self.family.is_circular:
            return np.maximum(self.variance - self.noise_variance, 0)
        return _array(self._members.mean.var(1, correction=0))

    def log_prob(self, y: Any) -> np.ndarray:
        return _array(self.distribution.log_prob(y))

    def cdf(self, y: Any) -> np.ndarray:
        return _array(self.distribution.cdf(y))

    def sf(self, y: Any) -> np.ndarray:
        return _array(self.distribution.sf(y))

    def icdf(self, q: Any) -> np.ndarray:
        return _array(self.distribution.icdf(q))

    def isf(self, q: Any) -> np.ndarray:
        return _array(self.distribution.isf(q))

    def interval(self, level: Any = 0.9) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.distribution.interval(level)
        return _array(lower), _array(upper)

    def crps(self, y: Any) -> np.ndarray:
        return _array(self.distribution.crps(y))

    def pit(self, y: Any, random_state: Any = None) -> np.ndarray:
        return _array(self.distribution.pit(y, _generator(random_state)))

    def sample(self, shape: Any = (), random_state: Any = None) -> np.ndarray:
        return _array(self.distribution.sample(shape, _generator(random_state)))
