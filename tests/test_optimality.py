"""What earns `local`, at points whose nature is known, in any units."""

import mgh
import numpy as np
import pytest

import talweg as tw
from talweg.forms.optimality import judge, ran_off
from talweg.reformulate.smooth.lowering import lower
from talweg.solving import Instance

INF = np.inf
TIMES = np.linspace(0.0, 2.0, 9)
SIDES, LABELS = np.array([-3.0, -1, 0, 0, 2, 4]), np.array([-1.0, -1, -1, 1, 1, 1])


def case(objective, at, equal=None, below=None, bounds=(-INF, INF)):
    return objective, np.array(at, float), equal, below, bounds


def hs46(x):
    return (x[0] - x[1]) ** 2 + (x[2] - 1) ** 2 + (x[3] - 1) ** 4 + (x[4] - 1) ** 6


def hs46_rows(x):
    return [x[0] ** 2 * x[3] + np.sin(x[3] - x[4]) - 1, x[1] + x[2] ** 4 * x[3] ** 2 - 2]


def powell(x):
    squares = (x[0] + 10 * x[1]) ** 2 + 5 * (x[2] - x[3]) ** 2
    return squares + (x[1] - 2 * x[2]) ** 4 + 10 * (x[0] - x[3]) ** 4


def separable(x):
    return tw.sum(tw.softplus(-LABELS * (SIDES * x[0] + x[1])))


def decay(amplitude, rate):
    return tw.sum_squares(amplitude * np.exp(-rate * TIMES) - 6 * np.exp(-TIMES))


def merging(x):
    """The data are a limit of the model, as its two rates meet."""
    model = x[0] * np.exp(-x[2] * TIMES) + x[1] * np.exp(-x[3] * TIMES)
    return tw.sum_squares(model - (1 + TIMES) * np.exp(-TIMES))


def step_through_a_point(x):
    """The data are a step, but for one point on its edge, which pins one mixture of the weights."""
    heights = np.where(TIMES == 0.5, np.tanh(0.3), np.sign(TIMES - 0.5))
    return tw.sum_squares(x[2] * np.tanh(x[0] * TIMES + x[1]) - heights) + 1


def circle(x):
    return [x @ x - 2]


