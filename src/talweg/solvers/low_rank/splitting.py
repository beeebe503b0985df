"""A primal-dual iteration for a nuclear norm: threshold singular values, then step the duals.

When each row reads its own entry this is Douglas-Rachford splitting. Its step can be far longer
than a proximal gradient method's, and what it decomposes is still low rank plus sparse.
"""

import numpy as np

from talweg.arrays import Array, as_dense
from talweg.forms.low_rank.fit import Point
from talweg.forms.low_rank.nuclear import Nuclear
from talweg.linear.low_rank import LowRank, reciprocal, top_eigenvalue
from talweg.solvers.low_rank.anderson import Anderson
from talweg.solvers.low_rank.subspace import Subspace

#: The effects' share of what the step sizes may add up to, the matrix's being one.
_EFFECTS_SHARE = 0.3
#: Extrapolation remembers this many steps, on problems with at most this many numbers in a step.
_MEMORY, _MOST_REMEMBERED = 12, 800_000


class Splitting:
    """`point`, `rows` and `duals` are the latest iterate, whose matrix has an exact rank."""

    def __init__(self, form: Nuclear, start: Point | None) -> None:
        self.form, self.fit = form, form.fit
        fit, reader = self.fit, self.fit.reader
        self.subspace = Subspace(reader.shape)
        self.loads, self.effect_steps = form.loads, self._effect_steps()
        if len(self.effect_steps):
            self.loads = (1 + _EFFECTS_SHARE) * self.loads
        self.roots = np.sqrt(self.loads)
        self.point = fit.origin() if start is None else self._factored(start)
        self.rows = fit.rows(self.point)
        self.duals = np.zeros(len(self.rows)) if start is None else fit.slopes(self.rows)
        if not np.isfinite(self.duals).all():
            self.duals = np.zeros(len(self.rows))
        self.step = self._first_step()
        self.anchor = self.point, self.duals
        self.state: tuple[Point, Array, Array] = self.point, self.rows, self.duals
        size = reader.shape[0] * reader.shape[1] + 2 * len(self.rows)
        remembers = not reader.is_sparse and size <= _MOST_REMEMBERED
        self.anderson = Anderson(_MEMORY) if remembers else None

    def _factored(self, start: Point) -> Point:
        self.subspace.widen()
        matrix = self.subspace.shrink(None, as_dense(start.matrix), lambda values: 1e-7 * values[0])
        self.subspace.spread = 1.0
        return Point(matrix, start.effects)

    def _effect_steps(self) -> Array:
        effects, weights = self.fit.effects, 1 / self.form.loads
        if not effects.shape[1]:
            return np.zeros(0)
        units = np.sqrt(reciprocal(effects.power(2).T @ weights))
        largest = top_eigenvalue(
            lambda z: units * (effects.T @ (weights * (effects @ (units * z)))),
            np.random.default_rng(0).random(len(units)),
        )
        return _EFFECTS_SHARE * units**2 / (largest or 1.0)

    def _first_step(self) -> float:
        """The size that the matrix may have, over that of its gradient."""
        form, fit = self.form, self.fit
        primal = float(np.linalg.norm(fit.offset / self.roots))
        primal = min(primal or float(np.linalg.norm(1 / self.roots)), form.radius or np.inf)
        dual = float(np.linalg.norm(fit.slopes(fit.offset) * self.roots))
        if form.weight:
            dual = min(dual or np.inf, 6 * form.weight)
        return primal / dual if 0 < dual < np.inf else 1.0

    def advance(self) -> None:
        fit, step = self.fit, self.step
        (matrix, effects), rows, duals = self.state
        factors, rest = None, fit.reader.adjoint(-step * duals)
        if isinstance(matrix, LowRank) and fit.reader.is_sparse:
            factors = matrix
        else:
            matrix = as_dense(matrix)
            rest += matrix
        shrunk = self.subspace.shrink(factors, rest, lambda s: self.form.threshold(s, step))
        moved = (
            effects - step * self.effect_steps * (duals @ fit.effects) if len(effects) else effects
        )
        self.point = Point(shrunk, moved)
        written = self.point if factors else Point(shrunk.toarray(), moved)
        self.rows = fit.rows(written)
        self.duals = fit.dual_step(duals, 2 * self.rows - rows, step * self.loads)
        self.state = written, self.rows, self.duals
        if self.anderson is not None:
            self._extrapolate(self.anderson, as_dense(matrix), duals)

    def _extrapolate(self, anderson: Anderson, before: Array, duals: Array) -> None:
        matrix, effects = as_dense(self.state[0].matrix), self.point.effects
        change = self.step * self.roots * (self.duals - duals)
        residual = np.concatenate([(matrix - before).ravel(), change])
        image = np.concatenate([matrix.ravel(), effects, self.duals])
        ahead, cut = anderson.next(image, residual), matrix.size + len(effects)
        point = Point(ahead[: matrix.size].reshape(matrix.shape), ahead[matrix.size : cut])
        self.state = point, self.fit.rows(point), ahead[cut:]

    def rebalance(self) -> None:
        """Move the step towards the ratio of the primal to the dual distance lately travelled."""
        (point, duals), self.anchor = self.anchor, (self.point, self.duals)
        assert isinstance(self.point.matrix, LowRank)
        assert isinstance(point.matrix, LowRank)
        shift = (self.point.effects - point.effects) * np.sqrt(reciprocal(self.effect_steps))
        primal = np.hypot(self.point.matrix.distance(point.matrix), np.linalg.norm(shift))
        dual = self.step * np.linalg.norm((self.duals - duals) * self.roots)
        factor = float(np.sqrt(np.clip(primal / dual, 1e-2, 1e2))) if dual else 4.0
        if primal + dual > 0 and not 0.8 < factor < 1.25:
            self.step *= factor
            self.state = self.point, self.rows, self.duals
            if self.anderson is not None:
                self.anderson.reset()
