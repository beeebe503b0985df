"""Problems over functions of time, scored against their true solutions.

CasADi gets the same collocation on the same mesh, written with whole matrices, so both sides have
the same discretisation error. `solve_ivp` gets whichever tolerance first reaches the accuracy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.polynomial import legendre

from benchmarks.row import Answer, Peer, Row, Score, ladder

DEGREE = 4


class Collocation:
    """Radau's on [0, 1]. A state has a row for the first end, and one for each point."""

    def __init__(self, points: int) -> None:
        import casadi

        self.pieces = pieces = points // DEGREE
        local = np.r_[-1.0, 2 * np.array(casadi.collocation_points(DEGREE, "radau")) - 1]
        self.series = np.linalg.inv(legendre.legvander(local, DEGREE))
        self.times = np.r_[0, np.add.outer(np.arange(pieces), (local[1:] + 1) / 2).ravel() / pieces]
        weights = np.linalg.inv(legendre.legvander(local[1:], DEGREE - 1))[0]
        self.weights = casadi.DM(np.tile(weights, pieces) / pieces).T
        slopes = legendre.legvander(local[1:], DEGREE - 1) @ legendre.legder(self.series)
        owners = np.arange(pieces).repeat(DEGREE)
        self.slopes = self._rows(owners, np.tile(2 * pieces * slopes, (pieces, 1)))

    def at(self, shares: np.ndarray) -> Any:
        owners = np.minimum((shares * self.pieces).astype(int), self.pieces - 1)
        local = 2 * (shares * self.pieces - owners) - 1
        return self._rows(owners, legendre.legvander(local, DEGREE) @ self.series)

    def _rows(self, owners: np.ndarray, factors: np.ndarray) -> Any:
        import casadi

        columns = np.add.outer(DEGREE * owners, np.arange(DEGREE + 1)).ravel()
        parts = factors.ravel(), columns, np.arange(len(owners) + 1) * (DEGREE + 1)
        return casadi.DM(sp.csr_matrix(parts, shape=(len(owners), len(self.times))).tocsc())


def ipopt(unknowns: list[Any], cost: Any, rows: list[Any], tol: float, how: Any) -> list[Any]:
    """Each unknown is a symbol with its start and bounds. All the rows are equalities."""
    import casadi

    expand, barrier = how
    symbols = [each[0] for each in unknowns]
    start, lower, upper = (
        np.concatenate([np.broadcast_to(each[i], each[0].shape).T for each in unknowns], axis=None)
        for i in (1, 2, 3)
    )
    settings = {"print_level": 0, "sb": "yes", "tol": tol, "mu_strategy": barrier}
    options = {"expand": expand, "print_time": False, "calc_lam_p": False, "ipopt": settings}
    problem = {"x": casadi.veccat(*symbols), "f": cost, "g": casadi.veccat(*rows)}
    solver = casadi.nlpsol("solver", "ipopt", problem, options)
    found = solver(x0=start, lbx=lower, ubx=upper, lbg=0, ubg=0)
    values = np.split(found["x"].full().ravel(), np.cumsum([s.numel() for s in symbols])[:-1])
    return [float(found["f"]), *values]


def casadi_peers(fit: Callable[..., Answer], note: str = "") -> list[Peer]:
    return [
        Peer(
            "casadi",
            f"IPOPT, {'SX' if expand else 'MX'}, {barrier} barrier{note}",
            partial(fit, how=(expand, barrier)),
            tolerances=ladder(-3, -12),
        )
        for expand in (False, True)
        for barrier in ("adaptive", "monotone")
    ]


def our_catenary(points: int) -> Answer:
    import talweg as tw

    u = tw.Function(tw.Interval(0, 1, points))
    arc = tw.sqrt(1 + tw.derivative(u) ** 2)
    conditions = [u(0) == 1, u(1) == 3, tw.integral(arc) == 4]
    result = tw.Problem(tw.integral(u * arc), subject_to=conditions).solve()
    return {"objective": result.objective, "status": result.status}


