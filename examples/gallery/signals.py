"""Steps, trends and their knots."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import talweg as tw


def main(folder):
    rng, t = np.random.default_rng(0), np.arange(400)
    steps = np.repeat([0.0, 2.0, 0.5, 3.0, 1.5], 80) + 0.4 * rng.standard_normal(400)
    trend = np.interp(t, [0, 90, 170, 300, 399], [0, 3, 1, 1.5, 4]) + 0.4 * rng.standard_normal(400)
    counts = rng.poisson(np.exp(2 + np.sin(t / 45)))
    x = tw.Variable(400)
    panels = [
        ("Total variation", steps, tw.sum_squares(x - steps), 1, 16, x),
        ("Linear trend", trend, tw.sum_squares(x - trend), 2, 300, x),
        (
            "Quadratic trend in a Poisson log-rate",
            counts,
            tw.sum(tw.exp(x)) - counts @ x,
            3,
            2e4,
            tw.exp(x),
        ),
    ]
    figure, axes = plt.subplots(3, figsize=(7, 6), sharex=True, layout="constrained")
    for axis, (title, data, loss, order, weight, shown) in zip(axes, panels, strict=True):
        result = tw.Problem(minimize=loss + weight * tw.norm1(tw.diff(x, order))).solve()
        knots, fit = np.flatnonzero(np.diff(result[x], order)) + order // 2, result[shown]
        axis.plot(t, data, ".", color="0.75", markersize=3)
        axis.plot(t, fit)
        axis.plot(knots, fit[knots], "o", markersize=4)
        axis.set_title(f"{title}: {len(knots)} knots", fontsize=10)
    figure.savefig(Path(folder) / "signals.png", dpi=90)
    plt.close(figure)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "docs/pictures")
