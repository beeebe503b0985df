"""Nonlinear least squares and its relatives, through `Problem`."""

import nist
import numpy as np
import pytest
import scipy.sparse as sp
from reference import DATA, needs_data
from scipy.optimize import least_squares, linprog, minimize

import talweg as tw
from talweg.functions import robust

TIMES = np.linspace(0, 10, 120)
TRUTH, START = np.array([3, 0.7, 1.5, 6, 0.8]), np.array([2, 1, 1, 5.5, 1.2])
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def peak(p, t=TIMES):
    return p[0] * np.exp(-p[1] * t) + p[2] * np.exp(-(((t - p[3]) / p[4]) ** 2))


def slopes(function, p):
    """The Jacobian, by complex steps."""
    return np.array([function(p + 1e-30j * axis).imag * 1e30 for axis in np.eye(len(p))]).T


NOISY = peak(TRUTH) + 0.05 * np.random.default_rng(0).standard_t(3, len(TIMES))


def solved(objective, subject_to=(), **options):
    result = tw.Problem(minimize=objective, subject_to=subject_to).solve(**options)
    assert (result.status, result.method) == ("local", "gauss-newton"), result.message
    return result


def by_scipy(residuals, start=START, **options):
    return least_squares(residuals, start, jac="cs", **TIGHT, **options)


@needs_data
@pytest.mark.parametrize("name", nist.MODELS)
def test_nist_from_both_starts(name):
    problem = nist.read(DATA / "nist-nls", name)
    for start in problem.starts:
        b = tw.Variable(len(start), start=start)
        result = solved(tw.sum_squares(nist.MODELS[name](problem.x, b) - problem.y))
        np.testing.assert_allclose(result[b], problem.values, rtol=1e-7)
        if name != "Lanczos1":  # Its residuals are rounding error.
            np.testing.assert_allclose(result.standard_error(b), problem.errors, rtol=1e-5)


@needs_data
@pytest.mark.parametrize("name", ["BoxBOD", "MGH09", "MGH10", "MGH17", "Rat43"])
def test_hard_starts_in_other_units_and_a_little_moved(name):
    problem, random = nist.read(DATA / "nist-nls", name), np.random.default_rng(1)
    units, unit = 10.0 ** random.integers(-12, 13, len(problem.values)), 1e-9
    start = problem.starts[0] * random.uniform(0.98, 1.02, len(units))
    b = tw.Variable(len(units), start=start * units)
    result = solved(tw.sum_squares(unit * (nist.MODELS[name](problem.x, b / units) - problem.y)))
    np.testing.assert_allclose(result[b] / units, problem.values, rtol=1e-7)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda r: r @ r,
        lambda r: tw.mean(r**2) + 7,
        tw.norm2,
        lambda r: np.sqrt(np.mean(r * r)),
        lambda r: tw.quad_form(r, 3 * np.eye(len(TIMES))),
        lambda r: tw.sum_squares(r[:50]) + tw.sum(abs(r[50:]) ** 2),
    ],
)
def test_spellings_of_least_squares(spelling):
    p = tw.Variable(5, start=START)
    objective = spelling(peak(p) - NOISY)
    result = solved(objective)
    np.testing.assert_allclose(result[p], by_scipy(lambda q: peak(q) - NOISY).x, rtol=1e-7)
    assert result.objective == pytest.approx(result[objective], rel=1e-12)


@pytest.mark.parametrize(
    "loss",
    [
        lambda r: tw.huber(r, 0.05),
        lambda r: np.log1p((r / 0.1) ** 2),
        lambda r: np.log(0.01 + r**2),
        lambda r: np.sqrt(0.01 + r**2),
        lambda r: np.arctan(20 * r**2),
        lambda r: 1 - np.exp(-(r**2) / 0.5),
        lambda r: r**2 / (0.3 + r**2),
        lambda r: np.maximum(r, 0) ** 2 + 0.1 * r**2,
    ],
)
def test_robust_losses_agree_with_a_general_method(loss):
    p = tw.Variable(5, start=START)
    objective = tw.sum(np.linspace(1, 2, len(TIMES)) * loss(peak(p) - NOISY))
    result = solved(objective)
    general = tw.Problem(minimize=objective).solve(method="newton", start={p: TRUTH})
    np.testing.assert_allclose(result[p], general[p], rtol=1e-6)
    assert result.objective == pytest.approx(result[objective], rel=1e-12)


@pytest.mark.parametrize("kind", robust.RobustLoss.__subclasses__())
def test_robust_derivatives(kind):
    loss, r, h = kind(), np.array([-3.1, -0.4, 0.2, 0.9, 1.7]), 1e-4
    above, here, below = loss.value(r + h), loss.value(r), loss.value(r - h)
    np.testing.assert_allclose(2 * r * loss.weight(r), (above - below) / (2 * h), atol=1e-6)
    np.testing.assert_allclose(2 * loss.bend(r), (above - 2 * here + below) / h**2, atol=1e-5)


