"""Each function three times: in NumPy, in CVXPY, and in several of talweg's spellings."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import special

import talweg as tw


class Atom(NamedTuple):
    """Each callable takes the argument, in its shape, and the term's setting."""

    name: str
    #: f(s * u) == s**degree * f(u); None if the argument has no units.
    degree: int | None
    value: Callable
    cvxpy: Callable | None
    #: These give one value for each entry. There are none if the entries are not separable.
    entrywise: Sequence[Callable] = ()
    #: These give the total.
    whole: Sequence[Callable] = ()

    @property
    def is_count(self):
        return self.degree == 0


def _differences(u):
    return np.diff(u, axis=0, append=u[-1:]), np.diff(u, axis=1, append=u[:, -1:])


def _haar(size):
    if size == 1:
        return np.ones((1, 1))
    means, details = np.kron(_haar(size // 2), [1, 1]), np.kron(np.eye(size // 2), [1, -1])
    return np.vstack([means, details]) / np.sqrt(2)


def _isotropic(u, _):
    pixels = np.eye(u.size).reshape(*u.shape, -1)
    steps = [each.reshape(u.size, -1) @ cp.vec(u, "C") for each in _differences(pixels)]
    return cp.sum(cp.norm(cp.vstack(steps), 2, axis=0))


LINEAR = Atom("linear", 1, lambda u, _: u, lambda u, _: u, [lambda u, _: u])
SQUARE = Atom(
    "square",
    2,
    lambda u, _: u**2,
    lambda u, _: cp.square(u),
    [lambda u, _: u**2, lambda u, _: u * u, lambda u, _: np.square(-u)],
    [lambda u, _: tw.sum_squares(u), lambda u, _: u @ u, lambda u, _: np.linalg.norm(u) ** 2],
)
ABS = Atom(
    "abs",
    1,
    lambda u, _: abs(u),
    lambda u, _: cp.abs(u),
    [lambda u, _: abs(u), lambda u, _: np.abs(-u), lambda u, _: tw.maximum(u, -u)],
    [lambda u, _: tw.norm1(u), lambda u, _: np.linalg.norm(u, 1)],
)
HINGE = Atom(
    "hinge",
    1,
    lambda u, _: np.maximum(u, 0),
    lambda u, _: cp.pos(u),
    [lambda u, _: tw.pos(u), lambda u, _: np.maximum(0, u), lambda u, _: -tw.minimum(-u, 0)],
)
SQUARED_HINGE = Atom(
    "squared hinge",
    2,
    lambda u, _: np.maximum(u, 0) ** 2,
    lambda u, _: cp.square(cp.pos(u)),
    [lambda u, _: tw.pos(u) ** 2, lambda u, _: np.square(np.maximum(0, u))],
    [lambda u, _: tw.sum_squares(tw.pos(u))],
)
PINBALL = Atom(
    "pinball",
    1,
    lambda u, q: np.maximum(q * u, (q - 1) * u),
    lambda u, q: cp.maximum(q * u, (q - 1) * u),
    [tw.pinball, lambda u, q: tw.maximum(q * u, (q - 1) * u)],
)
HUBER = Atom(
    "huber",
    2,
    lambda u, delta: special.huber(delta, u),
    lambda u, delta: cp.huber(u, delta) / 2,
    [tw.huber, lambda u, delta: special.huber(delta, u)],
)
LOGISTIC = Atom(
    "logistic",
    None,
    lambda u, _: np.logaddexp(0, u),
    lambda u, _: cp.logistic(u),
    [
        lambda u, _: tw.softplus(u),
        lambda u, _: np.log(1 + np.exp(u)),
        lambda u, _: np.logaddexp(0, u),
    ],
)
EXP = Atom("exp", None, lambda u, _: np.exp(u), lambda u, _: cp.exp(u), [lambda u, _: np.exp(u)])
BARRIER = Atom(
    "barrier",
    None,
    lambda u, _: -np.log(np.maximum(u, 0)),
    lambda u, _: -cp.log(u),
    [lambda u, _: -np.log(u)],
)
ENTROPY = Atom(
    "entropy",
    None,
    lambda u, _: -special.entr(np.where(abs(u) < 1e-12, abs(u), u)),
    lambda u, _: -cp.entr(u),
    [lambda u, _: tw.xlogy(u, u), lambda u, _: -special.entr(u)],
)
NORM = Atom(
    "norm",
    1,
    lambda u, _: np.linalg.norm(u),
    lambda u, _: cp.norm(u, 2),
    whole=[lambda u, _: tw.norm2(u), lambda u, _: tw.sqrt(tw.sum_squares(u))],
)
LARGEST = Atom(
    "largest",
    1,
    lambda u, _: abs(u).max(),
    lambda u, _: cp.norm(u, "inf"),
    whole=[lambda u, _: tw.norm_inf(u), lambda u, _: tw.max(abs(u))],
)
GROUPS = Atom(
    "groups",
    1,
    lambda u, _: np.linalg.norm(u, axis=1).sum(),
    lambda u, _: cp.sum(cp.norm(u, 2, axis=1)),
    whole=[
        lambda u, _: tw.sum(tw.norm2(u, axis=1)),
        lambda u, _: sum(tw.norm2(u[i]) for i in range(u.shape[0])),
        lambda u, _: tw.group_norm(u.ravel(), np.indices(u.shape)[0].ravel(), np.ones(u.shape[0])),
    ],
)
MULTINOMIAL = Atom(
    "multinomial",
    None,
    lambda u, labels: -np.sum(labels * special.log_softmax(u, axis=1)),
    lambda u, labels: cp.sum(cp.log_sum_exp(u, axis=1)) - cp.sum(cp.multiply(labels, u)),
    whole=[
        lambda u, labels: tw.sum(tw.log_sum_exp(u, axis=1)) - tw.sum(labels * u),
        lambda u, labels: tw.sum(tw.log_sum_exp(u, axis=1) - u[labels.nonzero()]),
    ],
)
ISOTROPIC = Atom(
    "isotropic tv",
    1,
    lambda u, _: np.hypot(*_differences(u)).sum(),
    _isotropic,
    whole=[lambda u, _: tw.tv(u)],
)
ANISOTROPIC = Atom(
    "anisotropic tv",
    1,
    lambda u, _: np.abs(_differences(u)).sum(),
    lambda u, _: sum(cp.sum(cp.abs(cp.diff(u, axis=axis))) for axis in (0, 1)),
    whole=[
        lambda u, _: tw.tv(u, isotropic=False),
        lambda u, _: tw.norm1(np.diff(u, axis=0)) + tw.norm1(u[:, 1:] - u[:, :-1]),
    ],
)
WAVELET = Atom(
    "wavelet",
    1,
    lambda u, _: abs(_haar(u.size) @ u).sum(),
    lambda u, _: cp.norm1(_haar(u.size) @ u),
    whole=[lambda u, _: tw.norm1(tw.wavelet(u, "haar", u.size.bit_length() - 1))],
)
NUCLEAR = Atom(
    "nuclear",
    1,
    lambda u, _: np.linalg.norm(u, "nuc"),
    lambda u, _: cp.normNuc(u),
    whole=[lambda u, _: tw.nuclear_norm(u), lambda u, _: tw.nuclear_norm(u.T)],
)
COUNT = Atom(
    "count",
    0,
    lambda u, _: float(np.count_nonzero(u)),
    None,
    whole=[lambda u, _: tw.norm0(u), lambda u, _: np.count_nonzero(u)],
)
RANK = Atom(
    "rank", 0, lambda u, _: float(np.linalg.matrix_rank(u)), None, whole=[lambda u, _: tw.rank(u)]
)

SMOOTH = SQUARE, SQUARE, SQUARE, HUBER, LOGISTIC, EXP, SQUARED_HINGE
KINKED = ABS, PINBALL, HINGE, LARGEST
