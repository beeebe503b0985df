"""A model as a `Smooth`, and any normal forms as a `Differentiable`."""

from collections.abc import Sequence

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable
from talweg.forms.smooth import Smooth
from talweg.reformulate.affine import Affine
from talweg.reformulate.model import Layout, Model


def differentiable(rows: Sequence[Affine], layout: Layout) -> Differentiable:
    """The entries of `rows`, end to end, as a function of the flat coordinates."""
    raise NotImplementedError


def limits(model: Model) -> Array:
    """The lower and upper bounds of every coordinate, as two rows."""
    if model.box is not None:
        return model.box.limits
    return np.repeat([[-np.inf], [np.inf]], model.layout.size, axis=1)


def lower(model: Model) -> Smooth:
    """Use it as `model.remember(lower)`. The rows follow the order of `model.conditions`."""
    conditions = model.conditions
    rows = differentiable([model.objective, *(each.excess for each in conditions)], model.layout)
    kinds = np.array([each.is_equality for each in conditions], bool)
    return Smooth(rows, kinds.repeat([each.excess.size for each in conditions]), *limits(model))
