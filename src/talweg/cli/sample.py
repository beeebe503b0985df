"""From the table that `talweg fit` is given to the rows that it fits."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from talweg.cli import files
from talweg.cli.survey import Survey, survey
from talweg.cli.terminal import note
from talweg.errors import ModelError
from talweg.linear.recipes import Remote, Step
from talweg.linear.row_blocks import fields
from talweg.regression import BlockData, Data, Specification
from talweg.tables import Encoding, Table, TableError
from talweg.tables.census import Census
from talweg.tables.encoding import sorted_levels
from talweg.tables.table import SparseColumns, as_labels, listing, quoted
from talweg.tables.workers import Cluster, Workers

#: More labels than this, if most rows have their own, are names or dates and not categories.
_FEW_LABELS = 20
#: A column is redundant if the others leave less than this share of its variance.
_LEAST_NEW_SHARE, _MOST_CHECKED = 1e-13, 2000
#: A design of more entries, from a table that was read in pieces, is fitted by blocks.
MOST_IN_MEMORY = 2**23
#: The entries of the design in one block.
BLOCK_ENTRIES = 2**21


@dataclass(frozen=True)
class Encoder:
    """Turns rows of the table into a design, a response and any weights."""

    target: str
    classes: list[str] | None
    encoding: Encoding
    weights: str | None
    in_blocks: bool = False

    def read(self, runs: list[slice], *tables: Any) -> tuple[Any, ...]:
        """A run of rows from each of some tables, in memory or set aside."""
        return self.arrays(Table.stacked([t.take(r) for t, r in zip(tables, runs, strict=True)]))

    def arrays(self, table: Table) -> tuple[Any, ...]:
        if self.classes is None:
            response = table.numbers(self.target)
        else:
            codes = {label: code for code, label in enumerate(self.classes)}
            labels = as_labels(table[self.target])
            response = labels.spread([codes.get(level, -1) for level in labels.levels])
        weights = [] if self.weights is None else [table.numbers(self.weights)]
        # The survey has refused gaps, unless they are to be filled.
        design = self.encoding.transform(
            table, fill=True, allow_unseen=True, is_part=self.in_blocks
        )
        return design, response, *weights


class Sample(NamedTuple):
    encoder: Encoder
    rows: Survey
    data: Data

    @property
    def encoding(self) -> Encoding:
        return self.encoder.encoding

    @property
    def classes(self) -> list[str] | None:
        return self.encoder.classes

    def in_memory(self) -> "Sample":
        return self._replace(data=_in_memory(self.encoder, self.rows))


def read_sample(options: Namespace, specification: Specification, workers: Workers) -> Sample:
    target = options.target or "label"
    roles = [target] if options.weights is None else [target, options.weights]
    named = [*roles, *options.columns, *options.ignore, *options.categorical]
    dataset = files.open_dataset(options, named, target, workers)
    sheet = dataset.sheet
    if options.target is None and not (sheet and isinstance(sheet.columns, SparseColumns)):
        columns = listing([quoted(name) for name in dataset.columns], 12)
        options.refuse(f"--target is required. The columns are {columns}")
    left_out = {*roles, *options.ignore}
    present = (name for columns in dataset.files.values() for name in columns)
    names = [name for name in dict.fromkeys(options.columns or present) if name not in left_out]
    dataset.require(roles + names, anywhere=named)
    if not names:
        raise ModelError(f"There is no column to predict {quoted(target)} from.")
    rows = survey(dataset, options, specification, roles, names)
    # Unless a penalty shrinks them, all of a category's indicators would repeat the intercept.
    is_free = specification.penalty == "none" or options.alpha == 0
    drop_first = is_free or (specification.penalty in ("l0", "subset") and specification.intercept)
    encoding = rows.census.encoding(names, drop_first)
    if is_free and not specification.intercept:
        encoding = encoding.with_constant()
    _review(encoding, rows.census, options)
    classes = _classes(rows.census, target) if specification.classifies else None
    encoder = Encoder(target, classes, encoding, options.weights)
    is_small = sheet is not None or rows.census.rows * len(encoding.names) <= MOST_IN_MEMORY
    if (is_small or options.in_memory) and not isinstance(workers, Cluster):
        data = _in_memory(encoder, rows)
    else:
        data = _in_blocks(encoder, rows, workers)
    if is_free and data.width <= _MOST_CHECKED:
        data = data.summarised() if isinstance(data, BlockData) else data
        _note_redundant(encoding, data, specification.intercept)
    return Sample(encoder, rows, data)


def _in_memory(encoder: Encoder, rows: Survey) -> Data:
    tables = [each if isinstance(each, Table) else each.take(slice(None)) for each in rows.tables]
    return Data(*encoder.arrays(Table.stacked(tables)))


def _in_blocks(encoder: Encoder, rows: Survey, workers: Workers) -> BlockData:
    width, client = len(encoder.encoding.names), getattr(workers, "client", False)
    # A sparse design has one entry for each column of the table.
    size = max(BLOCK_ENTRIES // min(width, 10 * len(encoder.encoding.features)), 1)
    tables, graphs = rows.tables, []
    if client:
        from dask.delayed import delayed

        # Encoding is a step of each block's task. As tasks of their own, all would be done first.
        held = [delayed(future) for future in tables]
        tables, graphs = [Remote(each.key) for each in held], [each.dask for each in held]
    reads, lengths, encoder = [], [], replace(encoder, in_blocks=True)
    for pieces, runs in _blocks(rows.lengths, size, join=not client):
        reads.append(Step(encoder.read, runs, *(tables[at] for at in pieces)))
        lengths.append(sum(run.stop - run.start for run in runs))
    shapes = [(width,), (), *([] if encoder.weights is None else [()])]
    X, y, *weights = fields(reads, lengths, shapes, graphs=tuple(graphs), client=client)
    return BlockData(X, y, next(iter(weights), None), classes=len(encoder.classes or ()) or None)


def _blocks(lengths: list[int], size: int, join: bool) -> Iterator[tuple[list[int], list[slice]]]:
    """The pieces of each block, and their rows. Long pieces are cut, and short ones may `join`."""
    pieces: list[int] = []
    runs: list[slice] = []
    room = size
    for at, length in enumerate(lengths):
        step = -(-length // -(-length // size))
        for first in range(0, length, step):
            count = min(step, length - first)
            if pieces and (count > room or not join):
                yield pieces, runs
                pieces, runs, room = [], [], size
            pieces.append(at)
            runs.append(slice(first, first + count))
            room -= count
    yield pieces, runs


def _review(encoding: Encoding, census: Census, options: Namespace) -> None:
    """Refuse columns of names, and say what becomes of gaps."""
    categories = [feature for feature in encoding.features if feature.levels is not None]
    for feature in categories:
        count = len(feature.names) + (feature.reference is not None)
        if count > max(_FEW_LABELS, census.rows / 2) and feature.name not in options.categorical:
            raise ModelError(
                f"Column {quoted(feature.name)} has {count:,} different texts in {census.rows:,} "
                f"rows, such as {quoted(max(feature.levels or ()))}. Leave it out with --ignore, "
                "or use --categorical if each is a category."
            )
    if not encoding.names:
        raise ModelError("Every predictor is the same in all the rows, so there is nothing to fit.")
    if places := census.describe_gaps(feature.name for feature in categories):
        note(f"A blank is a category of its own in {places}.")
    if options.missing == "mean" and (places := census.describe_gaps(encoding.numeric)):
        note(f"The mean stands in for values missing from {places}.")


def _note_redundant(encoding: Encoding, data: Data, has_intercept: bool) -> None:
    """Name the columns that are combinations of the rest. A sparse design is slow to check."""
    design = (getattr(data, "summary", None) or data).X
    if sparse.issparse(design):
        return
    columns = design - design[0] if has_intercept else design  # A constant becomes exactly zero.
    if has_intercept:
        columns -= columns.mean(axis=0)
    gram = columns.T @ columns
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    _, order, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=_LEAST_NEW_SHARE)
    if redundant := [quoted(encoding.names[at - 1]) for at in sorted(order[rank:])]:
        note(
            "The coefficients are not unique, since other columns can stand in for "
            f"{listing(redundant)}. Leave those out, or add a penalty."
        )


def _classes(census: Census, target: str) -> list[str]:
    classes = sorted_levels(census.levels[target])
    if len(classes) < 2:
        raise TableError(f"The target {quoted(target)} has only one class, {quoted(classes[0])}.")
    if len(classes) > max(_FEW_LABELS, census.rows / 10):
        raise TableError(
            f"The target {quoted(target)} has {len(classes):,} different values in "
            f"{census.rows:,} rows: too many for classes. For a quantity, use --loss squared."
        )
    return classes
