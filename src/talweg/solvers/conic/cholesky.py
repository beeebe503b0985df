"""Mehrotra's predictor-corrector method on dense normal equations.

Once the factors of a linear, quadratic or second-order program fill in, LAPACK computes them
several times faster than the libraries' sparse methods do. Like those, this only proposes an
answer, and it leaves programs without one to them.
"""

import math
import time
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas, lapack

from talweg.arrays import Array
from talweg.linear.lengthy import dpotrf
from talweg.solvers.conic.backends import Effort
from talweg.solvers.conic.program import Claim, Program, Proposal
from talweg.solvers.conic.substitution import Substitution
from talweg.solvers.conic.symmetric import Cones, HalfLines

_MOST_ITERATIONS = 60
#: The run ends if the error has not halved in this many iterations.
_PATIENCE = 8
#: The weight of the equalities' squares, which keep the matrix definite where bounds do not.
_AUGMENTATION = 1e4
#: A factorisation of so many columns costs enough to be worth one more corrector, up to three.
_CORRECTED_WIDTH = 400


class _Limits:
    """The program's rows and bounds: `sides - signs * quantities[places]` lies in the `cones`.

    The rest are equalities.
    """

    def __init__(self, program: Program) -> None:
        self.matrix, self.height, self.width = program.matrix, program.height, program.width
        self.transpose = self.matrix.T
        low, high = np.r_[program.low, program.lower], np.r_[program.high, program.upper]
        self.equal = (low == high).nonzero()[0]
        self.equal = self.equal[(self.equal < program.flat) | (self.equal >= self.height)]
        floors = ((low < high) & (low > -1e19)).nonzero()[0]
        ceilings = ((low < high) & (high < 1e19)).nonzero()[0]
        lines = np.ones(len(floors) + len(ceilings), np.intp)
        self.cones = HalfLines(len(lines))
        if program.curved.size:
            ceilings = np.r_[ceilings, program.flat : self.height]
            self.cones = Cones(np.r_[lines, program.curved.lengths])
        self.places, self.sides = np.r_[floors, ceilings], np.r_[-low[floors], high[ceilings]]
        self.signs = np.r_[-np.ones(len(floors)), np.ones(len(ceilings))]
        self.targets = high[self.equal]

    def at(self, x: Array) -> tuple[Array, Array]:
        """The left sides of the inequalities and of the equalities."""
        quantities = np.concatenate((self.matrix @ x, x))
        return self.signs * quantities[self.places], quantities[self.equal]

    def gathered(self, unequal: Array, equal: Array | float) -> Array:
        """For each quantity, the sum over its limits."""
        totals = np.bincount(self.places, unequal, self.height + self.width).astype(float)
        totals[self.equal] = equal
        return totals

    def adjoint(self, unequal: Array, equal: Array) -> Array:
        totals = self.gathered(self.signs * unequal, equal)
        return self.transpose @ totals[: self.height] + totals[self.height :]


class _Rows:
    """Those of a CSR array. The full ones multiply faster as a dense block."""

    def __init__(self, rows: Any) -> None:
        self.full = np.diff(rows.indptr) > rows.shape[1] / 20
        self.dense, self.sparse = rows[self.full].toarray(), rows[~self.full]
        self.transpose, self.counts = self.sparse.T.tocsr(), np.diff(self.sparse.indptr)

    def add_squares(self, weights: Array, matrix: Array) -> None:
        """Add rows.T @ diag(weights) @ rows to the lower triangle of a matrix in Fortran order."""
        if self.sparse.nnz:
            weighted = self.sparse.copy()
            weighted.data *= weights[~self.full].repeat(self.counts)
            squares = self.transpose @ weighted
            starts = np.arange(0, matrix.size, len(matrix)).repeat(np.diff(squares.indptr))
            matrix.reshape(-1, order="F")[starts + squares.indices] += squares.data
        for sign in 1.0, -1.0:
            if (chosen := sign * weights[self.full] > 0).any():
                roots = self.dense[chosen]
                roots *= np.sqrt(sign * weights[self.full][chosen, None])
                blas.dsyrk(sign, roots.T, 1.0, matrix, lower=True, overwrite_c=True)


