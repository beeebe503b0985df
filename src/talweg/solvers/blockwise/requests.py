"""Let many fits share each pass over the blocks.

A fit is a generator. It yields a request for what it next needs of the rows, and is sent the
answer once a pass has served it along with the requests of all the others.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from talweg.forms.block_centring import Centring
from talweg.forms.block_duality import Falling, without
from talweg.forms.block_rows import over_pieces
from talweg.forms.blockwise import SmoothRows, Sweep


class Task(Protocol):
    def __call__(self, rows: SmoothRows) -> Any: ...

    def merge(self, first: Any, second: Any, /) -> Any: ...


class Request(NamedTuple):
    task: Task
    #: The rows that have receded, and are left out.
    separated: tuple[Falling, ...]


Found = TypeVar("Found")
Steps: TypeAlias = Generator[Request, Any, Found]


@dataclass(frozen=True)
class _Batch:
    requests: list[Request]
    centring: Centring

    def __call__(self, rows: SmoothRows) -> list[Any]:
        rows = self.centring.applied(rows)
        return [(type(task).merge, task(without(rows, gone))) for task, gone in self.requests]


def _merged(first: list[Any], second: list[Any]) -> list[Any]:
    return [(merge, merge(a, b)) for (merge, a), (_, b) in zip(first, second, strict=True)]


def serve(sweep: Sweep, requests: list[Request], centring: Centring) -> list[Any]:
    return [answer for _, answer in over_pieces(sweep, _Batch(requests, centring), _merged)]
