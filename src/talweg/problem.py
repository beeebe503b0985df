"""An objective with constraints: the object that users solve."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg import blockwise
from talweg.errors import ModelError
from talweg.explanation import Explanation
from talweg.expressions.constraints import Constraint
from talweg.expressions.data import describe
from talweg.expressions.expression import CONTINUOUS, Expression
from talweg.expressions.fields import Function, named
from talweg.expressions.leaves import Parameter, Variable, as_expression
from talweg.loading import importing
from talweg.results.path import Path
from talweg.results.result import Result
from talweg.results.snapshot import Snapshot
from talweg.results.text import preformatted, table
from talweg.running import driving, warn_unfinished
from talweg.solvers.method import Method
from talweg.solvers.stochastic.settings import Stochastic
from talweg.solving import Instance, Statement

if TYPE_CHECKING:
    from talweg.continuum.solving import Continuum
    from talweg.relaxation.problem import Relaxation

_SHOWN = 12


class Problem:
    """Minimise or maximise a scalar expression, subject to constraints.

    With neither `minimize` nor `maximize`, any feasible point is sought. A problem is immutable,
    picklable and safe to solve from several threads.
    """

    __slots__ = ("_continuum", "_statement")

    def __init__(
        self,
        minimize: Any = None,
        *,
        maximize: Any = None,
        subject_to: Iterable[Any] | Constraint = (),
    ) -> None:
        if minimize is not None and maximize is not None:
            raise ModelError("Give `minimize` or `maximize`, not both.")
        goal = minimize if maximize is None else maximize
        objective = as_expression(0.0 if goal is None else goal, "The objective")
        if objective.size != 1:
            raise ModelError(
                f"The objective `{objective}` has shape {objective.shape}, but has to be one "
                "number. Reduce it with tw.sum, tw.sum_squares or a norm."
            )
        constraints = tuple({c.key: c for c in _flatten(subject_to)}.values())
        written = objective, 1.0 if maximize is None else -1.0, constraints
        roots = [objective, *(constraint.excess for constraint in constraints)]
        self._continuum: Continuum | None = None
        if any(root.flags & CONTINUOUS for root in roots):
            with importing:
                from talweg.continuum import solving
            self._continuum = solving.Continuum(*written)
        # Over functions, the statement is that on the first mesh.
        self._statement = self._continuum.first[1] if self._continuum else Statement(*written)

    @property
    def objective(self) -> Expression:
        return (self._continuum or self._statement).objective

    @property
    def maximizes(self) -> bool:
        return self._statement.sense < 0

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return (self._continuum or self._statement).constraints

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Unknown functions are among them."""
        if self._continuum:
            return self._continuum.variables()
        return tuple(self._statement.analysis.variables)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(self._statement.analysis.parameters.values())

    def solve(
        self,
        *,
        tol: float = 1e-6,
        method: Method | str | None = None,
        time_limit: float | None = None,
        max_iter: int | None = None,
        parameters: Mapping[Parameter, Any] | None = None,
        start: Result | Mapping[Variable, Any] | None = None,
        seed: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Snapshot], Any] | None = None,
        accuracy: float | None = None,
    ) -> Result:
        """Solve, and check the answer on the problem as it was written.

        `tol` is the relative gap that earns `optimal`. `method` is a name or an object from
        `tw.methods`, and by default the fastest route that applies. `time_limit` is in seconds.
        `parameters` overrides parameters' values for this solve. `start` is an earlier result or
        values for some variables. `seed` is for routes that draw random numbers. A `progress` bar
        shows, by default, on long solves in a terminal or a notebook. `callback` is given a
        `Snapshot` after each iteration, and ends the solve by returning True. Over functions, the
        mesh is refined until their relative error is estimated to be within `accuracy`.
        """
        with driving(tol, time_limit, max_iter, progress, seed) as driver:
            values = self._statement.analysis.values(parameters)
            if self._continuum:
                result: Result = self._continuum.solve(
                    values, method, start, accuracy, driver, callback
                )
            elif accuracy is not None:
                raise ModelError(
                    "`accuracy` is for a mesh, but there is no tw.Interval. Use `tol`."
                )
            elif isinstance(method, Stochastic) and method.is_expectation:
                with importing:
                    from talweg.expectations.solving import Expectation
                result = Expectation(self._statement, values, method, driver).solve(start, callback)
            elif blocks := blockwise.by_blocks(self._statement, values, method, driver):
                result = blocks.solve(start, callback)
            else:
                instance = Instance(self._statement, values)
                if callback is not None:
                    driver.callback = instance.reporter(callback)
                result = instance.solve(method, start, driver)
        warn_unfinished([result])
        return result

    def path(
        self,
        parameter: Parameter,
        values: Iterable[Any] | None = None,
        *,
        count: int = 100,
        ratio: float | None = None,
        tol: float = 1e-6,
        method: Method | str | None = None,
        time_limit: float | None = None,
        max_iter: int | None = None,
        parameters: Mapping[Parameter, Any] | None = None,
        start: Result | Mapping[Variable, Any] | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Path:
        """Solve for each of a parameter's `values`, each from the last; results keep their order.

        For a penalty's weight, `values` may be left out: `count` geometric values then run from
        the largest useful one down to `ratio` times it. `time_limit` is for the whole path and
        `max_iter` for each value; the other options are those of `solve`.
        """
        if (
            not isinstance(count, int | np.integer)
            or count < 1
            or not (ratio is None or 0 < ratio < 1)
        ):
            raise ModelError(f"A grid needs a whole count and 0 < ratio < 1, not {count}, {ratio}.")
        with importing:
            from talweg.sweeping import Sweep
        with driving(tol, time_limit, max_iter, progress, seed) as driver:
            given = self._statement.analysis.values(parameters)
            blocks = blockwise.by_blocks(self._statement, given, method, driver)
            sweep = Sweep(self._statement, parameter, given, None if blocks else method)
            grid = None if values is None else sweep.checked(values)
            if blocks:
                with importing:
                    from talweg.blockwise.paths import path as by_blocks
                grid, results = by_blocks(blocks, parameter, grid, count, ratio, start)
            else:
                grid = sweep.grid(count, ratio) if grid is None else grid
                if self._continuum:
                    results = self._continuum.path(sweep, grid, start, driver)
                else:
                    results = sweep.solve(grid, start, driver)
            path = Path(parameter.name, grid, results)
        warn_unfinished(list(path))
        return path

    def explain(
        self,
        *,
        method: Method | str | None = None,
        parameters: Mapping[Parameter, Any] | None = None,
    ) -> Explanation:
        """The problem's characteristics, the model recognised, its route and why no faster one."""
        with np.errstate(all="ignore"):
            values = self._statement.analysis.values(parameters)
            if self._continuum:
                return self._continuum.explain(values, method)
            return blockwise.explanation(self._statement, values, method)

    def relax(
        self,
        terms: Mapping[Expression, Any] | None = None,
        *,
        drop: Iterable[Constraint] | Constraint | None = None,
        loosen: Any = None,
    ) -> "Relaxation":
        """A convex problem in this one's place, which says whether its optimum is a proved bound.

        `norm0` becomes the L1 norm, `rank` the nuclear norm, and any other nonconvex term a convex
        bound over the variables' ranges. `terms` maps terms to replacements of your own. `drop`
        lists constraints to leave out. `loosen` maps constraints to the amounts by which they may
        be violated, or is one amount for them all.
        """
        # A relaxation is a Problem, so its module imports this one.
        with importing:
            from talweg.relaxation.problem import Relaxation
            from talweg.relaxation.recipe import Recipe
        return Relaxation(Recipe.checked(self, terms, drop, loosen))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.objective, self.maximizes, self.constraints)

    def __repr__(self) -> str:
        return table(self._lines())

    def _lines(self) -> list[tuple[str, str]]:
        lines = [("maximize" if self.maximizes else "minimize", str(self.objective))]
        if self.constraints:
            lines.append(("subject to", "\n".join(shortened(str, self.constraints))))
        lines.append(("over", ", ".join(shortened(_declared, self.variables))))
        if self.parameters:
            given = shortened(lambda p: f"{p.name} = {describe(p.value)}", self.parameters)
            lines.append(("given", ", ".join(given)))
        return lines

    def _repr_html_(self) -> str:
        return preformatted(repr(self))


