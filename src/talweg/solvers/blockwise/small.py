"""The small problems that stand in for a fit over blocks, solved by the engines for memory."""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.forms.blockwise import BlockComposite
from talweg.forms.composite import Composite, Point
from talweg.functions.losses import Square
from talweg.functions.penalty import Penalty, Strength
from talweg.functions.weighted import Loss
from talweg.linear.curvature import Curvature
from talweg.linear.design import Design
from talweg.linear.matrices import Dense
from talweg.solvers import working_set
from talweg.solvers.driver import Driver

#: A column that a projection leaves with this share of its length was dependent.
_NOISE = 1e-14


def squares(factor: Array, offset: Array, weight: float) -> tuple[Design, Loss]:
    """weight * |factor @ x + offset|**2. Rows of zeros keep it from being taken for wide data."""
    missing = max(factor.shape[1] - len(factor), 1)
    design = Design([Dense(np.pad(factor, ((0, missing), (0, 0))))], intercept=False)
    return design, Loss(Square(), weight, 1.0, np.pad(offset, (0, missing)))


def inner_driver(driver: Driver, tol: float) -> Driver:
    return Driver(tol, driver.time_left(), progress=False)


def tilted(penalty: Penalty, linear: Array) -> Penalty:
    terms = penalty.terms.copy()
    terms[4] += linear
    return type(penalty)(terms, ridged=penalty.ridged, bounded=penalty.bounded, tilted=True)


def free_coordinates(form: BlockComposite | Composite, tilted: bool = False) -> Array:
    """Which are in no penalty and no constraint; nor, unless `tilted`, in a linear term."""
    penalty = form.penalty
    free = penalty.unpenalised & np.isinf(penalty.lower) & np.isinf(penalty.upper)
    if form.equalities is not None:
        free &= ~form.equalities.matrix.any(axis=0)
    return np.asarray(free & (tilted | (penalty.linear == 0)))


def minimisers(
    form: Composite, strengths: Strength, start: Array | None, driver: Driver, count: int
) -> Iterator[Point]:
    """As `working_set.solve`, for `squares` that stand for `count` rows. Its points are dense.

    The free columns are first projected out. That is what centring does for an intercept, and
    coordinate descent needs it as much when their sum is one, as with a full set of indicators.
    """
    free, rows = free_coordinates(form), form.design.rows(slice(None))
    free[0] &= not free.all()
    kept, rows = np.flatnonzero(~free), np.column_stack([rows, form.loss.offset])
    columns, others = rows[:, :-1][:, free], rows[:, np.append(~free, True)]
    taken_up = np.zeros((columns.shape[1], others.shape[1]))
    if free.any():
        inverse = Curvature(columns, True, count).root().inverse
        assert inverse is not None
        lengths, basis = np.linalg.norm(others, axis=0), columns @ inverse.T
        for _ in range(3):
            inside = basis.T @ others
            taken_up, others = taken_up + inverse.T @ inside, others - basis @ inside
        others[:, :-1] *= (np.linalg.norm(others, axis=0) > _NOISE * lengths)[:-1]
    projected = Composite(
        *squares(others[:, :-1], others[:, -1], float(form.loss.weights)),
        form.penalty.select(kept),
        form.constant,
        form.equalities and form.equalities.select(kept),
    )
    first = None if start is None else start[kept]
    for point in working_set.solve(projected, strengths, first, driver):
        x, prices = np.zeros((2, len(free)))
        x[kept] = point.dense(len(kept))
        x[free] = -taken_up @ np.append(x[kept], 1.0)
        if point.prices is not None:
            prices[kept] = point.prices
            point = point._replace(prices=prices)
        yield point._replace(coordinates=np.arange(len(x)), values=x)


def is_plain(form: BlockComposite) -> bool:
    """Whether a quadratic model is minimised by one linear solve."""
    return not (form.penalty.kinks.any() or form.penalty.bounded or form.equalities)
