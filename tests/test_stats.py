"""Distributions against scipy.stats: values, derivatives, censoring and fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from reference import DATA, needs_data
from scipy import optimize, special, stats

import talweg as tw
from talweg.forms.decrement import largest_fall

#: Ours and SciPy's, from the same parameters; and values for those.
FAMILIES = {
    "normal": (tw.stats.normal, stats.norm, [1.0, 2.0]),
    "laplace": (tw.stats.laplace, stats.laplace, [1.0, 2.0]),
    "student_t": (tw.stats.student_t, stats.t, [3.5, 1.0, 2.0]),
    "exponential": (tw.stats.exponential, lambda s: stats.expon(0, s), [2.0]),
    "gamma": (tw.stats.gamma, lambda a, s: stats.gamma(a, 0, s), [2.5, 3.0]),
    "weibull": (tw.stats.weibull, lambda k, s: stats.weibull_min(k, 0, s), [1.5, 3.0]),
    "lognormal": (tw.stats.lognormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)), [0.5, 0.7]),
    "beta": (tw.stats.beta, stats.beta, [2.0, 3.5]),
    "bernoulli": (tw.stats.bernoulli, stats.bernoulli, [0.3]),
    "binomial": (lambda p: tw.stats.binomial(12, p), lambda p: stats.binom(12, p), [0.3]),
    "poisson": (tw.stats.poisson, stats.poisson, [4.0]),
    "negative_binomial": (tw.stats.negative_binomial, stats.nbinom, [2.5, 0.3]),
}
SMOOTH = [name for name in FAMILIES if name != "laplace"]


def close(actual, expected, tolerance=1e-10, floor=1e-14):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor)


def log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen, "logpmf") else frozen.logpdf(y)


def differences(function, x, step=1e-3):
    """The Jacobian, by central differences of order four."""
    steps = np.diag(step * np.where(x == 0, 1, abs(x)))
    return np.transpose(
        [
            (8 * (function(x + h) - function(x - h)) - function(x + 2 * h) + function(x - 2 * h))
            / (12 * h.sum())
            for h in steps
        ]
    )


def observed_errors(loss, x):
    return np.sqrt(np.diag(np.linalg.inv(differences(lambda z: differences(loss, z), x))))


def check_derivatives(build, truth, at):
    at = np.array(at, float)
    v = tw.Variable(len(at))
    derivatives = tw.Derivatives(tw.sum(build(*v)), v)
    close(derivatives.value(at), np.sum(truth(*at)))
    close(derivatives.gradient(at), differences(lambda z: np.sum(truth(*z)), at), 1e-7, 1e-9)
    close(derivatives.hessian(at), differences(derivatives.gradient, at), 1e-7, 1e-9)


def sample(name, size=300):
    _, theirs, values = FAMILIES[name]
    return theirs(*values).rvs(size, random_state=1)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("method", ["logpdf", "logcdf", "logsf"])
def test_values_and_derivatives(name, method):
    ours, theirs, values = FAMILIES[name]
    y = sample(name, 20)
    y = y[theirs(*values).sf(y) > 0] if method == "logsf" else y

    def truth(*given):
        frozen = theirs(*given)
        return log_density(frozen, y) if method == "logpdf" else getattr(frozen, method)(y)

    close(getattr(ours(*values), method)(y), truth(*values))
    check_derivatives(lambda *given: getattr(ours(*given), method)(y), truth, values)


@pytest.mark.parametrize("name", SMOOTH)
def test_fits_and_their_errors(name):
    ours, theirs, values = FAMILIES[name]
    y, v = sample(name), tw.Variable(len(values))
    result = tw.Problem(maximize=ours(*v).logpdf(y).sum()).solve()

    def loss(given):
        return -log_density(theirs(*given), y).sum()

    best = optimize.minimize(loss, values, method="Nelder-Mead", tol=1e-9)
    close(result[v], best.x, 1e-5)
    close(result.standard_error(v), observed_errors(loss, best.x), 1e-4)
    close(result.aic, 2 * best.fun + 2 * len(values))


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_a_laplace_fit_has_criteria_but_no_errors(unit):
    y, loc, scale = unit * sample("laplace", 101), tw.Variable(), tw.Variable()
    result = tw.Problem(maximize=tw.stats.laplace(loc, scale).logpdf(y).sum()).solve()
    close([result[loc], result[scale]], stats.laplace.fit(y), 1e-7, floor=0)
    close(result.aic, 4 - 2 * stats.laplace.logpdf(y, *stats.laplace.fit(y)).sum())
    with pytest.raises(tw.NoValueError, match="kink"):
        result.standard_error(loc)


@pytest.mark.parametrize("name", [name for name in SMOOTH if name != "bernoulli"])
def test_every_kind_of_censoring_at_once(name):
    ours, theirs, values = FAMILIES[name]
    y, kind = sample(name, 24), np.arange(24) % 4
    step = hasattr(theirs(*values), "pmf")
    lower = np.where(kind == 1, -np.inf, y)
    upper = np.where(kind == 2, np.inf, y + (kind == 3) * (2 if step else 0.1))

    def truth(*given):
        frozen = theirs(*given)
        with np.errstate(divide="ignore"):
            between = np.log(frozen.cdf(upper) - frozen.cdf(lower - step))
        return np.where(kind == 0, log_density(frozen, y), between)

    check_derivatives(lambda *given: ours(*given).log_interval(lower, upper), truth, values)
    masked = ours(*values).logpdf(y, left_censored=kind == 1, right_censored=kind == 2)
    close(masked[kind < 3], truth(*values)[kind < 3])


def test_far_tails():
    # Closed forms: the gamma tail at shape two is (1 + y) exp(-y), and beta(a, 1) has cdf y**a.
    close(tw.stats.gamma(2.0).logsf(5000.0), np.log(5001) - 5000)
    close(tw.stats.beta(400.0, 1.0).logcdf(1e-3), 400 * np.log(1e-3))
    close(tw.stats.student_t(1.0).logsf(1e100), -np.log(np.pi * 1e100))
    close(tw.stats.poisson(2000.0).logcdf(1), np.log(2001) - 2000)
    close(tw.stats.weibull(50.0).logcdf(1e-9), 50 * np.log(1e-9))
    close(tw.stats.normal().log_interval([60, -61], [61, -60]), special.log_ndtr(-60))
    check_derivatives(
        lambda a: tw.stats.beta(a, 1.0).logcdf(1e-3), lambda a: a * np.log(1e-3), [400.0]
    )
    for shape, y in (0.02, [1e-30, 0.01, 9.0]), (3.0, [1e-5, 4000.0]), (900.0, [850.0, 930.0]):
        for method in "logcdf", "logsf":

            def tail(a, s, y=y, method=method):
                return getattr(tw.stats.gamma(a, s), method)(y)

            v, at = tw.Variable(2), np.array([shape, 1.0])
            exact = tw.Derivatives(tw.sum(tail(*v)), v)
            close(exact.gradient(at), differences(lambda z: tail(*z).sum(), at, 1e-4), 1e-7)
            close(exact.hessian(at), differences(exact.gradient, at, 1e-4), 1e-6, 1e-9)


def test_limiting_shapes_lose_no_digits():
    y = np.arange(6)
    close(tw.stats.negative_binomial(1e15, mean=3.0).logpmf(y), stats.poisson.logpmf(y, 3))
    close(tw.stats.student_t(1e15).logpdf(y), stats.norm.logpdf(y))
    check_derivatives(
        lambda n: tw.stats.negative_binomial(n, 0.9).logpmf(y),
        lambda n: stats.nbinom.logpmf(y, n, 0.9),
        [45.0],
    )


rng = np.random.default_rng(2)
A = np.c_[np.ones(200), rng.standard_normal((200, 2))]
TRIALS, EXPOSURE = rng.integers(1, 9, 200), rng.uniform(1, 3, 200)
SUCCESSES = rng.binomial(TRIALS, special.expit(A @ [0.2, 1, -1]))
REGRESSIONS = {
    "normal": lambda e: tw.stats.normal(e, EXPOSURE).logpdf(SUCCESSES),
    "lognormal": lambda e: tw.stats.lognormal(e, 2.0).logpdf(EXPOSURE),
    "bernoulli": lambda e: tw.stats.bernoulli(1 / (1 + np.exp(-e))).logpmf(SUCCESSES > 1),
    "binomial": lambda e: tw.stats.binomial(TRIALS, logit=e).logpmf(SUCCESSES),
    "poisson": lambda e: tw.stats.poisson(log_mean=e).logpmf(SUCCESSES),
    "exposure": lambda e: tw.stats.poisson(EXPOSURE * np.exp(e)).logpmf(SUCCESSES),
    "negative binomial": lambda e: tw.stats.negative_binomial(3, log_mean=e).logpmf(SUCCESSES),
    "gamma": lambda e: tw.stats.gamma(2.0, log_mean=e).logpdf(EXPOSURE),
    "censored": lambda e: tw.stats.exponential(log_scale=e).logpdf(
        EXPOSURE, right_censored=TRIALS > 5
    ),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_convex_regressions_take_the_fast_routes(name):
    x = tw.Variable(3)
    problem = tw.Problem(maximize=REGRESSIONS[name](A @ x).sum())
    result = pickle.loads(pickle.dumps(problem)).solve()
    assert result.status == "optimal"
    assert result.method in ("least-squares", "working-set")
    expected = observed_errors(lambda z: -REGRESSIONS[name](A @ z).sum(), result[x] + 0.0)
    close(result.standard_error(x), expected, 1e-3)


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
def test_a_mean_cannot_turn_negative_where_the_count_is_zero():
    t, x = np.arange(6.0), tw.Variable(2, start=1)
    result = tw.Problem(maximize=tw.stats.poisson(x[0] + x[1] * t).logpmf([0, 0, 0, 2, 6, 9]).sum())
    result = result.solve()
    assert result.status in ("limit", "failed") or result[x][0] >= 0


def test_mixture_of_normals():
    y = np.r_[stats.norm(-2, 1).rvs(150, random_state=1), stats.norm(3, 2).rvs(250, random_state=2)]
    v = tw.Variable(5, start=[-1, 1, 1, 1, 0.5])
    parts = [tw.stats.normal(v[0], v[1]), tw.stats.normal(v[2], v[3])]
    result = tw.Problem(maximize=tw.stats.mixture(parts, v[4]).logpdf(y).sum()).solve()

    def loss(z):
        densities = stats.norm.pdf(y[:, None], z[[0, 2]], z[[1, 3]])
        return -np.log(densities @ [z[4], 1 - z[4]]).sum()

    close(differences(loss, result[v]), 0, floor=1e-6)
    close(result.standard_error(v), observed_errors(loss, result[v]), 1e-5)
    far = tw.stats.mixture([tw.stats.normal(0, 1), tw.stats.normal(1, 1)], logits=[0, 0])
    close(far.logpdf(1000.0), stats.norm.logpdf(999) - np.log(2))


def test_zero_inflation_and_censored_mixtures():
    y = np.array([0, 0, 1, 3, 0, 7])

    def inflated(share, mean):
        return tw.stats.mixture([tw.stats.point_mass(0), tw.stats.poisson(mean)], [share])

    check_derivatives(
        lambda w, m: inflated(w, m * EXPOSURE[:6]).logpmf(y),
        lambda w, m: np.log(w * (y == 0) + (1 - w) * stats.poisson.pmf(y, m * EXPOSURE[:6])),
        [0.3, 2.0],
    )
    close(inflated(0.3, 2).logcdf(y), np.log(0.3 + 0.7 * stats.poisson.cdf(y, 2)))
    close(inflated(0.3, 2).logsf(y), np.log(0.7 * stats.poisson.sf(y, 2)))


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
def test_an_unbounded_likelihood_has_no_maximum():
    times = np.array([420, 1150, 1900, 2700, 3300, 4600, 5200, 7900.0])
    k, s, origin = tw.Variable(start=0.8), tw.Variable(start=3000), tw.Variable(start=400)
    shifted = tw.Problem(maximize=tw.stats.weibull(k, s, loc=origin).logpdf(times).sum())
    parts = [tw.stats.normal(origin, k), tw.stats.normal(3000, s)]
    spike = tw.Problem(maximize=tw.stats.mixture(parts, [0.1, 0.9]).logpdf(times).sum())
    for result in shifted.solve(), spike.solve(start={origin: 419.0, k: 5.0}):
        assert result.status in ("limit", "failed", "unbounded")
        with pytest.raises(tw.NoValueError):
            result.standard_error(k)


@needs_data
def test_censored_weibull_regression_on_flchain():
    table = pd.read_csv(DATA / "tables" / "flchain.csv")
    b, k = tw.Variable(5), tw.Variable()

    def fit(rows):
        design = np.c_[np.ones(len(rows)), rows.age, rows.sex == "M", rows.kappa, rows["lambda"]]
        model = tw.stats.weibull(k, log_scale=design @ b)
        terms = model.logpdf(rows.futime, right_censored=rows.death == 0)
        return design, tw.Problem(maximize=terms.sum()).solve()

    with pytest.raises(tw.ModelError, match=r"is 0 at index .*3 such"):
        fit(table)
    table = table[table.futime > 0]
    design, result = fit(table)
    log_time, died = np.log(table.futime.to_numpy()), table.death.to_numpy()

    def score(z):
        gap = log_time - design @ z[:5]
        excess = died - np.exp(z[5] * gap)
        return np.r_[-z[5] * excess @ design, died.sum() / z[5] + excess @ gap]

    found = optimize.root(score, [16, -0.1, 0, 0, 0, 1], tol=1e-13).x
    close(np.r_[result[b], result[k]], found, 1e-7)
    close(result.covariance(b, k), -np.linalg.inv(differences(score, found, 1e-4)), 1e-6)


@pytest.mark.parametrize("name", ["bernoulli", "poisson", "negative_binomial", "gamma"])
def test_observations_may_be_a_parameter(name):
    ours, _, values = FAMILIES[name]
    y, v = tw.Parameter(np.ones(300)), tw.Variable(len(values), start=0.5)
    problem = pickle.loads(pickle.dumps(tw.Problem(maximize=ours(*v).logpdf(y).sum())))
    given = problem.solve(parameters={y: sample(name)})
    plain = tw.Problem(maximize=ours(*v).logpdf(sample(name)).sum()).solve()
    close([given.aic, *given.standard_error(v)], [plain.aic, *plain.standard_error(v)], 1e-6)
    with pytest.raises(tw.ModelError, match="An observation"):
        problem.solve(parameters={y: -1.0})


UNKNOWN = tw.Variable()
MISTAKES = [
    (lambda: tw.stats.poisson(UNKNOWN).logpmf([1, 2.5]), r"2.5 at index \[1\].*whole number"),
    (lambda: tw.stats.bernoulli(UNKNOWN).logpmf([1, -1]), "0 or 1"),
    (lambda: tw.stats.binomial(3, UNKNOWN).logpmf(4), "from 0 to `n`"),
    (lambda: tw.stats.gamma(UNKNOWN).logpdf([1, 0]), "above `loc`"),
    (lambda: tw.stats.beta(UNKNOWN, 1).logpdf(1.0), "between 0 and 1"),
    (lambda: tw.stats.normal(UNKNOWN).logpdf([1, np.nan]), "NaN"),
    (lambda: tw.stats.normal(UNKNOWN, -1), "positive"),
    (lambda: tw.stats.normal(tw.Variable(3)).logpdf(np.ones((3, 1))), "ravel"),
    (lambda: tw.stats.bernoulli(0.5, logit=UNKNOWN), "exactly one"),
    (lambda: tw.stats.weibull(UNKNOWN).logcdf(0.0), "no probability"),
    (lambda: tw.stats.normal(UNKNOWN).log_interval(2, 1), "at most"),
    (lambda: tw.stats.normal(UNKNOWN).logpdf([1, 2], right_censored=[0, 2]), "true or false"),
    (lambda: tw.stats.mixture([tw.stats.normal(), tw.stats.poisson(1)], [1, 1]), "count"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tw.ModelError, match=message):
        mistake()


SPECIAL = [
    *(np.sinh, np.expm1, np.arcsin, np.arccos, np.arcsinh, np.arctanh, np.cbrt, np.deg2rad),
    *(special.erfc, special.erfcx, special.ndtr, special.log_ndtr, special.ndtri, special.logit),
    *(special.digamma, special.gamma, special.j0, special.j1, special.i0, special.i1),
    lambda u: np.arccosh(1 + u),
    lambda u: special.erfcx(100 * u) + special.erfcx(5 * u) + special.erfcx(-u),
    lambda u: special.log_ndtr(-300 * u),
]
W = np.arange(1.0, 7).reshape(2, 3)
JOINT = [
    *(np.arctan2, special.betaln, special.beta, special.gammainc, special.gammaincc),
    lambda u, v: special.betainc(u, 3 * v, v) + 2 * special.betaincc(u, v, np.array([0, 0.2, 1])),
    lambda u, v: np.prod(u * W - v, axis=1) * [1, 2] + np.prod(u * W),
    lambda u, v: np.cumprod(u * W + v, axis=1) * W,
    lambda u, v: np.cross(u * W + v, W[::-1] ** v) * W**2,
    lambda u, v: np.kron(u * W, v + W.T) * np.arange(36).reshape(6, 6),
    lambda u, v: np.einsum("ij,kj,k->ji", u * W, W**v, [1, 2]) * W.T,
    lambda u, v: np.einsum("ii", (u * W) @ (v + W.T)),
    lambda u, v: np.trapezoid(W**u, v * W[0] ** 2),
]


@pytest.mark.parametrize("function", SPECIAL + JOINT, ids=range(len(SPECIAL + JOINT)))
def test_numpy_and_scipy_functions(function):
    check_derivatives(function, function, [0.4] if function in SPECIAL else [0.7, 0.4])


def test_expm1_is_accurate_and_still_convex():
    x = tw.Variable()
    close(tw.Derivatives(np.expm1(x) + np.sinh(x), x).value(1e-20), 2e-20, floor=0)
    result = tw.Problem(np.cosh(x) - 5 * x, subject_to=np.expm1(x) <= 2).solve()
    assert result.status == "optimal"
    close(result[x], np.log(3), 1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("case", ["free", "bound", "simplex", "inequality"])
def test_tall_convex_likelihoods_need_no_cones(case, unit):
    random = np.random.default_rng(3)
    design, x = random.random((2000, 3)) / unit, tw.Variable(3)
    times = random.exponential(1 / (design @ [1, 2, 3]))
    limits = {"bound": x[2] <= 2, "simplex": [x >= 0, x.sum() == 1], "inequality": x.sum() <= 4}
    likelihood = tw.stats.exponential(rate=design @ x).logpdf(times).sum()
    problem = tw.Problem(maximize=likelihood, subject_to=limits.get(case, []))
    result, cones = problem.solve(), problem.solve(method="conic")
    assert (result.status, result.method) == ("optimal", "tall-newton")
    close(result[x], cones[x], 1e-5, 1e-7)
    assert result.certificate.bound >= cones.objective - 1e-9 * abs(cones.objective)
    for constraint in problem.constraints:
        close(result.multiplier(constraint), cones.multiplier(constraint), 1e-4, 1e-4)


def test_a_tall_model_without_a_feasible_point_is_still_proved_so():
    design, x = np.random.default_rng(0).random((2000, 3)), tw.Variable(3)
    loss = tw.sum(design @ x - np.log(design @ x))
    assert tw.Problem(loss, subject_to=[x.sum() <= -1, x >= 0]).solve().status == "infeasible"


def test_the_decrement_bounds_only_what_has_a_minimum():
    # x - log(x) has its minimum at one; -log(x) has none, though its gradient fades.
    for x in 0.98, 1.03:
        fall = largest_fall(np.array([1 - 1 / x]), np.array([[x**-2]]), [(np.ones((1, 1)), x)])
        assert x - np.log(x) - 1 <= fall < 1e-3
    assert largest_fall(np.array([-1e-9]), np.array([[1e-18]]), [(np.ones((1, 1)), 1e9)]) == np.inf


def test_a_very_tall_convex_likelihood_is_bounded_by_its_closed_form():
    group = np.arange(60_000) % 2
    times = np.random.default_rng(4).exponential(1.0 + group)
    base, extra = tw.Variable(), tw.Variable(1)
    rate = base + (1.0 - group)[:, None] @ extra
    result = tw.Problem(maximize=tw.stats.exponential(rate=rate).logpdf(times).sum()).solve()
    rates = 1 / times.reshape(-1, 2).mean(axis=0)
    best = 30_000 * (np.log(rates) - 1).sum()
    assert (result.status, result.method) == ("optimal", "tall-newton")
    assert best - 1e-13 * abs(best) <= result.certificate.bound <= best + 1e-9 * abs(best)
    close(result[rate[:2]], rates, 2e-7)
    close(result.standard_error(rate[:2]), rates / np.sqrt(30_000), 1e-6)


def test_crossed_bounds_are_infeasible_however_long_the_sum():
    q, data = tw.Variable(), np.random.default_rng(0).lognormal(size=5000)
    crossed = [q >= 1, q <= 0]
    result = tw.Problem(tw.mean((data - q) ** 2), subject_to=crossed).solve()
    assert result.status == "infeasible"
    assert len(result.conflict) == 2
