"""The rows of the table: `ROWS[name]()` builds a row's seeded task, in talweg's layout."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.task import Array, Matrix, Model, Task

ROOT = Path(__file__).resolve().parent.parent
TABLES = Path(os.environ.get("TALWEG_DATA", ROOT.parent / "shared" / "data" / "tables"))
PATH = np.geomspace(1, 1 / 100, 100)
CORRELATION = 0.6
SIGNAL_TO_NOISE = 5.0  # A ratio of variances.


def correlated_design(n: int, p: int, rng: np.random.Generator) -> Array:
    """Unit-variance AR(1) columns, in Fortran order."""
    columns = rng.standard_normal((p, n))
    for j in range(1, p):
        columns[j] = CORRELATION * columns[j - 1] + np.sqrt(1 - CORRELATION**2) * columns[j]
    return columns.T


def noisy_response(design: Matrix, support: int, rng: np.random.Generator) -> Array:
    n, p = design.shape
    truth = np.zeros(p)
    truth[rng.choice(p, support, replace=False)] = rng.standard_normal(support)
    signal = design @ truth
    return np.asarray(signal + rng.normal(0, signal.std() / np.sqrt(SIGNAL_TO_NOISE), n))


def dense_lasso(n: int, p: int, support: int) -> Task:
    rng = np.random.default_rng(0)
    design = correlated_design(n, p, rng)
    return Task("lasso", design, noisy_response(design, support, rng))


def sparse_lasso(n: int, p: int, support: int) -> Task:
    rng = np.random.default_rng(0)
    design = sparse.random(n, p, 1e-3, "csc", rng=rng, data_rvs=rng.standard_normal)
    return Task("lasso", design, noisy_response(design, support, rng))


def ridge_logistic(n: int, p: int, support: int) -> Task:
    """At mu = 1, the usual default: an L2 penalty has no mu_max."""
    rng = np.random.default_rng(0)
    design = np.ascontiguousarray(correlated_design(n, p, rng))
    labels = np.sign(noisy_response(design, support, rng) + 1)
    return Task("l2 logistic", design, labels, intercept=True, mus=(1.0,))


def newsgroups() -> Task:
    """Smoothed tf-idf with unit rows; the first ten classes against the rest."""
    table = TABLES / "news20_counts.npz"
    counts = sparse.csr_matrix(sparse.load_npz(table), dtype=np.float64)
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + counts.getnnz(axis=0)))
    counts.data *= idf[counts.indices]
    counts.data /= np.repeat(sparse.linalg.norm(counts, axis=1), counts.getnnz(axis=1))
    return Task("l1 logistic", counts, np.where(np.load(table)["y"] < 10, 1.0, -1.0))


def genes(name: str, model: Model) -> Task:
    with np.load(TABLES / f"{name}.npz") as table:
        levels, classes = table["X"], table["y"]
    design = np.asfortranarray((levels - levels.mean(axis=0)) / levels.std(axis=0))
    return Task(model, design, np.where(classes == classes[0], 1.0, -1.0), intercept=True)


ROWS: dict[str, Callable[[], Task]] = {
    "wide lasso 1,000 x 20,000": lambda: dense_lasso(1_000, 20_000, 100).at(1 / 50),
    "wide lasso path 1,000 x 20,000": lambda: dense_lasso(1_000, 20_000, 100).at(*PATH),
    "tall lasso 200,000 x 200": lambda: dense_lasso(200_000, 200, 20).at(1 / 20),
    "tall lasso path 200,000 x 200": lambda: dense_lasso(200_000, 200, 20).at(*PATH),
    "sparse lasso 20,000 x 50,000": lambda: sparse_lasso(20_000, 50_000, 500).at(1 / 20),
    "sparse lasso path 20,000 x 50,000": lambda: sparse_lasso(20_000, 50_000, 500).at(*PATH),
    "L1 logistic, 20 Newsgroups": lambda: newsgroups().at(1 / 100),
    "L2 logistic 100,000 x 100": lambda: ridge_logistic(100_000, 100, 20),
    "small lasso 100 x 500": lambda: dense_lasso(100, 500, 10).at(1 / 20),
    "small lasso path 100 x 500": lambda: dense_lasso(100, 500, 10).at(*PATH),
    "lasso path, Golub genes": lambda: genes("golub_leukemia", "lasso").at(*PATH),
    "logistic path, Golub genes": lambda: genes("golub_leukemia", "l1 logistic").at(*PATH),
    "lasso path, Alon genes": lambda: genes("alon_colon", "lasso").at(*PATH),
    "logistic path, Alon genes": lambda: genes("alon_colon", "l1 logistic").at(*PATH),
}


def select(substrings: Sequence[str]) -> Iterator[tuple[str, Task]]:
    """The rows whose name contains any of the substrings; every row if none is given."""
    for name, build in ROWS.items():
        if substrings and not any(part.lower() in name.lower() for part in substrings):
            continue
        try:
            task = build()
        except FileNotFoundError as missing:
            print(f"Skipped {name}: no {missing.filename} (see TALWEG_DATA).", file=sys.stderr)
        else:
            yield name, task
