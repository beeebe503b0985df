"""From the file that `talweg fit` is given to the rows that it fits."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.cli import files
from talweg.cli.terminal import note
from talweg.errors import ModelError
from talweg.regression import Data, Specification
from talweg.tables import Encoding, Labels, Table, TableError
from talweg.tables.cells import MISSING
from talweg.tables.encoding import sorted_levels
from talweg.tables.sheet import Sheet
from talweg.tables.table import BLANK, SparseColumns, as_labels, listing, quoted

#: More labels than this, if most rows have their own, are names or dates and not categories.
_FEW_LABELS = 20
#: A column is redundant if the others leave less than this share of its variance.
_LEAST_NEW_SHARE, _MOST_CHECKED = 1e-13, 2000


class Sample(NamedTuple):
    target: str
    classes: list[str] | None
    encoding: Encoding
    data: Data


def read_sample(options: Namespace, specification: Specification) -> Sample:
    target = options.target or "label"
    roles = [target] if options.weights is None else [target, options.weights]
    named = [*roles, *options.columns, *options.ignore, *options.categorical]
    sheet = files.read_sheet(options, named, target)
    if options.target is None and not isinstance(sheet.columns, SparseColumns):
        columns = listing([quoted(name) for name in sheet.columns], 12)
        options.refuse(f"--target is required. The columns are {columns}")
    sheet.require(named)
    left_out = {*roles, *options.ignore}
    names = [
        name for name in dict.fromkeys(options.columns or sheet.columns) if name not in left_out
    ]
    if not names:
        raise ModelError(f"There is no column to predict {quoted(target)} from.")
    table = _table(sheet, options, specification, roles, names)
    # Unless a penalty shrinks them, all of a category's indicators would repeat the intercept.
    is_free = specification.penalty == "none" or options.alpha == 0
    drop_first = is_free or (specification.penalty in ("l0", "subset") and specification.intercept)
    encoding = Encoding.learn(table, names, categorical=options.categorical, drop_first=drop_first)
    if is_free and not specification.intercept:
        encoding = encoding.with_constant()
    _review(encoding, table, options)
    if specification.classifies:
        classes, response = _classes(table, target)
    else:
        classes, response = None, table.numbers(target)
    if specification.loss == "poisson":
        _refuse_negative(table, target, "a count")
    weights = None if options.weights is None else _refuse_negative(table, roles[1], "a weight")
    design = encoding.transform(table, fill=options.missing == "mean")
    if is_free and (redundant := _redundant(design, specification.intercept)):
        note(
            "The coefficients are not unique, since other columns can stand in for "
            f"{listing([quoted(encoding.names[at]) for at in redundant])}. Leave those out, or "
            "add a penalty."
        )
    return Sample(target, classes, encoding, Data(design, response, weights))


def _table(
    sheet: Sheet, options: Namespace, model: Specification, roles: list[str], names: list[str]
) -> Table:
    """Typed, and without the rows that `--missing` drops."""
    target, categorical = roles[0], set(options.categorical).intersection(names)
    if model.classifies:
        categorical.add(target)
    try:
        known = sheet.table(roles, numeric=roles[1:], categorical=categorical)
    except TableError as fault:  # A quantity to predict is no category.
        raise TableError(str(fault), fault.kind.replace("mixed", "text")) from None
    table = sheet.table(names, categorical=categorical)
    if isinstance(table.columns, SparseColumns):
        return table
    table = Table({**known.columns, **table.columns}, table.rows)
    if isinstance(labels := table[target], Labels):
        if not model.classifies:
            raise ModelError(
                f"The target {quoted(target)} holds text, such as {quoted(max(labels.used()))}. "
                "To predict its classes, use --loss logistic."
            )
        labels = labels.renamed(
            BLANK if each.lower() in MISSING else each for each in labels.levels
        )
        table = Table({**table.columns, target: labels}, table.rows)
    numeric = [name for name in names if not isinstance(table[name], Labels)]
    if empty := [quoted(name) for name, rows in table.gaps(numeric).items() if rows.all()]:
        raise ModelError(f"Column {listing(empty)} has no values. Leave it out with --ignore.")
    if options.missing == "drop":
        return files.without_gaps(table, roles + numeric)
    table.refuse_gaps(roles, "missing target")
    return table


def _review(encoding: Encoding, table: Table, options: Namespace) -> None:
    """Refuse columns of names, and say what becomes of gaps."""
    categories = [feature for feature in encoding.features if feature.levels is not None]
    for feature in categories:
        count = len(feature.names) + (feature.reference is not None)
        if count > max(_FEW_LABELS, len(table) / 2) and feature.name not in options.categorical:
            raise ModelError(
                f"Column {quoted(feature.name)} has {count:,} different texts in {len(table):,} "
                f"rows, such as {quoted(max(feature.levels or ()))}. Leave it out with --ignore, "
                "or use --categorical if each is a category."
            )
    if not encoding.names:
        raise ModelError("Every predictor is the same in all the rows, so there is nothing to fit.")
    if places := table.describe_gaps(feature.name for feature in categories):
        note(f"A blank is a category of its own in {places}.")
    if options.missing == "mean" and (places := table.describe_gaps(encoding.numeric)):
        note(f"The mean stands in for values missing from {places}.")


def _redundant(design: Any, has_intercept: bool) -> list[int]:
    """Columns that are combinations of the rest. A design that is slow to check passes."""
    if sparse.issparse(design) or design.shape[1] > _MOST_CHECKED:
        return []
    columns = design - design[0] if has_intercept else design  # A constant becomes exactly zero.
    if has_intercept:
        columns -= columns.mean(axis=0)
    gram = columns.T @ columns
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    _, order, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=_LEAST_NEW_SHARE)
    return sorted((order[rank:] - 1).tolist())


def _classes(table: Table, target: str) -> tuple[list[str], Any]:
    labels = as_labels(table[target])
    classes = sorted_levels(labels)
    if len(classes) < 2:
        raise TableError(f"The target {quoted(target)} has only one class, {quoted(classes[0])}.")
    if len(classes) > max(_FEW_LABELS, len(table) / 10):
        raise TableError(
            f"The target {quoted(target)} has {len(classes):,} different values in "
            f"{len(table):,} rows: too many for classes. For a quantity, use --loss squared."
        )
    codes = {label: code for code, label in enumerate(classes)}
    return classes, labels.spread([codes.get(level, -1) for level in labels.levels])


def _refuse_negative(table: Table, name: str, role: str) -> Array:
    values = table.numbers(name)
    if np.any(values < 0):
        raise TableError(
            f"Column {quoted(name)} is {role}, but negative in {table.where(values < 0)}."
        )
    return values
