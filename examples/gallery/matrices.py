"""Draw the recovered ranks of docs/matrices.md."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import talweg as tw


def completion(spectrum, ranks):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((60, 4)) @ rng.standard_normal((4, 80))
    seen = rng.random(truth.shape) < 0.4
    noisy = truth + 0.3 * rng.standard_normal(truth.shape)
    X, mu = tw.Variable(truth.shape), tw.Parameter(4.0)
    problem = tw.Problem(tw.sum_squares(X[seen] - noisy[seen]) / 2 + mu * tw.nuclear_norm(X))
    for matrix, style, label in [
        (seen * noisy / seen.mean(), "C7.", "gaps as zeros, rescaled"),
        (truth, "k_", "truth"),
        (problem.solve()[X], "C3o", "completed"),
    ]:
        values = np.linalg.svd(matrix, compute_uv=False)[:12]
        spectrum.plot(range(1, 13), values, style, label=label, fillstyle="none")
    spectrum.set(title="Singular values at mu = 4", xlabel="index")
    spectrum.legend(frameon=False, fontsize=8)
    path = problem.path(mu, count=30)
    ranks.semilogx(path.values, np.linalg.matrix_rank(path[X]), "C3.-", drawstyle="steps-mid")
    ranks.axhline(4, color="k", linestyle="--", linewidth=0.8)
    ranks.set(title="Rank along the default path (truth: 4)", xlabel="mu")


def separation(panels):
    rng, wave = np.random.default_rng(0), np.linspace(0, 3 * np.pi, 64)
    M = np.sin(wave[:48, None] + wave) + np.outer(wave[:48], wave[::-1]) / 60
    M += (rng.random(M.shape) < 0.08) * rng.choice([-2, 2], M.shape)
    L, S = tw.Variable(M.shape), tw.Variable(M.shape)
    result = tw.Problem(tw.nuclear_norm(L) + tw.norm1(S) / 8, subject_to=[L + S == M]).solve()
    titles = "Data", f"L: rank {result[tw.rank(L)]:.0f}", f"S: {np.count_nonzero(result[S])} spikes"
    for panel, matrix, title in zip(panels, (M, result[L], result[S]), titles, strict=True):
        panel.imshow(matrix, cmap="RdBu_r", vmin=-2.5, vmax=2.5, interpolation="nearest")
        panel.set(title=title, xticks=[], yticks=[])


def main(folder):
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[5, 4])
    completion(*top.subplots(1, 2))
    separation(bottom.subplots(1, 3))
    figure.savefig(Path(folder) / "matrices.png", dpi=90)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[2] / "docs" / "pictures")