MINIMA = {
    "bowl": case(lambda x: (x[0] - 1) ** 2 + np.cosh(x[1] - 2), [1, 2]),
    "nearly at zero": case(lambda x: x @ x, [1e-20, -3e-19]),
    "zero estimate": case(lambda x: tw.sum_squares(x[0] + x[1] * TIMES - 3), [3, 1e-17]),
    "perfect fit": case(lambda x: decay(x[0], x[1]), [6 + 1e-10, 1]),
    "quartic": case(lambda x: x[0] ** 4, [0]),
    "near a quartic": case(lambda x: (x[0] - 1) ** 4 + (x[1] - 2) ** 6, [1.0001, 1.999]),
    "Powell": case(powell, [1e-5, -1e-6, 2e-5, 2e-5]),
    "quartic form": case(lambda x: x[0] ** 4 + x[1] ** 4 - 1.9 * (x[0] * x[1]) ** 2, [0, 0]),
    "circle of minima": case(lambda x: (x @ x - 1) ** 2, [0.6, 0.8]),
    "product of parameters": case(lambda x: decay(x[0] * x[1], x[2]), [2, 3, 1]),
    "sum of parameters": case(lambda x: decay(x[0] + x[1], x[2]), [2, 4, 1]),
    "amplitude and its log": case(lambda x: decay(x[0] + np.exp(x[1]), x[2]), [5, 0, 1]),
    "ratio of parameters": case(
        lambda x: tw.sum_squares(x[0] / (x[1] + x[2] * TIMES) - 3 / (1 + 2 * TIMES)),
        [0.9, 0.3, 0.6],
    ),
    "direction alone": case(lambda x: -(x @ [3, 4]) / np.sqrt(x @ x), [0.3, 0.4]),
    "direction and amplitude": case(
        lambda x: tw.sum_squares(x[2] * (x[0] + x[1] * TIMES) / tw.norm2(x[:2]) - 3 - 4 * TIMES),
        [3, 4, 5],
    ),
    "difference far from zero": case(lambda x: decay(x[0] - x[1], x[2]), [1e6 + 6, 1e6, 1]),
    "unused variable": case(lambda x: np.cos(x[0]), [np.pi, 5]),
    "slack of a hinge": case(lambda x: tw.pos(np.sinh(x[0]) - 2) ** 2 + np.cos(x[1]), [1, np.pi]),
    "curved valley": case(lambda x: (x[1] - x[0] ** 2) ** 2 + x[0] ** 6, [0, 0]),
    "concave at a bound": case(lambda x: -x @ x, [1, -2], bounds=([0, -2], 1)),
    "cubic at a bound": case(lambda x: x[0] ** 3, [0], bounds=(0, INF)),
    "just off a bound": case(lambda x: np.sin(x[0]) + x[1] ** 2, [1e-12, 0], bounds=([0, -1], 1)),
    "root at a bound": case(lambda x: np.sqrt(x[0]) + (x[1] - 1) ** 2, [0, 1], bounds=(0, 3)),
    "copositive": case(lambda x: x @ x + 4 * x[0] * x[1], [0, 0], bounds=(0, INF)),
    "edge of minima": case(lambda x: x[0] * x[1], [0, 3], bounds=(0, INF)),
    "pinned": case(lambda x: x[0] ** 2 - x[1] ** 2, [0, 0], bounds=([-1, 0], [1, 0])),
    "on a circle": case(tw.sum, [-1, -1], equal=circle),
    "in a disc": case(tw.sum, [-1, -1], below=circle),
    "redundant": case(tw.sum, [-1, -1], equal=lambda x: [x @ x - 2, (x @ x) ** 2 - 4]),
    "opposed rows": case(tw.sum, [-1, -1], below=lambda x: [x @ x - 2, 2 - x @ x]),
    "saddle made safe": case(
        lambda x: x[0] ** 2 - x[1] ** 2, [0, 0], equal=lambda x: [x[0] - 2 * x[1]]
    ),
    "weak rows": case(
        lambda x: x[0] ** 2 - x[1] ** 2, [0, 0], below=lambda x: [2 * x[1] - x[0], -2 * x[1] - x[0]]
    ),
    "row of vanishing terms": case(
        lambda x: x[1] + (x[2] - 1) ** 2, [1e-17, 3e-18, 1], equal=lambda x: [x[1] - x[0] ** 2]
    ),
    "quartic by a row": case(lambda x: x[1], [0, 0], below=lambda x: [x[0] ** 4 - x[1]]),
    "HS46": case(hs46, [1, 1, 1, 1, 1], equal=hs46_rows),
    "feasibility": case(lambda x: 0.0, [1, 1], equal=circle),
}
DESCENTS = {
    "slope": case(lambda x: (x[0] - 1) ** 2, [3]),
    "line": case(lambda x: x[0], [3]),
    "maximum": case(lambda x: (x[0] ** 2 - 1) ** 2, [0]),
    "saddle": case(lambda x: x[0] * x[1], [0, 0]),
    "cubic": case(lambda x: x[0] ** 3, [0]),
    "near a cubic": case(lambda x: x[0] ** 3, [1e-9]),
    "shifted cubic": case(lambda x: (x[0] - 1) ** 3 + (x[1] - 2) ** 2, [1 + 1e-9, 2]),
    "monkey saddle": case(lambda x: x[0] ** 3 - 3 * x[0] * x[1] ** 2, [0, 0]),
    "triple product": case(lambda x: x[0] * x[1] * x[2], [0, 0, 0]),
    "quartic maximum": case(lambda x: x[1] ** 2 - x[0] ** 4, [0, 0]),
    "narrow cone": case(lambda x: x[0] ** 4 + x[1] ** 4 - 2.01 * (x[0] * x[1]) ** 2, [0, 0]),
    "Peano": case(lambda x: (x[1] - x[0] ** 2) * (x[1] - 2 * x[0] ** 2), [0, 0]),
    "sloping valley": case(lambda x: (x[1] - x[0] ** 2) ** 2 + x[0] ** 5, [0, 0]),
    "top of a sigmoid": case(lambda x: tw.sigmoid(x[0]), [60]),
    "wrong bound": case(lambda x: np.sin(x[0]), [1], bounds=(0.5, 1)),
    "concave at a weak bound": case(lambda x: -(x[0] ** 2), [0], bounds=(0, 1)),
    "not copositive": case(
        lambda x: x @ x + 20 * x[0] * x[1] - 3 * x[1] * x[2] + 20 * x[0] * x[2],
        [0, 0, 0],
        bounds=(0, 1),
    ),
    "triple product in a corner": case(lambda x: -x[0] * x[1] * x[2], [0, 0, 0], bounds=(0, 1)),
    "top of a circle": case(tw.sum, [1, 1], equal=circle),
    "top of a disc": case(tw.sum, [1, 1], below=circle),
    "outside a disc": case(tw.sum, [1, 1], below=lambda x: [2 - x @ x]),
    "cubic by a row": case(lambda x: x[1], [0, 0], equal=lambda x: [x[1] - x[0] ** 3]),
    "quartic maximum just off a sphere": case(
        lambda x: (x[0] - x[1]) ** 2 - (x[0] + x[1] - 2 * x[2]) ** 4,
        [1 + 1e-9, 1 + 1e-9, 1 + 1e-9],
        equal=lambda x: [x @ x - 3],
    ),
    "weak row": case(lambda x: x[0] ** 2 - x[1] ** 2, [0, 0], below=lambda x: [x[0] - x[1]]),
}
NO_MINIMA = {
    "asymptote": case(lambda x: np.exp(-x[0]), [50]),
    "underflow": case(lambda x: np.exp(-x[0]) + (x[1] - 1) ** 2, [800, 1]),
    "asymptote beside a bowl": case(lambda x: np.exp(-x[0]) + np.cosh(x[1] - 1), [60, 1]),
    "slow asymptote": case(lambda x: 1 / x[0], [1e20]),
    "tail of a well": case(lambda x: -np.exp(-((x[0] - 3) ** 2)), [20]),
    "far tail of a well": case(lambda x: -np.exp(-((x[0] - 300) ** 2)), [7]),
    "tail of a hill": case(lambda x: np.exp(-(x[0] ** 2)), [10]),
    "foot of a sigmoid": case(lambda x: tw.sigmoid(x[0]), [-60]),
    "saturated tanh": case(lambda x: (np.tanh(x[0]) - 2) ** 2, [30]),
    "separable": case(separable, [40, 0]),
    "separable, rotated": case(lambda x: separable([x[0] + x[1], x[0] - x[1]]), [20, 20]),
    "asymptote by a row": case(
        lambda x: x[1] ** 2, [1e10, 1e-10], equal=lambda x: [x[0] * x[1] - 1]
    ),
    "cubic along a parabola": case(
        lambda x: x[0] * x[1], [1e-9, 1e-18], equal=lambda x: [x[1] - x[0] ** 2]
    ),
    "merging exponentials": case(merging, [10000.5, -9999.5, 1 - 5e-5, 1 + 5e-5]),
    "hyperbolic valley": case(lambda x: (x[0] * x[1] - 1) ** 2 + (x[0] + 1e-4) ** 2, [1e-10, 1e10]),
    "pole": case(lambda x: np.log(420 - x[0]) + np.cos(x[1]), [420 - 1e-12, np.pi]),
    "cone of steps": case(
        lambda x: tw.sum(tw.sigmoid(-x[0] * (TIMES + 0.1) - x[1] * np.cos(9 * TIMES)) + 1), [400, 1]
    ),
    "spike on one point": case(
        lambda x: tw.sum_squares(x[0] * np.exp(-x[1] * TIMES[1:]) - np.eye(8)[0]) + 1,
        [np.exp(50), 200],
    ),
    "merged exponentials": case(merging, [1e10 + 0.5, 0.5 - 1e10, 1 - 5e-11, 1 + 5e-11]),
    "Beale's valley": case(mgh.CASES["beale"].objective, [-9.911e7, 1 + 1e-8]),
    "Powell's valley": case(
        lambda x: 1e8 * mgh.CASES["powell_badly_scaled"].objective(x), [1e-12, 1e8]
    ),
    "step through one point": case(step_through_a_point, [4e4, 0.3 - 2e4, 1]),
    "kink": case(lambda x: abs(x[0] - 1) + np.cos(x[1]), [1, np.pi]),
    "concave kink": case(lambda x: x[0] ** 2 - abs(x[0]), [0]),
    "infeasible": case(tw.sum, [-2, -2], equal=circle),
}
#: Seeds of the units, and constants to add to the objective. Seed 0 leaves the units alone.
DISGUISES = [(0, 0.0), (0, 1.0), (1, 0.0), (2, 1.0), (3, 1e4), (4, 0.0)]


