"""The plots draw the right numbers, and users' names as they are."""

import io
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import talweg as tw
from talweg import plots

pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def rendered():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=20)
    pyplot.close("all")


def test_a_path_names_its_largest_coefficients():
    x, mu = tw.Variable(4), tw.Parameter(1.0, name="$\\mu{")
    problem = tw.Problem(tw.sum_squares(x - [1, -3, 0, 2]) / 2 + mu * tw.norm1(x))
    names = ["a", "_cost in $\\{ and $", "c", "d"]
    axes = plots.coefficient_path(problem.path(mu, [2.5, 0.1]), x, names=names, labelled=2)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [names[1], "d"]
    assert_allclose(axes.get_lines()[1].get_ydata(), [-0.5, -2.9])
    with pytest.raises(tw.ModelError, match="not a path"):
        plots.coefficient_path([1, 2], np.ones((3, 2)))


def test_cross_validation_draws_means():
    axes = plots.cross_validation([1, 0.01], [[1, 3], [2, 6]], chosen=1)
    assert_allclose(axes.get_lines()[0].get_ydata(), [2, 4])
    assert axes.get_xscale() == "log"


def test_convergence():
    x = tw.Variable(start=2)
    result = tw.Problem(tw.cos(x)).solve()
    heights = plots.convergence(result).get_lines()[0].get_ydata()
    assert (np.diff(heights) < 0).all()


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-np.inf, 1.0)])
def test_a_fit_has_a_band_only_where_that_is_valid(bounds):
    x, y = np.arange(5.0), np.array([0.1, 1.9, 4.2, 5.8, 8.0])
    result = tw.curve_fit(lambda x, slope: slope * x, x, y, [0.5], bounds=bounds)
    top, bottom = plots.fit(result, x, y)
    assert_allclose(
        bottom.get_lines()[0].get_ydata(), y - min(x @ y / 30, bounds[1]) * x, atol=1e-9
    )
    assert bool(top.collections) == (bounds[1] > 1) != ("bound" in top.get_title())


def test_a_function():
    t = tw.Interval(0, 2, 20)
    u = tw.Function(t)
    result = tw.Problem(subject_to=[tw.derivative(u) == 2 * t, u(0) == 0]).solve()
    x, y = plots.function(result[u]).get_lines()[0].get_data()
    assert_allclose(y, x**2, atol=1e-9)
    assert x[-1] == 2


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['matplotlib'] = None; import talweg.plots"
    assert (
        "`plots` extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
