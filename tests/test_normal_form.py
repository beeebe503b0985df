"""The normal form has the value of the expression, and its curvature is never overstated."""

import numpy as np
import pytest
from formulas import ATOMS, NUMPY, VALUES, VARIABLES, A, S, apply, line_of
from numpy.testing import assert_allclose

import talweg as tw
from talweg.reformulate.affine import Call
from talweg.reformulate.normalise import Analysis, broadcast

v, p, M, c = (VARIABLES[name] for name in "vpMc")


def value_of(form, known):
    total = np.zeros(form.size) + form.offset
    for source, linear in form.terms.items():
        if isinstance(source, Call):
            if source not in known:
                known[source] = source.value(*(value_of(arg, known) for arg in source.args))
            inner = known[source]
        else:
            inner = VALUES[source.key].ravel()
        total += linear.apply(inner)
        probe = np.cos(np.arange(form.size))
        assert_allclose(linear.adjoint(probe), linear.matrix().T @ probe, atol=1e-9)
        assert_allclose(linear.apply(inner), linear.matrix() @ inner, atol=1e-9)
    return total


def assert_same_value(expression):
    with np.errstate(all="ignore"):
        forms = Analysis([expression]).run({})
        form = broadcast(expression, forms, expression.shape, expression.size)
        expected = np.ravel(expression.evaluate(VALUES))
        assert_allclose(value_of(form, {}), expected, 1e-9, 1e-9, err_msg=str(expression))


def random_expression(rng, depth):
    """A vector of four entries."""
    if not depth:
        return [v, p, M[rng.integers(3)], c + np.zeros(4)][rng.integers(4)]
    a, w = random_expression(rng, depth - 1), rng.normal(size=4) * (rng.random(4) < 0.8)

    def other():
        return a if rng.random() < 0.3 else random_expression(rng, rng.integers(depth))

    # fmt: off
    steps = [
        lambda: a + other(), lambda: a - other(), lambda: a * other(), lambda: -a, lambda: w * a,
        lambda: a + w, lambda: S @ a, lambda: a @ S, lambda: a[rng.integers(4, size=4)],
        lambda: a[0] * w, lambda: w @ a + other(), lambda: np.cumsum(a), lambda: a**2,
        lambda: abs(a), lambda: tw.pos(a), lambda: tw.huber(a), lambda: tw.exp(a / 50),
        lambda: np.maximum(a, other()), lambda: np.minimum(a, w), lambda: tw.softplus(a),
        lambda: np.log(1 + np.exp(a / 50)), lambda: np.sqrt(a**2 + other() ** 2),
        lambda: tw.norm2(a) + w, lambda: a.max() * abs(w), lambda: a @ other() + w,
        lambda: np.append(np.diff(a), other().mean()), lambda: np.where(w > 0, a, other()),
        lambda: (S @ np.stack([a, other()], 1)).sum(1), lambda: np.convolve(a, w[:3], "same"),
        lambda: sum(k * abs(a[k % 4] - k) for k in range(10)) + w, lambda: a @ S @ a + w,
        lambda: tw.log_sum_exp(a) + w, lambda: tw.sigmoid(a), lambda: a**3, lambda: a**0,
    ]
    # fmt: on
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("formula", NUMPY, ids=line_of)
def test_numpy_syntax_keeps_its_value(formula):
    for expression in apply(formula, VARIABLES):
        assert_same_value(expression)


