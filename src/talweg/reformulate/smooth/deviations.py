"""Recognise an objective as absolute or quantile deviations of residuals, or their largest."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.deviations import Absolute, Deviations, Largest
from talweg.functions.piecewise import Abs, Max, Pinball
from talweg.functions.reductions import Norm
from talweg.reformulate.affine import Affine, Call, concatenate, unwrap
from talweg.reformulate.model import Model, limits
from talweg.reformulate.smooth.lowering import differentiable
from talweg.reformulate.smooth.residuals import weighted_terms

#: Each step is a dense linear program in the coordinates.
_MOST_COORDINATES = 150


class Kinked(NamedTuple):
    name: str
    residuals: Affine
    constant: float
    #: The slopes on each side of zero, as two rows; None for the largest magnitude.
    slopes: Array | None

    def lower(self, model: Model) -> Deviations:
        rows = differentiable([self.residuals], model.layout)
        if self.slopes is None:
            return Largest(rows, limits(model), self.constant)
        return Absolute(rows, limits(model), self.slopes[0], self.slopes[1], self.constant)


def kinked_fit(model: Model) -> Kinked | None:
    terms = list(weighted_terms(model.objective))
    if not terms or model.layout.size > _MOST_COORDINATES:
        return None
    constant = float(spread(model.objective.offset, 1)[0])
    if len(terms) == 1 and (compared := _compared(terms[0][0])) and np.min(terms[0][1]) > 0:
        return Kinked("minimax fit", compared.scaled(terms[0][1]), constant, None)
    parts, slopes, name = [], [], "least absolute deviations"
    for source, weights in terms:
        function, sides = source.function, (-1.0, 1.0)
        if isinstance(function, Pinball) and 0 < function.quantile < 1:
            name, sides = "quantile regression", (function.quantile - 1, function.quantile)
        elif not isinstance(function, Abs):
            return None
        each = spread(weights, source.size)
        # A kink on the coordinates themselves calls for exact zeros, which these steps do not give.
        if each.min() < 0 or not source.args[0].calls:
            return None
        parts.append(source.args[0].take(None if each.all() else each.nonzero()[0]))
        slopes.append(np.outer(sides, each[each > 0]))
    return Kinked(name, concatenate(parts), constant, np.hstack(slopes))


def _compared(source: Call) -> Affine | None:
    """The residuals, if the call is their largest magnitude."""
    if source.size != 1:
        return None
    if source.function == Norm(np.inf):
        return source.args[0]
    wrapped = unwrap(source.args[0]) if isinstance(source.function, Max) else None
    if wrapped and isinstance(wrapped.function, Abs) and np.min(wrapped.scale) >= 0:
        return None if source.args[0].has_offset else wrapped.inner.scaled(wrapped.scale)
    return None
