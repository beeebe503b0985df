"""Solve a problem over functions: on the mesh asked for, or on finer ones until it settles."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.continuum.discretisation import Discretisation
from talweg.continuum.refinement import compare, refined
from talweg.continuum.result import FunctionResult
from talweg.continuum.starts import on_mesh
from talweg.continuum.survey import Meshes, Survey, example_condition
from talweg.errors import ModelError
from talweg.explanation import Explanation
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.linear.threads import own_threads
from talweg.reformulate.given_start import Start
from talweg.results.certificate import Status
from talweg.results.result import Result
from talweg.results.snapshot import Snapshot
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance, Statement
from talweg.sweeping import Sweep

_SOLVED = Status.OPTIMAL, Status.LOCAL, Status.STATIONARY, Status.BEST_FOUND
#: By the number of axes: the accuracy sought when none is asked for, and the points allowed for it.
_ACCURACY, _USUAL_POINTS = {1: 1e-6, 2: 1e-3}, {1: 4000, 2: 4000}
#: The points allowed for an accuracy that was asked for.
_MOST_POINTS = {1: 200_000, 2: 50_000}
#: A mesh of so many pieces along each axis gives a start to one with several times the points.
_FIRST_PIECES, _WORTH_A_START = {1: 20, 2: 4}, 6
_MOST_ROUNDS, _MOST_SETBACKS = 30, 3


class Continuum:
    """The statement of a problem over functions."""

    def __init__(
        self, objective: Expression, sense: float, constraints: tuple[Constraint, ...]
    ) -> None:
        self.objective, self.sense, self.constraints = objective, sense, constraints
        self.survey = Survey(objective, constraints)
        self.meshes = self.survey.first_meshes()
        self.is_fixed = any(axis.points for axis in self.survey.intervals.values())
        self.dimensions = max(self.survey.dimensions.values())

    @cached_property
    def first(self) -> tuple[Discretisation, Statement]:
        return self._stated(self.meshes)

    def _stated(self, meshes: Meshes) -> tuple[Discretisation, Statement]:
        discretisation = Discretisation(self.survey, meshes)
        objective, constraints = discretisation.expressions()
        return discretisation, Statement(objective, self.sense, constraints)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "first"}

    def solve(
        self,
        values: Mapping[int, Array],
        method: Method | str | None,
        start: Start,
        accuracy: float | None,
        driver: Driver,
        callback: Callable[[Snapshot], Any] | None = None,
    ) -> FunctionResult:
        if accuracy is not None and not 1e-13 <= accuracy < 1:
            raise ModelError(f"`accuracy` is a relative error, from 1e-13 up to 1, not {accuracy}.")
        run = partial(self._on, values=values, method=method, driver=driver, callback=callback)
        rough = self.survey.first_meshes(_FIRST_PIECES)
        is_large = self.survey.points(self.meshes) > _WORTH_A_START * self.survey.points(rough)
        if is_large and driver.max_iter is None and not isinstance(start, FunctionResult):
            # A local method takes as many steps on a rough mesh, where they cost far less.
            quiet = Driver(driver.tol, driver.time_left(), progress=False, seed=driver.seed)
            guess = self._on(rough, start, values, method, quiet)
            start = guess if guess.status in _SOLVED else start
        result = run(self.meshes, start)
        note = ""
        if accuracy is not None or not self.is_fixed:
            result, error = self._refine(result, start, run, accuracy, driver)
            if error < np.inf:
                note = f" Halving its pieces changed the functions by {error:.1e} of their size."
            if accuracy is not None and result.status in _SOLVED and not error <= accuracy:
                cause = driver.limit_reached() or "the finest mesh that helped"
                message = f"Refinement stopped at {cause}, short of accuracy={accuracy:g}."
                result = replace(result, status=Status.LIMIT, message=message)
        return self._annotated(result, note)

    def path(self, sweep: Sweep, grid: Array, start: Start, driver: Driver) -> tuple[Result, ...]:
        """Each value starts from the result for the last."""
        results: list[Result] = []
        for value in grid:
            values = sweep.values | {sweep.parameter.key: value}
            start = self.solve(values, sweep.method, start, None, driver)
            results.append(start)
        return tuple(results)

    def _refine(
        self, coarse: FunctionResult, start: Start, run: Any, asked: float | None, driver: Driver
    ) -> tuple[FunctionResult, float]:
        """The best result, and how much it differs from that on a mesh half as fine."""
        accuracy = _ACCURACY[self.dimensions] if asked is None else asked
        most = (_USUAL_POINTS if asked is None else _MOST_POINTS)[self.dimensions]
        best, least, setbacks = coarse, np.inf, 0
        for _ in range(_MOST_ROUNDS):
            meshes = coarse.discretisation.meshes
            halves = {key: mesh.split(2) for key, mesh in meshes.items()}
            too_large = self.survey.points(halves) > most and least < np.inf
            if too_large or setbacks >= _MOST_SETBACKS or driver.limit_reached():
                break
            if coarse.status not in _SOLVED:  # The mesh may be too rough to have a solution.
                coarse, setbacks = run(halves, best if least < np.inf else start), setbacks + 2
                best = coarse if least == np.inf and coarse.status in _SOLVED else best
                continue
            fine = run(halves, coarse)
            if fine.status not in _SOLVED:
                coarse, setbacks = fine, setbacks + 1
                continue
            comparison = compare(coarse, fine)
            setbacks = 0 if comparison.error < 0.7 * least else setbacks + 1
            if comparison.error < least:
                best, least = replace(fine, _other=[coarse]), comparison.error
            meshes = refined(meshes, comparison, accuracy)
            if least <= accuracy or 2**self.dimensions * self.survey.points(meshes) > most:
                break
            coarse = run(meshes, fine)
        return best, least

    def _on(
        self,
        meshes: Meshes,
        start: Start,
        values: Mapping[int, Array],
        method: Method | str | None,
        driver: Driver,
        callback: Callable[[Snapshot], Any] | None = None,
    ) -> FunctionResult:
        discretisation, statement = self.first if meshes is self.meshes else self._stated(meshes)
        instance = Instance(statement, dict(values))
        if callback is not None:
            driver.callback = instance.reporter(callback)
        if isinstance(start, FunctionResult) and start.status == Status.OPTIMAL:
            start = None  # It might pass as it stands, and hide what the new mesh changes.
        result = instance.solve(method, on_mesh(start, discretisation, instance), driver)
        return FunctionResult(
            **{each.name: getattr(result, each.name) for each in fields(result)},
            discretisation=discretisation,
            _compared=partial(self._halved, method, driver.tol),
        )

    def _halved(
        self, method: Method | str | None, tol: float, result: FunctionResult
    ) -> FunctionResult:
        halves = {key: mesh.split(2) for key, mesh in result.discretisation.meshes.items()}
        with own_threads, np.errstate(all="ignore"):
            return self._on(halves, result, result._parameters, method, Driver(tol, progress=False))

    def variables(self) -> tuple[Any, ...]:
        """The unknown functions, and then the other variables."""
        discretisation, statement = self.first
        own = {space.coefficients.key for space in discretisation.spaces.values()}
        others = [each for each in statement.layout.variables if each.key not in own]
        return (*self.survey.functions.values(), *others)

    def explained(self, text: Explanation) -> Explanation:
        """`text`, which is that of the first mesh, with a word on that mesh."""
        refined = "" if self.is_fixed else ", which is refined until the solution settles"
        whole = Explanation(f"On a mesh of {self.described(self.meshes)}{refined}:\n\n{text}")
        vars(whole).update(vars(text))
        return whole

    def described(self, meshes: Meshes) -> str:
        parts = [
            f"{mesh.count * len(mesh.widths):,} {'Radau' if mesh.radau else 'Gauss'} points along "
            f"{self.survey.intervals[key]}"
            for key, mesh in meshes.items()
        ]
        return " and ".join(parts)

    def _annotated(self, result: FunctionResult, note: str) -> FunctionResult:
        notes = [result.message]
        if result.status not in _SOLVED and (loose := self.survey.unanchored()):
            notes.append(
                f"`{loose[0]}` has no boundary condition, such as {example_condition(loose[0])}."
            )
        mesh = self.described(result.discretisation.meshes)
        notes.append(f"The status is that of the problem discretised on {mesh}.{note}")
        return replace(result, message=" ".join(notes).strip())
