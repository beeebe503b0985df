"""Decide what kind of statistical fit an objective is, or say why it is none.

Every multiple of an objective has the same minimiser, but only one of them has the information for
its curvature. So where the multiple cannot be told, the reading refuses and the user is asked.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from talweg.arrays import Array, compact
from talweg.errors import NoValueError
from talweg.expressions.dispatch import COSH
from talweg.expressions.expression import Expression
from talweg.expressions.nodes import Apply
from talweg.functions.base import Sign, Slope
from talweg.functions.elementary import Log, Log1p, Power, Times
from talweg.functions.losses import Huber, Square
from talweg.functions.reductions import Norm
from talweg.inference import scaling
from talweg.inference.spelling import Spelling, is_close
from talweg.linear.maps import Selection
from talweg.reformulate.affine import Affine, Call, combine, weights_of
from talweg.reformulate.model import Model
from talweg.reformulate.quadratic import QuadraticForm

KINDS = "least_squares", "chi_square", "likelihood", "sandwich"
#: The most for each coefficient: differences along several axes.
_ROWS_OF_A_PENALTY = 4


class Squares(NamedTuple):
    """Weighted residuals. Unless their variance is known to be one, it is estimated."""

    residuals: list[Affine]
    known_variance: bool


class Likelihood(NamedTuple):
    """The objective is `unit` times the negative log-likelihood."""

    unit: float
    observations: float | None


class Sandwich(NamedTuple):
    """Each row is one observation's share of the objective."""

    shares: list[Affine]


Reading: TypeAlias = Squares | Likelihood | Sandwich


def weighted_calls(form: Affine) -> list[tuple[Call, Array]]:
    """The calls that a scalar adds up, with their weights."""
    pairs = [(each, weights_of(form.terms[each])) for each in form.calls]
    return [(each, weights) for each, weights in pairs if weights.any()]


def read(
    model: Model, spelling: Spelling, kind: str | None, value: Callable[[Affine], Array]
) -> Reading:
    """`kind` is what the user has declared, if anything; `value` evaluates at the estimate."""
    objective = model.objective
    calls = weighted_calls(objective)
    if kind == "sandwich":
        return _sandwich(spelling)
    if kind in ("least_squares", "chi_square"):
        if (squares := _squares(objective, kind == "chi_square")) is None:
            raise NoValueError("the objective is not a sum of squares")
        return squares
    densities, alone = spelling.densities()
    if kind == "likelihood":
        counted = sum(weights[weights > 0].sum() for _, weights in densities)
        return Likelihood(1.0, counted or spelling.observations())
    if not alone:
        refuse_kinks(objective)
        _refuse_penalties(calls)
    if densities:
        return Likelihood(*scaling.of_densities([weights for _, weights in densities], alone))
    if (squares := _squares(objective, False)) is not None:
        _refuse_doubtful_squares(model, calls)
        return squares
    if _is_robust(objective, calls):
        return Sandwich([Affine.of(each).scaled(compact(weights)) for each, weights in calls])
    if all(_is_log_cosh(each.node) for each in spelling.summands):
        return _sandwich(spelling)
    return Likelihood(*scaling.of_formula(model, calls, spelling, value))


def refuse_kinks(objective: Affine) -> None:
    """Refuse a term that acts on the estimate through a kink, where curvature says nothing."""
    for each, _ in weighted_calls(objective):
        factors = [c for arg in each.args for c in arg.calls] if each.function == Times() else []
        for part in each, *factors:
            if not part.function.facts.smooth and not isinstance(part.function, Norm):
                raise NoValueError(
                    f"`{part.origin}` has a kink, as in an L1 penalty or loss, so curvature does "
                    "not give the estimate's spread. Refit without it, or use a bootstrap"
                )


def _squares(objective: Affine, known_variance: bool) -> Squares | None:
    """The residuals, if the objective is their sum of squares or an increasing function of it."""
    calls = weighted_calls(objective)
    if len(calls) == len(objective.terms) == 1 and calls[0][0].size == 1 and not known_variance:
        ((only, (weight,)),) = calls
        if only.function == Norm(2.0) and weight > 0:
            return Squares([only.args[0]], False)
        if only.function == Log() and weight > 0 and not only.args[0].has_offset:
            inner = _squares(only.args[0], False)
            # Half the count times the logarithm is a likelihood, with the variance profiled out.
            if inner and not is_close(2 * weight, sum(part.size for part in inner.residuals)):
                return inner
    linear = [m for source, m in objective.terms.items() if not isinstance(source, Call)]
    if not calls or any(weights_of(each).any() for each in linear):
        return None
    parts = []
    for each, weights in calls:
        if isinstance(each.function, QuadraticForm) and (
            squares := each.function.as_squares(each.args[0], each.origin)
        ):
            ((each, weights),) = weighted_calls(squares.scaled(float(weights[0])))
        if not isinstance(each.function, Square) or weights.min() < 0:
            return None
        used = None if weights.all() else weights.nonzero()[0]
        parts.append((each.args[0].take(used), weights[weights > 0]))
    # Relative weights are given a geometric mean of one, which leaves the likelihood's constant.
    logs = np.log(np.concatenate([weights for _, weights in parts]))
    typical = 1.0 if known_variance else np.exp(logs[0] + (logs - logs[0]).mean())
    return Squares([r.scaled(compact(np.sqrt(w / typical))) for r, w in parts], known_variance)


