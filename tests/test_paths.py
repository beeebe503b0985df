"""Paths agree with separate solves, whatever the parameter does."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import LOSSES, random_fit

import talweg as tw

rng = np.random.default_rng(0)
A = rng.standard_normal((40, 60))
b = A[:, :5].sum(axis=1) + rng.standard_normal(40) + 3
x, c, mu = tw.Variable(60), tw.Variable(), tw.Parameter(1.0, name="mu")
squares = tw.sum_squares(A @ x + c - b) / 2


def assert_matches_separate_solves(problem, values, parameter=mu):
    path = problem.path(parameter, values)
    assert_allclose(path.values, values)
    for value, result in zip(values, path, strict=True):
        alone = problem.solve(parameters={parameter: value}, tol=1e-9)
        assert result.status == "optimal"
        assert result.objective == pytest.approx(alone.objective, rel=1e-6, abs=1e-20)
        assert result[problem.objective] == pytest.approx(result.objective, rel=1e-8, abs=1e-20)
        assert result.certificate.bound <= alone.objective + 1e-10 * abs(alone.objective)


@pytest.mark.parametrize("shape", [(50, 120), (1500, 12)], ids=["wide", "tall"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("loss", LOSSES)
def test_random_fits(loss, seed, shape):
    fit = random_fit(seed, loss, shape)
    fit = replace(fit, l1=fit.l1 + 0.5)
    problem = fit.problem("CSC" if seed == 3 else "C", mu)[0]
    assert_matches_separate_solves(problem, np.geomspace(20, 1, 15))


@pytest.mark.parametrize(
    "problem",
    [
        tw.Problem(squares + mu * tw.norm1(x)),
        tw.Problem(squares + mu * tw.sum_squares(x)),
        tw.Problem(squares + mu * (tw.norm1(x) + tw.sum_squares(x))),
        tw.Problem(squares + mu * tw.norm1(x) + (4 - mu) * tw.sum_squares(x)),
        tw.Problem(squares + (1 + mu) * tw.norm1(x)),
        tw.Problem(squares + mu**2 * tw.norm1(x)),
        tw.Problem(squares + tw.norm1(mu * x)),
        tw.Problem((mu + 1) * squares + tw.norm1(x)),
        tw.Problem(squares + mu * tw.norm1(x), subject_to=[x >= 0, x >= mu - 2]),
    ],
)
def test_values_in_any_order(problem):
    assert_matches_separate_solves(problem, [0.5, 4.0, 0.0, 2.0, 2.0, 1.0])


def test_array_parameter():
    response = tw.Parameter(b)
    problem = tw.Problem(tw.sum_squares(A @ x - response) + tw.norm1(x))
    assert_matches_separate_solves(problem, [b, -b, 2 * b], response)


def test_default_grid_starts_where_the_first_coefficient_enters():
    path = tw.Problem(squares + mu * tw.norm1(x)).path(mu)
    assert path.values[0] == pytest.approx(abs(A.T @ (b - b.mean())).max())
    assert path.values[-1] == pytest.approx(path.values[0] / 100)
    assert path[x].shape == (100, 60)
    assert not path[x][0].any()
    assert path[x][1].any()
    assert_allclose(path[A @ x + c], path[x] @ A.T + path[c][:, None])


@pytest.mark.parametrize("loss", LOSSES)
def test_default_grid_with_unpenalised_and_bounded_coefficients(loss):
    fit = random_fit(5, loss, (80, 12))
    l1 = np.r_[0, 0, np.arange(1.0, 11)]
    fit = replace(fit, l1=l1, lower=np.r_[np.zeros(6), np.full(6, -np.inf)], upper=np.inf)
    problem, z, _ = fit.problem(mu=mu)
    coefficients = problem.path(mu, count=3, ratio=0.99)[z][:, 2:]
    assert not coefficients[0].any()
    assert coefficients[1].any()


def test_default_grid_for_ridge_runs_from_nothing_to_the_full_fit():
    z = tw.Variable(10)
    coefficients = tw.Problem(tw.sum_squares(A[:, :10] @ z - b) + mu * tw.sum_squares(z)).path(mu)[
        z
    ]
    assert abs(coefficients[0]).max() < 1e-2
    assert_allclose(coefficients[-1], np.linalg.lstsq(A[:, :10], b)[0], atol=1e-2)


@pytest.mark.parametrize("loss", [tw.norm1(A @ x + c - b), tw.sum(tw.pinball(b - A @ x - c, 0.31))])
def test_default_grid_for_a_piecewise_linear_loss(loss):
    path = tw.Problem(loss + mu * tw.norm1(x)).path(mu, count=4, ratio=0.3)
    assert {(result.status, result.method) for result in path} == {("optimal", "interior-point")}
    assert [row.any() for row in path[x]] == [False, True, True, True]


def test_default_grid_for_the_square_root_lasso():
    path = tw.Problem(tw.norm2(A @ x + c - b) + mu * tw.norm1(x)).path(mu, count=3, ratio=0.9)
    centred = b - b.mean()
    assert path.values[0] == pytest.approx(abs(A.T @ centred).max() / np.linalg.norm(centred))
    assert [row.any() for row in path[x]] == [False, True, True]


@pytest.mark.parametrize(("price", "method"), [(0.0, "conic"), (0.3, None)])
def test_default_grid_is_that_of_the_swept_penalty_whatever_the_route(price, method):
    z = tw.Variable(6)
    objective = tw.sum_squares(A[:, :6] @ z - b) + mu * tw.norm1(z)
    problem = tw.Problem(objective + price * tw.norm0(z) if price else objective)
    path = problem.path(mu, count=2, method=method)
    assert path.values[0] == pytest.approx(2 * abs(A[:, :6].T @ b).max())


def test_no_default_grid_for_other_parameters():
    low, sparse = tw.Variable((5, 4)), tw.Variable((5, 4))
    fit = tw.sum_squares(low + sparse - A[:5, :4]) + tw.nuclear_norm(low)
    with pytest.raises(tw.ModelError, match="Pass the values"):
        tw.Problem(fit + mu * tw.norm1(sparse)).path(mu)
    with pytest.raises(tw.ModelError, match="Pass the values"):
        tw.Problem(tw.sum_squares(A @ x - mu * b) + tw.norm1(x)).path(mu)


def test_objectives_are_nan_where_the_problem_is_infeasible():
    z = tw.Variable(upper=1)
    objectives = tw.Problem(z**2, subject_to=z >= mu).path(mu, [0.5, 2.0]).objectives
    assert_allclose(objectives, [0.25, np.nan])


def test_time_limit_leaves_true_bounds():
    problem = tw.Problem(squares + mu * tw.norm1(x))
    values = np.geomspace(10, 0.1, 70)
    with pytest.warns(tw.ConvergenceWarning, match="of 70 values"):
        stopped = problem.path(mu, values, time_limit=0)
    bounds = [result.certificate.bound for result in stopped]
    assert (bounds <= problem.path(mu, values).objectives).all()


@pytest.mark.parametrize("shape", [(3000, 50), (50, 3000)])
def test_nan_in_borrowed_data_is_named(shape):
    data = np.ones(shape)
    data[7, 3] = np.nan
    z = tw.Variable(shape[1])
    problem = tw.Problem(tw.sum_squares(data @ z - 1) + mu * tw.norm1(z))
    for values in None, np.geomspace(1, 0.1, 50):
        with pytest.raises(tw.ModelError, match=r"NaN at index \[7, 3\]"):
            problem.path(mu, values)
