"""Formulas that take arrays and expressions alike, so that NumPy gives their true values."""

import inspect

import numpy as np
from scipy import special

import talweg as tw

_rng = np.random.default_rng(0)
A, B, S = _rng.normal(size=(5, 4)), _rng.normal(size=(3, 4)), _rng.normal(size=(4, 4))
w, mask = np.array([0.5, 2.0, 1.0, 3.0]), np.array([True, False, False, True])

#: v is a vector, p a positive one, M a matrix, T has three axes and c none.
POINT = {
    "v": np.array([0.3, -1.2, 2.0, -0.4]),
    "p": _rng.uniform(0.5, 2, 4),
    "M": _rng.normal(size=(3, 4)),
    "T": _rng.normal(size=(2, 3, 4)),
    "c": np.float64(0.7),
}

# fmt: off
NUMPY = [
    lambda v, c: (v + c, 1 - v, w + v, -v, +v, v - [1, 2, 3, 4], v + v, v - v, sum(v)),
    lambda v, p: (2 * v, v * w, v * p, v / 4, v / w, w / p, v / p, np.float32(2) * v, mask * v),
    lambda v, p: (v**2, v**3, v**0, v**1, p**-1, p**1.5, 2**v, w**v, p**v, p**w, v ** [0, 1, 2, 2]),
    lambda v, M, T: (M + v, M * v, T - M, B * v, v[:, None] - v, M * M[:, :1], B[:, :1] + v),
    lambda v, M: (A @ v, v @ A.T, w @ v, v @ w, M @ w, M @ A.T, A @ M.T, B[:, 0] @ M),
    lambda v, p, M: (v @ p, v @ v, M @ v, M @ M.T, v @ M.T, v @ S @ v, v @ (2 * S @ v), v @ S @ p),
    lambda v: (v[:, None].T @ S @ v[:, None], 0.5 * v @ np.diag(w) @ v, v @ A.T @ A @ v),
    lambda v, c: (np.dot(A, v), v.dot(w), np.dot(c, v), np.inner(A, v), np.outer(w, v)),
    lambda v, M: (np.vdot(B, M), np.vecdot(M, v), np.polyval(v, w), np.polyval(w, v)),
    lambda v: (v[0], v[-1], v[1:], v[::-2], v[[0, 0, 3]], v[mask], v[None], v[...], [*v][2]),
    lambda M, T: (M[1], M[:, 2], M[1, 2], M[[0, 2], [1, 3]], M[B > 0], T[..., 0], T[1, :, ::2]),
    lambda M, T: (M.T, T.T, T.transpose(1, 0, 2), np.transpose(T, (2, 0, 1)), M.copy()),
    lambda M: (M.reshape(2, 6), M.reshape((-1,)), np.reshape(M, (4, 3), order="F"), M.ravel("F")),
    lambda M: (M.flatten(), np.ravel(M), M[:1].squeeze(), np.squeeze(M[:1]), np.copy(M)),
    lambda T: [f(T, axis) for f in (np.sum, np.mean, np.max, np.min, np.var, np.std)
               for axis in (None, 0, -1, (0, 2))],
    lambda M: [f(M, axis=1, keepdims=True) for f in (np.sum, np.mean, np.amax, np.amin, np.var)],
    lambda M: (M.sum(), M.mean(0), M.max(1), M.min(), M.cumsum(1), M.var(ddof=1), M.std(0)),
    lambda M: (np.add.reduce(M), np.add.accumulate(M), np.maximum.reduce(M, 1),
               np.minimum.reduce(M), np.logaddexp.reduce(M)),
    lambda v, M: (np.average(v), np.average(v, weights=w), np.average(M, 0, w[:3])),
    lambda v, T: (np.diff(v), np.diff(v, 2), np.diff(T, axis=1), np.cumsum(T), np.cumsum(T, 1)),
    lambda v, M: (np.diag(v), np.diag(v, 1), np.diag(v, -2), np.diag(M, 1), np.trace(M),
                  M.trace(), M.diagonal(1), np.triu(M), np.tril(M, -1)),
    lambda v: [np.convolve(v, k, mode) for k in (w[:2], w[:3], A[:, 0])
               for mode in ("full", "same", "valid")],
    lambda v, M, c: (np.concatenate([v, w]), np.concatenate([M, B], 1), np.stack([v, w], 1),
                     np.hstack([c, v, 1]), np.vstack([M, v]), np.column_stack([v, w]),
                     np.append(v, c), w[:2] @ np.array([c, v[0]]), v * [c, 1, 2, c]),
    lambda M: (np.flip(M), np.fliplr(M), np.flipud(M), np.roll(M, 1, 0), np.repeat(M, 2, 1),
               np.tile(M, 2), np.take(M, 5), np.swapaxes(M, 0, 1), np.moveaxis(M, 0, 1),
               np.expand_dims(M, 1), np.diagonal(M), np.delete(M, 1, 1), np.rot90(M), np.real(M)),
    lambda v, M, c: (np.broadcast_to(v, (2, 4)), np.atleast_1d(c), np.atleast_2d(v),
                     *np.split(v, 2), *np.array_split(v, 3), *np.hsplit(M, 2), *np.vsplit(M, 3),
                     np.matrix_transpose(M), np.take_along_axis(M, B.argsort(1), 1)),
    lambda v: (v + np.ones_like(v), v + np.zeros_like(v), v * np.size(v) * np.ndim(v) * len(v),
               v * np.shape(v)[0] * np.full_like(v, 3)),
    lambda v: [f(v) for f in (abs, np.abs, np.fabs, np.square, np.exp, np.expm1, np.exp2, np.sin,
               np.cos, np.tan, np.arctan, np.tanh, np.cosh, np.sinh, np.negative, np.positive,
               np.conj, special.erf, special.expit, special.log_expit)],
    lambda p: [f(p) for f in (np.sqrt, np.log, np.log1p, np.log2, np.log10, np.reciprocal,
               special.gammaln, special.entr)],
    lambda v, p: [f(*pair) for f in (np.maximum, np.minimum, np.fmax, np.fmin, np.hypot,
                  np.logaddexp, special.xlogy, special.xlog1py)
                  for pair in ((v, p), (v, w), (mask * w, p), (0, p))],
    lambda v, p: (special.huber(0.5, v), np.power(v, 2), np.float_power(p, w)),
    lambda v, p: (np.clip(v, -1, 1), np.clip(v, 0, np.inf), v.clip(max=0), np.clip(v, None, p)),
    lambda v, M: (np.where(mask, v, 0), np.where(mask, M, v), np.where(v.size > 0, 1, v),
                  np.where([1, 0, 1, 0], np.log(v), v)),
    lambda v: [np.linalg.norm(v, order) for order in (None, 0, 1, 2, 3, np.inf)],
    lambda M: [np.linalg.norm(M, order) for order in (None, "fro", "nuc", 1, 2, np.inf)],
    lambda M: [np.linalg.norm(M, order, 0, True) for order in (None, 1, 2.5, np.inf)],
    lambda v, M: (np.linalg.norm(M, 1, (1, 0)), np.linalg.norm(v, 1, (0,))),
    lambda v, M, c: (np.diff(v, prepend=0), np.diff(M, axis=0, prepend=c, append=B)),
    lambda v, p: (w[:2] @ np.exp(np.array([v[0], p[1]])) + np.log(p[0]),),
    lambda M: (np.count_nonzero(M * mask), np.linalg.matrix_rank(M)),
    lambda v, p: (np.log(1 + np.exp(v)), np.log(w + 2 * np.exp(v)), np.log1p(np.exp(-w * v)),
                  np.log(np.exp(v) + np.exp(p)), np.log(w @ np.exp(v) + 2), np.log(np.exp(v))),
    lambda v: (1 / (1 + np.exp(-v)), np.exp(v) / (1 + np.exp(v)), np.exp(v) / (2 + np.exp(v)),
               np.log(3 / (w + np.exp(v))), np.log(1 - special.expit(v)[::-1])),
    lambda v, p, M: (p * np.log(p), np.log(2 * p) * (w * p), np.sqrt(w @ v**2 + 1), np.sqrt(v**2),
                     np.sqrt((M**2).sum(0)), np.sqrt(v @ (S.T @ S) @ v), np.sqrt(mask * v**2 + 1)),
    lambda v, M: (abs(v) ** 2, (w * np.maximum(v, 0)) ** 2, np.linalg.norm(M, axis=1)[::-1] ** 2,
                  np.maximum(v, -v), np.maximum(0.3 * v, -0.7 * v), np.maximum(v, 2 * v)),
    lambda v, c: ((A @ v + c) @ (c + A @ v), (w * (v - 1)) @ (v - 1), (v - 1) * (v + 1)),
    lambda v: (((e := np.exp(v)) + np.exp(v)) * (np.sin(v) + e), (2 * e) ** -1.5, e / e[::-1]),
    lambda v, c: (np.exp(c) * (w * np.exp(v)), special.huber(1, -w * abs(v)), abs(abs(v) - 1),
                  np.log(np.where(mask, 2 * (q := special.expit(v)), 1 - q)), 2 * (w @ v) * (w @ v),
                  (S @ v + w) @ (v - 1), (v[0] + S @ v) * (-S @ v - v[0]), v[:2] @ v[2:]),
    lambda v, M: (sum(abs(m) for m in M.ravel()), sum(np.max(m * v) for m in M.ravel()),
                  np.stack([np.exp(m) for m in M.ravel()])[::2]),
]

