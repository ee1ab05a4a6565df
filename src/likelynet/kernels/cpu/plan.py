"""What one CPU kernel is made from, and the record through which it is called."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from likelynet.kernels.formula import Program
from likelynet.numerics.graph import ANY_WIDTH

CELL_LANES = 16

Weights = Literal["none", "optional", "summed"]
"""Whether a kernel looks for weights and a mask, and whether it can also add them up."""


class Job(IntEnum):
    """The 64-bit slots of a kernel's only argument. An array that is absent has address 0.

    Without raw outputs, a kernel only adds up the weights.
    """

    RAW = 0
    TARGET = 1
    WEIGHT = 2
    MASK = 3
    LOSS = 4
    GRADIENT = 5
    CLASS_WEIGHT = 6
    WIDTH = 7
    PLANE = 8  # how far apart one row's cells are
    DIVISOR = 9  # of the gradient, as a double
    ROWS = 10
    CHUNK_ROWS = 11
    NEXT_CHUNK = 12
    SUMS = 13  # from here on, a double for each chunk


@dataclass(frozen=True)
class Plan:
    fast: Program | None
    exact: Program
    raw_width: int
    target_width: int
    raw_is_double: bool
    data_is_double: bool  # target and weight
    target_is_long: bool  # in place of double, as class indices and counts usually come
    weights: Weights
    planar: bool  # whether each raw output has a plane of its own, as in a channel-first map
    vector_floats: int  # how many single-precision numbers the processor's vectors hold

    @property
    def wide(self) -> bool:
        """Whether a vector holds several cells of a row."""
        return self.raw_width == ANY_WIDTH and not self.planar

    @property
    def fast_rows(self) -> int:
        """Rows in one block. Several vectors' chains of dependent instructions fill each other's waits."""
        if self.wide:
            return 4
        return self.vector_floats * (4 if self.raw_width <= 4 else 2)

    @property
    def exact_rows(self) -> int:
        return 1 if self.wide else self.vector_floats
