"""A point at which a local method can begin."""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.model import Model, limits
from talweg.reformulate.steps.point import Values

#: How many random points are tried for variables that have no start.
_TRIES = 30


class UndefinedStartError(ModelError):
    """No point was found at which a local method could begin."""


def defined_start(model: Model, given: Array | None) -> Array:
    """The user's start, moved within the bounds, and completed where it is NaN.

    A missing start is zero, or else some point at which the model is defined.
    """
    given = np.full(model.layout.size, np.nan) if given is None else given
    missing, bounds = np.isnan(given), limits(model)
    faults = []
    for guess in _guesses(*bounds):
        x = np.clip(np.where(missing, guess, given), *bounds)
        faults.append(undefined_part(model, x))
        if not faults[-1]:
            return x
        if not missing.any():
            break
    tried = ", and at every other point tried" if missing.any() else ""
    raise UndefinedStartError(
        f"{faults[0]} at the starting point{tried}. Give a start at which the model is defined, "
        "with tw.Variable(start=...) or solve(start=...)."
    )


def _guesses(lower: Array, upper: Array) -> Iterator[Array | float]:
    yield 0.0
    width = np.where(np.isfinite(upper - lower), upper - lower, 0.0)
    corner = np.clip(0.0, lower, upper)
    inward = np.where(corner == upper, -1.0, 1.0) * np.where(corner == 0, 1.0, abs(corner))
    for step in 1.0, 0.5, -1.0:
        yield np.where(width > 0, lower + width / 2, corner + step * inward)
    random = np.random.default_rng(0)
    for attempt in range(_TRIES):
        shares = random.random(len(lower))
        steps = 10 ** random.uniform(-3, 3) * (shares - 0.5 * (attempt % 2))
        yield np.where(width > 0, lower + shares * width, corner + steps * inward)


def undefined_part(model: Model, x: Array) -> str:
    """The innermost subexpression that leaves the model without a finite value, if one does."""
    values = Values(model, x)
    for call in model.calls:  # In this order nothing recurses.
        values[call]
    for form in model.objective, *(condition.excess for condition in model.conditions):
        found = values.of(form)
        # An infinite right side leaves a row of an inequality free.
        if (bad := ~(np.isfinite(found) | np.isinf(form.offset))).any():
            return _blamed(values, form, int(bad.argmax()))
    return ""


def _blamed(values: Values, form: Affine, row: int) -> str:
    blamed = "The model overflows"
    while culprit := _undefined_term(values, form, row):
        call, row = culprit
        what = "NaN" if np.isnan(values[call][row]) else "infinite"
        where = f" in entry {row}" if 1 < call.size == call.origin.size else ""
        blamed = f"`{call.origin}` is {what}{where}"
        for form in call.args:
            bad = ~np.isfinite(values.of(form))
            if bad[row] if form.size == call.size else bad.any():
                row = row if form.size == call.size else int(bad.argmax())
                break
        else:
            break
    return blamed


def _undefined_term(values: Values, form: Affine, row: int) -> tuple[Call, int] | None:
    for call in form.calls:
        if not np.isfinite(form.terms[call].apply(values[call])[row]):
            bad = ~np.isfinite(values[call])
            used = bad & (form.terms[call].adjoint(np.eye(1, form.size, row)[0]) != 0)
            if bad.any():
                return call, int((used if used.any() else bad).argmax())
    return None
