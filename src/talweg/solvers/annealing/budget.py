"""How much work annealing does. It never depends on the clock, so a seed repeats a search."""

import math
from typing import NamedTuple

import numpy as np

from talweg.solvers.annealing.settings import Annealing
from talweg.solvers.exploration import BLOCK_ENTRIES

#: A call of a Python function costs about as much as computing this many entries of an array.
CALL_COST = 2_000.0
#: For each unknown, the most evaluations of a costly function. Cheap ones get up to ten times more.
_EVALUATIONS = 3_000
#: No search is planned to compute more entries than this, at the default effort.
_MOST_ENTRIES = 1e9


class Budget(NamedTuple):
    chains: int
    #: The steps at one temperature.
    stage: int
    #: Evaluations: before the first number the search does not end, and at the second it does.
    least: float
    most: float

    @staticmethod
    def of(settings: Annealing, size: int, cost: float) -> "Budget":
        """`cost` is that of one evaluation, in entries of an array."""
        effort, lavishness, chains = settings.effort, 1.0, 1
        if settings.is_adaptive:
            lavishness = float(np.clip(CALL_COST / cost, 1, 10))
            # A step has a fixed cost, beside which many cheap points add little.
            chains = round(np.clip(3 * CALL_COST / cost, 8, 32 * max(20 / size, 1)))
        chains = settings.chains or chains
        most = effort * min(
            lavishness * _EVALUATIONS * (size + 1), max(_MOST_ENTRIES / max(cost, size), 10_000)
        )
        # Runs on few unknowns are short, and two of them too easily agree by chance.
        least = min(most / 3, effort * lavishness * 5_000 * min(10 / size, 1))
        least = most if effort > 1 else least
        if settings.steps is not None:
            least = most = chains * settings.steps
        # However large the problem, leave room for many temperatures and keep arrays small.
        stage = min(max(size, 4, 40 / chains), most / chains / 100, BLOCK_ENTRIES / (chains * size))
        return Budget(chains, math.ceil(stage), least, most)
