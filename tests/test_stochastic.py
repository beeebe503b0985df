"""Stochastic methods against the deterministic routes, and expectations against closed forms."""

import itertools
import pickle
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats
from sklearn.base import clone

import talweg as tw
from talweg.estimators import Classifier, Regressor
from talweg.methods import Stochastic
from talweg.reformulate.batches import FiniteSum
from talweg.reformulate.smooth.lowering import differentiable
from talweg.solving import Instance

SMOOTH = ["squares", "lasso", "groups", "bounded", "logistic", "l1_logistic", "poisson", "huber"]
SMOOTH += ["squared_hinge", "multinomial"]
KINKED = ["hinge", "absolute", "quantile", "insensitive"]


@cache
def sample(sparse=False, count=2000):
    """Correlated columns far from the origin, or sparse ones; and a score of unit variance."""
    rng = np.random.default_rng(0)
    if sparse:
        A = sp.random_array((count, 100), density=0.1, rng=rng, format="csr")
    else:
        A = rng.standard_normal((count, 20))
        A[:, 1:] += 0.7 * A[:, :-1]
        A += 3
    score = A @ (rng.standard_normal(A.shape[1]) * (rng.random(A.shape[1]) < 0.4))
    score = (score - score.mean()) / score.std()
    b = score + 5 + 0.5 * rng.standard_normal(count)
    y = np.sign(2 * score + 0.5 + rng.logistic(size=count))
    return A, b, y, rng.poisson(np.exp(2 + score / 2))


