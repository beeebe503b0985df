"""Orthogonality constraints, against LAPACK, closed forms and a self-consistent field."""

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp

import talweg as tw
from talweg.linear.pencils import Metric, Pencil
from talweg.reformulate.smooth.lowering import lower


def symmetric(side, seed=0):
    matrix = np.random.default_rng(seed).standard_normal((side, side))
    return matrix + matrix.T


def definite(side, seed=1):
    matrix = np.random.default_rng(seed).standard_normal((side, 2 * side))
    return matrix @ matrix.T / side


def laplacian(side):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side), format="csr")


def solved(objective, constraints, status, method="manifold", **options):
    result = tw.Problem(objective, subject_to=constraints).solve(**options)
    assert (result.status, result.method) == (status, method), result.message
    return result


SPELLINGS = {
    "plain": lambda X, eye: [X.T @ X == eye],
    "difference": lambda X, eye: [X.T @ X - eye == 0],
    "reversed": lambda X, eye: [3 * eye - 3 * X.T @ X == 0],
    "einsum": lambda X, eye: [np.einsum("ij,ik->jk", X, X) == eye],
    "triangle": lambda X, eye: [(X.T @ X - eye)[np.triu_indices(len(eye))] == 0],
    "loop": lambda X, eye: [
        X[:, i] @ X[:, j] == 0 if i < j else tw.norm2(X[:, i]) == 1
        for j in range(len(eye))
        for i in range(j + 1)
    ],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("shape", [(7, 3), (250, 10)])
def test_spellings_of_the_constraint(spelling, shape):
    A, X, eye = symmetric(shape[0]), tw.Variable(shape), np.eye(shape[1])
    result = solved(tw.trace(X.T @ A @ X), SPELLINGS[spelling](X, eye), "optimal")
    least = la.eigvalsh(A)[: shape[1]].sum()
    assert result.objective == pytest.approx(least, rel=1e-12)
    assert least * (1 + 1e-8) <= result.certificate.bound <= least * (1 - 1e-14)
    assert abs(result[X].T @ result[X] - eye).max() < 1e-14


@pytest.mark.parametrize("shape", [(8, 3), (250, 10)])
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_eigenvalue_forms(shape, unit):
    (n, k), X = shape, tw.Variable(shape)
    A, B, eye = unit * symmetric(n), definite(n) / unit, np.eye(k)
    values, weights = la.eigvalsh(A), np.arange(k, 0.0, -1) - 1.5
    data = np.random.default_rng(2).standard_normal((2 * n, n)) * unit
    brockett = weights[:-1] @ values[: k - 1] + weights[-1] * values[-1]
    for objective, constraint, least in [
        (-tw.sum(X * (A @ X)), X.T @ X == unit * eye, -unit * values[-k:].sum()),
        (tw.trace(X.T @ A @ X), X.T @ B @ X == eye, la.eigvalsh(A, B)[:k].sum()),
        (tw.trace(X.T @ A @ X @ np.diag(weights)), X.T @ X == eye, brockett),
        (-tw.sum_squares(data @ X), X.T @ X == eye, -(la.svdvals(data)[:k] ** 2).sum()),
        (tw.norm(data @ X, "fro"), X.T @ X == eye, la.norm(la.svdvals(data)[-k:])),
    ]:
        result = solved(objective, [constraint], "optimal")
        assert result.objective == pytest.approx(least, rel=1e-10, abs=0)


def test_principal_components_of_wide_data():
    data, X = np.random.default_rng(7).standard_normal((12, 6000)), tw.Variable((6000, 3))
    largest = (la.svdvals(data)[:3] ** 2).sum()
    for sign, least in (-1, -largest), (1, 0):
        result = solved(sign * tw.sum_squares(data @ X), [X.T @ X == np.eye(3)], "optimal")
        assert result.objective == pytest.approx(least)


def test_orthonormal_rows_and_their_multipliers():
    A, X = symmetric(9), tw.Variable((3, 9))
    rows = 2 * X @ X.T == 8 * np.eye(3)
    result = solved(tw.trace(X @ A @ X.T), [rows], "optimal")
    nu = result.multiplier(rows)
    assert np.allclose(nu, nu.T)
    assert np.allclose(2 * result[X] @ A + 4 * nu @ result[X], 0)


def test_large_sparse_pencil():
    n, k = 5000, 4
    X, mass = tw.Variable((n, k)), sp.eye_array(n) - laplacian(n) / 6
    stiffness = 2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1))
    values = stiffness / (1 - stiffness / 6)
    for sign, expected in (1, values[:k].sum()), (-1, -values[-k:].sum()):
        energy = sign * tw.trace(X.T @ (laplacian(n) @ X))
        result = solved(energy, [X.T @ (mass @ X) == np.eye(k)], "optimal")
        assert result.objective == pytest.approx(expected, rel=1e-7)


