"""Which method suits a form, and the direction that each method stands for."""

from typing import NamedTuple

from talweg.errors import ModelError
from talweg.forms.smooth import Smooth
from talweg.solvers.descent import directions, newton, quasi_newton
from talweg.solvers.descent.settings import (
    BFGS,
    LBFGS,
    ConjugateGradient,
    Descent,
    DescentMethod,
    GradientDescent,
    Newton,
)
from talweg.solvers.driver import Driver

#: The most entries of a Hessian that is factorised unasked, and of the matrix of BFGS.
_MOST_ENTRIES, _MOST_BFGS_ENTRIES = 2e7, 4e8
#: Up to this many unknowns, a step of BFGS costs no more than one of L-BFGS.
_FEW_UNKNOWNS = 150
#: A Hessian that costs up to this many gradients repays them in fewer, safer steps.
_CHEAP_HESSIAN = 5
#: Beyond this many, conjugate gradients are likely to solve with it for less than it costs.
_DEAREST_HESSIAN = 1000
#: About how many steps Newton's method takes.
_NEWTON_STEPS = 20


class Stage(NamedTuple):
    method: DescentMethod
    #: After this many iterations the next stage takes over; None for the method's own allowance.
    iterations: int | None = None
    #: Whether it goes back to the start, to take another path, or on from the best point so far.
    afresh: bool = False


def stages(form: Smooth) -> list[Stage]:
    """The methods to run if none is asked for, until one finds a minimum."""
    secant = BFGS() if form.size <= _FEW_UNKNOWNS else LBFGS()
    if not hessian_fits(form):
        return [Stage(secant), Stage(Newton())]
    cost = _newton_cost(form)
    if cost <= _CHEAP_HESSIAN:
        # Newton's method is slow only in a long valley, which often leads to infinity.
        impatient = Stage(Newton(), 300 + 3 * form.size)
        return [impatient, Stage(secant, 1000, afresh=True), Stage(Newton())]
    # Once the cheap steps have cost what Newton's would, the problem has shown that it needs those.
    return [Stage(secant, int(_NEWTON_STEPS * cost)), Stage(Newton())]


def hessian_fits(form: Smooth) -> bool:
    return form.rows.hessian_entries() <= _MOST_ENTRIES and form.rows.hessian_cost() < float("inf")


def _newton_cost(form: Smooth) -> float:
    """In gradients, each of which is taken to cost as much as a product with the Hessian."""
    row_length = form.rows.hessian_entries() / form.size
    return form.rows.hessian_cost() + row_length / 50


def direction_of(method: DescentMethod, form: Smooth, driver: Driver) -> directions.Direction:
    match method:
        case GradientDescent():
            return directions.Steepest(form, driver, method.momentum)
        case Descent():
            return directions.Given(form, driver, method.matrix)
        case ConjugateGradient():
            return directions.Conjugate(form, driver)
        case LBFGS():
            return quasi_newton.LimitedMemory(form, driver, method.memory)
        case BFGS():
            if form.size**2 > _MOST_BFGS_ENTRIES:
                raise ModelError(
                    f"BFGS would keep a dense matrix of {8e-9 * form.size**2:,.0f} GB for these "
                    f'{form.size:,} unknowns. Use method="lbfgs".'
                )
            return quasi_newton.FullMemory(form, driver)
    assert isinstance(method, Newton)
    matrix_free = method.matrix_free
    if matrix_free is None:
        matrix_free = not hessian_fits(form) or form.rows.hessian_cost() > _DEAREST_HESSIAN
    return newton.MatrixFree(form, driver) if matrix_free else newton.Factored(form, driver)
