"""From a formula's smooths and random effects to penalised blocks, and from their solution back."""

import itertools
from typing import Any

import numpy as np

from likelynet.data.messages import option
from likelynet.linear import information
from likelynet.linear.design import INTERCEPT
from likelynet.linear.fitted import Part, RandomEffect
from likelynet.linear.laplace import NO_FREEDOM, Laplace, Solution
from likelynet.linear.penalised import Layout, Penalised
from likelynet.linear.solver import NotIdentifiedError, Problem, orthonormal


def fit_penalised(
    problem: Problem,
    parts: list[Part],
    labels: list[str],
    point: np.ndarray,
    hessian: np.ndarray,
    kind: str,
    clusters: np.ndarray | None,
) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, Any]]:
    """The plain coefficients; the roots of their covariance with the wiggles; and more fields of `FittedLinear`."""
    smooths = [
        (part, Penalised(smooth.name, part.output, values))
        for part in parts
        for smooth, values in zip(part.matrix.design.smooths, part.matrix.wiggles, strict=True)
    ]
    effects = [(part, *own) for part in parts for own in _random_effects(problem, part)]
    _check_errors(kind, clusters, has_groups=bool(effects))
    layout = Layout([*(own[1] for own in effects), *(own[1] for own in smooths)])
    solution = Laplace(problem, layout, point, hessian).solve()
    state, place = solution.state, {id(block): k for k, block in enumerate(layout.blocks)}
    follows = solution.sensitivity @ solution.root
    root = np.concatenate([solution.root[: problem.size], follows[layout.smooth_span]])
    own_root = np.pad(np.linalg.cholesky(state.curvature.smooth_covariance), [(problem.size, 0), (0, 0)])
    roots = {
        "outer" if problem.rows.family.has("kink") else "observed": (
            root := np.column_stack([root, own_root])
        )
    }
    if not effects and (kind == "robust" or clusters is not None):
        pieces = [(own.output, own.matrix) for own in problem.blocks]
        pieces += [(own.output, own.matrix) for own in layout.pieces]
        penalty = [
            np.full(levels, own[0, 0] ** -2)
            for own, (_, levels) in zip(state.factors, layout.shapes, strict=True)
        ]
        penalty = [np.zeros(problem.size), *penalty]
        roots |= information.sandwiches(
            problem.rows,
            state.predictors,
            pieces,
            solution.given_variances,
            clusters,
            problem.blocks,
            np.concatenate(penalty),
        )
    more = {
        "log_likelihood": -float(state.loss),
        "n_parameters": len(state.parameters),
        "wiggles": state.modes[layout.smooth_span],
        "smooths": [
            (
                part.predictor.label(labels),
                block.name,
                solution.freedoms[place[id(block)]].item() + (f"{block.name}.linear" in part.names),
            )
            for part, block in smooths
        ],
        "random_effects": [
            _described(solution, layout, follows, place[id(block)], part.predictor.label(labels), terms, back)
            for part, block, terms, back in effects
        ],
    }
    return state.parameters[: problem.size], roots, more


def _check_errors(kind: str, clusters: np.ndarray | None, *, has_groups: bool) -> None:
    if has_groups and clusters is not None:
        raise ValueError(
            f"a random effect and {option('groups')} each allow for rows that belong together; use one or the other"
        )
    if kind == "expected" or (kind == "robust" and has_groups):
        raise ValueError(f"information={kind!r} is not available with these terms; leave it out")


def _random_effects(problem: Problem, part: Part) -> list[tuple[Penalised, list[str], np.ndarray]]:
    """Each block, with its terms and the way back to them from its orthonormal columns."""
    found, rows = [], problem.rows
    for grouping, (codes, values) in zip(part.matrix.design.groupings, part.matrix.groups, strict=True):
        terms, levels = grouping.varying.names, len(grouping.levels)
        matrix, back = orthonormal(values, terms, rows.shares)
        is_noise = levels * len(terms) >= rows.weight.sum() and rows.family.is_symmetric and not part.output
        is_also_fixed = (
            terms == [INTERCEPT] and levels <= len(part.names) + 1 and _spans_levels(part, codes, levels)
        )
        if levels < 2 or is_noise or is_also_fixed:
            reason = (
                "has only one level"
                if levels < 2
                else "has as many effects as there are rows, so it cannot be told from the noise"
                if is_noise
                else "has a fixed coefficient for each of its levels already"
            )
            raise NotIdentifiedError(
                f"the model is not identified: {grouping.name} {reason}; drop or change that term"
            )
        found.append((Penalised(grouping.name, part.output, matrix, codes), terms, back))
    for (first, own, _), (second, other, _) in itertools.combinations(found, 2):
        pairs = np.unique(first.codes * second.shape[1] + second.codes)  # type: ignore[operator]
        if len(pairs) == first.shape[1] == second.shape[1] and set(own) & set(other):
            raise NotIdentifiedError(
                f"the model is not identified: {first.name} and {second.name} make the same groups; drop one of them"
            )
    return found


def _spans_levels(part: Part, codes: np.ndarray, levels: int) -> bool:
    """Whether the fixed terms can give each level a value of its own, as an irregular one shows."""
    wanted, matrix = (
        np.sin(1.0 + np.arange(levels) ** 2)[codes],
        np.column_stack([np.ones(len(codes)), part.values]),
    )
    return bool(abs(matrix @ np.linalg.lstsq(matrix, wanted)[0] - wanted).max() < 1e-6)


def _described(
    solution: Solution,
    layout: Layout,
    follows: np.ndarray,
    k: int,
    parameter: str,
    terms: list[str],
    back: np.ndarray,
) -> RandomEffect:
    state, freedoms = solution.state, np.linalg.eigvalsh(solution.freedoms[k])
    back = back * (freedoms[-1] > NO_FREEDOM)  # a variance that is all but 0 is given as 0
    factor = back @ state.factors[k]
    return RandomEffect(
        parameter,
        layout.blocks[k].name,
        terms,
        prior=factor @ factor.T,
        lacks_a_direction=bool(freedoms[0] <= NO_FREEDOM),
        modes=(back @ layout.split(state.modes)[k]).T,
        covariances=back @ state.curvature.level_covariances()[k] @ back.T,
        loadings=np.einsum("ab,blc->lac", back, layout.split(follows)[k]),
    )
