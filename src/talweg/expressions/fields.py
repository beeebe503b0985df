"""Unknown functions, their domains, their integrals and their values at points.

An expression of a coordinate or of an unknown function has the shape of its value at one point, so
every operator and atom applies to it as it stands. `continuum/` puts it on a mesh.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.expression import CONTINUOUS, PARAMETER, VARIABLE, Expression, in_order
from talweg.expressions.leaves import Constant, Symbol, as_expression, as_shape

#: Finer meshes do not fit in memory, and higher degrees lose digits.
MOST_POINTS, _MOST_DEGREE = 4_000_000, 12


class _Pointwise(Symbol):
    """A leaf that has a value at each point of its `domain`."""

    __slots__ = ("domain",)
    domain: "Domain"

    def lookup(self, values: Mapping[int, Array], *args: Any) -> NoReturn:
        raise ModelError(
            f"`{self}` varies over its domain, and cannot stand where numbers are needed. "
            "Integrate it, or take its value at a point."
        )


class Interval(_Pointwise):
    """The interval from `lower` to `upper`. In expressions it is its own coordinate.

    An end may be a scalar variable or parameter, as for a free final time. Functions are piecewise
    polynomials, with `degree` points in each piece and about `points` in all; `breaks` are places
    where a piece has to end. Without `points`, the mesh is refined until the solution settles.
    """

    __slots__ = ("breaks", "degree", "ends", "points")

    def __init__(
        self,
        lower: Any,
        upper: Any,
        points: int | None = None,
        *,
        degree: int | None = None,
        breaks: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__((), name, "t")
        self.ends, self.domain = (_end(lower), _end(upper)), (self,)
        self.flags = CONTINUOUS | PARAMETER | self.ends[0].flags | self.ends[1].flags
        if (limits := self.limits) and not limits[0] < limits[1]:
            raise ModelError(
                f"An Interval from {limits[0]:g} to {limits[1]:g} is empty. Swap its ends."
            )
        self.points = _count(points, "points", MOST_POINTS)
        self.degree = _count(degree, "degree", _MOST_DEGREE)
        self.breaks = np.zeros(0) if breaks is None else self.shares(breaks, "A break").ravel()

    @property
    def limits(self) -> tuple[float, float] | None:
        """The ends, if both are plain numbers."""
        lower, upper = self.ends
        if type(lower) is Constant and type(upper) is Constant:
            return float(lower.value), float(upper.value)
        return None

    def shares(self, points: Any, role: str, limits: tuple[float, float] | None = None) -> Array:
        """How far along the interval each point lies, from 0 to 1."""
        for share, end in enumerate(self.ends):
            if points is end:
                return np.array(float(share))
        if isinstance(points, Expression):
            raise ModelError(
                f"{role}, `{points}`, has to be numbers, an end of `{self}`, or `{self}` itself."
            )
        points = data.dense(data.take(points, role, copy=True)[0])
        if (limits := limits or self.limits) is None:
            for share, end in enumerate(self.ends):
                if type(end) is Constant and (points == end.value).all():
                    return np.full(points.shape, float(share))
            raise ModelError(
                f"`{self}` runs from `{self.ends[0]}` to `{self.ends[1]}`, so only its ends are "
                "known places. Pass one of those, or use an Interval of fixed length."
            )
        lower, upper = limits
        slack = 1e-12 * max(abs(lower), abs(upper))
        if (outside := (points < lower - slack) | (points > upper + slack)).any():
            raise ModelError(
                f"{role}, {points[outside].flat[0]:.10g}, lies outside `{self}`, which runs from "
                f"{lower:.10g} to {upper:.10g}. Drop that point, or widen the Interval."
            )
        return np.clip((points - lower) / (upper - lower), 0.0, 1.0)


Domain = tuple[Interval, ...]


def _end(value: Any) -> Expression:
    end = as_expression(value, "An end of an Interval")
    if end.shape or end.flags & CONTINUOUS:
        raise ModelError(f"An end of an Interval has to be one number or scalar, not `{end}`.")
    return end


def _count(value: Any, name: str, most: int) -> int | None:
    if value is not None and not (isinstance(value, int | np.integer) and 1 <= value <= most):
        raise ModelError(f"`{name}` has to be a whole number from 1 to {most:,}, not {value!r}.")
    return None if value is None else operator.index(value)


def as_domain(domain: Any) -> Domain:
    axes = tuple(domain) if isinstance(domain, tuple | list) else (domain,)
    keys = {axis.key for axis in axes if isinstance(axis, Interval)}
    if len(keys) != len(axes) or len(axes) not in (1, 2):
        raise ModelError(f"A domain is a tw.Interval, or a pair of different ones, not {domain!r}.")
    return axes


class Function(_Pointwise):
    """An unknown function on an Interval, or on a pair of them. `shape` is that of its values.

    `lower`, `upper` and `start` are numbers, expressions of the coordinates or Python functions.
    Read the solution with `result[function]`, which can be called at any points.
    """

    __slots__ = ("lower", "start", "upper")

    def __init__(
        self,
        domain: Any,
        shape: int | Shape = (),
        *,
        name: str | None = None,
        lower: Any = None,
        upper: Any = None,
        start: Any = None,
    ) -> None:
        super().__init__(as_shape(shape), name, "u")
        self.flags, self.domain = CONTINUOUS | VARIABLE, as_domain(domain)
        self.lower, self.upper = self.given(lower, "lower bound"), self.given(upper, "upper bound")
        self.start = self.given(start, "start")

    def given(self, value: Any, what: str) -> Expression | None:
        """`value` as known values of this function."""
        if value is None:
            return None
        role = f"The {what} of `{self.name}`"
        if callable(value) and not isinstance(value, Expression):
            return Known(value, self.domain, self.shape)
        given = as_expression(value, role, infinite=what != "start")
        if given.flags & VARIABLE:
            raise ModelError(f"{role}, `{given}`, depends on an unknown. Make it a constraint.")
        if not keys_of(domain_of(given)) <= keys_of(self.domain):
            raise ModelError(f"{role}, `{given}`, is not on its domain, {named(self.domain)}.")
        try:
            np.broadcast_to(given.positions(), self.shape)
        except ValueError:
            raise ModelError(
                f"{role} has shape {given.shape}, but its value at a point has shape {self.shape}. "
                "Give that, an expression of the coordinates, or a Python function of them."
            ) from None
        return given


class Slope(_Pointwise):
    """A derivative of an unknown function, of `orders[i]` along axis i."""

    __slots__ = ("function", "orders")

    def __init__(self, function: Function, orders: tuple[int, ...]) -> None:
        if len(orders) == 1:
            suffix = "'" * orders[0]
        else:
            suffix = "_" + "".join(a.name * n for a, n in zip(function.domain, orders, strict=True))
        super().__init__(function.shape, function.name + suffix, "")
        self.flags, self.domain = function.flags, function.domain
        self.function, self.orders = function, orders


class Known(_Pointwise):
    """Data that varies over a domain, given by a Python function of arrays of coordinates."""

    __slots__ = ("function",)

    def __init__(self, function: Callable[..., Any], domain: Any, shape: int | Shape = ()) -> None:
        super().__init__(as_shape(shape), getattr(function, "__name__", "known"), "")
        self.flags, self.domain = CONTINUOUS | PARAMETER, as_domain(domain)
        if not callable(function) or isinstance(function, Expression):
            raise ModelError(f"tw.Known takes a Python function of coordinates, not {function!r}.")
        self.function, self.name = function, f"{self.name}({named(self.domain)})"


class _Bound(Expression):
    """A node that takes some `axes` out of its argument's domain."""

    __slots__ = ("axes",)
    axes: Domain

    def compute(self, *args: Any) -> NoReturn:
        raise ModelError(f"`{self}` has a value only in a problem's result.")


