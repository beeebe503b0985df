"""The statistics of one result, each worked out when it is first asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError, NoValueError
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import BORROWED, Expression
from talweg.expressions.leaves import Variable, as_expression
from talweg.forms.smooth import Expansion
from talweg.linear.threads import own_threads
from talweg.loading import importing
from talweg.reformulate.affine import Affine
from talweg.reformulate.model import Layout, Model
from talweg.reformulate.normalise import Analysis, Forms, broadcast
from talweg.results.certificate import Status
from talweg.results.result import Result, Values

if TYPE_CHECKING:  # Every result has a `Fit`, but few are asked for their statistics.
    from talweg.inference.estimate import Estimate, Solution
    from talweg.inference.profile import Source
    from talweg.inference.reading import Reading

#: The covariance is dense, and takes time cubic in the number of coordinates.
_MOST_COORDINATES = 8000
#: Up to this many, the covariance is worked out before pickling, which leaves the data behind.
_MOST_PICKLED = 200
_CERTIFIED = Status.OPTIMAL, Status.LOCAL
_LEFT_BEHIND = "a pickled result leaves its model and data behind. Ask before pickling it"


class Fit:
    """Methods take the result, so that this holds nothing that the result does.

    It needs no lock: threads that race work out the same estimate.
    """

    __slots__ = ("expansion", "kind", "known_estimate", "solved", "source")

    def __init__(
        self,
        source: Source | None,
        kind: str | None = None,
        solved: tuple[Model, Forms] | None = None,
        expansion: Expansion | None = None,
    ) -> None:
        """Without the `solved` model and its forms, they are worked out again."""
        self.source, self.kind, self.solved, self.expansion = source, kind, solved, expansion
        self.known_estimate: Estimate | str | None = None

    @staticmethod
    def known(estimate: Estimate | str) -> Fit:
        """For a fit without expressions: its estimate, or the reason why it has none."""
        fit = Fit(None)
        fit.known_estimate = estimate
        return fit

    def assuming(self, kind: str) -> Fit:
        with importing:
            from talweg.inference.reading import KINDS
        if kind not in KINDS:
            raise ModelError(f"There is no kind {kind!r}. Choose from {', '.join(KINDS)}.")
        return Fit(self.source, kind, self.solved, self.expansion)

    def detached(self, result: Result) -> Fit:
        """The same answers without the model, for pickling."""
        if self.source is not None and _unknowns(self.source) <= _MOST_PICKLED:
            with suppress(NoValueError):
                self.estimate(result)
        return Fit.known(self.known_estimate or _LEFT_BEHIND)

    def estimate(self, result: Result) -> Estimate:
        if self.known_estimate is None:
            try:
                with _working():
                    solution, reading = self._read(result)
                    self.known_estimate = solution.estimate(reading)
            except NoValueError as reason:
                self.known_estimate = str(reason)
        if isinstance(self.known_estimate, str):
            raise NoValueError(self.known_estimate)
        return self.known_estimate

    def _read(self, result: Result) -> tuple[Solution, Reading]:
        with importing:
            from talweg.inference.estimate import Solution
            from talweg.inference.reading import read
            from talweg.inference.spelling import Spelling
            from talweg.reformulate.smooth.lowering import differentiable
        source = self.source
        if result.status not in (*_CERTIFIED, Status.STATIONARY, Status.BEST_FOUND):
            raise NoValueError(f"the status is {result.status!r}. {result.message}".strip(". "))
        if source is None or result._values is None:
            raise NoValueError("this result does not hold its model: it was pickled, or has none")
        if _unknowns(source) > _MOST_COORDINATES:
            raise NoValueError(f"a covariance of over {_MOST_COORDINATES:,} unknowns is too large")
        changed = NoValueError(
            "a large array that the model borrows has changed since the solve. Solve again, or "
            "build the model on a copy"
        )
        try:
            forms = self.solved[1] if self.solved else source.analysis.run(result._parameters)
        except ModelError:
            raise changed from None
        model, x = self.solved[0] if self.solved else source.model(forms), result._values.flat()

        def value(form: Affine) -> Array:
            return differentiable([form], model.layout).at(x).value

        spelling = Spelling(source.analysis, source.goal, source.sense, forms)
        reading = read(model, spelling, self.kind, value)
        objective, certified = source.sense * result.objective, result.status in _CERTIFIED
        solution = Solution(model, x, objective, certified, source.states, self.expansion)
        borrows = any(node.flags & BORROWED for node in source.analysis.changing)
        if borrows and not solution.is_unchanged(result.certificate.violation):
            raise changed
        return solution, reading

    def root(self, result: Result, expressions: Sequence[Any]) -> Array:
        """A root of the covariance of the expressions' entries, by the delta method."""
        root = self.estimate(result).root
        if isinstance(root, str):
            raise NoValueError(root)
        assert result._values is not None
        parts = [_derived(each, root, result._values, result._parameters) for each in expressions]
        return np.vstack(parts) if parts else root

    def quantile(self, result: Result, level: float) -> float:
        """How many standard errors a two-sided interval reaches each way."""
        from scipy.special import ndtri, stdtrit

        if not 0 < level < 1:
            raise ModelError(f"`level` is a probability such as 0.95, not {level}.")
        _, _, free, observations, studentised = self.estimate(result)
        tail = (1 - level) / 2
        if studentised and observations is not None:
            return -float(stdtrit(observations - free, tail))
        return -float(ndtri(tail))

    def profile(self, result: Result, expression: Any, level: float) -> Array:
        """The lower and the upper limits of each entry, as two rows."""
        with importing:
            from talweg.inference.profile import Held, significant_rise
        quantile, root = self.quantile(result, level), self.root(result, [])
        expression = as_expression(expression, "The expression")
        rows, centres = self.root(result, [expression]), np.ravel(result[expression])
        limits = np.array([centres, centres])
        with _working():
            solution, reading = self._read(result)
            assert self.source is not None
            rise = significant_rise(solution, reading, self.estimate(result), quantile)
            for i in np.flatnonzero(rows.any(axis=1)):
                entry, error = expression.ravel()[i], np.linalg.norm(rows[i])
                for side, sign in enumerate((-1.0, 1.0)):
                    # Where the other coordinates would go, were the objective quadratic.
                    drift = sign * quantile * root @ rows[i] / error
                    width = sign * quantile * error
                    held = Held(self.source, result, solution, entry, width, drift, rise)
                    limits[side, i] = held.limit()
        return limits


