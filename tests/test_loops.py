"""Models written in long loops mean what their spellings on arrays mean, at any depth."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import talweg as tw
from talweg.expressions.expression import in_order
from talweg.reformulate import rolling

COUNT = 450
rng = np.random.default_rng(0)
A, t = rng.standard_normal((COUNT, 3)), rng.uniform(0, 2, COUNT)
y = 2 * np.exp(-0.7 * t) + 0.1 * rng.standard_normal(COUNT)
signs, counts = rng.choice([-1.0, 1.0], COUNT), rng.poisson(2, COUNT).astype(float)
x, z, weight = tw.Variable(3, start=1), tw.Variable(COUNT), tw.Parameter(0.5)


def poisson(i):
    rate = A[i] @ x + 0.1
    return np.exp(rate) - counts[i] * rate


def product(i):
    residual = x[0] * t[i] + x[1] + x[2] * signs[i] - y[i]
    return residual * residual


#: Given an index or a slice of all the rows.
TERMS = {
    "squares": lambda i: t[i] * (A[i] @ x - y[i]) ** 2,
    "product": product,
    "deviations": lambda i: abs(A[i] @ x - y[i]),
    "huber": lambda i: tw.huber(A[i] @ x - y[i], weight),
    "hinge": lambda i: np.maximum(0, 1 - signs[i] * (A[i] @ x)),
    "logistic": lambda i: np.log(1 + np.exp(-signs[i] * (A[i] @ x))),
    "poisson": poisson,
    "curve": lambda i: (x[0] * np.exp(-x[1] * t[i]) + x[2] - y[i]) ** 2,
    "entries": lambda i: (z[i] - y[i]) ** 2 + weight * abs(z[i]),
    "density": lambda i: -tw.stats.normal(x[0] + x[1] * t[i], x[2]).logpdf(y[i]),
}
SUMS = {
    "sum": sum,
    "list": tw.sum,
    "numpy": np.sum,
    "scaled": lambda terms: 2 * weight * sum(terms),
}


@pytest.mark.parametrize("total", SUMS)
@pytest.mark.parametrize("name", TERMS)
def test_a_loop_is_solved_as_the_array_is(name, total):
    term = TERMS[name]
    problem = tw.Problem(SUMS[total]([term(i) for i in range(COUNT)]))
    assert len(in_order([rolling.rolled(problem.objective)])) < 50
    result, expected = problem.solve(), tw.Problem(tw.sum(term(slice(None)))).solve()
    assert (result.status, result.method) == (expected.status, expected.method)
    assert result.objective == pytest.approx(expected.objective, rel=1e-8)
    assert result[problem.objective] == pytest.approx(result.objective)
    if name in ("squares", "curve", "density") and total == "sum":
        assert_allclose(result.standard_error(x), expected.standard_error(x), rtol=1e-5)


def test_a_path_over_a_loop():
    loss = sum((A[i] @ x - y[i]) ** 2 for i in range(COUNT))
    looped, whole = (
        tw.Problem(each + weight * tw.norm1(x)).path(weight, count=5)
        for each in (loss, tw.sum_squares(A @ x - y))
    )
    assert_allclose(looped[x], whole[x], atol=1e-9)


def random_term(rng, leaves, depth):
    """A function of a row's number. Now and then a row is unlike the others."""
    numbers = rng.choice([0.0, 1.0, -2.5, 0.3], 30) if rng.random() < 0.7 else np.ones(30)
    if not depth:
        return rng.choice([lambda i: numbers[i] + leaves[i % 2], *map(_bound(numbers), _LEAVES)])
    a, b = (random_term(rng, leaves, rng.integers(depth)) for _ in range(2))
    return rng.choice(
        [
            lambda i: a(i) - b(i),
            lambda i: a(i) * b(i),
            lambda i: numbers[i] * a(i),
            lambda i: np.sin(a(i)) if i % 7 else np.cos(a(i)),
            lambda i: a(i) ** (2 + i % 2),
            lambda i: np.maximum(a(i), numbers[i]),
            lambda i: tw.huber(a(i), 1 + numbers[i] ** 2),
            lambda i: tw.norm2([a(i), b(i)]),
            lambda i: (shared := a(i)) + shared / 3,
            lambda i: a(i) + b(max(i - 1, 0)),
        ]
    )


_LEAVES = [
    lambda i, numbers: z[i],
    lambda i, numbers: x[1],
    lambda i, numbers: (2 * z)[::-1][i] * weight,
    lambda i, numbers: A[i] @ x if i % 3 else x @ A[i],
    lambda i, numbers: x @ x + numbers[i],
    lambda i, numbers: z[i : i + 1].reshape(()),
]


def _bound(numbers):
    return lambda leaf: lambda i: leaf(i, numbers)


@pytest.mark.parametrize("seed", range(100))
def test_rolling_keeps_the_value(monkeypatch, seed):
    monkeypatch.setattr(rolling, "_MANY_TERMS", 3)
    rng, leaves = np.random.default_rng(seed), [tw.Variable(), tw.Variable()]
    term = random_term(rng, leaves, 3)
    terms = [term(i) for i in range(30)]
    values = {each.key: rng.standard_normal(each.shape) for each in (x, z, weight, *leaves)}
    for written in sum(terms), tw.stack(terms):
        expected = written.evaluate(values)
        assert_allclose(rolling.rolled(written).evaluate(values), expected, 1e-10, 1e-12)


def test_a_sum_of_20000_terms():
    c = tw.Variable()
    problem = tw.Problem(sum((c - k) ** 2 for k in range(20_000)))
    assert len(str(problem)) < 300
    assert problem.solve()[c] == pytest.approx(9_999.5)


def test_a_sum_that_doubles_itself():
    total = c = tw.Variable(lower=1)
    for _ in range(300):
        total = (total + total) / 2
    assert tw.Problem(total).solve()[c] == 1


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_deep_nesting_is_printed_solved_and_copied(duplicate):
    states = [tw.Variable(start=0.1)]
    for _ in range(1500):
        states.append(states[-1] + 1e-3 * np.sin(states[-1]))
    last, limit, problem, twins = duplicate(
        (states[-1], states[700] <= 3, tw.Problem((states[-1] - 1) ** 2), states)
    )
    assert last is twins[-1]
    assert limit.left is twins[700]
    assert len(str(last)) < 5000
    result = problem.solve()
    # The flow of u' = sin(u) multiplies tan(u / 2) by exp(t).
    assert result[states[0]] == pytest.approx(2 * np.arctan(np.tan(0.5) * np.exp(-1.5)), rel=1e-2)
    assert duplicate(result)[last] == pytest.approx(1)
