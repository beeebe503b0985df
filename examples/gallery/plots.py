"""Draw one of each plot, for docs/plots.md."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import talweg as tw
from talweg import plots


def lasso(panels, rng):
    A = rng.standard_normal((100, 40))
    b = A[:, :4] @ [3.0, -2.0, 1.0, 0.5] + 2 * rng.standard_normal(100)
    x, mu = tw.Variable(40, name="x"), tw.Parameter(1.0, name="mu")

    def path(rows):
        problem = tw.Problem(tw.mean((A[rows] @ x - b[rows]) ** 2) + mu * tw.norm1(x))
        return problem.path(mu, weights)

    weights, folds = np.geomspace(7, 0.02, 30), np.arange(100) % 5
    errors = np.transpose(
        [((path(folds != k)[x] @ A.T - b)[:, folds == k] ** 2).mean(axis=1) for k in range(5)]
    )
    best = weights[errors.mean(axis=1).argmin()]
    plots.coefficient_path(path(slice(None)), x, chosen=best, labelled=4, axes=panels["path"])
    plots.cross_validation(weights, errors, chosen=best, axes=panels["folds"])


def main(folder):
    figure, rng = Figure(figsize=(12, 6.5), layout="constrained"), np.random.default_rng(0)
    rows = [["path", "folds", "steps"], ["fit", "line", "plate"], ["residuals", "line", "plate"]]
    panels = figure.subplot_mosaic(rows, height_ratios=[4, 3, 1])
    lasso(panels, rng)

    x = np.linspace(0, 5, 30)
    y = 3 * np.exp(-0.9 * x) + 0.5 + 0.2 * rng.standard_normal(30)
    decay = tw.curve_fit(lambda x, a, b, c: a * np.exp(-b * x) + c, x, y, [1, 5, 0])
    plots.convergence(decay, axes=panels["steps"])
    plots.fit(decay, x, y, axes=(panels["fit"], panels["residuals"]))

    s, t = tw.Interval(0, 6, 24, name="s"), tw.Interval(0, 6, 24, name="t")
    q, w = tw.Function(t, 2, name="q"), tw.Function((s, t), name="w")
    motion = tw.derivative(q) == np.array([[0, 1], [-2, -0.5]]) @ q
    plots.function(tw.Problem(subject_to=[motion, q(0) == [1, 0]]).solve()[q], axes=panels["line"])
    energy = tw.derivative(w, s) ** 2 + tw.derivative(w, t) ** 2 + (w - tw.sin(s) * t) ** 2
    plots.function(tw.Problem(tw.integral(energy)).solve()[w], axes=panels["plate"])
    figure.savefig(Path(folder) / "plots.png", dpi=70)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else ".")
