"""The three libraries behind one signature. Each is imported when it is first needed."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.entries import Entries
from talweg.interrupts import GRACE_SECONDS
from talweg.solvers.conic.program import Claim, Program, Proposal

#: A program with fewer nonzeros is over before anyone could interrupt it.
BRIEF = 2000
#: The outcome of a run that has no time for another iteration.
OUT_OF_TIME = "MaxTime"
#: The outcome of an attended run that was not begun, because each iteration would take too long.
TOO_LONG = "TooLong"
#: The entries of sparse factors that may take most of a second to work out.
_LONG_FILL = 5_000_000
_FIRST_PROCESS = os.getpid()
#: Each thread keeps a HiGHS object for brief programs: making one takes as long as solving them.
_kept = threading.local()


class Effort(NamedTuple):
    """How accurately a library should work, and for how long."""

    accuracy: float
    seconds: float
    iterations: int | None
    #: Told the objective and the gap after each iteration of a long run. True ends the run.
    report: Callable[[float, float], bool]
    #: Whether it runs in the user's process, and so must not go long without listening.
    attended: bool = False


@contextmanager
def _deferred_interrupt() -> Iterator[list[Any]]:
    """Hold Ctrl-C back until the library returns, since it cannot pass through a callback.

    The list is not empty once there has been one.
    """
    pending: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield pending
        return
    signal.signal(signal.SIGINT, lambda *arguments: pending.append(arguments))
    try:
        yield pending
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            handler(*pending[0])


def highs(program: Program, effort: Effort) -> Proposal:
    """A vertex of a linear program, by the simplex method or by interior point and crossover."""
    import highspy

    is_brief = program.nonzeros < BRIEF
    solver: Any = getattr(_kept, "highs", None) if is_brief else None
    solver = solver or highspy.Highs()  # type: ignore[no-untyped-call]
    options: dict[str, Any] = {
        "output_flag": False,
        "primal_feasibility_tolerance": max(effort.accuracy, 1e-10),
        "dual_feasibility_tolerance": max(effort.accuracy, 1e-10),
        "small_matrix_value": 1e-12,
        "time_limit": math.inf if is_brief else effort.seconds,  # Its clock counts earlier runs.
    }
    if is_brief:
        options["presolve"], _kept.highs = "off", solver
    elif program.nonzeros > 2 * BRIEF and program.linear.any() and effort.accuracy > 1e-11:
        options["solver"] = "ipm"  # Proofs of infeasibility, and second tries, keep to simplex.
    # On data that is nearly singular the simplex method can wander for ever.
    most = 30 * (program.height + program.width) + 1000
    most = most if effort.iterations is None else min(most, effort.iterations)
    options["simplex_iteration_limit"] = options["ipm_iteration_limit"] = min(most, 2**31 - 1)
    for name, value in options.items():
        solver.setOptionValue(name, value)
    rows, _, values, (height, width) = program.entries
    by_columns, minimise = highspy.MatrixFormat.kColwise, highspy.ObjSense.kMinimize
    solver.passModel(
        *(width, height, len(values), int(by_columns), int(minimise), 0.0),
        *(program.linear, program.lower, program.upper, program.low, program.high),
        *(program.entries.starts(), rows, values, np.zeros(width, np.int32)),
    )
    if is_brief:
        solver.run()
    else:
        with _deferred_interrupt() as pending:
            solver.cbSimplexInterrupt += lambda event: event.interrupt(bool(pending))
            solver.cbIpmInterrupt += lambda event: event.interrupt(bool(pending))
            solver.run()

    status, info = solver.getModelStatus().name, solver.getInfo()
    outcome = status[1:]
    iterations = max(info.simplex_iteration_count, 0) + max(info.ipm_iteration_count, 0)
    if status == "kInfeasible":
        _, found, ray = solver.getDualRay()
        return Proposal(Claim.INFEASIBLE, outcome, None, -ray if found else None, iterations, True)
    if status in ("kUnbounded", "kUnboundedOrInfeasible"):
        return Proposal(Claim.UNBOUNDED, outcome, iterations=iterations)
    solution = solver.getSolution()
    claim = Claim.SOLVED if status == "kOptimal" else Claim.UNFINISHED
    if not solution.value_valid:
        return Proposal(Claim.UNFINISHED, outcome, iterations=iterations)
    x, duals = np.array(solution.col_value), -np.array(solution.row_dual)
    return Proposal(claim, outcome, x, duals, iterations, claim is Claim.SOLVED)


def is_dense(program: Program) -> bool:
    return program.width * (program.width + program.height) <= max(2000, 3 * program.nonzeros)


def piqp(program: Program, effort: Effort) -> Proposal:
    """A proximal interior-point method, for a quadratic program. It cannot be stopped early."""
    import piqp as library

    height, width = program.height, program.width
    dense = is_dense(program)
    solver = library.DenseSolver() if dense else library.SparseSolver()
    settings = solver.settings
    settings.eps_abs = settings.eps_duality_gap_abs = effort.accuracy
    settings.eps_rel = settings.eps_duality_gap_rel = effort.accuracy / 10
    if effort.iterations is not None:
        settings.max_iter = effort.iterations

    equal = program.low == program.high
    equalities, ranges = equal.nonzero()[0], (~equal).nonzero()[0]
    curvature = program.curvature or _nothing(width)
    if dense:
        matrix = program.entries.dense()
        blocks = [curvature.dense(), matrix[equalities], matrix[ranges]]
    else:
        parts = curvature, program.entries.take_rows(equalities), program.entries.take_rows(ranges)
        blocks = [part.sparse() for part in parts]
    solver.setup(
        *(blocks[0], program.linear, blocks[1], program.high[equalities]),
        *(blocks[2], program.low[ranges], program.high[ranges], program.lower, program.upper),
    )
    outcome, result = solver.solve().name.removeprefix("PIQP_"), solver.result
    claims = {"PRIMAL_INFEASIBLE": Claim.INFEASIBLE, "DUAL_INFEASIBLE": Claim.UNBOUNDED}
    if outcome in claims:
        return Proposal(claims[outcome], outcome, iterations=result.info.iter)
    duals = np.empty(height)
    duals[equalities], duals[ranges] = result.y, result.z_u - result.z_l
    claim = Claim.SOLVED if outcome == "SOLVED" else Claim.UNFINISHED
    return Proposal(claim, outcome, np.array(result.x), duals, result.info.iter)


def _clarabel_solver(program: Program, effort: Effort) -> tuple[Any, Array, Array]:
    """The solver, set up; the row or coordinate behind each of its rows; and their signs."""
    import clarabel as library

    # Clarabel has neither ranges nor bounds, so each finite limit becomes a row.
    rows, columns, values, (height, width) = program.entries
    every = np.arange(width)
    quantities = Entries(
        np.concatenate((rows, height + every)),
        np.concatenate((columns, every)),
        np.concatenate((values, np.ones(width))),
        (height + width, width),
    )
    low = np.concatenate((program.low, program.lower))
    high = np.concatenate((program.high, program.upper))
    ranged, equal = low < high, low == high
    equal[program.flat : height] = False
    equalities = equal.nonzero()[0]
    floors, ceilings = (ranged & (low > -1e19)).nonzero()[0], (ranged & (high < 1e19)).nonzero()[0]
    order = np.concatenate((equalities, floors, ceilings, np.arange(program.flat, height)))
    signs = np.ones(len(order))
    signs[len(equalities) : len(equalities) + len(floors)] = -1.0
    offset = np.where(signs > 0, high[order], -low[order])
    matrix = _gather(quantities, order, signs)

    curved = program.curved.cones
    cones = [
        library.ZeroConeT(len(equalities)),
        library.NonnegativeConeT(len(floors) + len(ceilings)),
        *map(library.SecondOrderConeT, curved.second_order),
        *[library.ExponentialConeT()] * curved.exponential,
        *map(library.PowerConeT, curved.power),
        *map(library.PSDTriangleConeT, curved.semidefinite),
    ]
    settings = library.DefaultSettings()
    settings.verbose, settings.time_limit = False, effort.seconds
    if os.getpid() != _FIRST_PROCESS:  # After a fork it would wait for its parent's threads.
        settings.max_threads = 1
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = effort.accuracy
    if effort.accuracy < 1e-10:
        # Shorter steps stay nearer the central path, which the nonsymmetric cones need.
        settings.max_step_fraction, settings.static_regularization_constant = 0.9, 1e-10
    elif program.nonzeros > BRIEF and program.curved.size == program.curved.round:
        # A first try: our units need no more scaling, and the polish supplies the last digits.
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 10 * effort.accuracy
        settings.equilibrate_enable = False
        settings.iterative_refinement_reltol = settings.iterative_refinement_abstol = 1e-9
    if effort.iterations is not None:
        settings.max_iter = effort.iterations
    curvature = program.curvature or _nothing(width)
    triangle = _compressed(curvature.where(curvature.rows <= curvature.columns))
    solver = library.DefaultSolver(
        triangle, program.linear.tolist(), _compressed(matrix), offset.tolist(), cones, settings
    )
    return solver, order, signs


class Fill(NamedTuple):
    """Of the sparse factors of a program's Newton equations."""

    entries: int
    #: Whether they are so dense that Clarabel would use its supernodal method.
    supernodal: bool


