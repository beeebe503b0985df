"""The specialists in the lasso and logistic regression."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.row import UNLIMITED, Peer, ladder
from benchmarks.task import Array, Fit, Task


def centred(task: Task) -> tuple[Array, float]:
    """The response and lasso intercept. Exact because rows with one have centred columns."""
    mean = float(task.response.mean()) if task.intercept else 0.0
    return task.response - mean, mean


def adelie_path(
    task: Task, glm: Any, mus: Array, tol: float, threads: int, lead_in: int, **penalty: Any
) -> tuple[Any, Array]:
    """adelie's sparse coefficients and its intercepts, a row for each of `mus`."""
    import adelie as ad

    matrix = ad.matrix.sparse if task.is_sparse else ad.matrix.dense
    state = ad.grpnet(
        matrix(task.design, n_threads=threads),
        glm,
        **penalty,
        # Its screening is built for paths, so a short one can beat a cold start.
        lmda_path=np.append(mus[0] * 2.0 ** np.arange(lead_in, 0, -1), mus),
        intercept=task.intercept,
        tol=tol,
        irls_tol=tol,
        max_iters=100 * UNLIMITED,
        n_threads=threads,
        early_exit=False,
        progress_bar=False,
    )
    return state.betas[lead_in:], state.intercepts[lead_in:]


def adelie(task: Task, tol: float, threads: int, lead_in: int = 0) -> Fit:
    import adelie as ad

    y = task.response
    glm = ad.glm.gaussian(y) if task.model.name == "lasso" else ad.glm.binomial((y + 1) / 2)
    alpha = 0 if task.model.name == "l2 logistic" else 1
    return Fit(*adelie_path(task, glm, task.mean_loss_mus, tol, threads, lead_in, alpha=alpha))


def adelie_gram(task: Task, tol: float) -> Fit:
    import adelie as ad

    A, (y, mean) = task.design, centred(task)
    gram, mus = np.asfortranarray(A.T @ A / len(y)), task.mean_loss_mus
    state = ad.gaussian_cov(
        gram, A.T @ y / len(y), lmda_path=mus, tol=tol, early_exit=False, progress_bar=False
    )
    return Fit(state.betas, mean)


def sklearn_lasso(task: Task, tol: float, gram: bool = False) -> Fit:
    from sklearn.linear_model import lasso_path

    A, (y, mean) = task.design, centred(task)
    options = {"precompute": A.T @ A, "Xy": A.T @ y} if gram else {"precompute": False}
    options |= {"tol": tol, "max_iter": UNLIMITED, "copy_X": False, "check_input": False}
    return Fit(lasso_path(A, y, alphas=task.mean_loss_mus, **options)[1].T, mean)


def sklearn_lars(task: Task, tol: float) -> Fit:
    from sklearn.linear_model import lars_path

    (y, mean), mus = centred(task), task.mean_loss_mus
    knots, _, at_knots = lars_path(
        task.design, y, alpha_min=mus[-1], method="lasso", max_iter=UNLIMITED
    )
    # The solution is linear between knots.
    weights = np.array([np.interp(-mus, -knots, unit) for unit in np.eye(len(knots))])
    return Fit((at_knots @ weights).T, mean)


def sklearn_logistic(task: Task, tol: float, solver: str, threads: int | None = None) -> Fit:
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    model = LogisticRegression(
        C=1 / task.mus[0],
        l1_ratio=0 if task.model.name == "l2 logistic" else 1,
        fit_intercept=task.intercept,
        solver=solver,
        tol=tol,
        max_iter=UNLIMITED,
        random_state=0,
    )
    with config_context(assume_finite=True), threadpool_limits(threads):
        model.fit(task.design, task.response)
    return Fit(model.coef_, model.intercept_)


def skglm(task: Task, tol: float, strategy: str) -> Fit:
    from skglm import datafits, penalties, solvers

    A, lasso = task.design, task.model.name == "lasso"
    y, mean = centred(task) if lasso else (task.response, 0.0)
    intercept = task.intercept and not lasso
    method = solvers.AndersonCD if lasso else solvers.ProxNewton
    loss = datafits.Quadratic() if lasso else datafits.Logistic()
    n, p = A.shape
    x, prediction, rows = np.zeros(p + intercept), np.zeros(n), []
    for mu in task.mean_loss_mus:
        solver = method(max_iter=1_000, tol=tol, ws_strategy=strategy, fit_intercept=intercept)
        x = solver.solve(A, y, loss, penalties.L1(mu), x, prediction)[0]  # Updates prediction.
        rows.append(x.copy())
    stacked = np.array(rows)
    return Fit(stacked[:, :p], stacked[:, p] if intercept else mean)


