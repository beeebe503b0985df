"""The conic route: every atom, multipliers, conflicts, rays and units."""

import pickle
import time
import warnings

import cvxpy as cp
import numpy as np
import pytest
import pywt
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import random_fit

import talweg as tw
from talweg.linear.wavelets import Wavelet
from talweg.reformulate import conic
from talweg.routes.conic import ConeProgram
from talweg.solvers.driver import Driver
from talweg.solving import Instance

RNG = np.random.default_rng(0)
A, b, q = RNG.standard_normal((9, 6)), RNG.standard_normal(9), RNG.standard_normal(6)
P = RNG.uniform(0.2, 1, (9, 6))
F = RNG.standard_normal((6, 3))
Q = A.T @ A
HAAR = Wavelet((6,), "haar", 1).matrix()


def solved(minimize=None, *constraints, **options):
    problem = tw.Problem(minimize, maximize=options.pop("maximize", None), subject_to=constraints)
    result = problem.solve(**{"method": "conic", **options})
    assert result.status == "optimal", result
    return result


def reference(objective, *constraints):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    with warnings.catch_warnings(action="ignore"):
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
    assert problem.status.startswith("optimal")
    return problem.value


def both(term):
    return lambda x: term(tw, x), lambda x: term(cp, x)


def as_matrix(m, x):
    return m.reshape(A[:6] @ x - q, (2, 3), order="C")


def pencil(m, x):
    return A[:, :4].T @ m.diag(P @ x) @ A[:, :4]


