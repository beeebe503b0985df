"""What becomes of a form far out along the rays that cost nothing.

Such a ray may open a cone: as `u` grows, `t >= 1 / u` asks only that `t > 0`, and `t <= log(u)`
asks nothing. Putting the remainder in the cone's place relaxes the form. If some point satisfies
the remainders strictly, the relaxed form has the same infimum, since any such point becomes
feasible far enough along the ray.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.forms.cones import Curved, triangle
from talweg.forms.conic import Cones, Conic
from talweg.forms.conic_certificate import Judge
from talweg.solvers.conic.attempts import Budget
from talweg.solvers.conic.rays import candidates, recession

#: A row moves along a ray, or misses its cone, if it does so by this share of its terms.
_CLEAR = 1e-9
#: A remainder that is plainly positive, in cones that are scaled to have values near one.
_ENOUGH = 1e-2


class Horizon(NamedTuple):
    """The remainders are the last of `form`'s nonnegative rows."""

    form: Conic
    #: The first ray that opened a cone.
    direction: Array
    remainders: int
    #: As `matrix` and `offset`: the rows that a cone holds at zero if its remainder is zero.
    companions: tuple[Any, Array]
    #: For each of those, the number of that remainder.
    owners: Array

    @property
    def rows(self) -> slice:
        flat = self.form.cones.zero + self.form.cones.nonnegative
        return slice(flat - self.remainders, flat)

    def strict(self) -> Conic:
        """Maximise a new first coordinate, up to what is enough, that no remainder is below."""
        stretches = np.zeros(len(self.form.offset))
        stretches[self.rows] = 1.0
        form = self.form
        matrix = sp.hstack([sp.csc_array(stretches[:, None]), form.matrix], format="csc")
        box = np.append(-np.inf, form.lower), np.append(_ENOUGH, form.upper)
        linear = np.append(-1.0, np.zeros(len(form.linear)))
        wider = replace(form, quadratic=None, linear=linear, constant=0.0, matrix=matrix)
        return _bare(replace(wider, lower=box[0], upper=box[1]))

    def attaining(self, vanishing: Array) -> Conic:
        """The form, with what the cones demand of a point whose `vanishing` remainders are zero."""
        form, (matrix, offset), chosen = self.form, self.companions, vanishing[self.owners]
        return _bare(
            replace(
                form,
                matrix=sp.vstack([matrix[chosen], form.matrix], format="csc"),
                offset=np.append(offset[chosen], form.offset),
                cones=form.cones._replace(zero=form.cones.zero + int(chosen.sum())),
            )
        )


def horizon(form: Conic, budget: Budget) -> Horizon | None:
    """The form with every cone opened that can be, or None if none can."""
    if budget.exhausted() or form.cones.zero + form.cones.nonnegative == len(form.offset):
        return None
    form = _variable_tails_first(form)
    found = _furthest(form, budget, matrices=True) if form.cones.semidefinite else None
    # What is left of an opened matrix would have to be definite, which `strict` does not check.
    if found is None or found.form.cones.semidefinite:
        found = _furthest(form, budget, matrices=False)
    return found


def _furthest(form: Conic, budget: Budget, *, matrices: bool) -> Horizon | None:
    width = len(form.linear)
    found = Horizon(form, np.zeros(0), 0, (form.matrix.tocsr()[:0], np.zeros(0)), np.zeros(0, int))
    while len(found.form.offset) > found.rows.stop and not budget.exhausted():
        wedged = _wedged(found.form, matrices)
        if (ray := _widest_ray(wedged, budget)) is None:
            break
        first = found.direction if len(found.direction) == width else ray[0]
        found = _opened(found, wedged, ray[1])._replace(direction=first)
    return found._replace(form=_bare(found.form)) if len(found.direction) else None


def _variable_tails_first(form: Conic) -> Conic:
    """A second-order cone opens along the first row of its tail, so that should not be constant."""
    curved, order = Curved(form.cones), np.arange(len(form.offset))
    tails = len(order) - curved.size + curved.tails
    constant = np.diff(form.matrix.tocsr().indptr)[tails] == 0
    order[tails] = tails[np.lexsort((constant, curved.owners))]
    return replace(form, matrix=form.matrix[order], offset=form.offset[order])


class _Wedged(NamedTuple):
    """A form's rows, with head + tail[0] and head - tail[0] in each second-order cone."""

    form: Conic
    #: For each curved row: its sign along the rays that are sought, or zero if it is to stay.
    signs: Array


def _wedged(form: Conic, matrices: bool) -> _Wedged:
    curved, height = Curved(form.cones), len(form.offset)
    signs, flat = np.zeros(curved.size), height - curved.size
    heads = curved.heads[curved.lengths > 1]
    signs[np.r_[heads, heads + 1, curved.exponential + 2, curved.power, curved.power + 1]] = 1.0
    signs[curved.exponential] = -1.0
    for rows, side in curved.matrices if matrices else ():
        signs[rows] = triangle(side)[2] == 1
    diagonal, heads = np.ones(height), flat + heads
    diagonal[heads + 1] = -1.0
    crossing = np.ones(2 * len(heads)), (np.r_[heads, heads + 1], np.r_[heads + 1, heads])
    turn = sp.diags_array(diagonal) + sp.csr_array(crossing, (height, height))
    matrix = sp.csc_array(turn @ form.matrix)
    return _Wedged(replace(form, matrix=matrix, offset=turn @ form.offset), signs)


