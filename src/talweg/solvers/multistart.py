"""Descend from many starts, and keep the lowest verified minimum."""

import pickle
import sys
import time
import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import repeat, starmap
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status
from talweg.results.text import counted
from talweg.solvers.driver import Driver
from talweg.solvers.exploration import (
    NOWHERE_DEFINED,
    VERIFIED,
    InnerDriver,
    LocalSolver,
    Region,
    Sampler,
    check_count,
    checked,
    is_same_level,
)
from talweg.solvers.method import Method

#: Starts at which the model is undefined are replaced from at most this many pairs of samples.
_SAMPLES = 15
#: At most this many of the lowest descents that were cut short are taken up again.
_RESUMPTIONS = 3


@dataclass(frozen=True, eq=False)
class Multistart(Method):
    """A local method, run from many starts. The answer is the lowest minimum that it verifies.

    `starts` is their number: the problem's own start, then points spread over the bounds. Or it
    lists them, each as `solve` takes a `start`, or as the variables' entries end to end. `method`
    is a local method as `solve` takes one, and `max_iter` limits its iterations from each start.
    """

    route = name = "multistart"

    starts: Any = 30
    method: Method | str | None = None
    max_iter: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.starts, str | dict) or not np.iterable(self.starts):
            check_count(self.starts, "starts", ", or a list of points")
        else:
            object.__setattr__(self, "starts", tuple(self.starts))
            if not self.starts:
                raise ModelError("`starts` is empty: give at least one point, or their number.")
        if self.max_iter is not None:
            check_count(self.max_iter, "max_iter")
        if not isinstance(self.method, Method | str | None):
            raise ModelError(f"`method` is a name or an object of tw.methods, not {self.method!r}.")


def flat_start(given: Any, size: int) -> Array:
    point = np.asarray(given)
    if point.dtype.kind not in "biuf" or point.size != size or not np.isfinite(point).all():
        raise ModelError(
            f"Each of `starts` needs {counted(size, 'finite number')}, one for each unknown, "
            f"but one is {given!r}."
        )
    return point.astype(float).ravel()


def solve(
    form: Smooth, start: Array, settings: Multistart, driver: Driver, local: LocalSolver
) -> LocalAnswer:
    """One iteration is the whole descent from one start."""
    with np.errstate(all="ignore"):
        sampler = Sampler(form, driver)
        if isinstance(settings.starts, tuple):
            listed = [flat_start(each, form.size) for each in settings.starts]
            points = np.clip(listed, form.lower, form.upper)
            region = Region(points.min(axis=0), points.max(axis=0))
            points, objectives = _defined(points, sampler)
            skipped = len(listed) - len(points)
        else:
            start = np.clip(start, form.lower, form.upper)
            region, points, objectives = _spread(start, settings.starts, sampler)
            skipped = 0
        limit = driver.limit_reached()
        cause = f"Stopped at {limit}, before any descent." if limit else NOWHERE_DEFINED
        if not len(points):
            return LocalAnswer(Status.FAILED, None, None, message=cause)
        if limit:  # The lowest start stands in, unless constraints make "lowest" meaningless.
            chosen = 0 if len(form.is_equality) else objectives.argmin()
            answer = checked(form, points[chosen], driver.tol)
            return answer._replace(status=Status.LIMIT, message=cause)
        answers = _descents(form, points, settings, driver, local)
        best = min(answers, key=_rank)
        if best.status == Status.UNBOUNDED:
            return best
        typical = float(abs(objectives).min())
        others = [
            each
            for each in answers
            if not (is_same_level(best, each, typical) or region.is_same_point(best, each))
        ]
        notes = _summary(best, len(answers), others, driver.tol)
        if skipped:
            notes.append(f"The model is undefined at {counted(skipped, 'more start')}.")
        if len(answers) < len(points):
            left = counted(len(points) - len(answers), "start")
            notes.append(f"Stopped at {driver.limit_reached()}, with {left} left.")
        return best._replace(message=" ".join(filter(None, notes)))


def _descents(
    form: Smooth, points: Array, settings: Multistart, driver: Driver, local: LocalSolver
) -> list[LocalAnswer]:
    """An answer for each start, up to a limit or to one that is unbounded."""
    is_trial = settings.method is None and settings.max_iter is None
    answers: list[LocalAnswer] = []
    best, cut_short = LocalAnswer(Status.FAILED, None, None), []
    descent = _Descent(form, local, settings.max_iter, is_trial, driver.tol, driver.time_limit)
    with closing(_in_order(descent, points, driver)) as descents:
        for answer, is_cut_short in descents:
            answers.append(answer)
            cut_short += [len(answers) - 1] * is_cut_short
            best = min(best, answer, key=_rank)
            driver.record(np.nan if best.objective is None else best.objective, x=best.x)
            if driver.limit_reached() or answer.status == Status.UNBOUNDED:
                return answers
    for place in sorted(cut_short, key=lambda place: _rank(answers[place]))[:_RESUMPTIONS]:
        answer, best = answers[place], min(answers, key=_rank)
        is_promising = _rank(best)[0] > 0 or _rank(answer) < (1, *_rank(best)[1:])
        if answer.x is not None and is_promising and not driver.out_of_time():
            resumed = local(form, answer.x[: form.size], InnerDriver(driver, form))
            answers[place] = min(resumed, answer, key=_rank)
    return answers


