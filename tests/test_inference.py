"""Standard errors, intervals and criteria, against closed forms and published values."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from reference import DATA, needs_data
from scipy import optimize, special, stats

import talweg as tw

rng = np.random.default_rng(0)
N = 60
A = np.c_[np.ones(N), rng.standard_normal((N, 2))]
Y = A @ [1.0, 2.0, -1.0] + 0.3 * rng.standard_normal(N)
LABELS = 1.0 * (rng.random(N) < special.expit(A @ [0.3, 1.0, -1.0]))
COUNTS = rng.poisson(np.exp(A @ [1.0, 0.4, -0.3]))
WEIGHTS = rng.uniform(0.5, 4, N)
TIMES = np.array([420, 1150, 1900, 2700, 3300, 4600, 5200, 7900.0])
x = tw.Variable(3, name="x")


def close(actual, expected, tolerance=1e-7):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=0)


def ordinary(design, y):
    coefficients, (squares,), *_ = np.linalg.lstsq(design, y)
    variance = squares / (len(y) - design.shape[1])
    return coefficients, variance * np.linalg.inv(design.T @ design), squares


def errors(covariance):
    return np.sqrt(np.diag(covariance))


def refused(result, reason, expression=x):
    with pytest.raises(tw.NoValueError, match=reason):
        result.standard_error(expression)


SQUARES = {
    "plain": lambda r: tw.sum_squares(r),
    "half": lambda r: 0.5 * (r @ r),
    "tiny": lambda r: 1e-12 * tw.sum(r**2),
    "mean": lambda r: np.mean(r * r),
    "norm": lambda r: np.linalg.norm(r),
    "root mean": lambda r: np.sqrt(np.mean(r**2)),
    "logarithm": lambda r: np.log(r @ r),
    "loop": lambda r: sum(each**2 for each in r),
    "two parts": lambda r: tw.sum_squares(r[:20]) + tw.sum_squares(r[20:]),
}


@pytest.mark.parametrize("spelling", SQUARES)
def test_least_squares_however_it_is_spelled(spelling):
    result = tw.Problem(SQUARES[spelling](A @ x - Y)).solve()
    close(result.covariance(x), ordinary(A, Y)[1], 1e-6)
    assert result.degrees_of_freedom == N - 3


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_weights_inside_or_outside_the_square(storage):
    weights = WEIGHTS * (np.arange(N) >= 5)
    root = np.sqrt(weights)[5:]
    expected = ordinary(root[:, None] * A[5:], root * Y[5:])[1]
    r = storage(A) @ x - Y
    for objective in weights @ r**2, tw.sum_squares(root * r[5:]):
        close(tw.Problem(objective).solve().covariance(), expected)
    known = tw.Problem(weights @ r**2).solve().assuming("chi_square")
    close(known.covariance(), np.linalg.inv(A.T * weights @ A))


def test_generalised_least_squares():
    correlation = 0.6 ** abs(np.arange(N) - np.arange(N)[:, None])
    whiten = np.linalg.inv(np.linalg.cholesky(correlation))
    result = tw.Problem(tw.quad_form(A @ x - Y, whiten.T @ whiten)).solve()
    close(result.covariance(), ordinary(whiten @ A, whiten @ Y)[1], 1e-6)


@pytest.mark.parametrize("method", [None, "gauss-newton"])
def test_an_estimate_of_exactly_zero(method):
    a, b = tw.Variable(start=1), tw.Variable(start=1)
    residuals = a + b * np.arange(-2, 3) - [2.99, 3.02, 3, 2.98, 3.01]
    result = tw.Problem(tw.sum_squares(residuals)).solve(method=method)
    close(result.standard_error([a, b]), [0.0081649658, 0.0057735027])


@needs_data
@pytest.mark.parametrize(
    "name",
    [
        "Norris",
        "Pontius",
        "NoInt1",
        "NoInt2",
        "Filip",
        "Longley",
        "Wampler3",
        "Wampler4",
        "Wampler5",
    ],
)
def test_certified_linear_errors(name):
    lines = (DATA / "nist-lls" / f"{name}.dat").read_text().splitlines()
    certified = [line.split() for line in lines if re.match(r"\s+B\d+\s+\S+\s+\S+\s*$", line)]
    table = np.loadtxt(lines[60:])
    powers = [int(row[0][1:]) for row in certified]
    design = table[:, 1:] ** powers if name != "Longley" else np.c_[np.ones(16), table[:, 1:]]
    b = tw.Variable(len(powers))
    result = tw.Problem(tw.sum_squares(design @ b - table[:, 0])).solve()
    expected = [float(row[2]) for row in certified]
    close(result.standard_error(b), expected, 1e-6 if name == "Filip" else 1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_nonlinear_fit_and_the_delta_method(unit):
    t = np.linspace(0, 4, N)
    y = 3 * np.exp(-0.7 * t) + (Y - A @ [1, 2, -1]) / 10
    (height, rate), covariance = optimize.curve_fit(
        lambda t, a, k: a * np.exp(-k * t), t, y, [1, 1], method="trf", jac="cs", ftol=1e-15
    )
    a, k = tw.Variable(start=unit), tw.Variable(start=1 / unit)
    result = tw.Problem(tw.sum_squares(a * np.exp(-k * (t * unit)) - y * unit)).solve()
    close(result.standard_error([a / unit, k * unit]), errors(covariance), 1e-6)
    slopes = np.array([1 / rate, -height / rate**2]) * unit**2
    close(result.standard_error(a / k), np.sqrt(slopes @ covariance @ slopes), 1e-6)
    close(result.correlation(a, k)[0, 1], covariance[0, 1] / errors(covariance).prod(), 1e-6)


def test_intervals_and_criteria_of_a_linear_fit():
    coefficients, covariance, squares = ordinary(A, Y)
    result = tw.Problem(tw.sum_squares(A @ x - Y) / 7).solve()
    expected = stats.t.interval(0.9, N - 3, coefficients, errors(covariance))
    close(result.confidence_interval(x, 0.9), expected)
    close(result.confidence_interval(x, 0.9, method="profile"), expected, 1e-6)
    total = result.confidence_interval(x[0] + x[1])
    close(result.confidence_interval(x[0] + x[1], method="profile"), total, 1e-6)
    likelihood = stats.norm.logpdf(Y, A @ coefficients, np.sqrt(squares / N)).sum()
    close([result.aic, result.bic], -2 * likelihood + 4 * np.array([2, np.log(N)]))
    assert result.standard_error(A @ x).shape == (N,)


def test_equality_constraints_remove_parameters():
    # x[2] is 1 - x[1], and then x[0] is fixed as well.
    design = np.c_[A[:, 0], A[:, 1] - A[:, 2]]
    covariance = ordinary(design, Y - A[:, 2])[1]
    objective = tw.sum_squares(A @ x - Y)
    result = tw.Problem(objective, subject_to=[x[1] + x[2] == 1, 2 * x[1:].sum() == 2]).solve()
    close(result.standard_error(x), errors(covariance)[[0, 1, 1]])
    result = tw.Problem(objective, subject_to=[x[1] + x[2] == 1, x[0] == 1]).solve()
    (error,) = errors(ordinary(design[:, 1:], Y - A[:, 2] - 1)[1])
    close(result.standard_error(x), [0, error, error])


def test_residuals_as_variables():
    e = tw.Variable(N)
    result = tw.Problem(tw.sum_squares(e), subject_to=e == Y - A @ x).solve()
    close(result.covariance(x), ordinary(A, Y)[1], 1e-6)


def test_a_curved_constraint_adds_its_curvature():
    counts, root = np.array([30.0, 50, 20]), tw.Variable(3, start=0.5)
    result = tw.Problem(maximize=counts @ np.log(root**2), subject_to=root @ root == 1).solve()
    p = counts / 100
    close(result.covariance(root**2), (np.diag(p) - np.outer(p, p)) / 100, 1e-6)


def logistic_covariance(result, design=A, weights=1.0):
    p = special.expit(design @ result[x])
    return np.linalg.inv(design.T * (weights * p * (1 - p)) @ design)


LOGISTIC = {
    "margins": lambda e: tw.sum(tw.softplus((1 - 2 * LABELS) * e)),
    "mean": lambda e: np.mean(np.log(1 + np.exp(e)) - LABELS * e),
    "divided": lambda e: (tw.sum(tw.softplus(e)) - LABELS @ e) / N,
    "scaled": lambda e: 100 * tw.sum(tw.softplus((1 - 2 * LABELS) * e)),
    "entropy": lambda e: (
        -np.mean(LABELS * np.log(tw.sigmoid(e)) + (1 - LABELS) * np.log(1 - tw.sigmoid(e)))
    ),
    "stats": lambda e: -tw.stats.bernoulli(logit=e).logpmf(LABELS).sum(),
    "stats, deviance": lambda e: -2 * tw.stats.bernoulli(tw.sigmoid(e)).logpmf(LABELS).mean(),
}


@pytest.mark.parametrize("spelling", LOGISTIC)
@pytest.mark.parametrize("maximise", [False, True])
def test_logistic_likelihood_however_it_is_scaled(spelling, maximise):
    loss = LOGISTIC[spelling](A @ x)
    result = (tw.Problem(maximize=-loss) if maximise else tw.Problem(loss)).solve()
    close(result.covariance(), logistic_covariance(result), 1e-6)
    likelihood = stats.bernoulli.logpmf(LABELS, special.expit(A @ result[x])).sum()
    close(result.bic, -2 * likelihood + 3 * np.log(N))


def test_weights_of_a_likelihood_count_observations():
    repeats = np.ceil(WEIGHTS)
    terms = tw.stats.bernoulli(logit=A @ x).logpmf(LABELS)
    result = tw.Problem(maximize=repeats @ terms).solve()
    close(result.covariance(), logistic_covariance(result, weights=repeats), 1e-6)
    assert result.degrees_of_freedom == repeats.sum() - 3
    refused(tw.Problem(maximize=np.average(terms, weights=repeats)).solve(), "weighted mean")


def test_an_ill_conditioned_likelihood_keeps_its_digits():
    plain = tw.Problem(LOGISTIC["margins"](A @ x)).solve()
    far = tw.Problem(LOGISTIC["margins"]((A + np.array([0, 2.0**24, 0])) @ x)).solve()
    close(far.standard_error(x[1:]), plain.standard_error(x[1:]), 1e-5)


@pytest.mark.parametrize("total", [np.sum, np.mean, lambda v: np.sum(v / N), sum])
def test_poisson_likelihood(total):
    result = tw.Problem(total(np.exp(A @ x) - COUNTS * (A @ x))).solve()
    close(result.covariance(), np.linalg.inv(A.T * np.exp(A @ result[x]) @ A), 1e-6)


NORMAL = {
    "plain": lambda r, s: tw.sum(0.5 * (r / s) ** 2 + np.log(s)),
    "gathered": lambda r, s: N * np.log(s) + tw.sum_squares(r) / (2 * s**2),
    "half outside": lambda r, s: 0.5 * tw.sum(r**2 / s**2 + np.log(2 * np.pi * s**2)),
    "twice": lambda r, s: tw.sum((r / s) ** 2 + 2 * np.log(s)),
    "mean inside": lambda r, s: np.log(s) + np.mean(r**2) / (2 * s**2),
    "stats": lambda r, s: -tw.stats.normal(r, s).logpdf(0).sum(),
}


@pytest.mark.parametrize("spelling", NORMAL)
def test_normal_likelihood_however_it_is_scaled(spelling):
    s = tw.Variable(lower=0, start=1)
    result = tw.Problem(NORMAL[spelling](A @ x - Y, s)).solve()
    _, covariance, squares = ordinary(A, Y)
    close(result.covariance(x), covariance * (N - 3) / N, 1e-6)
    close(result.standard_error(s), np.sqrt(squares / N / (2 * N)), 1e-6)


def test_a_known_scale_is_not_estimated():
    result = tw.Problem(maximize=tw.stats.normal(A @ x, 5.0).logpdf(Y).sum()).solve()
    assert result.method == "least-squares"
    close(result.covariance(), 25 * np.linalg.inv(A.T @ A))
    by_hand = tw.Problem(tw.sum(((A @ x - Y) / 5) ** 2 / 2 + np.log(5))).solve()
    refused(by_hand, "plus a constant")
    close(by_hand.assuming("likelihood").covariance(), result.covariance())


def weibull_by_hand(k, s):
    return -tw.sum(np.log(k / s) + (k - 1) * np.log(TIMES / s) - (TIMES / s) ** k)


@pytest.mark.parametrize(
    "loss", [weibull_by_hand, lambda k, s: -tw.stats.weibull(k, s).logpdf(TIMES).sum()]
)
def test_weibull_in_large_units(loss):
    k, s = tw.Variable(lower=0), tw.Variable(lower=0)
    result = tw.Problem(loss(k, s)).solve()
    close([result[k], result[s], result.objective], [1.4752113984, 3749.5153026, 72.259646392])
    close(result.standard_error([k, s]), [0.42049407, 945.16446])

    def rise(shape):
        scale = np.mean(TIMES**shape) ** (1 / shape)
        deviance = -stats.weibull_min.logpdf(TIMES, shape, scale=scale).sum() - result.objective
        return 2 * deviance - stats.chi2.ppf(0.95, 1)

    expected = optimize.brentq(rise, 0.1, 1.47), optimize.brentq(rise, 1.48, 9)
    close(result.confidence_interval(k, method="profile"), expected, 1e-6)
    close(result.confidence_interval(1 / k, method="profile"), 1 / np.flip(expected), 1e-6)


def test_a_profile_stops_at_a_bound_or_not_at_all():
    mean = tw.Variable(lower=0)
    result = tw.Problem(tw.sum_squares(mean - [-1.0, 0.5, 1.5, 0.2])).solve()
    assert result.confidence_interval(mean, method="profile")[0] == 0
    time = tw.Variable(start=3, lower=0)
    result = tw.Problem(tw.sum_squares(1 / time - [-1.0, 0.5, 1.5, 0.2])).solve()
    assert result.confidence_interval(time, method="profile")[1] == np.inf


@pytest.mark.parametrize(
    ("loss", "slope", "bend"),
    [
        (lambda r: 9 * tw.huber(r, 0.3), lambda r: r.clip(-0.3, 0.3), lambda r: abs(r) < 0.3),
        (lambda r: np.log(np.cosh(r)), np.tanh, lambda r: np.cosh(r) ** -2),
        (
            lambda r: np.log1p(r**2),
            lambda r: r / (1 + r * r),
            lambda r: (1 - r * r) / (1 + r * r) ** 2,
        ),
    ],
)
def test_robust_losses_get_the_sandwich(loss, slope, bend):
    result = tw.Problem(tw.sum(loss(A @ x - Y))).solve()
    r = A @ result[x] - Y
    bread = np.linalg.inv(A.T * bend(r) @ A)
    close(result.covariance(), bread @ (A.T * slope(r) ** 2 @ A) @ bread * N / (N - 3), 1e-5)
    with pytest.raises(tw.NoValueError, match="not read as a likelihood"):
        _ = result.aic


def test_the_sandwich_on_request():
    result = tw.Problem(tw.sum(np.exp(A @ x)) - COUNTS @ (A @ x)).solve()
    mean = np.exp(A @ result[x])
    bread = np.linalg.inv(A.T * mean @ A)
    expected = bread @ (A.T * (COUNTS - mean) ** 2 @ A) @ bread * N / (N - 3)
    close(result.assuming("sandwich").covariance(), expected, 1e-6)


FIT = tw.sum_squares(A @ x - Y)
LOGIT = LOGISTIC["stats"](A @ x)
INVALID = [
    (FIT, [x[1] <= 1], r"`x\[1\]` is at its upper bound"),
    (FIT, [x[0] + x[1] <= 1], "inequality"),
    (FIT, [tw.norm2(x) <= 1], "inequality"),
    (FIT, [tw.norm1(x) <= 1], "inequality"),
    (LOGIT, [x >= 0], "lower bound"),
    (FIT + 1e-3 * tw.norm1(x), [], "kink"),
    (LOGIT + 1e-3 * tw.norm1(x), [], "kink"),
    (tw.norm1(A @ x - Y), [], "kink"),
    (FIT + tw.sum_squares(x), [], "penalty"),
    (FIT + tw.sum_squares(np.diff(x)), [], "penalty"),
    (LOGIT + tw.sum_squares(x - 1), [], "penalty"),
    (LOGIT + tw.norm2(x), [], "penalty"),
    (LOGIT + tw.sum(x**4), [], "penalty"),
    (LOGIT + tw.sum(np.log1p(x**2)), [], "penalty"),
    (tw.sum_squares(A[:, [0, 1, 1]] @ x - Y), [], r"singular.*`x\[1\]`, `x\[2\]`"),
    (LOGISTIC["stats"](A[:, [0, 1, 1]] @ x), [], "singular"),
    (tw.sum_squares(x[0] + x[1] * np.exp(x[2]) * A[:, 1] - Y), [], "singular"),
    (LOGISTIC["stats"](x[0] + x[1] * np.exp(x[2]) * A[:, 1]), [], "singular"),
    (tw.sum_squares(A[:3] @ x - Y[:3]), [], "degrees of freedom"),
    (tw.sum(x), [x >= 1], "neither"),
    (tw.sum(50 * x - np.log(x)), [], "neither"),
    (tw.sum(2 * (np.exp(A @ x) - COUNTS * (A @ x))), [], "multiplied by 2"),
    (tw.sum((A @ x - Y) ** 4), [], "neither"),
    (tw.sum_squares(A @ x), [tw.sum(x) == 1], "no data"),
    (7 * tw.sum(np.exp(A @ x) - COUNTS * (A @ x)), [], "multiplied by 7"),
    (tw.sum(tw.softplus(-np.sign(A[:, 1]) * (A @ x))), [], "unattained"),
]


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
@pytest.mark.parametrize(("objective", "constraints", "reason"), INVALID, ids=range(len(INVALID)))
def test_invalid_errors_are_refused(objective, constraints, reason):
    refused(tw.Problem(objective, subject_to=constraints).solve(start={x: 0.5}), reason)


def test_limits_that_are_not_met_change_nothing():
    result = tw.Problem(FIT, subject_to=[x <= 9, tw.norm2(x) <= 9]).solve()
    close(result.covariance(), ordinary(A, Y)[1], 1e-6)
    refused(result, "not a variable", tw.Variable())


def test_an_unfinished_solve_is_refused():
    with pytest.warns(tw.ConvergenceWarning):
        result = tw.Problem(tw.sum_squares(np.exp(A @ x) - COUNTS)).solve(max_iter=1)
    refused(result, "limit")


def test_each_result_of_a_path_has_its_own_parameters():
    weight = tw.Parameter(1.0)
    path = tw.Problem(FIT + weight * tw.norm1(x)).path(weight, [1.0, 0.0])
    refused(path[0], "kink")
    close(path[1].covariance(), ordinary(A, Y)[1], 1e-6)


def test_borrowed_data_is_checked_and_left_out_of_pickles():
    design, y = np.tile(A, (1000, 1)), np.tile(Y, 1000)
    problem = tw.Problem(tw.sum_squares(design @ x - y))
    asked, late, sent = (problem.solve() for _ in range(3))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(asked.standard_error, [x] * 4))
    expected = errors(ordinary(design, y)[1])
    close(answers, [expected] * 4)
    stored = pickle.dumps(sent)
    assert len(stored) < 5000
    design[17, 1] += 1
    refused(late, "has changed")
    for result in asked, pickle.loads(stored), copy.deepcopy(asked):
        close(result.standard_error(2 * x), 2 * expected)


@pytest.mark.parametrize(("unit", "origin"), [(1.0, 0.0), (1e-12, 0.0), (1e12, 0.0), (1.0, 1e4)])
def test_a_tall_likelihood_has_the_errors_of_its_closed_form(unit, origin):
    """They come from the Hessian that the solve ended with, unless that has lost its digits."""
    design = np.tile(A, (2500, 1)) + np.array([0, origin, 0])
    y = unit * (design @ [1.0, 2.0, -1.0] + np.random.default_rng(1).standard_normal(len(design)))
    sigma = tw.Variable(start=3 * unit)
    problem = tw.Problem(maximize=tw.stats.normal(design @ x, sigma).logpdf(y).sum())
    result, late = (problem.solve(start={x: np.zeros(3)}) for _ in range(2))
    coefficients, _, squares = ordinary(design, y)
    spread = np.sqrt(squares / len(y))
    close(np.append(result[x], result[sigma]), np.append(coefficients, spread), 2e-7)
    close(result.standard_error(x), spread * np.linalg.norm(np.linalg.pinv(design), axis=1), 1e-6)
    close(result.standard_error(sigma), spread / np.sqrt(2 * len(y)), 1e-6)
    design[17, 2] += 1
    refused(late, "has changed")
