"""Models for the routes that prove a global optimum.

A model is drawn well scaled (`recipes`), restated in other units (`units`), written in one of its
spellings (`spelling`) and solved. The answer is evaluated in NumPy (`model`), and compared with
what other solvers find for the well-scaled twin (`reference`, `checks`).
"""

from dataclasses import replace
from functools import partial

import talweg as tw

from ..verdict import Verdict
from . import checks, recipes
from .data import pick
from .spelling import Written
from .units import restated


def draw(family, rng):
    """A model as the user states it, as talweg is given it, and the options of its solve."""
    recipe = RECIPES.get(family) or pick(rng, *recipes.SUMS_OVER_ROWS)
    stated = restated(recipe(rng), rng)
    twin, options = stated.twin, {"tol": rng.choice([1e-6, 1e-3, 1e-9], p=[0.9, 0.05, 0.05])}
    if rng.random() < 0.05:
        options["max_iter"] = int(rng.integers(1, 4))
    if family == "stochastic":
        options["method"] = tw.methods.Stochastic(epochs=40)
    elif rng.random() < 0.05 and family in RECIPES and twin.is_convex and not twin.is_solved:
        options["method"] = "conic" if twin.copies == 1 else None
    is_path = len(twin.terms) > 1 and not twin.is_solved and rng.random() < 0.06
    written = Written(stated.model, rng, is_path=is_path, in_blocks=family == "blocks")
    if rng.random() < 0.1:
        start = stated.units * 10.0 ** rng.integers(-2, 7) * rng.standard_normal(twin.size)
        pairs = zip(written.variables, twin.spans, strict=True)
        options["start"] = {each: start[span].reshape(each.shape) for each, span in pairs}
    return stated, written, options


def _solved(stated, written, options):
    if written.factor is None:
        return [(stated, written.problem.solve(**options))]
    path = written.problem.path(written.factor, [4.0, 1.0, 0.125], **options)
    return [(_at(stated, factor), path[i]) for i, factor in enumerate(path.values)]


def _at(stated, factor):
    return replace(stated, twin=stated.twin.weighted(factor), model=stated.model.weighted(factor))


def _verdicts(family, rng):
    stated, written, options = draw(family, rng)
    try:
        solved = _solved(stated, written, options)
    except tw.ModelError:
        if family in RECIPES:
            raise
        solved = []  # Blocks and stochastic steps do not take every model and start.
        yield Verdict(family, "declined")
    for each, result in solved:
        faults = list(checks.faults(each, written, result, options["tol"]))
        # A limit that was asked for is no shortcoming, but its bound must still be true.
        is_asked = "max_iter" in options or family == "stochastic"
        status = "stopped" if result.status == "limit" and is_asked else result.status
        yield Verdict(result.method, status, faults, f"{each}. {result.message}")


RECIPES = {recipe.__name__: recipe for recipe in recipes.RECIPES}
FAMILIES = {name: partial(_verdicts, name) for name in [*RECIPES, "blocks", "stochastic"]}
