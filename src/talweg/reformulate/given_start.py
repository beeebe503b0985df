"""The start that the user gave, on a model's flat coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions.leaves import Variable
from talweg.reformulate.model import Layout
from talweg.results.result import Result

Start = Result | Mapping[Variable, Any] | None


def starting_point(layout: Layout, start: Start) -> Array | None:
    """The flat point, which is NaN for variables that have no start; None if none has."""
    given = {v.key: v.start for v in layout.variables if v.start is not None}
    if isinstance(start, Result):
        given |= {key: value for key, value in (start._values or {}).items() if key in layout.slots}
    elif isinstance(start, Mapping):
        for variable, value in start.items():
            if not isinstance(variable, Variable) or variable.key not in layout.slots:
                raise ModelError(
                    f"`start` names `{variable}`, which is not a variable of this problem."
                )
            given[variable.key] = variable.fit(value, f"The start of `{variable.name}`")
    elif start is not None:
        raise ModelError("`start` is an earlier Result, or a dictionary such as {x: values}.")
    if not given:
        return None
    parts = [given[v.key] if v.key in given else np.full(v.size, np.nan) for v in layout.variables]
    return np.concatenate(parts, axis=None)
