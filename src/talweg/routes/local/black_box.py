"""The local routes for a form that has no expressions behind it."""

from functools import partial

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.solvers import annealing, multistart, primal_dual
from talweg.solvers.descent.loop import descend
from talweg.solvers.descent.settings import NAMED, DescentMethod
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solvers.specks import searched

_SETTINGS: dict[str, Method] = {
    **NAMED,
    "annealing": annealing.Annealing(),
    "multistart": multistart.Multistart(),
}


def solve_black_box(
    form: Smooth, start: Array, method: Method | str | None, driver: Driver
) -> tuple[LocalAnswer, str]:
    """The answer, and the name of the method that gave it."""
    settings = _SETTINGS.get(method, method) if isinstance(method, str) else method
    constrained = bool(len(form.is_equality))

    def local(form: Smooth, start: Array, driver: Driver) -> LocalAnswer:
        inner = settings.method if isinstance(settings, multistart.Multistart) else None
        return solve_black_box(form, start, inner, driver)[0]

    if isinstance(settings, annealing.Annealing):
        finish = local if settings.finish else None
        return annealing.solve(form, start, settings, driver, finish), settings.name
    if isinstance(settings, multistart.Multistart):
        return multistart.solve(form, start, settings, driver, local), settings.name
    if settings == "primal-dual" or (settings is None and constrained):
        search = partial(primal_dual.solve, form)
        return searched(search, start, lambda: form, driver), "primal-dual"
    if constrained or not (settings in (None, "descent") or isinstance(settings, DescentMethod)):
        needs = "takes no constraints but bounds" if constrained else "needs a traced function"
        raise ModelError(f"The method {method!r} {needs}. Leave `method` out.")
    tries = []

    def descended(start: Array, driver: Driver) -> LocalAnswer:
        answer, used = descend(form, start, None if isinstance(settings, str) else settings, driver)
        tries.append((answer, used.name))
        return answer

    answer = searched(descended, start, lambda: form, driver)
    return next(pair for pair in tries if pair[0] is answer)
