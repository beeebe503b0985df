"""The bound of a relaxation, against brute force on random models in any units."""

import itertools

import numpy as np
import pytest
from scipy import special

import talweg as tw
from talweg.functions.elementary import Log, Power, Sigmoid, Transcendental, XLogX
from talweg.functions.envelopes import Graph
from talweg.functions.special import Special

UNARY = [
    *(np.sin, np.cos, np.tanh, np.arctan, np.abs, np.square, tw.sigmoid, tw.erf, tw.softplus),
    *(lambda u: u**3, lambda u: np.exp(u / 4), lambda u: np.sqrt(abs(u)), lambda u: -u),
    *(lambda u: np.log(1 + u * u), lambda u: 1 / (2 + np.sin(u)), lambda u: tw.huber(u, 0.5)),
    lambda u: (1 + abs(u)) ** 0.3,
]
BINARY = [
    *(np.add, np.subtract, np.multiply, np.multiply, np.maximum, np.minimum),
    *(lambda u, v: u / (1 + v * v), lambda u, v: np.sqrt(u * u + v * v)),
    *(
        lambda u, v: (2 + np.cos(u)) ** np.tanh(v),
        lambda u, v: np.log(np.exp(u / 4) + np.exp(v / 4)),
    ),
]


def random_formula(rng, depth):
    """A function of two numbers, arrays or expressions."""
    if depth == 0:
        a, b, c = rng.normal(size=3) * (rng.random(3) < 0.7)
        return (
            (lambda x, y: (a or 1.0) * x + c)
            if rng.random() < 0.5
            else (lambda x, y: a * x + y + b)
        )
    first, second = random_formula(rng, depth - 1), random_formula(rng, rng.integers(depth))
    if rng.random() < 0.5:
        unary = UNARY[rng.integers(len(UNARY))]
        return lambda x, y: unary(first(x, y))
    binary = BINARY[rng.integers(len(BINARY))]
    return lambda x, y: binary(first(x, y), second(x, y))


def random_model(seed, units=(1.0, 1.0, 1.0)):
    """A problem, and the best value at feasible points of a grid."""
    rng = np.random.default_rng(seed)
    lower = rng.uniform(-2, 1, 2)
    upper = lower + rng.uniform(0.1, 3, 2)
    f, g, h, k = (random_formula(rng, depth) for depth in (rng.integers(1, 4), 1, 2, 2))
    grid = np.meshgrid(*np.linspace(lower, upper, 81).T)
    x, y = (
        tw.Variable(lower=lower[i] * units[i], upper=upper[i] * units[i]) / units[i] for i in (0, 1)
    )
    objective, values, constraints = f(x, y) + g(x, y), f(*grid) + g(*grid), []
    if seed % 3:
        level = np.quantile(h(*grid), 0.4)
        constraints, values = [h(x, y) <= level], np.where(h(*grid) <= level, values, np.nan)
    if seed % 3 == 2:  # A third variable is tied to the others by a nonlinear equality.
        z = tw.Variable()
        constraints.append(z == k(x, y))
        objective, values = objective + z, values + k(*grid)
    if seed % 2:
        return tw.Problem(maximize=units[2] * objective, subject_to=constraints), np.nanmax(values)
    return tw.Problem(minimize=units[2] * objective, subject_to=constraints), np.nanmin(values)


@pytest.mark.parametrize("seed", range(48))
def test_bound_holds_on_random_models_in_any_units(seed):
    bounds = []
    for units in (1.0, 1.0, 1.0), 10.0 ** np.random.default_rng(seed).integers(-12, 13, 3):
        problem, best = random_model(seed, units)
        relaxed = problem.relax()
        result = relaxed.solve()
        assert relaxed.is_bound
        assert result.status == "optimal"
        bounds.append(result.original_bound / units[2])
        assert (bounds[-1] - best) * (-1 if problem.maximizes else 1) <= 1e-9 * (1 + abs(best))
    assert bounds[1] == pytest.approx(bounds[0], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_sparsity_bound_and_refit_bracket_enumeration(seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-6, 7, 4)
    design, target = rng.normal(size=(12, 4)), rng.normal(size=12)
    lower, upper = -rng.uniform(2, 4, 4), rng.uniform(2, 4, 4)
    x = tw.Variable(4, lower=lower * units, upper=upper * units)
    loss, weight, most = tw.sum_squares(design / units @ x - target), 0.8 * (seed % 2), 2 + seed % 2
    relaxed = tw.Problem(loss + weight * tw.norm0(x), subject_to=[tw.norm0(x) <= most]).relax()
    best = target @ target
    for count in range(1, most + 1):
        for subset in itertools.combinations(range(4), count):
            fit, squares = np.linalg.lstsq(design[:, subset], target)[:2]
            assert abs(fit).max() < 2
            best = min(best, squares[0] + weight * count)
    refitted = relaxed.refit()
    assert np.count_nonzero(refitted[x]) <= most
    assert refitted.objective == pytest.approx(refitted[relaxed.original.objective])
    assert refitted.certificate.bound - 1e-9 <= best <= refitted.objective + 1e-9
    assert refitted.status == "best_found" or refitted.objective == pytest.approx(best)


@pytest.mark.parametrize(
    ("function", "truth", "least", "most"),
    [
        (Transcendental("sin"), np.sin, -30, 30),
        (Transcendental("cos"), np.cos, -4, 4),
        (Transcendental("tan"), np.tan, 1.6, 4.7),
        (Transcendental("gammaln"), special.gammaln, 0, 6),
        (Special("cbrt"), np.cbrt, -2, 2),
        (Special("arccos"), np.arccos, -1, 1),
        (Special("i1"), special.i1, -3, 3),
        (Sigmoid(), special.expit, -40, 40),
        (Power(5.0), lambda u: u**5, -1e6, 1e6),
        (Power(-1.0), lambda u: 1 / u, -1e-9, 0),
        (Log(), np.log, 0, 5),
        (XLogX(), lambda u: u * np.log(u), 0, 2),
    ],
)
@pytest.mark.parametrize("side", [1, -1])
def test_lines_stay_on_their_side_and_touch(function, truth, least, most, side):
    lower, upper = np.sort(np.random.default_rng(0).uniform(least, most, (2, 30)), axis=0)
    lower[0], upper[0] = least, most
    with np.errstate(all="ignore"):
        graph = Graph(function, lower, upper)
        entries, slopes, intercepts = graph.lines(side, 5)
        low, high = graph.range()
    points = np.linspace(lower, upper, 4001)[1:-1]
    values = truth(points)
    rounding = 1e-13 * abs(values).max(axis=0)
    assert ((low - rounding <= values) & (values <= high + rounding)).all()
    clearance = (side * (values[:, entries] - slopes * points[:, entries] - intercepts)).min(axis=0)
    assert set(entries) >= set(range(1, 30))
    assert (clearance >= -rounding[entries]).all()
    assert np.median(clearance / np.ptp(values, axis=0)[entries]) < 1e-2
