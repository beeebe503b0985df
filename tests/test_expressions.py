"""Expressions have the shapes and values that NumPy gives, for every kind of data."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from formulas import ATOMS, NUMPY, POINT, VALUES, VARIABLES, apply, line_of
from numpy.testing import assert_allclose
from scipy.sparse.linalg import aslinearoperator

import talweg as tw

D = np.array([[1, 2, 0, 0], [0, 1, 1, 0], [2, 0, 1, 0], [1, 1, 3, 1], [0, 0, 0, 5]])
b = np.array([4.0, -1, 3, 0, 2])
v, M = VARIABLES["v"], VARIABLES["M"]


def assert_value(expression, expected, values=VALUES):
    assert expression.shape == np.shape(expected), expression
    with np.errstate(invalid="ignore"):
        actual = expression.evaluate(values)
    assert np.shape(actual) == expression.shape, expression
    assert_allclose(actual, expected, rtol=1e-12, atol=1e-13, err_msg=str(expression))


def fit(prediction, x, target=b):
    return tw.Problem(tw.sum_squares(prediction - target)).solve()[x]


@pytest.mark.parametrize("formula", NUMPY, ids=line_of)
def test_numpy_syntax_gives_numpy_values(formula):
    for expression, expected in zip(apply(formula, VARIABLES), apply(formula, POINT), strict=True):
        assert_value(expression, expected)


@pytest.mark.parametrize(("formula", "definition"), ATOMS)
def test_atoms_match_their_definitions_on_expressions_and_numbers(formula, definition):
    expected = apply(definition, POINT)
    assert_value(apply(formula, VARIABLES), expected)
    assert_allclose(apply(formula, POINT), expected)


DEFERRING = {
    "integer": D,
    "unsigned": D.astype(np.uint8),
    "float32": D.astype(np.float32),
    "fortran": np.asfortranarray(D, float),
    "strided": np.repeat(D, 2, axis=1)[:, ::2],
    "list": D.tolist(),
    "objects": D.astype(object),
    **{
        f"{layout}_{kind}": getattr(sp, f"{layout}_{kind}")(D)
        for layout in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
        for kind in ("array", "matrix")
    },
}
OTHERS = {
    "frame": pd.DataFrame(D),
    "mixed frame": pd.DataFrame(D).astype({0: "Int64", 1: float}),
    "operator": aslinearoperator(D.astype(float)),
}


@pytest.mark.parametrize("kind", [*DEFERRING, *OTHERS])
def test_every_kind_of_matrix_multiplies_from_both_sides(kind):
    data = (DEFERRING | OTHERS)[kind]
    product = (lambda x: data @ x) if kind in DEFERRING else (lambda x: tw.matmul(data, x))
    assert_value(product(v), D @ POINT["v"])
    assert_value(product(M.T), D @ POINT["M"].T)
    assert_value(product(v) @ data, D @ POINT["v"] @ D)
    assert_value(tw.Parameter(b) @ data, b @ D)
    assert_allclose(fit(product(v), v), np.linalg.lstsq(D, b)[0])


def test_series_defer_from_the_left():
    series = pd.Series([1.0, 2, 3, 4])
    assert_value(series * v - series, series.to_numpy() * (POINT["v"] - 1))
    assert_value(series - v, series.to_numpy() - POINT["v"])


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_sparse_data_scaled_by_a_parameter_stays_sparse(kind):
    scale, data = tw.Parameter(2.0), kind(D)
    for scaled, factor in (scale * data, 2), (data * scale, 2), (data / scale, 0.5):
        assert sp.issparse(scaled.evaluate({}))
        assert_value(scaled @ v, factor * D @ POINT["v"])


def test_small_arrays_are_copied():
    row, rows = np.empty(4), []
    for row[:] in D:
        rows.append(row @ v)
    assert_allclose(fit(tw.stack(rows), v), np.linalg.lstsq(D, b)[0])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_large_arrays_are_borrowed_and_read_afresh_at_each_solve(dtype):
    data, target = np.tile(D, (14_000, 1)).astype(dtype), np.tile(b, 14_000)
    problem = tw.Problem(tw.sum_squares(data @ v - target))
    expected = np.linalg.lstsq(D, b)[0]
    assert_allclose(problem.solve()[v], expected)
    data *= 2
    assert_allclose(problem.solve()[v], expected / 2)


def test_a_library_that_would_take_an_array_for_a_number_is_stopped():
    x, y = tw.Variable(4), tw.Variable(4)
    for reduce in np.sum, np.mean, np.prod, np.var, np.linalg.norm:
        with pytest.raises(TypeError, match=r"tw\.stack"):
            reduce([x, y])
    for data in pd.DataFrame(D), pd.Series(D[0]), aslinearoperator(D):
        with pytest.raises(TypeError, match=r"tw\.matmul"):
            data @ x
    assert np.sum([x, y], axis=0).shape == (4,)
    assert np.sum([x[0], y[1]]).shape == ()
