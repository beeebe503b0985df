"""Annealing finds known global minima, keeps to its bounds, and does what its settings say."""

import itertools
import math

import numpy as np
import pytest

import talweg as tw
from talweg.derivatives.black_box import BlackBox
from talweg.forms.smooth import Smooth
from talweg.methods import Annealing
from talweg.solvers import annealing
from talweg.solvers.descent.loop import solve as descend
from talweg.solvers.driver import Driver

SHIFT = np.random.default_rng(0).uniform(-2, 2, 8)


def rastrigin(z):
    return np.sum(z**2 + 10 - 10 * np.cos(2 * np.pi * z))


def rugged(size=3):
    x = tw.Variable(size, lower=-5.12, upper=5.12)
    return x, tw.Problem(minimize=rastrigin(x - SHIFT[:size]))


def anneal_function(function, start, lower, upper, finish=None, driver=None, **settings):
    """`function` gives the objective, and is only ever called on numbers."""
    start = np.array(start, float)
    lower, upper = np.full(len(start), float(lower)), np.full(len(start), float(upper))
    rows = BlackBox(lambda x: np.array([function(x)], float), (1, len(start)), lower, upper, start)
    form = Smooth(rows, np.zeros(0, bool), lower, upper)
    return annealing.solve(form, start, Annealing(**settings), driver or Driver(1e-6), finish)


def local(form, start, driver):
    return descend(form, start, None, driver)


@pytest.mark.parametrize("seed", range(3))
def test_rastrigin(seed):
    x, problem = rugged(8)
    result = problem.solve(method="annealing", seed=seed)
    assert (result.status, result.method) == ("best_found", "annealing")
    np.testing.assert_allclose(result[x], SHIFT, atol=1e-8)


def test_a_funnel_whose_ripples_follow_no_axis():
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((8, 8)))[0]
    x = tw.Variable(8, lower=-30, upper=30)
    z = rotation @ (x - 5 * SHIFT)
    objective = tw.log1p(tw.sum_squares(z)) - tw.sum(tw.cos(2 * np.pi * z)) / 8
    result = tw.Problem(minimize=objective).solve(method="annealing")
    np.testing.assert_allclose(result[x], 5 * SHIFT, atol=1e-7)


@pytest.mark.parametrize(("unit", "size"), [(1e-12, 1e12), (1e12, 1e-12), (1.0, 1.0)])
@pytest.mark.parametrize("bounded", [True, False])
def test_units_do_not_matter(unit, size, bounded):
    units = np.array([unit, 1, 1 / unit])
    x = tw.Variable(3, **({"lower": -5 * units, "upper": 5 * units} if bounded else {}))
    result = tw.Problem(minimize=size * rastrigin(x / units - SHIFT[:3])).solve(method="annealing")
    np.testing.assert_allclose(result[x] / units, SHIFT[:3], atol=1e-7)


def test_bounds_that_are_far_too_wide():
    x = tw.Variable(4, lower=-1e6, upper=1e6)
    result = tw.Problem(maximize=5 - rastrigin(x - SHIFT[:4])).solve(method="annealing")
    assert result.objective == pytest.approx(5, abs=1e-9)


@pytest.mark.parametrize("finish", [local, None])
def test_a_black_box_is_never_called_outside_its_bounds(finish):
    def function(x):
        assert 0 <= x[0] <= 3
        return math.sqrt(x[0]) + math.cos(5 * x[0])

    answer = anneal_function(function, [3], 0, 3, finish)
    assert answer.status == "best_found"
    assert answer.x[0] == pytest.approx(0.6024800212, abs=1e-6)
    assert answer.objective == pytest.approx(-0.2154703786, abs=1e-9)