#: Convex functions of a vector with entries from 0.05 to 2, as talweg and CVXPY write them.
TERMS = {
    "abs": both(lambda m, x: m.sum(m.abs(A @ x - b))),
    "pos": both(lambda m, x: m.sum(m.pos(A @ x - b))),
    "max": both(lambda m, x: m.max(A @ x - b)),
    "min": both(lambda m, x: -m.min(A @ x - b)),
    "maximum": both(lambda m, x: m.sum(m.maximum(A @ x, P @ x - 2))),
    "norm_inf": both(lambda m, x: m.norm_inf(A @ x - b)),
    "norm": both(lambda m, x: m.norm(A @ x - b, 2)),
    "3-norm": both(lambda m, x: m.norm(A @ x - b, 3)),
    "1.5-norm": both(lambda m, x: m.norm(A @ x - b, 1.5)),
    "column norms": both(lambda m, x: m.sum(m.norm(as_matrix(m, x), 2, axis=0))),
    "squares": both(lambda m, x: m.sum_squares(A @ x - b)),
    "some squares": both(lambda m, x: m.sum(m.square(A @ x - b)[2:5])),
    "mixed squares": both(lambda m, x: m.max(P @ m.square(x - q))),
    "squared hinge": both(lambda m, x: m.sum(m.square(m.pos(A @ x - b)))),
    "squared norm1": both(lambda m, x: m.square(m.norm1(A @ x - b))),
    "quad_form": both(lambda m, x: m.quad_form(x - q, Q)),
    "sparse quad_form": both(lambda m, x: m.quad_form(x, sp.csc_array(Q))),
    "fourth power": both(lambda m, x: m.sum((A @ x - b) ** 4)),
    "cube": both(lambda m, x: m.sum((P @ x) ** 3)),
    "power 1.5": both(lambda m, x: m.sum((P @ x - 1) ** 1.5)),
    "power of abs": both(lambda m, x: m.sum(m.abs(A @ x - b) ** 1.5)),
    "power 0.3": both(lambda m, x: -m.sum((P @ x) ** 0.3)),
    "power -2": both(lambda m, x: m.sum((P @ x) ** -2)),
    "sqrt": both(lambda m, x: -m.sum(m.sqrt(P @ x - 1))),
    "sqrt of concave": both(lambda m, x: -m.sqrt(9 - m.sum_squares(x))),
    "exp": both(lambda m, x: m.sum(m.exp(A @ x - b))),
    "exp of norm": both(lambda m, x: m.exp(m.norm(x - q, 2))),
    "log": both(lambda m, x: -m.sum(m.log(P @ x))),
    "log1p": both(lambda m, x: -m.sum(m.log1p(x))),
    "log_sum_exp": both(lambda m, x: m.log_sum_exp(A @ x - b)),
    "cumsum": both(lambda m, x: m.norm1(m.cumsum(x) - q)),
    "tv": both(lambda m, x: m.tv(A @ x - b)),
    "spectral norm": both(lambda m, x: m.norm(as_matrix(m, x), 2)),
    "nuclear norm": both(lambda m, x: m.norm(as_matrix(m, x), "nuc")),
    "log_det": both(lambda m, x: -m.log_det(pencil(m, x))),
    "lambda_max": both(lambda m, x: m.lambda_max(pencil(m, x))),
    "lambda_min": both(lambda m, x: -m.lambda_min(pencil(m, x))),
    "negative cube": (lambda x: -tw.sum((-x) ** 3), lambda x: cp.sum(x**3)),
    "reciprocal": (lambda x: tw.sum(1 / x), lambda x: cp.sum(cp.inv_pos(x))),
    "negative reciprocal": (lambda x: -tw.sum(1 / -x), lambda x: cp.sum(cp.inv_pos(x))),
    "huber": (lambda x: tw.sum(tw.huber(A @ x, 0.4)), lambda x: cp.sum(cp.huber(A @ x, 0.4)) / 2),
    "pinball": (
        lambda x: tw.sum(tw.pinball(A @ x - b, 0.2)),
        lambda x: cp.sum(cp.maximum(0.2 * (A @ x - b), -0.8 * (A @ x - b))),
    ),
    "softplus": (lambda x: tw.sum(tw.softplus(A @ x)), lambda x: cp.sum(cp.logistic(A @ x))),
    "entropy": (lambda x: tw.sum(tw.xlogy(x, x)), lambda x: -cp.sum(cp.entr(x))),
    "group_norm": (
        lambda x: tw.group_norm(x - q, [0, 1, 0, 1, 1, 2], 1.0),
        lambda x: sum(cp.norm((x - q)[i]) for i in ([0, 2], [1, 3, 4], [5])),
    ),
    "wavelet": (lambda x: tw.norm1(tw.wavelet(x, "haar", 1)), lambda x: cp.norm1(HAAR @ x)),
    "squares over": (
        lambda x: tw.sum_squares(A @ x - b) / x[0],
        lambda x: cp.quad_over_lin(A @ x - b, x[0]),
    ),
    "square over": (
        lambda x: tw.sum((x[:3] - 1) ** 2 / (2 * x[3:])),
        lambda x: sum(cp.quad_over_lin(x[i] - 1, 2 * x[3 + i]) for i in range(3)),
    ),
    "cross term": (
        lambda x: x[0] ** 2 + (x[1] - 1) ** 2 - x[0] * x[1],
        lambda x: (x[0] - x[1] / 2) ** 2 + 0.75 * x[1] ** 2 - 2 * x[1] + 1,
    ),
    "difference of squares": (
        lambda x: tw.sum_squares(x) - tw.sum(x) ** 2 / 6,
        lambda x: cp.sum_squares(x - cp.sum(x) / 6),
    ),
    "nested cross term": (
        lambda x: tw.maximum(x[0] ** 2 + x[1] ** 2 - x[0] * x[1], 1 - x[0]),
        lambda x: cp.maximum((x[0] - x[1] / 2) ** 2 + 0.75 * x[1] ** 2, 1 - x[0]),
    ),
    "root of a difference": (
        lambda x: tw.sqrt(tw.sum_squares(x) - tw.sum(x) ** 2 / 6),
        lambda x: cp.norm(x - cp.sum(x) / 6),
    ),
    "factored": (lambda x: x @ (Q @ x + q), lambda x: cp.quad_form(x, Q) + q @ x),
    "factor model": (lambda x: x @ F @ F.T @ x, lambda x: cp.sum_squares(F.T @ x)),
    "volatility": (lambda x: tw.sqrt(x @ F @ F.T @ x), lambda x: cp.norm(F.T @ x)),
    "trace form": (
        lambda x: tw.trace(x.reshape(3, 2).T @ Q[:3, :3] @ x.reshape(3, 2)),
        lambda x: cp.quad_form(x[::2], Q[:3, :3]) + cp.quad_form(x[1::2], Q[:3, :3]),
    ),
}
for name, spelling in {
    "xlogy of quotient": lambda u, v: tw.sum(tw.xlogy(u, u / v)),
    "times log of quotient": lambda u, v: tw.sum(u * tw.log(u / v)),
    "inverted quotient": lambda u, v: -u @ tw.log(v / u),
    "difference of logs": lambda u, v: u @ (tw.log(u) - tw.log(v)),
    "difference of xlogy": lambda u, v: tw.sum(tw.xlogy(u, u) - tw.xlogy(u, v)),
}.items():
    TERMS[name] = (
        lambda x, spelling=spelling: spelling(x[:3], 2 * x[3:]),
        lambda x: cp.sum(cp.rel_entr(x[:3], 2 * x[3:])),
    )


