"""The working-set engine against an independent solver, and its promises about status and bound."""

import _thread
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import DATA, LOSSES, STORAGE, needs_data, random_fit
from sklearn.linear_model import LogisticRegression, lars_path
from threadpoolctl import threadpool_info

import talweg as tw


def assert_solves(result, optimum):
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=1e-6)
    assert result.certificate.bound <= optimum + 1e-9 * abs(optimum)
    assert result.certificate.gap <= 1e-6


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("loss", LOSSES)
def test_any_mix_of_terms_matches_another_solver(loss, seed):
    fit = random_fit(seed, loss)
    problem, x, c = fit.problem(list(STORAGE)[seed % 6])
    result = problem.solve()
    assert_solves(result, fit.optimum())
    assert fit.objective(result[x], result[c] if fit.intercept else 0) == pytest.approx(
        result.objective
    )
    assert (fit.lower <= result[x]).all()
    assert (result[x] <= fit.upper).all()


@pytest.mark.parametrize("seed", [*range(100, 130), 188, 481])
def test_units_and_origins_do_not_matter(seed):
    fit = random_fit(seed)
    optimum = fit.problem()[0].solve().objective
    units = 10.0 ** np.random.default_rng(seed).integers(-12, 13, len(fit.l1))
    twins = [fit.in_units(units), fit.in_units(1e-12), fit.in_units(1e12)]
    if fit.intercept:
        twins.append(replace(fit, A=fit.A + 1e6))
    for twin in twins:
        result = twin.problem("CSR" if seed % 2 else "C")[0].solve()
        assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=1e-7))


def lasso_data(n, p, correlation=0.0, seed=0):
    rng = np.random.default_rng(seed)
    A = (1 - correlation) ** 0.5 * rng.standard_normal((n, p))
    A += correlation**0.5 * rng.standard_normal((n, 1))
    return A, A[:, :10] @ rng.standard_normal(10) + rng.standard_normal(n)


def lasso(A, b, mu):
    x = tw.Variable(A.shape[1])
    return tw.Problem(0.5 * tw.sum_squares(A @ x - b) + mu * tw.norm1(x)), x


def exact_lasso(A, b, mu):
    return lars_path(A, b, method="lasso", alpha_min=mu / len(b), max_iter=5000)[2][:, -1]


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_small_lasso_is_exact_in_any_units(scale):
    A, b = lasso_data(50, 120, 0.5)
    problem, x = lasso(scale * A, scale * b, scale**2 * 2.0)
    expected, found = exact_lasso(A, b, 2.0), problem.solve()[x]
    assert_allclose(found, expected, atol=1e-9)
    assert ((found == 0) == (abs(expected) < 1e-12)).all()


@pytest.mark.parametrize("mu", [1e-3, 1e-6, 1e-9])
def test_very_weak_penalty(mu):
    A, b = lasso_data(30, 80)
    result = lasso(A, b, mu)[0].solve()
    shortest = abs(exact_lasso(A, b, 0.0)).sum()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(mu * shortest, rel=1e-3)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"time_limit": 0}])
def test_early_stop_is_a_limit_with_a_true_bound(limit):
    A, b = lasso_data(100, 400, 0.95)
    problem, x = lasso(A, b, 0.1)
    optimum = problem.solve().objective
    with pytest.warns(tw.ConvergenceWarning, match=next(iter(limit))):
        result = problem.solve(**limit)
    assert result.status == "limit"
    assert 0 < result.certificate.bound < optimum < result.objective
    assert result.objective == pytest.approx(result[problem.objective])
    assert result[x].shape == (400,)


@pytest.mark.parametrize("seed", range(30))
def test_bounds_after_one_iteration_are_true(seed, recwarn):
    fit = random_fit(seed, shape=(50, 150))
    problem = fit.problem()[0]
    optimum = problem.solve().objective
    assert problem.solve(max_iter=1).certificate.bound <= optimum + 1e-9 * abs(optimum)


