"""Other ways to state a problem. Each returns a new `Problem` in the same variables.

`epigraph`, `slack` and `split` are exact, and a solve undoes them where that is faster.
`penalize`, `loosen` and `lagrangian` give different problems, which approximate or bound the first.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np

from talweg.errors import ModelError
from talweg.expressions import arithmetic, atoms, data, shaping
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import VARIABLE, Expression, in_order
from talweg.expressions.leaves import Parameter, Variable
from talweg.problem import Problem
from talweg.reformulate.choices import (
    Constraints,
    as_list,
    checked_amount,
    chosen_from,
    fresh_names,
)
from talweg.reformulate.surgery import affine_arguments, replaced, sum_of, summands_of
from talweg.results.result import Result

__all__ = ["epigraph", "lagrangian", "loosen", "penalize", "slack", "split"]

Expressions = Expression | Iterable[Expression] | None


def epigraph(problem: Problem, terms: Expressions = None) -> Problem:
    """Turn `minimize f(x)` into `minimize t` subject to `f(x) <= t`; `>=` when maximising.

    Given `terms` of the objective's sum, each of them gets a variable instead.
    """
    chosen = {id(term): term for term in as_list(problem.objective if terms is None else terms)}
    summands = summands_of(problem.objective, whole=chosen)
    for key in chosen.keys() - {id(term) for _, term in summands}:
        raise ModelError(
            f"`{chosen[key]}` is not a term of the objective, `{problem.objective}`. "
            "Pass the same object that was added into it."
        )
    names, added = _fresh_names(problem, "t"), []
    for i, (sign, term) in enumerate(summands):
        if id(term) in chosen:
            level = Variable(name=next(names))
            added.append(term >= level if (sign > 0) == problem.maximizes else term <= level)
            summands[i] = sign, level
    return _restated(problem, sum_of(summands), [*problem.constraints, *added])


def slack(problem: Problem, constraints: Constraints = None) -> Problem:
    """Turn each inequality `c(x) <= 0`, or those listed, into `c(x) + s == 0` with `s >= 0`.

    The equality has the inequality's multiplier, and answers to it in `result.multiplier`.
    """
    chosen, names = (
        chosen_from(problem.constraints, constraints, equality=False),
        _fresh_names(problem, "s"),
    )

    def with_slack(inequality: Constraint) -> Constraint:
        if (excess := _finite_rows(inequality)) is None:
            return inequality
        equality = excess + Variable(excess.shape, name=next(names), lower=0) == 0
        equality.name = inequality.name
        if excess is inequality.excess:
            equality.key = inequality.key
        return equality

    stated = [with_slack(each) if each.key in chosen else each for each in problem.constraints]
    return _restated(problem, problem.objective, stated)


def split(problem: Problem, parts: Expressions = None) -> Problem:
    """Give the objective's functions their own variables, tied to the old ones by equalities.

    `f(A @ x + b)` becomes `f(y)` with `y == A @ x + b`, and `h(x) + r(x)` becomes `h(x) + r(y)`
    with `x == y`. By default both are done throughout. `parts` names the subexpressions to replace
    instead; a variable among them is copied in the last term that has it.
    """
    summands = summands_of(problem.objective)
    terms = [term for _, term in summands]
    cuts = _arguments(terms, problem) if parts is None else _occurrences(terms, as_list(parts))
    names, ties = _fresh_names(problem, "y"), []
    shared: dict[int, Expression] = {}
    for i, (sign, term) in enumerate(summands):
        own: dict[int, Expression] = {}
        for part in cuts[i]:
            if isinstance(part, Variable):
                # The bounds come along, because convexity may rest on them.
                own[id(part)] = twin = Variable(
                    part.shape, name=next(names), lower=part.lower, upper=part.upper
                )
                ties.append(part == twin)
            elif id(part) not in shared:
                shared[id(part)] = Variable(part.shape, name=next(names))
                ties.append(shared[id(part)] == part)
        summands[i] = sign, replaced(term, ChainMap(own, shared))
    return _restated(problem, sum_of(summands), [*problem.constraints, *ties])


def penalize(
    problem: Problem,
    weight: Any = None,
    constraints: Constraints = None,
    *,
    kind: Literal["quadratic", "l1"] = "quadratic",
) -> Problem:
    """Charge for the violation v of all constraints, or of those listed, in place of imposing them.

    The charge is `weight / 2 * sum_squares(v)`. With `kind="l1"` it is `weight * norm1(v)`, which
    is exact for a convex problem once the weight exceeds every multiplier's magnitude. The weight
    is by default a `Parameter` of 1,000. It and the constraints may come in either order.
    """
    if kind not in ("quadratic", "l1"):
        raise ModelError(f"`kind` is 'quadratic' or 'l1', not {kind!r}.")
    weight, constraints = _amount_and_constraints(weight, constraints, "weight", 1e3)
    if weight.shape:
        raise ModelError(f"`weight` has to be one number, but has shape {weight.shape}.")
    chosen, charges = chosen_from(problem.constraints, constraints), []
    for constraint in chosen.values():
        if (excess := _finite_rows(constraint)) is None:
            continue
        violation = excess if constraint.is_equality else atoms.pos(excess)
        if kind == "quadratic":
            charges.append(weight / 2 * atoms.sum_squares(violation))
        else:
            total = atoms.norm1 if constraint.is_equality else shaping.sum
            charges.append(weight * total(violation))
    return _charged(problem, charges, chosen)


def loosen(
    problem: Problem, tolerance: Any = None, constraints: Constraints = None, *, norm: Any = None
) -> Problem:
    """Turn each equality `h(x) == 0`, or those listed, into `abs(h(x)) <= tolerance`.

    With `norm=2`, say, it is that norm of all an equality's rows that is limited. The tolerance is
    by default a `Parameter` of 1e-6. It and the constraints may come in either order.
    """
    tolerance, constraints = _amount_and_constraints(tolerance, constraints, "tolerance", 1e-6)
    chosen = chosen_from(problem.constraints, constraints, equality=True)

    def loosened(equality: Constraint) -> Constraint:
        excess = equality.excess
        rows = excess if excess.ndim == 1 else excess.ravel()
        inequality = (abs(excess) if norm is None else atoms.norm(rows, norm)) <= tolerance
        inequality.name = equality.name
        return inequality

    stated = [loosened(each) if each.key in chosen else each for each in problem.constraints]
    return _restated(problem, problem.objective, stated)


def lagrangian(
    problem: Problem, multipliers: Mapping[Constraint, Any] | Result | Constraints = None
) -> Problem:
    """Replace constraints by their prices: `f + nu * h`, or `f - nu * h` when maximising.

    Its optimum is the dual function at `nu`, and so bounds the problem's. `multipliers` is a
    mapping from the constraints to be priced, or a `Result` to price them all. Otherwise each
    constraint, or each that is listed, gets a `Parameter` of zeros, last in the new `parameters`.
    """
    chosen = chosen_from(
        problem.constraints, None if isinstance(multipliers, Result) else multipliers
    )
    given: dict[int, Any] = {}
    if isinstance(multipliers, Mapping):
        given = {constraint.key: value for constraint, value in multipliers.items()}
    elif isinstance(multipliers, Result):
        for key, constraint in chosen.items():
            floor = -np.inf if constraint.is_equality else 0.0
            given[key] = np.maximum(multipliers.multiplier(constraint), floor)
    names, charges = _fresh_names(problem, "nu"), []
    for key, constraint in chosen.items():
        shape, role = constraint.excess.shape, f"The multiplier of `{constraint}`"
        value = given[key] if key in given else Parameter(np.zeros(shape), name=next(names))
        price = checked_amount(value, role, signed=constraint.is_equality)
        if price.shape not in ((), shape):
            raise ModelError(f"{role} has shape {price.shape}, but its rows have shape {shape}.")
        if (excess := _finite_rows(constraint)) is not None:
            if price.shape and excess is not constraint.excess:
                price = price[_is_finite(constraint)]
            charges.append(shaping.sum(price * excess) if excess.shape else price * excess)
    return _charged(problem, charges, chosen)


def _restated(problem: Problem, objective: Expression, constraints: list[Constraint]) -> Problem:
    if problem.maximizes:
        return Problem(maximize=objective, subject_to=constraints)
    return Problem(minimize=objective, subject_to=constraints)


def _charged(problem: Problem, charges: list[Expression], gone: Mapping[int, Any]) -> Problem:
    charge = arithmetic.subtract if problem.maximizes else arithmetic.add
    kept = [constraint for constraint in problem.constraints if constraint.key not in gone]
    return _restated(problem, reduce(charge, charges, problem.objective), kept)


def _amount_and_constraints(
    amount: Any, constraints: Any, name: str, default: float
) -> tuple[Expression, Constraints]:
    if isinstance(amount, Constraint) or (
        isinstance(amount, list | tuple | set) and all(isinstance(a, Constraint) for a in amount)
    ):
        amount, constraints = constraints, amount
    amount = Parameter(default, name=name) if amount is None else amount
    return checked_amount(amount, f"`{name}`", signed=False), constraints


def _is_finite(constraint: Constraint) -> Any:
    finite = np.ones(constraint.excess.shape, bool)
    for side in constraint.left, constraint.right:
        if not side.flags & VARIABLE:
            finite &= np.isfinite(data.dense(side.evaluate({})))
    return finite


def _finite_rows(constraint: Constraint) -> Expression | None:
    """The constraint's excess, without the rows that an infinite side leaves free."""
    finite = _is_finite(constraint)
    if finite.all():
        return constraint.excess
    return constraint.excess[finite] if finite.any() else None