def variables():
    return tw.Variable(6, lower=0.05, upper=2), cp.Variable(6, bounds=[0.05, 2])


@pytest.mark.parametrize("name", TERMS)
def test_atom_in_the_objective(name):
    (ours, theirs), (x, y) = TERMS[name], variables()
    objective = ours(x) + q @ x
    result = solved(objective, tw.sum(x) == 4)
    assert_allclose(result.objective, reference(theirs(y) + q @ y, cp.sum(y) == 4), 2e-6)
    assert_allclose(result.objective, result[objective], 1e-9)


@pytest.mark.parametrize("name", TERMS)
def test_atom_in_a_constraint(name):
    (ours, theirs), (x, y) = TERMS[name], variables()
    level = ours(np.linspace(0.4, 0.9, 6)) + 0.1
    result = solved(q @ x + 10, ours(x) <= level)
    assert_allclose(result.objective, reference(q @ y + 10, theirs(y) <= level), 2e-6)
    assert result[ours(x)] <= level + 1e-6 * (1 + abs(level))


@pytest.mark.parametrize("name", TERMS)
def test_completing_a_point_gives_the_true_objective_and_satisfies_the_linear_rows(name):
    x, point = variables()[0], np.linspace(0.4, 0.9, 6)
    form = conic.lower(Instance(tw.Problem(TERMS[name][0](x))._statement, {}).model).form
    z = form.complete(point)
    square = 0 if form.quadratic is None else z @ form.quadratic @ z / 2
    assert_allclose(square + form.linear @ z + form.constant, TERMS[name][0](point), 1e-12)
    slack = form.offset - form.matrix @ z
    assert_allclose(slack[: form.cones.zero], 0, atol=1e-12)
    assert (slack[: form.cones.zero + form.cones.nonnegative] > -1e-12).all()


@pytest.mark.parametrize("seed", range(30))
def test_random_models_agree_with_cvxpy(seed):
    rng, (x, y) = np.random.default_rng(seed), variables()
    terms = [TERMS[name] for name in rng.choice(list(TERMS), 5, replace=False)]
    weights, point = rng.uniform(0.1, 3, 3), rng.uniform(0.4, 0.9, 6)
    levels = [ours(point) + rng.uniform(0.05, 1) for ours, _ in terms[3:]]

    def model(side, v):
        objective = 50 + sum(w * term[side](v) for w, term in zip(weights, terms, strict=False))
        limits = [term[side](v) <= level for term, level in zip(terms[3:], levels, strict=True)]
        return objective, *limits, A[0] @ v == A[0] @ point

    assert_allclose(solved(*model(0, x), method=None).objective, reference(*model(1, y)), 2e-6)


@pytest.mark.parametrize("loss", [tw.square, tw.huber, tw.softplus, tw.exp])
@pytest.mark.parametrize("seed", range(4))
def test_routes_agree_on_fits_and_their_multipliers(loss, seed):
    rng, x = np.random.default_rng(seed), tw.Variable(8)
    u = rng.standard_normal((30, 8)) @ x - rng.standard_normal(30)
    objective = tw.sum(loss(u)) + rng.uniform(0, 2) * tw.norm1(x) + 0.1 * tw.sum_squares(x)
    floor = x >= rng.uniform(-0.3, 0.1, 8)
    fast, general = solved(objective, floor, method="working-set"), solved(objective, floor)
    assert_allclose(general.objective, fast.objective, 1e-6)
    assert_allclose(general.multiplier(floor), fast.multiplier(floor), atol=5e-3)


