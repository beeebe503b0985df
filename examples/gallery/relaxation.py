"""Nonconvex functions, and the bounds that `relax` puts below and above them."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import talweg as tw

FUNCTIONS = {
    "sin(x)": (tw.sin, -1.0, 7.0),
    "x**3": (lambda x: x**3, -1.0, 1.2),
    "sqrt(x)": (tw.sqrt, 0.0, 4.0),
    "x * sigmoid(x)": (lambda x: x * tw.sigmoid(x), -3.0, 1.0),
}


def relaxed_values(function, lower, upper, points, sign):
    """The relaxation's best value of sign * function, with each entry held at one point."""
    x = tw.Variable(len(points), lower=lower, upper=upper)
    level = tw.Variable(len(points))
    # Written as `x == points` these would be bounds, and the envelopes would shrink onto them.
    held = tw.cumsum(x) == np.cumsum(points)
    problem = tw.Problem(sign * tw.sum(level), subject_to=[level == function(x), held])
    return problem.relax().solve()[level]


def main(folder):
    figure, axes = plt.subplots(1, len(FUNCTIONS), figsize=(10, 2.6), layout="constrained")
    for axis, (name, (function, lower, upper)) in zip(axes, FUNCTIONS.items(), strict=True):
        points = np.linspace(lower, upper, 123)[1:-1]
        below, above = (relaxed_values(function, lower, upper, points, sign) for sign in (1, -1))
        axis.fill_between(points, below, above, alpha=0.3, label="relaxation")
        axis.plot(points, function(points), "k", label="function")
        axis.set_title(name)
    axes[1].legend()
    figure.savefig(Path(folder) / "relaxation.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "docs/pictures")
