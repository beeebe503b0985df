"""Compare the solutions on a mesh and on its halves, and cut the pieces that need it."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from talweg.arrays import Array
from talweg.continuum.lifting import grid
from talweg.continuum.result import FunctionResult
from talweg.continuum.survey import Meshes

#: A piece is cut into no more parts at once, since its error may lie in a small part of it.
_MOST_PARTS = 6
#: Narrower pieces would lose their points to rounding.
_NARROWEST = 1e-12
#: An entry of a function is measured against its own size, but at least this share of the largest.
_LEAST_SIZE = 1e-6
_WILD = 0.03


class Comparison(NamedTuple):
    """Errors relative to each function's size."""

    #: The largest change; for a function that may jump, the mean change.
    error: float
    #: By axis, for each coarse piece: how far the fine solution is from one polynomial there.
    local: dict[int, Array]


def compare(coarse: FunctionResult, fine: FunctionResult) -> Comparison:
    survey, meshes = coarse.discretisation.survey, coarse.discretisation.meshes
    error, local = 0.0, {key: np.zeros(len(mesh.widths)) for key, mesh in meshes.items()}
    for key, function in survey.functions.items():
        bases = coarse.discretisation.spaces[key].bases
        inner = [legendre.leggauss(2 * basis.degree + 2)[0] for basis in bases]
        along = [basis.mesh.spread(own) for basis, own in zip(bases, inner, strict=True)]
        points = grid(function.domain, (own.ravel() for own in along))
        before, after = (
            each[function].at(points).reshape(function.size, -1) for each in (coarse, fine)
        )
        sizes = abs(after).max(axis=1, keepdims=True)
        sizes = np.maximum(sizes, _LEAST_SIZE * sizes.max() + 1e-300)
        shape = (function.size, *(length for own in along for length in own.shape))
        change, values = (
            (abs(after - before) / sizes).reshape(shape),
            (after / sizes).reshape(shape),
        )
        may_jump = not all(basis.smoothness for basis in bases)
        for i, (axis, basis) in enumerate(zip(function.domain, bases, strict=True)):
            polynomials = np.linalg.qr(legendre.legvander(inner[i], basis.degree))[0]
            own = np.moveaxis(values, (1 + 2 * i, 2 + 2 * i), (0, -1))
            misfit = abs(own - own @ polynomials @ polynomials.T).reshape(len(own), -1).max(axis=1)
            widths = basis.mesh.widths
            local[axis.key] = np.maximum(local[axis.key], misfit * widths if may_jump else misfit)
            if may_jump:
                change = change * (len(widths) * widths).reshape(
                    -1, *[1] * (len(shape) - 2 - 2 * i)
                )
        change = change.reshape(function.size, -1)
        error = max(error, (change.mean(axis=1) if may_jump else change).max())
    return Comparison(float(error), local)


def roughness(result: FunctionResult) -> Array:
    """For each piece of an interval, the largest share of a function that is its highest power.

    That takes no further solve, and is large wherever a mesh has missed the function's shape.
    """
    shares = []
    for variable, (basis,) in result.discretisation.spaces.values():
        local, highest = _highest_power(basis.degree)
        columns, factors = basis.rows(basis.mesh.spread(local).ravel())
        values = (result[variable].reshape(-1, basis.size)[:, columns] * factors).sum(axis=2)
        tails = abs(values.reshape(len(values), -1, len(local)) @ highest)
        shares.append(tails / (abs(values).max(axis=1, keepdims=True) + 1e-300))
    return np.vstack(shares).max(axis=0)


@cache
def _highest_power(degree: int) -> tuple[Array, Array]:
    """Points, and the weights on the values there that give the last Legendre coefficient."""
    local, weights = legendre.leggauss(degree + 1)
    return local, (degree + 0.5) * weights * legendre.legvander(local, degree)[:, -1]


def chatters(result: FunctionResult) -> bool:
    """Whether a function swings within neighbouring pieces, as no single switch makes it do."""
    wild = roughness(result) > _WILD
    return bool((wild[2:] & wild[1:-1] & wild[:-2]).any())


def refined(meshes: Meshes, comparison: Comparison, accuracy: float) -> Meshes:
    """Meshes on which the error should be within `accuracy`, spread evenly over the pieces."""
    worst = max(errors.max() for errors in comparison.local.values())
    # The change may exceed every local error, as when an equation carries errors along.
    target = 0.5 * accuracy * min(1.0, worst / comparison.error) + 1e-300
    finer = {}
    for key, mesh in meshes.items():
        errors = comparison.local[key]
        # While one piece is far worse than the rest, its error spoils their estimates.
        parts = np.ceil((errors / max(target, 1e-4 * worst)) ** (1 / (mesh.count + 1)))
        parts = np.where(errors >= 0.5 * worst, np.maximum(parts, 2), parts)
        most = np.clip(mesh.widths / _NARROWEST, 1, _MOST_PARTS)
        finer[key] = mesh.split(np.clip(parts, 1, most).astype(int))
    return finer
