"""The conic solver: exact answers in any units, honest statuses, and libraries that misbehave."""

import signal
import time

import numpy as np
import pytest
import scipy.sparse as sp

import talweg as tw
from talweg.forms.conic import Cones, Conic
from talweg.forms.conic_certificate import Dual, Judge
from talweg.reformulate.conic import lower
from talweg.solvers.conic import apart, attempts, backends, choice, conflict, solve
from talweg.solvers.conic.presolve import Presolved
from talweg.solvers.conic.program import Claim, Proposal
from talweg.solvers.conic.saddle import Saddle
from talweg.solvers.driver import Driver
from talweg.solving import Instance

UNITS = [1e-12, 1e-5, 1.0, 1e5, 1e12]
A4, B4 = np.array([[1.0, 2, 0], [0, 1, 1], [2, 0, 1], [1, 1, 3]]), np.array([4.0, -1, 3, 0])


def conic(objective, constraints=(), **options):
    return tw.Problem(objective, subject_to=list(constraints)).solve(method="conic", **options)


def form(linear, matrix, offset, zero=0, quadratic=None, lower=-np.inf, upper=np.inf):
    """A linear or quadratic program whose rows are all the user's."""
    width, height = len(linear), len(offset)
    return Conic(
        None if quadratic is None else sp.csc_array(np.array(quadratic, float)),
        np.array(linear, float),
        0.0,
        sp.csc_array(np.array(matrix, float).reshape(height, width)),
        np.array(offset, float),
        Cones(zero, height - zero),
        np.full(width, lower, float),
        np.full(width, upper, float),
        width,
        np.ones(height, bool),
        lambda x: x,
    )


@pytest.mark.parametrize("scale", UNITS)
@pytest.mark.parametrize("unit", UNITS)
def test_lasso_in_any_units(unit, scale):
    x = tw.Variable(3)
    fit = 0.5 * tw.sum_squares(A4 @ x - unit * B4) + unit * tw.norm1(np.array([0, 3, 3]) * x)
    result = conic(scale * fit)
    assert result.status == "optimal"
    assert result[x] / unit == pytest.approx([85 / 41, 0, -20 / 41], rel=1e-10, abs=0)
    assert result.objective / (scale * unit**2) == pytest.approx(158 / 41, rel=1e-12)


@pytest.mark.parametrize("unit", UNITS)
def test_bounds_hold_exactly_and_have_prices(unit):
    x = tw.Variable(4)
    floor, total = x >= 0, tw.sum(x) == unit
    result = conic(0.5 * tw.sum_squares(x - unit * np.array([0.9, 0.5, -0.3, 0.1])), [floor, total])
    assert result[x] / unit == pytest.approx([0.7, 0.3, 0, 0], rel=1e-12, abs=0)
    assert result.multiplier(floor) / unit == pytest.approx([0, 0, 0.5, 0.1], rel=1e-12, abs=0)
    assert result.multiplier(total) / unit == pytest.approx(0.2)


C = np.array([1.0, 2, 3])
#: For each kind of cone: the model of x in a given unit, and its solution.
CURVED = {
    "ball": (lambda x, s: (C @ x, [tw.norm2(x) <= s]), -C / np.sqrt(14)),
    "distance": (lambda x, s: (tw.norm2(x - s * C), [tw.sum(x) == s, x >= 0]), [0, 0, 1]),
    "logarithms": (lambda x, s: (-(C @ tw.log(x)), [tw.sum(x) == s]), C / 6),
    "entropy": (
        lambda x, s: (tw.sum(tw.xlogy(x, x)) + C @ x, [tw.sum(x) == s]),
        np.exp(-C) / np.exp(-C).sum(),
    ),
    "roots": (lambda x, s: (-(C @ tw.sqrt(x)), [tw.sum(x) <= s]), C**2 / 14),
    "powers": (lambda x, s: (C @ x**1.5, [tw.sum(x) == s]), C**-2 / (C**-2).sum()),
    "apex": (lambda x, s: (tw.norm2(x - s * C) + tw.sum(x) / 4, []), C),
    "group": (
        lambda x, s: (tw.sum_squares(x - s * C) / 2 + s * (3 * tw.norm2(x[:2]) + abs(x[2])), []),
        [0, 0, 2],
    ),
}


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("name", CURVED)
def test_curved_cones_are_polished(name, unit):
    model, expected = CURVED[name]
    x = tw.Variable(3)
    result = conic(*model(x, unit))
    assert result.status == "optimal"
    assert result[x] / unit == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("unit", UNITS)
