"""`Problem.relax`: known values, what it says of itself, refits and refusals."""

import pickle

import numpy as np
import pytest

import talweg as tw

RNG = np.random.default_rng(0)
A = RNG.normal(size=(30, 8))
TRUTH = np.array([1.0, 0, 0, -2, 0, 0, 0, 0])
B = A @ TRUTH + 0.01 * RNG.normal(size=30)


def between(lower, upper, shape=(), name=None):
    return tw.Variable(shape, lower=lower, upper=upper, name=name)


def bound_of(*args, **options):
    relaxed = tw.Problem(*args, **options).relax()
    assert relaxed.kind == "bound"
    return relaxed.solve().original_bound


def test_convex_problem_relaxes_to_itself():
    x = tw.Variable(2)
    problem = tw.Problem(x[0] ** 2 + x[1] ** 2 - x[0] * x[1], subject_to=[tw.sum(x) == 2])
    relaxed = problem.relax()
    assert (relaxed.kind, relaxed.changes, relaxed.is_bound) == ("exact", (), True)
    assert relaxed.objective is problem.objective
    assert relaxed.constraints[0] is problem.constraints[0]
    assert relaxed.refit().objective == pytest.approx(1)


def test_unbounded_l0_is_the_lasso_and_only_a_surrogate():
    x, mu = tw.Variable(8, name="x"), tw.Parameter(1.0, name="mu")
    relaxed = tw.Problem(tw.sum_squares(A @ x - B) + mu * tw.norm0(x)).relax()
    lasso = tw.Problem(tw.sum_squares(A @ x - B) + mu * tw.norm1(x))
    assert isinstance(relaxed, tw.Problem)
    assert (relaxed.kind, relaxed.is_bound) == ("surrogate", False)
    result = relaxed.solve()
    assert (result.method, result.original_bound) == ("working-set", -np.inf)
    assert "mu * norm1(x)" in str(relaxed)
    assert all("surrogate" in str(each) for each in (relaxed, result, relaxed.explain()))
    path = relaxed.path(mu, count=5)
    assert path[x] == pytest.approx(lasso.path(mu, count=5)[x])
    assert "surrogate" in path[2].message
    refitted = relaxed.refit(result)
    assert (refitted.status, refitted.certificate.bound) == ("best_found", -np.inf)
    fit, squares = np.linalg.lstsq(A[:, [0, 3]], B)[:2]
    assert refitted[x][[0, 3]] == pytest.approx(fit)
    assert refitted.objective == pytest.approx(squares[0] + 2)


@pytest.mark.parametrize(
    ("lower", "upper", "at", "envelope"),
    [(-2, 4, 1, 0.25), (-2, 4, -1, 0.5), (0, 4, 3, 0.75), (1, 4, 2, 1), (-4, 0, -1, 0.25)],
)
def test_l0_envelope(lower, upper, at, envelope):
    x = between(lower, upper, 2)
    rows = [x[0] + x[1] == 2 * at, x[0] - x[1] == 0]
    assert bound_of(tw.norm0(x), subject_to=rows) == pytest.approx(2 * envelope)


@pytest.mark.parametrize(
    "limit", [lambda x: abs(x) <= 5, lambda x: tw.norm_inf(x) <= 5, lambda x: x @ x <= 25]
)
def test_bounds_are_read_from_constraints(limit):
    x = tw.Variable(3)
    assert bound_of(tw.norm0(x), subject_to=[limit(x), tw.sum(x) == 2]) == pytest.approx(0.4)


def test_sparse_recovery_and_a_count_under_a_function():
    x = tw.Variable(8)
    rows = [A[:6] @ x == A[:6] @ TRUTH]
    for objective in tw.norm0(x), tw.max(tw.norm0(x.reshape(1, 8), axis=1)), tw.norm0(x) ** 2 / 2:
        refitted = tw.Problem(objective, subject_to=rows).relax().refit()
        assert refitted[x] == pytest.approx(TRUTH, abs=1e-7)
        assert refitted.objective == 2


def test_jumps_are_refitted():
    x, signal = tw.Variable(20), np.repeat([0.0, 3.0], 10)
    refitted = tw.Problem(tw.sum_squares(x - signal) + tw.norm0(tw.diff(x))).relax().refit()
    assert refitted[x] == pytest.approx(signal, abs=1e-9)
    assert refitted.objective == pytest.approx(1)


