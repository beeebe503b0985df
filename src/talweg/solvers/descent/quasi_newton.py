"""Directions from an inverse Hessian that is learnt from steps and the gradient's changes."""

from abc import abstractmethod

import numpy as np
from scipy.linalg import blas

from talweg.arrays import EPSILON, Array
from talweg.forms.smooth import Smooth
from talweg.solvers.descent.directions import Scaled, completed, near_bounds
from talweg.solvers.descent.point import Point
from talweg.solvers.descent.steps import Move
from talweg.solvers.driver import Driver


class QuasiNewton(Scaled):
    """The estimate lives in scaled coordinates, where it begins as a multiple of the identity."""

    def __init__(self, form: Smooth, driver: Driver) -> None:
        super().__init__(form, driver)
        self.updates = 0

    @abstractmethod
    def multiply(self, vector: Array) -> Array: ...

    @abstractmethod
    def update(self, step: Array, change: Array, curvature: float) -> None:
        """Make the estimate take `change` to `step`. The first update starts it afresh."""

    def propose(self, point: Point) -> Array:
        gain, gradient = self.known_gain(point), point.gradient
        held = near_bounds(point, gain * self.diagonal) if self.form.bounded else None
        if held is not None:
            gradient = gradient * held.free
        if not self.updates:
            step = -gain * self.diagonal * gradient
        elif self.is_scaled:
            step = self.scales * self.multiply(-self.scales * gradient)
        else:
            step = self.multiply(-gradient)
        return completed(point, step, held)

    def learn(self, before: Point, move: Move) -> None:
        self.grow_older(move.point)
        step, change = move.point.change_since(before)
        curvature = float(step.dot(change))
        if not -EPSILON * step.dot(before.gradient) < curvature < np.inf:
            self.gain *= move.length if not self.updates else 1.0
            return
        if self.is_scaled:
            step, change = step / self.scales, change * self.scales
        gain = curvature / change.dot(change)
        if 0 < gain < np.inf:
            self.gain = float(gain)
            self.update(step, change, curvature)
            self.updates += 1

    def forget(self) -> None:
        super().forget()
        self.updates = 0


class FullMemory(QuasiNewton):
    """BFGS. Only the upper triangle of `inverse` is kept."""

    inverse: Array

    def multiply(self, vector: Array) -> Array:
        return blas.dsymv(1.0, self.inverse, vector)

    def update(self, step: Array, change: Array, curvature: float) -> None:
        if not self.updates:
            self.inverse = np.zeros((len(step), len(step)), order="F")
            np.fill_diagonal(self.inverse, self.gain)
        image = self.multiply(change)
        ratio = change.dot(image) / curvature
        # BFGS corrects an estimate that is too large quickly, but one that is too small slowly.
        if 0 < ratio < 0.5:
            self.inverse /= ratio
            image, ratio = image / ratio, 1.0
        partner = (1 + ratio) / 2 * step - image
        self.inverse = blas.dsyr2(1 / curvature, step, partner, a=self.inverse, overwrite_a=True)


class LimitedMemory(QuasiNewton):
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel: three passes over the pairs a step.

    The form needs the inverse of the triangle of products step[i] @ change[j], i <= j. Dropping
    the oldest pair only deletes a row and a column of that inverse, and a new pair adds a column,
    so the pairs can sit in a ring and nothing is ever solved or shifted.
    """

    def __init__(self, form: Smooth, driver: Driver, memory: int) -> None:
        super().__init__(form, driver)
        self.memory = memory
        #: The steps, and below them the changes.
        self.pairs = np.zeros((2 * memory, form.size))
        self.inverse_triangle, self.change_products = np.zeros((2, memory, memory))
        self.curvatures, self.weights = np.zeros(memory), np.zeros(2 * memory)

    def multiply(self, vector: Array) -> Array:
        memory, gain, weights = self.memory, self.gain, self.weights
        products = self.pairs.dot(vector)
        first = self.inverse_triangle.dot(products[:memory])
        second = gain * (self.change_products.dot(first) - products[memory:])
        weights[:memory] = (second + self.curvatures * first).dot(self.inverse_triangle)
        weights[memory:] = -gain * first
        return blas.daxpy(vector, weights.dot(self.pairs), a=gain)

    def update(self, step: Array, change: Array, curvature: float) -> None:
        memory, inverse = self.memory, self.inverse_triangle
        if not self.updates:
            inverse[:] = self.pairs[:] = self.change_products[:] = 0.0
        slot = self.updates % memory
        self.pairs[slot], self.pairs[memory + slot] = step, change
        products = self.pairs.dot(change)
        inverse[slot] = inverse[:, slot] = 0.0
        inverse[:, slot] = inverse.dot(products[:memory]) / -curvature
        inverse[slot, slot], self.curvatures[slot] = 1 / curvature, curvature
        self.change_products[slot] = self.change_products[:, slot] = products[memory:]
