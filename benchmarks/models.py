"""A task as a user of talweg, or of CVXPY, writes it. To profile a row: `solve(ROWS[name]())`.

Libraries are imported inside the functions because no one environment holds them all.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.task import Fit, Point, Task


def build(task: Task) -> tuple[Any, Any, Any, Any]:
    """The talweg problem, with its coefficients, intercept and `mu`."""
    import talweg as tw

    at = Point(
        task, tw.Variable(task.shape), tw.Variable(task.shape[1:]), tw.Parameter(task.mus[0])
    )
    objective, constraints = task.model.objective(tw, at), task.model.constraints(tw, at)
    return tw.Problem(minimize=objective, subject_to=constraints), at.x, at.c, at.mu


def solve(task: Task) -> Fit:
    problem, x, c, mu = build(task)
    if task.is_path:
        path = problem.path(mu, task.mus)
        return Fit(path[x], path[c] if task.intercept else 0.0, outcome(path))
    result = problem.solve()
    return Fit(result[x][None], result[c] if task.intercept else 0.0, outcome([result]))


def outcome(results: Iterable[Any]) -> str:
    pairs = {(result.status, result.method) for result in results}
    return ", ".join(f"{status} by {method}" for status, method in sorted(pairs))


def lower(task: Task) -> Fit:
    """Stop at the matrices that a conic solver takes."""
    from talweg.reformulate import conic
    from talweg.solving import Instance

    conic.lower(Instance(build(task)[0]._statement, {}).model)
    return Fit(None)


def build_cvxpy(task: Task) -> tuple[Any, Point]:
    import cvxpy as cp

    # A parameter slows CVXPY's first solve, so only a path has one.
    mu = cp.Parameter(nonneg=True) if task.is_path else task.mus[0]
    at = Point(task, cp.Variable(task.shape), cp.Variable(task.shape[1:]), mu)
    objective, constraints = task.model.objective(cp, at), task.model.constraints(cp, at)
    return cp.Problem(cp.Minimize(objective), constraints), at


def solve_cvxpy(task: Task, **options: Any) -> Fit:
    problem, at = build_cvxpy(task)
    coefficients, intercepts = [], []
    for mu in task.mus:
        if task.is_path:
            at.mu.value = mu
        problem.solve(warm_start=True, **options)
        coefficients.append(at.x.value)
        intercepts.append(at.c.value if task.intercept else 0.0)
    return Fit(np.array(coefficients, float), np.array(intercepts, float), problem.status)


def lower_cvxpy(task: Task, tol: float) -> Fit:
    build_cvxpy(task)[0].get_problem_data("CLARABEL")
    return Fit(None)


def solve_through_bridge(task: Task) -> Fit:
    import talweg.cvxpy  # noqa: F401

    return solve_cvxpy(task, method="talweg")