def test_semidefinite_bound_is_true(unit):
    M = unit * np.random.default_rng(0).standard_normal((5, 4))
    X = tw.Variable(M.shape)
    result = conic(tw.sum_squares(X - M) / 2 + unit * tw.nuclear_norm(X))
    values = np.linalg.svd(M, compute_uv=False)
    kept = np.maximum(values - unit, 0)
    optimum = ((values - kept) ** 2).sum() / 2 + unit * kept.sum()
    assert result.status == "optimal"
    assert result.certificate.bound <= optimum * (1 + 1e-13) <= result.objective * (1 + 2e-13)


@pytest.mark.parametrize("loss", [tw.sum_squares, tw.norm1, tw.norm2, tw.norm_inf])
@pytest.mark.parametrize("unit", UNITS)
def test_zero_optimum(loss, unit):
    rng = np.random.default_rng(0)
    A, truth, x = rng.standard_normal((12, 4)), unit * rng.random(4), tw.Variable(4)
    result = conic(loss(A @ x - A @ truth))
    assert result.status == "optimal"
    assert result[x] == pytest.approx(truth, rel=1e-12, abs=0)


@pytest.mark.parametrize("loss", [tw.sum_squares, tw.norm1, tw.norm2, tw.norm_inf])
def test_zero_optimum_of_an_epigraph(loss):
    rng = np.random.default_rng(0)
    A, x, t = rng.standard_normal((9, 3)), tw.Variable(3), tw.Variable()
    result = conic(t, [loss(A @ x - A @ rng.random(3)) <= t])
    assert (result.status, result.objective) == ("optimal", pytest.approx(0, abs=1e-14))


@pytest.mark.parametrize("far", [1e6, 1e9, 1e12, 1e15, 1e18, 1e30])
def test_a_loose_bound_costs_no_digits(far):
    x = tw.Variable(3, lower=-far, upper=far)
    result = conic(x[0] + x[1], [x[0] - x[2] >= 0.1, x[1] + x[2] >= 0.7])
    assert (result.status, result.objective) == ("optimal", pytest.approx(0.8, rel=1e-6))


def test_feasibility_problem():
    x = tw.Variable(3)
    result = conic(0 * tw.sum(x), [tw.norm2(x - C) <= 1, tw.sum(x) == 5, tw.exp(x[0]) <= 2])
    assert (result.status, result.objective) == ("optimal", 0)


#: Of x >= 0, which runs off, and a free y: the objective, the constraints and the infimum.
NO_MINIMISER = {
    "exp": lambda x, y: (tw.exp(-x), [], 0),
    "reciprocal": lambda x, y: (x**-1, [], 0),
    "beside a square": lambda x, y: (x**-1 + (y - 1) ** 2 + y, [], 0.75),
    "softplus": lambda x, y: (tw.softplus(-x) + 1, [], 1),
    "hyperbola": lambda x, y: (tw.norm2(tw.stack([1, x])) - x, [], 0),
    "quotient": lambda x, y: (y**2 / x + (y - 1) ** 2, [], 0),
    "in a constraint": lambda x, y: (y, [tw.exp(-x) + 3 <= y], 3),
    "log": lambda x, y: (-tw.log(x), [], -np.inf),
    "log of log": lambda x, y: (-tw.log(tw.log(x)), [], -np.inf),
    "root": lambda x, y: (-tw.sqrt(x), [], -np.inf),
    "power": lambda x, y: (y**2 - x**0.3, [], -np.inf),
    "log_det": lambda x, y: (-tw.log_det(tw.diag(tw.stack([x, y])) + 1), [], -np.inf),
    "parabola": lambda x, y: (-y, [y**2 <= x], -np.inf),
}


