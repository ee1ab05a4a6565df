"""A table as numbers, which is all that a model sees of it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from likelynet.data.observations import Observations
from likelynet.data.schema import Schema

RowIndex = np.ndarray | slice


@dataclass(frozen=True)
class Features:
    """What a prediction needs. The columns are those of `Schema.numeric` and `Schema.labelled`."""

    numbers: np.ndarray  # float64, with NaN for a missing cell
    codes: np.ndarray
    exposure: np.ndarray | None
    describe_row: Callable[[int], str]
    unseen: dict[str, str] = field(default_factory=dict)  # a label that the model does not know, by column
    without_zone: tuple[str, ...] = ()  # columns that had a time zone in training

    @property
    def rows(self) -> int:
        return len(self.numbers)

    def take(self, rows: RowIndex) -> Features:
        return dataclasses.replace(
            self,
            numbers=self.numbers[rows],
            codes=self.codes[rows],
            exposure=None if self.exposure is None else self.exposure[rows],
            describe_row=lambda row: self.describe_row(np.arange(self.rows)[rows][row]),
        )


@dataclass(frozen=True)
class Dataset:
    """The rows that count: each has a target and a weight above 0."""

    schema: Schema
    features: Features
    target: np.ndarray  # (rows, columns) of float64, in the form that `schema.target` states
    observed: Observations  # the same rows as they were given, with their weights and groups
    more: Iterator[Dataset] | None = (
        None  # if these rows are a sample: this process's others, to be read once
    )
    recurrence: float = 0.0  # the share of new rows that may be expected to be copies of these

    @property
    def rows(self) -> int:
        return len(self.target)

    @property
    def weight(self) -> np.ndarray:
        return self.observed.weight

    @property
    def groups(self) -> np.ndarray | None:
        return self.observed.groups

    def followed_by(self, pieces: Iterator[Dataset]) -> Dataset:
        return dataclasses.replace(self, more=itertools.chain(self.more or (), pieces))

    def take(self, rows: np.ndarray) -> Dataset:
        return Dataset(
            self.schema,
            self.features.take(rows),
            self.target[rows],
            self.observed.take(rows),
            self.more,
            self.recurrence,
        )
