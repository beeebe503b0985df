"""Recognise functions that their equations determine, given a few numbers."""

import numpy as np

from talweg.arrays import Array
from talweg.continuum.discretisation import Discretisation
from talweg.forms.implicit import States
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.model import Model, limits

#: Each free number costs a solve with the equations' factors at every step.
_MOST_FREE = 200


def states_of(discretisation: Discretisation, model: Model) -> States | None:
    """The ordinary variables are free, and so is any initial value that no condition mentions."""
    layout, conditions = model.layout, model.conditions
    if len(discretisation.meshes) > 1 or not conditions:
        return None
    if not all(each.is_equality for each in conditions):
        return None
    places, initial = np.full(layout.size, np.nan), np.zeros(layout.size, bool)
    begins = np.ones(layout.size, bool)
    for variable, (basis,) in discretisation.spaces.values():
        if variable.key not in layout.slots:
            return None
        own = layout.slots[variable.key].start + np.arange(variable.size).reshape(-1, basis.size)
        places[own], begins[own[:, 1:]] = basis.nodes, False
        initial[own[:, : basis.smoothness]] = True
    lower, upper = limits(model)
    moving, plain = lower < upper, np.isnan(places)
    spare = np.count_nonzero(moving & ~plain) - sum(each.excess.size for each in conditions)
    initial &= moving
    if spare != np.count_nonzero(initial) and spare:
        for each in conditions:
            if each.constraint.key not in discretisation.imposed:
                initial[_mentioned(each.excess, model)] = False
        if spare != np.count_nonzero(initial):
            return None
    is_free = moving & (plain | (initial & (spare > 0)))
    states = np.flatnonzero(moving & ~is_free)
    if np.count_nonzero(is_free) > _MOST_FREE or (lower > upper).any():
        return None
    states = states[np.argsort(places[states], kind="stable")]
    return States(states, np.flatnonzero(is_free), np.flatnonzero(begins))


def _mentioned(form: Affine, model: Model) -> Array:
    """The coordinates that a form depends on."""
    found, pending = [np.zeros(0, int)], [form]
    while pending:
        for source, linear in pending.pop().terms.items():
            if isinstance(source, Call):
                pending += source.args
            else:
                found.append(model.layout.positions(source, linear.entries().columns))
    return np.concatenate(found)
