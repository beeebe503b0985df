"""Why a problem is infeasible."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import NoValueError


@dataclass(frozen=True, eq=False, repr=False)
class Conflict(Sequence[Any]):
    """Constraints that cannot all hold, though they could without any one of the rows listed.

    A bound given to `Variable` appears as a constraint of its own.
    """

    constraints: tuple[Any, ...]
    #: For each constraint, in its shape: the multipliers of the rows that add up to a falsehood.
    _weights: tuple[Array, ...]

    def weights(self, constraint: Any) -> Array:
        """The weight of each of the constraint's rows in the proof; zero for rows outside it."""
        for member, weights in zip(self.constraints, self._weights, strict=True):
            if member.key == getattr(constraint, "key", None):
                return weights.copy()
        raise NoValueError(f"`{constraint}` is not part of the conflict.")

    def rows(self, constraint: Any) -> list[Any]:
        """The constraint's rows that take part: integers, or tuples if it has several axes."""
        places = np.argwhere(np.atleast_1d(self.weights(constraint))).tolist()
        return [place[0] if len(place) == 1 else tuple(place) for place in places]

    def __getitem__(self, index: Any) -> Any:
        return self.constraints[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.constraints)

    def __len__(self) -> int:
        return len(self.constraints)

    def __contains__(self, constraint: object) -> bool:
        return any(member.key == getattr(constraint, "key", None) for member in self.constraints)

    def __repr__(self) -> str:
        lines = []
        for constraint, weights in zip(self.constraints[:20], self._weights, strict=False):
            rows = self.rows(constraint)
            listed = ", ".join(map(str, rows[:8])) + f" and {len(rows) - 8} more" * (len(rows) > 8)
            plural = "s" * (len(rows) > 1)
            lines.append(f"{constraint}, row{plural} {listed}" if weights.ndim else str(constraint))
        return "\n".join(lines + [f"... and {len(self) - 20} more"] * (len(self) > 20))
