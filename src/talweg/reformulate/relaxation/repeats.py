"""Find calls that were written twice. They have to share a variable, or the bound is weaker."""

from collections import defaultdict

import numpy as np

from talweg.arrays import Array, spread
from talweg.functions.elementary import Times
from talweg.reformulate.affine import Affine, Call, Source, same


class Repeats:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._probes: dict[Source, Array] = {}
        self._first: dict[Call, Call] = {}
        self._alike: dict[object, list[Call]] = defaultdict(list)

    def first(self, each: Call) -> Call:
        """The earliest call seen that is the same as this one."""
        if each not in self._first:
            marks = frozenset(map(self._mark, each.args))
            alike = self._alike[each.function, each.size, marks]
            twin = next((other for other in alike if _same_arguments(each, other)), each)
            alike += [each] * (twin is each)
            self._first[each] = twin
        return self._first[each]

    def _mark(self, form: Affine) -> int:
        """A hash of the form's value at a random point, so that few pairs need comparing."""
        value = spread(form.offset, form.size)
        for written, linear in form.terms.items():
            source = self._first.get(written, written) if isinstance(written, Call) else written
            if source not in self._probes:
                self._probes[source] = self._random.random(source.size)
            value = value + linear.apply(self._probes[source])
        return hash(np.frexp(value)[0].astype(np.float32).tobytes())


def _same_arguments(a: Call, b: Call) -> bool:
    orders = [b.args, b.args[::-1]] if isinstance(a.function, Times) else [b.args]
    return np.array_equal(a.starts, b.starts) and any(  # type: ignore[arg-type]
        all(map(same, a.args, args)) for args in orders
    )
