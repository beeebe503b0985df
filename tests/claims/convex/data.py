"""Degenerate data. Entries are short binary fractions, so that what is planted holds exactly."""

import numpy as np


def pick(rng, *options):
    return options[rng.integers(len(options))]


def numbers(rng, *shape, grid=256):
    return np.round(grid * rng.standard_normal(shape)) / grid + 0.0


def coefficients(rng, count):
    return numbers(rng, count, grid=4) * (rng.random(count) < pick(rng, 0.3, 0.7, 1.0))


def design(rng, height, width):
    """Some of its columns or rows may be repeated, zero, constant, dependent or nearly so."""
    matrix = numbers(rng, height, width, grid=pick(rng, 1, 256, 256))
    if rng.random() < 0.2:
        matrix *= rng.random(matrix.shape) < 0.4
    for _ in range(pick(rng, 0, 0, 1, 2)):
        i, j, k = rng.integers(width, size=3)
        match rng.integers(7):
            case 0:
                matrix[:, i] = pick(rng, 1, -1, 2) * matrix[:, j]
            case 1:
                matrix[:, i] = pick(rng, 0, 1)
            case 2:
                matrix[:, i] = matrix[:, j] - matrix[:, k]
            case 3:
                matrix[:, i] = matrix[:, j] + numbers(rng, height, grid=4) / pick(rng, 2**8, 2**14)
            case 4:
                matrix[rng.integers(height)] = pick(rng, 0, matrix[0])
            case 5:
                matrix = matrix / 8 + matrix[:, [j]]
            case 6:
                rank = max(min(height, width) // 2, 1)
                matrix = numbers(rng, height, rank, grid=4) @ numbers(rng, rank, width, grid=4)
    return matrix


def response(rng, fitted):
    """It may fit perfectly, or have outliers or ties, or be constant."""
    noise = numbers(rng, len(fitted))
    outliers = 8 * noise * (rng.random(len(fitted)) < 0.2)
    constant = np.full(len(fitted), pick(rng, 0.0, 1.5))
    return pick(
        rng,
        *[fitted + noise] * 4,
        fitted + noise / 64,
        fitted,
        fitted + outliers,
        np.round(fitted + noise),
        constant,
    )


def weights(rng, count):
    """One weight, or one for each row, of which some may be zero."""
    if rng.random() < 0.7:
        return pick(rng, 1.0, 0.5)
    values = rng.integers(pick(rng, 0, 1), 4, count).astype(float)
    values[rng.integers(count)] = 1
    return values


def strength(rng):
    """The weight of a penalty, from one that hardly matters to one that leaves nothing."""
    return 2.0 ** pick(rng, rng.integers(-3, 4), rng.integers(-3, 4), rng.integers(-14, 8))
