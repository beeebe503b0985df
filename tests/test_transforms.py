"""Transforms, the steps that undo them, and the hand-over from one route to the next."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import talweg as tw
from talweg import routes, transforms
from talweg.reformulate.steps.reduction import Reduction
from talweg.routes.plan import Outcome, Plan
from talweg.solving import Instance

RNG = np.random.default_rng(0)
N, P = 30, 8
A = RNG.standard_normal((N, P))
B = A[:, :3] @ [2.0, -1.0, 0.5] + RNG.standard_normal(N)
LABELS = np.sign(B)
MU = tw.Parameter(6.0, name="mu")
x, z, u = (tw.Variable(P, name=name) for name in "xzu")
r, xi = tw.Variable(N, name="r"), tw.Variable(N, name="xi")
t, c = tw.Variable(name="t"), tw.Variable(name="c")
LOSS = 0.5 * tw.sum_squares(A @ x - B)
LASSO = tw.Problem(LOSS + MU * tw.norm1(x))
MARGIN = LABELS * (A @ x + c)
RIDGE = 0.5 * tw.sum_squares(x)


def problem(objective, *constraints):
    return tw.Problem(objective, subject_to=constraints)


def reduction(written):
    return Reduction(Instance(written._statement, {}).model)


def assert_same(result, expected, written, atol=2e-5):
    assert result.status == expected.status == "optimal"
    assert result.objective == pytest.approx(expected.objective, rel=1e-7)
    assert result.objective == pytest.approx(result[written.objective], rel=1e-12)
    for variable in written.variables:
        assert_allclose(result[variable], expected[variable], atol=atol)
    for each in written.constraints:
        assert_allclose(result.multiplier(each), expected.multiplier(each), atol=10 * atol)


LASSOS = {
    "residual": problem(0.5 * tw.sum_squares(r) + MU * tw.norm1(x), r == A @ x - B),
    "residual on the left": problem(0.5 * r @ r + MU * tw.norm1(x), r + A @ x == B),
    "residual in a loop": problem(
        0.5 * tw.sum_squares(r) + MU * tw.norm1(x),
        [2 * r[i] == 2 * (A[i] @ x - B[i]) for i in range(N)],
    ),
    "copy": problem(LOSS + MU * tw.norm1(z), x == z),
    "reversed copy": problem(LOSS + MU / 2 * tw.norm1(z), z[::-1] == -2 * x),
    "two sides": problem(LOSS + MU * tw.sum(u), -u <= x, x <= u),
    "two scaled sides": problem(LOSS + MU * tw.sum(u), -3 * u <= 3 * x, x - u <= 0, u >= 0),
    "stacked sides": problem(LOSS + MU * tw.sum(u), tw.concatenate([x - u, -x - u]) <= 0),
    "sides in a loop": problem(
        LOSS + MU * tw.sum(u), [[x[i] <= u[i], -u[i] <= x[i]] for i in reversed(range(P))]
    ),
    "magnitudes": problem(LOSS + MU * tw.sum(u), abs(x) <= u),
    "level": problem(LOSS + MU * t, tw.norm1(x) <= t),
    "nested levels": problem(LOSS + MU * t, tw.sum(u) <= t, abs(x) <= u),
    "everything": problem(
        t, 0.5 * r @ r + MU * tw.sum(u) <= t, r == A @ x - B, x == z, z <= u, -u <= z
    ),
    "maximised": tw.Problem(maximize=-LOSS - MU * tw.sum(u), subject_to=[-u <= x, x <= u]),
    "epigraph": transforms.epigraph(LASSO),
    "split": transforms.split(LASSO),
    "slack": transforms.slack(problem(LOSS + MU * tw.sum(u), -u <= x, x <= u)),
}


@pytest.mark.parametrize("name", LASSOS)
def test_a_lasso_keeps_its_route(name):
    written = LASSOS[name]
    result, explanation = written.solve(tol=1e-9), written.explain()
    assert result.method == explanation.route == "working-set"
    assert not result.message
    assert explanation.model.startswith("lasso")
    assert "1. " in explanation
    assert_allclose(result[x], LASSO.solve()[x], atol=1e-9)
    assert (result[x] == 0).any()
    if name != "two scaled sides":  # Its three floors meet at zero, so the multipliers are many.
        assert_same(result, written.solve(method="conic", tol=1e-9), written)


@pytest.mark.parametrize("name", LASSOS)
def test_a_path_is_solved_together(name):
    written = LASSOS[name]
    path, plain = written.path(MU, count=5), LASSO.path(MU, count=5)
    assert_allclose(path.values, plain.values)
    assert_allclose(path[x], plain[x], atol=1e-8)
    alone = written.solve(parameters={MU: path.values[1]})
    assert_same(path[1], alone, written)


@pytest.mark.parametrize(
    "written",
    [
        problem(LOSS + tw.sum_squares(z), z == MU * x),
        problem(LOSS + MU * t, MU * tw.norm1(x) <= t),
        problem(LOSS + t, MU * tw.norm1(x) <= (1 + MU) * t),
    ],
)
def test_a_parameter_that_is_not_a_factor_is_not_taken_for_one(written):
    values = [3.0, 0.5]
    for value, result in zip(values, written.path(MU, values), strict=True):
        assert_same(result, written.solve(parameters={MU: value}), written)


BOXED = tw.Variable(P, name="boxed", lower=-0.2, upper=1.0)
FLOORED = tw.Variable(N, name="xi", lower=0)
FAST = {
    "declared bounds on a copy": problem(LOSS, BOXED == -2 * x + 0.1),
    "stated bounds on a copy": problem(LOSS + tw.norm1(z), x == z, z >= -0.3, 2 * x <= 2),
    "bounds on both": problem(LOSS, -x == z, z <= 0.5, x <= 1, z >= -1.5),
    "slack bounds": transforms.slack(problem(LOSS, x >= 0, x <= 1)),
    "shifted copy": problem(LOSS + 6 * tw.norm1(z), z == x - 1),
    "logistic": problem(tw.sum(tw.softplus(-r)) + tw.norm1(x), r == MARGIN),
    "squared slacks": problem(RIDGE + tw.sum_squares(FLOORED), MARGIN >= 1 - FLOORED),
    "free squared slacks": problem(RIDGE + tw.sum_squares(xi), MARGIN >= 1 - xi),
    "squared level": problem(t**2 + RIDGE, tw.norm2(A @ x - B) <= t),
}


@pytest.mark.parametrize("name", FAST)
def test_other_fits_keep_their_routes(name):
    written = FAST[name]
    result = written.solve(tol=1e-10)
    assert result.method in ("working-set", "least-squares")
    assert not result.message
    assert_same(result, written.solve(method="conic", tol=1e-9), written, atol=2e-4)


def test_multipliers_balance_where_a_bound_meets_a_kink():
    copy, floor = x == z, z >= 0
    result = problem(LOSS + tw.norm1(z), copy, floor).solve()
    assert_allclose(result.multiplier(copy), A.T @ (B - A @ result[x]), atol=1e-9)
    assert abs(result.multiplier(copy) + result.multiplier(floor)).max() <= 1 + 1e-9


OVER, UNDER = tw.Variable(N, lower=0), tw.Variable(N, lower=0)
ERROR = A @ x + c - B
KINKED = {
    "declared floor": (problem(RIDGE + tw.sum(FLOORED), MARGIN >= 1 - FLOORED), "pos"),
    "stated floor": (problem(RIDGE + tw.sum(xi), MARGIN >= 1 - xi, xi >= 0), "pos"),
    "norm of slacks": (problem(RIDGE + tw.norm1(xi), MARGIN >= 1 - xi, xi >= 0), "pos"),
    "deviations": (problem(tw.sum(r), -r <= ERROR, ERROR <= r), "abs"),
    "standard form": (problem(tw.sum(OVER + UNDER), ERROR == OVER - UNDER), "pos"),
    "quantile": (problem(tw.sum(r), r >= 0.31 * ERROR, r >= -0.69 * ERROR), "pinball"),
    "minimax": (problem(t, -t <= ERROR, ERROR <= t), "abs max"),
    "minimax in a loop": (problem(t, [[-t <= e, e <= t] for e in ERROR]), "max"),
    "ball": (problem(LOSS, -u <= x, x <= u, tw.sum(u) <= 2), "abs"),
}


@pytest.mark.parametrize("name", KINKED)
def test_floors_become_kinks(name):
    written, functions = KINKED[name]
    model = reduction(written).model
    assert {call.function.name for call in model.calls} - {"square"} == set(functions.split())
    assert {variable.name for variable in model.layout.variables} <= {"x", "c"}
    result, expected = written.solve(tol=1e-9), written.solve(method="conic", tol=1e-9)
    if name == "norm of slacks":
        # At xi = 0 the norm's slope is anything in [-1, 1], and the floor's multiplier with it.
        margins, floor = written.constraints
        slopes = result.multiplier(margins) + result.multiplier(floor)
        assert min(result.multiplier(floor)) >= 0
        assert max(slopes) <= 1 + 1e-9
        assert_allclose(slopes[result[xi] > 1e-9], 1)
        written = problem(written.objective, margins)
    assert_same(result, expected, written, 2e-4)


def test_slopes_give_the_multipliers_of_a_hinge():
    written, _ = KINKED["stated floor"]
    margins, floor = written.constraints
    expected, steps = written.solve(method="conic", tol=1e-9), reduction(written)
    flat = np.hstack([expected[variable] for variable in steps.model.layout.variables])
    (hinge,) = (call for call in steps.model.calls if call.function.name == "pos")
    assert np.isnan(steps.point(flat, np.zeros(2 * N), {}).multipliers[:N]).all()
    point = steps.point(flat, np.zeros(2 * N), {hinge: expected.multiplier(margins)})
    assert_allclose(point.multipliers[N:], expected.multiplier(floor), atol=1e-6)


@pytest.mark.parametrize(
    "written",
    [
        problem(LOSS - tw.sum(u), abs(x) <= u),
        problem(LOSS + tw.sum(u), abs(x) <= u, u <= 1),
        problem(LOSS + tw.sum(u), abs(x) <= u, tw.sum(u) >= 9),
        problem(LOSS + tw.sum_squares(u - 1), abs(x) <= u),
        problem(LOSS + tw.sum(u) + tw.sum_squares(u), A[:P] @ x <= u),
        problem(LOSS + tw.sum(u), abs(x[1:]) <= u[1:]),
        problem(LOSS + tw.sum(u), abs(x) <= u, tw.sum_squares(u - 1) <= 1),
        problem(LOSS + tw.sum(BOXED), BOXED == A[:P] @ x),
    ],
)
def test_a_variable_stays_unless_that_is_exact(written):
    assert not reduction(written).steps


def test_a_linear_program_is_solved_as_written():
    written = transforms.slack(problem(B[:P] @ x, A @ x <= 1))
    assert reduction(written).steps
    assert (written.explain().route, written.solve().method) == ("conic", "conic")
    assert "steps" not in written.explain()


def test_a_model_that_is_convex_only_once_reduced():
    floored = tw.Variable(P, lower=0.1)
    written = problem(tw.sum(tw.exp(x)) + tw.norm2(x - 1) + tw.sum(floored), abs(x) <= floored)
    assert_same(transforms.slack(written).solve(tol=1e-9), written.solve(tol=1e-9), written)


def test_a_conflict_names_the_constraints_as_written():
    constraints = [x == z, x >= 1, z <= 0]
    result = problem(LOSS, constraints).solve()
    assert result.status == "infeasible"
    assert all(each in result.conflict for each in constraints)


def test_a_ray_covers_the_eliminated_variables():
    result = problem(tw.sum(tw.softplus(-r)), r == np.sign(A[:, 0]) * (A @ x)).solve()
    assert result.status == "unattained"
    assert_allclose(result.direction(r), np.sign(A[:, 0]) * (A @ result.direction(x)))


TOTAL, CAP = tw.sum(x) == 1, (x <= np.r_[0.5, np.full(P - 1, np.inf)]).named("cap")
BALL = tw.sum_squares(x) <= 0.6
SENSES = {
    "minimize": tw.Problem(LOSS, subject_to=[TOTAL, CAP, BALL]),
    "maximize": tw.Problem(maximize=-LOSS, subject_to=[TOTAL, CAP, BALL]),
}


@pytest.fixture(params=SENSES, scope="module")
def solved(request):
    written = SENSES[request.param]
    return written, written.solve(tol=1e-9)


@pytest.mark.parametrize("transform", [transforms.epigraph, transforms.slack, transforms.split])
def test_exact_transforms_keep_values_and_multipliers(solved, transform):
    written, expected = solved
    restated = pickle.loads(pickle.dumps(transform(written)))
    result = restated.solve(tol=1e-8)
    assert len(restated.variables) > 1
    assert result.objective == pytest.approx(expected.objective, rel=1e-7)
    assert_allclose(result[x], expected[x], atol=1e-4)
    for each in TOTAL, BALL:
        assert result.multiplier(each) == pytest.approx(expected.multiplier(each), rel=1e-3)


def test_penalties(solved):
    written, expected = solved
    assert_allclose(transforms.penalize(written, 500, kind="l1").solve()[x], expected[x], atol=1e-4)
    penalised = transforms.penalize(written, [TOTAL])
    assert penalised.constraints == (CAP, BALL)
    price = 1e3 * penalised.solve(tol=1e-9)[TOTAL.excess]
    assert price == pytest.approx(expected.multiplier(TOTAL), rel=0.05)
    assert abs(transforms.penalize(written).solve().objective) < abs(expected.objective)


@pytest.mark.parametrize("norm", [None, 2])
def test_loosening_gains_the_multiplier(solved, norm):
    written, expected = solved
    gain = (
        expected.objective - transforms.loosen(written, 1e-3, norm=norm).solve(tol=1e-9).objective
    )
    assert abs(gain) == pytest.approx(1e-3 * abs(expected.multiplier(TOTAL)), rel=0.02)


def test_the_lagrangian_gives_the_dual_function(solved):
    written, expected = solved
    for multipliers in expected, {TOTAL: expected.multiplier(TOTAL)}:
        dual = transforms.lagrangian(written, multipliers).solve()
        assert dual.objective == pytest.approx(expected.objective, rel=1e-6)
    priced = transforms.lagrangian(written)
    values = zip(priced.parameters, map(expected.multiplier, written.constraints), strict=True)
    assert not priced.constraints
    assert priced.solve(parameters=dict(values)).objective == pytest.approx(expected.objective)


def test_transforms_print_as_written():
    penalty = tw.norm1(x)
    written = tw.Problem(tw.sum_squares(x - 1) + penalty)
    assert str(transforms.split(written).objective) == "sum_squares(y) + norm1(y2)"
    assert [str(each) for each in transforms.split(written).constraints] == [
        "y == x - 1",
        "x == y2",
    ]
    assert str(transforms.split(written, x).objective) == "sum_squares(x - 1) + norm1(y)"
    assert str(transforms.epigraph(written, penalty).objective) == "sum_squares(x - 1) + t"
    assert str(transforms.slack(problem(LOSS, x <= 1)).constraints[0]) == "x - 1 + s == 0"


@pytest.mark.parametrize(
    ("transform", "argument", "complaint"),
    [
        (transforms.slack, [TOTAL], "an equality already"),
        (transforms.slack, [x >= 0], "not a constraint of this problem"),
        (transforms.loosen, [BALL], "an inequality already"),
        (transforms.loosen, -1, "cannot be negative"),
        (transforms.penalize, t, "data or a parameter"),
        (transforms.lagrangian, {BALL: -1}, "cannot be negative"),
        (transforms.lagrangian, {CAP: [1, 2]}, "has shape"),
        (transforms.epigraph, RIDGE, "not a term"),
        (transforms.split, z, "not a variable part"),
    ],
)
def test_bad_arguments_are_named(transform, argument, complaint):
    with pytest.raises(tw.ModelError, match=complaint):
        transform(SENSES["minimize"], argument)


class Stalling(Plan):
    name = algorithm = "stalling"

    def __init__(self, model):
        self.model, self.size = model, model.layout.size

    def recognised(self):
        return "anything"

    def solve(self, start, driver):
        for _ in range(49):
            driver.record(1.0)
        return Outcome(tw.Status.LIMIT, 1.0, 0.5, 0.5, np.zeros(self.size), message="Stalled.")


def test_a_later_route_reports_its_own_work(monkeypatch):
    alone = LASSO.solve()
    monkeypatch.setattr(routes, "ROUTES", {"stalling": Stalling} | routes.ROUTES)
    result = LASSO.solve(max_iter=50)
    assert (result.status, result.method) == ("optimal", "working-set")
    assert result.iterations == len(result.history) == alone.iterations
    assert result.message == (
        "The stalling route failed its certificate, at a relative gap of 5.0e-01. "
        "This answer is from working-set."
    )