@pytest.mark.parametrize(("unit", "scale"), [(1, 1), (1e-9, 1e6), (1e9, 1e-12)])
@pytest.mark.parametrize("name", NO_MINIMISER)
def test_an_infimum_without_a_minimiser(name, unit, scale):
    x, y = tw.Variable(lower=0), tw.Variable()
    objective, constraints, infimum = NO_MINIMISER[name](x / unit, y / unit)
    result = conic(scale * objective, constraints)
    assert result.status == ("unbounded" if infimum == -np.inf else "unattained")
    assert result.objective / scale == pytest.approx(infimum, rel=1e-9, abs=0)
    assert result.direction(x) > 0


def test_a_needlessly_large_point_does_not_pass_for_an_exact_fit():
    x = tw.Variable(2)
    program = lower(Instance(tw.Problem(abs(x[0] - x[1] - 0.3))._statement, {}).model).form
    judge = Judge(program)
    zero = Dual(0.0, np.zeros(len(program.offset)), np.zeros(3))
    with np.errstate(all="ignore"):
        gaps = [judge.gap(judge.primal(np.array([y + 0.3, y])), zero, 1e-6) for y in (1.0, 1e12)]
    assert gaps[0] <= 1e-6 < gaps[1]


def test_a_ray_that_gains_nothing_leaves_the_minimum_attained():
    x, y = tw.Variable(lower=0), tw.Variable()
    assert conic(y**2 / x + y**2 + 1).status == "optimal"
    assert conic(tw.pos(x**-1 - 1) + 1).status == "optimal"
    assert conic(x**-1 + 1e-8 * x).objective == pytest.approx(2e-4)


def test_constraints_that_hold_only_in_the_limit_give_no_infimum():
    x = tw.Variable(3)
    with pytest.warns(tw.ConvergenceWarning):
        result = conic(tw.exp(x[0]), [tw.exp(x[1]) + x[2] <= 1, x[2] >= 1])
    assert result.status in ("limit", "failed")


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("floor", [0, 1])
@pytest.mark.parametrize("term", [lambda x: tw.exp(-x), lambda x: x**-2.5])
def test_other_terms_do_not_hide_a_missing_minimiser(term, floor, size):
    x, t = tw.Variable(size, lower=0), tw.Variable()
    for fading in term(x), tw.exp(tw.Variable(size)):
        result = conic(tw.sum(fading) + abs(t - 1) + floor)
        assert (result.status, result.objective) == ("unattained", pytest.approx(floor))
    assert conic(tw.sum(term(x)) + abs(t - 1) + 1, [x <= 25]).status == "optimal"


@pytest.mark.parametrize("unit", UNITS)
def test_a_tiny_conflict_is_not_rounding(unit):
    x, y = tw.Variable(2), tw.Variable()
    assert conic(y, [y >= 1e-20 * unit, y <= 0]).status == "infeasible"
    rows = [x[0] + x[1] >= 1e-20 * unit, x <= 0, y >= 0]
    assert conic(y, rows).status == "infeasible"


@pytest.mark.parametrize("unit", UNITS)
def test_only_the_sharpest_row_that_is_met_excuses_a_violation(unit):
    def violation(rows, offset):
        judge = Judge(form([0, 0], [[-1, 0], *rows], unit * np.array([-1e-17, *offset])))
        return judge.excused(judge.primal(np.array([0, unit])), 1e-6).violation

    assert violation([[1, 1]], [1]) == 0
    assert violation([[1, 1]], [2]) == 1
    assert violation([[1, 1], [1e9, 1]], [1, 1]) > 0.99


