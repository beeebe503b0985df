"""The weight of the logarithmic barrier, and how it falls."""

import math

from talweg.arrays import Array
from talweg.solvers.primal_dual.program import Newton, Program, Trial, longest


class Barrier:
    """Chosen afresh at each step while the KKT error falls; otherwise held until its problem is
    solved, which is slower but sure to converge."""

    def __init__(self, program: Program, share: float) -> None:
        self.program = program
        count = program.bounds + len(program.inequalities)
        # The more gaps there are, the sooner one of them blocks a step, so they get more room.
        self.weight = share * min(max(count / 20, 1.0), 10.0) * program.scales.objective
        self.free = count > 0
        self.errors: list[float] = []

    def steer(self, error: float, products: Array, accuracy: float) -> bool:
        """Returns whether the barrier problem changes. `products` are of gaps and duals."""
        unit, errors = self.program.scales.objective, self.errors
        whole = max(error, products.max() / unit)
        if self.free:
            if len(errors) < 4 or whole <= 0.9 * max(errors[-4:]):
                errors.append(whole)
            else:
                self.hold(products)
            return True
        before = self.weight
        while max(error * unit, abs(products - self.weight).max()) <= 10 * self.weight:
            scaled = self.weight / unit
            if scaled <= accuracy / 10:
                break
            self.weight = unit * max(min(0.2 * scaled, scaled**1.5), accuracy / 11)
            self.free = whole <= 0.9 * min(errors, default=math.inf)
        return self.weight < before

    def hold(self, products: Array) -> None:
        self.free, self.weight = False, 0.8 * float(products.mean())

    def target(self, newton: Newton, now: Trial, error: float, accuracy: float) -> Array | float:
        """What the next step should make of each product of a gap and its dual.

        By Mehrotra's rule, a free barrier falls by as much as a step without one would achieve.
        """
        if not self.free:
            return self.weight
        gaps, duals, unit = now.gaps, newton.duals, self.program.scales.objective
        step = newton.step(0.0, now.residual, rough=True)
        primal, dual = longest(gaps, step.gaps, 1.0), longest(duals, step.duals, 1.0)
        mean = float(gaps @ duals) / len(gaps)
        reached = float((gaps + primal * step.gaps) @ (duals + dual * step.duals)) / len(gaps)
        # A barrier far below the other errors would pin the point to the wrong bounds.
        floor = max(min(mean, 0.1 * error * unit), 1e-4 * accuracy * unit)
        self.weight = max(mean * min(reached / mean, 1.0) ** 3, floor)
        if min(primal, dual) < 0.3 or newton.system.shift:
            return self.weight
        return self.weight - step.gaps * step.duals
