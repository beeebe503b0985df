"""The covariance of a fit, after checking everything that its validity rests on."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.errors import NoValueError
from talweg.expressions.data import dense
from talweg.forms.implicit import Linearisation, States
from talweg.forms.smooth import Expansion
from talweg.inference import covariance
from talweg.inference.covariance import Singular
from talweg.inference.reading import Likelihood, Reading, Sandwich, Squares, refuse_kinks
from talweg.inference.spelling import is_close
from talweg.reformulate.affine import Affine
from talweg.reformulate.model import Model
from talweg.reformulate.smooth.lowering import differentiable, lower

#: A limit nearer than this many standard errors is one that the solver has stopped at.
_TOUCHING = 1e-4
#: Variances inflated by more than this may rest on nothing but the error in the estimate.
_INFLATED = 1e4


class Estimate(NamedTuple):
    """What is known about a fit. In place of anything that is not, there is the reason."""

    #: The covariance of the flat coordinates is root @ root.T.
    root: Array | str
    log_likelihood: float | str
    #: The number of free coordinates, and of observations if the objective shows that.
    free: int
    observations: float | None
    #: Whether the residuals' variance was estimated as well, which calls for Student's t.
    studentised: bool = False


def of_residuals(
    jacobian: Any, residuals: Array, known_variance: bool = False, constraints: Any = None
) -> Estimate:
    """Least squares, from weighted residuals and their Jacobian."""
    count, squares = len(residuals), float(residuals @ residuals)
    needed = 0 if known_variance else 1
    if constraints is None:
        _require_observations(count, jacobian.shape[1] + needed)
    root = covariance.from_jacobian(jacobian, constraints)
    _require_observations(count, root.shape[1] + needed)
    return of_squares(root, count, squares, known_variance)


def of_squares(
    root: Array, count: float, squares: float, known_variance: bool, weight: float = 1.0
) -> Estimate:
    """`root` is for the Gram matrix. `weight` is the geometric mean of those in `squares`."""
    free = root.shape[1]
    if known_variance:
        return Estimate(root, -(squares + count * math.log(2 * math.pi)) / 2, free, count)
    logarithm = math.log(2 * math.pi * squares / weight / count) if squares else -math.inf
    root = root * math.sqrt(squares / (count - free))
    return Estimate(root, -count * (logarithm + 1) / 2, free, count, studentised=True)


def _require_observations(count: float, needed: int) -> None:
    if count < needed:
        raise NoValueError(
            f"there are no degrees of freedom: the fit needs at least {needed} observations, "
            f"and has {count:g}"
        )


def _inverted(
    gradient: Array,
    hessian: Any,
    multiplication: Callable[[], Callable[[Array], Array]],
    equalities: Array | None = None,
) -> tuple[Array, Array, float]:
    """As `Solution._newton`. Products with the Hessian are set up only if they are needed."""
    product = cache(multiplication)
    root = covariance.from_information(hessian, equalities, lambda way: product()(way))
    inflation = abs(hessian.diagonal()) * np.einsum("ij,ij->i", root, root)
    return root, -root @ (gradient @ root), float(inflation.max())


class Solution:
    """A model at its solution `x`. Unless that is `certified`, it is checked to be a minimum."""

    def __init__(
        self,
        model: Model,
        x: Array,
        objective: float,
        certified: bool,
        states: States | None = None,
        expansion: Expansion | None = None,
    ) -> None:
        # A route may have solved another form of the model.
        applies = expansion and expansion.value == objective and np.array_equal(expansion.x, x)
        self.states, self.expansion = states, expansion if applies else None
        self.model, self.x, self.objective, self.certified = model, x, objective, certified
        self.form = model.remember(lower)
        self.fixed = self.form.lower == self.form.upper

    def evaluation(self, rows: list[Affine]) -> Evaluation:
        return differentiable(rows, self.model.layout).at(self.x)

    @cached_property
    def point(self) -> Evaluation:
        return self.form.rows.at(self.x)

    def is_unchanged(self, violation: float) -> bool:
        """Whether the data still gives the objective and the `violation` that were reported."""
        values = self.point.value
        if len(values) == 1 and is_close(values[0], self.objective, 1e-13):
            return True
        sizes = self.point.magnitudes()
        excess = np.where(self.form.is_equality, abs(values[1:]), values[1:])
        allowed = 1e-11 * abs(self.objective) + 1e-14 * sizes[0]
        feasible = (excess <= (10 * violation + 1e-9) * sizes[1:]).all()
        return bool(feasible and abs(values[0] - self.objective) <= allowed)

    def estimate(self, reading: Reading) -> Estimate:
        try:
            self._check_limits(None)
            self._check_smooth()
            estimate = self._estimate(reading)
            assert not isinstance(estimate.root, str)
            self._check_limits(estimate.root)
            return estimate
        except Singular as error:
            names = ", ".join(map(self._name, error.coordinates[:6]))
            more = ", ..." if len(error.coordinates) > 6 else ""
            raise NoValueError(
                f"{error}: the data does not determine {names}{more}. Fix or remove a redundant "
                "parameter, or add data that tells them apart"
            ) from None
        except NoValueError as error:
            if not isinstance(reading, Likelihood):
                raise
            # The likelihood has a maximum even where it has no curvature.
            if self.states is not None:
                free = len(self.states.free)
            elif (equalities := self._equalities(self.point)) is not None:
                free = covariance.tangents(equalities).shape[1]
            else:
                free = len(self.x)
            return Estimate(str(error), -self.objective / reading.unit, free, reading.observations)

    def _estimate(self, reading: Reading) -> Estimate:
        if isinstance(reading, Squares):
            estimate = self._of_squares(reading)
            if not self.certified:
                assert not isinstance(estimate.root, str)
                self._check_arrival(self._curvature()[1], estimate.root)
            return estimate
        root, step = self._curvature()
        free = root.shape[1]
        if isinstance(reading, Sandwich):
            scores = self.evaluation(reading.shares).jacobian() @ root
            _require_observations(count := len(scores), free + 1)
            spread = covariance.triangular_factor(scores - scores.mean(axis=0))
            root = root @ spread.T * math.sqrt(count / (count - free))
            estimate = Estimate(root, "the objective is not read as a likelihood", free, count)
        else:
            _require_observations(reading.observations or free, free)
            root = root * math.sqrt(reading.unit)
            estimate = Estimate(root, -self.objective / reading.unit, free, reading.observations)
        if not self.certified:
            self._check_arrival(step, root)
        return estimate

    def _of_squares(self, reading: Squares) -> Estimate:
        (jacobian, residuals), known = self._linearised(reading.residuals), reading.known_variance
        if self.states is None:
            return of_residuals(jacobian, residuals, known, self._equalities(self.point))
        with self._following(self.point) as linear:
            estimate = of_residuals(jacobian @ linear.tangents, residuals, known)
        assert not isinstance(estimate.root, str)
        return estimate._replace(root=linear.tangents @ estimate.root)

    @contextmanager
    def _following(self, point: Evaluation) -> Iterator[Linearisation]:
        """How the states follow the free coordinates, which spares a dense null space."""
        assert self.states is not None
        if not len(self.states.free):
            raise NoValueError("the equations leave nothing to estimate")
        if (linear := Linearisation(point, self.states)).solve is None:
            raise NoValueError("the equations are singular at the estimate")
        try:
            yield linear
        except Singular as error:
            raise Singular(str(error), self.states.free[error.coordinates]) from None

    def _linearised(self, rows: list[Affine]) -> tuple[Any, Array]:
        """The Jacobian and the values. A linear fit's design is used as it is."""
        variables = self.model.layout.variables
        if len(rows) > 1 or rows[0].terms.keys() != set(variables):
            point = self.evaluation(rows)
            return point.jacobian(), point.value
        blocks = [rows[0].terms[each].matrix() for each in variables]
        if len(blocks) == 1:
            (design,) = blocks
        elif any(sp.issparse(each) and each.shape[1] > 1 for each in blocks):
            design = sp.hstack([sp.csr_array(each) for each in blocks], "csr")
        else:
            design = np.hstack([dense(each) for each in blocks])
        return design, design @ self.x + rows[0].offset

    @property
    def _has_equalities(self) -> bool:
        return bool(self.fixed.any() or self.form.is_equality.any())

    def _equalities(self, point: Evaluation) -> Array | None:
        """The Jacobian of the equality constraints, and then of the fixed coordinates."""
        if not self._has_equalities:
            return None
        rows = [dense(sp.eye_array(len(self.x), format="csr")[self.fixed.nonzero()[0]])]
        if self.form.is_equality.any():
            rows.insert(0, dense(point.jacobian()[1 + self.form.is_equality.nonzero()[0]]))
        return np.vstack(rows)

    def _newton(self, point: Evaluation) -> tuple[Array, Array, float]:
        """A root of the inverse reduced Hessian of the Lagrangian, the Newton step, and the
        largest factor by which correlation inflates a variance.
        """
        weights = np.eye(1, len(point.value))[0]
        if self.states is not None:
            with self._following(point) as linear:
                hessian = linear.hessian(weights[:1])
                own = covariance.from_information(hessian)
            root, inflation = linear.tangents @ own, abs(hessian.diagonal()) * (own**2).sum(axis=1)
            return root, -root @ (point.gradient(weights) @ root), float(inflation.max())
        gradient, equalities = point.gradient(weights), self._equalities(point)
        if equalities is not None and (rows := 1 + self.form.is_equality.nonzero()[0]).size:
            weights[rows] = covariance.multipliers(equalities, gradient)[: len(rows)]
        hessian = point.hessian(weights)
        return _inverted(gradient, hessian, lambda: point.hessian_product(weights), equalities)

    def _curvature(self) -> tuple[Array, Array]:
        """A root of the inverse Hessian, and the Newton step."""
        if self.expansion is None or self._has_equalities:
            root, step, inflation = self._newton(self.point)
        else:
            root, step, inflation = _inverted(
                *self.expansion[2:], lambda: self.point.hessian_product(np.ones(1))
            )
        if inflation < _INFLATED and (abs(step) <= 1e-4 * abs(self.x)).all():
            return root, step
        # Beside a ridge of equally good points, the curvature along it is proportional to the
        # distance from it. So it changes wholly under a Newton step, or with the last digits.
        jitter = 1e-13 * np.random.default_rng(0).standard_normal(len(self.x))
        moved = np.clip((self.x + step) * (1 + jitter), self.form.lower, self.form.upper)
        polished = self._newton(self.form.rows.at(moved))[0]
        before, after = np.linalg.norm(root, axis=1), np.linalg.norm(polished, axis=1)
        if (changed := abs(after - before) > 0.05 * before).any():
            raise Singular("the information matrix is singular", changed.nonzero()[0])
        return polished, step

    def _check_arrival(self, step: Array, root: Array) -> None:
        allowed = 0.01 * np.linalg.norm(root, axis=1) + 1e-9 * abs(self.x)
        if (abs(step) > allowed).any():
            raise NoValueError("the point is not yet a minimum. Solve again with start=result")

    def _check_smooth(self) -> None:
        refuse_kinks(self.model.objective)
        if self.expansion is None and (name := self.point.kink()):
            raise NoValueError(f"the estimate lies on a kink of {name}, which has no derivative")

    def _check_limits(self, root: Array | None) -> None:
        """Refuse an active bound or inequality: one met to rounding, or nearly if given `root`."""
        advice = "so the estimate is not normally distributed. If it is known to hold, use `==`"
        margin = 0.0 if root is None else _TOUCHING * np.linalg.norm(root, axis=1)
        for side, gap in ("lower", self.x - self.form.lower), ("upper", self.form.upper - self.x):
            active = (gap <= margin) & ~self.fixed
            if self.states is not None and not self._presses(gap):
                active[self.states.states] = False
            if active.any():
                name = self._name(int(active.argmax()))
                raise NoValueError(f"{name} is at its {side} bound, {advice}")
        if self.form.is_equality.all():
            return
        margins = 1e-12 * self.point.magnitudes()
        if root is not None:
            margins = _TOUCHING * np.linalg.norm(self.point.jacobian() @ root, axis=1)
        slack = -self.point.value[1:]
        active = (slack <= margins[1:]) & (slack < np.inf) & ~self.form.is_equality
        if active.any():
            ends = np.cumsum([each.excess.size for each in self.model.conditions])
            condition = self.model.conditions[np.searchsorted(ends, active.argmax(), "right")]
            raise NoValueError(f"the inequality `{condition.constraint}` is active, {advice}")

    def _presses(self, gap: Array) -> bool:
        """Whether a state's bound holds the fit back. A state may also just fade away to one."""
        assert self.states is not None
        if (gap[self.states.states] > 0).all():
            return False
        root, step, _ = self._newton(self.point)
        return bool((abs(step) > 1e-6 * np.linalg.norm(root, axis=1))[self.states.free].any())

    def _name(self, coordinate: int) -> str:
        slots = self.model.layout.slots.values()
        slot = next(each for each in slots if coordinate < each.start + each.size)
        index = [int(i) for i in np.unravel_index(coordinate - slot.start, slot.shape or (1,))]
        return f"`{slot.name}{index if slot.shape else ''}`"
