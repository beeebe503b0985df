"""Find the equalities that make a matrix's columns orthonormal, or of fixed length.

The normal form shows that rows are homogeneous quadratics. A few evaluations then tell which pair
of columns each row multiplies, and one at a random point confirms it, so spelling does not matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.expressions.leaves import Variable
from talweg.forms.orthogonal import Frame
from talweg.functions.elementary import Power
from talweg.functions.reductions import Norm
from talweg.linear.maps import Selection
from talweg.linear.pencils import Metric
from talweg.reformulate import idioms
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.model import Condition, Declined, Model, limits
from talweg.reformulate.orthogonal.quadratics import is_homogeneous, matrix_on, variables_of
from talweg.reformulate.steps.point import Values

#: Two evaluations of one polynomial agree to this share of its terms.
AGREEMENT = 1e-12
_FEW = 4

#: A condition, and its rows as homogeneous quadratics plus constants.
Member = tuple[Condition, Affine]


class Written(NamedTuple):
    """A frame as the user wrote it: each row is scale * (column `left` . column `right`) - c."""

    frame: Frame
    #: The rows' numbers among the problem's.
    rows: Array
    left: Array
    right: Array
    scales: Array
    #: Some rows that cannot all hold; else empty.
    impossible: Array

    def multipliers(self, pressure: Array) -> Array:
        """For a gradient of `normals @ pressure`. Rows that say the same share equally."""
        left, right, lengths = self.left, self.right, self.frame.lengths
        total = pressure[left, right] if self.frame.is_orthogonal else pressure[left]
        total = total / (lengths[left] * lengths[right] * np.where(left == right, -2.0, -1.0))
        _, pair, counts = np.unique(
            left * len(lengths) + right, return_inverse=True, return_counts=True
        )
        return total / (counts[pair] * self.scales)


class Orthogonality(NamedTuple):
    frames: list[Written]
    #: Conditions that belong to no frame; if there are any, neither list need be complete.
    others: list[Condition]


def orthogonality(model: Model) -> Orthogonality:
    """Use it as `model.remember(orthogonality)`."""
    found, members = Orthogonality([], []), list[Member]()
    for condition in model.conditions:
        if (rows := _as_quadratic(condition)) is None:
            found.others.append(condition)
        else:
            members.append((condition, rows))
    groups = _connected(members)
    # Many unit vectors, each a variable of its own, are the columns of one frame.
    if len(groups) > _FEW and (written := _frame_of(model, members)):
        return found._replace(frames=[written])
    for group in groups:
        # Failing the whole group, one of its conditions may be a frame beside further constraints.
        for chosen in [group, *([each] for each in group if 1 < len(group) <= _FEW)]:
            if written := _frame_of(model, chosen):
                found.frames.append(written)
                group = [] if chosen is group else [m for m in group if m is not chosen[0]]
                break
        found.others.extend(condition for condition, _ in group)
        if found.others and len(groups) > _FEW:
            break
    return found


def _connected(members: list[Member]) -> list[list[Member]]:
    """The members, in groups that share no variable."""
    leaders: dict[Variable, Variable] = {}

    def leader(variable: Variable) -> Variable:
        while (above := leaders.setdefault(variable, variable)) is not variable:
            leaders[variable] = variable = leaders[above]
        return variable

    involved = [variables_of(rows) for _, rows in members]
    for first, *others in involved:
        for other in others:
            leaders[leader(other)] = leader(first)
    groups: dict[Variable, list[Member]] = {}
    for member, variables in zip(members, involved, strict=True):
        groups.setdefault(leader(variables[0]), []).append(member)
    return list(groups.values())


def _frame_of(model: Model, members: list[Member]) -> Written | None:
    variables = list(dict.fromkeys(v for _, rows in members for v in variables_of(rows)))
    tried = (_matched(model, members, each) for each in _arrangements(model, variables))
    return next(filter(None, tried), None)


def _as_quadratic(condition: Condition) -> Affine | None:
    """Homogeneous quadratics plus constants, with the rows' zeros and their gradients there."""
    excess = condition.excess
    if not condition.is_equality or not excess.terms:
        return None
    (source, linear), *others = excess.terms.items()
    is_root = type(source) is Call and source.function in (Norm(2.0), Power(0.5))
    if is_root and not others and type(linear) is Selection:
        assert isinstance(source, Call)
        radius = -spread(excess.offset, excess.size) / linear.scale
        if not (np.isfinite(radius).all() and radius.all()):
            return None
        squares = squared(source).take(linear.index).shifted(-radius * abs(radius))
        excess = squares.scaled(linear.scale / (2 * abs(radius)))
    return excess if all(map(is_homogeneous, excess.terms)) and variables_of(excess) else None


def squared(root: Call) -> Affine:
    """The square of a norm or of a square root."""
    if root.function == Power(0.5):
        return root.args[0]
    return idioms.power(Affine.of(root), 2.0, root.origin)