def test_a_conflict_that_may_not_be_minimal_says_so(monkeypatch):
    monkeypatch.setattr(conflict, "_PATIENCE", -1)
    x = tw.Variable(2)
    result = conic(x[0], [tw.norm2(x) <= 1, x[0] + x[1] >= 2])
    assert result.status == "infeasible"
    assert "may not be needed" in result.message


def test_nothing_is_factored_after_the_time_limit(monkeypatch):
    driver = Driver(1e-6, time_limit=60)

    def late(program, effort):
        proposal = backends.clarabel(program, effort)
        driver.started -= 60
        return proposal

    monkeypatch.setattr(choice, "clarabel", late)
    monkeypatch.setitem(choice.NAMES, late, "Clarabel")
    monkeypatch.setattr(Saddle, "__init__", lambda *_: pytest.fail("factored"))
    x = tw.Variable(3)
    problem = tw.Problem(tw.log_sum_exp(A4 @ x) + 9 * tw.norm2(x - 1))
    assert solve(lower(Instance(problem._statement, {}).model).form, driver).x is not None


@pytest.mark.parametrize("unit", UNITS)
def test_conflict_is_minimal(unit):
    rows = [[-1, -1, 0], [1, 0, 0], [0, 1, 0], [1, 1, 1], [0, 1, -1]]
    offset = unit * np.array([-5, 2, 2, 9, 0])
    answer = solve(form([0, 0, 0], rows, offset, quadratic=np.eye(3)), Driver(1e-6))
    assert answer.status == "infeasible"
    assert answer.duals == pytest.approx([1, 1, 1, 0, 0], abs=0)


def test_conflicts_that_need_no_library():
    empty = solve(form([1], [0], [2], zero=1), Driver(1e-6))
    assert (empty.status, empty.duals[0]) == ("infeasible", -1)
    crossed = solve(form([1], [2], [-2], lower=0), Driver(1e-6))
    assert (crossed.status, crossed.duals[0], crossed.prices[0]) == ("infeasible", 0.5, 1)
    assert solve(form([1], [], [], lower=1, upper=0), Driver(1e-6)).status == "infeasible"


def test_limits_that_cross_by_rounding_are_no_conflict():
    answer = solve(form([1], [1, -1], [0.3, -(0.1 + 0.2)]), Driver(1e-6))
    assert answer.status == "optimal"


def test_conflict_through_a_cone():
    x = tw.Variable(6)
    ball, far, others = tw.norm2(x) <= 1, x[0] + x[1] >= 2, x[2:] + x[:-2] <= 3
    result = conic(tw.sum(x), [others, ball, far])
    assert result.status == "infeasible"
    assert [each in result.conflict for each in (ball, far, others)] == [True, True, False]


@pytest.mark.parametrize("unit", UNITS)
def test_rays(unit):
    x = tw.Variable(3)
    for objective, constraints in [
        (-x[0], [x[0] - x[1] <= unit, x[2] == unit]),
        ((x[0] - x[1]) ** 2 - unit * x[0], [abs(x[2]) <= unit]),
        (tw.norm2(x[:2]) + unit * (x[2] / unit) ** 4 - 2 * x[0], []),
        (tw.norm2(x[:2] - unit) - 2 * x[0], [x[0] == x[1], x[2] == 0]),
    ]:
        result = conic(objective, constraints)
        assert result.status == "unbounded"
        assert result.direction(x)[0] > 0 == result.direction(x)[2]


def test_a_ray_without_a_feasible_point_is_not_unbounded():
    answer = solve(form([-1, 0, 0], [[0, 1, 1], [0, -2, -2]], [0, -1]), Driver(1e-6))
    assert answer.status == "infeasible"


def test_a_small_residual_is_not_a_bound():
    # Minimise x - 1e-10 * y with x >= 0: the dual 1 leaves 1e-10, and y can grow for ever.
    with np.errstate(all="ignore"):
        free, boxed = (Judge(form([1, -1e-10], [-1, 0], [0], upper=top)) for top in (np.inf, 1e10))
        assert free.dual(np.zeros(2), np.ones(1)).bound == -np.inf
        assert boxed.dual(np.zeros(2), np.ones(1)).bound == pytest.approx(-1)


