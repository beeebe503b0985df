"""Minimise an expectation, and estimate its value at the answer from fresh batches."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expectations import steps
from talweg.expectations.source import Batch, Source, entries_of
from talweg.expressions.expression import BLOCKS
from talweg.reformulate import affine, batches
from talweg.reformulate.curvature import Convexity
from talweg.reformulate.given_start import Start, starting_point
from talweg.reformulate.model import Declined, Model, limits
from talweg.reformulate.smooth.start import defined_start
from talweg.reformulate.steps.point import Values as Evaluated
from talweg.reformulate.steps.reduction import worst_violation
from talweg.results.certificate import SOLVED, SampledCertificate, Status
from talweg.results.result import Result, Values, value_of
from talweg.results.snapshot import Snapshot
from talweg.routes.conflicts import evident_conflict
from talweg.routes.plan import Outcome
from talweg.routes.stochastic import NO_POINT, within
from talweg.solvers.driver import Driver
from talweg.solvers.stochastic.settings import Stochastic
from talweg.solvers.stochastic.watch import Diverged
from talweg.solving import Instance, Statement

#: A pool of batches has about this many entries for each unknown, within these limits.
_POOLED_EACH, _MOST_POOLED, _FEWEST_BATCHES, _MOST_BATCHES = 100_000, 4e6, 4, 4000
#: Unless `batches` is given, steps take this many from a sampler, and at most so many of a stream.
_STEPS, _MOST_STREAMED = 2000, 20_000
#: Past the time limit, judging the point may take this many seconds more.
_GRACE = 0.3
#: A pool's solution is biased unless it has this many rows for each unknown.
_FEWEST_ROWS = 50
#: A gap that rounding leaves on a pool, which is nothing beside the error of sampling.
_CLOSE_ENOUGH = 1e-4


class Expectation:
    def __init__(
        self, statement: Statement, values: Batch, settings: Stochastic, driver: Driver
    ) -> None:
        self.statement, self.values, self.driver = statement, values, driver
        if statement.objective.flags & BLOCKS:
            raise UnsupportedModelError(
                "An expectation cannot hold data in blocks. Let the `stream` yield those rows."
            )
        self.source = Source(statement, settings, driver.random)
        drawn = self.source.for_fitting()
        first = next(drawn)
        self.drawn = itertools.chain([first], drawn)
        # The values that the parameters were declared with need only have the right shape.
        self.instance = Instance(statement, values | first)
        self.model, analysis = self.instance.model, statement.analysis
        changed = {id(node) for p in self.source.parameters for node in analysis.dependents(p)[0]}
        self.changing = [node for node in analysis.changing if id(node) in changed]
        self.is_convex = not self.model.remember(Convexity).obstacle
        wanted = min(_POOLED_EACH * statement.layout.size, _MOST_POOLED) / max(entries_of(first), 1)
        self.pool_size = int(np.clip(wanted, _FEWEST_BATCHES, _MOST_BATCHES))
        self.settings, self.used = settings.using(self._default(settings)), 0
        #: Whether a limit ended the search before its batches did.
        self.is_cut_short = False

    def _default(self, settings: Stochastic) -> str:
        if settings.prescribed:
            return "sgd"
        if settings.stream is not None and not (self.is_convex or self.model.conditions):
            return "adam"  # A mean of local minima need not be near any.
        design = fit.form.design if (fit := steps.linear_fit(self.model)) else None
        is_wide = design and self.pool_size * design.count < _FEWEST_ROWS * design.width
        return "sgd" if is_wide else "sample-average"

    def solve(self, start: Start, callback: Callable[[Snapshot], Any] | None) -> Result:
        if callback is not None:
            self.driver.callback = self.instance.reporter(callback)
        self.statement.analysis.check_designs()
        if (conflict := evident_conflict(self.model, {})) is not None:
            return self._result(Outcome.infeasible(conflict))
        try:
            pools = self.settings.algorithm == "sample-average"
            found = self._by_pools(start) if pools else self._by_steps(start)
        except Diverged as cause:
            found = Outcome.failed(str(cause))
        except Declined as reason:
            raise UnsupportedModelError(f"{reason}. Leave `algorithm` out.") from None
        if not isinstance(found, Outcome):
            return self._judged(found)
        return self._result(found)

    def _result(self, outcome: Outcome) -> Result:
        name, values = str(self.settings.algorithm), self.values
        return replace(self.statement.result(outcome, name, values, self.driver), _inference=None)

    def _model(self, batch: Batch) -> Model:
        analysis, values = self.statement.analysis, self.values | batch
        return self.statement.model(analysis.update(self.instance.forms, self.changing, values))

    def _most(self, default: int) -> int:
        return self.settings.batches or (default if self.settings.sampler else _MOST_STREAMED)

    def _taken(self, default: int) -> Iterator[Batch]:
        most = self._most(default)
        for batch in itertools.islice(self.drawn, most):
            self.used += 1
            yield batch
            if self.driver.limit_reached() and self.used < most:
                self.is_cut_short = True
                return

    def _by_pools(self, start: Start) -> Array | Outcome:
        """Solve the mean of each pool of batches, and average the solutions of a convex model."""
        driver, layout = self.driver, self.statement.layout
        size = self.pool_size
        if not self.is_convex and self.settings.sampler:
            size = self.settings.batches or size
        taken, mean, weight = self._taken(size), np.zeros(layout.size), 0
        while pool := self._pool(taken, size):
            found = self._solved(pool, start)
            if not _is_solved(found):
                self.is_cut_short |= driver.out_of_time()
                # The odd batches at the end may well be too few to have a minimum.
                if weight and (len(pool) < size or driver.out_of_time()):
                    self.used = weight
                    break
                if not (driver.out_of_time() and found._values is not None):
                    return _without_solution(found, len(pool))
            assert found._values is not None
            weight += len(pool)
            if self.is_convex:
                mean += (found._values.flat() - mean) * (len(pool) / weight)
            elif 2 * len(pool) > size or weight == len(pool):
                mean = found._values.flat()
            start = found
            driver.record(self.statement.sense * found.objective, x=mean.copy())
        return np.clip(mean, *limits(self.model))

    def _pool(self, taken: Iterator[Batch], size: int) -> list[affine.Affine]:
        """The batches' objectives. Most of the time that is left is kept for solving them."""
        pool, deadline = [], 0.75 * self.driver.time_left()
        for batch in itertools.islice(taken, size):
            pool.append(self._model(batch).objective)
            if self.driver.time_left() < deadline:
                break
        return pool

    def _solved(self, pool: list[affine.Affine], start: Start) -> Result:
        instance = Instance(self.statement, self.instance.values, self.instance.forms)
        instance.model.objective = affine.combine([(1 / len(pool), each) for each in pool], 1)
        return instance.solve(None, start, self.driver.inner())

    def _by_steps(self, start: Start) -> Array | Outcome:
        settings, model, layout = self.settings, self.model, self.statement.layout
        plane, bounds = batches.plane_of(model), limits(model)
        x = within(plane, defined_start(model, starting_point(layout, start)), *bounds)
        if x is None:
            return Outcome.failed(NO_POINT)
        rest = map(self._model, self._taken(_STEPS)), x, settings, self._most(_STEPS), self.driver
        if settings.prescribed or steps.linear_fit(model) is None:
            return np.clip(steps.by_batches(model, *rest), *bounds)
        return np.clip(steps.by_rows(*rest), *bounds)

    def _judged(self, x: Array) -> Result:
        from scipy.special import stdtrit

        statement, settings, driver = self.statement, self.settings, self.driver
        point, values = Values(statement.layout.slots, x), []
        notes = [f"The point comes from {self.used:,} batches."]
        if self.is_cut_short:
            notes.insert(0, driver.stop_message())
        elif self.source.ended_short:
            notes.append("The stream's last batch was short, and was left out.")
        elif settings.stream is not None and not (settings.batches or self.source.is_spent):
            notes.append("The stream had more: raise `batches` to use them.")
        for batch in self.source.fresh():
            values.append(value_of(statement.objective, point, self.values | batch))
            if len(values) >= 2 and driver.time_left() < -_GRACE:
                break
        if len(values) < 2:
            raise ModelError("The stream left no batches to judge the point with. Lower `batches`.")
        mean, error = float(np.mean(values)), float(np.std(values, ddof=1)) / math.sqrt(len(values))
        if not math.isfinite(mean + error):
            cause = "On fresh batches, the objective is not finite at the point that was found."
            return self._result(Outcome.failed(f"{cause} Add bounds that keep it defined."))
        status = Status.LIMIT if self.is_cut_short else Status.BEST_FOUND
        outcome = Outcome(status, statement.sense * mean, -np.inf, np.inf, x)
        result = self._result(outcome._replace(message=" ".join(notes)))
        width = error * float(stdtrit(len(values) - 1, (1 + settings.confidence) / 2))
        certificate = SampledCertificate(
            "confidence interval",
            result.certificate.bound,
            np.inf,
            worst_violation(self.model.conditions, Evaluated(self.model, x)),
            interval=(mean - width, mean + width),
            confidence=settings.confidence,
            standard_error=error,
            batches=len(values),
        )
        return replace(result, certificate=certificate)


def _is_solved(found: Result) -> bool:
    is_close = found._values is not None and found.certificate.gap < _CLOSE_ENOUGH
    return found.status in SOLVED or (found.status == Status.LIMIT and is_close)


def _without_solution(found: Result, count: int) -> Outcome:
    """Only the constraints are the same for a sample as for the expectation."""
    if found.status == Status.INFEASIBLE:
        return Outcome.infeasible(found.conflict, found.message)
    return Outcome.failed(
        f"The mean over {count:,} batches has no usable solution: its status is {found.status!r}. "
        f"{found.message}".strip()
    )
