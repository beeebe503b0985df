"""Anderson's extrapolation of a fixed-point iteration, with a safeguard."""

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import Array


class Anderson:
    def __init__(self, memory: int) -> None:
        self.memory = memory
        self.gram = np.zeros((memory, memory))
        self.moves = self.changes = np.zeros((memory, 0))
        self.reset()

    def reset(self) -> None:
        self.count = 0
        self.last: tuple[Array, Array, float] | None = None

    def next(self, image: Array, residual: Array) -> Array:
        """Where to go on from, given the map's value at the last such point and its residual."""
        length, last = float(residual @ residual), self.last
        if last is not None and self.count and not length <= 2 * last[2]:
            self.reset()
            return last[0]
        self.last = image, residual, length
        if last is None:
            return image
        if not self.moves.size:
            self.moves, self.changes = (np.empty((self.memory, len(v))) for v in (image, residual))
        slot, used = self.count % self.memory, min(self.count + 1, self.memory)
        self.count += 1
        np.subtract(image, last[0], out=self.moves[slot])
        np.subtract(residual, last[1], out=self.changes[slot])
        changes = self.changes[:used]
        self.gram[slot, :used] = self.gram[:used, slot] = changes @ changes[slot]
        gram = self.gram[:used, :used]
        # The second term bounds the weights while the iterates drift at a constant speed.
        ridge = 1e-10 * gram.trace() + 1e-6 * length
        _, weights, failed = lapack.dposv(gram + ridge * np.eye(used), changes @ residual)
        return image if failed else image - weights @ self.moves[:used]
