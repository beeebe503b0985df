"""The same model in other units, and far from the origin."""

from dataclasses import dataclass, replace

import numpy as np

from . import atoms
from .data import pick
from .model import Constraint, Model


@dataclass(frozen=True)
class Stated:
    """A well-scaled `twin`, and the `model` that the user states in its place."""

    twin: Model
    model: Model
    units: np.ndarray
    #: What was added to each column, and is taken up by the intercept.
    means: np.ndarray
    origin: np.ndarray
    #: The factors on the objective, and on each constraint's rows.
    factor: float
    row_factors: list[np.ndarray | float]

    def twin_direction(self, direction):
        direction = direction / self.units
        direction[-1] += self.means @ direction
        return direction

    def twin_point(self, x):
        return self.twin_direction(x) - self.origin

    def reach(self, x):
        """A coordinate may carry the rounding error of the largest."""
        return abs(x) + self.units * max(abs(self.twin_point(x)).max(), abs(x / self.units).max())

    def __str__(self):
        far = max(abs(self.origin).max(), self.means.max())
        return (
            f"{self.twin}; units {self.units.min():.0e} to {self.units.max():.0e}, "
            f"factor {self.factor:.0e}" + f", {far:.0e} from the origin" * int(far > 1)
        )


def restated(twin, rng):
    style = pick(rng, "none", "binary", "decimal", "decimal")

    def scale(count=None):
        if style == "none" or rng.random() < 0.3:
            return 1.0 if count is None else np.ones(count)
        exponents = rng.uniform(-12, 12, count if rng.random() < 0.5 else None)
        values = 10**exponents if style == "decimal" else 2 ** np.round(exponents * np.log2(10))
        return values if count is None else values * np.ones(count)

    lengths = [span.stop - span.start for span in twin.spans]
    is_uniform = twin.is_uniform and not (twin.is_convex and rng.random() < 0.15)
    units = np.concatenate([np.full(n, scale()) if is_uniform else scale(n) for n in lengths])
    (means, origin), factor = np.zeros((2, twin.size)), scale()
    far = 2.0 ** rng.integers(6, 24)
    # Without an intercept to take them up, means leave the columns nearly parallel.
    is_free = np.isinf(twin.lower).all() and twin.is_convex and not twin.is_uniform
    if rng.random() < (0.2 if twin.has_intercept else 0.08 * is_free):
        means[:-1] = far * rng.integers(0, 3, twin.size - 1)
    elif rng.random() < 0.12 and not any(t.atom is atoms.RANK for t in twin.all_terms):
        origin[-1 if twin.has_intercept else slice(None)] = far

    def changed(term, factor, *, is_rows=False):
        """The term times `factor`, with its argument in units of its own."""
        matrix, atom = term.matrix + np.outer(term.matrix[:, -1], means), term.atom
        offset = term.offset - term.matrix @ origin
        # A penalty is written on the variable as it stands, and its weight takes up the units.
        own = units[abs(matrix).argmax(axis=1)]
        is_plain = np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all()
        is_plain |= is_uniform and rng.random() < 0.75
        by_row = bool(atom.entrywise) and atom is not atoms.HUBER
        if atom.degree is None:
            rows = np.ones(len(matrix))
        elif is_plain and (by_row or atom is atoms.COUNT or np.ptp(own) == 0):
            rows = own
        else:
            rows = scale(len(matrix)) if by_row else np.full(len(matrix), scale())
        weight = factor * term.weight / (rows if by_row else rows[0]) ** (atom.degree or 0)
        setting = rows[0] * term.setting if atom is atoms.HUBER else term.setting
        numbers = {"matrix": matrix * (rows[:, None] / units), "offset": rows * offset}
        return replace(term, **numbers, weight=1.0 if is_rows else weight, setting=setting), rows

    constraints, row_factors = [], []
    for each in twin.constraints:
        own = 1.0 if each.term.atom.is_count else scale()
        term, rows = changed(each.term, own, is_rows=each.is_linear)
        constraints.append(Constraint(term, own * each.limit, each.is_equality))
        row_factors.append(rows if each.is_linear else own)
    terms = [changed(term, factor)[0] for term in twin.terms]
    terms[0] = _repeated(terms[0], twin.copies)
    lower, upper = ((bound + origin) * units for bound in (twin.lower, twin.upper))
    model = replace(twin, terms=terms, constraints=constraints, lower=lower, upper=upper)
    return Stated(twin, model, units, means, origin, factor, row_factors)


def _repeated(term, copies):
    if copies == 1:
        return term
    weight = np.tile(term.weight * np.ones(len(term.matrix)), copies) / copies
    matrix, offset = np.tile(term.matrix, (copies, 1)), np.tile(term.offset, copies)
    return replace(term, matrix=matrix, offset=offset, weight=weight)
