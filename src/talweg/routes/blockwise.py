"""The routes for sums over rows that are held in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from talweg.arrays import Array
from talweg.errors import UnsupportedModelError
from talweg.forms.blockwise import BlockComposite, BlockPiecewise, SmoothRows
from talweg.forms.composite import AS_WRITTEN
from talweg.functions.losses import Square
from talweg.functions.penalty import Penalty, Strength
from talweg.reformulate import blockwise, composite
from talweg.reformulate.blockwise import Dataset, LinearTerm, RowSweep
from talweg.reformulate.condensing import Condensed, Factor
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.terms import Terms
from talweg.results.certificate import Status
from talweg.results.text import counted
from talweg.routes.conflicts import unless_conflicting
from talweg.routes.conic import ConeProgram, shortest_point
from talweg.routes.fitting import WorkingSet
from talweg.routes.grids import NOT_A_FACTOR, Span
from talweg.routes.piecewise import LOSSES, outcome_of
from talweg.routes.plan import BY_BLOCKS, Outcome, Plan
from talweg.solvers import blockwise as engine
from talweg.solvers.blockwise.small import tilted
from talweg.solvers.conic.verdict import UNBOUNDED_MESSAGE
from talweg.solvers.driver import Driver

T = TypeVar("T")

NAME = BY_BLOCKS
_OUTWEIGHED = "Its linear term may outweigh the loss, and so make it unbounded."


def plan(model: Model, datasets: list[Dataset]) -> Plan:
    """For the sums of `datasets` plus a `model` without rows."""
    if reason := engine.obstacle(model.layout.size):
        raise Declined(reason)
    if model.box is not None and (model.box.limits[0] > model.box.limits[1]).any():
        return ConeProgram(shortest_point(model))  # It names the bounds that conflict.
    stand_ins = [each.stand_in() for each in datasets]
    terms = [each.remember(Terms) for each in stand_ins]
    if not terms or not all(each.losses or each.others for each in terms):
        raise Declined(blockwise.NO_LOSS)
    smooth = any(each.losses for each in terms)
    return (SmoothBlocks if smooth else KinkedBlocks)(model, datasets, stand_ins)


def on_blocks(datasets: list[Dataset]) -> str:
    rows = sum(each.rows.count for each in datasets)
    blocks = sum(len(each.rows.blocks) for each in datasets)
    return f"on {rows:,} rows in {counted(blocks, 'block')}"


def infeasibility(model: Model) -> Outcome | None:
    """The proof that the linear constraints of a model without rows conflict, if they do."""
    if not model.conditions and model.box is None:
        return None
    outcome = ConeProgram(shortest_point(model)).solve(None, Driver(1e-8, progress=False))
    return outcome if outcome.status == Status.INFEASIBLE else None


class _Passes(ABC):
    """A linear term that is not part of a loss shows in the first pass, which is then run again."""

    blocks: Any

    def passes(self, run: Callable[[], T]) -> T:
        try:
            return run()
        except LinearTerm:
            sweep = self.blocks.sweep
            self.add_linear(sweep.linear())
            self.blocks = replace(self.blocks, sweep=replace(sweep, drops_linear=True))
        return run()

    @abstractmethod
    def add_linear(self, linear: Array) -> None:
        """Add a row on the model's coordinates to the penalty of `blocks`."""


def _tilted(penalty: Penalty, linear: Array) -> Penalty:
    if penalty.grouped and (linear * penalty.terms[5]).any():
        raise UnsupportedModelError("By row blocks, a coefficient in a group has no linear term.")
    return tilted(penalty, linear)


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


