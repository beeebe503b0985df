"""Check what the user chose to change in a problem, and name what the change adds."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.leaves import as_expression

Constraints = Constraint | Iterable[Constraint] | None


def as_list(items: Any) -> list[Any]:
    single = isinstance(items, Expression) or not isinstance(items, Iterable)
    return [items] if single else list(items)


def chosen_from(
    stated: Iterable[Constraint], constraints: Constraints, *, equality: bool | None = None
) -> dict[int, Constraint]:
    """The listed constraints by key, or else all. `equality` says which kind they have to be."""
    own = {constraint.key: constraint for constraint in stated}
    if constraints is None:
        return {key: each for key, each in own.items() if equality in (None, each.is_equality)}
    listed = as_list(constraints)
    for each in listed:
        if not isinstance(each, Constraint) or each.key not in own:
            raise ModelError(
                f"`{each}` is not a constraint of this problem. Keep the object that was passed in "
                "`subject_to`, and pass that same one."
            )
        if equality not in (None, each.is_equality):
            kind = "an equality" if each.is_equality else "an inequality"
            raise ModelError(f"`{each}` is {kind} already. Leave it out of the list.")
    return {each.key: each for each in listed}


def checked_amount(value: Any, role: str, *, signed: bool) -> Expression:
    amount = as_expression(value, role)
    if amount.flags & VARIABLE:
        raise ModelError(f"{role} has to be data or a parameter, not `{amount}`.")
    if not signed and (least := data.dense(amount.evaluate({})).min()) < 0:
        raise ModelError(f"{role} cannot be negative, but is {least:g}.")
    return amount


def fresh_names(symbols: Iterable[Any], stem: str) -> Iterator[str]:
    taken = {symbol.name for symbol in symbols}
    names = chain([stem], (f"{stem}{number}" for number in count(2)))
    return (name for name in names if name not in taken)
