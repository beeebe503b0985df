"""Curve fits. Every side is given the same plain function, and no derivatives."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.data import TABLES
from benchmarks.row import UNLIMITED, Answer, Peer, Row, Score, ladder
from tests import nist

POINTS = 150_000


class Curve(NamedTuple):
    model: Callable[[Any, Any], Any]
    x: np.ndarray
    y: np.ndarray
    start: np.ndarray
    certified: np.ndarray | None = None

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        return self.model(self.x, parameters) - self.y


def ringing(t: Any, p: Any) -> Any:
    return p[0] * np.exp(-p[1] * t) * np.cos(p[2] * t + p[3]) + p[4]


def peaks_on_a_decay(t: Any, p: Any) -> Any:
    first = p[2] * np.exp(-(((t - p[3]) / p[4]) ** 2))
    return p[0] * np.exp(-p[1] * t) + first + p[5] * np.exp(-(((t - p[6]) / p[7]) ** 2))


def spectrum(t: Any, p: Any) -> Any:
    lines = sum(p[i] / (1 + ((t - p[i + 1]) / p[i + 2]) ** 2) for i in range(3, 15, 3))
    return p[0] + p[1] * t + p[2] * t**2 + lines


def many_peaks() -> list[Curve]:
    def model(t: Any, p: Any) -> Any:
        return sum(p[i] * np.exp(-(((t - p[i + 1]) / p[i + 2]) ** 2)) for i in range(0, len(p), 3))

    random, t = np.random.default_rng(0), np.linspace(0, 20, 5000)
    truth = np.column_stack([random.uniform(1, 2, 20), np.arange(20) + 0.5, [0.3] * 20]).ravel()
    y = model(t, truth) + 0.05 * random.standard_normal(len(t))
    return [Curve(model, t, y, truth + random.uniform(-0.08, 0.08, len(truth)))]


def noisy(model: Any, truth: list[float], points: int = POINTS) -> list[Curve]:
    random, t = np.random.default_rng(0), np.linspace(0, 10, points)
    y = model(t, truth) + 0.05 * random.standard_normal(points)
    return [Curve(model, t, y, truth * (1 + random.uniform(-0.08, 0.08, len(truth))))]


def certified() -> list[Curve]:
    problems = {name: nist.read(TABLES.parent / "nist-nls", name) for name in nist.MODELS}
    return [
        Curve(nist.MODELS[name], problem.x, problem.y, start, problem.values)
        for name, problem in problems.items()
        for start in problem.starts
    ]


def with_talweg(curves: list[Curve]) -> Answer:
    import talweg as tw

    fits = [tw.curve_fit(*curve[:4]) for curve in curves]
    status = ", ".join(sorted({fit.status for fit in fits}))
    return {"x": np.concatenate([fit.values for fit in fits]), "status": status}


def each(fit: Callable[[Curve, float], Any]) -> Callable[[list[Curve], float], Answer]:
    def fit_all(curves: list[Curve], tol: float) -> Answer:
        found = [curve.start for curve in curves]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for i, curve in enumerate(curves):
                with suppress(ValueError):  # A NaN on the way is that problem's failure only.
                    found[i] = fit(curve, tol)
        return {"x": np.concatenate(found)}

    return fit_all


def least_squares(method: str, curve: Curve, tol: float) -> Any:
    from scipy.optimize import least_squares

    options = {"ftol": tol, "xtol": tol, "gtol": 1e-15, "max_nfev": UNLIMITED}
    return least_squares(curve.residuals, curve.start, method=method, **options).x


def minpack(curve: Curve, tol: float) -> Any:
    """What SciPy's `curve_fit` calls. It has less overhead than `least_squares`."""
    from scipy.optimize import leastsq

    return leastsq(curve.residuals, curve.start, ftol=tol, xtol=tol, maxfev=UNLIMITED)[0]


def lmfit_leastsq(curve: Curve, tol: float) -> Any:
    import lmfit

    def residuals(parameters: Any) -> np.ndarray:
        return curve.residuals([parameter.value for parameter in parameters.values()])

    parameters = lmfit.create_params(**{f"b{i}": value for i, value in enumerate(curve.start)})
    fit = lmfit.minimize(residuals, parameters, ftol=tol, xtol=tol, max_nfev=UNLIMITED)
    return [parameter.value for parameter in fit.params.values()]


def by_objective(curves: list[Curve], answer: Answer) -> Score:
    return Score(objectives=np.sum(curves[0].residuals(answer["x"]) ** 2))


def by_digits(curves: list[Curve], answer: Answer) -> Score:
    found = np.split(answer["x"], np.cumsum([len(curve.start) for curve in curves])[:-1])
    errors = [abs(x / curve.certified - 1).max() for x, curve in zip(found, curves, strict=True)]
    right = sum(error <= 1e-6 for error in errors)
    return Score(successes=int(right), note=f"{right}/{len(curves)} to 6 digits")


def peers(tolerances: tuple[float, ...]) -> list[Peer]:
    fits = [("scipy", f"least_squares {m}", partial(least_squares, m)) for m in ("lm", "trf")]
    fits += [("scipy", "leastsq", minpack), ("lmfit", "leastsq", lmfit_leastsq)]
    return [Peer(*names, each(fit), tolerances=tolerances) for *names, fit in fits]


def noisy_row(model: Any, truth: list[float], points: int = POINTS) -> Row:
    data, miniature = partial(noisy, model, truth, points), partial(noisy, model, truth, 200)
    return Row(data, with_talweg, peers(ladder(-2, -12)), by_objective, miniature=miniature)


ROWS = {
    "damped wave, 50 points, 5 parameters": noisy_row(ringing, [2, 0.3, 3, 0.8, 0.5], 50),
    "damped wave, 150,000 points, 5 parameters": noisy_row(ringing, [2, 0.3, 3, 0.8, 0.5]),
    "two peaks on a decay, 150,000 points, 8 parameters": noisy_row(
        peaks_on_a_decay, [3, 0.4, 2, 3.5, 0.8, 1.5, 6.5, 0.9]
    ),
    "four lines on a baseline, 150,000 points, 15 parameters": noisy_row(
        spectrum, [1, -0.2, 0.02, 2, 1.5, 0.4, 3, 3.8, 0.5, 1.5, 6, 0.6, 2.5, 8.4, 0.7]
    ),
    "twenty peaks, 5,000 points, 60 parameters": Row(
        many_peaks, with_talweg, peers(ladder(-2, -12)), by_objective
    ),
    "NIST nonlinear regression, 54 fits": Row(
        certified, with_talweg, peers(ladder(-8, -15)), by_digits, patience=5.0
    ),
}
