"""Solve a problem over data in row blocks, or say why that cannot be done."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg import routes
from talweg.arrays import Array
from talweg.attempts import UNFINISHED, zero_filled
from talweg.errors import ModelError, UnsupportedModelError
from talweg.explanation import Explanation, explain
from talweg.expressions.leaves import Constant, Parameter
from talweg.expressions.rows import NotByRows
from talweg.forms.blockwise import Interrupted
from talweg.functions.penalty import Strength
from talweg.inference.blockwise import BlockFit
from talweg.linear.pages import mapped_bytes
from talweg.linear.row_blocks import is_large_file
from talweg.linear.sweeps import Sweeper
from talweg.reformulate import blockwise
from talweg.reformulate.by_rows import ByRows
from talweg.reformulate.given_start import Start, starting_point
from talweg.reformulate.model import Declined
from talweg.reformulate.terms import Terms
from talweg.results.certificate import Status
from talweg.results.result import Result, table
from talweg.results.traffic import Traffic
from talweg.routes.blockwise import (
    NAME,
    SmoothBlocks,
    SquaredBlocks,
    infeasibility,
    plan,
)
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance, Statement
from talweg.sweeping import Sweep

_REFUSAL = (
    "This model cannot be solved by row blocks, because {}. Its data is never collected unasked: "
    "if it fits in memory, call .compute() on the Dask arrays, or pass NumPy arrays."
)


def by_blocks(
    statement: Statement,
    values: dict[int, Array],
    method: Method | str | None,
    driver: Driver,
    declined: dict[str, str] | None = None,
) -> "Blockwise | None":
    """The way to solve by blocks, if there is data that calls for it.

    Where that cannot be done, mapped files are paged in and `declined` gets the reason. Other data
    in blocks leaves no other way, so its model is refused.
    """
    leaves = [node for node in statement.analysis.changing if type(node) is Constant]
    is_held = any(node.in_blocks for node in leaves)
    extra: Callable[[Any], Any] = mapped_bytes if method == NAME else is_large_file
    if not (is_held or any(extra(node.value) for node in leaves)):
        if method == NAME:
            raise ModelError(f"The method {NAME!r} needs a Dask array or a large memory map.")
        return None
    try:
        if method not in (None, NAME):
            routes.check(method)
            raise Declined(f"the method {method!r} needs all the rows at once")
        return Blockwise(statement, values, extra, driver)
    except (Declined, NotByRows) as reason:
        if is_held or method == NAME:
            raise UnsupportedModelError(_REFUSAL.format(reason)) from None
        if declined is not None:
            declined[NAME] = str(reason)
        return None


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
        sweeper = partial(Sweeper, traffic=self.traffic, watch=self._watch)
        self.rows = ByRows(statement.layout, statement.objective, statement.sense, extra, sweeper)
        #: None if time ran out while totals of the data were being read.
        self.way: Plan | SquaredBlocks | None = None
        with suppress(Interrupted):
            self.way = self._way(values)

    def _watch(self) -> None:
        if self.driver.out_of_time():
            raise Interrupted

    def _way(self, values: dict[int, Array]) -> Plan | SquaredBlocks:
        rows = self.rows
        known = rows.known(values)
        try:
            model, factors = rows.model(values, known)
            totals = list(zip(rows.sums, factors, strict=True))
            return plan(model, blockwise.datasets(rows.layout, totals, known, rows.sweeper))
        except Declined as reason:
            try:
                return SquaredBlocks(rows, known)
            except Declined:
                raise reason from None

    def _condensed(self, way: SquaredBlocks) -> Statement:
        objective, constraints = way.written(way.factors(self.driver))
        return Statement(objective, self.statement.sense, tuple(constraints))

    def solve(self, start: Start, callback: Any = None) -> Result:
        if callback is not None:
            self.driver.callback = self.statement.reporter(self.values, callback)
        return self._finished([self._solve(self.way, self.values, start, callback)])[0]

    def _solve(
        self, way: Any, values: dict[int, Array], start: Start, callback: Any = None
    ) -> Result:
        driver = self.driver
        try:
            if way is None:
                raise Interrupted
            if isinstance(way, SquaredBlocks):
                small = self._condensed(way)
                if callback is not None:
                    driver.callback = small.reporter(values, callback)
                return self._relabelled(Instance(small, values).solve(None, start, driver), way)
            outcome = way.solve(self._start(start), driver)
        except Interrupted:
            outcome = Outcome.failed("")
        return self._result(outcome, way, values)

    def _start(self, start: Start) -> Array | None:
        return zero_filled(starting_point(self.statement.layout, start))

    def _result(self, outcome: Outcome, way: Any, values: dict[int, Array]) -> Result:
        driver = self.driver
        if outcome.status == Status.FAILED and driver.out_of_time():
            message = f"{driver.stop_message()} No pass over the data was completed."
            outcome = outcome._replace(status=Status.LIMIT, message=message)
        elif outcome.status in UNFINISHED and way.model.conditions and not driver.limit_reached():
            outcome = infeasibility(way.model) or outcome
        result = self.statement.result(outcome, NAME, values, driver)
        return replace(result, _inference=BlockFit(self.statement, way))

    def _relabelled(self, result: Result, way: SquaredBlocks) -> Result:
        return replace(result, method=NAME, _inference=BlockFit(self.statement, way))

    def _finished(self, results: Any) -> tuple[Result, ...]:
        traffic = copy.copy(self.traffic)
        self.driver = Driver(self.driver.tol)  # Later passes, for statistics, have no time limit.
        return tuple(replace(result, traffic=traffic) for result in results)

    def path(
        self,
        parameter: Parameter,
        grid: Array | None,
        count: int,
        ratio: float | None,
        start: Start,
    ) -> tuple[Array, tuple[Result, ...]]:
        """The grid, which by default depends on the data, and its results."""
        driver = self.driver
        try:
            with suppress(Declined):
                smooth, scales = self._penalty_path(parameter)
                if grid is None:
                    grid = _default_grid(smooth, scales, count, ratio, driver, parameter)
                return grid, self._finished(self._together(smooth, scales, parameter, grid, start))
            if not self.rows.moves_rows(parameter):
                with suppress(Declined):
                    way = SquaredBlocks(self.rows, self.rows.known(self.values))
                    small = Sweep(self._condensed(way), parameter, self.values, None)
                    grid = small.grid(count, ratio) if grid is None else grid
                    results = small.solve(grid, start, driver)
                    return grid, self._finished(self._relabelled(each, way) for each in results)
        except Interrupted:
            if grid is None:
                raise ModelError(
                    f"There is no default grid for `{parameter.name}`: time ran out in the first "
                    "pass over the data. Raise `time_limit`."
                ) from None
        if grid is None:
            raise _no_grid(parameter, "it is not a factor on the penalty of a smooth loss")
        driver.problems = len(grid)
        return grid, self._finished(self._one_by_one(parameter, grid, start))

    def _penalty_path(self, parameter: Parameter) -> tuple[SmoothBlocks, tuple[bool, bool]]:
        """The plan at one, and whether the parameter scales the kinks and the ridge."""
        rows = self.rows
        dependents, is_affine = rows.analysis.dependents(parameter)
        held = [each.excess for each in rows.constraints]
        held += [bound for each in rows.layout.variables for bound in (each.lower, each.upper)]
        touched = set(map(id, dependents))
        if parameter.shape or rows.moves_rows(parameter) or not is_affine:
            raise Declined
        if not touched.isdisjoint(map(id, held)):
            raise Declined
        at_zero, at_one = (self.values | {parameter.key: np.full((), v)} for v in (0.0, 1.0))
        known = rows.known(at_one)
        (zero, fixed), (one, factors) = rows.model(at_zero, known), rows.model(at_one, known)
        scales = one.remember(Terms).scaled_penalties(Terms(zero))
        if scales is None or fixed != factors:
            raise Declined
        totals = list(zip(rows.sums, factors, strict=True))
        way = plan(one, blockwise.datasets(rows.layout, totals, known, rows.sweeper))
        if not isinstance(way, SmoothBlocks):
            raise Declined
        return way, scales

    def _together(
        self,
        way: SmoothBlocks,
        scales: tuple[bool, bool],
        parameter: Parameter,
        grid: Array,
        start: Start,
    ) -> list[Result]:
        self.driver.problems = len(grid)
        order = np.argsort(-grid, kind="stable")[: np.count_nonzero(grid > 0)].tolist()
        column = grid[order][:, None]
        strengths = Strength(*(column if each else np.ones(column.shape) for each in scales))
        outcomes = way.path(strengths, self._start(start), self.driver)
        results = {
            i: self._result(outcome, way, self.values | {parameter.key: grid[i]})
            for i, outcome in zip(order, outcomes, strict=False)
        }
        others = [i for i in range(len(grid)) if i not in results]
        results |= zip(others, self._one_by_one(parameter, grid[others], start), strict=True)
        return [results[i] for i in range(len(grid))]

    def _one_by_one(self, parameter: Parameter, grid: Array, start: Start) -> list[Result]:
        results = []
        for i in range(len(grid)):
            values, way = self.values | {parameter.key: grid[i, ...]}, None
            try:
                way = self._way(values)
            except (Declined, NotByRows) as reason:
                raise UnsupportedModelError(_REFUSAL.format(reason)) from None
            except Interrupted:
                pass
            results.append(start := self._solve(way, values, start))
        return results

    def explain(self) -> Explanation:
        objective, constraints = self.rows.stand_in(self.rows.known(self.values))
        small = Statement(objective, self.statement.sense, tuple(constraints))
        return explain(Instance(small, self.values).model, None, self.way)


def explanation(statement: Statement, values: dict[int, Array], method: Any) -> Explanation:
    """`Instance.explain`, for a statement that may have data in blocks."""
    declined: dict[str, str] = {}
    try:
        way = by_blocks(statement, values, method, Driver(1e-6), declined)
    except UnsupportedModelError as refusal:
        text = Explanation(table([("route", "none"), ("declined", str(refusal))]))
        text.convex, text.smooth, text.constrained = False, False, bool(statement.constraints)
        text.model, text.route, text.declined = None, None, {NAME: str(refusal)}
        return text
    if way is not None:
        return way.explain()
    paged = Instance(statement, values).explain(method)
    if not declined:
        return paged
    note = f"Mapped files are paged in, not read by blocks, because {declined[NAME]}."
    text = Explanation(f"{paged}\n\n{note}")
    vars(text).update(vars(paged), declined=declined | paged.declined)
    return text


def _no_grid(parameter: Parameter, reason: str) -> ModelError:
    return ModelError(
        f"There is no default grid for `{parameter.name}`: {reason}. "
        "Pass the values: problem.path(parameter, values)."
    )


def _default_grid(
    way: SmoothBlocks,
    scales: tuple[bool, bool],
    count: int,
    ratio: float | None,
    driver: Driver,
    parameter: Parameter,
) -> Array:
    engine = way.solver(driver)
    largest = engine.largest_useful_l1() if scales[0] else engine.largest_useful_l2()
    if largest is None or not 0 < largest < np.inf:
        raise _no_grid(parameter, "no value of it moves a penalised coefficient from zero")
    is_wide = way.blocks.count < way.model.layout.size
    usual = (1e-2 if is_wide else 1e-4) if scales[0] else 1e-7
    return np.geomspace(largest, largest * (ratio or usual), count)
