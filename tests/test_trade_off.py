"""Norm-constrained and square-root fits, against the conic route and their own conditions."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse as sp

import talweg as tw

BUDGETS = ["l1", "ball", "squares", "group", "logistic l1", "logistic ball", "huber l1", "root l1"]
KINDS = [*BUDGETS, "level", "squared level", "group level", "pursuit", "root", "group root"]
FLAWS = ["none", "duplicate", "constant", "far off"]


@dataclass(frozen=True)
class Case:
    kind: str
    A: np.ndarray
    b: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    intercept: bool
    bounds: tuple
    #: How far the model is from a solution of zero, between 0 and 1.
    share: float
    #: Factors on the design and on the response.
    units: tuple = (1.0, 1.0)
    storage: object = np.asarray

    def parts(self):
        """The variable, the loss, the size and the limit or the penalty weight."""
        kind, (across, up) = self.kind, self.units
        (count, width), unit = self.A.shape, up / across
        lower, upper = (None if side is None else side * unit for side in self.bounds)
        x = tw.Variable(width, lower=lower, upper=upper)
        fitted = self.storage(self.A * across) @ x + (tw.Variable() if self.intercept else 0.0)
        residuals = np.sqrt(self.rows) * (fitted - up * self.b)
        size, limit = tw.norm1(self.columns * x), 4 * self.share * unit
        if "group" in kind:
            size = tw.group_norm(x, np.arange(width) % (width // 3))
        elif "ball" in kind:
            size, limit = tw.norm2(self.columns * x), limit / 3
        elif kind == "squares":
            size, limit = tw.sum_squares(x), (limit / 3) ** 2
        loss = tw.sum_squares(residuals)
        if "logistic" in kind:
            loss = self.rows @ tw.softplus(-np.sign(self.b - np.median(self.b)) * fitted / up)
        elif "huber" in kind:
            loss = tw.sum(tw.huber(residuals, 0.5 * up))
        elif "root" in kind or kind in ("level", "group level"):
            loss = tw.norm2(residuals)
        if "level" in kind:
            limit = up * np.linalg.norm(self.b - self.b.mean()) * (1 - 0.6 * self.share)
            limit **= 2 if kind == "squared level" else 1
        elif kind == "pursuit":
            truth = (np.arange(width) < self.share * count) * 0.25
            loss, limit = fitted, up * (self.A @ truth)
        elif kind not in BUDGETS:
            limit = across * 3 * (1 - self.share) ** 2
        return x, loss, size, limit

    def build(self):
        x, loss, size, limit = self.parts()
        if self.kind in BUDGETS:
            objective, constraints = loss, [size <= limit]
        elif "root" in self.kind:
            objective, constraints = loss + limit * size, []
        else:
            objective, constraints = (
                size,
                [loss == limit if self.kind == "pursuit" else loss <= limit],
            )
        return x, tw.Problem(minimize=objective, subject_to=constraints), constraints

    def solve(self, **options):
        x, problem, _ = self.build()
        result = problem.solve(**options)
        return result, result[x]


def draw(kind, seed, flaw="none"):
    rng = np.random.default_rng([seed, KINDS.index(kind), FLAWS.index(flaw)])
    count, width = [(40, 12), (20, 45)][seed % 2]
    A = rng.standard_normal((count, width)) * (rng.random((count, width)) < 0.7)
    b = A[:, :4] @ [1.0, 0.8, 0.6, -0.3] + 0.2 * rng.standard_normal(count)
    intercept = flaw == "far off" or rng.random() < 0.5
    if flaw == "duplicate":
        A[:, 5], A[:, 6] = A[:, 0], -A[:, 1]
    elif flaw == "constant":
        A[:, 5], A[:, 6] = 3.0, 0.0
    elif flaw == "far off":
        A, b = A + 1e3 * rng.standard_normal(width), b + 1e3
    rows, columns = (rng.uniform(0.5, 1.5, n) ** rng.integers(2) for n in A.shape)
    bounds = [(None, None), (0.0, None), (-0.2, 0.7)][0 if "group" in kind else rng.integers(3)]
    return Case(kind, A, b, rows, columns, intercept, bounds, rng.uniform(0.1, 0.9))


def regression(count, width, noise=0.1):
    rng = np.random.default_rng(0)
    A, truth = rng.standard_normal((count, width)), np.zeros(width)
    truth[:4] = 2.0, -1.0, 0.5, 1.5
    return A, A @ truth + noise * rng.standard_normal(count), truth, tw.Variable(width)


def solved(objective, *constraints, **options):
    result = tw.Problem(minimize=objective, subject_to=constraints).solve(**options)
    assert (result.status, result.method) == ("optimal", "trade-off")
    return result


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_the_conic_route(kind, flaw, seed):
    case = draw(kind, seed, flaw)
    result, x = case.solve()
    assert (result.status, result.method) == ("optimal", "trade-off")
    assert result.certificate.violation <= 1e-9
    if flaw == "far off":  # The intercept absorbs the means, so the other solver need not.
        case = replace(case, A=case.A - case.A.mean(axis=0), b=case.b - case.b.mean())
    reference, _ = case.solve(method="conic")
    assert result.objective == pytest.approx(reference.objective, rel=2e-6, abs=1e-9)
    assert result.certificate.bound <= reference.objective * (1 + 1e-6) + 1e-9
    assert not ((x != 0) & (abs(x) < 1e-11)).any() or kind in ("ball", "squares", "logistic ball")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_units_and_storage_change_nothing(kind, seed):
    case = draw(kind, seed)
    _, expected = case.solve()
    for units, storage in [
        ((1e-12, 1.0), np.asarray),
        ((1e12, 1e12), sp.csr_array),
        ((1.0, 1e-12), sp.csc_array),
    ]:
        result, x = replace(case, units=units, storage=storage).solve()
        assert (result.status, result.method) == ("optimal", "trade-off")
        x = x * units[0] / units[1]
        np.testing.assert_allclose(x, expected, atol=1e-7)
        assert np.array_equal(x == 0, expected == 0)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["l1", "ball", "level", "pursuit", "root"])
def test_columns_in_very_different_units(kind, seed):
    case = draw(kind, seed, "duplicate")
    case = replace(case, A=case.A * np.geomspace(1e3, 1e-3, case.A.shape[1]))
    result, _ = case.solve()
    assert (result.status, result.method) == ("optimal", "trade-off")
    assert result.objective == pytest.approx(case.solve(method="conic")[0].objective, rel=2e-6)


@pytest.mark.parametrize("storage", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("shape", [(2000, 60), (200, 600)])
def test_larger_data_meets_the_conditions(shape, storage):
    A, b, _, x = regression(*shape)
    r = storage(A) @ x - b
    ball, level = tw.norm2(x) <= 1, tw.norm2(r) <= 0.12 * len(b) ** 0.5
    result = solved(tw.sum_squares(r), ball)
    pull = -2 * A.T @ result[r]
    np.testing.assert_allclose(pull, result.multiplier(ball) * result[x], atol=1e-6 * pull.max())
    result = solved(tw.norm1(x), level)
    pull, used = -result.multiplier(level) * A.T @ result[r / tw.norm2(r)], result[x] != 0
    np.testing.assert_allclose(pull[used], np.sign(result[x][used]), atol=1e-6)
    assert abs(pull).max() <= 1 + 1e-6


def test_several_outputs():
    A, b, _, _ = regression(30, 12)
    X, c, Y = tw.Variable((12, 3)), tw.Variable(3), np.outer(b, [1.0, -0.5, 2.0]) + A[:, :3]
    rows, scores = tw.sum(tw.norm(X, 2, axis=1)), A @ X + c
    entropy = tw.sum(tw.log_sum_exp(scores, axis=1)) - tw.sum(np.eye(3)[Y.argmax(axis=1)] * scores)
    for objective, constraint in [
        (tw.sum_squares(scores - Y), rows <= 3),
        (rows, tw.sum_squares(scores - Y) <= 9),
        (tw.norm1(X), scores == A[:, :3] + 1),
        (entropy, tw.norm1(X) <= 1),
    ]:
        reference = tw.Problem(minimize=objective, subject_to=[constraint]).solve(method="conic")
        assert solved(objective, constraint).objective == pytest.approx(reference.objective)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind in BUDGETS or "level" in kind])
def test_multiplier_is_the_matching_penalty(kind, seed):
    case = replace(draw(kind, seed), share=0.3)
    x, loss, size, limit = case.parts()
    objective, limited = (loss, size) if kind in BUDGETS else (size, loss)
    constraint = limited <= limit
    result = solved(objective, constraint)
    assert result[limited] == pytest.approx(limit, rel=1e-9)
    penalised = tw.Problem(minimize=objective + result.multiplier(constraint) * limited).solve()
    np.testing.assert_allclose(result[x], penalised[x], atol=1e-5)


def test_multipliers_of_equalities_and_bounds():
    A, _, truth, x = regression(15, 40)
    A *= np.geomspace(1e-6, 1e6, 15)[:, None]
    b = A @ abs(truth)
    first, second, floor, ceiling = A[:5] @ x == b[:5], A[5:] @ x == b[5:], x >= 0, 2 * x <= 3.6
    result = solved(tw.norm1(x), first, second, floor, ceiling)
    nu = np.concatenate([result.multiplier(first), result.multiplier(second)])
    pull = A.T @ nu - result.multiplier(floor) + 2 * result.multiplier(ceiling)
    assert result.multiplier(ceiling).max() > 0
    np.testing.assert_allclose(pull[result[x] > 0], -1.0, atol=1e-7)
    assert abs(pull).max() <= 1 + 1e-7
    np.testing.assert_allclose(A @ result[x], b, rtol=1e-9)


def test_spellings_reach_the_route():
    A, b, truth, x = regression(20, 30)
    r, groups = A @ x - b, np.arange(30) // 3
    squares, l1 = tw.sum_squares(r), tw.norm1(x)
    for objective, constraints, name in [
        (squares, [l1 <= 2], "L1-constrained least squares"),
        (r @ r / 2 + 7, [2 >= tw.sum(abs(x))], "L1-constrained least squares"),
        (squares + x @ x, [l1 / 2 - 1 <= 0], "L1-constrained least squares"),
        (tw.norm2(r), [l1 <= 2], "L1-constrained least squares"),
        (squares, [np.linalg.norm(x) <= 1], "L2-constrained least squares"),
        (squares + l1, [x @ x <= 1], "L2-constrained least squares"),
        (squares, [tw.norm2(x[2:]) ** 2 <= 1], "L2-constrained least squares"),
        (tw.sum(tw.exp(A @ x) - abs(b) * (A @ x)), [l1 <= 1], "L1-constrained Poisson"),
        (squares, [tw.group_norm(x, groups) + l1 <= 2], "sparse-group-constrained"),
        (3 * l1 + 1, [2 * tw.norm2(b - A @ x) <= 1], "basis pursuit denoising"),
        (l1, [tw.mean(r**2) <= 0.1], "basis pursuit denoising"),
        (tw.group_norm(x, groups), [tw.sqrt(squares) <= 1], "group basis pursuit denoising"),
        (l1, [A @ x == b], "basis pursuit,"),
        (tw.group_norm(x, groups), [A @ truth == A @ x], "group basis pursuit,"),
        (tw.group_norm(x, groups), [r == 0], "group basis pursuit,"),
        (tw.sqrt(tw.mean(r**2)) + 0.2 * l1, [], "square-root lasso"),
        (tw.norm2(r) + tw.group_norm(x, groups), [], "square-root group lasso"),
        (tw.norm2(A[:, :5] @ x[:5] - b) + 2, [], "least squares"),
        (tw.norm2(r), [x >= 0, x <= 0.5], "least squares with bounds"),
    ]:
        problem = tw.Problem(minimize=objective, subject_to=constraints)
        assert problem.explain().model.startswith(name)
        result = solved(objective, *constraints)
        assert result.objective == pytest.approx(result[objective], rel=1e-12)
        assert result.objective == pytest.approx(problem.solve(method="conic").objective, rel=2e-6)


def test_other_models_are_declined():
    A, b, _, x = regression(20, 30)
    r, z = A @ x - b, tw.Variable(20)
    for objective, constraints in [
        (tw.sum_squares(r), [tw.norm1(x) <= 2, tw.norm2(x) <= 1]),
        (tw.sum_squares(r), [tw.norm_inf(A @ x) <= 2]),
        (tw.sum_squares(r), [tw.norm1(x) <= x[0] + 1]),
        (tw.sum_squares(r), [tw.norm2(x) >= 1]),
        (tw.sum_squares(r), [tw.norm1(x) >= 1]),
        (tw.sum_squares(r) + tw.norm1(x), [tw.norm1(x) <= 1]),
        (tw.norm1(r), [tw.norm2(x) <= 1]),
        (tw.sum(x), [tw.norm2(x) <= 1]),
        (tw.norm1(z), [z == r]),
        (tw.norm1(x), [tw.norm1(r) <= 1]),
        (tw.norm2(r) + x @ x, []),
        (tw.norm1(x) - tw.norm2(r), []),
    ]:
        problem = tw.Problem(minimize=objective, subject_to=constraints)
        assert problem.explain(method="trade-off").route is None


@pytest.mark.parametrize("shape", [(40, 10), (15, 40)])
@pytest.mark.parametrize("norm", [tw.norm1, tw.norm2, tw.sum_squares])
def test_ends_of_a_budget(norm, shape):
    A, b, _, x = regression(*shape)
    c = tw.Variable()
    loss, slack, nothing = tw.sum_squares(A @ x + c - b), norm(x) <= 1e3, norm(x) <= 0
    result = solved(loss, slack)
    assert result.multiplier(slack) == 0
    free = tw.Problem(minimize=loss).solve()
    assert result.objective == pytest.approx(free.objective, rel=1e-12, abs=1e-20)

    result = solved(loss, nothing)
    assert not result[x].any()
    assert result[c] == pytest.approx(b.mean())
    if norm is not tw.sum_squares:
        steepest = np.linalg.norm(2 * A.T @ (b - b.mean()), np.inf if norm is tw.norm1 else 2)
        assert result.multiplier(nothing) == pytest.approx(steepest)


@pytest.mark.parametrize("norm", [tw.norm1, tw.norm2])
def test_a_tiny_budget_is_spent_exactly(norm):
    A, b, _, x = regression(15, 40)
    result = solved(tw.sum_squares(A @ x - b), norm(x) <= 1e-20)
    assert result[norm(x)] == pytest.approx(1e-20, rel=1e-9, abs=0)


def test_solutions_of_zero():
    A, b, _, x = regression(15, 40)
    loose = tw.norm2(A @ x - b) <= 2 * np.linalg.norm(b)
    result = solved(tw.norm1(x), loose)
    assert result.multiplier(loose) == 0
    constant = A @ x + tw.Variable() - 0.1
    for other in (
        result,
        solved(tw.norm2(A @ x - b) + 100 * tw.norm1(x)),
        solved(tw.norm1(x), A @ x == 0),
        solved(tw.norm2(constant) + tw.norm1(x)),
        solved(tw.sum_squares(constant), tw.norm1(x) <= 1),
        solved(tw.sum_squares(constant), tw.norm2(x) <= 1),
    ):
        assert not other[x].any()


def test_interpolating_fits_recover_a_sparse_signal():
    A, b, truth, x = regression(30, 80, noise=0.0)
    for result in (
        solved(tw.norm1(x), A @ x == b),
        solved(tw.norm1(x), tw.norm2(A @ x - b) <= 0),
        solved(tw.norm2(A @ x - b) + 0.01 * tw.norm1(x)),
    ):
        np.testing.assert_allclose(result[x], truth, rtol=1e-12)
    nearly = solved(tw.norm1(x), tw.norm2(A @ x - b) <= 1e-9)
    np.testing.assert_allclose(nearly[x], truth, atol=1e-9)


def test_unreachable_conditions_are_left_to_be_proved():
    A, b, _, x = regression(40, 10)
    for objective, constraints in [
        (tw.norm1(x), [tw.norm2(A @ x - b) <= 0.01]),
        (tw.norm1(x), [A @ x == b]),
        (tw.sum_squares(A @ x - b), [tw.norm1(x) <= 1, x >= 0.5]),
        (tw.sum_squares(A @ x - b), [tw.norm2(x) <= -1]),
    ]:
        assert tw.Problem(minimize=objective, subject_to=constraints).solve().status == "infeasible"


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_iter": 2}, {"time_limit": 1e-9}])
@pytest.mark.parametrize("kind", KINDS)
def test_a_limit_leaves_a_true_bound(kind, limit):
    case = replace(draw(kind, 1), share=0.8)
    best, _ = case.solve()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result, _ = case.solve(**limit)
    assert result.status in ("limit", "optimal")
    assert len(result.history) <= limit.get("max_iter", 1)
    assert result.certificate.bound <= best.objective + 1e-9
    if result.status == "optimal":
        assert result.objective == pytest.approx(best.objective, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("kind", ["l1", "ball", "logistic l1", "level", "root"])
def test_paths_match_single_solves_in_fewer_rounds(kind):
    x, loss, size, limit = replace(draw(kind, 0), share=0.5).parts()
    value = tw.Parameter(limit)
    if kind == "root":
        problem = tw.Problem(minimize=loss + value * size)
    else:
        objective, limited = (size, loss) if kind == "level" else (loss, size)
        problem = tw.Problem(minimize=objective, subject_to=[limited <= value])
    values = limit * np.linspace(1.0, 0.7, 10)
    path, alone = (
        problem.path(value, values),
        [problem.solve(parameters={value: v}) for v in values],
    )
    assert {(result.status, result.method) for result in path} == {("optimal", "trade-off")}
    np.testing.assert_allclose(path[x], [result[x] for result in alone], atol=1e-7)
    assert sum(len(r.history) for r in path) <= sum(len(r.history) for r in alone)


def test_data_that_is_not_finite_is_named():
    A, b, _, x = regression(400, 400)
    objectives = tw.norm2(A @ x - b), tw.norm2(A @ x - b) + tw.norm1(x)
    A[3, 7] = np.nan  # Large arrays are borrowed, so this reaches the solve.
    for objective in objectives:
        with pytest.raises(ValueError, match="NaN"):
            tw.Problem(minimize=objective).solve()