def test_rank():
    data, x = RNG.normal(size=(5, 4)), tw.Variable((5, 4))
    singular = np.linalg.svd(data, compute_uv=False)
    loss = tw.sum_squares(x - data)
    surrogate = tw.Problem(loss + 2 * tw.rank(x)).relax()
    assert surrogate.kind == "surrogate"
    shrunk = np.maximum(singular - 1, 0)
    assert surrogate.solve()[tw.nuclear_norm(x)] == pytest.approx(shrunk.sum(), rel=1e-5)
    relaxed = tw.Problem(loss, subject_to=[tw.rank(x) <= 2, tw.norm(x, 2) <= singular[0]]).relax()
    refitted = relaxed.refit()
    assert (relaxed.kind, refitted.status) == ("bound", "best_found")
    assert refitted.certificate.bound <= refitted.objective
    assert refitted.objective == pytest.approx(np.sum(singular[2:] ** 2), rel=1e-5)
    reshaped = [tw.norm(x.reshape(2, 10), 2) <= 1, tw.sum(x) == 1]
    assert bound_of(tw.rank(x), subject_to=reshaped) < 0.1


def test_known_envelopes():
    x, y, z = between(0, 1), between(0, 1), between(-1, 1)
    assert bound_of(maximize=x * y, subject_to=[x + y <= 1]) == pytest.approx(0.5)
    assert bound_of(tw.sqrt(4 * x), subject_to=[x + y >= 1.25]) == pytest.approx(0.5)
    assert bound_of(x + y, subject_to=[x**2 + y**2 == 1]) == pytest.approx(1)
    assert bound_of(x + y, subject_to=[x * y >= 0.25]) == pytest.approx(0.5)
    assert bound_of(x / (1 + y) - x) == pytest.approx(-0.5)
    assert bound_of(z**3 - 0.75 * z) == pytest.approx(-0.25, abs=1e-4)
    assert bound_of(tw.sin(tw.Variable())) == pytest.approx(-1)
    assert bound_of(tw.sin(between(-1e20, 1e20))) == pytest.approx(-1)
    # A product that is written twice has one value.
    assert bound_of(x * y, subject_to=[y * x >= 0.3]) == pytest.approx(0.3)


def test_convex_parts_need_no_bounds():
    x, y, z = tw.Variable(), tw.Variable(), between(0, 4)
    assert bound_of(x * x + y * y - x * y - 3 * x - z**2) == pytest.approx(-19)
    assert bound_of(y, subject_to=[y == (x - 1) ** 2 + 2]) == pytest.approx(2)


def test_indefinite_quadratic_on_a_simplex():
    x, matrix = tw.Variable(3, lower=0), np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, -0.01]])
    relaxed = tw.Problem(x @ matrix @ x, subject_to=[tw.sum(x) == 1]).relax()
    refitted = relaxed.refit()
    assert refitted.status == "optimal"
    assert refitted.objective == pytest.approx(-0.01)


def test_refit_is_optimal_only_if_it_meets_the_bound():
    x, y = between(0, 1), between(0, 1)
    limit = x + y <= 1
    loose = tw.Problem(maximize=x * y, subject_to=[limit]).relax().refit()
    assert (loose.status, loose.objective) == ("local", pytest.approx(0.25))
    assert (loose.certificate.bound, loose.certificate.gap) == pytest.approx((0.5, 1))
    assert loose.multiplier(limit) == pytest.approx(0.5)
    tight = tw.Problem(x * y - 2 * x - y / 2).relax().refit()
    assert (tight.status, tight.objective) == ("optimal", pytest.approx(-2))


def test_infeasible_relaxation_and_infeasible_support():
    x, y = between(0, 1), between(0, 1)
    relaxed = tw.Problem(x, subject_to=[x * y >= 0.6, x + y <= 1]).relax()
    assert "original is infeasible" in relaxed.solve().message
    with pytest.raises(tw.NoValueError, match="no point to refit"):
        relaxed.refit()
    z = between(0, 10, 2)
    relaxed = tw.Problem(z @ z, subject_to=[tw.norm0(z) <= 1, z[0] == z[1], z.sum() == 1]).relax()
    with pytest.warns(tw.ConvergenceWarning, match="does not show"):
        assert relaxed.refit().status == "failed"


def test_envelopes_follow_parameters():
    top, weight, shift = tw.Parameter(1.0), tw.Parameter(0.0), tw.Parameter(0.0)
    x = between(0, top)
    relaxed = tw.Problem(x - weight * (x + shift) ** 2).relax()
    for values, least in [((1, 2, 0), -1), ((3, 2, 0), -15), ((1, 1, 1), -3), ((1, -1, -1), 0.75)]:
        result = relaxed.solve(parameters=dict(zip((top, weight, shift), values, strict=True)))
        assert result.original_bound == pytest.approx(least, abs=1e-5)
        assert relaxed.refit(result).objective == pytest.approx(least)
    assert relaxed.path(top, [1, 3], parameters={weight: 2}).objectives == pytest.approx([-1, -15])
    path = relaxed.path(weight, [2, -1], parameters={shift: -1})
    assert path.objectives == pytest.approx([-2, 0.75])


