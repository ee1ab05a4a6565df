"""The negative log-likelihood, as a function and as a module."""

from typing import Any

from torch import Tensor, nn

from likelynet.families import Family, registry
from likelynet.families.core.loss import check_reduction, family_loss
from likelynet.kernels import Reduction


def nll(
    family: str | Family,
    raw: Tensor,
    target: Any,
    weight: Any = None,
    mask: Any = None,
    reduction: Reduction = "mean",
    *,
    exposure: Any = None,
) -> Tensor:
    """The full negative log-likelihood of `target` under the distribution that `raw` describes.

    Args:
        family: A name from `likelynet.families.available()`, or a family.
        raw: The network's outputs before any activation, of shape (..., n_outputs).
        target: Of shape (...), or (..., columns) where a row's target has several numbers.
        weight: One per row, 0 or more. A weight of 2 counts the row twice; 0 leaves it out.
        mask: One per row. True keeps the row; what a masked row holds does not matter.
        reduction: "mean" is Σ weight × loss / Σ weight, and 0 if no row is kept. Or "sum", or "none".
        exposure: One per row. It multiplies the mean, for the families that take one.

    Returns:
        A float64 tensor for float64 `raw`, and a float32 tensor otherwise.

    Raises:
        ValueError: For a target outside the support, a NaN target or a negative weight. On a GPU and under
            `torch.compile` or `torch.func`, where looking would stall or fail, the loss is NaN instead.
    """
    return family_loss(registry.family(family), raw, target, weight, mask, reduction, exposure)


class Loss(nn.Module):
    """`nll` as a module: `Loss("beta")(raw, target)`."""

    def __init__(self, family: str | Family, reduction: Reduction = "mean") -> None:
        super().__init__()
        check_reduction(reduction)
        self.family = registry.family(family)
        self.reduction = reduction

    def forward(
        self, raw: Tensor, target: Any, weight: Any = None, mask: Any = None, *, exposure: Any = None
    ) -> Tensor:
        return family_loss(self.family, raw, target, weight, mask, self.reduction, exposure)

    def extra_repr(self) -> str:
        return f"{self.family.name}, reduction={self.reduction!r}"
