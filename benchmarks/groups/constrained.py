"""Nonlinear programs, mostly sparse. Each model is written once, for talweg, CasADi and NumPy."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.row import Answer, Peer, Row, Score, ladder


class Program(NamedTuple):
    #: Given a library's functions and x: the objective, and rows that are == 0 and <= 0.
    model: Callable[[Any, Any], tuple[Any, list[Any], list[Any]]]
    start: np.ndarray
    lower: Any = -np.inf
    upper: Any = np.inf


def rosenbrock_chain(size: int) -> Program:
    """Luksan and Vlcek's chained Rosenbrock function with trigonometric-exponential equalities."""

    def model(lib: Any, x: Any) -> Any:
        a, b, c = x[:-2], x[1:-1], x[2:]
        rows = 3 * b**3 + 2 * c - 5 + lib.sin(b - c) * lib.sin(b + c) + 4 * b - a * lib.exp(a - b)
        return lib.sum(100 * (x[:-1] ** 2 - x[1:]) ** 2 + (x[:-1] - 1) ** 2), [rows - 3], []

    return Program(model, np.resize([-1.2, 1.0], size))


def obstacle_chain(size: int) -> Program:
    """A quartic fit to a wave, with each pair of neighbours kept within a disc."""
    wave = 1.2 * np.sin(0.05 * np.arange(size))

    def model(lib: Any, x: Any) -> Any:
        cost = lib.sum((x - wave) ** 2) + lib.sum((x[1:] - x[:-1] ** 3) ** 2) / 10
        return cost, [], [x[1:] ** 2 + x[:-1] ** 2 - 1.5]

    return Program(model, np.full(size, 0.5))


def oscillator(size: int) -> Program:
    """Steer Van der Pol's oscillator to rest with a bounded force, by the trapezoidal rule."""
    count = size // 3
    step = 10 / (count - 1)

    def model(lib: Any, x: Any) -> Any:
        position, speed, force = x[:count], x[count : 2 * count], x[2 * count :]
        rates = (position, speed), (speed, (1 - position**2) * speed - position + force)
        rows = [s[1:] - s[:-1] - step / 2 * (rate[1:] + rate[:-1]) for s, rate in rates]
        return step * lib.sum(x**2), [*rows, position[0] - 1, speed[0]], []

    lower, upper = np.repeat([[-np.inf, -0.4, -0.75], [np.inf, np.inf, 1.0]], count, axis=1)
    return Program(model, np.zeros(3 * count), lower, upper)


def hanging_chain(size: int) -> Program:
    """The COPS chain: length 4, between heights 1 and 3, from that collection's start."""
    count = size // 2
    step, t = 1 / (count - 1), np.linspace(0, 1, count)

    def model(lib: Any, x: Any) -> Any:
        height, slope = x[:count], x[count:]
        arc = lib.sqrt(1 + slope**2)
        energy, length = (step / 2 * lib.sum(f[1:] + f[:-1]) for f in (height * arc, arc))
        rises = height[1:] - height[:-1] - step / 2 * (slope[1:] + slope[:-1])
        return energy, [rises, length - 4, height[0] - 1, height[count - 1] - 3], []

    return Program(model, np.r_[8 * t * (t / 2 - 0.25) + 1, 8 * (t - 0.25)])


def heated_plate(size: int) -> Program:
    """Track a temperature under a semilinear elliptic equation, with bounds on state and source."""
    side = round((size / 2) ** 0.5)
    count, area = side**2, 1 / (side + 1) ** 2
    line = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(side, side))
    laplacian = sp.csc_matrix(sp.kronsum(line, line))
    t = np.arange(1, side + 1) / (side + 1)
    wanted = 1 + 2 * np.add.outer(t * (t - 1), t * (t - 1)).ravel()

    def model(lib: Any, x: Any) -> Any:
        state, source = x[:count], x[count:]
        cost = area / 2 * (lib.sum((state - wanted) ** 2) + 1e-3 * lib.sum(source**2))
        return cost, [lib.matrix(laplacian) @ state + area * (state**3 - state - source)], []

    lower, upper = np.repeat([[-np.inf, 1.5], [0.185, 4.5]], count, axis=1)
    return Program(model, np.repeat([0.0, 3.0], count), lower, upper)


