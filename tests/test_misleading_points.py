"""Points and starts that can mislead a local method, or its test of a minimum."""

import numpy as np
import pytest

import talweg as tw
from talweg.forms.optimality import judge
from talweg.reformulate.smooth.lowering import lower
from talweg.solving import Instance

TIMES = np.linspace(0.2, 4, 20)
NOISE = np.random.default_rng(0).standard_normal(20)
unfinished = pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")


@pytest.mark.parametrize("unit", [[1e-11, 1e6, 1], [1, 1e-9, 1e9], [1e9, 1, 1e-9]])
def test_an_ellipsoid_with_very_unequal_axes(unit):
    x = tw.Variable(3, start=np.multiply(unit, [1, 0, 0]))
    z = x / unit
    result = tw.Problem(tw.sum(z**4) + z[0] * z[1] / 100, subject_to=[z @ z == 1]).solve()
    assert (result.method, result.status) == ("manifold", "local")
    assert abs(result[z]) == pytest.approx(np.full(3, 3**-0.5), abs=0.01)


@unfinished
@pytest.mark.parametrize("value", [2.0, 7.34859401e-10, 1.1, 3e7])
def test_a_scale_that_shrinks_to_rounding_error_is_no_estimate(value):
    mean, scale = (tw.Variable(start=value * share) for share in (0.4, 0.6))
    likelihood = tw.sum(tw.stats.normal(mean, scale).logpdf(np.full(40, value)))
    assert tw.Problem(maximize=likelihood).solve().status in ("limit", "unbounded")


@unfinished
@pytest.mark.parametrize("loss", ["squares", "minimax"])
@pytest.mark.parametrize("size", [1e8, 1e11, 1e13])
def test_a_power_that_turns_into_a_logarithm(loss, size):
    y = np.log(TIMES) / 5 + NOISE

    def power(t, a, b, c):
        return a * t**b + c

    slope, level = np.polyfit(np.log(TIMES), y, 1)
    fit = tw.curve_fit(power, TIMES, y, [size, slope / size, level - size], loss=loss)
    assert fit.status != "local" or abs(fit["a"]) < 1e4


@unfinished
def test_an_objective_that_is_all_rounding_error():
    p = tw.Variable(3, start=[0.3, 3e15, 2e16])
    result = tw.Problem(tw.norm1(p[0] * tw.sin(p[1] * TIMES + p[2]) - NOISE)).solve()
    assert result.status != "local"


def test_a_speck_does_not_hide_a_kink():
    z = tw.Variable(2, start=[1e-30, -1.0])
    objective = tw.norm1(z) - 1.2 * abs(tw.sum(z)) + 0.4 * z[0] + tw.sum(z**4) / 4
    result = tw.Problem(objective).solve()
    assert result[z] == pytest.approx([-(0.6 ** (1 / 3)), -(0.2 ** (1 / 3))])


@pytest.mark.parametrize("start", [0.0, 1e-50])
@pytest.mark.parametrize("unit", [[1, 1], [4e7, 1e-5], [1e-5, 4e7]])
def test_a_row_without_a_gradient_does_not_hide_a_branch(start, unit):
    z = tw.Variable(2, start=start) / unit
    objective = 1 + 2 * z[0] ** 2 + 3 * z[0] * z[1] - z[1] ** 2 / 10
    result = tw.Problem(objective, subject_to=[z[0] * z[1] == 0, z @ z <= 9]).solve()
    assert (result.status, result.objective) == ("local", pytest.approx(0.1))


def test_an_objective_that_is_constant_on_the_constraint():
    x = tw.Variable(3, start=[0.4, -0.7, -0.2])
    result = tw.Problem(-tw.sum_squares(x), subject_to=[tw.sum_squares(x) <= 9]).solve()
    assert (result.status, result.objective) == ("local", pytest.approx(-9))


@pytest.mark.parametrize("loss", ["absolute", "minimax"])
def test_redundant_parameters_under_a_kinked_loss(loss):
    y = 2 * np.exp(-TIMES) + 0.05 * NOISE
    plain = tw.curve_fit(lambda t, a, k: a * np.exp(-k * t), TIMES, y, [1, 1], loss=loss)
    fit = tw.curve_fit(lambda t, a, b, k: a * np.exp(b - k * t), TIMES, y, [1, 0.5, 1], loss=loss)
    assert (fit.status, fit.objective) == ("local", pytest.approx(plain.objective))


