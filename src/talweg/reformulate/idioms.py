"""Apply a function to normal forms, fusing the ways in which people spell one function.

This happens before curvature is judged: log(1 + exp(u)) is convex only once it is a softplus.
"""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.errors import ModelError
from talweg.expressions.expression import Expression
from talweg.functions.base import Function
from talweg.functions.elementary import (
    Divide,
    Log,
    Log1p,
    Power,
    Raise,
    RelativeEntropy,
    Sigmoid,
    SquareOver,
    Times,
    XLogX,
    XLogY,
)
from talweg.functions.losses import Exp, Huber, Softplus, Square, SquaredHinge
from talweg.functions.piecewise import Abs, Max, Maximum, Pinball, Pos
from talweg.functions.reductions import LogSumExp, Norm, segment_lengths
from talweg.functions.special import LogDensity
from talweg.linear.maps import Entries, Selection
from talweg.reformulate.affine import (
    Affine,
    Call,
    call,
    combine,
    concatenate,
    ratio,
    same,
    unwrap,
    weights_of,
)
from talweg.reformulate.quadratic import QuadraticForm
from talweg.reformulate.regroup import regrouped


def _positive(values: PerEntry) -> bool:
    return bool(np.min(values) > 0)


def _log(values: PerEntry) -> PerEntry:
    return float(np.log(values)) if isinstance(values, float) else np.log(values)


def apply(
    function: Function, args: list[Affine], starts: Array | None, origin: Expression
) -> Affine:
    """function(*args), where some argument depends on a variable."""
    if isinstance(function, Abs | Huber | Norm):
        args = [_without_abs(args[0])]
    if not any(arg.terms for arg in args):  # An idiom has dropped the terms without weight.
        constant = Call(function, tuple(args), origin, starts)
        values = constant.value(*(spread(arg.offset, arg.size) for arg in args))
        return Affine({}, values, constant.size)
    if starts is not None:
        if len(starts) == args[0].size:  # Segments of one entry.
            return _abs(args[0], origin) if isinstance(function, Norm) else args[0]
        if function == Norm(1.0):
            return segment_sums(_abs(args[0], origin), starts)
        if (
            isinstance(function, LogSumExp)
            and not args[0].calls
            and (segment_lengths(starts, args[0].size) == 2).all()
        ):
            return _log_add_exp(args[0].take(starts), args[0].take(starts + 1), origin)
        return Affine.of(Call(function, (args[0],), origin, starts))
    if isinstance(function, Power):
        return power(args[0], function.exponent, origin)
    rule = _RULES.get(type(function))
    return rule(*args, origin) if rule else call(function, origin, *args)


def _without_abs(a: Affine) -> Affine:
    """An argument that is as good as `a` to an even function."""
    wrapped = unwrap(a)
    if wrapped and isinstance(wrapped.function, Abs) and not a.has_offset:
        return wrapped.inner.scaled(wrapped.scale)
    return a


def _log_add_exp(a: Affine, b: Affine, origin: Expression) -> Affine:
    def nonzeros(form: Affine) -> int:
        return sum(int(np.count_nonzero(m.entries().values)) for m in form.terms.values())

    base, other = sorted((a, b), key=nonzeros)
    if not nonzeros(base):
        base = Affine({}, base.offset, base.size)
    difference = combine([(1.0, other), (-1.0, base)], a.size)
    return combine([(1.0, call(Softplus(), origin, difference)), (1.0, base)], a.size)


def segment_sums(a: Affine, starts: Array) -> Affine:
    rows = np.arange(len(starts)).repeat(segment_lengths(starts, a.size))
    return a.mapped(Entries(rows, np.arange(a.size), np.ones(a.size), (len(starts), a.size)))


def _abs(a: Affine, origin: Expression) -> Affine:
    return call(Abs(), origin, a)


