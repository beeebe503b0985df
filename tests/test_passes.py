"""The engines over row blocks: answers, certificates and the number of passes."""

import numpy as np
import pytest
import scipy.sparse as sp
from blocked import kinked_pair, penalty_on, smooth_pair
from scipy.optimize import linprog
from scipy.special import expit

from talweg.forms.blockwise import Interrupted
from talweg.forms.composite import AS_WRITTEN
from talweg.functions.equalities import Equalities
from talweg.functions.losses import Exp, Huber, Softplus, Square, SquaredHinge
from talweg.functions.penalty import Strength
from talweg.functions.weighted import Loss
from talweg.kernels.gram import weighted_gram
from talweg.solvers import blockwise, piecewise, working_set
from talweg.solvers.driver import Driver

COUNT, WIDTH = 12_000, 6


@pytest.fixture(autouse=True)
def as_in_a_solve(monkeypatch):
    monkeypatch.setattr(working_set, "_SMALL", np.inf)  # The reference is then exact.
    with np.errstate(all="ignore"):
        yield


def driver(tol=1e-6, **limits):
    return Driver(tol, progress=False, **limits)


def fit(form, start=None, **limits):
    return next(blockwise.solve(form, AS_WRITTEN, start, driver(**limits)))


def drawn(kind="plain", count=COUNT):
    """A generator, a design, a signal in its span, and the units of its columns."""
    rng = np.random.default_rng(0)
    A, units = rng.standard_normal((count, WIDTH)), np.ones(WIDTH)
    if kind == "rare":
        A[:, 0], A[:, 1] = np.arange(count) % 997 == 5, np.arange(count) < count // 49
    elif kind == "sparse":
        A *= rng.random(A.shape) < 0.1
    signal = A @ rng.standard_normal(WIDTH) / 2 + 0.3
    if kind == "sorted":
        A, signal = A[signal.argsort()], np.sort(signal)
    elif kind == "scaled":
        units = np.logspace(-12, 12, WIDTH)
    changed = {"far": A + 1e5, "single": A.astype(np.float32), "sparse": sp.csr_array(A)}
    return rng, changed.get(kind, A * units), signal, units


def labels(rng, signal):
    return np.sign(signal + rng.logistic(size=len(signal)))


def logistic(y, weights=1.0):
    return Loss(Softplus(), weights, -y, 0.0)


LOSSES = {
    "squares": lambda rng, e, w: Loss(Square(), w, 1.0, -e - rng.standard_normal(len(e))),
    "logistic": lambda rng, e, w: logistic(labels(rng, e), w),
    "poisson": lambda rng, e, w: Loss(Exp(), w, 1.0, 0.0, 1.0 * rng.poisson(np.exp(e / 2))),
    "huber": lambda rng, e, w: Loss(Huber(1.0), w, 1.0, -e - rng.standard_t(2, len(e))),
    "squared hinge": lambda rng, e, w: Loss(SquaredHinge(), w, -labels(rng, e), 1.0),
}
KINDS = ["plain", "scaled", "far", "sorted", "rare", "single", "sparse"]


def assert_matches(pair, units, most_passes):
    in_memory, blocked = pair
    expected, point = (
        next(working_set.solve(in_memory, AS_WRITTEN, None, driver(1e-12))),
        fit(blocked),
    )
    assert point.gap <= 1e-6
    assert point.objective == pytest.approx(expected.objective, rel=1e-10)
    assert point.bound <= expected.objective + 1e-11 * abs(expected.objective)
    x = expected.dense(WIDTH + 1)[:WIDTH]
    np.testing.assert_allclose(point.values[:WIDTH] * units, x * units, atol=1e-8, rtol=0)
    assert blocked.sweep.passes <= most_passes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_smooth_fits_on_awkward_data(loss, kind):
    rng, A, signal, units = drawn(kind)
    weights = rng.exponential(size=COUNT) * (np.arange(COUNT) > 500)  # None in the first block.
    pair = smooth_pair(A, LOSSES[loss](rng, signal, weights), penalty_on(WIDTH, l1=2 * units))
    assert_matches(pair, units, 1 if loss == "squares" else 8)


PENALTIES = {
    "none": {},
    "ridge": {"l2": 100.0},
    "elastic net": {"l1": 300.0, "l2": 100.0},
    "groups": {"l1": 500.0, "groups": np.arange(WIDTH) // 2},
    "bounds": {"lower": 0.0, "upper": 0.2},
}


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["squares", "logistic"])
def test_penalties_and_constraints(loss, penalty, constrained):
    rng, A, signal, units = drawn()
    row = np.append(np.ones(WIDTH), 0.0)[None]
    equalities = Equalities(row, np.ones(1), np.zeros(WIDTH + 1, bool)) if constrained else None
    terms = penalty_on(WIDTH, **PENALTIES[penalty])
    pair = smooth_pair(A, LOSSES[loss](rng, signal, 1.0), terms, equalities)
    assert_matches(pair, units, 1 if loss == "squares" else 6)


