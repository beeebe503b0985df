"""The user's data matrices, used where they lie and always multiplied in double precision.

Products take one vector, or a batch of vectors as the rows of a 2-D array.
"""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, spread
from talweg.linear.maps import LinearMap
from talweg.linear.threads import WORTH_SHARING, over_blocks

#: Entries in a block of rows that stays in the processor's cache.
_BLOCK_ENTRIES = 2**16
#: Rows up to this long are too short for NumPy's loops.
_NARROW = 16
#: Under this many multiplications BLAS does not first repack a matrix, which halves a thin product.
_THIN_PRODUCT = 900_000
#: Columns are copied out of a matrix while they take under this share of it, or this many bytes.
_COPY_SHARE, _COPY_BYTES = 0.25, 2**22


class Matrix(LinearMap):
    """A linear map whose columns and rows can be read."""

    @abstractmethod
    def select(self, index: Array) -> "Matrix":
        """The chosen columns, which are distinct, in that order."""

    @abstractmethod
    def take_rows(self, index: Array | slice) -> "Matrix":
        """The chosen rows."""

    @abstractmethod
    def rows(self, block: slice) -> Array:
        """A block of rows as a dense array of doubles, which may be a view."""

    @abstractmethod
    def transposed(self) -> "Matrix": ...

    def apply_to_columns(self, columns: Array) -> Array:
        """self @ columns."""
        return self.apply(columns.T).T

    def adjoint_to_columns(self, columns: Array) -> Array:
        """self.T @ columns."""
        return self.adjoint(columns.T).T

    def row_block(self) -> int:
        return max(256, _BLOCK_ENTRIES // max(1, self.shape[1]))

    def _over_rows(self, task: Callable[[slice], Array | None]) -> Any:
        return over_blocks(task, self.shape[0], self.stored_size(), self.row_block())

    def _rows_to_change(self, block: slice) -> Array:
        """`rows`, laid out for arithmetic on them."""
        return self.rows(block)

    def _weighted_rows(self, block: slice, weights: PerEntry, centre: Array | None) -> Array:
        is_plain = centre is None and isinstance(weights, float)
        rows = self.rows(block) if is_plain else self._rows_to_change(block)
        if centre is not None:
            rows = rows - centre
        if isinstance(weights, float):
            return rows
        return rows * np.sqrt(weights[block])[:, None]

    def means(self, weights: PerEntry) -> Array:
        """The weighted mean of each column."""
        weights = spread(weights, self.shape[0])
        return self.adjoint(weights) / (weights.sum() or 1.0)

    def moments(self, weights: PerEntry, centred: bool) -> tuple[Array, Array]:
        """Each column's centre (its weighted mean, or zero) and weighted sum of squares there."""
        centre = self.means(weights) if centred else None

        def squares(block: slice) -> Array:
            rows = self._weighted_rows(block, weights, centre)
            return np.einsum("ij,ij->j", rows, rows)

        total = self._over_rows(squares)
        if isinstance(weights, float):
            total *= weights
        return np.zeros(self.shape[1]) if centre is None else centre, total

    def gram(
        self, weights: PerEntry, centre: Array | None = None, first: int = 0, single: bool = False
    ) -> Array:
        """Rows `first` onward of C.T @ diag(weights) @ C, where C = self - centre.

        `single` allows products in single precision, which take half the time.
        """
        count, width = self.shape
        if single and not first and width > 2 * _NARROW:
            gram = self._single_gram(weights, centre)
            if gram is not None:
                return gram

        def product(block: slice) -> Array:
            rows = self._weighted_rows(block, weights, centre)
            if width <= 22 and not rows.flags.forc:  # `dot` would copy it twice, and slowly.
                rows = rows.copy("K")
            # `@` reads strided rows in place, but holds the GIL while its result is small.
            return rows[:, first:].T @ rows if first or width > 22 else np.dot(rows.T, rows)

        work = count * width * (1 + (width - first) / 16)
        total = over_blocks(product, count, work, max(self.row_block(), 1024))
        if isinstance(weights, float) and weights != 1:
            total *= weights
        return total

    def _single_gram(self, weights: PerEntry, centre: Array | None) -> Array | None:
        """None if the numbers are out of single precision's range."""
        (count, width), heaviest = self.shape, float(np.max(weights))
        roots = np.sqrt(spread(weights, count) / heaviest).astype(np.float32)[:, None]

        def product(block: slice) -> Array:
            rows = self.rows(block)
            short = np.empty_like(rows, np.float32)
            with np.errstate(all="ignore"):
                np.subtract(rows, 0.0 if centre is None else centre, out=short, casting="same_kind")
                if not isinstance(weights, float):
                    short *= roots[block]
                return (short.T @ short).astype(float)

        block = max(self.row_block(), 1024, 2 * width)
        total = over_blocks(product, count, count * width * (1 + width / 32), block)
        squares = total.diagonal()
        faint = np.flatnonzero(squares < 1e-28)
        if not squares.max() < 1e36 or 2 * len(faint) > width:
            return None
        total *= heaviest
        if len(faint):  # Mostly columns of zeros.
            total[faint] = total[:, faint] = 0.0
            part = None if centre is None else centre[faint]
            if self.select(faint).gram(weights, part).any():
                return None
        return total


class Dense(Matrix):
    """An array of any real type and layout, or those of its columns that `columns` lists."""

    def __init__(self, array: Array, columns: Array | None = None) -> None:
        self.array, self.columns = array, columns
        self.shape = (array.shape[0], array.shape[1] if columns is None else len(columns))
        #: Whether reading the chosen columns costs less than reading them all.
        self._is_slim = 3 * self.shape[1] < array.shape[1] and array.flags.f_contiguous

    def apply(self, x: Array) -> Array:
        if self._is_slim:
            product = np.empty((*x.shape[:-1], self.shape[0]))

            def fill(block: slice) -> None:
                product[..., block] = np.dot(x, self.rows(block).T)

            self._over_rows(fill)
            return product
        if self.columns is not None:
            padded = np.zeros((*x.shape[:-1], self.array.shape[1]))
            padded[..., self.columns] = x
            x = padded
        return _product(x, self.array.T)

    def apply_to_columns(self, columns: Array) -> Array:
        array, outputs = self.array, columns.shape[-1]
        is_plain = self.columns is None and array.dtype == np.float64 and array.flags.c_contiguous
        if not (is_plain and columns.ndim == 2 and outputs > 3 and columns.size):
            return super().apply_to_columns(columns)
        # Formed as a batch, a product with so many columns would be slow to transpose.
        product, thin = np.empty((len(array), outputs)), _THIN_PRODUCT // columns.size

        def fill(block: slice) -> None:
            np.dot(array[block], columns, out=product[block])

        over_blocks(fill, len(array), array.size * (1 + outputs / 8), thin if thin >= 100 else None)
        return product

    def adjoint(self, y: Array) -> Array:
        if self._is_slim:
            return self._over_rows(lambda block: np.dot(y[..., block], self.rows(block)))
        product = _product(y, self.array)
        return product if self.columns is None else product[..., self.columns]

    def matrix(self) -> Array:
        return self.rows(slice(None))

    def rows(self, block: slice) -> Array:
        rows = self.array[block]
        return np.asarray(rows if self.columns is None else _take(rows, self.columns), float)

    def _rows_to_change(self, block: slice) -> Array:
        if self.shape[1] > _NARROW or self.shape[0] < _BLOCK_ENTRIES // _NARROW:
            return self.rows(block)
        # NumPy's loops are slow to start, so they should run down the columns.
        rows = self.array[block]
        return np.asfortranarray(rows if self.columns is None else rows[:, self.columns], float)

    def take_rows(self, index: Array | slice) -> "Dense":
        return Dense(self.array[index], self.columns)

    def transposed(self) -> "Dense":
        return Dense((self.array if self.columns is None else self.matrix()).T)

    def select(self, index: Array) -> "Dense":
        array = self.array
        columns = index if self.columns is None else self.columns[index]
        size = len(array) * len(columns)
        long_columns = array.flags.f_contiguous and len(array) > 20_000 and 2 * size > _COPY_BYTES
        if long_columns or 8 * size > max(_COPY_SHARE * array.nbytes, _COPY_BYTES):
            whole = len(columns) == array.shape[1] and (columns[1:] > columns[:-1]).all()
            return Dense(array, None if whole else columns)
        if 4 * size < WORTH_SHARING:
            return Dense(np.asarray(_take(array, columns), float))
        by_column = array.flags.f_contiguous
        kind = np.float32 if array.dtype == np.float32 else float
        chosen = np.empty((len(array), len(columns)), kind, "F" if by_column else "C")

        def copy(block: slice) -> None:
            if by_column:
                chosen[:, block] = array[:, columns[block]]
            else:
                chosen[block] = _take(array[block], columns)

        length = chosen.shape[by_column]
        over_blocks(copy, length, 4 * size, max(1, _BLOCK_ENTRIES * length // size))
        return Dense(chosen)


def _take(array: Array, columns: Array) -> Array:
    # `take` is faster, but would first copy an array that is not contiguous.
    return array.take(columns, axis=1) if array.flags.c_contiguous else array[:, columns]


def _product(left: Array, right: Array) -> Array:
    """left @ right, where `right` may be large: BLAS reads it in place, or it is cast in blocks."""
    in_place = right.dtype == np.float64 and right.flags.forc
    work = right.size * (1 if left.ndim == 1 else 1 + len(left) / 8)
    if work < (WORTH_SHARING if in_place else _BLOCK_ENTRIES):
        return np.dot(left, right)
    inner, outer = right.shape
    block = None if in_place else max(16, _BLOCK_ENTRIES // min(inner, outer))
    multiply: Any = np.dot
    thin = _THIN_PRODUCT // (min(inner, outer) * len(left)) if left.ndim > 1 < len(left) else 0
    if in_place and thin >= 100:
        block, multiply = thin, np.matmul  # Unlike `dot`, it reads a strided block in place.
    if right.flags.c_contiguous if block is None else inner >= outer:
        return over_blocks(lambda part: multiply(left[..., part], right[part]), inner, work, block)
    product = np.empty((*left.shape[:-1], outer))

    def fill(part: slice) -> None:
        product[..., part] = multiply(left, right[:, part])

    over_blocks(fill, outer, work, block)
    return product


class Sparse(Matrix):
    """A SciPy sparse matrix. CSR and CSC of floats are read in place; others are converted."""

    def __init__(self, matrix: Any) -> None:
        if matrix.format not in ("csr", "csc"):
            matrix = matrix.tocsc()
        if matrix.dtype not in (np.float32, np.float64):
            matrix = type(matrix)(
                (matrix.data.astype(float), matrix.indices, matrix.indptr), shape=matrix.shape
            )
        self.stored = matrix
        self.shape = matrix.shape
        self.by_column = matrix.format == "csc"

    def apply(self, x: Array) -> Array:
        return _transposed(self.apply_to_columns(np.atleast_2d(x).T), x.ndim)

    def adjoint(self, y: Array) -> Array:
        return _transposed(self.adjoint_to_columns(np.atleast_2d(y).T), y.ndim)

    def apply_to_columns(self, columns: Array) -> Array:
        return self._product(columns, self.shape[0], gathers=not self.by_column)

    def adjoint_to_columns(self, columns: Array) -> Array:
        return self._product(columns, self.shape[1], gathers=self.by_column)

    def _over_lines(self, task: Callable[..., Array | None], work: float) -> Any:
        """task(starts, indices, data, first line, last line), on even shares of the entries."""
        stored = self.stored

        def run(entries: slice) -> Array | None:
            lines = (bisect_left(stored.indptr, end) for end in (entries.start, entries.stop))
            return task(stored.indptr, stored.indices, stored.data, *lines)

        return over_blocks(run, int(stored.indptr[-1]), work)

    def _product(self, vectors: Array, length: int, gathers: bool) -> Array:
        from talweg.kernels.sparse import gather, scatter

        columns = np.ascontiguousarray(vectors, float)
        product = np.zeros((length, columns.shape[1]))
        product_kernel: Any = gather if gathers else scatter

        def multiply(*lines: Any) -> Array | None:
            out = product if gathers or lines[-2] == 0 else np.zeros(product.shape)
            product_kernel(*lines, columns, out)
            return None if gathers else out

        self._over_lines(multiply, self.stored_size() * (3 + columns.shape[1]))
        return product

    def matrix(self) -> Any:
        return (sp.csc_array if self.by_column else sp.csr_array)(self.stored, dtype=float)

    def stored_size(self) -> float:
        return int(self.stored.indptr[-1])

    @cached_property
    def _by_row(self) -> Any:
        return self.stored.tocsr()

    def rows(self, block: slice) -> Array:
        return np.asarray(self._by_row[block].toarray(), float)

    def take_rows(self, index: Array | slice) -> "Sparse":
        return Sparse(self._by_row[index])

    def transposed(self) -> "Sparse":
        return Sparse(self.stored.T)

    @cached_property
    def column_sizes(self) -> Array:
        if self.by_column:
            return np.diff(self.stored.indptr)
        return np.bincount(self.stored.indices, minlength=self.shape[1])

    def select(self, index: Array) -> "Sparse":
        stored = self.stored
        if self.by_column:
            return Sparse(stored[:, index])
        from talweg.kernels.sparse import copy_chosen, count_chosen

        places = np.full(self.shape[1], -1, stored.indices.dtype)
        places[index] = np.arange(len(index))
        starts, count = np.zeros_like(stored.indptr), stored.indptr[-1]
        if len(index):
            count_chosen(stored.indptr, stored.indices, places, starts)
        columns, data = (np.empty(starts[-1] + 1, a.dtype) for a in (places, stored.data))
        if len(index):
            copy_chosen(stored.indices[:count], stored.data, places, columns, data)
        return Sparse(sp.csr_array((data[:-1], columns[:-1], starts), (self.shape[0], len(index))))

    @cached_property
    def by_columns(self) -> Any:
        """The SciPy matrix as CSC, without repeated entries."""
        stored = self.stored
        # A new object, so that SciPy neither trusts nor sets flags on the user's.
        columns = type(stored)((stored.data, stored.indices, stored.indptr), stored.shape).tocsc()
        if not columns.has_canonical_format:
            columns = columns.copy()
            columns.sum_duplicates()
        return columns

    def moments(self, weights: PerEntry, centred: bool) -> tuple[Array, Array]:
        from talweg.kernels.sparse import column_moments, moments_by_rows

        stored, weights = self.stored, spread(weights, self.shape[0])
        total = float(weights.sum()) if centred else 0.0
        if not (self.by_column or "by_columns" in vars(self)):  # Converting takes several passes.
            out = np.zeros((self.shape[1], 5))
            if moments_by_rows(stored.indptr, stored.indices, stored.data, weights, total, out):
                return out[:, 0].copy(), out[:, 1].copy()
        stored, out = self.by_columns, np.empty((2, self.shape[1]))
        column_moments(stored.indptr, stored.indices, stored.data, weights, total, out)
        return out[0], out[1]

    def gram_work(self) -> float:
        """About how many multiplications `gram` takes, if rows are of even length."""
        return self.stored_size() * (1 + 0.75 * self.stored_size() / self.shape[0])

    def gram(
        self, weights: PerEntry, centre: Array | None = None, first: int = 0, single: bool = False
    ) -> Array:
        count, width = self.shape
        if self.stored_size() > count * width / 6:
            return super().gram(weights, centre, first, single)
        from talweg.kernels.sparse import add_gram

        weights = spread(weights, count)

        def outer_products(*lines: Any) -> Array:
            out = np.zeros((width, width))
            add_gram(*lines, weights, out)  # type: ignore[call-arg]
            return out

        gram = Sparse(self._by_row)._over_lines(outer_products, self.gram_work())
        squares = 2 * gram.diagonal()
        gram = gram[first:] + gram[:, first:].T
        if centre is None:
            return gram
        gram -= weights.sum() * np.outer(centre[first:], centre)
        squares = squares - weights.sum() * centre**2
        # That subtraction cancels for a column far from the origin; centre those first.
        for j in np.flatnonzero(weights.sum() * centre**2 > 1e4 * squares):
            deviation = weights * (self.apply(np.eye(1, width, int(j))[0]) - centre[j])
            products = self.adjoint(deviation) - centre * deviation.sum()
            gram[:, j] = products[first:]
            if j >= first:
                gram[j - first] = products
        return gram


def _transposed(columns: Array, ndim: int) -> Array:
    return columns[:, 0] if ndim == 1 else np.ascontiguousarray(columns.T)


def as_matrix(data: Any) -> Matrix:
    """Wrap a NumPy array or a SciPy sparse matrix."""
    return Dense(data) if isinstance(data, np.ndarray) else Sparse(data)


def side_by_side(blocks: list[Matrix]) -> Matrix:
    """One matrix with the columns of all, sparse if that is smaller."""
    parts = [block.matrix() for block in blocks]
    area = blocks[0].shape[0] * sum(block.shape[1] for block in blocks)
    if sum(block.stored_size() for block in blocks) < area / 2:
        largest = max(blocks, key=lambda block: block.stored_size())
        by_row = isinstance(largest, Sparse) and not largest.by_column
        kind = sp.csr_array if by_row else sp.csc_array
        return Sparse(sp.hstack([kind(part) for part in parts]))
    return Dense(np.hstack([block.rows(slice(None)) for block in blocks]))