@pytest.mark.parametrize("seed", range(20))
def test_routes_agree_on_random_fits(seed):
    problem = random_fit(seed, shape=(60, 8)).problem()[0]
    fast, general = problem.solve(), problem.solve(method="conic")
    assert (fast.status, general.status) == ("optimal", "optimal")
    assert_allclose(general.objective, fast.objective, 2e-6)


@pytest.mark.parametrize("sense", ["minimize", "maximize"])
def test_multipliers_are_sensitivities(sense):
    x, shift = tw.Variable(6), tw.Parameter(np.zeros(5))
    constraints = [
        1 + shift[0] == tw.sum(x),
        tw.norm2(x) <= 0.8 + shift[1],
        -2 * x[0] >= 0.4 - shift[2],
        tw.sum_squares(x[3:]) <= 0.1 + shift[3],
        x[5] == 0.1 + shift[4],
    ]
    sign = 1 if sense == "minimize" else -1
    cost = tw.sum_squares(x - [3, 2, 0, 1, -2, 0])
    problem = tw.Problem(**{sense: sign * cost}, subject_to=constraints)
    result = problem.solve(tol=1e-8)
    for step, constraint in zip(1e-3 * np.eye(5), constraints, strict=True):
        up, down = (problem.solve(tol=1e-8, parameters={shift: s}).objective for s in (step, -step))
        assert abs(up - down) > 1e-5
        assert_allclose(result.multiplier(constraint), -sign * (up - down) / 2e-3, 2e-3)


UNIT_MODELS = {
    "ball": lambda x, s: (q @ x / s, tw.sum_squares(x) <= s**2),
    "ellipsoid": lambda x, s: (q @ x / s, x @ Q @ x <= s**2),
    "cubes": lambda x, s: (q @ x / s, tw.sum(abs(x) ** 3) <= s**3),
    "quartic fit": lambda x, s: (tw.sum((A @ x - s * b) ** 4) / s**4,),
    "roots": lambda x, s: (-P[0] @ tw.sqrt(x) / s**0.5, P[1] @ x <= s),
    "logs": lambda x, s: (6 * np.log(s) - tw.sum(tw.log(x)), P @ x <= s),
    "entropy": lambda x, s: (tw.sum(tw.xlogy(x, x)) / s - np.log(s), tw.sum(x) == s, q @ x == 0),
    "reciprocals": lambda x, s: (s * tw.sum(1 / x), x >= 0, P @ x <= s),
    "exponentials": lambda x, s: (6 * np.log(s) - tw.sum(x), P @ tw.exp(x) <= s),
    "huber": lambda x, s: (q @ x / s, tw.sum(tw.huber(A @ x, 0.3 * s)) <= s**2),
    "squares over": lambda x, s: ((tw.sum_squares(A @ x - s * b) / x[0] + x[0]) / s, x[0] >= 0),
    "minimax": lambda x, s: (tw.max((A @ x - s * b) ** 2) / s**2,),
}


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("name", UNIT_MODELS)
def test_units_do_not_matter(name, scale):
    build, x = UNIT_MODELS[name], tw.Variable(6)
    assert_allclose(solved(*build(x, scale)).objective, solved(*build(x, 1.0)).objective, 2e-6)


@pytest.mark.parametrize("level", [-100, 100])
def test_exponentials_far_from_one(level):
    x = tw.Variable(4)
    result = solved(tw.sum(tw.exp(x)), tw.mean(x) >= level)
    assert_allclose(result.objective, 4 * np.exp(level), 1e-6)


def test_a_conflict_holds_the_users_own_constraints_and_rows():
    x = tw.Variable(4, name="x")
    floor, budget = (x >= [0, 2, 0, 3]).named("floor"), x[1] + x[3] <= 4
    result = tw.Problem(tw.norm2(x), subject_to=[x[0] + x[2] <= 9, floor, budget]).solve()
    assert result.status == "infeasible"
    assert isinstance(result.conflict, tw.Conflict)
    assert list(map(id, result.conflict)) == [id(floor), id(budget)]
    assert result.conflict.rows(floor) == [1, 3]
    assert "floor: x >= [0, 2, 0, 3], rows 1, 3" in str(pickle.loads(pickle.dumps(result)))
    with pytest.raises(tw.NoValueError, match="infeasible"):
        result[x]


