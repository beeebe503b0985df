"""Lower an objective over frames, and find the terms that are traces of quadratic forms."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable
from talweg.forms.orthogonal import Frame, OnManifold, TraceTerm
from talweg.functions.elementary import Power, SquareOver, Times
from talweg.functions.losses import Square
from talweg.functions.reductions import Norm
from talweg.linear.pencils import LONGEST_DENSE_SIDE, Metric
from talweg.reformulate.affine import Affine, Call, call, unwrap, weights_of
from talweg.reformulate.model import Declined, Layout, Model, limits
from talweg.reformulate.orthogonal.constraints import AGREEMENT, squared
from talweg.reformulate.orthogonal.quadratics import (
    is_homogeneous,
    is_product,
    matrix_on,
    second_order_part,
    variables_of,
)
from talweg.reformulate.smooth.lowering import differentiable
from talweg.solvers.manifold.closed_forms import Quadratic

_ONE = np.ones(1)


class Separated(NamedTuple):
    """A homogeneous quadratic on a frame, as a trace term plus a constant."""

    trace: TraceTerm | None
    constant: float


def _gradient(function: Differentiable, frame: Frame, columns: Array) -> Array:
    x = np.zeros(function.shape[1])
    x[frame.places] = columns * frame.lengths
    return function.at(x).gradient(_ONE)[frame.places] * frame.lengths


def separated(form: Affine, layout: Layout, frame: Frame) -> Separated | None:
    """Fit half the gradient as A @ Y @ weights + metric @ Y @ constants, and confirm it.

    The second term is constant on the manifold. A is the form's matrix on one column.
    """
    if not frame.is_orthogonal:
        return None
    (side, count), metric, random = frame.shape, frame.metric, np.random.default_rng(0)
    function = differentiable([form], layout)
    units = np.sqrt(metric.matrix.diagonal())[:, None]
    probes = [random.standard_normal(frame.shape) / units for _ in range(2 + 3 * count // side)]
    slopes = np.vstack([_gradient(function, frame, probe) / units for probe in probes]) / 2
    normals = np.vstack([metric.times(probe) / units for probe in probes])
    if not np.isfinite(slopes).all():
        return None
    basis = np.linalg.qr(normals)[0]
    beyond = np.linalg.norm(slopes - basis @ (basis.T @ slopes), axis=0)
    noise = AGREEMENT * np.linalg.norm(slopes) / 100
    if beyond.max() <= noise:
        return Separated(None, float(np.trace(_fitted(normals, slopes))))
    column = int(beyond.argmax())
    try:
        matrix = matrix_on(
            form, layout, frame.places[:, column], lazy=count > 1 or side > LONGEST_DENSE_SIDE
        )
    except Declined:
        return None
    if frame.lengths[column] != 1:
        matrix = matrix * float(frame.lengths[column] ** 2)
    images = np.vstack([matrix @ probe / units for probe in probes])
    if np.linalg.norm(slopes - images) <= noise:
        trace = TraceTerm(matrix, None, metric)
        if not frame.is_square:
            return Separated(trace, 0.0)
        whole = metric.basis(probes[0])  # Every basis gives the same trace.
        return Separated(None, float(np.vdot(whole, matrix @ whole)))
    if not (scale := np.linalg.norm(images) / np.linalg.norm(normals)):
        return None
    design = np.hstack([images / scale, normals])
    fit = _fitted(design, slopes)
    if not np.linalg.norm(design @ fit - slopes) <= 10 * noise:
        return None
    weights = (fit[:count] + fit[:count].T) / (2 * scale)
    weights[abs(weights) < 1e-14 * abs(weights).max()] = 0.0
    return Separated(TraceTerm(matrix, weights, metric), float(np.trace(fit[count:])))


def _fitted(design: Array, target: Array) -> Array:
    return np.linalg.lstsq(design, target, rcond=None)[0]


def on_manifold(model: Model, frames: list[Frame]) -> OnManifold:
    layout, objective = model.layout, model.objective
    lower, upper = limits(model)
    is_free = lower < upper
    rest, constant = dict(objective.terms), float(np.sum(objective.offset))
    traces = []
    for frame in frames:
        is_free[frame.places] = False
        is_own = (lower == 0) & (upper == 0)
        is_own[frame.places] = True
        terms = {
            source: linear
            for source, linear in rest.items()
            if is_homogeneous(source)
            and all(is_own[layout.span(v)].all() for v in variables_of(Affine.of(source)))
        }
        found = separated(Affine(terms, 0.0, 1), layout, frame) if terms else None
        if found is not None:
            rest = {source: linear for source, linear in rest.items() if source not in terms}
            constant += found.constant
        traces.append(found.trace if found else None)
    function = differentiable([Affine(rest, 0.0, 1)], layout) if rest else None
    held = np.where(lower == upper, lower, 0.0)
    return OnManifold(tuple(frames), tuple(traces), function, constant, is_free.nonzero()[0], held)


class Closed(NamedTuple):
    """The objective is `problem`, or else offset + weight * sqrt(sign(weight) * problem)."""

    problem: Quadratic
    root: tuple[float, float] | None = None

    def objective(self, value: float) -> float:
        if self.root is None:
            return value
        offset, weight = self.root
        return offset + weight * max(float(np.sign(weight)) * value, 0.0) ** 0.5


def closed_form(model: Model, form: OnManifold) -> Closed | None:
    """The objective as a quadratic on the only frame, if that has a closed form."""
    if len(form.frames) > 1 or len(form.free) or form.held.any():
        return None
    (frame,), objective, root = form.frames, model.objective, None
    if form.rest is None:
        problem = Quadratic(frame, form.constant, None, form.traces[0], abs(form.constant))
        return Closed(problem) if problem.name else None
    (source, linear), *others = objective.terms.items()
    is_root = type(source) is Call and source.function in (Norm(2.0), Power(0.5))
    if is_root and not others and source.size == 1:
        assert isinstance(source, Call)
        root = float(np.sum(objective.offset)), float(weights_of(linear)[0])
        objective = squared(source).scaled(float(np.sign(root[1])))
    if not all(map(is_product, objective.calls)):
        return None
    found: Separated | None = Separated(None, 0.0)
    if objective.calls:
        found = separated(second_order_part(objective), model.layout, frame)
    if found is None:
        return None
    origin = differentiable([objective], model.layout).at(np.zeros(model.layout.size))
    slopes, at_zero = origin.gradient(_ONE)[frame.places] * frame.lengths, float(origin.value[0])
    if not (np.isfinite(slopes).all() and np.isfinite(at_zero)):
        return None
    constant, terms = at_zero + found.constant, abs(at_zero) + abs(found.constant)
    problem = Quadratic(frame, constant, slopes if slopes.any() else None, found.trace, terms)
    return Closed(problem, root) if problem.name else None


def rayleigh_quotient(model: Model) -> tuple[Affine, Affine] | None:
    """The numerator and denominator, if the objective is a ratio of homogeneous quadratics."""
    if len(model.objective.terms) != 1:
        return None
    ((source, linear),) = model.objective.terms.items()
    if not isinstance(source, Call) or source.depth != 2 + (type(source.function) is Times):
        return None
    top = bottom = None
    if type(source.function) is SquareOver:
        top, bottom = call(Square(), source.origin, source.args[0]), source.args[1]
    elif type(source.function) is Times and source.size == 1:
        for above, below in source.args, source.args[::-1]:
            wrapped = unwrap(below)
            if wrapped and wrapped.function == Power(-1.0) and not below.has_offset:
                top, bottom = above.scaled(wrapped.scale), wrapped.inner
    if top is None or bottom is None or top.has_offset or bottom.has_offset:
        return None
    if not all(map(is_homogeneous, [*top.terms, *bottom.terms])):
        return None
    for each in bottom.terms.values():  # Every square has to be over the same denominator.
        probe = each.apply(np.random.default_rng(0).random(each.shape[1]))
        if np.ptp(probe) > AGREEMENT * abs(probe).max():
            return None
    return top.mapped(linear), bottom.take(np.zeros(1, np.intp))


def closed_quotient(model: Model) -> Closed | None:
    """A Rayleigh quotient of every coordinate, as its numerator where its denominator is one."""
    if (parts := rayleigh_quotient(model)) is None:
        return None
    places = np.arange(model.layout.size)
    try:
        top, bottom = (matrix_on(part, model.layout, places) for part in parts)
        metric = Metric(bottom)
    except (Declined, np.linalg.LinAlgError):
        return None
    frame, offset = Frame(places[:, None], _ONE, metric, True), np.sum(model.objective.offset)
    problem = Quadratic(frame, float(offset), None, TraceTerm(top, None, metric), abs(offset))
    return Closed(problem) if problem.name else None
