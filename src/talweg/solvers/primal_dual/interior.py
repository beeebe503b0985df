"""Follow the central path: Newton steps on barrier problems whose barrier falls to zero."""

import math
from enum import Enum, auto

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.solvers.driver import Driver
from talweg.solvers.primal_dual.barrier import Barrier
from talweg.solvers.primal_dual.line_search import Filter, Taken, boundary_share
from talweg.solvers.primal_dual.program import Newton, Program, Trial, longest
from talweg.solvers.primal_dual.progress import Progress
from talweg.solvers.primal_dual.restoration import restore
from talweg.solvers.primal_dual.scales import measure

#: How far a dual variable may stray from barrier / gap, as a factor.
_STRAY = 1e10
#: In the variables' lengths: a step that suggests a singular Hessian, a point that calls for new
#: scales, and one that has run off.
_WILD, _OUTGROWN, _DIVERGED = 1e4, 1e2, 1e20
_MOST_STEPS, _MOST_FAILURES = 3000, 2
#: Above this shift of the Hessian, the multipliers are no longer believed.
_INFLATED = 1e8
#: A fall of the barrier that tells active gaps from others, and the power of it that is clear.
_FALL, _CLEAR = 50.0, 0.3


class Stop(Enum):
    CONVERGED = auto()
    LIMIT = auto()
    STALLED = auto()
    INFEASIBLE = auto()
    DIVERGED = auto()


