"""The estimators against their namesakes in scikit-learn, and under its own checks."""

import inspect
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model, svm
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from sklearn.utils.estimator_checks import check_estimator

import talweg as tw
from talweg import estimators

NAMESAKES = [name for name in estimators.__all__ if hasattr(linear_model, name)] + ["LinearSVC"]


def namesake(name):
    return getattr(svm if name == "LinearSVC" else linear_model, name)


def sample(count=90, width=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, width)) * rng.uniform(0.5, 2, width) + rng.random(width)
    y = X[:, 0] - 2 * X[:, 1] + 1.5 * rng.standard_normal(count) + 3
    responses = {
        "real": y,
        "column": y[:, None],
        "outputs": np.column_stack([y, X[:, 2] + rng.standard_normal(count)]),
        "counts": rng.poisson(np.exp(y / 4)),
        "binary": np.where(y > 2, "yes", "no"),
        "classes": np.digitize(y, np.quantile(y, [0.2, 0.6])) * 2 + 1,
    }
    return X, responses, rng.uniform(0.2, 3, count)


def reference(name, options, *data):
    """scikit-learn's fit, run to convergence."""
    if options == {"penalty": None}:  # Gone from scikit-learn 1.10.
        options = {"C": np.inf}
    theirs = namesake(name)(**options)
    tight = {"tol": 1e-11, "max_iter": 100_000}
    if name != "LinearRegression":
        theirs.set_params(**{key: tight[key] for key in tight.keys() & theirs.get_params()})
    with warnings.catch_warnings(action="ignore"):
        return theirs.fit(*data)


def assert_same_model(ours, theirs, tolerance=2e-5):
    assert {name for name in vars(theirs) if name[-1] == "_" != name[0]} <= set(dir(ours))
    for name in "coef_", "intercept_":
        mine, other = getattr(ours, name), getattr(theirs, name)
        assert np.shape(mine) == np.shape(other)
        np.testing.assert_allclose(mine, other, atol=tolerance * abs(theirs.coef_).max())


@pytest.mark.parametrize("name", estimators.__all__)
def test_scikit_learns_checks(name):
    estimator = getattr(estimators, name)()
    if name.endswith("CV"):
        estimator.set_params(alphas=[1, 4] if "Subset" in name else [0.1, 0.01], cv=2)
    with warnings.catch_warnings(action="ignore"):
        check_estimator(estimator)