def test_declared_bounds_join_a_conflict():
    x = tw.Variable(3, name="x", lower=1, upper=5)
    ball = tw.norm2(x[:2]) <= 1
    conflict = tw.Problem(subject_to=[ball]).solve().conflict
    assert [str(each) for each in conflict] == [str(ball), "x >= 1"]
    assert conflict.rows(conflict[1]) == [0, 1]


def test_crossed_bounds_and_false_rows_are_conflicts():
    x = tw.Variable(2, name="x", upper=[1, 3])
    for false in x >= 2, x >= [np.inf, 0], A[:2, :2] @ x <= [-np.inf, 0], x - x == [1, 0]:
        conflict = tw.Problem(tw.sum_squares(x), subject_to=[false]).solve().conflict
        assert conflict[0] is false
        assert conflict.rows(false) == [0]


def test_an_empty_domain_is_infeasible():
    x = tw.Variable(name="x")
    negative = x <= -1
    result = tw.Problem(maximize=tw.log(x), subject_to=[negative]).solve()
    assert result.status == "infeasible"
    assert list(map(id, result.conflict)) == [id(negative)]


def test_free_rows_constant_rows_and_cancelled_variables():
    x, y = tw.Variable(2), tw.Variable()
    rows = np.array([[1.0, 1.0], [1.0, -1.0]]) @ x <= [np.inf, -2]
    result = solved(tw.sum_squares(x) + y - y, rows, tw.Parameter(1.0) <= 2, x[0] - x[0] == 0)
    assert_allclose(result[x], [-1, 1])
    assert_allclose(result.multiplier(rows), [0, 2])


@pytest.mark.parametrize("unit", [2.0**-70, 1.0, 2.0**70])
def test_a_constant_row_may_miss_by_rounding(unit):
    x, tenths = tw.Variable(2), unit * np.array([0.1, 0.2])
    total = 0 * x[0] + tenths[0] + tenths[1]
    for row in total == 0.3 * unit, total - 0.3 * unit <= 0, tw.sum(0 * x + tenths) == 0.3 * unit:
        solved(tw.norm1(x), row)
    false = tw.Problem(tw.norm1(x), subject_to=[total == (0.3 + 1e-12) * unit])
    assert false.solve().status == "infeasible"


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("function", [np.sqrt, np.log, np.sin, lambda u: np.exp(np.sqrt(u))])
def test_a_function_of_no_variable_is_a_constant(function, rows, sign):
    x = tw.Variable(2)
    result = solved(sign * tw.sum(function(np.zeros((rows, 2)) @ x + 4)) + tw.norm1(x))
    assert result.objective == pytest.approx(sign * rows * function(4.0))


def test_terms_without_weight_impose_nothing():
    x = tw.Variable(2)
    result = solved(x[0] - tw.log(x)[0] + abs(x[1] + 3) + 0 * tw.norm0(x))
    assert_allclose(result[x], [1, -3], 1e-3)


@pytest.mark.parametrize("sense", [1, -1])
def test_an_unbounded_model_gives_its_ray(sense):
    x = tw.Variable(2)
    goal = {"minimize" if sense > 0 else "maximize": sense * (tw.norm2(x) - 2 * x[0])}
    result = tw.Problem(**goal, subject_to=[x[1] >= x[0] / 2]).solve()
    assert (result.status, result.objective) == ("unbounded", -sense * np.inf)
    ray = result.direction(x)
    assert np.linalg.norm(ray) < 2 * ray[0]
    assert ray[1] >= ray[0] / 2 - 1e-9


def test_a_faster_route_falls_back():
    x, v = tw.Variable(9), np.arange(9.0)
    problem = tw.Problem(tw.sum_squares(A.T @ x - q) + v @ x)
    assert "conic, if the certificate fails" in problem.explain()
    result = problem.solve(time_limit=20)
    assert (result.status, result.method) == ("unbounded", "conic")
    assert_allclose(A.T @ result.direction(x), 0, atol=1e-7 * abs(result.direction(x)).max())
    assert v @ result.direction(x) < 0


