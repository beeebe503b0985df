"""The route for every convex model: lower it to cones, and read the solver's answer back."""

from functools import cached_property

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic import Conic, ConicAnswer
from talweg.forms.conic_certificate import SUSPECT, closest
from talweg.functions.base import Sign
from talweg.functions.losses import Square
from talweg.linear.matrices import Dense
from talweg.reformulate import affine, conic
from talweg.reformulate.conic.centring import Centring, moved_origin
from talweg.reformulate.curvature import Convexity, coefficient_signs, revised
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.split.recognition import large_image
from talweg.results.certificate import ROUNDING, UNFINISHED, Status
from talweg.routes.conflicts import conflict_of, evident_conflict
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.conic import conflict_near, solve
from talweg.solvers.driver import Driver

_DOMAIN = (
    "No point lies in the domain of every function: the argument of a logarithm, a root or a "
    "fractional power cannot be made positive, or a matrix symmetric."
)


class ConeProgram(Plan):
    name = "conic"
    algorithm = "interior point or simplex on a scaled cone program, then polished"

    def __init__(self, model: Model) -> None:
        self.model = model
        model.remember(conic.check)

    @cached_property
    def plain(self) -> conic.Lowered:
        return conic.lower(self.model)

    def too_costly(self) -> str:
        return large_image(self.model)

    def recognised(self) -> str:
        form = self.plain.form
        cones = form.cones
        kinds = {
            "second-order": cones.second_order,
            "exponential": cones.exponential,
            "power": cones.power,
            "semidefinite": cones.semidefinite,
        }
        if present := [kind for kind, count in kinds.items() if count]:
            name = f"{' and '.join(present)} cone program".replace("definite cone", "definite")
        else:
            name = "linear program" if form.quadratic is None else "quadratic program"
        rows, columns = form.matrix.shape
        return f"{name}, on a {rows:,} x {columns:,} matrix with {form.matrix.nnz:,} nonzeros"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        plain = self.plain
        if (conflict := evident_conflict(self.model, plain.false_rows)) is not None:
            return Outcome.infeasible(conflict)
        lowered = conic.centred(self.model, plain)
        answer = self._answer(lowered, driver)
        if _is_blurred(answer, driver.tol) and not driver.limit_reached():
            lowered, answer = self._about_the_point(lowered, answer, driver)
        if lowered.centring is None:
            return self._outcome(plain, answer)
        if _may_be_rounding(answer, lowered, plain.form):
            return self._outcome(plain, self._answer(plain, driver))
        if answer.x is not None:
            x = lowered.centring.to_user(answer.x)
            for side in "lower", "upper":  # Bounds hold exactly.
                moved, given = (getattr(each.form, side)[: len(x)] for each in (lowered, plain))
                x = np.where(answer.x == moved, given, x)
            answer = answer._replace(x=x)
        return self._outcome(lowered, answer)

    def _about_the_point(
        self, lowered: conic.Lowered, answer: ConicAnswer, driver: Driver
    ) -> tuple[conic.Lowered, ConicAnswer]:
        """The answer of the model lowered again with its origin at `answer.x`, if it is better."""
        assert answer.x is not None
        if (centring := moved_origin(lowered.form, answer.x, lowered.centring)) is not None:
            moved = conic.lower(self.model, centring=centring)
            again = self._answer(moved, driver)
            if again.status == Status.OPTIMAL and _miss(again) <= driver.tol:
                return moved, again
        return lowered, answer

    def _answer(self, lowered: conic.Lowered, driver: Driver) -> ConicAnswer:
        centring = lowered.centring
        answer = solve(lowered.form, driver)
        # Cones fitted to a point that has run off would only hide that there is no minimiser.
        for loose in (False, True) if lowered.guessed and not answer.fading else ():
            if not _is_unproved(answer) or driver.limit_reached():
                break
            near = None if loose else self._rough_point(answer, centring, driver)
            if near is not None or (loose and (self.model.conditions or self.model.box)):
                again = solve(conic.lower(self.model, near, centring, loose).form, driver)
                if not _is_unproved(again) or again.gap < answer.gap:
                    answer = again
        return answer

    def _rough_point(
        self, answer: ConicAnswer, centring: Centring | None, driver: Driver
    ) -> Array | None:
        """The answer's, or else the shortest that meets the linear constraints, for its scale."""
        if answer.x is not None:
            return answer.x
        x = solve(conic.lower(shortest_point(self.model)).form, driver.inner()).x
        return x if x is None or centring is None else centring.from_user(x)

    def _outcome(self, lowered: conic.Lowered, answer: ConicAnswer) -> Outcome:
        model = self.model
        multipliers = np.zeros(model.layout.row_count)
        if answer.duals is not None:
            multipliers[lowered.rows] = answer.duals[lowered.form.stated]
        prices = np.zeros(model.layout.size) if answer.prices is None else answer.prices
        if answer.status == Status.INFEASIBLE:
            conflict = conflict_of(model, multipliers, np.maximum([prices, -prices], 0.0))
            return Outcome.infeasible(conflict, answer.message if conflict else _DOMAIN)
        if answer.status == Status.UNBOUNDED:
            outcome = Outcome(Status.UNBOUNDED, -np.inf, -np.inf, 0.0, kind="improving ray")
            return outcome._replace(direction=answer.direction, message=answer.message)
        bound = answer.bound
        if answer.objective is not None and answer.objective - bound > ROUNDING * abs(bound):
            bound = max(bound, min(floor(model), answer.objective))
        numbers = answer.objective, bound, answer.gap, answer.x
        outcome = Outcome(
            answer.status,
            *numbers,
            direction=answer.direction,
            violation=answer.violation,
            message=answer.message,
        )
        if answer.duals is None or answer.x is None:
            return outcome
        if model.box is not None:
            model.box.add_multipliers(multipliers, prices)
        return outcome._replace(multipliers=multipliers, slopes=lowered.slopes(answer.duals))


