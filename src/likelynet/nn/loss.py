"""The negative log-likelihood, as a function and as a module."""

from typing import Any

import torch
from torch import Tensor, nn

from likelynet.families import Family, registry
from likelynet.families.core.loss import check_reduction, checked_call, exposed_loss
from likelynet.families.core.validation import as_tensor, check_type, refuse_rows
from likelynet.kernels import Call, Reduction, can_inspect
from likelynet.nn.axes import outputs_last, refuse_doubt
from likelynet.nn.classes import ignoring, relabelled, reweighted


def nll(
    family: str | Family,
    raw: Tensor,
    target: Any,
    weight: Any = None,
    mask: Any = None,
    reduction: Reduction = "mean",
    *,
    exposure: Any = None,
    dim: int | None = None,
    class_weight: Any = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    variance_weighting: float = 0.0,
) -> Tensor:
    """The full negative log-likelihood of `target` under the distribution that `raw` describes.

    Args:
        family: A name from `likelynet.families.available()`, or a family.
        raw: The network's outputs before any activation, of shape (..., n_outputs). For a family with one
            output, a flat (rows,) will do.
        target: Of shape (...), or (..., columns) where a row's target has several numbers.
        weight: One per row, 0 or more. A weight of 2 counts the row twice; 0 leaves it out.
        mask: One per row. True keeps the row; what a masked row holds does not matter.
        reduction: "mean" is Σ weight × loss / Σ weight, and 0 if no row is kept. Or "sum", or "none".
        exposure: One per row. It multiplies the mean, for the families that take one.
        dim: The axis of `raw` that holds the outputs, if not the last: 1 for a map of shape (N, C, H, W).
            A target with columns has them on the same axis.
        class_weight: One per class, as `weight` in `cross_entropy`. For `bernoulli`, one per label, as
            `pos_weight` in `binary_cross_entropy_with_logits`.
        ignore_index: Rows whose target is this number are left out.
        label_smoothing: The share of each label that is spread evenly over all the classes.
        variance_weighting: From 0 to 1. Each row's weight is multiplied by its predicted variance to this
            power, so that rows which the network finds hard go on teaching it their mean. Try 0.5.

    Returns:
        A float64 tensor for float64 `raw`, and a float32 tensor otherwise.

    Raises:
        ValueError: For a target outside the support, a NaN target or a negative weight. On a GPU and under
            `torch.compile` or `torch.func`, where looking would stall or fail, the loss is NaN instead.

    Examples:
        >>> ln.nll("bernoulli", torch.zeros(4), torch.ones(4))
        tensor(0.6931)
    """
    family = registry.family(family)
    check_type(raw)
    if not isinstance(target, Tensor):
        target = as_tensor("target", target, raw.device)
    if dim is not None:
        raw, target, weight, mask, exposure = outputs_last(dim, raw, target, weight, mask, exposure)
    elif raw.ndim == 1:
        if family.n_outputs == 1 and target.shape[:1] == raw.shape:
            raw = raw.unsqueeze(-1)
    elif family.cellwise and (raw.ndim > 2 or weight is not None):
        refuse_doubt(family, raw, target, weight)
    call = checked_call(family, raw, target, weight, mask, reduction)
    if ignore_index is not None:
        call = ignoring(ignore_index, raw, call)
    if variance_weighting:
        call = _weighted_by_variance(family, raw, call, exposure, variance_weighting)
    if class_weight is not None or label_smoothing:
        call = relabelled(family, raw, call, class_weight, label_smoothing)
    return exposed_loss(family, raw, call, exposure)


def _weighted_by_variance(family: Family, raw: Tensor, call: Call, exposure: Any, power: float) -> Call:
    """β-NLL (Seitzer et al., 2022). No gradient passes through the weights, so the best fit stays the true one."""
    distribution = family.distribution(raw.detach(), exposure)
    if not 0 < power <= 1 or distribution.event_shape or family.has("unordered"):
        raise ValueError(
            f"variance_weighting is a power from 0 to 1 for a family of one number, not {power!r} for {family.name}"
        )
    variance = distribution.variance.clamp(min=1e-36)  # a weight of 0 would leave the row out
    for kept in (call.mask, call.weight):
        if kept is not None:
            variance = torch.where(kept != 0, variance, 1)
    if can_inspect(variance):
        refuse_rows(
            ~variance.isfinite(), variance, "predicted variances are not finite", "Set variance_weighting=0."
        )
    return reweighted(call, variance**power)


class Loss(nn.Module):
    """`nll` as a module: `Loss("beta")(raw, target)`. The options are those of `nll`.

    Examples:
        >>> ln.Loss("categorical", dim=1)(torch.zeros(4, 2, 8, 8), torch.ones(4, 8, 8))
        tensor(0.6931)
    """

    class_weight: Tensor | None

    def __init__(
        self,
        family: str | Family,
        reduction: Reduction = "mean",
        *,
        dim: int | None = None,
        class_weight: Any = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        variance_weighting: float = 0.0,
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.family, self.reduction, self.dim = registry.family(family), reduction, dim
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.variance_weighting = variance_weighting
        self.register_buffer(
            "class_weight", None if class_weight is None else as_tensor("class_weight", class_weight)
        )

    def forward(
        self, raw: Tensor, target: Any, weight: Any = None, mask: Any = None, *, exposure: Any = None
    ) -> Tensor:
        return nll(
            self.family,
            raw,
            target,
            weight,
            mask,
            self.reduction,
            exposure=exposure,
            dim=self.dim,
            class_weight=self.class_weight,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            variance_weighting=self.variance_weighting,
        )

    def extra_repr(self) -> str:
        return f"{self.family.name}, reduction={self.reduction!r}"
