"""Read quadratics off the normal form, whichever way they were spelled."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.expressions.leaves import Variable
from talweg.functions.elementary import Times
from talweg.functions.losses import Square
from talweg.functions.products import MatrixProduct
from talweg.linear.algebra import Sum, factors_of
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Dense, Sparse
from talweg.linear.operators import AlongAxis
from talweg.linear.pencils import LONGEST_DENSE_SIDE
from talweg.linear.wide_gram import WideGram
from talweg.reformulate.affine import Affine, Call, Source, weights_of
from talweg.reformulate.model import Declined, Layout
from talweg.reformulate.products import narrowed
from talweg.reformulate.quadratic import MOST_ENTRIES, QuadraticForm

_SHORT_SIDE = 300


def is_product(source: Source) -> bool:
    """Whether it multiplies two affine functions of the variables."""
    kinds = Square | Times | QuadraticForm | MatrixProduct
    return type(source) is Call and source.depth == 1 and isinstance(source.function, kinds)


def is_homogeneous(source: Source) -> bool:
    """Whether it multiplies two linear functions."""
    if not (isinstance(source, Call) and is_product(source)):
        return False
    return not any(arg.has_offset for arg in source.args)


def second_order_part(form: Affine) -> Affine:
    """Of a form whose calls are all products."""
    terms: dict[Source, LinearMap] = {}
    for each in form.calls:
        args = tuple(Affine(arg.terms, 0.0, arg.size) for arg in each.args)
        terms[Call(each.function, args, each.origin)] = form.terms[each]
    return Affine(terms, 0.0, form.size)


def variables_of(form: Affine) -> list[Variable]:
    """Of a form whose calls are all products."""
    sources = (source for each in form.calls for arg in each.args for source in arg.terms)
    return [source for source in dict.fromkeys(sources) if isinstance(source, Variable)]


class _Factored(NamedTuple):
    """picks @ data: a sparse matrix, and the user's dense one, uncopied, if there is one."""

    picks: Any
    data: Array | None = None


def matrix_on(form: Affine, layout: Layout, places: Array, *, lazy: bool = False) -> Any:
    """The symmetric matrix of a homogeneous scalar quadratic, on some of its coordinates.

    If `lazy`, the Gram matrix of wide data is a `WideGram`.
    """
    side, form = len(places), narrowed(form)
    if (diagonal := _diagonal_of(form, layout)) is not None:
        steps = np.arange(side + 1)
        return sp.csr_array((diagonal[places], steps[:-1], steps), (side, side))
    total: Any = sp.csr_array((side, side))
    for each in form.calls:
        weights = weights_of(form.terms[each])
        is_form = isinstance(each.function, QuadraticForm)
        middle = each.function.matrix if is_form else sp.diags_array(weights)  # type: ignore[attr-defined]
        sides = [_restricted(arg, layout, places) for arg in each.args]
        if lazy and len(form.calls) == len(sides) == len(sides[0]) == 1 and not is_form:
            picks, data = sides[0][0]
            if data is not None and side > max(2 * len(data), _SHORT_SIDE):
                return WideGram(data, picks.T @ middle @ picks)
        for left in sides[0]:
            for right in sides[-1]:
                if (left.data is not None or right.data is not None) and side > LONGEST_DENSE_SIDE:
                    raise Declined("its matrix is too large to write out")
                part = _times(_times(left.picks.T, middle), right.picks)
                part = part if right.data is None else _times(part, right.data)
                part = part if left.data is None else left.data.T @ part
                total = _plus(total, weights[0] * part if is_form else part)
    total = total + total.T
    total *= 0.5
    return sp.csr_array(total) if sp.issparse(total) else np.ascontiguousarray(total)


def _diagonal_of(form: Affine, layout: Layout) -> Array | None:
    """The weight on each coordinate's square, if the form has no other terms."""
    diagonal = np.zeros(layout.size)
    for each in form.calls:
        if type(each.function) is not Square or len(each.args[0].terms) != 1:
            return None
        ((variable, linear),) = each.args[0].terms.items()
        if type(linear) is not Selection:
            return None
        assert isinstance(variable, Variable)
        weights = weights_of(form.terms[each]) * linear.scale**2
        diagonal[layout.span(variable)] += np.bincount(linear.positions(), weights, variable.size)
    return diagonal


def _plus(a: Any, b: Any) -> Any:
    return b if sp.issparse(a) and not a.nnz else a + b


def _times(a: Any, b: Any) -> Any:
    """a @ b, without a copy if `a` is the identity."""
    is_square = sp.issparse(a) and a.shape[0] == a.shape[1] == a.nnz
    return b if is_square and (a.diagonal() == 1).all() else a @ b


def _restricted(form: Affine, layout: Layout, places: Array) -> list[_Factored]:
    """The terms of the form's matrix on these coordinates."""
    terms = []
    for variable, linear in form.terms.items():
        assert isinstance(variable, Variable)
        own = places - layout.span(variable).start
        (used,) = ((own >= 0) & (own < variable.size)).nonzero()
        if len(used):
            picks = Entries(own[used], used, np.ones(len(used)), (variable.size, len(places)))
            terms += _through(linear, _Factored(picks.matrix()))
    return terms


def _through(linear: LinearMap, term: _Factored) -> list[_Factored]:
    terms = [term]
    for factor in reversed(factors_of(linear)):
        if type(factor) is Sum:
            terms = [new for t in terms for part in factor.parts for new in _through(part, t)]
        else:
            terms = [new for each in terms for new in _after(factor, each)]
    return terms


def _after(linear: LinearMap, term: _Factored) -> list[_Factored]:
    along = linear if type(linear) is AlongAxis else AlongAxis(linear, 1, 1)
    inner, after = along.inner, along.after
    if not isinstance(inner, Selection | Entries | Sparse | Dense):
        _check_size(inner.stored_size())
    if isinstance(inner, Selection | Entries) and inner is linear:
        return [_Factored(linear.matrix() @ term.picks, term.data)]
    # The matrix acts on fibres of the array. One column of a variable fills few, or thin ones.
    matrix, (height, width), listed = inner.matrix(), inner.shape, term.picks.tocoo()
    before, position, behind = np.unravel_index(listed.row, (along.before, width, after))
    fibres = before * after + behind
    if len(distinct := np.unique(fibres)) != 1:
        _check_size(along.stored_size())
        return [_Factored(along.matrix() @ term.picks, term.data)]
    picks = sp.csr_array((listed.data, (position, listed.col)), shape=(width, listed.shape[1]))
    first, last = divmod(int(distinct[0]), after)
    rows = (first * height + np.arange(height)) * after + last
    placed = Entries(rows, np.arange(height), np.ones(height), (linear.shape[0], height)).matrix()
    if sp.issparse(matrix):
        return [_Factored(placed @ (matrix @ picks), term.data)]
    data = _times(picks.T, matrix.T).T
    return [_Factored(placed, data if term.data is None else data @ term.data)]


def _check_size(entries: float) -> None:
    if entries > MOST_ENTRIES:
        raise Declined("its matrix is too large to write out")
