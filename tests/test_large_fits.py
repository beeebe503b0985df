"""Fits large enough for the quick methods, against dense linear algebra written out here."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit, softmax

import talweg as tw
from talweg.estimators import Lasso, LinearRegression, Ridge
from talweg.functions.losses import Softplus
from talweg.functions.weighted import Loss
from talweg.linear.matrices import Dense, Sparse
from talweg.linear.preconditioner import Preconditioner
from talweg.solvers.look_ahead import LookAhead


def design(kind, rng):
    if kind == "sparse":
        return sp.random_array((4000, 400), density=0.07, format="csr", rng=rng)
    count, width = (150, 1500) if kind == "wide" else (4000, 60)
    A = rng.standard_normal((count, width)) + rng.standard_normal((count, 1))
    if kind == "awkward":  # Far from the origin, with constant, repeated and rare columns.
        A = (A + 1e3) * 10 ** rng.uniform(-2, 2, width)
        A[:, 0], A[:, 1], A[:, 2], A[:, 3] = 0.0, 0.3, A[:, 4], np.arange(count) == 77
    return A.astype(np.float32, "F") if kind == "single" else A


def dense(A):
    return A.toarray() if sp.issparse(A) else A.astype(float)


def signal(A, rng, *outputs):
    values = dense(A) @ rng.standard_normal((A.shape[1], *outputs))
    return (values - values.mean(axis=0)) / values.std(axis=0)


def indicators(count, sizes, rng):
    codes = [rng.integers(size, size=count) for size in sizes]
    return sp.hstack([sp.eye_array(s, format="csr")[c] for s, c in zip(sizes, codes, strict=True)])


#: The model's loss of a prediction and a response, and its two derivatives.
LOSSES = {
    "logistic": (
        lambda e, y: tw.softplus(e) - (y > 0) * e,
        lambda e, y: (expit(e) - (y > 0), expit(e) * expit(-e)),
    ),
    "poisson": (
        lambda e, y: tw.exp(e) - abs(y) * e,
        lambda e, y: (np.exp(e) - abs(y), np.exp(e)),
    ),
    "squared hinge": (
        lambda e, y: tw.pos(1 - np.sign(y) * e) ** 2,
        lambda e, y: (-2 * np.sign(y) * (1 - np.sign(y) * e).clip(0), 2.0 * (np.sign(y) * e < 1)),
    ),
    "huber": (
        lambda e, y: tw.huber(e - y, 0.5),
        lambda e, y: ((e - y).clip(-0.5, 0.5), 1.0 * (abs(e - y) < 0.5)),
    ),
    "squares": (lambda e, y: (e - y) ** 2, lambda e, y: (2 * (e - y), np.full(len(e), 2.0))),
}


@pytest.mark.parametrize("unit", [1.0, 1e-12, 1e12])
@pytest.mark.parametrize("kind", ["tall", "single", "awkward", "wide", "sparse"])
@pytest.mark.parametrize("name", LOSSES)
def test_a_ridged_fit_leaves_nothing_for_newtons_method(name, kind, unit):
    rng = np.random.default_rng(0)
    A = design(kind, rng)
    y = signal(A, rng) + rng.standard_normal(A.shape[0])
    weights = rng.integers(0, 3, len(y)).astype(float)
    A, ridge = A * unit, 5 * unit**2
    x, c, (loss, derivatives) = tw.Variable(A.shape[1]), tw.Variable(), LOSSES[name]
    objective = weights @ loss(A @ x + c, y) + ridge / 2 * tw.sum_squares(x)
    result = tw.Problem(minimize=objective).solve()
    assert result.status == "optimal"
    assert result.method in ("working-set", "least-squares")

    slopes, curvatures = derivatives(dense(A) @ result[x] + result[c], y)
    rows = np.c_[(dense(A) - dense(A).mean(axis=0)) / unit, np.ones(len(y))]
    gradient = rows.T @ (weights * slopes) + np.r_[5 * unit * result[x], 0]
    hessian = rows.T * (weights * curvatures) @ rows + np.diag(np.r_[np.full(x.size, 5.0), 0])
    fall = gradient @ np.linalg.solve(hessian, gradient) / 2
    assert fall <= 1e-8 * abs(result.objective)
    assert result.certificate.bound <= result.objective - 0.9 * fall + 1e-12 * abs(result.objective)


@pytest.mark.parametrize("kind", ["tall", "awkward", "wide", "sparse"])
def test_a_multinomial_fit_is_stationary(kind):
    rng = np.random.default_rng(1)
    A = design(kind, rng)
    scores = signal(A, rng, 4) + np.array([2, 0, 0, -1]) + rng.gumbel(size=(A.shape[0], 4))
    labels, W, c = np.eye(4)[scores.argmax(axis=1)], tw.Variable((A.shape[1], 4)), tw.Variable(4)
    e = A @ W + c
    objective = tw.sum(tw.log_sum_exp(e, axis=1)) - tw.sum(labels * e) + tw.sum_squares(W) / 2
    result = tw.Problem(minimize=objective).solve()
    assert (result.status, result.method) == ("optimal", "working-set")
    slopes = softmax(result[e], axis=1) - labels
    gradient = (dense(A) - dense(A).mean(axis=0)).T @ slopes + result[W]
    assert (gradient**2).sum() / 2 <= 2e-6 * result.objective
    assert abs(slopes.mean(axis=0)).max() < 1e-5


@pytest.mark.parametrize("name", LOSSES)
def test_a_fit_that_reads_its_rows_once_a_step_is_stationary(name):
    kind = np.float32 if name == "poisson" else float
    rng = np.random.default_rng(0)
    A = (rng.standard_normal((10_003, 200)) + 1).astype(kind)
    y, weights = signal(A, rng) + rng.standard_normal(len(A)), rng.integers(0, 3, len(A))
    x, c, (loss, derivatives) = tw.Variable(200), tw.Variable(), LOSSES[name]
    result = tw.Problem(minimize=weights @ loss(A @ x + c, y) + 50 * tw.sum_squares(x)).solve()
    assert result.status == "optimal"
    slopes = weights * derivatives(A @ result[x] + result[c], y)[0]
    gradient = slopes @ (A - weights @ A / weights.sum()) + 100 * result[x]
    assert gradient @ gradient / 200 <= 2e-6 * abs(result.objective)


@pytest.mark.parametrize("count", [1, 2, 5, 8])
def test_looking_ahead_counts_every_row_once(count):
    rng = np.random.default_rng(count)
    A, step = rng.standard_normal((count, 3)), rng.standard_normal(4)
    u, weights, scale, target = rng.random((4, count))
    ahead = LookAhead(A, 0.5, Loss(Softplus(), weights, scale, 0.0, target))(u, step)
    rows = scale[:, None] * np.c_[A, np.full(count, 0.5)]
    assert np.allclose(ahead.change, rows @ step)
    assert np.allclose(ahead.gradient, weights * (expit(u + rows @ step) - target) @ rows)


@pytest.mark.parametrize("unit", [1.0, 1e-12, 1e12])
@pytest.mark.parametrize("intercept_ridge", [0.0, 1.0])
def test_a_squared_hinge_on_wide_sparse_rows_has_a_true_bound(intercept_ridge, unit):
    rng = np.random.default_rng(0)
    A = sp.random_array((1500, 2000), density=0.04, format="csr", rng=rng) / 5
    signs, weights = np.sign(rng.standard_normal(1500) + 0.5), rng.integers(0, 3, 1500)
    x, c = tw.Variable(2000), tw.Variable()
    losses = tw.pos(1 - signs * ((A * unit) @ x + c)) ** 2
    ridge = unit**2 * tw.sum_squares(x) + intercept_ridge * c**2
    result = tw.Problem(minimize=weights @ losses + ridge).solve()
    assert result.status == "optimal"

    rows, ridges = signs[:, None] * np.c_[A.toarray(), np.ones(1500)], np.ones(2001)
    ridges[-1] = intercept_ridge

    def objective(z):
        short = (1 - rows @ z).clip(0)
        return weights @ short**2 + ridges @ z**2, 2 * (ridges * z - weights * short @ rows)

    start = np.r_[unit * result[x], result[c]]
    options = {"ftol": 0, "gtol": 0, "maxiter": 20}
    lowest = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).fun
    assert result.certificate.bound <= lowest * (1 + 1e-12)
    assert objective(start)[0] <= lowest * (1 + 1e-6)


def test_sampled_noise_is_dropped_but_one_repeated_column_is_not():
    rng = np.random.default_rng(0)
    A, ridge = rng.standard_normal((20_000, 50)), np.full((50, 1), 1e-3)
    for slight in 1.0, 1e-2:
        A[:, 1] = (1 - slight) * A[:, 0] + slight * A[:, 1]
        inverse = Preconditioner(Dense(A), 0.0, ridge).factored(1.0, 1500, np.zeros(50))
        values = np.linalg.eigvals([inverse(column) for column in A.T @ A]).real
        assert values.max() / values.min() < (1.5 if slight == 1 else 2.5)


@pytest.mark.parametrize("partly", [False, True])
def test_large_separable_data_has_no_minimiser(partly):
    rng = np.random.default_rng(2)
    A = design("tall", rng)
    labels = np.sign(signal(A, rng) + partly * rng.standard_normal(len(A)))
    A[:, 0] = (np.arange(len(A)) < 40) & (labels > 0) if partly else A[:, 0]
    x, c = tw.Variable(60), tw.Variable()
    problem = tw.Problem(minimize=tw.sum(tw.softplus(-labels * (A @ x + c))))
    assert problem.solve().status == "unattained"


@pytest.mark.parametrize("shape", [(3000, 40), (1000, 300), (100, 900)])
@pytest.mark.parametrize("unit", [1.0, 1e-25, 1e25])
def test_ridge_outputs_match_the_normal_equations(shape, unit):
    rng = np.random.default_rng(3)
    A, weights = rng.standard_normal(shape) + 3, rng.uniform(0, 2, shape[0])
    Y = (signal(A, rng, 3) + rng.standard_normal((len(A), 3))) * [1, 1e-6, 1e6]
    centred = A - weights @ A / weights.sum()
    gram = centred.T * weights @ centred + 2 * np.eye(shape[1])
    expected = np.linalg.solve(gram, centred.T * weights @ Y)
    model = Ridge(2 * unit**2).fit(A * unit, Y, weights)
    W, c = tw.Variable(expected.shape), tw.Variable(3)
    squares = weights[:, None] * ((A * unit) @ W + c - Y) ** 2
    result = tw.Problem(minimize=tw.sum(squares) + 2 * unit**2 * tw.sum_squares(W)).solve()
    assert model.status_ == result.status == "optimal"
    for found, intercepts in (model.coef_.T, model.intercept_), (result[W], result[c]):
        assert (abs(found * unit - expected) <= 1e-8 * abs(expected).max(axis=0)).all()
        assert np.allclose(intercepts, weights @ (Y - A @ expected) / weights.sum(), 1e-7, 0)


@pytest.mark.parametrize("ridge", [1e-6, 1e-12])
def test_a_slight_ridge_on_wide_data_gives_the_shortest_exact_fit(ridge):
    rng = np.random.default_rng(9)
    A, x, c = design("wide", rng), tw.Variable(1500), tw.Variable()
    y = rng.standard_normal(len(A))
    problem = tw.Problem(minimize=tw.sum_squares(A @ x + c - y) + ridge * tw.sum_squares(x))
    result, shortest = problem.solve(), np.linalg.lstsq(A - A.mean(axis=0), y - y.mean())[0]
    assert (result.status, result.method) == ("optimal", "least-squares")
    assert result.certificate.bound == pytest.approx(ridge * shortest @ shortest, rel=1e-6, abs=0)
    assert np.allclose(result[x], shortest, 0, 1e-9)


@pytest.mark.parametrize("kind", ["tall", "single", "awkward"])
@pytest.mark.parametrize("outputs", [(), (3,)])
def test_a_tall_lasso_has_the_gap_that_it_claims(kind, outputs):
    rng = np.random.default_rng(4)
    A = design(kind, rng)
    Y = signal(A, rng, *outputs) + rng.standard_normal((len(A), *outputs))
    model = Lasso(0.01).fit(A, Y)
    centred, W = dense(A) - dense(A).mean(axis=0), model.coef_.T
    residuals = Y - dense(A) @ W - model.intercept_
    objective = (residuals**2).mean(axis=0).sum() / 2 + 0.01 * abs(W).sum()
    duals = residuals / np.maximum(abs(centred.T @ residuals).max(axis=0) / len(A) / 0.01, 1)
    bound = (duals * (Y - Y.mean(axis=0)) - duals**2 / 2).mean(axis=0).sum()
    assert model.status_ == "optimal"
    assert objective - bound <= 1e-6 * objective
    assert model.objective_ == pytest.approx(objective, rel=1e-10)
    assert model.certificate_.bound == pytest.approx(bound, rel=1e-8)


@pytest.mark.parametrize("outputs", [(), (2,)])
@pytest.mark.parametrize("model", [Ridge(), Lasso(0.01)])
def test_nan_in_large_data_is_named(model, outputs):
    rng = np.random.default_rng(5)
    A = design("tall", rng)
    A[1234, 5] = np.nan
    with pytest.raises(tw.ModelError, match="NaN"):
        model.fit(A, rng.standard_normal((len(A), *outputs)))


@pytest.mark.parametrize("sizes", [(3, 10, 60), (4, 30, 1600)])
def test_dependent_indicators_give_the_shortest_fit(sizes):
    rng = np.random.default_rng(6)
    A = indicators(8000, sizes, rng).tocsr()
    y = signal(A, rng) + rng.standard_normal(8000)
    model = LinearRegression().fit(A, y)
    assert model.status_ == "optimal"
    assert abs(A.T @ (y - model.predict(A))).max() < 1e-9
    # Moving a constant between a factor's levels and the intercept changes no prediction.
    assert all(abs(part.mean()) < 1e-6 for part in np.split(model.coef_, np.cumsum(sizes)[:-1]))


def test_nearly_dependent_columns_are_kept():
    rng = np.random.default_rng(7)
    A, detail = design("tall", rng), rng.standard_normal(4000)
    A[:, 1] = A[:, 0] + 1e-9 * detail
    x = tw.Variable(60)
    result = tw.Problem(minimize=tw.sum_squares(A @ x - detail)).solve()
    assert result.objective < 1e-6


@pytest.mark.parametrize("unit", [1.0, 1e-30, 1e30])
def test_a_single_precision_gram_matrix_survives_any_units(unit):
    rng = np.random.default_rng(8)
    A, weights = rng.standard_normal((500, 40)), rng.random(500)
    A[:, 0], A[:, 1] = 0.0, unit * A[:, 1]
    expected, lengths = A.T * weights @ A, np.linalg.norm(A, axis=0)
    found = Dense(A).gram(weights, single=True)
    assert (abs(found - expected) <= 1e-5 * np.outer(lengths, lengths)).all()


@pytest.mark.parametrize("repeats", [False, True])
def test_moments_of_sparse_rows(repeats):
    columns = [2, 0, 2 if repeats else 1, 2, 1, 2]
    A = sp.csr_array((np.arange(1.0, 7), columns, [0, 3, 4, 6]), (3, 4))
    weights = np.array([0.5, 2.0, 1.0])
    found, expected = Sparse(A).moments(weights, True), Dense(A.toarray()).moments(weights, True)
    assert np.allclose(found, expected)
