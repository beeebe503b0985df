"""Denoising with few nonzeros under a tall isometry, such as a wavelet transform that pads.

A row of length one is orthogonal to all the others, so it is thresholded exactly. The shorter rows,
at the edge, are dependent: they are zeroed one at a time, the cheapest first.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.sparsity import Budget

#: With more rows at the edge, or entries in them, they are kept or zeroed all together.
_MOST_ROWS, _MOST_ENTRIES = 800, 2e7


#: The edge rows that are still nonzero, the squared distance moved, and the point; None is zero.
_Stage = tuple[Array, float, Array | None]


class Isometry(Protocol):
    def apply(self, x: Array) -> Array: ...

    def adjoint(self, y: Array) -> Array: ...


def sparse_fits(frame: Isometry, data: Array, budget: Budget) -> Iterator[Array]:
    """Points x with a low |x - data|**2 + the cost of frame @ x: the best, then a plainer one."""
    values = frame.apply(data)
    probe = np.random.default_rng(0).uniform(1, 2, len(values))
    image = frame.apply(frame.adjoint(probe))
    inner = abs(image - probe) <= 1e-10
    edge = (~inner & (image != 0)).nonzero()[0]
    gains = np.where(inner, values**2, 0.0)

    def interior(kept: Array) -> Array:
        """The inner rows worth keeping, beside these of the edge."""
        left = budget.capacity - budget.usage[:, kept].sum(axis=1)
        return budget._replace(capacity=left).most_gainful(gains)

    def synthesis(wanted: Array, x: Array) -> Array:
        for _ in range(2):
            x = x + frame.adjoint(inner * (wanted - frame.apply(x)))
        return x

    outer = synthesis(np.zeros(len(values)), data)
    stages: list[_Stage] = [(edge, 0.0, outer)]
    basis = None
    if 0 < len(edge) <= min(_MOST_ROWS, _MOST_ENTRIES / len(data)):
        rows = [frame.adjoint(np.eye(1, len(values), row)[0]) for row in edge]
        basis, factor = np.linalg.qr(np.transpose(rows))
        stages = list(_zeroed_in_turn(factor.T.copy(), basis.T @ data, edge))
    stages.append((edge[:0], float(outer @ outer), None))

    # The inner gains in falling order price any number of them at once.
    net, counted = np.maximum(gains - budget.costs, 0.0), budget.usage.sum(axis=0) > 0
    totals = np.append(0.0, np.sort(net[counted])[::-1].cumsum())
    most = int(budget.capacity[0] / budget.usage.max()) if counted.any() else 0

    def value(stage: _Stage) -> float:
        left = most - np.count_nonzero(counted[stage[0]])
        return stage[1] + budget.costs[stage[0]].sum() - totals[left] if left >= 0 else np.inf

    for kept, _, part in min(stages, key=value), stages[-1]:
        x = 0.0 * data if part is None else part if basis is None else basis @ part
        yield synthesis(values * interior(kept), x)


def _zeroed_in_turn(rows: Array, point: Array, names: Array) -> Iterator[_Stage]:
    """Each time, project out the row that moves the point least."""
    start, done = point, np.zeros((0, len(point)))
    while True:
        squares = np.einsum("ij,ij->i", rows, rows)
        alive = squares > (8 * EPSILON) ** 2
        if not alive.any():
            return
        rows, squares, names = rows[alive], squares[alive], names[alive]
        yield names, float(np.sum((point - start) ** 2)), point
        cheapest = ((rows @ point) ** 2 / squares).argmin()
        direction = rows[cheapest] - (done @ rows[cheapest]) @ done
        direction /= np.linalg.norm(direction)
        done, point = np.vstack([done, direction]), point - direction * (direction @ point)
        rows -= np.outer(rows @ direction, direction)
        rows[cheapest] = 0.0
