"""A point at which a local method can begin."""

import numpy as np

from talweg.arrays import Array
from talweg.reformulate.model import Model
from talweg.reformulate.smooth.lowering import limits


def defined_start(model: Model, given: Array | None) -> Array:
    """The user's start, completed where it is NaN and moved within the bounds."""
    return np.clip(
        np.zeros(model.layout.size) if given is None else np.nan_to_num(given), *limits(model)
    )
