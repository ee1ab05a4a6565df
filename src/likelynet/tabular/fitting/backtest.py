"""Find out how wrong forecasts are, by fitting to earlier rows and predicting the latest ones."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch

from likelynet.data.dataset import Dataset
from likelynet.data.repeats import FEWEST_GROUPS
from likelynet.kernels import compiling
from likelynet.numerics.samples import evenly
from likelynet.tabular.adjustments.extrapolation import Extrapolation, centre_outputs, is_additive
from likelynet.tabular.fitted import FittedNetwork
from likelynet.tabular.fitting.objective import has_own_constants

_YEAR = 365.25
_ORIGINS = 3
_FEWEST_EARLIER, _FEWEST_LATER = 20, 4
_MOST_EARLIER, _MOST_LATER, _MOST_RECENT = 20_000, 1500, 10_000
_RECENT_HORIZONS, _PERIODS = 4, 16  # the level and the trend are measured over so long, in so many parts
_TREND_SHARES = (1.0, 0.5, 0.0)
_VARIANCES = np.append(0, 2.0 ** np.arange(-4, 12, 0.5))  # in units of the noise's
# The level of one period is a single draw, so a few backtests understate the error of the next as often as not.
_MARGIN, _LEAST = 1.5, 0.3


@dataclasses.dataclass(frozen=True)
class _Forecaster:
    """A model, with the course that its latest rows took."""

    fitted: FittedNetwork
    beyond: Extrapolation
    column: int
    horizon: float  # in days
    level: float
    trend: float

    @staticmethod
    def of(fitted: FittedNetwork, dataset: Dataset, column: int, horizon: float) -> _Forecaster:
        beyond = cast(Extrapolation, fitted.extrapolation)
        course = _recent_course(fitted, beyond, dataset, column, horizon) or (0.0, beyond.trends[column])
        return _Forecaster(fitted, beyond, column, horizon, *course)

    def model(self, share: float, variance: float) -> FittedNetwork:
        """With that share of the trend, and that variance at the horizon."""
        beyond, is_future = self.beyond, np.arange(len(self.beyond.edges)) == self.column
        changed = dataclasses.replace(
            beyond,
            levels=is_future * self.level,
            trends=np.where(is_future, share * self.trend, beyond.trends),
            forecast=is_future * variance,
            horizon=self.horizon / beyond.spans[self.column],
        )
        return dataclasses.replace(self.fitted, extrapolation=changed)


def _recent_course(
    fitted: FittedNetwork, beyond: Extrapolation, dataset: Dataset, column: int, horizon: float
) -> tuple[float, float] | None:
    """A straight line through the latest targets, net of season and features: its level at the end, and its trend.

    A network flattens near the end of a range, so its own level there lags behind. None if there is no mean to go by.
    """
    age = (beyond.edges[column] - dataset.features.numbers[:, column]) / (_RECENT_HORIZONS * horizon)
    rows, family = evenly(np.flatnonzero(age < 1), _MOST_RECENT), fitted.standard
    if dataset.schema.target.form != "numbers":
        return None
    recent, age, channel = dataset.take(rows), age[rows], int(np.argmax(fitted.encoder.owners == column))
    channels, exposure = fitted.encoder.channels(recent.features), recent.features.exposure
    channels[:, channel] = float(beyond.highest[channel])
    raw = fitted.network.predict(channels)
    for balance in fitted.balances:
        raw = balance(raw)
    mean, moved = (
        family.distribution(own, None if exposure is None else exposure[:, None], members=True).mean.numpy()
        for own in (raw.double(), raw + 0.01 * centre_outputs(family))
    )
    target = fitted.units.standardise(torch.from_numpy(recent.target))[:, 0].numpy()
    period = np.unique((age * _PERIODS).astype(int), return_inverse=True)[1]
    with np.errstate(all="ignore"):  # a family may have no finite mean
        weight, total_ages, gaps, slopes = (
            np.bincount(period, recent.weight * own) for own in (1, age, target - mean, (moved - mean) / 0.01)
        )
        ages, shifts = total_ages / weight, gaps / slopes
    if len(ages) < 4 or not np.isfinite(shifts).all():
        return None
    shifts = shifts if is_additive(family) else np.log1p(shifts.clip(-0.9))
    # A period counts half as much as the one a horizon after it.
    (fall, level), covariance = np.polyfit(
        ages, shifts, 1, w=np.sqrt(weight * 0.5 ** (_RECENT_HORIZONS * ages)), cov=True
    )
    # Each is shrunk by its own noise, so that a date with no effect adds none.
    fall, level = (
        own**3 / (own**2 + noise + 1e-300)
        for own, noise in zip((fall, level), covariance.diagonal(), strict=True)
    )
    return level, -fall / (_RECENT_HORIZONS * horizon) * beyond.spans[column]


class _Trial(NamedTuple):
    forecaster: _Forecaster
    later: Dataset

    def distances(self, share: float, variance: float) -> np.ndarray:
        """How far each target is from the middle of its distribution, from 0 to ½."""
        predictions = self.forecaster.model(share, variance).predictions(self.later.features)
        return np.abs(predictions.pit(torch.from_numpy(self.later.target), 0) - 0.5)

    def coverage(self, share: float, variance: float) -> float:
        return float(np.average(self.distances(share, variance) <= 0.45, weights=self.later.weight))

    def needed_variance(self, share: float, final_noise: float) -> float:
        """What the final model has to add, for its 90% intervals to be as wide as this trial's had to be."""
        noise, low, high = self.forecaster.beyond.noise, 0, len(_VARIANCES) - 1
        while low < high:
            middle = (low + high) // 2
            covers = self.coverage(share, noise * _VARIANCES[middle]) >= 0.89
            low, high = (low, middle) if covers else (middle + 1, high)
        # A smaller fit to fewer rows has wider intervals of its own.
        return noise * _VARIANCES[low] + (max(noise - final_noise, 0) / 2 if low else 0)


