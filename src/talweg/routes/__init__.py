"""The ordered lists of ways to solve a model. Each route gives a plan, or its reason to decline."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from talweg.errors import ModelError
from talweg.loading import importing, load
from talweg.reformulate.model import Declined, Model
from talweg.routes.grids import Family, Span
from talweg.routes.plan import Plan
from talweg.solvers.method import Method

if TYPE_CHECKING:
    from talweg.routes.local.choice import Routes

Route = Callable[[Model], Plan]


def _route(module: str, name: str) -> Route:
    """A class of plans, which is imported only once a model gets as far as asking it."""
    plan = cache(lambda: getattr(load(f"routes.{module}"), name))
    return lambda model: plan()(model)


#: The routes that prove a global optimum, fastest first.
ROUTES: dict[str, Route] = {
    "splitting": _route("splitting", "Splitting"),
    "nuclear-norm": _route("low_rank", "NuclearNorm"),
    "rank": _route("low_rank", "Rank"),
    "taut-string": _route("chain", "TautString"),
    "least-squares": _route("fitting", "LeastSquares"),
    "working-set": _route("fitting", "WorkingSet"),
    "trade-off": _route("trade_off", "TradeOff"),
    "generalised-lasso": _route("generalised", "GeneralisedLasso"),
    "interior-point": _route("piecewise", "InteriorPoint"),
    "tall-newton": _route("tall", "TallNewton"),
    "thresholding": _route("sparsity.exact", "Thresholding"),
    "segmentation": _route("sparsity.exact", "Segmentation"),
    "subset-search": _route("sparsity.search", "SubsetSearch"),
    "conic": _route("conic", "ConeProgram"),
}


def local_routes() -> "Routes":
    """The routes for a model that none of `ROUTES` takes."""
    with importing:
        from talweg.routes.local import annealing, common_scale, multistart, stationary
        from talweg.routes.local.choice import DESCENDING
        from talweg.routes.sparsity.search import BranchAndBound
        from talweg.routes.stochastic import StochasticRoute
    return (
        common_scale.CommonScaleRoute,
        *DESCENDING,
        annealing.AnnealingRoute,
        multistart.MultistartRoute,
        stationary.StationaryRoute,
        BranchAndBound,
        StochasticRoute,
    )


def check(method: Method | str | None) -> None:
    if method is None or isinstance(method, Method) or method in list(ROUTES):
        return
    local = [name for route in local_routes() for name in (route.name, *route.methods)]
    names = list(dict.fromkeys([*ROUTES, *local]))
    if not isinstance(method, str) or method not in names:
        raise ModelError(
            f"There is no method {method!r}. Choose from {', '.join(map(repr, names))}, "
            "or pass an object such as tw.methods.GradientDescent()."
        )


def span(family: Family) -> Span | str:
    """A parameter's useful values, from the first route that can tell; or else why none can."""
    reason = "it is not the weight of a penalty that any route can hold at zero"
    for plan in plans(family.one, None, {}):
        try:
            if found := plan.span(family):
                return found
        except Declined as cause:
            reason = str(cause)
    return reason


def plans(
    model: Model, method: Method | str | None, declined: dict[str, str], only: str | None = None
) -> Iterator[Plan]:
    """The plans of those `ROUTES` that accept `model`. The others' reasons go into `declined`."""
    for name, route in ROUTES.items():
        if method in (None, name) and only in (None, name):
            try:
                plan = route(model)
                if method is None and (cost := plan.too_costly()):
                    raise Declined(cost)
            except Declined as reason:
                declined[name] = str(reason)
            else:
                yield plan
                if plan.is_last:
                    return
