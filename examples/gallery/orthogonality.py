"""Draw the picture in docs/orthogonality.md."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from matplotlib.figure import Figure

import talweg as tw


def orbitals(left, middle):
    grid, step = np.linspace(-6, 6, 300, retstep=True)
    kinetic = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(300, 300)) / step**2
    hamiltonian = (kinetic + sp.diags_array(grid**2)) / 2
    X = tw.Variable((300, 5))
    density, orthonormal = tw.sum(X**2, axis=1), X.T @ X == np.eye(5)
    for repulsion in 0, 2:
        energy = tw.trace(X.T @ (hamiltonian @ X)) + repulsion / step * tw.sum_squares(density)
        result = tw.Problem(energy, subject_to=[orthonormal]).solve()
        middle.plot(grid, result[density] / step, label=f"repulsion {repulsion}")
    # The multipliers' eigenvectors pick the orbitals that each have one energy.
    levels, turn = np.linalg.eigh(-result.multiplier(orthonormal))
    left.plot(grid, levels + 0.4 * result[X] @ turn / np.sqrt(step))
    left.set_title("Orbitals, each at its energy")
    middle.set_title("Their density")
    middle.legend(loc="lower center", frameon=False)


def charges(axes):
    X, (i, j) = tw.Variable((12, 3)), np.triu_indices(12, 1)
    distances = tw.norm(X[i] - X[j], 2, axis=1)
    result = tw.Problem(tw.sum(1 / distances), subject_to=[tw.norm(X, 2, axis=1) == 1]).solve()
    near = result[distances] < 1.1 * result[distances].min()
    for pair in zip(i[near], j[near], strict=True):
        axes.plot(*result[X][list(pair)].T, "o-", color="C0", linewidth=1)
    axes.set_box_aspect((1, 1, 1), zoom=1.4)
    axes.set_axis_off()
    axes.set_title("Twelve charges on a sphere")


def main(folder):
    figure = Figure((10, 3.2), layout="constrained")
    orbitals(figure.add_subplot(131), figure.add_subplot(132))
    charges(figure.add_subplot(133, projection="3d"))
    figure.savefig(folder / "orthogonality.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[2] / "docs/pictures")
