"""`tw.minimize` as a user of SciPy would call it, traced and as a black box."""

import math
import pickle

import numpy as np
import pytest
import scipy.optimize as so
import scipy.sparse as sp

import talweg as tw

START = [-1.2, 1.0]
TIMES = np.linspace(0.0, 2.0, 9)
both_ways = pytest.mark.parametrize("trace", [True, False])


@both_ways
@pytest.mark.parametrize(
    "method",
    [
        *(None, "BFGS", "L-BFGS-B", "CG", "Newton-CG", "trust-exact", "Nelder-Mead", "SLSQP"),
        *("newton", "primal-dual", tw.methods.LBFGS(memory=3)),
    ],
)
def test_rosenbrock(method, trace):
    result = tw.minimize(so.rosen, START, method=method, options={"trace": trace})
    assert isinstance(result, so.OptimizeResult)
    assert (result.success, result.status, result.talweg_status) == (True, 0, "local")
    assert result.traced == trace
    assert result.x == pytest.approx([1, 1], abs=1e-8)
    assert result.fun == so.rosen(result.x)
    assert result.jac == pytest.approx(so.rosen_der(result.x), abs=1e-7)
    assert result.hess_inv == pytest.approx(np.linalg.inv(so.rosen_hess([1, 1])), rel=1e-3)
    assert min(result.nit, result.nfev) > 0
    assert pickle.loads(pickle.dumps(result)).fun == result.fun


def converts(x):
    x = np.asarray(x, dtype=float)
    x -= [1, 2]
    return float(np.sum(np.cosh(x)))


def fills(x):
    terms = np.zeros(len(x))
    for i in range(len(x)):
        terms[i] = math.cosh(x[i] - i - 1)
    return terms.sum()


def branches(x):
    return math.cosh(x[0] - 1) + (math.cosh(x[1] - 2) if x[1] > 0 else 9 - x[1])


def hides_a_branch(x):
    """A trace takes the way that is right near the start, and wrong at the answer."""
    try:
        far = bool(x[0] < 3)
    except TypeError:
        far = False
    return np.cosh(x[0] - 1) + np.cosh(x[1] - 2) if far else (x[0] + 9) ** 2 + x[1] ** 2


class Cached:
    def __init__(self):
        self.x, self.log = None, []

    def __call__(self, x):
        if self.x is None or not np.array_equal(x, self.x):
            self.x, self.value = x, np.cosh(x[0] - 1) + np.cosh(x[1] - 2)
        self.log.append(x)
        return self.value


@pytest.mark.parametrize(
    ("function", "traced"),
    [
        (converts, True),
        (fills, True),
        (Cached(), False),
        (lambda x: np.array([np.cosh(x - [1, 2]).sum()]), True),
        (branches, False),
        (hides_a_branch, False),
    ],
)
def test_styles_of_function(function, traced):
    start = np.array([5.0, 4.0])
    result = tw.minimize(function, start)
    assert (result.success, result.traced) == (True, traced)
    assert result.x == pytest.approx([1, 2], rel=1e-8)
    assert list(start) == [5, 4]


def test_a_log_kept_by_the_function_holds_only_numbers():
    seen, calls = [], 0

    def logged(x):
        nonlocal calls
        calls += 1
        seen.append(np.array(x, float))
        return so.rosen(x)

    result = tw.minimize(logged, START)
    assert result.traced
    assert np.array(seen, float).shape == (calls, 2) == (result.nfev, 2)


def test_a_random_function_is_not_frozen_by_its_trace():
    random = np.random.default_rng(0)
    result = tw.minimize(lambda x: (x[0] - random.normal()) ** 2, [3.0], options={"maxiter": 30})
    assert not result.traced
    assert result.talweg_status not in ("optimal", "local")


@both_ways
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("start", [0.0, 3.0])
def test_units_of_a_parameter(start, unit, trace):
    def misfit(p):
        return np.sum((p[0] * np.exp(-p[1] / unit * TIMES) - 6 * np.exp(-TIMES)) ** 2) * unit

    result = tw.minimize(misfit, [1, start * unit], trace=trace)
    assert result.success
    assert result.x == pytest.approx([6, unit], rel=1e-8, abs=0)


@both_ways
def test_an_estimate_of_zero_and_single_precision_data(trace):
    def misfit(p, t, y):
        return np.sum((p[0] + p[1] * t - y) ** 2)

    data = np.arange(-2, 3), np.array([2.99, 3.02, 3, 2.98, 3.01])
    result = tw.minimize(misfit, [1, 1], data, trace=trace)
    assert result.x == pytest.approx([3, 0], abs=1e-10)
    errors = np.sqrt(np.diag(result.hess_inv) * 2 * result.fun / 3)
    assert errors == pytest.approx([0.0081649658, 0.0057735027], rel=1e-6)
    data = np.arange(5, dtype="f"), np.array([1, 2.5, 5.5, 7, 9], "f")
    result = tw.minimize(misfit, np.ones(2, "f"), data, trace=trace)
    assert result.x == pytest.approx([0.9, 2.05], rel=1e-9)