def _unknowns(source: Source) -> int:
    return source.layout.size if source.states is None else len(source.states.free)


def _derived(expression: Any, root: Array, values: Values, given: Mapping[int, Array]) -> Array:
    """The expression's Jacobian times `root`."""
    if isinstance(expression, Constraint) or not isinstance(expression, Expression | list | tuple):
        raise TypeError(f"Give a variable or an expression, not {expression!r}.")
    expression = as_expression(expression, "The expression")
    analysis = None if isinstance(expression, Variable) else Analysis([expression])
    variables = [expression] if analysis is None else analysis.variables
    for variable in variables:
        if variable.key not in values.slots:
            raise NoValueError(f"`{variable}` is not a variable of the solved problem")
    if not variables:
        return np.zeros((expression.size, root.shape[1]))
    slots = [values.slots[variable.key] for variable in variables]
    rows = np.vstack([root[slot.start : slot.start + slot.size] for slot in slots])
    if analysis is None:
        return rows
    with importing:
        from talweg.reformulate.smooth.lowering import differentiable
    with _working():
        form = broadcast(expression, analysis.run(given), expression.shape, expression.size)
        x = np.concatenate([values[variable.key] for variable in variables], axis=None)
        point = differentiable([form], Layout(variables, ())).at(x)
        derived = point.jacobian() @ rows
        if point.kink() or not (np.isfinite(derived).all() and np.isfinite(point.value).all()):
            raise NoValueError(f"`{expression}` has no derivative at the estimate")
    return derived


@contextmanager
def _working() -> Iterator[None]:
    with own_threads, np.errstate(all="ignore"):
        yield