def their_catenary(points: int, tol: float, how: Any, *, lifted: bool = False) -> Answer:
    """It starts from a sagging parabola, since IPOPT is slow or lost from a straight line.

    On fine meshes it converges only if the slope is `lifted` to a variable of its own.
    """
    import casadi

    mesh = Collocation(points)
    u, t = casadi.MX.sym("u", len(mesh.times)), mesh.times[:, None]
    slope = casadi.MX.sym("slope", points) if lifted else mesh.slopes @ u
    arc = casadi.sqrt(1 + slope**2)
    rows = [u[0] - 1, u[-1] - 3, mesh.weights @ arc - 4]
    unknowns = [(u, 8 * t * (t / 2 - 0.25) + 1, -np.inf, np.inf)]
    if lifted:
        rows.append(mesh.slopes @ u - slope)
        unknowns.append((slope, 8 * (t[1:] - 0.25), -np.inf, np.inf))
    return {"objective": ipopt(unknowns, mesh.weights @ (u[1:] * arc), rows, tol, how)[0]}


def catenary_energy() -> float:
    from scipy.optimize import brentq

    a = brentq(lambda a: 2 * a * np.sinh(0.5 / a) - 12**0.5, 0.05, 5, xtol=1e-15)
    ends = (np.array([0, 1]) - 0.5) / a + np.arctanh(0.5)
    return float(
        4 * (1 - a * np.cosh(ends[0])) + a * a * np.diff(ends / 2 + np.sinh(2 * ends) / 4)[0]
    )


def steered(x: Any, force: Any) -> list[Any]:
    return [(1 - x[1] ** 2) * x[0] - x[1] + force, x[0]]


def our_oscillator(points: int) -> Answer:
    """Van der Pol's, with bounds on the force and on the speed."""
    import talweg as tw

    t = tw.Interval(0, 10, points)
    x, force = tw.Function(t, 2, lower=[-0.25, -np.inf]), tw.Function(t, lower=-1, upper=1)
    laws = [tw.derivative(x) == tw.stack(steered(x, force)), x(0) == [0, 1]]
    result = tw.Problem(tw.integral(tw.sum_squares(x) + force**2), subject_to=laws).solve()
    return {"objective": result.objective, "status": result.status}


def their_oscillator(points: int, tol: float, how: Any) -> Answer:
    import casadi

    mesh = Collocation(points)
    x, force = casadi.MX.sym("x", points + 1, 2), casadi.MX.sym("force", points)
    inner = x[1:, 0], x[1:, 1]
    rows = [mesh.slopes @ x - 10 * casadi.horzcat(*steered(inner, force)), x[0, 0], x[0, 1] - 1]
    cost = 10 * mesh.weights @ (inner[0] ** 2 + inner[1] ** 2 + force**2)
    unknowns = [(x, [0, 1], [-0.25, -np.inf], np.inf), (force, 0, -1, 1)]
    return {"objective": ipopt(unknowns, cost, rows, tol, how)[0]}


def our_dash(points: int) -> Answer:
    """The least time in which to move a unit distance, from rest to rest."""
    import talweg as tw

    time = tw.Variable(lower=0.1, start=3)
    t = tw.Interval(0, time, points)
    x, push = tw.Function(t, 2), tw.Function(t, lower=-1, upper=1.7)
    laws = [tw.derivative(x) == tw.stack([x[1], push]), x(0) == 0, x(time) == [1, 0]]
    result = tw.Problem(time, subject_to=laws).solve()
    return {"objective": result.objective, "status": result.status}


def their_dash(points: int, tol: float, how: Any) -> Answer:
    import casadi

    mesh, time = Collocation(points), casadi.MX.sym("time")
    x, push = casadi.MX.sym("x", points + 1, 2), casadi.MX.sym("push", points)
    rows = [
        mesh.slopes @ x - time * casadi.horzcat(x[1:, 1], push),
        x[0, :],
        x[-1, 0] - 1,
        x[-1, 1],
    ]
    line = np.outer(mesh.times, [1, 0])
    unknowns = [(time, 3, 0.1, np.inf), (x, line, -np.inf, np.inf), (push, 0, -1, 1.7)]
    return {"objective": ipopt(unknowns, time, rows, tol, how)[0]}


