"""Lower sums over rows, each block where it lies, by the same steps as a model in memory.

A few made-up rows stand in for the data, to settle the kind of fit and the order of its
coordinates. No answer rests on them: every block is recognised afresh from its own numbers.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expressions.expression import Expression
from talweg.expressions.nodes import Combination
from talweg.expressions.rows import Columns, RowFormula
from talweg.forms.block_rows import taken
from talweg.forms.blockwise import KinkedRows, SmoothRows
from talweg.functions.weighted import Loss
from talweg.linear.design import Design
from talweg.linear.sweeps import Sweeper
from talweg.linear.tiles import Tiled
from talweg.reformulate import composite, piecewise
from talweg.reformulate.by_rows import first_rows, made_up
from talweg.reformulate.model import Declined, Layout, Model
from talweg.reformulate.normalise import Analysis
from talweg.reformulate.terms import LossTerm, Terms

NO_LOSS = "there is no loss summed over the rows"


class LinearTerm(UnsupportedModelError):
    """A block has a linear term that is no part of its loss, which a pass has to add up first."""


class Share(NamedTuple):
    """What one block adds to the objective: its rows, and a row on the model's coordinates."""

    rows: Any
    linear: Array


class RowTerms(Terms):
    """Rows with one entry each may look like a penalty on coefficients, but are still rows."""

    keeps_unweighted = True  # So that a block without any weight is of the same kind as the others.

    @staticmethod
    def _coefficients(source: Any) -> None:
        return None


class AnyKinks(piecewise.Kinks):
    """A block, and the part without rows, may each have no kinks at all."""

    def check(self) -> None:
        if losses := self.terms.losses:
            name = losses[0].function.name
            raise Declined(f"the smooth loss {name} is added to a piecewise-linear one")


@dataclass(frozen=True)
class RowSum:
    """The sum of factor * formula, for totals over the same rows. It holds none of their data."""

    layout: Layout
    formulas: tuple[RowFormula, ...]
    factors: tuple[float, ...]

    def over(self, arrays: Sequence[Any]) -> Expression:
        factors, given = self.factors, dict[int, Expression]()
        if arrays[0].shape[0] == 1:  # A single row would be normalised as a number.
            arrays, factors = [each[[0, 0]] for each in arrays], tuple(f / 2 for f in factors)
        totals = tuple(formula.over(arrays, given) for formula in self.formulas)
        return Combination((), totals, factors, " + ".join(["{}"] * len(totals)))

    def model(self, arrays: Sequence[Any]) -> Model:
        root = self.over(arrays)
        model = Model(Layout([], ()), Analysis([root]).run({}), root, 1.0, ())
        model.layout = self.layout  # Given at once, it would bring the variables' bounds.
        model.remember(RowTerms, key=Terms)
        return model


class Dataset:
    """Totals over the same number of rows, with the means to pass over them."""

    def __init__(
        self,
        layout: Layout,
        totals: Sequence[tuple[Expression, float]],
        known: Mapping[int, Any],
        sweeper: Callable[..., Sweeper],
    ) -> None:
        columns = Columns()
        formulas = tuple(RowFormula(total, known, columns) for total, _ in totals)
        factors = tuple(factor for _, factor in totals)
        self.total = RowSum(Layout(layout.variables, ()), formulas, factors)
        self.rows = sweeper(columns.arrays, roles=columns.roles)

    def stand_in(self) -> Model:
        try:
            return self.total.model(made_up(self.rows.shapes))
        except (Declined, ModelError):  # Only real data makes y - 1 a weight, or y a count.
            return self.total.model(first_rows(self.rows))


def datasets(
    layout: Layout,
    totals: Sequence[tuple[Expression, float]],
    known: Mapping[int, Any],
    sweeper: Callable[..., Sweeper],
) -> list[Dataset]:
    """The longest first."""
    by_count: dict[int, list[tuple[Expression, float]]] = {}
    for total, factor in totals:
        by_count.setdefault(len(total.args[0]), []).append((total, factor))
    return [Dataset(layout, by_count[n], known, sweeper) for n in sorted(by_count, reverse=True)]


def with_losses(terms: Terms, losses: list[LossTerm]) -> Terms:
    twin = copy.copy(terms)
    twin.losses = losses
    return twin


def smooth_rows(terms: Terms, order: Array, is_quadratic: bool = False) -> Share:
    """The terms' losses, on the model's coordinates `order`. Their penalties are left out."""
    for call, _ in terms.others[:1]:
        raise Declined(f"`{call.origin}` is not a smooth loss of linear predictions")
    terms = copy.copy(terms)
    # With a ridge on every coordinate, no column is taken for an intercept because of its values.
    terms.separable = np.repeat([[0.0], [1.0], [-np.inf], [np.inf], [0.0]], len(order), axis=1)
    terms.groups, terms.conditions, terms.ridges = None, [], []
    if not terms.losses:
        raise Declined(NO_LOSS)
    lowered = composite.lower(terms)
    design, loss = lowered.form.design, lowered.form.loss
    if is_quadratic and not loss.is_quadratic:
        raise Declined("the loss is not a sum of squares")
    places = np.argsort(order)[lowered.positions]
    rows = SmoothRows(_reordered(design, places), loss, lowered.form.constant)
    return Share(rows, lowered.form.penalty.linear[np.argsort(lowered.positions)])


