"""Functions of a matrix's singular values or eigenvalues."""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import Curvature, Facts, OfArray, Sign, Slope, convex


@dataclass(frozen=True)
class OfMatrix(OfArray):
    shape: tuple[int, int]


class NuclearNorm(OfMatrix):
    name = "nuclear_norm"
    facts = convex(Slope.UNKNOWN, smooth=False)

    def value(self, u: Array) -> float:
        return float(np.linalg.norm(u.reshape(self.shape), "nuc"))


class SpectralNorm(OfMatrix):
    name = "spectral norm"
    facts = convex(Slope.UNKNOWN, smooth=False)

    def value(self, u: Array) -> float:
        return float(np.linalg.norm(u.reshape(self.shape), 2))


class Rank(OfMatrix):
    name = "rank"
    facts = Facts(sign=Sign.NONNEGATIVE, smooth=False)

    def value(self, u: Array) -> float:
        return float(np.linalg.matrix_rank(u.reshape(self.shape)))


class LogDet(OfMatrix):
    """Defined for symmetric positive definite matrices."""

    name = "log_det"
    facts = Facts(Curvature.CONCAVE)

    def value(self, u: Array) -> float:
        matrix = u.reshape(self.shape)
        eigenvalues = np.linalg.eigvalsh((matrix + matrix.T) / 2)
        return float(np.log(eigenvalues).sum()) if eigenvalues[0] > 0 else -np.inf


class LambdaMax(OfMatrix):
    """The largest eigenvalue. Defined for symmetric matrices."""

    name = "lambda_max"
    facts = convex(Slope.UNKNOWN, Sign.UNKNOWN, smooth=False)

    def value(self, u: Array) -> float:
        matrix = u.reshape(self.shape)
        return float(np.linalg.eigvalsh((matrix + matrix.T) / 2)[-1])
