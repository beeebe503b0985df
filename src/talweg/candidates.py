"""Which routes to try, in what order, and on which form of a model."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from talweg import routes
from talweg.attempts import Attempt
from talweg.loading import importing, load
from talweg.reformulate.model import Model
from talweg.reformulate.nonconvexity import is_plainly_nonconvex
from talweg.reformulate.steps.reduction import Reduction
from talweg.results.certificate import UNFINISHED
from talweg.routes.plan import Plan
from talweg.solvers.method import Method

#: The route for every convex model. It gains nothing from a reduction, and loses sparsity by one.
_GENERAL = "conic"
#: Local routes take over a convex model of up to this size, if its gap is left wider than this.
_SMALL, _ROUGH_GAP = 1000, 1e-4


def candidates(
    model: Model, method: Method | str | None, declined: dict[str, str], attempts: Sequence[Attempt]
) -> Iterator[tuple[Plan, Reduction | None]]:
    """Plans in the order to try them, given the `attempts` so far; each with its steps, if any."""
    routes.check(method)
    accepted = False
    if method is None or method in list(routes.ROUTES):
        for candidate in _global_candidates(model, method, declined, attempts):
            accepted = True
            yield candidate
    if accepted and not (method is None and _may_descend(model, attempts)):
        return
    with importing:
        from talweg.routes.local.choice import local_plans
    if accepted:
        plans = map(load("routes.descended").Descended, local_plans(model, None, {}))
        yield from ((plan, None) for plan in plans)
    else:
        for plan in local_plans(model, method, declined, routes.local_routes()):
            yield plan, None


def _may_descend(model: Model, attempts: Sequence[Attempt]) -> bool:
    """Cones suit high powers badly. Where they show next to nothing, Newton's method often can."""
    is_plain = not model.conditions and model.layout.size <= _SMALL
    return is_plain and all(
        each.outcome.status in UNFINISHED and not each.outcome.gap <= _ROUGH_GAP
        for each in attempts
    )


def _global_candidates(
    model: Model, method: Method | str | None, declined: dict[str, str], attempts: Sequence[Attempt]
) -> Iterator[tuple[Plan, Reduction | None]]:
    reduction = Reduction(model) if model.conditions else None
    forms = [model, reduction.model] if reduction and reduction.steps else [model]
    if method is None and all(map(is_plainly_nonconvex, forms)):
        return
    if reduction is None or not reduction.steps:
        for plan in routes.plans(model, method, declined):
            yield plan, None
        return
    for name in takewhile(_GENERAL.__ne__, routes.ROUTES):
        # Once the reduced model has been settled, what is missing has to come from the written one.
        if all(each.outcome.status in UNFINISHED for each in attempts):
            for plan in routes.plans(reduction.model, method, {}, only=name):
                yield plan, reduction
    accepted = False
    for plan in routes.plans(model, method, declined):
        accepted = True
        yield plan, None
    if accepted or method not in (None, _GENERAL):
        return
    # c(x) + s == 0 is convex only once reduced. Slacks come first, as they keep every multiplier.
    for steps in Reduction(model, slacks_only=True), reduction:
        for plan in routes.plans(steps.model, method, {}, only=_GENERAL):
            yield plan, steps
            return
