"""Seeded data and public tables. Each function gives a design, a response and perhaps costs."""

import csv
import os
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.task import Array, Matrix

ROOT = Path(__file__).resolve().parent.parent
TABLES = Path(os.environ.get("TALWEG_DATA", ROOT.parent / "shared" / "data" / "tables"))
CORRELATION = 0.6
SIGNAL_TO_NOISE = 5.0  # A ratio of variances.
GROUP_SIZE = 10

Sample = tuple[Matrix, Array]


def correlated_design(n: int, p: int, rng: np.random.Generator) -> Array:
    """Unit-variance AR(1) columns, in Fortran order."""
    columns = rng.standard_normal((p, n))
    for j in range(1, p):
        columns[j] = CORRELATION * columns[j - 1] + np.sqrt(1 - CORRELATION**2) * columns[j]
    return columns.T


def noisy_response(design: Matrix, support: int, rng: np.random.Generator, run: int = 1) -> Array:
    """From `support` runs of `run` nonzero coefficients."""
    n, p = design.shape
    truth = np.zeros((p // run, run))
    truth[rng.choice(p // run, support, replace=False)] = rng.standard_normal((support, run))
    signal = design @ truth.ravel()
    return np.asarray(signal + rng.normal(0, signal.std() / np.sqrt(SIGNAL_TO_NOISE), n))


def dense(n: int, p: int, support: int, run: int = 1) -> Sample:
    rng = np.random.default_rng(0)
    design = correlated_design(n, p, rng)
    return design, noisy_response(design, support, rng, run)


def scattered(n: int, p: int, support: int) -> Sample:
    rng = np.random.default_rng(0)
    design = sparse.random(n, p, 1e-3, "csc", rng=rng, data_rvs=rng.standard_normal)
    return design, noisy_response(design, support, rng)


def heavy_tailed(n: int, p: int) -> Sample:
    rng = np.random.default_rng(0)
    design = np.ascontiguousarray(correlated_design(n, p, rng))
    return design, design @ rng.standard_normal(p) + 1 + rng.standard_t(2, n)


def two_classes(n: int, p: int, support: int) -> Sample:
    design, response = dense(n, p, support)
    return np.ascontiguousarray(design), np.sign(response + 1)


def many_classes(n: int, p: int, support: int, classes: int) -> Sample:
    rng = np.random.default_rng(0)
    design = correlated_design(n, p, rng)
    used = design[:, rng.choice(p, support, replace=False)]
    scores = used @ rng.normal(0, 2 / np.sqrt(support), (support, classes))
    return design, np.eye(classes)[np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)]


def packing(n: int, p: int, per_row: int | None = None) -> tuple[Matrix, Array, Array]:
    """What p activities use of n resources, the stocks of those, and the activities' costs."""
    rng = np.random.default_rng(0)
    usage = sparse.random(n, p, per_row / p, "csc", rng=rng) if per_row else rng.random((n, p))
    return usage, usage @ rng.uniform(0.1, 0.5, p) + 0.1, -rng.uniform(0.5, 1.5, p)


def assets(count: int) -> Sample:
    """The covariance and the mean of yearly returns, under a market and 19 other factors."""
    rng = np.random.default_rng(0)
    exposures = np.c_[rng.normal(0.15, 0.04, count), rng.normal(0, 0.03, (count, 19))]
    covariance = exposures @ exposures.T + np.diag(rng.uniform(0.15, 0.35, count) ** 2)
    return covariance, exposures[:, 0] / 2 + rng.normal(0, 0.02, count)


def newsgroups() -> Sample:
    """Smoothed tf-idf with unit rows; the first ten classes against the rest."""
    table = TABLES / "news20_counts.npz"
    counts = sparse.csr_matrix(sparse.load_npz(table), dtype=np.float64)
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + counts.getnnz(axis=0)))
    counts.data *= idf[counts.indices]
    counts.data /= np.repeat(sparse.linalg.norm(counts, axis=1), counts.getnnz(axis=1))
    return counts, np.where(np.load(table)["y"] < 10, 1.0, -1.0)


def genes(name: str) -> Sample:
    with np.load(TABLES / f"{name}.npz") as table:
        levels, classes = table["X"], table["y"]
    design = np.asfortranarray((levels - levels.mean(axis=0)) / levels.std(axis=0))
    return design, np.where(classes == classes[0], 1.0, -1.0)


def diamonds() -> Sample:
    """Price against six measurements and indicators of three grades, all in their own units."""
    with (TABLES / "diamonds.csv").open(newline="") as file:
        table = {name: np.array(values) for name, *values in zip(*csv.reader(file), strict=True)}
    grades = [table.pop(name) for name in ("cut", "color", "clarity")]
    price = table.pop("price").astype(float)
    indicators = [grade == level for grade in grades for level in np.unique(grade)[1:]]
    return np.column_stack([*(c.astype(float) for c in table.values()), *indicators]), price
