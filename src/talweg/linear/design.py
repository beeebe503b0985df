"""A design matrix: blocks of columns side by side, then perhaps an intercept's column of ones."""

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry, spread
from talweg.linear.matrices import Matrix, Sparse, side_by_side
from talweg.linear.outputs import PerOutput


class Design:
    """`features` columns from `blocks`, and one more, the last, if there is an `intercept`."""

    def __init__(self, blocks: list[Matrix], intercept: bool) -> None:
        self.blocks, self.intercept = blocks, intercept
        self.count = blocks[0].shape[0]
        self.features = sum(block.shape[1] for block in blocks)
        self.width = self.features + intercept
        self.is_large = self.count * self.features > 1e5

    @property
    def is_sparse(self) -> bool:
        main = self.blocks[0]
        return isinstance(main.data if isinstance(main, PerOutput) else main, Sparse)

    def stored_size(self) -> float:
        return sum(block.stored_size() for block in self.blocks)

    def apply(self, x: Array) -> Array:
        """Predictions, for one vector of coefficients or a batch of them."""
        end = self.blocks[0].shape[1]
        leading = x[..., :end]
        if self.is_large and not np.count_nonzero(leading):
            total = np.zeros((*x.shape[:-1], self.count))
        else:
            total = self.blocks[0].apply(leading)
        for block in self.blocks[1:]:
            start, end = end, end + block.shape[1]
            total += block.apply(x[..., start:end])
        if self.intercept:
            total += x[..., -1:]
        return total

    def adjoint(self, y: Array) -> Array:
        parts = [block.adjoint(y) for block in self.blocks]
        if self.intercept:
            parts.append(y.sum(axis=-1, keepdims=True))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def rows(self, block: slice) -> Array:
        parts = [matrix.rows(block) for matrix in self.blocks]
        if self.intercept:
            parts.append(np.ones((len(parts[0]), 1)))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def with_intercept(self, features: Array) -> Array:
        """The coordinates of `select(features)`."""
        return np.concatenate((features, [self.features])) if self.intercept else features

    def select(self, features: Array) -> "Design":
        """The design of the chosen features, in one block and in that order."""
        if len(self.blocks) == 1 or not len(features):
            return Design([self.blocks[0].select(features)], self.intercept)
        parts, places, start = [], [], 0
        for block in self.blocks:
            inside = np.flatnonzero((start <= features) & (features < start + block.shape[1]))
            if len(inside):
                parts.append(block.select(features[inside] - start))
                places.append(inside)
            start += block.shape[1]
        if len(parts) == 1:
            return Design(parts, self.intercept)
        order = np.argsort(np.concatenate(places))
        return Design([_joined(parts).select(order)], self.intercept)

    def matrix(self) -> Matrix:
        """The features as one matrix."""
        return self.blocks[0] if len(self.blocks) == 1 else _joined(self.blocks)

    def column_norms(self, weights: PerEntry) -> Array:
        """The weighted Euclidean length of every column."""
        squares = [block.moments(weights, centred=False)[1] for block in self.blocks]
        if self.intercept:
            squares.append(spread(weights, self.count).sum(keepdims=True))
        return np.sqrt(np.concatenate(squares))


def _joined(blocks: list[Matrix]) -> Matrix:
    shared = [block for block in blocks if isinstance(block, PerOutput)]
    if len(shared) == len(blocks) and len({block.outputs for block in shared}) == 1:
        return shared[0].beside(shared[1:])
    return side_by_side(blocks)


def is_constant(centre: Array, squares: Array, total_weight: float) -> Array:
    """Which columns differ from their weighted means by no more than rounding."""
    return squares <= total_weight * (64 * EPSILON * centre) ** 2
