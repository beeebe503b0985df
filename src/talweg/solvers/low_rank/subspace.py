"""Soft-threshold the singular values of a matrix that changes little between calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import Array, as_dense
from talweg.linear.lengthy import decomposed
from talweg.linear.low_rank import LowRank

#: Squaring the singular values loses the ratio of the largest to the threshold in accuracy.
_MOST_SPREAD = 300.0
#: A matrix with a side this short is always decomposed in full.
_SHORT = 24


class Subspace:
    """A basis for a few more than the surviving singular vectors, on the shorter side.

    Each call makes one power step, so the basis converges along with the method that uses it.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.is_tall, self.side = shape[0] > shape[1], min(shape)
        self.random = np.random.default_rng(0)
        #: None asks for a full decomposition.
        self.basis: Array | None = None
        self.spread, self.shift = 1.0, 0.0
        self._follow(np.zeros((self.side, 0)), 0)

    def widen(self) -> None:
        """Look at the whole spectrum next time, in case the basis has missed a direction."""
        self.basis = None

    def norm_along(self, matrix: Any) -> float:
        """The spectral norm of the part of a matrix in the basis."""
        tall = matrix if self.is_tall else matrix.T
        part = as_dense(tall) if self.basis is None else tall @ self.basis
        return float(np.sqrt(max(decomposed(np.linalg.eigvalsh, part.T @ part)[-1], 0.0)))

    def shrink(
        self, factors: LowRank | None, rest: Any, threshold: Callable[[Array], float]
    ) -> LowRank:
        """Of factors + rest, where the rest is a dense or a sparse array."""
        if self.is_tall:
            factors, rest = factors and factors.transposed(), rest.T
        basis = self.basis

        def image_of(block: Array) -> Array:
            image = rest.T @ block
            return image if factors is None else image + factors.transposed().times(block)

        if basis is None:
            image = (as_dense(rest) if factors is None else factors.toarray() + rest).T
        else:
            image = image_of(basis)
            ahead = rest @ image if factors is None else rest @ image + factors.times(image)
            # The shift centres the unwanted part of the spectrum on zero.
            basis = _orthonormal(ahead - self.shift * basis)
            image = image_of(basis)
        values, turn = self._decomposed(image)
        cut = threshold(values)
        self.spread = values[0] / cut if cut > 0 else np.inf
        rank = int(np.count_nonzero(values > cut))
        left = turn if basis is None else basis @ turn
        right = image @ (turn[:, :rank] * (1 - cut / values[:rank]))
        self._follow(left, rank)
        self.shift = min(values[: self._width(rank)][-1], cut) ** 2 / 2
        shrunk = LowRank(left[:, :rank], right)
        return shrunk.transposed() if self.is_tall else shrunk

    def _decomposed(self, image: Array) -> tuple[Array, Array]:
        """Singular values in falling order, and right singular vectors."""
        if self.spread > _MOST_SPREAD or self.side <= _SHORT:
            _, values, turn = decomposed(np.linalg.svd, decomposed(np.linalg.qr, image, mode="r"))
            return values, turn.T
        squares, turn = decomposed(np.linalg.eigh, image.T @ image)
        return np.sqrt(np.maximum(squares[::-1], 0.0)), np.ascontiguousarray(turn[:, ::-1])

    @staticmethod
    def _width(rank: int) -> int:
        return rank + 6 + rank // 6

    def _follow(self, vectors: Array, rank: int) -> None:
        width = self._width(rank)
        if self.side <= _SHORT or width > 0.6 * self.side:
            self.basis = None
        elif (missing := width - vectors.shape[1]) > 0:
            fresh = self.random.standard_normal((self.side, missing))
            self.basis = _orthonormal(np.hstack([vectors, fresh]))
        else:
            self.basis = np.ascontiguousarray(vectors[:, :width])


def _orthonormal(vectors: Array) -> Array:
    work = 64 * vectors.shape[1]
    return lapack.dorgqr(*lapack.dgeqrf(vectors, lwork=work)[:2], lwork=work)[0]
