"""Mistakes get a message that names the operand and the mend; user arrays are left alone."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from formulas import line_of
from scipy import special

import talweg as tw

A, b = np.arange(12.0).reshape(4, 3) ** 2, np.ones(4)
x, mu = tw.Variable(3, name="x"), tw.Parameter(1.0, name="mu")
lasso = tw.Problem(tw.sum_squares(A @ x - b) + mu * tw.norm1(x))

# fmt: off
MODEL_ERRORS = [
    (lambda: A @ x - [1, np.nan, 1, 1], r"right operand of `-`.*NaN at index \[1\].*Drop or fill"),
    (lambda: np.inf * x, r"left operand of `\*` is an infinite value. Give a finite"),
    (lambda: tw.matmul(pd.DataFrame([[1, None, 2]], dtype="Int64"), x), "left operand.*fill"),
    (lambda: x + np.ma.masked_invalid([1, np.nan, 2]), "right operand.*masked.*filled"),
    (lambda: x + 1j, "right operand.*complex.*real"),
    (lambda: x + None, "right operand of `.` is None. Give"),
    (lambda: x + list("abc"), "right operand.*real numbers"),
    (lambda: np.empty((0, 3)) @ x, "left operand of `@` is empty.*Check"),
    (lambda: sp.csr_array((0, 3)) @ x, "left operand of `@` is empty"),
    (lambda: x[3:], r"`x\[3:\]` is empty"),
    (lambda: tw.Variable(0), "empty. Give"),
    (lambda: tw.Variable(3, name="z", start=x), "start of `z`, `x`, has to be plain data"),
    (lambda: tw.Variable(2.5), "integer"),
    (lambda: tw.Variable(3, name="z", lower=[0, 0]), r"lower bound of `z` has shape \(2,\).*Give"),
    (lambda: tw.Variable(name="z", upper=np.nan), "upper bound of `z` is NaN"),
    (lambda: A.T @ x, r"`x` has shape \(3,\).*Transpose"),
    (lambda: x + b, r"`x` has shape \(3,\).*\(4,\).*Check their lengths"),
    (lambda: A.T * x, "use `@`"),
    (lambda: sp.csr_matrix(A) * x, "Write `@`"),
    (lambda: A @ x - b[:, None], r"@ x` has shape \(4,\).*ravel\(\).*\[None, :\]"),
    (lambda: b * (A @ tw.Variable((3, 1))), r"\(4, 1\).*ravel"),
    (lambda: A @ x <= b[:, None], "ravel"),
    (lambda: tw.sum_squares(A.dot(x)), r"Write `A @ x` in place of `A.dot\(x\)`"),
    (lambda: x.sum(axis=1), "`x` has shape .* no axis 1"),
    (lambda: np.diff(x[0]), r"`x\[0\]` has shape .* no axis"),
    (lambda: x.reshape(2, 2), r"`x` has shape \(3,\)"),
    (lambda: x[x >= 0], "index of `x` has to be data"),
    (lambda: (x >= 0) * x, "`x >= 0`, is a constraint.*subject_to"),
    (lambda: tw.huber(x, 0), "delta > 0"),
    (lambda: tw.Problem(x**2), r"`x\*\*2` has shape \(3,\).*tw.sum"),
    (lambda: tw.Problem(mu), "nothing to choose"),
    (lambda: tw.Problem(x[0], subject_to=[x > 0]), "`x > 0` is strict.*`>=`"),
    (lambda: tw.Problem(x[0], subject_to=[True]), "`True`, which is not a constraint"),
    (lambda: tw.Problem(tw.sum_squares(x / [1, 0, 1])).solve(), "`x / .*divides by zero"),
    (lambda: tw.Problem(tw.sum_squares(x - tw.log(-mu))).solve(), r"`log\(-mu\)` is NaN"),
    (lambda: lasso.solve(parameters={mu: np.nan}), "`mu` is NaN"),
    (lambda: lasso.solve(parameters={mu: [1, 2]}), r"`mu` has shape \(2,\)"),
    (lambda: lasso.solve(parameters={"mu": 1}), "not a parameter.*tw.Parameter object"),
    (lambda: lasso.solve(start={x: b}), r"start of `x` has shape \(4,\)"),
    (lambda: lasso.solve(method="magic"), "no method 'magic'.*working-set"),
    (lambda: lasso.solve(tol=0), "`tol`"),
]
TYPE_ERRORS = [
    (lambda: 1 if x[0] > 0 else 2, r"`x\[0\] > 0` is a constraint.*tw.maximum"),
    (lambda: 0 <= x <= 1, "two constraints"),
    (lambda: max(x[0], 0), "tw.maximum"),
    (lambda: np.where(x > 0, x, 0), "`x > 0`.*tw.maximum"),
    (lambda: bool(x), "`x` has no value"),
    (lambda: math.exp(x[0]), r"`x\[0\]` is not a number.*NumPy's"),
    (lambda: np.exp(A.dot(x)), r"taken for one number.*`A @ x` for `A.dot\(x\)`"),
    (lambda: special.logsumexp(x), "tw.log_sum_exp"),
    (lambda: np.sort(x), "`numpy.sort` does not take"),
    (lambda: np.floor(x), "`floor` does not take"),
    (lambda: np.ones(3).__iadd__(x), "a = a . expression"),
    (lambda: x.__setitem__(0, 1), "`x` cannot be assigned to.*constraint"),
    (lambda: lasso.solve()["x"], "indexed by a variable"),
]
# fmt: on


@pytest.mark.parametrize(
    ("error", "mistake", "message"),
    [
        pytest.param(error, *case, id=line_of(case[0]))
        for error, cases in [(tw.ModelError, MODEL_ERRORS), (TypeError, TYPE_ERRORS)]
        for case in cases
    ],
)
def test_the_message_names_the_operand_and_the_mend(error, mistake, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("rows", [4, 100_000], ids=["copied", "borrowed"])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, np.float32, sp.csr_array])
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (-np.inf, "an infinite value")])
def test_data_that_is_not_finite_is_located(rows, store, bad, word):
    data = np.ones((rows, 3))
    data[2, 1] = bad
    with pytest.raises(tw.ModelError, match=rf"left operand of `@`.*{word} at index \[2, 1\]"):
        tw.Problem(tw.sum_squares(store(data) @ x - 1)).solve()


def test_borrowed_data_is_checked_at_every_solve():
    data = np.tile(A, (12_000, 1))
    problem = tw.Problem(tw.sum_squares(data @ x - 1))
    problem.solve()
    data[7, 0] = np.nan
    with pytest.raises(tw.ModelError, match=r"NaN at index \[7, 0\]"):
        problem.solve()


def test_habits_from_mutable_models_are_redirected():
    with pytest.raises(AttributeError, match=r"result\[x\]"):
        _ = x.value
    with pytest.raises(AttributeError, match=r"parameters=\{mu: value\}"):
        mu.value = 2


@pytest.mark.parametrize("writeable", [True, False])
@pytest.mark.parametrize("rows", [20, 50_000], ids=["copied", "borrowed"])
@pytest.mark.parametrize("sparse", [False, True])
def test_user_arrays_are_never_modified(sparse, rows, writeable):
    rng = np.random.default_rng(0)
    data, target, start = rng.normal(size=(rows, 3)), rng.normal(size=rows), np.ones(3)
    arrays = [data, target, start]
    if sparse:  # Unsorted and repeated indices, which SciPy likes to tidy in place.
        columns = rng.integers(3, size=3 * rows)
        data = sp.csr_array((data.ravel(), columns, 3 * np.arange(rows + 1)))
        arrays += [data.data, data.indices, data.indptr]
    copies = [array.copy() for array in arrays]
    for array in arrays:
        array.flags.writeable = writeable
    loss = tw.sum_squares(data @ x + tw.Variable() - target)
    for objective in loss, loss + tw.norm1(start * x):
        assert tw.Problem(objective).solve(start={x: start}).status == "optimal"
    assert all(map(np.array_equal, arrays, copies))
