"""Nonconvex models with abs, max and norms, solved through their smooth rewriting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import talweg as tw

T = np.linspace(0, 3, 25)
DECAY = 2 * np.exp(-0.7 * T)


def solved(objective, constraints=()):
    result = tw.Problem(objective, subject_to=list(constraints)).solve(method="primal-dual")
    assert result.status == "local"
    return result


@pytest.mark.parametrize("unit", [1.0, 1e-12, 1e12])
@pytest.mark.parametrize("loss", [tw.norm1, lambda r: tw.sum(tw.pinball(r, 0.4))])
def test_least_absolute_deviations_ignore_outliers(loss, unit):
    y = DECAY + 3.0 * (np.arange(25) % 6 == 2)
    p = tw.Variable(2, start=[unit, 1])
    result = solved(loss(unit * y - p[0] * tw.exp(-p[1] * T)))
    assert_allclose(result[p], [2 * unit, 0.7], 1e-9)


@pytest.mark.parametrize("worst", [tw.norm_inf, lambda r: tw.max(abs(r))])
def test_minimax_error_alternates(worst):
    y = DECAY + 0.05 * np.resize([1, 0.3, -1, -0.2], 25)
    p = tw.Variable(2, start=[1, 1])
    result = solved(worst(y - p[0] * tw.exp(-p[1] * T)))
    assert_allclose(result[p], [2, 0.7], 1e-9)
    assert result.objective == pytest.approx(0.05, 1e-9)


@pytest.mark.parametrize("grouped", [False, True])
def test_penalties_give_exact_zeros(grouped):
    rng = np.random.default_rng(0)
    A, w = rng.normal(size=(60, 8)), tw.Variable(8)
    y = np.tanh(A[:, 0] - 0.5 * A[:, 1]) + 0.05 * rng.normal(size=60)
    penalty = tw.sum(tw.norm(w.reshape(4, 2), axis=1)) if grouped else tw.norm1(w)
    found = solved(tw.sum_squares(tw.tanh(A @ w) - y) + 3 * penalty)[w]
    fitted = np.tanh(A @ found)
    gradient = 2 * ((fitted - y) * (1 - fitted**2)) @ A
    assert (found[2:] == 0).all()
    direction = found[:2] / (np.linalg.norm(found) if grouped else abs(found[:2]))
    assert_allclose(gradient[:2], -3 * direction, 1e-8)
    assert np.linalg.norm(gradient[2:].reshape(3, -1), 2 if grouped else np.inf, axis=1).max() < 3


@pytest.mark.parametrize("seed", range(3))
def test_convex_models_agree_with_the_global_routes(seed):
    rng, x = np.random.default_rng(seed), tw.Variable(5)
    A, b = rng.normal(size=(12, 5)), rng.normal(size=12)
    objective = tw.norm2(A @ x - b) + tw.sum(tw.maximum(x[1:], 2 * x[:-1])) + tw.pos(x[0] + 1) ** 3
    ball = tw.norm1(x) <= 1
    local, best = (
        solved(objective, [ball]),
        tw.Problem(objective, subject_to=[ball]).solve(tol=1e-9),
    )
    assert local.objective == pytest.approx(best.objective, 1e-8)
    assert local.multiplier(ball) == pytest.approx(best.multiplier(ball), 1e-5)


def test_a_norm_that_ends_at_zero():
    x = tw.Variable(2, start=[3.0, 1.0])
    assert_allclose(solved(2 * tw.norm2(x**3 - [1, 8]) + tw.sin(x[0]))[x], [1, 2], 1e-9)


def test_a_kink_that_is_pushed_up_is_left_behind():
    x = tw.Variable(2)
    assert_allclose(abs(solved(tw.sum(x**2 - 2 * abs(x)))[x]), 1, 1e-9)
    assert_allclose(solved(tw.sum_squares(x - [0.2, 0.1]), [tw.norm1(x) >= 1])[x], [0.55, 0.45])


def test_a_minimum_on_a_kink_inside_an_equality():
    x = tw.Variable(2, start=[2.0, 1.0])
    result = solved((x[0] - 0.1) ** 2 + (x[1] + 1) ** 2, [x[1] == abs(x[0])])
    assert_allclose(result[x], 0, atol=1e-12)


def test_an_inactive_ball_changes_nothing():
    x = tw.Variable(2, start=[0.5, 0.5])
    assert_allclose(solved(tw.sum((x**2 - 1) ** 2), [tw.norm1(x) <= 9])[x], 1, 1e-9)


@pytest.mark.parametrize("term", [tw.norm0, tw.rank, tw.nuclear_norm])
def test_what_has_no_smooth_form_is_declined(term):
    X = tw.Variable((2, 2))
    with pytest.raises(tw.UnsupportedModelError, match="no smooth equivalent"):
        tw.Problem(tw.sum(tw.sin(X)) + term(X)).solve(method="primal-dual")


def test_a_written_epigraph_has_multipliers_on_both_sides():
    y = DECAY + 0.05 * np.resize([1, 0.3, -1, -0.2], 25)
    p, bound = tw.Variable(2, start=[1, 1]), tw.Variable()
    band = abs(y - p[0] * tw.exp(-p[1] * T)) <= bound
    result = solved(bound, [band])
    assert result.objective == pytest.approx(0.05, 1e-9)
    assert result.multiplier(band).sum() == pytest.approx(1, 1e-9)


def test_kinks_inside_other_functions_give_exact_zeros():
    x = tw.Variable(3, start=[1.5, 0.5, 0.5])
    capped = solved(tw.sum_squares(x - [2, 0.1, -0.05]) + tw.sum(tw.minimum(abs(x), 1)))[x]
    assert capped.tolist() == [pytest.approx(2, 1e-10), 0, 0]
    funnel = solved(-tw.exp(-tw.norm2(x)) + tw.sin(x[0]) / 10)[x]
    assert not funnel.any()
