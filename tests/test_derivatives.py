"""Derivatives against closed forms, and against differences of the expression's own values."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.sparse.linalg import aslinearoperator

import talweg as tw
from talweg.derivatives import assembly, tape


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


def stepped(x, steps=40):
    state, states = x[0], []
    for k in range(steps):
        state = state + 0.1 * (np.sin(state) * x[1] - x[k % len(x)] * state)
        states.append(state)
    return tw.stack(states)


def mixed(x, steps=12):
    state = x
    for _ in range(steps):
        state = state + 0.1 * np.tanh(np.roll(state, 1) * state)
    return state


def formulas(n):
    rng = np.random.default_rng(n)
    A, t, mask = rng.standard_normal((30, n)) / n, rng.random(30), np.arange(n) % 3 == 0
    S = sp.random_array((30, n), density=0.2, rng=rng, format="csr")
    Q, group = rng.standard_normal((n, n)), rng.integers(0, n, 30)
    square = lambda x: x[:4].reshape(2, 2)  # noqa: E731
    symmetric = lambda x: square(x) + square(x).T + np.diag([3.0, 5.0])  # noqa: E731
    return {
        "affine": lambda x: A @ x + 1,
        "constant": lambda x: x**0,
        "curve": lambda x: x[0] * np.exp(-x[1] * t) + x[2] / (1 + ((t - x[3]) / x[4]) ** 2) + x[5],
        "rational": lambda x: (x[0] + x[1] * t + x[2] * t**2) / (1 + x[3] * t + x[4] * t**2) - t,
        "dose of zero": lambda x: x[0] / (1 + (np.append(0, t) / x[1]) ** x[2]),
        "root of zero": lambda x: np.sqrt(x[0] * x[1] * np.append(0, t)),
        "powers": lambda x: x**3 + x**4 + x**5 + x**-2 + x**1.5 + x ** x[0] + 2**x,
        "waves": lambda x: np.sin(x) * np.cos(x[::-1]) + np.tan(x / 2) + np.arctan(x * x[0]),
        "special": lambda x: tw.erf(x) * tw.gammaln(x) + np.tanh(x) * tw.sigmoid(x) + np.log1p(x),
        "entropies": lambda x: tw.xlogy(x, x) + tw.xlogy(x, x[::-1]) + x * np.log(x / x[0]),
        "broadcast": lambda x: np.sin(tw.xlogy(x[0] * t + x[1], x[2]) + np.logaddexp(x[3], t)),
        "losses": lambda x: tw.softplus(x * x[0]) + tw.huber(x * x, 0.9) + tw.pos(x - 1) ** 2,
        "kinks": lambda x: abs(x - 1) * tw.pinball(1 - x, 0.3) + np.maximum(x**2, x[::-1]),
        "chain": lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
        "loop": lambda x: sum(np.exp(x[i] * x[i + 1]) for i in range(n - 1)),
        "design": lambda x: np.sum(np.exp(A @ x) / x[0] + np.sin(A[:, 1:] @ x[1:] * (A @ x))),
        "design rows": lambda x: np.tanh(A @ x + x[0]) * x[group],
        "sparse design": lambda x: np.sin(S @ x) * (S @ x),
        "operator": lambda x: np.sin(tw.matmul(aslinearoperator(A), np.exp(x))),
        "differences": lambda x: np.diff(np.exp(x), 2) ** 3 + np.cumsum(x)[2:] ** 2,
        "length": lambda x: np.sum(x[1:] * np.sqrt(1 + np.diff(x) ** 2)),
        "normalised": lambda x: np.exp(x * x) / np.sum(np.exp(x * x)),
        "convolved": lambda x: np.convolve(np.sin(x), [1.0, 2.0, 0.5]) ** 2,
        "network": lambda x: np.tanh(A[:, :2] @ square(x)) @ x[4:6],
        "norms": lambda x: tw.stack([tw.norm2(x), tw.norm(x, 3), tw.norm2(x[:2]), tw.norm_inf(x)]),
        "rows": lambda x: tw.norm2(x.reshape(2, -1), axis=1) * tw.max(x.reshape(2, -1), axis=1),
        "groups": lambda x: tw.group_norm(x, mask) * x[0],
        "log-sum-exp": lambda x: tw.log_sum_exp(x * x) * tw.log_sum_exp(x.reshape(2, -1), axis=1),
        "mixture": lambda x: np.sum(
            np.log(x[0] * np.exp(A @ x) + np.exp(-x[1] * t) + np.exp(x[2]))
        ),
        "stacked": lambda x: tw.log_sum_exp(tw.stack([A @ x, -((A @ x) ** 2), t * x[0]]), axis=0),
        "where": lambda x: np.where(mask, np.log(np.where(mask, 1, -1) * x), x**2) ** 2,
        "summed where": lambda x: np.sum(np.where(mask, np.sqrt(np.where(mask, 1, -1) * x), x**2)),
        "quadratic": lambda x: x @ Q @ x + np.sin(x @ Q @ x / n),
        "outer": lambda x: np.outer(x, x) - Q,
        "eigenvalues": lambda x: tw.log_det(symmetric(x)) * tw.lambda_max(symmetric(x)),
        "singular": lambda x: tw.nuclear_norm(x[:6].reshape(2, 3)) * tw.norm(square(x), 2),
        "many terms": lambda x: np.sin(sum(x[i] * np.cos(t * x[i - 1]) ** i for i in range(n))),
        "recurrence": lambda x: tw.sum_squares(stepped(x) - 1),
        "vector recurrence": mixed,
    }


def differences(function, point, step=1e-5):
    columns = [function(point + step * e) - function(point - step * e) for e in np.eye(len(point))]
    return np.array(columns).reshape(len(point), -1).T / (2 * step)


def check(name, n):
    rng, x = np.random.default_rng(0), tw.Variable(n)
    expression = formulas(n)[name](x)
    d, point, v = tw.Derivatives(expression, x), 0.5 + rng.random(n), rng.standard_normal(n)
    w = rng.standard_normal(expression.size)

    def value(at):
        with np.errstate(all="ignore"):
            return expression.evaluate({x.key: at})

    def close(actual, expected, share):
        assert_allclose(actual, expected, share, share * (1e-3 + abs(expected).max()), False)

    close(d.value(point), value(point), 1e-12)
    jacobian, hessian = dense(d.jacobian(point)), dense(d.hessian(point, w))
    close(jacobian, differences(value, point), 1e-6)
    close(hessian, differences(lambda at: d.gradient(at, w), point), 1e-6)
    close(d.gradient(point, w), w @ jacobian, 1e-11)
    close(d.jacobian_product(point, v), jacobian @ v, 1e-11)
    close(d.hessian_product(point, v, w), hessian @ v, 1e-11)
    points = 0.5 + rng.random((3, n))
    with np.errstate(all="ignore"):
        close(d._rows.values(points), np.array([np.ravel(value(at)) for at in points]), 1e-12)
        assert (d._rows.at(point).magnitudes() >= 0.999 * abs(np.ravel(value(point)))).all()
        assert not d._rows.at(point).kink()


@pytest.mark.parametrize("n", [6, 20, 50])
@pytest.mark.parametrize("name", formulas(6))
def test_agrees_with_differences(name, n):
    check(name, n)


@pytest.mark.parametrize("name", formulas(6))
def test_in_blocks_and_without_listing_products(name, monkeypatch):
    monkeypatch.setattr(tape, "BLOCK", 7)
    monkeypatch.setattr(assembly, "MOST_LISTED", 10)
    check(name, 20)


def test_rosenbrock_is_exact_and_sparse():
    x, point = tw.Variable(500), np.linspace(-1, 2, 500)
    d = tw.Derivatives(formulas(6)["chain"](x))
    assert_allclose(d.gradient(point), optimize.rosen_der(point), 1e-12, 1e-11)
    hessian, at_zero = d.hessian(point), d.hessian(0 * point)
    assert_allclose(hessian.toarray(), optimize.rosen_hess(point), 1e-12, 1e-11)
    assert hessian.nnz == at_zero.nnz == 3 * 500 - 2


def test_points_parameters_and_the_order_of_variables():
    a, b, k = tw.Variable(name="a"), tw.Variable(2, name="b"), tw.Parameter(1.0)
    d = tw.Derivatives(k * a * b[1] ** 2, [b, a], parameters={k: 2.0})
    assert d.gradient({a: 3, b: [0, 5]}).tolist() == d.gradient([0, 5, 3]).tolist() == [0, 60, 50]
    solved = tw.Problem((a - 3) ** 2 + tw.sum_squares(b - 5)).solve()
    assert_allclose(d.value(solved), 150)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda a, b: tw.Derivatives(a * b, a), "also depends on b"),
        (lambda a, b: tw.Derivatives(a, [a, a]), "distinct"),
        (lambda a, b: tw.Derivatives(a * b).gradient([1, 2, 3]), "Give `weights`"),
        (lambda a, b: tw.Derivatives(a * b).jacobian([1, 2]), "2 entries, but needs 3"),
        (lambda a, b: tw.Derivatives(a * b).jacobian({a: 1}), "no value for `b`"),
    ],
)
def test_misuse_is_named(ask, message):
    with pytest.raises(tw.ModelError, match=message):
        ask(tw.Variable(name="a"), tw.Variable(2, name="b"))


def test_a_hessian_too_large_to_write_out_still_multiplies():
    x, ones = tw.Variable(200_000), np.ones(200_000)
    d = tw.Derivatives(tw.sum_squares(x) ** 2)
    assert_allclose(d.hessian_product(ones, ones), 12 * len(ones))
    with pytest.raises(tw.ModelError, match="hessian_product"):
        d.hessian(ones)


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        (lambda x: tw.norm1(x[:2] - x[2:4]), "abs"),
        (lambda x: tw.max(x), "max"),
        (lambda x: tw.norm2(x - 1), "norm"),
        (lambda x: np.sum(((x - 1) ** 2) ** 0.25), "power"),
        (lambda x: tw.norm1(np.arange(12) * x), ""),
    ],
)
def test_kinks_are_noticed(formula, name):
    x = tw.Variable(12)
    with np.errstate(all="ignore"):
        assert tw.Derivatives(formula(x))._rows.at(np.ones(12)).kink() == name
