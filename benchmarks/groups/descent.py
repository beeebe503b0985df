"""Smooth minimisation with no constraints: Rosenbrock's chained function, against SciPy."""

from functools import partial

import numpy as np

from benchmarks.row import UNLIMITED, Peer, Row, Score, ladder


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def with_gradient(x):
    """Written by hand to share work, which makes it quicker than SciPy's own pair of functions."""
    head = x[:-1]
    bend, miss = x[1:] - head * head, 1 - head
    gradient = np.zeros(len(x))
    gradient[:-1] = -400 * head * bend - 2 * miss
    gradient[1:] += 200 * bend
    return 100 * (bend @ bend) + miss @ miss, gradient


def classic_start(size):
    return np.tile([-1.2, 1.0], size // 2)


def modelled(start, method=None):
    import talweg as tw

    x = tw.Variable(len(start), start=start)
    result = tw.Problem(minimize=rosenbrock(x)).solve(method=method)
    return {"x": result[x], "status": result.status}


def traced(start):
    import talweg as tw

    return {"x": tw.minimize(rosenbrock, start).x}


def scipy_lbfgsb(start, tol, memory):
    from scipy.optimize import minimize

    limits = {"maxiter": 10 * UNLIMITED, "maxfun": 10 * UNLIMITED}
    options = {"ftol": 0.0, "gtol": tol, "maxcor": memory, **limits}
    return {"x": minimize(with_gradient, start, jac=True, method="L-BFGS-B", options=options).x}


def scipy_plain(start, tol, method):
    """With no gradient, as talweg gets none: that costs little on a few variables."""
    from scipy.optimize import minimize

    return {"x": minimize(rosenbrock, start, method=method, tol=tol).x}


def score(start, answer):
    """The minimum is zero."""
    return Score(error=float(rosenbrock(np.asarray(answer["x"]))))


def row(size, ours):
    peers = [
        Peer(
            "scipy",
            f"L-BFGS-B, {memory} pairs",
            partial(scipy_lbfgsb, memory=memory),
            tolerances=ladder(-3, -8),
        )
        for memory in (5, 10)
    ]
    return Row(
        partial(classic_start, size), ours, peers, score, miniature=partial(classic_start, 10)
    )


_PLAIN = [
    Peer("scipy", method, partial(scipy_plain, method=method), tolerances=ladder(-3, -12))
    for method in ("SLSQP", "L-BFGS-B", "BFGS", "Nelder-Mead")
]
ROWS = {
    "Rosenbrock, 2 variables, tw.minimize": Row(partial(classic_start, 2), traced, _PLAIN, score),
    "Rosenbrock, 100 variables": row(100, modelled),
    "Rosenbrock, 100 variables, tw.minimize": row(100, traced),
    "Rosenbrock, 100 variables, L-BFGS": row(100, partial(modelled, method="lbfgs")),
    "Rosenbrock, 10,000 variables": row(10_000, modelled),
}
