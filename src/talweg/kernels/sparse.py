"""Products with, and columns of, a sparse matrix. A "line" is a CSR row or a CSC column."""

from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import exact_kernel, kernel


@exact_kernel  # On short lines, vectorised gathers cost more than they save.
def gather(
    starts: Array, indices: Array, data: Array, first: int, last: int, vectors: Array, out: Array
) -> None:
    """out[line] = line @ vectors, for the lines from `first` to `last`. `out` starts at zero."""
    width = uint64(vectors.shape[1])
    flat = vectors.ravel()
    for line in range(uint64(first), uint64(last)):
        entries = range(uint64(starts[line]), uint64(starts[line + uint64(1)]))
        if width == 1:
            total = 0.0
            for k in entries:
                total += data[k] * flat[uint64(indices[k])]
            out[line, 0] = total
        else:
            for k in entries:
                value, index = data[k], uint64(indices[k])
                for i in range(width):
                    out[line, i] += value * vectors[index, i]


@kernel
def scatter(
    starts: Array, indices: Array, data: Array, first: int, last: int, vectors: Array, out: Array
) -> None:
    """out += outer(line, vectors[line]), for the lines from `first` to `last`."""
    width = uint64(vectors.shape[1])
    flat = out.ravel()
    for line in range(uint64(first), uint64(last)):
        entries = range(uint64(starts[line]), uint64(starts[line + uint64(1)]))
        if width == 1:
            scale = vectors[line, 0]
            for k in entries:
                flat[uint64(indices[k])] += data[k] * scale
        else:
            for k in entries:
                value, index = data[k], uint64(indices[k])
                for i in range(width):
                    out[index, i] += value * vectors[line, i]


@kernel
def count_chosen(starts: Array, indices: Array, places: Array, out_starts: Array) -> None:
    """The lines' starts, once only the indices with `places >= 0` are kept."""
    count = 0
    for line in range(len(starts) - 1):
        for k in range(uint64(starts[line]), uint64(starts[line + 1])):
            count += places[uint64(indices[k])] >= 0
        out_starts[line + 1] = count


@kernel
def copy_chosen(indices: Array, data: Array, places: Array, out: Array, out_data: Array) -> None:
    """Copy those entries, renumbered. Always writing, to one spare place, avoids a wild branch."""
    count = uint64(0)
    for k in range(uint64(len(indices))):
        out[count], out_data[count] = places[uint64(indices[k])], data[k]
        count += uint64(places[uint64(indices[k])] >= 0)


@kernel
def column_moments(
    starts: Array, rows: Array, data: Array, weights: Array, total: float, out: Array
) -> None:
    """Each CSC column's weighted mean, in `out[0]`, and sum of squares about it, in `out[1]`.

    `total` is the sum of the weights; zero asks for squares about the origin.
    """
    for j in range(len(starts) - 1):
        entries = range(uint64(starts[j]), uint64(starts[j + 1]))
        mean = covered = squares = 0.0
        if total > 0.0:
            for k in entries:
                mean += weights[uint64(rows[k])] * data[k]
                covered += weights[uint64(rows[k])]
            mean /= total
        for k in entries:
            squares += weights[uint64(rows[k])] * (data[k] - mean) ** 2
        if starts[j + 1] - starts[j] < len(weights):
            squares += max(total - covered, 0.0) * mean * mean
        out[0, j], out[1, j] = mean, squares


@kernel
def moments_by_rows(
    starts: Array, columns: Array, data: Array, weights: Array, total: float, out: Array
) -> bool:
    """The same for CSR, in the first two of five columns of zeros. False if an entry repeats."""
    for row in range(len(starts) - 1):
        for k in range(uint64(starts[row]), uint64(starts[row + 1])):
            j = uint64(columns[k])
            if out[j, 4] == row + 1:
                return False
            out[j, 0] += weights[row] * data[k]
            out[j, 2] += weights[row]
            out[j, 3] += 1.0
            out[j, 4] = row + 1
    for column in range(len(out)):
        mean = out[column, 0] = out[column, 0] / total if total > 0.0 else 0.0
        if out[column, 3] < len(weights):
            out[column, 1] = max(total - out[column, 2], 0.0) * mean * mean
    for row in range(len(starts) - 1):
        for k in range(uint64(starts[row]), uint64(starts[row + 1])):
            j = uint64(columns[k])
            out[j, 1] += weights[row] * (data[k] - out[j, 0]) ** 2
    return True


@kernel
def add_gram(
    starts: Array, columns: Array, data: Array, first: int, last: int, weights: Array, out: Array
) -> None:
    """Add half the weighted outer products of these CSR rows: the whole is out + out.T."""
    for row in range(uint64(first), uint64(last)):
        start = uint64(starts[row])
        for k in range(start, uint64(starts[row + uint64(1)])):
            value, column = weights[row] * data[k], uint64(columns[k])
            out[column, column] += value * data[k] / 2
            for other in range(start, k):
                out[column, uint64(columns[other])] += value * data[other]
