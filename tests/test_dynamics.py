"""Differential equations as constraints: solving, fitting, steering and refining."""

import pickle

import numpy as np
import pytest
from reference import DATA, needs_data
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import talweg as tw
from talweg import derivative as d

X = np.linspace(0, 1, 301)


def integrated(law, initial, times, rates=None):
    run = solve_ivp(
        lambda _, y: law(y, rates), (0, times[-1]), initial, "LSODA", times, rtol=1e-12, atol=1e-17
    )
    return run.y.T


def predation(y, k):
    return [k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]]


def robertson(y, k):
    back, onward = k[2] * y[1] * y[2] - k[0] * y[0], k[1] * y[1] ** 2
    return [back, -back - onward, onward]


def pinene(y, k):
    exchange = k[3] * y[2] - k[4] * y[4]
    third = k[1] * y[0] - k[2] * y[2] - exchange
    return [-(k[0] + k[1]) * y[0], k[0] * y[0], third, k[2] * y[2], exchange]


def fit(law, initial, times, data, count, points=None, start=None, weights=1.0):
    y = tw.Function(tw.Interval(0, times[-1], points), data.shape[1])
    k = tw.Variable(count, lower=0, start=start, name="k")
    laws = [d(y) == tw.stack(law(y, k))] + ([] if initial is None else [y(0) == initial])
    return tw.Problem(tw.sum_squares((y(times) - data) * weights), subject_to=laws), y, k


def populations(span=10.0, count=30):
    times = np.linspace(0, span, count)
    noise = 0.1 * np.random.default_rng(0).standard_normal((count, 2))
    return times, integrated(predation, [1, 1], times, [1.5, 1, 1, 3]) + noise


@needs_data
@pytest.mark.parametrize("points", [100, 4000, None])
def test_alpha_pinene_from_zero_rates(points):
    table = np.loadtxt(DATA / "tables" / "alpha_pinene.csv", delimiter=",", skiprows=1)
    problem, _, k = fit(pinene, [100, 0, 0, 0, 0], table[:, 0], table[:, 1:], 5, points, 0)
    result = problem.solve()
    assert (result.status, result.method) == ("local", "elimination")
    assert result.objective == pytest.approx(19.8721, abs=1e-4)
    assert result[k] == pytest.approx(1e-5 * np.array([5.93, 2.96, 2.05, 27.45, 4.0]), rel=2e-3)
    assert result.iterations < 30


@pytest.mark.parametrize("points", [400, 6000, None])
def test_standard_errors_with_unknown_initial_values_match_shooting(points):
    times, data = populations()

    def residuals(p):
        return (integrated(predation, p[4:], times, p[:4]) - data).ravel()

    truth = least_squares(residuals, [1.5, 1, 1, 3, 1, 1], "3-point", diff_step=1e-4, ftol=1e-12)
    variance = 2 * truth.cost / (data.size - 6)
    errors = np.sqrt(variance * np.linalg.inv(truth.jac.T @ truth.jac).diagonal())
    problem, y, k = fit(predation, None, times, data, 4, points)
    result = problem.solve()
    assert np.r_[result[k], result[y(0)]] == pytest.approx(truth.x, rel=1e-5)
    found = np.r_[result.standard_error(k), result.standard_error(y(0))]
    assert found == pytest.approx(errors, rel=1e-4)


def test_many_periods_from_a_poor_start():
    times, data = populations(40.0, 60)
    problem, _, k = fit(predation, [1, 1], times, data, 4, 600, start=5)
    assert problem.solve()[k] == pytest.approx([1.5, 1, 1, 3], rel=0.02)


@pytest.mark.parametrize("times", [np.geomspace(1e-3, 40, 20), np.linspace(2, 40, 20)])
@pytest.mark.parametrize("points", [None, 200])
def test_stiff_rates(times, points):
    rates = np.array([0.04, 3e7, 1e4])
    data = integrated(robertson, [1, 0, 0], times, rates)
    problem, _, k = fit(robertson, [1, 0, 0], times, data, 3, points, [0.02, 1e7, 2e4], [1, 1e4, 1])
    result = problem.solve()
    assert result.status == "local"
    assert result[k] == pytest.approx(rates, rel=1e-5)


@pytest.mark.parametrize(("second", "amount"), [(1e-9, 1e9), (1e9, 1e-9), (1e9, 1e9)])
def test_a_fit_in_other_units(second, amount):
    times, data = populations()
    problem, _, k = fit(predation, [1, 1], times, data, 4)
    plain = problem.solve()
    problem, _, scaled = fit(predation, [amount] * 2, second * times, amount * data, 4)
    result, units = problem.solve(), second * np.array([1, amount, amount, 1])
    assert result.status == "local"
    assert units * result[scaled] == pytest.approx(plain[k], rel=1e-6)
    assert units * result.standard_error(scaled) == pytest.approx(plain.standard_error(k), rel=1e-5)


