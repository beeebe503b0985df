"""Batches from a sampler or a stream: some to find a point with, and others to judge it."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.expression import in_order
from talweg.expressions.leaves import Parameter
from talweg.solvers.stochastic.settings import Stochastic
from talweg.solving import Statement

#: Values for some parameters, by their keys.
Batch = dict[int, Array]

#: One batch of a stream in this many is held out, while those held have fewer entries than this.
_HELD_EVERY, _MOST_HELD = 10, 2e7


def entries_of(batch: Batch) -> int:
    return sum(value.size for value in batch.values())  # Of a sparse matrix, those stored.


class Source:
    def __init__(self, statement: Statement, settings: Stochastic, random: np.random.Generator):
        self.statement, self.settings = statement, settings
        #: The parameters that batches fill, once one has been seen.
        self.parameters: list[Parameter] = []
        self.count = 0
        #: Whether the stream has ended, and whether it did so with a batch that was too short.
        self.is_spent = self.ended_short = False
        self._held: list[Batch] = []
        if (sampler := settings.sampler) is not None:
            given: Any = (sampler(random) for _ in itertools.count())
        else:
            given = settings.stream
        self._batches = self._checked(iter(given))

    def for_fitting(self) -> Iterator[Batch]:
        """The end of a stream cannot be foreseen, so batches to judge with are set aside early."""
        for number, batch in enumerate(self._batches):
            room = min(self.settings.validation, max(_MOST_HELD / max(entries_of(batch), 1), 2))
            is_due = number in (1, 3) or (number + 1) % _HELD_EVERY == 0
            if self.settings.stream is not None and is_due and len(self._held) < room:
                self._held.append(batch)
            else:
                yield batch
        if len(self._held) < 2:
            raise ModelError(
                f"The stream gave {self.count} batches, but at least 4 are needed. A generator is "
                "spent by one solve, so make a new one for each."
            )

    def fresh(self) -> Iterator[Batch]:
        return itertools.islice(
            itertools.chain(self._held, self._batches), self.settings.validation
        )

    def _checked(self, given: Iterator[Any]) -> Iterator[Batch]:
        for batch in given:
            self.count += 1
            if not isinstance(batch, Mapping) or not batch:
                raise ModelError(
                    f"Batch {self.count} is a {type(batch).__name__} with no parameters in it. "
                    "Give a dictionary from parameters to values, such as {demand: values}."
                )
            if not self.parameters:
                self._check_parameters(list(batch))
            if {getattr(each, "key", None) for each in batch} != {p.key for p in self.parameters}:
                names = ", ".join(each.name for each in self.parameters)
                raise ModelError(
                    f"Batch {self.count} has to fill just what the first did: {names}."
                )
            values = {}
            for parameter, value in batch.items():
                role = f"The value of `{parameter.name}` in batch {self.count}"
                shape = value.shape if sp.issparse(value) else np.shape(value)
                if shape != parameter.shape:
                    is_short = shape[1:] == parameter.shape[1:] and () < shape < parameter.shape
                    if is_short and self.settings.stream is not None and next(given, None) is None:
                        self.is_spent = self.ended_short = True
                        return
                    raise ModelError(
                        f"{role} has shape {shape}, but the parameter has shape {parameter.shape}. "
                        "Give every batch that shape."
                    )
                values[parameter.key] = data.take(value, role, copy=True)[0]
            yield values
        self.is_spent = True

    def _check_parameters(self, parameters: list[Parameter]) -> None:
        statement = self.statement
        limits = [
            b for v in statement.layout.variables for b in (v.lower, v.upper) if b is not None
        ]
        limiting = in_order([*limits, *(each.excess for each in statement.constraints)])
        for parameter in parameters:
            statement.analysis.check(parameter)
            if any(isinstance(node, Parameter) and node.key == parameter.key for node in limiting):
                raise ModelError(
                    f"`{parameter.name}` is random, and so cannot be in a constraint or a bound. "
                    "Charge for the violation in the objective, with tw.pos."
                )
        self.parameters = parameters
