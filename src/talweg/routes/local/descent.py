"""The route for smooth models whose only constraints are bounds."""

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.curvature import Convexity
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.lowering import lower
from talweg.reformulate.smooth.thinning import thinned
from talweg.routes.local.plan import LocalPlan
from talweg.solvers.descent.settings import NAMED, DescentMethod
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method


class DescentRoute(LocalPlan):
    name = "descent"
    algorithm = "Newton's method or a quasi-Newton method, by the Hessian's cost"
    methods = NAMED

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model)
        assert method is None or isinstance(method, DescentMethod)
        self.method = method
        if model.conditions:
            mend = "" if method is None else '. Leave `method` out, or pass "primal-dual"'
            raise Declined(f"`{model.conditions[0].constraint}` is not a bound{mend}")
        if method is not None:
            self.name, self.algorithm = method.name, method.description()
            return
        for call, shape in model.remember(Convexity).shapes.items():
            if not shape.smooth:
                raise Declined(f"`{call.origin}` has a kink")

    def recognised(self) -> str:
        return (
            f"a nonlinear objective {'within bounds' if self.model.box else 'with no constraints'}"
        )

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        from talweg.solvers.descent.loop import descend

        # Steps on a sample are not iterations of the problem, so they could not be counted.
        may_sample = self.method is None and driver.max_iter is None
        sample = self.model.remember(thinned) if may_sample else None
        answer, used = descend(self.model.remember(lower), start, self.method, driver, sample)
        self.name = used.name
        return answer
