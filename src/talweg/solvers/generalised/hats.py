"""A working set of knots for a long piecewise-linear trend under a squared loss.

With knots allowed only at some nodes, the trend is a sum of hat functions, and its values there
solve a short problem of the same kind. The duals then show where further nodes are wanted.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.forms.generalised import Answer, Generalised, Smooth
from talweg.functions.losses import Square
from talweg.linear.row_stack import RowStack

_LONG = 10_000
#: The first nodes are this far apart.
_STRIDE = 48
#: Nodes are added at these distances from the top of each run of duals outside their boxes.
_AROUND = np.array([-12, -6, -3, -2, -1, 0, 1, 2, 3, 6, 12])
#: A node is kept while its dual is within this share of its box's width from an end.
_NEAR = 0.02
_MOST_ROUNDS, _MOST_NODES = 10, 0.2


def applies(form: Generalised) -> bool:
    """Whether the kinks are the changes of slope along a line of points, each with its own loss."""
    (part, *others), size = form.kinks.parts, len(form.linear)
    if others or size < _LONG or part.shape[0] != size - 2 or (form.kinks.counts != 3).any():
        return False
    left, middle, right = part.data.reshape(-1, 3).T
    return bool(
        isinstance(form.smooth.function, Square)
        and form.smooth.design.counts.max(initial=0) == 1
        and not (form.offset.any() or form.softness.any())
        and (form.high > form.low).all()
        and (part.indices.reshape(-1, 3) == np.arange(size - 2)[:, None] + np.arange(3)).all()
        and (left * right > 0).all()
        and (abs(left + middle + right) <= 1e-14 * abs(middle)).all()
    )


class Hats:
    def __init__(self, form: Generalised) -> None:
        left, _, right = form.kinks.parts[0].data.reshape(-1, 3).T
        self.form, smooth = form, form.smooth
        self.steps = np.append(1.0, (left / right).cumprod())
        self.times = np.append(0.0, self.steps.cumsum())
        #: The row at each point is this times the change of slope there.
        self.scales = np.pad(right * self.steps[1:], 1, constant_values=1.0)
        self.low, self.high = np.pad(form.low, 1), np.pad(form.high, 1)
        #: The loss is masses @ x**2 / 2 - pulls @ x, and a constant.
        self.masses = 2 * smooth.design.squared.adjoint(smooth.weights)
        self.pulls = -2 * smooth.design.adjoint(smooth.weights * smooth.offset) - form.linear

    def search(self, solve: Callable[[Generalised], Answer | None]) -> tuple[Array, Array] | None:
        """A point close to the solution, and the sign of each row; None if knots are too many."""
        size = len(self.times)
        nodes = np.append(np.arange(0, size - 1, _STRIDE), size - 1)
        for _ in range(_MOST_ROUNDS):
            if len(nodes) > _MOST_NODES * size or (answer := solve(self._short(nodes))) is None:
                return None
            x = np.interp(self.times, self.times[nodes], answer.x)
            duals = self._duals(x, nodes, answer.duals)
            excess = np.maximum(duals - self.high, self.low - duals) / (self.high - self.low)
            excess[[0, -1]] = 0.0
            is_top = (excess[1:-1] >= excess[:-2]) & (excess[1:-1] >= excess[2:])
            tops = 1 + np.flatnonzero(is_top & (excess[1:-1] > 1e-11))
            if not len(tops):
                break
            added = np.clip(tops[:, None] + _AROUND, 0, size - 1).ravel()
            nodes = np.union1d(nodes[excess[nodes] > -_NEAR], added[excess[added] > 0])
        heading = np.zeros(size, np.int8)
        heading[nodes] = np.sign(duals[nodes]) * (abs(excess[nodes]) < 1e-14)
        return x, heading[1:-1]

    def _short(self, nodes: Array) -> Generalised:
        count, spans = len(nodes), np.diff(self.times[nodes])
        shares = np.interp(self.times, self.times[nodes], np.arange(count, dtype=float))
        shares -= np.floor(shares)
        shares[-1] = 1.0
        weighted = self.masses * shares
        mass, first, second, pull, moment = (
            np.add.reduceat(each, nodes[:-1])
            for each in (self.masses, weighted, weighted * shares, self.pulls, self.pulls * shares)
        )
        diagonal = np.append(mass - 2 * first + second, 0.0) + np.append(0.0, second)
        gram = np.array([diagonal + 1e-14 * diagonal.mean(), np.append(first - second, 0.0)])
        root = la.cholesky_banded(gram, lower=True, check_finite=False)
        pulls = np.append(pull - moment, 0.0) + np.append(0.0, moment)
        offset = -la.solve_banded((1, 0), root, pulls, check_finite=False)
        design = sp.diags_array([root[0], root[1, :-1]], offsets=[0, 1], format="csr")
        smooth = Smooth(Square(), np.full(count, 0.5), RowStack([design], count), offset)

        inner = nodes[1:-1]
        left, right = self.scales[inner] / spans[:-1], self.scales[inner] / spans[1:]
        bends = sp.diags_array(
            [left, -left - right, right], offsets=[0, 1, 2], shape=(count - 2, count), format="csr"
        )
        kinks, zeros = RowStack([bends], count), np.zeros(count - 2)
        boxes = self.low[inner], self.high[inner]
        return Generalised(smooth, kinks, zeros, *boxes, zeros, np.zeros(count), 0.0, None)

    def _duals(self, x: Array, nodes: Array, at_nodes: Array) -> Array:
        """The residuals summed twice, with the drift from the short problem's duals taken out."""
        sums = np.append(0.0, ((self.pulls - self.masses * x).cumsum()[:-1] * self.steps).cumsum())
        known = np.pad(at_nodes, 1)
        drift = np.interp(self.times, self.times[nodes], sums[nodes] - known * self.scales[nodes])
        duals = (sums - drift) / self.scales
        duals[nodes] = known
        return duals
