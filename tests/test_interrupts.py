"""Long steps give way to Ctrl-C and the time limit, and what is reported then is true."""

import gc
import itertools
import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.linalg import lapack

import talweg as tw
from benchmarks.large_models import MODELS
from talweg import interrupts, routes, sweeping
from talweg.linear import lengthy
from talweg.routes.sparsity import search
from talweg.solvers.conic import backends
from talweg.solvers.driver import Driver
from talweg.solvers.models.gram import GramModel

pytestmark = pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning")


def small(description):
    method, build = MODELS[description]
    return method, build(np.random.default_rng(0), 0.01)


def test_every_route_has_a_large_model():
    names = {*routes.ROUTES, *(route.name for route in routes.local_routes())}
    wrappers = {"common-scale", "branch-and-bound"}  # They run the engines of other routes.
    assert names - wrappers <= {method for method, _ in MODELS.values()}


def test_a_library_is_left_behind_at_the_time_limit(monkeypatch):
    monkeypatch.setattr(interrupts, "_BRIEF_SECONDS", 0.0)
    finish = threading.Event()
    with pytest.raises(interrupts.Overdue), interrupts.enforced(-1.0):
        interrupts.detached(finish.wait)
    finish.set()
    assert interrupts.detached(divmod, 7, 2) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        interrupts.detached(divmod, 7, 0)


def test_a_library_is_left_behind_at_ctrl_c():
    finish = threading.Event()

    def library():
        signal.raise_signal(signal.SIGINT)
        finish.wait()

    with pytest.raises(KeyboardInterrupt):
        interrupts.detached(library)
    finish.set()


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_cholesky_by_panels_agrees_with_lapack(monkeypatch, lower, clean, order):
    monkeypatch.setattr(lengthy, "LONG_FACTORS", 0)
    monkeypatch.setattr(lengthy, "_PANEL", 7)
    rows = np.random.default_rng(0).standard_normal((50, 30))
    unread = np.triu(np.ones((30, 30)), 1)
    matrix = np.array(rows.T @ rows + (unread if lower else unread.T), order=order)
    expected, _ = lapack.dpotrf(matrix, lower, clean)
    assert_allclose(lengthy.dpotrf(matrix, lower, clean)[0], expected, atol=1e-13)
    spoilt = matrix.copy()
    spoilt[17, 17] = -1
    assert lengthy.dpotrf(spoilt, lower, clean)[1] == 18
    factor, failed = lengthy.dpotrf(matrix, lower, clean, overwrite_a=True)
    assert (failed, factor is matrix) == (0, order == "F")


def test_sparse_factors_are_freed_by_the_thread_that_made_them(monkeypatch):
    monkeypatch.setattr(lengthy, "LONG_FACTORS", 0)
    before = set(threading.enumerate())
    solve = lengthy.splu(sp.diags_array([1.0, 2.0, 4.0], format="csc")).solve
    (keeper,) = set(threading.enumerate()) - before
    assert_allclose(solve(np.ones(3)), [1, 0.5, 0.25])
    del solve
    gc.collect()
    keeper.join()
    with pytest.raises(RuntimeError, match="singular"):
        lengthy.splu(sp.csc_array((3, 3)))


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("description", MODELS)
def test_what_is_left_after_a_step_is_given_up_is_true(monkeypatch, description, iterations):
    method, problem = small(description)
    record = Driver.record

    def overrun(driver, *args, **options):
        record(driver, *args, **options)
        if (
            type(driver) is Driver
            and driver.time_limit == 1e4
            and len(driver.history) == iterations
        ):
            driver.started -= 1e4
            raise interrupts.Overdue

    monkeypatch.setattr(Driver, "record", overrun)
    result = problem.solve(method=method, time_limit=1e4, max_iter=3)
    try:
        objective = result[problem.objective]
    except tw.NoValueError:
        assert result.status == "limit"
        assert "time_limit" in result.message
    else:
        assert result.objective == pytest.approx(objective, abs=1e-12)
        assert not result.certificate.bound > result.objective + 1e-12


@pytest.mark.parametrize("as_path", [False, True])
def test_a_fit_keeps_its_point_and_bound_when_a_step_is_given_up(monkeypatch, as_path):
    rng, x, weight = np.random.default_rng(0), tw.Variable(300), tw.Parameter(1.0)
    loss = tw.sum_squares(rng.standard_normal((400, 300)) @ x - rng.standard_normal(400))
    problem, calls = tw.Problem(loss + weight * tw.norm1(x)), []
    values, minimise = np.geomspace(50, 1, 40 if as_path else 1), GramModel.minimise
    truth = problem.path(weight, values)

    def overrun(model, *args):
        calls.append(model)
        if len(calls) == 2:
            model.driver.started -= 1e4
            raise interrupts.Overdue
        return minimise(model, *args)

    monkeypatch.setattr(GramModel, "minimise", overrun)
    path = problem.path(weight, values, time_limit=1e4)
    assert (len(calls), path[-1].status) == (2, "limit")
    for result, best in zip(path, truth, strict=True):
        assert result.objective == pytest.approx(result[problem.objective])
        assert 0 <= result.certificate.bound <= best.objective <= result.objective + 1e-9


def test_the_limit_may_fall_while_a_route_is_chosen(monkeypatch):
    def overrun(_):
        monkeypatch.setattr(Driver, "elapsed", lambda _: 100.0)
        raise interrupts.Overdue

    monkeypatch.setitem(routes.ROUTES, "conic", overrun)
    result = tw.Problem(tw.Variable(lower=0)).solve(method="conic", time_limit=10)
    assert (result.status, result.method) == ("limit", "none")


def test_a_late_path_carries_its_point_over(monkeypatch):
    monkeypatch.setattr(sweeping, "GRACE_SECONDS", -1.0)
    x, centre = tw.Variable(2, start=0.3), tw.Parameter(0.0)
    problem = tw.Problem(tw.sum(tw.cos(x) + (x - centre) ** 4))
    first, *others = problem.path(centre, [1, 2, 3], time_limit=0)
    for result in others:
        assert result.status == "limit"
        assert_allclose(result[x], first[x])
        assert result.objective == pytest.approx(result[problem.objective])


def test_a_program_whose_factors_are_long_is_solved_apart(monkeypatch):
    method, problem = small("Cone program that fills in, 15,000 unknowns")
    expected = problem.solve(method=method)
    monkeypatch.setattr(backends, "BRIEF", 0)
    monkeypatch.setattr(backends, "_LONG_FILL", 0)
    result = problem.solve(method=method)
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected.objective))


def test_a_search_by_refits_does_not_depend_on_the_clock(monkeypatch):
    rng, x = np.random.default_rng(0), tw.Variable(40)
    loss = tw.sum(tw.softplus(rng.standard_normal((200, 40)) @ x))
    problem = tw.Problem(loss, subject_to=tw.norm0(x) <= 8)
    monkeypatch.setattr(search, "_PATIENCE", 500)
    quick = problem.solve(progress=False)
    minutes = itertools.count(0, 60)
    monkeypatch.setattr(Driver, "elapsed", lambda _: next(minutes))
    slow = problem.solve(progress=False)
    assert (slow.status, slow.objective) == ("best_found", quick.objective)
