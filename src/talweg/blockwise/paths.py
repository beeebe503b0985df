"""A problem over row blocks at many values of a parameter, sharing passes where it can."""

from contextlib import suppress
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.blockwise.solving import REFUSAL, Blockwise, better
from talweg.errors import UnsupportedModelError
from talweg.expressions.leaves import Parameter
from talweg.expressions.rows import NotByRows
from talweg.forms.blockwise import Interrupted
from talweg.functions.penalty import Strength
from talweg.reformulate import blockwise
from talweg.reformulate.given_start import Start
from talweg.reformulate.model import Declined
from talweg.reformulate.terms import Terms
from talweg.results.result import Result
from talweg.routes.blockwise import KinkedBlocks, SmoothBlocks, SquaredBlocks, plan
from talweg.routes.grids import NOT_A_FACTOR, default_grid
from talweg.sweeping import Sweep


def path(
    blocks: Blockwise,
    parameter: Parameter,
    grid: Array | None,
    count: int,
    ratio: float | None,
    start: Start,
) -> tuple[Array, tuple[Result, ...]]:
    """The grid, which by default depends on the data, and its results."""
    way: Any = None
    scales = None
    try:
        with suppress(Declined):
            way, scales = _penalty_path(blocks, parameter)
        if way is None and (condensed := _condensed_path(blocks, parameter)):
            way, small = condensed
            grid = small.grid(count, ratio) if grid is None else grid
            results = small.solve(grid, start, blocks.driver)
            return grid, blocks.finished(blocks.relabelled(each, way) for each in results)
        if grid is None:
            span = way.penalty_span(scales, blocks.driver) if way else NOT_A_FACTOR
    except Interrupted:
        span = "time ran out before the data had been read"
    grid = default_grid(parameter.name, span, count, ratio) if grid is None else grid
    blocks.driver.problems = len(grid)
    if scales and isinstance(way, SmoothBlocks):
        return grid, blocks.finished(_together(blocks, way, scales, parameter, grid, start))
    return grid, blocks.finished(_one_by_one(blocks, parameter, grid, start))


def _condensed_path(blocks: Blockwise, parameter: Parameter) -> tuple[SquaredBlocks, Sweep] | None:
    """For sums of squares that the parameter leaves alone, one pass serves every value."""
    if blocks.rows.moves_rows(parameter):
        return None
    if (way := blocks.squared(blocks.values)) is None:
        return None
    return way, Sweep(blocks.condensed(way), parameter, blocks.values, None)


def _penalty_path(blocks: Blockwise, parameter: Parameter) -> tuple[Any, tuple[bool, bool]]:
    """The plan at one, and whether the parameter scales the kinks and the ridge."""
    rows = blocks.rows
    dependents, is_affine = rows.analysis.dependents(parameter)
    held: list[Any] = [each.excess for each in rows.constraints]
    held += [bound for each in rows.layout.variables for bound in (each.lower, each.upper)]
    touched = set(map(id, dependents))
    if parameter.shape or rows.moves_rows(parameter) or not is_affine:
        raise Declined
    if not touched.isdisjoint(map(id, held)):
        raise Declined
    at_zero, at_one = (blocks.values | {parameter.key: np.full((), v)} for v in (0.0, 1.0))
    known = rows.known(at_one)
    (zero, fixed), (one, factors) = rows.model(at_zero, known), rows.model(at_one, known)
    scales = one.remember(Terms).scaled_penalties(Terms(zero))
    if scales is None or fixed != factors:
        raise Declined
    totals = list(zip(rows.sums, factors, strict=True))
    way = plan(one, blockwise.datasets(rows.layout, totals, known, rows.sweeper))
    if not isinstance(way, SmoothBlocks | KinkedBlocks):
        raise Declined
    return way, scales


def _together(
    blocks: Blockwise,
    way: SmoothBlocks,
    scales: tuple[bool, bool],
    parameter: Parameter,
    grid: Array,
    start: Start,
) -> list[Result]:
    order = np.argsort(-grid, kind="stable")[: np.count_nonzero(grid > 0)].tolist()
    outcomes = way.path(
        Strength.along(grid[order], scales), blocks.flat_start(start), blocks.driver
    )
    results = {}
    with suppress(Interrupted):
        for i, outcome in zip(order, outcomes, strict=False):
            results[i] = blocks.result(outcome, way, blocks.values | {parameter.key: grid[i]})
        doubtful = [i for i, result in results.items() if blocks.is_in_doubt(result)]
        if doubtful and (condensed := _condensed_path(blocks, parameter)):
            again = condensed[1].solve(grid[doubtful], start, blocks.driver)
            for i, result in zip(doubtful, again, strict=True):
                results[i] = better(results[i], blocks.relabelled(result, condensed[0]))
    others = [i for i in range(len(grid)) if i not in results]
    results |= zip(others, _one_by_one(blocks, parameter, grid[others], start), strict=True)
    return [results[i] for i in range(len(grid))]


def _one_by_one(blocks: Blockwise, parameter: Parameter, grid: Array, start: Start) -> list[Result]:
    results = []
    for i in range(len(grid)):
        values, way = blocks.values | {parameter.key: grid[i, ...]}, None
        try:
            way = blocks.way_at(values)
        except (Declined, NotByRows) as reason:
            raise UnsupportedModelError(REFUSAL.format(reason)) from None
        except Interrupted:
            pass
        results.append(start := blocks.solve_by(way, values, start))
        blocks.close()
    return results
