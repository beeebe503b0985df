"""Small inputs of kinds that optimisation tools often get wrong, at default settings."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import talweg as tw

A4 = np.array([[1, 2, 0], [0, 1, 1], [2, 0, 1], [1, 1, 3]])
b4 = np.array([4, -1, 3, 0])


def check(result, objective, solution):
    assert result.status == "optimal"
    assert result.objective == pytest.approx(objective, rel=1e-9, abs=0)
    assert result.certificate.bound == pytest.approx(objective, rel=1e-6, abs=0)
    for expression, expected in solution:
        assert_allclose(result[expression], expected, rtol=1e-9, atol=0)


def test_c01_square_nonnegative_least_squares():
    x = tw.Variable(2)
    residual = np.array([[3, 1], [1, 2]]) @ x - [1, 7]
    result = tw.Problem(tw.sum_squares(residual), subject_to=[x >= 0]).solve()
    check(result, 5, [(x, [0, 3]), (tw.norm2(residual), 5**0.5)])


def test_c02_nonnegative_least_squares_in_tiny_units():
    x = tw.Variable(3, lower=0)
    result = tw.Problem(tw.sum_squares(1e-20 * A4 @ x - 1e-9 * b4)).solve()
    check(result, 76 / 9 * 1e-18, [(x, [13e11 / 9, 4e11 / 9, 0])])


@pytest.mark.parametrize(
    ("weights", "objective", "solution"),
    [
        ([0, 3, 3], 158 / 41, [85 / 41, 0, -20 / 41]),
        ([0, 0, 0], 121 / 342, [373 / 171, 139 / 171, -21 / 19]),
    ],
)
def test_c04_zero_penalty_weights(weights, objective, solution):
    x = tw.Variable(3)
    result = tw.Problem(0.5 * tw.sum_squares(A4 @ x - b4) + weights @ abs(x)).solve()
    check(result, objective, [(x, solution)])


def test_c05_objective_below_absolute_tolerances():
    x, a, b = tw.Variable(), 1e-4 * np.arange(1, 5), 1e-4 * np.array([2, 3, 7, 8])
    check(tw.Problem(0.5 * tw.sum_squares(a * x - b) + 1e-8 * abs(x)).solve(), 3e-8, [(x, 2)])


@pytest.mark.parametrize("storage", [np.array, sp.csr_array, sp.csc_matrix])
def test_c07_weighted_ridge_with_an_intercept(storage):
    X = storage(np.array([[1, 0], [0, 2], [0, 0], [3, 0], [0, 1]]))
    x, c = tw.Variable(2), tw.Variable()
    loss = tw.sum([1, 5, 2, 1, 3] * (X @ x + c - [11, 14, 9, 15, 12]) ** 2)
    result = tw.Problem(loss + 2 * tw.sum_squares(x)).solve()
    check(result, 4068 / 293, [(x, [372 / 293, 510 / 293]), (c, 2986 / 293)])


def test_c08_the_intercept_is_not_shrunk():
    a, y = np.array([-2, -1, 0, 1, 2, -1, 0, 2]), np.array([1, 1, 1, 1, 1, -1, 1, -1])
    x, c = tw.Variable(), tw.Variable()
    result = tw.Problem(np.sum(np.log(1 + np.exp(-y * (a * x + c)))) + 5 * abs(x)).solve()
    check(result, 8 * np.log(4) - 6 * np.log(3), [(x, 0), (c, np.log(3))])


def test_c10_penalised_poisson():
    x, c = tw.Variable(), tw.Variable()
    e = np.array([0, 0, 1, 1]) * x + c
    result = tw.Problem(tw.sum(tw.exp(e) - [0, 1, 3, 5] * e) + abs(x)).solve()
    check(result, 9 - 7 * np.log(3.5), [(x, np.log(3.5)), (tw.exp(e), [1, 1, 3.5, 3.5])])


def test_c12_large_data():
    x = tw.Variable(3)
    result = tw.Problem(0.5 * tw.sum_squares(A4 @ x - 1e9 * b4) + 1e9 * tw.norm1(x)).solve()
    check(result, 153 / 38 * 1e18, [(x, [106e9 / 57, 34e9 / 57, -15e9 / 19])])


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_c16_solving_again(storage):
    x, p = tw.Variable(2), tw.Parameter(1.0)
    D = storage(np.diag([1.0, 2.0]))
    problem = tw.Problem(0.5 * tw.sum_squares((p * D) @ x - [3, 4]) + tw.norm1(x))
    check(problem.solve(), 35 / 8, [(x, [2, 7 / 4])])
    check(problem.solve(parameters={p: 4}), 155 / 128, [(x, [11 / 16, 31 / 64])])
    check(problem.solve(), 35 / 8, [(x, [2, 7 / 4])])


def test_c30_quasi_complete_separation():
    a, y = np.array([-3, -1, 0, 0, 2, 4]), np.repeat([-1, 1], 3)
    x, c = tw.Variable(), tw.Variable()
    result = tw.Problem(tw.sum(tw.softplus(-y * (a * x + c)))).solve()
    assert (result.status, result.objective) == ("unattained", pytest.approx(2 * np.log(2)))
    assert (result.direction(x), result.direction(c)) == (1, pytest.approx(0, abs=1e-12))
    with pytest.raises(tw.NoValueError, match="unattained"):
        result[x]


def test_c05_and_c12_through_cones():
    x = tw.Variable()
    a, b = 1e-4 * np.array([1, 2, 3, 4]), 1e-4 * np.array([2, 3, 7, 8])
    tiny = tw.Problem(0.5 * tw.sum_squares(a * x - b) + 1e-8 * abs(x))
    check(tiny.solve(method="conic"), 3e-8, [(x, 2)])
    x = tw.Variable(3)
    large = tw.Problem(0.5 * tw.sum_squares(A4 @ x - 1e9 * b4) + 1e9 * tw.norm1(x))
    check(large.solve(method="conic"), 153e18 / 38, [(x, [106e9 / 57, 34e9 / 57, -15e9 / 19])])


@pytest.mark.parametrize("method", [None, "conic"])
def test_c14_singular_covariance(method):
    x, S = tw.Variable(200), np.eye(200) - 1 / 200
    problem = tw.Problem(x @ S @ x, subject_to=[x >= 0, tw.sum(x) == 1, tw.sum(x[:50]) >= 0.5])
    check(problem.solve(method=method), 1 / 600, [(x, np.repeat([1 / 100, 1 / 300], [50, 150]))])


def test_c15_infeasible_models():
    x = tw.Variable(2)
    for rows in [x[0] + x[1] >= 5, x[0] <= 2, x[1] <= 2], [0 * x[0] == 2]:
        result = tw.Problem(tw.sum_squares(x), subject_to=rows).solve()
        assert result.status == "infeasible"
        assert list(map(id, result.conflict)) == list(map(id, rows))
        assert_allclose([abs(result.conflict.weights(row)) for row in rows], 1)


@pytest.mark.parametrize("method", [None, "conic"])
def test_c18_signs_and_sizes_of_multipliers(method):
    x = tw.Variable(3)
    total, cap = tw.sum(x) == 3, x[2] <= 0
    problem = tw.Problem(0.5 * tw.sum_squares(x - [1, -2, 4]), subject_to=[total, cap])
    result = problem.solve(method=method)
    check(result, 12, [(x[::2], [3, 0])])
    assert_allclose([result.multiplier(total), result.multiplier(cap)], [-2, 6], rtol=1e-9)


@pytest.mark.parametrize("method", [None, "conic"])
def test_c20_redundant_equalities(method):
    x, E = tw.Variable(3), np.array([[1, 1, 0], [0, 1, 1], [1, 2, 1], [1, 1, 0]])
    rows = E @ x == [1, 2, 3, 1]
    result = tw.Problem(tw.sum_squares(x), subject_to=[rows]).solve(method=method)
    check(result, 2, [(x + 1, [1, 2, 2])])
    assert_allclose(E.T @ result.multiplier(rows), -2 * result[x], atol=1e-9)


def test_c29_infinity_norm_along_an_axis():
    X, C = tw.Variable((2, 3)), np.array([[1, -4, 2], [-3, 0.5, -1]])
    problem = tw.Problem(tw.sum(C * X), subject_to=[tw.norm_inf(X, axis=0) <= [1, 2, 3]])
    check(problem.solve(), -22, [(X, [[-1, 2, -3], [1, -2, 3]])])


@pytest.mark.parametrize("method", [None, "conic"])
def test_c31_bounds_hold_exactly(method):
    x = tw.Variable(4)
    objective = 0.5 * tw.sum_squares(x - [0.9, 0.5, -0.3, 0.1])
    problem = tw.Problem(objective, subject_to=[x >= 0, tw.sum(x) == 1])
    check(problem.solve(method=method), 0.09, [(x, [0.7, 0.3, 0, 0])])
