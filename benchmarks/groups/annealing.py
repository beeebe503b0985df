"""Functions with many local minima, against SciPy's `dual_annealing`.

A row is a run from each of several seeds, and counts those that end at the global minimum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.row import Answer, Peer, Row, Score
from benchmarks.task import Array

SUCCESS = 1e-4  # Every other local minimum of these functions lies further above the least.


@dataclass(frozen=True)
class Landscape:
    function: Callable[[Any], Any]  # In NumPy's syntax, so that it serves numbers and variables.
    lower: Array
    upper: Array
    least: float = 0.0
    seeds: int = 20


def rastrigin(z: Any) -> Any:
    return 10 * z.size + np.sum(z**2 - 10 * np.cos(2 * np.pi * z))


def ackley(z: Any) -> Any:
    funnel = 20 * np.exp(-0.2 * np.sqrt(np.sum(z**2) / z.size))
    return 20 + np.e - funnel - np.exp(np.sum(np.cos(2 * np.pi * z)) / z.size)


def shifted(function: Callable[[Any], Any], edge: float, size: int = 20) -> Landscape:
    shift = np.random.default_rng(0).uniform(-edge / 2, edge / 2, size)
    return Landscape(lambda x: function(x - shift), np.full(size, -edge), np.full(size, edge))


def rotated(function: Callable[[Any], Any], edge: float, size: int) -> Landscape:
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((size, size)))[0]
    return replace(shifted(lambda z: function(rotation @ z), edge, size), seeds=10)


def schwefel(size: int) -> Landscape:
    edge, least = np.full(size, 500.0), -418.9828872724338 * size
    return Landscape(lambda x: -np.sum(x * np.sin(np.sqrt(abs(x)))), -edge, edge, least, seeds=10)


def lennard_jones(atoms: int, least: float) -> Landscape:
    first, second = np.triu_indices(atoms, 1)

    def energy(x: Any) -> Any:
        places = x.reshape((atoms, 3))
        attraction = np.sum((places[first] - places[second]) ** 2, axis=1) ** -3
        return 4 * np.sum(attraction**2 - attraction)

    return Landscape(energy, np.full(3 * atoms, -2.0), np.full(3 * atoms, 2.0), least, seeds=10)


def two_sines() -> Landscape:
    times = np.random.default_rng(0).uniform(0, 10, 60)

    def wave(p: Any) -> Any:
        return p[0] * np.sin(p[1] * times + p[2]) + p[3] * np.sin(p[4] * times + p[5])

    signal, upper = wave([2, 13.7, 1, 1.2, 31.1, 4]), np.array([5, 50, 2 * np.pi] * 2)
    return Landscape(lambda p: np.sum((wave(p) - signal) ** 2), np.zeros(6), upper, seeds=10)


def anneal(task: Landscape) -> Answer:
    import talweg as tw

    results = []
    for seed in range(task.seeds):
        x = tw.Variable(len(task.lower), lower=task.lower, upper=task.upper)
        result = tw.Problem(minimize=task.function(x)).solve(method="annealing", seed=seed)
        results.append((result[x], result.status))
    points, statuses = zip(*results, strict=True)
    return {"points": np.array(points), "status": ", ".join(sorted(set(statuses)))}


def dual_annealing(task: Landscape, tol: float) -> Answer:
    from scipy import optimize

    bounds = optimize.Bounds(task.lower, task.upper)
    run = partial(optimize.dual_annealing, task.function, bounds)
    return {"points": np.array([run(rng=seed).x for seed in range(task.seeds)])}


def score(task: Landscape, answer: Answer) -> Score:
    points = answer["points"]
    excesses = np.array([task.function(point) for point in points]) - task.least
    successes = int(np.sum(excesses <= SUCCESS))
    note = f"{successes} of {task.seeds} found"
    if successes < task.seeds:
        note += f", median excess {np.median(excesses):.2g}"
    outside = (points < task.lower) | (points > task.upper)
    return Score(violation=float(outside.any()), successes=successes, note=note)


PEERS = [Peer("scipy", "dual_annealing", dual_annealing, tolerances=(0.0,))]


def row(build: Callable[[], Landscape]) -> Row:
    return Row(
        build, anneal, PEERS, score, miniature=lambda: replace(build(), seeds=1), patience=120
    )


ROWS = {
    "shifted Rastrigin, 20 variables, 20 seeds": row(partial(shifted, rastrigin, 5.12)),
    "shifted Ackley, 20 variables, 20 seeds": row(partial(shifted, ackley, 32.768)),
    "rotated Rastrigin, 5 variables, 10 seeds": row(partial(rotated, rastrigin, 5.12, 5)),
    "rotated Ackley, 20 variables, 10 seeds": row(partial(rotated, ackley, 32.768, 20)),
    "Schwefel, 20 variables, 10 seeds": row(partial(schwefel, 20)),
    "Lennard-Jones cluster of 13, 10 seeds": row(partial(lennard_jones, 13, -44.326801)),
    "fit of two sines, 10 seeds": row(two_sines),
}
