"""Estimators on Dask arrays and memory maps; folds and starts on the workers of a cluster."""

import os
import struct

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold

import talweg as tw
from talweg import estimators
from talweg.errors import ModelError
from talweg.linear import row_blocks
from talweg.regression import Validation, dealing

da = pytest.importorskip("dask.array")

rng = np.random.default_rng(0)
X = rng.standard_normal((400, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 3]
SCORE = (X - X.mean(axis=0)) @ [1, 0.1, 0, -1]
Y, COUNTS = SCORE + rng.standard_normal(400), rng.poisson(np.exp(SCORE / 3))
TWO, THREE = np.where(Y > 0.8, "up", "down"), np.digitize(Y, [-1, 1])
WEIGHTS = rng.uniform(0, 2, 400) * (np.arange(400) >= 60)


def lazy(values, rows=(60, 0, 1, 339)):
    return da.from_array(values, (rows, *values.shape[1:]))


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (estimators.LinearRegression(), np.column_stack([Y, SCORE**2])),
        (estimators.Ridge(3.0), Y),
        (estimators.Lasso(0.1, standardize=True), Y),
        (estimators.BestSubset(2), Y),
        (estimators.ElasticNetCV(l1_ratio=[0.5, 1.0], alphas=10, cv=3), Y),
        (estimators.PoissonRegressor(alpha=0.1), COUNTS),
        (estimators.LogisticRegression(class_weight="balanced"), TWO),
        (estimators.LogisticRegression(), THREE),
        (estimators.LinearSVC(class_weight={0: 2.0}), THREE),
        (estimators.ClassifierCV(penalty="l1", alphas=5, cv=3), TWO),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_estimator_fits_dask_arrays_as_it_does_numpy(estimator, y):
    estimator = clone(estimator).set_params(tol=1e-10)
    expected = clone(estimator).fit(X, y, WEIGHTS)
    found = estimator.fit(lazy(X), lazy(y, (150, 250)), lazy(WEIGHTS, 400))
    assert found.status_ == "optimal"
    for name in "coef_", "intercept_", "objective_", "cv_errors_", "singular_":
        assert getattr(found, name, 0) == pytest.approx(getattr(expected, name, 0), 1e-4, 1e-6)
    predicted = found.predict(lazy(X))
    assert isinstance(predicted, da.Array)
    assert predicted.dtype == expected.predict(X).dtype
    assert predicted.compute().ravel().tolist() == pytest.approx(found.predict(X).ravel().tolist())


def test_errors_that_differ_by_rounding_choose_the_simplest_model():
    errors = np.array([[2.0], [1.0 + 2e-16], [1.0], [1.5]]).repeat(2, axis=1)
    assert Validation(None, None, np.array([4.0, 3.0, 2.0, 1.0]), errors, "min").alpha == 3


def test_a_dask_frame_keeps_its_names():
    frames, pandas = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    frame = frames.from_pandas(pandas.DataFrame(X, columns=list("abcd")).assign(y=Y, t=TWO), 3)
    found = estimators.Lasso(0.1).fit(frame[list("abcd")], frame.y)
    expected = estimators.Lasso(0.1).fit(X, Y).coef_
    assert found.named_coef_ == pytest.approx(dict(zip("abcd", expected, strict=True)))
    with pytest.raises(ModelError, match="same order"):
        found.predict(frame[list("dcba")])
    with pytest.raises(ModelError, match="'t' of the Dask frame is not numeric"):
        found.fit(frame[["a", "t"]], frame.y)
    classifier = estimators.LogisticRegression().fit(frame[["a", "d"]], frame.t)
    assert classifier.classes_.tolist() == ["down", "up"]


def test_what_cannot_run_by_blocks_is_refused():
    with pytest.raises(ModelError, match="two classes"):
        estimators.LinearSVC(multi_class="crammer_singer").fit(lazy(X), THREE)
    with pytest.raises(ModelError, match="in memory"):
        estimators.LassoCV(cv=KFold(3)).fit(lazy(X), lazy(Y))
    with pytest.raises(ModelError, match="hold each row out once"):
        estimators.LassoCV(cv=ShuffleSplit(3)).fit(lazy(X), Y)
    with pytest.raises(ModelError, match="NaN in block 3, row 39"):
        estimators.Lasso().fit(lazy(np.where(np.arange(400)[:, None] == 100, np.nan, X)), Y)


def test_a_large_memory_map_is_fitted_by_blocks_or_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(row_blocks, "LARGE_FILE", X.nbytes)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert estimators.Ridge().fit(mapped, Y).solver_ == "row-blocks"
    folds = KFold(3, shuffle=True, random_state=0)
    found, expected = (estimators.LassoCV(cv=folds).fit(each, Y) for each in (mapped, X))
    assert found.cv_errors_ == pytest.approx(expected.cv_errors_)
    assert found.predict(mapped) == pytest.approx(expected.predict(X))
    classifier = estimators.LinearSVC(multi_class="crammer_singer", class_weight="balanced")
    with pytest.warns(UserWarning, match="used whole"):
        found = clone(classifier).fit(mapped, THREE)
    assert found.coef_ == pytest.approx(classifier.fit(X, THREE).coef_)


@pytest.mark.parametrize("folds", [2, 3, 7])
def test_folds_that_are_dealt_by_rule(folds):
    y = np.append([2, 0, 1], rng.choice(3, 98, p=[0.6, 0.25, 0.15]))

    def dealt(rule):
        totals = dealing.counted(rule, y)
        whole = dealing.folds_of(rule, y, {}, totals)
        rest = dealing.folds_of(rule, y[40:], dealing.counted(rule, y[:40]), totals)
        assert (rest == whole[40:]).all()
        return whole

    for stratifies, splitter in (False, KFold), (True, StratifiedKFold):
        found = dealt(dealing.Consecutive(folds, stratifies))
        for fold, (_, rows) in enumerate(splitter(folds).split(y, y)):
            assert np.flatnonzero(found == fold).tolist() == rows.tolist()
    found = dealt(dealing.Shuffled(folds, True, 0))
    for rows in y == 0, y == 1, y == 2, y >= 0:
        assert np.ptp(np.bincount(found[rows], minlength=folds)) <= 1
    assert (found != dealt(dealing.Shuffled(folds, True, folds))).any()


@pytest.fixture
def on_cluster(cluster):
    """Call a function under joblib's Dask backend; and give the tasks that the workers ran."""
    from distributed import get_task_stream

    def run(function):
        with get_task_stream(cluster) as stream, joblib.parallel_config("dask", client=cluster):
            result = function()
        return result, [str(task["key"]) for task in stream.data]

    return run


@pytest.mark.parametrize("given", [X, np.tile(X, (3, 1)), lazy(X)], ids=["rows", "tall", "dask"])
def test_folds_are_fitted_on_the_workers(on_cluster, given):
    def fit():
        return estimators.LassoCV(cv=4, alphas=10).fit(given, np.resize(Y, len(given)))

    (found, tasks), expected = on_cluster(fit), fit()
    assert any("_score_fold" in key for key in tasks)
    assert found.cv_errors_ == pytest.approx(expected.cv_errors_, 1e-12)
    assert found.coef_ == pytest.approx(expected.coef_, 1e-12)


def test_starts_descend_on_the_workers(on_cluster):
    x = tw.Variable(2, lower=-5, upper=5, start=[4, 4])
    problem = tw.Problem(minimize=tw.sum(x**2 - 10 * tw.cos(2 * x + 0.3)))
    method = tw.methods.Multistart(12)
    (found, tasks), expected = (
        on_cluster(lambda: problem.solve(method=method)),
        problem.solve(method=method),
    )
    assert any("descend_from_start" in key for key in tasks)
    assert (found.status, found.message) == ("local", expected.message)
    assert found[x] == pytest.approx(expected[x], 1e-12)
    stopped, _ = on_cluster(lambda: problem.solve(method=method, max_iter=2))
    assert "10 starts left" in stopped.message


def test_a_plain_function_is_called_in_the_workers(on_cluster, cluster, tmp_path):
    def ripples(x):
        (tmp_path / str(os.getpid())).touch()
        (value,) = struct.unpack("d", x.tobytes())  # Which no trace can follow.
        return value**2 - 10 * np.cos(2 * value + 0.3)

    def search():
        return tw.minimize(ripples, [4.0], bounds=[(-5, 5)], method=tw.methods.Multistart(8))

    (found, _), expected = on_cluster(search), search()
    assert found.x == pytest.approx(expected.x, 1e-12)
    assert {int(path.name) for path in tmp_path.iterdir()} & set(cluster.run(os.getpid).values())
