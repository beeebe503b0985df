"""The specialists in groups, many classes, quantiles, SVMs and basis pursuit."""

from functools import partial

import numpy as np

from benchmarks.data import GROUP_SIZE
from benchmarks.peers.fits import AdeliePeer, RowMajorSklearnPeer, adelie_path
from benchmarks.row import UNLIMITED, Peer, ladder
from benchmarks.task import Fit, Task


def adelie_groups(task: Task, tol: float, threads: int, lead_in: int, alpha: float = 1.0) -> Fit:
    """Least squares on groups of columns, or the multinomial loss with a group for each column."""
    import adelie as ad

    p, mus = task.shape[0], task.mean_loss_mus
    if task.response.ndim == 1:
        glm, groups = ad.glm.gaussian(task.response), {"groups": np.arange(0, p, GROUP_SIZE)}
    else:  # Its multinomial loss is a mean over the classes too.
        glm, groups = ad.glm.multinomial(task.response), {"penalty": np.ones(p)}
        mus = mus / task.shape[1]
    betas, intercepts = adelie_path(task, glm, mus, tol, threads, lead_in, alpha=alpha, **groups)
    return Fit(betas.toarray().reshape(-1, *task.shape), intercepts)


def skglm_groups(task: Task, tol: float, strategy: str, l1_share: float = 0.0) -> Fit:
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    n, p = task.design.shape
    indices, pointers = grp_converter(GROUP_SIZE, p)
    weights = np.full(p // GROUP_SIZE, (1 - l1_share) * np.sqrt(GROUP_SIZE))
    loss, x, prediction, rows = (
        datafits.QuadraticGroup(pointers, indices),
        np.zeros(p),
        np.zeros(n),
        [],
    )
    for mu in task.mean_loss_mus:
        if l1_share:
            penalty = penalties.WeightedL1GroupL2(
                mu, weights, np.full(p, l1_share), pointers, indices
            )
        else:
            penalty = penalties.WeightedGroupL2(mu, weights, pointers, indices)
        solver = solvers.GroupBCD(
            max_iter=1_000, tol=tol, ws_strategy=strategy, fit_intercept=False
        )
        x = solver.solve(task.design, task.response, loss, penalty, x, prediction)[0]
        rows.append(x.copy())
    return Fit(np.array(rows))


def sklearn_multinomial(task: Task, tol: float, solver: str, threads: int | None) -> Fit:
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    model = LogisticRegression(C=1 / task.mus[0], solver=solver, tol=tol, max_iter=UNLIMITED)
    with config_context(assume_finite=True), threadpool_limits(threads):
        model.fit(task.design, task.response.argmax(axis=1))
    return Fit(model.coef_.T[None], model.intercept_)


def statsmodels_quantile(task: Task, tol: float, q: float) -> Fit:
    from statsmodels.regression.quantile_regression import QuantReg

    design = np.c_[task.design, np.ones(len(task.response))]
    # Its default limit on iterations stays: at tight tolerances its iterates need not settle.
    estimate = QuantReg(task.response, design).fit(q, p_tol=tol).params
    return Fit(estimate[None, :-1], estimate[-1])


def liblinear_hinge(task: Task, tol: float) -> Fit:
    from liblinear.liblinearutil import problem, train

    model = train(problem(task.response, task.design), f"-q -s 3 -c {1 / task.mus[0]} -e {tol}")
    return Fit(np.ctypeslib.as_array(model.w, task.shape).copy()[None])


def sklearn_hinge(task: Task, tol: float) -> Fit:
    """LIBLINEAR's method, without the fixed limit on iterations of LIBLINEAR itself."""
    from sklearn import config_context
    from sklearn.svm import LinearSVC

    options = {"tol": tol, "max_iter": 100 * UNLIMITED, "random_state": 0}
    model = LinearSVC(loss="hinge", C=1 / task.mus[0], fit_intercept=False, **options)
    with config_context(assume_finite=True):
        return Fit(model.fit(task.design, task.response).coef_)


def rehline_hinge(task: Task, tol: float) -> Fit:
    from rehline import plqERM_Ridge

    model = plqERM_Ridge(loss={"name": "svm"}, C=1 / task.mus[0], tol=tol, max_iter=100 * UNLIMITED)
    model.fit(task.design, task.response)
    return Fit(model.coef_[None])


def spgl1(task: Task, tol: float) -> Fit:
    from spgl1 import spg_bpdn

    options = {"opt_tol": tol, "bp_tol": tol, "ls_tol": tol, "iter_lim": UNLIMITED}
    return Fit(spg_bpdn(task.design, task.response, task.mus[0], **options)[0][None])


def adelie(alpha: float) -> list[Peer]:
    return [
        AdeliePeer(
            label + ", lead-in" * bool(lead_in),
            partial(adelie_groups, threads=threads, lead_in=lead_in, alpha=alpha),
            lambda task, lead_in=lead_in: not (lead_in and task.is_path),
        )
        for lead_in in (0, 5)
        for label, threads in (("2 threads", 2), ("1 thread", 1))
    ]


def skglm(strategy: str, l1_share: float = 0.0) -> list[Peer]:
    return [Peer("skglm", strategy, partial(skglm_groups, strategy=strategy, l1_share=l1_share))]


def statsmodels(q: float) -> list[Peer]:
    fit = partial(statsmodels_quantile, q=q)
    return [Peer("statsmodels", "QuantReg", fit, tolerances=ladder(1, -4), dense_layout="C")]


SKLEARN_MULTINOMIAL = [
    RowMajorSklearnPeer(
        f"{solver}, {label}", partial(sklearn_multinomial, solver=solver, threads=threads)
    )
    for solver in ("lbfgs", "newton-cg", "newton-cholesky")
    for label, threads in (("1 thread", 1), ("all threads", None))
]
HINGE = [
    RowMajorSklearnPeer("liblinear", sklearn_hinge, tolerances=ladder(0, -7)),
    Peer("liblinear-official", "dual", liblinear_hinge, dense_layout="csr", sparse_layout="csr"),
    Peer("rehline", "dual", rehline_hinge, dense_layout="C", sparse_layout="csr"),
]
SPGL1 = [Peer("spgl1", "BPDN", spgl1, tolerances=ladder(-3, -10))]
