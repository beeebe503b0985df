"""The engine for the generalised lasso: an interior point, then an exact finish on its knots."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.generalised import Answer, Duals, Generalised
from talweg.solvers.driver import Driver
from talweg.solvers.generalised import hats
from talweg.solvers.generalised.finish import finish, recedes
from talweg.solvers.generalised.interior import Iterate, Scaled
from talweg.solvers.generalised.rounding import fused, on_lattice
from talweg.solvers.generalised.systems import systems_for

_MOST_STEPS = 150
#: The finish is first tried when complementarity is this share of the costs, then each time that
#: has fallen by the next factor, down to the last share.
_FIRST_TRY, _FALL, _LAST_TRY = 3e-8, 1e-2, 1e-15
#: The most guesses of the knots in one finish.
_ROUNDS = 12
#: The iteration has stalled if complementarity does not halve in this many steps.
_STALL = 25


class Unattained(Exception):
    """The objective seems to fall for ever along some direction."""


def solve(form: Generalised, start: Array | None, driver: Driver) -> Answer:
    """The best answer found. It is not certified if the problem is infeasible or unbounded."""
    answers = []
    for system in systems_for(form.kinks, form.smooth.design):
        problem = Scaled(form, system)
        for answer, is_exact in _answers(problem, start, driver):
            answers.append(answer)
            if is_exact and answer.error <= driver.tol:
                break
        else:
            answer = min(answers, key=lambda each: (each.error, np.nan_to_num(each.objective)))
        if answer.error <= driver.tol and recedes(problem, answer.x):
            raise Unattained
        if answer.error <= driver.tol or driver.limit_reached():
            break
    return answer


def _answers(problem: Scaled, start: Array | None, driver: Driver) -> Iterator[tuple[Answer, bool]]:
    """Ever better answers, each with whether its knots are exact."""
    form = problem.form
    if start is not None and len(problem.anchor):
        yield from _from_knots_of(start, Scaled(form, problem.system), driver)
    if driver.max_iter is None and hats.applies(form):
        with suppress(np.linalg.LinAlgError):
            if found := hats.Hats(form).search(partial(_solve_short, driver=driver)):
                yield from _from_knots_of(found[0], Scaled(form, problem.system), driver, found[1])
    problem.warm_up(None, driver)
    terms = problem.units * form.kinks.absolute.apply(abs(problem.start))
    if problem.size <= 64 * EPSILON * terms.mean():  # A perfect fit, or a huge weight.
        yield from _from_knots_of(problem.start, Scaled(form, problem.system), driver)
    iterate, goal, past = Iterate(problem), _FIRST_TRY, [np.inf] * _STALL
    for _ in range(_MOST_STEPS):
        past.append(iterate.complementarity)
        if driver.limit_reached() or past[-1] > max(past[-_STALL:-1]) / 2:
            break
        last = iterate.x.copy(), iterate.y.copy()
        try:
            iterate.step()
        except (np.linalg.LinAlgError, ZeroDivisionError):
            break
        if not np.isfinite(iterate.complementarity + iterate.x.sum()):
            iterate.x, iterate.y = last
            break
        objective = iterate.objective()
        costs = min(abs(objective), problem.size * iterate.pairs) or problem.size
        share = iterate.complementarity / max(costs, 1e-6 * problem.size)
        driver.record(objective, share, iterate.x)
        if share > goal or iterate.infeasibility.max() > 1e-3 or problem.lag > 0.5:
            if share < EPSILON**2:
                break
            continue
        mean, anchor = iterate.complementarity / iterate.pairs, problem.anchor.copy()
        yield from _finished(problem, iterate.x, iterate.y, iterate.heading, mean, driver)
        problem.anchor = anchor
        if share < 1e-2 * driver.tol:
            yield _as_it_stands(iterate, driver), False
        if share < _LAST_TRY:
            return
        goal = _FALL * share
    yield _as_it_stands(iterate, driver), False


def _solve_short(form: Generalised, driver: Driver) -> Answer | None:
    answer = solve(form, None, driver.inner())
    return answer if answer.error <= driver.tol and not driver.limit_reached() else None


def _from_knots_of(
    x: Array, problem: Scaled, driver: Driver, heading: Array | None = None
) -> Iterator[tuple[Answer, bool]]:
    """A neighbour on a path often has nearly the right knots."""
    problem.warm_up(x, driver)
    form = problem.form
    u, sizes = form.kinks.apply(x) + form.offset, form.kinks.absolute.apply(abs(x))
    if heading is None:
        heading = np.where(abs(u) <= 64 * EPSILON * sizes, 0, np.sign(u)).astype(np.int8)
    heading[(problem.low == -np.inf) | ((heading > 0) & (problem.high == np.inf))] = 0
    for answer, _ in _finished(problem, x, np.zeros(len(u)), heading, 1e-9 * problem.size, driver):
        if answer.error <= min(driver.tol, 1e-10):
            driver.record(answer.objective, answer.gap, answer.x)
            yield answer, True


def _finished(
    problem: Scaled, x: Array, y: Array, heading: Array, mean: float, driver: Driver
) -> Iterator[tuple[Answer, bool]]:
    try:
        found = finish(problem, x, y, heading, mean, _ROUNDS, driver)
    except np.linalg.LinAlgError:
        return
    if found is not None:
        x, y, heading = found
        yield _snapped(problem.form, x, heading, problem.balanced(x, y, heading == 0), driver), True


def _as_it_stands(iterate: Iterate, driver: Driver) -> Answer:
    problem, x = iterate.problem, iterate.x
    problem.follow(x)
    mean = iterate.complementarity / max(iterate.pairs, 1)
    resistance = np.where(iterate.resistance > 0, iterate.resistance, mean or problem.size)
    problem.factor(1 / (resistance + problem.softness))
    duals = problem.balanced(x, iterate.y, problem.units > 0)
    snapped = _snapped(problem.form, x, iterate.heading, duals, driver)
    return snapped if snapped.error <= driver.tol else problem.form.certify(x, duals)


def _snapped(form: Generalised, x: Array, heading: Array, duals: Duals, driver: Driver) -> Answer:
    """The answer with rows that are at their kinks, or all but, put there as exactly as can be."""
    u, sizes = form.kinks.apply(x) + form.offset, form.kinks.absolute.apply(abs(x))
    held = (heading == 0) | (abs(u) <= 4 * EPSILON * sizes)
    held &= (form.softness == 0) & (form.high > form.low)
    answers = []
    for point in _roundings(form, x, held):
        answers.append(answer := form.certify(point, duals))
        if max(answer.error, form.whole_gap(answer)) <= 1e-3 * driver.tol:
            break
    return min(answers, key=lambda each: (max(each.error, driver.tol), each.objective))


def _roundings(form: Generalised, x: Array, held: Array) -> Iterator[Array]:
    if (spline := on_lattice(form, x, held)) is not None:
        yield (pinned := fused(form, spline, held))
        if (pinned != spline).any():  # A pin may lie off the lattice.
            yield spline
    yield fused(form, x, held)