def off_by(truth: Callable[[], float], points: int, answer: Answer) -> Score:
    return Score(error=abs(float(answer["objective"]) / truth() - 1))


class Kinetics(NamedTuple):
    law: Callable[[Any, Any], list[Any]]
    initial: list[float]
    times: np.ndarray
    weights: Any
    start: np.ndarray
    points: int | None
    observed: Any = None
    #: The least sum of squares of the differential equation itself.
    least: float = 0.0


def pinene(y: Any, k: Any) -> list[Any]:
    exchange = k[3] * y[2] - k[4] * y[4]
    third = k[1] * y[0] - k[2] * y[2] - exchange
    return [-(k[0] + k[1]) * y[0], k[0] * y[0], third, k[2] * y[2], exchange]


def predation(y: Any, k: Any) -> list[Any]:
    return [k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]]


def robertson(y: Any, k: Any) -> list[Any]:
    back, onward = k[2] * y[1] * y[2] - k[0] * y[0], k[1] * y[1] ** 2
    return [back, -back - onward, onward]


def simulated(task: Kinetics, rates: np.ndarray, tol: float, method: str = "LSODA") -> np.ndarray:
    from scipy.integrate import solve_ivp

    floor = 1e-2 * tol * max(task.initial) / np.asarray(task.weights)
    span, times = (0, task.times[-1]), task.times
    found = solve_ivp(
        lambda _, y: task.law(y, rates), span, task.initial, method, times, rtol=tol, atol=floor
    )
    return found.y.T if found.success else np.full((len(times), len(task.initial)), np.inf)


def misfit(task: Kinetics, rates: np.ndarray, tol: float, method: str = "LSODA") -> np.ndarray:
    return ((simulated(task, rates, tol, method) - task.observed) * task.weights).ravel()


def observed(task: Kinetics, rates: Any, noise: float) -> Kinetics:
    from scipy.optimize import least_squares

    clean, rates = simulated(task, np.array(rates), 1e-12), np.array(rates)
    errors = noise * np.random.default_rng(0).standard_normal(clean.shape) / task.weights
    task = task._replace(observed=clean + errors)
    best = least_squares(
        lambda shares: misfit(task, shares * rates, 1e-12), rates**0, "3-point", diff_step=1e-4
    )
    return task._replace(least=2 * best.cost)


def our_fit(task: Kinetics) -> Answer:
    import talweg as tw

    y = tw.Function(tw.Interval(0, task.times[-1], task.points), len(task.initial))
    k = tw.Variable(len(task.start), lower=0, start=task.start)
    laws = [tw.derivative(y) == tw.stack(task.law(y, k)), y(0) == task.initial]
    cost = tw.sum_squares((y(task.times) - task.observed) * task.weights)
    result = tw.Problem(cost, subject_to=laws).solve()
    return {"rates": result[k], "status": result.status}


def their_fit(task: Kinetics, tol: float, how: Any) -> Answer:
    """The states start at the observations, and time is scaled to a unit interval."""
    import casadi

    assert task.points is not None
    mesh, span, size = Collocation(task.points), task.times[-1], len(task.initial)
    y, k = casadi.MX.sym("y", task.points + 1, size), casadi.MX.sym("k", len(task.start))
    rates = casadi.horzcat(*task.law(casadi.horzsplit(y[1:, :]), k))
    rows = [mesh.slopes @ y - rates, y[0, :] - casadi.DM(task.initial).T]
    cost = casadi.sumsqr(task.weights * (mesh.at(task.times / span) @ y - task.observed))
    known = np.vstack([task.initial, task.observed]).T
    guess = np.array([np.interp(mesh.times * span, np.r_[0, task.times], row) for row in known]).T
    unknowns = [(k, span * task.start[:, None], 0, np.inf), (y, guess, -np.inf, np.inf)]
    return {"rates": ipopt(unknowns, cost, rows, tol, how)[1] / span}


