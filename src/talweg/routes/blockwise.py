"""The routes for sums over rows that are held in blocks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from talweg.arrays import Array
from talweg.forms.blockwise import BlockComposite, BlockPiecewise, SmoothRows
from talweg.forms.composite import AS_WRITTEN
from talweg.functions.penalty import Penalty, Strength
from talweg.reformulate import blockwise, composite
from talweg.reformulate.blockwise import Dataset, RowSweep
from talweg.reformulate.condensing import Condensed, Factor
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.terms import Terms
from talweg.results.certificate import Status
from talweg.routes.conic import ConeProgram, shortest_point, unless_conflicting
from talweg.routes.fitting import WorkingSet
from talweg.routes.piecewise import LOSSES
from talweg.routes.plan import Outcome, Plan, unfinished
from talweg.solvers import blockwise as engine
from talweg.solvers.driver import Driver

NAME = "row-blocks"


def plan(model: Model, datasets: list[Dataset]) -> Plan:
    """For the sums of `datasets` plus a `model` without rows."""
    if reason := engine.obstacle(model.layout.size):
        raise Declined(reason)
    if model.box is not None and (model.box.limits[0] > model.box.limits[1]).any():
        return ConeProgram(shortest_point(model))  # It names the bounds that conflict.
    stand_ins = [each.stand_in() for each in datasets]
    terms = [each.remember(Terms) for each in stand_ins]
    if not terms or not all(each.losses or each.others for each in terms):
        raise Declined("there is no loss summed over the rows")
    smooth = any(each.losses for each in terms)
    return (SmoothBlocks if smooth else KinkedBlocks)(model, datasets, stand_ins)


def on_blocks(datasets: list[Dataset]) -> str:
    rows = sum(each.rows.count for each in datasets)
    blocks = sum(len(each.rows.blocks) for each in datasets)
    return f"on {rows:,} rows in {blocks:,} block{'s' * (blocks != 1)}"


def infeasibility(model: Model) -> Outcome | None:
    """The proof that the linear constraints of a model without rows conflict, if they do."""
    if not model.conditions and model.box is None:
        return None
    outcome = ConeProgram(shortest_point(model)).solve(None, Driver(1e-8, progress=False))
    return outcome if outcome.status == Status.INFEASIBLE else None


class SquaredBlocks(Condensed):
    """Not a `Plan`, since it leaves a model for the ordinary routes."""

    name = NAME
    algorithm = "a pass that reduces the rows to a triangular factor, and the usual routes on that"

    def recognised(self) -> str:
        return f"a model with sums of squares {on_blocks(self.datasets)}"

    def factors(self, driver: Driver) -> list[Factor]:
        factors = []
        for each in self.datasets:
            order = np.arange(each.total.layout.size)
            terms = np.repeat([[0.0], [0.0], [-np.inf], [np.inf], [0.0]], len(order), axis=1)
            free = Penalty(terms, ridged=False, bounded=False, tilted=False)
            sweep = RowSweep([each], partial(blockwise.smooth_block, order, True))
            form = BlockComposite(sweep, sweep.count, False, True, free)
            factors.append(engine.Engine(form, driver).factor())
        return factors


class SmoothBlocks(WorkingSet):
    """Its `form` is on the rows that stand in for the data, and `blocks` is on the data."""

    name = NAME
    algorithm = "passes that reduce each block to a Gram matrix, and the working set on their sum"

    def __init__(self, model: Model, datasets: list[Dataset], stand_ins: list[Model]) -> None:
        self.model, self.datasets, self.terms = model, datasets, model.remember(Terms)
        samples = [each.remember(Terms) for each in stand_ins]
        losses = [loss for each in samples for loss in each.losses] + self.terms.losses
        for each in samples:
            blockwise.smooth_rows(each, np.arange(model.layout.size))
        composite.check(blockwise.with_losses(self.terms, losses))
        lowered = composite.lower(blockwise.with_losses(self.terms, samples[0].losses))
        self.lowered, self.form = replace(lowered, level=1.0), lowered.form
        order, is_quadratic = lowered.positions, all(t.function.name == "square" for t in losses)
        in_memory: tuple[SmoothRows, ...] = ()
        if self.terms.losses:
            own = blockwise.with_losses(self.terms, self.terms.losses)
            own.linear, own.constant = [], 0.0
            in_memory = (blockwise.smooth_rows(own, order),)
        sweep = RowSweep(datasets, partial(blockwise.smooth_block, order, is_quadratic), in_memory)
        form = self.form
        self.blocks = BlockComposite(
            sweep,
            sweep.count,
            False,
            is_quadratic,
            form.penalty,
            self.terms.constant,
            form.equalities,
        )
        self._engine: engine.Engine | None = None

    def recognised(self) -> str:
        name = super().recognised().rpartition(", on ")[0].replace("sample weights", "weights")
        return f"{name}, {on_blocks(self.datasets)}"

    def solver(self, driver: Driver) -> engine.Engine:
        """One for a grid and its path, which then share their first pass."""
        self._engine = self._engine or engine.Engine(self.blocks, driver)
        return self._engine

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        return next(self.path(AS_WRITTEN, start, driver))

    def path(self, strengths: Strength, start: Array | None, driver: Driver) -> Iterator[Outcome]:
        start = None if start is None else self.lowered.from_model(start)
        for point in self.solver(driver).solve(strengths, start):
            yield unless_conflicting(self.outcome(point, driver), self, driver)


class KinkedBlocks(Plan):
    name = NAME
    algorithm = "passes that keep the rows near their kinks, and an interior point on those"

    def __init__(self, model: Model, datasets: list[Dataset], stand_ins: list[Model]) -> None:
        self.model, self.datasets, self.stand_ins = model, datasets, stand_ins
        for each in stand_ins:
            blockwise.kinked_rows(each)
        self.lowered = blockwise.kinked_rest(model, stand_ins[0])
        sweep = RowSweep(datasets, blockwise.kinked_rows)
        self.blocks = BlockPiecewise(sweep, sweep.count, self.lowered.form)

    def recognised(self) -> str:
        calls = [call for each in self.stand_ins for call, _ in each.remember(Terms).others]
        name = " plus ".join(dict.fromkeys(LOSSES[call.function.name] for call in calls))
        kind = self.lowered.form.penalty.kind
        return f"{f'{kind}-penalised ' if kind else ''}{name}, {on_blocks(self.datasets)}"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        model, answer = self.model, engine.solve_piecewise(self.blocks, driver)
        if not np.isfinite(answer.objective):
            return Outcome.failed("No solution was found: the problem may be unbounded.")
        multipliers = self.lowered.multipliers(answer.duals, model.layout.row_count)
        if model.box is not None:
            model.box.add_multipliers(multipliers, answer.prices)
        certified = answer.error <= driver.tol
        return Outcome(
            Status.OPTIMAL if certified else Status.LIMIT,
            answer.objective,
            answer.bound,
            answer.gap,
            entries=answer.x,
            multipliers=multipliers,
            violation=answer.violation,
            message="" if certified else unfinished(driver, answer.error),
        )
