"""A row of the table: a seeded problem, the sides that race on it, and how answers are scored.

Nothing at the top of a group's file may import talweg or a peer: no environment holds them all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from benchmarks.task import Layout

UNLIMITED = 100_000  # Iterations: only the tolerance and the time cap may stop a peer.

#: Named arrays or numbers. A string under "status" is shown beside talweg's time.
Answer = Mapping[str, Any]


def ladder(loosest: int, tightest: int) -> tuple[float, ...]:
    return tuple(float(f"1e{power}") for power in range(loosest, tightest - 1, -1))


@dataclass(frozen=True)
class Peer:
    library: str  # As its package is named. The table shows each library's fastest setting.
    setting: str
    fit: Callable[[Any, float], Any]  # Given the task and a tolerance.
    applies: Callable[[Any], bool] = lambda task: True
    tolerances: tuple[float, ...] = ladder(0, -10)  # Loosest first; `(0.0,)` if it has none.
    dense_layout: Layout = "F"  # These two are for rows with a design matrix.
    sparse_layout: Layout = "csc"
    environment: str | None = ".venv-peers"  # None is talweg's own.


class Score(NamedTuple):
    """What an answer is worth. A row fills in the fields that suit it, and all of those count."""

    #: Minimised values, each to be within the row's accuracy of the best side's, relatively.
    objectives: ArrayLike = ()
    #: The least size that an objective's excess is measured against, for optima at or near zero.
    unit: float = 0.0
    #: Of the constraints, relative to the size of their terms; one number, or one per objective.
    violation: ArrayLike = 0.0
    #: The distance from a known truth, to be within the row's accuracy.
    error: float = 0.0
    #: How many of a set of problems or seeds came out right. talweg's time counts only if no peer
    #: has more. A peer that cannot match talweg is timed where it first reached its own most.
    successes: int = 0
    note: str = ""  # Shown in the table.


@dataclass(frozen=True)
class Row:
    """Any problem. Calling a row builds its task, which is never timed."""

    #: Gives the task: any object, the same in every process.
    data: Callable[[], Any]
    talweg: Callable[[Any], Answer]
    #: Likely winners come first, since the fastest so far sets the time cap of the rest.
    peers: Sequence[Peer]
    #: Judges an answer to a task in plain NumPy, so that no side's own arithmetic is trusted.
    score: Callable[[Any, Answer], Score]
    accuracy: float = 1e-6
    #: Gives a small task on which peers import and compile; by default they use the real one.
    miniature: Callable[[], Any] | None = None
    #: Seconds that any side may take, however fast the others are.
    patience: float = 1.0

    def __call__(self) -> Any:
        return self.data()

    def save(self, task: Any, folder: Path) -> None:
        """Leave in `folder` what `load` needs, in a worker's process, to give the same task."""

    def load(self, folder: Path) -> Any:
        return self()

    def warm_up(self, task: Any, peer: Peer) -> None:
        peer.fit(self.miniature() if self.miniature else task, peer.tolerances[0])

    def arrange(self, task: Any, peer: Peer) -> Any:
        """The task in the form that the peer likes best."""
        return task

    def named(self, returned: Any) -> Answer:
        """What a side returned, as named arrays."""
        return returned
