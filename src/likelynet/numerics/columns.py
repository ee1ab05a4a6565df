"""How a formula sees a row of raw outputs or of the target."""

from collections.abc import Iterator
from typing import Any

import torch

from likelynet.numerics.graph import ANY_WIDTH, ROW, Graph

Value = Any
"""A tensor, a graph node or a plain number. Formulas use only what all three have in common."""


class Columns:
    """A row's values: by position (`loc, scale = raw`) or, where the width varies, all at once (`cells`)."""

    width: int
    class_weights: Columns
    """Of the raw outputs, where a call gives them: one weight for each cell, the same on every row."""

    def __getitem__(self, position: int) -> Value:
        raise NotImplementedError

    @property
    def cells(self) -> Value:
        raise NotImplementedError

    @property
    def positions(self) -> Value:
        """0, 1, 2, ... for the cells."""
        raise NotImplementedError

    @property
    def count(self) -> Value:
        return float(self.width)

    def cell_at(self, position: Value) -> Value:
        """The cell that a row names, or any cell if `position` is not a whole number within the row."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Value]:
        return iter([self[position] for position in range(self.width)])

    def part(self, start: int, width: int) -> Columns:
        raise NotImplementedError


class Listed(Columns):
    """Values that a formula computed and passes on to another."""

    def __init__(self, *values: Value) -> None:
        self.values = values
        self.width = len(values)

    def __getitem__(self, position: int) -> Value:
        return self.values[position]

    @property
    def cells(self) -> Value:
        (value,) = self.values
        return value


class TensorColumns(Columns):
    """The last axis of a tensor. Single columns keep that axis, so they broadcast against cells."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.width = tensor.shape[-1]

    def __getitem__(self, position: int) -> Value:
        return self.tensor[..., position : position + 1]

    @property
    def cells(self) -> Value:
        return self.tensor

    @property
    def positions(self) -> Value:
        return torch.arange(self.width, dtype=self.tensor.dtype, device=self.tensor.device)

    def cell_at(self, position: Value) -> Value:
        return self.tensor.expand(*position.shape[:-1], -1).gather(-1, position.long())

    def part(self, start: int, width: int) -> Columns:
        return TensorColumns(self.tensor[..., start : start + width])


class TracedColumns(Columns):
    """One of a kernel's input arrays."""

    def __init__(self, graph: Graph, array: str, width: int, start: int = 0) -> None:
        self.graph, self.array, self.width, self.start = graph, array, width, start

    def __getitem__(self, position: int) -> Value:
        return self._load(position, ROW)

    @property
    def cells(self) -> Value:
        return self[0] if self.width == 1 else self._load(0, self.width)

    @property
    def positions(self) -> Value:
        return self.graph.add("position", width=self.width)

    @property
    def count(self) -> Value:
        return self.graph.add("count") if self.width == ANY_WIDTH else float(self.width)

    def cell_at(self, position: Value) -> Value:
        add, zero = self.graph.add, self.graph.lift(0.0)
        if self.width == ANY_WIDTH:
            safe = add("where", (position >= 0) & (position < self.count), position, zero)
            return add("cell_at", safe, detail=self.array)
        return add("sum", add("where", self.positions == position, self.cells, zero), width=ROW)

    def part(self, start: int, width: int) -> Columns:
        return TracedColumns(self.graph, self.array, width, self.start + start)

    def _load(self, position: int, width: int) -> Value:
        return self.graph.add("load", detail=(self.array, self.start + position), width=width)
