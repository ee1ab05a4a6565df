"""The covariance of the coefficients."""

from collections.abc import Collection

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from likelynet.families import Family
from likelynet.families.core.supports import Interval
from likelynet.kernels import loss_and_gradient
from likelynet.linear.rows import RowLosses, raw_outputs
from likelynet.linear.solver import Block, Problem, inverse_root

DESCRIPTIONS = {
    "observed": "the observed information (the Hessian)",
    "expected": "the expected (Fisher) information",
    "robust": "the robust (sandwich) estimator",
    "clustered": "the sandwich estimator, clustered by {clusters:,} groups",
    "outer": "the outer products of the rows' gradients, as this loss has no Hessian",
}
_NODES = 40
_MOST_COUNTS = 100_000


def default_kind(asked: str, available: Collection[str]) -> str:
    return next(name for name in ("clustered", asked, "outer") if name in available)


def roots(
    problem: Problem, predictors: np.ndarray, root: np.ndarray, clusters: np.ndarray | None, *, expected: bool
) -> dict[str, np.ndarray]:
    """For each kind of information, a matrix that gives the covariance when multiplied by its transpose."""
    rows = problem.rows
    if rows.family.has("kink") and clusters is None:
        found = {"outer": root}
    else:
        pieces = [(block.output, block.matrix) for block in problem.blocks]
        found = sandwiches(rows, predictors, pieces, root @ root.T, clusters, problem.blocks)
        found |= {"outer" if rows.family.has("kink") else "observed": root}
    if expected:
        raw = raw_outputs(predictors, rows.logged)
        each, slopes = (
            _fisher_information(rows.family, torch.from_numpy(raw), rows.target).numpy(),
            rows.raw_slopes(predictors),
        )
        found["expected"] = inverse_root(
            problem.sandwiched(lambda k: each[:, k] * slopes * slopes[:, k, None])
        )[0]
    return found


def sandwiches(
    rows: RowLosses,
    predictors: np.ndarray,
    pieces: list[tuple[int, np.ndarray]],
    bread: np.ndarray,
    clusters: np.ndarray | None,
    blocks: list[Block],
    penalty: np.ndarray | float = 0.0,
) -> dict[str, np.ndarray]:
    """The robust root and, given clusters, the clustered one. `pieces` are outputs with their design matrices."""
    gradient, count = rows.at(predictors)[1], len(rows.weight)
    scores = np.concatenate([matrix.T * gradient[:, output] for output, matrix in pieces])
    meats = {"robust": (scores * rows.weight) @ scores.T}
    if clusters is not None:
        sums = sparse.csr_array((rows.weight, (clusters, np.arange(count)))) @ scores.T
        # The small-sample factor of Stata and statsmodels, which do not count a constant dispersion.
        has_dispersion = rows.family.has_unit("location", "scale", "log scale")
        used = sum(
            len(own.names) for own in blocks if not (has_dispersion and own.output and len(own.names) == 1)
        )
        total = max(rows.weight.sum(), count)
        meats["clustered"] = sums.T @ sums * len(sums) / (len(sums) - 1) * (total - 1) / max(total - used, 1)
    return {name: bread @ _root(meat + np.diag(penalty * np.ones(len(meat)))) for name, meat in meats.items()}


def _root(matrix: np.ndarray) -> np.ndarray:
    size = np.maximum(np.sqrt(matrix.diagonal()), 1e-150)[:, None]
    values, vectors = np.linalg.eigh(matrix / size / size.T)
    return size * vectors * np.sqrt(values.clip(0))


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