def _square(a: Affine, origin: Expression) -> Affine:
    if len(a.terms) == 1:
        ((source, linear),) = a.terms.items()
        if type(source) is Call and type(linear) is Selection and not a.has_offset:
            squared = None
            if isinstance(source.function, Abs):
                squared = _square(source.args[0], origin)
            elif isinstance(source.function, Pos):
                squared = call(SquaredHinge(), origin, source.args[0])
            elif source.function == Norm(2.0) and source.starts is not None:
                squared = segment_sums(_square(source.args[0], origin), source.starts)
            if squared is not None:
                return squared.take(linear.index).scaled(linear.scale * linear.scale)
    return call(Square(), origin, a)


def _gather(a: Affine, kind: type) -> tuple[Affine, Array, Array] | None:
    """If each entry of `a` is a sum of weight * kind(u), all positive: the u, weights and rows."""
    if any(type(source) is not Call or type(source.function) is not kind for source in a.terms):
        return None
    parts, weights, rows = [], [], []
    for source in a.calls:
        linear = a.terms[source]
        entries = linear.entries()
        kept = entries.values != 0
        parts.append(source.args[0].take(_unless_all(entries.columns[kept], source.size)))
        weights.append(entries.values[kept])
        rows.append(entries.rows[kept])
    offset = spread(a.offset, a.size)
    rows.append(offset.nonzero()[0])
    if len(rows[-1]):  # A constant is kind(u) at the u where that is one.
        parts.append(Affine({}, float(kind is Square), len(rows[-1])))
        weights.append(offset[rows[-1]])
    row, weight = np.concatenate(rows), np.concatenate(weights)
    counts = np.bincount(row, minlength=a.size)
    if not (counts.all() and _positive(weight)):
        return None
    order = np.argsort(row, kind="stable")
    inner = concatenate(parts).take(_unless_all(order, len(order)))
    return inner, weight[order], counts.cumsum() - counts


def _unless_all(index: Array, size: int) -> Array | None:
    return None if len(index) == size and (index == np.arange(size)).all() else index


def _sums_of_squares(a: Affine, origin: Expression) -> tuple[Affine, Array, Array] | None:
    """As `_gather` for squares, counting a scalar's semidefinite forms and products too."""
    if (gathered := _gather(a, Square)) or a.size > 1:
        return gathered
    if any(isinstance(c.function, Times) or weights_of(a.terms[c]).min() < 0 for c in a.calls):
        a = regrouped(a)
    parts = [Affine({}, a.offset, 1)]
    for source, linear in a.terms.items():
        part = None
        if type(source) is Call and isinstance(source.function, QuadraticForm):
            part = source.function.as_squares(source.args[0], origin)
        if weights_of(linear).any():
            parts.append((part or Affine.of(source)).mapped(linear))
    return _gather(combine([(1.0, part) for part in parts], 1), Square)


def _sqrt(a: Affine, origin: Expression) -> Affine:
    if gathered := _sums_of_squares(a, origin):
        inner, weights, starts = gathered
        return apply(Norm(2.0), [inner.scaled(compact(np.sqrt(weights)))], starts, origin)
    return call(Power(0.5), origin, a)


def _logarithm(a: Affine, origin: Expression) -> Affine:
    if wrapped := unwrap(a):
        function, inner, scale, offset = wrapped
        if isinstance(function, Exp) and _positive(scale) and _positive(offset):
            if np.any(scale != offset):
                inner = inner.shifted(_log(scale / offset))
            return call(Softplus(), origin, inner).shifted(_log(offset))
        if function == Power(-1.0) and _positive(scale) and not a.has_offset:
            return _logarithm(inner, origin).scaled(-1.0).shifted(_log(scale))
        # Each entry may be a multiple of sigmoid(u), or of 1 - sigmoid(u), which is sigmoid(-u).
        if isinstance(function, Sigmoid) and np.all(
            (offset == np.maximum(-scale, 0)) & (scale != 0)
        ):
            inner = inner.scaled(-np.sign(scale))
            return call(Softplus(), origin, inner).scaled(-1.0).shifted(_log(np.abs(scale)))
    if len(a.terms) == 1 and not a.has_offset:
        ((source, linear),) = a.terms.items()
        if type(source) is Call and type(source.function) is Times and type(linear) is Selection:
            # The log of a softmax: with one factor positive, the other has to be too.
            factors = [arg.take(linear.index) for arg in source.args]
            if _positive(linear.scale) and any(_gather(factor, Exp) for factor in factors):
                logs = [(1.0, _logarithm(factor, origin)) for factor in factors]
                return combine(logs, a.size).shifted(_log(linear.scale))
    if gathered := _gather(a, Exp):
        inner, weights, starts = gathered
        return apply(LogSumExp(), [inner.shifted(compact(np.log(weights)))], starts, origin)
    return call(Log(), origin, a)