@pytest.mark.parametrize("loss", ["squares", "logistic"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_large_sparse_supports_agree_with_dense(loss, penalty):
    fit = random_fit(1, loss, (900, 1800))
    A = sp.random_array((900, 1800), density=0.01, rng=0).toarray()
    weights = {"l1": np.zeros(1800), "l2": np.zeros(1800), penalty: np.full(1800, 0.1)}
    unbounded = {"lower": np.full(1800, -np.inf), "upper": np.full(1800, np.inf)}
    fit = replace(fit, A=A, intercept=True, **weights, **unbounded)
    optimum = fit.problem("C")[0].solve(tol=1e-10).objective
    for storage in "CSC", "CSR":
        assert_solves(fit.problem(storage)[0].solve(method="working-set"), optimum)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("shape", [(200, 10), (60, 300)])
def test_a_small_weighted_lasso_takes_one_iteration(shape, scale):
    A, b = lasso_data(*shape)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(b))
    roots, x, c = np.sqrt(weights), tw.Variable(shape[1]), tw.Variable()
    rows = roots[:, None] * (A - np.average(A, axis=0, weights=weights))
    target = roots * (b - np.average(b, weights=weights))
    mu = abs(target @ rows).max() / 5
    misfit = tw.sum(weights * ((scale * (A + 50)) @ x + c - b) ** 2) / 2
    result = tw.Problem(misfit + scale * mu * tw.norm1(x)).solve()
    assert (result.status, result.iterations) == ("optimal", 1)
    assert_allclose(scale * result[x], exact_lasso(rows, target, mu), atol=1e-8)


def test_repeated_sparse_entries_add_up():
    A, b = lasso_data(40, 30)
    half = sp.csr_array(A / 2)
    doubled = sp.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), A.shape)
    problem, x = lasso(doubled, b, 1.0)
    assert_allclose(problem.solve()[x], exact_lasso(A, b, 1.0), atol=1e-9)


@pytest.mark.parametrize("rare_column", [False, True])
def test_tall_logistic_matches_scikit_learn(rare_column):
    A, b = lasso_data(30_000, 40, 0.3)
    if rare_column:  # A sample of the rows would miss it.
        A[3:, -1] = 0
    x, c = tw.Variable(40), tw.Variable()
    loss = tw.sum(tw.softplus(-np.sign(b) * (A @ x + c)))
    result = tw.Problem(loss + tw.sum_squares(x) / 2).solve(tol=1e-12)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(A, np.sign(b))
    assert_allclose(result[x], peer.coef_[0], atol=1e-5)


def test_slight_ridge_on_wide_data_interpolates():
    A, b = lasso_data(40, 3000)
    x, c = tw.Variable(3000), tw.Variable()
    residual = 1e4 * A @ x + c - b
    squares = tw.Problem(tw.sum_squares(residual) / 2 + x @ x).solve()
    huber = tw.Problem(tw.sum(tw.huber(residual, 0.1)) + x @ x).solve(method="working-set")
    assert_solves(huber, squares.objective)


def test_logistic_loss_with_a_smoothness_penalty():
    A, b = lasso_data(80, 20)
    x = tw.Variable(20)
    y, D = np.sign(b), np.diff(np.eye(20), axis=0)
    result = tw.Problem(tw.sum(tw.softplus(-y * (A @ x))) + tw.sum_squares(tw.diff(x))).solve()
    gradient = -A.T @ (y / (1 + np.exp(y * (A @ result[x])))) + 2 * D.T @ D @ result[x]
    assert result.method == "working-set"
    assert abs(gradient).max() < 1e-8


def test_perfect_fits_and_constant_responses_are_optimal():
    A, _ = lasso_data(30, 12)
    x, c = tw.Variable(12), tw.Variable()
    exact = tw.Problem(tw.sum_squares(A @ x - A @ np.arange(12.0)), subject_to=x >= 0).solve()
    assert exact.status == "optimal"
    assert_allclose(exact[x], np.arange(12.0), atol=1e-9)
    flat = tw.Problem(tw.sum_squares(A @ x + c - 0.1) + tw.norm1(x)).solve()
    assert (flat.status, flat[c], flat[x].any()) == ("optimal", pytest.approx(0.1), False)


