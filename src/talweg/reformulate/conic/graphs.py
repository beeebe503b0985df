"""The conic description of each function: t >= f(u) if it is convex, t <= f(u) if concave."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import Sign
from talweg.functions.elementary import Identity, Log, Power, RelativeEntropy, SquareOver, XLogX
from talweg.functions.losses import Exp, Softplus
from talweg.functions.piecewise import Abs, Max, Pinball, Pos
from talweg.functions.reductions import LogSumExp, Norm
from talweg.functions.special import Expm1
from talweg.functions.spectral import LambdaMax, LogDet, NuclearNorm, SpectralNorm
from talweg.reformulate.conic import spectral
from talweg.reformulate.conic.flatten import Batch
from talweg.reformulate.conic.magnitudes import Magnitudes
from talweg.reformulate.conic.program import Place, Program
from talweg.reformulate.conic.rows import Rows
from talweg.reformulate.conic.tall import shortened
from talweg.reformulate.quadratic import QuadraticForm


class Graph:
    """One batch's values `t` and arguments `u` and `v`, in the program that is to relate them."""

    def __init__(
        self, program: Program, batch: Batch, args: list[Rows], magnitudes: Magnitudes
    ) -> None:
        self.program, self.batch, self._magnitudes = program, batch, magnitudes
        self.function: Any = batch.function
        self.u, self.v = args[0], args[-1]
        self.t = program.define(batch.columns, batch._replace(args=tuple(args)).value)
        #: For a function with kinks: where multiples of `u` lie. Their duals give its slope.
        self.uses: list[tuple[float, Place]] = []

    def above_lines(self, *slopes: float) -> None:
        """Each value is at least slope * u, for every slope and every entry of its segment."""
        u = self.program.short(self.u) if np.count_nonzero(slopes) > 1 else self.u
        t = self.t[self.batch.owners]
        for slope in slopes:
            self.program.nonnegative.append(t + u * -slope if slope else t)
            self.uses.append((-slope, Place(self.program.nonnegative[-1])))

    def size_of_value(self) -> Array:
        return self._magnitudes.columns[self.batch.columns]

    def size_of_argument(self, which: int = 0) -> Array:
        return self._magnitudes.of_rows(self.batch.args[which])

    def ones(self) -> Rows:
        return Rows.constant(1.0, self.u.size)

    def sums(self, rows: Rows) -> Rows:
        """The total over each segment."""
        return rows.added_into(self.batch.owners, self.t.size)


def _identity(g: Graph) -> None:
    g.program.zero.append(g.t - g.u)


def _norm(g: Graph) -> None:
    program, u, p = g.program, g.u, g.function.order
    if p == 2:
        if g.t.size == 1 and (fewer := shortened(u)) is not u:
            program.second_order([g.t], fewer, np.array([fewer.size]))
        else:
            g.uses.append((1.0, program.second_order([g.t], u, g.batch.lengths)))
        return
    if p == np.inf:
        g.above_lines(-1.0, 1.0)
        return
    t = g.t[g.batch.owners]
    # Each entry's share of the norm is |u|**p / t**(p - 1).
    shares = program.new(u.size, lambda z: t.at(z) * _quotient(abs(u.at(z)), t.at(z)) ** p)
    program.power(shares, t, u, 1 / p)
    program.zero.append(g.t - g.sums(shares))


def _quotient(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom == 0, 1.0, bottom)


def _power(g: Graph) -> None:
    program, p, t, u = g.program, g.function.exponent, g.t, g.u
    if p % 1 == 0 and g.batch.sign == Sign.NONPOSITIVE:
        t, u = (-t if p % 2 else t), -u
    # A limit on the value, as in u**3 <= 8, says more than the terms of u do.
    size = g.size_of_value() ** (1 / p) if p > 1 else g.size_of_argument()
    t, u, one = t / size**p, u / size, g.ones()
    if p == 0.5:
        program.rotated(u, one, t)
    elif p == -1:
        program.rotated(t, u, one)
    elif p < 0:
        program.power(t, u, one, 1 / (1 - p))
    elif p < 1:
        program.power(u, one, t, p)
    else:
        program.power(t, one, u, 1 / p)
        if p % 1 and g.batch.sign != Sign.NONNEGATIVE:
            program.nonnegative.append(u)


