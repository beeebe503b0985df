"""Draw the before-and-after pictures of docs/images.md."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import fft
from scipy.sparse.linalg import LinearOperator

import talweg as tw

SIDE = 96


def scene():
    down, across = np.indices((SIDE, SIDE)) / SIDE
    image = 0.15 + 0.25 * down
    image[(down - 0.38) ** 2 + (across - 0.36) ** 2 < 0.06] = 0.85
    image[(abs(down - 0.68) < 0.17) & (abs(across - 0.68) < 0.2)] = 0.6
    image[(down > 0.08) & (down < 0.36) & (across > 0.7) & (np.arange(SIDE) % 8 < 4)] = 1.0
    return image


def restorations():
    """The variable, and each picture's columns: title, observation, objective and constraints."""
    random, clean, x = np.random.default_rng(0), scene(), tw.Variable((SIDE, SIDE))
    noisy = clean + 0.15 * random.standard_normal(clean.shape)
    speckled = np.where(random.random(clean.shape) < 0.3, random.integers(0, 2, clean.shape), clean)
    known = random.random(clean.shape) < 0.4
    bell = np.exp(-(np.arange(-4, 5) ** 2) / 8)
    kernel = np.outer(bell, bell) / bell.sum() ** 2
    blurred = tw.convolve(clean, kernel, "same") + 0.01 * random.standard_normal(clean.shape)
    kept = random.random(clean.shape) < 0.15
    kept[:8, :8] = True

    def back(values):
        spectrum = np.zeros(clean.shape)
        spectrum[kept] = values
        return fft.idctn(spectrum, norm="ortho").ravel()

    def sample(image):
        return fft.dctn(image.reshape(clean.shape), norm="ortho")[kept]

    sensor, readings = LinearOperator((kept.sum(), x.size), sample, back), sample(clean)
    blur_loss = 0.5 * tw.sum_squares(tw.convolve(x, kernel, "same") - blurred)
    sensed = tw.matmul(sensor, x.ravel()) == readings
    return x, {
        "denoising": [
            ("Gaussian noise", noisy, 0.5 * tw.sum_squares(x - noisy) + 0.2 * tw.tv(x), []),
            ("Salt and pepper", speckled, tw.norm1(x - speckled) + 0.8 * tw.tv(x), []),
        ],
        "restoring": [
            ("60% missing", known * clean, tw.tv(x), [x[known] == clean[known]]),
            ("Blurred", blurred, blur_loss + 0.002 * tw.tv(x), [x >= 0, x <= 1]),
            ("16% of the spectrum", back(readings).reshape(x.shape), tw.tv(x), [sensed]),
        ],
    }


def main(folder):
    x, pictures = restorations()
    for name, columns in pictures.items():
        figure = Figure(figsize=(2.2 * len(columns), 4.7), layout="constrained")
        for pair, (title, observed, objective, constraints) in zip(
            figure.subplots(2, len(columns)).T, columns, strict=True
        ):
            result = tw.Problem(minimize=objective, subject_to=constraints).solve(tol=1e-4)
            for axes, image, text in zip(
                pair, (observed, result[x]), (title, "Restored"), strict=True
            ):
                axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
                axes.set_title(text, fontsize=10)
                axes.set_axis_off()
        figure.savefig(Path(folder) / f"{name}.png", dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
