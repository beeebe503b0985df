"""Products of two matrices that both vary.

A small one is written out as sums of products of entries, which every analysis can read. A large
one stays whole, unless only a few of its entries, or one weighted sum of them, are wanted.
"""

import numpy as np

from talweg.arrays import Array
from talweg.expressions.expression import Expression
from talweg.functions.products import MatrixProduct
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Dense
from talweg.linear.operators import AlongAxis
from talweg.reformulate import idioms
from talweg.reformulate.affine import Affine, Call, call, combine, weights_of

#: Products of no more multiplications than this are written out.
_SMALL = 20_000
#: BLAS computes about this many entries in the time that gathering the terms of one takes.
_BLAS_GAIN = 30


def matrix_product(function: MatrixProduct, a: Affine, b: Affine, origin: Expression) -> Affine:
    sides = function.rows, function.inner, function.columns
    if a.terms and b.terms and min(sides) > 1 and function.size * function.inner > _SMALL:
        return call(function, origin, a, b)
    products = _terms(function, a, b, np.arange(function.size), origin)
    return products.mapped(AlongAxis(Dense(np.ones((1, function.inner))), function.size, 1))


def narrowed(form: Affine) -> Affine:
    """The same form, without the whole products of which it reads little."""
    parts, rest = [], dict(form.terms)
    for source, linear in form.terms.items():
        is_product = type(source) is Call and type(source.function) is MatrixProduct
        if is_product and (part := _part_of(source, linear)):  # type: ignore[arg-type]
            parts.append((1.0, part))
            del rest[source]
    if not parts:
        return form
    return combine([(1.0, Affine(rest, form.offset, form.size)), *parts], form.size)


def _part_of(product: Call, linear: LinearMap) -> Affine | None:
    function, (a, b) = product.function, product.args
    assert isinstance(function, MatrixProduct)
    few = max(function.rows, function.columns, function.size // _BLAS_GAIN)
    if linear.shape[0] == 1:
        linear = linear if type(linear) is Selection else Dense(weights_of(linear)[None]).entries()
    if isinstance(linear, Selection | Entries) and linear.stored_size() <= few:
        listed, inner = linear.entries(), function.inner
        if not len(listed.values):
            return Affine({}, 0.0, linear.shape[0])
        products = _terms(function, a, b, listed.columns, product.origin)
        rows, weights = listed.rows.repeat(inner), listed.values.repeat(inner)
        shape = linear.shape[0], products.size
        return products.mapped(Entries(rows, np.arange(products.size), weights, shape))
    if linear.shape[0] > 1:
        return None
    # sum(W * (a @ b)) is sum(a * (W @ b.T)).
    table = Dense(weights_of(linear).reshape(function.rows, function.columns))
    turned = b.take(np.arange(b.size).reshape(function.inner, -1).T.ravel())
    products = idioms.times(a, turned.mapped(AlongAxis(table, 1, function.inner)), product.origin)
    return products.mapped(Dense(np.ones((1, a.size))))


def _terms(
    function: MatrixProduct, a: Affine, b: Affine, entries: Array, origin: Expression
) -> Affine:
    left, right = function.places(entries)
    return idioms.times(a.take(left.ravel()), b.take(right.ravel()), origin)
