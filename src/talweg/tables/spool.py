"""Tables set aside on disk, so that their files are parsed only once."""

import mmap
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile, gettempdir
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from talweg.tables.table import Column, Labels, Table, TableError

_lock = threading.Lock()
_spools: "weakref.WeakValueDictionary[str, _Spool]" = weakref.WeakValueDictionary()


class _Spool:
    """A file with no name, which goes when its tables do, or however the process ends."""

    def __init__(self) -> None:
        self.file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class _Stretch(NamedTuple):
    start: int
    dtype: np.dtype[Any]
    levels: Sequence[str] | None


@dataclass(frozen=True)
class Spooled:
    """It takes no memory. Sent to another process, it is set aside again there."""

    spool: _Spool
    offset: int
    size: int
    count: int
    rows: _Stretch
    columns: dict[str, _Stretch]

    def __len__(self) -> int:
        return self.count

    def __sizeof__(self) -> int:
        """What a scheduler should expect to move."""
        return self.size

    def __reduce__(self) -> tuple[Callable[..., "Spooled"], tuple[Any, ...]]:
        # In a file of its own, since a scheduler makes and drops such copies in every pass.
        return set_aside, (self.take(slice(None)), uuid.uuid4().hex)

    def take(self, rows: slice) -> Table:
        view = mmap.mmap(
            self.spool.file.fileno(), self.size, access=mmap.ACCESS_READ, offset=self.offset
        )

        def read(stretch: _Stretch, dtype: type) -> NDArray[Any]:
            stored = np.frombuffer(view, stretch.dtype, self.count, stretch.start)
            return stored[rows].astype(dtype, copy=False)

        columns: dict[str, Column] = {
            name: read(each, float)
            if each.levels is None
            else Labels(each.levels, read(each, np.intp))
            for name, each in self.columns.items()
        }
        return Table(columns, read(self.rows, np.intp))


def set_aside(table: Table, run: str) -> Spooled:
    """The tables of one `run` share a file."""
    arrays, stretches, size = [], [], 0
    for column in [table.rows, *table.columns.values()]:
        levels = column.levels if isinstance(column, Labels) else None
        arrays.append(_narrowed(column.codes if isinstance(column, Labels) else column))
        stretches.append(_Stretch(size, arrays[-1].dtype, levels))
        size += _rounded_up(arrays[-1].nbytes, 8)
    with _lock:
        try:
            spool = _spools.get(run) or _spools.setdefault(run, _Spool())
            offset = _rounded_up(spool.file.seek(0, 2), mmap.ALLOCATIONGRANULARITY)
            spool.file.seek(offset)
            for array in arrays:
                spool.file.write(array.data)
                spool.file.write(bytes(-array.nbytes % 8))
            spool.file.flush()
        except OSError as fault:
            raise TableError(
                f"The parsed table cannot be kept in {gettempdir()}: {fault.strerror}. It needs up "
                "to 8 bytes a cell. Set TMPDIR to a folder with more room."
            ) from None
    columns = dict(zip(table.columns, stretches[1:], strict=True))
    return Spooled(spool, offset, size, len(table), stretches[0], columns)


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """In the smallest type that holds them exactly."""
    if values.dtype.kind != "f":
        return values.astype(np.min_scalar_type(values.max()))
    with np.errstate(all="ignore"):
        for dtype in np.int8, np.float32:
            # The first few rule most columns out.
            if all(
                np.array_equal(part.astype(dtype), part, equal_nan=True)
                for part in (values[:50], values)
            ):
                return values.astype(dtype)
    return np.ascontiguousarray(values)


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
