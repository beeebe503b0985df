"""The route for smooth models whose only constraints are bounds."""

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.smooth import LocalAnswer
from talweg.functions.reductions import Norm
from talweg.reformulate.affine import Call
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.lowering import lower
from talweg.reformulate.smooth.thinning import thinned
from talweg.routes.local.plan import LocalPlan
from talweg.routes.plan import Outcome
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
        for call in model.calls:
            if not (call.function.facts.smooth or _is_rounded_norm(call)):
                raise Declined(f"`{call.origin}` has a kink")

    def recognised(self) -> str:
        return f"a general objective {'within bounds' if self.model.box else 'with no constraints'}"

    def outcome(self, answer: LocalAnswer) -> Outcome:
        return super().outcome(answer)._replace(expansion=answer.expansion)

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        from talweg.solvers.descent.loop import descend

        # Steps on a sample are not iterations of the problem, so they could not be counted.
        may_sample = self.method is None and driver.max_iter is None
        sample = self.model.remember(thinned) if may_sample else None
        answer, used = descend(self.model.remember(lower), start, self.method, driver, sample)
        self.name = used.name
        return answer


def _is_rounded_norm(call: Call) -> bool:
    """sqrt(1 + u**2) is the norm of (1, u), whose constant entry keeps it away from its kink."""
    if call.function != Norm(2.0) or call.starts is None:
        return False
    argument, random = call.args[0], np.random.default_rng(0)
    is_constant = spread(argument.offset, argument.size) != 0
    for source, linear in argument.terms.items():
        is_constant &= linear.apply(random.uniform(1, 2, source.size)) == 0
    return bool(np.logical_or.reduceat(is_constant, call.starts).all())
