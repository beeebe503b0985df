"""What a curve fit is asked to do, whether or not its function can be traced."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.curves.curve import Setup
from talweg.curves.observations import Observations
from talweg.expressions.leaves import Variable
from talweg.reformulate.model import Layout
from talweg.results.result import Result
from talweg.results.snapshot import Snapshot
from talweg.solvers.driver import Driver

KINKED = "the loss has a kink, so curvature does not give the estimate's spread. Use a bootstrap"


class Task(NamedTuple):
    setup: Setup
    variables: list[Variable]
    x: Any
    observations: Observations
    absolute_sigma: bool
    method: Any
    callback: Callable[..., Any] | None

    def predict(self, flat: Array) -> Array:
        return self.setup.curve.numbers(self.x, flat)

    def flat(self, result: Result) -> Array:
        return np.concatenate([result[each] for each in self.variables], axis=None)

    def watch(self, driver: Driver, layout: Layout) -> None:
        """Have the driver show each iteration to the callback, if there is one."""
        if self.callback is not None:
            driver.callback = _NamedSnapshot.reporter(self.callback, layout.slots, 1.0, {})


class _NamedSnapshot(Snapshot):
    def __getitem__(self, name: Any) -> Any:
        if self._values is None or not isinstance(name, str):
            return super().__getitem__(name)
        keys = {slot.name: key for key, slot in self._values.slots.items()}
        return self._values[keys[name]][()]