def test_repeated_eigenvalues():
    grid, X = sp.kronsum(laplacian(20), laplacian(20), format="csr"), tw.Variable((400, 5))
    result = solved(tw.trace(X.T @ (grid @ X)), [X.T @ X == np.eye(5)], "optimal")
    assert result.objective == pytest.approx(la.eigvalsh(grid.toarray())[:5].sum())


def test_spheres_and_their_multipliers():
    A, x = symmetric(6), tw.Variable(6)
    least = la.eigvalsh(A)[0]
    for constraint, nu in [
        (tw.norm2(x) == 2, -4 * least),
        (x @ x == 4, -least),
        (tw.sum_squares(x) == 4, -least),
        (tw.sqrt(tw.sum(x**2)) / 2 == 1, -8 * least),
    ]:
        result = solved(x @ A @ x, [constraint], "optimal")
        assert (result.objective, result.multiplier(constraint)) == pytest.approx((4 * least, nu))


def test_rayleigh_quotients():
    A, B, x = symmetric(6), definite(6), tw.Variable(6)
    for constraints in [], [tw.norm2(x) == 3]:
        for quotient, least in [
            (x @ A @ x / (x @ B @ x), la.eigvalsh(A, B)[0]),
            (-(x @ B @ x) / (x @ x), -la.eigvalsh(B)[-1]),
            (tw.sum_squares(A @ x) / tw.sum_squares(x), la.svdvals(A)[-1] ** 2),
        ]:
            assert solved(quotient, constraints, "optimal").objective == pytest.approx(least)


@pytest.mark.parametrize("lean", [1.0, 1e-9, 0.0])
def test_quadratic_on_a_sphere_with_its_hard_case(lean):
    turn = la.qr(symmetric(4))[0]
    A, b = turn @ np.diag([-2.0, 0, 1, 3]) @ turn.T, turn @ [lean, 0.5, 0.5, 1]
    x = tw.Variable(4)
    result = solved(x @ A @ x + b @ x, [sphere := x @ x == 1], "optimal")
    shifted = A + result.multiplier(sphere) * np.eye(4)
    assert abs(2 * shifted @ result[x] + b).max() < 1e-8
    assert la.eigvalsh(shifted)[0] > -1e-8


def test_both_components_of_the_orthogonal_group():
    Q, M = tw.Variable((3, 3), start=np.eye(3)), np.diag([3.0, 2, -1])
    distance, orthogonal = tw.sum_squares(Q - M), [Q.T @ Q == np.eye(3)]
    for objective, status, least in (distance, "optimal", 5), (distance**2, "local", 25):
        result = solved(objective, orthogonal, status)
        assert result.objective == pytest.approx(least)
        assert np.allclose(result[Q], np.diag([1, 1, -1]))


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("side", [4, 40])
def test_procrustes(noise, side):
    random, Q = np.random.default_rng(3), tw.Variable((side, side))
    A = random.standard_normal((90, side))
    B = A @ la.qr(symmetric(side))[0] + noise * random.standard_normal(A.shape)
    best = la.orthogonal_procrustes(A, B)[0]
    for objective in (
        tw.sum_squares(A @ Q - B),
        tw.norm(Q.T @ A.T - B.T, "fro"),
        -tw.trace(Q.T @ A.T @ B),
    ):
        assert np.allclose(solved(objective, [Q.T @ Q == np.eye(side)], "optimal")[Q], best)


def test_procrustes_with_a_free_scale_and_shift():
    A = np.random.default_rng(4).standard_normal((20, 3))
    turn = la.qr(symmetric(3))[0] * [1, 1, -1]
    Q, scale, shift = tw.Variable((3, 3)), tw.Variable(), tw.Variable(3)
    misfit = tw.sum_squares(scale * (A @ Q) + shift - (1e4 * A @ turn + [1, 2, 3]))
    result = solved(misfit, [Q.T @ Q == np.eye(3)], "local")
    assert np.allclose(result[scale * Q], 1e4 * turn)
    assert np.allclose(result[shift], [1, 2, 3])


def self_consistent_energy(hamiltonian, count, repulsion):
    density = np.zeros(len(hamiltonian))
    for _ in range(300):
        field = hamiltonian + np.diag(2 * repulsion * density)
        orbitals = la.eigh(field, subset_by_index=(0, count - 1))[1]
        density += 0.3 * ((orbitals**2).sum(axis=1) - density)
    return np.trace(orbitals.T @ hamiltonian @ orbitals) + repulsion * density @ density