def panic(program, effort):
    raise BaseException("panicked")


def liar(claim):
    return lambda program, effort: Proposal(
        claim, "Sure", np.full(program.width, 7.0), np.ones(program.height)
    )


@pytest.mark.parametrize("broken", [panic, *map(liar, Claim)])
def test_a_library_is_not_believed(monkeypatch, broken):
    monkeypatch.setitem(choice.NAMES, broken, "Broken")
    monkeypatch.setattr(choice, "highs", broken)
    answer = solve(form([-1, -1], [[1, 2], [3, 1]], [4, 7], lower=0), Driver(1e-6))
    assert answer.status == "optimal"
    assert answer.x == pytest.approx([2, 1], rel=1e-12)


def test_failure_gives_its_cause(monkeypatch):
    monkeypatch.setitem(choice.NAMES, panic, "Broken")
    monkeypatch.setattr(attempts, "choose", lambda *_: [panic])
    answer = solve(form([-1, -1], [[1, 2], [3, 1]], [4, 7], lower=0), Driver(1e-6))
    assert answer.status == "failed"
    assert "panicked" in answer.message


@pytest.mark.parametrize(
    ("scattered", "library"), [(True, "dense interior point"), (False, "PIQP")]
)
def test_the_fill_of_the_factors_chooses_the_library(scattered, library):
    rng, size = np.random.default_rng(0), 800
    places = rng.integers(size, size=(size, 6)) if scattered else np.c_[:size] + np.arange(6)
    matrix = np.zeros((size, size))
    matrix[np.c_[:size], places % size] = rng.random((size, 6))
    program = form(-rng.random(size), matrix, np.ones(size), quadratic=np.eye(size), lower=0)
    answer = solve(program, Driver(1e-6))
    assert (answer.status, answer.backend) == ("optimal", library)
    assert answer.gap < 1e-12


@pytest.mark.parametrize(("density", "unit"), [(0.04, 1e-9), (0.3, 1e9)])
@pytest.mark.parametrize("quadratic", [False, True])
def test_dense_factors_agree_with_clarabel(monkeypatch, quadratic, density, unit):
    rng, x = np.random.default_rng(0), tw.Variable(200, lower=0, upper=unit)
    matrix = sp.random_array((700, 200), density=density, rng=rng, format="csr")
    stocks = unit * (matrix @ rng.random(200))
    objective = -rng.random(200) @ x + (tw.sum_squares(tw.diff(x)) / unit if quadratic else 0)
    rows = [matrix[5:] @ x <= 1.05 * stocks[5:], matrix[:5] @ x == stocks[:5]]
    program = lower(Instance(tw.Problem(objective, subject_to=rows)._statement, {}).model).form
    monkeypatch.setattr(choice, "_NARROW", 0)
    ours = solve(program, Driver(1e-6))
    monkeypatch.setattr(attempts, "choose", lambda *_: [backends.clarabel])
    assert (ours.status, ours.backend) == ("optimal", "dense interior point")
    assert ours.x == pytest.approx(solve(program, Driver(1e-6)).x, rel=1e-8, abs=0)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(("width", "cones"), [(110, 12), (420, 1)])
def test_dense_factors_agree_with_clarabel_on_cones(monkeypatch, width, cones, unit):
    rng, x = np.random.default_rng(0), tw.Variable(width, lower=-unit, upper=unit)
    rows = [tw.sum(x) == unit] + [
        tw.norm2(rng.standard_normal((15, width)) @ x - unit) <= rng.random(width) @ x + 9 * unit
        for _ in range(cones)
    ]
    problem = tw.Problem(rng.standard_normal(width) @ x + tw.norm2(x), subject_to=rows)
    program = lower(Instance(problem._statement, {}).model).form
    monkeypatch.setattr(choice, "is_dense", lambda _: True)
    ours = solve(program, Driver(1e-6))
    monkeypatch.setattr(attempts, "choose", lambda *_: [backends.clarabel])
    assert (ours.status, ours.backend) == ("optimal", "dense interior point")
    assert ours.x == pytest.approx(solve(program, Driver(1e-6)).x, abs=1e-8 * unit)