def test_atoms_keep_their_value():
    for formula, _ in ATOMS:
        assert_same_value(apply(formula, VARIABLES))


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_keep_their_value(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        assert_same_value(random_expression(rng, rng.integers(1, 6)))


@pytest.mark.parametrize("seed", range(4))
def test_what_is_called_convex_lies_below_its_chords(seed):
    rng = np.random.default_rng(seed)
    verdicts = []
    for _ in range(60):
        objective = rng.choice([-1, 1]) * random_expression(rng, rng.integers(1, 4)).sum()
        verdicts.append(tw.Problem(objective).explain().convex)
        for _ in range(8 * verdicts[-1]):
            ends = {key: 2 * rng.normal(size=(2, *x.shape)) for key, x in VALUES.items()}
            left, middle, right = (
                objective.evaluate({key: t * x[0] + (1 - t) * x[1] for key, x in ends.items()})
                for t in (0, 0.5, 1)
            )
            assert middle <= (left + right) / 2 + 1e-9 * (1 + abs(left) + abs(right)), objective
    assert 10 < sum(verdicts) < 55


z = tw.Variable(4, name="z", lower=0)
# fmt: off
CONVEX = [
    np.log(1 + np.exp(A @ v)), np.log(np.exp(v).sum()), np.sqrt(v @ v + 1), v * np.log(v), z**3,
    1 / z, -np.sqrt(v), v**1.5, -np.log(np.minimum(v, 1)), np.exp(v**2), tw.norm1(v) ** 2, 2**v,
    v @ (A.T @ A) @ v, np.sqrt(v @ (A.T @ A) @ v), -np.log(tw.sigmoid(v)), np.hypot(v, p),
    np.maximum(abs(v), p**2), tw.nuclear_norm(M), tw.tv(M), np.std(v), np.cosh(v),
    v @ A.T @ A @ v, (A @ v) @ (A @ v), v @ (A.T @ (A @ v)),
]
NOT_CONVEX = [
    (v**3, "v**3"), (1 / v, "1 / v"), (v * p, "v * p"), (np.sqrt(v), "sqrt(v)"),
    (-abs(v), "abs(v)"), (abs(v) + np.sin(v), "sin(v)"), ((v**2 - 1) ** 2, "v**2"),
    (np.exp(-(v**2)), "v**2"), (np.sqrt(v**2 - 1), "sqrt("), (v @ (S + S.T) @ v, "@ v"),
    (np.array([1, 1, -1, 1]) * v**2, "v**2"), (tw.norm0(v), "norm0(v)"),
    (np.log(np.exp(v) - 1), "exp(v)"), (np.diff(np.exp(v)), "exp(v)"), (z**3 * -1, "z**3"),
]
# fmt: on


@pytest.mark.parametrize("term", CONVEX, ids=str)
def test_convex_idioms_are_recognised(term):
    assert tw.Problem(tw.sum(term)).explain().convex
    assert tw.Problem(maximize=-tw.sum(term)).explain().convex
    assert not tw.Problem(maximize=tw.sum(term)).explain().convex


@pytest.mark.parametrize(("term", "culprit"), NOT_CONVEX, ids=str)
def test_the_obstacle_names_the_subexpression(term, culprit):
    for problem in tw.Problem(tw.sum(term)), tw.Problem(c, subject_to=term <= c):
        explanation = problem.explain()
        assert not explanation.convex
        assert culprit in explanation.partition(", but ")[2].splitlines()[0]


def test_a_nonlinear_equality_is_not_convex():
    assert "is an equality" in tw.Problem(c, subject_to=v @ v == 1).explain()


@pytest.mark.parametrize(
    ("step", "convex", "concave"),
    [
        (lambda state: state + 0.01 * tw.softplus(state), True, False),
        (lambda state: state - 0.01 * tw.softplus(-state), False, True),
        (lambda state: state + 0.01 * np.tanh(state) * state, False, False),
    ],
)
def test_the_state_of_a_nonlinear_recurrence_stays_small(step, convex, concave):
    state = v
    for _ in range(60):
        state = step(state)
    assert len(Analysis([state]).run({})[id(state)].terms) < 20
    assert_same_value(state)
    assert tw.Problem(state.sum()).explain().convex == convex
    assert tw.Problem(maximize=state.sum()).explain().convex == concave


@pytest.mark.parametrize("loss", [tw.sum_squares, tw.norm1, lambda r: tw.norm(r, 3)])
def test_long_sums_of_broadcast_entries_fit_as_a_design_does(loss):
    rng, b = np.random.default_rng(0), tw.Variable(3)
    t, y = rng.random(2100), rng.random(2100)
    spelled = tw.Problem(loss(2 * (b[0] + b[1] * t + b[2] * t**2)[::-1] - y)).solve()
    design = tw.Problem(loss(2 * np.vander(t[::-1], 3, increasing=True) @ b - y)).solve()
    assert (spelled.status, spelled.method) == ("optimal", design.method)
    assert spelled.objective == pytest.approx(design.objective, 1e-6)
