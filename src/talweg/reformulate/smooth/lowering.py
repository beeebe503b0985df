"""A model as a `Smooth`, and any normal forms as a `Differentiable`."""

from collections.abc import Hashable, Sequence

import numpy as np

from talweg.derivatives.base import Differentiable
from talweg.derivatives.layers import compiled
from talweg.forms.smooth import Smooth
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine
from talweg.reformulate.model import Layout, Model, limits
from talweg.reformulate.smooth.translation import Translation

#: More forms than this come from a loop, and are stacked so that they are evaluated together.
_MANY_FORMS = 12


def differentiable(rows: Sequence[Affine], layout: Layout) -> Differentiable:
    """The entries of `rows`, end to end, as a function of the flat coordinates."""
    if len(rows) > _MANY_FORMS:
        rows = [rows[0], affine.concatenate(list(rows[1:]))]
    translation = Translation()
    parts = [translation.rows(form) for form in rows]
    starts: dict[Hashable, int] = {v: layout.slots[v.key].start for v in layout.variables}
    return compiled(parts, translation.intermediates, starts, layout.size)


def lower(model: Model) -> Smooth:
    """Use it as `model.remember(lower)`. The rows follow the order of `model.conditions`."""
    conditions = model.conditions
    rows = differentiable([model.objective, *(each.excess for each in conditions)], model.layout)
    kinds = np.array([each.is_equality for each in conditions], bool)
    return Smooth(rows, kinds.repeat([each.excess.size for each in conditions]), *limits(model))
