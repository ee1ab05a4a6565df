"""Turn features into one single-precision number per channel, whatever their units."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Dataset, Features
from likelynet.data.schema import Schema
from likelynet.numerics.samples import evenly, weighted_quantiles
from likelynet.tabular.fitting.rows import Rows
from likelynet.tabular.inputs.categories import (
    FOLDS,
    Levels,
    Scores,
    needs_summaries,
    ranked_levels,
    summaries,
)
from likelynet.tabular.inputs.contrasts import Contrasts, fit_contrasts
from likelynet.tabular.inputs.pairs import Pairs, fit_pairs

QUANTILE_ROWS, _CONTRAST_ROWS = 50_000, 10_000
_LINEAR_RANGE = 3.0  # robust deviations; past them a value grows only as its logarithm
_MOST_INDICATORS = 256  # over all columns, beyond a few for each
_CACHE_CELLS = 2**17
_DATE_PARTS = 4
# In mid-December. At 1 January, leap years would put a monthly table's Januaries at both ends of the year.
_NEW_YEAR = -15.0


@dataclass(frozen=True)
class Encoder:
    """The channels are: numbers and dates' parts; flags for missing ones; levels; summaries; pairs; contrasts."""

    is_date: np.ndarray  # for each of the schema's numeric columns
    centre: np.ndarray
    spread: np.ndarray
    flagged: np.ndarray  # the numbers and parts that were missing in some training row
    levels: list[Levels]
    new_year: float = 0.0  # the day, counting from 1 January, on which the part of the year starts again
    pairs: Pairs | None = None
    contrasts: Contrasts | None = None

    @property
    def level_channels(self) -> range:
        start = len(self.centre) + len(self.flagged)
        return range(start, start + len(self.levels))

    @property
    def contrast_channels(self) -> range:
        return range(
            self.n_channels - (0 if self.contrasts is None else len(self.contrasts.owners)), self.n_channels
        )

    @property
    def n_channels(self) -> int:
        return len(self.owners)

    def suits(self, schema: Schema) -> bool:
        parts = with_date_parts(torch.zeros(1, len(schema.numeric)), self.is_date, 0).shape[1:]
        return (
            self.is_date.tolist() == [column.kind == "date" for column in schema.numeric]
            and self.centre.shape == self.spread.shape == parts
            and bool(np.all(self.spread > 0) and np.isin(self.flagged, np.arange(len(self.centre))).all())
            and [len(own.of_code) for own in self.levels] == [own.missing_code + 1 for own in schema.labelled]
            and all(0 <= own.of_code.min() <= own.of_code.max() < len(own.summaries) for own in self.levels)
        )

    @functools.cached_property
    def _tensors(self) -> list[Tensor]:
        """Last, a row for each code of every column: its level and summaries. `_starts` finds a column's rows."""
        width = max((own.summaries.shape[1] for own in self.levels), default=0)
        tables, starts, picks = (
            [np.zeros((0, 1 + width))],
            [0],
            [k * (1 + width) for k in range(len(self.levels))],
        )
        for k, own in enumerate(self.levels):
            table = np.column_stack([own.of_code, own.summaries[own.of_code]])
            tables.append(np.pad(table, ((0, 0), (0, 1 + width - table.shape[1]))))
            starts.append(starts[-1] + len(table))
            picks += range(k * (1 + width) + 1, k * (1 + width) + table.shape[1])
        arrays = (
            self.centre,
            self.spread,
            self.flagged,
            starts[:-1],
            picks,
            np.vstack(tables).astype(np.float32),
        )
        return [torch.tensor(np.array(array)) for array in arrays]

    def __call__(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(rows, channels). Export traces this."""
        centre, spread, flagged, starts, picks, table = self._tensors
        parts = []
        if len(centre):
            numbers = with_date_parts(numbers, self.is_date, self.new_year)
            standardised = ((numbers - centre) / spread).float()
            z = standardised.nan_to_num(0.0)
            inner = z.clamp(-_LINEAR_RANGE, _LINEAR_RANGE)
            parts.append(inner.addcmul(z.sign(), (z - inner).abs().log1p()))
        if len(flagged):
            parts.append(numbers.index_select(1, flagged).isnan().float())
        if self.levels:
            parts.append(
                torch.nn.functional.embedding(codes + starts, table).flatten(1).index_select(1, picks)
            )
        if self.pairs is not None:
            parts.append(self.pairs(parts[-1][:, : len(self.levels)]))
        if self.contrasts is not None:
            parts.append(self.contrasts(standardised))
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0] if parts else numbers.float()

    def channels(self, features: Features) -> Tensor:
        return in_pieces(self, features, (self.n_channels,))

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The column that each channel comes from, counting the numeric ones and then the labelled ones."""
        parts = np.append(np.flatnonzero(~self.is_date), np.flatnonzero(self.is_date).repeat(_DATE_PARTS))
        labelled = len(self.is_date) + np.arange(len(self.levels))
        summarised = (
            labelled.repeat([own.summaries.shape[1] for own in self.levels]) if self.levels else labelled
        )
        paired = labelled[:0] if self.pairs is None else labelled[self.pairs.columns[0]]
        contrasted = parts[:0] if self.contrasts is None else parts[self.contrasts.owners]
        return np.concatenate([parts, parts[self.flagged], labelled, summarised, paired, contrasted])

    def dependents(self, columns: list[int]) -> np.ndarray:
        """(columns, channels): whether a channel is unknown when that column is. They count as in `owners`."""
        found, stop = np.equal.outer(columns, self.owners), self.contrast_channels.start
        if self.contrasts is not None:
            found[np.isin(columns, self.owners[self.contrasts.channels]), stop:] = True
        if self.pairs is not None:
            second = len(self.is_date) + self.pairs.columns[1]
            found[:, stop - len(second) : stop] |= np.equal.outer(columns, second)
        return found

    @property
    def season_channels(self) -> list[int]:
        """Each date's part of the year."""
        return [int((~self.is_date).sum()) + _DATE_PARTS * k + 1 for k in range(self.is_date.sum())]

    def channel_values(self, column: int, values: np.ndarray) -> tuple[int, Tensor]:
        """A numeric column's first channel, which for a date is its days, and what these values become there."""
        channel, numbers = int(np.argmax(self.owners == column)), torch.tensor(values)
        codes = torch.zeros(len(values), len(self.levels), dtype=torch.int64)
        return channel, self(numbers.unsqueeze(1).expand(-1, len(self.is_date)), codes)[:, channel]


def in_pieces(
    function: Callable[[Tensor, Tensor], Tensor], features: Features, shape: tuple[int, ...]
) -> Tensor:
    """A function of numbers and codes, which gives `shape` for each row, on as many rows as stay in the cache."""
    step = 64 * max(1, _CACHE_CELLS // 64 // max(features.numbers.shape[1] + features.codes.shape[1], 8))
    result = torch.empty(features.rows, *shape)
    for start in range(0, features.rows, step):
        rows = slice(start, start + step)
        inputs = (
            torch.from_numpy(np.array(own[rows], order="C")) for own in (features.numbers, features.codes)
        )
        result[rows] = function(*inputs)
    return result


def with_date_parts(numbers: Tensor, is_date: np.ndarray, new_year: float) -> Tensor:
    """The other numbers, and then each date as days, part of the year, day of the week and part of the day."""
    if not is_date.any():
        return numbers
    days = numbers.index_select(1, torch.from_numpy(np.flatnonzero(is_date)))
    parts = [days, (days - new_year) % 365.2425, (days + 3 - days % 1) % 7, (days % 1 * 86_400).round()]
    dates = torch.stack(parts, 2).flatten(1)
    if is_date.all():
        return dates
    return torch.cat([numbers.index_select(1, torch.from_numpy(np.flatnonzero(~is_date))), dates], 1)


def fit_encoder(
    dataset: Dataset, rows: Rows, pulls: Callable[[], np.ndarray], seed: int, monotone: np.ndarray
) -> tuple[Encoder, Tensor]:
    """The encoder, and the training rows' channels.

    `pulls` gives the values of `Scores`. A numeric column with a `monotone` direction is in no contrast.
    """
    schema, features = dataset.schema, dataset.features
    weight, groups = rows.weight.double().numpy(), rows.group.numpy()
    is_date = np.array([column.kind == "date" for column in schema.numeric], bool)
    numbers = with_date_parts(torch.from_numpy(features.numbers), is_date, _NEW_YEAR).numpy()
    sample = evenly(np.arange(dataset.rows), QUANTILE_ROWS)
    scales = [_centre_and_spread(column[sample], weight[sample], column) for column in numbers.T]
    count = len(schema.labelled)
    most = max(8, _MOST_INDICATORS // max(count, 1), 24 * (count <= 64))
    fold = np.random.default_rng(seed).integers(FOLDS, size=groups.max() + 1)[groups]
    scores, levels, out_of_fold = functools.cache(lambda: Scores(pulls(), weight, fold)), [], []
    for column, codes in zip(schema.labelled, features.codes.T, strict=True):
        if needs_summaries(own := ranked_levels(column, codes, weight, most)):
            tables = summaries(own.of_code[codes], len(own.summaries), scores())
            own = own._replace(summaries=tables[-1].copy())
            out_of_fold.append(tables[fold, own.of_code[codes]])
        levels.append(own)
    centre, spread = np.array(scales).reshape(-1, 2).T.copy()
    encoder = Encoder(is_date, centre, spread, np.flatnonzero(np.isnan(numbers).any(0)), levels, _NEW_YEAR)
    if out_of_fold and count > 1:
        ranks = np.column_stack(
            [own.of_code[codes] for own, codes in zip(levels, features.codes.T, strict=True)]
        )
        if paired := fit_pairs(levels, ranks, scores()):
            # Indicators would cover few of such a column's labels, and let the network memorise their pairs.
            levels = [
                own._replace(indicators=0)
                if k in paired[0].columns and len(own.summaries) > 2 * most
                else own
                for k, own in enumerate(levels)
            ]
            encoder = dataclasses.replace(encoder, levels=levels, pairs=paired[0])
            out_of_fold.append(paired[1])
    some = evenly(sample, _CONTRAST_ROWS)
    standardised = ((torch.from_numpy(numbers[some] - centre) / torch.from_numpy(spread)).float()).numpy()
    contrasts = fit_contrasts(standardised, weight[some], np.flatnonzero(monotone[~is_date] == 0))
    encoder = dataclasses.replace(encoder, contrasts=contrasts)
    channels = encoder.channels(features)
    if out_of_fold:
        own_folds = torch.from_numpy(np.column_stack(out_of_fold))
        channels.narrow(1, encoder.level_channels.stop, own_folds.shape[1]).copy_(own_folds)
    return encoder, channels


def _centre_and_spread(sample: np.ndarray, weight: np.ndarray, whole: np.ndarray) -> tuple[float, float]:
    present = ~np.isnan(sample)
    if not present.any():
        return 0.0, 1.0
    values, weight = sample[present], weight[present]
    low, middle, high = weighted_quantiles(values, [0.16, 0.5, 0.84], weight)
    if high > low:
        return middle, high / 2 - low / 2
    distances = np.abs(whole - middle)
    return middle, float(np.median(distances[distances > 0])) if (distances > 0).any() else 1.0