class _Normal:
    """Factors of P + G.T @ inv(W @ W) @ G, and of its Schur complement on the equalities."""

    def __init__(self, program: Program, limits: _Limits) -> None:
        self.limits, self.curvature = limits, program.curvature
        rows = program.entries.sparse().tocsr()
        self.rows = _Rows(rows)
        every = sp.vstack([rows, sp.eye_array(program.width)], format="csr")
        self.equalities = every[limits.equal].toarray().T
        self.limited = every[limits.places] if program.curved.size else None
        self.factor = np.empty((program.width, program.width), order="F")

    def factorise(self, slacks: Array, duals: Array) -> bool:
        height, cones, matrix = self.limits.height, self.limits.cones, self.factor
        cones.scale(slacks, duals)
        totals = self.limits.gathered(cones.weights, _AUGMENTATION)
        matrix.fill(0.0)
        self.rows.add_squares(totals[:height], matrix)
        if cones.bends is not None:
            _Rows(cones.bends @ self.limited).add_squares(np.ones(cones.bends.shape[0]), matrix)
        if self.curvature is not None:
            matrix[self.curvature.rows, self.curvature.columns] += self.curvature.values
        np.fill_diagonal(matrix, (matrix.diagonal() + totals[height:]) * (1 + 1e-14) + 1e-10)
        if dpotrf(matrix, lower=True, clean=False, overwrite_a=True)[1]:
            return False
        if not self.equalities.size:
            return True
        self.coupling = blas.dtrsm(1.0, matrix, self.equalities, lower=True)
        schur = self.coupling.T @ self.coupling
        np.fill_diagonal(schur, schur.diagonal() * (1 + 1e-12))
        self.schur, failure = dpotrf(schur, lower=True)
        return not failure

    def solve(self, top: Array, bottom: Array) -> tuple[Array, Array]:
        """The steps of the coordinates and of the equalities' multipliers."""
        top = top + _AUGMENTATION * (self.equalities @ bottom)
        half, change = blas.dtrsv(self.factor, top, lower=True), bottom
        if len(bottom):
            change = lapack.dpotrs(self.schur, half @ self.coupling - bottom, lower=True)[0]
            half -= self.coupling @ change
        return blas.dtrsv(self.factor, half, lower=True, trans=True), change


class _Step(NamedTuple):
    x: Array
    y: Array
    slacks: Array
    z: Array
    #: How much of it the primal and the dual unknowns can take.
    primal: float
    dual: float


