"""Orthonormal columns, 2,000 x 20. Pymanopt is given the gradient and the Hessian by hand."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.row import UNLIMITED, Answer, Peer, Row, Score, ladder

SIDE, COUNT = 2000, 20


class Energy(NamedTuple):
    """trace(X.T @ matrix @ X) + repulsion * sum(density**2), with density = sum(X**2, axis=1)."""

    matrix: Any
    repulsion: float
    start: np.ndarray

    def value(self, X: np.ndarray) -> float:
        value = np.vdot(X, self.matrix @ X)
        if self.repulsion:
            density = np.einsum("ij,ij->i", X, X)
            value += self.repulsion * density @ density
        return float(value)

    def gradient(self, X: np.ndarray) -> np.ndarray:
        gradient = 2 * (self.matrix @ X)
        if self.repulsion:
            gradient += 4 * self.repulsion * np.einsum("ij,ij->i", X, X)[:, None] * X
        return gradient

    def hessian(self, X: np.ndarray, Z: np.ndarray) -> np.ndarray:
        product = 2 * (self.matrix @ Z)
        if self.repulsion:
            product += 4 * self.repulsion * np.einsum("ij,ij->i", X, X)[:, None] * Z
            product += 8 * self.repulsion * np.einsum("ij,ij->i", X, Z)[:, None] * X
        return product


def _energy(matrix: Any, repulsion: float) -> Energy:
    start = np.random.default_rng(1).standard_normal((matrix.shape[0], COUNT))
    return Energy(matrix, repulsion, np.linalg.qr(start)[0])


def trapped(repulsion: float, side: int = SIDE) -> Energy:
    """Particles on a line, in a harmonic trap."""
    grid, step = np.linspace(-10, 10, side, retstep=True)
    kinetic = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side)) / step**2
    return _energy(sp.csr_array(kinetic + sp.diags_array(grid**2)) / 2, repulsion / step)


def dense(repulsion: float, side: int = SIDE) -> Energy:
    matrix = np.random.default_rng(0).standard_normal((side, side))
    return _energy((matrix + matrix.T) / np.sqrt(2 * side), repulsion)


def with_talweg(task: Energy) -> Answer:
    import talweg as tw

    X = tw.Variable(task.start.shape, start=task.start)
    energy = tw.trace(X.T @ (task.matrix @ X))
    if task.repulsion:
        energy = energy + task.repulsion * tw.sum_squares(tw.sum(X**2, axis=1))
    result = tw.Problem(minimize=energy, subject_to=[X.T @ X == np.eye(COUNT)]).solve()
    return {"X": result[X], "status": str(result.status)}


def with_pymanopt(manifold: str, optimizer: str, task: Energy, tolerance: float) -> Answer:
    import pymanopt

    space = getattr(pymanopt.manifolds, manifold)(*task.start.shape)
    wrap = pymanopt.function.numpy(space)
    problem = pymanopt.Problem(
        space,
        wrap(lambda X: task.value(X)),
        euclidean_gradient=wrap(lambda X: task.gradient(X)),
        euclidean_hessian=wrap(lambda X, Z: task.hessian(X, Z)),
    )
    limits = {"max_iterations": UNLIMITED, "max_cost_evaluations": UNLIMITED}
    solver = getattr(pymanopt.optimizers, optimizer)(
        min_gradient_norm=tolerance, verbosity=0, **limits
    )
    return {"X": solver.run(problem, initial_point=task.start).point}


def score(task: Energy, answer: Answer) -> Score:
    X = np.asarray(answer["X"])
    return Score([task.value(X)], violation=abs(X.T @ X - np.eye(COUNT)).max())


PEERS = [
    Peer(
        "pymanopt",
        f"{optimizer}, {manifold}",
        partial(with_pymanopt, manifold, optimizer),
        tolerances=ladder(1, -7),
    )
    for optimizer in ("TrustRegions", "ConjugateGradient")
    for manifold in ("Grassmann", "Stiefel")
]

ROWS = {
    name: Row(
        partial(build, repulsion),
        with_talweg,
        PEERS,
        score,
        miniature=partial(build, repulsion, 60),
    )
    for name, build, repulsion in [
        ("Kohn-Sham energy, sparse 2,000 x 20", trapped, 1.0),
        ("Kohn-Sham energy, dense 2,000 x 20", dense, 1.0),
        ("lowest eigenvectors, sparse 2,000 x 20", trapped, 0.0),
        ("lowest eigenvectors, dense 2,000 x 20", dense, 0.0),
    ]
}