class Integral(_Bound):
    __slots__ = ()

    def __init__(self, integrand: Expression, axes: Domain) -> None:
        super().__init__(integrand.shape, (integrand,), "integral({})")
        self.axes = axes
        self.flags |= axes[0].flags | axes[-1].flags


class Sample(_Bound):
    """The argument's values where `axes` are at `shares`: a row of places for each axis."""

    __slots__ = ("shares",)

    def __init__(self, field: Expression, axes: Domain, shares: Array, template: str) -> None:
        super().__init__(shares.shape[1:] + field.shape, (field,), template)
        self.axes, self.shares = axes, shares


def unknown_of(node: Expression) -> tuple[Function, tuple[int, ...]] | None:
    """The function and the orders, if the node is an unknown function or a derivative of one."""
    if type(node) is Slope:
        return node.function, node.orders
    return (node, (0,) * len(node.domain)) if type(node) is Function else None


def keys_of(domain: Domain) -> set[int]:
    return {axis.key for axis in domain}


def named(domain: Domain) -> str:
    return ", ".join(axis.name for axis in domain)


def domains(roots: Iterable[Expression]) -> dict[int, Domain]:
    """By id, the coordinates that each node varies with. Nodes that have none are left out."""
    found: dict[int, Domain] = {}
    declared: dict[frozenset[int], Domain] = {}
    order = [node for node in in_order(roots) if node.flags & CONTINUOUS]
    for node in order:
        if isinstance(node, _Pointwise):
            declared.setdefault(frozenset(keys_of(node.domain)), node.domain)
    for node in order:
        parts = [found.get(id(arg), ()) for arg in node.args]
        axes = {axis.key: axis for part in parts for axis in part}
        for axis in node.axes if isinstance(node, _Bound) else ():
            axes.pop(axis.key, None)
        if isinstance(node, _Pointwise):
            found[id(node)] = node.domain
        elif axes:
            by_age = tuple(sorted(axes.values(), key=lambda axis: axis.serial))
            found[id(node)] = declared.get(frozenset(axes), by_age)
    return found