def test_pickles():
    x = between(-1, 2, 3)
    cap, wave = tw.sum(x) <= 1, tw.sin(x[0])
    problem = tw.Problem(wave + x[1] * x[2] - x @ x + tw.norm0(x), subject_to=[cap])
    relaxed = problem.relax({wave: -1}, loosen={cap: 0.5})
    result = relaxed.solve()
    twin, twin_result = pickle.loads(pickle.dumps((relaxed, result)))
    assert str(twin) == str(relaxed)
    assert twin.solve()[relaxed.objective] == pytest.approx(result.objective)
    assert twin.refit(twin_result).objective == pytest.approx(relaxed.refit(result).objective)


def test_supplied_replacements_are_checked_and_never_proved():
    x = tw.Variable(name="x")
    problem = tw.Problem((x - 1) ** 2 + tw.cos(x))
    valid = problem.relax({tw.cos(x): 1 - x**2 / 2})
    assert (valid.kind, valid.is_bound) == ("assumed", False)
    result = valid.solve()
    assert (result.objective, result.original_bound) == (pytest.approx(0, abs=1e-9), -np.inf)
    assert "not a proved" in result.message
    wrong = problem.relax({tw.cos(x): -0.9})
    assert wrong.kind == "surrogate"
    assert "raises the objective at x =" in wrong.reason
    assert tw.Problem(x**2 - tw.cos(x)).relax({tw.cos(x): -1}).kind == "surrogate"


def test_dropping_and_loosening():
    x = tw.Variable(2)
    total, cap = tw.sum(x) == 4, x[0] <= 1
    problem, slack = tw.Problem(x @ x, subject_to=[total, cap]), tw.Parameter(1.0)
    assert problem.relax(drop=cap).solve().original_bound == pytest.approx(8)
    assert problem.relax(loosen=0.5).solve().original_bound == pytest.approx(6.25)
    relaxed = problem.relax(loosen={cap: slack})
    assert relaxed.path(slack, [0, 0.5]).objectives == pytest.approx([10, 8.5])
    assert relaxed.solve(parameters={slack: 0.5}).multiplier(cap) == pytest.approx(2)
    assert relaxed.refit().objective == pytest.approx(10)
    with pytest.raises(tw.ModelError, match="below zero"):
        relaxed.solve(parameters={slack: -1})


def test_refusals():
    x, y, z = tw.Variable(name="x"), between(-1, 1, name="y"), between(1, 2, name="z")
    for objective, cause in [
        (x * y, r"`x \* y` cannot be relaxed.*`x` may be.*`lower` and `upper`"),
        (-(x**2), "`x` may be arbitrarily large"),
        (x**3, "`x` may be arbitrarily large"),
        (z / y, "division by zero"),
    ]:
        with pytest.raises(tw.UnsupportedModelError, match=cause):
            tw.Problem(objective).relax()
    problem = tw.Problem(tw.sin(y), subject_to=[cap := y <= 0.5])
    for options, cause in [
        ({"terms": {tw.cos(y): 0}}, "not a term"),
        ({"terms": {tw.sin(y): x}}, "not in the problem"),
        ({"terms": {tw.sin(y): np.zeros(2)}}, "shape"),
        ({"terms": [tw.sin(y)]}, "dictionary"),
        ({"drop": [y <= 0]}, "not a constraint"),
        ({"loosen": [cap]}, "needs amounts"),
        ({"loosen": -1}, "negative"),
    ]:
        with pytest.raises(tw.ModelError, match=cause):
            problem.relax(**options)
    with pytest.raises(tw.ModelError, match="own `solve`"):
        problem.relax().refit(problem.solve())


@pytest.mark.parametrize("size", [tw.norm2, tw.norm_inf, tw.norm1])
def test_groups_are_refitted(size):
    x, data = tw.Variable((4, 2)), np.array([[3, 2], [0.01, 0], [1, -4], [0, 0.02]])
    problem = tw.Problem(tw.sum_squares(x - data) + tw.norm0(size(x, axis=1)))
    refitted = problem.relax().refit()
    assert refitted[x] == pytest.approx(data * [[1], [0], [1], [0]])
    assert refitted.objective == pytest.approx(2.0005)


def test_completed_matrix_has_the_rank_that_is_reported():
    rng = np.random.default_rng(1)
    truth, seen = rng.normal(size=(20, 2)) @ rng.normal(size=(2, 20)), rng.random((20, 20)) < 0.7
    x = tw.Variable((20, 20))
    refitted = tw.Problem(tw.rank(x), subject_to=[x[seen] == truth[seen]]).relax().refit()
    assert refitted.objective == refitted[tw.rank(x)] == 2
    assert refitted[x] == pytest.approx(truth, abs=1e-4)


def test_refit_under_a_count_ignores_units():
    units = 10.0 ** np.array([-9, 9, 0, -6, 3, 6, 0, 1])
    x = tw.Variable(8, lower=-5 * units, upper=5 * units)
    problem = tw.Problem(tw.sum_squares(A / units @ x - B), subject_to=[tw.norm0(x) <= 2])
    assert problem.relax().refit()[x] / units == pytest.approx(TRUTH, abs=0.01)
