"""Refine proposals, and keep the best point and the best bound that survive the certificate."""

import math
from collections.abc import Sequence

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic_certificate import Dual, Judge, Primal
from talweg.results.certificate import ROUNDING
from talweg.solvers.conic.attempts import Attempt, Budget
from talweg.solvers.conic.polish import polish
from talweg.solvers.conic.program import Claim, Program, flush
from talweg.solvers.conic.repair import admissible, repair
from talweg.solvers.conic.restoration import restore

#: The violation that is left by a polish.
TIGHT = 1e-12
#: After a polish, what is this small beside the largest entry is a zero with rounding error.
_DUST = 1e-14
#: Beyond this many nonzeros, a polish on curved cones can cost more than the solve.
_LARGE = 50_000
#: Semidefinite cones whose dense blocks have more entries than this are not polished.
_UNPOLISHABLE = 1_000_000


def _filled(program: Program) -> int:
    return sum((rows.stop - rows.start) ** 2 for rows, _ in program.curved.matrices)


class Evidence:
    """The point and the bound may come from different attempts."""

    def __init__(self, judge: Judge, budget: Budget, leeway: float = math.inf) -> None:
        self.judge, self.budget = judge, budget
        self.tol, self.stop = budget.driver.tol, budget.out_of_time
        #: The largest violation of a feasible point.
        self.leeway = min(leeway, self.tol)
        self.primal: Primal | None = None
        self.dual: Dual | None = None
        self.gap, self.backend = math.inf, ""
        #: Whether Newton's method ran off along a path on which the objective keeps falling.
        self.receding = False
        #: Points that violate a row, for as long as there is none that does not.
        self._near_misses: list[tuple[Primal, str]] = []
        self._drawn = 0

    @property
    def feasible(self) -> bool:
        return self.primal is not None and self.primal.violation <= self.leeway

    @property
    def proved(self) -> bool:
        return self.feasible and self.gap <= self.tol

    def weigh(self, attempt: Attempt) -> None:
        """Try ever costlier refinements of a proposal, until one is proved."""
        proposal, program = attempt.proposal, attempt.program
        x, duals = proposal.x, proposal.duals
        if x is None or duals is None:
            return
        vertex = proposal.vertex and self._offer_cleaned(attempt, x, duals)
        if vertex and self.primal is not None and self.primal.violation <= TIGHT:
            return
        dear = bool(program.curved.size) and program.nonzeros + _filled(program) > _LARGE
        if dear:
            self._take_unpolished(attempt, x, duals)
        if not self.proved:
            self._polish(attempt, x, duals, (1e-9, 1e-14))
        elif dear or vertex:
            # With a proof in hand, exact zeros are worth only one try.
            finer = Evidence(self.judge, self.budget, self.leeway)
            finer._polish(attempt, x, duals, (1e-9,), guesses=2)
            self.receding |= finer.receding
            if finer.proved:
                self.primal, self.dual, self.gap = finer.primal, finer.dual, finer.gap
        if not (self.proved or dear):
            self._take_unpolished(attempt, x, duals)

    def _polish(
        self, attempt: Attempt, x: Array, duals: Array, dampings: Sequence[float], guesses: int = 8
    ) -> None:
        program, solved = attempt.program, attempt.proposal.claim is Claim.SOLVED
        for damping in () if _filled(program) > _UNPOLISHABLE else dampings:
            if self.stop() or (not solved and self.budget.exhausted()):
                break
            if (polished := polish(program, x, duals, damping, self.stop, guesses)) is None:
                break
            if polished.drift is not None:
                self._follow(attempt.point(polished.x), attempt.point(polished.drift))
            if self._offer_cleaned(attempt, polished.x, polished.duals):
                return
            if polished.settled:
                self._mend(attempt, flush(polished.x, _DUST, 1.0), flush(polished.duals, _DUST))
            if self.proved:
                return

    def _take_unpolished(self, attempt: Attempt, x: Array, duals: Array) -> None:
        solved = attempt.proposal.claim is Claim.SOLVED
        for share in (1e-9, 0.0, 1e-7):
            self._offer_point(attempt, flush(x, share, 1.0))
        self._offer_bound(attempt, x, duals)
        self._offer_bound(attempt, np.zeros(len(x)), np.zeros(len(duals)))  # For zero optima.
        if self.feasible and self.dual is not None and not self.dual.terms:
            self._offer_point(attempt, np.zeros(len(x)))
        if solved or self.feasible or not self.budget.exhausted():
            self._mend(attempt, flush(x, _DUST, 1.0), duals)
        if solved:
            self._mend(attempt, flush(x, 1e-9), flush(duals, 1e-9))

    def _mend(self, attempt: Attempt, x: Array, duals: Array) -> None:
        """Make up whichever of a feasible point and a close bound is missing."""
        program = attempt.program
        if program.curved.matrices and not (self.proved or self.stop()):
            mended = repair(program, program.clip(x), duals, self.stop, plain=True)
            self._offer_bound(attempt, *mended)
        if not (self.proved or self.stop()):
            self._offer_bound(attempt, *self.budget.repaired(program, program.clip(x), duals))
        if not self.proved and attempt.proposal.claim is Claim.SOLVED:
            self._offer_point(attempt, restore(program, x, self.budget))
            if not self.proved and self.judge.form.unknowns < len(x):
                self._clear_terms(attempt, x)

    def _clear_terms(self, attempt: Attempt, x: Array) -> None:
        """Raise zeros over the rounding in the terms that they bound, as t in norm(r) <= t."""
        primal = self.judge.primal(attempt.point(attempt.program.clip(x)))
        movable = (x == 0) & (np.arange(len(x)) < self.judge.form.unknowns)
        if self.leeway < primal.violation < math.inf and movable.any():
            true = primal.x / attempt.units.columns
            self._offer_point(attempt, restore(attempt.program, true, self.budget, movable))

    def _offer_cleaned(self, attempt: Attempt, x: Array, duals: Array) -> bool:
        for share in (_DUST, 0.0):
            cleaned = flush(x, share, 1.0)
            self._offer_point(attempt, cleaned)
            self._offer_bound(attempt, cleaned, flush(duals, share, 1.0))
            if self.proved:
                return True
        return False

    def _offer_point(self, attempt: Attempt, x: Array) -> None:
        if not self.proved:
            self._consider(
                self.judge.primal(attempt.point(attempt.program.clip(x))), attempt.backend
            )

    def draw_towards(self, inside: Array) -> None:
        """Move the points that just miss a cone towards one that lies well within it."""
        for primal, backend in self._near_misses[self._drawn :]:
            for share in 10.0 ** np.arange(-15, -5):
                moved = self.judge.primal(primal.x + share * (inside - primal.x))
                if self.proved or moved.violation <= self.leeway:
                    break
            if not self.proved and moved.violation <= self.leeway:
                self._consider(moved, backend)
        self._drawn = len(self._near_misses)

    def _consider(self, new: Primal, backend: str) -> None:
        old = self.primal
        if not math.isfinite(new.objective):
            return
        if new.violation > self.leeway and not self.feasible:
            self._near_misses.append((new, backend))
        if old is None or self._rank(new) < self._rank(old) or self._proves(new):
            self.primal, self.backend = new, backend
            self._update()

    def excuse_rounding(self) -> None:
        """Accept a point that is proved but for rounding in its coordinates.

        It is the last resort: a feasible point or a proof that there is none says more.
        """
        for primal, backend in self._near_misses:
            if self._proves(excused := self.judge.excused(primal, self.tol)):
                self.primal, self.backend = excused, backend
                self._update()
                return

    def _proves(self, primal: Primal) -> bool:
        if self.dual is None or primal.violation > self.leeway:
            return False
        return self.judge.gap(primal, self.dual, self.tol) <= self.tol

    def _rank(self, primal: Primal) -> tuple[float, float]:
        """Feasible points first; and among those, a violation must not buy a lower objective."""
        charge = 0.0 if self.dual is None else 2 * abs(self.dual.duals) @ primal.excess
        margin = primal.violation * abs(primal.objective)
        return max(primal.violation, self.leeway), primal.objective + charge + margin

    def _offer_bound(self, attempt: Attempt, anchor: Array, duals: Array) -> None:
        if self.proved:
            return
        duals = attempt.duals(anchor, admissible(attempt.program, duals))
        new = self.judge.dual(attempt.point(anchor), duals)
        old, gap = self.dual, self.gap
        self.dual = new
        self._update()
        if old is not None and new.bound <= old.bound and not self.proved:
            self.dual, self.gap = old, gap

    def _update(self) -> None:
        if self.primal is not None and self.dual is not None:
            self.gap = self.judge.gap(self.primal, self.dual, self.tol)

    def _follow(self, x: Array, step: Array) -> None:
        """Note whether the objective is no worse, and the rows still hold, far along `step`."""
        step = flush(step[: self.judge.form.unknowns], 1e-6)
        x = x[: len(step)]
        path = [self.judge.primal(x + length * step) for length in (-8.0, 0.0, 10.0, 1e3)]
        before, here, *beyond = (point.objective for point in path)
        level = here + ROUNDING * abs(here)
        if step.any() and here < before and max(beyond) <= level:
            self.receding |= all(point.violation <= self.tol for point in path[1:])
