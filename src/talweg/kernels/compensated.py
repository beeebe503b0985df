"""A least-squares gradient in doubled precision, from error-free sums and products."""

from talweg.arrays import Array
from talweg.kernels import exact_kernel

_SPLITTER = 2.0**27 + 1


@exact_kernel
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """(high + low) + a * b, as a rounded sum and its error (Dekker's product, Knuth's sum)."""
    product = a * b
    a_high = _SPLITTER * a - (_SPLITTER * a - a)
    b_high = _SPLITTER * b - (_SPLITTER * b - b)
    a_low, b_low = a - a_high, b - b_high
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = high + product
    absorbed = total - high
    return total, low + (error + ((high - (total - absorbed)) + (product - absorbed)))


@exact_kernel
def add_gradient(
    rows: Array, x: Array, target: Array, weights: Array, high: Array, low: Array
) -> None:
    """high + low += rows.T @ (weights * (rows @ x - target))."""
    for i in range(rows.shape[0]):
        residual, error = -target[i], 0.0
        for j in range(rows.shape[1]):
            residual, error = _add_product(residual, error, rows[i, j], x[j])
        residual, error = _add_product(0.0, weights[i] * error, weights[i], residual)
        for j in range(rows.shape[1]):
            high[j], low[j] = _add_product(
                high[j], low[j] + rows[i, j] * error, rows[i, j], residual
            )
