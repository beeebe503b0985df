"""`talweg predict`: a saved model's predictions, one for each row."""

import csv
import io
import sys
from argparse import Namespace
from typing import Any

import numpy as np

from talweg import regression
from talweg.cli import files, model_file, terminal
from talweg.cli.model_file import Model
from talweg.errors import ModelError
from talweg.tables import Table
from talweg.tables.cells import is_number
from talweg.tables.table import refuse_repeats, spelled


def run(options: Namespace) -> int:
    files.check_outputs([options.output], [options.model, options.file])
    model = model_file.load(options.model)
    if options.probabilities and model.loss != "logistic":
        raise ModelError(f"--probabilities needs the logistic loss, but this one is {model.loss}.")
    encoding = model.encoding
    sheet = files.read_sheet(options, [*encoding.columns, *options.keep], model.target)
    sheet.require(options.keep)
    categorical = set(encoding.columns).difference(encoding.numeric)
    table = sheet.table(encoding.columns, numeric=set(encoding.numeric), categorical=categorical)
    predicted = _predictions(model, table, options)
    refuse_repeats([*options.keep, *predicted])
    columns = {name: sheet.columns[name].tolist() for name in options.keep} | predicted
    text = terminal.as_json(columns) + "\n" if options.json else _csv(columns)
    if options.output is None:
        sys.stdout.writelines(text.splitlines(keepends=True))
    else:
        # Without the mark, Excel misreads accents.
        files.write(options.output, text.encode("utf-8" if text.isascii() else "utf-8-sig"))
    return 0


def _predictions(model: Model, table: Table, options: Namespace) -> dict[str, list[Any]]:
    """A dropped row keeps its place, with None, so that the output lines up with the file."""
    encoding, dropped = model.encoding, np.zeros(len(table), bool)
    design = encoding.transform(
        table, fill=options.missing != "error", allow_unseen=options.unseen != "error"
    )
    if places := table.describe_gaps(encoding.numeric):
        if options.missing == "drop":
            dropped |= np.any(list(table.gaps(encoding.numeric).values()), axis=0)
        outcome = "No prediction" if options.missing == "drop" else "The fit's mean stands in"
        terminal.note(f"{outcome} for values missing from {places}.")
    if places := encoding.describe_unseen(table):
        if options.unseen == "drop":
            dropped |= np.any([rows for _, rows in encoding.unseen(table).values()], axis=0)
        outcome = "No prediction" if options.unseen == "drop" else "The baseline stands in"
        terminal.note(f"{outcome} for {places}.")
    with np.errstate(all="ignore"):
        linear = regression.scores(design, model.coefficients, model.intercept)
        values = regression.predict(model.loss, design, model.coefficients, model.intercept)
    overflows = ~np.isfinite(np.column_stack([linear, values])).all(axis=1) & ~dropped
    if overflows.any():
        raise ModelError(f"The prediction is too large to represent in {table.where(overflows)}.")
    columns = {"prediction": np.array(model.classes)[values] if model.classes else values}
    if options.probabilities:
        for label, column in zip(
            model.classes or (), regression.probabilities(linear).T, strict=True
        ):
            columns[f"probability_{label}"] = column
    return {name: np.ma.array(column, mask=dropped).tolist() for name, column in columns.items()}


def _csv(columns: dict[str, list[Any]]) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))
    return stream.getvalue()


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which marks it as text."""
    if not isinstance(value, str):
        return spelled(value)
    text = terminal.printable(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text, ".")
    return f"'{text}" if is_formula else text
