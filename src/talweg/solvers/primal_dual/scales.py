"""The natural size of each variable, of each row and of the objective.

Each changes with the user's units as its quantity does, so the method takes the same steps in all.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.smooth import Smooth
from talweg.linear.compressed import QuickRows, owners_of, unchecked, with_entries

#: How many times sizes are handed on, through shared rows, to variables that have none.
_ROUNDS = 3
#: How many linked variables make a chain, and how far apart in a row the links are looked for.
_CHAIN, _NEIGHBOURS = 20, 4
#: The share of its chain's greatest length that every link has.
_LINK_SHARE = 0.2


class Scales(NamedTuple):
    variables: Array
    rows: Array
    #: The objective's change as variables move by their lengths: its share for each variable or
    #: row, the most for one variable, and the sum.
    objective: float
    peak: float
    total: float


def row_lengths(jacobian: Any, lengths: Array) -> Array:
    """The norm of each row, with each variable measured in its own length."""
    if type(jacobian) is np.ndarray:
        return np.sqrt(np.square(jacobian) @ (lengths * lengths))
    return np.sqrt(with_entries(jacobian, np.square(jacobian.data)) @ (lengths * lengths))


def _each(function: Any, matrix: Any) -> Any:
    if type(matrix) is np.ndarray:
        return function(matrix)
    return with_entries(matrix, function(matrix.data))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def chains(form: Smooth, jacobian: Any) -> Array | None:
    """A label for each variable, shared by those that equalities add or subtract.

    They sample one function, whose size near its zeros is no guide to how far it will move.
    """
    if form.size <= _CHAIN or not form.is_equality.any():
        return None
    from scipy.sparse.csgraph import connected_components

    rows = QuickRows.of(jacobian)
    row_of = owners_of(rows)
    values = np.where(np.append(False, form.is_equality)[row_of], rows.data, 0.0)
    links = []
    for gap in range(1, _NEIGHBOURS + 1):
        left, right = values[:-gap], values[gap:]
        alike = (abs(left + right) < 0.1 * abs(right)) | (abs(left - right) < 1e-9 * abs(right))
        first = np.flatnonzero(alike & (row_of[gap:] == row_of[:-gap]))
        links.append(rows.indices[np.array([first, first + gap])])
    tails, heads = np.hstack(links)
    if len(tails) < _CHAIN - 1:
        return None
    starts = np.append(0, np.bincount(tails, minlength=form.size).cumsum()).astype(heads.dtype)
    heads = heads[tails.argsort(kind="stable")]
    graph = unchecked(sp.csr_array, np.ones(len(heads)), heads, starts, (form.size, form.size))
    labels = connected_components(graph, directed=False)[1]
    long = np.bincount(labels)[labels] >= _CHAIN
    return np.where(long, labels, form.size + np.arange(form.size)) if long.any() else None


def measure(
    form: Smooth, point: Evaluation, jacobian: Any, labels: Array | None, least: Array | float
) -> Scales:
    """`labels` are those of `chains`, and `least` is a floor under the variables' lengths."""
    slopes, values = _each(lambda a: _finite(abs(a)), jacobian), _finite(abs(point.value))
    lengths, widths = _lengths(point, slopes, values, labels), form.upper - form.lower
    if not lengths.all():
        reach = np.maximum(_finite(abs(form.lower)), _finite(abs(form.upper)))
        typical = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
        lengths = np.where(lengths > 0, lengths, np.where(reach > 0, reach, typical))
    lengths = np.maximum(lengths, least)
    lengths = np.where(widths > 0, np.minimum(lengths, widths), lengths)
    moving = np.where(widths > 0, lengths, 0.0)
    rows = row_lengths(slopes, moving)
    rows = np.where(rows > 1e-8 * values, rows, values)[1:]
    rows[rows == 0] = 1.0
    first = np.eye(1, len(values))[0]
    changes = (first @ slopes) * moving
    if not changes.max() > 1e-8 * values[0]:
        changes = changes + _finite(abs(point.hessian(first).diagonal())) * moving**2
    total = float(changes.sum()) or float(values[0]) or 1.0
    share = total / max(form.size, len(rows))
    return Scales(lengths, rows, share, float(changes.max()) or total, total)


def _lengths(point: Evaluation, slopes: Any, values: Array, labels: Array | None) -> Array:
    """How far each variable must move to change its rows by its share of them; 0 if unknown."""
    dense, squares = type(slopes) is np.ndarray, _each(np.square, slopes)
    counts = np.maximum((slopes > 0).sum(axis=1) if dense else np.diff(slopes.indptr), 1)
    known, lengths = abs(point.x), np.zeros(len(point.x))
    for _ in range(_ROUNDS):
        weights = _finite(counts / (values + slopes @ known))
        bending = _finite(abs(point.hessian(weights).diagonal()))
        found = _finite(1 / np.sqrt(np.maximum(weights**2 @ squares, bending)))
        lengths = np.where(lengths > 0, lengths, np.maximum(found, known))
        if labels is not None:
            greatest = np.zeros(2 * len(labels))
            np.maximum.at(greatest, labels, lengths)
            lengths = np.maximum(lengths, _LINK_SHARE * greatest[labels])
        if (known := lengths).all():
            break
    return lengths