def _square_over(g: Graph) -> None:
    balance = np.sqrt(g.size_of_value() / g.size_of_argument(1))
    g.program.rotated(g.t / balance, g.v * balance, g.u)


def _quadratic_form(g: Graph) -> None:
    curvature, root = g.function.root
    u, size = g.program.short(g.u), np.sqrt(g.size_of_value())
    body = Rows.from_matrix(root @ u.matrix(g.program.width), root @ u.offset)
    t = g.t * (curvature / size)
    g.program.rotated(t, Rows.constant(size, 1), body, np.array([body.size]))


def _exp(g: Graph) -> None:
    size = g.size_of_value()
    g.program.exponential(g.u - np.log(size), g.ones(), g.t / size)


def _expm1(g: Graph) -> None:
    size = 1 + g.size_of_value()
    g.program.exponential(g.u - np.log(size), g.ones(), (g.t + 1.0) / size)


def _log(g: Graph) -> None:
    size = g.size_of_argument()
    g.program.exponential(g.t - np.log(size), g.ones(), g.u / size)


def _x_log_x(g: Graph) -> None:
    u, size = g.program.short(g.u), g.size_of_argument()
    g.program.exponential((u * np.log(size) - g.t) / size, u / size, g.ones())


def _relative_entropy(g: Graph) -> None:
    g.program.exponential(-g.t, g.u, g.v)


def _above_exp(g: Graph, exponent: Rows) -> Rows:
    """New coordinates that are at least exp(exponent)."""
    bound = g.program.new(exponent.size, lambda z: np.exp(exponent.at(z)))
    g.program.exponential(exponent, g.ones(), bound)
    return bound


def _softplus(g: Graph) -> None:
    g.program.nonnegative.append(-(_above_exp(g, g.u - g.t) + _above_exp(g, -g.t) - 1.0))


def _log_sum_exp(g: Graph) -> None:
    g.program.nonnegative.append(-(g.sums(_above_exp(g, g.u - g.t[g.batch.owners])) - 1.0))


def _log_det(g: Graph) -> None:
    side = g.function.shape[0]
    sizes = g.size_of_argument()[:: side + 1]
    pivots = spectral.pivots(g.program, g.u, side)
    logs = g.program.new(side, lambda z: np.log(pivots.at(z)))
    g.program.exponential(logs - np.log(sizes), Rows.constant(1.0, side), pivots / sizes)
    g.program.nonnegative.append(logs.added_into(np.zeros(side, np.intp), 1) - g.t)


GRAPHS: dict[type, Callable[[Graph], None]] = {
    Identity: _identity,
    Abs: lambda g: g.above_lines(-1.0, 1.0),
    Pos: lambda g: g.above_lines(0.0, 1.0),
    Pinball: lambda g: g.above_lines(g.function.quantile - 1.0, float(g.function.quantile)),
    Max: lambda g: g.above_lines(1.0),
    Norm: _norm,
    Power: _power,
    SquareOver: _square_over,
    QuadraticForm: _quadratic_form,
    Exp: _exp,
    Expm1: _expm1,
    Log: _log,
    XLogX: _x_log_x,
    RelativeEntropy: _relative_entropy,
    Softplus: _softplus,
    LogSumExp: _log_sum_exp,
    LogDet: _log_det,
    LambdaMax: lambda g: spectral.bound_eigenvalues(g.program, g.t, g.u, g.function.shape[0]),
    SpectralNorm: lambda g: spectral.bound_singular_values(g.program, g.t, g.u, g.function.shape),
    NuclearNorm: lambda g: spectral.bound_nuclear_norm(g.program, g.t, g.u, g.function.shape),
}