@dataclass(frozen=True, eq=False)
class _Descent:
    """From one start, in this process or another."""

    form: Smooth
    local: LocalSolver
    max_iter: int | None
    is_trial: bool
    tol: float
    time_limit: float | None

    def __call__(self, point: Array, seed: int, began: float) -> tuple[LocalAnswer, bool]:
        """The answer, and whether a trial was cut short. The search `began` by the wall clock."""
        outer = Driver(self.tol, self.time_limit, seed=seed)
        outer.started -= time.time() - began
        form = self.form
        inner = (
            InnerDriver.on_trial(outer, form)
            if self.is_trial
            else InnerDriver(outer, form, self.max_iter)
        )
        with np.errstate(all="ignore"):
            answer = self.local(form, point, inner)
        is_limited = answer.status == Status.LIMIT and bool(inner.limit_reached())
        return answer, self.is_trial and is_limited


def _in_order(
    descent: _Descent, points: Array, driver: Driver
) -> Generator[tuple[LocalAnswer, bool]]:
    """On the processes of any `joblib.parallel_config`. Each start has random numbers of its own.

    Threads are not used, since they would share the form's work space.
    """
    seeds = driver.random.integers(2**62, size=len(points)).tolist()
    starts = zip(points, seeds, repeat(time.time() - driver.elapsed()))
    if not _has_processes():
        yield from starmap(descent, starts)
        return
    from joblib import Parallel, delayed

    packed = _packed(descent)
    tasks = (delayed(_descend_from_start)(packed, *start) for start in starts)
    results = Parallel(return_as="generator")(tasks)
    try:
        for result in results:  # noqa: UP028
            yield result
    finally:
        with warnings.catch_warnings():  # Of the starts that a limit leaves untried.
            warnings.filterwarnings("ignore", category=UserWarning, module="joblib")
            results.close()


def _packed(descent: _Descent) -> Array:
    """Pickled here, since the Dask backend waits for ever on a task that it cannot send.

    Each task then has a copy of its own, whatever threads a worker runs it on.
    """
    import cloudpickle

    try:
        return np.frombuffer(cloudpickle.dumps(descent), np.uint8)
    except (pickle.PicklingError, TypeError, AttributeError) as fault:
        raise ModelError(
            f"The model cannot be sent to joblib's workers ({fault}). Solve it outside "
            "`parallel_config`, or make its functions picklable."
        ) from None


def _descend_from_start(packed: Array, *start: Any) -> tuple[LocalAnswer, bool]:
    return pickle.loads(packed.tobytes())(*start)


def _has_processes() -> bool:
    if (joblib := sys.modules.get("joblib")) is None:
        return False
    backend, jobs = joblib.parallel.get_active_backend()
    is_suitable = backend.supports_return_generator and not getattr(backend, "uses_threads", False)
    return is_suitable and (jobs or backend.default_n_jobs) != 1


def _defined(points: Array, sampler: Sampler) -> tuple[Array, Array]:
    """Those points at which the model has a value, and the objective there."""
    values = sampler.values(points)
    is_defined = np.isfinite(values).all(axis=1)
    return points[is_defined], values[is_defined, 0]


def _spread(start: Array, count: int, sampler: Sampler) -> tuple[Region, Array, Array]:
    """`count` starts, or as many as can be found within the model's domain."""
    found, random = [_defined(start[None], sampler)], sampler.driver.random
    region = Region.around(start, sampler)
    missing = count - len(found[0][0])
    wide = region.widened(sampler.form)
    distant = 0 if np.array_equal(wide.width, region.width) else missing // 3
    # Samples that are used whole stay evenly spread. Later ones make up for undefined starts.
    plan = [(region, missing - distant), (wide, distant)]
    for box, drawn in plan + [(region, max(count, 30)), (wide, max(count, 30))] * _SAMPLES:
        if missing > 0 and drawn and not sampler.driver.out_of_time():
            found.append(_defined(box.sample(drawn, random), sampler))
            missing -= len(found[-1][0])
    points, objectives = (np.concatenate(parts)[:count] for parts in zip(*found, strict=True))
    return region, points, objectives


def _rank(answer: LocalAnswer) -> tuple[float, ...]:
    """Finished answers come first, then feasible ones, each lowest first."""
    if answer.status == Status.UNBOUNDED:
        return (-1,)
    if answer.x is None or answer.objective is None or np.isnan(answer.objective):
        return (np.inf,)
    if answer.status in (*VERIFIED, Status.BEST_FOUND):
        return 0, answer.objective
    return (1, answer.objective) if answer.violation <= 1e-6 else (2, answer.violation)


def _summary(best: LocalAnswer, tried: int, others: list[LocalAnswer], tol: float) -> list[str]:
    starts = counted(tried, "start")
    if _rank(best)[0] > 0:
        return [f"No minimum was verified from {starts}. From the most promising:", best.message]
    notes = [f"{tried - len(others)} of {starts} reached this value.", best.message]
    unfinished = [each for each in others if _rank(each)[0] == 1 and each.violation <= tol]
    lower = [each for each in unfinished if _rank(each)[1] < _rank(best)[1]]
    if lower:
        notes.append(
            f"From {counted(len(lower), 'start')} the method went lower, but verified no minimum: "
            + min(lower, key=_rank).message
        )
    return notes
