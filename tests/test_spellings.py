"""However a model is written, it takes the same route to the same answer."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from formulas import line_of
from numpy.testing import assert_allclose
from scipy import optimize, special

import talweg as tw

N, P, MU = 30, 10, 1.5
rng = np.random.default_rng(0)
A = rng.normal(size=(N, P))
signal = A[:, 0] - 0.7 * A[:, 1] + 0.5
b = signal + rng.normal(size=N)
labels = (b > 0).astype(int)
y = 2.0 * labels - 1
counts = rng.poisson(np.exp(signal / 2))
w = rng.uniform(0.5, 2, N)
with_ones = np.column_stack([np.ones(N), A])


# Each takes the coefficients and the intercept, which may be the number 0.
# fmt: off
SQUARES = [
    lambda x, c: 0.5 * tw.sum_squares(A @ x + c - b),
    lambda x, c: np.sum((b - A @ x - c) ** 2) / 2,
    lambda x, c: 0.5 * (r := A @ x + c - b) @ r,
    lambda x, c: np.linalg.norm(A @ x + c - b) ** 2 / 2,
    lambda x, c: (A @ x + c - b).T @ (c - b + A @ x) / 2,
    lambda x, c: ((A @ x + c - b) * (b - c - A @ x)).sum() / -2,
    lambda x, c: sum((A[i] @ x + c - b[i]) ** 2 for i in range(N)) / 2,
    lambda x, c: tw.sum([0.5 * r * r for r in A @ x + c - b]),
    lambda x, c: N / 2 * np.mean(np.square(x @ A.T + c - b)),
    lambda x, c: tw.sum_squares(A @ x[:, None] + c - b[:, None]) / 2,
    lambda x, c: tw.sum_squares(sp.csr_array(A) @ x + c - b) / 2,
    lambda x, c: tw.sum_squares(sum(A[:, j] * x[j] for j in range(P)) + c - b) / 2,
    lambda x, c: tw.sum_squares((A * x).sum(axis=1) + c - b) / 2,
    lambda x, c: tw.sum_squares(A[:, :3] @ x[:3] + A[:, 3:] @ x[3:] + c - b) / 2,
    lambda x, c: tw.sum_squares(with_ones @ np.hstack([c, x]) - b) / 2,
    lambda x, c: sum(tw.sum_squares(A[s] @ x + c - b[s]) for s in np.split(np.arange(N), 3)) / 2,
    lambda x, c: np.sum(abs(np.dot(A, x) + c * np.ones(N) - b) ** 2) / 2,
    lambda x, c: tw.quad_form(A @ x + c - b, np.eye(N) / 2),
    lambda x, c: (e := A @ x + c) @ e / 2 - b @ e + b @ b / 2,
]
LOGISTIC = [
    lambda x, c: np.sum(np.log(1 + np.exp(-y * (A @ x + c)))),
    lambda x, c: tw.sum(tw.softplus(-y * (x @ A.T + c))),
    lambda x, c: N * np.log1p(np.exp(-((A @ x + c) * y))).mean(),
    lambda x, c: np.logaddexp(0, -y * (A @ x + c)).sum(),
    lambda x, c: np.logaddexp(-(y[:, None] * A) @ x - y * c, np.zeros(N)).sum(),
    lambda x, c: -np.log(tw.sigmoid(y * (A @ x + c))).sum(),
    lambda x, c: -special.log_expit(y * (A @ x + c)).sum(),
    lambda x, c: -np.sum(np.log(1 / (1 + np.exp(-y * (A @ x + c))))),
    lambda x, c: sum(np.log(np.exp(-y[i] * (A[i] @ x + c)) + 1) for i in range(N)),
    lambda x, c: tw.softplus(-y[:, None] * (A @ x[:, None] + c)).sum(),
    lambda x, c: tw.softplus(-np.diag(y) @ (sp.csc_array(A) @ x + c)).sum(),
    lambda x, c: tw.sum(tw.softplus(A @ x + c) - labels * (A @ x + c)),
    lambda x, c: np.log(1 + np.exp(e := A @ x + c)).sum() - labels @ e,
    lambda x, c: np.log(1 + np.exp(A @ x + c)).sum() - (A.T @ labels) @ x - labels.sum() * c,
    lambda x, c: -sum(labels * np.log(q := tw.sigmoid(A @ x + c)) + (1 - labels) * np.log(1 - q)),
    lambda x, c: -labels @ np.log(q := 1 / (1 + np.exp(-A @ x - c))) - (1 - labels) @ np.log1p(-q),
    lambda x, c: -np.sum(tw.xlogy(labels, q := np.exp(A @ x + c) / (1 + np.exp(A @ x + c)))
                         + tw.xlogy(1 - labels, 1 - q)),
    lambda x, c: labels @ tw.softplus(-(A @ x + c)) + (1 - labels) @ tw.softplus(A @ x + c),
    lambda x, c: -np.where(labels, np.log(q := tw.sigmoid(A @ x + c)), np.log(1 - q)).sum(),
    lambda x, c: -np.log(np.where(labels, q := tw.sigmoid(A @ x + c), 1 - q)).sum(),
    lambda x, c: -np.log((q := tw.sigmoid(A @ x + c))[y > 0]).sum() - np.log(1 - q[y < 0]).sum(),
    lambda x, c: tw.log_sum_exp(np.stack([np.zeros(N), -y * (A @ x + c)]), axis=0).sum(),
    lambda x, c: np.log(np.exp(e := A @ x + c) + np.exp(0 * e)).sum() - labels @ e,
]
WEIGHTED = [
    lambda x, c: w @ (A @ x + c - b) ** 2,
    lambda x, c: tw.sum_squares(np.sqrt(w) * (A @ x + c - b)),
    lambda x, c: (r := A @ x + c - b) @ (w * r),
    lambda x, c: (A @ x + c - b) @ np.diag(w) @ (A @ x + c - b),
    lambda x, c: tw.quad_form(A @ x + c - b, sp.diags_array(w)),
    lambda x, c: w.sum() * np.average((A @ x + c - b) ** 2, weights=w),
    lambda x, c: np.sum(((A @ x + c - b) / w**-0.5) ** 2),
]
POISSON = [
    lambda x, c: tw.sum(tw.exp(e := A @ x + c)) - counts @ e,
    lambda x, c: np.sum(np.exp(A @ x + c) - counts * (A @ x + c)),
    lambda x, c: np.sum((rate := np.exp(A @ x + c)) - counts * np.log(rate)),
    lambda x, c: np.sum((rate := np.exp(A @ x + c)) - special.xlogy(counts, rate)),
    lambda x, c: sum(np.exp(a @ x + c) - k * (a @ x + c) for a, k in zip(A, counts, strict=True)),
    lambda x, c: np.sum(np.exp(c) * np.exp(A @ x)) - counts @ (A @ x + c),
    lambda x, c: np.sum(np.e ** (A @ x + c)) - counts @ A @ x - counts.sum() * c,
]
HUBER = [
    lambda x, c: tw.sum(tw.huber(A @ x + c - b, 0.8)),
    lambda x, c: special.huber(0.8, b - A @ x - c).sum(),
    lambda x, c: 0.64 * N * tw.huber((A @ x + c - b) / 0.8).mean(),
    lambda x, c: sum(tw.huber(r, tw.Parameter(0.8)) for r in A @ x + c - b),
    lambda x, c: tw.huber(abs(A @ x + c - b), 0.8).sum(),
]
SQUARED_HINGE = [
    lambda x, c: tw.sum_squares(tw.pos(1 - y * (A @ x + c))),
    lambda x, c: np.sum(np.maximum(0, 1 - y * (A @ x + c)) ** 2),
    lambda x, c: np.linalg.norm(np.minimum(y * (A @ x + c) - 1, 0)) ** 2,
    lambda x, c: (h := np.clip(1 - y * (A @ x + c), 0, None)) @ h,
    lambda x, c: np.sum((1 - np.minimum(y * (A @ x + c), 1)) ** 2),
]
L1 = [
    lambda x: MU * tw.norm1(x),
    lambda x: np.sum(np.abs(x)) * MU,
    lambda x: np.linalg.norm(MU * x, 1),
    lambda x: sum(MU * abs(entry) for entry in x),
    lambda x: np.full(P, MU) @ abs(x),
    lambda x: tw.Parameter(MU) * (tw.norm1(x[:4]) + tw.norm1(x[4:])),
    lambda x: MU * np.maximum(x, -x).sum(),
    lambda x: MU * np.sqrt(x**2).sum(),
    lambda x: tw.norm1(np.diag(np.full(P, MU)) @ x),
    lambda x: MU * tw.norm1(sp.eye_array(P) @ x),
    lambda x: MU * tw.group_norm(x, np.arange(P)),
]
L2 = [
    lambda x: MU * tw.sum_squares(x),
    lambda x: MU * x @ x,
    lambda x: MU * np.linalg.norm(x) ** 2,
    lambda x: sum(MU * entry**2 for entry in x),
    lambda x: x @ (MU * np.eye(P)) @ x,
    lambda x: tw.sum_squares(MU**0.5 * np.eye(P) @ x),
]
# fmt: on

#: Each loss's value and derivative at the predictions e, and its spellings.
LOSSES = {
    "squares": (lambda e: ((e - b) ** 2 / 2, e - b), SQUARES),
    "logistic": (lambda e: (np.logaddexp(0, -y * e), special.expit(e) - labels), LOGISTIC),
    "weighted": (lambda e: (w * (e - b) ** 2, 2 * w * (e - b)), WEIGHTED),
    "poisson": (lambda e: (np.exp(e) - counts * e, np.exp(e) - counts), POISSON),
    "huber": (lambda e: (special.huber(0.8, e - b), np.clip(e - b, -0.8, 0.8)), HUBER),
    "hinge": (lambda e: ((h := np.maximum(1 - y * e, 0)) ** 2, -2 * y * h), SQUARED_HINGE),
}
SPELLINGS = [
    pytest.param(name, spelling, id=f"{name}-{line_of(spelling)}")
    for name, (_, spellings) in LOSSES.items()
    for spelling in spellings
]


@cache
def truth(name, intercept, l1=MU, l2=0.0):
    """The objective, coefficients and intercept, from a smooth split of x into its signs."""
    design = np.column_stack([A, -A, np.full(N, float(intercept))])
    penalised = np.arange(2 * P + 1) < 2 * P

    def objective(z):
        values, slopes = LOSSES[name][0](design @ z)
        penalty = penalised @ (l1 * z + l2 * z**2)
        return values.sum() + penalty, slopes @ design + penalised * (l1 + 2 * l2 * z)

    bounds = [(0, None)] * (2 * P) + [(None, None)]
    fit = optimize.minimize(objective, np.zeros(2 * P + 1), jac=True, bounds=bounds, tol=1e-14)
    return fit.fun, fit.x[:P] - fit.x[P:-1], fit.x[-1]


def assert_solves(problem, x, c, expected, method="working-set", sense=1):
    result = problem.solve()
    assert (result.status, result.method) == ("optimal", method)
    assert sense * result.objective == pytest.approx(expected[0], rel=1e-6)
    assert_allclose(result[x].ravel(), expected[1], atol=1e-5)
    assert result[c + 0 * x.sum()] == pytest.approx(expected[2], abs=1e-5)


@pytest.fixture(params=[False, True], ids=["plain", "intercept"])
def intercept(request):
    return request.param


@pytest.mark.parametrize(("name", "loss"), SPELLINGS)
def test_spellings_of_the_loss(name, loss, intercept):
    x, c = tw.Variable(P), tw.Variable() if intercept else 0
    assert_solves(tw.Problem(loss(x, c) + MU * tw.norm1(x)), x, c, truth(name, intercept))


@pytest.mark.parametrize("name", ["squares", "logistic"])
@pytest.mark.parametrize("penalty", L1, ids=line_of)
def test_spellings_of_the_l1_penalty(name, penalty, intercept):
    x, c = tw.Variable(P), tw.Variable() if intercept else 0
    assert_solves(tw.Problem(penalty(x) + LOSSES[name][1][0](x, c)), x, c, truth(name, intercept))


@pytest.mark.parametrize("name", ["squares", "weighted", "logistic"])
@pytest.mark.parametrize("penalty", L2, ids=line_of)
def test_spellings_of_the_ridge_penalty(name, penalty, intercept):
    x, c = tw.Variable(P), tw.Variable() if intercept else 0
    method = "working-set" if name == "logistic" else "least-squares"
    problem = tw.Problem(LOSSES[name][1][0](x, c) + penalty(x))
    assert_solves(problem, x, c, truth(name, intercept, 0.0, MU), method)


@pytest.mark.parametrize(("name", "loss"), SPELLINGS)
def test_a_maximised_likelihood_of_slices_of_one_variable(name, loss):
    theta = tw.Variable(P + 1)
    c, x = theta[0], theta[1:]
    problem = tw.Problem(maximize=-loss(x, c) - MU * tw.norm1(x))
    assert_solves(problem, x, c, truth(name, True), sense=-1)


@pytest.mark.parametrize("shape", [(P + 1,), (P + 1, 1)])
@pytest.mark.parametrize("name", ["squares", "logistic"])
def test_a_ones_column_with_zero_weight_is_an_intercept(name, shape):
    theta = tw.Variable(shape)
    e, weights = with_ones @ theta, np.r_[0, np.full(P, MU)].reshape(shape)
    if name == "squares":
        loss = (e - b.reshape(e.shape)).T @ (e - b.reshape(e.shape)) / 2
    else:
        loss = np.log(1 + np.exp(-y.reshape(e.shape) * e)).sum()
    problem = tw.Problem(loss + tw.norm1(weights * theta))
    assert "an intercept" in problem.explain().model
    assert_solves(problem, theta[1:], theta.ravel()[0], truth(name, True))


def test_lasso_from_a_gram_matrix():
    x = tw.Variable(P)
    for quadratic in x @ (A.T @ A) @ x, x.T @ A.T @ A @ x:
        problem = tw.Problem(quadratic / 2 - b @ A @ x + b @ b / 2 + MU * tw.norm1(x))
        assert_solves(problem, x, 0, truth("squares", False))