def test_a_likelihood_matches_its_closed_form():
    times = np.linspace(0.2, 4, 25)
    counts = np.random.default_rng(1).poisson(200 * np.exp(-0.7 * times))
    y, k = tw.Function(tw.Interval(0, 4), start=100), tw.Variable(start=1)
    size = tw.Variable(start=100)

    def solved(means, *laws):
        likelihood = tw.sum(tw.stats.poisson(means).logpmf(counts))
        result = tw.Problem(maximize=likelihood, subject_to=laws).solve()
        return result[k], result[size], result.standard_error(k)

    truth = solved(size * tw.exp(-k * times))
    assert solved(y(times), d(y) == -k * y, y(0) == size) == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize("scale", [lambda u: u, np.log])
def test_separate_functions_of_which_one_is_observed(scale):
    t, times = tw.Interval(0, 8), np.linspace(0.3, 8, 25)
    gut, blood, k = tw.Function(t), tw.Function(t, start=1), tw.Variable(2, start=[1, 0.5])
    data = 2 * (np.exp(-0.3 * times) - np.exp(-1.2 * times)) / 0.75
    laws = [d(gut) == -k[0] * gut, d(blood) == k[0] * gut - k[1] * blood]
    cost = tw.sum_squares(scale(blood(times)) - scale(data))
    result = tw.Problem(cost, subject_to=[*laws, gut(0) == 2, blood(0) == 0]).solve()
    assert result[k] == pytest.approx([1.2, 0.3])


def test_absolute_deviations_ignore_an_outlier():
    times = np.linspace(0.3, 4, 15)
    data = 2 * np.exp(-0.7 * times) + (np.arange(15) == 6)
    y, k = tw.Function(tw.Interval(0, 4, 60), start=1), tw.Variable(start=1)
    result = tw.Problem(tw.norm1(y(times) - data), subject_to=d(y) == -k * y).solve()
    assert (result.status, result[k]) == ("local", pytest.approx(0.7, rel=1e-5))


def test_elimination_agrees_with_the_general_route():
    times, data = populations(4.0, 12)
    problem, _, k = fit(predation, [1, 1], times, data, 4, 80)
    result = problem.solve()
    general = problem.solve(method="primal-dual", start=result)
    assert problem.explain().route == "elimination"
    assert general[k] == pytest.approx(result[k], rel=1e-8)
    initial = problem.constraints[1]
    assert general.multiplier(initial) == pytest.approx(result.multiplier(initial), rel=1e-6)
    assert pickle.loads(pickle.dumps(result)).standard_error(k) == pytest.approx(
        general.standard_error(k)
    )


def test_a_state_bound_that_binds_is_respected():
    times = np.linspace(0.5, 3, 6)
    y, k = tw.Function(tw.Interval(0, 3, 60), lower=0.2), tw.Variable(start=0.1)
    cost = tw.sum_squares(y(times) - np.exp(-times))
    result = tw.Problem(cost, subject_to=[d(y) == -k * y, y(0) == 1]).solve()
    assert result.status == "local"
    assert result[k] == pytest.approx(np.log(5) / 3)


def test_limits_and_callbacks_in_a_fit():
    problem, _, k = fit(predation, [1, 1], *populations(), 4, 200)
    with pytest.warns(tw.ConvergenceWarning, match="max_iter=2"):
        assert problem.solve(max_iter=2).status == "limit"
    seen = []
    result = problem.solve(callback=lambda state: seen.append(state[k]))
    assert seen[-1] == pytest.approx(result[k], rel=1e-5)


def test_a_rate_that_the_data_cannot_tell_has_no_standard_error():
    times = np.linspace(0.5, 3, 6)
    data = (np.exp(-times) + 0.01 * np.cos(5 * times))[:, None]
    problem, _, k = fit(lambda y, k: [-(k[0] + k[1]) * y[0]], [1], times, data, 2, 40, [0.2, 0.3])
    with pytest.raises(tw.NoValueError, match=r"does not determine `k\[0\]`, `k\[1\]`"):
        problem.solve().standard_error(k)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_orders_of_convergence(degree):
    def errors(pieces):
        y = tw.Function(tw.Interval(0, 1, pieces * degree, degree=degree))
        solution = tw.Problem(subject_to=[d(y) == -(y**2), y(0) == 1]).solve()[y]
        return np.array([abs(solution(X) - 1 / (1 + X)).max(), abs(solution(1.0) - 0.5)])

    inside, end = np.log2(errors(8) / errors(16))
    assert inside > min(degree + 1, 2 * degree - 1) - 0.4
    assert degree == 4 or end > 2 * degree - 1.3  # At degree 4 it is down to rounding.


@pytest.mark.parametrize(
    ("law", "initial", "span"),
    [
        (lambda y, _: robertson(y, [0.04, 3e7, 1e4]), [1, 0, 0], 4e5),
        (lambda y, _: [y[1], 20 * (1 - y[0] ** 2) * y[1] - y[0]], [2, 0], 40),
        (lambda y, _: [y[1], -y[0]], [0, 1], 100),
        (lambda y, _: [-1e6 * y[0], 1e6 * y[0] - y[1]], [1, 0], 10),
        (lambda y, _: [y[0]], [1], 60),
        (lambda y, _: [y[0] * (1 - y[0])], [1e-6], 40),
    ],
)
def test_initial_value_problems(law, initial, span):
    y = tw.Function(tw.Interval(0, span), len(initial))
    result = tw.Problem(subject_to=[d(y) == tw.stack(law(y, None)), y(0) == initial]).solve()
    truth = integrated(law, initial, span * X)
    assert (abs(result[y](span * X) - truth).max(axis=0) < 2e-6 * abs(truth).max(axis=0)).all()


