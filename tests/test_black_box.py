"""Finite differences against closed forms, where a fixed rule for the step goes wrong."""

import numpy as np
import pytest

from talweg.derivatives.black_box import BlackBox

FREE = (-np.inf, np.inf)


def sample(function, x, bounds=FREE, rows=1, **given):
    x = np.array(x, float, ndmin=1)
    lower, upper = (np.full(len(x), side, float) for side in bounds)

    def guarded(point):
        assert ((lower <= point) & (point <= upper)).all()
        value = function(point)
        point[:] = np.nan
        return value

    return BlackBox(guarded, (rows, len(x)), lower, upper, x, **given).at(x)


@pytest.mark.parametrize(
    ("function", "x", "bounds", "slope", "accuracy"),
    [
        (np.exp, 0, FREE, 1, 1e-11),
        (np.exp, 1e-17, FREE, 1, 1e-11),
        (lambda x: np.exp(1e12 * x), 0, FREE, 1e12, 1e-11),
        (lambda x: np.exp(1e-12 * x), 0, FREE, 1e-12, 1e-11),
        (lambda x: np.sin(x - 1e9), 1e9, FREE, 1, 1e-11),
        (lambda x: 1e6 + np.sin(x), 1, FREE, np.cos(1), 1e-7),
        (lambda x: 1 - np.cos(x), 1e-5, FREE, 1e-5, 1e-5),
        (lambda x: np.sin(x).astype("f"), 1, FREE, np.cos(1), 1e-4),
        (np.log, 1e-12, FREE, 1e12, 1e-10),
        (lambda x: np.sqrt(1 - x), 1 - 2.0**-20, FREE, -512, 1e-9),
        (lambda x: np.where(x <= 1, np.exp(x), np.nan), 1, FREE, np.e, 1e-10),
        (np.exp, 0, (0, 1), 1, 1e-10),
        (np.exp, 1, (1 - 1e-6, 1), np.e, 1e-7),
    ],
)
@np.errstate(all="ignore")
def test_slopes(function, x, bounds, slope, accuracy):
    assert sample(function, x, bounds).jacobian()[0, 0] == pytest.approx(slope, accuracy, abs=0)


@pytest.mark.parametrize("bounds", [FREE, (1, 2)])
@pytest.mark.parametrize("exact", [False, True])
@np.errstate(all="ignore")
def test_second_derivatives(bounds, exact):
    def jacobian(x):
        return [[2 * x[0] * x[1] ** 3, 3 * (x[0] * x[1]) ** 2], [np.exp(x[0]), 0]]

    given = {"jacobian": jacobian} if exact else {}
    point = sample(lambda x: [x[0] ** 2 * x[1] ** 3, np.exp(x[0])], [1, 2], bounds, 2, **given)
    weights, hessian = np.array([1.0, 2.0]), np.array([[16 + 2 * np.e, 24], [24, 12]])
    assert point.hessian(weights) == pytest.approx(hessian, rel=1e-6 if bounds is FREE else 3e-3)
    assert point.hessian_product(weights)(np.ones(2)) == pytest.approx(hessian.sum(1), rel=3e-3)


@np.errstate(all="ignore")
def test_a_kink_is_told_from_a_flat_minimum():
    assert sample(lambda x: abs(x - 1), 1).kink()
    assert not sample(lambda x: (x - 1) ** 4, 1).kink()


@pytest.mark.parametrize("origin", [0.0, 1.0, 1e9])
def test_only_an_affine_function_is_spared_its_mixed_differences(origin):
    x, weights = np.full(12, origin), np.ones(1)

    def crossed(point):
        u = point - origin
        return u.sum() + 1e-3 * (u[0] * u[1] - u[2] * u[3])

    expected = np.zeros((12, 12))
    expected[[0, 1, 2, 3], [1, 0, 3, 2]] = 1e-3, 1e-3, -1e-3, -1e-3
    assert np.allclose(sample(crossed, x).hessian(weights), expected, rtol=0, atol=1e-8)
    plane = sample(lambda point: (point - origin).sum(), x)
    plane.jacobian()
    before = plane.box.calls()
    assert np.allclose(plane.hessian(weights), 0, rtol=0, atol=1e-8)
    assert plane.box.calls() - before < len(x)