@pytest.mark.parametrize(("n", "k"), [(30, 3), (90, 5)])
def test_kohn_sham_energy_from_any_start_in_any_units(n, k):
    grid = np.linspace(-5, 5, n)
    H = laplacian(n) / (grid[1] - grid[0]) ** 2 + sp.diags_array(grid**2)
    expected, X = self_consistent_energy(H.toarray(), k, 5.0), tw.Variable((n, k))
    excited = la.eigh(H.toarray())[1][:, -k:]
    for start, unit, length in (None, 1, 1), (0, 1e-12, 1e6), (1, 1e12, 1e-6), (excited, 1, 1):
        Y = X / length
        energy = tw.trace(Y.T @ (H @ Y)) + 5 * tw.sum_squares(tw.diag(Y @ Y.T))
        orthonormal = X.T @ X == length**2 * np.eye(k)
        given = None if start is None else {X: start}
        result = solved(unit * energy, [orthonormal], "local", start=given)
        assert result.objective == pytest.approx(unit * expected, rel=1e-9, abs=0)
        y = result[Y]
        slope = 2 * H @ y + 20 * (y**2).sum(axis=1)[:, None] * y
        assert abs(slope + 2 * y @ result.multiplier(orthonormal) * length**2 / unit).max() < 1e-6


@pytest.mark.parametrize("n", [5, 1500])
def test_maxima_saddles_and_inflections_are_left(n):
    x, (first, second) = tw.Variable(n), np.eye(2, n)
    for objective, start, least in [
        (tw.sum(x**4), first, 1 / n),
        (-tw.sum(x**4), np.ones(n), -1),
        (x[1] ** 3 + tw.sum_squares(x[2:]), first, -1),
        (x[1] ** 3 + tw.sum_squares(x[2:]) + tw.sum_squares(x) ** 2, first + 0.1 * second, 0),
        (10 * (x[1] ** 2 - x[2] ** 2) ** 2 - (x[1] * x[2]) ** 2 + x[3:] @ x[3:], first, -0.25),
    ]:
        result = solved(objective, [x @ x == 1], "local", start={x: start})
        assert result.objective == pytest.approx(least, abs=1e-9)


def test_a_pole_is_no_minimum():
    x = tw.Variable(300, start=np.linspace(1, 2, 300))
    for objective in tw.log(x[0] ** 2) + tw.sum(x), tw.sum(tw.sqrt(x)):
        with pytest.warns(tw.ConvergenceWarning):
            tw.Problem(objective, subject_to=[x @ x == 1]).solve(method="manifold")


def test_unit_rows_repel_to_an_icosahedron():
    X, (i, j) = tw.Variable((12, 3)), np.triu_indices(12, 1)
    energy = tw.sum(1 / tw.norm(X[i] - X[j], 2, axis=1))
    result = solved(energy, [tw.norm(X, 2, axis=1) == 1], "local")
    assert result.objective == pytest.approx(49.165253058)


@pytest.mark.parametrize("shape", [(6, 5), (90, 60)])
def test_two_frames_give_singular_vectors(shape):
    A = np.random.default_rng(5).standard_normal(shape)
    U, V, eye = tw.Variable((shape[0], 3)), tw.Variable((shape[1], 3)), np.eye(3)
    result = solved(-tw.trace(U.T @ A @ V), [U.T @ U == eye, V.T @ V == eye], "local")
    assert result.objective == pytest.approx(-la.svdvals(A)[:3].sum())


@pytest.mark.parametrize("start", [None, 0.0, 1.0])
@pytest.mark.parametrize(("n", "k"), [(6, 2), (40, 4)])
def test_further_constraints_go_to_the_general_route(start, n, k):
    A, X = symmetric(n), tw.Variable((n, k), start=start)
    constraints = [X.T @ X == np.eye(k), tw.sum(X, axis=0) == 0]
    result = solved(tw.trace(X.T @ A @ X), constraints, "local", "primal-dual")
    basis = la.null_space(np.ones((1, n)))
    assert result.objective == pytest.approx(la.eigvalsh(basis.T @ A @ basis)[:k].sum())


def test_a_near_miss_is_not_taken_for_orthogonality():
    X, gram = tw.Variable((4, 2), start=np.eye(4, 2)), np.array([[1, 1e-6], [1e-6, 1]])
    result = solved(tw.sum_squares(X - np.eye(4, 2)), [X.T @ X == gram], "local", "primal-dual")
    assert abs(result[X.T @ X] - gram).max() < 1e-10


