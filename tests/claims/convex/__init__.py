"""Models for the routes that prove a global optimum.

A model is drawn well scaled (`recipes`), restated in other units (`units`), written in one of its
spellings (`spelling`) and solved. The answer is evaluated in NumPy (`model`), and compared with
what other solvers find for the well-scaled twin (`reference`, `checks`).
"""

from dataclasses import replace
from functools import partial

from ..verdict import Verdict
from . import checks, recipes
from .spelling import Written
from .units import restated


def draw(recipe, rng):
    """A model as the user states it, as talweg is given it, and the options of its solve."""
    stated = restated(recipe(rng), rng)
    options = {"tol": rng.choice([1e-6, 1e-3, 1e-9], p=[0.9, 0.05, 0.05])}
    if rng.random() < 0.05:
        options["max_iter"] = int(rng.integers(1, 4))
    if rng.random() < 0.05 and stated.twin.is_convex and len(stated.model.terms[0].matrix) < 100:
        options["method"] = "conic"
    is_path = len(stated.twin.terms) > 1 and not stated.twin.is_solved and rng.random() < 0.06
    written = Written(stated.model, rng, is_path)
    if rng.random() < 0.1:
        start = stated.units * 10.0 ** rng.integers(-2, 7) * rng.standard_normal(stated.twin.size)
        pairs = zip(written.variables, stated.twin.spans, strict=True)
        options["start"] = {each: start[span].reshape(each.shape) for each, span in pairs}
    return stated, written, options


def _family(recipe, rng):
    stated, written, options = draw(recipe, rng)
    if written.factor is None:
        solved = [(stated, written.problem.solve(**options))]
    else:
        path = written.problem.path(written.factor, [4.0, 1.0, 0.125], **options)
        solved = [(_at(stated, factor), path[i]) for i, factor in enumerate(path.values)]
    for each, result in solved:
        faults = list(checks.faults(each, written, result, options["tol"]))
        # A limit that was asked for is no shortcoming, but its bound must still be true.
        status = "stopped" if result.status == "limit" and "max_iter" in options else result.status
        yield Verdict(result.method, status, faults, f"{each}. {result.message}")


def _at(stated, factor):
    return replace(stated, twin=stated.twin.weighted(factor), model=stated.model.weighted(factor))


FAMILIES = {recipe.__name__: partial(_family, recipe) for recipe in recipes.RECIPES}
