"""Random fitting problems, and their solutions by a method that shares no code with talweg."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

import talweg as tw

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are not here")

#: For predictions e and a response y: the loss as an expression, and its derivative.
LOSSES = {
    "squares": (lambda e, y: (e - y) ** 2 / 2, lambda e, y: e - y),
    "logistic": (lambda e, y: np.logaddexp(0, -y * e), lambda e, y: -y * expit(-y * e)),
    "poisson": (lambda e, y: np.exp(e) - y * e, lambda e, y: np.exp(e) - y),
    "huber": (lambda e, y: tw.huber(e - y, 0.5), lambda e, y: np.clip(e - y, -0.5, 0.5)),
    "squared hinge": (
        lambda e, y: np.maximum(1 - y * e, 0) ** 2,
        lambda e, y: -2 * y * np.maximum(1 - y * e, 0),
    ),
}
STORAGE = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "float32": lambda A: A.astype(np.float32),
    "strided": lambda A: np.repeat(A, 2, axis=1)[:, ::2],
    "CSC": sp.csc_array,
    "CSR": sp.csr_matrix,
}


@dataclass
class Fit:
    loss: str
    A: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    intercept: bool

    def objective(self, x, c=0.0, A=None, mu=1.0):
        e = (self.A if A is None else A) @ x + self.offset
        terms = LOSSES[self.loss][0](e + c if self.intercept else e, self.y)
        return self.weights @ terms + mu * (self.l1 @ abs(x)) + self.l2 @ x**2 / 2

    def problem(self, storage="C", mu=1.0):
        x, c = tw.Variable(len(self.l1), lower=self.lower, upper=self.upper), tw.Variable()
        return tw.Problem(self.objective(x, c, STORAGE[storage](self.A), mu)), x, c

    def in_units(self, units):
        """The same fit, with column j multiplied by units[j]."""
        bounds = {"lower": self.lower / units, "upper": self.upper / units}
        return replace(self, A=self.A * units, l1=self.l1 * units, l2=self.l2 * units**2, **bounds)

    def optimum(self):
        """By L-BFGS-B, on the positive and negative parts of x."""
        p = len(self.l1)

        def smooth(z):
            x, c = z[:p] - z[p:-1], z[-1] * self.intercept
            slopes = self.weights * LOSSES[self.loss][1](self.A @ x + c + self.offset, self.y)
            g = self.A.T @ slopes + self.l2 * x
            value = self.objective(x, c) + self.l1 @ (z[:p] + z[p:-1] - abs(x))
            return value, np.r_[self.l1 + g, self.l1 - g, slopes.sum() * self.intercept]

        low = np.r_[np.maximum(self.lower, 0), np.maximum(-self.upper, 0), -np.inf]
        high = np.r_[np.maximum(self.upper, 0), np.maximum(-self.lower, 0), np.inf]
        options = {"ftol": 0, "gtol": 1e-12, "maxiter": 20000, "maxfun": 40000, "maxcor": 30}
        start = np.clip(np.zeros(2 * p + 1), low, high)
        with np.errstate(over="ignore", invalid="ignore"):
            return minimize(smooth, start, jac=True, bounds=np.c_[low, high], options=options).fun


def random_fit(seed, loss=None, shape=None):
    """Any mix of penalties, weights, offsets and bounds, on data with awkward columns."""
    rng = np.random.default_rng(seed)
    loss = loss or rng.choice(list(LOSSES))
    n, p = shape or [(60, 8), (40, 70), (200, 30), (25, 25)][rng.integers(4)]

    def sometimes(chance=0.4):
        return rng.random() < chance

    A = rng.standard_normal((n, p)) + sometimes() * rng.standard_normal((n, 1))
    A *= rng.random((n, p)) < rng.choice([0.15, 1.0])
    if sometimes():
        A[:, -1], A[:, -2], A[:, -3] = A[:, 0], 0.0, 1.0
    A = A.astype(np.float32).astype(float)
    signal = A[:, :4] @ rng.standard_normal(4) / 2 + 0.5
    y = signal + rng.standard_normal(n)
    if loss == "poisson":
        y = rng.poisson(np.exp(signal)).astype(float)
    elif loss in ("logistic", "squared hinge"):
        y = np.where(y + rng.standard_normal(n) > 0, 1.0, -1.0)
    weights = rng.integers(0, 4, n) / 2 if sometimes() else np.ones(n)
    kind = rng.choice(["l1", "l1", "l2", "both"] + ["none"] * (n > 5 * p))
    factors = rng.uniform(0.5, 2, p) * (np.arange(p) != 2) if sometimes() else np.ones(p)
    l1 = factors * (kind in ("l1", "both")) * n**0.5 * 10 ** rng.uniform(-2, 0)
    l2 = factors * (kind in ("l2", "both")) * 10 ** rng.uniform(-2, 1)
    lower, upper = np.full(p, -np.inf), np.full(p, np.inf)
    if sometimes():
        lower = rng.choice([0.0, 0.0, -0.1, 0.05, -np.inf], p)
        upper = rng.choice([0.05, 0.3, np.inf, np.inf], p)
    offset = sometimes() * rng.standard_normal(n) / 3
    return Fit(loss, A, y, weights, offset, l1, l2, lower, upper, sometimes(0.6))
