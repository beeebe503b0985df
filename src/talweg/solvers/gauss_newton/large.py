"""The systems of a large problem: iterations while those are cheaper, and then factorisations."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.forms.residuals import Linearised, Misfit
from talweg.linear.conjugate_gradients import conjugate_gradient
from talweg.solvers.gauss_newton.banded import Arrangement, Banded, masked
from talweg.solvers.gauss_newton.systems import DenseGram, DenseSystem, Solve, System, floored

#: A factor may store this many entries, and take this many multiplications.
_MOST_STORED, _MOST_WORK = 6e7, 1e11
#: The multiplications of a factorisation that take as long as one of a product, and of Python.
_BLAS_SPEED, _OVERHEAD = 12, 20_000
#: Iterating is not worth trying if factorising takes less time than this many products.
_FEW_PRODUCTS = 60
_REDUCTION, _MOST_STEPS = 1e-5, 2_000


class Iterative(System):
    """A matrix that is known by its products. The Gram matrix's diagonal preconditions it."""

    def __init__(
        self, multiply: Callable[[Array], Array], squares: Array, out_of_time: Callable[[], bool]
    ) -> None:
        self.multiply, self.squares, self.out_of_time = multiply, squares, out_of_time
        self.products = 0

    def product(self, step: Array) -> Array:
        self.products += 1
        return self.multiply(step)

    def solver(self, shift: Array | None, free: Array | None) -> Solve:
        shift = floored(shift, self.squares)
        diagonal = self.squares + shift
        scaling = masked(lambda force: force / diagonal, free)

        def shifted(step: Array) -> Array:
            # No curvature ends the iteration.
            return 0 * step if self.out_of_time() else self.product(step) + shift * step

        return lambda force: conjugate_gradient(shifted, force, scaling, 0, _REDUCTION, _MOST_STEPS)


class LargeSystems:
    """Makes the systems of one form's points."""

    def __init__(self, linear: Linearised, out_of_time: Callable[[], bool]) -> None:
        self.out_of_time, self.arrangement = out_of_time, None
        self.last: Iterative | None = None
        pattern, (count, size) = linear.pattern, linear.columns.shape
        side, work = size, count * size * size / 2
        if pattern is not None:
            work = _BLAS_SPEED * pattern.work
            if pattern.work <= _MOST_STORED:
                self.arrangement = Arrangement(pattern.structure(linear.columns))
                side = self.arrangement.side
        work += size * side * side
        possible = size * side <= _MOST_STORED and work <= _MOST_WORK
        possible &= pattern is None or self.arrangement is not None
        #: The products that take as long as a factorisation.
        self.price = work / _BLAS_SPEED / (2 * linear.columns.size + _OVERHEAD)
        self.price = self.price if possible else np.inf
        self.factorises = self.price < _FEW_PRODUCTS

    def gram(self, linear: Linearised) -> System:
        self.factorises |= self.last is not None and self.last.products > self.price
        if self.factorises and self.arrangement is not None:
            return Banded(linear.gram, self.arrangement, linear.squares)
        if self.factorises:
            return DenseGram(linear)
        columns, transposed, weights = linear.columns, linear.columns.T, linear.weights

        def multiply(step: Array) -> Array:
            change = columns @ step
            return transposed @ (change if weights is None else weights * change)

        self.last = Iterative(multiply, linear.squares, self.out_of_time)
        return self.last

    def exact(self, point: Misfit) -> System | None:
        if not self.factorises:
            return None
        if self.arrangement is None or isinstance(point.curvature, np.ndarray):
            return DenseSystem(point.curvature)
        return Banded(point.curvature, self.arrangement, point.linear.squares)
