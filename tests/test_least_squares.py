"""Linear least squares and ridge against closed forms and NIST's certified values."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import DATA, STORAGE, needs_data

import talweg as tw

rng = np.random.default_rng(0)


def solved(objective):
    result = tw.Problem(objective).solve()
    assert (result.status, result.method) == ("optimal", "least-squares")
    return result


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("shape", [(50, 8), (8, 50), (1, 1)])
@pytest.mark.parametrize("ridge", [0.0, 1e-9, 2.0])
@pytest.mark.parametrize("level", [0.0, 1.0, 3.0])
def test_weighted_ridge_with_an_intercept(storage, shape, ridge, level):
    n, p = shape
    A = rng.standard_normal(shape).astype(np.float32).astype(float)
    b, w = rng.standard_normal(n), rng.uniform(0.5, 2, n)
    x, c = tw.Variable(p), tw.Variable()
    residual = STORAGE[storage](A) @ x + level * c - b
    result = solved(w @ residual**2 + ridge * tw.sum_squares(x))
    rows = np.sqrt(w)[:, None] * np.c_[A, np.full(n, level)]
    stacked = np.r_[rows, ridge**0.5 * np.eye(p, p + 1)]
    expected = np.linalg.lstsq(stacked, np.r_[np.sqrt(w) * b, np.zeros(p)])[0]
    assert_allclose(np.r_[result[x], result[c]], expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
@pytest.mark.parametrize("storage", ["C", "CSR"])
def test_rank_deficient_gives_the_shortest_solution(shape, storage):
    A = rng.integers(-3, 4, (shape[0], 5)) @ rng.integers(-3, 4, (5, shape[1])) * 1.0
    A[:, 2] = 0
    A[:, 3] *= 64
    b, x = rng.standard_normal(shape[0]), tw.Variable(shape[1])
    result = solved(tw.sum_squares(STORAGE[storage](A) @ x - b))
    assert_allclose(result[x], np.linalg.pinv(A, 1e-12) @ b, atol=1e-11)


def test_indicators_beside_an_intercept_on_many_rows():
    n = 100_000
    A = np.c_[np.eye(5)[rng.integers(0, 5, n)], np.eye(7)[rng.integers(0, 7, n)]]
    b, x, c = rng.standard_normal(n) + A[:, 0] + 3, tw.Variable(12), tw.Variable()
    result = solved(tw.sum_squares(A @ x + c - b))
    shortest = np.linalg.lstsq(np.c_[A, np.ones(n)], b, rcond=1e-9)[0]
    assert_allclose(np.r_[result[x], result[c]], shortest, rtol=1e-8)


def test_columns_in_wildly_different_units_are_all_kept():
    A, b, units = (
        rng.standard_normal((30, 6)),
        rng.standard_normal(30),
        10.0 ** np.arange(-15, 20, 6),
    )
    x = tw.Variable(6)
    result = solved(tw.sum_squares((A * units) @ x - b))
    assert_allclose(result[x] * units, np.linalg.lstsq(A, b)[0], rtol=1e-11)


@pytest.mark.parametrize("shape", [(200, 5), (20, 300)])
def test_columns_far_from_the_origin(shape):
    A, b = rng.integers(-9, 10, shape) * 1.0, rng.standard_normal(shape[0])
    x, c = tw.Variable(shape[1]), tw.Variable()
    near, far = (solved(tw.sum_squares(B @ x + c - b) + tw.sum_squares(x)) for B in (A, A + 1e6))
    assert_allclose(far[x], near[x], atol=1e-9)


def test_sparse_system_too_large_to_factor():
    A = sp.random_array((6000, 2000), density=0.003, rng=0, format="csr")
    A = sp.hstack([A, A[:, :1]]).tocsr()
    b, x = rng.standard_normal(6000), tw.Variable(2001)
    found = solved(tw.sum_squares(A @ x - b))[x]
    assert abs(A.T @ (A @ found - b)).max() < 1e-10
    assert found[0] == pytest.approx(found[-1])


def test_stiff_smoothing_is_banded():
    signal, x = rng.standard_normal(20_000), tw.Variable(20_000)
    found = solved(tw.sum_squares(x - signal) + 1e8 * tw.sum_squares(tw.diff(x, 2)))[x]
    D = sp.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(19_998, 20_000))
    expected = sp.linalg.spsolve((sp.eye_array(20_000) + 1e8 * D.T @ D).tocsc(), signal)
    assert_allclose(found, expected, atol=1e-7)


def test_quadratic_form_with_a_linear_term():
    root, q, x = rng.standard_normal((9, 6)), rng.standard_normal(6), tw.Variable(6)
    result = solved(0.5 * x @ (root.T @ root) @ x + q @ x)
    assert_allclose(result[x], -np.linalg.solve(root.T @ root, q))


def test_polynomial_with_large_residuals():
    # The residuals are sixth differences, so they are orthogonal to every quintic.
    powers = np.vander(np.arange(21.0), 6)
    residuals = 1e6 * np.convolve(rng.integers(-9, 10, 15), [1, -6, 15, -20, 15, -6, 1])
    x = tw.Variable(6)
    assert_allclose(
        solved(tw.sum_squares(powers @ x - powers.sum(1) - residuals))[x], 1, rtol=1e-12
    )


@needs_data
@pytest.mark.parametrize("file", sorted((DATA / "nist-lls").glob("*.dat")), ids=lambda f: f.stem)
def test_nist_digits(file):
    lines = file.read_text().splitlines()
    certified = [line.split() for line in lines if re.match(r"\s+B\d+\s", line)]
    table = np.loadtxt(lines[60:], ndmin=2)
    if table.shape[1] > 2:
        A = np.c_[np.ones(len(table)), table[:, 1:]]
    else:
        A = table[:, 1:] ** np.array([int(row[0][1:]) for row in certified])
    x = tw.Variable(len(certified))
    found = solved(tw.sum_squares(A @ x - table[:, 0]))[x]
    expected = [float(row[1]) for row in certified]
    assert_allclose(found, expected, rtol=1e-7 if file.stem == "Filip" else 1e-10)
