"""A convex problem that knows how it stands to the one it was made from."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError, UnsupportedModelError
from talweg.explanation import Explanation
from talweg.expressions.leaves import Parameter
from talweg.problem import Problem, shortened
from talweg.reformulate.curvature import Convexity
from talweg.reformulate.given_start import Start
from talweg.relaxation.recipe import Draft, Recipe
from talweg.relaxation.refit import refit, with_bound
from talweg.results.certificate import Status
from talweg.results.path import Path
from talweg.results.result import Result
from talweg.running import driving, warn_unfinished
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance

Kind = Literal["exact", "bound", "assumed", "surrogate"]


@dataclass(frozen=True, eq=False, repr=False)
class RelaxedResult(Result):
    """A result of a relaxation. Its status, objective and certificate are the relaxation's own."""

    #: No feasible point of the original does better. It is infinite if nothing is proved.
    original_bound: float = math.nan
    _recipe: int = 0


class Relaxation(Problem):
    """A convex problem made by `Problem.relax`."""

    __slots__ = ("_draft", "_recipe")

    def __init__(self, recipe: Recipe, values: dict[int, Array] | None = None) -> None:
        self._recipe = recipe
        with np.errstate(all="ignore"):
            self._draft = draft = Draft(recipe, values or {})
            goal = {"maximize" if recipe.original.maximizes else "minimize": draft.objective}
            super().__init__(**goal, subject_to=draft.constraints)
            obstacle = self._obstacle(values or {})
        if obstacle:
            raise UnsupportedModelError(
                f"No convex relaxation was found: {obstacle}. Supply a convex replacement with "
                "relax(terms={term: replacement})."
            )

    @property
    def original(self) -> Problem:
        return self._recipe.original

    @property
    def kind(self) -> Kind:
        """How its optimum stands to the original's, at the parameters' own values.

        "exact": the original is convex, and nothing was changed. "bound": a proved bound.
        "assumed": a bound if the supplied replacements are valid. "surrogate": no bound.
        """
        draft = self._draft
        if draft.doubts or draft.assumptions:
            return "surrogate" if draft.doubts else "assumed"
        return "bound" if draft.changes else "exact"

    @property
    def is_bound(self) -> bool:
        """Whether its optimum is proved to bound the original's: from above, when maximising."""
        return self.kind in ("exact", "bound")

    @property
    def changes(self) -> tuple[str, ...]:
        """What was replaced, dropped or loosened."""
        return tuple(self._draft.changes)

    @property
    def reason(self) -> str:
        """The `kind` in words, and the grounds for it."""
        bound = "upper bound" if self.maximizes else "lower bound"
        doubts, assumptions = (
            "; ".join(shortened(str, tuple(each)))
            for each in (self._draft.doubts, self._draft.assumptions)
        )
        return {
            "exact": "The original is convex, so it is its own relaxation.",
            "bound": f"Its optimum is a proved {bound} on the original's, because every change "
            "keeps each feasible point and makes its objective no worse.",
            "assumed": f"Its optimum is not a proved {bound} on the original's. It is one if the "
            f"supplied replacements are valid everywhere: {assumptions}.",
            "surrogate": f"It is only a surrogate, whose optimum is no bound on the original's: "
            f"{doubts}.",
        }[self.kind]

    def solve(
        self, *, parameters: Mapping[Parameter, Any] | None = None, **options: Any
    ) -> RelaxedResult:
        """As `Problem.solve`. The envelopes follow the parameters on which they depend."""
        values = self._values(parameters)
        relaxation = self._at(values)
        own = relaxation._own(parameters)
        return relaxation._labelled(Problem.solve(relaxation, parameters=own, **options), values)

    def path(
        self,
        parameter: Parameter,
        values: Iterable[Any] | None = None,
        *,
        parameters: Mapping[Parameter, Any] | None = None,
        **options: Any,
    ) -> Path:
        """As `Problem.path`."""
        fixed = self._values(parameters)
        relaxation = self._at(fixed)
        grid = None if values is None else list(values)
        settings = [self._values({**(parameters or {}), parameter: each}) for each in grid or ()]
        if grid is None or relaxation._serves(settings):
            own = relaxation._own(parameters)
            path = Problem.path(relaxation, parameter, grid, parameters=own, **options)
            settings = [fixed | {parameter.key: parameter.fit(v, "A value")} for v in path.values]
            if grid is not None or relaxation._serves(settings):
                results = tuple(map(relaxation._labelled, path, settings))
                return Path(path.name, path.values, results)
            grid = list(path.values)
        # The envelopes depend on the parameter, so each value has a relaxation of its own.
        limits = [options.get(name) for name in ("time_limit", "max_iter", "progress", "seed")]
        start, solved = options.get("start"), []
        with driving(options.get("tol", 1e-6), *limits) as driver:
            for setting in settings:
                solved.append(self._solved(setting, options.get("method"), start, driver))
                start = start if solved[-1]._values is None else solved[-1]
        warn_unfinished(list(solved))
        return Path(parameter.name, np.array(grid, float), tuple(solved))

    def explain(
        self,
        *,
        method: Method | str | None = None,
        parameters: Mapping[Parameter, Any] | None = None,
    ) -> Explanation:
        relaxation = self._at(self._values(parameters))
        rest = Problem.explain(relaxation, method=method, parameters=relaxation._own(parameters))
        return rest.reworded(f"This is a relaxation. {relaxation.reason}\n\n{rest}")

    def refit(
        self,
        result: Result | None = None,
        *,
        tol: float = 1e-6,
        method: Method | str | None = None,
        time_limit: float | None = None,
        max_iter: int | None = None,
        parameters: Mapping[Parameter, Any] | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Solve the original on the support or rank of a relaxed `result`, or from its point.

        With no `result` the relaxation is solved first. The options are those of `solve`. The
        certificate carries the relaxation's bound, if that is proved, and the status is `optimal`
        only if the objective meets a bound.
        """
        recipe, original = self._recipe, self.original._statement
        with driving(tol, time_limit, max_iter, progress, seed) as driver:
            if result is None:
                result = self._solved(self._values(parameters), None, None, driver)
            elif parameters is not None:
                raise ModelError("`refit` uses the parameters of `result`. Pass them to `solve`.")
            if not (isinstance(result, RelaxedResult) and result._recipe == recipe.key):
                raise ModelError(
                    "`refit` takes a result of this relaxation's own `solve` or `path`."
                )
            only_counts = not (recipe.terms or recipe.dropped or recipe.allowances)
            only_counts &= len(result._values or ()) == len(self.original.variables)
            refitted = refit(original, result, only_counts, method, driver)
            refitted = with_bound(refitted, result.original_bound, original.sense, tol)
        warn_unfinished([refitted])
        return refitted

    def _solved(
        self, values: dict[int, Array], method: Method | str | None, start: Start, driver: Driver
    ) -> RelaxedResult:
        relaxation = self._at(values)
        result = Instance(relaxation._statement, values).solve(method, start, driver)
        return relaxation._labelled(result, values)

    def _values(self, parameters: Mapping[Parameter, Any] | None) -> dict[int, Array]:
        """A parameter of the original may be given even if it has gone into an envelope."""
        if not isinstance(parameters, Mapping):
            return self._statement.analysis.values(parameters)
        original = self.original._statement.analysis
        values: dict[int, Array] = {}
        for parameter, value in parameters.items():
            known = getattr(parameter, "key", None) in original.parameters
            values |= (original if known else self._statement.analysis).values({parameter: value})
        return values

    def _own(self, parameters: Mapping[Parameter, Any] | None) -> dict[Parameter, Any]:
        known = self._statement.analysis.parameters
        return {each: value for each, value in (parameters or {}).items() if each.key in known}

    def _obstacle(self, values: dict[int, Array]) -> str:
        with np.errstate(all="ignore"):
            return Convexity(Instance(self._statement, values).model).obstacle

    def _serves(self, settings: list[dict[int, Array]]) -> bool:
        """Whether this is a convex relaxation at each of these values of the parameters."""
        if not settings or not all(map(self._draft.holds_at, settings)):
            return False
        ends = [settings[0], settings[-1]][: len(settings)]
        return not any(values and self._obstacle(values) for values in ends)

    def _at(self, values: dict[int, Array]) -> "Relaxation":
        return self if self._serves([values]) else Relaxation(self._recipe, values)

    def _labelled(self, result: Result, values: dict[int, Array]) -> RelaxedResult:
        sense, bound = self._statement.sense, result.certificate.bound
        notes = [result.message, f"This is the result of a relaxation. {self.reason}"]
        if self.is_bound and result.status == Status.INFEASIBLE:
            bound = sense * math.inf
            notes.append("So the original is infeasible too.")
        elif not self.is_bound or math.isnan(bound):
            bound = -sense * math.inf
        own = replace(result, message=" ".join(filter(None, notes)), _parameters=values)
        return RelaxedResult(**vars(own), original_bound=bound, _recipe=self._recipe.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Relaxation, (self._recipe,)

    def _lines(self) -> list[tuple[str, str]]:
        lines = [*super()._lines(), ("relaxation", self.reason)]
        if self.changes:
            lines.append(("changes", "\n".join(shortened(str, self.changes))))
        return lines
