"""Multi-task and multinomial fits against scikit-learn and CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import STORAGE
from sklearn.linear_model import LogisticRegression, MultiTaskLasso

import talweg as tw

K = 4


def classes(n, p, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((n, p)).astype(np.float32).astype(float) + 1
    A[:, -1], A[:, -2] = A[:, 0], 1.0
    scores = A[:, :5] @ rng.standard_normal((5, K)) / 2 + rng.gumbel(size=(n, K))
    return A, scores.argmax(axis=1), scores


def solved(objective, method=None):
    result = tw.Problem(objective).solve(method=method)
    assert (result.status, result.method) == ("optimal", "working-set")
    return result


def multinomial(E, y, weights=1.0):
    return tw.sum(weights * (tw.log_sum_exp(E, axis=1) - E[np.arange(len(y)), y]))


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("shape", [(40, 60), (400, 12)])
def test_multi_task_lasso(shape, storage):
    A, _, Y = classes(*shape)
    W, c = tw.Variable((shape[1], K)), tw.Variable(K)
    objective = tw.sum_squares(STORAGE[storage](A) @ W + c - Y) / 2 + 8 * tw.sum(
        tw.norm2(W, axis=1)
    )
    result = solved(objective)
    peer = MultiTaskLasso(8 / len(A), tol=1e-12, max_iter=10**5).fit(A, Y)
    assert_allclose(A @ result[W] + result[c], peer.predict(A), atol=1e-6)
    assert not result[W][-2].any()


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("shape", [(60, 300), (400, 12)])
def test_ridge_multinomial(shape, storage):
    A, y, _ = classes(*shape)
    W, c = tw.Variable((shape[1], K)), tw.Variable(K)
    result = solved(multinomial(STORAGE[storage](A) @ W + c, y) + tw.sum_squares(W) / 2)
    peer = LogisticRegression(solver="newton-cg", tol=1e-12).fit(A, y)
    assert_allclose(result[W], peer.coef_.T, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("group", [0.0, 2.0])
@pytest.mark.parametrize("l1", [0.0, 1.0])
def test_sparse_multinomial_with_weights(l1, group, seed):
    A, y, _ = classes(*((150, 8) if seed % 2 or not (l1 or group) else (50, 30)), seed)
    weights = np.random.default_rng(seed).integers(0, 3, len(y))
    V, d = cp.Variable((A.shape[1], K)), cp.Variable((1, K))
    E = A @ V + np.ones((len(y), 1)) @ d
    loss = weights @ (cp.log_sum_exp(E, axis=1) - cp.sum(cp.multiply(np.eye(K)[y], E), axis=1))
    penalty = l1 * cp.sum(cp.abs(V)) + group * cp.sum(cp.norm(V, axis=1))
    optimum = cp.Problem(cp.Minimize(loss + penalty)).solve("CLARABEL")
    for storage, units in ("C", 1.0), ("CSC", 1e12), ("CSR", 1e-12):
        W, c = tw.Variable(V.shape), tw.Variable(K)
        penalty = units * (l1 * tw.norm1(W) + group * tw.sum(tw.norm2(W, axis=1)))
        result = solved(multinomial(STORAGE[storage](A * units) @ W + c, y, weights) + penalty)
        assert result.objective == pytest.approx(optimum, rel=1e-6)
        assert result.certificate.bound <= optimum * (1 + 1e-7)


def test_spellings_of_the_multinomial_loss():
    A, y, _ = classes(80, 10)
    W, Y = tw.Variable((10, K)), np.eye(K)[y]
    E = A @ W
    losses = [
        multinomial(E, y),
        tw.sum(tw.log_sum_exp(E, axis=1)) - tw.sum(Y * E),
        np.sum(np.log(np.sum(np.exp(E), axis=1)) - (Y * E).sum(axis=1)),
        -tw.sum(Y * (E - tw.log_sum_exp(E, axis=1, keepdims=True))),
        80 * tw.mean(tw.log_sum_exp(A @ W, axis=1) - tw.sum(Y * (A @ W), axis=1)),
    ]
    objectives = [solved(loss + tw.norm1(W)).objective for loss in losses]
    assert_allclose(objectives, objectives[0], rtol=1e-9)


def test_columns_far_from_the_origin():
    A, y, Y = classes(80, 30)
    W, c = tw.Variable((30, K)), tw.Variable(K)
    for loss in lambda E: multinomial(E, y), lambda E: tw.sum_squares(E - Y):
        for penalty in tw.norm1(W), tw.sum(tw.norm2(W, axis=1)), tw.sum_squares(W):
            near, far = (loss(B @ W + c) + penalty for B in (A, A + 1e6))
            expected = solved(near, "working-set").objective
            result = solved(far, "working-set")
            assert (result.objective, result[far]) == pytest.approx((expected, expected), rel=1e-7)


def test_multinomial_path():
    A, y, _ = classes(60, 40)
    W, c, mu = tw.Variable((40, K)), tw.Variable(K), tw.Parameter(1.0)
    problem = tw.Problem(multinomial(A @ W + c, y) + mu * tw.sum(tw.norm2(W, axis=1)))
    path = problem.path(mu, count=12, ratio=0.05)
    assert {(result.status, result.method) for result in path} == {("optimal", "working-set")}
    assert [path[W][i].any() for i in (0, 1)] == [False, True]
    assert path[-1].objective == pytest.approx(
        problem.solve(parameters={mu: path.values[-1]}).objective
    )


def test_one_separable_class_is_unattained():
    A, y, _ = classes(200, 8)
    A[:, 3] += 20 * (y == 0)
    W, c, V, d = tw.Variable((8, K)), tw.Variable(K), tw.Variable((8, K - 1)), tw.Variable(K - 1)
    result = tw.Problem(multinomial(A @ W + c, y)).solve()
    rest = solved(multinomial(A[y > 0] @ V + d, y[y > 0] - 1))
    assert (result.status, result.objective) == ("unattained", pytest.approx(rest.objective))


def test_a_separating_direction_does_not_shift_every_class():
    rng = np.random.default_rng(0)
    A, labels = rng.standard_normal((200, 3)), np.eye(3)[rng.integers(3, size=200)]
    A[:, 0] = (np.arange(200) < 20) * labels[:, 1]
    W, c = tw.Variable((3, 3)), tw.Variable(3)
    scores = A @ W + c
    loss = tw.sum(tw.log_sum_exp(scores, axis=1)) - tw.sum(labels * scores)
    result = tw.Problem(minimize=loss).solve(start={W: np.full((3, 3), 5.0)})
    assert result.status == "unattained"
    assert abs(result.direction(W).sum(axis=1)).max() < 1e-5
    assert result.direction(W)[0, 1] == pytest.approx(1.0)
