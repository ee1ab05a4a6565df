"""The ways in which a family can differ from the usual one."""

from typing import Literal

Quirk = Literal[
    "circular",  # the target is an angle
    "unordered",  # the target is a class, with no CDF or quantiles
    "edges",  # the density can be positive at an open end of the support
    "moving bounds",  # the parameters decide which targets are possible
    "kink",  # the loss has no second derivative somewhere
    "slow tails",  # each value of the CDF is a long sum
    "needs double",  # single precision is never enough for the loss
    "tails need double",  # the same, for `log_tails`
    "too wide to trace",  # a kernel would take too long to compile, so the loss runs on tensors
    "user code",  # its options do not describe it, so a model file cannot
]
"""Each is worded so that it holds for a combinator if it holds for any family inside it."""


def quirks_of(*names: Quirk) -> frozenset[Quirk]:
    return frozenset(names)
