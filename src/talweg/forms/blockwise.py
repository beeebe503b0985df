"""Fits whose rows are held in blocks that are never in one place together.

The objective is a sum over the blocks, plus a part that has no rows. An engine sees the rows only
through a `Sweep`, which is one pass over the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from talweg.arrays import Array
from talweg.forms.piecewise import Piecewise
from talweg.functions.equalities import Equalities
from talweg.functions.penalty import Penalty
from talweg.functions.weighted import Loss
from talweg.linear.design import Design
from talweg.linear.tiles import Tiled

Summary = TypeVar("Summary")


class Interrupted(Exception):
    """A sweep was abandoned because time ran out."""


class Sweep(Protocol):
    def __call__(
        self,
        task: Callable[[int, Any], Summary],
        combine: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        """Run task(index, rows) on each block that has rows, and combine the results in order.

        Both functions can be pickled and keep no state. `combine` is associative, and may write
        over its arguments.
        """


class SmoothRows(NamedTuple):
    """One block's share of an objective: loss(design @ x) + constant."""

    design: Design
    loss: Loss
    constant: float = 0.0


class KinkedRows(NamedTuple):
    """One block's share of an objective: the rows of a `Piecewise`, with finite boxes."""

    rows: Tiled
    offset: Array
    low: Array
    high: Array
    constant: float = 0.0


@dataclass(frozen=True)
class BlockComposite:
    """A `Composite` whose blocks are `SmoothRows`, all on the coordinates of `penalty`."""

    sweep: Sweep
    #: The rows in all the blocks, or a guess. It only sets the size of samples.
    count: int
    #: Whether the last coordinate is an intercept, as in every block's design.
    intercept: bool
    is_quadratic: bool
    penalty: Penalty
    constant: float = 0.0
    equalities: Equalities | None = None


@dataclass(frozen=True)
class BlockPiecewise:
    """A `Piecewise` whose blocks are `KinkedRows`, all on the coordinates of `rest`."""

    sweep: Sweep
    #: The rows in all the blocks, or a guess. It only sets the size of samples.
    count: int
    #: The penalty, the constant, and any rows in memory, such as constraints. It has no peaks.
    rest: Piecewise