def domain_of(expression: Expression) -> Domain:
    return domains([expression]).get(id(expression), ())


def checked_domain(expression: Expression, described: object = None) -> Domain:
    """The domain, unless it comes from mixing functions on unrelated intervals."""
    known = domains([expression])
    domain = known.get(id(expression), ())
    leaves = [node for node in in_order([expression]) if isinstance(node, Function | Slope | Known)]
    covered = not leaves or any(keys_of(domain) <= keys_of(leaf.domain) for leaf in leaves)
    if len(domain) > 2 or (len(domain) == 2 and not covered):
        shown = expression if described is None else described
        raise ModelError(
            f"`{shown}` mixes functions of different domains: it varies with "
            f"{named(domain)}. Define them on the same tw.Interval object; or, to mean a "
            "rectangle, write tw.integral(..., (s, t))."
        )
    return domain


def integral(integrand: Any, over: Any = None) -> Expression:
    """The integral over the integrand's whole domain, or `over` an Interval or a pair of them."""
    integrand = as_expression(integrand, "The integrand")
    axes = checked_domain(integrand) if over is None else as_domain(over)
    if not axes:
        raise ModelError(
            f"`{integrand}` varies with no tw.Interval. Name the one to integrate over: "
            "tw.integral(integrand, t)."
        )
    return Integral(integrand, axes)


def sample(field: Expression, points: tuple[Any, ...]) -> Expression:
    """`field(*points)`. An Interval in its own place stays a coordinate, as on an edge."""
    domain = checked_domain(field)
    if not domain:
        raise TypeError(f"`{field}` is not a function of a tw.Interval, so it cannot be called.")
    if len(points) != len(domain):
        raise ModelError(
            f"`{field}` is a function of {named(domain)}, but was given {len(points)} arguments."
        )
    fixed = [(a, p) for a, p in zip(domain, points, strict=True) if getattr(p, "key", 0) != a.key]
    if not fixed:
        return field
    shares = together([axis.shares(point, f"A point of `{field}`") for axis, point in fixed])
    texts = (str(p) if isinstance(p, Expression) else data.describe(np.asarray(p)) for p in points)
    listed = ", ".join(texts).replace("{", "{{").replace("}", "}}")
    return Sample(field, tuple(axis for axis, _ in fixed), shares, f"{{}}({listed})")


def together(shares: list[Array]) -> Array:
    try:
        return np.array(np.broadcast_arrays(*shares))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in shares)
        raise ModelError(
            f"Coordinates of shapes {shapes} do not broadcast. For a grid, use numpy.meshgrid."
        ) from None