def test_matrix_functions_make_their_argument_symmetric():
    X, S = tw.Variable((3, 3)), Q[:3, :3]
    assert_allclose(solved(tw.trace(S @ X) - tw.log_det(X))[X], np.linalg.inv(S), atol=1e-4)
    target = A[:3, :3]
    values, vectors = np.linalg.eigh(target + target.T)
    nearest = solved(tw.sum_squares(X - target), tw.lambda_min(X) >= 0)[X]
    assert_allclose(nearest, vectors * np.maximum(values / 2, 0) @ vectors.T, atol=1e-4)


LARGE, TALL = RNG.standard_normal((80, 70)), RNG.standard_normal((300, 70))
THIN = sp.random_array((300, 70), density=0.25, rng=0, format="csr")


@pytest.mark.parametrize(
    "term",
    [
        lambda m, x: m.norm1(LARGE @ x - 1),
        lambda m, x: m.sum_squares(TALL @ x - 1) + m.sum_squares(x) + m.sum_squares(x[:3] - 1),
        lambda m, x: m.norm(TALL @ x - x[0] - 1, 2) + m.norm1(x),
        lambda m, x: m.maximum(m.sum_squares(TALL @ x - 1) / 300, 50 * x[0]),
        lambda m, x: m.sum_squares(TALL @ (x - TALL[0])) + m.norm1(x) / 1e3,
        lambda m, x: m.sum_squares(THIN @ x - 1) + m.max(3 * (LARGE @ x) + THIN[:80] @ x),
        lambda m, x: m.norm(LARGE @ x + x[0] - 1, 2) + m.sum(m.exp(THIN @ x / 9)),
        lambda m, x: m.norm1(m.cumsum(x) - LARGE[0]),
        lambda m, x: m.norm1(m.cumsum(m.reshape(THIN @ x, (100, 3), order="C"), axis=0) - 1),
        lambda m, x: m.norm(LARGE[:, :2] @ (LARGE[:2] @ x) - 1, 2) + m.sum_squares(x),
    ],
)
def test_large_maps(term):
    x, y = tw.Variable(70), cp.Variable(70)
    result = solved(term(tw, x), tw.sum(x) == 1)
    assert_allclose(result.objective, reference(term(cp, y), cp.sum(y) == 1), 2e-6)


def test_running_sums_and_centring_stay_sparse():
    x = tw.Variable(20_000)
    problem = tw.Problem(tw.norm2(x - tw.mean(x)), subject_to=[tw.cumsum(x) >= 1])
    assert conic.lower(Instance(problem._statement, {}).model).form.matrix.nnz < 10 * x.size


def test_slopes_at_kinks_make_the_lagrangian_stationary():
    x = tw.Variable(6)
    kinks = tw.norm1(A @ x - b) + tw.sum(tw.pos(P @ x - 1)[:5]) + tw.norm2(x - q) + tw.max(-x)
    model = Instance(tw.Problem(kinks + tw.sum(tw.pinball(x, 0.3)))._statement, {}).model
    slopes = ConeProgram(model).solve(None, Driver(1e-8)).slopes
    assert len(slopes) == 5
    pulls = [call.args[0].terms[x].adjoint(slope) for call, slope in slopes.items()]
    assert_allclose(sum(pulls), 0, atol=1e-7)


def test_loops_and_recurrences():
    x = tw.Variable(40)
    steps = [abs(x[i + 1] - x[i]) <= 1 for i in range(39)]
    result = solved(None, x[0] == 0, *steps, maximize=x[-1])
    assert_allclose([result.objective, *map(result.multiplier, steps)], [39] + [1] * 39)
    stock = 0.0
    for i in range(40):
        stock = stock + tw.pos(0.01 * stock + x[i])
    assert_allclose(solved(stock, x >= 1).objective, (1.01**40 - 1) / 0.01, 1e-6)


@pytest.mark.parametrize(
    ("term", "culprit"),
    [
        (lambda x: tw.sqrt(x[0]), r"`sqrt\(x\[0\]\)` is concave"),
        (lambda x: x[0] ** 2 + x[1] ** 2 - 3 * x[0] * x[1], r"3 \* x\[0\] \* x\[1\]"),
        (lambda x: x[0] ** 2 / x[1], "denominator is positive"),
        (lambda x: tw.sum(tw.xlogy(x, x) - 2 * tw.xlogy(x, x[::-1])), "xlogy"),
    ],
)
def test_what_is_not_shown_convex_is_named(term, culprit):
    with pytest.raises(tw.UnsupportedModelError, match=culprit):
        tw.Problem(term(tw.Variable(2, name="x"))).solve(method="conic")