def _fresh_names(problem: Problem, stem: str) -> Iterator[str]:
    return fresh_names((*problem.variables, *problem.parameters), stem)


def _arguments(terms: list[Expression], problem: Problem) -> list[list[Expression]]:
    """For each term, the arguments to replace: all, except a variable that has no other use."""
    cuts = [affine_arguments(term) for term in terms]
    others = [part for parts in cuts for part in parts if not isinstance(part, Variable)]
    others += [constraint.excess for constraint in problem.constraints]
    used = {id(node) for node in in_order(others) if isinstance(node, Variable)}
    for parts in cuts:
        bare = {id(part) for part in parts if isinstance(part, Variable)}
        parts[:] = [part for part in parts if id(part) in used or id(part) not in bare]
        used |= bare
    return cuts


def _occurrences(terms: list[Expression], parts: list[Any]) -> list[list[Expression]]:
    contents = [set(map(id, in_order([term]))) for term in terms]
    cuts: list[list[Expression]] = [[] for _ in terms]
    for part in parts:
        places = [i for i, nodes in enumerate(contents) if id(part) in nodes]
        if not places or not part.flags & VARIABLE:
            raise ModelError(
                f"`{part}` is not a variable part of one of the objective's terms. "
                "Pass the same object that the objective was written with."
            )
        for i in places[-1:] if isinstance(part, Variable) else places:
            cuts[i].append(part)
    return cuts
