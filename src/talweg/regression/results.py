"""Fitted models, alone and along a path."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ConvergenceWarning
from talweg.results.certificate import Certificate, Status

#: Coefficients and an intercept to start from.
Start = tuple[Array, Any] | None


@dataclass(frozen=True, eq=False)
class Fit:
    """With more than two classes, `coefficients` has a column for each."""

    coefficients: Array
    intercept: Any
    alpha: float
    status: Status
    objective: float
    certificate: Certificate
    message: str
    method: str
    iterations: int


def side_by_side(fits: Sequence[Fit]) -> Fit:
    """Separate fits as the columns of one, whose objective is their sum."""
    worst = max(fits, key=lambda fit: (fit.status != Status.OPTIMAL, fit.certificate.gap))
    certificate = replace(
        worst.certificate,
        bound=sum(fit.certificate.bound for fit in fits),
        gap=max(fit.certificate.gap for fit in fits),
        violation=max(fit.certificate.violation for fit in fits),
    )
    return replace(
        worst,
        coefficients=np.stack([fit.coefficients for fit in fits], axis=1),
        intercept=np.array([fit.intercept for fit in fits]),
        objective=sum(fit.objective for fit in fits),
        certificate=certificate,
        iterations=max(fit.iterations for fit in fits),
    )


@dataclass(frozen=True, eq=False)
class Fits:
    """A `Fit` for each of `alphas`. Each is made when asked for, so zeros take no memory."""

    alphas: Array
    read: Callable[[int], Fit]
    #: The status and message of any that may not be optimal.
    doubts: list[tuple[Status, str]]

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, index: int) -> Fit:
        return self.read(index)

    def __iter__(self) -> Iterator[Fit]:
        return map(self.read, range(len(self)))

    @cached_property
    def coefficients(self) -> Array:
        return np.array([fit.coefficients for fit in self])

    @cached_property
    def intercepts(self) -> Array:
        return np.array([fit.intercept for fit in self])


def warn_unproved(doubts: Iterable[tuple[Status, str]], where: str = "") -> None:
    """Warn of the first status short of optimal. The solve itself has warned of a limit."""
    for status, message in doubts:
        if status not in (Status.OPTIMAL, Status.LIMIT):
            warnings.warn(f"Status {status!r}{where}. {message}", ConvergenceWarning, 3)
            return
