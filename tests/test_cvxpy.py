"""The CVXPY bridge, against CVXPY's own evaluation and its solves with Clarabel."""

import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import talweg as tw
import talweg.cvxpy
from talweg.cvxpy import from_cvxpy

rng = np.random.default_rng(0)
A, b = rng.standard_normal((12, 4)), rng.standard_normal(12)
B, v = rng.standard_normal((3, 4)), rng.standard_normal(4)
C, P = rng.standard_normal((3, 3)), A.T @ A

#: Of a vector of 4, a 3 x 4 matrix and a scalar.
AFFINE = {
    "arithmetic": lambda x, X, t: 2 * x - v / 3 + t - (-x) / v + cp.multiply(v, x),
    "products": lambda x, X, t: X @ v + B @ x + (x @ B.T) + cp.sum(C @ X @ B.T, axis=0) + v @ x,
    "sparse": lambda x, X, t: sp.csr_matrix(B) @ x + cp.multiply(sp.csc_array(B), X) @ v,
    "constant parts": lambda x, X, t: cp.Constant(B).T[:, 0] @ x * cp.lambda_max(P) + cp.sum(B),
    "row with column": lambda x, X, t: x + cp.reshape(x, (4, 1), order="F") + v[:, None],
    "broadcast": lambda x, X, t: X + x + X[:, :1] + X[:1, :] + t + cp.promote(t, (3, 4)),
    "slices": lambda x, X, t: X[::-1, 1:3] + X[-1, -2] + x[-2:] + X[:, 0][:, None],
    "fancy": lambda x, X, t: X[[0, 2], [1, 1]] + x[np.array([True, False, True, False])],
    "reshape F": lambda x, X, t: cp.reshape(X, (2, 6), order="F") + cp.vec(X, order="F")[:6],
    "reshape C": lambda x, X, t: cp.reshape(X.T, (2, 6), order="C"),
    "three axes": lambda x, X, t: cp.sum(cp.reshape(X, (2, 3, 2), order="F").T, axis=(0, 1)),
    "stacks": lambda x, X, t: cp.hstack([cp.vstack([X, x, v]), np.ones((5, 1))]),
    "scalars stacked": lambda x, X, t: cp.hstack([t, x, 1.0, x[:0]]),
    "blocks": lambda x, X, t: cp.bmat([[X, C], [B, X[:, :3]]]),
    "concatenate": lambda x, X, t: cp.concatenate([X, B], axis=1),
    "sums": lambda x, X, t: cp.sum(X, axis=1, keepdims=True) + cp.mean(X, axis=0) + cp.sum(x[:0]),
    "cumsum and diff": lambda x, X, t: cp.diff(cp.cumsum(X, axis=0), axis=1) + cp.diff(x),
    "diagonals": lambda x, X, t: cp.diag(x[:2], 1) + cp.diag(X[:, :3]) + cp.trace(X[:, 1:]),
    "trace of a product": lambda x, X, t: cp.trace(B.T @ X),
    "upper_tri": lambda x, X, t: cp.upper_tri(X[:, :3]),
    "kron": lambda x, X, t: cp.kron(C[:2], X) + cp.kron(X, C[:2]),
    "outer": lambda x, X, t: cp.outer(x, v[:2]) + cp.vdot(X, B),
    "convolve": lambda x, X, t: cp.convolve(v[:2], x),
}
CONVEX = {
    "abs, pos, neg": lambda x, X, t: cp.abs(x) + 2 * cp.pos(x) + cp.neg(x) + cp.scalene(x, 2, 3),
    "exp, logistic": lambda x, X, t: cp.exp(x) + cp.logistic(x),
    "logs": lambda x, X, t: -cp.log(x) - cp.log1p(t) - cp.entr(X),
    "huber": lambda x, X, t: cp.huber(x, 0.7) + cp.huber(t),
    "huber's parameter": lambda x, X, t: cp.huber(x, cp.Parameter(nonneg=True, value=0.3)),
    "maximum": lambda x, X, t: cp.maximum(X, x, 0.5) - cp.minimum(t, X[:, :1], 0.9),
    "even powers": lambda x, X, t: cp.square(x) + x**4 + cp.square(cp.norm(X, "fro")),
    "other powers": lambda x, X, t: x**3 + t**1.5 - cp.sqrt(x) - x**0.25 + cp.abs(x) ** 3,
    "negative powers": lambda x, X, t: cp.inv_pos(x) + t**-2 + cp.inv_pos(cp.sqrt(x)) + x**-0.5,
    "divergences": lambda x, X, t: cp.kl_div(x, abs(v)) + cp.rel_entr(abs(B), X),
    "max and min": lambda x, X, t: cp.max(X, axis=0) - cp.min(X, axis=1, keepdims=True),
    "log_sum_exp": lambda x, X, t: cp.log_sum_exp(X, axis=1) + cp.log_sum_exp(x),
    "vector norms": lambda x, X, t: sum(cp.norm(x, p) for p in (1, 2, 3, "inf")),
    "norms along axes": lambda x, X, t: sum(cp.norm(X, p, axis=0) for p in (1, 2, "inf")),
    "matrix norms": lambda x, X, t: cp.norm(X, 1) + cp.norm(X, "inf") + cp.mixed_norm(X, 2, 1),
    "entrywise norms": lambda x, X, t: cp.norm1(X) + cp.pnorm(X, 3) + cp.norm_inf(X),
    "spectral norms": lambda x, X, t: cp.norm(X, 2) + cp.norm(X, "nuc"),
    "quadratics": lambda x, X, t: cp.quad_form(x, P) + x @ P @ x + cp.quad_over_lin(X, 3),
    "assumed PSD": lambda x, X, t: cp.quad_form(x, P, assume_PSD=True) + cp.matrix_frac(x, P),
    "spread": lambda x, X, t: cp.std(x) + cp.var(x) + cp.ptp(x),
    "tv": lambda x, X, t: cp.tv(X) + cp.tv(x),
    "log_det": lambda x, X, t: -cp.log_det(X[:, :3] + X[:, :3].T + 9 * np.eye(3)),
    "eigenvalues": lambda x, X, t: cp.lambda_max(X[:, :3] + X[:, :3].T) - cp.lambda_min(cp.diag(x)),
    "joint divergences": lambda x, X, t: cp.kl_div(x, X[0]) + cp.rel_entr(t, x),
}
#: These bring variables of their own, so only a solve can check them.
EPIGRAPHS = {
    "sum_largest": lambda x, X, t: cp.sum_largest(X, 3) - cp.sum_smallest(x, 2) + cp.cvar(x, 0.7),
    "sum_largest by axis": lambda x, X, t: cp.sum_largest(cp.abs(X), 2, axis=1),
    "quad_over_lin": lambda x, X, t: cp.quad_over_lin(X, t) + cp.quad_over_lin(cp.abs(x), t**0.5),
    "geo_mean": lambda x, X, t: -cp.geo_mean(x) - cp.geo_mean(X[0, :2], [1, 3]),
    "inverses": lambda x, X, t: cp.matrix_frac(X.T, cp.diag(x)) + cp.tr_inv(P + t * np.eye(4)),
    "symmetry implied": lambda x, X, t: cp.lambda_max(X[:, :3]),
}


