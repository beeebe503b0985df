"""What a family reports of one result."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Verdict(NamedTuple):
    route: str
    status: str
    #: A sentence for each claim that was shown to be false.
    faults: Sequence[str] = ()
    #: What the model was, for whoever has to look into it.
    note: str = ""

    @property
    def is_unfinished(self):
        return self.status in ("limit", "failed")


#: One verdict for a solve, and one for each value of a path.
Family = Callable[[np.random.Generator], Iterable[Verdict]]
