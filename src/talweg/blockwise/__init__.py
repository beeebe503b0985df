"""Solve a problem over data in row blocks, or say why that cannot be done."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from talweg import routes
from talweg.arrays import Array
from talweg.errors import ModelError, UnsupportedModelError
from talweg.explanation import Explanation
from talweg.expressions.leaves import Constant
from talweg.expressions.rows import NotByRows
from talweg.linear.pages import mapped_bytes
from talweg.linear.row_blocks import is_large_file
from talweg.loading import importing
from talweg.reformulate.model import Declined
from talweg.results.text import table
from talweg.routes.plan import BY_BLOCKS
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance, Statement

if TYPE_CHECKING:
    from talweg.blockwise.solving import Blockwise


def by_blocks(
    statement: Statement,
    values: dict[int, Array],
    method: Method | str | None,
    driver: Driver,
    declined: dict[str, str] | None = None,
) -> "Blockwise | None":
    """The way to solve by blocks, if there is data that calls for it.

    Where that cannot be done, mapped files are paged in and `declined` gets the reason. Other data
    in blocks leaves no other way, so its model is refused.
    """
    leaves = [node for node in statement.analysis.changing if type(node) is Constant]
    is_held = any(node.in_blocks for node in leaves)
    extra: Callable[[Any], Any] = mapped_bytes if method == BY_BLOCKS else is_large_file
    if not (is_held or any(extra(node.value) for node in leaves)):
        if method == BY_BLOCKS:
            raise ModelError(f"The method {BY_BLOCKS!r} needs a Dask array or a large memory map.")
        return None
    with importing:
        from talweg.blockwise.solving import REFUSAL, Blockwise
    try:
        if method not in (None, BY_BLOCKS):
            routes.check(method)
            name = method if isinstance(method, str) else type(method).__name__
            raise Declined(f"the method {name!r} needs all the rows at once")
        return Blockwise(statement, values, extra, driver)
    except (Declined, NotByRows) as reason:
        if is_held or method == BY_BLOCKS:
            raise UnsupportedModelError(REFUSAL.format(reason)) from None
        if declined is not None:
            declined[BY_BLOCKS] = str(reason)
        return None


def explanation(statement: Statement, values: dict[int, Array], method: Any) -> Explanation:
    """`Instance.explain`, for a statement that may have data in blocks."""
    declined: dict[str, str] = {}
    try:
        way = by_blocks(statement, values, method, Driver(1e-6), declined)
    except UnsupportedModelError as refusal:
        text = Explanation(table([("route", "none"), ("declined", str(refusal))]))
        text.convex, text.smooth, text.constrained = False, False, bool(statement.constraints)
        text.model, text.route, text.declined = None, None, {BY_BLOCKS: str(refusal)}
        return text
    if way is not None:
        return way.explain()
    paged = Instance(statement, values).explain(method)
    if not declined:
        return paged
    note = f"Mapped files are paged in, not read by blocks, because {declined[BY_BLOCKS]}."
    return paged.reworded(f"{paged}\n\n{note}", declined=declined | paged.declined)
