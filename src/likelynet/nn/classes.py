"""The options that PyTorch's losses have for classes: weights of classes, an ignored index, and smoothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from likelynet.families import Bernoulli, Categorical, Family
from likelynet.families.categorical import cross_entropy
from likelynet.families.core.validation import as_tensor, refuse_rows
from likelynet.kernels import Call, can_inspect
from likelynet.numerics.columns import Columns, Value
from likelynet.numerics.elementary import constant_like, row_sum, where
from likelynet.numerics.special import sigmoids, softpluses


@dataclass(frozen=True)
class Relabelled:
    """The cross-entropy of `categorical` or `bernoulli`, once the labels are smoothed and weighted."""

    family: Family
    smoothing: float
    weighted: bool

    traceable = cellwise = True
    quirks = frozenset[str]()

    def formula(self, raw: Columns, target: Columns) -> tuple[Value, Sequence[Value]]:
        kept, weights = 1 - self.smoothing, raw.class_weights.cells if self.weighted else 1.0
        if isinstance(self.family, Bernoulli):
            yes_share = weights * (kept * target.cells + self.smoothing / 2)
            no_share = kept * (1 - target.cells) + self.smoothing / 2
            (if_no, if_yes), (yes, no) = softpluses(raw.cells), sigmoids(raw.cells)
            return row_sum(yes_share * if_yes + no_share * if_no), [no_share * yes - yes_share * no]
        if target.width == 1:
            labels = where(raw.positions == target[0], constant_like(target[0], kept), 0.0)
        else:
            labels = kept * target.cells
        return cross_entropy(raw, weights * (labels + self.smoothing / raw.count))

    def accepts(self, raw: Columns, target: Columns) -> Value:
        return self.family.accepts(raw, target)

    def placeholder(self, columns: int) -> float:
        return self.family.placeholder(columns)

    def check(self, width: int, target: Tensor, weight: Tensor | None, mask: Tensor | None) -> None:
        self.family.check(width, target, weight, mask)


def reweighted(call: Call, factor: Tensor) -> Call:
    weight = factor if call.weight is None else factor * call.weight
    return Call(call.formula, call.target, weight, call.mask, call.reduction)


def ignoring(index: int, raw: Tensor, call: Call) -> Call:
    """The call with a mask that leaves out the rows whose target is `index`."""
    target = _one_for_each_row(raw, call.target)
    if target is None:
        raise ValueError(
            f"ignore_index needs a target of one number for each row, not of shape {tuple(call.target.shape)}; "
            "leave rows out with mask="
        )
    kept = (target if target.is_floating_point() else target.long()) != index
    return Call(
        call.formula,
        call.target,
        call.weight,
        kept if call.mask is None else kept & call.mask,
        call.reduction,
    )


def relabelled(family: Family, raw: Tensor, call: Call, class_weight: Any, smoothing: float) -> Call:
    """The call that gives PyTorch's loss with these options."""
    data = call.target, call.weight, call.mask
    is_cross_entropy = isinstance(family, (Bernoulli, Categorical))
    if smoothing and not (is_cross_entropy and 0 < smoothing <= 1):
        raise ValueError(
            f"label_smoothing is a number from 0 to 1 for categorical or bernoulli, not {smoothing!r} for {family.name}"
        )
    if class_weight is None:
        return Call(Relabelled(family, float(smoothing), False), *data, call.reduction)
    class_weight = _checked_weights(family, raw, class_weight)
    index = None if isinstance(family, Bernoulli) else _one_for_each_row(raw, call.target)
    formula = Relabelled(family, float(smoothing), True)
    if index is None or (smoothing and call.reduction != "mean"):
        return Call(formula, *data, call.reduction, class_weight)
    # An index out of range is refused later, so it must not be given a weight of 0 and left out.
    padded = torch.nn.functional.pad(class_weight, (1, 1), value=1.0)
    places = index.flatten().long().clamp(-1, raw.shape[-1]).add_(1)
    own = padded.index_select(0, places).view(index.shape)
    if not smoothing:
        return reweighted(call, own)
    own = own if call.weight is None else own * call.weight
    # As in PyTorch, the mean divides by the weights of the rows' own classes.
    divisor = (own if call.mask is None else torch.where(call.mask, own, 0)).sum()
    return Call(formula, *data, "sum", class_weight, divisor)


def _one_for_each_row(raw: Tensor, target: Tensor) -> Tensor | None:
    return target if target.ndim < raw.ndim else target.squeeze(-1) if target.shape[-1] == 1 else None


def _checked_weights(family: Family, raw: Tensor, class_weight: Any) -> Tensor:
    if not (family.support.has_classes or isinstance(family, Bernoulli)):
        raise ValueError(
            f"class_weight is for categorical, ordinal and bernoulli; for {family.name}, use weight="
        )
    weights = as_tensor("class_weight", class_weight, raw.device).flatten()
    if len(weights) != raw.shape[-1]:
        each = "label: that of a yes, against 1 for a no" if isinstance(family, Bernoulli) else "class"
        raise ValueError(
            f"class_weight has {len(weights)} values, but needs {raw.shape[-1]}, one for each {each}"
        )
    weights = weights.to(torch.promote_types(raw.dtype, torch.float32))
    if can_inspect(weights):
        unusable = ~((weights >= 0) & (weights < math.inf))
        refuse_rows(
            unusable, weights, "class weights are negative, infinite or NaN", "Use 0 to leave a class out."
        )
    return weights
