"""x @ quadratic @ x / 2 + linear @ x + constant, in a box, with offset - matrix @ x in a cone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from talweg.arrays import Array
from talweg.results.certificate import Status


class Cones(NamedTuple):
    """The cone's parts, in the order of their rows and in Clarabel's conventions."""

    zero: int = 0
    nonnegative: int = 0
    #: The length of each second-order cone, whose first row bounds the norm of the others.
    second_order: tuple[int, ...] = ()
    #: The number of triples with y * exp(x / y) <= z.
    exponential: int = 0
    #: The exponent a of each triple with x**a * y**(1 - a) >= |z|.
    power: tuple[float, ...] = ()
    #: The side of each matrix: its upper triangle by columns, times sqrt(2) off the diagonal.
    semidefinite: tuple[int, ...] = ()


@dataclass(frozen=True)
class Conic:
    """The first `unknowns` coordinates are the user's; the others stand for nonlinear terms."""

    #: A SciPy CSC array with both triangles, or None.
    quadratic: Any
    linear: Array
    constant: float
    #: A SciPy CSC array.
    matrix: Any
    offset: Array
    cones: Cones
    lower: Array
    upper: Array
    unknowns: int
    #: For each row, whether it states a user's constraint; those are all zero or nonnegative rows.
    #: The others define a term, or its domain.
    stated: Array
    #: From the user's coordinates to all, each term at its true value (inf or NaN outside its
    #: domain). There the objective and the stated rows are those of the model as it was written.
    complete: Callable[[Array], Array]


class ConicAnswer(NamedTuple):
    """What a solver showed about a `Conic`."""

    status: Status
    objective: float | None
    bound: float
    gap: float
    violation: float = 0.0
    #: The user's coordinates.
    x: Array | None = None
    #: One for each row, in the dual cone, belonging to `matrix @ x - offset`. For `infeasible`, the
    #: weights of a minimal conflict: among stated rows and prices, only its members are nonzero.
    duals: Array | None = None
    #: For the user's coordinates: positive at a lower bound, negative at an upper one.
    prices: Array | None = None
    #: For `unbounded` and `unattained`, on the user's coordinates.
    direction: Array | None = None
    #: The library that found it.
    backend: str = ""
    message: str = ""
    #: Whether a priced term can shrink for ever at no cost, so that there is no minimiser.
    fading: bool = False
