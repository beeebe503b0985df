"""Mehrotra's predictor-corrector method on dense normal equations.

Once the factors of a linear or quadratic program fill in, LAPACK computes them several times
faster than the libraries' sparse methods do. Like those, this only proposes an answer, and it
leaves programs without one to them.
"""

import math
import time

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas, lapack

from talweg.arrays import Array
from talweg.linear.lengthy import dpotrf
from talweg.solvers.conic.backends import Effort
from talweg.solvers.conic.program import Claim, Program, Proposal
from talweg.solvers.conic.substitution import Substitution

_MOST_ITERATIONS = 60
#: The run ends if the error has not halved in this many iterations.
_PATIENCE = 8
#: The weight of the equalities' squares, which keep the matrix definite where bounds do not.
_AUGMENTATION = 1e4


class _Limits:
    """The program's rows and bounds as `signs * quantities[places] <= sides`, and equalities."""

    def __init__(self, program: Program) -> None:
        self.matrix, self.height, self.width = program.matrix, program.height, program.width
        low, high = np.r_[program.low, program.lower], np.r_[program.high, program.upper]
        self.equal = (low == high).nonzero()[0]
        floors = ((low < high) & (low > -1e19)).nonzero()[0]
        ceilings = ((low < high) & (high < 1e19)).nonzero()[0]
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
        return self.matrix.T @ totals[: self.height] + totals[self.height :]


class _Normal:
    """Factors of P + G.T @ diag(weights) @ G, and of its Schur complement on the equalities."""

    def __init__(self, program: Program, limits: _Limits) -> None:
        self.limits, self.curvature = limits, program.curvature
        rows = program.entries.sparse().tocsr()
        # Full rows multiply faster as a dense block.
        self.full = np.diff(rows.indptr) > program.width / 20
        self.dense, self.sparse = rows[self.full].toarray(), rows[~self.full]
        every = sp.vstack([rows, sp.eye_array(program.width)], format="csr")
        self.equalities = every[limits.equal].toarray().T
        self.factor = np.empty((program.width, program.width), order="F")

    def factorise(self, weights: Array) -> bool:
        height, totals = self.limits.height, self.limits.gathered(weights, _AUGMENTATION)
        matrix, row_weights = self.factor, totals[:height]
        weighted = sp.diags_array(row_weights[~self.full]) @ self.sparse
        (self.sparse.T @ weighted).toarray(out=matrix)
        if len(self.dense):
            roots = self.dense * np.sqrt(row_weights[self.full, None])
            blas.dsyrk(1.0, roots.T, 1.0, matrix, lower=True, overwrite_c=True)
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


def _reach(values: Array, steps: Array) -> float:
    """The longest share of the steps that keeps the values positive, up to a little over one."""
    return 1 / max(float((-steps / values).max()), 0.99)


def _largest(*vectors: Array) -> float:
    return max(float(abs(vector).max(initial=0.0)) for vector in vectors)


def cholesky(program: Program, effort: Effort) -> Proposal:
    """For a program in natural units that has no curved cones."""
    substitution = Substitution(program)
    proposal = _iterate(substitution.reduced(), substitution.constant, effort)
    if proposal.x is None or proposal.duals is None:
        return proposal
    x, duals = substitution.restored(proposal.x, proposal.duals)
    return proposal._replace(x=x, duals=duals)


def _iterate(program: Program, constant: float, effort: Effort) -> Proposal:
    deadline, limits = time.perf_counter() + effort.seconds, _Limits(program)
    normal, sides, linear = _Normal(program, limits), limits.sides, program.linear
    if not len(sides) or not normal.factorise(np.ones(len(sides))):
        return Proposal(Claim.UNFINISHED, "Singular")
    x, y = normal.solve(limits.adjoint(sides, 0 * limits.targets) - linear, limits.targets)
    slacks = sides - limits.at(x)[0]
    size = abs(slacks).mean() or 1.0
    slacks, z = np.maximum(slacks, size), np.maximum(-slacks, 0.0) + min(size, 1.0)
    errors: list[float] = []
    outcome = "Stalled"
    while True:
        bend = np.zeros(len(x)) if program.curvature is None else program.quadratic @ x
        (image, met), pull = limits.at(x), limits.adjoint(z, y)
        gradient, excess, miss = linear + bend + pull, image + slacks - sides, met - limits.targets
        objective, gap = float((linear + bend / 2) @ x) + constant, slacks @ z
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
        if not normal.factorise(z / slacks):
            break
        wanted = -slacks * z
        for predicting in (True, False):
            push = (wanted + z * excess) / slacks
            dx, dy = normal.solve(-gradient - limits.adjoint(push, 0 * y), -miss)
            ds = -excess - limits.at(dx)[0]
            dz = (wanted - z * ds) / slacks
            primal, dual = 0.99 * _reach(slacks, ds), 0.99 * _reach(z, dz)
            if predicting:
                centring = ((slacks + primal * ds) @ (z + dual * dz) / gap) ** 3
                wanted += centring * gap / len(z) - ds * dz
        if program.curvature is not None:
            primal = dual = min(primal, dual)
        x, slacks, y, z = x + primal * dx, slacks + primal * ds, y + dual * dy, z + dual * dz
    duals = limits.gathered(limits.signs * z, y)[: program.height]
    if errors[-1] <= 100 * effort.accuracy:  # The polish supplies the last digits.
        return Proposal(Claim.SOLVED, "Solved", x, duals, taken)
    if outcome == "Stopped":
        return Proposal(Claim.UNFINISHED, outcome, x, duals, taken)
    return Proposal(Claim.UNFINISHED, outcome, iterations=taken)
