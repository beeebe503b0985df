"""A model as plain arrays over one flat vector, and its value in NumPy."""

from dataclasses import dataclass, field, replace

import numpy as np

from .atoms import LINEAR, Atom

#: The error allowed in a sum, as a share of its terms.
ROUNDING = 32 * np.finfo(float).eps


@dataclass(frozen=True)
class Term:
    """The sum of weight * atom(matrix @ x + offset)."""

    atom: Atom
    matrix: np.ndarray
    offset: np.ndarray | float = 0.0
    weight: np.ndarray | float = 1.0
    setting: np.ndarray | float | None = None
    shape: tuple[int, ...] = (-1,)
    #: Whether the weight is so large that the argument is zero at the optimum.
    is_rigid: bool = False

    def argument(self, x):
        return self.matrix @ x + self.offset

    def sizes(self, x):
        return abs(self.matrix) @ abs(x) + abs(self.offset)

    def costs(self, argument):
        with np.errstate(all="ignore"):
            values = self.atom.value(argument.reshape(self.shape), self.setting)
            return np.where(self.weight == 0, 0.0, self.weight * values)

    def value(self, x):
        argument = self.argument(x)
        if self.atom.is_count:
            argument[abs(argument) <= ROUNDING / 2 * self.sizes(x)] = 0
        return float(np.sum(self.costs(argument)))

    def rounding(self, x, reach):
        """What the value can lose to rounding, if coordinates are as large as `reach`."""
        argument, errors = self.argument(x), ROUNDING * self.sizes(reach)
        costs = self.costs(argument)
        if self.atom.is_count:
            return 0.0
        if not self.atom.entrywise:
            return ROUNDING * abs(costs) + self.weight * errors.sum()
        with np.errstate(invalid="ignore"):
            changes = np.abs([self.costs(argument + side * errors) - costs for side in (-1, 1)])
        changes = np.where(np.isfinite(changes), changes, 0).max(axis=0)
        return float(np.sum(ROUNDING * abs(costs) + changes))


@dataclass(frozen=True)
class Constraint:
    """term <= limit; or, for a linear term, each row <= 0 or == 0."""

    term: Term
    limit: float = 0.0
    is_equality: bool = False

    @property
    def is_linear(self):
        return self.term.atom is LINEAR

    def excess(self, x):
        return self.term.argument(x) if self.is_linear else self.term.value(x) - self.limit

    def violation(self, x):
        return abs(self.excess(x)) if self.is_equality else np.maximum(self.excess(x), 0)

    def allowance(self, x, reach, tol):
        if self.is_linear:
            return tol * self.term.sizes(x) + ROUNDING * self.term.sizes(reach)
        sizes = 0 if self.term.atom.is_count else abs(self.term.value(x)) + abs(self.limit)
        return tol * sizes + self.term.rounding(x, reach)


def rows(matrix, offset, *, is_equality=False):
    return Constraint(Term(LINEAR, np.atleast_2d(matrix), offset), is_equality=is_equality)


@dataclass
class Model:
    #: Those of the variables, which lie end to end.
    shapes: list[tuple[int, ...]]
    #: A point that is feasible, unless there is a `conflict`.
    planted: np.ndarray
    terms: list[Term] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf
    #: The last constraints, if they cannot all hold, and the margin by which they miss.
    conflict: tuple[int, float] | None = None
    #: False if the planted point only suggested the data.
    is_feasible: bool = True
    #: Whether the planted point is optimal.
    is_solved: bool = False
    #: Further feasible points, which no bound may exceed.
    witnesses: list[np.ndarray] = field(default_factory=list)
    #: Whether the last coordinate is an intercept that nothing holds.
    has_intercept: bool = False
    #: Whether each variable keeps its structure only if its entries share a unit.
    is_uniform: bool = False
    #: How many times the user's data repeats each row of the first term.
    copies: int = 1

    @property
    def size(self):
        return len(self.planted)

    @property
    def spans(self):
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes])
        return [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

    @property
    def all_terms(self):
        return self.terms + [constraint.term for constraint in self.constraints]

    @property
    def is_convex(self):
        return not any(term.atom.is_count for term in self.all_terms)

    def value(self, x):
        return sum(term.value(x) for term in self.terms)

    def weighted(self, factor):
        """With a factor on the last term."""
        *others, last = self.terms
        terms = [*others, replace(last, weight=factor * last.weight)]
        return replace(self, terms=terms)

    def __str__(self):
        names = " + ".join("rigid " * term.is_rigid + term.atom.name for term in self.terms)
        limits = ", ".join(each.term.atom.name for each in self.constraints) or "nothing"
        conflict = f", in conflict by {self.conflict[1]:.0e}" if self.conflict else ""
        return f"{names or 0} over {self.shapes}, subject to {limits}{conflict}"
