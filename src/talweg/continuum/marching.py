"""Integrate an initial value problem roughly, to learn its shape and where it needs points.

Nothing that is reported rests on this: it gives collocation a mesh and a start.
"""

import copy
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, as_dense
from talweg.continuum.survey import Survey
from talweg.expressions.expression import CONTINUOUS, NEW_AXIS, Expression, in_order
from talweg.expressions.fields import Function, Integral, Known, Sample, unknown_of
from talweg.expressions.leaves import Symbol, Variable
from talweg.reformulate.model import Layout
from talweg.reformulate.normalise import Analysis, broadcast
from talweg.reformulate.smooth.lowering import differentiable

_ACCURACY, _MOST_STEPS = 1e-6, 50_000
#: No step is longer than this share of the interval, so that few pulses are stepped over.
_LONGEST = 1 / 48
#: All threads share the warning filters, so two that change them at once would leave them changed.
_FILTERING = threading.Lock()


class Trajectory(NamedTuple):
    #: How far along the interval each step ended. The last is less than 1 if the run broke down.
    shares: Array
    #: By the key of each function, its values there, of shape (size, steps).
    values: dict[int, Array]


def is_initial_value_problem(survey: Survey) -> bool:
    """Whether there are as many equations as functions, and conditions only at the first end."""
    pairs = list(zip(survey.constraints, survey.domains, strict=True))
    nodes = in_order([each.excess for each in survey.constraints])
    return (
        len(survey.intervals) == 1
        and all(axis.limits for axis in survey.intervals.values())
        and any(order for (order,) in survey.smoothness.values())
        and all(each.is_equality for each in survey.constraints)
        and sum(each.excess.size for each, domain in pairs if domain)
        == sum(function.size for function in survey.functions.values())
        and not any(type(n) is Integral or (type(n) is Sample and n.shares.any()) for n in nodes)
    )


