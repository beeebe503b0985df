"""What `--plot` draws. matplotlib is imported only here, and only if a picture is asked for."""

import io
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg import regression
from talweg.cli import files
from talweg.cli.sample import Sample
from talweg.cli.terminal import printable
from talweg.errors import ModelError
from talweg.regression.grid import grid

if TYPE_CHECKING:
    from talweg.curves import CurveFit

_FORMATS = (".png", ".svg", ".pdf", ".jpg")
_MOST_BARS = 30


def check(name: str | None) -> None:
    """Before the fit, which may be long."""
    if name is None:
        return
    if Path(name).suffix.lower() not in _FORMATS:
        raise ModelError(f"Cannot draw {name}: end its name in one of {', '.join(_FORMATS)}.")
    if find_spec("matplotlib") is None:
        raise ModelError("--plot needs matplotlib. Install it, or talweg's `plots` extra.")


def _figure(width: float, height: float) -> Any:
    """One that needs no display."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _save(figure: Any, name: str) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(name).suffix[1:].lower(), dpi=130)
    files.write(name, picture.getvalue())


def draw_fit(
    name: str,
    specification: regression.Specification,
    sample: Sample,
    fit: regression.Fit,
    validation: regression.Validation | None,
) -> None:
    """Coefficients are drawn per standard deviation, or else the units would decide what shows."""
    from talweg import plots

    names = [printable(name) for name in sample.encoding.names]
    scales = sample.data.scales(specification.intercept)
    if fit.coefficients.ndim == 2:
        classes = [printable(label) for label in sample.classes or ()]
        names, scales = [f"{name}: {label}" for name in names for label in classes], scales[:, None]
    figure, measure = _figure(10, 7 if validation else 6), "coefficient \u00d7 standard deviation"
    if specification.penalty == "none":
        _bars(figure.subplots(), names, (fit.coefficients * scales).ravel(), measure)
        return _save(figure, name)
    if validation is None:
        axes, path = figure.subplots(), _path_through(specification, sample, fit.alpha)
        lowest = axes
    else:
        (axes, lowest), path = (
            figure.subplots(2, sharex=True, height_ratios=[2, 1]),
            validation.path,
        )
        plots.cross_validation(validation.alphas, validation.errors, chosen=fit.alpha, axes=lowest)
    rows = path.coefficients * scales
    plots.coefficient_path(path.alphas, rows, names=names, chosen=fit.alpha or None, axes=axes)
    axes.set(xlabel="", ylabel=measure)
    lowest.set_xlabel("alpha")
    return _save(figure, name)


def _path_through(model: regression.Specification, sample: Sample, alpha: float) -> regression.Fits:
    """It ends soon after `alpha`: the fits beyond are the slowest, and dwarf the one in hand."""
    usual = grid(model, sample.data, None, 100, None)
    if model.penalty == "subset":
        usual = usual[usual <= alpha]
    elif alpha < usual.max():
        usual = usual[usual >= (alpha if model.penalty == "l0" else alpha / 10)]
    return regression.path(model, sample.data, np.union1d(usual, [alpha]) if alpha else usual)


def _bars(axes: Any, names: Sequence[str], sizes: Any, measure: str) -> None:
    largest = np.argsort(-abs(sizes), kind="stable")[:_MOST_BARS][::-1]
    axes.barh(range(len(largest)), sizes[largest])
    axes.set_yticks(range(len(largest)), [names[at] for at in largest], parse_math=False)
    axes.axvline(0, color="k", linewidth=0.5)
    axes.set_xlabel(measure)
    if len(largest) < len(sizes):
        axes.set_title(f"The {len(largest)} largest of {len(sizes):,}")


def draw_curve(
    name: str, fit: "CurveFit", x: Any, y: Any, predictors: Sequence[str], response: str
) -> None:
    from talweg import plots

    figure = _figure(8, 6)
    top, bottom = plots.fit(fit, x, y, axes=figure.subplots(2, sharex=True, height_ratios=[3, 1]))
    top.set_ylabel(printable(response), parse_math=False)
    if len(predictors) == 1:
        bottom.set_xlabel(printable(predictors[0]), parse_math=False)
    _save(figure, name)