def test_a_short_pulse_is_not_missed():
    t = tw.Interval(0, 100)
    y = tw.Function(t)
    result = tw.Problem(subject_to=[d(y) == tw.exp(-400 * (t - 37.3) ** 2), y(0) == 1]).solve()
    assert result[y](100) == pytest.approx(1 + np.pi**0.5 / 20)


@pytest.mark.parametrize("accuracy", [1e-3, 1e-6, 1e-9])
def test_a_boundary_layer_to_an_accuracy_with_a_true_estimate(accuracy):
    u = tw.Function(tw.Interval(0, 1))
    laws = [1e-3 * d(d(u)) + d(u) == 0, u([0, 1]) == [0, 1]]
    solution, x = (
        tw.Problem(subject_to=laws).solve(accuracy=accuracy)[u],
        np.geomspace(1e-6, 1, 9999),
    )
    error = abs(solution(x) + np.expm1(-1e3 * x)).max()
    assert error < accuracy
    assert 0.5 < solution.error / error < 2


def test_a_mesh_that_never_settles_is_reported():
    t = tw.Interval(0, 1)
    y = tw.Function(t)
    with pytest.warns(tw.ConvergenceWarning, match="before the solution had settled"):
        result = tw.Problem(subject_to=[d(y) == tw.cos(1e7 * t), y(1) == 0]).solve()
    assert result.status == "limit"


@pytest.mark.parametrize(("second", "metre"), [(1, 1), (1e-9, 1e9), (1e9, 1e-9)])
def test_bang_bang_in_least_time(second, metre):
    time, unit = tw.Variable(lower=0.1 * second, start=3 * second), metre / second**2
    t = tw.Interval(0, time)
    x, push = tw.Function(t, 2), tw.Function(t, lower=-unit, upper=1.7 * unit)
    laws = [d(x) == tw.stack([x[1], push]), x(0) == 0, x(time) == [metre, 0]]
    result = tw.Problem(time, subject_to=laws).solve()
    assert result.status == "local"
    assert result[time] / second == pytest.approx((2 * 2.7 / 1.7) ** 0.5, rel=1e-7)
    assert result[push](second * np.array([0.65, 0.67])) / unit == pytest.approx([1.7, -1])


def test_the_costate_of_a_regulator():
    t = tw.Interval(0, 1, 80)
    x, u = tw.Function(t), tw.Function(t)
    law = d(x) - u == 0
    result = tw.Problem(tw.integral(x**2 + u**2) / 2, subject_to=[law, x(0) == 1]).solve()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(np.tanh(1) / 2)
    assert result.multiplier(law)(X) == pytest.approx(-np.sinh(1 - X) / np.cosh(1), abs=1e-6)


def test_bryson_and_denham_path_constraint():
    t = tw.Interval(0, 1)
    x, u = tw.Function(t, 2), tw.Function(t)
    laws = [d(x) == tw.stack([x[1], u]), x(0) == [0, 1], x(1) == [0, -1], x[0] <= 0.11]
    result = tw.Problem(tw.integral(u**2 / 2), subject_to=laws).solve()
    assert result.objective == pytest.approx(4 / 9 / 0.11, rel=1e-7)


def test_van_der_pol_against_casadi():
    t = tw.Interval(0, 10, 2000)
    x, u = tw.Function(t, 2, lower=[-0.25, -np.inf]), tw.Function(t, lower=-1, upper=1)
    laws = [d(x) == tw.stack([(1 - x[1] ** 2) * x[0] - x[1] + u, x[0]]), x(0) == [0, 1]]
    result = tw.Problem(tw.integral(tw.sum_squares(x) + u**2), subject_to=laws).solve()
    assert (result.status, result.objective) == ("local", pytest.approx(3.6151814))


def test_goddard_rocket_reaches_the_published_height():
    time = tw.Variable(lower=0.01, start=0.2)
    t = tw.Interval(0, time, 200)
    h, v = tw.Function(t, lower=1), tw.Function(t, lower=0, start=0.05)
    m, thrust = tw.Function(t, lower=0.6, upper=1), tw.Function(t, lower=0, upper=3.5, start=1.7)
    drag = 310 * v**2 * tw.exp(-500 * (h - 1))
    laws = [d(h) == v, d(v) == (thrust - drag) / m - 1 / h**2, d(m) == -2 * thrust]
    ends = [h(0) == 1, v(0) == 0, m(0) == 1, m(time) == 0.6]
    result = tw.Problem(maximize=h(time), subject_to=laws + ends).solve()
    assert (result.status, result.objective) == ("local", pytest.approx(1.012837, abs=2e-7))
    assert (np.diff(result[thrust](np.linspace(0.035, 0.06, 6))) > 0).all()  # The singular arc.
