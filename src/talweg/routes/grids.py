"""What a route is given, and hands back, to choose the default values of a path."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.reformulate.model import Model

NOT_A_FACTOR = "the parameter is not simply a factor on a penalty"


class Family(NamedTuple):
    """A model whose objective is affine in a parameter: at one, at zero, and at any value."""

    one: Model
    zero: Model
    at: Callable[[float], Model]


class Span(NamedTuple):
    """A parameter's largest useful value, and the usual ratio of the smallest to it."""

    largest: float
    ratio: float


def default_grid(name: str, span: Span | str, count: int, ratio: float | None) -> Array:
    """Geometric values for the parameter `name`. A string is the reason that it has no span."""
    if isinstance(span, Span) and 0 < span.largest < np.inf:
        return np.geomspace(span.largest, span.largest * (ratio or span.ratio), count)
    reason = (
        span if isinstance(span, str) else "no value of it moves a penalised coefficient from zero"
    )
    raise ModelError(
        f"There is no default grid for `{name}`: {reason}. "
        "Pass the values: problem.path(parameter, values)."
    )