def _is_penalty(term: Call) -> bool:
    """Whether it is the size of some coefficients, or their distance from a guess."""
    function, argument = term.function, term.args[0]
    if argument.calls:  # Such as log(1 + x**2), or abs(x)**0.5.
        inner = argument.calls[0]
        tempers = isinstance(function, Power) or (function == Log() and argument.has_offset)
        alone = len(argument.terms) == 1 and inner.size == term.size > 1
        return tempers and alone and not inner.args[0].has_offset and _is_penalty(inner)
    if function.facts_given(Sign.UNKNOWN).slope != Slope.AWAY_FROM_ZERO and not isinstance(
        function, QuadraticForm
    ):
        return False
    if len(term.args) > 1:
        return False
    first, *others = argument.terms.values()
    if argument.size > 1 and not argument.has_offset:  # Far more rows than unknowns are data.
        return argument.size <= _ROWS_OF_A_PENALTY * sum(each.size for each in argument.terms)
    return not others and type(first) is Selection and len(set(first.positions())) == argument.size


def _refuse_penalties(calls: list[tuple[Call, Array]]) -> None:
    penalties = [each for each, _ in calls if _is_penalty(each)]
    if 0 < len(penalties) < len(calls):
        raise NoValueError(
            f"`{penalties[0].origin}` is a penalty, and the bias that it adds is in no standard "
            "error. Fit without it; or, if it stands for a prior or for more observations, say "
            'so with result.assuming("likelihood") or result.assuming("least_squares")'
        )


def _refuse_doubtful_squares(model: Model, calls: list[tuple[Call, Array]]) -> None:
    if model.objective.has_offset:
        raise NoValueError(
            "a sum of squares plus a constant may be a normal likelihood of known variance, or "
            'leave the variance to be estimated. Say which, with result.assuming("likelihood") '
            'or result.assuming("least_squares")'
        )
    arguments = [each.args[0] for each, _ in calls]
    # With data in a constraint, as in e == y - A @ x, each equation brings its own residual.
    tied = sum(each.excess.size for each in model.conditions if each.is_equality)
    if not any(a.has_offset or a.calls for a in arguments) and tied < sum(
        a.size for a in arguments
    ):
        raise NoValueError(
            "the squares compare the variables with no data, so this is not a statistical fit. "
            'If they are residuals after all, use result.assuming("least_squares")'
        )


def _is_robust(objective: Affine, calls: list[tuple[Call, Array]]) -> bool:
    """Whether it is a robust loss of residuals, which says nothing about their scale."""
    if not calls or len(calls) < len(objective.terms):
        return False
    for each, weights in calls:
        inner = each.args[0].calls
        is_even = len(inner) == len(each.args[0].terms) == 1 and inner[0].size == each.size
        is_even = is_even and isinstance(inner[0].function, Square)
        tempered = is_even and isinstance(each.function, Log | Log1p)
        if weights.min() < 0 or not (tempered or isinstance(each.function, Huber)):
            return False
    return True


def _is_log_cosh(node: Expression) -> bool:
    """A robust loss that the normal form cannot tell from a logistic likelihood."""
    return type(node) is Apply and node.make is Log and node.args[0].notation[0] == COSH


def _sandwich(spelling: Spelling) -> Sandwich:
    densities, alone = spelling.densities()
    if alone and all(weights.min() >= 0 for _, weights in densities):
        used = [(form, weights, weights.nonzero()[0]) for form, weights in densities]
        return Sandwich([form.take(rows).scaled(-weights[rows]) for form, weights, rows in used])
    # Single terms, such as n * log(scale), are shared equally and so drop out of centred scores.
    sums = [each for each in spelling.summands if each.node.size > 1]
    if len({each.node.size for each in sums}) != 1 or not scaling.is_whole(spelling, sums):
        raise NoValueError(
            "the sandwich needs each observation's share of the objective. Write it as "
            "tw.sum(terms), with one entry for each observation"
        )
    parts = [(s.factor, spelling.forms[id(s.node)].scaled(s.weights)) for s in sums]
    return Sandwich([combine(parts, sums[0].node.size)])