def symbols():
    return cp.Variable(4, name="x"), cp.Variable((3, 4), name="X"), cp.Variable(name="t")


def answer(problem, **options):
    value = problem.solve(**options)
    duals = [dual.value for c in problem.constraints for dual in c.dual_variables]
    return problem.status, value, [x.value for x in problem.variables()], duals


def check(problem, tolerance=2e-3):
    """Status, value, and each variable's and dual's entries and shape, are as with Clarabel."""
    status, value, points, duals = answer(problem, solver=cp.CLARABEL)
    ours = answer(cp.Problem(problem.objective, problem.constraints), method="talweg")
    assert ours[0] == status == "optimal"
    assert ours[1] == pytest.approx(value, rel=2e-6, abs=1e-7)
    for got, expected in zip(ours[2] + ours[3], points + duals, strict=True):
        assert got is not expected
        assert (np.shape(got), sp.issparse(got)) == (np.shape(expected), sp.issparse(expected))
        if sp.issparse(got):
            got, expected = got.toarray(), expected.toarray()
        assert np.max(abs(got - expected)) <= tolerance * max(1, np.max(abs(expected)))


@pytest.mark.parametrize("name", AFFINE | CONVEX)
def test_atom_has_cvxpys_value(name):
    variables = symbols()
    expression = (AFFINE | CONVEX)[name](*variables)
    for x in variables:
        x.value = np.random.default_rng(1).uniform(0.2, 2, x.shape)
    constraint = expression <= 0
    problem = from_cvxpy(cp.Problem(cp.Minimize(sum(map(cp.sum, variables))), [constraint]))
    value = problem.counterpart(constraint).left.evaluate(
        {problem.counterpart(x).key: x.value for x in variables}
    )
    assert np.shape(value) == expression.shape
    assert np.ravel(value) == pytest.approx(np.ravel(expression.value))


