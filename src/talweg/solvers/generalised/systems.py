"""Newton's equations, factored as the rows' structure allows.

design.T @ (curvatures * (design @ dx)) + kinks.T @ dy = force,    dy = weights * (kinks @ dx + u)
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, PerEntry
from talweg.linear.ldl import SparseLDL
from talweg.linear.ordering import fills_in
from talweg.linear.row_stack import RowStack, scale_rows
from talweg.solvers.piecewise.newton import Cholesky

#: Rotations are the first choice up to this band, or this work; and the second up to the last.
_NARROW, _LITTLE_WORK, _MOST_WORK = 12, 2e6, 1e9
#: Bands up to this width have a kernel of their own.
_UNROLLED = 5
#: The longest side of a dense factor, and the side under which nothing else is worth setting up.
_LARGEST_DENSE, _SMALL_DENSE = 6000, 200
#: In normal equations a kink is at most this much stiffer than the data, or it would erase them.
_STIFFEST = 1e11
#: The low-rank correction needs a core with at least this share of the long rows' diagonal.
_FIRMNESS = 1e-9
#: Since it cancels what the core's inverse magnifies, its short and long rows are kept softer.
_STIFFEST_WIDE = 1e7, 1e3


class System(ABC):
    #: Whether it takes the weights as they are, however large, and gives dy accurately.
    is_orthogonal = False

    def __init__(self, kinks: RowStack, design: RowStack) -> None:
        self.kinks, self.design, self.width = kinks, design, kinks.shape[1]

    @abstractmethod
    def factor(self, weights: Array, curvatures: Array, firmness: Array) -> None:
        """`firmness` is the curvature that the data give each coordinate, roughly; positive."""

    @abstractmethod
    def solve(self, force: Array, u: Array) -> tuple[Array, Array]:
        """dx and dy."""


def systems_for(kinks: RowStack, design: RowStack) -> Iterator[System]:
    """The quickest system, then a more accurate one if there is any."""
    width, parts = kinks.shape[1], kinks.parts + design.parts
    band = max(map(_band, parts))
    work = (kinks.shape[0] + design.shape[0]) * float(band) ** 2
    if band > _NARROW and work > _LITTLE_WORK:
        long = sum(len(part) for part in parts if not sp.issparse(part))
        if width <= _SMALL_DENSE or 2 * long >= width:
            yield _Dense(kinks, design)
        else:
            system = _Sparse(kinks, design)
            is_full = width <= _LARGEST_DENSE and fills_in(system.pattern())
            if not is_full:
                yield system
            if is_full or (long and width <= _LARGEST_DENSE):
                yield _Dense(kinks, design)
    if band <= _NARROW or work <= _MOST_WORK:
        yield _Banded(kinks, design, band)


def _band(part: Any) -> int:
    if not sp.issparse(part):
        return int(part.shape[1])
    filled = np.flatnonzero(np.diff(part.indptr))
    reach = part.indices[part.indptr[filled + 1] - 1] - part.indices[part.indptr[filled]]
    return int(reach.max(initial=0)) + 1


class _Banded(System):
    """Smooth rows of one entry go into the diagonal, and all others are rotated into it."""

    is_orthogonal = True

    def __init__(self, kinks: RowStack, design: RowStack, band: int) -> None:
        super().__init__(kinks, design)
        self.is_diagonal = design.counts.max(initial=0) <= 1
        parts = kinks.parts if self.is_diagonal else kinks.parts + design.parts
        matrix = RowStack(parts, self.width).matrix()
        counts = np.diff(matrix.indptr)
        firsts = np.append(matrix.indices, 0)[matrix.indptr[:-1]].astype(np.intp)
        rows, owners = np.zeros((len(counts), band)), np.arange(len(counts)).repeat(counts)
        rows[owners, matrix.indices - firsts[owners]] = matrix.data
        in_order = (firsts[1:] >= firsts[:-1]).all()
        self.order = slice(None) if in_order else np.argsort(firsts, kind="stable")
        self.rows, self.firsts = rows[self.order], firsts[self.order]
        self.band = (0,) * band if band <= _UNROLLED else ()
        self.pivots, self.upper = np.ones(self.width + band), np.zeros((self.width + band, band))
        self.turns, self.leftover = np.empty((*rows.shape, 3)), np.empty(len(rows))
        self.force = np.zeros(len(self.pivots))

    def factor(self, weights: Array, curvatures: Array, firmness: Array) -> None:
        from talweg.kernels.banded import rotate_rows

        # A coordinate that nothing determines stays where it is.
        self.pivots[: self.width] = 1e-20 * firmness
        if self.is_diagonal:
            self.pivots[: self.width] += self.design.squared.adjoint(curvatures)
        else:
            weights = np.append(weights, curvatures)
        self.upper.fill(0.0)
        factors = self.pivots, self.upper, self.turns, self.leftover
        rotate_rows(self.band, self.rows, self.firsts, weights[self.order], *factors)

    def solve(self, force: Array, u: Array) -> tuple[Array, Array]:
        from talweg.kernels.banded import solve_rotated

        count, dx, dy = len(u), np.empty(len(self.pivots)), np.empty(len(self.rows))
        self.force[: self.width] = force
        u = u if self.is_diagonal else np.append(u, np.zeros(len(dy) - count))
        factors = self.pivots, self.upper, self.turns, self.leftover
        solve_rotated(self.band, self.firsts, *factors, self.force, u[self.order], dx, dy)
        if not isinstance(self.order, slice):
            dy[self.order] = dy.copy()
        return dx[: self.width], dy[:count]


class _Normal(System):
    """Normal equations. A kink whose weight is capped yields a little, which later steps mend."""

    def __init__(self, kinks: RowStack, design: RowStack) -> None:
        super().__init__(kinks, design)
        both = RowStack(kinks.parts + design.parts, self.width)
        is_short = [sp.issparse(part) for part in both.parts]
        self.is_short = np.repeat(is_short, [part.shape[0] for part in both.parts])
        self.short = RowStack([p for p in both.parts if sp.issparse(p)], self.width).matrix()
        self.short_columns = self.short.T.tocsr()
        long = [part for part in both.parts if not sp.issparse(part)]
        self.long = long[0] if len(long) == 1 else np.vstack([np.zeros((0, self.width)), *long])
        self.lengths = kinks.squared.apply(np.ones(self.width))
        self.stiffest: PerEntry = _STIFFEST

    def factor(self, weights: Array, curvatures: Array, firmness: Array) -> None:
        around = self.kinks.squared.apply(np.maximum(firmness, np.median(firmness)))
        self.weights = np.fmin(weights, self.stiffest * around / self.lengths**2)
        self.curvatures, weights = curvatures, np.append(self.weights, curvatures)
        core = self.short_columns @ scale_rows(self.short, weights[self.is_short])
        self._factor(core, weights[~self.is_short], firmness)

    @abstractmethod
    def _factor(self, core: Any, long_weights: Array, firmness: Array) -> None: ...

    @abstractmethod
    def _solve(self, force: Array) -> Array: ...

    def solve(self, force: Array, u: Array) -> tuple[Array, Array]:
        kinks, design = self.kinks, self.design
        dx, dy, left = np.zeros(self.width), self.weights * u, force
        for is_last in False, True:  # The second turn restores the balance that rounding upset.
            step = self._solve(left - kinks.adjoint(dy))
            dx, dy = dx + step, dy + self.weights * kinks.apply(step)
            if not is_last:
                left = force - design.adjoint(self.curvatures * design.apply(dx))
        return dx, dy


class _Dense(_Normal):
    _known: tuple[Array, Array] | None = None

    def _factor(self, core: Any, long_weights: Array, firmness: Array) -> None:
        if self._known is None or not np.array_equal(self._known[0], long_weights):
            rows = scale_rows(self.long, np.sqrt(long_weights))
            self._known = long_weights, rows.T @ rows
        gram = core.toarray()
        gram += self._known[1]
        gram[np.diag_indices(self.width)] += EPSILON * firmness
        self.cholesky = Cholesky(gram)

    def _solve(self, force: Array) -> Array:
        return self.cholesky.solve(force)


class _Sparse(_Normal):
    """A sparse factor of the short rows, with a correction of low rank for a wide design."""

    def __init__(self, kinks: RowStack, design: RowStack) -> None:
        super().__init__(kinks, design)
        self.ldl: SparseLDL | None = None
        self._stored = np.zeros(0, int)
        if len(self.long):
            self.stiffest = np.where(self.is_short[: kinks.shape[0]], *_STIFFEST_WIDE)

    def pattern(self) -> Any:
        return (abs(self.short_columns) @ abs(self.short) + sp.eye_array(self.width)).tocsr()

    def _factor(self, core: Any, long_weights: Array, firmness: Array) -> None:
        lift = 8 * EPSILON * core.diagonal() + (_FIRMNESS if len(self.long) else EPSILON) * firmness
        upper = sp.triu(core + sp.diags_array(lift), format="csc")
        if self.ldl is not None and np.array_equal(upper.indices, self._stored):
            self.ldl.refactor(upper)
        else:  # SciPy's product drops entries that happen to be zero.
            self.ldl, self._stored = SparseLDL(upper), upper.indices
        if len(self.long):
            self.rows = scale_rows(self.long, np.sqrt(long_weights))
            self.solved = np.array([self.ldl.solve(row) for row in self.rows])
            self.cholesky = Cholesky(np.eye(len(self.rows)) + self.rows @ self.solved.T)

    def _solve(self, force: Array) -> Array:
        assert self.ldl is not None
        step = self.ldl.solve(force)
        if len(self.long):
            step -= self.cholesky.solve(self.rows @ step) @ self.solved
        return step
