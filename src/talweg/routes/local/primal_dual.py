"""The route for any smooth or piecewise smooth model: Newton's method on the Lagrangian."""

from functools import partial

import numpy as np

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.affine import Affine
from talweg.reformulate.curvature import Convexity, revised
from talweg.reformulate.model import Condition, Declined, Model
from talweg.reformulate.smooth.kinks import Smoothed, kinks_of
from talweg.reformulate.smooth.lowering import lower
from talweg.reformulate.split.recognition import large_image
from talweg.results.certificate import UNFINISHED, Status
from talweg.routes.conic import ConeProgram
from talweg.routes.local.frames import over_frames
from talweg.routes.local.plan import LocalPlan
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solvers.primal_dual import shortfall, solve

_MOST_NAMED = 3


class Nearby(Method):
    """For a start that solves the same problem on another mesh."""

    route = name = "primal-dual"


class PrimalDualRoute(LocalPlan):
    name = Nearby.name
    algorithm = "interior-point Newton steps on the Lagrangian, with an active-set finish"

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model, method)
        self.kinks, self.nearby = kinks_of(model), isinstance(method, Nearby)

    def too_costly(self) -> str:
        return large_image(self.model)

    def recognised(self) -> str:
        counts = [0, 0]
        for condition in self.model.conditions:
            counts[condition.is_equality] += condition.excess.size
        text = (
            f"nonlinear program (variables: {self.model.layout.size:,}, "
            f"equalities: {counts[True]:,}, inequalities: {counts[False]:,})"
        )
        return f"{text}, with kinks rewritten as constraints" if self.kinks else text

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        outcome = over_frames(self.model, start, partial(super().solve, driver=driver), driver)
        if (
            outcome.status != Status.FAILED and outcome.violation <= driver.tol
        ) or driver.limit_reached():
            return outcome
        if refutation := self._refuted(driver):
            return refutation
        if outcome.status != Status.FAILED or outcome.entries is None:
            return outcome
        return Outcome.failed(
            f"{outcome.message} Most violated: {self._most_violated(outcome.entries)}. "
            "That does not prove the model infeasible: check these, or try another start."
        )._replace(violation=outcome.violation)

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        if not self.kinks:
            return solve(self.model.remember(lower), start, driver, nearby=self.nearby)
        plain = self.model.remember(Smoothed)
        first = _solve_smoothed(plain, start, driver)
        settled = first.status in (Status.LOCAL, Status.UNBOUNDED) or driver.limit_reached()
        if settled or first.x is None or not plain.partial:
            return first
        thorough = self.model.remember(partial(Smoothed, thorough=True), "thoroughly smoothed")
        second = _solve_smoothed(thorough, first.x, driver)
        if second.status not in UNFINISHED:
            return second
        return min(first, second, key=partial(shortfall, tol=driver.tol))

    def _refuted(self, driver: Driver) -> Outcome | None:
        """A proof that the bounds and the convex constraints alone leave no point, if they do."""
        model, nothing = self.model, Affine({}, 0.0, 1)

        def is_convex(condition: Condition) -> bool:
            alone = revised(model, nothing, [condition])
            return not condition.excess.calls or not Convexity(alone).obstacle

        convex = list(filter(is_convex, model.conditions))
        if not convex and model.box is None:
            return None
        try:
            plan = ConeProgram(revised(model, nothing, convex))
        except Declined:
            return None
        outcome = plan.solve(None, driver.inner())
        return outcome if outcome.status == Status.INFEASIBLE else None

    def _most_violated(self, x: Array) -> str:
        with np.errstate(all="ignore"):
            point = self.model.remember(lower).rows.at(x)
            shares = point.value / point.magnitudes()
        found, taken = [], 1
        for excess, is_equality, _, constraint in self.model.conditions:
            own = np.nan_to_num(shares[taken : taken + excess.size])
            own = abs(own) if is_equality else own
            worst = int(own.argmax())
            place = list(map(int, np.unravel_index(worst, constraint.excess.shape)))
            where = f" at {place}" if excess.size > 1 else ""
            found.append(
                (own[worst], f"`{constraint}`{where} by {abs(point.value[taken + worst]):.3g}")
            )
            taken += excess.size
        found.sort(reverse=True)
        return ", ".join(text for share, text in found[:_MOST_NAMED] if share >= 1e-3 * found[0][0])


def _solve_smoothed(smoothed: Smoothed, start: Array, driver: Driver) -> LocalAnswer:
    with np.errstate(all="ignore"):
        return smoothed.restored(
            solve(smoothed.form, smoothed.extended(start), driver, smoothed.judge)
        )
