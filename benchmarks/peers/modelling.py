"""CVXPY, with each solver. It runs in talweg's environment, so both call the same builds."""

from functools import partial

from benchmarks.models import lower_cvxpy, solve_cvxpy
from benchmarks.row import UNLIMITED, Peer, ladder
from benchmarks.task import Fit, Task

#: For each solver: the options that set its tolerance, and any others.
OPTIONS: dict[str, tuple[list[str], dict[str, int]]] = {
    "Clarabel": (["tol_gap_abs", "tol_gap_rel", "tol_feas"], {}),
    "HiGHS": (["primal_feasibility_tolerance", "dual_feasibility_tolerance"], {}),
    "OSQP": (["eps_abs", "eps_rel"], {"max_iter": UNLIMITED}),
    "PIQP": (["eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"], {}),
    "SCS": (["eps_abs", "eps_rel"], {}),
}


def fit(task: Task, tol: float, solver: str) -> Fit:
    tolerances, others = OPTIONS[solver]
    return solve_cvxpy(task, solver=solver.upper(), **dict.fromkeys(tolerances, tol), **others)


CvxpyPeer = partial(Peer, "cvxpy", dense_layout="C", environment=None)
CVXPY_LOWERING = [CvxpyPeer("for Clarabel", lower_cvxpy, tolerances=(0.0,))]


def cvxpy(*solvers: str) -> list[Peer]:
    return [CvxpyPeer(s, partial(fit, solver=s), tolerances=ladder(-4, -10)) for s in solvers]
