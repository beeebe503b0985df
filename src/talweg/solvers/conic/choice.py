"""Which methods to put a program to, judged from its size and the fill of its factors."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from talweg.solvers.conic.backends import (
    BRIEF,
    Backend,
    Fill,
    clarabel,
    fill,
    highs,
    is_dense,
    piqp,
)
from talweg.solvers.conic.cholesky import cholesky
from talweg.solvers.conic.program import Program
from talweg.solvers.conic.substitution import Substitution
from talweg.solvers.driver import Driver

NAMES: dict[Backend, str] = {
    highs: "HiGHS",
    piqp: "PIQP",
    clarabel: "Clarabel",
    cholesky: "dense interior point",
}
#: PIQP cannot be interrupted, so beyond this many nonzeros it is not the first choice.
_UNINTERRUPTED = 500_000
#: A dense block with up to this many columns factors quickly.
_NARROW = 500
#: The operations in a factorisation by Clarabel that takes most of a second.
_LONG_FACTORISATION = 4e9
#: The numbers of columns and equalities for which dense factors are worth having, and brief.
_DENSE_SIZES = range(100, 4000)


def is_deaf(backend: Backend, program: Program) -> bool:
    """Whether the library could go for more than a second without hearing of a limit or Ctrl-C."""
    if backend is piqp:
        return program.nonzeros > _UNINTERRUPTED or (
            _may_fill(program) and fill(program).supernodal
        )
    # HiGHS does not listen while it presolves or finds a basis, nor Clarabel while it orders.
    is_vast = backend is not cholesky and program.nonzeros > _UNINTERRUPTED
    return is_vast or has_long_blocks(program)


def has_long_blocks(program: Program) -> bool:
    blocks = [rows.stop - rows.start for rows, _ in program.curved.matrices]
    return sum(size**3 / 3 for size in blocks) > _LONG_FACTORISATION


def _may_fill(program: Program) -> bool:
    return program.nonzeros > BRIEF and program.width > _NARROW and not is_dense(program)


def choose(program: Program, driver: Driver, own: bool, ray: bool) -> list[Backend]:
    """In the order in which they are likely to finish. Rays and conflicts prefer a vertex."""
    if program.curved.size > program.curved.round:
        return [clarabel]
    factors = cache(partial(fill, program))
    libraries = _libraries(program, driver, own, ray, factors)
    if not own or program.nonzeros <= 2 * BRIEF:
        return libraries
    fixed = np.r_[(program.low == program.high)[: program.flat], program.lower == program.upper]
    size = program.width + int(fixed.sum()) - 2 * len(Substitution(program).names)
    if size not in _DENSE_SIZES or (libraries[0] is piqp and size <= _NARROW):
        return libraries
    share = 1 / 3 if program.curved.size else 1 / 8  # Cones add much to a dense iteration.
    filled = is_dense(program) or factors().entries > share * size**2
    return [cholesky, *libraries] if filled else libraries


def _libraries(
    program: Program, driver: Driver, own: bool, ray: bool, factors: Callable[[], Fill]
) -> list[Backend]:
    if program.curved.size:
        return [clarabel]
    # PIQP has no point to show if it is stopped.
    brief = program.nonzeros <= (_UNINTERRUPTED if driver.time_limit is None else BRIEF)
    if program.curvature is not None:
        # Once they fill in, PIQP's sparse factors are several times slower.
        brief = brief and not (_may_fill(program) and factors().supernodal)
        return [piqp, clarabel] if brief else [clarabel, piqp]
    if ray and program.nonzeros > 10 * BRIEF:
        return [clarabel, highs]  # Usually there is none, which simplex is slow to find out.
    if own and program.nonzeros > 10 * BRIEF:
        # A few full columns make every simplex pivot dear, and an interior-point step cheap.
        counts = np.bincount(program.entries.columns)
        if np.count_nonzero(counts > 4) <= _NARROW:
            return [piqp, highs, clarabel] if brief else [clarabel, highs, piqp]
    return [highs, clarabel, piqp]
