"""Convex powers whose data gives the cones no hint of the solution's size."""

import numpy as np
import pytest
from claims.harness import trial

import talweg as tw
from talweg.reformulate import conic
from talweg.solvers.conic import solve as conic_solve
from talweg.solvers.driver import Driver
from talweg.solving import Instance, Statement

COST = np.array([1.0, -2.0, 0.5])
LENGTH = np.linalg.norm(COST)
QUARTIC = -3 * np.sum(abs(COST / 4) ** (4 / 3))

MODELS = {
    "quartic": (lambda z: tw.sum(z**4) - COST @ z, QUARTIC),
    "misleading constant": (lambda z: tw.sum((z - 1e-9) ** 4) - COST @ z, QUARTIC),
    "mixed powers": (lambda z: z[0] ** 4 + z[1] ** 6 + z[2] ** 2, 0.0),
    "eighth power": (lambda z: tw.sum((tw.cumsum(z) - COST / 3) ** 8), 0.0),
    "nested": (lambda z: tw.sum_squares(z) ** 2 - COST @ z, -3 * (LENGTH / 4) ** (4 / 3)),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("unit", "factor"), [(2e7, 1), (1e-11, 1e-10), ([1e-9, 1, 1e8], 1e9)])
def test_powers_are_optimal_in_any_units(name, unit, factor):
    objective, least = MODELS[name]
    result = tw.Problem(minimize=factor * objective(tw.Variable(3) / np.array(unit))).solve()
    assert result.status == "optimal"
    assert result.objective / factor == pytest.approx(least, rel=1e-6, abs=1e-50)


@pytest.mark.parametrize("size", [tw.sum, tw.sum_squares])
def test_a_limit_that_is_only_a_safeguard_does_not_size_the_cones(size):
    z = tw.Variable(3) / 2e7
    result = tw.Problem(minimize=tw.sum(z**4) - COST @ z, subject_to=[size(z) <= 1e20]).solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(QUARTIC))


@pytest.mark.parametrize("outer", [tw.square, tw.pos])
def test_a_cone_constant_that_is_far_too_large_proves_nothing(outer):
    x = tw.Variable(3)
    model = Instance(Statement(outer(tw.sum_squares(x)) - COST @ x, 1.0, ()), {}).model
    form = conic.lower(model, near=np.full(3, 1e18)).form
    answer = conic_solve(form, Driver(1e-6, progress=False))
    least = tw.Problem(minimize=outer(tw.sum_squares(x)) - COST @ x).solve().objective
    assert answer.bound <= least + 1e-6
    assert answer.status != "optimal" or answer.objective == pytest.approx(least)


def test_max_iter_ends_the_solve_however_few_iterations_a_library_reports():
    verdicts = trial("penalised", 463)
    assert [(each.route, each.status) for each in verdicts] == [("conic", "stopped")]