def smooth(objective, constraints=()):
    problem = tw.Problem(objective, subject_to=constraints)
    return lower(Instance(problem._statement, {}).model)


def posed(example, seed, constant):
    objective, at, equal, below, bounds = example
    random = np.random.default_rng(seed)

    def units(size=None):
        return 10.0 ** (random.uniform(-12, 12, size) * bool(seed))

    # Powers of two leave exact points exact.
    scales = 2.0 ** np.round(np.log2(units(len(at))))
    y = tw.Variable(len(at), lower=bounds[0] * scales, upper=bounds[1] * scales)
    x = y / scales
    rows = [units() * row == 0 for row in (equal(x) if equal else ())]
    rows += [units() * row <= 0 for row in (below(x) if below else ())]
    return smooth(units() * (objective(x) + constant), rows), at * scales, scales


@np.errstate(all="ignore")
def verdict_at(form, x):
    return judge(form, form.rows.at(x), None, 1e-6)


@pytest.mark.parametrize("name", MINIMA)
def test_minima_are_local(name):
    for disguise in DISGUISES:
        form, x, scales = posed(MINIMA[name], *disguise)
        verdict = verdict_at(form, x)
        assert verdict.status == "local", (disguise, verdict.message)
        assert verdict.point.x / scales == pytest.approx(x / scales, abs=2e-3)
        assert max(verdict.stationarity, verdict.violation, verdict.complementarity) <= 1e-6


