"""The statistics of an unpenalised fit by row blocks, from one more pass."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.errors import NoValueError
from talweg.expressions.expression import Expression
from talweg.expressions.nodes import Apply, Combination, MatMul
from talweg.forms.block_rows import over_pieces
from talweg.forms.blockwise import SmoothRows
from talweg.functions.losses import Huber
from talweg.functions.special import LogDensity
from talweg.inference import covariance
from talweg.inference.estimate import Estimate, of_squares
from talweg.inference.fit import Fit
from talweg.inference.spelling import Spelling, is_close
from talweg.linear.curvature import Curvature
from talweg.reformulate.by_rows import STAND_IN_ROWS, first_rows
from talweg.reformulate.normalise import Analysis
from talweg.results.certificate import Status
from talweg.results.result import Result
from talweg.routes.blockwise import SmoothBlocks

_UNASKED = "a pickled result leaves its row blocks behind. Ask before pickling it"
_UNKNOWN_UNIT = (
    "it cannot be told which multiple of a log-likelihood the objective is. If it is exactly "
    'one or its negative, use result.assuming("likelihood"); for a sum of squares plus a '
    'constant, "least_squares"; for any other sum over independent rows, "sandwich"'
)


class Information(NamedTuple):
    """Of some rows at the estimate. Those without weight are not observations."""

    hessian: Curvature
    #: The Gram matrix of the rows' gradients, if a sandwich needs it.
    scores: Curvature | None
    #: The observations, the loss, its constant, and the logarithms of the weights of squares.
    sums: Array
    lightest: float
    heaviest: float
    losses: frozenset[str]

    @staticmethod
    def of(x: Array, is_sandwich: bool, rows: SmoothRows) -> "Information":
        design, loss, constant = rows
        u = loss.argument(design.apply(x))
        slopes, curvatures = loss.function.derivatives(u)
        weights = spread(loss.weights, design.count)
        weights = weights[weights > 0]
        name = loss.function.name + " with counts" * loss.has_target
        return Information(
            Curvature.of(design, loss.curvature_weights * curvatures, is_factor=True),
            Curvature.of(design, loss.dual(slopes) ** 2, is_factor=True) if is_sandwich else None,
            np.array([len(weights), loss.value(u), constant, np.log(weights).sum()]),
            weights.min(initial=np.inf),
            weights.max(initial=0.0),
            frozenset([name] * bool(len(weights))),
        )

    def merged(self, other: "Information") -> "Information":
        return Information(
            self.hessian.merged(other.hessian),
            self.scores and other.scores and self.scores.merged(other.scores),
            self.sums + other.sums,
            min(self.lightest, other.lightest),
            max(self.heaviest, other.heaviest),
            self.losses | other.losses,
        )


class BlockFit(Fit):
    """`way` is the plan that solved the statement."""

    __slots__ = ("way",)

    def __init__(self, source: Any, way: Any, kind: str | None = None) -> None:
        super().__init__(source, kind)
        self.way = way

    def assuming(self, kind: str) -> Fit:
        return BlockFit(self.source, self.way, super().assuming(kind).kind)

    def detached(self, result: Result) -> Fit:
        return Fit.known(self.known_estimate or _UNASKED)

    def profile(self, result: Result, expression: Any, level: float) -> Array:
        if self._can_page():
            return super().profile(result, expression, level)
        raise NoValueError('a profile would refit the row blocks many times. Use method="wald"')

    def estimate(self, result: Result) -> Estimate:
        if self.known_estimate is None:
            try:
                self.known_estimate = self._estimate(result)
            except (NoValueError, covariance.Singular) as reason:
                if not self._can_page():
                    raise NoValueError(str(reason)) from None
        return super().estimate(result)

    def _can_page(self) -> bool:
        """Mapped files can also be read as any other array, for what a pass cannot give."""
        assert self.source is not None
        return not any(node.in_blocks for node in self.source.analysis.changing)

    def _estimate(self, result: Result) -> Estimate:
        way, kind = self._plain_fit(result), self.kind
        assert result._values is not None
        assert self.source is not None
        x = way.lowered.from_model(result._values.flat())
        penalty, equalities = way.blocks.penalty, way.blocks.equalities
        if not penalty.interior(x).all():
            raise NoValueError("a bound is active, so the estimate is not normally distributed")
        is_robust = isinstance(way.form.loss.function, Huber)
        is_sandwich = kind == "sandwich" or (kind is None and is_robust)
        if way.form.design.count != STAND_IN_ROWS and (is_sandwich or not way.blocks.is_quadratic):
            raise NoValueError("by blocks, it needs one loss for each row")
        if is_sandwich and penalty.tilted:
            raise NoValueError("by blocks, the sandwich needs each row's linear term in its loss")
        task = partial(Information.of, x, is_sandwich)
        found = over_pieces(way.blocks.sweep, task, Information.merged)
        count, value, constant, logarithms = found.sums
        objective, constant = self.source.sense * result.objective, constant + way.blocks.constant
        constant += penalty.linear @ x
        if abs(value + constant - objective) > 1e-7 * (abs(value) + abs(constant)):
            raise NoValueError("the data no longer gives the objective. Solve again")
        root = covariance.from_jacobian(found.hessian.matrix, equalities and equalities.matrix)
        free = root.shape[1]
        if count <= free:
            raise NoValueError("there are no degrees of freedom")
        is_squares = kind != "likelihood" and found.losses == {"square"}
        densities = None if kind or is_sandwich else self._unit_of_densities(way)
        if found.scores is not None:
            root = root @ (found.scores.matrix @ root).T * math.sqrt(count / (count - free))
            estimate = Estimate(root, "the objective is not read as a likelihood", free, count)
        elif is_squares and (kind or not (constant or densities)):
            # The Hessian is twice the Gram matrix.
            weight = math.exp(logarithms / count)
            estimate = of_squares(root * math.sqrt(2), count, value, kind == "chi_square", weight)
        else:
            unit = 1.0 if kind == "likelihood" else densities or _unit(found, kind)
            estimate = Estimate(root * math.sqrt(unit), -objective / unit, free, count)
        assert not isinstance(estimate.root, str)
        return estimate._replace(root=estimate.root[np.argsort(way.lowered.positions)])

    def _unit_of_densities(self, way: SmoothBlocks) -> float | None:
        """The factor on the terms from tw.stats, if the objective has any."""
        assert self.source is not None
        if not any(map(_is_density, self.source.analysis.order)):
            return None
        factors = []
        for each in way.datasets:
            analysis = Analysis([root := each.total.over(first_rows(each.rows))])
            for summand in Spelling(analysis, root, 1.0, analysis.run({})).summands:
                node, factor = summand.node, summand.factor * np.mean(summand.weights)
                while isinstance(node, Combination) and len(node.args) == 1:
                    factor, node = factor * node.coefficients[0], node.args[0]
                factors.append(-factor if _is_density(node) else np.nan)
        # The first rows cannot vouch for the weights of the rest.
        roots = [formula.root for each in way.datasets for formula in each.total.formulas]
        is_weighted = any(isinstance(root, MatMul) for root in roots)
        if is_weighted or not all(is_close(each, abs(factors[0])) for each in factors):
            raise NoValueError(_UNKNOWN_UNIT)
        return float(factors[0])

    def _plain_fit(self, result: Result) -> SmoothBlocks:
        way = self.way
        if result.status != Status.OPTIMAL:
            raise NoValueError(f"the status is {result.status!r}")
        if not isinstance(way, SmoothBlocks):
            raise NoValueError("by blocks, it needs a plain sum of squares or of a smooth loss")
        penalty = way.blocks.penalty
        if penalty.kind or way.terms.losses or (penalty.tilted and way.blocks.is_quadratic):
            raise NoValueError(
                "there is a penalty, and the bias that it adds is in no standard error. "
                "Fit without it"
            )
        if not all(each.is_equality for each in way.model.conditions):
            raise NoValueError("by blocks, it allows only equality constraints")
        return way


def _is_density(node: Expression) -> bool:
    return type(node) is Apply and node.make is LogDensity


def _unit(found: Information, kind: str | None) -> float:
    """The multiple of a negative log-likelihood that the objective is."""
    if kind is not None:
        raise NoValueError("the objective is not a sum of squares")
    weight = found.heaviest
    # With counts, a common weight may be the number of trials, or the exposure.
    has_counts = any(found.losses - {f} == {f"{f} with counts"} for f in ("softplus", "exp"))
    is_plain = is_close(weight, 1.0) or is_close(weight * found.sums[0], 1.0)
    is_likelihood = found.losses <= {"softplus"} or (has_counts and is_plain)
    if is_close(found.lightest, weight) and is_likelihood:
        return weight
    raise NoValueError(_UNKNOWN_UNIT)
