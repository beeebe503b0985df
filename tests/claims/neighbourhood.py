"""Checks a claim of a local minimum with NumPy and SciPy, on a model whose scales are near one."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

#: A lower point has to be found within each of these distances. Further off, it may be in
#: another valley.
RADII = 3e-2, 3e-3, 3e-4


@dataclass
class Twin:
    """A model in its natural units. Its functions take numbers or expressions."""

    name: str
    objective: Callable
    start: np.ndarray
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf
    #: Each returns one number, which is at most zero, or is zero.
    inequalities: Sequence[Callable] = ()
    equalities: Sequence[Callable] = ()
    smooth: bool = True
    #: Known by construction: whether there is a local minimum, a feasible point, a lower bound.
    has_minimum: bool = True
    feasible: bool = True
    bounded: bool = True
    #: The length of the largest features, if they do not grow with the distance from the origin.
    widest: float = np.inf

    @property
    def limits(self):
        return np.array(np.broadcast_arrays(self.lower, self.upper, self.start)[:2], float)

    def violation(self, z):
        rows = [*(row(z) for row in self.inequalities), *(abs(row(z)) for row in self.equalities)]
        return np.max([0.0, *rows])


@contextmanager
def quietly():
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def complex_step(function, z):
    """The gradient, or the transposed Jacobian, to rounding error."""
    return np.array([np.imag(function(z + 1e-40j * way)) * 1e40 for way in np.eye(len(z))])


def _lowest_within(twin, z, radius, below):
    """A feasible value under `below` if one is found: by sampling, then by SciPy from the best."""
    reach = radius * np.clip(abs(z), 0.3, twin.widest)
    lower, upper = np.clip([z - reach, z + reach], *twin.limits)
    rng = np.random.default_rng(0)
    steps = [*np.eye(len(z)), *-np.eye(len(z)), *rng.uniform(-1, 1, (16, len(z)))]
    samples = np.clip(z + reach * np.array(steps), lower, upper)
    # What is left of a violation must not pay for a descent.
    allowed = twin.violation(z) + 1e-13

    def height(point):
        value = twin.objective(point) + 1e3 * max(twin.violation(point) - allowed, 0.0)
        return value if np.isfinite(value) else np.inf

    heights = np.array([height(sample) for sample in samples])
    level = twin.objective(z)
    spread = np.median(np.nan_to_num(abs(heights - level), posinf=0.0)) or 1.0
    rows = [
        {"type": kind, "fun": lambda step, row=row: -row(z + reach * step) / radius}
        for kind, group in (("ineq", twin.inequalities), ("eq", twin.equalities))
        for row in group
    ]
    if rows:
        spread = max(abs(twin.objective(sample) - level) for sample in samples[-4:]) or 1.0
    best = heights.min()
    for sample in samples[np.argsort(heights)[:2]]:
        if best < below:
            break
        step = minimize(
            lambda step: (twin.objective(np.clip(z + reach * step, lower, upper)) - level) / spread,
            (sample - z) / reach,
            method="SLSQP",
            bounds=np.transpose([(lower - z) / reach, (upper - z) / reach]),
            constraints=rows,
            options={"ftol": 1e-12, "maxiter": 25},
        ).x
        best = min(best, height(np.clip(z + reach * step, lower, upper)))
    return best


def _descent(twin, z):
    """How much lower some point nearby is, if there are lower ones at every distance."""
    level, falls = twin.objective(z), []
    for radius in RADII:
        below = level - (1e-6 * radius + 1e-12) * abs(level) - 1e-8 * radius**2 - 1e-14
        if not (lowest := _lowest_within(twin, z, radius, below)) < below:
            break
        falls.append(level - lowest)
    # An inflection falls by too little to see at the shortest distance.
    if len(falls) >= 2 and falls[0] > 2 * falls[1]:
        return falls[0]
    # Where two rows only touch, a violation of 1e-13 buys its square root at every distance.
    least = 1e-5 if twin.inequalities or twin.equalities else 0.0
    return falls[0] if len(falls) == 3 and falls[0] > least else 0.0


def _imbalance(twin, z, multipliers):
    """What is wrong with the multipliers of the inequalities and then the equalities."""
    rows, count = [*twin.inequalities, *twin.equalities], len(twin.inequalities)
    terms = [complex_step(twin.objective, z)]
    terms += [price * complex_step(row, z) for price, row in zip(multipliers, rows, strict=True)]
    left, size = np.sum(terms, axis=0), 1 + abs(twin.objective(z)) + np.abs(terms).max()
    # A steep wall turns the point's last digits into a large gradient.
    moved = complex_step(twin.objective, z * (1 + 1e-9 * np.arange(1, len(z) + 1)))
    left[abs(left) <= abs(moved - terms[0])] = 0.0
    left[((z <= twin.limits[0] + 1e-9) & (left > 0))] = 0.0
    left[((z >= twin.limits[1] - 1e-9) & (left < 0))] = 0.0
    if abs(left).max() > 1e-4 * size:
        yield f"The Lagrangian's gradient is {left}."
    for price, row in zip(multipliers[:count], rows, strict=False):
        if price < -1e-9 * size or abs(price * row(z)) > 1e-5 * size:
            yield f"An inequality at {row(z):.3g} has the multiplier {price:.3g}."


def faults(twin, status, z, objective, multipliers=None):
    """Every false claim in an answer, given in the twin's units."""
    with quietly():
        return list(_faults(twin, status, z, objective, multipliers))


def _faults(twin, status, z, objective, multipliers):
    if status == "infeasible" and twin.feasible:
        yield "There is a feasible point."
    if status == "unbounded" and twin.bounded:
        yield "The objective is bounded below."
    if z is None:
        return
    value = twin.objective(z)
    # Far out, the twin's own terms cancel, and a second spelling shows by how much.
    blur = abs(twin.objective(z * (1 + 4e-16 * (-1) ** np.arange(len(z)))) - value)
    if abs(objective - value) > 1e-7 * abs(value) + 1e-11 + 1e-15 * abs(z).sum() + 100 * blur:
        yield f"The objective is {value!r}, not {objective!r}."
    if status not in ("optimal", "local", "stationary", "best_found"):
        return
    outside = abs(np.clip(z, *twin.limits) - z).max()
    if not max(twin.violation(z), outside) <= 1e-5 * (1 + z @ z) or not twin.feasible:
        yield f"A constraint is violated by {max(twin.violation(z), outside):.3g} at {z}."
    if status != "best_found" and twin.smooth and multipliers is not None:
        yield from _imbalance(twin, z, multipliers)
    if status in ("optimal", "local"):
        if not twin.has_minimum:
            yield f"There is no minimum, so {z} is not one."
        elif fall := _descent(twin, z):
            yield f"Points near {z} are lower than {value:.6g}, by up to {fall:.3g}."
