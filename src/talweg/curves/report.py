"""The printed report of a curve fit."""

from collections.abc import Iterator
from contextlib import suppress
from textwrap import fill, indent
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.errors import NoValueError
from talweg.results.text import table

#: Weaker correlations are not shown, nor more than this many, nor more parameters.
_NOTABLE, _MOST_PAIRS, _MOST_PARAMETERS = 0.1, 20, 60
_STATISTICS = {
    "chi-square": "chi_square",
    "reduced chi-square": "reduced_chi_square",
    "R squared": "r_squared",
    "AIC": "aic",
    "BIC": "bic",
}


class Summary(NamedTuple):
    """What was fitted, and how well."""

    model: str
    loss: str
    #: The size of residual at which a robust loss stops being a square.
    loss_scale: float | None
    #: Whether derivatives were exact, rather than finite differences.
    traced: bool
    points: int
    start: Array
    #: The lower and the upper bounds, as two rows.
    limits: Array
    #: The standard deviation that was given for every point; None if they differ.
    sigma: float | None
    absolute_sigma: bool
    #: The chi-square of the best constant.
    spread: float
    residuals: Array | None = None
    chi_square: float = np.nan
    #: The standard deviation of a weighted residual.
    noise: float = np.nan

    @property
    def free(self) -> int:
        return int(np.count_nonzero(self.limits[0] < self.limits[1]))


def text(fit: Any) -> str:
    try:
        covariance, refusal = fit.covariance(), ""
    except NoValueError as reason:
        covariance, refusal = None, str(reason).replace("covariance", "standard error", 1)
    sections = {
        "Fit": table(list(_overview(fit))),
        "Statistics": table(list(_statistics(fit))),
        "Parameters": _columns(list(_parameters(fit, covariance))),
    }
    if covariance is None:
        sections["Parameters"] += "\n" + fill(refusal, 96)
    elif pairs := list(_correlations(fit)):
        sections[f"Correlations above {_NOTABLE}"] = table(pairs)
    return "\n".join(f"{title}\n{indent(body, '  ')}" for title, body in sections.items())


def _overview(fit: Any) -> Iterator[tuple[str, str]]:
    summary = fit.summary
    yield "model", summary.model
    yield "status", str(fit.status)
    derivatives = "exact derivatives" if summary.traced else "finite differences"
    yield "method", f"{fit.method}, {fit.iterations} iterations, {derivatives}"
    yield "certificate", str(fit.certificate)
    if summary.loss != "squares":
        scale = "" if summary.loss_scale is None else f", at scale {summary.loss_scale:.4g}"
        yield "loss", f"{summary.loss}{scale}: {fit.objective:.8g}"
    if fit.message:
        yield "note", fill(fit.message, 84)


def _statistics(fit: Any) -> Iterator[tuple[str, str]]:
    summary = fit.summary
    yield "points", f"{summary.points:,}"
    fixed = len(summary.start) - summary.free
    yield "parameters", f"{summary.free}" + (f", and {fixed} fixed" if fixed else "")
    yield "degrees of freedom", f"{summary.points - summary.free:,}"
    for label, name in _STATISTICS.items():
        with suppress(NoValueError):
            yield label, f"{getattr(fit, name):.8g}"
    if summary.absolute_sigma:
        yield "errors", "from sigma as given"


def _parameters(fit: Any, covariance: Array | None) -> Iterator[tuple[str, ...]]:
    yield "", "value", "standard error", "", "start", ""
    listed = zip(fit.names, fit.values, fit.summary.start, *fit.summary.limits, strict=True)
    for i, (name, value, start, lower, upper) in enumerate(listed):
        if i == _MOST_PARAMETERS:
            yield "...", f"{len(fit.summary.start) - i} more", "", "", "", ""
            break
        error = share = note = ""
        if lower == upper:
            note = "fixed"
        elif value in (lower, upper):
            note = f"at its {'lower' if value == lower else 'upper'} bound"
        elif covariance is not None:
            size = covariance[i, i] ** 0.5
            error = f"+/- {size:.6g}"
            share = f"({size / abs(value):.2%})" if size < 1e4 * abs(value) else ""
        yield name, f"{value:.8g}", error, share, f"{start:.8g}", note


def _correlations(fit: Any) -> Iterator[tuple[str, str]]:
    names, correlation = fit.names, np.nan_to_num(np.triu(fit.correlation(), 1))
    rows, columns = np.nonzero(abs(correlation) >= _NOTABLE)
    order = np.argsort(-abs(correlation[rows, columns]), kind="stable")
    for row, column in zip(rows[order[:_MOST_PAIRS]], columns[order[:_MOST_PAIRS]], strict=True):
        yield f"{names[row]}, {names[column]}", f"{correlation[row, column]:+.4f}"
    if len(order) > _MOST_PAIRS:
        yield "...", f"{len(order) - _MOST_PAIRS} weaker"


def _columns(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
