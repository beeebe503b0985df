"""A quick look for what no rule of composition accepts, which spares trying the convex routes."""

import numpy as np

from talweg.functions.base import Curvature, Sign
from talweg.functions.elementary import Identity, Log, Times
from talweg.functions.piecewise import Nonzero
from talweg.functions.spectral import Rank
from talweg.linear.algebra import Chain, Sum, factors_of
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Dense
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.model import Model
from talweg.reformulate.quadratic import QuadraticForm
from talweg.reformulate.sparsity.counts import has_counts

#: Whether a call varies is followed only this far down, and assumed beyond.
_DEEPEST = 16


def is_plainly_nonconvex(model: Model) -> bool:
    """False says nothing: the full analysis is `Convexity`."""
    if not any(map(_is_suspect, model.calls)) and not any(
        each.is_equality and each.excess.calls for each in model.conditions
    ):
        return False
    if has_counts(model):  # The search for a support takes nonconvex models too.
        return False
    pending = [model.objective]
    for excess, is_equality, _, _ in model.conditions:
        # The squares in one row may cancel.
        may_cancel = excess.size == 1 < len(excess.calls) and all(
            c.depth == 1 for c in excess.calls
        )
        if is_equality and not may_cancel and any(_varying_calls(excess)):
            return True
        pending.append(excess)
    seen = set()
    while pending:
        calls = _varying_calls(pending.pop())
        if len(calls) == 1 and _scales_a_design(calls[0]):
            return True
        for call in calls:
            if _has_no_curvature(call):
                return True
            if call not in seen:
                seen.add(call)
                pending += call.args
    return False


def _is_suspect(call: Call) -> bool:
    return type(call.function) is Times or _has_no_curvature(call)


def _has_no_curvature(call: Call) -> bool:
    function = call.function
    if type(function) is Times:  # Products may add up to a quadratic form, or to an entropy.
        inner = [each for arg in call.args for each in arg.calls]
        return any(type(each.function) is not Log for each in inner) and all(
            map(_varies, call.args)
        )
    if isinstance(function, Identity | QuadraticForm | Nonzero | Rank):
        return False
    return function.facts_given(Sign.NONNEGATIVE).curvature == Curvature.UNKNOWN


def _scales_a_design(call: Call) -> bool:
    """Whether it is one unknown times data @ others, as a Weibull regression's exponent is."""
    if type(call.function) is not Times or call.size == 1:
        return False
    for number, other in call.args, call.args[::-1]:
        first, *rest = number.terms.values()
        if not rest and type(first) is Selection and np.ptp(first.positions()) == 0:
            factors = [factor for each in other.terms.values() for factor in factors_of(each)]
            return any(type(factor) is Dense and min(factor.shape) > 1 for factor in factors)
    return False


def _varying_calls(form: Affine) -> list[Call]:
    return [call for call in form.calls if _call_varies(call) and _has_entries(form.terms[call])]


def _call_varies(call: Call) -> bool:
    return call.depth > _DEEPEST or any(map(_varies, call.args))


def _varies(form: Affine) -> bool:
    return any(
        _has_entries(linear) and (type(source) is not Call or _call_varies(source))
        for source, linear in form.terms.items()
    )


def _has_entries(linear: LinearMap) -> bool:
    """False if a weight of zero, as from a parameter, has emptied the map."""
    if type(linear) is Selection:
        return bool(np.any(linear.scale))
    if type(linear) is Entries:
        return bool(linear.values.any())
    if type(linear) is Chain:
        return all(map(_has_entries, linear.factors))
    if type(linear) is Sum:
        return any(map(_has_entries, linear.parts))
    return not (type(linear) is Dense and linear.shape[0] == 1) or bool(linear.matrix().any())