@pytest.mark.parametrize("name", DESCENTS)
def test_an_escape_is_lower_and_feasible(name):
    for disguise in DISGUISES:
        form, x, _ = posed(DESCENTS[name], *disguise)
        verdict = verdict_at(form, x)
        assert verdict.status == "limit", disguise
        assert verdict.escape is not None, (disguise, verdict.message)
        after = form.rows.at(np.clip(x + verdict.escape, form.lower, form.upper))
        assert after.value[0] < form.rows.at(x).value[0], disguise
        excess = np.where(form.is_equality, abs(after.value[1:]), after.value[1:])
        assert (excess <= 1e-9 * after.magnitudes()[1:]).all()


@pytest.mark.parametrize("name", NO_MINIMA)
def test_plateaus_and_kinks_are_not_local(name):
    for disguise in DISGUISES:
        form, x, _ = posed(NO_MINIMA[name], *disguise)
        assert verdict_at(form, x).status != "local", disguise


def test_a_figure_that_can_move_and_turn_is_local_far_from_zero():
    x = tw.Variable(4)
    form = smooth((tw.sum_squares(x[:2] - x[2:]) - 25) ** 2 + 1)
    assert verdict_at(form, 1e6 + np.array([3.0, 4, 0, 0])).status == "local"


def test_multipliers_and_prices_are_recomputed():
    x = tw.Variable(3, lower=[-INF, -INF, 0.5])
    form = smooth(x[0] + x[1] + 3 * x[2], [x[0] ** 2 + x[1] ** 2 <= 2, x[0] * x[2] <= 7])
    with np.errstate(all="ignore"):
        verdict = judge(form, form.rows.at(np.array([-1, -1, 0.5])), np.array([9.0, 1e-3]), 1e-6)
    assert verdict.status == "local"
    assert verdict.multipliers == pytest.approx([0.5, 0])
    assert verdict.prices == pytest.approx([0, 0, 3])


def chain(x):
    return tw.sum_squares(tw.diff(x)) + tw.sum((x**2 - 1) ** 2)


def coupled(x):
    """Its Hessian is full, so only products with it can be afforded."""
    return tw.sum((x**2 - 1) ** 2) + np.cosh(tw.mean(x) - 1)