def power(a: Affine, exponent: float, origin: Expression) -> Affine:
    if exponent == 0:
        return Affine({}, 1.0, a.size)
    if exponent == 1:
        return a
    if exponent == 2:
        return _square(a, origin)
    if exponent == 0.5:
        return _sqrt(a, origin)
    wrapped = unwrap(a)
    if wrapped and isinstance(wrapped.function, Exp) and _positive(wrapped.scale):
        _, inner, scale, offset = wrapped
        if not a.has_offset:
            return call(Exp(), origin, inner.scaled(exponent)).scaled(np.power(scale, exponent))
        if exponent == -1 and _positive(offset):
            inner = inner.shifted(_log(scale / offset)).scaled(-1.0)
            return call(Sigmoid(), origin, inner).scaled(1 / offset)
    return call(Power(exponent), origin, a)


def _squares_over(top: Affine, bottom: Affine, origin: Expression) -> Affine | None:
    """top / bottom, if each entry of `top` is a sum of squares."""
    wrapped = unwrap(top)
    if wrapped and wrapped.function == Square() and not top.has_offset:
        return call(SquareOver(), origin, wrapped.inner, bottom).scaled(wrapped.scale)
    if not (gathered := _sums_of_squares(top, origin)):
        return None
    inner, weights, starts = gathered
    owners = np.arange(top.size).repeat(segment_lengths(starts, inner.size))
    each = call(SquareOver(), origin, inner, bottom.take(_unless_all(owners, top.size)))
    return segment_sums(each.scaled(compact(weights)), starts)


def _relative_entropy(x: Affine, quotient: Affine, origin: Expression) -> Affine | None:
    """x * log(quotient), if `quotient` has a multiple of x above or below the line."""
    if len(quotient.terms) != 1 or quotient.has_offset:
        return None
    ((source, linear),) = quotient.terms.items()
    if not (type(source) is Call and source.function == Times() and type(linear) is Selection):
        return None
    for top, reciprocal in source.args, source.args[::-1]:
        wrapped = unwrap(reciprocal.mapped(linear))
        if not wrapped or wrapped.function != Power(-1.0) or reciprocal.has_offset:
            continue
        if not _positive(wrapped.scale):
            continue
        top, bottom = top.take(linear.index).scaled(wrapped.scale), wrapped.inner
        for sign, u, v in (1.0, top, bottom), (-1.0, bottom, top):
            if (weights := ratio(x, u)) is not None:
                return call(RelativeEntropy(), origin, u, v).scaled(sign * weights)
    return None


def _times_difference_of_logs(x: Affine, logs: Affine, origin: Expression) -> Affine | None:
    """x * logs, if that is a multiple of x * (log(x) - log(y))."""
    if len(logs.terms) != 2 or logs.has_offset:
        return None
    first, second = (unwrap(Affine({s: m}, 0.0, logs.size)) for s, m in logs.terms.items())
    if not (first and second and first.function == second.function == Log()):
        return None
    if np.all(first.scale == -second.scale):
        for own, other in (first, second), (second, first):
            if (weights := ratio(x, own.inner)) is not None:
                entropy = call(RelativeEntropy(), origin, own.inner, other.inner)
                return entropy.scaled(weights * own.scale)
    return None


