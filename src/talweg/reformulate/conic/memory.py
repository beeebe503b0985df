"""Foresee a cone program that would not fit in memory."""

import os
from functools import cache
from pathlib import Path

from talweg.functions.spectral import LambdaMax, OfMatrix
from talweg.reformulate.affine import Call
from talweg.reformulate.conic.stages import staged_size
from talweg.reformulate.model import Declined, Model

#: An entry is held as index arrays, in a sparse matrix, scaled, and in the solver's factors.
_BYTES_PER_ENTRY = 100
#: A semidefinite cone puts a dense block into each Newton system.
_BYTES_PER_BLOCK_ENTRY = 32
#: Where the system does not say how much memory there is.
_ASSUMED_BYTES = 16e9


@cache
def capacity() -> float:
    """The machine's memory in bytes, or the container's if that is less."""
    try:
        physical = float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    except (AttributeError, ValueError, OSError):
        physical = _ASSUMED_BYTES
    try:
        return min(physical, float(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return physical


def check_memory(model: Model) -> None:
    forms = [model.objective, *(condition.excess for condition in model.conditions)]
    forms += [arg for each in model.calls for arg in each.args]
    entries = sum(
        linear.stored_size() if isinstance(source, Call) else staged_size(linear)
        for form in forms
        for source, linear in form.terms.items()
    )
    needs = {f"writing out {entries:.2g} matrix entries": _BYTES_PER_ENTRY * entries}
    for each in model.calls:
        if isinstance(function := each.function, OfMatrix):
            side = function.shape[0] if isinstance(function, LambdaMax) else sum(function.shape)
            cause = f"the semidefinite cone of side {side:,} for `{each.origin}`"
            block = _BYTES_PER_BLOCK_ENTRY * (side * (side + 1) / 2) ** 2
            needs[cause] = needs.get(cause, 0.0) + block
    if (total := sum(needs.values())) > capacity():
        raise Declined(
            f"it would need about {total / 1e9:,.0f} GB of memory, mostly for "
            f"{max(needs, key=needs.__getitem__)}, and there are {capacity() / 1e9:,.0f} GB"
        )
