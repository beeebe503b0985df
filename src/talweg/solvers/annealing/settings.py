"""What a user can choose about annealing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.solvers.exploration import check_count
from talweg.solvers.method import Method


@dataclass(frozen=True, kw_only=True)
class Annealing(Method):
    """Simulated annealing: a search for the global minimum that needs only function values.

    Each chain draws a neighbour of its point, and moves there if that is no worse, or else with
    probability exp(-rise / temperature). Whatever is left out adapts itself to the problem.

    `temperature(t)` gives the temperature of step t = 0, 1, ..., in the objective's unit.
    `neighbour(x, random)` draws a point near `x`, the variables' entries end to end, from a NumPy
    generator; one outside the bounds is refused unseen. With either of these there is one run from
    the start, by default of one chain. `steps` is how many each of the `chains` takes in all;
    otherwise `effort` multiplies the default number. `finish` descends from the best points.
    """

    route = name = "annealing"

    temperature: Callable[[int], float] | None = None
    neighbour: Callable[[Array, np.random.Generator], Any] | None = None
    chains: int | None = None
    steps: int | None = None
    effort: float = 1.0
    finish: bool = True

    def __post_init__(self) -> None:
        examples = {
            "temperature": "lambda t: 10 * 0.999**t",
            "neighbour": "lambda x, random: x + random.normal(0, 0.1, x.shape)",
        }
        for name, example in examples.items():
            if not ((given := getattr(self, name)) is None or callable(given)):
                raise ModelError(f"`{name}` is a function, such as `{example}`, not {given!r}.")
        for name in ("chains", "steps"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        if not (isinstance(self.effort, Real) and 0 < float(self.effort) < math.inf):
            raise ModelError(f"`effort` has to be a positive number, not {self.effort!r}.")
        if not isinstance(self.finish, bool | np.bool_):
            raise ModelError(f"`finish` is True or False, not {self.finish!r}.")

    @property
    def is_adaptive(self) -> bool:
        return self.temperature is None and self.neighbour is None