@both_ways
def test_nan_shortens_a_step_and_is_never_a_success(trace):
    result = tw.minimize(lambda x: 50 * x[0] - np.log(x[0]), 0.9, trace=trace)
    assert result.success
    assert result.x == pytest.approx([0.02], rel=1e-9)
    assert not tw.minimize(lambda x: np.nan, [1.0], trace=trace).success
    result = tw.minimize(lambda x: x[0] + np.log(x[1] - 4), [1, 2], trace=trace)
    assert result.talweg_status == "failed"
    assert ("log(x[1] - 4)" in result.message) == trace


@both_ways
def test_saddles_and_slopes_are_not_minima(trace):
    assert abs(tw.minimize(lambda x: (x[0] ** 2 - 1) ** 2, [0], trace=trace).x) == pytest.approx(1)
    assert tw.minimize(lambda x: x[0] ** 3, [0], trace=trace).talweg_status == "unbounded"
    assert not tw.minimize(lambda x: np.exp(-(x[0] ** 2)), [1], trace=trace).success


def boxed(x):
    if not 0 <= x[0] <= 3:
        raise RuntimeError("outside the box")
    return math.sqrt(x[0]) + math.cos(5 * x[0])


@pytest.mark.parametrize("method", ["annealing", "multistart"])
def test_global_searches_stay_in_the_box(method):
    result = tw.minimize(boxed, [3], method=method, bounds=[(0, 3)], options={"seed": 1})
    assert result.success
    assert result.x == pytest.approx([0.6024800212], rel=1e-9)
    assert result.fun == pytest.approx(-0.2154703786, rel=1e-9)


@both_ways
@pytest.mark.parametrize(
    "bounds",
    [
        [(None, 0.5), (None, None), (2, 2)],
        np.array([[-5, 0.5], [-np.inf, np.inf], [2, 2]]),
        so.Bounds([-5, -5, 2], [0.5, 5, 2]),
    ],
)
def test_bounds_are_met_exactly_and_never_crossed(bounds, trace):
    seen = []

    def function(x):
        seen.append(x.copy())
        return so.rosen(x[:2]) + x[2]

    result = tw.minimize(function, [9, 1, 0], bounds=bounds, trace=trace)
    assert result.success
    assert list(result.x) == [0.5, pytest.approx(0.25), 2]
    assert all(x[0] <= 0.5 and x[2] == 2 for x in seen)


def hs71(x):
    return x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]


@both_ways
@pytest.mark.parametrize(
    "constraints",
    [
        [
            {"type": "ineq", "fun": lambda x, least: np.prod(x) - least, "args": (25,)},
            {"type": "eq", "fun": lambda x: x @ x - 40, "jac": lambda x: 2 * x},
        ],
        so.NonlinearConstraint(lambda x: [np.prod(x), x @ x], [25, 40], [np.inf, 40]),
    ],
)
def test_nonlinear_constraints(constraints, trace):
    problem = {"x0": [1, 5, 5, 1], "bounds": so.Bounds(1, 5), "constraints": constraints}
    result = tw.minimize(hs71, **problem, trace=trace)
    assert (result.talweg_status, result.traced) == ("local", trace)
    assert result.fun == pytest.approx(17.0140173, rel=1e-8)
    assert result.multipliers == pytest.approx([-0.16146857, 0.55229366], rel=1e-6)
    assert result.maxcv < 1e-10


@both_ways
@pytest.mark.parametrize("store", [np.array, sp.csr_array])
def test_linear_constraints(store, trace):
    rows = so.LinearConstraint(store([[1.0, -2], [1, 2]]), [-2, -np.inf], [2, 6])
    result = tw.minimize(
        lambda x: (x[0] - 1) ** 2 + (x[1] - 2.5) ** 2, [2, 0], constraints=rows, trace=trace
    )
    assert result.talweg_status == ("optimal" if trace else "local")
    assert result.x == pytest.approx([1.4, 1.7])
    assert result.v[0] == pytest.approx([-0.8, 0], abs=1e-7)


def test_impossible_constraints():
    rows = {"type": "ineq", "fun": lambda x: [x[0] - 2, 1 - x[0]]}
    assert tw.minimize(lambda x: x @ x, [0], constraints=rows).talweg_status == "infeasible"
    assert tw.minimize(lambda x: x @ x, [0], constraints=rows, trace=False).status == 2