def fill(program: Program) -> Fill:
    solver, _, _ = _clarabel_solver(program, Effort(1e-8, math.inf, None, lambda *_: False))
    factors = solver.get_info().linsolver
    return Fill(factors.nnzL, factors.name != "qdldl")


def clarabel(program: Program, effort: Effort) -> Proposal:
    """A homogeneous interior-point method, for any cones."""
    deadline = time.perf_counter() + effort.seconds  # Its own clock misses the conversions.
    solver, order, signs = _clarabel_solver(program, effort)
    height, width = program.height, program.width
    last, late = time.perf_counter(), False
    may_fill = effort.attended and program.nonzeros > BRIEF
    if may_fill and solver.get_info().linsolver.nnzL > _LONG_FILL:
        return Proposal(Claim.UNFINISHED, TOO_LONG)
    if program.nonzeros < BRIEF and not program.curved.matrices:
        solution = solver.solve()
    else:
        with _deferred_interrupt() as pending:

            def should_stop(info: Any) -> bool:
                nonlocal last, late
                now = time.perf_counter()
                # The next iteration will take as long as the last.
                last, late = now, max(now, 2 * now - last - GRACE_SECONDS) >= deadline
                stopped = info.iterations > 0 and effort.report(info.cost_primal, math.nan)
                return bool(pending) or late or stopped

            solver.set_termination_callback(should_stop)
            solution = solver.solve()

    outcome = OUT_OF_TIME if late else str(solution.status)
    claim = {
        "Solved": Claim.SOLVED,
        "PrimalInfeasible": Claim.INFEASIBLE,
        "DualInfeasible": Claim.UNBOUNDED,
    }.get(outcome.removeprefix("Almost"), Claim.UNFINISHED)
    duals = np.bincount(order, signs * solution.z, height + width)[:height].astype(float)
    return Proposal(claim, outcome, np.array(solution.x), duals, solution.iterations)


def _nothing(width: int) -> Entries:
    none = np.empty(0, np.intp)
    return Entries(none, none, np.empty(0), (width, width))


def _gather(matrix: Entries, order: Array, signs: Array) -> Entries:
    """The rows in `order`, times `signs`, sorted for CSC. A row may appear once with each sign."""
    places = np.full((2, matrix.shape[0]), -1)
    places[(signs < 0).astype(np.intp), order] = np.arange(len(order))
    places = places[:, matrix.rows]
    present = places >= 0
    rows, entries = places[present], present.nonzero()[1]
    columns = matrix.columns[entries]
    sort = (columns * len(order) + rows).argsort(kind="stable")
    values = matrix.values[entries] * signs[rows]
    return Entries(rows[sort], columns[sort], values[sort], (len(order), matrix.shape[1]))


def _compressed(matrix: Entries) -> Any:
    """The attributes that Clarabel reads from a CSC matrix. It reads lists fastest."""
    return SimpleNamespace(
        data=matrix.values.tolist(),
        indices=matrix.rows.tolist(),
        indptr=matrix.starts().tolist(),
        shape=matrix.shape,
        has_canonical_format=True,
    )


Backend = Callable[[Program, Effort], Proposal]