class SmoothBlocks(WorkingSet, _Passes):
    """Its `form` is on the rows that stand in for the data, and `blocks` is on the data."""

    name = NAME
    algorithm = "passes that reduce each block to a Gram matrix, and the working set on their sum"

    def __init__(self, model: Model, datasets: list[Dataset], stand_ins: list[Model]) -> None:
        self.model, self.datasets, self.terms = model, datasets, model.remember(Terms)
        samples = [each.remember(Terms) for each in stand_ins]
        losses = [loss for each in samples for loss in each.losses] + self.terms.losses
        rows = [blockwise.smooth_rows(each, np.arange(model.layout.size)).rows for each in samples]
        composite.check(blockwise.with_losses(self.terms, losses))
        # Only the penalty and the order of the coordinates are wanted, and any loss gives those.
        squares = [each._replace(function=Square()) for each in samples[0].losses]
        lowered = composite.lower(blockwise.with_losses(self.terms, squares))
        self.lowered = replace(lowered, level=1.0, centring=None)
        self.form = form = replace(lowered.form, loss=rows[0].loss)
        order, is_quadratic = lowered.positions, all(isinstance(t.function, Square) for t in losses)
        in_memory: tuple[SmoothRows, ...] = ()
        if self.terms.losses:
            own = blockwise.with_losses(self.terms, self.terms.losses)
            own.linear, own.constant = [], 0.0
            in_memory = (blockwise.smooth_rows(own, order).rows,)
        sweep = RowSweep(datasets, partial(blockwise.smooth_block, order, is_quadratic), in_memory)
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

    def add_linear(self, linear: Array) -> None:
        penalty = _tilted(self.blocks.penalty, linear[self.lowered.positions])
        self.blocks, self._engine = replace(self.blocks, penalty=penalty), None

    def solver(self, driver: Driver) -> engine.Engine:
        """One for a grid and its path, which then share their first pass."""
        self._engine = self._engine or engine.Engine(self.blocks, driver)
        self._engine.driver = driver
        return self._engine

    def penalty_span(self, scales: tuple[bool, bool], driver: Driver) -> Span:
        if not scales[0]:
            return Span(self.passes(lambda: self.solver(driver).largest_useful_l2()), 1e-7)
        is_wide = self.blocks.count < self.model.layout.size - 1
        largest = self.passes(lambda: self.solver(driver).largest_useful_l1())
        return Span(largest or 0.0, 1e-2 if is_wide else 1e-4)

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        return next(self.path(AS_WRITTEN, start, driver))

    def path(self, strengths: Strength, start: Array | None, driver: Driver) -> Iterator[Outcome]:
        start = None if start is None else self.lowered.from_model(start)
        for point in self.passes(lambda: self.solver(driver).solve(strengths, start)):
            outcome = self.outcome(point, driver)
            if outcome.status == Status.FAILED and self.blocks.penalty.linear.any():
                outcome = outcome._replace(message=f"{outcome.message} {_OUTWEIGHED}")
            yield unless_conflicting(outcome, self, driver)


class KinkedBlocks(Plan, _Passes):
    name = NAME
    algorithm = "passes that keep the rows near their kinks, and an interior point on those"

    def __init__(self, model: Model, datasets: list[Dataset], stand_ins: list[Model]) -> None:
        self.model, self.datasets, self.stand_ins = model, datasets, stand_ins
        for each in stand_ins:
            blockwise.kinked_rows(each)
        self.lowered = blockwise.kinked_rest(model, stand_ins[0])
        sweep = RowSweep(datasets, blockwise.kinked_rows)
        self.blocks = BlockPiecewise(sweep, sweep.count, self.lowered.form)

    def add_linear(self, linear: Array) -> None:
        rest = self.blocks.rest
        self.blocks = replace(
            self.blocks, rest=replace(rest, penalty=_tilted(rest.penalty, linear))
        )

    def recognised(self) -> str:
        calls = [call for each in self.stand_ins for call, _ in each.remember(Terms).others]
        name = " plus ".join(dict.fromkeys(LOSSES[call.function.name] for call in calls))
        kind = self.lowered.form.penalty.kind
        return f"{f'{kind}-penalised ' if kind else ''}{name}, {on_blocks(self.datasets)}"

    def penalty_span(self, scales: tuple[bool, bool], driver: Driver) -> Span | str:
        if not scales[0]:
            return NOT_A_FACTOR
        largest = self.passes(lambda: engine.largest_useful_piecewise_l1(self.blocks, driver))
        return Span(largest or 0.0, 1e-2)

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        answer = self.passes(lambda: engine.solve_piecewise(self.blocks, driver))
        is_lost = answer.bound == -np.inf and not driver.limit_reached()
        if is_lost and (ray := engine.improving_ray(self.blocks, answer.x)) is not None:
            outcome = Outcome(Status.UNBOUNDED, -np.inf, -np.inf, 0.0, kind="improving ray")
            return outcome._replace(direction=ray, message=UNBOUNDED_MESSAGE)
        if not np.isfinite(answer.objective):
            return Outcome.failed("No solution was found: the problem may be unbounded.")
        return outcome_of(answer, self.model, self.lowered, driver)
