"""`talweg curve`: a formula's parameters, with standard errors."""

import difflib
import math
from argparse import Namespace
from contextlib import suppress
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.cli import files, formula, pictures, terminal
from talweg.cli.formula import Side
from talweg.curves import CurveFit, curve_fit
from talweg.errors import ModelError, NoValueError
from talweg.results.certificate import Status
from talweg.tables import Table
from talweg.tables.sheet import Sheet
from talweg.tables.table import listing, quoted

_STATISTICS = {
    "chi_square": "chi-square",
    "reduced_chi_square": "reduced chi-square",
    "r_squared": "R squared",
    "aic": "AIC",
    "bic": "BIC",
}


def run(options: Namespace) -> int:
    response, model = formula.parse(options.formula)
    files.check_outputs([options.plot], [options.file])
    pictures.check(options.plot)
    given, sigma = dict(options.start), [] if options.sigma is None else [options.sigma]
    wanted = [*response.names, *(name for name in model.names if name not in given), *sigma]
    sheet = files.read_sheet(options, wanted, next(iter(response.names), "label"))
    sheet.require(response.names + sigma)
    start = _start(response, model, sheet, options)
    predictors = [name for name in model.names if name not in start]
    names = list(dict.fromkeys(response.names + predictors + sigma))
    table = sheet.table(names, numeric=names)
    if options.missing == "drop":
        table = files.without_gaps(table, names)
    table.refuse_gaps(names)
    columns = {name: table.numbers(name) for name in names}
    y = _finite(response, columns, table, "")
    _finite(model, columns | start, table, " at the start. Give other values to --start")
    if sigma and (is_wrong := columns[options.sigma] <= 0).any():
        raise ModelError(
            f"Column {quoted(options.sigma)} is not positive in {table.where(is_wrong)}."
        )

    def curve(x: Any, parameters: Any) -> Any:
        bindings = dict(zip(predictors, x if len(predictors) > 1 else [x], strict=True))
        return model.value(bindings | {name: parameters[name] for name in start})

    x = (
        np.array([columns[name] for name in predictors])
        if predictors[1:]
        else columns[predictors[0]]
    )
    fit = curve_fit(
        curve,
        x,
        y,
        start,
        sigma=columns.get(options.sigma),
        bounds=dict(options.bounds) or None,
        fixed=options.fixed,
        loss=options.loss,
        method="multistart" if options.multistart else None,
        tol=options.tol,
        time_limit=options.time_limit,
    )
    if fit.status == Status.FAILED:
        return 1  # Its warning has given the cause.
    if options.plot is not None:
        pictures.draw_curve(options.plot, fit, x, y, predictors, response.text)
    summary = _summary(fit, f"{response.text} ~ {model.text}", predictors, options.fixed)
    if options.json:
        print(terminal.as_json(summary))
    else:
        _show(summary, fit, options.fixed)
    return 0 if fit.status in (Status.OPTIMAL, Status.LOCAL, Status.BEST_FOUND) else 1


def _start(response: Side, model: Side, sheet: Sheet, options: Namespace) -> dict[str, Any]:
    """A name on the right is a parameter if it has a start, or if no column has it."""
    given, bounds = dict(options.start), dict(options.bounds)
    for name in [*given, *bounds, *options.fixed]:
        if name not in model.names:
            raise ModelError(f"There is no parameter {quoted(name)} on the right of the formula.")
    if unset := [quoted(name) for name in options.fixed if name not in given]:
        options.refuse(f"--fixed keeps a parameter at its start: give {listing(unset)} one")
    start = {}
    for name in model.names:
        if name in given or name not in sheet.columns:
            lower, upper = bounds.get(name, (-math.inf, math.inf))
            start[name] = np.float64(given.get(name, min(max(1.0, lower), upper)))
    columns = f"The columns are {listing([quoted(name) for name in sheet.columns], 12)}."
    if not response.names or len(start) == len(model.names):
        side = "right" if response.names else "left"
        raise ModelError(f"No name on the {side} of the formula is a column. {columns}")
    if not start:
        raise ModelError("Every name in the formula is a column. Name its parameters in --start.")
    unused = [name for name in sheet.columns if name not in response.names + model.names]
    for name in start:
        if name in given:
            if name in sheet.columns:
                terminal.note(
                    f"{quoted(name)} has a start, so it is a parameter and not the column."
                )
        elif len(name) > 2 and (close := difflib.get_close_matches(name, unused, 1, 0.8)):
            raise ModelError(
                f"There is no column {quoted(name)}. Is it {quoted(close[0])}? If it is a "
                "parameter, give it a value in --start."
            )
    if guessed := [f"{name}={start[name]:g}" for name in start if name not in given]:
        terminal.note(f"Taken for parameters, as no column has the name: {', '.join(guessed)}.")
    return start


def _finite(side: Side, bindings: dict[str, Any], table: Table, when: str) -> Array:
    with np.errstate(all="ignore"):
        values = side.value(bindings)
    if (is_wrong := ~np.isfinite(values)).any():
        raise ModelError(f"{side.text} has no finite value in {table.where(is_wrong)}{when}.")
    return values


def _summary(fit: CurveFit, text: str, predictors: list[str], fixed: list[str]) -> dict[str, Any]:
    try:
        errors = dict(zip(fit.names, fit.standard_error().tolist(), strict=True))
    except NoValueError as reason:
        errors = dict.fromkeys(fit.names, math.nan)
        cause = str(reason).replace("covariance", "standard error", 1)
        terminal.note(cause.replace("`==`", "--fixed"))
    summary = {
        "status": str(fit.status),
        "objective": float(fit.objective),
        "method": fit.method,
        "message": fit.message,
        "formula": text,
        "predictors": predictors,
        "rows": fit.summary.points,
        "parameters": dict(zip(fit.names, fit.values.tolist(), strict=True)),
        "standard_errors": errors | dict.fromkeys(fixed, math.nan),
    }
    for name in _STATISTICS:
        with suppress(NoValueError):
            summary[name] = float(getattr(fit, name))
    return summary


def _show(summary: dict[str, Any], fit: CurveFit, fixed: list[str]) -> None:
    overview = [
        ("formula", summary["formula"]),
        ("predictors", ", ".join(summary["predictors"])),
        ("rows", f"{summary['rows']:,}"),
        ("status", f"{fit.status} ({fit.method})"),
        ("certificate", str(fit.certificate)),
    ]
    overview += [
        (label, f"{summary[key]:.8g}") for key, label in _STATISTICS.items() if key in summary
    ]
    terminal.show_table(overview)
    print()
    rows = [("parameter", "value", "standard error")]
    for name, value in summary["parameters"].items():
        error = summary["standard_errors"][name]
        absent = "fixed" if name in fixed else "none"
        rows.append((name, f"{value:.8g}", absent if math.isnan(error) else f"{error:.6g}"))
    terminal.show_table(rows, numeric=True)
