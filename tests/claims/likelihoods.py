"""Likelihoods of data in any units, checked against scipy.stats, with their standard errors."""

import numpy as np
from scipy import stats

import talweg as tw

from .neighbourhood import Twin, faults, quietly
from .nonconvex import units
from .terrains import pick
from .verdict import Verdict


def _mixed(y, p):
    return np.log(p[0] * stats.norm.pdf(y, p[1], p[3]) + (1 - p[0]) * stats.norm.pdf(y, p[2], p[3]))


#: Our distribution, SciPy's log-density, a start, and which parameters have the data's unit.
MODELS = {
    "normal": (
        lambda p: tw.stats.normal(*p),
        lambda y, p: stats.norm.logpdf(y, *p),
        [1, 1],
        [1, 1],
    ),
    "Student": (
        lambda p: tw.stats.student_t(4.0, *p),
        lambda y, p: stats.t.logpdf(y, 4, *p),
        [1, 1],
        [1, 1],
    ),
    "gamma": (
        lambda p: tw.stats.gamma(*p),
        lambda y, p: stats.gamma.logpdf(y, p[0], scale=p[1]),
        [2, 1],
        [0, 1],
    ),
    "Weibull": (
        lambda p: tw.stats.weibull(*p),
        lambda y, p: stats.weibull_min.logpdf(y, p[0], scale=p[1]),
        [1, 2],
        [0, 1],
    ),
    "mixture": (
        lambda p: tw.stats.mixture([tw.stats.normal(mean, p[3]) for mean in p[1:3]], [p[0]]),
        _mixed,
        [0.5, 2, 2, 1],
        [0, 1, 1, 1],
    ),
}


def _errors(objective, z):
    """From second differences; None where those are not to be trusted."""
    steps = np.diag(1e-4 * abs(z))

    def across(first, second):
        return objective(z + first + second) - objective(z + first - second)

    hessian = np.array([[across(a, b) - across(-a, b) for a in steps] for b in steps]) / 4
    if not (np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 1e-9):
        return None
    return np.linalg.inv(hessian).diagonal() ** 0.5 * steps.diagonal()


def likelihoods(rng):
    name, count = pick(rng, *MODELS), rng.integers(10, 60)
    ours, theirs, start, scaled = MODELS[name]
    kind = pick(rng, *["skewed", "two groups"] * 3, "rounded", "constant")
    y = rng.gamma(3, 0.5, count) + 3 * (rng.random(count) < 0.4) * (kind == "two groups")
    y = {"rounded": np.ceil(y), "constant": 0 * y + 2}.get(kind, y)
    height = units(rng, 1)[0]
    unit, start = (
        height ** np.array(scaled),
        start * pick(rng, 1, rng.uniform(0.5, 1.5, len(start))),
    )
    parameters = [tw.Variable(start=value) for value in start * unit]
    result = tw.Problem(maximize=tw.sum(ours(parameters).logpdf(height * y))).solve()
    twin = Twin(name, lambda z: -theirs(y, z).sum(), np.array(start, float), smooth=False)
    twin.has_minimum = twin.bounded = kind != "constant"
    twin.bounded &= name != "mixture"
    found = faults(twin, result.status, None, None)
    if result.status in ("local", "optimal"):
        z = result[tw.stack(parameters)] / unit
        found = faults(twin, result.status, z, -result.objective - count * np.log(height))
        with quietly():
            expected = _errors(twin.objective, z)
        if expected is not None and not found:
            errors = result.standard_error(tw.stack(parameters)) / unit
            if not np.allclose(errors, expected, 2e-3, 0):
                found.append(f"The standard errors are {expected}, not {errors}.")
    due = "" if twin.has_minimum else " (no answer is due)"
    note = f"{name}, {kind} data{due}, in units of {height:.3g}. {result.message}"
    yield Verdict(result.method, result.status, found, note)
