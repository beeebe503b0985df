"""Placeholder."""

from talweg.reformulate.model import Declined, Model
from talweg.routes.local.plan import LocalPlan
from talweg.solvers.method import Method


class MultistartRoute(LocalPlan):
    name, algorithm = "multistart", ""

    def __init__(self, model: Model, method: Method | None = None) -> None:
        raise Declined("it is not built")

    def recognised(self) -> str:
        return ""
