"""Functions of several numbers, spelt out in products, sums and functions of one."""

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.functions import elementary as plain
from talweg.functions.base import Function
from talweg.functions.losses import Exp, Softplus, Square
from talweg.functions.piecewise import Abs
from talweg.functions.reductions import LogSumExp, Norm
from talweg.linear.matrices import Dense
from talweg.reformulate.affine import Affine, Call, call, combine
from talweg.reformulate.idioms import segment_sums
from talweg.reformulate.quadratic import QuadraticForm


def along_axes(each: Call, widths: Array) -> Affine:
    """A quadratic form as a sum of squares less another, on the axes of the box made a cube."""
    assert isinstance(each.function, QuadraticForm)
    matrix = sp.csr_array(each.function.matrix).toarray()
    curvatures, axes = np.linalg.eigh(widths[:, None] * matrix * widths)
    parts = []
    for chosen in curvatures > 0, curvatures < 0:
        if chosen.any():
            u = each.args[0].mapped(Dense(axes.T[chosen] / widths))
            squares = call(Square(), each.origin, u)
            parts.append((1.0, squares.mapped(Dense(curvatures[None, chosen]))))
    return combine(parts, 1)


def expansion(each: Call) -> Affine | None:
    """A form with the same value, or None if the call is simple already or has no such spelling."""
    function, u, v = each.function, each.args[0], each.args[-1]

    def of(part: Function, *args: Affine) -> Affine:
        return call(part, each.origin, *args)

    def total(*parts: Affine) -> Affine:
        return combine([(1.0, part) for part in parts], each.size)

    def weighted(weights: Array, form: Affine) -> Affine:
        return form.mapped(Dense(weights[None].astype(float)))

    match function:
        case plain.Identity():
            return u
        case plain.Raise():
            return of(Exp(), of(plain.Times(), v, of(plain.Log(), u)))
        case plain.SquareOver():
            return of(plain.Times(), of(Square(), u), of(plain.Power(-1.0), v))
        case plain.RelativeEntropy():
            return total(
                of(plain.XLogX(), u), of(plain.Times(), u, of(plain.Log(), v)).scaled(-1.0)
            )
        case plain.LogAddExp():
            return total(v, of(Softplus(), total(u, v.scaled(-1.0))))
        case LogSumExp() if each.starts is not None:
            return of(plain.Log(), segment_sums(of(Exp(), u), each.starts))
        case Norm(order) if each.starts is not None:
            powers = of(Square(), u) if order == 2 else of(plain.Power(order), of(Abs(), u))
            return of(plain.Power(1 / order), segment_sums(powers, each.starts))
        case QuadraticForm():
            pairs = sp.coo_array(sp.triu(sp.csr_array(function.matrix), 1))
            diagonal = function.matrix.diagonal()
            parts, squared = [], np.flatnonzero(diagonal)
            if len(squared):
                parts.append(weighted(diagonal[squared], of(Square(), u.take(squared))))
            if pairs.nnz:
                factors = (u.take(index.astype(np.intp)) for index in (pairs.row, pairs.col))
                parts.append(weighted(2 * pairs.data, of(plain.Times(), *factors)))
            return total(*parts)
    return None
