"""Walk a CVXPY problem from its leaves up, applying the rule for each node."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from talweg.arrays import Shape
from talweg.bridges.cvxpy import TranslatedProblem, atoms, constraints, leaves
from talweg.bridges.cvxpy.atoms import Constrained, unsupported, varies
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expressions import data, shaping
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Parameter

_BROADCASTING = atoms.BROADCASTING | constraints.BROADCASTING


class Translation:
    """A CVXPY problem's talweg `problem`, and which of its parts stand for which."""

    def __init__(self, original: Any) -> None:
        if not isinstance(original, cp.Problem):
            raise ModelError(f"from_cvxpy takes a cvxpy.Problem, not {type(original).__name__}.")
        self.variables: list[tuple[Any, Any]] = []
        self.parameters: list[tuple[Any, Parameter]] = []
        #: Each of CVXPY's dual variables, and the constraint whose multiplier is its value.
        self.duals: list[tuple[Any, Constraint]] = []
        #: The variable matrices that CVXPY inverts to evaluate the problem.
        self.inverted: list[Expression] = []
        self._known: dict[int, Any] = {}
        self._counterparts: dict[int, Any] = {}
        self._implied: list[Constraint] = []
        self._epigraph = ""
        self._has_empty_part = False

        objective = self._translate(original.objective.args[0])
        stated = [part for each in original.constraints for part in self._translate(each)]
        if self._epigraph and not original.is_dcp():
            raise UnsupportedModelError(
                f"CVXPY's `{self._epigraph}` can be translated only in a problem that follows "
                "CVXPY's rules of convexity (DCP), and this one does not."
            )
        if self._has_empty_part:  # A variable that appears only there still needs a value.
            objective += sum(0 * shaping.sum(x) for _, x in self.variables if varies(x))
        goal = "maximize" if isinstance(original.objective, cp.Maximize) else "minimize"
        self._goal, self._constraints = {goal: objective}, stated + self._implied
        self.problem = self.restricted([])
        self._known.clear()

    def restricted(self, more: list[Constraint]) -> TranslatedProblem:
        """The problem, with more constraints."""
        subject_to = self._constraints + more
        return TranslatedProblem(self._counterparts, **self._goal, subject_to=subject_to)

    def _translate(self, root: Any) -> Any:
        """A loop, not recursion: graphs can be very deep."""
        known, pending = self._known, [root]
        while pending:
            node = pending[-1]
            if id(node) not in known:
                children = _children(node)
                if waiting := [child for child in children if id(child) not in known]:
                    pending += reversed(waiting)
                    continue
                known[id(node)] = self._node(node, [known[id(child)] for child in children])
            pending.pop()
        return known[id(root)]

    def _node(self, node: Any, args: list[Any]) -> Any:
        if isinstance(node, cp.Constant):
            return leaves.plain_data(node.value)
        if isinstance(node, cp.Variable | cp.Parameter):
            if node.id not in self._counterparts:
                self._counterparts[node.id] = self._symbol(node, args)
            return self._counterparts[node.id]
        if isinstance(node, cp.Constraint):
            return self._constraint(node, args)
        if isinstance(node, cp.Expression):
            return self._atom(node, args)
        return leaves.plain_data(node)  # A variable's bound.

    def _symbol(self, node: Any, bounds: list[Any]) -> Any:
        if isinstance(node, cp.Parameter):
            parameter = Parameter(leaves.parameter_value(node), name=node.name())
            self.parameters.append((node, parameter))
            return parameter
        x, implied = leaves.variable(node, bounds) if node.size else (np.zeros(node.shape), [])
        self.variables.append((node, x))
        self._implied += implied
        return x

    def _constraint(self, node: Any, args: list[Any]) -> list[Constraint]:
        name = _name(node)
        if name not in constraints.RULES:
            raise unsupported(f"CVXPY's constraint `{name}`")
        if not node.size:
            return []
        parts = constraints.RULES[name](node, *_aligned(node, args))
        if label := getattr(node, "label", None):
            parts = [part.named(label) for part in parts]
        self._counterparts[node.id] = parts[0]
        self.duals += zip(node.dual_variables, parts, strict=False)
        return parts

    def _atom(self, node: Any, args: list[Any]) -> Any:
        name = _name(node)
        if not hasattr(node, "numeric"):
            raise unsupported(f"CVXPY's `{name}`")
        if not node.size:
            self._has_empty_part = True
            return np.zeros(node.shape)
        if not any(isinstance(arg, Expression) for arg in args):
            values = [np.float64(arg) if type(arg) is float else arg for arg in args]
            values = _aligned(node, values)[: len(node.args)]
            return _shaped(leaves.plain_data(node.numeric(values)), node.shape)
        if name not in atoms.RULES:
            raise unsupported(f"CVXPY's atom `{name}`")
        result = atoms.RULES[name](node, *_aligned(node, args))
        if isinstance(result, Constrained):
            if not any(map(varies, args)):
                raise unsupported(f"CVXPY's `{name}` of parameters alone")
            self._implied += result.constraints
            self.inverted += [result.inverted] if varies(result.inverted) else []
            self._epigraph = name if result.is_epigraph else self._epigraph
            result = result.expression
        return _shaped(result, node.shape)

    def values(self) -> dict[Parameter, Any]:
        """The values that CVXPY's parameters have now."""
        return {ours: leaves.parameter_value(theirs) for theirs, ours in self.parameters}


def _name(node: Any) -> str:
    """The name of its class, qualified if that is the user's own, which no rule may match."""
    kind = type(node)
    is_builtin = kind.__module__.startswith("cvxpy.")
    return kind.__name__ if is_builtin else f"{kind.__module__}.{kind.__name__}"


def _children(node: Any) -> list[Any]:
    name = _name(node)
    if isinstance(node, cp.Variable):
        return list(node.bounds or [])
    if name in atoms.SETTINGS:
        return [*node.args, getattr(node, atoms.SETTINGS[name])]
    if name in _BROADCASTING:
        # CVXPY stretches the 2 of `2 * x` to an array. As a number it is cheaper, and prints.
        return [
            arg.args[0] if _name(arg) == "Promote" and not arg.args[0].shape else arg
            for arg in node.args
        ]
    return list(getattr(node, "args", []))


def _aligned(node: Any, args: list[Any]) -> list[Any]:
    """Broadcast in advance: talweg would take a row with a column for a mistake."""
    if _name(node) not in _BROADCASTING:
        return args
    if isinstance(node, cp.Constraint) and not any(map(np.shape, args)):
        return [_shaped(args[0], node.shape), *args[1:]]
    return [_shaped(arg, node.shape) if np.shape(arg) else arg for arg in args]


def _shaped(value: Any, shape: Shape) -> Any:
    """`value` with axes of length one added or dropped, or else broadcast."""
    if np.shape(value) == shape:
        return value
    same_size = math.prod(np.shape(value)) == math.prod(shape)
    if not isinstance(value, Expression):
        array = data.dense(value)
        return leaves.plain_data(
            array.reshape(shape) if same_size else np.broadcast_to(array, shape)
        )
    if same_size:
        return value.reshape(shape)
    return shaping.rearranged(value, np.broadcast_to(value.positions(), shape), "{}")
