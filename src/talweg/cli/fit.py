"""`talweg fit`: a linear model or classifier."""

import os
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg import regression
from talweg.cli import files, model_file, pictures, terminal
from talweg.cli.cluster import workers_at
from talweg.cli.model_file import Model
from talweg.cli.sample import Sample, read_sample
from talweg.errors import ModelError, UnsupportedModelError
from talweg.linear.matrices import as_matrix
from talweg.regression import BlockData, Data, Fit, Specification, Validation
from talweg.regression.moments import Moments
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
    with workers_at(options.scheduler) as workers:
        sample = read_sample(options, specification, workers)
        specification = replace(specification, groups=sample.encoding.groups)
        try:
            fit, validation = _fit(specification, sample, options)
        except UnsupportedModelError as refusal:
            sample = _collected(sample, refusal, options)
            fit, validation = _fit(specification, sample, options)
        target, loss, intercept = sample.encoder.target, str(specification.loss), fit.intercept
        model = Model(
            target, loss, sample.classes, sample.encoding, fit.coefficients, np.asarray(intercept)
        )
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


def _fit(
    specification: Specification, sample: Sample, options: Namespace
) -> tuple[Fit, Validation | None]:
    if options.cv or (options.alpha is None and specification.penalty != "none"):
        validation = _cross_validate(specification, sample, options)
        return validation.fit, validation
    return regression.fit(specification, sample.data, options.alpha or 0.0), None


def _collected(sample: Sample, refusal: UnsupportedModelError, options: Namespace) -> Sample:
    """Only a single file is taken into memory without being asked."""
    if not isinstance(sample.data, BlockData):
        raise refusal
    cause = str(refusal).split(". ")[0].rstrip(".")  # The rest is advice for programs.
    if options.scheduler is not None or os.path.isdir(options.file):
        size = 8 * sample.data.count * sample.data.width / 1e6
        instead = " in place of --scheduler" * (options.scheduler is not None)
        raise ModelError(f"{cause}. To fit it whole ({size:,.0f} MB), give --in-memory{instead}.")
    terminal.note(f"{cause}. The whole file is taken into memory.")
    return sample.in_memory()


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
        "target": sample.encoder.target,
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
    if sample.classes:
        summary["accuracy"] = float(
            sample.data.reduce(partial(_agreement, specification, fit)).means[0]
        )
    elif specification.loss == "squared":
        data = sample.data if validation is None else validation.folds.data
        rows = getattr(data, "summary", None) or data
        moments = rows.reduce(partial(_agreement, specification, fit))
        if not moments.is_constant[1]:
            summary["r_squared"] = float(1 - moments.mean_squares[0] / moments.variances[1])
    if validation is not None:
        errors = validation.errors[validation.chosen]
        summary["cross_validation"] = {
            "folds": len(errors),
            "rule": validation.rule,
            "error": float(errors.mean()),
            "standard_error": float(errors.std(ddof=1) / len(errors) ** 0.5),
        }
    return summary


def _agreement(specification: Specification, fit: Fit, data: Data) -> Moments:
    """Of two columns: whether the class is right, or else the residual; and the response."""
    fitted = regression.predict(specification.loss, data.X, fit.coefficients, fit.intercept)
    first = fitted == data.y if specification.classifies else data.y - fitted
    return Moments.of(as_matrix(np.array([first, data.y]).T), data.shares, data.total_weight)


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