LARGE = {
    "minimum": (lambda y: (y - 1) ** 2, True),
    "quartic": (lambda y: (y - 1) ** 4, True),
    "saddle": (lambda y: -((y - 1) ** 2), False),
    "cubic": (lambda y: (y - 1) ** 3, False),
    "near a cubic": (lambda y: (y - 1 + 1e-9) ** 3, False),
    "quartic maximum": (lambda y: -((y - 1) ** 4), False),
    "asymptote": (lambda y: np.exp(-60 * y), False),
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("body", [chain, coupled])
def test_one_odd_coordinate_among_thousands(body, constrained, name):
    odd, is_minimum = LARGE[name]
    scales = 2.0 ** np.random.default_rng(0).integers(-30, 30, 4001)
    x = tw.Variable(len(scales)) / scales
    rows = [x[:1000] * x[1000:2000] == 1] if constrained else []
    verdict = verdict_at(smooth(body(x[:-1]) + odd(x[-1]) + 1, rows), scales)
    assert (verdict.status == "local") == is_minimum, verdict.message
    assert is_minimum or name == "asymptote" or verdict.escape is not None


@pytest.mark.parametrize("size", [60, 2000])
@pytest.mark.parametrize("odd", [lambda y: y**4, lambda y: -(y**4), lambda y: y**5])
@pytest.mark.parametrize("offset", [0, 1e-5])
def test_one_odd_coordinate_among_flat_ones(offset, odd, size):
    x = tw.Variable(size)
    objective = tw.sum((x[:37] - 1) ** 4) + odd(x[37] - 1) + tw.sum((x[38:] - 1) ** 4)
    verdict = verdict_at(smooth(objective + 1), np.full(size, 1.0 + offset))
    assert (verdict.status == "local") == (odd(-1) == 1)


@pytest.mark.parametrize(
    ("objective", "rows", "far", "status"),
    [
        (lambda x: x[0] ** 3 + (x[1] - 1) ** 2, None, [-1e30, 1], "unbounded"),
        (lambda x: -np.exp(x[0]) + x[1] ** 2, None, [600, 0], "unbounded"),
        (lambda x: -np.log(x[0]) + x[1] ** 2, None, [1e50, 0], "unbounded"),
        (lambda x: -x[0] * x[1], lambda x: [x[0] == x[1]], [1e20, 1e20], "unbounded"),
        (lambda x: 1 / x[0] + x[1] ** 2, None, [1e30, 0], "limit"),
        (lambda x: (1e-40 * x[0] - 1) ** 2 + x[1] ** 2, None, [1e30, 0], "limit"),
        (lambda x: -x[0], lambda x: [x @ x <= 1e80], [1e30, 0], "limit"),
    ],
)
def test_only_a_ray_that_keeps_falling_is_unbounded(objective, rows, far, status):
    x = tw.Variable(2)
    form = smooth(objective(x), rows(x) if rows else ())
    assert ran_off(form, np.ones(2), form.rows.at(np.array(far, float))).status == status


@pytest.mark.parametrize("at", [-40.0, -80.0, -900.0])
@pytest.mark.parametrize("tied", [False, True])
def test_a_large_constrained_model_does_not_hide_an_asymptote(at, tied):
    x = tw.Variable(302)
    frame, tail = x[:300].reshape(150, 2), x[300:]
    rows = [frame.T @ frame == np.eye(2), tail[1] == (tail[0] if tied else at)]
    point = np.append(-np.eye(150, 2), [at, at])
    cubes = tw.sum(frame**3)
    assert verdict_at(smooth(cubes + tw.exp(tail[0]), rows), point).status == "limit"
    assert verdict_at(smooth(cubes + (tail[0] - at) ** 2, rows), point).status == "local"


def test_a_peak_narrowed_onto_one_datum_is_not_local():
    times, heights = np.arange(6.0), np.array([1.1, 0.9, 1.2, 1.0, 0.8, 6.0])
    b = tw.Variable(4)
    form = smooth(tw.sum_squares(b[0] + b[1] * np.exp(-(((times - b[2]) / b[3]) ** 2)) - heights))
    for distance, width in (1, 0.28), (3, 0.4), (5, 0.5), (12, 0.75), (15, 0.8):
        point = np.array([1, 5 * np.exp((distance / width) ** 2), 5 + distance, width])
        assert verdict_at(form, point).status != "local", distance


def test_a_growth_curve_saturated_to_the_edge_of_overflow_is_not_local():
    times = np.arange(1.0, 16.0)
    heights = 700 / (1 + np.exp(5 - 0.75 * times))
    c = tw.Variable(2, start=[100, 0.1])
    level, rate = tw.Problem(tw.sum_squares(c[0] * np.exp(c[1] * times) - heights)).solve()[c]
    b = tw.Variable(4)
    form = smooth(tw.sum_squares(b[0] / (1 + np.exp(b[1] - b[2] * times)) ** (1 / b[3]) - heights))
    for power in 120, 170:
        point = np.array([level * np.exp(-70 / power), 70, -rate * power, -power])
        assert verdict_at(form, point).status != "local"