class TestSeparation:
    A, b = lasso_data(200, 12)
    y = np.sign(b)

    def logistic(self, A, y, penalty=lambda x: 0, **bounds):
        x, c = tw.Variable(A.shape[1], **bounds), tw.Variable()
        return tw.Problem(tw.sum(tw.softplus(-y * (A @ x + c))) + penalty(x)).solve(), x, c

    @pytest.mark.parametrize("storage", ["C", "CSR"])
    def test_complete(self, storage):
        y = np.sign(self.A[:, 0] + self.A[:, 1] - 0.3)
        result, x, c = self.logistic(STORAGE[storage](self.A), y)
        assert (result.status, result.objective) == ("unattained", 0)
        assert (y * (self.A @ result.direction(x) + result.direction(c)) > 0).all()
        with pytest.raises(tw.NoValueError, match="separable"):
            result[x]

    @pytest.mark.parametrize("shift", [0.0, 1e6])
    def test_by_a_hidden_combination_of_columns(self, shift):
        flag = np.zeros(200)
        flag[np.flatnonzero(self.y > 0)[:3]] = 1
        plain = np.round(64 * self.A) / 64  # So that the shift rounds nothing.
        A = np.column_stack([plain, plain[:, 0] + flag, plain[:, 1]]) + shift
        result, x, c = self.logistic(A, self.y)
        rest = self.logistic(plain[flag == 0], self.y[flag == 0])[0]
        assert ((A @ result.direction(x) + result.direction(c))[flag == 1] > 0).all()
        assert (result.status, rest.status) == ("unattained", "optimal")
        assert result.objective == pytest.approx(rest.objective, rel=1e-7)

    def test_one_class_with_a_penalty_and_an_intercept(self):
        assert self.logistic(self.A, np.ones(200), tw.norm1)[0].status == "unattained"

    def test_a_penalty_or_a_bound_restores_the_minimum(self):
        A, y = self.A[:, :1], np.sign(self.A[:, 0])
        assert self.logistic(A, y, lambda x: 1e-8 * tw.sum_squares(x))[0].status == "optimal"
        assert self.logistic(A, y, upper=50)[0].status == "optimal"
        assert self.logistic(A, y, lower=0)[0].status == "unattained"

    def test_nearly_separable_data_is_not(self):
        a = np.r_[np.linspace(-100, -1, 50), 1e-3, -1e-3, np.linspace(1, 100, 50)]
        assert self.logistic(a[:, None], np.repeat([-1.0, 1.0], 51))[0].status == "optimal"

    def test_a_distant_box_restores_the_minimum(self):
        result = self.logistic(self.A, np.sign(self.A[:, 0]), lambda x: 0, lower=-1e3, upper=1e3)[0]
        assert result.status == "optimal"

    @pytest.mark.parametrize("units", [1.0, 1e12])
    def test_under_constraints(self, units):
        x, c = tw.Variable(12), tw.Variable()
        y = np.sign(self.A[:, 0] - self.A[:, 1])
        loss = units * tw.sum(tw.softplus(-y * (self.A @ x)))
        for constraint in x[0] >= x[1], tw.sum(x) == 0:
            assert tw.Problem(loss, subject_to=constraint).solve().status == "unattained"
        assert tw.Problem(loss, subject_to=x[0] == x[1]).solve().status == "optimal"
        one_class = units * tw.sum(tw.softplus(-(self.A @ x + c)))
        in_ball = tw.Problem(one_class, subject_to=tw.norm1(x) <= 1).solve()
        assert (in_ball.status, in_ball.objective) == ("unattained", 0)
        on_simplex = [x >= 0, tw.sum(x) == 1]
        result = tw.Problem(one_class + units * tw.norm1(x), subject_to=on_simplex).solve()
        assert (result.status, result.objective) == ("unattained", pytest.approx(units))

    @needs_data
    def test_among_many_dependent_indicators(self):
        table = pd.read_csv(DATA / "tables" / "ames.csv")
        price = table.pop("Sale_Price")
        y = np.where(price > price.median(), 1.0, -1.0)
        result = self.logistic(pd.get_dummies(table).to_numpy(float), y)[0]
        assert (result.status, result.objective) == ("unattained", pytest.approx(256.103, abs=1e-3))

    def test_poisson_group_without_counts(self):
        x, c = tw.Variable(), tw.Variable()
        e = np.array([0, 0, 1, 1]) * x + c
        result = tw.Problem(tw.sum(tw.exp(e)) - np.array([1, 3, 0, 0]) @ e).solve()
        assert (result.status, result.objective) == ("unattained", pytest.approx(4 - 4 * np.log(2)))


def test_ctrl_c_stops_a_solve_and_restores_thread_settings():
    A, b = lasso_data(1000, 3000, 0.9)
    mu = tw.Parameter(1.0)
    problem = lasso(A, b, mu)[0]
    before = threadpool_info()
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        problem.path(mu, np.geomspace(100, 1e-3, 20_000))
    timer.join()
    assert threadpool_info() == before


def test_progress_bar_shows_only_when_asked(capsys):
    problem = lasso(*lasso_data(30, 20), 1.0)[0]
    problem.solve()
    assert not capsys.readouterr().err
    problem.solve(progress=True)
    assert "talweg" in capsys.readouterr().err


@needs_data
def test_golub_genes():
    table = np.load(DATA / "tables" / "golub_leukemia.npz")
    y = np.where(table["y"] == table["y"][0], 1.0, -1.0)
    x, c, mu = tw.Variable(7129), tw.Variable(), tw.Parameter(1.0)
    e = table["X"] @ x + c
    for loss in tw.sum_squares(e - y), tw.sum(tw.softplus(-y * e)):
        path = tw.Problem(loss + mu * tw.norm1(x)).path(mu)
        assert {(result.status, result.method) for result in path} == {("optimal", "working-set")}


@needs_data
def test_newsgroups():
    file = DATA / "tables" / "news20_counts.npz"
    counts, y = sp.load_npz(file), np.where(np.load(file)["y"] < 10, 1.0, -1.0)
    x, c = tw.Variable(counts.shape[1]), tw.Variable()
    result = tw.Problem(tw.sum(tw.softplus(-y * (counts @ x + c))) + 20 * tw.norm1(x)).solve()
    assert (result.status, result.method) == ("optimal", "working-set")
    slopes = y / (1 + np.exp(y * (counts @ result[x] + result[c])))
    assert abs(counts.T @ slopes).max() == pytest.approx(20, rel=1e-5)