#: Atoms that NumPy does not dispatch to, each with its definition.
ATOMS = [
    (lambda v: tw.pos(v), lambda v: v * (v > 0)),
    (lambda v: tw.softplus(v), lambda v: np.log(1 + np.exp(v))),
    (lambda v: tw.pinball(v, 0.3), lambda v: v * (0.3 - (v < 0))),
    (lambda v: tw.huber(v), lambda v: special.huber(1, v)),
    (lambda M: tw.sum_squares(M, 0), lambda M: (M * M).sum(0)),
    (lambda M: tw.norm1(M), lambda M: abs(M).sum()),
    (lambda M: tw.norm2(M), lambda M: np.sqrt((M * M).sum())),
    (lambda M: tw.norm_inf(M, axis=1), lambda M: abs(M).max(1)),
    (lambda T: tw.log_sum_exp(T, 1), lambda T: special.logsumexp(T, 1)),
    (lambda v: tw.quad_form(v, S), lambda v: v @ S @ v),
    (lambda v: tw.sum(entry**2 for entry in v), lambda v: v @ v),
    (lambda M: tw.nuclear_norm(M), lambda M: np.linalg.svd(M)[1].sum()),
    (lambda M: tw.log_det(M @ M.T), lambda M: np.linalg.slogdet(M @ M.T)[1]),
    (lambda v: tw.group_norm(v, list("baba")),
     lambda v: 2**0.5 * (np.hypot(*v[::2]) + np.hypot(*v[1::2]))),
    (lambda v: tw.group_norm(v, [1, 0, 0, 2], [2, 3, 0]),
     lambda v: 2 * np.hypot(*v[1:3]) + 3 * abs(v[0])),
    (lambda v: tw.tv(v), lambda v: abs(np.diff(v)).sum()),
    (lambda M: tw.tv(M, isotropic=False),
     lambda M: sum(abs(np.diff(M, 1, a)).sum() for a in (0, 1))),
    (lambda M: tw.tv(M),
     lambda M: np.hypot(np.diff(M, 1, 0, append=M[-1:]), np.diff(M, append=M[:, -1:])).sum()),
]
# fmt: on


def apply(formula, leaves):
    with np.errstate(invalid="ignore"):
        return formula(*(leaves[name] for name in inspect.signature(formula).parameters))


def line_of(formula):
    return f"line{formula.__code__.co_firstlineno}"


VARIABLES = {name: tw.Variable(value.shape, name=name) for name, value in POINT.items()}
VALUES = {VARIABLES[name].key: np.asarray(value) for name, value in POINT.items()}