def test_a_model_too_large_for_memory_is_refused_at_once():
    started = time.perf_counter()
    with pytest.raises(tw.UnsupportedModelError, match=r"GB of memory.*side 2,000"):
        tw.Problem(tw.nuclear_norm(tw.Variable((1000, 1000)) - 1)).solve(method="conic")
    huge = sp.linalg.LinearOperator((10**6, 10**6), np.flip, np.flip, dtype=float)
    x = tw.Variable(10**6, lower=0)
    with pytest.raises(tw.UnsupportedModelError, match=r"GB of memory.*1e\+12 matrix entries"):
        tw.Problem(tw.max(tw.matmul(huge, x))).solve(method="conic")
    assert time.perf_counter() - started < 5


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("max", "linear program"),
        ("huber", "quadratic program"),
        ("norm", "second-order cone program"),
        ("log", "exponential cone program"),
        ("nuclear norm", "semidefinite program"),
    ],
)
def test_the_class_of_problem_is_named(name, kind):
    explanation = tw.Problem(TERMS[name][0](variables()[0])).explain(method="conic")
    assert explanation.model.startswith(f"{kind}, on a ")


@pytest.mark.parametrize("name", ["haar", "db3", "bior2.2"])
@pytest.mark.parametrize("shape", [(32,), (13,), (16, 8), (7, 10), (3, 4, 5)], ids=str)
def test_wavelet(name, shape):
    linear, rng = Wavelet(shape, name, 2), np.random.default_rng(0)
    x, y = rng.standard_normal(shape), rng.standard_normal(linear.shape[0])
    padded = np.pad(x, [(0, -n % 4) for n in shape])
    with warnings.catch_warnings(action="ignore"):
        expected = pywt.coeffs_to_array(pywt.wavedecn(padded, name, "periodization", 2))[0]
    assert_allclose(tw.wavelet(x, name, 2), expected, atol=1e-12)
    assert_allclose(linear.matrix() @ x.ravel(), expected.ravel(), atol=1e-12)
    assert_allclose(linear.matrix().T @ y, linear.adjoint(y), atol=1e-12)
    assert linear.is_isometry == np.allclose(linear.adjoint(expected.ravel()), x.ravel())


def far_fit(columns, response, storage=np.asarray):
    """Residuals on a grid of 1/1024, so that every shift of the data is exact."""
    rng = np.random.default_rng(0)
    data = np.round(1024 * rng.normal(size=(40, 5))) / 1024
    data[:, 4] = 0.0
    target = data[:, 0] + np.round(1024 * rng.normal(size=40)) / 1024
    x, c = tw.Variable(5), tw.Variable()
    return x, storage(data + columns) @ x + c - (target + response)


FAR_MODELS = {
    "envelope": lambda x, r: (tw.sum_squares(r) + x @ x, r >= 0),
    "groups": lambda x, r: (tw.norm1(r) + tw.group_norm(x, [0, 0, 1, 1, 1]),),
    "weighted": lambda x, r: (tw.norm2(np.arange(40) % 4 * r) + tw.norm1(x), tw.sum(x) == 0),
    "tube": lambda x, r: (x @ x, abs(r) <= 2.5),
}
SHIFTS = [(1e6, 0), (1.7e9, 0), (0, 1.7e9), (1e8, 1e8)]


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shifts", SHIFTS)
@pytest.mark.parametrize("name", FAR_MODELS)
def test_an_intercept_absorbs_far_off_means(name, shifts, storage):
    (x, r), (far_x, far_r) = far_fit(0, 0), far_fit(*shifts, storage)
    near, far = solved(*FAR_MODELS[name](x, r)), solved(*FAR_MODELS[name](far_x, far_r))
    assert far.objective == pytest.approx(near.objective, rel=1e-8)
    assert_allclose(far[far_r], near[r], atol=1e-5)


