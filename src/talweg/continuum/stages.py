"""One solve's settings, and the solving of its problem on any one mesh."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.attempts import in_time
from talweg.continuum.discretisation import Discretisation
from talweg.continuum.marching import Dynamics, Trajectory
from talweg.continuum.result import FunctionResult
from talweg.continuum.starts import at_observations, on_mesh
from talweg.continuum.states import states_of
from talweg.continuum.survey import Meshes
from talweg.errors import ModelError
from talweg.explanation import Explanation, explain
from talweg.forms.implicit import States
from talweg.linear.threads import own_threads
from talweg.reformulate.given_start import Start, starting_point
from talweg.reformulate.model import limits
from talweg.reformulate.smooth.start import defined_start
from talweg.results.certificate import SOLVED, Status
from talweg.results.result import Result, Values
from talweg.results.snapshot import Snapshot
from talweg.routes.local.elimination import EliminationRoute
from talweg.routes.local.primal_dual import Nearby, PrimalDualRoute
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance, Statement

#: By the method of a solution on another mesh: the one that gains most from so good a start.
_FROM_NEARBY: dict[str, Method | str] = {PrimalDualRoute.name: Nearby(), "newton": "newton"}
_BRIEF = 120
Stated = Callable[[Meshes], tuple[Discretisation, Statement]]


@dataclass
class Stages:
    stated: Stated
    values: Mapping[int, Array]
    method: Method | str | None
    driver: Driver
    callback: Callable[[Snapshot], Any] | None = None
    _last: Instance | None = None

    def solve(self, meshes: Meshes, start: Start, *, nearby: bool = False) -> FunctionResult:
        """`nearby` says that `start` solves this very problem on another mesh."""
        discretisation, instance = self._prepared(meshes)
        result = self._eliminated(discretisation, instance, start, None)
        if result is None or (result.status not in SOLVED and self._may_go_on()):
            method, first = self.method, result
            if isinstance(start, FunctionResult) and start.status == Status.OPTIMAL:
                start = None  # It might pass as it stands, and hide what the new mesh changes.
            elif nearby and method is None and isinstance(start, Result):
                method = _FROM_NEARBY.get(start.method)
            if first is not None and first.status == Status.LIMIT:
                start = first
            given = on_mesh(start, discretisation, instance)
            result = self._wrapped(instance.solve(method, given, self.driver), discretisation)
            if (
                first is not None
                and result.status == Status.FAILED
                and first.status == Status.LIMIT
            ):
                return first
        return result

    def eliminated(
        self, meshes: Meshes, start: Start, marched: Trajectory | None = None
    ) -> FunctionResult | None:
        """By the elimination route alone; None if that does not apply."""
        return self._eliminated(*self._prepared(meshes), start, marched)

    def marched(self, meshes: Meshes, start: Start) -> Trajectory | None:
        """The solution of an initial value problem at the numbers that `start` gives."""
        discretisation, instance = self._prepared(meshes)
        flat = _flat_starts(discretisation, instance, start, None)[0]
        numbers, spaces = Values(instance.statement.layout.slots, flat), discretisation.spaces
        try:
            dynamics = Dynamics(discretisation.survey, self.values)
            dynamics.begin(numbers, lambda own: numbers[spaces[own.key].coefficients.key][..., 0])
            trajectory = dynamics.trajectory(self.driver.out_of_time)
        except np.linalg.LinAlgError:  # The equations do not give the highest derivatives.
            return None
        return trajectory if len(trajectory.shares) > 2 else None

    def explain(self, meshes: Meshes) -> Explanation:
        instance = self._prepared(meshes)[1]
        if (states := self._to_eliminate(instance)) is None:
            return instance.explain(self.method)
        return explain(instance.model, None, EliminationRoute(instance.model, states))

    def _to_eliminate(self, instance: Instance) -> States | None:
        states, asked = instance.statement.states, self.method == EliminationRoute.name
        if asked and states is None:
            raise ModelError(
                f"method={self.method!r} needs equations that determine the functions, given a few "
                "numbers, and no other constraints but bounds."
            )
        if asked or states is None:
            return states
        # Linear equations that leave a choice go to the routes that can prove an optimum.
        linear = not any(each.excess.calls for each in instance.model.conditions)
        return None if self.method is not None or (linear and len(states.free)) else states

    def _may_go_on(self) -> bool:
        return self.method is None and not (self.driver.limit_reached() or self.driver.max_iter)

    def _prepared(self, meshes: Meshes) -> tuple[Discretisation, Instance]:
        discretisation, statement = self.stated(meshes)
        if (last := self._last) is None or last.statement is not statement:
            last = self._last = Instance(statement, dict(self.values))
            statement.states = states_of(discretisation, last.model)
        if self.callback is not None:
            self.driver.callback = last.reporter(self.callback)
        return discretisation, last

    def _eliminated(
        self,
        discretisation: Discretisation,
        instance: Instance,
        start: Start,
        marched: Trajectory | None,
    ) -> FunctionResult | None:
        model, statement, name = instance.model, instance.statement, EliminationRoute.name
        if (states := self._to_eliminate(instance)) is None:
            return None
        statement.analysis.check_designs()
        x, observed = _flat_starts(discretisation, instance, start, marched)
        outcome = in_time(EliminationRoute(model, states, observed), x, self.driver)
        solved = model, instance.forms
        result = statement.result(outcome, name, instance.values, self.driver, solved)
        return self._wrapped(result, discretisation)

    def _wrapped(self, result: Result, discretisation: Discretisation) -> FunctionResult:
        return FunctionResult(
            **{each.name: getattr(result, each.name) for each in fields(result)},
            discretisation=discretisation,
            _compared=partial(_halved, self.stated, self.method, self.driver.tol),
        )

    def briefly(self, meshes: Meshes, start: FunctionResult) -> FunctionResult:
        """Solve from a solution on another mesh, but give up if that start proves to be no help."""
        if self.driver.max_iter is not None or start.method not in _FROM_NEARBY:
            return self.solve(meshes, start, nearby=True)
        self.driver.max_iter = _BRIEF
        try:
            return self.solve(meshes, start, nearby=True)
        finally:
            self.driver.max_iter = None

    def quietly(self) -> "Stages":
        """For solves that only prepare a start."""
        return replace(self, driver=self.driver.inner(), callback=None)


def _flat_starts(
    discretisation: Discretisation, instance: Instance, start: Start, marched: Trajectory | None
) -> tuple[Array, Array | None]:
    """The start, and the same with the functions passing through their observations."""
    layout, model = instance.statement.layout, instance.model
    given = on_mesh(start, discretisation, instance, marched)
    x = starting_point(layout, given)
    x = np.clip(defined_start(model, x) if x is None or np.isnan(x).any() else x, *limits(model))
    if isinstance(start, FunctionResult):
        return x, None
    observed = at_observations(x, discretisation, model)
    for key, function in discretisation.survey.functions.items():
        guided = function.start is not None or (isinstance(start, Mapping) and function in start)
        if observed is not None and marched is None and not guided:
            own = layout.positions(discretisation.spaces[key].coefficients)
            x[own] = observed[own]
    return x, observed


def _halved(
    stated: Stated, method: Method | str | None, tol: float, result: FunctionResult
) -> FunctionResult:
    halves = {key: mesh.split(2) for key, mesh in result.discretisation.meshes.items()}
    stages = Stages(stated, result._parameters, method, Driver(tol, progress=False))
    with own_threads, np.errstate(all="ignore"):
        return stages.solve(halves, result, nearby=True)
