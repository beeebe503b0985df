"""From a model that is shown convex to a `Conic`, and from its rows back to the model's."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.expressions.expression import in_order
from talweg.expressions.leaves import Constant
from talweg.expressions.nodes import Combination, Mapped
from talweg.forms.conic import Conic
from talweg.linear.maps import ranges
from talweg.reformulate.affine import Call, weights_of
from talweg.reformulate.conic.centring import Centring, find_centring
from talweg.reformulate.conic.flatten import Flattener
from talweg.reformulate.conic.graphs import GRAPHS, Graph
from talweg.reformulate.conic.magnitudes import Magnitudes
from talweg.reformulate.conic.memory import check_memory
from talweg.reformulate.conic.program import Program
from talweg.reformulate.conic.rows import Rows, compressed, stacked
from talweg.reformulate.conic.squares import BASES, Squares
from talweg.reformulate.curvature import Convexity
from talweg.reformulate.model import Condition, Declined, Model
from talweg.reformulate.quadratic import QuadraticForm
from talweg.results.certificate import ROUNDING


@dataclass(frozen=True)
class Lowered:
    form: Conic
    #: For each of the form's stated rows, in order, its number among the problem's rows.
    rows: Array
    #: Rows of the problem that are false whatever the variables are, and the sign of their excess.
    false_rows: dict[int, float]
    #: Whether some cone holds a constant that was chosen from a guess at the solution's size.
    guessed: bool
    #: How the form's first coordinates differ from the user's, if they do.
    centring: Centring | None
    _kinked: list[Graph]
    _parts: list[Rows]

    def slopes(self, duals: Array) -> dict[Call, Array]:
        """For calls with kinks, the Lagrangian's derivative with respect to each one's argument."""
        own = dict(zip(self._parts, _cut(duals, [part.size for part in self._parts]), strict=True))
        slopes: dict[Call, Array] = {}
        for graph in self._kinked:
            calls, kept = graph.batch.calls, graph.batch.kept
            whole = np.zeros(len(kept))
            whole[kept] = -sum(factor * own[part][rows] for factor, (part, rows) in graph.uses)
            slopes.update(zip(calls, _cut(whole, [c.args[0].size for c in calls]), strict=True))
        return slopes


def _cut(vector: Array, sizes: list[int]) -> list[Array]:
    return [vector[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


def check(model: Model) -> Convexity:
    """Decline a model that cannot be lowered, before anything large is allocated."""
    check_memory(model)
    convexity = model.remember(Convexity)
    if convexity.obstacle:
        raise Declined(f"it is not shown convex: {convexity.obstacle}")
    for each, shape in convexity.shapes.items():
        if (
            shape.curvature
            and type(each.function) not in GRAPHS
            and type(each.function) not in BASES
        ):
            raise Declined(f"`{each.origin}` has no description by cones")
    return convexity


def centred(model: Model, plain: Lowered) -> Lowered:
    """`plain`, or the model lowered again about its far-off means if it has any."""
    layout = model.layout
    scalars = [layout.span(each).start for each in layout.variables if each.size == 1]
    centring = find_centring(plain.form, scalars)
    return plain if centring is None else lower(model, centring=centring)


def lower(
    model: Model, near: Array | None = None, centring: Centring | None = None, loose: bool = False
) -> Lowered:
    """`near` is a rough solution of the form, from which to take the cones' constants.

    With `loose`, none is taken from a limit that the origin meets, which may be a mere safeguard.
    """
    convexity = model.remember(check)
    model, flattener = convexity.model, Flattener(convexity)
    false_rows: dict[int, float] = {}
    equal, equal_rows = _stated(flattener, model.conditions, True, false_rows)
    below, below_rows = _stated(flattener, model.conditions, False, false_rows)
    objective = flattener.rows([model.objective]).listed()
    forms = [each for each in model.objective.calls if _is_semidefinite_form(each)]
    for each in forms:
        objective = objective.without(objective.columns == flattener.starts[each])
    flattener.use(objective)
    arguments = [flattener.use(flattener.rows(each.args)) for each in forms]
    batches, stages = flattener.batches(), flattener.stages
    if centring is not None:
        moved = partial(centring.applied, width=flattener.width)
        equal, below, objective, *arguments = map(moved, (equal, below, objective, *arguments))
        batches = [each._replace(args=tuple(map(moved, each.args))) for each in batches]
        stages = [
            each._replace(equation=moved(each.equation), argument=moved(each.argument))
            for each in stages
        ]

    unknowns = model.layout.size
    limits = (
        np.repeat([[-np.inf], [np.inf]], unknowns, 1) if model.box is None else model.box.limits
    )
    limits = limits if centring is None else centring.limits(limits)
    program = Program(unknowns, flattener.width)
    for stage in stages:
        program.define(stage.columns, stage.value)
        program.zero.append(stage.equation)
    constraints, hints = [equal, below, *program.zero], limits
    if loose:
        constraints[1] = below[np.flatnonzero(below.offset >= 0)]
        hints = limits.clip([[0.0], [-np.inf]], [[np.inf], [0.0]])
    magnitudes = Magnitudes(constraints, objective, batches, hints, flattener.width, near)
    squares = Squares(program, magnitudes)
    graphs = []
    for batch in batches:
        args = [squares.in_cones(arg) for arg in batch.args]
        if type(batch.function) in BASES:
            squares.add(batch, args[0])
        else:
            graphs.append(Graph(program, batch, args, magnitudes))
            GRAPHS[type(batch.function)](graphs[-1])
    for each, u in zip(forms, arguments, strict=True):
        assert isinstance(each.function, QuadraticForm)
        squares.add_form(each.function.matrix * weights_of(model.objective.terms[each])[0], u)
    objective = squares.in_objective(objective)
    below = squares.in_cones(below)
    program.zero.insert(0, -equal)
    program.nonnegative.insert(0, -below)
    form = _finish(program, objective, squares.hessian, limits, (equal.size, below.size))
    rows, kinked = np.append(equal_rows, below_rows), [graph for graph in graphs if graph.uses]
    return Lowered(form, rows, false_rows, magnitudes.consulted, centring, kinked, program.parts())


def _is_semidefinite_form(each: Call) -> bool:
    function = each.function
    return isinstance(function, QuadraticForm) and bool(function.root[0]) and each.depth == 1


def _stated(
    flattener: Flattener, conditions: list[Condition], equalities: bool, false: dict[int, float]
) -> tuple[Rows, Array]:
    """The excess of each row that depends on the variables, and its number in the problem."""
    chosen = [condition for condition in conditions if condition.is_equality == equalities]
    if not chosen:
        return Rows.constant(0.0, 0), np.zeros(0, np.intp)
    excess = flattener.rows([condition.excess for condition in chosen])
    numbers = ranges(*np.array([(each.first_row, each.excess.size) for each in chosen]).T)
    settled = (excess.counts == 0) | np.isinf(excess.offset)
    if settled.any():
        broken = settled & (excess.offset != 0 if equalities else excess.offset > 0)
        if broken.any():
            terms = np.concatenate([_constant_terms(each) for each in chosen])
            broken &= np.isinf(excess.offset) | (abs(excess.offset) > ROUNDING * terms)
        false.update(zip(numbers[broken].tolist(), np.sign(excess.offset[broken]), strict=True))
        excess, numbers = excess[np.flatnonzero(~settled)], numbers[~settled]
    return flattener.use(excess), numbers


def _constant_terms(condition: Condition) -> Array:
    """For each row, at most the sum of the magnitudes of the numbers that were added up in it."""
    root, sizes = condition.constraint.excess, dict[int, Any]()
    for node in in_order([root]):
        size: Any = 0.0
        if type(node) is Constant and isinstance(node.value, np.ndarray):
            size = np.where(np.isfinite(node.value), abs(node.value), 0.0)
        elif type(node) is Combination:
            pairs = zip(node.coefficients, node.args, strict=True)
            size = sum(abs(weight) * sizes[id(arg)] for weight, arg in pairs)
        elif type(node) is Mapped:
            size = abs(node.compute(sizes[id(node.args[0])]))
        sizes[id(node)] = np.broadcast_to(size, node.shape)
    if root.size != condition.excess.size:
        return np.zeros(condition.excess.size)
    return sizes[id(root)].ravel()


def _finish(
    program: Program,
    objective: Rows,
    hessian: list[tuple[Array, Array, Array]],
    limits: Array,
    stated_counts: tuple[int, int],
) -> Conic:
    defined, rows, cones = program.defined(), stacked(program.parts()), program.cones()
    place = defined.cumsum() - 1
    width = int(place[-1]) + 1
    quadratic = None
    if hessian:
        i, j, values = map(np.concatenate, zip(*hessian, strict=True))
        quadratic = compressed(place[i], place[j], values, (width, width))
    lower, upper = np.full(width, -np.inf), np.full(width, np.inf)
    lower[: program.unknowns], upper[: program.unknowns] = limits
    if width < len(place):
        blocks = [block._replace(start=int(place[block.start])) for block in rows.blocks]
        rows = Rows(rows.rows, place[rows.columns], rows.values, rows.offset, blocks)
    matrix = rows.matrix(width)
    matrix.data *= -1.0
    stated = np.zeros(rows.size, bool)
    stated[: stated_counts[0]] = stated[cones.zero : cones.zero + stated_counts[1]] = True
    return Conic(
        quadratic,
        np.bincount(place[objective.columns], objective.values, width).astype(float),
        float(objective.offset[0]),
        matrix,
        rows.offset,
        cones,
        lower,
        upper,
        program.unknowns,
        stated,
        lambda x: program.complete(x)[defined],
    )