class Dynamics:
    """The equations at one instant, with a plain variable for each derivative and known value."""

    def __init__(self, survey: Survey, values: Mapping[int, Array]) -> None:
        (self.axis,) = survey.intervals.values()
        assert self.axis.limits is not None
        self.survey, self.limits = survey, self.axis.limits
        self.known: list[Expression] = []
        self._stand_ins: dict[Any, Variable] = {
            (key, (order,)): Variable(function.shape)
            for key, function in survey.functions.items()
            for order in range(survey.smoothness[key][0] + 1)
        }
        self._stand_ins[self.axis.key] = Variable()
        roots = [self._substituted(each.excess) for each in survey.constraints]
        analysis = Analysis(roots)
        variables = {each.key: each for each in (*self._stand_ins.values(), *analysis.variables)}
        self.layout, found = Layout(list(variables.values()), ()), analysis.run(values)
        forms = [broadcast(root, found, root.shape, root.size) for root in roots]
        pairs = list(zip(forms, survey.domains, strict=True))
        self.equations = differentiable([form for form, domain in pairs if domain], self.layout)
        conditions = [form for form, domain in pairs if not domain]
        self.conditions = differentiable(conditions, self.layout) if conditions else None
        lower = [(key, n) for key, (most,) in survey.smoothness.items() for n in range(most)]
        #: The coordinates of the state, of its rate of change, and those that the equations give.
        self.state, self.rates = (
            np.concatenate([self._places((key, (n + more,))) for key, n in lower])
            for more in (0, 1)
        )
        self.tops = np.concatenate(list(map(self._places, survey.smoothness.items())))
        self.x, self._time = np.zeros(self.layout.size), self._places(self.axis.key)
        self._inverse, self._explicit = np.zeros((0, 0)), False

    def _places(self, key: Any) -> Array:
        return self.layout.positions(self._stand_ins[key], None)

    def _substituted(self, root: Expression) -> Expression:
        twins: dict[int, Expression] = {}
        for node in in_order([root], stop=lambda node: isinstance(node, Symbol)):
            if not node.flags & CONTINUOUS:
                continue
            if isinstance(node, Symbol):
                key = (use[0].key, use[1]) if (use := unknown_of(node)) else node.key
                if key not in self._stand_ins:
                    self._stand_ins[key] = Variable(node.shape)
                    self.known.append(node)
                twins[id(node)] = self._stand_ins[key]
            elif type(node) is Sample:  # It is taken at the first end, where marching begins.
                twins[id(node)] = twins[id(node.args[0])].reshape(node.shape)
            else:
                twin = twins[id(node)] = copy.copy(node)
                twin.args = tuple(twins.get(id(arg), arg) for arg in node.args)
                twin.flags = node.flags & NEW_AXIS
                for arg in twin.args:
                    twin.flags |= arg.flags
        return twins.get(id(root), root)

    def _move_to(self, share: float) -> None:
        lower, upper = self.limits
        self.x[self._time] = time = lower + share * (upper - lower)
        for node in self.known:
            assert type(node) is Known
            self.x[self._places(node.key)] = np.ravel(node.function(np.array([time])))

    def begin(self, numbers: Mapping[int, Array], first: Callable[[Function], Array]) -> None:
        """Set the plain variables, and meet the conditions from the functions' `first` values."""
        for variable in self.layout.variables:
            if variable.key in numbers:
                self.x[self.layout.positions(variable, None)] = np.ravel(numbers[variable.key])
        for key, function in self.survey.functions.items():
            self.x[self._places((key, (0,)))] = np.ravel(first(function))
        self._move_to(0.0)
        for _ in range(4 if self.conditions else 0):
            assert self.conditions is not None
            point = self.conditions.at(self.x.copy())
            columns = as_dense(point.jacobian())[:, self.state]
            sizes = abs(columns).max(axis=1) + 1e-300
            self.x[self.state] -= np.linalg.lstsq(columns / sizes[:, None], point.value / sizes)[0]
        # If the matrix of the highest derivatives is constant, one evaluation gives them.
        other = self.x + (1 + abs(self.x)) * np.random.default_rng(0).random(len(self.x))
        here, there = (as_dense(self.equations.at(x).jacobian()) for x in (self.x.copy(), other))
        self._explicit = np.array_equal(here[:, self.tops], there[:, self.tops])
        self._inverse = np.linalg.inv(here[:, self.tops])

    def rate(self, share: float, state: Array) -> Array:
        x, tops, (lower, upper) = self.x, self.tops, self.limits
        x[self.state] = state
        self._move_to(share)
        if self._explicit:
            x[tops] = 0.0
            x[tops] = -self._inverse @ self.equations.at(x).value
        for _ in range(0 if self._explicit else 20):
            point = self.equations.at(x.copy())
            x[tops] -= (step := np.linalg.solve(as_dense(point.jacobian())[:, tops], point.value))
            if (abs(step) <= 1e-5 * abs(x[tops])).all():
                break
        return x[self.rates] * (upper - lower)

    def trajectory(self, expired: Callable[[], bool]) -> Trajectory:
        from scipy.integrate import LSODA

        state = self.x[self.state]
        self.rate(0.0, state)
        shares, points, sizes = [0.0], [self.x.copy()], abs(state)
        solver, floors = None, sizes
        while shares[-1] < 1 and len(shares) < _MOST_STEPS and not expired():
            # A quantity that began at zero has a size only now, and may fade away against it.
            if solver is None or ((floors < 1e-12 * sizes) & (abs(state) < 1e-2 * sizes)).any():
                floors = 1e-2 * _ACCURACY * sizes + 1e-100
                steps = {"first_step": min(1e-12, 1 - shares[-1]), "max_step": _LONGEST}
                solver = LSODA(
                    self.rate, shares[-1], state, 1, rtol=_ACCURACY, atol=floors, **steps
                )
            with _FILTERING, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "lsoda")  # It returns the failure too.
                failure = solver.step()
            if failure or not (abs(solver.y) < 1e150).all() or solver.t <= shares[-1]:
                break
            state = self.x[self.state] = solver.y
            sizes = np.maximum(sizes, abs(state))
            shares.append(solver.t)
            points.append(self.x.copy())
        table = np.array(points).T
        values = {key: table[self._places((key, (0,)))] for key in self.survey.functions}
        return Trajectory(np.array(shares), values)