def slow_program(quadratic):
    rng = np.random.default_rng(0)
    matrix = sp.random_array((1500, 1000), density=0.02, rng=rng).toarray()
    curvature = np.eye(1000) / 100 if quadratic else None
    return form(-rng.random(1000), matrix, np.ones(1500), quadratic=curvature, lower=-1)


@pytest.mark.parametrize("quadratic", [False, True])
@pytest.mark.parametrize("limit", [{"time_limit": 0.05}, {"max_iter": 2}])
@pytest.mark.parametrize("dense", [False, True])
def test_limits(monkeypatch, dense, quadratic, limit):
    if not dense:
        monkeypatch.setattr(choice, "_DENSE_SIZES", ())
    answer = solve(slow_program(quadratic), Driver(1e-6, **limit))
    assert answer.status == "limit"
    assert next(iter(limit)) in answer.message


@pytest.mark.parametrize("limit", [None, 1e-3])
def test_a_library_in_a_process_of_its_own(monkeypatch, limit):
    monkeypatch.setattr(apart, "GRACE_SECONDS", 0.0)
    program = Presolved(Judge(form([-1, -1], [1, 1], [1], quadratic=np.eye(2)))).program
    effort = backends.Effort(1e-9, limit or np.inf, None, lambda *_: False)
    proposal = apart.run_apart(backends.piqp, program, effort)
    if limit:
        assert (proposal.outcome, proposal.x) == (backends.OUT_OF_TIME, None)
    else:
        assert proposal.x == pytest.approx([0.5, 0.5])


def test_ctrl_c_ends_a_library_in_another_process(monkeypatch):
    processes, start = [], apart.subprocess.Popen

    def remembered(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(apart.subprocess, "Popen", remembered)
    monkeypatch.setattr(choice, "_LONG_FACTORISATION", 0)
    monkeypatch.setattr(apart, "_awaited", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        conic(tw.nuclear_norm(tw.Variable((4, 3)) - A4))
    assert [process.poll() is None for process in processes] == [False]


def test_the_callback_stops_clarabel():
    x = tw.Variable((4, 3))
    problem = Instance(tw.Problem(tw.nuclear_norm(x) + tw.norm1(x - A4))._statement, {})
    driver = Driver(1e-6, callback=lambda *_: True)
    assert solve(lower(problem.model).form, driver).status == "limit"
    assert len(driver.history) <= 2


@pytest.mark.parametrize("unit", UNITS)
def test_a_semidefinite_answer_is_polished(unit):
    x, (left, values, right) = tw.Variable((4, 3)), np.linalg.svd(A4, full_matrices=False)
    result = conic(0.5 * tw.sum_squares(x - unit * A4) + 2 * unit * tw.nuclear_norm(x))
    shrunk = left * np.maximum(values - 2, 0) @ right
    assert result[x] / unit == pytest.approx(shrunk, abs=1e-12)


@pytest.mark.parametrize("quadratic", [False, True])
def test_ctrl_c_stops_a_library(monkeypatch, quadratic):
    deferred = backends._deferred_interrupt

    class Interrupted:
        def __enter__(self):
            self.context = deferred()
            pending = self.context.__enter__()
            signal.raise_signal(signal.SIGINT)
            return pending

        def __exit__(self, *error):
            return self.context.__exit__(*error)

    monkeypatch.setattr(backends, "_deferred_interrupt", Interrupted)
    monkeypatch.setattr(choice, "_DENSE_SIZES", ())
    program, started = slow_program(quadratic), time.process_time()
    with pytest.raises(KeyboardInterrupt):
        solve(program, Driver(1e-6, time_limit=60))
    assert time.process_time() - started < 2
