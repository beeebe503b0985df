"""Rows as a function of a few free coordinates, once equations have fixed all the others."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable, Evaluation
from talweg.linear.square import Solve, SquarePart

#: Newton's steps from a prediction, which is given up early, and from a first guess.
_FEW_STEPS, _MANY_STEPS = 12, 60
#: Relative to the states' sizes: a step that leaves only rounding, and one that rounding may cause.
_SETTLED, _NOISY = 1e-14, 1e-8
#: How much the rounding in the equations may grow on its way into the states.
_GROWTH = 30.0


class States(NamedTuple):
    """Which coordinates a model's equalities determine. Those in neither list are fixed."""

    #: In the order of their places on the mesh.
    states: Array
    free: Array
    #: The first coordinate of each run that samples one quantity, and so has one size.
    runs: Array

    def lengths(self, x: Array) -> Array:
        """The size of each state's quantity; zero if that is zero throughout."""
        sizes = np.maximum.reduceat(abs(x), self.runs)
        return sizes.repeat(np.diff(self.runs, append=len(x)))[self.states]


class Linearisation:
    """How the states answer a change in the equations, which are the last rows, at one point."""

    def __init__(self, point: Evaluation, split: States, part: SquarePart | None = None) -> None:
        self.point, self.split, jacobian = point, split, point.jacobian()
        if isinstance(jacobian, np.ndarray):  # Its zeros are kept, since they may not stay zero.
            height, width = jacobian.shape
            pattern = np.tile(np.arange(width), height), np.arange(height + 1) * width
            jacobian = sp.csr_array((jacobian.ravel(), *pattern), shape=jacobian.shape)
        self.jacobian, self.first = jacobian, len(point.value) - len(split.states)
        self.part = part or SquarePart(jacobian, self.first, split.states)
        lengths = split.lengths(point.x)
        lengths[lengths == 0] = lengths.max() or 1.0
        self.solve: Solve | None = self.part.factor(jacobian, lengths)

    def correction(self, point: Evaluation) -> Array:
        """The change of the states that would meet the equations at a nearby point."""
        assert self.solve is not None
        return self.solve(-point.value[self.first :], False)

    @cached_property
    def tangents(self) -> Array:
        """In columns, how every coordinate follows each free one."""
        assert self.solve is not None
        states, free, _ = self.split
        tangents = np.zeros((len(self.point.x), len(free)))
        if len(free):
            tangents[free, np.arange(len(free))] = 1.0
            tangents[states] = self.solve(-(self.jacobian @ tangents)[self.first :], False)
        return tangents

    def completed(self, weights: Array) -> Array:
        """Weights of the first rows, and then the multipliers that cancel their pull on states."""
        assert self.solve is not None
        whole = np.concatenate([weights, np.zeros(len(self.split.states))])
        whole[self.first :] = self.solve(-self.point.gradient(whole)[self.split.states], True)
        return whole

    def hessian(self, weights: Array) -> Array:
        """That of the first rows' weighted sum, along the free coordinates."""
        product = self.point.hessian_product(self.completed(weights))
        hessian = np.array([product(column.copy()) for column in self.tangents.T]) @ self.tangents
        return (hessian + hessian.T) / 2


class Implicit(Differentiable):
    """It follows one branch of solutions from point to point, so it serves a single solve."""

    def __init__(self, rows: Differentiable, split: States, expired: Callable[[], bool]) -> None:
        self.rows, self.split, self.expired = rows, split, expired
        self.shape = rows.shape[0] - len(split.states), len(split.free)
        #: The last solution whose derivatives were asked for. The next one is predicted from it.
        self.base: ImplicitAt | None = None
        self._part: SquarePart | None = None

    def linearised(self, point: Evaluation) -> Linearisation:
        linear = Linearisation(point, self.split, self._part)
        self._part = linear.part
        return linear

    def settled(self, x: Array, steps: int = _MANY_STEPS) -> "ImplicitAt | None":
        """Solve the equations from `x` by Newton's method, damped until its next step shrinks."""
        split, point, linear = self.split, self.rows.at(x), None
        step, share = np.zeros(0), 1.0
        for _ in range(steps):
            if fresh := linear is None:
                linear = self.linearised(point)
                if linear.solve is None or self.expired():
                    return None
                step = linear.correction(point)
            assert linear is not None
            x = point.x.copy()
            x[split.states] += share * step
            lengths = np.maximum(split.lengths(x), split.lengths(point.x)) + 1e-300
            trial, size = self.rows.at(x), float((abs(step) / lengths).max())
            if size <= _SETTLED:
                return ImplicitAt(self, trial, linear if fresh else None)
            following = linear.correction(trial)
            left = float((abs(following) / lengths).max())
            if size <= _NOISY and (left <= _SETTLED or (fresh and left > 0.1 * size)):
                return ImplicitAt(self, trial, linear if fresh and size <= 1e-11 else None)
            if left <= (1 - share / 4) * size:
                point, step, share = trial, following, min(4 * share, 1.0)
                linear = linear if left <= 1e-3 * size else None
            elif not fresh and linear.point is not point:
                linear = None
            elif (share := share / 4) < (1e-5 if steps > _FEW_STEPS else 0.2):
                return None
        return None

    def at(self, x: Array) -> Evaluation:
        assert self.base is not None
        base = self.base
        if np.array_equal(x, base.x):
            return base
        for guess in base.point.x + base.linear.tangents @ (x - base.x), base.point.x.copy():
            guess[self.split.free] = x
            if found := self.settled(guess, _FEW_STEPS):
                return found
        return ImplicitAt(self, self.rows.at(guess), None, defined=False)

    def feels(self, x: Array, coordinates: Array, rows: Array) -> bool | None:
        return None


class ImplicitAt(Evaluation):
    def __init__(
        self, form: Implicit, point: Evaluation, linear: Linearisation | None, defined: bool = True
    ) -> None:
        self.form, self.point, self._linear, self.defined = form, point, linear, defined
        self.x = point.x[form.split.free]
        self.value = point.value[: form.shape[0]] * (1.0 if defined else math.nan)

    @cached_property
    def linear(self) -> Linearisation:
        linear = self._linear or self.form.linearised(self.point)
        if self.defined and linear.solve is not None:
            self.form.base = self
        else:
            linear.solve = lambda side, transposed: side * math.nan
        return linear

    @cached_property
    def _slopes(self) -> Array:
        return (self.linear.jacobian @ self.linear.tangents)[: len(self.value)]

    def gradient(self, weights: Array) -> Array:
        return weights @ self._slopes

    def tangent(self, direction: Array) -> Array:
        return self._slopes @ direction

    def jacobian(self) -> Any:
        return self._slopes.copy()

    def hessian(self, weights: Array) -> Any:
        return self.linear.hessian(weights)

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        product: Callable[[Array], Array] = self.hessian(weights).dot
        return product

    def magnitudes(self) -> Array:
        return _GROWTH * self.point.magnitudes()[: len(self.value)]

    def kink(self) -> str:
        return self.point.kink()
