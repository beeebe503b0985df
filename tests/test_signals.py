"""The generalised lasso: against closed forms, the conic route, and its own two engines."""

import numpy as np
import pytest
import scipy.sparse as sp

import talweg as tw
from talweg.forms.chain import Chain
from talweg.forms.generalised import Duals
from talweg.linear.difference import Difference
from talweg.linear.maps import VERY_LONG
from talweg.routes.generalised import GeneralisedLasso
from talweg.solvers import chain
from talweg.solving import Instance

CHAIN, GENERAL = "taut-string", "generalised-lasso"


def noisy(count, seed=0):
    t = np.linspace(0, 1, count)
    clean = np.sin(8 * t) + 3 * abs(t - 0.4) + (t > 0.7)
    return clean + 0.3 * np.random.default_rng(seed).standard_normal(count)


def solved(objective, route, constraints=(), **options):
    result = tw.Problem(minimize=objective, subject_to=list(constraints)).solve(**options)
    assert (result.status, result.method) == ("optimal", route)
    return result


def agrees(objective, route, constraints=()):
    result = solved(objective, route, constraints)
    truth = solved(objective, "conic", constraints, method="conic").objective
    assert result.objective == pytest.approx(truth, rel=1e-7)
    assert result.certificate.bound <= truth + 1e-9 * abs(truth)
    return result


N = 60
Y, x = noisy(N), tw.Variable(N)
D = np.diff(np.eye(N), axis=0)
SEEN = np.random.default_rng(1).random(N) > 0.3
LOSSES = {
    "squared": lambda u: tw.sum_squares(u - Y),
    "masked": lambda u: tw.sum_squares(u[SEEN] - Y[SEEN]),
    "absolute": lambda u: tw.norm1(u - Y),
    "quantile": lambda u: tw.sum(tw.pinball(u - Y, 0.2)),
    "huber": lambda u: tw.sum(tw.huber(u - Y, 0.2)),
    "logistic": lambda u: tw.sum(tw.softplus(np.where(SEEN, -1, 1) * u)),
    "poisson": lambda u: tw.sum(tw.exp(u)) - np.rint(np.exp(Y)) @ u,
}


def test_a_step_shrinks_by_the_weight_over_each_length():
    u = tw.Variable(5)
    result = solved(tw.sum_squares(u - np.array([0, 0, 0, 6, 6])) / 2 + 3 * tw.tv(u), CHAIN)
    assert result[u].tolist() == [1, 1, 1, 4.5, 4.5]


def test_every_spelling_reaches_the_chain():
    spellings = [
        tw.tv(x),
        tw.norm1(tw.diff(x)),
        np.abs(np.diff(x)).sum(),
        tw.norm1(x[:-1] - x[1:]),
        tw.norm1(D @ x),
        np.linalg.norm(sp.csr_array(2 * D) @ x, 1) / 2,
        sum(abs(x[i + 1] - x[i]) for i in range(N - 1)),
    ]
    first = agrees(tw.sum_squares(x - Y) + spellings[0], CHAIN)[x]
    for each in spellings:
        assert solved((Y - x) @ (Y - x) + each, CHAIN)[x] == pytest.approx(first, abs=1e-13)


@pytest.mark.parametrize("seed", range(40))
def test_the_two_engines_agree_on_a_fused_lasso_in_any_units(seed):
    rng = np.random.default_rng(seed)
    count, unit = rng.integers(2, 30), 10.0 ** rng.integers(-12, 13)
    u, data = tw.Variable(count), unit * rng.integers(-3, 4, count)
    weights, edges = rng.integers(0, 3, count), rng.integers(1, 3, count - 1)
    weights[0], data[0] = 1, 7 * unit
    kinks = tw.norm1(edges * tw.diff(u)) + seed % 2 * tw.norm1(rng.random(count) * u)
    objective = weights @ (u - data) ** 2 + unit * kinks
    lower = unit * rng.integers(-3, 2, count)
    bounds = [u >= lower, u <= lower + unit * rng.integers(0, 4, count)][: seed % 3]
    other = solved(objective, GENERAL, bounds, method=GENERAL).objective
    found = solved(objective, CHAIN, bounds).objective
    assert found == pytest.approx(other, rel=1e-9, abs=1e-20 * unit**2)