def test_impossible_constraints():
    X, x = tw.Variable((2, 4)), tw.Variable(3)
    for objective, constraint in (tw.sum(X), X.T @ X == np.eye(4)), (x[0], tw.norm2(x) == -1):
        assert constraint in solved(objective, [constraint], "infeasible").conflict


def test_orbitals_as_functions():
    t = tw.Interval(0, np.pi, points=40)
    u = tw.Function(t, 2)
    energy = tw.integral(tw.sum_squares(tw.derivative(u, t)))
    constraints = [tw.integral(np.outer(u, u)) == np.eye(2), u(0) == 0, u(np.pi) == 0]
    result = tw.Problem(energy, subject_to=constraints).solve()
    assert result.status in ("optimal", "local")
    assert result.objective == pytest.approx(1 + 4, rel=1e-5)


def test_limits_leave_an_orthonormal_point():
    X = tw.Variable((60, 4))
    problem = tw.Problem(tw.sum((symmetric(60) @ X) ** 4), subject_to=[X.T @ X == np.eye(4)])
    with pytest.warns(tw.ConvergenceWarning, match="max_iter=2"):
        result = problem.solve(max_iter=2)
    assert np.allclose(result[X.T @ X], np.eye(4))


def test_both_components_under_further_constraints():
    Q = tw.Variable((3, 3), start=np.eye(3))
    distance, orthogonal = tw.sum_squares(Q - np.diag([3.0, 2, -1])), Q.T @ Q == np.eye(3)
    for further in Q[0, 1] <= 0.5, Q @ Q.T == np.eye(3):
        result = solved(distance, [orthogonal, further], "local", "primal-dual")
        assert result.objective == pytest.approx(5)


def test_a_matrix_too_large_to_factorise(monkeypatch):
    monkeypatch.setattr("talweg.linear.pencils.LONGEST_DENSE_SIDE", 50)
    A, B, X = symmetric(120), definite(120), tw.Variable((120, 3))
    result = solved(tw.trace(X.T @ A @ X), [X.T @ B @ X == np.eye(3)], "optimal")
    assert result.objective == pytest.approx(la.eigvalsh(A, B)[:3].sum(), rel=1e-12)


@pytest.mark.parametrize("kind", ["sparse", "dense", "products"])
def test_a_missed_eigenvalue_is_noticed(kind):
    matrix = laplacian(300).toarray() if kind == "dense" else laplacian(300)
    pencil = Pencil(matrix, Metric(sp.eye_array(300, format="csr")))
    pencil.can_factor = kind != "products"
    values, vectors = la.eigh(laplacian(300).toarray())
    for chosen, is_lowest in ([0, 1, 2], True), ([0, 1, 3], False), ([1, 2, 3], False):
        assert pencil.is_above(values[chosen], vectors[:, chosen], 1e-10, bool) == is_lowest


def test_a_free_variable_can_run_off():
    x, free = tw.Variable(300), tw.Variable()
    solved(tw.sum(x**3) + free, [x @ x == 1], "unbounded")
    with pytest.warns(tw.ConvergenceWarning, match="asymptote"):
        tw.Problem(tw.sum(x**3) + tw.exp(free), subject_to=[x @ x == 1]).solve(method="manifold")


def test_derivatives_of_whole_products():
    """Large products and dense forms are layers of their own."""
    random, n = np.random.default_rng(6), 310
    W, M = random.standard_normal((n, 9)), symmetric(n)

    def model(U, V):
        product, density = U @ V, np.sum(U**2, axis=1)
        whole = np.sum(np.sin(product)) + np.sum(W * product) + np.sum(product[[0, 5], [1, 2]])
        return whole + 0.1 * density @ M @ density

    U, V = tw.Variable((n, 8)), tw.Variable((8, 9))
    statement = tw.Problem(model(U, V))._statement
    function = lower(statement.model(statement.analysis.run({}))).rows
    x, way = random.standard_normal((2, U.size + V.size))
    point, one = function.at(x), np.ones(1)
    parts = [x[statement.layout.span(each)].reshape(each.shape) for each in (U, V)]
    assert point.value[0] == pytest.approx(model(*parts))
    above, below = function.at(x + 1e-6 * way), function.at(x - 1e-6 * way)
    slope = (above.value - below.value) / 2e-6
    assert np.allclose([point.gradient(one) @ way, point.tangent(way)[0]], slope)
    bend = (above.gradient(one) - below.gradient(one)) / 2e-6
    assert np.allclose(point.hessian_product(one)(way), bend, atol=1e-4)
    assert np.allclose(point.hessian(one) @ way, bend, atol=1e-4)
