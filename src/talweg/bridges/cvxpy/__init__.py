"""CVXPY problems as talweg problems. Importing this package does not import CVXPY."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from talweg.errors import ModelError
from talweg.problem import Problem


class TranslatedProblem(Problem):
    """A `Problem` that also knows which of its parts stands for which CVXPY object."""

    __slots__ = ("_counterparts",)

    def __init__(self, counterparts: Mapping[int, Any], **statement: Any) -> None:
        super().__init__(**statement)
        self._counterparts = counterparts

    def counterpart(self, original: Any) -> Any:
        """What stands for a variable, parameter or constraint of the CVXPY problem."""
        try:
            return self._counterparts[original.id]
        except (AttributeError, KeyError):
            raise ModelError(
                f"`{original}` is not a variable, parameter or constraint of the CVXPY problem."
            ) from None


def require_cvxpy() -> None:
    if find_spec("cvxpy") is None:
        raise ImportError('The CVXPY bridge needs the `cvxpy` extra: pip install "talweg[cvxpy]"')


def from_cvxpy(problem: Any) -> TranslatedProblem:
    """The same model as a `cvxpy.Problem`, which is left as it is.

    Variables and parameters keep their names, and `counterpart(x)` finds the one that stands for
    CVXPY's `x`. Parameters take the values that they have now.
    """
    require_cvxpy()
    from talweg.bridges.cvxpy.translation import Translation

    return Translation(problem).problem
