"""Problems over functions, against their known solutions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import talweg as tw
from talweg import derivative as d

PLACES = np.linspace(0, 1, 41)


def chain(points, start=None, unit=1.0):
    t = tw.Interval(0, unit, points, name="t")
    u = tw.Function(t, name="u", start=start)
    arc = tw.sqrt(1 + d(u) ** 2)
    length = tw.integral(arc) == 4 * unit
    ends = [u(0) == unit, u(unit) == 3 * unit]
    return u, length, tw.Problem(tw.integral(u * arc), subject_to=[length, ends])


def catenary(x):
    """The heights, and the multiplier of the length."""
    a = optimize.brentq(lambda a: 2 * a * np.sinh(0.5 / a) - 12**0.5, 0.05, 5, xtol=1e-15)
    middle = 0.5 - a * np.arctanh(0.5)
    level = 1 - a * np.cosh(middle / a)
    return level + a * np.cosh((x - middle) / a), -level


def square(points, lower=0, upper=1, **options):
    s, t = (tw.Interval(lower, upper, points, name=name, **options) for name in "st")
    return s, t, tw.Function((s, t), name="u")


def on_edges(u, values):
    s, t = u.domain
    edges = [(end, t) for end in s.limits] + [(s, end) for end in t.limits]
    return [u(*edge) == values(*edge) for edge in edges]


def dome(s, t):
    return np.sin(np.pi * s) * np.sin(np.pi * t)


@pytest.mark.parametrize("start", [None, 1.0])
@pytest.mark.parametrize(
    ("points", "error"), [(20, 1e-3), (200, 1e-8), (20_000, 1e-9), (None, 1e-6)]
)
def test_catenary(points, error, start):
    u, length, problem = chain(points, start)
    result = problem.solve()
    assert result.status == "local"
    assert "discretised" in result.message
    assert_allclose(result[u](PLACES), catenary(PLACES)[0], atol=error)
    assert_allclose(result.multiplier(length), catenary(0)[1], atol=error)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_catenary_in_other_units(unit):
    u, _, problem = chain(100, unit=unit)
    assert_allclose(problem.solve()[u](unit * PLACES) / unit, catenary(PLACES)[0], atol=1e-6)


def test_the_error_estimate_is_near_the_error():
    u, _, problem = chain(40)
    solution, x = problem.solve()[u], np.linspace(0, 1, 1001)
    assert 0.5 < solution.error / abs(solution(x) - catenary(x)[0]).max() < 2
    assert_allclose(problem.solve(accuracy=1e-9)[u](x), catenary(x)[0], atol=3e-9)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_order_of_convergence(degree):
    def error(pieces):
        t = tw.Interval(0, 1, pieces * degree, degree=degree)
        u, x = tw.Function(t), np.linspace(0, 1, 997)
        problem = tw.Problem(tw.integral(d(u) ** 2 + 9 * u**2), subject_to=u(0) == 1)
        return abs(problem.solve()[u](x) - np.cosh(3 - 3 * x) / np.cosh(3)).max()

    assert np.log2(error(8) / error(16)) == pytest.approx(degree + 1, abs=0.25)


@pytest.mark.parametrize("falling", [True, False])
def test_brachistochrone(falling):
    x = tw.Interval(0, np.pi, 200)
    y, (top, bottom) = tw.Function(x, lower=0), x.limits[:: 1 if falling else -1]
    time = tw.integral(tw.sqrt((1 + d(y) ** 2) / (2 * y)))
    result = tw.Problem(time, subject_to=[y(top) == 0, y(bottom) == 2]).solve()
    assert result.status == "local"
    assert np.pi < result.objective < np.pi + 1e-3  # No curve is quicker than the cycloid.
    assert result[y](abs(top - (np.pi / 2 - 1))) == pytest.approx(1, abs=2e-3)


def test_the_greatest_area_lies_under_an_arc():
    t, radius = tw.Interval(-1, 1, 100), 2 / 3**0.5
    u = tw.Function(t)
    length = tw.integral(tw.sqrt(1 + d(u) ** 2))
    for fence, status in (
        (length == 2 * np.pi * radius / 3, "local"),
        (length <= 2 * np.pi * radius / 3, "optimal"),
    ):
        result = tw.Problem(maximize=tw.integral(u), subject_to=[u([-1, 1]) == 0, fence]).solve()
        assert result.status == status
        assert_allclose(result.objective, radius**2 * (np.pi / 3 - 3**0.5 / 4), 1e-6)
        assert_allclose(result.multiplier(fence), radius, 1e-5)


@pytest.mark.parametrize("points", [400, 4000])
@pytest.mark.parametrize("as_bound", [True, False])
def test_obstacle(points, as_bound):
    t = tw.Interval(-1, 1, points)
    u = tw.Function(t, lower=0.5 - 2 * t**2 if as_bound else None)
    above, contact = u >= 0.5 - 2 * t**2, 1 - 0.75**0.5
    conditions = [u(-1) == 0, u(1) == 0] + [above] * (not as_bound)
    result = tw.Problem(tw.integral(d(u) ** 2), subject_to=conditions).solve()
    assert result.status == "optimal"
    assert_allclose(result.objective, 32 * contact**2 * (1 - 2 * contact / 3), 1e-6)
    assert_allclose(result[u]([0, 0.5]), [0.5, 2 * contact], 1e-4)
    if not as_bound:  # The pressure is -2 u''.
        assert_allclose(result.multiplier(above)([0.03, 0.6]), [8, 0], atol=1e-3)


def test_a_clamped_beam():
    u = tw.Function(tw.Interval(0, 1, 12), name="u")
    energy = tw.integral(d(u, order=2) ** 2 / 2 - 24 * u)
    result = tw.Problem(energy, subject_to=[u([0, 1]) == 0, d(u)([0, 1]) == 0]).solve()
    assert result.status == "optimal"
    assert_allclose(result[u](PLACES), (PLACES * (1 - PLACES)) ** 2, atol=1e-9)
    assert str(tw.euler_lagrange(energy)) == "-24 + u'''' == 0"


def test_scherks_minimal_surface_converges_at_fourth_order():
    def scherk(s, t):
        return np.log(np.cos(t) / np.cos(s))

    errors, grid = [], np.meshgrid(*[np.linspace(-1, 1, 31)] * 2)
    for points in 12, 24:
        s, t, u = square(points, -1, 1)
        area = tw.integral(tw.sqrt(1 + d(u, s) ** 2 + d(u, t) ** 2))
        result = tw.Problem(area, subject_to=on_edges(u, scherk)).solve()
        assert result.status == "optimal"
        errors.append(abs(result[u](*grid) - scherk(*grid)).max())
    assert errors[1] < min(2e-4, errors[0] / 8)


def test_free_edges_hide_no_chequerboard():
    s, t, u = square(12)
    energy = tw.integral(d(u, s) ** 2 + d(u, t) ** 2 - 2 * np.pi**2 * tw.cos(np.pi * s) * u)
    result = tw.Problem(energy, subject_to=tw.integral(u) == 0).solve()
    assert_allclose(result[u](PLACES, PLACES[::-1]), np.cos(np.pi * PLACES), atol=3e-4)


def test_a_strings_action_is_stationary_and_its_energy_constant():
    x, t = tw.Interval(0, 1, 24, name="x"), tw.Interval(0, 0.37, 18, name="t")
    u = tw.Function((x, t), name="u")
    kinetic, elastic = d(u, t) ** 2 / 2, d(u, x) ** 2 / 2
    ends = on_edges(u, lambda x, t: np.sin(np.pi * x) * np.cos(np.pi * t))
    problem = tw.Problem(tw.integral(kinetic - elastic), subject_to=ends)
    result = problem.solve(method="stationary")
    assert result.status == "stationary"
    assert_allclose(result[u](PLACES, 0.2), np.sin(np.pi * PLACES) * np.cos(0.2 * np.pi), atol=1e-4)
    assert_allclose(result[tw.integral(kinetic + elastic, x)](0.37 * PLACES), np.pi**2 / 4, 1e-3)
    assert str(tw.euler_lagrange(problem.objective)) == "-u_tt + u_xx == 0"


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_stationary_points_of_plain_models(unit):
    x = tw.Variable(2, start=unit * np.array([0.8, 0.3]))
    y = x / unit
    result = tw.Problem(y[0] ** 3 - 3 * y[0] - y[1] ** 2).solve(method="stationary")
    assert result.status == "stationary"
    assert_allclose(result[y], [1, 0], atol=1e-9)
    circle = y @ y == 1
    result = tw.Problem(y[0], subject_to=circle).solve(method="stationary")
    assert_allclose([*result[y], result.multiplier(circle)], [1, 0, -0.5], atol=1e-9)
    with pytest.warns(tw.ConvergenceWarning, match="No stationary point"):
        tw.Problem(tw.sum(tw.exp(-y))).solve(method="stationary")


def test_a_poisson_source_is_recovered():
    s, t, u = square(18)
    f, weight = tw.Function((s, t)), 1e-3
    poisson = -d(u, s, 2) - d(u, t, 2) == f
    misfit = tw.integral((u - (1 + 4 * np.pi**4 * weight) * dome(s, t)) ** 2 + weight * f**2)
    result = tw.Problem(misfit, subject_to=[poisson, on_edges(u, dome)]).solve()
    assert result.status == "optimal"
    assert_allclose(result[u](PLACES, 0.4), dome(PLACES, 0.4), atol=1e-5)
    assert_allclose(result[f](PLACES, 0.4) / (2 * np.pi**2), dome(PLACES, 0.4), atol=3e-3)
    assert_allclose(result.multiplier(poisson)(0.3, 0.4), 2 * weight * result[f](0.3, 0.4), 1e-6)


def test_a_conductivity_is_recovered():
    s, t, u = square(12)
    a, true = tw.Function(s, lower=0.1, start=1), tw.exp(s) * tw.cos(t) + s**2

    def outflow(a, u):
        return d(a * d(u, s), s) + d(a * d(u, t), t)

    conditions = [outflow(a, u) == outflow(1 + s**2, true), on_edges(u, true), a(0) == 1]
    result = tw.Problem(tw.integral((u - true) ** 2), subject_to=conditions).solve()
    assert result.status == "local"
    assert_allclose(result[a](PLACES), 1 + PLACES**2, 1e-3)


def test_a_boundary_is_recovered_on_a_mapped_domain():
    s, t, u = square(12)
    h, true = tw.Function(s, lower=0.5, start=1), 1 + 0.2 * tw.sin(np.pi * s)
    seen = tw.exp(t * true) * tw.sin(s + 1)  # Harmonic in s and the height t * true.

    def across(f):
        return d(f, s) - t * d(h) / h * d(f, t)

    laplace = across(across(u)) + d(u, t, 2) / h**2 == 0
    conditions = [laplace, on_edges(u, seen), h([0, 1]) == 1]
    result = tw.Problem(tw.integral((u - seen) ** 2), subject_to=conditions).solve()
    assert result.status == "local"
    assert_allclose(result[h](PLACES), result[true](PLACES), 2e-3)


def test_heat_between_insulated_ends():
    s, t = tw.Interval(0, 1), tw.Interval(0, 0.1)
    u = tw.Function((s, t))
    ends = [d(u, s)(end, t) == 0 for end in (0, 1)]
    result = tw.Problem(
        subject_to=[d(u, t) == d(u, s, 2), u(s, 0) == tw.cos(np.pi * s), ends]
    ).solve()
    assert_allclose(
        result[u](PLACES, 0.1), np.cos(np.pi * PLACES) * np.exp(-0.1 * np.pi**2), atol=1e-6
    )


def test_the_euler_lagrange_residual_vanishes_only_at_a_solution():
    u, length, problem = chain(400)
    result = problem.solve()
    right = tw.euler_lagrange(problem.objective + result.multiplier(length) * length.left)
    assert abs(right.residual(result)(PLACES)).max() < 1e-4
    assert abs(tw.euler_lagrange(problem.objective, u).residual(result)(PLACES)).max() > 1e-2


def test_the_euler_lagrange_equation_can_be_imposed():
    t = tw.Interval(0, 1)
    q = tw.Function(t, 2, name="q")
    equation = tw.euler_lagrange(tw.integral(d(q) @ d(q) / 2 - q @ np.diag([1.0, 4.0]) @ q / 2))
    result = tw.Problem(subject_to=[equation, q(0) == 0, d(q)(0) == [1, 2]]).solve()
    assert_allclose(result[q](PLACES), np.sin(np.outer(PLACES, [1, 2])), atol=1e-6)


FORMULAS = [
    lambda v, t: np.sin(v[0]) * np.exp(v[1] * t) / (2 + np.cos(v[2])),
    lambda v, t: v**3 + np.sqrt(2 + v) + np.log(2 + v * v) + np.tanh(v) + (2 + v) ** t,
    lambda v, t: np.arange(6.0).reshape(2, 3) @ v * (v @ np.ones((3, 2))),
    lambda v, t: np.outer(v, v) @ np.stack([t, v[0], 1.0]),
    lambda v, t: tw.norm2(v) + tw.log_sum_exp(np.outer(v, [1, 2]), axis=0),
    lambda v, t: np.cumsum(v)[::-1] * tw.softplus(v) * tw.sigmoid(t) + abs(v + 3) + tw.huber(v, 5),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_any_formula_is_evaluated_integrated_and_differentiated(formula):
    def curve(t):
        return np.stack([t**2, 1 - t, t**3 - t])

    def exact(x):
        return formula(curve(x), x)

    t = tw.Interval(0, 1, 20)
    v = tw.Function(t, 3)
    result = tw.Problem(subject_to=[d(v) == d(curve(t)), v(0) == curve(0.0)]).solve()
    field = formula(v, t)
    assert_allclose(result[field](PLACES), list(map(exact, PLACES)), 1e-8, 1e-9)
    assert_allclose(result[field([0.3])], [exact(0.3)], 1e-8)
    assert_allclose(result[tw.integral(field)], integrate.quad_vec(exact, 0, 1)[0], 1e-7)
    assert_allclose(result[d(field)](0.3), (exact(0.3 + 1e-6) - exact(0.3 - 1e-6)) / 2e-6, 1e-6)


def test_known_data_parameters_paths_and_pickles():
    t, weight = tw.Interval(0, 1, 40, breaks=[0.3]), tw.Parameter(1.0)
    u, load = tw.Function(t), tw.Known(np.sign, tw.Interval(0, 1))
    with pytest.raises(tw.ModelError, match="different domains"):
        tw.integral(u * load)
    step = tw.Known(lambda x: 1.0 * (x > 0.3), t)
    problem = tw.Problem(tw.integral(d(u) ** 2 / 2 - weight * step * u), subject_to=u(0) == 0)
    path = problem.path(weight, [1.0, 2.0])
    assert_allclose(path[u(1)], [0.455, 0.91], 1e-9)
    u, _, problem = chain(40)
    result = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(problem)).solve()))
    assert result[u](0.5) == problem.solve()[u](0.5)
    assert 0 < result[u].error < 1e-3
    assert "over        u(t)" in str(problem)
    assert "40 Gauss points along t" in problem.explain()
    assert problem.explain().smooth
    assert "u on [0, 1]" in str(result)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t, u: tw.Problem(tw.integral(d(u) ** 2)), r"Add a boundary condition.*u\(0\) == 0"),
        (lambda t, u: tw.Problem(subject_to=d(u) == -u), "no boundary or initial condition"),
        (lambda t, u: tw.Problem(subject_to=[d(u, t, 2) == -u, u(0) == 1]), "need 2 boundary"),
        (lambda t, u: u(1.5), "1.5, lies outside `t`"),
        (lambda t, u: tw.Problem(tw.integral(u**2)).solve()[u]([0.5, -1]), "-1, lies outside"),
        (lambda t, u: u(0, 1), "2 arguments"),
        (lambda t, u: u(tw.Variable()), "has to be numbers"),
        (lambda t, u: tw.integral(u * tw.Function(tw.Interval(0, 1))), "different domains"),
        (lambda t, u: tw.Problem(subject_to=u == tw.Function(tw.Interval(0, 2))), "different dom"),
        (lambda t, u: d(u, tw.Interval(0, 1)), "no derivative along"),
        (lambda t, u: tw.Problem(u**2), "Wrap it in tw.integral"),
        (lambda t, u: tw.integral(tw.Variable()), "varies with no tw.Interval"),
        (lambda t, u: tw.Interval(1, 0), "empty"),
        (lambda t, u: tw.Interval(0, 1, 10**9), "`points`"),
        (lambda t, u: tw.Function(t, start=np.zeros(40)), "value at a point"),
        (lambda t, u: tw.euler_lagrange(u**2), "not a functional"),
        (lambda t, u: tw.Problem(tw.Variable() ** 2).solve(accuracy=1e-3), "Use `tol`"),
    ],
)
def test_mistakes_are_named(mistake, message):
    t = tw.Interval(0, 1, 20, name="t")
    with pytest.raises(tw.ModelError, match=message):
        mistake(t, tw.Function(t, name="u"))


def test_a_chain_without_ends_says_so():
    u = tw.Function(tw.Interval(0, 1, 20), name="u")
    result = tw.Problem(tw.integral(u + d(u) ** 2)).solve()
    assert result.status == "unbounded"
    assert "`u` has no boundary condition" in result.message
