"""How a distribution reads the values that it is asked about: as draws, or as targets with columns."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from likelynet.kernels import can_inspect

if TYPE_CHECKING:
    from likelynet.families.core.predictive import Predictive


def read(distribution: Predictive, value: Tensor, as_target: bool | None) -> tuple[Tensor, bool]:
    """The value, and whether its last axis holds several columns of a target of one number."""
    rows, support = distribution.batch_shape, distribution.family.support
    extra = value.ndim - len(rows)
    if extra <= 0 or as_target is False or distribution.event_shape:
        return value, False
    width = support.widths(distribution.raw.shape[-1])[-1]
    is_target = value.shape == (*rows, width)
    if as_target is None:
        are_probabilities = support.has_classes and value.is_floating_point()
        if value.shape[extra:] == rows and not (are_probabilities and is_target and rows):
            return value, False  # the shape of a sample
        if support.has_classes and not (are_probabilities or is_target):
            width = 1
    if value.shape == (*rows, 1):
        if as_target is None and _lists_the_outcomes(distribution, value):
            raise ValueError(
                f"value has shape {tuple(value.shape)}, which could be one target for each row, or every outcome "
                "for all rows; pass as_target=True for the first, or as_target=False for the second"
            )
        return value.squeeze(-1), False  # a column of n targets is n values, and not an n × n table
    return value, value.shape[-1] == width > 1


def _lists_the_outcomes(distribution: Predictive, value: Tensor) -> bool:
    """Whether it is what `enumerate_support(expand=False)` gives, where there are as many rows as outcomes."""
    if value.numel() != len(value) or not can_inspect(value):
        return False
    counts_up = torch.equal(value.flatten().long(), torch.arange(len(value), device=value.device))
    outcomes = distribution.joint_law.outcomes() if counts_up else None
    return outcomes is not None and len(outcomes) == len(value)


def as_rows(distribution: Predictive, value: Tensor, as_target: bool | None) -> Tensor:
    """The value as the loss takes it: (..., columns)."""
    support, trials = distribution.family.support, distribution.trials
    value, has_columns = read(distribution, value, as_target)
    if distribution.event_shape and value.shape[-1:] != distribution.event_shape:
        raise ValueError(
            f"value has shape {tuple(value.shape)}, but {distribution.family.name} takes {support}"
        )
    if has_columns or distribution.event_shape:
        return value
    if support.has_trials:
        trials = value.new_ones(()) if trials is None else trials[..., 0] if distribution.members else trials
        return torch.stack(torch.broadcast_tensors(in_double(value), in_double(trials)), -1).to(value.device)
    return torch.stack([value, value], -1) if support.is_censored else value.unsqueeze(-1)


def in_double(values: Tensor) -> Tensor:
    return (values.cpu() if values.is_mps else values).double()


def at_least_single(values: Tensor) -> Tensor:
    return values if values.dtype is torch.float64 else values.float()
