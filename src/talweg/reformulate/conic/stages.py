"""Linear maps that are sparse step by step but dense as a whole, such as x - mean(x) or cumsum(x).

The result of each step but the last gets coordinates of its own.
"""

import numpy as np

from talweg.linear import algebra
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.operators import AlongAxis, CumulativeSum

#: A map with fewer entries than this is written out as it is.
SMALL = 4096
#: A product is avoided if it has this many times the entries of its factors.
_FILL = 4

#: A step takes u to y = then(first @ u), where `then` is a running sum or None.
Step = tuple[LinearMap, AlongAxis | None]


def steps_of(linear: LinearMap) -> tuple[list[Step], LinearMap]:
    """The steps whose results are named, innermost first, and the map of the last result."""
    if not isinstance(linear, algebra.Chain | AlongAxis) or linear.stored_size() < SMALL:
        return [], linear
    steps: list[Step] = []
    inner: LinearMap = Selection(linear.shape[1])
    for factor in reversed(algebra.factors_of(linear)):
        if isinstance(factor, AlongAxis) and isinstance(factor.inner, CumulativeSum):
            steps.append((inner, factor))
            inner = Selection(factor.shape[0])
        elif algebra.Chain((factor, inner)).stored_size() > _FILL * (
            factor.stored_size() + inner.stored_size()
        ):
            steps.append((inner, None))
            inner = factor
        else:
            inner = algebra.compose(factor, inner)
    return steps, inner


def differences(running_sum: AlongAxis) -> Entries:
    """The map that undoes a running sum."""
    places = np.arange(running_sum.shape[0]).reshape(running_sum.before, -1, running_sum.after)
    every, later, earlier = places.ravel(), places[:, 1:].ravel(), places[:, :-1].ravel()
    signs = np.repeat([1.0, -1.0], [len(every), len(later)])
    return Entries(np.append(every, later), np.append(every, earlier), signs, running_sum.shape)


def staged_size(linear: LinearMap) -> float:
    """About how many entries the map takes when it is written in steps."""
    if (whole := linear.stored_size()) < SMALL:
        return whole
    total = 0.0
    for _, part in algebra.parts_of(linear):
        steps, last = steps_of(part)
        total += last.stored_size() + sum(m.stored_size() + 2 * m.shape[0] for m, _ in steps)
    return total
