"""What a callback is shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from talweg.arrays import Array
from talweg.errors import NoValueError
from talweg.results.result import Values, value_of


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One iteration. On a local route, `snapshot[expression]` is its value at the iterate."""

    iteration: int
    seconds: float
    objective: float
    gap: float
    _values: Values | None = field(repr=False)
    _parameters: Mapping[int, Array] = field(repr=False)

    def __getitem__(self, expression: Any) -> Any:
        if self._values is None:
            raise NoValueError(
                "This route iterates on a reformulated problem, so its steps have no values. "
                'To watch the variables, choose a local method such as method="newton".'
            )
        return value_of(expression, self._values, self._parameters)
