"""Piecewise-linear losses and hard margins, against linear programs and the conic route."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import talweg as tw
from talweg.solvers import piecewise as engine
from talweg.solvers.piecewise import columns, screening

ROUTE = "interior-point"
LOSSES = {
    "absolute": lambda z, b, y, w: w @ tw.abs(z - b),
    "quantile": lambda z, b, y, w: w @ tw.pinball(b - z, 0.8),
    "minimax": lambda z, b, y, w: tw.norm_inf(w * (z - b)),
    "hinge": lambda z, b, y, w: w @ tw.pos(1 - y * z),
    "insensitive": lambda z, b, y, w: w @ tw.pos(tw.abs(z - b) - 0.5),
}
PENALTIES = {
    "none": lambda x, v: 0.0,
    "l1": lambda x, v: 0.3 * tw.norm1(v * x),
    "l2": lambda x, v: 0.3 * tw.sum_squares(v * x),
    "elastic": lambda x, v: 0.2 * tw.norm1(v * x) + 0.1 * tw.sum_squares(x),
}
QUIRKS = ["plain", "duplicate", "constant", "ties", "zero weights", "one class", "sparse"]


def sample(seed, count, width, quirk="plain"):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((count, width))
    if quirk == "duplicate":
        A[:, 1], A[1] = A[:, 0], A[0]
    elif quirk == "constant":
        A[:, 0], A[:, 1] = 3.0, 0.0
    elif quirk == "ties":
        A = A.round()
    elif quirk == "sparse":
        A *= rng.random(A.shape) < 0.3
    b = A @ rng.standard_normal(width) + 1 + rng.standard_t(3, count)
    b = b.round() if quirk == "ties" else b
    y = np.ones(count) if quirk == "one class" else np.where(b > np.median(b), 1.0, -1.0)
    w = np.ones(count) if quirk == "ties" else rng.uniform(0.5, 2, count)
    if quirk == "zero weights":
        w[::3] = 0.0
    return (sp.csr_array(A) if quirk == "sparse" else A), b, y, w


def solved(problem, **options):
    result = problem.solve(**options)
    assert (result.status, result.method) == ("optimal", ROUTE), result.message
    return result


def fit(loss, penalty, A, b, y, w, v=1.0):
    x, c = tw.Variable(A.shape[1]), tw.Variable()
    return tw.Problem(minimize=LOSSES[loss](A @ x + c, b, y, w) + PENALTIES[penalty](x, v)), x


def random_problem(seed):
    rng = np.random.default_rng(seed)
    count, width = [(60, 5), (25, 12), (12, 30)][rng.integers(3)]
    A, b, y, w = sample(seed, count, width, QUIRKS[seed % len(QUIRKS)])
    x, c = tw.Variable(width), tw.Variable()
    z = A @ x + c if rng.random() < 0.7 else A @ x
    v = rng.uniform(0.5, 2, width) * (rng.random(width) < 0.85)
    objective = LOSSES[rng.choice(list(LOSSES))](z, b, y, w)
    objective += PENALTIES[rng.choice(list(PENALTIES))](x, v)
    options = [x >= 0, x[:3] <= 0.25, tw.sum(x) == 1, tw.diff(x[:4]) >= 0, x[4] == 0.125]
    constraints = [each for each in options if rng.random() < 0.25]
    return tw.Problem(minimize=objective, subject_to=constraints), x


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(210))
def test_agrees_with_the_conic_route(seed):
    problem, _ = random_problem(seed)
    result, reference = solved(problem), problem.solve(method="conic", tol=1e-9)
    assert result.objective == pytest.approx(reference.objective, rel=1e-7, abs=1e-8)
    assert result.certificate.bound <= reference.objective + 1e-7 * (1 + reference.objective)
    assert result[problem.objective] == pytest.approx(result.objective, rel=1e-12, abs=1e-11)


@pytest.mark.parametrize("quantile", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("count", [80, 12_000])
def test_quantile_coefficients_match_the_simplex_method(quantile, count):
    A, b, _, _ = sample(1, count, 4)
    x = tw.Variable(4)
    result = solved(tw.Problem(minimize=tw.sum(tw.pinball(b - A @ x, quantile))))
    dual = linprog(-b, A_eq=A.T, b_eq=np.zeros(4), bounds=(quantile - 1, quantile))
    assert result[x] == pytest.approx(-dual.eqlin.marginals, rel=1e-9)


SPELLINGS = {
    "absolute": [
        tw.norm1,
        lambda r: np.sum(abs(r)),
        lambda r: np.linalg.norm(r, 1),
        lambda r: sum(abs(r[i]) for i in range(r.size)),
        lambda r: tw.sum(tw.maximum(r, -r)),
        lambda r: tw.sum(tw.pos(r) + tw.pos(-r)),
    ],
    "quantile": [
        lambda r: tw.sum(tw.pinball(r, 0.8)),
        lambda r: tw.sum(0.8 * tw.pos(r) + 0.2 * tw.pos(-r)),
        lambda r: tw.sum(tw.maximum(0.8 * r, -0.2 * r)),
        lambda r: 0.5 * tw.norm1(r) + 0.3 * tw.sum(r),
    ],
    "minimax": [
        tw.norm_inf,
        lambda r: tw.max(abs(r)),
        lambda r: np.linalg.norm(r, np.inf),
        lambda r: tw.max(tw.concatenate([r, -r])),
    ],
    "hinge": [
        lambda r: tw.sum(tw.pos(1 - np.resize([1, -1], r.size) * r)),
        lambda r: r.size * tw.mean(np.maximum(0, 1 - np.resize([1, -1], r.size) * r)),
    ],
}


@pytest.mark.parametrize("model", SPELLINGS)
def test_every_spelling_takes_the_route(model):
    A, b, _, _ = sample(2, 40, 3)
    x, c = tw.Variable(3), tw.Variable()
    problems = [tw.Problem(minimize=write(A @ x + c - b)) for write in SPELLINGS[model]]
    objectives = [solved(problem).objective for problem in problems]
    assert objectives == pytest.approx([objectives[0]] * len(objectives), rel=1e-11)
    assert ROUTE in problems[0].explain()


def test_other_programs_are_left_to_the_conic_route():
    A, b, _, _ = sample(3, 20, 4)
    x, u = tw.Variable(4), tw.Variable(2000)
    signal = np.sin(np.arange(2000) / 50)
    for problem in (
        tw.Problem(minimize=A.sum(axis=0) @ x, subject_to=[A @ x >= -1]),
        tw.Problem(minimize=tw.norm1(A @ x - b), subject_to=[tw.norm2(x) <= 1]),
        tw.Problem(minimize=tw.norm1(u - signal) + tw.norm1(tw.diff(u))),
    ):
        with pytest.raises(tw.UnsupportedModelError, match=f"{ROUTE} declined"):
            problem.solve(method=ROUTE)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", ["none", "l1", "l2"])
@pytest.mark.parametrize("count", [70, 9000])
def test_units_and_origins_change_nothing(loss, penalty, count):
    A, b, y, w = sample(4, count, 5)
    problem, x = fit(loss, penalty, A, b, y, w)
    expected = solved(problem)
    units = np.logspace(-12, 12, 5)
    for factor in 1e-12, 1e12:
        problem, other = fit(loss, penalty, A * units, b, y, w, units)
        result = solved(tw.Problem(minimize=factor * problem.objective))
        assert result.objective == pytest.approx(factor * expected.objective, rel=1e-9, abs=0)
        assert result[other] * units == pytest.approx(expected[x], rel=1e-7)
    problem, other = fit(loss, penalty, A + 1e6, b, y, w)
    assert solved(problem)[other] == pytest.approx(expected[x], rel=1e-6)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_units_of_the_response_and_constraints_change_nothing(factor):
    A, b, _, _ = sample(5, 50, 5)
    x = tw.Variable(5)

    def answer(unit):
        budget = tw.sum(x) / unit**2 == 1 / unit
        objective = tw.norm1(A @ x - unit * b)
        result = solved(tw.Problem(minimize=objective, subject_to=[budget, x >= 0]))
        return np.append(result[x] / unit, result.multiplier(budget) / unit**2)

    assert answer(factor) == pytest.approx(answer(1.0), rel=1e-9, abs=0)


@pytest.mark.parametrize("loss", LOSSES)
def test_storage_changes_nothing(loss):
    A, b, y, w = sample(6, 4000, 60)
    A = (A * (np.random.default_rng(0).random(A.shape) < 0.08)).astype(np.float32)
    stores = A.astype(float), A, np.asfortranarray(A), sp.csr_array(A), sp.csc_matrix(A)
    objectives = [solved(fit(loss, "l1", data, b, y, w)[0]).objective for data in stores]
    assert objectives == pytest.approx([objectives[0]] * 5, rel=1e-10)


@pytest.mark.parametrize("shape", [(80, 12), (20, 50)])
def test_zeros_bounds_and_multipliers_are_exact(shape):
    A, b, _, _ = sample(7, *shape)
    x = tw.Variable(shape[1])
    constraints = [x <= 0.3, x[:4] >= -0.1, tw.sum(x) == 0.5]
    problem = tw.Problem(minimize=tw.norm1(A @ x - b) + 6 * tw.norm1(x), subject_to=constraints)
    result, reference = solved(problem), problem.solve(method="conic")
    for knot in 0.0, 0.3:
        near = abs(reference[x] - knot) < 1e-7
        assert near.any()
        assert (result[x][near] == knot).all()
    for each in constraints:
        assert result.multiplier(each) == pytest.approx(reference.multiplier(each), abs=1e-6)


def margin_problem(A, y):
    x, c = tw.Variable(A.shape[1]), tw.Variable()
    margins = y * (A @ x + c) >= 1
    return tw.Problem(minimize=tw.sum_squares(x) / 2, subject_to=[margins]), x, c, margins


@pytest.mark.parametrize("shape", [(100, 4), (15, 40), (8000, 6)])
@pytest.mark.parametrize("shift", [0.0, 1e6])
def test_multipliers_pick_out_the_support_vectors(shape, shift):
    A = sample(8, *shape)[0]
    y = np.sign(A[:, 0] - A[:, 1] + 0.2)
    problem, x, c, margins = margin_problem(A + shift, y)
    result = solved(problem, method=ROUTE)
    alpha, slack = result.multiplier(margins), y * result[(A + shift) @ x + c] - 1
    assert ((alpha > 0) == (slack < 1e-5)).all()
    assert (alpha >= 0).all()
    assert (alpha * y) @ A == pytest.approx(result[x], abs=1e-7 * abs(result[x]).max())
    assert abs(alpha @ y) <= 1e-13 * alpha.sum()


@pytest.mark.parametrize("shape", [(40, 2), (8000, 10)])
@pytest.mark.parametrize("shift", [0.0, 1e6])
def test_inseparable_data_has_a_minimal_conflict(shape, shift):
    A, _, y, _ = sample(9, *shape)
    problem, _, _, margins = margin_problem(A + shift, y)
    result = problem.solve()
    assert (result.status, result.method) == ("infeasible", ROUTE)
    rows = result.conflict.rows(margins)
    assert len(rows) == shape[1] + 2
    for spared in range(len(rows)):
        rest = np.delete(rows, spared)
        solved(margin_problem(A[rest], y[rest])[0], method=ROUTE)


def test_bounds_take_part_in_conflicts_and_rays_are_left_to_the_conic_route():
    A, b, _, _ = sample(10, 30, 3)
    x = tw.Variable(3)
    constraints = [tw.sum(x) == -1, x >= 0]
    result = tw.Problem(minimize=tw.norm1(A @ x - b), subject_to=constraints).solve()
    assert (result.status, result.method, len(result.conflict)) == ("infeasible", ROUTE, 2)
    assert tw.Problem(minimize=tw.norm1(A @ x - b) + 1e3 * x[0]).solve().status == "unbounded"


def text(count=1500, width=4000):
    rng = np.random.default_rng(11)
    A = sp.random_array((count, width), density=0.005, format="csr", rng=rng)
    return A, np.where(A @ rng.standard_normal(width) + rng.standard_normal(count) > 2, 1.0, -1.0)


def test_wide_sparse_machine_matches_libsvm():
    svm = pytest.importorskip("sklearn.svm")
    A, y = text()
    x, c = tw.Variable(A.shape[1]), tw.Variable()
    hinge = tw.sum(tw.pos(1 - y * (A @ x + c)))
    result = solved(tw.Problem(minimize=0.3 * hinge + tw.sum_squares(x) / 2), tol=1e-9)
    reference = svm.SVC(C=0.3, kernel="precomputed", tol=1e-9).fit((A @ A.T).toarray(), y)
    assert result[c] == pytest.approx(reference.intercept_[0], rel=1e-5)
    assert result[x] == pytest.approx(reference.dual_coef_[0] @ A[reference.support_], abs=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", ["none", "elastic"])
@pytest.mark.parametrize("count", [300, 9000])
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_iter": 3}, {"time_limit": 0}], ids=str)
def test_limits_leave_a_true_bound(loss, penalty, count, limit):
    problem, _ = fit(loss, penalty, *sample(12, count, 6))
    with pytest.warns(tw.ConvergenceWarning):
        result = problem.solve(**limit)
    assert (result.status, result.method) == ("limit", ROUTE)
    assert len(result.history) == limit.get("max_iter", 1)
    assert 0 <= result.certificate.bound + 1e-9 <= solved(problem).objective < result.objective
    assert result[problem.objective] == pytest.approx(result.objective)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("loss", LOSSES)
def test_screening_rows_changes_nothing(loss, seed, monkeypatch):
    A, b, y, w = sample(seed, 6000, 5, QUIRKS[seed])
    A[:, 2] = np.arange(len(A)) < 3
    problem, x = fit(loss, "l1", A, b, y, w)
    problem = tw.Problem(minimize=problem.objective, subject_to=[x[3] <= x[4], x <= 1e9])
    result = solved(problem)
    monkeypatch.setattr(screening, "pays", lambda *_: False)
    assert result.objective == pytest.approx(solved(problem).objective, rel=1e-10, abs=1e-12)


def test_soft_margin_with_slacks_has_exact_multipliers():
    A, _, y, _ = sample(14, 120, 4)
    x, c, slack = tw.Variable(4), tw.Variable(), tw.Variable(120)
    margins, floor = y * (A @ x + c) >= 1 - slack, slack >= 0
    objective = tw.sum_squares(x) / 2 + 2 * tw.sum(slack)
    result = solved(tw.Problem(minimize=objective, subject_to=[margins, floor]))
    alpha = result.multiplier(margins)
    assert (alpha * y) @ A == pytest.approx(result[x], rel=1e-9)
    assert alpha + result.multiplier(floor) == pytest.approx(np.full(120, 2.0))
    assert (alpha[y * result[A @ x + c] > 1 + 1e-9] == 0).all()


def test_models_with_hardly_any_data():
    x, c, b = tw.Variable(3), tw.Variable(), np.array([1.0, 5.0, 2.0])
    for objective, constraints, expected in [
        (tw.norm1(c - b), [], 4.0),
        (tw.norm_inf(c - b), [], 2.0),
        (tw.norm1(np.zeros((3, 3)) @ x - b), [], 8.0),
        (tw.norm1(x - b) + tw.abs(c), [c >= 1], 1.0),
        (tw.max(x), [tw.sum(x) == -3], -1.0),
        (tw.norm1(x - b) + 2 * tw.norm_inf(x), [], 7.0),
        (tw.norm1(x - b), [x == 1], 5.0),
        (tw.norm1(x - b) + 3 * tw.norm1(tw.diff(x)), [], 4.0),
    ]:
        result = solved(tw.Problem(minimize=objective, subject_to=constraints))
        assert result.objective == pytest.approx(expected, rel=1e-13)


def test_limits_stop_coordinate_ascent():
    A, y = text()
    problem, _ = fit("hinge", "l2", A, y, y, np.ones(len(y)))
    with pytest.warns(tw.ConvergenceWarning):
        result = problem.solve(max_iter=3)
    assert result.status == "limit"
    assert 0 <= result.certificate.bound <= solved(problem).objective < result.objective


@pytest.mark.parametrize("loss", ["absolute", "quantile", "minimax"])
@pytest.mark.parametrize("count", [1, 30, 9000])
def test_perfect_fits_are_optimal(loss, count):
    A, _, y, w = sample(13, count, 3)
    for b in A @ [1.0, 2.0, 3.0] + 4, np.zeros(count):
        assert solved(fit(loss, "none", A, b, y, w)[0]).objective < 1e-13 * count


SHIFTS = [(0, 0), (1e6, 0), (0, 1e6), (0, 1e7), (0, 1.7e9), (1.7e9, 0), (1e6, 1.7e9)]


def tube(shifts, share):
    """The flattest fit within `share` of the least possible largest residual."""
    A, b, _, _ = sample(15, 40, 4)
    x, c = tw.Variable(4), tw.Variable()
    radius = share * solved(tw.Problem(minimize=tw.norm_inf(A @ x + c - b))).objective
    r = (A + shifts[0]) @ x + c - (b + shifts[1])
    return tw.Problem(minimize=x @ x, subject_to=[r <= radius, r >= -radius])


@pytest.mark.parametrize("shifts", SHIFTS, ids=str)
@pytest.mark.parametrize("share", [0.6, 0.99])
def test_far_means_hide_no_conflict(shifts, share):
    result = tube(shifts, share).solve()
    assert (result.status, result.method) == ("infeasible", ROUTE)


@pytest.mark.parametrize("shifts", SHIFTS, ids=str)
def test_far_means_leave_a_gap_that_agrees_with_the_bound(shifts):
    result = solved(tube(shifts, 1.2))
    assert result.objective == pytest.approx(solved(tube((0, 0), 1.2)).objective, rel=2e-6)
    distance = 1 - result.certificate.bound / result.objective
    assert result.certificate.gap == pytest.approx(distance, abs=1e-14)
    assert result.certificate.violation < 1e-13


def test_huge_duals_and_far_means_excuse_nothing(monkeypatch):
    x, c = tw.Variable(), tw.Variable()
    r = np.array([0.0, 0.0, 1.0]) * x + c - (np.array([0.0, 2.5, 1.0]) + 1e7)
    forms = []
    monkeypatch.setattr(engine, "obstacle", forms.append)
    tw.Problem(minimize=x**2, subject_to=[r <= 1, r >= -1]).solve(method=ROUTE)
    for slope in 0.0, 0.5:
        with np.errstate(all="ignore"):
            answer = forms[0].certify(np.array([slope, 1e7 + 1.25]), np.full(6, 1e20))
        assert answer.gap == pytest.approx(float(slope > 0))
        assert answer.error > 0.5


@pytest.mark.parametrize("unit", [1.0, 1e-12, 1e12, 1e-6, 1e6])
def test_an_equality_does_not_drown_a_nearly_flat_edge(unit):
    rng = np.random.default_rng(1364)
    rng.integers(4)
    A = rng.normal(size=(30, 5))
    rng.integers(6)
    A = 0.03 * A + rng.normal(size=(30, 1))
    b = A[:, 0] - A[:, 3] + rng.normal(size=30)
    x, c = tw.Variable(5), tw.Variable()
    r = (unit * A) @ x + c - b
    loss = np.ones(30) @ tw.maximum(0.2 * r, -0.8 * r)
    result = solved(tw.Problem(minimize=loss, subject_to=[tw.sum(x) == 0]))
    assert result.objective == pytest.approx(6.19232527199013, rel=1e-11)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", ["l1", "elastic"])
@pytest.mark.parametrize("quirk", ["plain", "constant", "ties", "sparse"])
def test_growing_the_columns_changes_nothing(loss, penalty, quirk, monkeypatch):
    A, b, y, w = sample(16, 30, 2100, quirk)
    problem, x = fit(loss, penalty, A, b, y, w, np.arange(2100) != 7)
    if quirk != "plain":
        constraints = [tw.sum(x) == 1, x[:1000] >= 0, x[-1] >= 0.5]
        problem = tw.Problem(minimize=problem.objective, subject_to=constraints)
    result = solved(problem)
    monkeypatch.setattr(columns, "applies", lambda _: False)
    assert result.objective == pytest.approx(solved(problem).objective, rel=1e-10)


def test_columns_that_only_a_constraint_wants_are_found():
    A, b, y, w = sample(17, 20, 2100)
    A[:, 5] = 0.0
    problem, x = fit("absolute", "l1", A, b, y, w)
    result = solved(tw.Problem(minimize=problem.objective, subject_to=[x[5] - x[6] / 1e9 == 2]))
    assert result.objective == pytest.approx(solved(problem).objective + 0.6, rel=1e-8)


def test_l1_machine_on_text_too_large_to_factor():
    A, _ = text(5200, 5200)
    x, c = tw.Variable(5200), tw.Variable()
    kept = np.arange(20)
    y = np.where(A[:, kept].sum(axis=1) > 0, 1.0, -1.0)
    loss = tw.sum(tw.pos(1 - y * (A @ x + c)))
    problem = tw.Problem(minimize=loss + 2 * tw.norm1(x))
    result = solved(problem)
    small, _ = fit("hinge", "l1", A[:, kept], y, y, np.ones(5200), 2 / 0.3)
    assert result.objective == pytest.approx(small.solve(method="conic").objective, rel=1e-8)
    assert np.array_equal(np.flatnonzero(result[x]), kept)
    with pytest.warns(tw.ConvergenceWarning):
        early = problem.solve(max_iter=1)
    assert early.status == "limit"
    assert 0 <= early.certificate.bound <= result.objective <= early.objective
