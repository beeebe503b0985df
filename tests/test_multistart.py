"""Multistart gives the lowest verified minimum, with all that a local solve would give."""

import numpy as np
import pytest
from scipy import optimize

import talweg as tw
from talweg.methods import Multistart

#: The minima of (x**2 - 1)**2 + x / 4 are the outer roots of its derivative.
LEFT, _, RIGHT = np.sort(np.roots([4, 0, -4, 0.25]))


def two_wells(unit=1.0, **options):
    x = tw.Variable(name="x", **options)
    return x, tw.Problem(minimize=((x / unit) ** 2 - 1) ** 2 + x / unit / 4)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_the_lower_well_without_bounds(unit):
    x, problem = two_wells(unit, start=unit)
    assert problem.solve()[x] == pytest.approx(RIGHT * unit, rel=1e-8, abs=0)
    result = problem.solve(method=Multistart(8))
    assert (result.status, result.method) == ("local", "multistart")
    assert result[x] == pytest.approx(LEFT * unit, rel=1e-8, abs=0)


@pytest.mark.parametrize("method", ["bfgs", "primal-dual", tw.methods.Newton()])
def test_given_starts_and_methods(method):
    x, problem = two_wells()
    result = problem.solve(
        method=Multistart([{x: 0.9}, -1.1, [-0.5], problem.solve(start={x: 1})], method)
    )
    assert result[x] == pytest.approx(LEFT)
    assert "2 of 4 starts reached this value" in result.message
    objectives = [line.objective for line in result.history]
    assert objectives[0] > objectives[1] == pytest.approx(result.objective)


def test_a_frequency_with_its_standard_error():
    random = np.random.default_rng(0)
    t = random.uniform(0, 3, 50)
    y = 2 * np.sin(7.3 * t) + random.normal(0, 0.2, 50)
    p = tw.Variable(2, lower=0.1, upper=[5, 12], start=[1, 1])
    problem = tw.Problem(minimize=tw.sum_squares(p[0] * np.sin(p[1] * t) - y))
    result = problem.solve(method="multistart")
    best, covariance = optimize.curve_fit(lambda t, a, w: a * np.sin(w * t), t, y, [2, 7.3])
    np.testing.assert_allclose(result[p], best, rtol=1e-6)
    np.testing.assert_allclose(result.standard_error(p), np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_a_start_where_the_objective_cancels_to_zero_still_gives_a_scale():
    def function(x):
        return x**2 / 20 + x * np.sin(x) / 2 - np.cos(3 * x) + 1

    result = tw.Problem(minimize=function(tw.Variable())).solve(method="multistart")
    assert result.objective == pytest.approx(function(np.linspace(0, 20, 10**6)).min())


def test_an_unbounded_descent_is_reported():
    x = tw.Variable(2)
    assert tw.Problem(minimize=x[0] + tw.sin(x[1])).solve(method="multistart").status == "unbounded"


def test_multipliers():
    x = tw.Variable(lower=-3, upper=3, start=1.5)
    apart = x**2 >= 1
    result = tw.Problem(minimize=(x + 0.2) ** 2, subject_to=[apart]).solve(method=Multistart(5))
    assert result[x] == pytest.approx(-1)
    assert result.multiplier(apart) == pytest.approx(0.8)


def test_undefined_starts_are_skipped():
    x = tw.Variable(lower=-20, upper=3, start=-1)
    problem = tw.Problem(minimize=tw.sqrt(x) + tw.cos(5 * x))
    assert problem.solve(method=Multistart(20))[x] == pytest.approx(0.6024800212)
    listed = problem.solve(method=Multistart([-1, 0.5, {x: -2}]))
    assert listed[x] == pytest.approx(0.6024800212)
    assert "undefined at 2 more starts" in listed.message
    with pytest.raises(tw.ModelError, match="sqrt"):
        problem.solve(method=Multistart([-1, -2]))


def test_a_limit_keeps_what_was_verified():
    _, problem = two_wells(lower=-2, upper=2)
    result = problem.solve(method="multistart", max_iter=4)
    assert (result.status, len(result.history)) == ("local", 4)
    assert "26 starts left" in result.message


def test_no_verified_minimum_is_not_local():
    _, problem = two_wells()
    with pytest.warns(Warning, match="No minimum was verified"):
        result = problem.solve(method=Multistart([30, -40], "bfgs", max_iter=1))
    assert result.status == "limit"


def test_bad_input():
    _, problem = two_wells()
    for starts in 0, 2.5, [], "many":
        with pytest.raises(tw.ModelError, match="starts"):
            Multistart(starts)
    for starts in [[1, 2]], [np.nan], ["one"]:
        with pytest.raises(tw.ModelError, match="1 finite number"):
            problem.solve(method=Multistart(starts))
    for method in "conic", "nope", Multistart():
        with pytest.raises(tw.ModelError, match="local method"):
            problem.solve(method=Multistart(method=method))
