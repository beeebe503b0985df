"""Rows that minimise a `Model` of a design matrix and a response, for one `mu` or a path."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import numeric
from benchmarks.models import solve
from benchmarks.row import Answer, Peer, Row, Score
from benchmarks.task import Fit, Model, Task


def score(task: Task, answer: Answer) -> Score:
    if "coefficients" not in answer:  # The work is not to solve.
        return Score()
    coefficients = answer["coefficients"]
    if coefficients.shape != (len(task.mus), *task.shape):
        raise ValueError(f"coefficients of shape {coefficients.shape}")
    points = task.points(coefficients, answer["intercepts"])
    return Score(
        [task.model.objective(numeric, at) for at in points],
        violation=[task.model.violation(at) for at in points],
    )


class DesignRow(Row):
    """Its sides are given a `Task` and return a `Fit`."""

    def __init__(
        self,
        model: Model,
        data: Callable[[], tuple[Any, ...]],  # The design, the response and perhaps the costs.
        peers: Sequence[Peer],
        mus: Sequence[float] = (1.0,),  # In the unit of the model's `mu_max`.
        intercept: bool = False,
        talweg: Callable[[Task], Any] = solve,
    ) -> None:
        super().__init__(
            lambda: Task(model, *data(), intercept=intercept).at(*mus), talweg, peers, score
        )
        self.model = model

    def save(self, task: Task, folder: Path) -> None:
        task.save(folder)

    def load(self, folder: Path) -> Task:
        return Task.load(folder, self.model)

    def warm_up(self, task: Task, peer: Peer) -> None:
        peer.fit(self.arrange(task.miniature(), peer), 1e-3)

    def arrange(self, task: Task, peer: Peer) -> Task:
        return task.in_layout(peer.sparse_layout if task.is_sparse else peer.dense_layout)

    def named(self, returned: Fit) -> Answer:
        rows = returned.coefficients
        if rows is None:
            return {"status": returned.status}
        dense = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        return {"coefficients": dense, "intercepts": returned.intercepts, "status": returned.status}