@cache
def model(name, sparse=False):
    A, b, y, counts = sample(sparse)
    count, width = A.shape
    x = tw.Variable(width, lower=0 if name == "bounded" else None)
    e, weight = A @ x + tw.Variable(), 1e-3 if sparse else 1e-2
    W = tw.Variable((width, 3))
    Z, labels = A @ W + tw.Variable(3), np.digitize(b, [4.5, 5.5])
    l1, l2 = weight * tw.norm1(x), weight / 10 * tw.sum_squares(x)
    objective = {
        "squares": tw.sum_squares(e - b),
        "lasso": tw.mean((e - b) ** 2) + l1,
        "groups": tw.mean((e - b) ** 2) + weight * tw.group_norm(x, np.arange(width) // 5),
        "bounded": (np.arange(count) % 4) @ (e - b) ** 2,
        "logistic": tw.mean(tw.softplus(-y * e)),
        "l1_logistic": tw.mean(tw.softplus(-y * e)) + l1,
        "poisson": tw.mean(tw.exp(e) - counts * e + tw.xlogy(counts, counts) - counts) + l1,
        "huber": tw.mean(tw.huber(e - b, 0.3)) + l2,
        "squared_hinge": tw.mean(tw.pos(1 - y * e) ** 2) + l2,
        "multinomial": tw.mean(tw.log_sum_exp(Z, axis=1) - Z[np.arange(count), labels])
        + weight / 10 * tw.sum_squares(W),
        "hinge": tw.mean(tw.pos(1 - y * e)) + l2,
        "absolute": tw.sum(abs(e - b)),
        "quantile": tw.mean(tw.pinball(b - e, 0.9)) + l1 / 10,
        "insensitive": tw.mean(tw.pos(abs(b - e) - 0.3)) + l2,
    }[name]
    problem = tw.Problem(objective)
    return problem, x, problem.solve(tol=1e-9)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("method", ["stochastic", "saga"])
def test_variance_reduction_proves_the_optimum(method, name, sparse):
    problem, x, truth = model(name, sparse)
    result = problem.solve(method=method)
    assert (result.status, result.method) == ("optimal", "saga" if method == "saga" else "svrg")
    assert result.objective == pytest.approx(truth.objective, rel=1e-6)
    assert result.objective == pytest.approx(result[problem.objective], rel=1e-11)
    assert result.certificate.bound <= truth.objective * (1 + 1e-12)
    assert result.iterations < 50
    if name in ("lasso", "groups"):
        assert np.array_equal(result[x] == 0, truth[x] == 0)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", SMOOTH + KINKED)
@pytest.mark.parametrize("algorithm", ["sgd", "adam"])
def test_sgd_and_adam_reach_the_stated_accuracy(algorithm, name, sparse):
    problem, _, truth = model(name, sparse)
    result = problem.solve(method=Stochastic(algorithm, epochs=50))
    assert result.status == ("optimal" if result.certificate.gap <= 1e-6 else "best_found")
    assert result.objective == pytest.approx(truth.objective, rel=1e-2 if name in KINKED else 1e-3)
    assert result.objective == pytest.approx(result[problem.objective], rel=1e-11)
    assert result.certificate.bound <= truth.objective * (1 + 1e-12)


@pytest.mark.parametrize(
    "method", ["svrg", Stochastic("sgd", epochs=5), Stochastic("adam", epochs=5)]
)
def test_units_change_nothing(method):
    A, b, _, _ = sample()

    def fit(columns, unit):
        x = tw.Variable(20)
        loss = tw.sum(tw.huber((A * columns) @ x + tw.Variable() - unit * b, unit))
        penalty = 20 * unit * tw.norm1(columns * x)
        return tw.Problem(loss + penalty).solve(method=method).objective / unit**2

    plain = fit(np.ones(20), 1.0)
    for unit in 1e-12, 1e12:
        assert fit(np.logspace(-12, 12, 20), unit) == pytest.approx(plain, rel=1e-6)


@pytest.mark.parametrize("algorithm", ["svrg", "saga", "sgd", "adam"])
def test_a_seed_repeats_a_run(algorithm):
    problem, x, _ = model("huber")
    method = Stochastic(algorithm, epochs=50, batch_size=8)
    first, again, other = (problem.solve(method=method, seed=seed)[x] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_prescribed_rate_is_taken_literally():
    A, b, _, _ = sample()
    x, expected = tw.Variable(20), np.zeros(20)
    for epoch in range(3):
        expected -= 1e-3 / (1 + epoch) * 2 * A.T @ (A @ expected - b) / len(b)
        expected = np.sign(expected) * np.maximum(abs(expected) - 1e-3 / (1 + epoch), 0)
    rate = {"learning_rate": 1e-3, "schedule": "inverse", "decay": 1.0}
    method = Stochastic(batch_size=len(b), epochs=3, average=False, **rate)
    result = tw.Problem(tw.mean((A @ x - b) ** 2) + tw.norm1(x)).solve(method=method)
    assert result[x] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("name", "algorithm", "rate"),
    [
        ("lasso", "sgd", 1.0),
        ("logistic", "sgd", 1e3),
        ("poisson", "sgd", 1.0),
        ("hinge", "adam", 1e3),
    ],
)
def test_a_divergent_rate_is_reported(name, algorithm, rate):
    method = Stochastic(algorithm, learning_rate=rate, epochs=10)
    with pytest.warns(tw.ConvergenceWarning, match=r"is too large.*Lower `learning_rate`"):
        assert model(name)[0].solve(method=method).status == "failed"


@pytest.mark.parametrize("method", ["svrg", Stochastic("sgd", epochs=20)])
def test_separable_data_has_no_minimiser(method):
    A = sample()[0] - 3
    x = tw.Variable(20)
    problem = tw.Problem(tw.sum(tw.softplus(-np.sign(A[:, 0]) * (A @ x))))
    assert problem.solve(method=method).status == "unattained"


@pytest.mark.parametrize("method", ["svrg", "sgd"])
def test_limits_and_callbacks(method):
    problem, x, truth = model("lasso")
    seen = []
    for options in (
        {"max_iter": 2},
        {"time_limit": 0},
        {"callback": lambda snapshot: seen.append(snapshot[x]) or snapshot.iteration == 2},
    ):
        with pytest.warns(tw.ConvergenceWarning, match="Stopped at"):
            result = problem.solve(method=method, **options)
        assert result.status == "limit"
        assert result.iterations <= 2
        assert result.certificate.bound <= truth.objective < result.objective
    assert len(seen) == 2


def test_odd_columns_and_no_columns():
    A, b, _, _ = sample()
    odd = np.c_[A[:, :3], A[:, 0], np.zeros(len(b)), np.full(len(b), 3.0)]
    x, c = tw.Variable(6, start=1.0), tw.Variable()
    for objective in (
        tw.sum_squares(odd @ x + c - b) + tw.norm1(x),
        tw.sum_squares(sp.csc_array(odd) @ x + c - b) + tw.norm1(x),
        tw.sum_squares(odd.astype("f4") @ x - b),
        tw.sum_squares(c - b),
    ):
        problem = tw.Problem(objective)
        result = problem.solve(method="stochastic")
        assert result.status == "optimal"
        assert result.objective == pytest.approx(problem.solve().objective, rel=1e-6)
    assert tw.Problem(objective, subject_to=[c >= 1, c <= 0]).solve(method="saga").conflict


def test_contradictory_bounds_on_a_long_sum():
    q = tw.Variable()
    problem = tw.Problem(tw.mean((np.arange(5000.0) - q) ** 2), subject_to=[q >= 1, q <= 0])
    assert problem.solve().status == problem.solve(method="sgd").status == "infeasible"


def network():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 3))
    labels = np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3])
    W, V = (
        tw.Variable(shape, start=rng.standard_normal(shape) / 2) for shape in [(3, 12), (12, 3)]
    )
    Z = tw.tanh(X @ W + tw.Variable(12)) @ V
    return tw.Problem(tw.mean(tw.log_sum_exp(Z, axis=1) - Z[np.arange(1500), labels]))