def with_backtest(
    fitted: FittedNetwork, dataset: Dataset, refit: Callable[[Dataset], FittedNetwork]
) -> FittedNetwork:
    """The model, with intervals after its last date that would have covered in the periods before that date."""
    dates, beyond = np.flatnonzero(fitted.encoder.is_date), fitted.extrapolation
    if beyond is None or not len(dates := dates[np.isfinite(beyond.edges[dates])]):
        return fitted
    column = int(
        dates[beyond.edges[dates].argmax()]
    )  # of several, that of the event and not, say, of a birth
    days, last, span = dataset.features.numbers[:, column], beyond.edges[column], beyond.spans[column]
    # Whole years, if there is room, so that a period holds every season; and enough dates to learn from.
    horizon = _YEAR * max(round(span / 20 / _YEAR), 1) if span > 3.5 * _YEAR else span / 8
    horizon, trials = max(horizon, _FEWEST_LATER * span / dataset.rows), []
    for origin in last - horizon * np.arange(1, _ORIGINS + 1):
        earlier, later = (
            np.flatnonzero(days <= origin),
            np.flatnonzero((days > origin) & (days <= origin + horizon)),
        )
        if len(earlier) >= _FEWEST_EARLIER and len(later) and np.ptp(days[earlier]) >= horizon:
            past = dataclasses.replace(dataset.take(evenly(earlier, _MOST_EARLIER)), more=None)
            if past.groups is None or past.groups.max() + 1 >= FEWEST_GROUPS:
                trials.append(
                    _Trial(
                        _Forecaster.of(refit(past), past, column, horizon),
                        dataset.take(evenly(later, _MOST_LATER)),
                    )
                )
    if not trials:
        return fitted
    with compiling(not has_own_constants(fitted.family)):
        wide = min(9 * beyond.noise, 0.5)
        share = min(_TREND_SHARES, key=lambda own: sum(trial.distances(own, wide).mean() for trial in trials))
        needed = [trial.needed_variance(share, beyond.noise) for trial in trials]
        variance = _MARGIN * float(np.mean(needed)) + _LEAST * beyond.noise
        coverage = [
            float(np.mean([trial.coverage(share, own) for trial in trials])) for own in (0.0, variance)
        ]
    date = fitted.schema.numeric[column]
    summary = {
        "column": date.name,
        "from": date.show(trials[-1].later.features.numbers[:, column].min()),
        "to": date.show(last),
        "rows": sum(trial.later.rows for trial in trials),
        "coverage_90_unwidened": coverage[0],
        "coverage_90": coverage[1],
    }
    final = _Forecaster.of(fitted, dataset, column, horizon).model(share, variance)
    return dataclasses.replace(final, held_out=fitted.held_out | {"backtest": summary})
