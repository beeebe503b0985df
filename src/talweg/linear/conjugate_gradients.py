"""Preconditioned conjugate gradients on weighted least-squares systems."""

from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry


def jacobi_diagonal(squares: Array, ridge: Array) -> Array:
    """A diagonal to precondition by. A ridge's equal eigenvalues are worth keeping together."""
    return ridge + 1e-3 * squares if ridge.any() else squares


def centred_product(matrix: Any, weights: PerEntry, centre: Array | None, x: Array) -> Array:
    """matrix.gram(weights, centre) @ x, without the Gram matrix."""
    if centre is None:
        return matrix.adjoint(weights * matrix.apply(x))
    response = weights * (matrix.apply(x) - centre @ x)
    return matrix.adjoint(response) - centre * response.sum()


def conjugate_gradient(
    product: Any,
    target: Array,
    scaling: Any,
    threshold: float,
    reduction: float,
    steps: int,
    growth: float = np.inf,
) -> Array:
    """Solve product(x) = target, until residual @ scaling(residual) is small enough.

    SciPy's version stops on the unscaled residual, which depends on the columns' units. If
    that size rises to `growth` times its least, the point that had the least is returned.
    """
    x, residual = np.zeros(len(target)), target.copy()
    direction = scaling(residual)
    size = residual @ direction
    threshold = max(threshold, reduction * size)
    best, least = x.copy(), size
    for _ in range(steps):
        if not size > threshold:
            break
        image = product(direction)
        curvature = direction @ image
        if not curvature > EPSILON * size:
            break
        x += size / curvature * direction
        residual -= size / curvature * image
        scaled = scaling(residual)
        previous, size = size, residual @ scaled
        direction = scaled + size / previous * direction
        if size < least and growth < np.inf:
            best, least = x.copy(), size
        elif size > growth * least:
            return best
    return x