@pytest.mark.parametrize("name", CONVEX | EPIGRAPHS)
def test_atom_solves_as_in_cvxpy(name):
    x, X, t = symbols()
    distance = cp.sum_squares(x - v) + cp.sum_squares(X - B) + (t + 1) ** 2
    check(cp.Problem(cp.Minimize(cp.sum((CONVEX | EPIGRAPHS)[name](x, X, t)) + distance)))


CONSTRAINTS = {
    "equalities": lambda x, X, t: [cp.sum(x) == 1, cp.Constant(B[0]) == X[1], X[0] == x, t == 2],
    "constant first": lambda x, X, t: [cp.Parameter(value=2.0) == x[0], cp.Constant(1) <= t],
    "inequalities": lambda x, X, t: [X >= 0, x <= -0.1, X[:, :2] <= t + 2, x[:1] + t <= -1],
    "broadcast": lambda x, X, t: [X[:2] <= v, X[2:] >= np.ones((1, 1)), t >= np.arange(3)],
    "convex": lambda x, X, t: [cp.norm(X, axis=0) <= 1, cp.sqrt(t) >= 1, cp.norm1(x) <= 0.5],
    "signs": lambda x, X, t: [cp.NonNeg(X - 0.1), cp.Zero(x[:2] - t)],
    "second-order": lambda x, X, t: [cp.SOC(t + 1, x)],
    "second-order at its tip": lambda x, X, t: [cp.SOC(t, x / 100)],
    "second-order by columns": lambda x, X, t: [cp.SOC(x, X)],
    "second-order by rows": lambda x, X, t: [cp.SOC(x[:3], X, axis=1)],
    "exponential": lambda x, X, t: [cp.ExpCone(x, np.ones(4), X[0])],
    "semidefinite": lambda x, X, t: [X[:, :3] >> np.eye(3), cp.diag(x) << P / 20],
}


@pytest.mark.parametrize("maximize", [False, True], ids=["minimize", "maximize"])
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_dual_values_are_cvxpys(name, maximize):
    x, X, t = symbols()
    distance = cp.sum_squares(x - v) + cp.sum_squares(X - B) + (t + 1) ** 2
    objective = cp.Maximize(1 - distance) if maximize else cp.Minimize(distance)
    check(cp.Problem(objective, CONSTRAINTS[name](x, X, t)))


ATTRIBUTES = [
    {"nonneg": True},
    {"nonpos": True},
    {"bounds": [-0.2, None]},
    {"bounds": [-abs(C) / 2, np.where(C > 0.5, 0.5, np.inf)]},
    {"bounds": [cp.Parameter(value=-0.1), 2 * cp.Parameter(value=0.1)]},
    {"bounds": [None, 0.3], "nonneg": True},
    {"symmetric": True},
    {"symmetric": True, "nonneg": True},
    {"symmetric": True, "bounds": [-0.1, 0.2]},
    {"diag": True},
    {"PSD": True},
    {"NSD": True},
]


@pytest.mark.parametrize("attributes", ATTRIBUTES, ids=lambda each: "+".join(each))
def test_variable_attributes(attributes):
    X = cp.Variable((3, 3), **attributes)
    check(cp.Problem(cp.Minimize(cp.sum_squares(X - C))))


@pytest.mark.filterwarnings("ignore:Reading from a sparse CVXPY")
def test_sparse_variable():
    X = cp.Variable((3, 3), sparsity=([2, 0], [1, 2]))
    cp.Problem(cp.Minimize(cp.sum_squares(X - C))).solve(method="talweg")
    assert X.value_sparse.toarray() == pytest.approx(C * [[0, 0, 1], [0, 0, 0], [0, 1, 0]])


