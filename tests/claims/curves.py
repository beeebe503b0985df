"""Curve fits in any units, on noisy, exact and degenerate data, with their standard errors."""

import numpy as np

import talweg as tw

from .neighbourhood import Twin, complex_step, faults, quietly
from .nonconvex import units
from .terrains import pick
from .verdict import Verdict

#: Each with parameters from which to make data.
CURVES = {
    "decay": (lambda t, p: p[0] * np.exp(-p[1] * t) + p[2], [2, 1, 0.5]),
    "two decays": (
        lambda t, p: p[0] * np.exp(-p[1] * t) + p[2] * np.exp(-p[3] * t),
        [2, 3, 1, 0.4],
    ),
    "peak": (lambda t, p: p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)), [2, 2, 0.7]),
    "logistic": (lambda t, p: p[0] / (1 + np.exp(-p[1] * (t - p[2]))), [2, 2, 2]),
    "saturation": (lambda t, p: p[0] * t / (p[1] + t), [2, 1]),
    "power": (lambda t, p: p[0] * t ** p[1] + p[2], [1, 0.6, 1]),
    "sine": (lambda t, p: p[0] * np.sin(p[1] * t + p[2]), [1, 2, 0.5]),
    "rational": (lambda t, p: (p[0] + p[1] * t) / (1 + p[2] * t**2), [1, 2, 0.5]),
    "redundant": (lambda t, p: p[0] * np.exp(p[1] - p[2] * t), [1, 0.5, 1]),
}
_SCALE = 0.1
LOSSES = {
    "squares": lambda r: r @ r,
    "huber": lambda r: np.where(abs(r) < _SCALE, r**2, 2 * _SCALE * abs(r) - _SCALE**2).sum(),
    "cauchy": lambda r: _SCALE**2 * np.log1p((r / _SCALE) ** 2).sum(),
    "absolute": lambda r: abs(r).sum(),
    "minimax": lambda r: abs(r).max(),
}


def _data(rng, curve, truth):
    t = np.sort(rng.uniform(0.1, 4, rng.integers(8, 30)))
    kind = pick(rng, *["noisy"] * 6, "exact", "repeated", "constant", "straight", "noise")
    if kind == "repeated":
        t = np.round(t) + 0.5
    noise = rng.standard_normal(len(t)) * pick(rng, 1e-3, 0.05, 0.2)
    others = {"exact": curve(t, truth), "constant": 1 + 0 * t, "straight": 1 + t, "noise": noise}
    return kind, t, others.get(kind, curve(t, truth) + noise)


def wrong_errors(claimed, residuals, z):
    """Compares with the textbook formula, where that is well conditioned."""
    jacobian, left = complex_step(residuals, z).T, residuals(z)
    lengths = np.linalg.norm(jacobian, axis=0)
    if not (np.isfinite(lengths).all() and lengths.all()):
        return []
    _, values, rotation = np.linalg.svd(jacobian / lengths, full_matrices=False)
    try:
        errors = claimed()
    except tw.NoValueError as reason:
        return (
            [f"Errors were refused: {reason}"] if values[-1] > 1e-3 and left @ left > 1e-16 else []
        )
    if values[-1] < 1e-14:
        return [f"The errors are given as {errors}, but the parameters are not determined."]
    variance = left @ left / (len(left) - len(z))
    expected = np.linalg.norm(rotation.T / values, axis=1) / lengths * variance**0.5
    if values[-1] < 1e-5 or variance < 1e-16 or np.allclose(errors, expected, 1e-3, 0):
        return []
    return [f"The standard errors are {expected}, not {errors}."]


def curve_fits(rng):
    name, loss = pick(rng, *CURVES), pick(rng, "squares", "squares", "squares", *LOSSES)
    curve, truth = CURVES[name]
    truth = truth * rng.uniform(0.7, 1.4, len(truth))
    kind, t, y = _data(rng, curve, truth)
    start = truth * np.exp(rng.standard_normal(len(truth)) * pick(rng, 0.2, 0.2, 1.0))
    origin = pick(rng, *["near"] * 5, "ones", "no amplitude", "speck")
    start = np.ones(len(start)) if origin == "ones" else start
    start[0] *= {"no amplitude": 0.0, "speck": 1e-39}.get(origin, 1.0)
    lower = pick(rng, -np.inf, -np.inf, 0.0)
    unit, height, traced = units(rng, len(start)), units(rng, 1)[0], rng.random() < 0.8

    def model(t, p):
        with np.errstate(all="ignore"):
            return height * curve(t, (p if traced else np.array(p, float)) / unit)

    def residuals(z):
        return curve(t, z) - y

    scale = {"loss_scale": _SCALE * height} if loss in ("huber", "cauchy") else {}
    fit = tw.curve_fit(
        model, t, height * y, start * unit, bounds=(lower, np.inf), loss=loss, **scale
    )
    found = []
    if fit.status != "failed":
        twin = Twin(name, lambda z: LOSSES[loss](residuals(z)), start, lower, smooth=False)
        power = 1 if loss in ("absolute", "minimax") else 2
        z = fit.values / unit
        found = faults(twin, fit.status, z, fit.objective / height**power)
        if loss == "squares" and fit.status == "local" and (z > lower).all():
            with quietly():
                found += wrong_errors(lambda: fit.standard_error() / unit, residuals, z)
    expected = "" if kind in ("noisy", "exact") else " (no answer is due)"
    note = f"{name}, {loss}, {kind} data{expected}, start: {origin}. {fit.message}"
    yield Verdict("curve_fit" if traced else "called curve", fit.status, found, note)