def test_the_finish_of_a_black_box_with_a_kink_is_rationed():
    calls = []

    def function(x):
        calls.append(None)
        return np.linalg.norm(x - SHIFT) - np.mean(np.cos(6 * (x - SHIFT)))

    answer = anneal_function(function, [0] * 8, -9, 9, local)
    assert answer.objective == pytest.approx(-1, abs=1e-7)
    assert len(calls) < 70_000


def test_jumps_and_plateaus():
    answer = anneal_function(lambda x: np.sum(np.floor(x - SHIFT[:4]) ** 2), [5] * 4, -9, 9, local)
    assert answer.objective == 0


def test_a_minimum_at_the_edge_of_a_jump():
    answer = anneal_function(lambda x: x[0] + 5 * (x[0] < 0.3), [2], -1, 3, local)
    assert answer.objective == pytest.approx(0.3, abs=1e-7)


def test_the_tip_of_a_cone():
    x = tw.Variable(8, lower=-30, upper=30)
    ripples = tw.exp(tw.mean(tw.cos(2 * np.pi * (x - SHIFT))))
    objective = -20 * tw.exp(-tw.norm2(x - SHIFT) / 14) - ripples
    result = tw.Problem(minimize=objective).solve(method="annealing")
    assert result.objective == pytest.approx(-20 - np.e, abs=1e-9)


def test_kinks():
    x = tw.Variable(3, lower=-9, upper=9)
    z = x - SHIFT[:3]
    objective = tw.sum(abs(z) + 2 - 2 * tw.cos(3 * z))
    np.testing.assert_allclose(
        tw.Problem(minimize=objective).solve(method="annealing")[x], SHIFT[:3], atol=1e-7
    )


def test_the_start_and_most_of_the_box_may_be_undefined():
    x = tw.Variable(2, lower=-10, upper=10, start=[-9, -9])
    objective = rastrigin(x - 7) - tw.log(1 - tw.sum_squares(x - 7))
    result = tw.Problem(minimize=objective).solve(method="annealing")
    np.testing.assert_allclose(result[x], 7, atol=1e-7)


def test_a_model_that_is_nowhere_defined_is_an_error():
    x = tw.Variable(lower=0, upper=1, name="x")
    with pytest.raises(tw.ModelError, match="log"):
        tw.Problem(minimize=tw.log(tw.sin(x) - 2)).solve(method=Annealing(effort=0.1))


def test_the_lower_of_two_feasible_islands_with_its_multiplier():
    x = tw.Variable(lower=-3, upper=3, start=1.5)
    apart = x**2 >= 1
    result = tw.Problem(minimize=(x + 0.2) ** 2, subject_to=[apart]).solve(method="annealing")
    assert result[x] == pytest.approx(-1, abs=1e-8)
    assert result.multiplier(apart) == pytest.approx(0.8, abs=1e-6)


@pytest.mark.parametrize("finish", [True, False])
def test_an_equality(finish):
    x = tw.Variable(2)
    angles = np.linspace(0, 2 * np.pi, 400_001)

    def objective(first, second):
        return np.sin(5 * first) * np.cos(3 * second) + first / 4

    problem = tw.Problem(minimize=objective(x[0], x[1]), subject_to=[tw.sum_squares(x) == 4])
    result = problem.solve(method=Annealing(finish=finish))
    least = objective(2 * np.cos(angles), 2 * np.sin(angles)).min()
    assert result.objective == pytest.approx(least, abs=1e-7 if finish else 1e-4)
    assert np.sum(result[x] ** 2) == pytest.approx(4, rel=1e-5)


def test_a_bound_of_1e20_stands_for_none():
    x = tw.Variable(2, lower=-1e20, upper=1e20)
    result = tw.Problem(minimize=rastrigin(x - SHIFT[:2])).solve(method="annealing")
    np.testing.assert_allclose(result[x], SHIFT[:2], atol=1e-8)


def test_no_feasible_point_is_a_failure():
    x = tw.Variable(lower=-3, upper=3)
    with pytest.warns(Warning, match="No feasible point"):
        result = tw.Problem(minimize=x, subject_to=[tw.sin(x) >= 2]).solve(
            method=Annealing(effort=0.1)
        )
    assert result.status == "failed"