def test_variable_only_in_an_empty_slice_has_a_value():
    x, t = cp.Variable(2, bounds=[1, 2]), cp.Variable()
    cp.Problem(cp.Minimize((t - 1) ** 2), [x[:0] >= 0]).solve(method="talweg")
    assert t.value == pytest.approx(1)
    assert 1 <= x.value.min() <= x.value.max() <= 2


def lasso(design=A, response=b, weight=1.0):
    x = cp.Variable(design.shape[1], name="x")
    objective = 0.5 * cp.sum_squares(design @ x - response) + weight * cp.norm1(x)
    return cp.Problem(cp.Minimize(objective)), x


@pytest.mark.parametrize(
    "objective",
    [
        lambda x, c, mu: cp.sum_squares(A @ x - b) + mu * cp.norm1(x),
        lambda x, c, mu: cp.norm2(b - A @ x - c) ** 2 / 24 + cp.norm(x, 1) * mu / 12,
        lambda x, c, mu: cp.sum(cp.square(sp.csr_array(A) @ x - b)) + cp.sum(mu * cp.abs(x)),
        lambda x, c, mu: cp.sum(cp.logistic(-cp.multiply(np.sign(b), A @ x + c))) + cp.norm1(x),
        lambda x, c, mu: cp.sum(cp.huber(A @ x - b)) + mu * (cp.norm1(x) + cp.sum_squares(x)),
    ],
)
def test_fits_reach_the_working_set_route(objective):
    mu = cp.Parameter(nonneg=True, value=1.0)
    problem = cp.Problem(cp.Minimize(objective(cp.Variable(4), cp.Variable(), mu)))
    check(problem)
    assert from_cvxpy(problem).solve().method == "working-set"


def test_translation_is_an_ordinary_problem():
    mu = cp.Parameter(nonneg=True, value=1.0, name="mu")
    original, x = lasso(weight=mu)
    problem = from_cvxpy(original)
    assert isinstance(problem, tw.Problem)
    assert "mu * norm1(x)" in str(problem)
    path = problem.path(problem.counterpart(mu), [2.0, 0.5])
    assert (x.value, original.status) == (None, None)
    for value, weights in zip(path.values, path[problem.counterpart(x)], strict=True):
        mu.value = value
        original.solve(solver=cp.CLARABEL)
        assert weights == pytest.approx(x.value, abs=1e-5)
    assert pickle.loads(pickle.dumps(problem)).solve().objective == problem.solve().objective
    with pytest.raises(tw.ModelError, match="`y` is not a variable, parameter or constraint"):
        problem.counterpart(cp.Variable(name="y"))


def test_each_solve_reads_the_parameters():
    mu, response = cp.Parameter(nonneg=True, name="mu"), cp.Parameter(12, value=b)
    problem, _ = lasso(response=response, weight=mu)
    with pytest.raises(tw.ModelError, match="`mu` has no value"):
        problem.solve(method="talweg")
    for mu.value, response.value in (1.0, b), (0.1, b), (0.1, b[::-1]):
        expected = lasso(response=response.value, weight=mu.value)[0].solve(solver=cp.CLARABEL)
        assert problem.solve(method="talweg", warm_start=True) == pytest.approx(expected)


def test_solved_problem_can_be_freed():
    problem, _ = lasso()
    problem.solve(method="talweg")
    reference = weakref.ref(problem)
    del problem
    gc.collect()
    assert reference() is None


def test_options_are_passed_on():
    problem, _ = lasso()
    problem.solve(method="talweg", route="conic", tol=1e-7)
    assert problem.solution.attr["talweg"].method == "conic"
    with pytest.raises(tw.ModelError, match="`tol` has to be"):
        problem.solve(method="talweg", tol=-1)
    with pytest.raises(tw.ModelError, match="`solver` is no option"):
        problem.solve(method="talweg", solver=cp.SCS)


@pytest.mark.parametrize("goal", [cp.Minimize, cp.Maximize])
@pytest.mark.parametrize("status", ["infeasible", "unbounded"])
def test_no_solution(status, goal):
    x = cp.Variable(2, value=np.ones(2))
    rows = [x >= 1, cp.sum(x) <= 1] if status == "infeasible" else [cp.sum(x) == 1]
    problem = cp.Problem(goal(x[0]), rows)
    value = problem.solve(method="talweg")
    assert (problem.status, x.value) == (status, None)
    if status == "infeasible":  # The rows, weighted by the dual values, add up to 2 <= 1.
        assert rows[1].dual_value > 0
        assert rows[0].dual_value == pytest.approx([rows[1].dual_value] * 2)
    assert value == problem.value == cp.Problem(goal(x[0]), rows).solve(solver=cp.CLARABEL)