def test_a_large_logistic_fit_is_stationary_after_few_passes():
    rng, A, signal, _ = drawn(count=200_000)
    y = labels(rng, signal)
    _, form = smooth_pair(A, logistic(y), penalty_on(WIDTH))
    point, whole = fit(form), np.column_stack([A, np.ones(len(A))])
    margins = y * (whole @ point.values)
    assert form.sweep.passes <= 5
    assert point.objective == pytest.approx(np.logaddexp(0, -margins).sum(), rel=1e-13)
    assert abs((y * expit(-margins)) @ whole).max() < 1e-9 * len(A)


@pytest.mark.parametrize(("loss", "most_passes"), [("squares", 1), ("logistic", 10)])
def test_a_path_and_its_grid_share_their_passes(loss, most_passes):
    rng, A, signal, _ = drawn("far", 6000)
    in_memory, form = smooth_pair(A, LOSSES[loss](rng, signal, 1.0), penalty_on(WIDTH, l1=1.0))
    engine = blockwise.Engine(form, driver())
    values = engine.largest_useful_l1() * np.append([1, 0.999], np.geomspace(0.9, 1e-3, 20))
    strengths = Strength(values[:, None], np.ones((len(values), 1)))
    found = np.array([point.values for point in engine.solve(strengths)])[:, :WIDTH]
    expected = working_set.solve(in_memory, strengths, None, driver(1e-12))
    np.testing.assert_allclose(found, [p.dense(WIDTH + 1)[:WIDTH] for p in expected], atol=1e-8)
    assert np.count_nonzero(found[:2], axis=1).tolist() == [0, 1]
    assert form.sweep.passes <= most_passes


@pytest.mark.parametrize("apart", [0.0, 1e-7])
def test_dependent_columns_are_told_from_nearly_dependent_ones(apart):
    rng, A, signal, _ = drawn()
    A[:, :3] = np.eye(3)[rng.integers(0, 3, COUNT)]
    b = signal + A[:, 4] + rng.standard_normal(COUNT)
    A[:, 4] = A[:, 3] + apart * A[:, 4]
    _, form = smooth_pair(A, Loss(Square(), 1.0, 1.0, -b), penalty_on(WIDTH))
    point, whole = fit(form), np.column_stack([A, np.ones(COUNT)])
    shortest = np.linalg.lstsq(whole, b, rcond=1e-12)[0]
    assert point.objective == pytest.approx(np.sum((whole @ shortest - b) ** 2), rel=1e-9)
    assert abs(point.values - shortest).max() < 1e-7 * abs(shortest).max()
    assert (point.gap <= 1e-6, form.sweep.passes) == (True, 2)


def test_a_logistic_fit_sees_a_direction_that_a_gram_matrix_hides():
    rng, A, signal, _ = drawn()
    loss, close = logistic(labels(rng, signal)), A.copy()
    close[:, 1] = A[:, 0] + 1e-8 * A[:, 1]
    expected, point = (fit(smooth_pair(data, loss, penalty_on(WIDTH))[1]) for data in (A, close))
    assert point.gap <= 1e-6
    assert point.objective == pytest.approx(expected.objective, rel=1e-8)


@pytest.mark.parametrize("start", [None, 800.0])
@pytest.mark.parametrize("shift", [0.0, 1e4])
def test_a_rare_indicator_of_one_class_separates_its_rows(shift, start):
    rng, A, signal, _ = drawn()
    y = labels(rng, signal)
    A[:, 0] = np.isin(np.arange(COUNT), np.flatnonzero(y > 0)[-3:])
    others = fit(smooth_pair(A[:, 1:], logistic(y, 1 - A[:, 0]), penalty_on(WIDTH - 1))[1])
    if start is not None:  # So far along the direction that no step shows it.
        start = np.append(start, others.values)
        start[-1] -= shift * start[:-1].sum()
    _, form = smooth_pair(A + shift, logistic(y), penalty_on(WIDTH))
    point = fit(form, start)
    assert point.gap <= 1e-6
    assert point.objective == pytest.approx(others.objective, rel=1e-9)
    change = (A + shift) @ point.direction[:-1] + point.direction[-1]
    np.testing.assert_allclose(change / change.max(), A[:, 0], atol=1e-9)
    for steps in range(1, 6):
        stopped = fit(form, start, max_iter=steps)
        assert stopped.direction is not None or stopped.gap > 1e-6


def test_complete_separation_and_its_absence():
    _, A, signal, _ = drawn(count=4000)
    y = np.sign(signal)
    point = fit(smooth_pair(A, logistic(y), penalty_on(WIDTH))[1])
    assert (y * (A @ point.direction[:-1] + point.direction[-1]) > 0).all()
    assert point.objective == 0
    y[abs(signal).argsort()[100:400:60]] *= -1
    point = fit(smooth_pair(A, logistic(y), penalty_on(WIDTH))[1])
    assert (point.direction, point.gap <= 1e-6) == (None, True)


