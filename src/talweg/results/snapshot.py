"""What a callback is shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from talweg.arrays import Array
from talweg.errors import ModelError, NoValueError
from talweg.results.certificate import Iterate
from talweg.results.result import Slot, Values, value_of


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One iteration. On a local route, `snapshot[expression]` is its value at the iterate."""

    iteration: int
    seconds: float
    objective: float
    gap: float
    _values: Values | None = field(repr=False)
    _parameters: Mapping[int, Array] = field(repr=False)

    @classmethod
    def reporter(
        cls,
        callback: Callable[["Snapshot"], Any],
        slots: Mapping[int, Slot],
        sense: float,
        parameters: Mapping[int, Array],
    ) -> Callable[[Iterate, Any], Any]:
        """The user's callback, as a driver calls it."""
        if not callable(callback):
            raise ModelError(f"`callback` has to be a function of one argument, not {callback!r}.")
        size = sum(slot.size for slot in slots.values())

        def report(line: Iterate, x: Array | None) -> Any:
            point = None if x is None else Values(slots, x[:size].copy())
            return callback(cls(*line[:2], sense * line.objective, line.gap, point, parameters))

        return report

    def __getitem__(self, expression: Any) -> Any:
        if self._values is None:
            raise NoValueError(
                "This route iterates on a reformulated problem, so its steps have no values. "
                'To watch the variables, choose a local method such as method="newton".'
            )
        return value_of(expression, self._values, self._parameters)