def test_batches_of_a_network_add_up_to_it():
    whole = Instance(network()._statement, {}).model
    total, rng = FiniteSum(whole), np.random.default_rng(1)
    x, one = rng.standard_normal(whole.layout.size), np.ones(1)
    parts = [total.batch(rows, 7).at(x) for rows in np.array_split(rng.permutation(1500), 7)]
    exact = differentiable([whole.objective], whole.layout).at(x)
    assert np.mean([part.value for part in parts]) == pytest.approx(exact.value[0])
    assert np.mean([part.gradient(one) for part in parts], 0) == pytest.approx(exact.gradient(one))


def test_a_network_learns():
    result = network().solve(method=Stochastic(epochs=30))
    assert (result.status, result.method) == ("best_found", "adam")
    assert result.objective < 0.3 * np.log(3)


@pytest.mark.parametrize("algorithm", ["sgd", "adam"])
def test_a_curve_and_a_simplex(algorithm):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1000, 1000)
    y = 500 * np.exp(-0.004 * t) + 20 + 10 * rng.standard_normal(1000)
    k, x = tw.Variable(3, start=[100, 1e-3, 0]), tw.Variable(20, lower=0)
    A, b, _, _ = sample()
    for problem in (
        tw.Problem(tw.sum_squares(k[0] * tw.exp(-k[1] * t) + k[2] - y)),
        tw.Problem(tw.sum_squares(A @ x - b + 2), subject_to=[tw.sum(x) == 1]),
    ):
        result = problem.solve(method=Stochastic(algorithm, epochs=40))
        assert result.objective == pytest.approx(problem.solve().objective, rel=1e-3)
    assert result[x].sum() == pytest.approx(1, abs=1e-12)


def test_refusals():
    for settings, cause in [
        ({"algorithm": "sag"}, "one of"),
        ({"epochs": 0}, "at least 1"),
        ({"algorithm": "saga", "learning_rate": 0.1}, "takes no learning rate"),
        ({"algorithm": "svrg", "sampler": dict}, "finite sum"),
        ({"batches": 10}, "need a `sampler`"),
        ({"sampler": dict, "stream": []}, "not both"),
    ]:
        with pytest.raises(tw.ModelError, match=cause):
            Stochastic(**settings)
    with pytest.raises(tw.UnsupportedModelError, match=r'kink.*use "sgd"'):
        model("hinge")[0].solve(method="saga")


def newsvendor(unit=1.0):
    """Buy at 3 and sell at 5, against exponential demand. The last is the true expected profit."""
    demand, order = tw.Parameter(np.zeros(100), name="demand"), tw.Variable(lower=0)
    problem = tw.Problem(maximize=5 * tw.mean(tw.minimum(order, demand)) - 3 * order)

    def draw(rng):
        return {demand: rng.exponential(unit, 100)}

    return problem, order, draw, lambda q: -5 * unit * np.expm1(-q / unit) - 3 * q


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("algorithm", [None, "sgd", "adam"])
def test_newsvendor(algorithm, unit):
    problem, order, draw, profit = newsvendor(unit)
    result = problem.solve(method=Stochastic(algorithm, sampler=draw, batches=400))
    assert result.status == "best_found"
    assert profit(result[order]) / profit(-unit * np.log(0.6)) > 0.999
    low, high = result.certificate.interval
    assert low < result.objective < high
    assert abs(result.objective - profit(result[order])) < 4 * result.certificate.standard_error
    assert pickle.loads(pickle.dumps(result)).certificate == result.certificate


