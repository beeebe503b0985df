"""Iterative descent: every method against known minima, in any units and within bounds."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from mgh import CASES
from scipy.sparse.linalg import aslinearoperator

import talweg as tw
from talweg.derivatives.black_box import BlackBox
from talweg.forms.smooth import Smooth
from talweg.methods import LBFGS, Descent, GradientDescent, Newton
from talweg.solvers.descent import systems
from talweg.solvers.descent.loop import solve
from talweg.solvers.driver import Driver

FAST = ["newton", Newton(matrix_free=True), "bfgs", "lbfgs", "conjugate-gradient"]
every_method = pytest.mark.parametrize("method", [*FAST, "gradient-descent"], ids=str)
fast_methods = pytest.mark.parametrize("method", FAST, ids=str)

BOWL, TILT = np.array([[3.0, 1.0], [1.0, 2.0]]), np.array([1.0, -2.0])


def minimise(objective, start, method, lower=None, upper=None, **options):
    """The result, its point if it has one, and the iterates."""
    x, iterates = tw.Variable(len(start), start=start, lower=lower, upper=upper), []
    problem = tw.Problem(minimize=objective(x))
    result = problem.solve(method=method, callback=lambda at: iterates.append(at[x]), **options)
    return result, None if result.status in ("failed", "unbounded") else result[x], iterates


def bowl(x):
    return 0.5 * x @ BOWL @ x - TILT @ x


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("method", ["descent", "lbfgs"])
@pytest.mark.parametrize("name", CASES)
def test_published_minima(name, method):
    objective, start, minima = CASES[name]
    x = tw.Variable(len(start), start=start)
    result = tw.Problem(minimize=objective(x)).solve(method=method)
    assert result.status == "local"
    assert any(result.objective == pytest.approx(each, 1e-5, 1e-14) for each in minima)


@every_method
def test_saddles_and_inflections_are_left(method):
    result, x, _ = minimise(lambda x: (x[0] ** 2 - 1) ** 2, [0.0], method)
    assert (result.status, abs(x[0])) == ("local", pytest.approx(1, 1e-9))
    assert result.method == (method if isinstance(method, str) else "newton")
    assert minimise(lambda x: x[0] ** 3, [0.0], method, -2, 2)[1] == -2


@every_method
@pytest.mark.parametrize("units", [(1e-12, 1e-12), (1e12, 1e12), (1e-12, 1e12)])
def test_units_do_not_matter_from_a_start_of_zero(method, units):
    def objective(x):
        u = x / np.array(units)
        return np.log(1 + (u[0] - 3) ** 2) + np.log(2 + (u[0] + u[1] - 2) ** 2)

    result, x, _ = minimise(objective, [0.0, 0.0], method)
    assert result.status == "local"
    np.testing.assert_allclose(x / units, [3, -1], rtol=1e-7)


def test_newtons_path_is_the_same_in_any_units():
    objective, start, _ = CASES["wood"]
    units = np.array([2.0**-40, 1, 2.0**40, 2.0**10])
    plain = minimise(objective, start, "newton")[2]
    scaled = minimise(lambda x: 2.0**-30 * objective(x / units), start * units, "newton")[2]
    np.testing.assert_allclose(scaled[:25] / units, plain[:25], rtol=1e-6)


@every_method
def test_an_undefined_trial_shortens_the_step(method):
    result, x, _ = minimise(lambda x: 50 * x[0] - np.log(x[0]), [0.9], method)
    assert (result.status, x[0]) == ("local", pytest.approx(0.02, 1e-8))
    # The value is finite at the bound, and the gradient is not.
    assert minimise(lambda x: x[0] - np.sqrt(x[0]), [3.0], method, 0)[1] == pytest.approx(0.25)


@fast_methods
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e6])
def test_weibull_likelihood(method, unit):
    times = unit * np.array([420, 1150, 1900, 2700, 3300, 4600, 5200, 7900])

    def objective(x):
        logs = x[0] * (np.log(times) - np.log(x[1]))
        return np.sum(np.exp(logs) - logs - np.log(x[0]))

    result, x, _ = minimise(objective, [1.0, 1.0], method, 0)
    assert result.status == "local"
    np.testing.assert_allclose(x, [1.4752113984, 3749.5153026 * unit], rtol=1e-6)


@every_method
@pytest.mark.parametrize(
    "objective",
    [
        lambda x: x[0] ** 3 + x[1] ** 2,
        lambda x: x[0] * x[1],
        lambda x: (x[1] - 1) ** 2 - x[0],
        lambda x: x[1] ** 2 - np.exp(x[0]),
    ],
)
def test_unbounded_objectives_end_promptly(method, objective):
    result = minimise(objective, [0.0, 0.0], method)[0]
    assert result.status == "unbounded"
    assert len(result.history) < 600


def test_an_asymptote_is_no_minimum():
    with pytest.warns(tw.ConvergenceWarning):
        assert minimise(lambda x: 1 + np.exp(-x[0]), [0.0], "descent")[0].status == "limit"


def test_a_coordinate_that_hardly_matters_is_still_placed():
    costs = np.array([1.0, 30.0])
    x = minimise(lambda x: x @ np.log(x) + costs @ x, [1.0, 1.0], "newton", 0)[1]
    np.testing.assert_allclose(x, np.exp(-1 - costs), rtol=1e-8)


@fast_methods
@pytest.mark.parametrize("seed", range(3))
def test_bounds_are_met_exactly(method, seed):
    random = np.random.default_rng(seed)
    A, b = random.normal(size=(40, 25)), random.normal(size=40)
    lower, upper = -0.2 * random.random(25), 0.2 * random.random(25)
    truth = scipy.optimize.lsq_linear(A, b, (lower, upper), method="bvls", tol=1e-14)
    result, x, _ = minimise(lambda x: tw.sum_squares(A @ x - b), upper, method, lower, upper)
    assert result.status == "local"
    np.testing.assert_allclose(x, truth.x, atol=1e-8)
    np.testing.assert_array_equal((x == upper) * 1 - (x == lower), truth.active_mask)


@pytest.mark.parametrize("method", [None, LBFGS(), GradientDescent(), GradientDescent(0.05)])
def test_a_black_box_is_never_called_outside_its_bounds(method):
    lower, upper, start = np.array([0.0, -1.0]), np.array([3.0, 0.5]), np.array([0.8, 0.0])

    def objective(x):
        assert ((lower <= x) & (x <= upper)).all()
        return np.sqrt(x[0]) + np.cos(5 * x[0]) + (x[1] - 2) ** 2

    form = Smooth(BlackBox(objective, (1, 2), lower, upper, start), np.zeros(0, bool), lower, upper)
    with np.errstate(all="ignore"):
        answer = solve(form, start, method, Driver(1e-6))
    assert answer.status == "local"
    np.testing.assert_allclose(answer.x, [0.6024800212, 0.5], rtol=1e-7)


@pytest.mark.parametrize(
    ("method", "rate", "momentum"),
    [
        (GradientDescent(0.1), lambda k: 0.1, 0),
        (GradientDescent(0.1, momentum=0.9), lambda k: 0.1, 0.9),
        (GradientDescent(0.1, "inverse", decay=0.5), lambda k: 0.1 / (1 + k / 2), 0),
        (GradientDescent(0.1, "inverse-sqrt", decay=1), lambda k: 0.1 / (1 + k) ** 0.5, 0),
        (GradientDescent(0.1, "exponential"), lambda k: 0.1 * np.exp(-0.01 * k), 0),
        (GradientDescent(0.1, lambda k: k % 3), lambda k: 0.1 * (k % 3), 0),
        (GradientDescent(schedule=lambda k: 0.2 / (k + 1)), lambda k: 0.2 / (k + 1), 0),
    ],
)
def test_prescribed_rates_can_be_followed_by_hand(method, rate, momentum):
    with pytest.warns(tw.ConvergenceWarning, match="max_iter=12"):
        result, last, iterates = minimise(bowl, [2.0, 2.0], method, max_iter=12)
    x, velocity, expected = np.array([2.0, 2.0]), 0, []
    for k in range(12):
        velocity = momentum * velocity + BOWL @ x - TILT
        expected.append(x := x - rate(k) * velocity)
    np.testing.assert_allclose([*iterates, last], [*expected, x], rtol=1e-12)
    assert [line.objective for line in result.history] == pytest.approx(list(map(bowl, expected)))


@pytest.mark.parametrize(
    "method",
    [
        GradientDescent(0.01),
        GradientDescent(0.1, momentum=0.9),
        GradientDescent(momentum=0.5),
        GradientDescent(2.0, "inverse", decay=0.3),
        Newton(learning_rate=0.05),
        Descent([0.3, 0.5], learning_rate=1),
    ],
)
def test_suitable_rates_converge(method):
    result, x, _ = minimise(bowl, [2.0, 2.0], method)
    assert result.status == "local"
    np.testing.assert_allclose(x, np.linalg.solve(BOWL, TILT), rtol=1e-7)


@pytest.mark.parametrize(
    ("rate", "status", "words"),
    [(1.5, "failed", "diverged"), (1.0, "limit", "too large"), (1e-30, "limit", "too small")],
)
def test_unsuitable_rates_are_named(rate, status, words):
    with pytest.warns(tw.ConvergenceWarning, match=words):
        assert minimise(lambda x: x[0] ** 2, [1.0], GradientDescent(rate))[0].status == status


@pytest.mark.parametrize(
    "wrap", [np.array, sp.csr_array, aslinearoperator, lambda matrix: lambda x: matrix]
)
def test_the_inverse_hessian_as_matrix_takes_one_step(wrap):
    method = Descent(wrap(np.linalg.inv(BOWL)))
    result, _, iterates = minimise(bowl, [2.0, 2.0], method)
    assert (result.status, result.method) == ("local", "descent")
    np.testing.assert_allclose(iterates[0], np.linalg.solve(BOWL, TILT))


@pytest.mark.parametrize(
    ("matrix", "words"),
    [(np.eye(3), "shape"), (-np.eye(2), "positive"), (lambda x: "a", "numeric")],
)
def test_a_bad_matrix_is_named(matrix, words):
    with pytest.raises(tw.ModelError, match=words):
        minimise(bowl, [2.0, 2.0], Descent(matrix))


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        (GradientDescent, "learning_rate", 0),
        (GradientDescent, "learning_rate", np.nan),
        (GradientDescent, "momentum", 1),
        (GradientDescent, "schedule", "cosy"),
        (GradientDescent, "schedule", "inverse"),
        (Newton, "decay", -1),
        (LBFGS, "memory", 2.5),
        (Descent, "matrix", None),
    ],
)
def test_bad_settings_are_named(kind, setting, value):
    with pytest.raises(tw.ModelError, match=setting):
        kind(**{setting: value})


def test_a_damped_newton_step_is_exact():
    best = np.linalg.solve(BOWL, TILT)
    iterates = minimise(bowl, [2.0, 2.0], Newton(learning_rate=0.05))[2]
    np.testing.assert_allclose(iterates[19], best + 0.95**20 * (2 - best), rtol=1e-12)


def test_settings_can_be_pickled():
    method = GradientDescent(0.1, "inverse", 0.5)
    assert pickle.loads(pickle.dumps(method)) == method


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("diagonal", systems.Banded),
        ("chain", systems.Banded),
        ("shuffled band", systems.Banded),
        ("arrow", systems.Sparse),
        ("random", systems.Iterative),
    ],
)
def test_each_storage_solves_on_the_free_coordinates(pattern, kind):
    random, size = np.random.default_rng(0), 3000
    order = random.permutation(size)
    ends = {
        "diagonal": (order, order),
        "chain": (np.arange(size - 1), np.arange(1, size)),
        "shuffled band": (np.r_[order[:-1], order[:-3]], np.r_[order[1:], order[3:]]),
        "arrow": (order, 0 * order),
        "random": tuple(random.integers(size, size=(2, 5 * size))),
    }[pattern]
    half = sp.csr_array((random.normal(size=len(ends[0])), ends), (size, size))
    matrix = sp.csr_array(half + half.T + sp.diags_array(1 + 3 * abs(half + half.T).sum(axis=0)))
    system = systems.system_for(matrix, Driver(1e-6))
    assert type(system) is kind
    system.load(matrix)
    free = random.random(size) < 0.8
    target = random.normal(size=size) * free
    step = system.solve(np.where(free, system.diagonal, 1.0), free, target)
    error = np.linalg.norm(free * (matrix @ step) - target) / np.linalg.norm(target)
    assert error < (0.2 if kind is systems.Iterative else 1e-12)
    assert not step[~free].any()
    assert system.solve(-system.diagonal, None, target) is None


def test_the_choice_follows_the_cost_of_the_hessian():
    result, x, _ = minimise(rosenbrock, np.zeros(200), "descent")
    assert (result.status, result.method) == ("local", "newton")
    np.testing.assert_allclose(x, 1, rtol=1e-9)
    start = np.tile([0.8, -0.9], 5000)
    result, x, _ = minimise(lambda x: np.sum((x**2 - 1) ** 2) - np.cos(np.mean(x)), start, None)
    assert (result.status, result.method) == ("local", "lbfgs")
    np.testing.assert_allclose(x, np.sign(start), rtol=1e-6)


@pytest.mark.parametrize("rare_rows", [2, 10_000])
def test_a_tall_likelihood_has_its_closed_form_whatever_the_sample_misses(rare_rows):
    y = np.random.default_rng(0).normal(1000, 30, 20_000)
    rare = np.arange(len(y)) < rare_rows

    def objective(x):
        return np.sum(np.log(x[2]) + (y - x[0] - x[1] * rare) ** 2 / (2 * x[2] ** 2))

    result, x, _ = minimise(objective, [0.0, 0.0, 1.0], None)
    means = np.array([y[~rare].mean(), y[rare].mean()])
    spread = np.sqrt(np.mean((y - means[rare * 1]) ** 2))
    assert result.status == "local"
    np.testing.assert_allclose([x[0], x[0] + x[1], x[2]], [*means, spread], rtol=1e-9)


@every_method
def test_histories_fall_and_callbacks_stop(method):
    x = tw.Variable(2, start=[-1.2, 1])
    with pytest.warns(tw.ConvergenceWarning, match="callback"):
        result = tw.Problem(maximize=-rosenbrock(x)).solve(
            method=method, callback=lambda at: at.iteration == 8
        )
    values = [line.objective for line in result.history]
    assert (result.status, len(values), result.objective) == ("limit", 8, values[-1])
    assert all(a < b for a, b in itertools.pairwise(values))


def test_constraints_are_declined_and_kinks_are_never_local():
    x = tw.Variable(2)
    with pytest.raises(tw.UnsupportedModelError, match="Leave `method` out"):
        tw.Problem(minimize=rosenbrock(x), subject_to=[x[0] + x[1] == 1]).solve(method="bfgs")
    kinked = tw.Problem(minimize=abs(x[0] - 1) - tw.cos(x[1] - x[0]))
    assert "kink" in kinked.explain().declined["descent"]
    rounded = tw.Problem(minimize=tw.sqrt(1 + (x[0] - 1) ** 2) - tw.cos(x[1] - x[0]))
    assert rounded.solve().method == "newton"
    result = kinked.solve(method="bfgs")
    assert result.status == "stationary"
    np.testing.assert_allclose(result[x], 1, rtol=1e-6)