def four_variables() -> Program:
    """Hock and Schittkowski's problem 71."""

    def model(lib: Any, x: Any) -> Any:
        cost = x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]
        return cost, [lib.sum(x**2) - 40], [25 - x[0] * x[1] * x[2] * x[3]]

    return Program(model, np.array([1.0, 5, 5, 1]), 1.0, 5.0)


def as_for_scipy(task: Program) -> dict[str, Any]:
    """The arguments of `minimize` for `four_variables`: plain functions, with no derivatives."""
    return {
        "fun": lambda x: x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2],
        "x0": task.start,
        "bounds": [(task.lower, task.upper)] * 4,
        "constraints": [
            {"type": "eq", "fun": lambda x: np.sum(x**2) - 40},
            {"type": "ineq", "fun": lambda x: x[0] * x[1] * x[2] * x[3] - 25},
        ],
    }


def our_minimize(task: Program) -> Answer:
    import talweg as tw

    result = tw.minimize(**as_for_scipy(task))
    return {"x": result.x, "status": result.talweg_status}


def slsqp(task: Program, tol: float) -> Answer:
    from scipy.optimize import minimize

    return {"x": minimize(**as_for_scipy(task), method="SLSQP", tol=tol).x}


#: NumPy's functions also build talweg's expressions.
NUMPY = SimpleNamespace(sin=np.sin, exp=np.exp, sqrt=np.sqrt, sum=np.sum, matrix=lambda m: m)


def ours(task: Program) -> Answer:
    import talweg as tw

    x = tw.Variable(len(task.start), lower=task.lower, upper=task.upper, start=task.start)
    cost, equal, below = task.model(NUMPY, x)
    result = tw.Problem(
        cost, subject_to=[row == 0 for row in equal] + [row <= 0 for row in below]
    ).solve()
    return {"x": result[x], "status": result.status}


def ipopt(task: Program, tol: float, *, expand: bool, barrier: str) -> Answer:
    import casadi

    lib = SimpleNamespace(
        sin=casadi.sin, exp=casadi.exp, sqrt=casadi.sqrt, sum=casadi.sum1, matrix=casadi.DM
    )
    x = casadi.MX.sym("x", len(task.start))
    cost, equal, below = task.model(lib, x)
    settings = {"print_level": 0, "sb": "yes", "tol": tol, "mu_strategy": barrier}
    options = {"expand": expand, "print_time": False, "ipopt": settings}
    problem = {"x": x, "f": cost, "g": casadi.vertcat(*equal, *below)}
    counts = [sum(row.numel() for row in rows) for rows in (equal, below)]
    found = casadi.nlpsol("solver", "ipopt", problem, options)(
        x0=task.start, lbx=task.lower, ubx=task.upper, lbg=np.repeat([0, -np.inf], counts), ubg=0
    )
    return {"x": np.clip(found["x"].full().ravel(), task.lower, task.upper)}


def score(task: Program, answer: Answer) -> Score:
    """Every row's terms are of size 1 or more, so its violation is taken as it stands."""
    x = answer["x"]
    cost, equal, below = task.model(NUMPY, x)
    excesses = [*map(abs, equal), *below, task.lower - x, x - task.upper]
    return Score(objectives=cost, violation=max(0.0, *map(np.max, excesses)))


PEERS = [
    Peer(
        "casadi",
        f"IPOPT, {'SX' if expand else 'MX'}, {barrier} barrier",
        partial(ipopt, expand=expand, barrier=barrier),
        tolerances=ladder(-3, -12),
    )
    for expand in (False, True)
    for barrier in ("adaptive", "monotone")
]
KINDS = {
    "Luksan-Vlcek chain": (rosenbrock_chain, (1_000, 100_000)),
    "chain of inequalities": (obstacle_chain, (10_000,)),
    "optimal control": (oscillator, (3_000, 30_000)),
    "hanging chain": (hanging_chain, (1_000, 10_000)),
    "elliptic control": (heated_plate, (1_800, 20_000)),
}
ROWS = {
    f"{name}, {size:,} variables": Row(
        partial(build, size), ours, PEERS, score, miniature=partial(build, 200)
    )
    for name, (build, sizes) in KINDS.items()
    for size in sizes
}
ROWS["Hock-Schittkowski 71, tw.minimize"] = Row(
    four_variables, our_minimize, [Peer("scipy", "SLSQP", slsqp, tolerances=ladder(-3, -12))], score
)
