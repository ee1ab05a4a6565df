"""The loss of any family, from arguments as users give them."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from likelynet.families.core.validation import (
    as_tensor,
    check_target_shape,
    check_width,
    per_row,
    refuse_rows,
)
from likelynet.kernels import Call, Reduction, can_inspect, evaluate, widest_dtype

if TYPE_CHECKING:
    from likelynet.families.core.family import Family


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')


def family_loss(
    family: Family,
    raw: Tensor,
    target: Any,
    weight: Any = None,
    mask: Any = None,
    reduction: Reduction = "mean",
    exposure: Any = None,
) -> Tensor:
    return exposed_loss(family, raw, checked_call(family, raw, target, weight, mask, reduction), exposure)


def checked_call(
    family: Family, raw: Tensor, target: Any, weight: Any, mask: Any, reduction: Reduction
) -> Call:
    """The arguments as tensors of the shapes that kernels rely on."""
    check_reduction(reduction)
    check_width(family, raw)
    if family.needs_size and not family.traceable:
        family = family.resized(raw.shape[-1])  # a kernel may serve this size
    if not isinstance(target, Tensor):
        target = as_tensor("target", target, raw.device)
    elif not (target.is_cpu and raw.is_cpu) and target.device != raw.device:
        raise ValueError(f"target is on {target.device} and raw on {raw.device}; move them to one device")
    check_target_shape(family, raw, target)
    if weight is not None:
        weight = per_row("weight", weight, raw)
    if mask is not None:
        mask = per_row("mask", mask, raw)
        if mask.is_floating_point():
            raise TypeError(
                f"mask must be boolean, with True to keep a row, not {mask.dtype}; or use weight="
            )
        mask = mask.bool()
    return Call(family, target, weight, mask, reduction)


def exposed_loss(family: Family, raw: Tensor, call: Call, exposure: Any) -> Tensor:
    if exposure is None:
        return evaluate(raw, call)
    exposure = per_row("exposure", exposure, raw)
    for kept in (call.mask, call.weight):
        if kept is not None:
            exposure = torch.where(kept != 0, exposure, 1)
    return evaluate(exposed(family, raw, exposure), call).to(torch.promote_types(raw.dtype, torch.float32))


def exposed(family: Family, raw: Tensor, exposure: Tensor) -> Tensor:
    """Raw outputs with the mean multiplied by `exposure`. In double precision, as large counts need."""
    if not family.takes_exposure:
        raise ValueError(f"{family.name} takes no exposure; count families, gamma and tweedie do")
    usable = (exposure > 0) & (exposure < math.inf)
    if can_inspect(exposure):
        refuse_rows(
            ~usable, exposure, "exposures are not positive numbers", "Correct those rows or leave them out."
        )
    dtype = widest_dtype(raw)
    offset = torch.where(usable, exposure.to(dtype), math.nan).log().unsqueeze(-1)
    nothing = torch.zeros_like(offset)
    return raw.to(dtype) + torch.cat(
        [offset if k in family.log_mean_outputs else nothing for k in range(raw.shape[-1])], -1
    )
