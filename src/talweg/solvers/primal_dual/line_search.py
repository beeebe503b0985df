"""Waechter and Biegler's filter line search, with second-order corrections."""

from typing import NamedTuple

from talweg.arrays import EPSILON, Array
from talweg.solvers.primal_dual.program import Newton, Program, Step, Trial, longest

_MARGIN, _ARMIJO = 1e-5, 1e-8
_CORRECTIONS = 4
#: A step of this many of the variables' lengths has to meet a stricter test.
_LONG = 10.0


class Taken(NamedTuple):
    trial: Trial
    step: Step
    length: float
    #: How many times the step was cut back.
    cuts: int


class Filter:
    """Accepts a point that beats each remembered one in either infeasibility or merit."""

    def __init__(self, program: Program, start: Trial) -> None:
        self.program = program
        # Infeasibility is measured on the rows' own scales, so these are plain numbers.
        count = max(program.form.size, len(start.residual))
        self.ceiling = max(0.3 * count**0.5, 2 * start.infeasibility)
        self.nearly_feasible = 1e-4 * max(1.0, start.infeasibility)
        self.entries: list[tuple[float, float]] = []
        self._pardons = 5

    def remember(self, point: Trial, barrier: float) -> None:
        gain = _ARMIJO * point.infeasibility * self.program.scales.objective
        self.entries.append(((1 - _MARGIN) * point.infeasibility, point.merit(barrier) - gain))

    def forgive(self) -> None:
        """Old entries can wall a run in. Forgetting them only a few times allows no cycle."""
        if self._pardons:
            self._pardons -= 1
            self.entries.clear()

    def admits(self, trial: Trial, barrier: float) -> bool:
        infeasibility, merit = trial.infeasibility, trial.merit(barrier)
        return infeasibility <= self.ceiling and all(
            infeasibility <= most or merit <= highest for most, highest in self.entries
        )

    def search(
        self,
        now: Trial,
        newton: Newton,
        step: Step,
        target: Array | float,
        *,
        barrier: float,
        slope: float,
        once: bool,
    ) -> Taken | None:
        """`slope` is the merit's along `step`, which `newton` gave for `target`.

        If `once`, the step is not cut back.
        """
        program, unit = self.program, self.program.scales.objective
        share = boundary_share(barrier / unit)
        length = longest(now.gaps, step.gaps, share)
        merit, infeasibility = now.merit(barrier), now.infeasibility
        feasible, reach = infeasibility <= self.nearly_feasible, program.reach(step.x)
        noise = 10 * EPSILON * (abs(now.objective) + abs(barrier * now.room))
        descent = min(max(-slope / program.scales.total, 0.0), 1e100)

        def accepts(trial: Trial) -> bool:
            if not self.admits(trial, barrier):
                return False
            change = trial.merit(barrier) - merit - noise
            if length * reach > _LONG:
                # The local model is trusted this far only if it proves right.
                worse = trial.infeasibility > max(infeasibility, self.nearly_feasible)
                mended = not feasible and trial.infeasibility < 0.9 * infeasibility
                if worse or (slope < 0 and change > 0.1 * length * slope and not mended):
                    return False
            promising = length * descent**2.3 > infeasibility**1.1
            descends = change <= _ARMIJO * length * slope
            if promising and (descends or feasible):
                return descends
            closer = trial.infeasibility <= (1 - _MARGIN) * infeasibility
            if closer or change <= -_ARMIJO * infeasibility * unit:
                self.remember(now, barrier)
                return True
            return False

        shortest = (1e-9 if feasible else 1e-4) / max(reach, 1.0)
        cuts = 0
        while length >= shortest:
            trial = program.moved(now, step, length)
            if accepts(trial) or (reach < 1e-11 and trial.infeasibility <= self.nearly_feasible):
                return Taken(trial, step, length, cuts)
            if (
                not cuts
                and 0 < trial.infeasibility <= self.ceiling
                and trial.infeasibility >= infeasibility
            ):
                # The rows' curvature may be all that spoilt the step: aim off to allow for it.
                residual, taken = now.residual, length
                for _ in range(_CORRECTIONS):
                    residual, before = taken * residual + trial.residual, trial.infeasibility
                    bent = newton.step(target, residual, rough=True)
                    taken = longest(now.gaps, bent.gaps, share)
                    trial = program.moved(now, bent, taken)
                    if accepts(trial):
                        return Taken(trial, bent, taken, 0)
                    if not trial.infeasibility < 0.99 * before:
                        break
            if once:
                break
            length *= 0.5 if length * reach < 1e2 else 0.1
            cuts += 1
        return None


def boundary_share(barrier: float) -> float:
    """How much of its gap a step may use up, for a barrier on the objective's scale."""
    return 1 - min(max(barrier, 1e-8), 0.01)
