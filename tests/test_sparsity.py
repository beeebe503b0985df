"""norm0, against enumeration of every support."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from scipy.optimize import least_squares, lsq_linear, minimize

import talweg as tw


def supports(size, most=None):
    most = size if most is None else min(int(most), size)
    return (list(each) for count in range(most + 1) for each in combinations(range(size), count))


def squares(columns, target):
    lengths = np.linalg.norm(columns, axis=0)
    columns = columns[:, lengths > 0] / lengths[lengths > 0]
    return np.sum((target - columns @ np.linalg.lstsq(columns, target, 1e-11)[0]) ** 2)


def design(seed, count=20, width=8):
    """Correlated columns; for odd seeds, dependent and empty ones too."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((count, width)) + 2 * rng.standard_normal((count, 1))
    if seed % 2:
        A[:, 1], A[:, 4], A[:, 5] = A[:, 0], A[:, 2] - A[:, 3], 0.0
    return A, A[:, :4] @ rng.standard_normal(4) + rng.standard_normal(count), rng


def proved(objective, constraints=(), route="subset-search", **options):
    result = tw.Problem(objective, subject_to=constraints).solve(**options)
    assert (result.status, result.method) == ("optimal", route)
    assert result[objective] == pytest.approx(result.objective, rel=1e-7, abs=1e-18)
    assert result.certificate.bound <= result.objective
    return result


