"""The curved cones near a solution: each is slack, at its apex, or a smooth equation h(s) = 0."""

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.cones import Curved, congruence, pack, triangle, unpack
from talweg.solvers.conic.saddle import Combinations


class _Kernel:
    """A semidefinite matrix S of low rank: N.T @ S @ N = 0, where N spans its least eigenvectors.

    The multiplier is a symmetric matrix W, and the dual is N @ W @ N.T.
    """

    def __init__(self, rows: slice, side: int, slacks: Array, duals: Array) -> None:
        self.rows, self.side = rows, side
        values, vectors = np.linalg.eigh(unpack(slacks[rows], side))
        prices = (vectors * (unpack(duals[rows], side) @ vectors)).sum(axis=0)
        self.count = int(np.count_nonzero(prices > values))
        self.basis, self.size = vectors[:, : self.count], self.count * (self.count + 1) // 2

    def multipliers(self, duals: Array) -> Array:
        return pack(self.basis.T @ unpack(duals[self.rows], self.side) @ self.basis)

    def linearise(self, slacks: Array, multipliers: Array) -> tuple[Array, Array, Array]:
        """The equations' values, their rows, and the rows of the curvature's root."""
        matrix, count = unpack(slacks[self.rows], self.side), self.count
        values, vectors = np.linalg.eigh(matrix)
        # Of all bases of the new kernel, the one nearest the old keeps the multiplier's meaning.
        left, _, right = np.linalg.svd(vectors[:, :count].T @ self.basis)
        self.basis = basis = vectors[:, :count] @ left @ right
        i, j, factors = triangle(count)
        equations = congruence(basis[:, i] * factors, basis[:, j])
        # Turning the kernel by dS costs 2 * trace(W @ N.T @ dS @ pinv(S) @ dS @ N).
        weights, axes = np.linalg.eigh(unpack(multipliers, count))
        priced = basis @ axes * np.sqrt(2 * np.maximum(weights, 0.0))
        rest = vectors[:, count:] / np.sqrt(np.maximum(values[count:], EPSILON * abs(values[-1])))
        bend = congruence(priced.repeat(rest.shape[1], axis=1), np.tile(rest, count))
        return -pack(basis.T @ matrix @ basis), equations, bend


class Faces:
    """Which part of each cone holds the solution, judged from a nearly complementary pair.

    On the boundary, h is |tail| - head, y * exp(x / y) - z or y * |z / y|**(1 / a) - x. The dual
    is -multiplier * gradient(h), which lies on the boundary of the dual cone by construction.
    """

    def __init__(self, curved: Curved, slacks: Array, duals: Array) -> None:
        self.curved, labels = curved, curved.labels()
        primal = np.sqrt(np.bincount(labels, slacks * slacks))[labels]
        dual = np.sqrt(np.bincount(labels, duals * duals))[labels]
        # On the boundary the two are orthogonal; otherwise the smaller one is on its way to zero.
        cosine = np.bincount(labels, slacks * duals)[labels] / (primal * dual + 1e-300)
        smooth = (cosine < 1e-3) & (np.minimum(primal, dual) > 1e-7 * np.maximum(primal, dual))
        self.matrices = [_Kernel(rows, side, slacks, duals) for rows, side in curved.matrices]
        apex = ~smooth & (primal < dual)
        self.apex = apex[: curved.matrices[0][0].start if self.matrices else None].nonzero()[0]
        self.heads, self.tails = curved.heads[smooth[curved.heads]], curved.tails
        self.tails = self.tails[smooth[self.tails]]
        self.owners = self.heads.searchsorted(self.tails) - 1
        self.exponential = curved.exponential[smooth[curved.exponential]]
        self.power = curved.power[smooth[curved.power]]
        self.orders = 1 / curved.exponents[smooth[curved.power]]

    def multipliers(self, duals: Array) -> Array:
        """Of the apex rows, then of the smooth equations."""
        parts = duals[self.heads], duals[self.exponential + 2], duals[self.power]
        kernels = [kernel.multipliers(duals) for kernel in self.matrices]
        return np.concatenate((duals[self.apex], *parts, *kernels))

    def linearise(self, slacks: Array, multipliers: Array, start: int, rows: Combinations) -> Array:
        """Add a row for each equation, then rows F with F.T @ F the Lagrangian's curvature.

        The cones' rows begin at `start`. Returns the equations' values.
        """
        curved, s = self.curved, slacks
        if len(self.apex):
            rows.add((start + self.apex, 1.0))
        values, bends = [-s[self.apex]], []
        weights = np.maximum(multipliers[len(self.apex) :], 0.0)
        if count := len(self.heads):
            heads, tails, owners = start + self.heads, start + self.tails, self.owners
            radii = np.sqrt(np.bincount(owners, s[self.tails] ** 2, count))
            unit = s[self.tails] / radii[owners]
            rows.put(rows.add((heads, 1.0))[owners], tails, -unit)
            values.append(radii - s[self.heads])
            # Along the boundary unit @ d(tail) is d(head), which keeps the projection sparse.
            root = np.sqrt(weights[:count] / radii)[owners]
            bends.append(((tails, root), (heads[owners], -root * unit)))
            weights = weights[count:]
        if count := len(self.exponential):
            first, (x, y, z) = start + self.exponential, curved.triples(s, self.exponential)
            ratio = x / y
            rise = np.exp(ratio)
            root = np.sqrt(weights[:count] * rise / y)
            rows.add((first, -rise), (first + 1, rise * (ratio - 1)), (first + 2, 1.0))
            values.append(y * rise - z)
            bends.append(((first, root), (first + 1, -root * ratio)))
            weights = weights[count:]
        if len(self.power):
            first, (x, y, z) = start + self.power, curved.triples(s, self.power)
            p, ratio, weights = self.orders, z / y, weights[: len(first)]
            rise, slope = abs(ratio) ** p, p * np.sign(ratio) * abs(ratio) ** (p - 1)
            root = np.sqrt(weights * p * (p - 1) * np.maximum(abs(ratio), EPSILON) ** (p - 2) / y)
            rows.add((first, 1.0), (first + 1, (p - 1) * rise), (first + 2, -slope))
            values.append(y * rise - x)
            bends.append(((first + 2, root), (first + 1, -root * ratio)))
        end, blocks = sum(map(len, values)), []
        for kernel in self.matrices:
            own = multipliers[end : (end := end + kernel.size)]
            value, equations, bend = kernel.linearise(s, own)
            rows.add_block(start + kernel.rows.start, equations)
            values.append(value)
            blocks.append((start + kernel.rows.start, bend))
        for terms in bends:
            rows.add(*terms)
        for block in blocks:
            rows.add_block(*block)
        return np.concatenate(values)
