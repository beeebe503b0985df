"""Families that solve a nonconvex model in disguise: in other units, spellings and interfaces."""

import numpy as np

import talweg as tw

from . import terrains
from .neighbourhood import faults, quietly
from .terrains import pick
from .verdict import Verdict


def units(rng, count):
    """Ones, one unit for all, or a unit for each, from 1e-12 to 1e12."""
    powers = rng.uniform(-12, 12, count)
    return 10 ** pick(rng, 0 * powers, powers[:1].repeat(count), powers, powers)


class Disguised:
    """The twin as a `Problem`, whose variable is `unit` times the twin's."""

    def __init__(self, twin, rng):
        self.twin, size = twin, len(twin.start)
        rows = [*twin.inequalities, *twin.equalities]
        self.unit, self.factors = units(rng, size), units(rng, 1 + len(rows))
        self.sense, style = pick(rng, 1, 1, -1), rng.integers(3)
        lower, upper = twin.limits * self.unit
        start, bounds = twin.start * self.unit, []
        if style == 0:
            self.x = tw.Variable(size, lower=lower, upper=upper, start=start)
        elif style == 1:
            entries = zip(lower, upper, start, strict=True)
            self.x = tw.stack([tw.Variable(lower=a, upper=b, start=c) for a, b, c in entries])
        else:
            self.x = tw.Variable(size, start=start)
            bounds = [self.x[k] >= lower[k] for k in np.flatnonzero(lower > -np.inf)]
            bounds += [upper[k] >= self.x[k] for k in np.flatnonzero(upper < np.inf)]
        z = self.x / self.unit
        sides = [factor * row(z) for factor, row in zip(self.factors[1:], rows, strict=True)]
        count = len(twin.inequalities)
        self.rows = [pick(rng, side <= 0, -side >= 0) for side in sides[:count]]
        self.rows += [side == 0 for side in sides[count:]]
        goal = {"minimize" if self.sense > 0 else "maximize": self.scale * twin.objective(z)}
        self.problem = tw.Problem(**goal, subject_to=[*self.rows, *bounds])

    @property
    def scale(self):
        return self.sense * self.factors[0]

    def verdict(self, result, asked=None):
        z = objective = multipliers = None
        try:
            z, objective = result[self.x] / self.unit, result.objective / self.scale
            multipliers = np.array([result.multiplier(row) for row in self.rows])
            multipliers = multipliers * self.factors[1:] / self.factors[0]
        except tw.NoValueError:
            pass
        found = faults(self.twin, result.status, z, objective, multipliers)
        if z is not None:
            found += self.below(result.certificate.bound / self.scale)
        note = _note(self.twin, asked, self.unit, self.factors, result.message)
        return Verdict(result.method, result.status, found, note)

    def below(self, bound):
        """A fault if some sampled point is under a claimed global bound."""
        twin = self.twin
        if not bound > -np.inf:
            return []
        points = np.random.default_rng(0).standard_normal((200, len(twin.start))) * 1.5
        if twin.name == "sphere":
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        with quietly():
            points = [z for z in np.clip(points, *twin.limits) if twin.violation(z) <= 1e-14]
            least = np.nanmin([np.inf, *map(twin.objective, points)])
        wrong = least < bound - 1e-6 * (1 + abs(bound))
        return [f"A point has the value {least:.9g}, under the bound {bound:.9g}."] if wrong else []


def _note(twin, method, unit, factors, message):
    expected = "" if twin.has_minimum and twin.feasible and twin.bounded else " (no answer is due)"
    with np.printoptions(precision=2):
        model = f"{twin.name}{expected}, by {method}, from {twin.start}"
        return f"{model}, in units {unit} and {factors}. {message}"


def _drawn(rng, kinds):
    return pick(rng, *kinds)(rng, int(rng.integers(1, 5)))


def smooth(rng):
    """With bounds at most, by each descent method and by the searches that end with one."""
    model = Disguised(twin := _drawn(rng, terrains.SMOOTH), rng)
    method = pick(rng, *[None] * 8, "newton", "bfgs", "lbfgs", "primal-dual", "primal-dual")
    if twin.name in ("box", "wells", "waves") and rng.random() < 0.25:
        method = pick(rng, "annealing", tw.methods.Multistart(starts=3), "stationary", "stationary")
    yield model.verdict(model.problem.solve(method=method, seed=0), method)


def constrained(rng):
    """With kinks, nonlinear constraints or a sphere."""
    model = Disguised(_drawn(rng, terrains.ROUGH), rng)
    yield model.verdict(model.problem.solve(seed=0))


def relaxed(rng):
    """The bound of a relaxation, and the point that is refitted from it."""
    twin = _drawn(rng, [terrains.wells, terrains.waves, terrains.degenerate, terrains.kinked])
    twin.lower = rng.uniform(-2, 1, len(twin.start))
    twin.upper = twin.lower + 10 ** rng.uniform(-2, 0.5, len(twin.start))
    model = Disguised(twin, rng)
    relaxation = model.problem.relax()
    result = relaxation.solve()
    found = model.below(result.original_bound / model.scale)
    if result.status in ("infeasible", "unbounded"):
        found.append("The box holds points, and every function is bounded on it.")
    note = _note(twin, "relax", model.unit, model.factors, result.message)
    yield Verdict("relax", result.status, found, note)
    if result.status == "optimal":
        yield model.verdict(relaxation.refit(result), "refit")


def minimize(rng):
    """SciPy's interface, on a function that can be traced or on one that can only be called."""
    twin = _drawn(rng, terrains.SMOOTH + terrains.ROUGH)
    rows = [("ineq", row) for row in twin.inequalities] + [("eq", row) for row in twin.equalities]
    unit, factors = units(rng, len(twin.start)), units(rng, 1 + len(rows))
    traced = rng.random() < 0.3

    def disguised(function, factor):
        def called(x):
            with np.errstate(all="ignore"):
                return factor * function((x if traced else np.array(x, float)) / unit)

        return called

    result = tw.minimize(
        disguised(twin.objective, factors[0]),
        twin.start * unit,
        bounds=(twin.limits * unit).T,
        constraints=[
            {"type": kind, "fun": disguised(row, -factor)}
            for (kind, row), factor in zip(rows, factors[1:], strict=True)
        ],
    )
    status = result.talweg_status
    z = None if status in ("infeasible", "unbounded", "failed") else result.x / unit
    found = faults(twin, status, z, result.fun / factors[0])
    note = _note(twin, result.method, unit, factors, result.message)
    yield Verdict("minimize" if result.traced else "black box", status, found, note)