def _arrangements(model: Model, variables: list[Variable]) -> Iterator[Array]:
    """The matrices that the variables may form side by side: by columns, by rows, or each flat."""
    blocks = [model.layout.positions(v).reshape(v.shape or 1) for v in variables]
    lower, upper = limits(model)
    ways = [[block.reshape(-1, 1) for block in blocks]]
    if any(block.ndim > 1 for block in blocks):
        ways.insert(0, [block.reshape(-1, block.shape[-1]).T for block in blocks])
        ways.insert(0, [block.reshape(len(block), -1) for block in blocks])
    for way in ways:
        if len({len(block) for block in way}) == 1:
            places = np.hstack(way)
            # Rows held at zero, as by a boundary condition, add nothing to a product.
            places = places[((lower[places] != 0) | (upper[places] != 0)).any(axis=1)]
            if places.size:
                yield places


def _matched(model: Model, members: list[Member], places: Array) -> Written | None:
    forms = [Affine(rows.terms, 0.0, rows.size) for _, rows in members]
    constants = -np.concatenate([spread(rows.offset, rows.size) for _, rows in members])
    numbers = np.concatenate([c.first_row + np.arange(rows.size) for c, rows in members])
    (side, count), random = places.shape, np.random.default_rng(0)
    if len(numbers) < count:
        return None

    def rows_at(columns: Array) -> Array:
        x = np.zeros(model.layout.size)
        x[places] = columns
        values = Values(model, x)
        return np.concatenate([values.of(form) for form in forms])

    # With columns that are multiples of one vector, a row shows the product of two multiples.
    vector = random.standard_normal((side, 1))
    plain = rows_at(vector * np.ones(count))
    used = plain != 0
    first, second = (rows_at(vector * (np.arange(count) + s))[used] / plain[used] for s in (1, 2))
    if not used.any() or constants[~used].any() or (pairs := _pairs(first, second, count)) is None:
        return None
    left, right = pairs
    if not (diagonal := left == right).any():
        return None
    row, column = np.flatnonzero(used)[diagonal.argmax()], left[diagonal.argmax()]
    ends = np.cumsum([form.size for form in forms])
    owner = int(np.searchsorted(ends, row, side="right"))
    one = forms[owner].take(np.array([row - ends[owner] + forms[owner].size]))
    try:
        matrix = matrix_on(one, model.layout, places[:, column])
        metric = Metric(matrix / matrix.diagonal()[abs(matrix.diagonal()).argmax()])
    except (Declined, np.linalg.LinAlgError):
        return None
    scales = plain[used] / np.vdot(vector, metric.times(vector))

    probe = random.standard_normal(places.shape) / np.sqrt(metric.matrix.diagonal())[:, None]
    image, seen = metric.times(probe), rows_at(probe)
    lengths = np.einsum("ij,ij->j", probe, image)
    products = lengths[left] if diagonal.all() else (probe.T @ image)[left, right]
    errors = abs(seen[used] / scales - products)
    if seen[~used].any() or not (errors <= AGREEMENT * (lengths[left] + lengths[right])).all():
        return None
    return _written(places, metric, numbers[used], left, right, scales, constants[used] / scales)


def _pairs(first: Array, second: Array, count: int) -> tuple[Array, Array] | None:
    """The i <= j with first = (i + 1) * (j + 1) and second = (i + 2) * (j + 2)."""
    left = right = np.rint(np.sqrt(abs(first)))
    if not np.allclose(second, (left + 1) ** 2, 1e-9, 0) or not np.allclose(
        first, left**2, 1e-9, 0
    ):
        total = np.rint(second - first - 1)
        difference = np.rint(np.sqrt(abs(total**2 - 4 * np.rint(first))))
        left, right = (total - difference) // 2, (total + difference) // 2
    if not ((left >= 1) & (right <= count)).all():
        return None
    return left.astype(np.intp) - 1, right.astype(np.intp) - 1


def _written(
    places: Array,
    metric: Metric,
    rows: Array,
    left: Array,
    right: Array,
    scales: Array,
    targets: Array,
) -> Written | None:
    """The frame, if the rows fix every column's length, and make every pair orthogonal or none."""
    (side, count), diagonal = places.shape, left == right
    squares = np.zeros(count)
    squares[left[diagonal]] = targets[diagonal]
    expected = np.where(diagonal, squares[left], 0.0)
    _, distinct = np.unique(left * count + right, return_index=True)
    is_orthogonal = len(distinct) == count * (count + 1) // 2
    if not (squares.all() and (is_orthogonal or (diagonal.all() and side > 1))):
        return None
    # An identity that was computed, as Q.T @ Q is, has rounding errors off its diagonal.
    sizes = np.sqrt(abs(squares[left] * squares[right]))
    if not (abs(targets - expected) <= 1e-14 * sizes).all():
        return None
    impossible = rows[diagonal & (targets < 0)][:1]
    if is_orthogonal and count > side and not len(impossible):
        impossible = rows[distinct[right[distinct] <= side]]
    frame = Frame(places, np.sqrt(abs(squares)), metric, is_orthogonal)
    return Written(frame, rows, left, right, scales, impossible)
