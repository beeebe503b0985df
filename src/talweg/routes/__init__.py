"""The ordered lists of ways to solve a model. Each route gives a plan, or its reason to decline."""

from collections.abc import Callable, Iterator

from talweg.errors import ModelError
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.split.recognition import large_image
from talweg.routes import chain, conic, fitting, generalised, low_rank, piecewise, tall, trade_off
from talweg.routes.local import annealing, common_scale, multistart, stationary
from talweg.routes.local.choice import DESCENDING, Routes
from talweg.routes.plan import Plan
from talweg.routes.sparsity.exact import Segmentation, Thresholding
from talweg.routes.sparsity.search import BranchAndBound, SubsetSearch
from talweg.routes.splitting import Splitting
from talweg.routes.stochastic import StochasticRoute
from talweg.solvers.method import Method

#: The routes that prove a global optimum, fastest first.
ROUTES: dict[str, Callable[[Model], Plan]] = {
    "splitting": Splitting,
    "nuclear-norm": low_rank.NuclearNorm,
    "rank": low_rank.Rank,
    "taut-string": chain.TautString,
    "least-squares": fitting.LeastSquares,
    "working-set": fitting.WorkingSet,
    "trade-off": trade_off.TradeOff,
    "generalised-lasso": generalised.GeneralisedLasso,
    "interior-point": piecewise.InteriorPoint,
    "tall-newton": tall.TallNewton,
    "thresholding": Thresholding,
    "segmentation": Segmentation,
    "subset-search": SubsetSearch,
    "conic": conic.ConeProgram,
}
#: The routes for a model that none of those takes.
LOCAL: Routes = (
    common_scale.CommonScaleRoute,
    *DESCENDING,
    annealing.AnnealingRoute,
    multistart.MultistartRoute,
    stationary.StationaryRoute,
    BranchAndBound,
    StochasticRoute,
)


def check(method: Method | str | None) -> None:
    if method is None or isinstance(method, Method):
        return
    local = [name for route in LOCAL for name in (route.name, *route.methods)]
    names = list(dict.fromkeys([*ROUTES, *local]))
    if not isinstance(method, str) or method not in names:
        raise ModelError(
            f"There is no method {method!r}. Choose from {', '.join(map(repr, names))}, "
            "or pass an object such as tw.methods.GradientDescent()."
        )


def plans(model: Model, method: Method | str | None, declined: dict[str, str]) -> Iterator[Plan]:
    """The plans of those `ROUTES` that accept `model`. The others' reasons go into `declined`."""
    for name, route in ROUTES.items():
        if method in (None, name):
            try:
                if method is None and name == "conic" and (cost := large_image(model)):
                    raise Declined(cost)
                plan = route(model)
            except Declined as reason:
                declined[name] = str(reason)
            else:
                yield plan
                if plan.is_last:
                    return