@pytest.mark.parametrize("name", NAMESAKES)
def test_arguments_and_defaults_are_scikit_learns(name):
    ours, theirs = getattr(estimators, name), namesake(name)
    mine, other = ours().get_params(), theirs().get_params()
    assert other.keys() <= mine.keys()
    # Releases of scikit-learn differ in what they deprecate, and in their default solver.
    settled = {key for key in other if other[key] != "deprecated" and key != "solver"}
    assert {key: mine[key] for key in settled} == {key: other[key] for key in settled}
    for method in "__init__", "fit":
        mine, other = (
            [p.name for p in parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
            for parameters in (
                inspect.signature(getattr(c, method)).parameters for c in (ours, theirs)
            )
        )
        assert mine[: len(other)] == other


CASES = [
    ("LinearRegression", "real", {}),
    ("LinearRegression", "column", {}),
    ("LinearRegression", "outputs", {"fit_intercept": False}),
    ("LinearRegression", "outputs", {"positive": True}),
    ("Ridge", "real", {"alpha": 30.0}),
    ("Ridge", "column", {}),
    ("Ridge", "outputs", {"alpha": np.array([3.0, 50.0])}),
    ("Ridge", "real", {"positive": True, "fit_intercept": False}),
    ("Lasso", "real", {"alpha": 0.2, "selection": "random"}),
    ("Lasso", "column", {"alpha": 0.2}),
    ("Lasso", "outputs", {"alpha": 0.05, "positive": True}),
    ("ElasticNet", "real", {"alpha": 0.3, "l1_ratio": 0.2}),
    ("ElasticNet", "real", {"l1_ratio": 0.0, "fit_intercept": False}),
    ("QuantileRegressor", "real", {"quantile": 0.83, "alpha": 0.02}),
    ("PoissonRegressor", "counts", {"alpha": 0.3}),
    ("PoissonRegressor", "counts", {"alpha": 0.0, "fit_intercept": False}),
    ("LogisticRegression", "binary", {"C": 0.3, "class_weight": "balanced"}),
    ("LogisticRegression", "binary", {"C": np.inf}),
    ("LogisticRegression", "binary", {"C": 0.2, "l1_ratio": 1, "solver": "saga"}),
    ("LogisticRegression", "binary", {"solver": "liblinear", "intercept_scaling": 0.4}),
    ("LogisticRegression", "classes", {"class_weight": {1: 3.0, 5: 0.5}}),
    ("LogisticRegression", "classes", {"penalty": None}),
    ("LogisticRegression", "classes", {"C": 0.2, "l1_ratio": 0.4, "solver": "saga"}),
    ("LogisticRegression", "classes", {"fit_intercept": False}),
    ("LinearSVC", "binary", {"C": 0.1, "class_weight": {"yes": 2.0}}),
    ("LinearSVC", "binary", {"loss": "hinge", "intercept_scaling": 3.0}),
    ("LinearSVC", "binary", {"penalty": "l1", "C": 0.05}),
    ("LinearSVC", "binary", {"multi_class": "crammer_singer", "C": 0.05}),
    ("LinearSVC", "classes", {"class_weight": "balanced"}),
    ("LinearSVC", "classes", {"fit_intercept": False, "loss": "hinge"}),
    ("LinearSVC", "classes", {"multi_class": "crammer_singer", "class_weight": {1: 2.0}}),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "response", "options"), CASES, ids=str)
def test_changing_the_import_gives_the_same_model(name, response, options, weighted):
    X, responses, weights = sample()
    y, weights = responses[response], weights if weighted else None
    theirs = reference(name, options, X, y, weights)
    for design in X, sp.csr_array(X):
        ours = getattr(estimators, name)(**options).fit(design, y, weights)
        assert ours.status_ == "optimal"
        assert ours.certificate_.gap <= 1e-6
        if design is X:
            assert_same_model(ours, theirs)
        assert ours.predict(design).shape == theirs.predict(X).shape
        assert ours.score(design, y) == pytest.approx(theirs.score(X, y), abs=1e-5)
    if name == "LogisticRegression":
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("shape", ["wide", "repeated", "constant"])
def test_the_shortest_solution_leaves_the_intercept_out(shape, unit):
    X, responses, weights = sample(20, 40 if shape == "wide" else 5)
    X[:, -1] = {"wide": X[:, -1], "repeated": 4 - X[:, 0], "constant": 2.0}[shape]
    data = X * unit, responses["real"], weights
    ours, theirs = (
        estimators.LinearRegression().fit(*data),
        reference("LinearRegression", {}, *data),
    )
    np.testing.assert_allclose(ours.coef_ * unit, theirs.coef_ * unit, atol=1e-8)
    np.testing.assert_allclose(ours.singular_ / unit, theirs.singular_ / unit, atol=1e-5)
    assert ours.intercept_ == pytest.approx(theirs.intercept_)
    assert ours.rank_ == theirs.rank_


