"""Solve a problem over functions: on the mesh asked for, or on finer ones until it settles."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.continuum.discretisation import Discretisation
from talweg.continuum.marching import is_initial_value_problem
from talweg.continuum.placement import forced_meshes, marched_meshes, observed_meshes
from talweg.continuum.refinement import chatters, compare, refined, roughness
from talweg.continuum.result import FunctionResult
from talweg.continuum.stages import Stages
from talweg.continuum.survey import Meshes, Survey, example_condition, uses_in
from talweg.errors import ModelError
from talweg.explanation import Explanation
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.reformulate.given_start import Start
from talweg.results.certificate import SOLVED, Status
from talweg.results.result import Result
from talweg.results.snapshot import Snapshot
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Statement
from talweg.sweeping import Sweep

#: By the number of axes: the accuracy sought when none is asked for, and the points allowed for it.
_ACCURACY, _USUAL_POINTS = {1: 1e-6, 2: 1e-3}, {1: 8000, 2: 4000}
#: The error beyond which a mesh that nobody chose gives `limit`.
_TOLERABLE = {1: 1e-3, 2: 3e-2}
_UNSETTLED = "before the solution had settled. Give `accuracy` to allow more points, or `points`."
_TOO_COARSE = " That looks too coarse for this solution: give more `points`, or none."
#: The points allowed for an accuracy that was asked for.
_MOST_POINTS = {1: 200_000, 2: 50_000}
#: A mesh of so many pieces along each axis gives a start to one with several times the points.
_FIRST_PIECES, _WORTH_A_START = {1: 20, 2: 4}, {1: 6, 2: 3}
_MOST_ROUNDS, _MOST_SETBACKS, _MOST_MARCHES = 30, 3, 2
#: The `roughness` of a solution whose mesh has missed its shape.
_ROUGH = 3e-3


class Continuum:
    """The statement of a problem over functions."""

    def __init__(
        self, objective: Expression, sense: float, constraints: tuple[Constraint, ...]
    ) -> None:
        self.objective, self.sense, self.constraints = objective, sense, constraints
        self.survey = Survey(objective, constraints)
        self.meshes = self.survey.first_meshes()
        self.is_fixed = any(axis.points for axis in self.survey.intervals.values())
        if not self.is_fixed and is_initial_value_problem(self.survey):
            self.meshes = observed_meshes(self.survey, self.meshes)
        self.dimensions = max(self.survey.dimensions.values())

    @cached_property
    def first(self) -> tuple[Discretisation, Statement]:
        return self._stated(self.meshes)

    def stated(self, meshes: Meshes) -> tuple[Discretisation, Statement]:
        return self.first if meshes is self.meshes else self._stated(meshes)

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
        stages = Stages(self.stated, values, method, driver, callback)
        result, note = self._first_result(stages, start), ""
        if accuracy is not None or not self.is_fixed:
            result, error = self._refine(result, start, stages, accuracy)
            if error < np.inf:
                note = f" Halving its pieces changed the functions by {error:.1e} of their size."
            enough = _TOLERABLE[self.dimensions] if accuracy is None else accuracy
            if result.status in SOLVED and not error <= enough:
                cause = driver.limit_reached() or "the finest mesh that helped"
                goal = f"short of accuracy={accuracy:g}." if accuracy else _UNSETTLED
                message = f"Refinement stopped at {cause}, {goal}"
                result = replace(result, status=Status.LIMIT, message=message)
        elif result.method == "elimination" and result.status in SOLVED:
            note = _TOO_COARSE if roughness(result).max() > 10 * _ROUGH else ""
        return self._annotated(result, note)

    def _first_result(self, stages: Stages, start: Start) -> FunctionResult:
        meshes, survey, driver = self.meshes, self.survey, stages.driver
        if not self.is_fixed:
            meshes = forced_meshes(survey, meshes, stages.values)
        if is_initial_value_problem(survey) and (result := self._marched(stages, meshes, start)):
            return result
        rough = survey.first_meshes(_FIRST_PIECES)
        is_large = survey.points(meshes) > _WORTH_A_START[self.dimensions] * survey.points(rough)
        if is_large and driver.max_iter is None and not isinstance(start, FunctionResult):
            # A local method takes as many steps on a rough mesh, where they cost far less.
            guess = _without_chatter(stages.quietly(), rough, start)
            if guess.status in SOLVED:
                if any(
                    meshes[key].radau != own.radau
                    for key, own in guess.discretisation.meshes.items()
                ):
                    meshes = _at_gauss_points(meshes)
                return stages.solve(meshes, guess, nearby=True)
        return _without_chatter(stages, meshes, start)

    def _marched(self, stages: Stages, first: Meshes, start: Start) -> FunctionResult | None:
        """If the first mesh misses the solution's shape, an integrator shows where pieces go."""
        meshes = first
        best = result = stages.eliminated(meshes, start)
        for _ in range(_MOST_MARCHES):
            if best is None or result is None or stages.driver.limit_reached():
                return best
            solved = result.status in SOLVED
            if solved and roughness(result).max() <= _ROUGH:
                break
            if (marched := stages.marched(meshes, result if solved else start)) is None:
                break
            meshes = marched_meshes(self.survey, first, marched, self.is_fixed)
            result = stages.eliminated(meshes, start, marched)
            assert result is not None
            best = result if result.status in SOLVED or best.status not in SOLVED else best
            # Only new values of the free numbers would give another trajectory.
            if not (result.status in SOLVED and uses_in(self.objective)):
                break
        assert best is not None
        return best if best.status in SOLVED else stages.solve(meshes, start)

    def path(self, sweep: Sweep, grid: Array, start: Start, driver: Driver) -> tuple[Result, ...]:
        """Each value starts from the result for the last."""
        results: list[Result] = []
        for value in grid:
            values = sweep.values | {sweep.parameter.key: value}
            start = self.solve(values, sweep.method, start, None, driver)
            results.append(start)
        return tuple(results)

    def _refine(
        self, coarse: FunctionResult, start: Start, stages: Stages, asked: float | None
    ) -> tuple[FunctionResult, float]:
        """The best result, and how much it differs from that on a mesh half as fine."""
        accuracy = _ACCURACY[self.dimensions] if asked is None else asked
        most = (_USUAL_POINTS if asked is None else _MOST_POINTS)[self.dimensions]
        most = max(most, 4 * self.survey.points(coarse.discretisation.meshes))
        best, least, setbacks = coarse, np.inf, 0

        def onward(meshes: Meshes, last: FunctionResult) -> FunctionResult:
            if asked is None and least < np.inf:  # There is an answer to fall back on.
                return stages.briefly(meshes, last)
            return stages.solve(meshes, last, nearby=True)

        for _ in range(_MOST_ROUNDS):
            meshes = coarse.discretisation.meshes
            halves = {key: mesh.split(2) for key, mesh in meshes.items()}
            too_large = self.survey.points(halves) > most and least < np.inf
            if too_large or setbacks >= _MOST_SETBACKS or stages.driver.limit_reached():
                break
            if coarse.status not in SOLVED and asked is None and least < np.inf:
                break
            if coarse.status not in SOLVED:  # The mesh may be too rough to have a solution.
                coarse = stages.solve(halves, best if least < np.inf else start)
                best = coarse if least == np.inf and coarse.status in SOLVED else best
                setbacks += 2 * (coarse.status not in SOLVED or least < np.inf)
                continue
            fine = onward(halves, coarse)
            if fine.status not in SOLVED:
                coarse, setbacks = fine, setbacks + 1
                continue
            comparison = compare(coarse, fine)
            # While nothing is resolved yet, more points are progress even if the change stays.
            gained = comparison.error < 0.7 * least or least > 0.1
            setbacks = 0 if gained else setbacks + 1
            if comparison.error > max(100 * least, 1e-2):
                break  # It has found a flaw of the finer mesh, and no longer follows the solution.
            if comparison.error < least:
                best, least = fine, comparison.error
            meshes = refined(meshes, comparison, accuracy)
            if setbacks and asked is None and least <= _TOLERABLE[self.dimensions] / 10:
                break
            if setbacks:  # The error may be made where it does not show, and grow on its way.
                meshes = {key: mesh.split(2) for key, mesh in meshes.items()}
            if least <= accuracy or 2**self.dimensions * self.survey.points(meshes) > most:
                break
            coarse = onward(meshes, fine)
        return best, least

    def variables(self) -> tuple[Any, ...]:
        """The unknown functions, and then the other variables."""
        discretisation, statement = self.first
        own = {space.coefficients.key for space in discretisation.spaces.values()}
        others = [each for each in statement.layout.variables if each.key not in own]
        return (*self.survey.functions.values(), *others)

    def explain(self, values: Mapping[int, Array], method: Method | str | None) -> Explanation:
        """That of the first mesh, with a word on that mesh."""
        text = Stages(self.stated, values, method, Driver(0.0)).explain(self.meshes)
        refined = "" if self.is_fixed else ", which is refined until the solution settles"
        return text.reworded(f"On a mesh of {self.described(self.meshes)}{refined}:\n\n{text}")

    def described(self, meshes: Meshes) -> str:
        parts = [
            f"{mesh.count * len(mesh.widths):,} {'Radau' if mesh.radau else 'Gauss'} points along "
            f"{self.survey.intervals[key]}"
            for key, mesh in meshes.items()
        ]
        return " and ".join(parts)

    def _annotated(self, result: FunctionResult, note: str) -> FunctionResult:
        notes = [result.message]
        if result.status not in SOLVED and (loose := self.survey.unanchored()):
            notes.append(
                f"`{loose[0]}` has no boundary condition, such as {example_condition(loose[0])}."
            )
        mesh = self.described(result.discretisation.meshes)
        notes.append(f"The status is that of the problem discretised on {mesh}.{note}")
        return replace(result, message=" ".join(notes).strip())


def _without_chatter(stages: Stages, meshes: Meshes, start: Start) -> FunctionResult:
    """On a singular arc, controls gain by swings that Radau's rule misjudges.

    Radau's points are still tried first, since Gauss's would let a stiff state ring instead.
    """
    result = stages.solve(meshes, start)
    if len(meshes) > 1 or result.status not in SOLVED or result.method != "primal-dual":
        return result
    if not (all(mesh.radau and mesh.count > 1 for mesh in meshes.values()) and chatters(result)):
        return result
    other = stages.solve(_at_gauss_points(meshes), start)
    calmer = other.status in SOLVED and roughness(other).sum() < 0.7 * roughness(result).sum()
    return other if calmer else result


def _at_gauss_points(meshes: Meshes) -> Meshes:
    return {key: replace(mesh, radau=False) for key, mesh in meshes.items()}