def times(a: Affine, b: Affine, origin: Expression) -> Affine:
    if not a.terms or not b.terms:
        return a.scaled(b.offset) if a.terms else b.scaled(a.offset)
    for left, right in (a, b), (b, a):
        if (weights := ratio(left, right)) is not None:
            return _square(right, origin).scaled(weights)
        if entropy := _times_difference_of_logs(left, right, origin):
            return entropy
        wrapped = unwrap(right)
        if wrapped is None or np.any(wrapped.offset):
            continue
        if (
            isinstance(wrapped.function, Log)
            and (weights := ratio(left, wrapped.inner)) is not None
        ):
            return call(XLogX(), origin, wrapped.inner).scaled(weights * wrapped.scale)
        if isinstance(wrapped.function, Log) and (
            entropy := _relative_entropy(left, wrapped.inner, origin)
        ):
            return entropy.scaled(wrapped.scale)
        if wrapped.function == Power(-1.0) and (over := _squares_over(left, wrapped.inner, origin)):
            return over.scaled(wrapped.scale)
        factor = unwrap(left)
        if factor is None or not isinstance(factor.function, Exp) or left.has_offset:
            continue
        scale = factor.scale * wrapped.scale
        if isinstance(wrapped.function, Exp):
            exponent = combine([(1.0, factor.inner), (1.0, wrapped.inner)], a.size)
            return call(Exp(), origin, exponent).scaled(scale)
        if isinstance(wrapped.function, Sigmoid) and same(factor.inner.scaled(-1.0), wrapped.inner):
            return call(Sigmoid(), origin, factor.inner).scaled(scale)
    return call(Times(), origin, a, b)


def _divide(a: Affine, b: Affine, origin: Expression) -> Affine:
    if not b.terms:
        if not np.all(b.offset):
            raise ModelError(f"`{origin}` divides by zero. Drop or change those entries.")
        return a.scaled(1 / b.offset)
    return times(a, power(b, -1.0, origin), origin)


def _raise(base: Affine, exponent: Affine, origin: Expression) -> Affine:
    if not exponent.terms:
        values, group = np.unique(spread(exponent.offset, base.size), return_inverse=True)
        members = [np.flatnonzero(group == i) for i in range(len(values))]
        parts = [
            power(base.take(m), float(p), origin) for p, m in zip(values, members, strict=True)
        ]
        return concatenate(parts).take(np.argsort(np.concatenate(members)))
    if not base.terms and _positive(base.offset):
        return call(Exp(), origin, exponent.scaled(_log(base.offset)))
    return call(Raise(), origin, base, exponent)


def _x_log_y(x: Affine, y: Affine, origin: Expression) -> Affine:
    if not y.terms:
        if not _positive(y.offset):
            raise ModelError(f"`{origin}` takes the logarithm of data that is not positive.")
        return x.scaled(_log(y.offset))
    if x.terms or np.all(x.offset):
        return times(x, _logarithm(y, origin), origin)
    # Where x is zero, y need not be positive.
    factors = spread(x.offset, x.size)
    rows = factors.nonzero()[0]
    if not len(rows):
        return Affine({}, 0.0, x.size)
    spread_out = Entries(rows, np.arange(len(rows)), factors[rows], (x.size, len(rows)))
    return _logarithm(y.take(rows), origin).mapped(spread_out)


def _maximum(a: Affine, b: Affine, origin: Expression) -> Affine:
    if not a.terms or not b.terms:
        varying, fixed = (a, b.offset) if a.terms else (b, a.offset)
        return call(Pos(), origin, varying.shifted(-fixed)).shifted(fixed)
    slope = ratio(a, b)
    if isinstance(slope, float) and slope < 0:
        if slope == -1:
            return _abs(b, origin)
        return call(Pinball(1 / (1 - slope)), origin, b).scaled(1 - slope)
    pairs = np.arange(2 * a.size).reshape(2, -1).T.ravel()
    return apply(Max(), [concatenate([a, b]).take(pairs)], np.arange(0, 2 * a.size, 2), origin)


_RULES: dict[type, Callable[..., Affine]] = {
    Square: _square,
    Log: _logarithm,
    Log1p: lambda a, origin: _logarithm(a.shifted(1.0), origin),
    Times: times,
    Divide: _divide,
    Raise: _raise,
    XLogY: _x_log_y,
    Maximum: _maximum,
    LogDensity: lambda a, origin: a,
}
