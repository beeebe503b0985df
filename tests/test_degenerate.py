"""One plain model for each kind of fault that the seeded models in `claims/` have shown."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import talweg as tw
from talweg.attempts import Attempt, best
from talweg.routes.plan import Outcome


def generator():
    return np.random.default_rng(0)


def test_a_poisson_fit_that_starts_far_below_its_data_is_not_taken_for_optimal():
    counts, x = generator().poisson(3, 20), tw.Variable(2, upper=[0.5, np.inf])
    predictions = np.c_[np.zeros(20), np.ones(20)] @ x - 128
    result = tw.Problem(tw.sum(tw.exp(predictions)) - counts @ predictions).solve()
    assert result.status == "optimal"
    assert result[x][1] == pytest.approx(128 + np.log(counts.mean()))


def test_multipliers_are_those_that_prove_the_bound():
    x = tw.Variable(3)
    floor = sp.csr_array([[0.0, 1.0, 0.0], [1.0, 0.0, 1.0]]) @ x >= [0.25, -1]
    problem = tw.Problem(
        tw.sum(tw.huber(x - [0, 0.25, 0], 0.125)) + tw.norm1(x) / 128, subject_to=[floor]
    )
    assert problem.solve().multiplier(floor) == pytest.approx([1 / 128, 0], abs=1e-6)


def test_a_limit_that_a_flat_image_meets_has_no_price():
    x, data = tw.Variable((4, 5)), generator().standard_normal((4, 5))
    close = tw.norm2(x - data - 2.0**21) <= 18
    result = tw.Problem(tw.tv(x - 2.0**21), subject_to=[close]).solve()
    assert (result.method, result.objective) == ("splitting", 0)
    assert result.multiplier(close) == 0


def test_pixels_at_the_end_of_the_datas_range_get_their_true_multipliers():
    x, known = tw.Variable((2, 5)), [0, 1, 2, 3, 4, 8]
    values = np.array([-0.5, -0.5, 0.5, 0.5, 0.5, -0.5])
    fixed = x.ravel()[known] == values
    result = tw.Problem(tw.tv(x, isotropic=False), subject_to=[fixed]).solve()
    assert result.method == "splitting"
    assert result.multiplier(fixed).sum() == pytest.approx(0, abs=1e-6)  # A shift costs nothing.


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_pixels_in_large_units_do_not_excuse_the_pull_on_the_rest(seed, is_large, monkeypatch):
    rng, x = np.random.default_rng(seed), tw.Variable(8)
    design, data = scipy.linalg.block_diag(*rng.standard_normal((2, 3, 4))), rng.standard_normal(6)

    def solved(units, **options):
        loss = tw.norm1((design / units) @ x - data)
        return tw.Problem(loss + tw.tv((x / units).reshape(2, 4)) / 4).solve(**options)

    least = solved(np.ones(8)).objective
    if is_large:  # As if no other route could take it.
        monkeypatch.setattr("talweg.routes.splitting._MOST_FACTORISED", 0)
    result = solved(np.repeat([1e-9, 1e9], 4), max_iter=30 if is_large else None)
    assert result.certificate.bound <= least * (1 + 1e-8)
    assert is_large or result.objective == pytest.approx(least)


def test_the_units_of_one_row_do_not_excuse_the_misfit_of_another():
    rng, x = generator(), tw.Variable((3, 4))
    design, units = rng.standard_normal((16, 12)), 10 ** np.linspace(-10, 10, 16)
    rows = (units[:, None] * design) @ x.ravel() - units * rng.standard_normal(16)
    result = tw.Problem(units**-2 @ rows**2, subject_to=[tw.rank(x) <= 1]).solve()
    assert result.status == "best_found"


@pytest.mark.parametrize("method", [None, "conic"])
@pytest.mark.parametrize("margin", [1e-9, 1e-12, 1e-13])
def test_a_narrow_conflict_is_found(margin, method):
    x = tw.Variable(2)
    sides = [tw.sum(x) >= 1 + margin, tw.sum(x) <= 1]
    result = tw.Problem(tw.sum_squares(x - [3, 2]), subject_to=sides).solve(method=method)
    assert result.status == "infeasible"
    assert len(result.conflict) == 2


@pytest.mark.parametrize("seed", range(5))
def test_the_rounding_in_redundant_equalities_is_no_conflict_and_hides_none(seed):
    rng, x = np.random.default_rng(seed), tw.Variable((4, 3))
    truth, design = rng.standard_normal((4, 3)), rng.standard_normal((7, 4))
    agrees = design @ x == design @ truth
    assert tw.Problem(tw.nuclear_norm(x), subject_to=[agrees]).solve().status == "optimal"
    excess = tw.sum(x) >= truth.sum() + 1e-7
    assert (
        tw.Problem(tw.nuclear_norm(x), subject_to=[agrees, excess]).solve().status == "infeasible"
    )


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_equalities_whose_terms_cancel_are_not_taken_to_conflict(seed):
    design = np.random.default_rng(seed).integers(-256, 256, (9, 4)) / 256 + 1e8
    x = tw.Variable(4)
    agrees = design @ x == design @ [0.5, 0.25, -1.0, 0.25]
    for objective in 0 * x[0], tw.norm1(x):
        assert tw.Problem(objective, subject_to=[agrees]).solve().status in ("optimal", "limit")


def test_separable_classes_far_from_the_origin_have_an_infimum_of_zero():
    design, x = generator().standard_normal((4, 4)).round(1), tw.Variable((4, 3))
    scores = design @ (x - 2.0**25)
    loss = tw.sum(tw.log_sum_exp(scores, axis=1) - scores[np.arange(4), [0, 1, 2, 0]])
    result = tw.Problem(loss).solve()
    assert (result.status, result.objective) == ("unattained", pytest.approx(0, abs=1e-4))


@pytest.mark.parametrize("seed", range(4))
def test_partly_separable_classes_have_the_infimum_of_the_other_rows(seed):
    rng, x, intercepts = np.random.default_rng(seed), tw.Variable((3, 3)), tw.Variable(3)
    design, classes = rng.standard_normal((60, 3)), np.append([1] * 4, rng.integers(3, size=56))
    design[:, 0] = np.arange(60) < 4

    def solved(rows):
        scores = design[rows] @ x + intercepts
        chosen = scores[np.arange(len(rows)), classes[rows]]
        return tw.Problem(tw.sum(tw.log_sum_exp(scores, axis=1) - chosen)).solve()

    result = solved(np.arange(60))
    assert result.status == "unattained"
    assert result.objective == pytest.approx(solved(np.arange(4, 60)).objective)


def test_a_tall_ridge_logistic_fit_of_one_class_is_unattained():
    design, x, intercept = generator().standard_normal((40_000, 5)), tw.Variable(5), tw.Variable()
    loss = tw.sum(tw.softplus(-(design @ x + intercept)))
    assert tw.Problem(loss + tw.sum_squares(x)).solve().status == "unattained"


def test_a_ray_does_not_hide_a_narrow_conflict():
    x = tw.Variable(2)
    sides = [x[0] - x[1] >= 1 + 1e-11, x[0] - x[1] <= 1]
    assert tw.Problem(maximize=tw.sum(x), subject_to=sides).solve().status == "infeasible"


@pytest.mark.parametrize("origin", [2.0**15, 2.0**22])
def test_a_cone_program_is_solved_far_from_the_origin(origin):
    design = generator().standard_normal((18, 3)).round(1) * 10

    def solved(origin):
        x = tw.Variable(3, upper=origin + np.array([0.01, 1, 1]))
        hinges = tw.pos(design @ x + 1 - design.sum(axis=1) * origin)
        return tw.Problem(tw.norm2(x - origin) + tw.sum_squares(hinges)).solve(method="conic")

    near, far = solved(0.0), solved(origin)
    assert far.status == "optimal"
    assert far.objective == pytest.approx(near.objective)
    assert far.certificate.bound == pytest.approx(near.objective)


def test_a_perfect_huber_fit_by_cones_costs_only_squared_rounding():
    rng, x = generator(), tw.Variable(4)
    loss = tw.sum(tw.huber(rng.standard_normal((4, 4)) @ x - rng.standard_normal(4)))
    result = tw.Problem(loss).solve(method="conic")
    assert result.status == "optimal"
    assert 0 == result.certificate.bound <= result.objective < 1e-25


def test_an_optimum_of_zero_at_kinks_is_certified():
    x, data = tw.Variable((3, 3)), 600 * generator().standard_normal((3, 3)) - 1000
    steps = tw.norm1(np.diff(x, axis=0)) + tw.norm1(np.diff(x, axis=1))
    result = tw.Problem(25 * steps, subject_to=[tw.norm2(x - data) <= 7000]).solve(method="conic")
    assert (result.status, result.objective) == ("optimal", 0)


def test_separable_labels_under_a_trend_penalty_are_unattained():
    x = tw.Variable(6)
    result = tw.Problem(tw.sum(tw.softplus(x)) + tw.norm1(tw.diff(x, 2)) / 2).solve()
    assert (result.status, result.objective) == ("unattained", 0)


@pytest.mark.parametrize("units", [[1e-12, 1.0, 1e7], [1e9, 1e9, 1e9]])
def test_an_entropy_with_no_constraint_finds_its_own_scale(units):
    x, prices = tw.Variable(3, lower=0), np.array([4.0, 6.0, 7.0])
    shares = x / np.array(units)
    result = tw.Problem(tw.sum(tw.xlogy(shares, shares)) + prices @ shares).solve()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(-np.exp(-prices - 1).sum())


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
@pytest.mark.parametrize("method", [None, "conic"])
@pytest.mark.parametrize("weight", [1e12, 1e15])
def test_a_huge_weight_is_not_optimal_above_the_minimum(weight, method):
    rng, x = generator(), tw.Variable(40)
    times, data = rng.uniform(0.5, 1.5, 40).cumsum(), 100 + rng.standard_normal(40) / 4
    bends = tw.diff(tw.diff(x) / np.diff(times))
    result = tw.Problem(tw.sum_squares(x - data) + weight * tw.norm1(bends)).solve(method=method)
    least = np.sum((np.polynomial.Polynomial.fit(times, data, 1)(times) - data) ** 2)
    assert result.certificate.bound <= least * (1 + 1e-9)
    assert result.status != "optimal" or result.objective == pytest.approx(least)


def test_a_huge_weight_leaves_an_absolute_loss_on_a_lattice():
    x, data = tw.Variable(21), generator().standard_normal(21)
    result = tw.Problem(tw.norm1(x - data) + 1e12 * tw.norm1(tw.diff(x, 3))).solve()
    assert result.status == "optimal"
    assert not np.diff(result[x], 3).any()


def test_the_larger_of_a_difference_and_its_negative_is_its_absolute_value():
    x, data = tw.Variable(9), generator().standard_normal(9)
    steps = tw.diff(x)
    problem = tw.Problem(tw.sum_squares(x - data) + tw.sum(tw.maximum(steps, -steps)))
    assert problem.explain().route == "taut-string"


@pytest.mark.parametrize("unit", [1e200, 1e-200])
@pytest.mark.parametrize("shape", [(20, 3), (3, 20)])
def test_least_squares_takes_columns_whose_squares_are_not_doubles(unit, shape):
    rng, x, intercept = generator(), tw.Variable(shape[1]), tw.Variable()
    design, response = rng.standard_normal(shape), rng.standard_normal(shape[0])
    design[:, 1] = design[:, 0]
    result = tw.Problem(tw.sum_squares((unit * design) @ x + intercept - response)).solve()
    whole = np.c_[design, np.ones(shape[0])]
    assert result.status == "optimal"
    assert result[(unit * design) @ x + intercept] == pytest.approx(
        whole @ np.linalg.lstsq(whole, response)[0]
    )


def test_of_two_unfinished_answers_the_one_within_tol_of_feasible_is_reported():
    def attempt(route, violation, objective):
        outcome = Outcome(tw.Status.LIMIT, objective, 0.0, 1.0, np.zeros(1), violation=violation)
        return Attempt(route, outcome, [], "failed its certificate", False)

    attempts = [attempt("tight", 1e-12, 2.0), attempt("loose", 1e-8, 1.0)]
    assert best(attempts, 1e-10).route == "tight"
    assert best(attempts, 1e-6).route == "loose"


@pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [1, 2, 3, None])
def test_a_limit_does_not_excuse_a_violation_that_is_small_only_beside_far_off_terms(max_iter):
    far, x = 2.0**21, tw.Variable(3)
    steps = np.array([-0.9, -1.1, -1.2])
    rows = [tw.exp(steps @ x - steps.sum() * far) <= 5, np.ones((2, 3)) @ x == 3 * far]
    box = [x >= far - np.array([0.75, 0, 0]), x <= far]
    result = tw.Problem(x[0] - far, subject_to=rows + box).solve(max_iter=max_iter)
    assert result.status == "limit" or result.objective == pytest.approx(0, abs=1e-6)
    assert max_iter or result.status == "optimal"