@pytest.mark.parametrize("count", [1, 5, 20])
@pytest.mark.parametrize("seed", range(4))
def test_best_subset_in_any_units(seed, count):
    A, b, rng = design(seed, count)
    units, size = 10.0 ** rng.integers(-12, 13, 8), 10.0 ** rng.integers(-12, 13)
    fits = [(len(each), squares(A[:, each], b)) for each in supports(8)]
    x = tw.Variable(8)
    loss = tw.sum_squares((A * units) @ x - size * b) / size**2
    for k in 0, 1, 2.7, 4, 8, 11:
        result = tw.Problem(loss, subject_to=[tw.norm0(x) <= k]).solve()
        assert result.status == "optimal"
        assert np.count_nonzero(result[x]) == result[tw.norm0(x)] <= k
        assert result.objective == pytest.approx(min(f for n, f in fits if n <= k), abs=1e-9)
    for mu in 0.0, 0.05, 1.0, 1e4:
        result = tw.Problem(loss + mu * tw.norm0(x)).solve()
        assert result.status == "optimal"
        assert result.objective == pytest.approx(min(f + mu * n for n, f in fits), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("stored", [np.array, sp.csr_array])
def test_intercept_weights_ridge_and_both_kinds_of_count(seed, stored):
    A, b, rng = design(seed)
    weights, costs, usage = rng.random(20), rng.random(8) * (np.arange(8) > 0), rng.random(8)
    rows = np.vstack([np.c_[A, np.ones(20)] * np.sqrt(weights)[:, None], np.eye(8, 9) * 0.5])
    target = np.r_[b * np.sqrt(weights), np.zeros(8)]
    truth = min(
        squares(rows[:, [*each, 8]], target) + costs[each].sum()
        for each in supports(8)
        if usage[each].sum() <= 1.2
    )
    x, c = tw.Variable(8), tw.Variable()
    nonzero = tw.norm0(x[:, None], axis=1)
    loss = weights @ (stored(A + 1e5 * (seed == 2)) @ x + c - b) ** 2 + 0.25 * x @ x
    result = proved(loss + costs @ nonzero, [usage @ nonzero <= 1.2])
    assert result.objective == pytest.approx(truth)


@pytest.mark.parametrize("seed", range(6))
def test_the_tree_alone_finds_what_swaps_are_not_allowed_to(seed, monkeypatch):
    from talweg.solvers.sparsity import swaps

    monkeypatch.setattr(swaps, "search", lambda form, *_: form.fit(np.zeros(0, int)))
    A, b, _ = design(seed, 7 if seed > 3 else 20, 10)
    fits = [(len(each), squares(A[:, each], b)) for each in supports(10, 5)]
    x = tw.Variable(10)
    loss = tw.sum_squares(A @ x - b)
    result = proved(loss + 0.1 * tw.norm0(x), [tw.norm0(x) <= 5])
    assert result.objective == pytest.approx(min(f + 0.1 * n for n, f in fits))
    limit = 1.001 * min(f for n, f in fits if n <= 4)
    assert proved(tw.norm0(x), [loss <= limit]).objective == min(n for n, f in fits if f <= limit)


def test_thirty_features_of_noise_are_settled():
    rng = np.random.default_rng(0)
    A, b, x = rng.standard_normal((40, 30)), rng.standard_normal(40), tw.Variable(30)
    proved(tw.sum_squares(A @ x - b), [tw.norm0(x) <= 12])


def test_a_wide_design_gives_the_planted_support_and_a_valid_bound():
    rng = np.random.default_rng(0)
    A, x = rng.standard_normal((100, 600)), tw.Variable(600)
    b = A[:, :8].sum(axis=1) + 0.1 * rng.standard_normal(100)
    problem = tw.Problem(tw.sum_squares(A @ x - b), subject_to=[tw.norm0(x) <= 8])
    result = problem.solve(seed=1)
    assert result.status == "best_found"
    assert_array_equal(result[x].nonzero()[0], np.arange(8))
    assert 0 <= result.certificate.bound < result.objective
    assert_array_equal(problem.solve(seed=1)[x], result[x])
    for limit in {"max_iter": 1}, {"callback": lambda _: True}, {"time_limit": 1e-9}:
        with pytest.warns(Warning, match="Stopped at"):
            assert problem.solve(**limit).status == "limit"


@pytest.mark.parametrize("seed", range(3))
def test_the_sparsest_solution_in_any_units(seed):
    rng = np.random.default_rng(seed)
    A, x = rng.standard_normal((8, 16)), tw.Variable(16)
    rows, units = 10.0 ** rng.integers(-9, 10, 8), 10.0 ** rng.integers(-9, 10, 16)
    b = A[:, 3:8] @ rng.standard_normal(5)
    result = proved(tw.norm0(x), [(rows[:, None] * A * units) @ x == rows * b])
    assert_array_equal(result[x].nonzero()[0], np.arange(3, 8))
    assert_allclose(A @ (units * result[x]), b, rtol=1e-9)


def test_infeasible_counts():
    A, b, _ = design(0)
    x = tw.Variable(8)
    loss, few, floor = tw.sum_squares(A @ x - b), tw.norm0(x) <= 1, x[:3] >= 1
    for objective, constraints in [
        (loss, [tw.norm0(x) <= -1]),
        (loss, [few, floor]),
        (tw.sum_squares(x), [few, floor]),
        (tw.norm0(x), [A @ x == b]),
        (loss, [few, A[:3] @ x == b[:3]]),
        (tw.sum_squares(x), [tw.norm0(tw.diff(x)) <= 1, x[1] >= 1, x[[0, 4]] <= 0]),
    ]:
        result = tw.Problem(objective, subject_to=constraints).solve()
        assert result.status == "infeasible"
        assert all(each in result.conflict for each in constraints)


def test_a_conflict_holds_only_what_is_needed():
    A, b, _ = design(0)
    x = tw.Variable(8, upper=50)
    few, floor, spare = tw.norm0(x) <= 1, x[:4] >= 1, tw.sum(x) <= 99
    conflict = (
        tw.Problem(tw.sum_squares(A @ x - b), subject_to=[few, floor, spare]).solve().conflict
    )
    assert [each.key for each in conflict] == [few.key, floor.key]
    assert len(conflict.rows(floor)) == 2


@pytest.mark.parametrize("shape", [(101,), (18, 21)])
def test_a_padded_wavelet_is_feasible_and_bounded(shape):
    y, x = np.random.default_rng(0).standard_normal(shape).cumsum(axis=0), tw.Variable(shape)
    loss, count = tw.sum_squares(x - y), tw.norm0(tw.wavelet(x, "db2"))
    energies = np.sort(tw.wavelet(y, "db2").ravel() ** 2)[::-1]
    result = tw.Problem(loss, subject_to=[count <= 40]).solve()
    assert (result.status, result.method) == ("best_found", "thresholding")
    assert result[count] <= 40
    assert result.certificate.bound == pytest.approx(energies[40:].sum())
    assert result.objective == pytest.approx(np.sum((result[x] - y) ** 2))
    assert result.objective < 3 * result.certificate.bound


@pytest.mark.parametrize("seed", range(3))
def test_bounds(seed):
    A, b, _ = design(2 * seed, width=7)
    truth = min(
        2 * lsq_linear(A[:, each], b, (0, 0.6), "bvls").cost + 0.3 * len(each)
        for each in supports(7, 3)
        if each
    )
    x = tw.Variable(7, lower=0, upper=0.6)
    result = proved(tw.sum_squares(A @ x - b) + 0.3 * tw.norm0(x), [tw.norm0(x) <= 3])
    assert result.objective == pytest.approx(min(truth, b @ b))


def test_logistic():
    A, b, _ = design(0, 60, 6)
    signs = np.sign(b)

    def fitted(each):
        columns = np.c_[A[:, each], np.ones(60)] * signs[:, None]
        return minimize(lambda w: np.logaddexp(0, -columns @ w).sum(), np.zeros(len(each) + 1)).fun

    x, c = tw.Variable(6), tw.Variable()
    result = proved(tw.sum(tw.softplus(-signs * (A @ x + c))) + 1.5 * tw.norm0(x))
    assert result.objective == pytest.approx(min(fitted(s) + 1.5 * len(s) for s in supports(6)))


def test_portfolio_with_its_multiplier():
    A, _, _ = design(2, 30, 8)
    risk, x = A.T @ A, tw.Variable(8)
    invested = tw.sum(x) == 1
    result = proved(x @ risk @ x, [invested, tw.norm0(x) <= 3])
    blocks = (risk[np.ix_(each, each)] for each in combinations(range(8), 3))
    truth = min(1 / np.linalg.inv(block).sum() for block in blocks)
    assert_allclose([result.objective, result.multiplier(invested)], [truth, -2 * truth], 1e-6)
    assert np.count_nonzero(result[x]) == 3


def test_a_quadratic_form_with_a_linear_term():
    A, b, _ = design(0)
    x = tw.Variable(8)
    result = proved(x @ (A.T @ A) @ x - 2 * (b @ A) @ x, [tw.norm0(x) <= 3])
    assert result.objective == pytest.approx(
        min(squares(A[:, s], b) for s in supports(8, 3)) - b @ b
    )


def test_groups_and_changes_from_a_given_point():
    A, b, rng = design(0)
    x, held = tw.Variable(8), rng.standard_normal(8)
    loss, pairs = tw.sum_squares(A @ x - b), np.arange(8).reshape(4, 2)
    result = proved(loss, [tw.norm0(tw.norm2(x.reshape(4, 2), axis=1)) <= 2])
    truth = min(squares(A[:, pairs[each].ravel()], b) for each in supports(4, 2))
    assert result.objective == pytest.approx(truth)
    result = proved(loss, [tw.norm0(x - held) <= 2])
    assert np.count_nonzero(result[x] - held) == 2
    truth = min(squares(A[:, each], b - A @ held) for each in supports(8, 2))
    assert result.objective == pytest.approx(truth)


def test_outliers_are_counted():
    t, line = np.arange(9.0), tw.Variable(2)
    y = 0.3 * t + 0.1 + 5 * (t % 4 == 1)
    result = proved(tw.norm0(line[0] * t + line[1] - y))
    assert result.objective == 2
    assert_allclose(result[line], [0.3, 0.1])


def test_nonlinear_residuals_claim_no_bound():
    A, _, rng = design(0, 30, 5)
    b = np.tanh(A[:, [1, 3]] @ [0.5, -0.7]) + 0.01 * rng.standard_normal(30)
    x = tw.Variable(5)
    result = tw.Problem(tw.sum_squares(tw.tanh(A @ x) - b) + 0.05 * tw.norm0(x)).solve()
    assert (result.status, result.certificate.bound) == ("best_found", -np.inf)
    assert_array_equal(result[x].nonzero()[0], [1, 3])
    truth = least_squares(lambda w: np.tanh(A[:, [1, 3]] @ w) - b, [0.5, -0.7])
    assert result.objective == pytest.approx(2 * truth.cost + 0.1)


def test_thresholding():
    y, x = np.array([3.0, -0.5, 1.2, -2.0, 0.0]), tw.Variable(5)
    loss = tw.sum_squares(x - y)
    assert_array_equal(proved(loss + 2 * tw.norm0(x), (), "thresholding")[x], [3, 0, 0, -2, 0])
    floor = x >= -1
    result = proved(loss, [np.count_nonzero(x) <= 2, floor], "thresholding")
    assert_array_equal(result[x], [3, 0, 0, -1, 0])
    assert_array_equal(result.multiplier(floor), [0, 0, 0, 2, 0])
    Q = np.linalg.qr(np.random.default_rng(0).standard_normal((5, 5)))[0]
    result = proved(tw.sum_squares(Q @ x - Q @ y), [tw.norm0(x) <= 1], "thresholding")
    assert_allclose(result[x], [3, 0, 0, 0, 0])


@pytest.mark.parametrize("name", ["haar", "db4", "sym5"])
@pytest.mark.parametrize("shape", [(256,), (32, 32)])
def test_wavelets(name, shape):
    y = 1e-9 * np.random.default_rng(0).standard_normal(shape).cumsum(axis=0)
    x, c = tw.Variable(shape), tw.Variable(shape)
    energies = np.sort(tw.wavelet(y, name).ravel() ** 2)[::-1]
    loss, count = tw.sum_squares(x - y), tw.norm0(tw.wavelet(x, name))
    for k in 0, 1, 20:
        result = proved(loss, [count <= k], "thresholding")
        assert result[count] == k
        assert_allclose(result.objective, energies[k:].sum(), 1e-8)
    truth = np.minimum(energies, 4e-18).sum()
    assert_allclose(proved(loss + 4e-18 * count, (), "thresholding").objective, truth, 1e-8)
    link = c == tw.wavelet(x, name)
    result = proved(loss + 4e-18 * tw.norm0(c), [link], "thresholding")
    assert_allclose(result.multiplier(link), 2 * tw.wavelet(result[x] - y, name), atol=1e-17)
    assert_allclose(result.objective, truth, 1e-8)
    assert np.count_nonzero(result[c]) == np.count_nonzero(energies > 4e-18)


def by_rows(A, b, rows):
    """For each set of nonzero rows, its size and the least squares."""
    for each in supports(len(rows)):
        held = np.delete(rows, each, axis=0)
        basis = null_space(held) if len(held) else np.eye(rows.shape[1])
        yield len(each), squares(np.where(abs(A @ basis) < 1e-13, 0, A @ basis), b)


@pytest.mark.parametrize("seed", range(4))
def test_jumps(seed):
    rng = np.random.default_rng(seed)
    y, roots = rng.integers(-3, 4, 9) * 1.0, rng.random(9) * (rng.random(9) > 0.2)
    fits = list(by_rows(np.diag(roots), roots * y, np.diff(np.eye(9), axis=0)))
    x = tw.Variable(9)
    loss, jumps = tw.sum_squares(roots * (x - y - 1e6 * seed)), tw.norm0(x[1:] - x[:-1])
    for mu, k in (0.3, 9), (0.0, 0), (0.0, 3), (0.05, 2.5):
        result = proved(loss + mu * jumps, [jumps <= k], "segmentation")
        assert np.count_nonzero(np.diff(result[x])) == result[jumps] <= k
        assert result.objective == pytest.approx(min(f + mu * n for n, f in fits if n <= k))


@pytest.mark.parametrize("distance", [tw.sum_squares, tw.norm1])
@pytest.mark.parametrize("axis", [0, 1])
def test_jumps_along_an_axis_with_bounds_agree_with_the_general_search(axis, distance):
    rng = np.random.default_rng(axis)
    y, X = rng.standard_normal((3, 3)), tw.Variable((3, 3), lower=-rng.random((3, 3)), upper=0.5)
    jumps = tw.norm0(tw.diff(X, axis=axis))
    model = distance(rng.random((3, 3)) * (X - y)) + 0.05 * jumps, [jumps <= 2]
    searched = proved(*model, method="subset-search")
    assert np.count_nonzero(np.diff(searched[X], axis=axis)) <= 2
    assert proved(*model, "segmentation").objective == pytest.approx(searched.objective)


def test_an_image_is_cut_into_its_regions():
    truth = np.array([[0.0, 1.0], [2.0, -1.0]]).repeat(4, axis=0).repeat(4, axis=1)
    y, X = truth + 0.1 * np.random.default_rng(0).standard_normal((8, 8)), tw.Variable((8, 8))
    jumps = tw.norm0(tw.diff(X)) + tw.norm0(tw.diff(X, axis=0))
    result = tw.Problem(tw.sum_squares(X - y) + 0.1 * jumps).solve()
    assert (result[jumps], len(np.unique(result[X]))) == (16, 4)
    assert_allclose(result[X], truth, atol=0.1)


@pytest.mark.parametrize("order", [1, 2])
def test_jumps_and_knots_behind_a_design(order):
    A, b, _ = design(0, 12)
    x = tw.Variable(8)
    fits = list(by_rows(A, b, np.diff(np.eye(8), order, axis=0)))
    result = proved(tw.sum_squares(A @ x - b) + 0.7 * tw.norm0(tw.diff(x, order)))
    assert result.objective == pytest.approx(min(f + 0.7 * n for n, f in fits))


def test_paths():
    A, b, _ = design(0)
    x, weight = tw.Variable(8), tw.Parameter(1.0)
    loss = tw.sum_squares(A @ x - b)
    path = tw.Problem(loss, subject_to=[tw.norm0(x) <= weight]).path(weight, range(9))
    best = [min(squares(A[:, each], b) for each in supports(8, k)) for k in range(9)]
    assert_allclose([each.objective for each in path], best)
    path = tw.Problem(loss + weight * tw.norm0(x)).path(weight, count=12)
    assert not path[x][0].any()
    truth = (np.array(best) + np.outer(path.values, np.arange(9))).min(axis=1)
    assert_allclose([each.objective for each in path], truth)


@pytest.mark.parametrize(
    ("constraint", "reason"),
    [
        (lambda x: tw.norm0(x) == 2, "not of the form"),
        (lambda x: tw.norm0(x) >= 2, "lower limit"),
        (lambda x: tw.norm0(x) + tw.norm0(x) ** 2 <= 4, "not of the form"),
        (lambda x: tw.norm0(tw.sin(x)) <= 2, "not affine"),
    ],
)
def test_what_is_declined_says_why(constraint, reason):
    x = tw.Variable(3)
    with pytest.raises(tw.UnsupportedModelError, match=reason):
        tw.Problem(tw.sum_squares(x - 1), subject_to=[constraint(x)]).solve()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_large_design_that_is_not_finite_is_refused(bad):
    A, x = np.random.default_rng(0).standard_normal((500, 400)), tw.Variable(400)
    A[7, 9] = bad
    with pytest.raises(tw.ModelError, match="7, 9"):
        tw.Problem(tw.sum_squares(A @ x - 1), subject_to=[tw.norm0(x) <= 3]).solve()