@pytest.mark.parametrize("loss", ["squares", "absolute", "minimax"])
@pytest.mark.parametrize("read", [lambda a: a, float], ids=["traced", "called"])
def test_a_speck_in_a_start_counts_as_zero(loss, read):
    def wave(t, a, rate, phase):
        return read(a) * np.sin(rate * t + phase)

    y = wave(TIMES, 1, 2, 0.5) + 0.05 * NOISE
    fit = tw.curve_fit(wave, TIMES, y, [1e-39, 1.9, 0.4], loss=loss)
    assert fit.status == "local"
    assert fit.values == pytest.approx([1, 2, 0.5], abs=0.1)


def test_specks_under_constraints():
    x = tw.Variable(2, start=[9e-37, -3e-37])
    rows = [(x[0] - 0.5) * (x[1] + 1) == 0, x @ x <= 9]
    assert tw.Problem(x[0] ** 2 - x[0] * x[1], subject_to=rows).solve().status == "local"


def test_a_tiny_rate_is_not_a_speck_even_if_its_amplitude_is_zero():
    y = 2 * np.sin(2 * TIMES)
    fit = tw.curve_fit(lambda t, a, rate: a * np.sin(rate * t), 1e20 * TIMES, y, [0, 1.9e-20])
    assert fit.values == pytest.approx([2, 2e-20], rel=1e-8, abs=0)


@unfinished
def test_a_fall_along_a_parabola_is_given_up():
    x, steps = tw.Variable(2, start=[-0.2, 0.0]), []
    problem = tw.Problem((x[1] - x[0] ** 2) ** 2 + x[0] ** 3 / 10)
    result = problem.solve(method="primal-dual", callback=steps.append)
    assert result.status == "limit"
    assert len(steps) < 3000


@pytest.mark.parametrize("unit", [1e-10, 1.0, 2e7])
def test_convex_polynomials_are_solved_in_any_units(unit):
    z = tw.Variable(2) / unit
    result = tw.Problem(tw.sum(z**4) - [4, 32] @ z + 100).solve()
    assert result.status in ("optimal", "local")
    assert result[z] == pytest.approx([1, 2], rel=1e-3)


def test_equal_rates_are_a_minimum_only_with_amplitudes_of_opposite_sign():
    """Splitting the rates changes Biggs's sum in proportion to the product of the amplitudes."""
    t = np.arange(1, 14) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)

    def solve(first, second):
        x = tw.Variable(6, start=[1.711416, 1.711416, 17.6832, first, second, -5.18656])
        model = sum(x[3 + k] * np.exp(-t * x[k]) for k in range(3))
        return tw.Problem(tw.sum_squares(model - y)).solve()

    opposite, alike = solve(3.3, -0.9737), solve(1.16315, 1.16315)
    assert (opposite.status, opposite.objective) == ("local", pytest.approx(5.65565e-3))
    assert alike.status == "local"
    assert alike.objective < 1e-20


def test_the_multiplier_of_a_row_without_a_gradient_is_not_believed():
    x = tw.Variable(2)
    problem = tw.Problem(100 + x[0] + x[1] / 2, subject_to=[x[0] * x[1] == 0, x[1] <= 2 * x[0]])
    form = lower(Instance(problem._statement, {}).model)
    assert judge(form, form.rows.at(np.zeros(2)), np.array([1e100, 0.4]), 1e-6).status == "limit"


def test_an_inflection_among_specks():
    x = tw.Variable(2, start=[-3e-52, 4e-52])
    u, v = 0.8 * x[1] - 0.6 * x[0], 0.8 * x[0] + 0.6 * x[1]
    result = tw.Problem(u**3 + v**2 + u**4).solve()
    assert (result.status, result[u]) == ("local", pytest.approx(-0.75))


def test_a_fork_within_rounding_error_has_no_tangent():
    x = tw.Variable(2)
    u, v = x[0] - 0.4, x[1] - 0.3
    problem = tw.Problem(-u - 2 * v, subject_to=[u * v == 0, x @ x <= 9])
    form = lower(Instance(problem._statement, {}).model)
    point = form.rows.at(np.array([0.4 + 2e-13, 0.3 + 1e-13]))
    assert judge(form, point, np.array([1e13, 0.0]), 1e-6).status == "limit"


def test_a_speck_does_not_hide_the_other_branch_of_a_fork():
    x = tw.Variable(2)
    rows = [x[0] * x[1] == 0, (x[0] - 1) ** 2 <= 1]
    form = lower(Instance(tw.Problem(x[0] - x[1], subject_to=rows)._statement, {}).model)
    point = form.rows.at(np.array([-2e-19, 0.0]))
    assert judge(form, point, np.array([-5e18, 0.5]), 1e-6).status == "limit"
