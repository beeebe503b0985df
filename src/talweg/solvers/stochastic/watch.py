"""Keep the best point of a run, and notice a learning rate that is too large."""

import numpy as np

from talweg.arrays import Array
from talweg.solvers.stochastic.settings import Stochastic

#: A run is over once the objective has risen by this many times its size.
_RUNAWAY = 1e6


class Diverged(Exception):
    """The objective ran away. The message has the mend."""

    def __init__(self, settings: Stochastic, iteration: int, stable: float | None = None) -> None:
        if not settings.prescribed:
            super().__init__(
                f"The iterates had run away by iteration {iteration + 1}, so the objective may "
                "have no minimum. Add bounds or a penalty, or give another start."
            )
            return
        hint = "" if stable is None else f" to about {float(f'{stable:.1g}'):g}"
        super().__init__(
            f"The learning rate {settings.rate(iteration):g} is too large: the objective diverged "
            f"by iteration {iteration + 1}. Lower `learning_rate`{hint}, or leave it out to have "
            "steps chosen from the data."
        )


class Watch:
    def __init__(self, settings: Stochastic, start: Array, value: float, size: float) -> None:
        """`size` is that of the objective's terms at an unfitted point."""
        self.settings, self.first, self.size = settings, value, size
        self.x, self.least, self.last, self.iteration = start, value, value, 0

    def see(self, x: Array, value: float, iteration: int, stable: float | None = None) -> None:
        self.last, self.iteration = value, iteration
        has_soared = self.settings.prescribed and value > self.first + _RUNAWAY * self.size
        if has_soared or not np.isfinite(value):
            raise Diverged(self.settings, iteration, stable)
        if not value > self.least:
            self.x, self.least = x, value

    def see_batch(self, value: float, iteration: int) -> None:
        """A value on one batch, which is too noisy to judge by itself."""
        if iteration == 0:  # The first batch may have been unusually mild.
            self.size = max(self.size, abs(value))
        self.see(self.x, self.last + (value - self.last) / min(iteration + 1, 50), iteration)

    @property
    def has_plunged(self) -> bool:
        """Whether the objective has fallen further than one with a floor usually can."""
        return self.last < self.first - 10 * self.size

    def best(self, stable: float | None = None) -> tuple[Array, float]:
        """Under bounded slopes nothing overflows: a run only ends far worse than it began."""
        if self.settings.prescribed and self.last > self.first + self.size / 10:
            raise Diverged(self.settings, self.iteration, stable)
        return self.x, self.least