def test_limit_is_not_optimal():
    problem, x = lasso(rng.standard_normal((60, 200)), rng.standard_normal(60), 0.01)
    with pytest.warns(tw.ConvergenceWarning):
        problem.solve(method="talweg", max_iter=1)
    assert problem.status == cp.USER_LIMIT
    assert x.value.shape == (200,)


def test_unattained_is_not_optimal():
    problem = cp.Problem(cp.Minimize(cp.sum(cp.logistic(np.arange(1, 4) * cp.Variable()))))
    with pytest.raises(cp.SolverError, match="unattained"):
        problem.solve(method="talweg")
    assert problem.status is None


class exp(cp.exp):
    """A user's atom, which shares only a name with CVXPY's."""


@pytest.mark.parametrize(
    ("name", "term"),
    [
        ("cummax", lambda x: cp.cummax(x)),
        ("dotsort", lambda x: cp.dotsort(x, v)),
        ("pnorm` with p = 0.5", lambda x: -cp.pnorm(x, 0.5)),
        ("indicator", lambda x: cp.transforms.indicator([x >= 0])),
        ("test_cvxpy.exp", lambda x: exp(x)),
        ("complex constant", lambda x: cp.abs(x + 1j)),
        ("sum_largest` of parameters", lambda x: cp.sum_largest(cp.Parameter(4, value=v), 2) + x),
        ("sum_largest` can be translated only", lambda x: -cp.sum_largest(x, 2)),
        ("`n` is declared `integer`", lambda x: cp.Variable(name="n", integer=True)),
        ("`n` is declared `integer`", lambda x: cp.Variable(2, name="n", integer=[(0,)])),
        ("`n` is declared `boolean`", lambda x: cp.Variable(name="n", boolean=True)),
        ("`z` is declared `complex`", lambda x: cp.abs(cp.Variable(name="z", complex=True))),
    ],
)
def test_refusals_name_the_cause(name, term):
    problem = cp.Problem(cp.Minimize(cp.sum(term(cp.Variable(4)))))
    with pytest.raises(tw.UnsupportedModelError, match=name):
        problem.solve(method="talweg")


def test_unsupported_constraint_is_named():
    with pytest.raises(tw.UnsupportedModelError, match="FiniteSet"):
        from_cvxpy(cp.Problem(cp.Minimize(0), [cp.FiniteSet(cp.Variable(), [1, 2])]))


@pytest.mark.filterwarnings("ignore:Objective contains too many subexpressions")
def test_long_sum():
    x, targets = cp.Variable(3), rng.standard_normal(1500)
    objective = sum(cp.square(x[i % 3] - target) for i, target in enumerate(targets))
    cp.Problem(cp.Minimize(objective)).solve(method="talweg")
    assert x.value == pytest.approx(targets.reshape(-1, 3).mean(axis=0))


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
def test_large_matrix_is_not_copied(store):
    design = rng.standard_normal((400, 1000))
    problem, _ = lasso(store(design), design[:, 0])
    from_cvxpy(lasso()[0])
    tracemalloc.start()
    from_cvxpy(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < design.nbytes / 10


def test_cvxpy_is_imported_only_when_needed():
    script = "import sys, talweg.bridges.cvxpy; assert 'cvxpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_missing_cvxpy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(ImportError, match=r"talweg\[cvxpy\]"):
        talweg.cvxpy.from_cvxpy(None)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("kind", ["symmetric", "PSD"])
@pytest.mark.parametrize("shape", [(3, 1), (5, 3), (10, 1)])
def test_matrix_frac_whose_best_matrix_is_singular(shape, kind, unit):
    data = unit * np.random.default_rng(0).standard_normal(shape)
    matrix = cp.Variable((shape[0], shape[0]), **{kind: True})
    problem = cp.Problem(cp.Minimize(cp.matrix_frac(data, matrix) + cp.trace(matrix)))
    problem.solve(method="talweg")
    assert problem.status == "optimal"
    assert problem.value == pytest.approx(2 * np.linalg.norm(data, "nuc"), rel=1e-6, abs=0)