@pytest.mark.parametrize("size", [(60, 8), (40, 70), (1500, 8)], ids=str)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {}),
        (
            "LassoCV",
            {
                "positive": True,
                "fit_intercept": False,
                "cv": KFold(3, shuffle=True, random_state=0),
            },
        ),
        (
            "LassoCV",
            {"alphas": [0.1, 1.0, 0.01], "cv": ShuffleSplit(3, random_state=0), "n_jobs": 2},
        ),
        ("ElasticNetCV", {"l1_ratio": [0.3, 1.0]}),
    ],
)
def test_cross_validation_is_scikit_learns(name, options, size):
    X, responses, weights = sample(*size)
    options, data = {"alphas": 12, "eps": 1e-2} | options, (X, responses["real"], weights)
    ours, theirs = getattr(estimators, name)(**options).fit(*data), reference(name, options, *data)
    assert_same_model(ours, theirs)
    for attribute in "alphas_", "alpha_", "mse_path_":
        mine, other = getattr(ours, attribute), getattr(theirs, attribute)
        np.testing.assert_allclose(mine, other, rtol=1e-5, strict=True)
    assert getattr(ours, "l1_ratio_", None) == getattr(theirs, "l1_ratio_", None)


def test_a_splitter_is_given_the_groups_of_rows():
    X, responses, _ = sample()
    y, groups = responses["real"], np.arange(90) % 7
    ours = estimators.LassoCV(alphas=5, cv=GroupKFold(3)).fit(X, y, groups=groups)
    theirs = reference(
        "LassoCV", {"alphas": 5, "cv": list(GroupKFold(3).split(X, y, groups))}, X, y
    )
    np.testing.assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-6)


def test_a_warm_start_resumes_and_survives_a_change_of_shape():
    X, responses, _ = sample(200, 900)
    y = responses["real"]
    model = estimators.Lasso(0.05, warm_start=True).fit(X, y)
    cold, iterations = model.coef_, model.n_iter_
    assert model.fit(X, y).n_iter_ < iterations
    np.testing.assert_allclose(model.coef_, cold, atol=1e-5)
    assert model.fit(X[:, :5], y).coef_.shape == (5,)


def test_a_limit_warns_and_shows_in_the_certificate():
    X, responses, _ = sample(200, 900)
    with pytest.warns(tw.ConvergenceWarning, match="max_iter=1"):
        model = estimators.Lasso(0.01, max_iter=1).fit(X, responses["real"])
    assert model.status_ == "limit"
    assert model.certificate_.gap > 1e-6


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("classes", [2, 3])
def test_separable_classes_give_a_classifier_and_a_warning(classes, unit):
    X = sample()[0]
    y = np.digitize(X[:, 0] + X[:, 1], [0.0, 2.0][: classes - 1])
    with pytest.warns(tw.ConvergenceWarning, match="separable"):
        model = estimators.LogisticRegression(C=np.inf).fit(X * unit, y)
    assert model.status_ == "unattained"
    assert model.score(X * unit, y) == 1


def test_only_the_estimators_need_scikit_learn():
    program = (
        "import sys; sys.modules['sklearn'] = sys.modules['pandas'] = None\n"
        "from talweg import regression as r\n"
        "data = r.Data([[1], [2], [4], [5]], [1, 2, 3, 5])\n"
        "print(r.cross_validate(r.Specification(), data, 2).fit.status)\n"
        "import talweg.estimators"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "optimal"
    assert "talweg[sklearn]" in done.stderr


def test_the_arguments_of_scikit_learn_1_10():
    X, responses, _ = sample()
    by_alpha = estimators.LogisticRegression(alpha=4.0).fit(X, responses["binary"])
    assert_same_model(
        by_alpha, reference("LogisticRegression", {"C": 0.25}, X, responses["binary"])
    )
    with pytest.raises(ValueError, match="not both"):
        estimators.LogisticRegression(alpha=4.0, C=2.0).fit(X, responses["binary"])

    y = responses["counts"]
    net = estimators.PoissonRegressor(alpha=0.4, l1_ratio=0.5).fit(X, y)
    slopes, used = X.T @ (y - net.predict(X)) / len(y) - 0.2 * net.coef_, net.coef_ != 0
    np.testing.assert_allclose(slopes[used], 0.2 * np.sign(net.coef_[used]), atol=1e-7)
    assert 0 < abs(slopes[~used]).max() <= 0.2
