"""The small problems that stand in for a fit over blocks, solved by the engines for memory."""

import numpy as np

from talweg.arrays import Array
from talweg.forms.blockwise import BlockComposite
from talweg.functions.losses import Square
from talweg.functions.weighted import Loss
from talweg.linear.design import Design
from talweg.linear.matrices import Dense
from talweg.solvers.driver import Driver


def squares(factor: Array, offset: Array, weight: float) -> tuple[Design, Loss]:
    """weight * |factor @ x + offset|**2. Rows of zeros keep it from being taken for wide data."""
    missing = max(factor.shape[1] - len(factor), 1)
    design = Design([Dense(np.pad(factor, ((0, missing), (0, 0))))], intercept=False)
    return design, Loss(Square(), weight, 1.0, np.pad(offset, (0, missing)))


def inner_driver(driver: Driver, tol: float) -> Driver:
    return Driver(tol, driver.time_left(), progress=False)


def intercept_among(form: BlockComposite, constant: Array) -> int | None:
    """One of the `constant` columns whose coefficient is free of every penalty and constraint."""
    penalty = form.penalty
    free = penalty.unpenalised & np.isinf(penalty.lower) & np.isinf(penalty.upper)
    free &= penalty.linear == 0
    if form.equalities is not None:
        free &= ~form.equalities.matrix.any(axis=0)
    found = np.flatnonzero(free & constant)
    return int(found[-1]) if len(found) else None


def is_plain(form: BlockComposite) -> bool:
    """Whether a quadratic model is minimised by one linear solve."""
    return not (form.penalty.kinks.any() or form.penalty.bounded or form.equalities)
