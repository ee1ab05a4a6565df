"""Beyond a feature's training range, a clear trend goes on and the intervals widen.

A network's own behaviour there is an accident of training. So it is only ever asked about the edge of the range,
and the rest is added to its answer.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from likelynet.data.dataset import Dataset
from likelynet.families import Family
from likelynet.numerics.samples import evenly
from likelynet.tabular.adjustments.balance import Predicted, means
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.rows import Rows
from likelynet.tabular.inputs.encoder import Encoder

# Distances are in widths of the training range.
_STRAIGHT = 1.25  # a trend is followed this far, and then fades, as a value further out is often a mistake
_FADE = 0.5
_FARTHEST = 1e4
_GRID, _PROBE_ROWS = 7, 32
_TREND_DOUBT = 0.3  # the standard error of a trend beyond the data, as a share of it
_PLAIN_DOUBT = 0.7  # what any feature adds, in deviations of the noise, at a distance of about two
_MOST_DOUBT = 0.9  # on a log or logit scale, where more would inflate the mean
_DEEPEST_FALL = -5.0
_FEW_ROWS = 100
_ROWS_TO_TRUST = 4.0  # each so many held-out rows cut the chance that an effect is luck by a factor of e
_MOST_HORIZONS = 8.0


@dataclass(frozen=True)
class Extrapolation:
    """Arrays of `edges` length have an entry for the top of each numeric column's range, then for its bottom."""

    lowest: np.ndarray  # of each channel
    highest: np.ndarray
    edges: np.ndarray
    spans: np.ndarray
    trends: np.ndarray  # in the first raw output, for each width of the range
    trend_doubts: np.ndarray
    noise: float  # the usual variance of a row, on the scale of the first raw output
    few_rows: float  # the variance that every row gets, for what a small table leaves unknown
    # From a backtest, for the top of a date's range: a step in the first raw output, and the variance at `horizon`.
    levels: np.ndarray
    forecast: np.ndarray
    horizon: float = 1.0
    widens: np.ndarray | None = None  # 1 for the edges beyond which intervals widen; by default, all

    def keeping_to(self, directions: np.ndarray, objective: Objective) -> Extrapolation:
        """For a mean that must be monotone in the columns that have a direction."""
        signs, family, raw = np.append(directions, -directions), objective.standard, objective.start.double()
        raw = raw.expand(1, 2, -1)
        before, after = (
            family.distribution(own, members=True).mean
            for own in (raw, family.widened(raw, torch.ones(1, 1)))
        )
        # Where widening moves the mean, it would raise it below a column's range as well as above.
        widens = (signs == 0) | bool(torch.equal(before, after))
        trends = np.where(self.trends * signs * (family.mean_directions[0] or 0) < 0, 0, self.trends)
        return dataclasses.replace(self, trends=trends, widens=widens.astype(float))

    def inside(self, channels: Tensor) -> Tensor:
        return channels.clamp(torch.tensor(self.lowest), torch.tensor(self.highest))

    def distances(self, numbers: Tensor) -> Tensor:
        beyond = (torch.cat([numbers, -numbers], 1) - torch.tensor(self.edges)) / torch.tensor(self.spans)
        return beyond.nan_to_num(0.0).clamp(0.0, _FARTHEST)

    def __call__(self, family: Family, raw: Tensor, distances: Tensor) -> Tensor:
        """For (rows, members, outputs) of the standardised family. Export traces this."""

        def total(terms: Tensor, weights: np.ndarray) -> Tensor:
            return (terms * torch.tensor(weights)).sum(1, keepdim=True)

        straight = distances.clamp(max=_STRAIGHT)
        shift = total(straight + _FADE * ((distances - straight) / _FADE).log1p(), self.trends)
        ahead = distances.sign() * (0.5 + 0.5 * (distances / self.horizon).clamp(max=_MOST_HORIZONS))
        doubted = distances if self.widens is None else distances * torch.tensor(self.widens)
        plain = doubted.log1p().square().sum(1, keepdim=True) * (_PLAIN_DOUBT**2 * self.noise)
        doubt = (
            total(doubted.square(), self.trend_doubts**2)
            + total(ahead, self.forecast)
            + plain
            + self.few_rows
        )
        if not is_additive(family):  # a rising mean goes on in a straight line, not exponentially
            shift = shift.clamp(min=0.0).log1p() + shift.clamp(_DEEPEST_FALL, 0.0)
            doubt = doubt / (1 + doubt / _MOST_DOUBT**2)
        moved = raw.double() + (shift + total(distances.sign(), self.levels)).unsqueeze(1) * centre_outputs(
            family
        )
        return family.widened(moved, doubt).float()


def is_additive(family: Family) -> bool:
    return family.outputs[0].unit == "location"


def centre_outputs(family: Family) -> Tensor:
    """1 for the outputs that move the whole distribution: the first, and its twins in a mixture."""
    return torch.tensor([float(own == family.outputs[0]) for own in family.outputs], dtype=torch.float64)


def can_extrapolate(family: Family) -> bool:
    """It takes one number for each row, whose distribution the first output moves."""
    is_number = (
        not family.cellwise
        and not family.support.event_shape(family.n_outputs)
        and not family.support.allows_missing
    )
    return (
        is_number
        and not family.has("user code")
        and not family.has("circular")
        and family.outputs[0].activation != "softplus"
    )


