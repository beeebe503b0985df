"""Nonconvex problems over functions, in any units, against their closed forms."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ellipe, ellipk

import talweg as tw

from .curves import wrong_errors
from .neighbourhood import Twin, faults
from .nonconvex import units
from .terrains import pick
from .verdict import Verdict


class Stage:
    """Writes a model on [0, 1] in other units of time, of each function and of the objective."""

    def __init__(self, rng):
        self.rng, (self.span, self.factor) = rng, units(rng, 2)
        self.t = tw.Interval(0, self.span, pick(rng, 80, 120))

    def function(self, start=None):
        """The function, its derivative and a way to sample it, all in natural units."""
        unit, span = units(self.rng, 1)[0], self.span
        u = tw.Function(self.t, start=start and (lambda t: unit * start(t / span)))
        return u / unit, tw.derivative(u) * (span / unit), lambda t: u(t * span) / unit

    def integral(self, integrand):
        return tw.integral(integrand) / self.span


def _catenary(stage):
    width = stage.rng.uniform(0.3, 1.8)
    u, slope, at = stage.function()
    area = stage.integral(u * np.sqrt(width**2 + slope**2))
    return area, [at(end) == np.cosh(width / 2) for end in (0, 1)], (width + np.sinh(width)) / 2


def _buckling(stage):
    """The straight rod is stationary, and beyond Euler's load it is a saddle."""
    load = np.pi**2 * pick(stage.rng, 0.5, 1.2, 2.0, 3.0)
    u, slope, at = stage.function()
    energy = load
    if load > np.pi**2:
        modulus = brentq(lambda m: 2 * ellipk(m) - load**0.5, 0, 1 - 1e-12, xtol=1e-15)
        energy = load * (4 * ellipe(modulus) / ellipk(modulus) + 2 * modulus - 3)
    return stage.integral(slope**2 / 2 + load * np.cos(u)), [at(0) == 0, at(1) == 0], energy


def _string(stage):
    """Every higher mode is a saddle."""
    mode = stage.rng.integers(4)
    u, slope, at = stage.function((lambda t: 2**0.5 * np.sin(mode * np.pi * t)) if mode else None)
    return stage.integral(slope**2), [at(0) == 0, at(1) == 0, stage.integral(u**2) == 1], np.pi**2


def _dido(stage):
    angle = stage.rng.uniform(0.3, 0.9)
    u, slope, at = stage.function()
    fence = stage.integral(np.sqrt(1 + slope**2)) == angle / np.sin(angle)
    area = (angle - np.sin(2 * angle) / 2) / (2 * np.sin(angle)) ** 2
    return -stage.integral(u), [at(0) == 0, at(1) == 0, fence], -area


def _growth(stage):
    rate = stage.rng.uniform(-2, 2)
    (x, slope, at), control = stage.function(), stage.function()[0]
    laws = [slope == control * x, at(0) == 1, at(1) == np.exp(rate)]
    return stage.integral(control**2), laws, rate**2


def _rate_fit(stage):
    """The parameters of a logistic law, from samples of its solution."""
    rng, times = stage.rng, np.linspace(0.1, 1, 10)

    def solution(z):
        return z[1] / (1 + (z[1] / 0.1 - 1) * np.exp(-z[0] * times))

    truth, unit = np.array([rng.uniform(4, 7), rng.uniform(1, 2)]), units(rng, 2)
    data = solution(truth) + 0.02 * rng.standard_normal(10)
    parameters = tw.Variable(2, start=unit * truth * rng.uniform(0.6, 1.5, 2))
    (u, slope, at), z = stage.function(), parameters / unit
    laws = [slope == z[0] * u * (1 - u / z[1]), at(0) == 0.1]
    result = tw.Problem(stage.factor * tw.sum_squares(at(times) - data), subject_to=laws).solve()
    found = []
    if result.status == "local":
        twin = Twin("rates", lambda z: np.sum((solution(z) - data) ** 2), truth)
        found = faults(twin, "local", result[z], twin.objective(result[z]))
        found += _differs(result.objective / stage.factor, twin.objective(result[z]))
        found += wrong_errors(
            lambda: result.standard_error(z), lambda z: solution(z) - data, result[z]
        )
    return result, found


def _differs(value, expected):
    close = abs(value - expected) <= 1e-4 * abs(expected)  # The mesh is coarse.
    return [] if close else [f"The objective is {expected:.9g}, not {value:.9g}."]


def functionals(rng):
    stage = Stage(rng)
    build = pick(rng, _catenary, _buckling, _string, _dido, _growth, _rate_fit)
    if build is _rate_fit:
        result, found = build(stage)
    else:
        objective, laws, least = build(stage)
        result, found = tw.Problem(stage.factor * objective, subject_to=laws).solve(), []
        if result.status in ("local", "optimal"):
            found = _differs(result.objective / stage.factor, least)
    if result.status in ("infeasible", "unbounded", "unattained"):
        found = ["There is a minimum."]
    note = f"{build.__name__[1:]}, on [0, {stage.span:.3g}]. {result.message}"
    yield Verdict(result.method, result.status, found, note)
