"""Group penalties and linear constraints on the working-set engine, against CVXPY."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import LOSSES, STORAGE, Fit, random_fit

import talweg as tw

PEER_LOSSES = {
    "squares": lambda e, y: cp.square(e - y) / 2,
    "logistic": lambda e, y: cp.logistic(cp.multiply(-y, e)),
    "poisson": lambda e, y: cp.exp(e) - cp.multiply(y, e),
    "huber": lambda e, y: cp.huber(e - y, 0.5) / 2,
    "squared hinge": lambda e, y: cp.square(cp.pos(1 - cp.multiply(y, e))),
}
#: Each works on talweg's variables and on CVXPY's.
CONSTRAINTS = {
    "none": lambda x: [],
    "sum to zero": lambda x: [x.sum() == 0],
    "simplex": lambda x: [x.sum() == 1, x >= 0],
    "ordered": lambda x: [x[:4] <= x[1:5]],
    "redundant": lambda x: [x[0] + x[1] == 0.5, 2 * x[0] + 2 * x[1] == 1, x[3:].sum() <= 0.1],
}


@dataclass
class Structured:
    fit: Fit
    labels: np.ndarray | None
    group_weights: np.ndarray | None
    constraints: str

    def problem(self, storage="C", mu=1.0, units=1.0):
        z, c = tw.Variable(len(self.fit.l1)), tw.Variable()
        objective = self.fit.in_units(units).objective(
            z, c, STORAGE[storage](self.fit.A * units), mu
        )
        if self.labels is not None:
            objective += mu * tw.group_norm(z, self.labels, units * self.group_weights)
        return tw.Problem(objective, subject_to=CONSTRAINTS[self.constraints](units * z)), z

    def optimum(self):
        fit, x, c = self.fit, cp.Variable(len(self.fit.l1)), cp.Variable()
        used = fit.weights > 0
        e = (fit.A @ x + fit.offset + c * fit.intercept)[used]
        objective = fit.weights[used] @ PEER_LOSSES[fit.loss](e, fit.y[used])
        objective += fit.l1 @ cp.abs(x) + fit.l2 @ cp.square(x) / 2
        if self.labels is not None:
            for label, weight in zip(np.unique(self.labels), self.group_weights, strict=True):
                objective += weight * cp.norm(x[self.labels == label])
        return cp.Problem(cp.Minimize(objective), CONSTRAINTS[self.constraints](x)).solve(
            "CLARABEL"
        )


def random_structured(seed, loss=None, grouped=None, constraints=None, shape=None):
    rng, fit = np.random.default_rng([seed, 1]), random_fit(seed, loss, shape)
    n, p = fit.A.shape
    fit = replace(fit, lower=-np.inf, upper=np.inf)
    grouped = rng.random() < 0.6 if grouped is None else grouped
    constraints = constraints or rng.choice(list(CONSTRAINTS)[not grouped :])
    if not grouped:
        return Structured(fit, None, None, constraints)
    labels = rng.integers(0, 2 + p // 4, p)
    labels = np.sort(labels) if rng.random() < 0.5 else labels
    weights = n**0.5 * 10 ** rng.uniform(-1.5, 0.5) * rng.uniform(0.5, 2, len(set(labels)))
    weights[0] *= rng.random() < 0.8
    return Structured(fit, labels, weights, "none" if constraints == "simplex" else constraints)


def assert_optimal(result, optimum, method="working-set"):
    assert (result.status, result.method) == ("optimal", method)
    assert result.objective == pytest.approx(optimum, rel=1e-6)
    assert result.certificate.bound <= optimum + 1e-7 * abs(optimum)
    assert result.certificate.violation <= 1e-9


pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("loss", LOSSES)
def test_groups(loss, seed):
    model = random_structured(seed, loss, grouped=True, constraints="none")
    optimum = model.optimum()
    assert_optimal(model.problem(list(STORAGE)[seed])[0].solve(), optimum)
    assert_optimal(model.problem(units=10.0 ** (12 * (-1) ** seed))[0].solve(), optimum)
    if model.fit.intercept:
        far = replace(model, fit=replace(model.fit, A=model.fit.A + 1e6))
        assert_optimal(far.problem()[0].solve(), optimum)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("constraints", list(CONSTRAINTS)[1:])
@pytest.mark.parametrize("loss", LOSSES)
def test_linear_constraints(loss, constraints, grouped):
    model = random_structured(len(loss) * len(constraints), loss, grouped, constraints)
    optimum = model.optimum()
    for storage, units in ("C", 1.0), ("CSR", 1e-12), ("Fortran", 1e12):
        assert_optimal(model.problem(storage, units=units)[0].solve(), optimum)


@pytest.mark.parametrize("shape", [(40, 80), (1500, 12)])
@pytest.mark.parametrize("loss", ["squares", "logistic"])
@pytest.mark.parametrize(("grouped", "constraints"), [(True, "none"), (False, "sum to zero")])
def test_paths(grouped, constraints, loss, shape):
    model, mu = random_structured(3, loss, grouped, constraints, shape), tw.Parameter(1.0)
    penalised = {"l1": np.ones(shape[1]), "l2": np.zeros(shape[1])}
    model = replace(model, fit=replace(model.fit, **penalised))
    problem, x = model.problem(mu=mu)
    path = problem.path(mu, count=20, ratio=0.05)
    assert not path[x][0].any()
    assert path[x][5].any()
    for i in 0, 7, 19:
        assert_optimal(path[i], problem.solve(parameters={mu: path.values[i]}).objective)


@pytest.mark.parametrize("storage", ["C", "CSC"])
@pytest.mark.parametrize("seed", range(4))
def test_large_groups_stop_early_with_a_true_gap(seed, storage):
    model = random_structured(seed, "squares", True, "none", (300, 900))
    problem, z = model.problem(storage)
    result, tight = problem.solve(), problem.solve(tol=1e-11)
    assert_optimal(result, tight.objective)
    assert result[problem.objective] == pytest.approx(result.objective, rel=1e-12)
    assert_allclose(model.fit.A @ result[z], model.fit.A @ tight[z], atol=0.05)


rng = np.random.default_rng(0)
b, x = rng.standard_normal(12) * np.repeat([3, 0.1, 2], 4), tw.Variable(12)


@pytest.mark.parametrize(
    "penalty",
    [
        tw.group_norm(x, np.repeat([0, 1, 2], 4)),
        tw.group_norm(x, list("aaaabbbbcccc"), 2.0),
        tw.group_norm(x, np.repeat([0, 2, 3], 4), [2, 7, 2, 2]),
        2 * sum(tw.norm2(x[i : i + 4]) for i in (0, 4, 8)),
        sum(np.linalg.norm(2 * part) for part in np.split(x, 3)),
        2 * tw.sum(tw.norm(x.reshape(3, 4), axis=1)),
        2 * tw.sum(tw.sqrt(tw.sum(x.reshape(3, 4) ** 2, axis=1))),
    ],
)
def test_spellings_give_the_block_soft_threshold(penalty):
    result = tw.Problem(tw.sum_squares(x - b) / 2 + penalty).solve()
    blocks = b.reshape(3, 4)
    expected = blocks * np.maximum(1 - 2 / np.linalg.norm(blocks, axis=1, keepdims=True), 0)
    assert result.method == "working-set"
    assert_allclose(result[x], expected.ravel(), rtol=1e-9, atol=0)


@pytest.mark.parametrize("l1", [0.0, 2.0])
@pytest.mark.parametrize("seed", range(4))
def test_nonnegative_groups(seed, l1):
    fit = random_fit(seed, "squares", (30, 12))
    positive, v = x >= 0, cp.Variable(12, nonneg=True)
    penalty = 2 * tw.group_norm(x, np.arange(12) // 3, 1.0) + l1 * tw.norm1(x)
    result = tw.Problem(tw.sum_squares(fit.A @ x - fit.y) + penalty, subject_to=positive).solve()
    lengths = sum(cp.norm(v[i : i + 3]) for i in range(0, 12, 3))
    peer = cp.Minimize(cp.sum_squares(fit.A @ v - fit.y) + 2 * lengths + l1 * cp.norm1(v))
    assert_optimal(result, cp.Problem(peer).solve("CLARABEL"))
    # The multipliers make the bound needless.
    priced = tw.sum_squares(fit.A @ x - fit.y) + penalty - result.multiplier(positive) @ x
    assert tw.Problem(priced).solve().objective == pytest.approx(result.objective, rel=1e-6)


def test_a_coefficient_held_by_a_constraint_is_exactly_zero():
    z = tw.Variable(3)
    balanced = z.sum() == 0
    result = tw.Problem(
        tw.sum_squares(z - [3, 2, 2.5]) / 2 + tw.norm1(z), subject_to=balanced
    ).solve()
    assert (result.status, result.method, result[z].any()) == ("optimal", "working-set", False)
    assert 2 - 1e-9 <= result.multiplier(balanced) <= 3 + 1e-9
