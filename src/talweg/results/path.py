"""The results of one problem at many values of a parameter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from talweg.arrays import Array
from talweg.results.result import Result
from talweg.results.text import preformatted, table


@dataclass(frozen=True, eq=False, repr=False)
class Path(Sequence[Result]):
    """One `Result` for each of `values`. `path[expression]` stacks their values, one row each."""

    name: str
    values: Array
    _results: tuple[Result, ...]

    @overload
    def __getitem__(self, item: int) -> Result: ...
    @overload
    def __getitem__(self, item: Any) -> Any: ...
    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, int | np.integer):
            return self._results[item]
        if isinstance(item, slice):
            return Path(self.name, self.values[item], self._results[item])
        if getattr(item, "in_blocks", False):  # Dask arrays are stacked without being computed.
            return np.stack([result[item] for result in self._results])
        stacked = np.empty((len(self), *getattr(item, "shape", ())))
        for i, result in enumerate(self._results):
            stacked[i] = result[item]
        return stacked

    def __iter__(self) -> Iterator[Result]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def objectives(self) -> Array:
        """One for each value; NaN where there is none, as for an infeasible problem."""
        return np.array([result._objective for result in self._results], float)

    def __repr__(self) -> str:
        lines = [(self.name, f"{'status':<12}{'objective':<18}{'gap':<10}nonzeros")]
        for i, (value, result) in enumerate(zip(self.values, self._results, strict=True)):
            if len(self) > 12 and 6 <= i < len(self) - 5:
                lines += [("...", f"{len(self) - 11} more")] * (i == 6)
                continue
            objective = "" if result._objective is None else f"{result._objective:.10g}"
            nonzeros = "" if result._values is None else np.count_nonzero(result._values.entries)
            text = f"{result.status:<12}{objective:<18}{result.certificate.gap:<10.1e}{nonzeros}"
            lines.append((np.array2string(np.asarray(value), precision=6, threshold=4), text))
        return table(lines)

    def _repr_html_(self) -> str:
        return preformatted(repr(self))
