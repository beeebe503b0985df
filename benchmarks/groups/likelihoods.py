"""Maximum likelihood with standard errors, on 100,000 rows.

Peers get hand-written gradients where they can use them. Every side starts from the same point,
and has to reach the optimum and give standard errors to three digits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from benchmarks.row import UNLIMITED, Peer, Row, Score, ladder

ROW_COUNT, COLUMNS = 100_000, 10


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    #: For lifetimes, whether each was seen to end.
    ended: np.ndarray
    start: np.ndarray


def _sample(family: str, rows: int = ROW_COUNT) -> Sample:
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(rows), rng.standard_normal((rows, COLUMNS - 1))]
    linear, ended, start = X @ rng.uniform(-0.4, 0.4, COLUMNS), np.ones(rows), np.zeros(COLUMNS)
    if family == "logit":
        y = rng.random(rows) < special.expit(linear)
    elif family == "negative binomial":
        y, start = rng.negative_binomial(2.0, 2 / (2 + np.exp(1 + linear))), np.r_[start, 1.0]
    elif family == "weibull":
        life, limit = np.exp(linear) * rng.weibull(1.5, rows), rng.exponential(2.0, rows)
        y, ended, start = np.minimum(life, limit), 1.0 * (life <= limit), np.r_[start, 1.0]
    else:
        y = np.where(rng.random(rows) < 0.3, rng.normal(-2, 0.7, rows), rng.normal(1, 1.5, rows))
        start = np.array([-1.0, 1.0, 2.0, 1.0, 0.5])
    return Sample(X, y.astype(float), ended, start)


# Each gives the negative log-likelihood, less constants, and its gradient if that is wanted.
Loss = Callable[[Sample, np.ndarray, bool], Any]


def _logit(task: Sample, z: np.ndarray, slope: bool) -> Any:
    linear = task.X @ z
    if slope:
        return (special.expit(linear) - task.y) @ task.X
    return (np.maximum(linear, 0) + np.log1p(np.exp(-abs(linear)))).sum() - task.y @ linear


def _negative_binomial(task: Sample, z: np.ndarray, slope: bool) -> Any:
    y, size, linear = task.y, z[-1], task.X @ z[:-1]
    total = size + np.exp(linear)
    if slope:
        share = (size + y) / total
        rising = special.psi(y + size).sum() - len(y) * (special.psi(size) - np.log(size) - 1)
        return np.r_[(size - size * share) @ task.X, (np.log(total) + share).sum() - rising]
    rising = special.gammaln(y + size).sum() - len(y) * (
        special.gammaln(size) - size * np.log(size)
    )
    return (size + y) @ np.log(total) - y @ linear - rising


def _weibull(task: Sample, z: np.ndarray, slope: bool) -> Any:
    shape, gap = z[-1], np.log(task.y) - task.X @ z[:-1]
    hazard, deaths = np.exp(shape * gap), task.ended.sum()
    if slope:
        excess = task.ended - hazard
        return np.r_[shape * (excess @ task.X), -deaths / shape - excess @ gap]
    return hazard.sum() - deaths * np.log(shape) - shape * (task.ended @ gap)


def _mixture(task: Sample, z: np.ndarray, slope: bool) -> Any:
    u, v = (task.y - z[0]) / z[1], (task.y - z[2]) / z[3]
    first, second = np.exp(-u * u / 2) * (z[4] / z[1]), np.exp(-v * v / 2) * ((1 - z[4]) / z[3])
    if not slope:
        return -np.log(first + second).sum()
    p = first / (first + second)
    q = 1 - p
    parts = [p @ u / z[1], p @ (u * u - 1) / z[1], q @ v / z[3], q @ (v * v - 1) / z[3]]
    return -np.array([*parts, p.sum() / z[4] - q.sum() / (1 - z[4])])


LOSSES: dict[str, Loss] = {
    "logit": _logit,
    "negative binomial": _negative_binomial,
    "weibull": _weibull,
    "mixture": _mixture,
}


def _limits(family: str, size: int) -> list[tuple[float, float]]:
    free, positive = (-np.inf, np.inf), (1e-6, np.inf)
    if family == "mixture":
        return [free, positive, free, positive, (1e-6, 1 - 1e-6)]
    return [free] * COLUMNS + [positive] * (size - COLUMNS)


def _talweg(family: str, task: Sample) -> dict[str, Any]:
    import talweg as tw

    X, y, ended, start = task
    z = tw.Variable(len(start), start=start)
    if family == "logit":
        terms = tw.stats.bernoulli(logit=X @ z).logpmf(y)
    elif family == "negative binomial":
        terms = tw.stats.negative_binomial(z[-1], log_mean=X @ z[:-1]).logpmf(y)
    elif family == "weibull":
        terms = tw.stats.weibull(z[-1], log_scale=X @ z[:-1]).logpdf(y, right_censored=ended == 0)
    else:
        parts = [tw.stats.normal(z[0], z[1]), tw.stats.normal(z[2], z[3])]
        terms = tw.stats.mixture(parts, z[4]).logpdf(y)
    result = tw.Problem(maximize=terms.sum()).solve()
    return {"x": result[z], "errors": result.standard_error(z), "status": result.status}


def _minuit(family: str, gradient: bool, strategy: int, task: Sample, tol: float) -> dict[str, Any]:
    from iminuit import Minuit

    loss = partial(LOSSES[family], task)
    slope = partial(loss, slope=True) if gradient else None
    fit = Minuit(partial(loss, slope=False), task.start, grad=slope)
    fit.errordef, fit.strategy, fit.tol = Minuit.LIKELIHOOD, strategy, tol
    fit.limits = _limits(family, len(task.start))
    fit.migrad(UNLIMITED).hesse()
    return {"x": np.array(fit.values), "errors": np.array(fit.errors)}


def _statsmodels(family: str, method: str, task: Sample, tol: float) -> dict[str, Any]:
    import statsmodels.api as sm
    from statsmodels.base.model import GenericLikelihoodModel

    class ByHand(GenericLikelihoodModel):
        def loglike(self, z: np.ndarray) -> float:
            return -np.nan_to_num(LOSSES[family](task, z, False), nan=1e100)

        def score(self, z: np.ndarray) -> np.ndarray:
            return -LOSSES[family](task, z, True)

        def hessian(self, z: np.ndarray) -> np.ndarray:
            return sm.tools.numdiff.approx_fprime(z, self.score)

    if method == "irls":
        fit = sm.GLM(task.y, task.X, sm.families.Binomial()).fit(task.start, tol=tol)
        return {"x": fit.params, "errors": fit.bse}
    if family == "logit":
        model = sm.Logit(task.y, task.X, check_rank=False)
    elif family == "negative binomial":
        model = sm.NegativeBinomial(task.y, task.X, check_rank=False)
    else:
        model = ByHand(task.y, task.X[:, :1])
    options = {"newton": {"tol": tol}, "bfgs": {"gtol": tol}, "lbfgs": {"pgtol": tol, "factr": 10}}
    fit = model.fit(task.start.copy(), method=method, maxiter=500, disp=False, **options[method])
    x, errors = np.array(fit.params), np.array(fit.bse)
    if family == "negative binomial":  # Its last parameter is the reciprocal of the size.
        x[-1], errors[-1] = 1 / x[-1], errors[-1] / x[-1] ** 2
    return {"x": x, "errors": errors}


def _score(family: str, task: Sample, answer: Any) -> Score:
    loss, x = partial(LOSSES[family], task), np.asarray(answer["x"])
    steps = 1e-5 * np.eye(len(x))
    information = [(loss(x + step, True) - loss(x - step, True)) / 2e-5 for step in steps]
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    # Three digits in the errors count as much as six in the objective.
    return Score(loss(x, False), error=float(abs(answer["errors"] / errors - 1).max()) ** 2)


def _row(family: str) -> Row:
    methods = ["newton", "lbfgs", "bfgs"] + ["irls"] * (family == "logit")
    peers = [
        Peer("statsmodels", name, partial(_statsmodels, family, name), tolerances=ladder(-1, -9))
        for name in methods
    ]
    peers += [
        Peer(
            "iminuit",
            f"strategy {strategy}" + ", gradient" * gradient,
            partial(_minuit, family, gradient, strategy),
            tolerances=ladder(2, -3),
        )
        for gradient in (True, False)
        for strategy in (0, 1)
    ]
    sides = partial(_talweg, family), peers, partial(_score, family)
    return Row(
        partial(_sample, family), *sides, miniature=partial(_sample, family, 500), patience=3
    )


ROWS = {
    "logit with errors, 100,000 x 10": _row("logit"),
    "negative binomial with errors, 100,000 x 10": _row("negative binomial"),
    "censored Weibull with errors, 100,000 x 10": _row("weibull"),
    "two normals with errors, 100,000 points": _row("mixture"),
}