def _reordered(design: Design, places: Array) -> Design:
    """The design with its columns moved to `places`; whole blocks move without being copied."""
    ends = np.cumsum([block.shape[1] for block in design.blocks])
    pairs = sorted(zip(np.split(places, ends[:-1]), design.blocks, strict=True), key=_first_place)
    if (np.concatenate([own for own, _ in pairs]) == np.arange(len(places))).all():
        return Design([block for _, block in pairs], False)
    return design.select(np.argsort(places))


def _first_place(pair: tuple[Array, Any]) -> int:
    return int(pair[0][0])


def kinked_rows(model: Model) -> Share:
    kinks = AnyKinks(model)
    if kinks.maxima:
        raise Declined("a maximum over the rows is not a sum over them")
    if not kinks.sums:
        raise Declined(NO_LOSS)
    form = piecewise.lower(kinks).form
    return Share(
        KinkedRows(form.rows, form.offset, form.low, form.high, form.constant), form.penalty.linear
    )


def kinked_rest(model: Model, stand_in: Model) -> piecewise.Lowered:
    """The part without rows. A form needs some, so it is lowered with a band that is then cut."""
    kinks = AnyKinks(model)
    if kinks.maxima:
        raise Declined("a piecewise-linear loss is added to a maximum")
    kinks.sums.insert(0, AnyKinks(stand_in).sums[0])
    lowered = piecewise.lower(kinks)
    form = lowered.form
    kept = slice(form.rows.spans[0].stop, None)
    rest = replace(
        form,
        rows=Tiled(form.rows.bands[1:], form.rows.shape[1]),
        offset=form.offset[kept],
        low=form.low[kept],
        high=form.high[kept],
    )
    return piecewise.Lowered(rest, lowered.bands[1:], lowered.constraint_rows)


def smooth_block(order: Array, is_quadratic: bool, model: Model) -> Share:
    return smooth_rows(model.remember(Terms), order, is_quadratic)


@dataclass(frozen=True)
class RowSweep:
    """A `Sweep` over data sets, each block lowered by `lower`, and then over rows in memory."""

    datasets: list[Dataset]
    lower: Callable[[Model], Share]
    in_memory: tuple[SmoothRows, ...] = ()
    #: Whether the blocks' `linear` terms have been added to the penalty.
    drops_linear: bool = False

    @property
    def count(self) -> int:
        return sum(each.rows.count for each in self.datasets)

    def linear(self) -> Array:
        """The sum of the blocks' linear terms, on the model's coordinates."""
        rows = [
            each.rows.reduce(partial(_linear, each.total, self.lower)) for each in self.datasets
        ]
        return np.sum(rows, axis=0)

    def __call__(self, task: Callable[[int, Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        found, first = [], 0
        for each in self.datasets:
            on_block = partial(_on_block, each.total, self.lower, self.drops_linear, task, first)
            found.append(each.rows.reduce(on_block, combine))
            first += each.rows.count
        found += [task(first + i, rows) for i, rows in enumerate(self.in_memory)]
        return reduce(combine, found)


def _share(total: RowSum, lower: Callable[[Model], Share], arrays: Sequence[Any]) -> Share:
    try:
        return lower(total.model(arrays))
    except Declined as reason:
        raise UnsupportedModelError(f"The model cannot be fitted, because {reason}.") from None


def _linear(total: RowSum, lower: Any, _: int, *arrays: Any) -> Array:
    return _share(total, lower, arrays).linear


def _on_block(
    total: RowSum, lower: Any, drops_linear: bool, task: Any, earlier: int, first: int, *arrays: Any
) -> Any:
    rows, linear = _share(total, lower, arrays)
    if linear.any() and not drops_linear:
        raise LinearTerm("A linear term cannot be added here.")
    if arrays[0].shape[0] == 1 and isinstance(rows, SmoothRows) and rows.design.count == 2:
        rows = _first_of_twins(rows)
    return task(earlier + first, rows)


def _first_of_twins(rows: SmoothRows) -> SmoothRows:
    """A single row was lowered as two halves, but statistics count it once."""
    design, loss, _ = taken(rows, slice(1), rows.loss.function)
    whole = Loss(loss.function, 2 * loss.weights, loss.scale, loss.offset, loss.target)
    return SmoothRows(design, whole, rows.constant)