def hidden_conflict(outcome: Outcome, route: Plan, driver: Driver) -> Outcome | None:
    """The proof, if there is one, that another route's small violation cannot be mended."""
    if outcome.violation <= SUSPECT or outcome.entries is None:
        return None
    model = route.model
    if isinstance(route, ConeProgram) or all(
        condition.excess.calls for condition in model.conditions
    ):
        return None
    x = outcome.point(model.layout.size)
    if route.can_mend(x):
        return None
    try:
        plan = ConeProgram(shortest_point(model))
    except Declined:
        return None
    answer = conflict_near(plan.plain.form, x, driver.inner())
    return None if answer is None else plan._outcome(plan.plain, answer)


def shortest_point(model: Model) -> Model:
    """The least sum of squares under the model's linear constraints."""
    everything = affine.concatenate([affine.Affine.of(v) for v in model.layout.variables])
    squares = affine.call(Square(), model.layout.variables[0], everything)
    linear = [condition for condition in model.conditions if not condition.excess.calls]
    return revised(model, squares.mapped(Dense(np.ones((1, squares.size)))), linear)


def _is_unproved(answer: ConicAnswer) -> bool:
    return answer.status in UNFINISHED


def _is_blurred(answer: ConicAnswer, tol: float) -> bool:
    """Whether a point is unproved, or proved only by excusing rounding at an imperfect fit."""
    if answer.x is None or answer.fading:
        return False
    return _is_unproved(answer) or tol < _miss(answer) < 0.5


def _miss(answer: ConicAnswer) -> float:
    """The relative gap, with nothing excused."""
    return abs(1 - answer.bound / answer.objective) if answer.objective else np.inf


def _may_be_rounding(answer: ConicAnswer, centred: conic.Lowered, plain: Conic) -> bool:
    """Whether a verdict could rest on the rounding in far-off data, which centring lays bare."""
    if answer.status != Status.INFEASIBLE or answer.duals is None or answer.prices is None:
        return answer.direction is not None
    form, count = centred.form, plain.unknowns
    prices = np.pad(answer.prices, (0, len(form.lower) - count))
    corner = np.where(prices > 0, form.lower, np.where(prices < 0, form.upper, 0.0))
    margin, terms = prices @ corner - form.offset @ answer.duals, abs(plain.offset)
    if centred.centring and (x := closest(form, answer.duals, prices, corner)) is not None:
        terms += abs(plain.matrix[:, :count]) @ abs(centred.centring.to_user(x[:count]))
    return bool(margin <= ROUNDING * (terms[plain.stated] @ abs(answer.duals[form.stated])))


def floor(model: Model) -> float:
    """The objective's constant, if none of its terms can be negative."""
    convexity = model.remember(Convexity)
    for source, linear in convexity.model.objective.terms.items():
        shape = convexity.shapes.get(source) if isinstance(source, affine.Call) else None
        if shape is None or shape.sign != Sign.NONNEGATIVE or -1 in coefficient_signs(linear):
            return -np.inf
    return float(np.sum(convexity.model.objective.offset))
