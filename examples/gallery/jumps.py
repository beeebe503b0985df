"""A piecewise constant signal, recovered by counting its jumps and by total variation."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import talweg as tw


def main(folder):
    truth = np.repeat([0.0, 2.0, 0.8, 3.0, 1.5, -0.5, 0.7], [70, 50, 90, 20, 80, 40, 50])
    noisy = truth + 0.5 * np.random.default_rng(1).standard_normal(len(truth))
    x = tw.Variable(len(truth))
    sizes = {"3 * norm0(diff(x))": tw.norm0, "8 * norm1(diff(x))": tw.norm1}
    figure, axes = plt.subplots(2, figsize=(8, 4.6), sharex=True, layout="constrained")
    for panel, (title, size), weight in zip(axes, sizes.items(), (3, 8), strict=True):
        fit = tw.Problem(minimize=tw.sum_squares(x - noisy) + weight * size(tw.diff(x))).solve()[x]
        panel.plot(noisy, ".", color="0.75", markersize=3, label="data")
        panel.plot(truth, "k--", linewidth=0.8, drawstyle="steps-mid", label="truth, 6 jumps")
        panel.plot(fit, "C3", drawstyle="steps-mid", label="fit")
        panel.set_title(f"{title}: {np.count_nonzero(abs(np.diff(fit)) > 1e-9)} jumps", loc="left")
    axes[0].legend(loc="upper right", ncols=3, frameon=False)
    axes[1].set_xlabel("sample")
    figure.savefig(Path(folder) / "jumps.png", dpi=90)
    plt.close(figure)


if __name__ == "__main__":
    main(Path(__file__).parents[2] / "docs" / "pictures")
