"""Errors for targets, weights and shapes that a family cannot take."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from likelynet.families.core.supports import NAMED_SUPPORTS, Interval
from likelynet.numerics.columns import TensorColumns

if TYPE_CHECKING:
    from likelynet.families.core.family import Family

_CHANNELS_FIRST = " If the outputs are on axis 1, as a convolution gives them, pass dim=1 to the loss."


def check_type(raw: Tensor) -> None:
    if not isinstance(raw, Tensor) or not raw.is_floating_point():
        given = raw.dtype if isinstance(raw, Tensor) else type(raw).__name__
        raise TypeError(f"raw must be a tensor of floating-point network outputs, not {given}")


def check_width(family: Family, raw: Tensor) -> None:
    check_type(raw)
    if raw.ndim == 0 or not family.fits_width(raw.shape[-1]):
        wanted = f"at least {family.n_outputs}" if family.needs_size else family.n_outputs
        raise ValueError(
            f"raw has shape {tuple(raw.shape)}, but {family.name} takes (..., n_outputs) with {wanted} "
            f"outputs: {family.activation}. End the network with Head(features, {family.name!r})."
            + (_CHANNELS_FIRST if raw.ndim > 2 and family.fits_width(raw.shape[1]) else "")
        )


def check_target_shape(family: Family, raw: Tensor, target: Tensor) -> None:
    shape, given = tuple(raw.shape), tuple(target.shape)
    rows, widths = shape[:-1], family.support.widths(shape[-1])
    if not (1 in widths if given == rows else given and given[:-1] == rows and given[-1] in widths):
        shapes = [*([rows] if 1 in widths else []), *((*rows, width) for width in widths)]
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but {family.name} with raw outputs of shape "
            f"{tuple(raw.shape)} takes {' or '.join(map(str, shapes))}: {family.support}"
            + ("." + _CHANNELS_FIRST if len(shape) > 2 and given == (shape[0], *shape[2:]) else "")
        )


def per_row(name: str, values: object, raw: Tensor) -> Tensor:
    """Weights, a mask or an exposure, in the shape of the rows of `raw`."""
    if not isinstance(values, Tensor):
        values = as_tensor(name, values, raw.device)
    rows = raw.shape[:-1]
    if values.shape != rows:
        if values.ndim == raw.ndim and values.shape[-1] == 1:
            values = values.squeeze(-1)
        # Shapes of fewer axes are refused: (n,) against rows of (n, n) could mean either axis.
        if values.ndim and (
            values.ndim != len(rows)
            or any(have not in (1, want) for have, want in zip(values.shape, rows, strict=True))
        ):
            raise ValueError(
                f"{name} has shape {tuple(values.shape)}, but needs one value for each row: {tuple(rows)}, "
                "with 1 for an axis to repeat along"
            )
        values = values.expand(rows)
    return values if values.device == raw.device else values.to(raw.device)


def as_tensor(name: str, values: object, device: torch.device | None = None) -> Tensor:
    """Lists and arrays as tensors. Python floats stay double, so that no target is narrowed."""
    if isinstance(values, Tensor):
        return values if device is None else values.to(device)
    if torch.compiler.is_compiling() and not isinstance(values, np.ndarray):
        return torch.tensor(values, dtype=torch.float64, device=device)
    array = np.array(values, order="C")
    if array.dtype.kind not in "biuf":
        try:
            array = array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must hold numbers ({error}); give class labels as indices from 0"
            ) from None
    return torch.from_numpy(array).to(device)


def _at_position(row: int) -> str:
    return f"at position {row}"


def check_data(
    family: Family,
    width: int,
    target: Tensor,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    where: Callable[[int], str] = _at_position,
) -> None:
    """Raise an error that counts the offending rows, shows one and names a remedy. `target` is (rows, columns)."""
    kept = torch.ones(len(target), dtype=torch.bool) if mask is None else mask.flatten().cpu()
    if weight is not None:
        weight = weight.detach().flatten().cpu()
        bad = kept & ~((weight >= 0) & (weight < math.inf))
        refuse_rows(bad, weight, "weights are negative, infinite or NaN", "Use 0 to leave a row out.")
        kept = kept & (weight != 0)
    target = target.detach().cpu().double()
    outside = kept & ~_accepted(family, width, target)
    missing = outside & target.isnan().any(-1) & (not family.support.allows_missing)
    refuse_rows(
        missing,
        target,
        "targets are NaN",
        "Write a bound that is not known as inf if it is the upper one, and as -inf if it is the lower."
        if family.support.is_censored
        else "Drop those rows, or leave them out with a mask or weight 0.",
        where,
    )
    if outside.any():
        problem = f"targets are outside the support of {family.name} ({family.support})"
        refuse_rows(
            outside,
            target,
            problem,
            _marker(family, width, target[outside]) or _remedy(family, width, target[kept]),
            where,
        )


def refuse_rows(
    bad: Tensor, values: Tensor, problem: str, remedy: str, where: Callable[[int], str] = _at_position
) -> None:
    if bad.any():
        first = int(bad.flatten().nonzero()[0])
        numbers = values.reshape(bad.numel(), -1)[first].tolist()
        shown = ", ".join(f"{number:.9g}" for number in numbers[:8]) + (", ..." if len(numbers) > 8 else "")
        example = shown if len(numbers) == 1 else f"({shown})"
        raise ValueError(
            f"{int(bad.sum())} of {bad.numel()} {problem}, such as {example} {where(first)}. {remedy}"
        )


def _accepted(family: Family, width: int, target: Tensor) -> Tensor:
    raw = TensorColumns(target.new_zeros(width))
    return family.accepts(raw, TensorColumns(target)).squeeze(-1)


def _marker(family: Family, width: int, outside: Tensor) -> str:
    """The remedy where classes are out of range by one whole number, which may stand for "no class"."""
    value = outside[0, 0].item()
    if not (family.cellwise and outside.shape[-1] == 1 and value % 1 == 0 and (outside == value).all()):
        return ""
    if value == max(width, 2):
        return f"Classes count from 0, so the last is {value - 1:.0f}; or pass ignore_index={value:.0f} to the loss."
    return f"If {value:.0f} marks rows to leave out, pass ignore_index={value:.0f} to the loss."


def _remedy(family: Family, width: int, target: Tensor) -> str:
    for name in family.support.wider:
        support = NAMED_SUPPORTS[name]
        if isinstance(support, Interval) and target.shape[-1] == 1 and support.holds(target).all():
            return f"The family {name!r} takes {support}."
    return family.support.remedy + (f" There are {width} raw outputs." if family.cellwise else "")