def _widest_ray(wedged: _Wedged, budget: Budget) -> tuple[Array, Array] | None:
    """A checked ray at no cost that moves as many curved rows as any does, and those rows."""
    form, signs = wedged
    zero, width, flat = form.cones.zero, len(form.linear), len(form.offset) - len(signs)
    moving, still = signs.nonzero()[0], (signs == 0).nonzero()[0]
    matrix, count = form.matrix.tocsr(), len(moving)
    openings = sp.diags_array(signs[moving]) @ matrix[flat + moving]
    blocks = matrix[:zero], matrix[flat + still], matrix[zero:flat], form.linear[None], openings
    stack = sp.vstack([sp.csr_array(block) for block in blocks], format="csc")
    cones = Cones(zero + len(still), flat - zero + 1 + count)
    level = recession(replace(form, matrix=stack, offset=np.zeros(stack.shape[0]), cones=cones))
    # Each opening earns up to one, so that a single linear program finds them all.
    height = len(level.offset)
    earnings = sp.eye_array(height, count, k=count - height)
    search = replace(
        level,
        linear=np.r_[np.zeros(width), -np.ones(count)],
        matrix=sp.hstack([level.matrix, earnings], format="csc"),
        lower=np.r_[level.lower, np.zeros(count)],
        upper=np.r_[level.upper, np.ones(count)],
    )
    checker = Judge(replace(level, linear=openings.sum(axis=0)))
    for candidate in candidates(search, budget):
        ray, moved = candidate[:width], np.zeros(len(signs), bool)
        if not (candidate[width:] > 0.5).any():
            break
        moved[moving] = -(openings @ ray) > _CLEAR * (abs(openings) @ abs(ray))
        if moved.any() and checker.is_ray(ray):
            return ray, moved
    return None


def _opened(before: Horizon, wedged: _Wedged, moved: Array) -> Horizon:
    """Put their remainders in the place of the cones that have a `moved` row."""
    form, curved, flat = before.form, Curved(before.form.cones), before.rows.stop
    labels = curved.labels()
    kept = np.bincount(labels, moved)[labels] == 0
    # Second-order and power cones are both a mean of two rows that bounds the others.
    means = np.isin(labels, np.r_[curved.heads, curved.power]) & ~kept
    places, first = np.arange(curved.size) - labels, curved.exponential[~kept[curved.exponential]]
    left = means & (places < 2) & ~moved
    left[first + 1], left[first + 2] = True, ~moved[first + 2]
    owners, bounding = np.full(curved.size, -1), left & (means | (places == 2))
    owners[labels[bounding]] = (left.cumsum() - 1)[bounding]
    bounded = means & (places >= 2)
    bounded[first + 1] = True
    bounded &= owners[labels] >= 0
    sides = []
    for rows, side in curved.matrices:
        # A matrix keeps the rows and columns whose diagonal entries stay.
        i, j, factors = triangle(side)
        stays = ~moved[rows][factors == 1]
        kept[rows] = stays[i] & stays[j]
        sides.append(int(stays.sum()))
    cones = form.cones._replace(
        semidefinite=tuple(side for side in sides if side),
        nonnegative=form.cones.nonnegative + int(left.sum()),
        second_order=tuple(curved.lengths[kept[curved.heads]].tolist()),
        exponential=int(kept[curved.exponential].sum()),
        power=tuple(curved.exponents[kept[curved.power]].tolist()),
    )
    turned, plain = wedged.form.matrix.tocsr()[flat:], form.matrix.tocsr()
    offsets = form.offset[:flat], wedged.form.offset[flat:][left], form.offset[flat:][kept]
    matrix = sp.vstack([plain[:flat], turned[left], plain[flat:][kept]], format="csc")
    companions = (
        sp.vstack([before.companions[0], turned[bounded]], format="csr"),
        np.append(before.companions[1], form.offset[flat:][bounded]),
    )
    return before._replace(
        form=replace(form, matrix=matrix, offset=np.concatenate(offsets), cones=cones),
        remainders=before.remainders + int(left.sum()),
        companions=companions,
        owners=np.append(before.owners, before.remainders + owners[labels[bounded]]),
    )


def _bare(form: Conic) -> Conic:
    """The form with every coordinate its own: an opened term no longer has a true value."""
    curved, flat = Curved(form.cones), form.cones.zero + form.cones.nonnegative
    matrix, offset = form.matrix.tocsr()[flat:], form.offset[flat:]

    def checked(x: Array) -> Array:
        errors = _CLEAR * (abs(matrix) @ abs(x) + abs(offset))
        return x if curved.contains(offset - matrix @ x, errors) else x * np.nan

    stated = np.arange(len(form.offset)) < flat
    return replace(form, unknowns=len(form.linear), stated=stated, complete=checked)