def fit_extrapolation(
    dataset: Dataset,
    encoder: Encoder,
    objective: Objective,
    rows: Rows,
    predict: Callable[[Tensor], Tensor],
    columns: list[int],
    held_out: int,
) -> Extrapolation:
    """`predict` gives raw outputs for channels. Only the numeric `columns` are examined for a trend.

    `held_out` is the number of independent rows that judged the fit.
    """
    numbers, count = dataset.features.numbers, len(encoder.centre)
    lowest, highest = np.full((2, encoder.n_channels), [[-np.inf], [np.inf]], np.float32)
    lowest[:count], highest[:count] = (own.numpy() for own in rows.channels[:, :count].aminmax(dim=0))
    low, high = np.fmin.reduce(numbers, 0), np.fmax.reduce(numbers, 0)
    is_open = (high > low) & np.array([own.kind != "time" for own in dataset.schema.numeric], bool)
    edges, spans = (
        np.where(np.tile(is_open, 2), np.append(high, -low), np.inf),
        np.tile(np.where(is_open, high - low, 1), 2),
    )
    some = rows.at_most(1000)
    gradient = objective.losses_at(
        predict(some.channels).transpose(0, 1), objective.target(some.target), some.exposure
    )[1]
    information = (
        (gradient.double().nan_to_num(0, 0, 0) @ centre_outputs(objective.standard)).square().mean().item()
    )
    noise, trends, doubts = min(1 / max(information, 1e-9), 4.0), np.zeros(len(edges)), np.zeros(len(edges))
    for column in columns:
        median = (
            np.median(present)
            if len(present := evenly(numbers[~np.isnan(numbers[:, column]), column], 2000))
            else 0
        )
        for at, edge in ((column, high[column]), (column + len(low), low[column])) if is_open[column] else ():
            start = median if abs(edge - median) > 0.2 * spans[at] else (low[column] + high[column]) / 2
            curve = _mean_along(encoder, objective, some, predict, column, np.linspace(start, edge, _GRID))
            trends[at], doubts[at] = np.array(_trend_of(curve)) * spans[at] / abs(edge - start)
    groups = len(rows.group.unique())
    return Extrapolation(
        lowest,
        highest,
        edges,
        spans,
        trends,
        doubts,
        noise,
        _for_few_rows(objective, some, predict, groups, held_out),
        0 * trends,
        0 * trends,
    )


def _mean_along(
    encoder: Encoder,
    objective: Objective,
    rows: Rows,
    predict: Callable[[Tensor], Tensor],
    column: int,
    grid: np.ndarray,
) -> np.ndarray:
    """The average mean with a column set to each value, in steps of the first raw output at the last value."""
    rows = rows.take(torch.from_numpy(evenly(np.arange(rows.size), _PROBE_ROWS)).repeat(len(grid)))
    channel, values = encoder.channel_values(column, grid)
    rows.channels[:, channel] = values.repeat_interleave(rows.size // len(grid))
    raw, rows = predict(rows.channels).double(), rows._replace(exposure=torch.ones(rows.size))
    curve = means(objective, Predicted(raw, rows)).reshape(len(grid), -1).mean(1)
    last = slice(-(rows.size // len(grid)), None)
    moved = means(
        objective, Predicted(raw[last] + 0.01 * centre_outputs(objective.standard), rows.take(last))
    )
    with np.errstate(all="ignore"):
        return np.nan_to_num(curve / ((moved.mean() - curve[-1]) / 0.01), posinf=0, neginf=0)


def _trend_of(curve: np.ndarray) -> tuple[float, float]:
    """The rise over the curve's length, as far as it is steady and lasts to the end; and its standard error."""
    steps = np.linspace(0, 1, len(curve))
    overall, intercept = np.polyfit(steps, curve, 1)
    wiggle = np.std(curve - overall * steps - intercept)
    steadiness = np.clip((1 - wiggle**2 / (curve.var() + 1e-300) - 0.6) / 0.3, 0, 1)
    # Few rows lie near an edge, so a network flattens there, and half the slope still counts as all of it.
    outer = 2 * (curve[-1] - curve[-3]) / (steps[-1] - steps[-3])
    trend = steadiness * np.sign(overall) * np.clip(outer * np.sign(overall), 0, abs(overall))
    return trend, math.hypot(_TREND_DOUBT * overall, 0.5 * (overall - trend), 2 * wiggle)


def _for_few_rows(
    objective: Objective, rows: Rows, predict: Callable[[Tensor], Tensor], count: int, held_out: int
) -> float:
    """The variance that would make a normal 90% interval as wide as Student's, from `count` independent rows.

    An effect that only a handful of held-out rows bore out may be luck, so a share of it counts as noise too.
    """
    if count >= _FEW_ROWS:
        return 0.0
    family, raw = objective.standard, predict(rows.channels).double()
    here, moved = (
        family.distribution(own, members=True) for own in (raw, raw + 0.01 * centre_outputs(family))
    )
    variance = (
        (here.variance / ((moved.mean - here.mean) / 0.01).square()).nan_to_num(0, 0, 0).median().clamp(max=4)
    )
    widening = (count + 1) / (count - 1) * (special.stdtrit(count - 1, 0.95) / special.ndtri(0.95)) ** 2 - 1
    explained = raw[..., 0].mean(1).var().nan_to_num(0, 0, 0).clamp(max=4).item()
    return variance.item() * widening + explained * math.exp(-held_out / _ROWS_TO_TRUST)
