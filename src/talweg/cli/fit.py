"""`talweg fit`: a linear model or classifier."""

import math
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from talweg import regression
from talweg.cli import files, model_file, pictures, terminal
from talweg.cli.model_file import Model
from talweg.cli.sample import Sample, read_sample
from talweg.errors import ModelError
from talweg.regression import Fit, Specification, Validation
from talweg.results.certificate import Status

_FOLDS = 5
#: Options that mean something only with certain losses or penalties.
_SETTINGS = {
    "l1_ratio": ("penalty", ("elasticnet", "sparse_group")),
    "quantile": ("loss", ("quantile",)),
    "delta": ("loss", ("huber",)),
}


def run(options: Namespace) -> int:
    specification = _specification(options)
    files.check_outputs([options.save, options.plot], [options.file])
    pictures.check(options.plot)
    sample = read_sample(options, specification)
    specification = replace(specification, groups=sample.encoding.groups)
    validation = None
    if options.cv or (options.alpha is None and specification.penalty != "none"):
        validation = _cross_validate(specification, sample, options)
        fit = validation.fit
    else:
        fit = regression.fit(specification, sample.data, options.alpha or 0.0)
    loss, intercept = str(specification.loss), np.asarray(fit.intercept)
    model = Model(sample.target, loss, sample.classes, sample.encoding, fit.coefficients, intercept)
    summary = _summary(specification, sample, fit, validation)
    if options.save is not None:
        files.write(options.save, model_file.dump(model, terminal.finite(summary)))
    if options.plot is not None:
        pictures.draw_fit(options.plot, specification, sample, fit, validation)
    if options.json:
        print(terminal.as_json(summary | model.by_name()))
    else:
        terminal.show_table(_overview(summary, fit, model))
        print()
        terminal.show_table(_coefficients(model, specification), numeric=True)
    return 0 if fit.status in (Status.OPTIMAL, Status.BEST_FOUND) else 1


def _specification(options: Namespace) -> Specification:
    given = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    try:
        specification = Specification(
            options.loss,
            options.penalty,
            intercept=not options.no_intercept,
            tol=options.tol,
            time_limit=options.time_limit,
            progress=None,
            **given,
        )
    except ModelError as fault:
        options.refuse(str(fault))
    for name in given:
        role, choices = _SETTINGS[name]
        if getattr(specification, role) not in choices:
            options.refuse(f"--{name} needs --{role} {' or '.join(choices)}".replace("_", "-"))
    is_penalised = specification.penalty != "none"
    if options.alpha and not is_penalised:
        options.refuse("--alpha is the weight of a penalty: choose one, such as --penalty l1")
    return replace(specification, standardize=is_penalised and not options.no_standardize)


def _cross_validate(specification: Specification, sample: Sample, options: Namespace) -> Validation:
    from tqdm import tqdm

    folds = options.cv or _FOLDS
    if folds > sample.data.count:
        raise ModelError(f"{sample.data.count} rows cannot make {folds} folds. Lower --cv.")
    with tqdm(total=folds, desc="cross-validating", unit="fold", leave=False, disable=None) as bar:
        if bar.disable:
            terminal.say(f"cross-validating on {folds} folds")
        return regression.cross_validate(
            replace(specification, progress=False),
            sample.data,
            folds,
            rule=options.rule,
            seed=options.seed,
            on_fold=bar.update,
        )


def _summary(
    specification: Specification, sample: Sample, fit: Fit, validation: Validation | None
) -> dict[str, Any]:
    summary = {
        "status": str(fit.status),
        "objective": float(fit.objective),
        "gap": float(fit.certificate.gap),
        "method": fit.method,
        "message": fit.message,
        "target": sample.target,
        "classes": sample.classes,
        "rows": sample.data.count,
        "loss": specification.loss,
        "penalty": specification.penalty,
        "alpha": fit.alpha,
        "standardized": specification.standardize,
    }
    for name, (role, choices) in _SETTINGS.items():
        if getattr(specification, role) in choices:
            summary[name] = getattr(specification, name)
    data = sample.data
    fitted = regression.predict(specification.loss, data.X, fit.coefficients, fit.intercept)
    if sample.classes:
        summary["accuracy"] = float(np.average(fitted == data.y, weights=data.weights))
    elif specification.loss == "squared" and np.ptp(data.y):
        spread = data.y - np.average(data.y, weights=data.weights)
        left, whole = np.average([(data.y - fitted) ** 2, spread**2], 1, data.weights)
        summary["r_squared"] = float(1 - left / whole) if whole else math.nan
    if validation is not None:
        errors = validation.errors[validation.chosen]
        summary["cross_validation"] = {
            "folds": len(errors),
            "rule": validation.rule,
            "error": float(errors.mean()),
            "standard_error": float(errors.std(ddof=1) / len(errors) ** 0.5),
        }
    return summary


def _overview(summary: dict[str, Any], fit: Fit, model: Model) -> Iterator[tuple[str, str]]:
    classes, features = model.classes or [], model.encoding.features
    which = f": {classes[1]} against {classes[0]}" if len(classes) == 2 else ""
    yield "target", model.target + which
    yield "rows", f"{summary['rows']:,}"
    yield "loss", model.loss.replace("_", "-")
    if summary["penalty"] != "none":
        scale = ", on standardised columns" if summary["standardized"] else ""
        yield "penalty", f"{summary['penalty'].replace('_', '-')}, alpha {fit.alpha:.6g}{scale}"
        is_used: Any = model.coefficients.reshape(len(model.coefficients), -1).any(axis=1)
        columns = f"{len(set(model.encoding.groups[is_used])):,} of {len(features):,} columns"
        yield "nonzero", f"{is_used.sum():,} of {len(is_used):,} coefficients, from {columns}"
    yield "status", f"{fit.status} ({fit.method})"
    yield "certificate", str(fit.certificate)
    yield "objective", f"{fit.objective:.8g}"
    for key, label in ("r_squared", "R squared"), ("accuracy", "accuracy"):
        if key in summary:
            yield label, f"{summary[key]:.4f}, on the fitted rows"
    if held_out := summary.get("cross_validation"):
        measure = "mean squared error" if model.loss == "squared" else "mean loss"
        error = f"{held_out['error']:.6g} +/- {held_out['standard_error']:.2g}"
        yield "held out", f"{measure} {error}, over {held_out['folds']} folds"


def _coefficients(model: Model, specification: Specification) -> Iterator[list[str]]:
    """Those that a penalty has made zero are counted in the overview, and not listed."""
    yield ["name", *((model.classes or ()) if model.intercept.ndim else ["coefficient"])]
    if specification.intercept:
        yield ["(intercept)", *_figures(model.intercept)]
    rows, is_free = iter(model.coefficients), specification.penalty == "none"
    for feature in model.encoding.features:
        named = zip(feature.names, rows, strict=False)
        shown = [[name, *_figures(row)] for name, row in named if is_free or row.any()]
        if feature.reference is not None and (shown or is_free):
            reference = feature._replace(levels=(feature.reference,))
            yield [*reference.names, *["reference"] * model.intercept.size]
        yield from shown


def _figures(values: Any) -> list[str]:
    return [f"{value + 0.0:.6g}" for value in np.ravel(values)]
