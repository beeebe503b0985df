"""Smooth constrained models, against published optima and closed forms."""

import numpy as np
import pytest
import scipy.sparse as sp
from hock_schittkowski import PROBLEMS, bounds, build, formula
from numpy.testing import assert_allclose
from reference import needs_data

import talweg as tw
from talweg.solvers.primal_dual import matrices


def solved(objective, constraints=(), **options):
    result = tw.Problem(objective, subject_to=list(constraints)).solve(
        method="primal-dual", **options
    )
    assert (result.status, result.method) == ("local", "primal-dual")
    return result


def unfinished(problem, status, **options):
    with pytest.warns(Warning):  # noqa: PT030
        result = problem.solve(**options)
    assert result.status == status
    return result


#: The published point of HS47 is an inflection, and this minimum lies below it.
OTHER_MINIMA = {"HS47": -0.02671418269}


@needs_data
@pytest.mark.parametrize("other_units", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_hock_schittkowski(name, other_units):
    data = PROBLEMS[name]
    problem, x = build(data, units=np.random.default_rng(0) if other_units else None)
    result = problem.solve(method="primal-dual" if other_units else None)
    assert result.status in ("local", "optimal")
    found = result[x]
    known = data["f_star"], OTHER_MINIMA.get(name, np.inf)
    assert any(formula(data["objective"], found) == pytest.approx(f, 1e-6, 1e-9) for f in known)
    assert all(abs(formula(text, found)) < 1e-8 for text in data["eq"])
    assert all(formula(text, found) > -1e-8 for text in data["ineq"])
    if not other_units:
        assert (np.clip(found, *bounds(data)) == found).all()


def test_signs_and_sizes_of_multipliers():
    x = tw.Variable(3)
    total, cap = tw.sum(x) == 3, x[2] <= 0
    result = solved(0.5 * tw.sum_squares(x - [1, -2, 4]), [total, cap])
    assert_allclose(result[x], [3, 0, 0], atol=1e-12)
    assert result[x][2] == 0
    assert_allclose([result.multiplier(total), result.multiplier(cap)], [-2, 6], 1e-10)


def test_multipliers_are_the_sensitivities_of_a_maximum():
    x = tw.Variable(2, start=[1.0, 0.5])
    disc, loose = x @ x <= 8, x[0] * x[1] >= -5
    result = tw.Problem(maximize=x[0] * x[1], subject_to=[disc, loose]).solve()
    assert result.status == "local"
    assert_allclose(result[x], [2, 2], 1e-10)
    assert result.multiplier(disc) == pytest.approx(0.5, 1e-10)
    assert result.multiplier(loose) == 0


def test_redundant_equalities():
    x, E = tw.Variable(3), np.array([[1, 1, 0], [0, 1, 1], [1, 2, 1], [1, 1, 0]])
    rows = E @ x == [1, 2, 3, 1]
    result = solved(tw.sum_squares(x), [rows])
    assert_allclose(result[x], [0, 1, 1], atol=1e-10)
    assert_allclose(2 * result[x] + result.multiplier(rows) @ E, 0, atol=1e-9)


def test_more_nonlinear_equalities_than_unknowns():
    anchors, place = np.random.default_rng(0).normal(size=(6, 2)), np.array([0.3, -0.2])
    x = tw.Variable(2, start=[2.0, 2.0])
    ranges = tw.sum((x - anchors) ** 2, axis=1) == ((place - anchors) ** 2).sum(axis=1)
    assert_allclose(solved(x[0], [ranges])[x], place, 1e-9)


def test_orthogonality_states_each_row_twice():
    M = np.random.default_rng(1).normal(size=(3, 3)) + 2 * np.eye(3)
    Q = tw.Variable((3, 3), start=np.eye(3))
    left, _, right = np.linalg.svd(M)
    result = solved(tw.sum_squares(Q - M), [Q.T @ Q == np.eye(3)])
    assert_allclose(result[Q], left @ right, atol=1e-9)


@pytest.mark.parametrize("start", [(1, 0), (0, 0), (0, 1), (1e-9, 0), (1e6, -1e6)])
def test_circle_from_its_maximum_its_centre_and_afar(start):
    x = tw.Variable(2, start=start)
    assert_allclose(solved(x[0], [x @ x == 1])[x], [-1, 0], atol=1e-9)


def test_many_saddles_at_once():
    x = tw.Variable(300, lower=-3, upper=3)
    assert_allclose(abs(solved(tw.sum((x**2 - 1) ** 2))[x]), 1, 1e-9)


def test_fixed_variables_and_infinite_sides():
    x = tw.Variable(3, lower=[2, -np.inf, 0], upper=[2, np.inf, np.inf], start=[2, 1, 1])
    caps = x[1:] * x[0] + x[1:] ** 3 <= [3, np.inf]
    result = solved((x[1] - 5) ** 2 + (x[2] - x[0]) ** 2, [caps])
    assert_allclose(result[x], [2, 1, 2], 1e-10)
    assert_allclose(result.multiplier(caps), [8 / 5, 0], 1e-9)


def test_feasibility_alone():
    x = tw.Variable(3, start=[3.0, 1.0, 0.0])
    found = solved(0, [x @ x == 4, x[0] * x[1] * x[2] >= 1])[x]
    assert found @ found == pytest.approx(4, 1e-10)
    assert found.prod() >= 1 - 1e-10


def test_constraints_with_no_interior():
    x = tw.Variable(2, start=[2.0, 0.5])
    result = solved(x[0] + x[1], [x @ x <= 2, x @ x >= 2])
    assert_allclose(result[x], [-1, -1], 1e-9)


def test_steps_out_of_the_domain_are_shortened():
    x = tw.Variable(2, start=[0.9, 3.0])
    result = solved(50 * x[0] - tw.log(x[0]) + x[1], [tw.log(x[1]) == -4])
    assert_allclose(result[x], [0.02, np.exp(-4)], 1e-10)


def test_a_start_that_defeats_line_searches():
    """Waechter and Biegler's example, which needs the restoration phase."""
    x = tw.Variable(3, lower=[-np.inf, 0, 0], start=[-2, 3, 1])
    result = solved(x[0], [x[0] ** 2 - x[1] == 1, x[0] - x[2] == 0.5])
    assert_allclose(result[x], [1, 0, 0.5], 1e-10)


def test_unbounded():
    x = tw.Variable(2, start=[1.0, 2.0])
    result = tw.Problem(-x[0] + tw.sin(x[1]), subject_to=[x[0] * x[1] >= 1, x[1] <= 3]).solve()
    assert result.status == "unbounded"
    assert result.direction(x)[0] > 0


def test_local_infeasibility_names_the_constraint():
    x = tw.Variable(2, name="x", start=[1.0, 2.0])
    impossible, harmless = tw.sin(x[0]) * tw.cos(x[1]) == 2, tw.cos(x[0]) <= 5
    result = unfinished(tw.Problem(x @ x, subject_to=[harmless, impossible]), "failed")
    assert str(impossible) in result.message
    assert str(harmless) not in result.message


def test_convex_constraints_alone_prove_infeasibility():
    x = tw.Variable(2)
    disc, far = tw.sum_squares(x) <= 1, x[0] + x[1] >= 3
    result = tw.Problem(tw.sin(x[0]), subject_to=[disc, x[0] * x[1] <= 5, far]).solve()
    assert result.status == "infeasible"
    assert {each.key for each in result.conflict} == {disc.key, far.key}


def catenary(count):
    """A chain of length 3 between (-1, 0) and (1, 0), from a flat start, and its true sag."""
    from scipy.optimize import brentq

    step, height = 2 / count, tw.Variable(count + 1)
    arcs = step * tw.sqrt(1 + (tw.diff(height) / step) ** 2)
    energy = tw.sum(arcs * (height[1:] + height[:-1]) / 2)
    problem = tw.Problem(energy, subject_to=[tw.sum(arcs) == 3, height[0] == 0, height[-1] == 0])
    a = brentq(lambda a: 2 * a * np.sinh(1 / a) - 3, 0.1, 10)
    return problem, height, a * (np.cosh(np.linspace(-1, 1, count + 1) / a) - np.cosh(1 / a))


def test_catenary_from_a_flat_start():
    problem, height, truth = catenary(2000)
    result = problem.solve()
    assert result.status == "local"
    assert_allclose(result[height], truth, atol=1e-5)


@pytest.mark.parametrize("count", [20, 400])
def test_bang_bang_control(count):
    """The quickest way to move a unit mass by 1 takes 2, at full force each way."""
    position, speed = tw.Variable(count + 1), tw.Variable(count + 1)
    force, time = tw.Variable(count, lower=-1, upper=1), tw.Variable(lower=0, start=1)
    motion = [
        tw.diff(position) == time / count * (speed[1:] + speed[:-1]) / 2,
        tw.diff(speed) == time / count * force,
    ]
    result = solved(time, [*motion, position[0] == 0, position[-1] == 1, speed[[0, -1]] == 0])
    assert result.objective == pytest.approx(2, 1e-9)
    assert (result[force] == np.repeat([1, -1], count // 2)).all()


@pytest.mark.parametrize("long_row", [False, True])
def test_every_factorisation_solves_the_same_system(long_row):
    rng, count = np.random.default_rng(0), 300
    hessian = sp.diags_array([1.0, 4.0, 1.0], offsets=[-1, 0, 1], shape=(count, count)).tocsr()
    rows = sp.diags_array([*rng.normal(size=(2, 200))], offsets=[0, 1], shape=(200, count))
    jacobian = sp.csr_array(sp.vstack([np.ones((1 + long_row, count)), rows]))
    diagonal = np.r_[hessian.diagonal(), np.full(200 + long_row, -0.1)]
    whole = sp.block_array([[hessian, jacobian[1:].T], [jacobian[1:], None]]).toarray()
    np.fill_diagonal(whole, diagonal)
    side = rng.normal(size=len(whole))
    for matrix in matrices.DenseSaddle(jacobian), matrices.SparseSaddle(hessian, jacobian):
        matrix.fill(hessian, jacobian, np.ones(len(side)))
        assert matrix.factor(diagonal, diagonal) == 200 + long_row
        assert_allclose(matrix.times(side), whole @ side, atol=1e-12)
        assert_allclose(whole @ matrix.solve(side), side, atol=1e-10)
    assert_allclose(whole @ matrix.pivoted(0 * side)(side), side, atol=1e-10)


def test_limits_and_callbacks():
    problem, _, _ = catenary(50)
    assert "max_iter=3" in unfinished(problem, "limit", max_iter=3).message
    assert len(unfinished(problem, "limit", callback=lambda state: True).history) == 1


def test_rate_constants_from_a_start_of_zeros():
    """A turns into B, and B into C. The data are the trapezoidal rule's own solution."""
    count, step, rates = 200, 50.0, np.array([4e-4, 1e-4])
    change = step / 2 * np.array([[-rates[0], 0], [rates[0], -rates[1]]])
    advance = np.linalg.solve(np.eye(2) - change, np.eye(2) + change)
    seen = np.arange(25, count + 1, 25)
    data = np.array([100 * np.linalg.matrix_power(advance, i)[:, 0] for i in seen])
    k, y = tw.Variable(2, lower=0), tw.Variable((count + 1, 2))
    a, b = ((y[1:, j] + y[:-1, j]) / 2 for j in range(2))
    laws = [tw.diff(y[:, 0]) == -step * k[0] * a, tw.diff(y[:, 1]) == step * (k[0] * a - k[1] * b)]
    result = solved(tw.sum_squares(y[seen] - data), [*laws, y[0] == [100, 0]])
    assert_allclose(result[k], rates, 1e-8)
