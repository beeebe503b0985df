"""Put a form to one library after another, in one set of units after another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic_certificate import BALANCED
from talweg.interrupts import Overdue
from talweg.solvers.conic.apart import run_apart
from talweg.solvers.conic.backends import (
    OUT_OF_TIME,
    TOO_LONG,
    Backend,
    Effort,
    clarabel,
)
from talweg.solvers.conic.choice import NAMES, choose, has_long_blocks, is_deaf
from talweg.solvers.conic.cholesky import cholesky
from talweg.solvers.conic.presolve import Presolved
from talweg.solvers.conic.program import Claim, Program, Proposal
from talweg.solvers.conic.repair import repair
from talweg.solvers.conic.scaling import (
    Units,
    given_units,
    natural_units,
    units_at,
    without_far_limits,
)
from talweg.solvers.driver import Driver


@dataclass
class Budget:
    """The driver's limits, shared by every library call of one solve."""

    driver: Driver
    spent: int = 0
    #: What each call on the problem itself came to, for the message if none is certified.
    log: list[str] = field(default_factory=list)
    #: Whether a library has found that its next iteration would overrun the time limit.
    overdue: bool = False

    def out_of_time(self) -> bool:
        return self.overdue or self.driver.out_of_time()

    def exhausted(self) -> str:
        """The limit that has been reached, or an empty string."""
        most = self.driver.max_iter
        if most is not None and self.spent >= most:
            return f"max_iter={most}"
        if self.overdue:
            return f"time_limit={self.driver.time_limit:g}"
        return self.driver.limit_reached()

    def settle(self, objective: float | None, gap: float) -> None:
        """If `max_iter` is used up, record the iterations that the libraries did not report."""
        driver = self.driver
        while self.spent >= (driver.max_iter or math.inf) and not driver.limit_reached():
            driver.record(math.nan if objective is None else objective, gap)

    def run(
        self, backend: Backend, program: Program, accuracy: float, unit: float = math.nan
    ) -> Proposal:
        """`unit` is the scale of the objective, or NaN if it is not the user's."""
        driver = self.driver
        left = None if driver.max_iter is None else min(driver.max_iter - self.spent, 2**31 - 1)

        def report(objective: float, gap: float) -> bool:
            if math.isfinite(unit) and len(driver.history) + 1 != driver.max_iter:
                driver.record(objective / unit, gap)
            return driver.stopped

        effort = Effort(accuracy, max(driver.time_left(), 0), left, report, attended=True)
        try:
            proposal = None if is_deaf(backend, program) else backend(program, effort)
            if proposal is None or proposal.outcome == TOO_LONG:
                effort = effort._replace(seconds=max(driver.time_left(), 0), attended=False)
                proposal = run_apart(backend, program, effort)
        except (KeyboardInterrupt, SystemExit):
            raise
        except Overdue:
            proposal = Proposal(Claim.UNFINISHED, OUT_OF_TIME)
        except BaseException as error:  # A panic in Rust is not an Exception.
            proposal = Proposal(Claim.UNFINISHED, f"{type(error).__name__} ({error})")
        self.spent += proposal.iterations
        self.overdue |= proposal.outcome == OUT_OF_TIME
        if math.isfinite(unit):
            self.log.append(f"{NAMES[backend]}: {proposal.outcome}")
        return proposal

    def repaired(self, program: Program, x: Array, duals: Array) -> tuple[Array, Array]:
        """The result of `repair`, which factors semidefinite blocks as Clarabel does."""
        if not has_long_blocks(program):
            return repair(program, x, duals, self.out_of_time)
        effort = Effort(0.0, max(self.driver.time_left(), 0), None, lambda *_: False)
        done = run_apart(partial(_repair_as_backend, x, duals), program, effort)
        return (x, duals) if done.x is None or done.duals is None else (done.x, done.duals)


def _repair_as_backend(x: Array, duals: Array, program: Program, effort: Effort) -> Proposal:
    with np.errstate(all="ignore"):
        return Proposal(Claim.SOLVED, "Repaired", *repair(program, x, duals, lambda: False))


@dataclass
class Attempt:
    """A proposal for a scaled program, and the way back to the form."""

    backend: str
    proposal: Proposal
    program: Program
    units: Units
    presolved: Presolved

    def point(self, x: Array) -> Array:
        return x * self.units.columns

    def duals(self, anchor: Array, duals: Array) -> Array:
        """Those of the form's rows, among which are the rows that became bounds."""
        program, (rows, columns, objective) = self.program, self.units
        prices = program.gradient(anchor, duals)
        prices[abs(prices) <= BALANCED / 2 * program.gradient_terms(anchor, duals)] = 0.0
        return self.presolved.duals(duals * rows / objective, prices / (columns * objective))


def _versions(program: Program, points: list[Array]) -> Iterator[tuple[Program, Units, bool]]:
    """The program to try, its units, and whether to ask for extra accuracy.

    The caller appends each trial point to `points`.
    """
    natural = natural_units(program)
    yield program, natural, False
    yield program, natural, True
    if relaxed := without_far_limits(program, natural):
        yield relaxed, natural_units(relaxed), False
    for strict in (False, True):
        if points:
            yield program, units_at(program, natural, points[-1]), strict
        yield program, given_units(program), strict


def attempts(
    presolved: Presolved, budget: Budget, *, own: bool = False, ray: bool = False
) -> Iterator[Attempt]:
    """Proposals, for as long as the caller is not satisfied. `own` marks the user's objective."""
    libraries = choose(presolved.program, budget.driver, own, ray)
    points: list[Array] = []
    for program, units, strict in _versions(presolved.program, points):
        scaled = units.apply(program)
        for backend in libraries:
            if budget.exhausted():
                return
            accuracy = 1e-12 if strict else 1e-8 if backend in (clarabel, cholesky) else 1e-9
            proposal = budget.run(backend, scaled, accuracy, units.objective if own else math.nan)
            if proposal.x is not None and not math.isfinite(np.add.reduce(proposal.x)):
                proposal = proposal._replace(x=None)
            if proposal.duals is not None and not math.isfinite(np.add.reduce(proposal.duals)):
                proposal = proposal._replace(x=None, duals=None)
            attempt = Attempt(NAMES[backend], proposal, scaled, units, presolved)
            if proposal.x is not None and proposal.claim in (Claim.SOLVED, Claim.UNFINISHED):
                points.append(attempt.point(proposal.x))
            yield attempt
        libraries = [backend for backend in libraries if backend is not cholesky]  # It has one try.
        if budget.exhausted():  # Before more units are worked out.
            return
