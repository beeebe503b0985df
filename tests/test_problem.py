"""Problems and results: parameters, multipliers, printing, pickling and threads."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from formulas import line_of
from numpy.testing import assert_allclose, assert_array_equal

import talweg as tw

rng = np.random.default_rng(0)
A, b = rng.normal(size=(12, 3)), rng.normal(size=12)
target = np.array([1.0, -2.0, 4.0])
x, mu = tw.Variable(3, name="x"), tw.Parameter(1.0, name="mu")
distance = 0.5 * tw.sum_squares(x - target)
shrink = tw.Problem(distance + mu * tw.norm1(x))


def soft_threshold(amount):
    return np.sign(target) * np.maximum(abs(target) - amount, 0)


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


# fmt: off
PLACES = [
    (lambda p: tw.Problem(tw.sum_squares(p @ x - b)), A),
    (lambda p: tw.Problem(tw.sum_squares(x @ p.T - b) + tw.norm1(x)), A),
    (lambda p: tw.Problem(tw.sum_squares(p @ x - b) + tw.norm1(x)), sp.csr_array(A)),
    (lambda p: tw.Problem(tw.sum_squares(A @ x - p) + tw.norm1(x)), b),
    (lambda p: tw.Problem(tw.sum_squares((p * A) @ x - b) + tw.norm1(x) / p), 2.0),
    (lambda p: tw.Problem(p @ (A @ x - b) ** 2), abs(b)),
    (lambda p: tw.Problem(distance + np.sqrt(p) @ abs(x)), abs(target)),
    (lambda p: tw.Problem(tw.huber(A @ x - b, p).sum()), 0.5),
    (lambda p: tw.Problem(tw.quad_form(x - target, p) + tw.norm1(x)), A.T @ A),
    (lambda p: tw.Problem(distance + tw.norm(x, p) ** p), 1.0),
    (lambda p: tw.Problem(distance + (abs(x) ** p).sum()), 1.0),
    (lambda p: tw.Problem(distance, subject_to=[x <= p, p * x >= -1]), 1.5),
    (lambda p: tw.Problem(tw.sum_squares(tw.Variable(3, upper=p) - target)), 1.5),
    (lambda p: tw.Problem(tw.sum_squares(x - [p, 1, 2 * p]) + tw.norm1(x) + p), 1.5),
]
# fmt: on


@pytest.mark.parametrize(("build", "value"), PLACES, ids=[line_of(case[0]) for case in PLACES])
def test_a_parameter_stands_wherever_a_constant_may(build, value):
    parameter = tw.Parameter(value)
    problem = build(parameter)
    for factor in 1, 2, 1:
        result = problem.solve(parameters={parameter: factor * value} if factor > 1 else None)
        assert result.status == "optimal"
        assert result.objective == pytest.approx(build(factor * value).solve().objective)
        assert result[problem.objective] == pytest.approx(result.objective)


def test_each_result_keeps_its_own_parameters():
    first, second = shrink.solve(parameters={mu: 3}), shrink.solve()
    assert_allclose(first[mu * x], 3 * soft_threshold(3))
    assert_allclose(second[mu * x], soft_threshold(1))


def test_start_does_not_change_the_answer():
    for start in {x: 100}, {x: -target}, shrink.solve(parameters={mu: 3}):
        assert_allclose(shrink.solve(start=start)[x], soft_threshold(1))


def test_maximising_reports_in_the_users_sign():
    result = tw.Problem(maximize=10 - distance - tw.norm1(x)).solve()
    assert result.objective == pytest.approx(4.5)
    assert result.certificate.bound == pytest.approx(4.5)
    assert result.history[-1].objective == pytest.approx(4.5)


@pytest.mark.parametrize("goal", [{"minimize": distance}, {"maximize": -distance}], ids=str)
def test_bounds_written_as_constraints_have_multipliers(goal):
    floor, cap, fixed = x >= [-np.inf, 0, 0], 2 * x[2] <= 2, 3 == x[0]
    result = tw.Problem(**goal, subject_to=[floor, [cap, fixed]]).solve()
    assert_array_equal(result[x], [3, 0, 1])
    assert_allclose(result.multiplier(floor), [0, 2, 0])
    assert result.multiplier(cap) == pytest.approx(1.5)
    assert result.multiplier(fixed) == pytest.approx(-2)
    with pytest.raises(tw.NoValueError, match="same one"):
        result.multiplier(x >= 0)
    with pytest.raises(tw.NoValueError, match="`other` is not a variable"):
        result[tw.Variable(name="other")]


def test_a_problem_prints_as_it_was_written():
    objective = tw.sum_squares(A @ x - b) / 2 + mu * (x[0] - (x[1] - 1)) ** 2
    assert str(tw.Problem(objective, subject_to=(x >= 0).named("floor"))).splitlines() == [
        "minimize    sum_squares(array(12x3) @ x - array(12)) / 2 + mu * (x[0] - (x[1] - 1))**2",
        "subject to  floor: x >= 0",
        "over        x (3)",
        "given       mu = 1",
    ]


def test_notebook_html_escapes_names():
    z, weight = tw.Variable(3, name="<b>{z}"), tw.Parameter(1.0, name="<b>")
    problem = tw.Problem(tw.sum_squares(z - target) + weight * tw.norm1(z))
    for shown in problem, problem.solve(), problem.explain(), problem.path(weight, [2, 1]):
        assert "&lt;b&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()


def test_explain_gives_the_facts_the_route_and_why_faster_ones_declined():
    explanation = shrink.explain()
    assert (explanation.convex, explanation.smooth, explanation.constrained) == (True, False, False)
    assert explanation.model.startswith("lasso")
    assert explanation.route == shrink.solve().method == "working-set"
    assert "L1" in explanation.declined["least-squares"]
    assert tw.Problem(distance, subject_to=x >= 0).explain().constrained


def test_problems_and_results_survive_pickling():
    for twin in round_trip(shrink), copy.deepcopy(shrink):
        assert_allclose(round_trip(twin.solve(parameters={mu: 3}))[x], soft_threshold(3))
    assert_allclose(round_trip(shrink.path(mu, [3, 1]))[x], [soft_threshold(3), soft_threshold(1)])
    assert round_trip(shrink.explain()).route == "working-set"


def test_a_very_deep_sum_solves_prints_and_pickles():
    c = tw.Variable(name="c")
    problem = tw.Problem(sum((c - k) ** 2 for k in range(2001)))
    assert len(str(problem)) < 300
    assert round_trip(problem).solve()[c] == pytest.approx(1000)


def test_nothing_can_be_changed():
    result = shrink.solve()
    for owner, name in (shrink, "objective"), (result, "status"), (x, "lower"), (mu, "value"):
        with pytest.raises(AttributeError):
            setattr(owner, name, 0)
    for expression in x, x.reshape(3, 1), x[:2]:
        result[expression][:] = 9
    assert_allclose(result[x], soft_threshold(1))


def test_threads_share_a_problem():
    problem, weights = tw.Problem(shrink.objective), np.linspace(0.1, 3.9, 24)
    with ThreadPoolExecutor(4) as pool:
        solutions = list(pool.map(lambda w: problem.solve(parameters={mu: w})[x], weights))
    assert_allclose(solutions, [soft_threshold(w) for w in weights], atol=1e-12)
