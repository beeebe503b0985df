"""What a problem is, and how it will be solved, in words."""

from typing import Any, Protocol

from talweg import routes
from talweg.loading import importing
from talweg.reformulate.curvature import Convexity
from talweg.reformulate.model import Model
from talweg.results.text import counted, preformatted, table
from talweg.solvers.method import Method


class Explanation(str):
    """The text of `Problem.explain`, with its main facts as attributes."""

    convex: bool
    smooth: bool
    constrained: bool
    #: The model recognised and the route that will take it; None if no route can.
    model: str | None
    route: str | None
    #: For each faster route, why it declined.
    declined: dict[str, str]

    def reworded(self, text: str, **changes: Any) -> "Explanation":
        """Another text with the same facts, but for `changes`."""
        other = Explanation(text)
        vars(other).update(vars(self), **changes)
        return other

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return preformatted(self)


class Described(Protocol):
    """What an explanation needs of a plan."""

    name: str
    algorithm: str

    def recognised(self) -> str: ...


def explain(model: Model, method: Method | str | None, own: Described | None = None) -> Explanation:
    """`own` is a plan that the caller will try before any of the listed routes."""
    with importing:
        from talweg.routes.local.choice import local_plans
    layout, convexity = model.layout, model.remember(Convexity)
    declined: dict[str, str] = {}
    plans: list[Any] = [own] if own else list(routes.plans(model, method, declined))
    plans = plans or list(local_plans(model, method, declined, routes.local_routes()))
    plan, fallbacks = plans[0] if plans else None, plans[1:]
    if plan is not None and own is None:
        order = [*routes.ROUTES, *(route.name for route in routes.local_routes())]
        faster = order[: order.index(type(plan).name)]
        declined = {name: reason for name, reason in declined.items() if name in faster}
    equalities = sum(c.excess.size for c in model.conditions if c.is_equality)
    inequalities = sum(c.excess.size for c in model.conditions if not c.is_equality)
    bounds = 0 if model.box is None else int((abs(model.box.limits) < float("inf")).sum())
    counts = {"equality row": equalities, "inequality row": inequalities, "bound": bounds}
    limits = ", ".join(counted(number, noun) for noun, number in counts.items() if number)
    kinked = [each.origin for each, shape in convexity.shapes.items() if not shape.smooth]
    size = f"{counted(layout.size, 'unknown')} in {counted(len(layout.variables), 'variable')}"
    lines = [
        ("size", size),
        ("convex", f"not shown: {convexity.obstacle}" if convexity.obstacle else "yes"),
        ("smooth", f"no, because of `{kinked[0]}`" if kinked else "yes"),
        ("constrained", f"yes: {limits}" if limits else "no"),
    ]
    if plan is None:
        lines.append(("route", "none"))
    else:
        lines += [("model", plan.recognised()), ("route", f"{plan.name} ({plan.algorithm})")]
    if fallbacks:
        names = ", then ".join(fallback.name for fallback in fallbacks)
        lines.append(("fall-back", f"{names}, if the certificate fails"))
    lines += [("declined", f"{name}: {reason}") for name, reason in declined.items()]

    text = Explanation(table(lines))
    text.convex, text.smooth, text.constrained = not convexity.obstacle, not kinked, bool(limits)
    text.model, text.route = (plan.recognised(), plan.name) if plan else (None, None)
    text.declined = declined
    return text
