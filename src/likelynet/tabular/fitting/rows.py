"""Encoded rows, and how they are dealt into blocks and batches."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Dataset
from likelynet.numerics.samples import evenly

NEVER_HELD_OUT = -1


class Rows(NamedTuple):
    """Tensors with one entry for each row."""

    channels: Tensor
    target: Tensor  # (rows, columns), in double precision and the user's units
    weight: Tensor
    exposure: Tensor
    group: Tensor  # rows with one number are held out together
    block: Tensor

    def take(self, index: Tensor | slice) -> Rows:
        if isinstance(index, slice) or index.ndim > 1:
            return Rows(*(part[index] for part in self))
        return Rows(*(part.index_select(0, index) for part in self))

    def of_target(self, column: int) -> Rows:
        """With just that column of the target, where it is not missing."""
        target = self.target[:, column : column + 1]
        rows = self._replace(target=target)
        return rows.take((~target.isnan()).nonzero()[:, 0]) if target.isnan().any() else rows

    def at_most(self, count: int) -> Rows:
        """So many rows, evenly spaced."""
        return self.take(torch.from_numpy(evenly(np.arange(self.size), count)))

    def repeated(self, fewest: int) -> Rows:
        """As many times over as fit in that many rows, and at least once."""
        return (
            self if 2 * self.size > fewest else self.take(torch.arange(self.size).repeat(fewest // self.size))
        )

    def to(self, device: torch.device) -> Rows:
        return Rows(*(part.to(device) for part in self))

    @property
    def size(self) -> int:
        return len(self.weight)


class RowSupply(Protocol):
    """Where training rows come from."""

    def shuffled(self, seed: int, device: torch.device) -> Iterator[Rows]:
        """Without end, pieces that are each a random sample of all the rows, in random order."""


class InMemory:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def shuffled(self, seed: int, device: torch.device) -> Iterator[Rows]:
        rows, generator = self.rows.to(device), torch.Generator(device).manual_seed(seed)
        passes = max(1, 2**14 // rows.size)
        while True:
            order = torch.cat(
                [torch.randperm(rows.size, generator=generator, device=device) for _ in range(passes)]
            )
            yield from map(rows.take, order.tensor_split(len(order) // 2**17 + 1))


def rows_of(dataset: Dataset, channels: Tensor, weight_unit: float) -> Rows:
    """`weight_unit` is the training rows' mean weight."""
    exposure, count = dataset.features.exposure, dataset.rows
    return Rows(
        channels,
        torch.from_numpy(dataset.target),
        torch.tensor(dataset.weight / weight_unit, dtype=torch.float32),
        torch.ones(count) if exposure is None else torch.tensor(exposure, dtype=torch.float32),
        torch.tensor(np.arange(count) if dataset.groups is None else dataset.groups, dtype=torch.int32),
        torch.full((count,), NEVER_HELD_OUT, dtype=torch.int32),
    )


def deal(target: Tensor, groups: np.ndarray, blocks: int, seed: int) -> Tensor:
    """Each row's block. A group stays together, and each block gets its share of every range of targets."""
    rng = np.random.default_rng(seed)
    level = np.bincount(groups, target[:, 0].numpy()) / np.bincount(groups)
    shuffled = rng.permutation(len(level))
    order = shuffled[np.argsort(level[shuffled], kind="stable")]
    turns = rng.permuted(np.tile(np.arange(blocks), (len(order) // blocks, 1)), axis=1)
    block = np.empty(len(order), np.int64)
    block[order] = np.concatenate([turns.ravel(), rng.permutation(len(order) % blocks)])
    return torch.from_numpy(block[groups])