def celer(task: Task, tol: float, prune: bool) -> Fit:
    from celer import celer_path

    y, mean = centred(task)
    kind, mus = (
        ("lasso", task.mean_loss_mus) if task.model.name == "lasso" else ("logreg", task.mus)
    )
    options = {"tol": tol, "max_iter": 1_000, "prune": prune, "use_PN": True}
    return Fit(celer_path(task.design, y, kind, alphas=mus, **options)[1].T, mean)


def liblinear(task: Task, tol: float) -> Fit:
    from liblinear.liblinearutil import problem, train

    data, p = problem(task.response, task.design), task.design.shape[1]
    solver = 0 if task.model.name == "l2 logistic" else 6
    bias = "-B 1 -R" if task.intercept else ""  # -R leaves the intercept unpenalised.
    rows = []
    for mu in task.mus:
        model = train(data, f"-q -s {solver} -c {1 / mu} -e {tol} {bias}")
        rows.append(np.ctypeslib.as_array(model.w, (p + task.intercept,)).copy())
    stacked = np.array(rows)
    return Fit(stacked[:, :p], stacked[:, p] if task.intercept else 0.0)


def is_lasso(task: Task) -> bool:
    return task.model.name == "lasso"


def is_tall_lasso(task: Task) -> bool:
    return is_lasso(task) and not task.is_sparse and task.design.shape[0] > task.design.shape[1]


def has_l1(task: Task) -> bool:
    return task.model.name != "l2 logistic"


def is_one_l1_fit(task: Task) -> bool:
    return has_l1(task) and not task.is_path


def is_small_lasso(task: Task) -> bool:
    return is_lasso(task) and not task.is_sparse and task.design.size < 1e6


def suits_celer(task: Task) -> bool:
    return is_lasso(task) or (has_l1(task) and not task.intercept)


AdeliePeer = partial(Peer, "adelie", tolerances=ladder(-1, -14), environment=".venv-adelie")
SklearnPeer = partial(Peer, "scikit-learn")
RowMajorSklearnPeer = partial(SklearnPeer, dense_layout="C", sparse_layout="csr")

PEERS = [
    SklearnPeer("Gram", partial(sklearn_lasso, gram=True), is_tall_lasso),
    *(
        RowMajorSklearnPeer(
            f"{solver}, {label}",
            partial(sklearn_logistic, solver=solver, threads=threads),
            lambda task: not has_l1(task),
        )
        for solver in ("lbfgs", "newton-cholesky", "newton-cg")
        for label, threads in (("1 thread", 1), ("all threads", None))
    ),
    AdeliePeer("Gram", adelie_gram, is_tall_lasso),
    AdeliePeer("2 threads", partial(adelie, threads=2)),
    AdeliePeer("1 thread", partial(adelie, threads=1)),
    AdeliePeer("2 threads, lead-in", partial(adelie, threads=2, lead_in=5), is_one_l1_fit),
    AdeliePeer("1 thread, lead-in", partial(adelie, threads=1, lead_in=5), is_one_l1_fit),
    Peer(
        "liblinear-official",
        "primal",
        liblinear,
        lambda task: not is_lasso(task),
        dense_layout="csr",
        sparse_layout="csr",
    ),
    RowMajorSklearnPeer(
        "liblinear",
        partial(sklearn_logistic, solver="liblinear"),
        lambda task: not (is_lasso(task) or task.intercept or task.is_path),
    ),
    Peer("skglm", "subdiff", partial(skglm, strategy="subdiff"), has_l1),
    Peer("celer", "pruned", partial(celer, prune=True), suits_celer),
    SklearnPeer("no Gram", sklearn_lasso, is_lasso),
    SklearnPeer("LARS", sklearn_lars, is_small_lasso, tolerances=(0.0,)),
]
