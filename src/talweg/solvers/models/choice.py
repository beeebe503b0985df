"""Choose a model for a working set. Costs count the multiplications of coordinate descent."""

import numpy as np

from talweg.linear.matrices import Dense, Matrix, Sparse
from talweg.linear.outputs import PerOutput

#: The largest working set whose Gram matrix is formed.
GRAM_SIZE = 5000


def gram_cost(matrix: Matrix) -> float:
    """Forming and factoring the Gram matrix."""
    count, size = matrix.shape
    if size > GRAM_SIZE:
        return np.inf
    forming = count * size**2 / 40
    if isinstance(matrix, PerOutput) and isinstance(matrix.data, Sparse):
        forming = min(forming, matrix.stored_size() ** 2 / matrix.data.shape[0])
    if isinstance(matrix, Sparse):
        forming = min(forming, matrix.gram_work() / 2)
    return forming + 5 * size**2 + size**3 / 100


def prefers_gram(matrix: Matrix, descent_work: float, rough: bool) -> bool:
    """`descent_work` is what descent on the columns is known to have needed for one model."""
    count, size = matrix.shape
    if isinstance(matrix, Dense) and size <= min(3 * count + 300, GRAM_SIZE):
        return True
    sweeps = 10 if rough else 25 if isinstance(matrix, Sparse) else 50
    if isinstance(matrix, PerOutput):  # Its columns are read once for all the outputs.
        sweeps //= 2 * matrix.outputs
    return gram_cost(matrix) < max(descent_work, 2 * sweeps * matrix.stored_size(), 2e5)


def prefers_root(matrix: Matrix) -> bool:
    """Whether groups are swept faster on a square root of the Gram matrix than on the columns."""
    size = matrix.stored_size()
    return gram_cost(matrix) < 10 * size and 3 * matrix.shape[1] ** 2 < size