def test_the_interval_covers_the_true_objective():
    problem, order, draw, profit = newsvendor()
    method, covered = Stochastic(sampler=draw, batches=2, validation=20), 0
    for seed in range(200):
        result = problem.solve(method=method, seed=seed)
        low, high = result.certificate.interval
        covered += low <= profit(result[order]) <= high
    assert stats.binomtest(covered, 200, 0.95).pvalue > 0.01


@pytest.mark.parametrize("algorithm", [None, "adam"])
def test_least_expected_shortfall(algorithm):
    """With independent normal returns of mean zero, it is the portfolio of least variance."""
    deviations = np.array([0.1, 0.2, 0.3, 0.15])
    returns, w, level = tw.Parameter(np.zeros((100, 4))), tw.Variable(4, lower=0), tw.Variable()
    shortfall = level + tw.mean(tw.pos(-returns @ w - level)) / 0.1
    method = Stochastic(
        algorithm, sampler=lambda rng: {returns: rng.normal(0, deviations, (100, 4))}, batches=500
    )
    result = tw.Problem(shortfall, subject_to=[tw.sum(w) == 1]).solve(method=method)
    assert result[w] == pytest.approx(deviations**-2 / np.sum(deviations**-2), abs=0.02)
    assert result.certificate.violation < 1e-12


@pytest.mark.parametrize(("algorithm", "rate"), [(None, None), ("sgd", None), ("sgd", 0.1)])
def test_a_stream_with_a_penalty(algorithm, rate):
    """With white rows, the expected lasso is a soft threshold."""
    rng, truth = np.random.default_rng(0), np.array([2.0, 0.2, -1.0, 0.0])
    A, b, x = tw.Parameter(np.zeros((100, 4))), tw.Parameter(np.zeros(100)), tw.Variable(4)

    def stream():
        for count in [100] * 300 + [7]:
            rows = rng.standard_normal((count, 4))
            yield {A: rows, b: rows @ truth + 3 + rng.standard_normal(count)}

    problem = tw.Problem(tw.mean((A @ x + tw.Variable() - b) ** 2) + tw.norm1(x))
    result = problem.solve(method=Stochastic(algorithm, stream=stream(), learning_rate=rate))
    assert result[x] == pytest.approx([1.5, 0, -0.5, 0], abs=0.04)
    assert "last batch was short" in result.message
    assert result.certificate.batches == 32


def test_an_endless_stream_stops_at_a_limit():
    problem, _, draw, _ = newsvendor()
    stream = map(draw, itertools.repeat(np.random.default_rng(0)))
    with pytest.warns(tw.ConvergenceWarning, match="max_iter=5"):
        result = problem.solve(method=Stochastic("sgd", stream=stream), max_iter=5)
    assert (result.status, result.iterations) == ("limit", 5)


def test_expectations_without_an_answer():
    d, q = tw.Parameter(np.ones(10), name="d"), tw.Variable()
    squares = tw.mean((d - q) ** 2)

    def solve(problem, algorithm=None, **settings):
        settings = {"sampler": lambda rng: {d: rng.random(10)}, "batches": 1000} | settings
        return problem.solve(method=Stochastic(algorithm, **settings))

    assert solve(tw.Problem(squares, subject_to=[q >= 1, q <= 0])).status == "infeasible"
    for objective, settings, cause in [
        (tw.mean(d * q), {}, "'unbounded'"),
        (tw.mean(d * q), {"algorithm": "sgd"}, "run away"),
        (squares, {"learning_rate": 1.2}, "1.2 is too large"),
    ]:
        with pytest.warns(tw.ConvergenceWarning, match=cause):
            assert solve(tw.Problem(objective), **settings).status == "failed"
    for settings, cause in [
        ({"sampler": lambda rng: rng.random(10)}, "Give a dictionary"),
        ({"sampler": lambda rng: {d: rng.random()}}, "has shape"),
        ({"sampler": lambda rng: {d: np.full(10, np.nan)}}, "`d` in batch 1.*NaN"),
        ({"sampler": None, "stream": []}, "gave 0 batches"),
    ]:
        with pytest.raises(tw.ModelError, match=cause):
            solve(tw.Problem(squares), **settings)
    with pytest.raises(tw.ModelError, match="cannot be in a constraint"):
        solve(tw.Problem(squares, subject_to=[q >= d]))


