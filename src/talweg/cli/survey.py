"""The one reading of the table that `talweg fit` makes: it types the columns, and counts."""

import uuid
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from talweg.cli import files
from talweg.errors import ModelError
from talweg.regression import Specification
from talweg.tables import Labels, Table, TableError
from talweg.tables.cells import MISSING
from talweg.tables.census import Census
from talweg.tables.dataset import Dataset
from talweg.tables.sheet import Sheet, review_words
from talweg.tables.spool import set_aside
from talweg.tables.table import BLANK, SparseColumns, listing, missing_values, quoted

#: Over several pieces, the count of a column's levels stops here, before it fills the memory.
_MOST_LEVELS = 100_000


class Survey(NamedTuple):
    """The rows to fit."""

    census: Census
    #: For each piece with any: its table, or a future of it on a cluster, and its length.
    tables: list[Any]
    lengths: list[int]


@dataclass(frozen=True)
class _Typing:
    """A `Job` that keeps a piece's table, and reports its census before and after dropping."""

    #: The target, and any weights.
    roles: list[str]
    names: list[str]
    #: The columns of labels, whatever they hold.
    text: frozenset[str]
    #: What each column that may not be negative is.
    sizes: dict[str, str]
    drops: bool
    #: Names the file that tables are set aside in, unless there is only one.
    run: str | None

    @property
    def only(self) -> set[str]:
        return {*self.roles, *self.names}

    def __call__(self, sheet: Sheet, file: str) -> tuple[Any, tuple[Census, Census]]:
        table = self._typed(sheet)
        before = after = Census.of(table, self.text, file)
        numeric = [name for name in before.sums if name not in before.levels]
        if self.drops and (gaps := table.gaps(self.roles + numeric)):
            table = table.take(~np.any(list(gaps.values()), axis=0))
            after = Census.of(table, self.text, file)
        table.refuse_gaps(self.roles, "missing target")
        if not isinstance(table.columns, SparseColumns):
            for name in numeric:
                table.numbers(name)  # Refuses infinities, while their file is known.
        for name, role in self.sizes.items():
            if (is_negative := table.numbers(name) < 0).any():
                where = table.where(is_negative)
                raise TableError(f"Column {quoted(name)} is {role}, but negative in {where}.")
        kept = set_aside(table, self.run) if self.run and len(table) else table
        return kept, (before, after)

    def _typed(self, sheet: Sheet) -> Table:
        target, text = self.roles[0], self.text
        try:
            known = sheet.table(self.roles, numeric=self.roles[1:], categorical=text & {target})
        except TableError as fault:  # A quantity to predict is no category.
            raise TableError(str(fault), fault.kind.replace("mixed", "text")) from None
        table = sheet.table(self.names, categorical=text, review=False)
        if isinstance(table.columns, SparseColumns):
            return table
        columns = {**known.columns, **table.columns}
        if isinstance(labels := columns[target], Labels):
            if target not in text:
                raise TableError(
                    f"The target {quoted(target)} holds text, such as "
                    f"{quoted(max(labels.used()))}. To predict its classes, use --loss logistic."
                )
            levels = (BLANK if each.lower() in MISSING else each for each in labels.levels)
            columns[target] = labels.renamed(levels)
        return Table(columns, table.rows)


def survey(
    dataset: Dataset, options: Namespace, model: Specification, roles: list[str], names: list[str]
) -> Survey:
    declared = frozenset(options.categorical).intersection(names)
    declared |= {roles[0]} if model.classifies else set()
    sizes = {roles[0]: "a count"} if model.loss == "poisson" else {}
    sizes |= dict.fromkeys(roles[1:], "a weight")
    run = uuid.uuid4().hex if dataset.sheet is None else None
    job = _Typing(roles, names, declared, sizes, options.missing == "drop", run)
    before, kept = _read(dataset, job)
    if not before.rows:
        raise TableError("The table has no rows of data.")
    for name in names:
        if name in before.levels and name not in declared:
            review_words(name, before.levels[name], dataset.options)
    numeric = [name for name in names if name not in before.levels]
    if empty := [quoted(name) for name in numeric if not before.counts[name]]:
        raise ModelError(f"Column {listing(empty)} has no values. Leave it out with --ignore.")
    if job.drops:
        files.note_dropped(kept.census.rows, before.rows, before.describe_gaps(roles + numeric))
    elif options.missing == "error" and (places := before.describe_gaps(numeric)):
        raise missing_values(places)
    return kept


def _read(dataset: Dataset, job: _Typing) -> tuple[Census, Survey]:
    """The census of all the rows, and the survey of those that are kept.

    A piece cannot know that a column of its numbers or blanks has words elsewhere. Then the table
    is read again, with that column as labels.
    """
    before, kept = Census(), Survey(Census(), [], [])
    for table, report in dataset.visit(job):
        if report is None:
            continue
        before.add(report[0])
        _refuse_endless(before, dataset, job)
        if report[1].rows:
            kept.census.add(report[1])
            kept.tables.append(table)
            kept.lengths.append(report[1].rows)
    both = (before.sums.keys() & before.levels.keys()) - job.text
    if not (disputed := [name for name in job.names if name in both]):
        return before, kept
    silent = replace(dataset.options, note=lambda message: None)
    for name in disputed:
        review_words(name, before.levels[name], silent, before.counts[name])
    kept.tables.clear()  # Which frees their file.
    return _read(dataset, replace(job, text=job.text.union(disputed), run=uuid.uuid4().hex))


def _refuse_endless(census: Census, dataset: Dataset, job: _Typing) -> None:
    for name, levels in census.levels.items():
        is_declared = name in job.text and name not in job.roles
        if len(levels) <= _MOST_LEVELS or is_declared or len(dataset.pieces) < 2:
            continue
        if name in job.roles:
            mend = "For a quantity, use --loss squared."
        else:
            review_words(name, levels, dataset.options, census.counts.get(name, 0))
            mend = "Leave it out with --ignore, or use --categorical if each is a category."
        raise TableError(
            f"Column {quoted(name)} has over {_MOST_LEVELS:,} different values, such as "
            f"{quoted(next(iter(levels)))}. {mend}"
        )
