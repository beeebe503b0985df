"""The ordered list of ways to solve a model. Each route gives a plan, or its reason to decline."""

from collections.abc import Callable, Iterator

from talweg.errors import ModelError
from talweg.reformulate.model import Declined, Model
from talweg.routes import conic, fitting, piecewise, trade_off
from talweg.routes.plan import Plan

#: Fastest first.
ROUTES: dict[str, Callable[[Model], Plan]] = {
    "least-squares": fitting.LeastSquares,
    "working-set": fitting.WorkingSet,
    "trade-off": trade_off.TradeOff,
    "interior-point": piecewise.InteriorPoint,
    "conic": conic.ConeProgram,
}


def plans(model: Model, method: str | None, declined: dict[str, str]) -> Iterator[Plan]:
    """The plans of the routes that accept `model`. The others' reasons go into `declined`."""
    if method is not None and method not in ROUTES:
        raise ModelError(
            f"There is no method {method!r}. Choose from {', '.join(map(repr, ROUTES))}."
        )
    for name in ROUTES if method is None else [method]:
        try:
            plan = ROUTES[name](model)
        except Declined as reason:
            declined[name] = str(reason)
        else:
            yield plan
