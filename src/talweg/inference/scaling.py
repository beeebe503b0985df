"""Which multiple of a negative log-likelihood an objective is, and of how many observations."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from talweg.arrays import Array, compact
from talweg.errors import NoValueError
from talweg.expressions.expression import VARIABLE, in_order
from talweg.functions.elementary import Log, Log1p, LogAddExp, SquareOver, Times, Transcendental
from talweg.functions.losses import Exp, Softplus, Square
from talweg.functions.reductions import LogSumExp
from talweg.functions.special import LogRising, Special
from talweg.functions.spectral import LogDet
from talweg.inference.spelling import Spelling, Summand, is_close
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.model import Model

Weighted = list[tuple[Call, Array]]
_LOGARITHMS = (
    *(kind() for kind in (Log, Log1p, Softplus, LogSumExp, LogAddExp, LogRising)),
    Transcendental("gammaln"),
    Special("log_ndtr"),
)


def _ask(doubt: str) -> NoReturn:
    raise NoValueError(
        f"{doubt}. Write the plain sum of log-densities; or, if the objective is exactly the "
        'log-likelihood or its negative, use result.assuming("likelihood")'
    )


def of_densities(weights: list[Array], alone: bool) -> tuple[float, float]:
    """From the weights of log-densities. Unequal weights count observations."""
    # Negative weights belong to normalisers, such as that of a truncated distribution.
    counts = np.concatenate([each[each > 0] for each in weights])
    if not len(counts):
        raise NoValueError("the likelihood was minimised. Maximise it, or minimise its negative")
    if is_close(counts.min(), counts.max()) and len(counts) > 1:
        if not (alone or is_close(counts[0], 1.0)):
            _ask("the log-densities are scaled, and other terms are added to them")
        return float(counts[0]), float(len(counts))
    if counts.sum() ** 2 < len(counts):
        _ask("the weights are too small to count observations, as in a weighted mean")
    return 1.0, float(counts.sum())


def is_whole(spelling: Spelling, sums: list[Summand]) -> bool:
    """Whether no other term of the objective runs over the observations."""
    others = [each.node for each in spelling.summands if each.node.size == 1]
    return not any(n.flags & VARIABLE and n.size >= sums[0].node.size for n in in_order(others))


def of_formula(
    model: Model, calls: Weighted, spelling: Spelling, value: Callable[[Affine], Array]
) -> tuple[float, float | None]:
    """For a likelihood written out by hand."""
    if not _resembles_likelihood(model, calls, spelling):
        raise NoValueError(
            "the objective is neither a sum of squares nor recognisably a log-likelihood. If it "
            'is one, use result.assuming("likelihood"); for any other sum of losses over '
            'independent observations, result.assuming("sandwich")'
        )
    if (normal := _normal_unit(calls, value)) is None:
        return _written_unit(model, calls, spelling), spelling.observations()
    measured, size = normal
    for unit in 1.0, 2.0, 1 / size, 2 / size:
        if is_close(measured, unit, 1e-4):
            return unit, float(size)
    unit = _written_unit(model, calls, spelling)
    if not 0.5 < measured / unit < 1.5:
        _ask(f"the objective looks like {measured:.2g} times a normal log-likelihood")
    return unit, float(size)


def _resembles_likelihood(model: Model, calls: Weighted, spelling: Spelling) -> bool:
    """A log-density has a logarithm in it; or a linear term, once its parameter is exp(...)."""
    factors = [each for each, _ in calls]
    sizes = [each.size for each in factors] + [each.node.size for each in spelling.summands]
    has_data = max(len(sizes) // 3, *sizes) > model.layout.size
    # Where the data has been added up beforehand, its count is left as a weight.
    if not has_data and not any(abs(weights).max() >= 2 for _, weights in calls):
        return False
    for each in factors:  # The list grows by the factors of each product.
        if each.function == Times() and len(factors) < 100 * len(calls):
            factors += [inner for arg in each.args for inner in arg.calls]
    if any(each.function in _LOGARITHMS or type(each.function) is LogDet for each in factors):
        return True
    exponentials = [each for each in model.calls if isinstance(each.function, Exp)]
    return bool(exponentials) and has_data and len(model.objective.terms) > 1


def _normal_unit(calls: Weighted, value: Callable[[Affine], Array]) -> tuple[float, int] | None:
    """At a normal fit's optimum, half the squared standardised residuals add up to half their
    number. If there is such a term, that measures the multiple; and the number is returned too.
    """
    others = [(each, weights) for each, weights in calls if each.function != Log()]
    if len(others) != 1:
        return None
    ((term, weights),) = others
    squares = [term]
    if term.function == Times():
        squares = [arg.calls[0] for arg in term.args if len(arg.terms) == len(arg.calls) == 1]
    squares = [each for each in squares if isinstance(each.function, Square | SquareOver)]
    if len(squares) != 1 or squares[0].size < 3 or not isinstance(compact(weights), float):
        return None
    residuals = value(squares[0].args[0])
    if not residuals.min() < 0 < residuals.max():  # As in Rayleigh's density.
        return None
    return 2 * float(weights @ value(Affine.of(term))) / len(residuals), len(residuals)


def _written_unit(model: Model, calls: Weighted, spelling: Spelling) -> float:
    """One for a sum, and 1 / n for a mean."""
    summands, outer = spelling.summands, spelling.outer_factor()
    sums = [each for each in summands if each.node.size > 1]
    written = [outer] if len(summands) == 1 else [each.scale for each in sums or summands]
    sizes = [each.node.size for each in sums or summands]
    # Only a normal density has a half in front of it.
    multiples = [1.0, 2.0][: 1 + any(isinstance(c.function, Square) for c in model.calls)]
    for size in {max(sizes), sum(sizes)} - {1, 2}:
        if all(any(is_close(scale * size * m, 1.0) for m in multiples) for scale in written):
            return 1 / size
    if any(s.node.size > 2 and is_close(s.scale * s.node.size, 1.0) for s in sums):
        _ask("the objective mixes means with other sums")
    totals: dict[object, float] = {}
    for each, weights in calls:
        if each.size > 2:
            totals[each.function] = totals.get(each.function, 0.0) + abs(weights).sum()
    if any(is_close(total, 1.0) for total in totals.values()):
        _ask("the weights add up to one, so the objective is a mean of unknown many observations")
    if any(is_close(outer * m, 1.0) for m in multiples):
        return 1.0
    if len(calls) == len(model.objective.terms) and all(c.function == Softplus() for c, _ in calls):
        return outer  # No other multiple of a logistic loss is a likelihood.
    if not sums and outer > 2 and (2 * outer).is_integer():
        return 1.0  # The count, or half of it, times a function of sufficient statistics.
    _ask(f"the whole objective is multiplied by {outer:.6g}, which may or may not belong to it")
