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


@exact_kernel
def add_adjoint(
    pointers: Array, columns: Array, entries: Array, y: Array, high: Array, low: Array
) -> None:
    """high + low += rows.T @ y, for rows in CSR form."""
    for i in range(len(y)):
        for k in range(pointers[i], pointers[i + 1]):
            j = columns[k]
            high[j], low[j] = _add_product(high[j], low[j], entries[k], y[i])


@exact_kernel
def set_product(pointers: Array, columns: Array, entries: Array, x: Array, out: Array) -> None:
    """out = rows @ x, rounded once, for rows in CSR form."""
    for i in range(len(out)):
        high = low = 0.0
        for k in range(pointers[i], pointers[i + 1]):
            high, low = _add_product(high, low, entries[k], x[columns[k]])
        out[i] = high + low
