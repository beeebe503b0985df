"""Read scale * (design @ x) + offset off a normal form, without copying the user's matrices."""

from typing import NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.expressions.leaves import Variable
from talweg.linear import algebra
from talweg.linear.maps import Entries, LinearMap, Selection, assemble
from talweg.linear.matrices import Dense, Matrix, Sparse, as_matrix
from talweg.linear.operators import AlongAxis
from talweg.linear.outputs import PerOutput
from talweg.reformulate.affine import Affine
from talweg.reformulate.model import Declined, Layout

#: An operator is written out if that takes at most this many entries.
_MOST_ENTRIES = 2e8
#: With more variables than this, their blocks are written out as one matrix.
_MOST_BLOCKS = 16
#: A smaller matrix is dense, however few its entries.
_FEW_CELLS = 1e4


class Block(NamedTuple):
    """diag(scale) @ matrix, acting on the flat coordinates `positions`."""

    scale: PerEntry
    matrix: Matrix
    positions: Array


def written_out(linear: LinearMap) -> Matrix:
    """The map as a matrix, dense or sparse as suits its entries."""
    if linear.stored_size() > _MOST_ENTRIES:
        raise Declined(
            f"a {linear.shape[0]:,} x {linear.shape[1]:,} operator is too large to write out"
        )
    cells = linear.shape[0] * linear.shape[1]
    if cells < _FEW_CELLS and isinstance(linear, Selection | Entries):
        listed = linear.entries()
        sums = np.bincount(listed.rows * linear.shape[1] + listed.columns, listed.values, cells)
        return Dense(sums.reshape(linear.shape).astype(float, copy=False))
    matrix = linear.matrix()
    if sp.issparse(matrix) and (matrix.nnz > cells / 3 or cells < _FEW_CELLS):
        matrix = matrix.toarray()
    return as_matrix(matrix)


def as_selection(linear: LinearMap) -> Selection | None:
    """The same map, if no row has more than one entry: diag(weights), say."""
    count, width = linear.shape
    first_row = linear.adjoint(np.eye(1, count)[0])  # It rules out most data without a copy.
    if np.count_nonzero(first_row) > 1 or linear.stored_size() > _MOST_ENTRIES:
        return None
    matrix = linear.matrix()
    if (matrix != 0).sum(axis=1).max() > 1:
        return None
    entries = as_matrix(matrix).entries()
    index, scale = np.zeros(count, np.intp), np.zeros(count)
    kept = entries.values != 0
    index[entries.rows[kept]] = entries.columns[kept]
    np.add.at(scale, entries.rows, entries.values)
    return Selection(width, index, scale)


def per_output(core: LinearMap) -> PerOutput | None:
    """The same map, if it is data @ W for a matrix variable W."""
    *outer, last = algebra.factors_of(core)
    in_order = [Selection(last.shape[0], np.arange(last.shape[0]))]
    if type(last) is not AlongAxis or last.before > 1 or not isinstance(last.inner, Matrix):
        return None
    return (
        PerOutput.of(last.inner, last.after) if not outer or algebra.same(outer, in_order) else None
    )


def _block(scale: PerEntry, core: LinearMap, variable: Variable, layout: Layout) -> Block:
    if isinstance(core, Matrix):
        return Block(scale, core, layout.positions(variable))
    if type(core) is Selection and core.index is not None and (core.index == core.index[0]).all():
        ones = Dense(np.ones((core.shape[0], 1)))
        return Block(scale, ones, layout.positions(variable, core.index[:1]))
    if type(core) is Selection and core.index is not None and variable.size < core.shape[0]:
        count, spare = divmod(core.shape[0], variable.size)
        if not spare and (core.index.reshape(count, -1) == np.arange(variable.size)).all():
            intercepts = PerOutput.of(Dense(np.ones((count, 1))), variable.size)
            return Block(scale, intercepts, layout.positions(variable))
    if (shared := per_output(core)) is not None:
        return Block(scale, shared, layout.positions(variable))
    first, *rest = algebra.factors_of(core)
    if isinstance(first, Matrix) and len(rest) == 1 and type(inner := rest[0]) is Selection:
        factor = inner.scale if isinstance(inner.scale, float) else compact(inner.scale)
        if isinstance(factor, float) and len(np.unique(inner.positions())) == inner.shape[0]:
            return Block(scale * factor, first, layout.positions(variable, inner.index))
    return Block(scale, written_out(core), layout.positions(variable))


def blocks_of(form: Affine, layout: Layout) -> list[Block]:
    """Blocks on distinct coordinates, the largest first. `form` has no calls."""
    blocks = []
    terms = cast("dict[Variable, LinearMap]", form.terms)
    for variable, linear in terms.items() if len(terms) <= _MOST_BLOCKS else ():
        found = [_block(scale, core, variable, layout) for scale, core in algebra.parts_of(linear)]
        if len(found) > 1:
            positions = np.concatenate([block.positions for block in found])
            if len(np.unique(positions)) < len(positions):
                found = [Block(1.0, written_out(linear), layout.positions(variable))]
        blocks += found
    if not blocks:
        placed = [(0, layout.span(variable).start, linear) for variable, linear in terms.items()]
        whole = assemble(placed, (form.size, layout.size))
        return [Block(1.0, written_out(whole), np.arange(layout.size))]
    # Sparse data may hold fewer entries than an intercept's column, but is still the main part.
    return sorted(blocks, key=lambda b: (b.matrix.shape[1] == 1, -b.matrix.stored_size()))


def share_scale(blocks: list[Block]) -> tuple[PerEntry, list[Block]]:
    """The largest block's row scale, and blocks with a scale of one that give the same product."""
    scale = blocks[0].scale
    if len(blocks) == 1:
        return scale, blocks
    count = blocks[0].matrix.shape[0]
    vanishes = spread(scale, count) == 0
    if vanishes.any() and any(spread(b.scale, count)[vanishes].any() for b in blocks[1:]):
        return 1.0, [_rescaled(block, block.scale) for block in blocks]
    relative = [np.where(vanishes, 1.0, block.scale / spread(scale, count)) for block in blocks[1:]]
    return scale, [blocks[0], *map(_rescaled, blocks[1:], map(compact, relative))]


def _rescaled(block: Block, scale: PerEntry) -> Block:
    if isinstance(scale, float) and scale == 1:
        return block
    return block._replace(matrix=as_matrix(algebra.scaled(scale, block.matrix).matrix()))


def split_intercept(blocks: list[Block], free: Array) -> tuple[list[Block], int, float] | None:
    """Take out a constant column on a `free` coordinate: the rest, its position and its value."""
    for i, (scale, matrix, positions) in reversed(list(enumerate(blocks))):
        candidates = free[positions].nonzero()[0]
        if not len(candidates) or any(isinstance(b.matrix, PerOutput) for b in blocks):
            continue
        if matrix.shape[1] > 1:
            if isinstance(matrix, Sparse):
                candidates = candidates[matrix.column_sizes[candidates] >= matrix.shape[0]]
            else:
                top = matrix.rows(slice(16))[:, candidates]
                candidates = candidates[(top == top[0]).all(axis=0)]
        for j in candidates[:4]:
            column = matrix if matrix.shape[1] == 1 else matrix.select(np.array([j]))
            level = compact(column.rows(slice(None))[:, 0])
            if isinstance(level, float) and level != 0:
                rest = blocks[:i] + blocks[i + 1 :]
                if matrix.shape[1] > 1 or not rest:
                    others = np.delete(np.arange(len(positions)), j)
                    rest.insert(i, Block(scale, matrix.select(others), positions[others]))
                return rest, int(positions[j]), level
    return None