class _Newton(NamedTuple):
    """The factored equations at a point, and its residuals."""

    normal: _Normal
    slacks: Array
    z: Array
    gradient: Array
    excess: Array
    miss: Array

    def step(self, change: Array) -> _Step:
        """The one that removes the residuals, and changes the products of slacks and duals so."""
        normal, slacks, z, gradient, excess, miss = self
        limits, cones = normal.limits, normal.limits.cones
        push = cones.dual_step(change, -excess)
        dx, dy = normal.solve(-gradient - limits.adjoint(push, 0 * miss), -miss)
        ds = -excess - limits.at(dx)[0]
        dz = cones.dual_step(change, ds)
        lengths = [0.99 / max(cones.fall(*each), 0.99) for each in ((slacks, ds), (z, dz))]
        if normal.curvature is not None:
            lengths = [min(lengths)] * 2
        return _Step(dx, dy, ds, dz, *lengths)

    def corrected(self) -> _Step:
        """Mehrotra's step, lengthened by Gondzio's correctors."""
        cones, slacks, z = self.normal.limits.cones, self.slacks, self.z
        change, gap = -cones.product(slacks, z), slacks @ z
        step = self.step(change)
        left = (slacks + step.primal * step.slacks) @ (z + step.dual * step.z) / gap
        target = left**3 * gap / cones.count
        change += target * cones.unit - cones.product(step.slacks, step.z)
        step = self.step(change)
        for _ in range(min(len(step.x) // _CORRECTED_WIDTH, 3)):
            # Mend only the products that a longer step would take far from the target.
            primal, dual = (min(length + 0.25, 1.0) for length in (step.primal, step.dual))
            products = cones.product(slacks + primal * step.slacks, z + dual * step.z)
            mend = cones.clipped(products, target / 10, target * 10) - products
            change += cones.clipped(mend, -10 * target, np.inf)
            longer = self.step(change)
            if not longer.primal + longer.dual > 1.01 * (step.primal + step.dual):
                break
            step = longer
        return step


def _largest(*vectors: Array) -> float:
    return max(float(abs(vector).max(initial=0.0)) for vector in vectors)


def cholesky(program: Program, effort: Effort) -> Proposal:
    """For a program in natural units whose curved cones are all of second order."""
    substitution = Substitution(program)
    proposal = _iterate(substitution.reduced(), substitution.constant, effort)
    if proposal.x is None or proposal.duals is None:
        return proposal
    x, duals = substitution.restored(proposal.x, proposal.duals)
    return proposal._replace(x=x, duals=duals)


def _iterate(program: Program, constant: float, effort: Effort) -> Proposal:
    deadline, limits = time.perf_counter() + effort.seconds, _Limits(program)
    normal, sides, linear = _Normal(program, limits), limits.sides, program.linear
    cones = limits.cones
    if not len(sides) or not normal.factorise(cones.unit, cones.unit):
        return Proposal(Claim.UNFINISHED, "Singular")
    x, y = normal.solve(limits.adjoint(sides, 0 * limits.targets) - linear, limits.targets)
    slacks = sides - limits.at(x)[0]
    size = abs(slacks).mean() or 1.0
    z = cones.clipped(-slacks, 0.0, np.inf) + min(size, 1.0) * cones.unit
    slacks = cones.clipped(slacks, size, np.inf)
    errors: list[float] = []
    outcome = "Stalled"
    while True:
        bend = np.zeros(len(x)) if program.curvature is None else program.quadratic @ x
        (image, met), pull = limits.at(x), limits.adjoint(z, y)
        gradient, excess, miss = linear + bend + pull, image + slacks - sides, met - limits.targets
        objective, gap = float((linear + bend / 2) @ x) + constant, float(slacks @ z)
        errors.append(
            max(
                _largest(gradient) / (1 + _largest(linear, bend)),
                _largest(excess / (1 + abs(sides)), miss / (1 + abs(limits.targets))),
                gap / (1 + abs(objective)),
            )
        )
        taken = len(errors) - 1
        if errors[-1] <= effort.accuracy:
            break
        if taken >= _PATIENCE and not min(errors[-_PATIENCE:]) < min(errors[:-_PATIENCE]) / 2:
            break
        stopped = (taken and effort.report(objective, math.nan)) or time.perf_counter() >= deadline
        if stopped or taken in (effort.iterations, _MOST_ITERATIONS):
            outcome = "Stopped"
            break
        if not normal.factorise(slacks, z):
            break
        step = _Newton(normal, slacks, z, gradient, excess, miss).corrected()
        if not step.primal + step.dual > 0:  # Rounding has put a point outside its cone.
            break
        x, slacks = x + step.primal * step.x, slacks + step.primal * step.slacks
        y, z = y + step.dual * step.y, z + step.dual * step.z
    duals = limits.gathered(limits.signs * z, y)[: program.height]
    if errors[-1] <= 100 * effort.accuracy:  # The polish supplies the last digits.
        return Proposal(Claim.SOLVED, "Solved", x, duals, taken)
    if outcome == "Stopped":
        return Proposal(Claim.UNFINISHED, outcome, x, duals, taken)
    return Proposal(Claim.UNFINISHED, outcome, iterations=taken)