@pytest.mark.parametrize("shifts", SHIFTS)
def test_far_off_means_do_not_hide_a_conflict(shifts):
    _, r = far_fit(*shifts)
    assert tw.Problem(0, subject_to=[r <= 1, r >= -1]).solve(method="conic").status == "infeasible"


def test_rounding_in_a_far_off_response_is_not_a_conflict():
    x, c = tw.Variable(6), tw.Variable()
    assert_allclose(solved(tw.norm1(x), A @ x + c == A @ q + 1.7e9)[x], q, atol=1e-5)


@pytest.mark.parametrize("margin", [1e-7, 1e-8])
def test_a_violation_within_tol_is_refuted_if_it_can_be(margin):
    x = tw.Variable(3, lower=0)
    rows = [x[0] + x[1] >= 1 + margin, x[1] + x[2] <= 0.5, x[0] - x[2] <= 0.5]
    assert tw.Problem(x @ x, subject_to=rows).solve(method="conic").status == "infeasible"


#: Constraints that cannot hold once `one` exceeds 1.
NARROW = {
    "opposite": lambda x, one: [x[0] + x[1] >= one, x[0] + x[1] <= 1],
    "scaled": lambda x, one: [3 * A[0] @ x >= 3 * one, A[0] @ x <= 1],
    "bounds": lambda x, one: [tw.sum(x) == 6 * one, x <= 1],
    "three": lambda x, one: [x[0] + 2 * x[1] >= one, x[0] >= x[1], 2 * x[0] + x[1] <= 1],
    "ball": lambda x, one: [tw.norm2(x) <= 1, x[0] >= one],
    "diamond": lambda x, one: [tw.norm1(x) <= 1, x[0] + x[1] >= one],
}


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("loss", [tw.sum_squares, tw.norm1, tw.norm2, tw.sum])
@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_conflict_is_found_on_every_route(name, loss, unit):
    x = tw.Variable(6) / unit
    rows = NARROW[name](x, 1 + 1e-10)
    result = tw.Problem(loss(A @ x - 1), subject_to=rows).solve()
    assert result.status == "infeasible"
    assert all(row in result.conflict for row in rows)


def test_a_wide_conflict_is_cut_down_to_a_minimal_one():
    data, x = np.random.default_rng(1).normal(size=(500, 250)), tw.Variable(250)
    rows = np.vstack([data, -data.sum(axis=0)])
    limit = rows @ x <= np.append(-np.ones(500), 0)
    result = tw.Problem(tw.sum(x), subject_to=[limit]).solve()
    members = rows[result.conflict.weights(limit) > 0]
    assert np.linalg.matrix_rank(members) == len(members) - 1


def test_a_narrow_conflict_is_found_along_a_path():
    x, mu = tw.Variable(6), tw.Parameter(1.0)
    fit = tw.sum_squares(A @ x - 1) + mu * tw.norm1(x)
    path = tw.Problem(fit, subject_to=NARROW["opposite"](x, 1 + 1e-10)).path(mu, [1.0, 0.1])
    assert [result.status for result in path] == ["infeasible"] * 2


def test_a_large_logistic_fit_on_indicators_is_certified_in_time():
    rng = np.random.default_rng(0)
    data = np.hstack([np.eye(6)[rng.integers(6, size=1200)] for _ in range(25)])
    labels = np.sign(data @ rng.normal(size=150) + rng.logistic(size=1200))
    x, c = tw.Variable(150), tw.Variable()
    loss = tw.sum(tw.softplus(-labels * (data @ x + c))) + 0.1 * tw.norm1(x)
    expected = tw.Problem(loss).solve().objective
    assert solved(loss, time_limit=20).objective == pytest.approx(expected, rel=1e-6)


def test_a_ball_of_radius_zero_is_an_equation():
    x = tw.Variable(9)
    expected = solved(tw.norm1(x), A.T @ x == q).objective
    assert solved(tw.norm1(x), tw.norm2(A.T @ x - q) <= 0).objective == pytest.approx(expected)
    unreachable = tw.Problem(tw.norm1(x[:6]), subject_to=[tw.norm2(A @ x[:6] - b) <= 0])
    assert unreachable.solve(method="conic").status == "infeasible"
