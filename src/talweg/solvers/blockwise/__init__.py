"""The engines for data in row blocks. Passes are the cost, so they ask for as few as they can."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from talweg.arrays import Array
from talweg.forms.blockwise import BlockComposite, Interrupted
from talweg.forms.composite import Point
from talweg.functions.penalty import Strength
from talweg.solvers.blockwise.kinks import (
    improving_ray,
    largest_useful_piecewise_l1,
    solve_piecewise,
)
from talweg.solvers.blockwise.smooth import Smooth
from talweg.solvers.blockwise.squares import Squares
from talweg.solvers.driver import Driver

__all__ = [
    "Engine",
    "improving_ray",
    "largest_useful_piecewise_l1",
    "obstacle",
    "solve",
    "solve_piecewise",
]

#: The most coefficients: each block sends back a square matrix with this side.
_WIDEST = 3000


def obstacle(width: int) -> str:
    """Why so many coefficients cannot be fitted by blocks, or an empty string."""
    if width <= _WIDEST:
        return ""
    return f"it has {width:,} coefficients, and a fit by blocks takes at most {_WIDEST:,}"


def solve(
    form: BlockComposite, strengths: Strength, start: Array | None, driver: Driver
) -> Iterator[Point]:
    """As `working_set.solve`."""
    return Engine(form, driver).solve(strengths, start)


class Engine:
    """For one form, whose first pass then serves every method.

    If time runs out before anything is known, `solve` gives points whose objective is NaN, and the
    other methods raise `Interrupted`.
    """

    def __init__(self, form: BlockComposite, driver: Driver) -> None:
        self.form, self.driver = form, driver

    @cached_property
    def _method(self) -> Squares | Smooth:
        return (Squares if self.form.is_quadratic else Smooth)(self.form, self.driver)

    def solve(self, strengths: Strength, start: Array | None = None) -> Iterator[Point]:
        try:
            method = self._method
        except Interrupted:
            x = np.zeros(len(self.form.penalty.l1))
            return iter([Point(np.arange(len(x)), x, np.nan, -np.inf, np.inf)] * len(strengths.l1))
        method.driver = self.driver
        return method.solve(strengths, start)

    def largest_useful_l1(self) -> float | None:
        """The least factor on the kinks that makes all their coefficients zero, if one does."""
        return self._method.holding_factor()

    def largest_useful_l2(self) -> float:
        """A factor on the ridge that shrinks each coefficient a thousandfold or more."""
        curvatures, ridge = self._method.column_curvatures(), self.form.penalty.l2
        return float(1e3 * (curvatures[ridge > 0] / ridge[ridge > 0]).max(initial=0.0))

    def factor(self) -> tuple[Array, Array, float]:
        """For a quadratic loss: R, r and c such that the rows add up to |R @ x + r|**2 + c."""
        assert isinstance(self._method, Squares)
        factor, offset, least = self._method.factor()
        return factor, offset, least + self._method.moments.constant
