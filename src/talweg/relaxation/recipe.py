"""What the user asked of `relax`, and the convex problem that this gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import BORROWED, PARAMETER, Expression, in_order
from talweg.expressions.leaves import Parameter, Variable, new_key
from talweg.problem import Problem
from talweg.reformulate.choices import Constraints, checked_amount, chosen_from, fresh_names
from talweg.reformulate.relaxation.rewriting import Rewriting, restated, signs_of
from talweg.reformulate.relaxation.supplied import Samples
from talweg.reformulate.surgery import successors
from talweg.solving import Instance, Statement


@dataclass(frozen=True, eq=False)
class Recipe:
    original: Problem
    terms: tuple[tuple[Any, Any], ...]
    dropped: dict[int, Constraint]
    #: By a constraint's key, how far it may be violated.
    allowances: dict[int, Expression]
    #: The keys of the added variables, by name: they stay the same when the recipe is used again.
    keys: dict[str, int] = field(default_factory=dict)
    key: int = field(default_factory=new_key)

    @staticmethod
    def checked(original: Problem, terms: Any, drop: Constraints, loosen: Any) -> "Recipe":
        if original._continuum:
            raise UnsupportedModelError(
                "A problem over functions cannot be relaxed, because a bound on a mesh is no bound "
                "on the problem. Write it with a tw.Variable for the values at the mesh's points."
            )
        if not isinstance(terms, Mapping | None):
            raise ModelError("`terms` is a dictionary, such as {term: replacement}.")
        dropped = chosen_from(original.constraints, () if drop is None else drop)
        if isinstance(loosen, Constraint) or (
            isinstance(loosen, list | tuple) and any(isinstance(c, Constraint) for c in loosen)
        ):
            raise ModelError("`loosen` needs amounts. Write loosen={constraint: amount}.")
        if not isinstance(loosen, Mapping):
            loosen = {} if loosen is None else dict.fromkeys(original.constraints, loosen)
        allowances = {}
        for key, constraint in chosen_from(original.constraints, list(loosen)).items():
            role = f"The amount by which `{constraint}` is loosened"
            allowances[key] = amount = checked_amount(loosen[constraint], role, signed=False)
            if amount.shape not in ((), constraint.excess.shape):
                raise ModelError(
                    f"{role} has shape {amount.shape}, but its rows have shape "
                    f"{constraint.excess.shape}. Give one number, or one for each row."
                )
        return Recipe(original, tuple((terms or {}).items()), dropped, allowances)


class Draft:
    """The relaxed `objective` and `constraints`, and an account of how they came about."""

    def __init__(self, recipe: Recipe, values: dict[int, Array]) -> None:
        original = recipe.original
        self._recipe, self._values = recipe, values
        self._sense = -1.0 if original.maximizes else 1.0
        self._names = fresh_names((*original.variables, *original.parameters), "w")
        self.objective = original.objective
        self.constraints: list[Constraint] = []
        self.changes: list[str] = []
        #: Why the optimum is no bound; and why it is one only if the user is right.
        self.doubts: list[str] = []
        self.assumptions: list[str] = []
        self._weights: list[tuple[Expression, set[int]]] = []
        self._frozen: list[Expression] = []
        self._choose_constraints()
        self._keep_variables()
        if recipe.terms:
            self._supply()
        self._rewrite()
        self._keep_variables()
        self._relied = [node for node in in_order(self._frozen) if isinstance(node, Parameter)]

    def holds_at(self, values: Mapping[int, Array]) -> bool:
        """Whether the numbers and signs that this draft relied on are those at `values`."""
        if any(node.flags & BORROWED for node in self._frozen):
            return False  # The user may have changed the array.
        if not all(_equal(each.lookup(values), each.lookup(self._values)) for each in self._relied):
            return False
        return all(signs_of(weight.evaluate(values)) <= signs for weight, signs in self._weights)

    def _roots(self) -> list[Expression]:
        return [self.objective, *(constraint.excess for constraint in self.constraints)]

    def _instance(self) -> Instance:
        statement = Statement(self.objective, self._sense, tuple(self.constraints))
        return Instance(statement, self._values)

    def _choose_constraints(self) -> None:
        for constraint in self._recipe.original.constraints:
            amount = self._recipe.allowances.get(constraint.key)
            if constraint.key in self._recipe.dropped:
                self.changes.append(f"`{constraint}` is dropped")
            elif amount is None:
                self.constraints.append(constraint)
            else:
                if (least := data.dense(amount.evaluate(self._values)).min()) < 0:
                    raise ModelError(f"`{constraint}` cannot be loosened by {least:g}, below zero.")
                self._weights += [(amount, {1})] * bool(amount.flags & PARAMETER)
                self.changes.append(f"`{constraint}` is loosened by {amount}")
                loosened = constraint.excess <= amount
                loosened.name = constraint.name
                self.constraints.append(loosened)
                if constraint.is_equality:
                    self.constraints.append(constraint.excess >= -amount)
                else:
                    loosened.key = constraint.key

    def _keep_variables(self) -> None:
        """A variable that has dropped out still needs a value, for a refit to start from."""
        present = {node.key for node in in_order(self._roots()) if isinstance(node, Variable)}
        for variable in self._recipe.original.variables:
            if variable.key not in present:
                self.objective = self.objective + 0 * (
                    variable.sum() if variable.shape else variable
                )

    def _supply(self) -> None:
        samples = Samples(self._instance().model, self.objective, self._values)
        everywhere: dict[int, Expression] = {}
        for term, replacement in self._recipe.terms:
            places = samples.places(term, replacement)
            everywhere |= places
            change = f"`{term}` by `{next(iter(places.values()))}`"
            self.changes.append(f"{change}, as supplied")
            if fault := samples.refutation(places):
                self.doubts.append(f"replacing {change} is no relaxation: {fault}")
            else:
                count = len(samples.points)
                self.assumptions.append(f"replacing {change} passed a check at {count} points")
        if (
            len(self._recipe.terms) > 1
            and not self.doubts
            and (fault := samples.refutation(everywhere))
        ):
            self.doubts.append(f"the replacements together are no relaxation: {fault}")
        # The check speaks only for these values of the parameters.
        self._frozen += self._recipe.original.parameters
        self._frozen += [each for each in everywhere.values() if each.flags & PARAMETER]
        new = successors(self._roots(), everywhere)
        self.objective = new.get(id(self.objective), self.objective)
        self.constraints = [restated(constraint, new) for constraint in self.constraints]
        self._keep_variables()

    def _rewrite(self) -> None:
        instance = self._instance()
        done = Rewriting(instance.model, instance.forms, self.objective, self._new_variable)
        self.objective, self.constraints = done.objective, done.constraints
        self.changes += dict.fromkeys(done.changes)
        self.doubts += dict.fromkeys(done.doubts)
        self._weights += done.weights
        self._frozen += done.frozen

    def _new_variable(self, shape: Shape, **bounds: Any) -> Variable:
        variable = Variable(shape, name=next(self._names), **bounds)
        variable.key = self._recipe.keys.setdefault(f"{variable.name}{shape}", variable.key)
        return variable


def _equal(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and np.array_equal(a, b))
