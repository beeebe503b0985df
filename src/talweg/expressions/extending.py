"""Atoms that users define."""

from collections.abc import Callable
from functools import partial
from typing import Any

from talweg.expressions.atoms import elementwise
from talweg.functions.supplied import Formula, Supplied


def smooth_loss(
    value: Formula,
    derivative: Formula,
    second_derivative: Formula,
    *,
    recedes: bool = False,
    name: str = "loss",
) -> Callable[[Any], Any]:
    """A new elementwise atom, from NumPy functions for a smooth convex function of one number.

    It is fitted and certified as the built-in losses are. The formulas are checked against one
    another, and for convexity, at sample points. `recedes` says that the loss falls towards zero
    as its argument goes to minus infinity, so that separable data can be recognised.
    """
    loss = Supplied(value, derivative, second_derivative, recedes)
    loss.check(f"`{name}`")
    return elementwise(partial(_itself, loss), name, f"{name} of each entry.")


def _itself(loss: Supplied) -> Supplied:
    return loss
