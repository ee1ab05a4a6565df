"""The covariance of the coefficients."""

import numpy as np
import torch
from torch import Tensor

from likelynet.families import Family
from likelynet.families.core.supports import Interval
from likelynet.kernels import loss_and_gradient
from likelynet.linear.solver import Problem

DESCRIPTIONS = {
    "observed": "the observed information (the Hessian)",
    "expected": "the expected (Fisher) information",
    "robust": "the robust (sandwich) estimator",
    "outer": "the outer products of the rows' gradients, as this loss has no Hessian",
}
_NODES = 40
_MOST_COUNTS = 100_000


def covariances(problem: Problem, point: Tensor, hessian: Tensor, *, expected: bool) -> dict[str, np.ndarray]:
    raw, bread = problem.raw(point), torch.linalg.inv(hessian)
    if problem.family.has("kink"):
        found = {"outer": bread}
    else:
        found = {"observed": bread, "robust": bread @ problem.outer_products(problem.at(raw)[1]) @ bread}
    if expected:
        rows = _fisher_information(problem.family, raw, problem.target)
        found["expected"] = torch.linalg.inv(problem.sandwiched(lambda k: rows[:, k]))
    return {name: (problem.back @ matrix @ problem.back.T).numpy() for name, matrix in found.items()}


def _fisher_information(family: Family, raw: Tensor, target: Tensor) -> Tensor:
    """Each row's expected outer product of its gradient: a sum over outcomes, or quadrature over quantiles."""
    support, result = family.support, raw.new_zeros(*raw.shape, raw.shape[1])
    trials = target[:, 1] if support.has_trials else None

    def add(values: Tensor, share: Tensor | None) -> None:
        rows = values.unsqueeze(-1) if trials is None else torch.stack([values.minimum(trials), trials], -1)
        losses, gradient = loss_and_gradient(family, raw, rows, None)
        share = (-losses).exp() * (values == rows[:, 0]) if share is None else share
        result.add_(share[..., None, None] * gradient.unsqueeze(-1) * gradient.unsqueeze(-2))

    if target.shape[1] > 1 + support.has_trials or (isinstance(support, Interval) and support.atoms):
        raise ValueError(
            f"the expected information is not available for {family.name}; use 'observed' or 'robust'"
        )
    distribution = family.distribution(raw, trials=trials)
    if not distribution.law.domain.discrete and isinstance(support, Interval):
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        ends = raw.new_tensor([support.lower, support.upper])
        for tail, share in zip(
            torch.special.erfc(torch.tensor(nodes[nodes > 0]) / 2**0.5) / 2,
            torch.tensor(weights[nodes > 0] / weights.sum()),
            strict=True,
        ):
            for quantile in (distribution.icdf, distribution.isf):
                add(quantile(tail).clamp(*ends.nextafter(ends.flip(0))), share)
        return result
    low, high = (
        distribution.interval(1 - 1e-10)
        if not family.has("unordered")
        else (0 * raw[:, 0], raw.new_tensor(raw.shape[1] - 1))
    )
    if (count := int((high - low).max()) + 1) > _MOST_COUNTS:
        raise ValueError(
            f"the expected information would sum over {count:,} counts for each row; use 'observed'"
        )
    start = (high - count + 1).clamp(min=distribution.law.domain.lower).minimum(low)
    for k in range(count):
        add(start + k, None)
    return result