@both_ways
@pytest.mark.parametrize(
    "given",
    [
        {"fun": lambda x: (so.rosen(x), so.rosen_der(x)), "jac": True},
        {"fun": so.rosen, "jac": so.rosen_der, "hess": so.rosen_hess},
        {"fun": so.rosen, "jac": so.rosen_der, "hessp": so.rosen_hess_prod},
        {"fun": so.rosen, "jac": "3-point", "hess": so.BFGS()},
    ],
)
def test_as_a_method_of_scipy(given, trace):
    options = {"trace": trace, "gtol": 1e-9}
    result = so.minimize(
        x0=np.full(5, 0.5), method=tw.minimize, tol=1e-14, options=options, **given
    )
    assert result.success
    assert result.x == pytest.approx(np.ones(5), abs=1e-8)


def test_a_wrong_gradient_is_set_aside():
    with pytest.warns(so.OptimizeWarning, match="disagrees"):
        result = tw.minimize(branches, [5, 4], jac=lambda x: np.sinh(x - [1, 3]))
    assert result.x == pytest.approx([1, 2])


@both_ways
def test_callbacks_and_limits(trace):
    points, values = [], []

    def stop(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) == 2:
            raise StopIteration

    result = tw.minimize(so.rosen, START, method="BFGS", callback=points.append, trace=trace)
    assert np.shape(points) == (result.nit, 2)
    result = tw.minimize(so.rosen, START, method="BFGS", callback=stop, trace=trace)
    assert (result.success, result.status, result.nit) == (False, 99, 2)
    assert result.fun == pytest.approx(values[-1])
    result = tw.minimize(so.rosen, START, method="CG", options={"maxiter": 3, "trace": trace})
    assert (result.success, result.status, result.nit) == (False, 1, 3)
    # A convex model would otherwise go to a route that has no iterates.
    tw.minimize(lambda x: x @ x, [1, 2], callback=lambda x, state: values.append(x), trace=trace)
    assert values[-1] == pytest.approx([0, 0], abs=1e-6)


def test_errors_of_the_math_module_mean_undefined():
    result = tw.minimize(lambda x: 50 * x[0] - math.log(x[0]), 0.9, trace=False)
    assert result.x == pytest.approx([0.02])
    with pytest.raises(ValueError, match=r"domain|positive"):
        tw.minimize(lambda x: math.log(x[0]), -1, trace=False)


def test_a_limit_on_calls():
    result = tw.minimize(so.rosen, START, options={"maxfev": 60, "trace": False})
    assert result.status == 1
    assert result.nfev <= 61
    assert result.fun < so.rosen(START)


@pytest.mark.parametrize("after", [0, 1, 3, 30])
def test_an_exception_reaches_the_caller(after):
    calls = []

    def fragile(x):
        calls.append(0)
        if len(calls) > after:
            raise ZeroDivisionError("mine")
        return branches(x)

    with pytest.raises(ZeroDivisionError, match="mine"):
        tw.minimize(fragile, [5, 4])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"x0": [[1, 2]]}, "one dimension"),
        ({"x0": [1, np.nan]}, "NaN"),
        ({"fun": lambda x: x}, "one number"),
        ({"fun": lambda x: None}, "real numbers"),
        ({"jac": True}, "its gradient"),
        ({"jac": lambda x: [1.0], "trace": False}, "shape"),
        ({"bounds": [(0, 1)] * 3}, "each of 2"),
        ({"bounds": [(0, 1), (2, 1)]}, "entry 1"),
        ({"bounds": (0, 1)}, "pair"),
        ({"method": "simplex"}, "no method"),
        ({"constraints": {"type": "less", "fun": sum}}, "'ineq'"),
        ({"constraints": so.LinearConstraint(np.ones((1, 3)), 0, 1)}, "3 columns"),
        ({"callback": 3}, "function"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(tw.ModelError, match=words):
        tw.minimize(**{"fun": so.rosen, "x0": START, **mistake})


def test_an_unknown_option_warns():
    with pytest.warns(so.OptimizeWarning, match="max_itr"):
        tw.minimize(so.rosen, START, options={"max_itr": 3})


@pytest.mark.parametrize("size", [10, 40, 77])
def test_a_constraint_that_is_met_to_rounding_error_is_traced(size):
    budget = {"type": "eq", "fun": lambda w: w.sum() - 1}
    costs = np.arange(1.0, size + 1)
    result = tw.minimize(lambda w: costs @ w**2, np.full(size, 1 / size), constraints=budget)
    assert result.traced
    assert np.allclose(result.x, 1 / costs / (1 / costs).sum())