def test_fixed_coordinates_stay():
    x = tw.Variable(3, lower=[-5, 1, -5], upper=[5, 1, 5])
    result = tw.Problem(minimize=rastrigin(x - SHIFT[:3])).solve(method="annealing")
    np.testing.assert_allclose(result[x], [SHIFT[0], 1, SHIFT[2]], atol=1e-8)


def test_a_seed_repeats_a_search_and_leaves_numpy_alone():
    _, problem = rugged()
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (
        [line.objective for line in problem.solve(method="annealing", seed=seed).history]
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first == sorted(first, reverse=True)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_acceptance_is_metropolis():
    """At a constant temperature, the chain visits each state in proportion to exp(-f / T)."""
    visits = []

    def neighbour(x, random):
        visits.append(int(x[0]))
        return x + random.choice([-1, 1])

    settings = {"temperature": lambda t: 2.0, "neighbour": neighbour, "steps": 10_000}
    anneal_function(lambda x: x[0], [0], 0, 3, **settings)
    weights = np.exp(-np.arange(4) / 2)
    assert len(visits) == 10_000
    np.testing.assert_allclose(np.bincount(visits) / 10_000, weights / weights.sum(), atol=0.03)


def test_the_schedule_sees_every_step_and_may_reach_zero():
    times = []
    x, problem = rugged(1)
    method = Annealing(temperature=lambda t: times.append(t) or max(20 - t / 40, 0), steps=1_000)
    result = problem.solve(method=method)
    assert times == list(range(1_000))
    assert len(result.history) == 1_000
    np.testing.assert_allclose(result[x], SHIFT[:1], atol=1e-8)


def test_a_neighbourhood_of_permutations():
    cities = np.random.default_rng(2).random((8, 2))

    def length(order):
        tour = cities[np.array(order, int)]
        return np.linalg.norm(tour - np.roll(tour, 1, axis=0), axis=1).sum()

    def reverse(order, random):
        first, last = np.sort(random.choice(9, 2, replace=False))
        order[first:last] = order[first:last][::-1].copy()
        return order

    answer = anneal_function(length, range(8), -np.inf, np.inf, neighbour=reverse, steps=2_000)
    shortest = min(length([0, *rest]) for rest in itertools.permutations(range(1, 8)))
    assert answer.objective == pytest.approx(shortest)


def test_limits_and_callbacks_give_the_best_point_so_far():
    x, problem = rugged()
    seen = []
    for options in (
        {"max_iter": 3},
        {"callback": lambda now: seen.append(now[x]) or len(seen) == 3},
        {"time_limit": 1e-9},
    ):
        with pytest.warns(Warning, match="Stopped at"):
            result = problem.solve(method="annealing", **options)
        assert result.status == "limit"
        assert len(result.history) == (0 if "time_limit" in options else 3)
        assert result.objective == pytest.approx(rastrigin(result[x] - SHIFT[:3]))


def test_an_exception_reaches_the_user():
    with pytest.raises(ZeroDivisionError):
        anneal_function(lambda x: 1 / (int(x[0]) - 2), [0], 0, 3)


@pytest.mark.parametrize(
    "settings",
    [{"temperature": 3}, {"neighbour": 0.1}, {"chains": 0}, {"steps": 1.5}, {"effort": math.nan}],
)
def test_bad_settings(settings):
    with pytest.raises(tw.ModelError, match=next(iter(settings))):
        Annealing(**settings)


@pytest.mark.parametrize(
    "settings", [{"temperature": lambda t: -1}, {"neighbour": lambda x, random: x[:1]}]
)
def test_bad_callables(settings):
    with pytest.raises(tw.ModelError, match=next(iter(settings))):
        rugged()[1].solve(method=Annealing(**settings))