def test_bounds_are_met_exactly_never_crossed_and_priced():
    p, seen = tw.Variable(5, start=START, lower=[0, 0.8, 0, 0, 0]), []
    low = p[2] <= 1.2
    result = solved(tw.sum_squares(peak(p) - NOISY), [low], callback=lambda s: seen.append(s[p]))
    bounds = [0, 0.8, 0, 0, 0], [np.inf, np.inf, 1.2, np.inf, np.inf]
    reference = by_scipy(lambda q: peak(q) - NOISY, bounds=bounds)
    assert (result[p][1], result[p][2]) == (0.8, 1.2)
    assert all(each[1] >= 0.8 and each[2] <= 1.2 for each in seen)
    np.testing.assert_allclose(result[p], reference.x, rtol=1e-7)
    assert result.multiplier(low) == pytest.approx(-2 * reference.grad[2], rel=1e-6)


def test_large_residuals_converge_quickly():
    x, i = tw.Variable(2, start=[0.3, 0.4]), np.arange(1, 11)
    result = solved(tw.sum_squares(2 + 2 * i - np.exp(i * x[0]) - np.exp(i * x[1])))
    assert result.objective == pytest.approx(124.362182, rel=1e-8)  # Jennrich and Sampson's.
    assert result.iterations < 30


def test_undefined_trial_points_shorten_the_step():
    p = tw.Variable(2, start=[10, 10])
    result = solved(tw.sum_squares(np.log(p[0]) + np.sqrt(p[1]) * TIMES - (0.01 * TIMES - 8)))
    np.testing.assert_allclose(result[p], [np.exp(-8), 1e-4], rtol=1e-9)


def test_a_root_may_end_at_its_bound():
    p = tw.Variable(2, start=1, lower=[-np.inf, 0])
    result = solved(tw.sum_squares(p[0] + np.sqrt(p[1]) * TIMES - np.exp(-TIMES)))
    np.testing.assert_allclose(result[p], [np.exp(-TIMES).mean(), 0], rtol=1e-9)


def test_a_maximum_is_left():
    x = tw.Variable(start=0)
    assert abs(solved((x**2 - 1) ** 2)[x]) == pytest.approx(1, rel=1e-9)


def test_a_plateau_is_not_a_minimum():
    p = tw.Variable(2, start=[1, 1e5])
    problem = tw.Problem(minimize=tw.sum_squares(p[0] * np.exp(-p[1] * TIMES) - NOISY))
    with pytest.warns(tw.ConvergenceWarning):
        assert problem.solve(method="gauss-newton").status == "limit"


@needs_data
def test_decays_that_merge_are_not_a_minimum():
    data, b = nist.read(DATA / "nist-nls", "MGH17"), tw.Variable(5, start=1)
    # From here the rates first merge, with amplitudes of 1e10.
    result = solved(tw.sum_squares(nist.MODELS["MGH17"](data.x, b) - data.y))
    assert result.objective == pytest.approx(data.sum_of_squares, rel=1e-8)


def test_redundant_parameters_still_fit():
    p = tw.Variable(3, start=1)
    result = solved(tw.sum_squares(p[0] * p[1] * np.exp(-p[2] * TIMES) - 3e9 * np.exp(-TIMES / 2)))
    assert (result[p[0] * p[1]], result[p[2]]) == pytest.approx((3e9, 0.5), rel=1e-9)


def test_tall_data_with_a_peak_that_a_sample_would_miss():
    t, truth = np.linspace(0, 10, 40_000), np.array([3, 0.7, 1.5, 6, 0.002])
    y = peak(truth, t) + 0.01 * np.random.default_rng(0).standard_normal(len(t))
    for start in [2, 1, 1, 6.001, 0.003], truth * [1, 1, 1, 1, 1.5]:
        p = tw.Variable(5, start=start)
        result = solved(tw.sum_squares(peak(p, t) - y))
        np.testing.assert_allclose(result[p], by_scipy(lambda q: peak(q, t) - y, truth).x, 1e-6)


@pytest.mark.parametrize("groups", [5, 300])
def test_many_curves_that_share_a_rate(groups):
    random, t = np.random.default_rng(0), np.linspace(0, 3, 12)
    y = random.uniform(-0.5, 3, (groups, 1)) * np.exp(-1.7 * t)
    y += 0.05 * random.standard_normal(y.shape)
    a, k = tw.Variable(groups, start=1, lower=0), tw.Variable(start=1)
    result = solved(tw.sum_squares(a[:, None] * np.exp(-k * t)[None, :] - y))

    def best_amplitudes(rate):
        return np.maximum(y @ np.exp(-rate * t) / np.exp(-2 * rate * t).sum(), 0)

    def misfit(rate):
        return (best_amplitudes(rate)[:, None] * np.exp(-rate * t) - y).ravel()

    rate = least_squares(misfit, 1.0, jac="3-point", **TIGHT).x[0]
    assert result[k] == pytest.approx(rate, rel=1e-7)
    np.testing.assert_allclose(result[a], best_amplitudes(rate), rtol=1e-6)


