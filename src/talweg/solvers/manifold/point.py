"""The objective at a point of the manifold, with its Riemannian derivatives.

Steps are tangent vectors and gradients are covectors, so only a preconditioner divides by a metric.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from talweg.arrays import Array
from talweg.forms.orthogonal import OnManifold

_ONE = np.ones(1)


class Point:
    """`turns` says for each frame whether steps may rotate its columns among themselves."""

    def __init__(self, form: OnManifold, state: Array, turns: tuple[bool, ...]) -> None:
        self.form, self.state, self.turns = form, state, turns
        self.blocks = form.blocks(state)
        self.rest = None if form.rest is None else form.rest.at(form.coordinates(state))
        self.trace_slopes = self._trace_slopes(state)
        self.value = float(self.trace_slopes @ state) / 2
        if self.rest is not None:
            self.value += float(self.rest.value[0])

    def moved(self, step: Array) -> "Point":
        return Point(self.form, self.form.restored(self.state + step), self.turns)

    def _trace_slopes(self, state: Array) -> Array:
        form, slopes = self.form, np.zeros(len(state))
        for trace, block, span in zip(form.traces, form.blocks(state), form.spans, strict=False):
            if trace is not None:
                slopes[span] = trace.gradient(block).ravel()
        return slopes

    @cached_property
    def size(self) -> float:
        """How much the objective has to give: a quick estimate of `terms`."""
        return abs(self.value) + float(abs(self.slopes) @ abs(self.state))

    @cached_property
    def terms(self) -> float:
        """The size of the objective's terms, which sets its rounding error."""
        return self.size + (0.0 if self.rest is None else float(self.rest.magnitudes()[0]))

    @cached_property
    def slopes(self) -> Array:
        """The gradient in the surrounding space."""
        if self.rest is None:
            return self.trace_slopes
        return self.trace_slopes + self.form.slopes(self.rest.gradient(_ONE))

    @cached_property
    def normals(self) -> list[Array]:
        return [f.metric.times(y) for f, y in zip(self.form.frames, self.blocks, strict=True)]

    @cached_property
    def pressures(self) -> list[Array]:
        """For each frame, the mixture of its normals that the gradient holds."""
        parts = zip(self.form.frames, self.blocks, self.form.blocks(self.slopes), strict=True)
        return [frame.paired(y, slopes) for frame, y, slopes in parts]

    @cached_property
    def gradient(self) -> Array:
        return self.projected(self.projected(self.slopes.copy()))

    def projected(self, covector: Array) -> Array:
        """Take away, in place, what no allowed step feels."""
        for i, (frame, part) in enumerate(
            zip(self.form.frames, self.form.blocks(covector), strict=True)
        ):
            y = self.blocks[i]
            pairs = frame.paired(y, part) if self.turns[i] else y.T @ part
            part -= frame.mixed(self.normals[i], pairs)
        return covector

    @cached_property
    def _rest_product(self) -> Callable[[Array], Array] | None:
        return None if self.rest is None else self.rest.hessian_product(_ONE)

    def bend(self, step: Array) -> Array:
        """The Hessian of the Lagrangian times a step, in the surrounding space."""
        form, total = self.form, self._trace_slopes(step)
        if self._rest_product is not None:
            total += form.slopes(self._rest_product(form.coordinates(step, is_direction=True)))
        parts = zip(form.frames, form.blocks(total), form.blocks(step), self.pressures, strict=True)
        for frame, part, move, pressure in parts:
            part -= frame.mixed(frame.metric.times(move), pressure)
        return total

    def hessian(self, step: Array) -> Array:
        return self.projected(self.bend(step))

    def feels_turns(self) -> tuple[bool, ...]:
        """For each frame: False if rotating its columns leaves the objective level here."""
        felt = []
        for frame, y, slopes in zip(
            self.form.frames, self.blocks, self.form.blocks(self.slopes), strict=True
        ):
            if not frame.is_orthogonal or frame.shape[1] == 1:
                felt.append(True)
                continue
            pairs, terms = y.T @ slopes, abs(y).T @ abs(slopes)
            felt.append(not abs(pairs - pairs.T).max() <= 1e-12 * terms.max())
        return tuple(felt)
