"""Netlib and Maros-Meszaros, written as a user would, as given and in other units."""

import csv

import numpy as np
import pytest
import scipy.sparse as sp
from reference import DATA, needs_data
from scipy.optimize import linprog

import talweg as tw

pytestmark = needs_data

#: Where the published value is doubtful: the exact one, and the one that two solvers agree on.
CORRECTED = {"GOULDQP2": 1.842745e-4, "HS268": 0.0, "HUESTIS": 3.4824464e11}


def published():
    for folder in ("netlib", "maros-meszaros") if DATA.exists() else ():
        with open(DATA / folder / "optima.csv", encoding="utf-8") as table:
            for row in csv.DictReader(table):
                yield pytest.param(folder, row["name"], row["published"], id=row["name"])


def load(folder, name, rescaled):
    with np.load(DATA / folder / f"{name}.npz") as data:
        P, A = (
            sp.csc_array(
                (data[f"{k}_data"].astype(float), data[f"{k}_indices"], data[f"{k}_indptr"]),
                tuple(data[f"{k}_shape"]),
            )
            for k in "PA"
        )
        q, r, low, high = (data[k].astype(float).ravel() for k in "qrlu")
    if rescaled:
        rng = np.random.default_rng(1)
        rows, columns = (10 ** rng.uniform(-3, 3, size) for size in A.shape)
        R, C = sp.diags_array(rows), sp.diags_array(columns)
        P, A, q, low, high = C @ P @ C, R @ A @ C, q * columns, low * rows, high * rows
    return P, q, r[0], sp.csr_array(A), low, high


def is_feasible(A, b):
    rows = 1 / abs(A).max(axis=1, initial=1e-300)
    return linprog(np.zeros(A.shape[1]), A * rows[:, None], b * rows, bounds=(None, None)).success


@pytest.mark.parametrize("rescaled", [False, True], ids=["given", "rescaled"])
@pytest.mark.parametrize(("folder", "name", "value"), list(published()))
def test_published_answer(folder, name, value, rescaled):
    P, q, r, A, low, high = load(folder, name, rescaled)
    x = tw.Variable(len(q))
    objective = 0.5 * tw.quad_form(x, P) + q @ x + r if P.nnz else q @ x + r
    floor, ceiling = A @ x >= low, A @ x <= high
    problem = tw.Problem(objective, subject_to=[floor, ceiling])
    if name == "VALUES":
        with pytest.raises(tw.ModelError, match="convex"):
            problem.solve(method="conic")
        return
    result = problem.solve()

    if value == "infeasible":
        assert result.status == "infeasible"
        _, _, _, A, low, high = load(folder, name, rescaled=False)
        below, above = (
            result.conflict.rows(side) if side in result.conflict else []
            for side in (floor, ceiling)
        )
        G, h = np.r_[-A[below].toarray(), A[above].toarray()], np.r_[-low[below], high[above]]
        assert not is_feasible(G, h)
        assert all(is_feasible(np.delete(G, i, 0), np.delete(h, i)) for i in range(len(h)))
        return

    assert result.status == "optimal"
    expected = CORRECTED.get(name, float(value))
    assert result.objective == pytest.approx(expected, rel=1e-6, abs=0 if expected else 1e-9)
    point = result[x]
    image, terms = A @ point, abs(A) @ abs(point)
    # Limits of about 1e-15 that should be zero make QFORPLAN infeasible in exact arithmetic.
    rounding = 1e-15 * terms.max() if name == "QFORPLAN" else 0.0
    assert (np.maximum(low - image, image - high) <= 1e-6 * terms + rounding).all()
    assert min(result.multiplier(floor).min(), result.multiplier(ceiling).min()) >= 0