@pytest.mark.parametrize("weighted", [False, True])
def test_string_blocks_and_messages_find_the_same_knots(weighted):
    from talweg.kernels.chain import follow_string

    count, rng = 100_003, np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, count) if weighted else 1.0
    steps = np.repeat([0.0, 2, 1, 3], count // 4 + 1)[:count] + rng.standard_normal(count)
    found = np.empty(count)
    for method, edge in (follow_string, 2.0), (chain.by_blocks, 400.0):
        form = Chain(-steps, weights, edge, 0.0, None, 0.0)
        assert method(*(form.plain_arrays if method is follow_string else [form]), found)
        truth = chain.by_messages(form)
        assert abs(found - truth).max() < 1e-10
        assert np.array_equal(np.diff(found) != 0, np.diff(truth) != 0)


def test_the_certificate_bounds_the_error_of_a_wrong_point():
    for l1 in 0.0, 0.3:
        form = Chain(-Y, 1.0, 0.5, l1, None, 0.0)
        best, wrong = form.certify(chain.solve(form)), form.certify(np.rint(Y))
        assert wrong.bound <= best.objective < wrong.objective
        assert wrong.gap > 1e-2


def test_a_very_long_signal_is_never_written_out():
    data, u = noisy(VERY_LONG), tw.Variable(VERY_LONG)
    result = solved(tw.mean((u - data) ** 2) + 1e-4 * tw.tv(u), CHAIN)
    fit = result[u]
    expected = np.mean((fit - data) ** 2) + 1e-4 * abs(np.diff(fit)).sum()
    assert result.objective == pytest.approx(expected)
    assert abs(2 * (fit - data).cumsum() / VERY_LONG).max() == pytest.approx(1e-4)


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_lazy_differences_have_a_true_adjoint(order):
    linear, matrix = Difference(N, order), np.diff(np.eye(N), order, axis=0)
    assert np.array_equal(linear.matrix().toarray(), matrix)
    assert linear.apply(Y) == pytest.approx(matrix @ Y)
    assert linear.adjoint(Y[order:]) == pytest.approx(Y[order:] @ matrix)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("loss", LOSSES)
def test_any_loss_agrees_with_the_conic_route(loss, order):
    route = CHAIN if order == 1 and loss in ("squared", "masked") else GENERAL
    result = agrees(LOSSES[loss](x) + 1.3 * tw.norm1(tw.diff(x, order)), route)
    sizes = abs(np.diff(result[x], order))
    assert not ((sizes > (1e-12 if order > 1 else 0)) & (sizes < 1e-7)).any()
    assert (sizes < 1e-12).any()


@pytest.mark.parametrize("width", [12, 400])
@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic", "poisson"])
def test_fused_lasso_regression(loss, width):
    design = np.random.default_rng(2).standard_normal((N, width))
    slopes, intercept = tw.Variable(width), tw.Variable()
    penalty = 3 * tw.tv(slopes) + tw.norm1(slopes)
    found = agrees(LOSSES[loss](design @ slopes + intercept) + penalty, GENERAL)[slopes]
    assert (np.diff(found) == 0).any()


@pytest.mark.parametrize("count", [30, 400])
def test_a_graph_fuses_exactly(count):
    ends = np.random.default_rng(3).integers(0, count, (2, 2 * count))
    u = tw.Variable(count)
    jumps = u[ends[0]] - u[ends[1]]
    sizes = abs(agrees(tw.sum_squares(u - noisy(count)) + tw.norm1(jumps), GENERAL)[jumps])
    assert 0 < np.count_nonzero(sizes) == np.count_nonzero(sizes > 1e-7) < len(sizes)


def test_uneven_spacing():
    gaps = np.random.default_rng(4).exponential(size=N - 1)
    agrees(tw.sum_squares(x - Y) + 5 * tw.norm1(tw.diff(tw.diff(x) / gaps)), GENERAL)


def test_a_squared_hinge_under_an_equality():
    loss = tw.sum(tw.pos(1 - np.sign(Y - 1.4) * x) ** 2)
    agrees(loss + 2 * tw.norm1(tw.diff(x, 3)), GENERAL, [tw.sum(x) == 1])


def test_equalities_alone_recover_a_step():
    design, step = np.random.default_rng(5).standard_normal((40, 300)), np.repeat([0.0, 2, 1], 100)
    u = tw.Variable(300)
    assert solved(tw.tv(u), GENERAL, [design @ u == design @ step])[u] == pytest.approx(step)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_huge_weight_fits_a_polynomial(order):
    result = solved(
        tw.sum_squares(x - Y) + 1e18 * tw.norm1(tw.diff(x, order)), CHAIN if order == 1 else GENERAL
    )
    fit = np.polynomial.Polynomial.fit(np.arange(N), Y, order - 1)(np.arange(N))
    assert result[x] == pytest.approx(fit, abs=1e-8)
    assert result.objective == pytest.approx(np.sum((fit - Y) ** 2))


@pytest.mark.parametrize(("order", "weight"), [(2, 30.0), (2, 1e5), (3, 1e8)])
def test_long_trends_meet_their_optimality_conditions(order, weight):
    data, u = noisy(30_000), tw.Variable(30_000)
    fit = solved(tw.sum_squares(u - data) / 2 + weight * tw.norm1(tw.diff(u, order)), GENERAL)[u]
    duals, bends = (data - fit) / weight, np.diff(fit, order)
    for _ in range(order):
        duals = -duals.cumsum()
    assert abs(duals).max() < 1 + 1e-2
    assert duals[:-order][bends != 0] == pytest.approx(np.sign(bends[bends != 0]), abs=1e-2)


@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
@pytest.mark.parametrize("order", [1, 2])
def test_units_and_origin_do_not_matter(order, unit, origin):
    route, kinks = CHAIN if order == 1 else GENERAL, tw.norm1(tw.diff(x, order))
    usual = solved(tw.sum_squares(x - Y) + kinks, route)[x]
    moved = solved(tw.sum_squares(x - (unit * Y + origin)) + unit * kinks, route)[x]
    assert (moved - origin) / unit == pytest.approx(usual, abs=1e-4 if origin else 1e-10)


def test_degenerate_models():
    one, line = tw.Variable(1), np.arange(N)
    assert tw.Problem(tw.sum_squares(one - 3) + tw.tv(one)).solve()[one] == pytest.approx([3])
    assert solved(tw.sum_squares(x - Y) + 0 * tw.tv(x), CHAIN)[x] == pytest.approx(Y, abs=1e-15)
    exact = solved(tw.sum_squares(x - line) + tw.norm1(tw.diff(x, 3)), GENERAL)
    assert exact[x] == pytest.approx(line)


@pytest.mark.parametrize("order", [1, 2])
def test_multipliers_are_the_slopes_of_the_optimum(order):
    def optimum(shift):
        rows = [x >= 0.5 + shift, x <= 2.0, tw.sum(x) == 70 + shift][: order + 1]
        objective = tw.sum_squares(x - Y) + tw.norm1(tw.diff(x, order))
        return solved(objective, CHAIN if order == 1 else GENERAL, rows), rows

    result, rows = optimum(0.0)
    expected = result.multiplier(rows[0]).sum() - sum(map(result.multiplier, rows[2:]))
    slope = (optimum(1e-6)[0].objective - optimum(-1e-6)[0].objective) / 2e-6
    assert slope == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("order", [1, 2])
def test_the_default_grid_starts_where_the_last_knot_goes(order):
    weight, bends = tw.Parameter(1.0), tw.diff(x, order)
    problem = tw.Problem(minimize=tw.sum_squares(x - Y) + weight * tw.norm1(bends))
    path = problem.path(weight)
    assert all(result.status == "optimal" for result in path)
    assert not path[0][bends].any()
    assert path[1][bends].any()
    assert path[-1][x] == pytest.approx(problem.solve(parameters={weight: path.values[-1]})[x])


def test_separable_labels_are_not_called_optimal():
    labels = np.sign(np.arange(N) - 20.5)
    problem = tw.Problem(tw.sum(tw.softplus(-labels * x)) + tw.norm1(tw.diff(x, 2)))
    assert problem.solve().status == "unattained"


def test_a_limit_leaves_a_true_bound():
    problem = tw.Problem(tw.sum_squares(x - Y) + tw.norm1(tw.diff(x, 2)))
    with pytest.warns(Warning, match="max_iter"):
        early = problem.solve(max_iter=2)
    assert early.status == "limit"
    assert early.certificate.bound <= problem.solve().objective <= early.objective


def test_the_gap_excuses_no_more_than_one_rounding_of_each_term():
    x, weight = tw.Variable(50), 1e12
    problem = tw.Problem(tw.sum_squares(x - 1 - (-1.0) ** np.arange(50)) + weight * tw.tv(x))
    form = GeneralisedLasso(Instance(problem._statement, {}).model).form
    signs = (-1.0) ** np.arange(50)
    slopes = form.smooth.function.derivatives(form.smooth.argument(np.ones(50)))[0]
    forces = form.smooth.design.adjoint(form.smooth.weights * slopes)
    duals = Duals(forces.cumsum()[:-1], np.zeros(49), slopes)
    assert form.certify(np.ones(50), duals).gap < 1e-12
    assert form.certify(1 + 3 * np.finfo(float).eps * signs, duals).gap > 1e-4


def test_differences_of_one_sample_say_what_to_do():
    with pytest.raises(tw.ModelError, match="leave the term out"):
        tw.diff(tw.Variable(1))