def test_a_long_chain():
    x = tw.Variable(300, start=np.resize([-1.2, 1], 300))
    result = solved(tw.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    np.testing.assert_allclose(result[x], 1, rtol=1e-9)


def test_a_sparse_jacobian_whose_factor_would_fill_in():
    A = sp.random_array((4000, 1500), density=0.004, rng=0, format="csr")
    y, w = np.tanh(A @ np.random.default_rng(0).uniform(-0.5, 0.5, 1500)), tw.Variable(1500)
    found = solved(tw.sum_squares(np.tanh(A @ w) - y) + 0.01 * tw.sum_squares(w))[w]
    fitted = np.tanh(A @ found)
    np.testing.assert_allclose(A.T @ ((fitted - y) * (1 - fitted**2)), -0.01 * found, atol=1e-6)


@pytest.mark.parametrize("lower", [None, 0.0])
def test_an_l1_penalty_gives_exact_zeros(lower):
    random = np.random.default_rng(0)
    A, w = random.standard_normal((200, 30)), tw.Variable(30, start=0.1, lower=lower)
    y = np.tanh(A[:, :3] @ [1, -0.5, 0.3]) + 0.1 * random.standard_normal(200)
    found = solved(tw.sum_squares(np.tanh(A @ w) - y) + 6 * tw.norm1(w))[w]
    fitted = np.tanh(A @ found)
    pull, used = -2 * A.T @ ((fitted - y) * (1 - fitted**2)), found != 0
    assert 2 <= used.sum() < 10
    np.testing.assert_allclose(pull[used], 6 * np.sign(found[used]), rtol=1e-7)
    assert (abs(pull) if lower is None else pull)[~used].max() < 6


@pytest.mark.parametrize("quantile", [0.5, 0.9])
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_quantile_fits_solve_their_own_linearisation(quantile, unit):
    units, count = np.array([unit, 1, unit, 1, 1]), len(TIMES)
    p = tw.Variable(5, start=START * units)
    residuals = unit * NOISY - peak(p)
    half = tw.norm1(residuals) / 2
    result = solved(half if quantile == 0.5 else tw.sum(tw.pinball(residuals, quantile)))
    found = result[p] / units
    program = linprog(
        np.repeat([0, quantile, 1 - quantile], [5, count, count]),
        A_eq=np.hstack([slopes(peak, found), np.eye(count), -np.eye(count)]),
        b_eq=NOISY - peak(found),
        bounds=[(None, None)] * 5 + [(0, None)] * (2 * count),
    )
    assert result.objective / unit == pytest.approx(program.fun, rel=1e-9)
    np.testing.assert_allclose(found, TRUTH, rtol=0.2)


def test_least_absolute_deviations_ignore_outliers_exactly():
    p, y = tw.Variable(5, start=START), peak(TRUTH) + 3.0 * (np.arange(len(TIMES)) % 7 == 3)
    np.testing.assert_allclose(solved(tw.norm1(peak(p) - y))[p], TRUTH, rtol=1e-10)


def test_a_minimum_along_a_curved_kink():
    p = tw.Variable(2, start=1)
    result = solved(tw.norm1(tw.stack([p @ p + p[0] + 1, 3 * (p[0] - np.sin(p[1]))])))
    along = minimize(lambda v: (np.sin(v) ** 2 + v**2 + np.sin(v) + 1)[0], 0, tol=1e-10)
    assert result.objective == pytest.approx(along.fun, rel=1e-10)


@pytest.mark.parametrize("largest", [tw.norm_inf, lambda r: tw.max(abs(r))])
def test_minimax_errors_alternate(largest):
    t, p = np.linspace(0, 1, 400), tw.Variable(3, start=[1, 1, 0])
    error = (p[0] + p[1] * t) / (1 + p[2] * t) - np.exp(t)
    result = solved(largest(error))
    extremes = result[error][abs(result[error]) > result.objective * (1 - 1e-9)]
    assert len(extremes) == 4
    assert (extremes[1:] * extremes[:-1] < 0).all()


@pytest.mark.parametrize("loss", [tw.sum_squares, tw.norm1])
@pytest.mark.parametrize(
    "option", [{"max_iter": 1}, {"time_limit": 0}, {"callback": lambda _: True}]
)
def test_limits_end_the_search(loss, option):
    objective = loss(peak(tw.Variable(5, start=START)) - NOISY)
    with pytest.warns(tw.ConvergenceWarning, match="Stopped at"):
        result = tw.Problem(minimize=objective).solve(**option)
    assert (result.status, result.method) == ("limit", "gauss-newton")
    assert result.iterations <= 1
    assert result.objective == pytest.approx(result[objective])
