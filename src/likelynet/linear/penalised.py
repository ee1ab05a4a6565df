"""Coefficients that have a normal prior, which is what smooths and random effects both are, and their Hessian."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

MOST_DENSE = 10_000  # penalised coefficients outside the largest grouping; their Hessian takes 800 MB
_MOST_COUPLINGS = 200_000_000


class Penalised(NamedTuple):
    """Coefficients of shape (terms, levels), where each level's have one and the same prior covariance.

    A smooth has one term, its wiggles are its levels, and every row has a value for each. In a random effect, a
    row has a value for each term, at its own level alone.
    """

    name: str
    output: int
    values: np.ndarray
    codes: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return (
            (1, self.values.shape[1])
            if self.codes is None
            else (self.values.shape[1], int(self.codes.max()) + 1)
        )


class Piece(NamedTuple):
    """Some columns of the design for one output: all its smooths, or one term of a random effect."""

    output: int
    span: slice
    matrix: Any  # dense, or sparse with one entry in each row

    def weighted(self, weight: np.ndarray) -> Any:
        own = self.matrix
        if isinstance(own, np.ndarray):
            return own * weight[:, None]
        return sparse.csr_array((own.data * weight, own.indices, own.indptr), own.shape)


class Layout:
    """The coefficients as one vector. Those of the largest grouping come first, as they are eliminated first."""

    def __init__(self, blocks: list[Penalised]) -> None:
        grouped = [own for own in blocks if own.codes is not None]
        largest = max(grouped, key=lambda own: np.prod(own.shape), default=None)
        main = [own for own in grouped if np.array_equal(own.codes, largest.codes)] if largest else []  # type: ignore[arg-type]
        smooths = sorted((own for own in blocks if own.codes is None), key=lambda own: own.output)
        self.blocks = [*main, *(own for own in grouped if not any(own is one for one in main)), *smooths]
        self.shapes = [own.shape for own in self.blocks]
        ends = list(itertools.accumulate((terms * levels for terms, levels in self.shapes), initial=0))
        self.spans, self.size = [slice(*pair) for pair in itertools.pairwise(ends)], ends[-1]
        self.main_size, self.main_levels = ends[len(main)], main[0].shape[1] if main else 0
        self.main_blocks, self.main_terms = len(main), sum(own.shape[0] for own in main)
        self.smooth_span = slice(ends[len(grouped)], self.size)
        dense = self.size - self.main_size
        if dense > MOST_DENSE or dense * self.main_size > _MOST_COUPLINGS:
            raise ValueError(
                f"the largest random effect has {self.main_size:,} coefficients, and the other random effects and the "
                f"smooths have {dense:,}. The limit is {MOST_DENSE:,} for the others, and {_MOST_COUPLINGS:,} for the "
                "product of the two; merge or drop some groups"
            )
        self.pieces: list[Piece] = []
        for block, (_, levels), span in zip(
            self.blocks[: len(grouped)], self.shapes, self.spans, strict=False
        ):
            for k, values in enumerate(block.values.T):
                matrix = sparse.csr_array(
                    (values.copy(), block.codes, np.arange(len(values) + 1)), (len(values), levels)
                )
                self.pieces.append(
                    Piece(block.output, slice(span.start + k * levels, span.start + (k + 1) * levels), matrix)
                )
        start = self.smooth_span.start
        for output, own in itertools.groupby(smooths, lambda own: own.output):
            matrix = np.concatenate([one.values.T for one in own]).T
            self.pieces.append(Piece(output, slice(start, start := start + matrix.shape[1]), matrix))
        self.outputs = sorted({own.output for own in blocks})

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        """Each block's part, as (terms, levels, ...)."""
        return [
            vector[span].reshape(*shape, *vector.shape[1:])
            for span, shape in zip(self.spans, self.shapes, strict=True)
        ]

    def times(self, matrices: list[np.ndarray], vector: np.ndarray) -> np.ndarray:
        """Each level's coefficients, multiplied by their block's matrix."""
        return np.concatenate(
            [(own @ part).ravel() for own, part in zip(matrices, self.split(vector), strict=True)]
        )

    def moves(self, vector: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """What these coefficients add to the predictors."""
        result = np.zeros(shape)
        for piece in self.pieces:
            result[:, piece.output] += piece.matrix @ vector[piece.span]
        return result

    def total(self, column_for: Callable[[int], np.ndarray]) -> np.ndarray:
        """The transposed design, times a column or a matrix for each output."""
        return np.concatenate([piece.matrix.T @ column_for(piece.output) for piece in self.pieces])


def _dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


class Curvature:
    """The factored Hessian of the loss plus the penalty. It raises `LinAlgError` unless that is positive definite.

    Levels of the largest grouping share no row, so their part is a small matrix for each level. Once that is
    eliminated, what is left is dense.
    """

    def __init__(
        self, layout: Layout, weights: Callable[[int, int], np.ndarray], precisions: list[np.ndarray]
    ) -> None:
        self.layout, count, levels, start = layout, layout.main_terms, layout.main_levels, layout.main_size
        main, rest = layout.pieces[:count], layout.pieces[count:]

        def cross(first: Piece, second: Piece) -> Any:
            return first.weighted(weights(first.output, second.output)).T @ second.matrix

        each = np.zeros((levels, count, count)) + linalg.block_diag(
            np.eye(0), *precisions[: layout.main_blocks]
        )
        for (j, first), (k, second) in itertools.product(enumerate(main), repeat=2):
            products = first.matrix.data * second.matrix.data * weights(first.output, second.output)
            each[:, j, k] += np.bincount(first.matrix.indices, products, levels)
        others = np.zeros((layout.size - start,) * 2)
        for first, second in itertools.combinations_with_replacement(rest, 2):
            part = _dense(cross(first, second))
            others[self._own(first.span), self._own(second.span)] = part
            others[self._own(second.span), self._own(first.span)] = part.T
        for span, precision in list(zip(layout.spans, precisions, strict=True))[layout.main_blocks :]:
            places = np.arange(span.start - start, span.stop - start).reshape(len(precision), -1)
            others[places[:, None], places] += precision[..., None]
        self.log_determinant = 2 * np.log(np.linalg.cholesky(each).diagonal(0, 1, 2)).sum()
        self._each_inverse = np.linalg.inv(each)
        places = np.arange(start).reshape(count, levels).T
        rows, columns = (own.ravel() for own in np.broadcast_arrays(places[:, :, None], places[:, None, :]))
        self._main_inverse = sparse.csr_array((self._each_inverse.ravel(), (rows, columns)), (start, start))
        self._regression = sparse.csr_array((start, len(others)))
        if main and rest:
            coupling = sparse.block_array(
                [[sparse.csr_array(cross(own, other)) for other in rest] for own in main], format="csr"
            )
            self._regression = self._main_inverse @ coupling
            others -= (coupling.T @ self._regression).toarray()
        if not np.isfinite(others).all() or not np.isfinite(self.log_determinant):
            raise np.linalg.LinAlgError("the Hessian is not finite")
        self._factor = linalg.cholesky(others.T, lower=True, overwrite_a=True, check_finite=False)
        self.log_determinant += 2 * np.log(self._factor.diagonal()).sum()

    def _own(self, span: slice) -> slice:
        """A span, counted from the end of the largest grouping."""
        return slice(span.start - self.layout.main_size, span.stop - self.layout.main_size)

    def solve(self, right: np.ndarray) -> np.ndarray:
        main, rest = np.split(right, [self.layout.main_size])
        rest = linalg.cho_solve((self._factor, True), rest - self._regression.T @ main, check_finite=False)
        return np.concatenate([self._main_inverse @ main - self._regression @ rest, rest])

    @functools.cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its parts: for each level of the largest grouping; between that grouping and the rest; within the rest."""
        rest = (
            np.tril(linalg.lapack.dpotri(self._factor, lower=True)[0]) if len(self._factor) else self._factor
        )
        rest = np.ascontiguousarray(rest + np.tril(rest, -1).T)
        between, each, levels = -(self._regression @ rest), self._each_inverse.copy(), self.layout.main_levels
        rows, columns = (entries := self._regression.tocoo()).coords
        for j, k in np.ndindex(each.shape[1:]):
            own = rows // levels == k
            level = rows[own] % levels
            each[:, j, k] -= np.bincount(
                level, between[j * levels + level, columns[own]] * entries.data[own], levels
            )
        return each, between, rest

    @property
    def smooth_covariance(self) -> np.ndarray:
        own = self._own(self.layout.smooth_span)
        return self._inverse[2][own, own]

    def level_covariances(self) -> list[np.ndarray]:
        """For each block, (levels, terms, terms)."""
        (each, _, rest), layout, found = self._inverse, self.layout, []
        for k, (span, shape) in enumerate(zip(layout.spans, layout.shapes, strict=True)):
            if k < layout.main_blocks:
                terms = slice(span.start // layout.main_levels, span.stop // layout.main_levels)
                found.append(each[:, terms, terms])
            else:
                places = np.arange(span.start, span.stop).reshape(shape).T - layout.main_size
                found.append(rest[places[:, :, None], places[:, None, :]])
        return found

    def row_covariances(self) -> dict[tuple[int, int], np.ndarray]:
        """Of each row's predictors a ≤ b. One between two different predictors is counted twice."""
        (each, between, rest), count = self._inverse, self.layout.main_terms
        found: dict[tuple[int, int], Any] = dict.fromkeys(
            itertools.combinations_with_replacement(self.layout.outputs, 2), 0.0
        )
        for (j, first), (k, second) in itertools.combinations_with_replacement(
            enumerate(self.layout.pieces), 2
        ):
            a, b = first.matrix, second.matrix
            if k < count:
                value = a.data * b.data * each[a.indices, j, k]
            else:
                part = (between[first.span] if j < count else rest[self._own(first.span)])[
                    :, self._own(second.span)
                ]
                if isinstance(b, np.ndarray):
                    value = np.einsum("ji,ji->i", (part.T @ a.T), b.T)
                else:
                    value = a.data * b.data * part[a.indices, b.indices]
            found[min(first.output, second.output), max(first.output, second.output)] += (
                value if j == k else 2 * value
            )
        return found