@pytest.mark.parametrize("kind", ["sharp", "heavy poisson", "heavy huber"])
def test_sharp_boundaries_and_heavy_tails_take_few_passes(kind):
    rng, A, signal, _ = drawn(count=40_000)
    if kind == "sharp":
        loss = logistic(labels(rng, 300 * signal))
    elif kind == "heavy poisson":
        A = rng.lognormal(0, 2, A.shape)
        loss = LOSSES["poisson"](rng, signal + 4 * rng.standard_normal(len(A)), 1.0)
    else:
        A, noise = rng.standard_t(2, A.shape), rng.standard_cauchy(len(A))
        noise[1234] = 1e7
        loss = Loss(Huber(1.0), 1.0, 1.0, -A.sum(axis=1) - noise)
    _, form = smooth_pair(A, loss, penalty_on(WIDTH))
    point, whole = fit(form), np.column_stack([A, np.ones(len(A))])
    slopes = loss.dual(loss.function.derivatives(loss.argument(whole @ point.values))[0])
    assert (abs(slopes @ whole) < 1e-7 * abs(slopes) @ abs(whole)).all()
    assert point.gap <= 1e-6
    assert form.sweep.passes <= 10


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda A: A.repeat(2, 0)[::2]])
def test_the_compiled_gram_matrix(layout):
    rng, A, _, _ = drawn("scaled", 1000)
    weights = rng.random(1000) * (np.arange(1000) > 10)
    np.testing.assert_allclose(weighted_gram(layout(A), weights), A.T * weights @ A, rtol=1e-10)


def test_a_rare_class_at_the_end_of_the_data():
    _, A, _, units = drawn()
    y = np.where(np.arange(COUNT) < COUNT - 20, -1.0, 1.0)
    assert_matches(smooth_pair(A, logistic(y), penalty_on(WIDTH)), units, 8)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber"])
def test_a_fit_that_is_cut_short_has_a_true_bound(loss):
    rng, A, signal, _ = drawn()
    _, form = smooth_pair(A, LOSSES[loss](rng, signal, 1.0), penalty_on(WIDTH, l2=10.0))
    least = fit(form).objective
    for steps in 1, 2:
        form.sweep.passes = 0
        point = fit(form, max_iter=steps)
        assert point.bound <= least <= point.objective
        assert form.sweep.passes == 1 + steps


def test_an_interrupted_pass_leaves_the_best_point(monkeypatch):
    rng, A, signal, _ = drawn()
    y = labels(rng, signal)
    _, form = smooth_pair(A, logistic(y), penalty_on(WIDTH))
    whole_pass = type(form.sweep).__call__

    def only_two(sweep, task, combine):
        if sweep.passes == 2:
            raise Interrupted
        return whole_pass(sweep, task, combine)

    monkeypatch.setattr(type(form.sweep), "__call__", only_two)
    point = fit(form)
    margins = y * (A @ point.values[:-1] + point.values[-1])
    assert point.objective == pytest.approx(np.logaddexp(0, -margins).sum())
    assert point.gap > 1e-6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["quantile", "svm"])
def test_kinks_on_awkward_data(loss, kind):
    rng, A, signal, units = drawn(kind)
    w = rng.exponential(size=COUNT) * (np.arange(COUNT) > 500)
    if loss == "svm":
        numbers = -labels(rng, signal), 1.0, 0.0, w, penalty_on(WIDTH, l2=units**2)
    else:
        b = signal + rng.standard_t(2, COUNT)
        numbers = 1.0, -b, -0.8 * w, 0.2 * w, penalty_on(WIDTH, l1=units)
    in_memory, form = kinked_pair(A, *numbers)
    expected = piecewise.solve(in_memory, driver(1e-9))
    answer = blockwise.solve_piecewise(form, driver())
    assert answer.error <= 1e-10
    assert answer.objective == pytest.approx(expected.objective, rel=1e-10)
    np.testing.assert_allclose(answer.x[:-1] * units, expected.x[:-1] * units, atol=1e-8)
    assert form.sweep.passes <= 7


def test_most_rows_tied_at_their_kinks():
    rng = np.random.default_rng(1)
    A = 1.0 * rng.integers(0, 2, (60_000, 4))
    b = 1.0 * rng.poisson(0.5 + A[:, 0] + A[:, 1])
    _, form = kinked_pair(A, 1.0, -b, -1.0, 1.0, penalty_on(4))
    answer = blockwise.solve_piecewise(form, driver())
    rows, counts = np.unique(np.column_stack([A, np.ones(len(A)), b]), axis=0, return_counts=True)
    boxes = np.column_stack([-counts, counts])
    dual = linprog(rows[:, -1], A_eq=rows[:, :-1].T, b_eq=np.zeros(5), bounds=boxes)
    assert answer.error <= 1e-10
    assert answer.objective == pytest.approx(-dual.fun, rel=1e-10)
    assert form.sweep.passes <= 8


def test_kinks_without_any_weight():
    _, A, signal, _ = drawn(count=100)
    _, form = kinked_pair(A, 1.0, -signal, 0.0, 0.0, penalty_on(WIDTH, intercept=False, l1=1.0))
    answer = blockwise.solve_piecewise(form, driver())
    assert (answer.objective, answer.error) == (0.0, 0.0)
