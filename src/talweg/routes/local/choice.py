"""Which local routes a `method` asks for."""

from collections.abc import Iterator

from talweg.reformulate.model import Declined, Model
from talweg.routes.local import descent, gauss_newton, manifold, primal_dual
from talweg.routes.local.plan import LocalPlan
from talweg.solvers.method import Method

Routes = tuple[type[LocalPlan], ...]

#: Those that descend from a starting point, fastest first.
DESCENDING: Routes = (
    manifold.ManifoldRoute,
    gauss_newton.GaussNewtonRoute,
    descent.DescentRoute,
    primal_dual.PrimalDualRoute,
)


def local_plans(
    model: Model, method: Method | str | None, declined: dict[str, str], routes: Routes = DESCENDING
) -> Iterator[LocalPlan]:
    """The plans of those `routes` that `method` allows and that accept `model`."""
    for route in routes:
        settings = route.methods.get(method) if isinstance(method, str) else method
        asked = method if settings is None else settings.route
        if asked == route.name or (method is None and route.automatic):
            try:
                plan = route(model, settings)
                if method is None and (cost := plan.too_costly()):
                    raise Declined(cost)
            except Declined as reason:
                declined[route.name] = str(reason)
            else:
                yield plan
