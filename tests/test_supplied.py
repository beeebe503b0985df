"""Losses and penalties that users define."""

import pickle

import numpy as np
import pytest
from scipy import optimize, special

import talweg as tw


def hyperbola(u):
    return np.hypot(1, u)


def its_slope(u):
    return u / np.hypot(1, u)


def its_curvature(u):
    return np.hypot(1, u) ** -3


def mills(u):
    return np.sqrt(2 / np.pi) / special.erfcx(u / np.sqrt(2))


def huber(delta):
    return tw.smooth_loss(
        lambda u: special.huber(delta, u),
        lambda u: np.clip(u, -delta, delta),
        lambda u: 1.0 * (abs(u) <= delta),
    )


pseudo_huber = tw.smooth_loss(hyperbola, its_slope, its_curvature, name="pseudo_huber")
probit = tw.smooth_loss(
    lambda u: -special.log_ndtr(-u), mills, lambda u: mills(u) * (mills(u) - u), recedes=True
)
rng = np.random.default_rng(0)
A = rng.standard_normal((80, 6))
b = A[:, 0] - 2 * A[:, 1] + rng.standard_t(2, 80)
x, c = tw.Variable(6), tw.Variable()


def solved(objective, *constraints):
    return tw.Problem(objective, subject_to=constraints).solve()


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("constraints", [[], [x >= 0], [tw.sum(x) == 0]])
def test_a_copy_of_a_built_in_loss_gives_its_answer(unit, constraints):
    r, penalty = A @ x + c - unit * b, 5 * unit * tw.norm1(x)
    ours = solved(tw.sum(huber(unit)(r)) + penalty, *constraints)
    theirs = solved(tw.sum(tw.huber(r, unit)) + penalty, *constraints)
    assert (ours.status, ours.method) == ("optimal", "working-set")
    assert ours.certificate.bound <= theirs.objective * (1 + 1e-12)
    np.testing.assert_allclose(ours[x], theirs[x], atol=1e-6 * unit)


def test_two_losses_are_not_taken_for_one():
    r = A @ x - b
    ours = solved(tw.sum(huber(0.1)(r)) + tw.sum(huber(3.0)(r)))
    theirs = solved(tw.sum(tw.huber(r, 0.1)) + tw.sum(tw.huber(r, 3.0)))
    assert ours.objective == pytest.approx(theirs.objective)


def test_probit_matches_scipy_and_knows_separable_data():
    y = np.sign(b)
    result = solved(tw.sum(probit(-y * (A @ x))))
    best = optimize.minimize(lambda x: probit(-y * (A @ x)).sum(), np.zeros(6))
    assert result.status == "optimal"
    assert result.objective == pytest.approx(best.fun, rel=1e-8)
    assert solved(tw.sum(probit(-np.sign(A[:, 0]) * (A @ x)))).status == "unattained"


def test_it_serves_as_a_penalty_on_a_path_and_under_any_constraint():
    mu = tw.Parameter(1.0)
    problem = tw.Problem(
        tw.sum_squares(A @ x - b) + 30 * tw.sum(pseudo_huber(x)) + mu * tw.norm1(x)
    )
    assert {each.status for each in problem.path(mu, count=5)} == {"optimal"}
    spelt = tw.sum(tw.norm2(tw.stack([A @ x - b, np.ones(80)]), axis=0))
    curved = tw.sum(tw.exp(x)) <= 5
    ours = solved(tw.sum(pseudo_huber(A @ x - b)), curved)
    assert ours.objective == pytest.approx(solved(spelt, curved).objective, rel=1e-6)


def test_it_prints_pickles_and_takes_numbers():
    problem = tw.Problem(tw.sum(pseudo_huber(A @ x - b)))
    assert "pseudo_huber(" in str(problem)
    assert pickle.loads(pickle.dumps(problem)).solve().objective == problem.solve().objective
    assert pseudo_huber(0.75) == 1.25


@pytest.mark.parametrize(
    ("formulas", "complaint"),
    [
        ((np.cos, lambda u: -np.sin(u), lambda u: -np.cos(u)), "not convex"),
        ((np.square, lambda u: u, lambda u: 1), "`derivative`"),
        ((hyperbola, np.tanh, its_curvature), "`derivative`"),
        ((hyperbola, its_slope, lambda u: 2 * its_curvature(u)), "`second_derivative`"),
        ((lambda u: -np.log(u), lambda u: -1 / u, lambda u: u**-2), "finite around zero"),
    ],
)
def test_wrong_formulas_are_refused(formulas, complaint):
    with pytest.raises(tw.ModelError, match=complaint):
        tw.smooth_loss(*formulas)