def targets(estimator, sparse):
    _, b, y, counts = sample(sparse)
    if isinstance(estimator, Classifier):
        return np.where(y > 0, "yes", "no") if estimator.tol == 1e-6 else np.digitize(b, [4.5, 5.5])
    return counts if estimator.loss == "poisson" else b


@pytest.mark.parametrize(
    ("estimator", "sparse"),
    [
        (Regressor(), False),
        (Regressor(penalty="l1", alpha=0.02, standardize=True), False),
        (Regressor("poisson"), False),
        (Regressor("absolute", "l2", 0.01), False),
        (Regressor(penalty="group", alpha=0.002, groups=np.arange(100) // 5), True),
        (Classifier(class_weight={"no": 2.0}), False),
        (Classifier("hinge"), False),
        (Classifier(alpha=1e-3), True),
        (Classifier(tol=1e-7), False),
        (Classifier("squared_hinge", tol=1e-7), False),
    ],
)
def test_partial_fit_approaches_fit(estimator, sparse):
    X, y = sample(sparse)[0], targets(estimator, sparse)
    online = clone(estimator)
    options = {"classes": np.unique(y)} if isinstance(estimator, Classifier) else {}
    for _, first in itertools.product(range(10), range(0, 2000, 250)):
        online.partial_fit(X[first : first + 250], y[first : first + 250], **options)
    exact = clone(estimator).fit(X, y)._scores(X, None)
    assert np.std(online._scores(X, None) - exact) < 0.1 * exact.std()
    assert abs(np.mean(online._scores(X, None) - exact)) < 0.05 * exact.std()
    assert online.status_ == "best_found"


def test_partial_fit_row_by_row_and_after_fit():
    X, b, y, _ = sample()
    online = Classifier(penalty=None)
    for row in range(300):
        online.partial_fit(X[row : row + 1], y[row : row + 1], classes=[-1, 1])
    whole = Classifier(penalty=None).fit(X, y)
    assert online.score(X, y) > whole.score(X, y) - 0.05
    copy = pickle.loads(pickle.dumps(online))
    assert np.array_equal(copy.partial_fit(X, y).coef_, online.partial_fit(X, y).coef_)
    fitted = Regressor().fit(X, b)
    score = fitted.score(X, b)
    assert fitted.partial_fit(X[:3], b[:3]).score(X, b) > score - 0.01
    assert fitted.fit(X, b).score(X, b) == score


def test_partial_fit_refusals():
    X, b, y, _ = sample()
    with pytest.raises(ValueError, match="classes must be passed"):
        Classifier().partial_fit(X, y)
    with pytest.raises(ValueError, match=r"y holds \[-1"):
        Classifier().partial_fit(X, y, classes=[0, 1])
    with pytest.raises(ValueError, match="needs all the rows"):
        Classifier(class_weight="balanced").partial_fit(X, y, classes=[-1, 1])
    with pytest.raises(ValueError, match="NaN"):
        Regressor().partial_fit(np.where(X > 6, np.nan, X), b)
    assert not hasattr(Regressor(constraints=lambda coef: coef.sum() == 1), "partial_fit")


def test_the_private_features_of_rows_that_are_seldom_drawn_do_not_hold_svrg_back():
    rng = np.random.default_rng(0)
    common = sp.random_array((4000, 50), density=0.2, rng=rng, format="csr")
    y = np.sign(common @ rng.standard_normal(50))
    A, x = sp.hstack([10 * common, sp.eye_array(4000) / 10], format="csr"), tw.Variable(4050)
    problem = tw.Problem(minimize=tw.sum(tw.softplus(-y * (A @ x))) + tw.sum_squares(x))
    result = problem.solve(method="svrg")
    assert result.objective == pytest.approx(problem.solve(tol=1e-10).objective, rel=1e-6)
    assert result.iterations <= 16
