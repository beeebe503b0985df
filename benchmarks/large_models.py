"""For each route, a model that keeps it busy for some seconds."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

import talweg as tw

#: Given a generator, and a factor on every length. A small factor gives a quick model.
Builder = Callable[[np.random.Generator, float], tw.Problem]
#: By description: the `method` to ask for, and the model.
MODELS: dict[str, tuple[str, Builder]] = {}


def model(method: str) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        MODELS[build.__doc__] = method, build
        return build

    return register


def _lengths(factor, *lengths):
    return [max(int(factor * length), 12) for length in lengths]


def _regression(rng, factor, rows, columns):
    """Correlated columns, a response and the coefficients."""
    rows, columns = _lengths(factor, rows, columns)
    A = rng.random((rows, columns)) - 0.5 + rng.standard_normal((rows, 1))
    return A, A[:, ::3].sum(axis=1) + rng.standard_normal(rows), tw.Variable(columns)


def _scattered(rng, rows, columns, per_row):
    """A sparse matrix with no structure, whose factors fill in."""
    places = np.arange(rows).repeat(per_row), rng.integers(columns, size=rows * per_row)
    return sp.csr_array((rng.standard_normal(rows * per_row), places), (rows, columns))


def _steps(rng, length):
    return (rng.random(length) < 1e-3).cumsum() % 3 + rng.standard_normal(length)


def _low_rank(rng, side):
    return rng.standard_normal((side, 5)) @ rng.standard_normal((5, side))


@model("splitting")
def denoising(rng, factor):
    """Total variation, 2,000 x 2,000"""
    (side,) = _lengths(factor, 2000)
    X = tw.Variable((side, side))
    return tw.Problem(tw.sum_squares(X - rng.random(X.shape)) + tw.tv(X))


@model("nuclear-norm")
def robust_components(rng, factor):
    """Robust PCA, 2,000 x 2,000"""
    (side,) = _lengths(factor, 2000)
    L, M = tw.Variable((side, side)), _low_rank(rng, side) + rng.standard_cauchy((side, side))
    return tw.Problem(tw.nuclear_norm(L) + tw.norm1(M - L) / side**0.5)


@model("rank")
def truncation(rng, factor):
    """Nearest matrix of half the rank, 2,500 x 2,500"""
    (side,) = _lengths(factor, 2500)
    L = tw.Variable((side, side))
    return tw.Problem(tw.sum_squares(L - rng.random(L.shape)), subject_to=tw.rank(L) <= side // 2)


@model("taut-string")
def fused(rng, factor):
    """Total variation, 10 million samples"""
    x = tw.Variable(*_lengths(factor**2, 1e7))
    return tw.Problem(tw.sum_squares(x - _steps(rng, x.size)) + 50 * tw.tv(x))


@model("least-squares")
def dense_squares(rng, factor):
    """Dense, 8,000 x 5,000"""
    A, b, x = _regression(rng, factor, 8000, 5000)
    return tw.Problem(tw.sum_squares(A @ x - b))


@model("least-squares")
def dependent_squares(rng, factor):
    """Dependent columns, 4,000 x 2,000"""
    A, b, x = _regression(rng, factor, 4000, 2000)
    A[:, 0] = A[:, 1]
    return tw.Problem(tw.sum_squares(A @ x - b))


@model("working-set")
def lasso(rng, factor):
    """Weak lasso, 4,000 x 10,000"""
    A, b, x = _regression(rng, factor, 4000, 10_000)
    return tw.Problem(tw.sum_squares(A @ x - b) + 0.1 * tw.norm1(x))


@model("working-set")
def logistic(rng, factor):
    """Sparse logistic lasso, 200,000 x 50,000"""
    rows, columns = _lengths(factor**2, 200_000, 50_000)
    A, x = _scattered(rng, rows, columns, 20), tw.Variable(columns)
    return tw.Problem(tw.sum(tw.softplus(A @ x)) + 0.1 * tw.norm1(x))


@model("trade-off")
def basis_pursuit(rng, factor):
    """Basis pursuit, 2,000 x 10,000"""
    A, b, x = _regression(rng, factor, 2000, 10_000)
    return tw.Problem(tw.norm1(x), subject_to=A @ x == b)


@model("generalised-lasso")
def trend(rng, factor):
    """Trend filter, a million samples"""
    x = tw.Variable(*_lengths(factor**2, 1e6))
    return tw.Problem(tw.sum_squares(x - _steps(rng, x.size)) + 50 * tw.norm1(tw.diff(x, 2)))


@model("generalised-lasso")
def graph(rng, factor):
    """Lasso on a random graph, 10,000 nodes"""
    x = tw.Variable(*_lengths(factor, 10_000))
    D = _scattered(rng, 4 * x.size, x.size, 2)
    return tw.Problem(tw.sum_squares(x - _steps(rng, x.size)) + 0.1 * tw.norm1(D @ x))


@model("interior-point")
def deviations(rng, factor):
    """Least deviations, 20,000 x 2,000"""
    A, b, x = _regression(rng, factor, 20_000, 2000)
    return tw.Problem(tw.norm1(A @ x - b))


@model("tall-newton")
def exponential_loss(rng, factor):
    """Exponential loss, 200,000 x 200"""
    A, _, x = _regression(rng, factor, 200_000, 200)
    return tw.Problem(tw.sum(tw.exp(A @ x)) - tw.sum(tw.log(5 + A @ x)))


@model("thresholding")
def largest_entries(rng, factor):
    """Largest of 10 million entries"""
    x = tw.Variable(*_lengths(factor**2, 1e7))
    return tw.Problem(tw.sum_squares(x - rng.random(x.size)), subject_to=tw.norm0(x) <= 5)


@model("segmentation")
def jumps(rng, factor):
    """At most 300 jumps in 500,000 samples"""
    x = tw.Variable(*_lengths(factor**2, 500_000))
    few = tw.norm0(tw.diff(x)) <= int(300 * factor)
    return tw.Problem(tw.sum_squares(x - _steps(rng, x.size)), subject_to=few)


@model("subset-search")
def best_subset(rng, factor):
    """Best 200 of 5,000 columns"""
    A, b, x = _regression(rng, factor, 4000, 5000)
    return tw.Problem(tw.sum_squares(A @ x - b), subject_to=tw.norm0(x) <= int(200 * factor))


@model("conic")
def linear_program(rng, factor):
    """Linear program, 3 million nonzeros"""
    rows, columns = _lengths(factor**2, 300_000, 100_000)
    A, x = _scattered(rng, rows, columns, 10), tw.Variable(columns, lower=-1, upper=1)
    return tw.Problem(rng.random(columns) @ x, subject_to=A @ x <= 1)


@model("conic")
def cone_program(rng, factor):
    """Cone program that fills in, 15,000 unknowns"""
    rows, columns = _lengths(factor, 30_000, 15_000)
    A, x = _scattered(rng, rows, columns, 5), tw.Variable(columns)
    return tw.Problem(tw.norm2(x - 1), subject_to=A @ x <= 1)


@model("descent")
def robust_fit(rng, factor):
    """Nonconvex loss, 20,000 x 2,000"""
    A, b, x = _regression(rng, factor, 20_000, 2000)
    return tw.Problem(tw.sum(tw.log1p((A @ x - b) ** 2)))


@model("gauss-newton")
def sparse_residuals(rng, factor):
    """Sparse residuals that fill in, 10,000 unknowns"""
    rows, columns = _lengths(factor, 30_000, 10_000)
    A, x = _scattered(rng, rows, columns, 4), tw.Variable(columns)
    return tw.Problem(tw.sum_squares(tw.tanh(A @ x) - rng.random(rows)) + tw.sum_squares(x))


@model("gauss-newton")
def dense_residuals(rng, factor):
    """Dense residuals, 10,000 x 2,000"""
    A, b, x = _regression(rng, factor, 10_000, 2000)
    return tw.Problem(tw.sum_squares(tw.tanh(A @ x) - np.tanh(b / 50)) + tw.sum_squares(x))


@model("primal-dual")
def nonlinear_program(rng, factor):
    """Nonlinear program that fills in, 10,000 unknowns"""
    rows, columns = _lengths(factor, 20_000, 10_000)
    A, x = _scattered(rng, rows, columns, 4), tw.Variable(columns)
    return tw.Problem(tw.sum_squares(x - 1), subject_to=tw.tanh(A @ x) <= 0.5)


@model("manifold")
def eigenvectors(rng, factor):
    """Ten eigenvectors, 3,500 x 3,500"""
    (side,) = _lengths(factor, 3500)
    M, X = rng.standard_normal((side, side)), tw.Variable((side, 10))
    return tw.Problem(tw.trace(X.T @ (M + M.T) @ X), subject_to=X.T @ X == np.eye(10))


@model("stationary")
def saddle(rng, factor):
    """Saddle point that fills in, 6,000 unknowns"""
    x = tw.Variable(*_lengths(factor, 6000), start=0.1)
    A = _scattered(rng, 2 * x.size, x.size, 4)
    return tw.Problem(tw.sum(tw.cos(A @ x / 5)) + tw.sum_squares(x - 1))


def _rugged(rng, factor):
    rows, columns = _lengths(factor, 100_000, 100)
    A, x = rng.standard_normal((rows, columns)), tw.Variable(columns, lower=-1, upper=1)
    return tw.Problem(tw.sum(tw.sin(A @ x)))


@model("annealing")
def annealed(rng, factor):
    """Sum of sines, 100,000 x 100"""
    return _rugged(rng, factor)


@model("multistart")
def restarted(rng, factor):
    """The same sum of sines"""
    return _rugged(rng, factor)


@model("elimination")
def reactions(rng, factor):
    """Rates of 30 reactions, on 2,000 points"""
    count, points = _lengths(factor, 30, 2000)
    t, times = tw.Interval(0, 1, points=points), np.linspace(0.1, 1, 10)
    u, rates = tw.Function(t, count), tw.Variable(count, start=1)
    law = tw.derivative(u, t) == -rates * u * np.roll(u, 1)
    measured = 1 / (1 + rng.uniform(1, 2, (count, 1)) * times)
    misfit = sum(tw.sum_squares(u[i](times) - measured[i]) for i in range(count))
    return tw.Problem(misfit, subject_to=[law, u(0) == 1])


@model("stochastic")
def sampled_fit(rng, factor):
    """Logistic lasso, 500,000 x 100"""
    A, b, x = _regression(rng, factor, 500_000, 100)
    return tw.Problem(tw.mean(tw.softplus(np.sign(b) * (A @ x))) + 1e-5 * tw.norm1(x))
