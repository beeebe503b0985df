"""Global minima of quadratics on one frame, each with a lower bound."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.orthogonal import Frame, TraceTerm
from talweg.linear.pencils import Pencil, definite_solver
from talweg.linear.wide_gram import pencil_of
from talweg.results.certificate import ROUNDING

Expired = Callable[[], Any]

ON_SPHERE = "quadratic on a sphere"
#: A bound is proved this share of the objective below it, if rounding error allows.
_MARGIN = 1e-10
_MOST_STEPS = 50


class Solution(NamedTuple):
    columns: Array
    bound: float
    #: The rounding error in the bound's terms.
    rounding: float


class Quadratic(NamedTuple):
    """constant + sum(linear * Y) + trace, on a frame. A term that is absent is None."""

    frame: Frame
    constant: float
    linear: Array | None
    trace: TraceTerm | None
    #: The size of the terms that add up to `constant`.
    constant_terms: float

    @property
    def name(self) -> str:
        """That of its closed form; empty if it has none."""
        if self.trace is None:
            return "Procrustes problem"
        if not self.frame.is_orthogonal:
            return ""
        if self.linear is None:
            return "eigenvalue problem"
        return ON_SPHERE if self.frame.shape[1] == 1 and self.trace.pencil.can_factor else ""


def solve(problem: Quadratic, expired: Expired) -> Solution | None:
    if problem.trace is None:
        found: Solution | None = _polar(problem)
    else:
        found = (_eigenvectors if problem.linear is None else _on_sphere)(problem, expired)
    if found is None:
        return None
    rounding = found.rounding + ROUNDING * problem.constant_terms
    return Solution(found.columns, found.bound + problem.constant, rounding)


def _polar(problem: Quadratic) -> Solution:
    """The least of sum(C * Y) is minus the sum of the singular values of C."""
    frame, metric = problem.frame, problem.frame.metric
    linear = np.zeros(frame.shape) if problem.linear is None else problem.linear
    toward = metric.solve(linear)
    if frame.is_orthogonal:
        basis = metric.basis(toward)
        left, values, right = np.linalg.svd(basis.T @ linear)
        columns = frame.restored(-basis @ (left @ right))
    else:
        values = np.sqrt(frame.paired(linear, toward))
        columns = frame.nearest(-toward, np.random.default_rng(0))
    return Solution(columns, -values.sum(), ROUNDING * values.sum())


def _eigenvectors(problem: Quadratic, expired: Expired) -> Solution | None:
    """The largest positive weight takes the lowest eigenvalue, and negative ones the highest."""
    trace, metric, count = problem.trace, problem.frame.metric, problem.frame.shape[1]
    assert trace is not None
    weights, turn = np.linalg.eigh(np.eye(count) if trace.weights is None else trace.weights)
    negatives = np.count_nonzero(weights < -ROUNDING * abs(weights).max())
    ends = [(trace.pencil, np.arange(negatives, count)[::-1])]
    if negatives:
        ends.append((pencil_of(trace.matrix * -1.0, metric), np.arange(negatives)))
    columns, found = np.empty(problem.frame.shape), []
    for pencil, chosen in ends:
        if len(chosen):
            if (pairs := pencil.lowest(len(chosen), expired)) is None:
                return None
            columns[:, chosen] = pairs[1]
            found.append((pencil, abs(weights[chosen]), *pairs))
    bound = sum(float(shares @ values) for _, shares, values, _ in found)
    wanted = _MARGIN * abs(bound + problem.constant) / abs(weights).sum()
    rounding = 0.0
    for pencil, shares, values, vectors in found:
        margin, error = _proved_margin(pencil, values, vectors, wanted, expired)
        bound, rounding = bound - margin * shares.sum(), rounding + error * shares.sum()
    columns = columns[:, ::-1] if trace.weights is None else columns @ turn.T
    if len(found) > 1:  # The two ends may have met in one eigenspace.
        columns = problem.frame.nearest(columns, np.random.default_rng(0))
    return Solution(columns, bound, rounding)


def _proved_margin(
    pencil: Pencil, values: Array, vectors: Array, wanted: float, expired: Expired
) -> tuple[float, float]:
    """How far below `values` the true eigenvalues may lie, and how much of that is rounding."""
    error = 4 * ROUNDING * float(pencil.term_sizes(vectors).max())
    error = error if error + wanted else EPSILON**2 * pencil.size
    for factor in 1.0, 30.0, 1000.0:
        margin = factor * (wanted + error / 2)
        if not expired() and pencil.is_above(values, vectors, margin, expired):
            return margin, error
    return np.inf, error


def _on_sphere(problem: Quadratic, expired: Expired) -> Solution | None:
    """Newton's method on the secular equation, for a multiplier below the lowest eigenvalue.

    Any such multiplier makes the Lagrangian convex, and its minimum is a bound.
    """
    assert problem.trace is not None
    assert problem.linear is not None
    weight = 1.0 if problem.trace.weights is None else float(problem.trace.weights[0, 0])
    metric, half = problem.frame.metric, problem.linear / 2
    pencil = Pencil(weight * problem.trace.matrix, metric)
    if (pairs := pencil.lowest(1, expired)) is None:
        return None
    lowest, vector = float(pairs[0][0]), pairs[1]
    reach = float(np.vdot(half, metric.solve(half))) ** 0.5
    error = ROUNDING * (float(pencil.term_sizes(vector)[0]) + reach)
    distance, best = max(abs(float(np.vdot(half, vector))), error), None
    for _ in range(_MOST_STEPS):
        if expired():
            break
        if (divide := definite_solver(pencil.shifted(lowest - distance))) is None:
            distance *= 4
            continue
        y = -divide(half)
        bound = lowest - distance + float(np.vdot(half, y))
        image = metric.times(y)
        square = float(np.vdot(y, image))
        if square < 1:  # The hard case: the lowest eigenvector makes up the length.
            along = float(np.vdot(vector, image))
            extra = np.copysign((along**2 + 1 - square) ** 0.5, along) - along
            y = y + extra * vector if square < 1 - 1e-12 else y
        y = metric.orthonormal(y)
        best = Solution(y, bound, error + ROUNDING * float(pencil.term_sizes(y)[0]))
        step = (square**0.5 - 1) * square / float(np.vdot(image, divide(image)))
        if square < 1 + 1e-13 or not step > EPSILON * (distance + abs(lowest)):
            break
        distance += step
    return best
