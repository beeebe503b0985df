"""Pictures of results, by matplotlib. Each draws on `axes` or a new figure, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.continuum.result import Solution
from talweg.curves import CurveFit
from talweg.errors import ModelError, NoValueError
from talweg.results.path import Path
from talweg.results.result import Result

try:
    from matplotlib import pyplot
except ImportError as missing:
    raise ImportError(
        'talweg.plots needs matplotlib. Install the `plots` extra: pip install ".[plots]".'
    ) from missing

#: Names are the user's: a dollar sign in one does not start a formula.
_PLAIN: dict[str, Any] = {"parse_math": False}
_GREY = "0.75"


def _or_new(axes: Any) -> Any:
    return pyplot.subplots(layout="constrained")[1] if axes is None else axes


def _weight_axis(axes: Any, values: Array, name: str, chosen: float | None) -> None:
    """Weights that span decades fall from left to right, so that the model grows."""
    if values.min() > 0 and values.max() > 10 * values.min():
        axes.set_xscale("log")
        axes.xaxis.set_inverted(True)
    if chosen is not None:
        axes.axvline(chosen, color="k", linestyle="--", linewidth=1)
    axes.set_xlabel(name, **_PLAIN)


def coefficient_path(
    path: Path | Any,
    coefficients: Any,
    *,
    names: Sequence[str] | None = None,
    chosen: float | None = None,
    labelled: int = 10,
    axes: Any = None,
) -> Any:
    """Coefficients against a penalty's weight: a `Path` and an expression, or weights and rows.

    The `labelled` largest, at the `chosen` weight or else at the end, are named in a legend.
    """
    label = "weight"
    if isinstance(path, Path):
        stem, label = str(coefficients), path.name
        coefficients, path = path[coefficients], path.values
    else:
        stem = "x"
    values, rows = np.asarray(path, float), np.asarray(coefficients, float)
    if values.ndim != 1 or not len(values) or rows.shape[:1] != values.shape:
        raise ModelError(
            f"Weights of shape {values.shape} and coefficients of shape {rows.shape} are not a "
            "path. Give a number and a row of coefficients for each fit."
        )
    rows = rows.reshape(len(values), -1)
    if names is not None and len(names) != rows.shape[1]:
        raise ModelError(f"There are {len(names)} names for {rows.shape[1]} coefficients.")
    axes = _or_new(axes)
    where = values.argmin() if chosen is None else abs(values - chosen).argmin()
    moving = np.flatnonzero(rows.any(axis=0))
    order = moving[np.argsort(-abs(rows[where, moving]), kind="stable")]
    named, others = order[:labelled], order[labelled:]
    if len(others):  # One line with gaps, since there may be thousands.
        gapped = np.vstack([rows[:, others], np.full(len(others), np.nan)])
        axes.plot(np.tile([*values, np.nan], len(others)), gapped.T.ravel(), color=_GREY, lw=0.7)
    if len(named):
        labels = [f"{stem}[{i}]" if names is None else str(names[i]) for i in named]
        lines = axes.plot(values, rows[:, named])
        legend = axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for text in legend.get_texts():
            text.set(fontsize="small", **_PLAIN)
    axes.axhline(0, color="k", linewidth=0.5)
    axes.set_ylabel("coefficient")
    _weight_axis(axes, values, label, chosen)
    return axes


def cross_validation(
    values: Any, errors: Any, *, chosen: float | None = None, axes: Any = None
) -> Any:
    """The mean held-out error and its standard error. `errors` has a row for each value."""
    values, errors = np.asarray(values, float), np.asarray(errors, float)
    if values.ndim != 1 or errors.ndim != 2 or len(errors) != len(values) or errors.shape[1] < 2:
        raise ModelError(
            f"Errors of shape {errors.shape} are not several folds for {values.size} values."
        )
    axes = _or_new(axes)
    mean, spread = errors.mean(axis=1), errors.std(axis=1, ddof=1) / errors.shape[1] ** 0.5
    axes.fill_between(values, mean - spread, mean + spread, alpha=0.25, linewidth=0)
    axes.plot(values, mean, marker=".")
    axes.set_ylabel("held-out error")
    _weight_axis(axes, values, "weight", chosen)
    return axes


def convergence(result: Result, *, axes: Any = None) -> Any:
    """By iteration: the distance from the final objective, and the gap where it was computed."""
    if not result.history:
        raise NoValueError("There is no history to draw: the solve took no iteration.")
    axes = _or_new(axes)
    iterations, _, objectives, gaps = np.array(result.history, float).T
    distance = abs(objectives - objectives[-1]) / (
        abs(objectives[np.isfinite(objectives)]).max(initial=0) or 1.0
    )
    for heights, label in (distance, "objective less its last value"), (gaps, "duality gap"):
        if (shown := np.isfinite(heights) & (heights > 0)).any():
            axes.semilogy(iterations[shown], heights[shown], marker=".", label=label)
    if axes.get_lines():
        axes.legend(frameon=False)
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel="iteration", ylabel="relative size", title=f"{result.method}: {result.status}")
    return axes


def fit(result: CurveFit, x: Any, y: Any, *, level: float = 0.95, axes: Any = None) -> Any:
    """A curve fit: the data, the curve and its confidence band above, and the residuals below.

    `axes` is a pair. With several predictors, the fitted values take the place of `x`.
    """
    if not isinstance(result, CurveFit):
        raise ModelError("plots.fit draws the result of tw.curve_fit.")
    fitted, y = np.ravel(result.predict(x)), np.ravel(np.asarray(y, float))
    if len(fitted) != len(y):
        raise ModelError(f"`x` gives {len(fitted)} points, but `y` has {len(y)}.")
    if axes is None:
        axes = pyplot.subplots(2, sharex=True, height_ratios=[3, 1], layout="constrained")[1]
    top, bottom = axes
    is_line = np.ndim(x) == 1 and np.size(x) == len(y)
    places = np.asarray(x, float) if is_line else fitted
    fine = np.union1d(np.linspace(places.min(), places.max(), 400), places[:: 1 + len(y) // 400])
    dots = {
        "linestyle": "",
        "marker": ".",
        "color": "0.35",
        "markersize": 5 if len(y) < 2000 else 1,
    }
    top.plot(places, y, label="data", **dots)
    top.plot(fine, result.predict(fine) if is_line else fine, label="fit")
    if is_line:
        try:
            band = result.confidence_band(fine, level)
        except NoValueError as reason:
            top.set_title(str(reason), fontsize="small", wrap=True, **_PLAIN)
        else:
            top.fill_between(fine, *band, alpha=0.3, linewidth=0, label=f"{100 * level:g}% band")
    top.legend(frameon=False)
    bottom.plot(places, y - fitted, **dots)
    bottom.axhline(0, color="k", linewidth=0.5)
    top.set_ylabel("y")
    bottom.set(xlabel="x" if is_line else "fitted value", ylabel="residual")
    return axes


def function(solution: Solution, *, axes: Any = None) -> Any:
    """`result[u]`: a line for each entry on an interval, or filled contours on a rectangle."""
    if not isinstance(solution, Solution):
        raise ModelError("plots.function draws result[u], where u varies with a tw.Interval.")
    if len(solution.domain) == 2 and solution.shape:
        raise ModelError(f"On a rectangle, draw one entry of `{solution.name}` at a time.")
    axes = _or_new(axes)
    # The points follow the mesh, which is finest where the function changes most.
    count = 2000 if len(solution.domain) == 1 else 150
    along = [
        np.interp(np.linspace(0, len(edges) - 1, count), np.arange(len(edges)), edges)
        for edges in solution.mesh
    ]
    axes.set_xlabel(solution.domain[0].name, **_PLAIN)
    if len(along) == 2:
        grid = np.meshgrid(*along)
        contours = axes.contourf(*grid, solution(*grid), 14)
        axes.figure.colorbar(contours, ax=axes).set_label(solution.name, **_PLAIN)
        axes.set_ylabel(solution.domain[1].name, **_PLAIN)
        return axes
    lines = axes.plot(along[0], solution(along[0]).reshape(count, -1))
    if len(lines) > 1:
        axes.legend(
            lines, [str(list(index)) for index in np.ndindex(solution.shape)], frameon=False
        )
    axes.set_ylabel(solution.name, **_PLAIN)
    return axes
