"""Nuclear norms and ranks: against the conic route, closed forms and planted matrices."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from reference import DATA, needs_data

import talweg as tw
from talweg.linear.low_rank import spectral_norm_bound

squares, nuclear, rank_of = tw.sum_squares, tw.nuclear_norm, np.linalg.matrix_rank


def planted(shape=(9, 7), rank=2, unit=1.0, share=0.6):
    rng, (m, n) = np.random.default_rng(0), shape
    truth = unit * rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n))
    noisy = truth + 0.1 * unit * rng.standard_normal(shape)
    seen, A = rng.random(shape) < share, rng.standard_normal((2 * m, m))
    return SimpleNamespace(
        unit=unit,
        truth=truth,
        M=noisy,
        spiked=truth + 10 * unit * (rng.random(shape) < 0.05) * rng.standard_normal(shape),
        seen=seen,
        labels=1.0 * (noisy + unit * rng.standard_normal(shape) > 0),
        weights=rng.random(shape),
        draws=(rng.integers(m, size=m * n), rng.integers(n, size=m * n)),
        A=A,
        B=A @ truth + unit * rng.standard_normal((2 * m, n)),
        X=tw.Variable(shape),
        S=tw.Variable(shape),
        a=tw.Variable((m, 1)),
        b=tw.Variable(n),
        c=tw.Variable(),
    )


def misses(d):
    return d.X[d.seen] - d.M[d.seen]


def penalised(loss):
    return lambda d: [loss(d) + d.unit * nuclear(d.X)]


#: Each gives an objective, then any constraints.
MODELS = {
    "denoising": penalised(lambda d: squares(d.X - d.M)),
    "entries": penalised(lambda d: squares(misses(d))),
    "mask": penalised(lambda d: tw.norm(d.seen * (d.X - d.M), "fro") ** 2),
    "weights": penalised(lambda d: tw.sum(d.weights * (d.X - d.M) ** 2)),
    "repeats": penalised(lambda d: squares(d.X[d.draws] - d.M[d.draws] * d.weights.ravel())),
    "effects": penalised(lambda d: squares(d.seen * (d.X + d.a + d.b + d.c - d.M)) + squares(d.a)),
    "huber": penalised(lambda d: tw.sum(tw.huber(misses(d) + d.c, 0.3 * d.unit))),
    "root": penalised(lambda d: 2 * d.unit * tw.norm2(misses(d))),
    "logistic": penalised(
        lambda d: d.unit * tw.sum(d.unit * tw.softplus(d.X / d.unit) - d.labels * d.X)
    ),
    "regression": penalised(lambda d: squares(d.A @ d.X + d.b - d.B) / 20),
    "sparse design": penalised(lambda d: squares(sp.csr_array(d.A) @ d.X - d.B) + squares(d.X)),
    "design on the right": penalised(lambda d: squares(d.X @ d.B.T / d.unit - d.A.T * d.unit)),
    "shifted": lambda d: [d.unit * nuclear(2 * d.X.T - d.spiked.T) + squares(misses(d))],
    "bounds": lambda d: [d.unit * nuclear(d.X) + squares(misses(d)), d.X >= -d.unit / 2],
    "exact": lambda d: [nuclear(d.X), d.X[d.seen] == d.M[d.seen]],
    "exact under a mask": lambda d: [nuclear(d.X), d.seen * d.X == d.seen * d.M],
    "band": lambda d: [nuclear(d.X), 2 * abs(misses(d)) <= d.unit],
    "largest miss": lambda d: [nuclear(d.X), tw.norm_inf(misses(d)) <= d.unit / 2],
    "far offset": penalised(lambda d: squares(misses(d) + d.c - 1e3 * d.unit)),
    "ball": lambda d: [squares(misses(d)), 2 * nuclear(d.X) <= 8 * d.unit],
    "noise level": lambda d: [nuclear(d.X), squares(misses(d)) <= d.unit**2],
    "robust": lambda d: [nuclear(d.X) + tw.norm1(d.spiked - d.X) / 2.2],
    "robust, missing": lambda d: [
        nuclear(d.X) + tw.norm1(d.S) / 2,
        (d.X + d.S)[d.seen] == d.spiked[d.seen],
    ],
    "robust, noisy": penalised(lambda d: d.unit * tw.norm1(d.S) / 3 + squares(d.X + d.S - d.M)),
    "robust, noise level": lambda d: [
        nuclear(d.X) + tw.norm1(d.S) / 3,
        tw.norm(d.X + d.S - d.spiked, "fro") <= d.unit,
    ],
}


def solved(objective, *constraints, **options):
    return tw.Problem(objective, subject_to=constraints).solve(**options)


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_the_conic_route_in_any_units(name):
    d = planted()
    objective, *constraints = MODELS[name](d)
    ours, conic = solved(objective, *constraints), solved(objective, *constraints, method="conic")
    assert (ours.status, ours.method) == ("optimal", "nuclear-norm")
    assert ours.objective == pytest.approx(conic.objective, rel=1e-7)
    assert ours.objective == pytest.approx(ours[objective], rel=1e-12)
    assert ours.certificate.bound <= conic.objective + 1e-7 * abs(conic.objective)
    for each in constraints:
        assert ours.multiplier(each) == pytest.approx(conic.multiplier(each), abs=1e-4)
    for unit in 1e-12, 1e12:
        other = planted(unit=unit)
        result = solved(*MODELS[name](other))
        assert (result.status, result.method) == ("optimal", "nuclear-norm")
        assert result[other.X] / unit == pytest.approx(ours[d.X], abs=1e-5)


@pytest.mark.parametrize("shape", [(1, 6), (6, 1)])
@pytest.mark.parametrize("name", ["denoising", "entries", "exact", "regression", "robust"])
def test_a_single_line(name, shape):
    model = MODELS[name](planted(shape, 1))
    expected = solved(*model, method="conic").objective
    assert solved(*model, method="nuclear-norm").objective == pytest.approx(expected, rel=1e-7)


def test_denoising_thresholds_the_singular_values():
    d = planted((30, 40))
    result = solved(squares(d.X - d.M) / 2 + 2 * nuclear(d.X))
    left, values, right = np.linalg.svd(d.M, full_matrices=False)
    assert result[d.X] == pytest.approx(left * np.maximum(values - 2, 0) @ right, abs=1e-12)
    assert (len(result.history), result[tw.rank(d.X)]) == (1, 2)


@pytest.mark.parametrize(("shape", "share"), [((60, 50), 0.6), ((420, 400), 0.075)])
def test_exact_completion_has_its_rank_and_its_entries(shape, share):
    d = planted(shape, 1 if share < 0.1 else 2, share=share)
    known = d.X[d.seen] == d.truth[d.seen]
    result = solved(nuclear(d.X), known)
    assert np.array_equal(result[d.X][d.seen], d.truth[d.seen])
    assert abs(result[d.X] - d.truth).max() < 1e-8
    assert rank_of(result[d.X]) == rank_of(d.truth)
    dual = np.zeros(shape)
    dual[d.seen] = -result.multiplier(known)
    assert np.linalg.norm(dual, 2) <= 1 + 1e-14
    assert np.vdot(dual, d.truth) == pytest.approx(result.certificate.bound)


@pytest.mark.parametrize("shape", [(60, 80), (150, 50)])
def test_robust_pca_separates_exactly(shape):
    d, weight = planted(shape), max(shape) ** -0.5
    parts = d.X + d.S == d.spiked
    result = solved(nuclear(d.X) + weight * tw.norm1(d.S), parts)
    assert (result.status, result.method, result.message) == ("optimal", "nuclear-norm", "")
    assert rank_of(result[d.X]) == 2
    assert np.array_equal(result[d.S] != 0, d.spiked != d.truth)
    dual = -result.multiplier(parts)
    assert max(np.linalg.norm(dual, 2), abs(dual).max() / weight) <= 1 + 1e-12
    assert np.vdot(dual, d.spiked) == pytest.approx(result.objective, rel=1e-6)


def test_empty_lines_stay_zero_and_no_weight_interpolates():
    d, mu = planted((40, 30)), tw.Parameter(1.0)
    d.seen[3], d.seen[:, 5] = False, False
    problem = tw.Problem(squares(misses(d)) + mu * nuclear(d.X))
    X = problem.solve()[d.X]
    assert max(abs(X[3]).max(), abs(X[:, 5]).max()) < 1e-9
    free = problem.solve(parameters={mu: 0.0})
    assert free.status == "optimal"
    assert free[d.X][d.seen] == pytest.approx(d.M[d.seen])


@pytest.mark.parametrize("offset", [False, True])
def test_the_default_grid_starts_where_the_matrix_leaves_zero(offset):
    d, mu = planted((30, 26)), tw.Parameter(1.0)
    residual = misses(d) + d.c - 5 if offset else misses(d)
    problem = tw.Problem(squares(residual) + mu * nuclear(d.X))
    path = problem.path(mu, count=12)
    assert all(result.status == "optimal" for result in path)
    assert [rank_of(X) > 0 for X in path[d.X]] == [False] + [True] * 11
    assert problem.solve(parameters={mu: 0.99 * path.values[0]})[d.X].any()
    cold = problem.solve(parameters={mu: path.values[-1]})
    assert path[-1].objective == pytest.approx(cold.objective, rel=1e-6)


def test_a_stopped_solve_has_a_true_bound():
    d = planted((60, 50), share=0.3)
    objective, seen = squares(misses(d)) + nuclear(d.X), []
    with pytest.warns(UserWarning, match="max_iter=1"):
        early = solved(objective, max_iter=1, callback=lambda now: seen.append(now[d.X]))
    assert (early.status, early.method) == ("limit", "nuclear-norm")
    assert early.certificate.bound < solved(objective).objective < early.objective
    assert np.array_equal(seen, [early[d.X]])


def test_a_norm_or_a_rank_alone_is_zero():
    d = planted()
    for size in nuclear, tw.rank:
        result = solved(size(d.X - d.M))
        assert (result.status, result.objective) == ("optimal", 0)
        assert np.array_equal(result[d.X], d.M)


def test_rows_without_a_constant_are_judged_by_their_terms():
    d = planted()
    model = nuclear(d.X) + squares(misses(d)), d.X.sum(axis=1) == 0
    result = solved(*model)
    assert (result.status, result.method) == ("optimal", "nuclear-norm")
    assert result.objective == pytest.approx(solved(*model, method="conic").objective)


def test_impossible_constraints_are_infeasible():
    d = planted((4, 3))
    known = d.X[d.seen] == d.M[d.seen]
    assert solved(nuclear(d.X), known, d.X[d.seen] == 1 + d.M[d.seen]).status == "infeasible"
    assert solved(squares(d.X - d.M), nuclear(d.X) <= -1).status == "infeasible"
    assert solved(squares(d.X - d.M), tw.rank(d.X) <= -1).status == "infeasible"


def test_an_effect_with_outcomes_all_alike_is_unattained():
    d = planted()
    d.labels[:] = np.indices(d.labels.shape).sum(axis=0) % 2
    d.labels[2] = 1
    model = tw.sum(tw.softplus((1 - 2 * d.labels) * (d.X + d.a))) + nuclear(d.X)
    result = solved(model)
    assert (result.status, result.method) == ("unattained", "nuclear-norm")
    assert np.flatnonzero(result.direction(d.a)).tolist() == [2]
    others = np.arange(9) != 2
    rest = tw.sum(tw.softplus((1 - 2 * d.labels) * (d.X + d.a))[others]) + nuclear(d.X)
    assert result.certificate.bound == pytest.approx(solved(rest).objective, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_the_spectral_bound_is_above_a_cluster(unit):
    left = np.linalg.qr(np.random.default_rng(0).standard_normal((50, 30)))[0]
    matrix = unit * left * (1 - 1e-9 * np.arange(30))
    for stored in matrix, sp.csr_array(matrix.T):
        assert 1 <= spectral_norm_bound(stored) / unit <= 1 + 1e-12


@needs_data
def test_movielens_meets_its_optimality_conditions():
    table = np.load(DATA / "tables" / "movielens.npz")
    seen, ratings = (table["row"], table["col"]), table["rating"] - table["rating"].mean()
    X = tw.Variable((671, 9066))
    result = solved(squares(X[seen] - ratings) / 2 + 40 * nuclear(X))
    assert (result.status, result.method) == ("optimal", "nuclear-norm")
    residuals = sp.csr_array((result[X][seen] - ratings, seen), shape=X.shape)
    top = np.linalg.eigvalsh((residuals @ residuals.T).toarray())[-1]
    assert np.sqrt(top) == pytest.approx(40, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_rank_by_truncation(unit):
    d = planted(unit=unit)
    values, loss = np.linalg.svd(d.M, compute_uv=False), squares(d.X - d.M)
    tail = values[2:] @ values[2:]
    for model, expected in [
        ([loss, tw.rank(d.X) <= 2.5], tail),
        ([loss + unit**2 * tw.rank(d.X)], tail + 2 * unit**2),
        ([tw.rank(d.X), loss <= 1.01 * tail], 2),
    ]:
        result = solved(*model)
        assert (result.status, result.method) == ("optimal", "rank")
        assert result.objective == pytest.approx(expected, rel=1e-10, abs=0)
        assert result[tw.rank(d.X)] == rank_of(result[d.X]) == 2


@pytest.mark.parametrize("ridge", [0.0, 3.0])
def test_reduced_rank_regression(ridge):
    d = planted()
    A, B = d.A - d.A.mean(axis=0), d.B - d.B.mean(axis=0)
    full = np.linalg.solve(A.T @ A + ridge * np.eye(9), A.T @ B)
    kept = np.linalg.eigh(B.T @ A @ full)[1][:, -2:]
    result = solved(squares(d.A @ d.X + d.b - d.B) + ridge * squares(d.X), tw.rank(d.X) <= 2)
    assert result.status == "optimal"
    assert result[d.X] == pytest.approx(full @ kept @ kept.T, abs=1e-10)


SEARCHES = {
    "limit": lambda d: [squares(misses(d)), tw.rank(d.X) <= 2],
    "price": lambda d: [squares(misses(d)) + 3 * tw.rank(d.X)],
    "offset": lambda d: [squares(misses(d) + d.c - 40), tw.rank(d.X) <= 2],
    "exact": lambda d: [tw.rank(d.X), d.X[d.seen] == d.truth[d.seen]],
    "robust": lambda d: [tw.norm1(d.S), tw.rank(d.X) <= 2, d.X + d.S == d.spiked],
    "shrunk": lambda d: [squares(misses(d)) + 0.1 * nuclear(d.X), tw.rank(d.X) <= 2],
}


@pytest.mark.parametrize("name", SEARCHES)
def test_the_search_finds_a_planted_matrix(name):
    d = planted((30, 25))
    objective, *constraints = SEARCHES[name](d)
    result = solved(objective, *constraints)
    assert (result.status, result.method) == ("best_found", "rank")
    assert rank_of(result[d.X]) == 2
    assert np.linalg.norm(result[d.X] - d.truth) < 0.1 * np.linalg.norm(d.truth)
    assert result.certificate.bound <= result.objective == pytest.approx(result[objective])


def test_a_search_that_meets_its_bound_is_optimal():
    d = planted((30, 25))
    limit = tw.rank(d.X) <= 2
    assert solved(squares(d.X[d.seen] - d.truth[d.seen]), limit).status == "optimal"
    assert solved(squares(misses(d)) + 5 * nuclear(d.X), limit).status == "optimal"
