"""Gather terms that are convex together though not one by one, as in x**2 + y**2 - x * y."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, spread
from talweg.expressions.expression import Expression
from talweg.functions.elementary import Log, RelativeEntropy, Times, XLogX
from talweg.functions.losses import Square
from talweg.linear.maps import Entries, assemble
from talweg.linear.matrices import Dense
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call, Source, weights_of
from talweg.reformulate.quadratic import MOST_ENTRIES, QuadraticForm

#: Rows are multiplied out one at a time, which is too slow for more than this.
_MOST_ROWS = 2000


def regrouped(form: Affine) -> Affine:
    """The same function, with its entropies paired and each row's quadratic terms as one form."""
    if not form.calls:
        return form
    form = _pair_entropies(form)
    quadratic = [each for each in form.calls if is_quadratic(each)]
    if not quadratic:
        return form
    if form.size == 1:
        return _collect(form, quadratic)
    if form.size > _MOST_ROWS:
        return form
    rows = [form.take(np.array([i])) for i in range(form.size)]
    return affine.concatenate([regrouped(row) for row in rows])


def _pair_entropies(form: Affine) -> Affine:
    """Write x * log(x) - x * log(y) as a relative entropy."""
    terms = dict(form.terms)
    entropies = [each for each in form.calls if isinstance(each.function, XLogX)]
    for product in form.calls if entropies else ():
        for entropy in entropies:
            if entropy not in terms or not (cross := _cross_entropy(product, entropy.args[0])):
                continue
            scale, y = cross
            own, other = terms[entropy].entries().matrix(), terms[product].entries().matrix()
            if (abs(own + other.multiply(scale)) > 8 * EPSILON * abs(own)).nnz == 0:
                del terms[product]
                paired = Call(RelativeEntropy(), (entropy.args[0], y), product.origin)
                terms[paired] = terms.pop(entropy)
                break
    return Affine(terms, form.offset, form.size)


def _cross_entropy(product: Call, x: Affine) -> tuple[Array, Affine] | None:
    """The scale and y, if the call is scale * x * log(y)."""
    if not isinstance(product.function, Times) or product.size != x.size:
        return None
    for factor, other in product.args, product.args[::-1]:
        wrapped, weights = affine.unwrap(other), affine.ratio(factor, x)
        if wrapped and weights is not None and wrapped.function == Log() and not other.has_offset:
            return spread(weights * wrapped.scale, x.size), wrapped.inner
    return None


def is_quadratic(each: Call) -> bool:
    return each.depth == 1 and isinstance(each.function, Square | Times | QuadraticForm)


def _collect(form: Affine, calls: list[Call]) -> Affine:
    """Multiply out the scalar sum of left @ middle @ right over `calls`."""
    starts: dict[Source, int] = {}
    width = 0
    for source in (source for each in calls for arg in each.args for source in arg.terms):
        if source not in starts:
            starts[source], width = width, width + source.size
    stored = sum(m.stored_size() for each in calls for arg in each.args for m in arg.terms.values())
    if not 0 < stored <= MOST_ENTRIES:
        return form
    # The last row and column belong to the constant 1.
    total = sizes = sp.csr_array((width + 1, width + 1))
    for each in calls:
        weights = weights_of(form.terms[each])
        left, right = (_augmented(arg, starts, width) for arg in (each.args[0], each.args[-1]))
        if isinstance(each.function, QuadraticForm):
            middle = sp.csr_array(each.function.matrix * weights[0])
        else:
            middle = sp.diags_array(weights, format="csr")
        reach = np.diff(left.indptr).astype(float) @ np.diff(right.indptr)
        if min(reach, float(width) ** 2) > MOST_ENTRIES:
            return form
        total = total + left.T @ (middle @ right)
        sizes = sizes + abs(left).T @ (abs(middle) @ abs(right))
    total, sizes = (total + total.T) / 2, (sizes + sizes.T) / 2
    total = sp.csr_array(total.multiply(abs(total) > 8 * EPSILON * sizes))  # What cancels is zero.

    everything = affine.concatenate([Affine.of(source) for source in starts])
    gone = set(calls)
    rest = {source: linear for source, linear in form.terms.items() if source not in gone}
    edge = total[[width]].toarray()
    parts = [Affine(rest, form.offset + edge[0, -1], 1)]
    if edge[0, :-1].any():
        parts.append(everything.mapped(Dense(2 * edge[:, :-1])))
    matrix = total[:-1, :-1]
    if len(present := np.unique(matrix.nonzero()[0])):
        matrix, origin = matrix[present][:, present], _origin(calls)
        parts.append(affine.call(QuadraticForm(matrix), origin, everything.take(present)))
    return affine.combine([(1.0, part) for part in parts], 1)


def _origin(calls: list[Call]) -> Expression:
    products = [each for each in calls if isinstance(each.function, Times)]
    return (products or calls)[0].origin


def _augmented(u: Affine, starts: dict[Source, int], width: int) -> Any:
    """The sparse matrix of `u`, with its offset as a last column."""
    rows = np.arange(u.size)
    blocks: list[tuple[int, int, Any]] = [
        (0, starts[source], linear) for source, linear in u.terms.items()
    ]
    offset = Entries(rows, np.zeros_like(rows), spread(u.offset, u.size), (u.size, 1))
    matrix = assemble([*blocks, (0, width, offset)], (u.size, width + 1)).matrix()
    matrix.eliminate_zeros()
    return matrix
