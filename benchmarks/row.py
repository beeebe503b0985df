"""A row of the table: a model, its data, and the peers that talweg races on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.models import solve
from benchmarks.task import Fit, Layout, Model, Task

UNLIMITED = 100_000  # Iterations: only the tolerance and the time cap may stop a peer.


def ladder(loosest: int, tightest: int) -> tuple[float, ...]:
    return tuple(float(f"1e{power}") for power in range(loosest, tightest - 1, -1))


@dataclass(frozen=True)
class Peer:
    library: str  # As its package is named. The table shows each library's fastest setting.
    setting: str
    fit: Callable[[Task, float], Fit]
    applies: Callable[[Task], bool] = lambda task: True
    tolerances: tuple[float, ...] = ladder(0, -10)
    dense_layout: Layout = "F"
    sparse_layout: Layout = "csc"
    environment: str | None = ".venv-peers"  # None is talweg's own.


@dataclass(frozen=True)
class Row:
    """Calling a row builds its seeded task, in talweg's layout."""

    model: Model
    #: Gives the design, the response and, if the model has them, the costs.
    data: Callable[[], tuple[Any, ...]]
    #: Likely winners come first, since the fastest so far sets the time cap of the rest.
    peers: Sequence[Peer]
    #: In the unit of the model's `mu_max`.
    mus: Sequence[float] = (1.0,)
    intercept: bool = False
    talweg: Callable[[Task], Fit] = solve

    def __call__(self) -> Task:
        return Task(self.model, *self.data(), intercept=self.intercept).at(*self.mus)
