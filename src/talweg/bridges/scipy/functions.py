"""The user's objective and constraints, each usable as an expression or as a black box."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.bridges.scipy.arguments import read_limits, warn
from talweg.derivatives.black_box import BlackBox
from talweg.errors import ModelError
from talweg.expressions.leaves import Variable
from talweg.expressions.tracing import Trace, trace

#: Beyond this many unknowns, the user's own derivatives beat a trace made entry by entry.
_FEW = 50


class Region(NamedTuple):
    start: Array
    lower: Array
    upper: Array


class Function:
    """A callable with its arguments, and any derivatives in the form that `BlackBox` takes."""

    def __init__(self, role: str, function: Any, args: Any, jacobian: Any, region: Region) -> None:
        if not callable(function):
            raise ModelError(f"{role} has to be a function, not {function!r}.")
        self.role, self.function, self.args, self.region = role, function, args, region
        self.calls = self.jacobian_calls = 0
        #: Whether it returns its gradient along with its value.
        self.paired = jacobian is True or jacobian is np.True_
        self.given: Any = jacobian if callable(jacobian) or self.paired else None
        self.hessian: Callable[[Array, Array], Any] | None = None
        self.product: Callable[[Array, Array, Array], Any] | None = None
        self._last: tuple[Array, Any] | None = None
        self.size = -1
        self.spent: Callable[[], bool] = lambda: False
        self.at_start = self(region.start)
        self.size = len(self.at_start)

    def __call__(self, x: Array) -> Array:
        self.calls += 1
        output = self.function(x.copy(), *self.args)
        if self.paired:
            if not isinstance(output, tuple | list) or len(output) != 2:
                raise ModelError("With jac=True, `fun` has to return its value and its gradient.")
            output, gradient = output
            self._last = x.copy(), np.array(gradient)
        value = np.asarray(output)
        if value.dtype.kind not in "fiub" or self.size not in (-1, value.size):
            what = "real numbers" if self.size < 0 else f"{self.size} real number(s) every time"
            raise ModelError(f"{self.role} has to return {what}, but returned {output!r}.")
        return value.astype(float).ravel()

    def jacobian(self, x: Array) -> Array:
        self.jacobian_calls += 1
        if self.paired and (self._last is None or not np.array_equal(x, self._last[0])):
            self(x)
        given = self._last[1] if self._last else self.given(x.copy(), *self.args)
        given = np.asarray(given.toarray() if sp.issparse(given) else given, float)
        if given.size != self.size * len(x) or (
            min(self.size, len(x)) > 1 and len(given) != self.size
        ):
            raise ModelError(
                f"The `jac` of {self.role} returned shape {given.shape}, but has to have one row "
                f"for each of {self.size} value(s) and one column for each of {len(x)} unknowns."
            )
        return given.reshape(self.size, len(x))

    def traced(self, variable: Variable) -> Trace | None:
        entrywise = self.given is None or variable.size <= _FEW
        return trace(
            self.function,
            [variable],
            *self.region,
            args=self.args,
            part=0 if self.paired else None,
            value=self.at_start,
            entrywise=entrywise,
            real=lambda x, *_: self(x),
        )

    def rationed(self, x: Array) -> Array:
        """Past a limit nothing is called, so that even a long set of differences ends at once."""
        return np.full(self.size, np.nan) if self.spent() else self(x)

    def black_box(self) -> BlackBox:
        start, lower, upper = self.region
        jacobian = None if self.given is None else self.jacobian
        shape = self.size, len(start)
        return BlackBox(
            self.rationed, shape, lower, upper, start, jacobian, self.hessian, self.product
        )

    def drops_wrong_derivatives(self, x: Array) -> bool:
        """A wrong gradient vanishes at a wrong point, so one that is given is checked."""
        if self.given is None or self.black_box().jacobian_holds_at(x):
            return False
        warn(f"The `jac` of {self.role} disagrees with its values, and was set aside.", 5)
        self.given = self.hessian = self.product = None
        return True


def read_objective(
    fun: Any, args: Any, jac: Any, hess: Any, hessp: Any, region: Region
) -> Function:
    if type(fun).__name__ == "MemoizeJac":  # How scipy.optimize.minimize passes on jac=True.
        fun, jac = fun.fun, True
    args = args if isinstance(args, tuple) else (args,)
    objective = Function("`fun`", fun, args, jac, region)
    if objective.size != 1:
        raise ModelError(
            f"`fun` has to return one number, not {objective.size}. Add them up, or their squares."
        )
    if callable(hess):
        objective.hessian = lambda x, weights: _times(hess(x, *args), weights[0])
    if callable(hessp):
        objective.product = lambda x, weights, way: _times(hessp(x, way, *args), weights[0])
    return objective


def _times(matrix: Any, factor: float) -> Any:
    return (matrix if hasattr(matrix, "dot") else np.array(matrix, float)) * float(factor)


class Limited:
    """lower <= function(x) <= upper, as rows: equalities, then lower and upper limits."""

    def __init__(self, function: Function, lower: Any, upper: Any, matrix: Any = None) -> None:
        self.function, self.matrix = function, matrix
        lower, upper = read_limits(lower, upper, function.size, f"The limits of {function.role}")
        equal = lower == upper
        kinds = equal, ~equal & (lower > -np.inf), ~equal & (upper < np.inf)
        counts = [np.count_nonzero(kind) for kind in kinds]
        #: Row k is signs[k] * (function(x)[entries[k]] - levels[k]), which is == 0 or <= 0.
        self.entries = np.concatenate([np.flatnonzero(kind) for kind in kinds])
        self.signs = np.repeat([-1.0, -1.0, 1.0], counts)
        self.levels = np.concatenate([lower[equal], lower[kinds[1]], upper[kinds[2]]])
        self.is_equality = np.repeat([True, False, False], counts)

    def rows(self, values: Any) -> Any:
        return self.signs * (values[self.entries] - self.levels)

    def by_entry(self, multipliers: Array) -> Array:
        """The weights on the function's own entries that these on the rows amount to."""
        return np.bincount(self.entries, self.signs * multipliers, self.function.size)

    def black_box(self) -> BlackBox:
        function, (start, lower, upper) = self.function, self.function.region
        hessian = function.hessian

        def jacobian(x: Array) -> Array:
            return self.signs[:, None] * function.jacobian(x)[self.entries]

        return BlackBox(
            lambda x: self.rows(function.rationed(x)),
            (len(self.entries), len(start)),
            lower,
            upper,
            start,
            None if function.given is None else jacobian,
            hessian and (lambda x, weights: hessian(x, self.by_entry(weights))),
        )


