"""The weighted Gram matrix of narrow dense rows. BLAS would copy them twice: scaled, and packed."""

import numpy as np

from talweg.arrays import Array
from talweg.kernels import kernel

#: Rows taken at a time. At a power of two, the columns of a tile would evict each other from cache.
_TILE_ROWS = 264
_LINE_BYTES = 64


def weighted_gram(array: Array, weights: Array) -> Array:
    """array.T @ diag(weights) @ array, for weights that are not negative."""
    width = array.shape[1]
    padded = -(-width // 4) * 4
    room = np.zeros(padded * _TILE_ROWS + _LINE_BYTES // 8)
    tile = room[-room.ctypes.data % _LINE_BYTES // 8 :][: padded * _TILE_ROWS]
    gram = np.zeros((padded, padded))
    _add_lower(array, np.sqrt(weights), tile.reshape(padded, _TILE_ROWS), gram)
    return np.where(np.tri(width, dtype=bool), gram[:width, :width], gram[:width, :width].T)


@kernel
def _add_lower(array: Array, roots: Array, tile: Array, gram: Array) -> None:
    """Sixteen products of columns are added up together, which keeps them all in registers."""
    padded, length = tile.shape
    for first in range(0, len(array), length):
        rows, scales = array[first : first + length], roots[first : first + length]
        count = np.uint64(len(rows))
        for j in range(np.uint64(array.shape[1])):
            for k in range(count):
                tile[j, k] = scales[k] * rows[k, j]
        for top in range(0, padded, 4):
            left0, left1, left2, left3 = tile[top], tile[top + 1], tile[top + 2], tile[top + 3]
            for side in range(0, top + 4, 4):
                right0, right1 = tile[side], tile[side + 1]
                right2, right3 = tile[side + 2], tile[side + 3]
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
                for k in range(count):
                    a, b, c, d = left0[k], left1[k], left2[k], left3[k]
                    r0, r1, r2, r3 = right0[k], right1[k], right2[k], right3[k]
                    a0, a1, a2, a3 = a0 + a * r0, a1 + a * r1, a2 + a * r2, a3 + a * r3
                    b0, b1, b2, b3 = b0 + b * r0, b1 + b * r1, b2 + b * r2, b3 + b * r3
                    c0, c1, c2, c3 = c0 + c * r0, c1 + c * r1, c2 + c * r2, c3 + c * r3
                    d0, d1, d2, d3 = d0 + d * r0, d1 + d * r1, d2 + d * r2, d3 + d * r3
                sums = a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3
                for place in range(16):
                    gram[top + place // 4, side + place % 4] += sums[place]
