"""Which axis of a user's tensors holds a row's raw outputs."""

from typing import Any

from torch import Tensor

from likelynet.families import Family
from likelynet.families.core.validation import as_tensor


def outputs_last(dim: int, raw: Tensor, *data: Any) -> list[Any]:
    """Views of `raw`, and of any data with as many axes, in which the axis `dim` comes last."""
    if not isinstance(dim, int) or not -raw.ndim <= dim < raw.ndim:
        raise ValueError(f"dim={dim!r} is not an axis of raw outputs of shape {tuple(raw.shape)}")
    tensors = [own if own is None else as_tensor("data", own) for own in (raw, *data)]
    return [own.movedim(dim, -1) if own is not None and own.ndim == raw.ndim else own for own in tensors]


def refuse_doubt(family: Family, raw: Tensor, target: Tensor, weight: Any) -> None:
    """For a family of any width, shapes that PyTorch's own losses would read another way need `dim`."""
    shape = tuple(raw.shape)
    if len(shape) > 2 and shape[-1] > 1:
        if target.ndim < raw.ndim:
            in_doubt = target.shape == shape[:-1] == (shape[0], *shape[2:])
        else:
            in_doubt = family.n_outputs == 1 and (len(shape) > 3 or shape[1] == 1)
        if in_doubt:
            raise ValueError(
                f"raw has shape {shape}, so either axis 1 or the last axis could hold the outputs of "
                f"{family.name}. Pass dim=1 for channels first, as in PyTorch's losses, or dim=-1."
            )
    if weight is None or shape[-1] < 2 or not family.support.has_classes:
        return
    if as_tensor("weight", weight).shape == shape[-1:]:
        for_rows = " If it is for the rows, pass dim=-1 to say so." if shape[:-1] == shape[-1:] else ""
        raise ValueError(
            f"weight has {shape[-1]} values, one for each class, but weight= is for rows. "
            f"Pass weights of classes as class_weight=.{for_rows}"
        )