def shooting(task: Kinetics, tol: float, method: str) -> Answer:
    """The rates are scaled, and the differences are long enough to clear the integrator's error."""
    from scipy.optimize import least_squares

    units = np.where(task.start > 0, task.start, 1 / task.times[-1])
    found = least_squares(
        lambda shifted: misfit(task, (shifted - 1) * units, tol, method),
        1 + task.start / units,
        method="lm" if task.start.all() else "dogbox",
        bounds=(-np.inf if task.start.all() else 1, np.inf),
        diff_step=0.1 * tol**0.5,
        ftol=tol,
    )
    return {"rates": (found.x - 1) * units}


def excess(task: Kinetics, answer: Answer) -> Score:
    return Score(
        error=float(np.square(misfit(task, answer["rates"], 1e-12)).sum() / task.least - 1)
    )


def shooters(*methods: str) -> list[Peer]:
    return [
        Peer(
            "scipy",
            f"{m} in least_squares",
            partial(shooting, method=m),
            tolerances=ladder(-3, -11),
        )
        for m in methods
    ]


def isomers(points: int | None) -> Kinetics:
    """The scheme, times and rates of the alpha-pinene experiment, from zero rates."""
    times = np.array([1230, 3060, 4920, 7800, 10680, 15030, 22620, 36420.0])
    task = Kinetics(pinene, [100, 0, 0, 0, 0], times, 1.0, np.zeros(5), points)
    return observed(task, [5.93e-5, 2.96e-5, 2.05e-5, 2.745e-4, 4e-5], 0.7)


def populations(points: int | None) -> Kinetics:
    task = Kinetics(
        predation, [1, 1], np.linspace(0.25, 10, 40), 1.0, np.r_[1.3, 1, 1, 2.5], points
    )
    return observed(task, [1.5, 1, 1, 3], 0.1)


def stiff() -> Kinetics:
    times, weights = np.geomspace(1e-3, 40, 20), np.array([1, 1e4, 1])
    task = Kinetics(robertson, [1, 0, 0], times, weights, np.array([0.02, 1e7, 2e4]), None)
    return observed(task, [0.04, 3e7, 1e4], 2e-3)


#: talweg's side, the peers, the true optimum, and the error to reach with each number of points.
CONTROLS = {
    "catenary": (
        our_catenary,
        casadi_peers(partial(their_catenary, lifted=True), ", slope variables")
        + casadi_peers(their_catenary),
        catenary_energy,
        {200: 1e-8, 2000: 1e-8, 20000: 1e-8},
    ),
    "Van der Pol control": (
        our_oscillator,
        casadi_peers(their_oscillator),
        lambda: 3.61518137,
        {200: 1e-4, 2000: 1e-6, 20000: 1e-6},
    ),
    "bang-bang": (
        our_dash,
        casadi_peers(their_dash),
        lambda: (2 * 2.7 / 1.7) ** 0.5,
        {200: 1e-4, 2000: 1e-6},
    ),
}
ROWS = {
    f"{name}, {points:,} points": Row(
        partial(int, points), ours, theirs, partial(off_by, truth), accuracy, partial(int, 40)
    )
    for name, (ours, theirs, truth, accuracies) in CONTROLS.items()
    for points, accuracy in accuracies.items()
}
_COLLOCATING, _SHOOTING = casadi_peers(their_fit), shooters("LSODA", "RK45", "DOP853")
ROWS |= {
    name: Row(data, our_fit, peers, excess)
    for name, (data, peers) in {
        "alpha-pinene, 80 points": (partial(isomers, 80), _COLLOCATING + _SHOOTING),
        "alpha-pinene, 2,000 points": (partial(isomers, 2000), _COLLOCATING),
        "alpha-pinene, refined mesh": (partial(isomers, None), _SHOOTING),
        "Lotka-Volterra, 200 points": (partial(populations, 200), _COLLOCATING + _SHOOTING),
        "Lotka-Volterra, refined mesh": (partial(populations, None), _SHOOTING),
        "Robertson, refined mesh": (stiff, shooters("LSODA", "BDF")),
    }.items()
}