def read_constraints(constraints: Any, region: Region) -> list[Limited]:
    if isinstance(constraints, Mapping) or hasattr(constraints, "lb"):
        constraints = [constraints]
    listed = [] if constraints is None else list(constraints)
    return [_constraint(each, f"constraint {i}", region) for i, each in enumerate(listed)]


def _constraint(given: Any, role: str, region: Region) -> Limited:
    size = len(region.start)
    if isinstance(given, Mapping):
        kind = str(given.get("type")).lower()
        if kind not in ("eq", "ineq") or "fun" not in given:
            raise ModelError(
                f"As a dictionary, {role} needs a 'fun', and 'eq' or 'ineq' as 'type'."
            )
        args = tuple(given.get("args", ()))
        function = Function(role, given["fun"], args, given.get("jac"), region)
        return Limited(function, 0.0, 0.0 if kind == "eq" else np.inf)
    if not hasattr(given, "lb"):
        raise ModelError(
            f"{given!r}, {role}, is not a dictionary, a LinearConstraint or a NonlinearConstraint."
        )
    if hasattr(given, "fun"):
        function = Function(role, given.fun, (), given.jac, region)
        function.hessian = given.hess if callable(given.hess) else None
        matrix = None
    else:
        matrix = given.A if hasattr(given, "A") else sp.eye_array(size, format="csr")
        if matrix.shape[1] != size:
            raise ModelError(f"The matrix of {role} has {matrix.shape[1]} columns, not {size}.")
        matrix = matrix if sp.issparse(matrix) else np.asarray(matrix)
        function = Function(role, matrix.dot, (), lambda _: matrix, region)
        function.hessian = lambda *_: sp.csr_array((size, size))
    if np.any(given.keep_feasible):
        warn(f"Only bounds are kept feasible throughout, not {role}.", 6)
    return Limited(function, given.lb, given.ub, matrix)
