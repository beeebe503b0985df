"""Each task as a talweg user writes it. To profile a row, call `solve(ROWS[name]())`."""

import numpy as np

import talweg as tw
from benchmarks.task import Fit, Task


def build(task: Task) -> tuple[tw.Problem, tw.Variable, tw.Variable, tw.Parameter]:
    """The problem, with its coefficients, intercept and penalty weight."""
    x, c, mu = tw.Variable(task.design.shape[1]), tw.Variable(), tw.Parameter(task.mus[0])
    prediction = task.design @ x + c if task.intercept else task.design @ x
    if task.model == "lasso":
        loss = 0.5 * tw.sum_squares(prediction - task.response)
    else:
        loss = tw.sum(tw.softplus(-task.response * prediction))
    penalty = 0.5 * tw.sum_squares(x) if task.model == "l2 logistic" else tw.norm1(x)
    return tw.Problem(minimize=loss + mu * penalty), x, c, mu


def solve(task: Task) -> Fit:
    problem, x, c, mu = build(task)
    if task.is_path:
        path = problem.path(mu, task.mus)
        status = ", ".join(sorted({str(result.status) for result in path}))
        return Fit(path[x], path[c] if task.intercept else 0.0, status)
    result = problem.solve()
    return Fit(np.atleast_2d(result[x]), result[c] if task.intercept else 0.0, str(result.status))