class Path:
    """`push` is how far inside its bounds the start is put, on their scales."""

    def __init__(self, program: Program, point: Evaluation, push: float, driver: Driver) -> None:
        self.program, self.driver = program, driver
        self.now = _inside(program, point, push)
        self.barrier, self.filter = Barrier(program, 10 * push), Filter(program, self.now)
        self._measured = self.now.point.x
        # With no rows to meet, a small model that is still moving after so long has run off.
        few = math.inf if len(program.void) else 500 + 20 * program.form.size
        self.steps, self.allowance = 0, min(_MOST_STEPS, few)
        #: The least shift of the Hessian, which grows while steps have to be cut back.
        self._damping = 0.0
        #: The shift for the next wild step. It falls while the steps that it gives are taken whole.
        self._taming = 1 / _WILD
        #: The latest guess of the active gaps that a few revisions could not mend.
        self.refuted = np.zeros(0, bool)
        self._centre_duals()

    def advance(self, accuracy: float) -> Stop:
        """Take at least one step, and go on until the scaled KKT error is at most `accuracy`."""
        program, barrier, first = self.program, self.barrier, self.steps
        progress = Progress(program, self.now.point.x)
        while not self.driver.limit_reached():
            error, products = self._error(), self.now.gaps * self.duals
            whole = max(error, products.max(initial=0.0) / program.scales.objective)
            if whole <= accuracy and self.steps > first:
                return Stop.CONVERGED
            stuck = progress.is_stuck(self.now.point.x, whole)
            if (
                self.steps >= self.allowance
                or progress.failures > _MOST_FAILURES
                or not math.isfinite(whole)
            ):
                # If it is far from feasible, find out which rows are to blame.
                far = self.now.infeasibility > self.filter.nearly_feasible
                return (far and self._restore(wholly=True)) or Stop.STALLED
            self.steps += 1
            if len(products) and barrier.steer(error, products, accuracy):
                self.filter.entries.clear()
            if not stuck and (taken := self._search(error, accuracy)):
                progress.moves.append(taken.length * program.reach(taken.step.x))
                self._take(taken)
            elif barrier.free:
                barrier.hold(products)
                self.filter.entries.clear()
            elif stop := self._restore():
                return stop
            if self._is_stale():
                if program.growth(self.now.point.x) > _DIVERGED:
                    return Stop.DIVERGED
                self._rescale()
        return Stop.LIMIT

    def refresh(self) -> None:
        """Take new scales if the objective's has shrunk a lot, as it does after a distant start."""
        program, point = self.program, self.now.point
        fresh = measure(program.form, point, self.jacobian, None, 0.0)
        if fresh.objective < 1e-3 * program.scales.objective:
            self._rescale(afresh=True)

    def active_guesses(self) -> list[Array]:
        """Of a gap and its dual, the one that is bound for zero falls with the barrier.

        A single step may only be centring, so the comparison is with a far higher barrier.
        """
        gaps, duals, units = self.now.gaps, self.duals, self.program.gap_scales()
        smaller = gaps / units < duals * units / self.program.scales.objective
        for earlier, ratios in reversed(self._milestones):
            if (fall := earlier / (gaps @ duals)) >= _FALL:
                lead = np.log(duals / gaps / ratios) / np.log(fall)
                likely = np.where(abs(lead) > _CLEAR, lead > 0, smaller)
                others = smaller, likely & (lead > 2 * _CLEAR)
                return [likely, *(each for each in others if (each != likely).any())]
        return [smaller]

    def _is_stale(self) -> bool:
        size = abs(self.now.point.x)
        if (size > _OUTGROWN * self.program.scales.variables).any():
            return True
        # Lesser changes are looked for ever more rarely, since the filter has to begin anew.
        if self.steps == 1 or self.steps.bit_count() > 1:
            return False
        before = abs(self._measured)
        return bool(np.count_nonzero((size > 3 * before) | (3 * size < before)) > len(size) / 5)

    def _rescale(self, *, afresh: bool = False) -> None:
        program, point = self.program, self.now.point
        program.rescale(point, self.jacobian, afresh=afresh)
        self.now, self._measured = program.trial(point, self.now.gaps), point.x
        self.filter = Filter(program, self.now)
        self.barrier.errors.clear()

    def _centre_duals(self) -> None:
        #: At a few earlier points: the sum of the gaps times their duals, and the duals over them.
        self._milestones: list[tuple[float, Array]] = []
        most = self.program.scales.objective / self.program.gap_scales()
        self.duals = np.minimum(self.barrier.weight / self.now.gaps, most)
        self._fit_multipliers()

    def _fit_multipliers(self) -> None:
        """Those of the equalities, by least squares."""
        program, scales, point = self.program, self.program.scales, self.now.point
        #: Of the objective and the rows.
        self.weights = np.eye(1, len(point.value))[0]
        self.multipliers = self.weights[1:]
        self.multipliers[program.inequalities] = self.duals[program.bounds :]
        self.jacobian, equalities = point.jacobian(), program.form.is_equality
        if not equalities.any():
            return
        absent = np.concatenate([program.fixed, ~equalities])
        if system := program.least_squares(point, self.jacobian, absent):
            fitted = system.solve(-self._imbalance(), np.zeros(len(equalities)), rough=True)[1]
            if (abs(fitted) * scales.rows).max() <= 1e3 * len(fitted) * scales.peak:
                self.multipliers += fitted

    def _imbalance(self) -> Array:
        program = self.program
        self._gradient = self.weights @ self.jacobian
        prices = program.on_variables(program.signs * self.duals[: program.bounds])
        return np.where(program.fixed, 0.0, self._gradient - prices)

    def _error(self) -> float:
        """In stationarity and feasibility."""
        scales = self.program.scales
        # Large multipliers bring large rounding errors, and may have no limit.
        typical = float(abs(self.multipliers) @ scales.rows) / max(len(scales.rows), 1)
        dual = (abs(self._imbalance()) * scales.variables).max() / max(scales.peak, typical / 100)
        return float((abs(self.now.residual) / scales.rows).max(initial=dual))

    def _search(self, error: float, accuracy: float) -> Taken | None:
        program, now, barrier = self.program, self.now, self.barrier
        derivatives = self._gradient, self.jacobian, now.point.hessian(self.weights)
        newton = Newton(program, now.gaps, self.duals, derivatives)
        while newton.system.convexify(self._damping):
            self._shift = newton.system.shift
            target = barrier.target(newton, now, error, accuracy)
            step = newton.step(target, now.residual)
            slope = (self.jacobian @ step.x)[0] - barrier.weight * (step.gaps / now.gaps).sum()
            # A wild step is taken whole or not at all: its direction may be rounding error.
            wild = not program.reach(step.x) <= _WILD and self._shift < self._taming
            taken = None
            if math.isfinite(slope):
                taken = self.filter.search(
                    now, newton, step, target, barrier=barrier.weight, slope=float(slope), once=wild
                )
            if taken or not wild:
                return taken
            self._damping, self._taming = self._taming, self._taming / 30
        return None

    def _take(self, taken: Taken) -> None:
        program, (trial, step, length, cuts) = self.program, taken
        if cuts:
            self._taming = 1 / _WILD
        if cuts > 3:
            self.filter.forgive()
        if cuts > 1:
            self._damping = min(max(4 * self._shift, 1e-2), 1e4)
        elif not cuts:
            self._damping = self._damping / 10 if self._damping > 1 / _WILD else 0.0
        if len(trial.gaps):
            share = boundary_share(self.barrier.weight / program.scales.objective)
            dual_length = longest(self.duals, step.duals, share)
            if not cuts and length > 0.3:
                length = dual_length  # Multipliers and duals must balance each other.
            mean, marks = float(self.now.gaps @ self.duals), self._milestones
            if not marks or mean < marks[-1][0] / 3:
                self._milestones = [*marks[-4:], (mean, self.duals / self.now.gaps)]
            duals, central = self.duals + dual_length * step.duals, self.barrier.weight / trial.gaps
            self.duals = np.minimum(np.maximum(duals, central / _STRAY), central * _STRAY)
        self.multipliers += length * step.multipliers
        self.multipliers[program.inequalities] = self.duals[program.bounds :]
        self.now = trial
        self.driver.record(trial.objective, x=trial.point.x)
        # A shift inflates the multipliers, and they the next shift, unless the circle is broken.
        if self._shift > _INFLATED:
            self._fit_multipliers()
        else:
            self.jacobian = trial.point.jacobian()

    def _restore(self, *, wholly: bool = False) -> Stop | None:
        start, weight = self.now, self.barrier.weight
        if start.infeasibility <= 1e-9:
            return Stop.STALLED
        self.filter.remember(start, weight)

        def suffices(trial: Trial) -> bool:
            share = trial.infeasibility / start.infeasibility
            if wholly:
                return share <= 1e-6
            return share <= 1e-3 or (share <= 0.5 and self.filter.admits(trial, weight))

        self.now, restored = restore(self.program, start, suffices, self.driver)
        if not restored:
            return Stop.INFEASIBLE
        if not self.filter.admits(self.now, weight):
            self.filter.entries.clear()
        self._centre_duals()
        return None


def _inside(program: Program, point: Evaluation, push: float) -> Trial:
    """A nearby point strictly within the bounds, and within the domain if `point` is."""
    form = program.form
    while True:
        margins, moved = push * program.scales.variables, point
        x = np.minimum(np.maximum(point.x, form.lower + margins), form.upper - margins)
        if (x != point.x).any():
            moved = program.at(x)
        # A violated row gets as much slack as it lacks, so that the first steps are not blocked.
        gaps = np.maximum(abs(program.clearances(moved)), push * program.gap_scales())
        trial = program.trial(moved, gaps)
        if trial.infeasibility < math.inf or push < 1e-12:
            return trial
        push /= 10