def _restore(objective: Expression, maximizes: bool, constraints: Any) -> Problem:
    return Problem(**{"maximize" if maximizes else "minimize": objective}, subject_to=constraints)


def shortened(write: Callable[[Any], str], items: tuple[Any, ...]) -> list[str]:
    shown, hidden = list(map(write, items[:_SHOWN])), len(items) - _SHOWN
    return [*shown, f"... and {hidden:,} more"] if hidden > 0 else shown


def _declared(variable: Variable | Function) -> str:
    shape = f" ({' x '.join(map(str, variable.shape))})" if variable.shape else ""
    lower = "" if variable.lower is None else f"{variable.lower} <= "
    upper = "" if variable.upper is None else f" <= {variable.upper}"
    domain = f"({named(variable.domain)})" if isinstance(variable, Function) else ""
    return f"{lower}{variable.name}{domain}{shape}{upper}"


def _flatten(items: Any) -> Iterator[Constraint]:
    if isinstance(items, Constraint):
        if items.relation in "<>":
            raise ModelError(
                f"`{items}` is strict, and so may have no best point. Use `{items.relation}=`."
            )
        yield items
    elif isinstance(items, Iterable) and not isinstance(items, Expression | str | np.ndarray):
        for item in items:
            yield from _flatten(item)
    else:
        raise ModelError(
            f"`subject_to` holds `{items}`, which is not a constraint. Compare an expression of "
            "variables with <=, >= or ==."
        )
