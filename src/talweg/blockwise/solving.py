"""One solve over data in row blocks: the choice of a way, its passes, and its result."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from talweg.arrays import Array
from talweg.attempts import zero_filled
from talweg.explanation import Explanation, explain
from talweg.forms.blockwise import Interrupted
from talweg.inference.blockwise import BlockFit
from talweg.linear.sweeps import Sweeper
from talweg.reformulate import blockwise
from talweg.reformulate.by_rows import ByRows
from talweg.reformulate.given_start import Start, starting_point
from talweg.reformulate.model import Declined
from talweg.results.certificate import UNFINISHED, Status
from talweg.results.result import Result
from talweg.results.traffic import Traffic
from talweg.routes.blockwise import (
    NAME,
    SquaredBlocks,
    infeasibility,
    plan,
)
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver
from talweg.solving import Instance, Statement

REFUSAL = (
    "This model cannot be solved by row blocks, because {}. Its data is never collected unasked: "
    "if it fits in memory, call .compute() on the Dask arrays, or pass NumPy arrays."
)


class Blockwise:
    """A statement for the length of one solve or path. Making it declines what it cannot take."""

    def __init__(
        self,
        statement: Statement,
        values: dict[int, Array],
        extra: Callable[[Any], Any],
        driver: Driver,
    ) -> None:
        self.statement, self.values, self.driver = statement, values, driver
        self.traffic = Traffic()
        self._sweepers: list[Sweeper] = []
        self.rows = ByRows(
            statement.layout, statement.objective, statement.sense, extra, self._sweeper
        )
        #: None if time ran out while totals of the data were being read.
        self.way: Plan | SquaredBlocks | None = None
        with suppress(Interrupted):
            self.way = self.way_at(values)

    def _sweeper(self, arrays: list[Any], roles: list[str]) -> Sweeper:
        self._sweepers.append(Sweeper(arrays, self.traffic, self._watch, roles))
        return self._sweepers[-1]

    def close(self) -> None:
        while self._sweepers:
            self._sweepers.pop().close()

    def _watch(self) -> None:
        if self.driver.out_of_time():
            raise Interrupted

    def way_at(self, values: dict[int, Array]) -> Plan | SquaredBlocks:
        rows = self.rows
        known = rows.known(values)
        try:
            model, factors = rows.model(values, known)
            totals = list(zip(rows.sums, factors, strict=True))
            return plan(model, blockwise.datasets(rows.layout, totals, known, rows.sweeper))
        except Declined:
            if (squared := self.squared(values)) is None:
                raise
            return squared

    def squared(self, values: dict[int, Array]) -> SquaredBlocks | None:
        """The way for any model whose totals are all sums of squares."""
        with suppress(Declined):
            return SquaredBlocks(self.rows, self.rows.known(values))
        return None

    def is_in_doubt(self, result: Result) -> bool:
        """Whether another way is worth trying."""
        driver = self.driver
        has_run_out = driver.max_iter is not None and result.iterations >= driver.max_iter
        return result.status in UNFINISHED and not (has_run_out or driver.limit_reached())

    def condensed(self, way: SquaredBlocks) -> Statement:
        objective, constraints = way.written(way.factors(self.driver))
        return Statement(objective, self.statement.sense, tuple(constraints))

    def solve(self, start: Start, callback: Any = None) -> Result:
        if callback is not None:
            self.driver.callback = self.statement.reporter(self.values, callback)
        return self.finished([self.solve_by(self.way, self.values, start, callback)])[0]

    def solve_by(
        self, way: Any, values: dict[int, Array], start: Start, callback: Any = None
    ) -> Result:
        driver = self.driver
        try:
            if way is None:
                raise Interrupted
            if isinstance(way, SquaredBlocks):
                small = self.condensed(way)
                if callback is not None:
                    driver.callback = small.reporter(values, callback)
                return self.relabelled(Instance(small, values).solve(None, start, driver), way)
            outcome = way.solve(self.flat_start(start), driver)
        except Interrupted:
            outcome = Outcome.failed("")
        result = self.result(outcome, way, values)
        if self.is_in_doubt(result) and (squared := self.squared(values)):
            return better(result, self.solve_by(squared, values, start, callback))
        return result

    def flat_start(self, start: Start) -> Array | None:
        return zero_filled(starting_point(self.statement.layout, start))

    def result(self, outcome: Outcome, way: Any, values: dict[int, Array]) -> Result:
        driver = self.driver
        if outcome.status == Status.FAILED and driver.out_of_time():
            message = f"{driver.stop_message()} No pass over the data was completed."
            outcome = outcome._replace(status=Status.LIMIT, message=message)
        elif outcome.status in UNFINISHED and way.model.conditions and not driver.limit_reached():
            outcome = infeasibility(way.model) or outcome
        result = self.statement.result(outcome, NAME, values, driver)
        return replace(result, _inference=BlockFit(self.statement, way))

    def relabelled(self, result: Result, way: SquaredBlocks) -> Result:
        return replace(result, method=NAME, _inference=BlockFit(self.statement, way))

    def finished(self, results: Any) -> tuple[Result, ...]:
        traffic = copy.copy(self.traffic)
        self.close()
        self.driver = Driver(self.driver.tol)  # Later passes, for statistics, have no time limit.
        return tuple(replace(result, traffic=traffic) for result in results)

    def explain(self) -> Explanation:
        objective, constraints = self.rows.stand_in(self.rows.known(self.values))
        small = Statement(objective, self.statement.sense, tuple(constraints))
        return explain(Instance(small, self.values).model, None, self.way)


def better(first: Result, second: Result) -> Result:
    """Of an unfinished result and a second attempt."""
    is_closer = second.certificate.gap < first.certificate.gap
    return second if second.status not in UNFINISHED or is_closer else first
