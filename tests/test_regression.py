"""The regression core and the general estimators, against models written out by hand."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import LinearConstraint
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import talweg as tw
from talweg import estimators, regression
from talweg.regression import Data, Specification

GROUPS = np.array([0, 0, 0, 1, 1, 2])


def sample(count=80):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((count, 6)) * [1, 2, 0.5, 3, 1, 1] + 1
    y = X @ [1, -0.5, 0, 0, 0, 0.7] + rng.standard_normal(count)
    return X, y, rng.uniform(0.5, 2, count), 0.3 * rng.standard_normal(count)


def frame(count=120):
    rng = np.random.default_rng(2)
    columns = {
        "size": 100 * rng.standard_normal(count),
        "colour": rng.choice(["red", "green", "blue"], count).tolist(),
        "noise": rng.choice(["a", "b", "c", "d"], count).tolist(),
        "age": rng.integers(0, 9, count),
    }
    y = columns["size"] / 50 + 3 * (np.array(columns["colour"]) == "red")
    return columns, y + 0.3 * rng.standard_normal(count)


@pytest.mark.parametrize("penalty", ["l2", "elasticnet", "sparse_group"])
@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "poisson", "logistic", "hinge"])
def test_the_objective_is_as_documented(loss, penalty):
    cp = pytest.importorskip("cvxpy")
    X, y, weights, offset = sample()
    if loss in ("poisson", "logistic", "hinge"):
        y = np.floor(np.exp(y / 3)) if loss == "poisson" else 1.0 * (y > 1)
    factors, scales = (
        np.array([2, 2, 2, 0, 0, 1.0]),
        np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal()),
    )
    w, c = cp.Variable(6), cp.Variable()
    e, u = X @ w + c + offset, cp.multiply(scales, w)
    losses = {
        "squared": cp.square(e - y) / 2,
        "huber": cp.huber(e - y, 0.8) / 2,
        "quantile": cp.maximum(0.7 * (y - e), 0.3 * (e - y)),
        "poisson": cp.exp(e) - cp.multiply(y, e) + y * np.log(np.maximum(y, 1)) - y,
        "logistic": cp.logistic(e) - cp.multiply(y, e),
        "hinge": cp.pos(1 - cp.multiply(2 * y - 1, e)),
    }
    l1, l2 = factors @ cp.abs(u), factors @ cp.square(u) / 2
    penalties = {
        "l2": l2,
        "elasticnet": 0.3 * l1 + 0.7 * l2,
        "sparse_group": 0.3 * l1 + 0.7 * (2 * 3**0.5 * cp.norm(u[:3]) + cp.abs(u[5])),
    }
    objective = weights @ losses[loss] / weights.sum() + 0.05 * penalties[penalty]
    limits = [w[5] <= 0.1, w[0] + w[3] == 0.5, w[1] - w[2] >= -0.2]
    expected = cp.Problem(cp.Minimize(objective), limits).solve("CLARABEL")

    rows = LinearConstraint([[1, 0, 0, 1, 0, 0], [0, 1, -1, 0, 0, 0]], [0.5, -0.2], [0.5, np.inf])
    options = {"l1_ratio": 0.3, "quantile": 0.7, "delta": 0.8, "standardize": True}
    model = Specification(loss, penalty, groups=GROUPS, factors=factors, **options)
    model = replace(model, upper=[np.inf] * 5 + [0.1], constraints=rows)
    for design in X, sp.csr_array(X):
        fit = regression.fit(model, Data(design, y, weights, offset), 0.05)
        w.value, c.value = fit.coefficients, fit.intercept
        assert fit.objective == pytest.approx(expected, rel=2e-6)
        assert fit.objective == pytest.approx(objective.value, rel=1e-9)
        assert fit.coefficients[5] <= 0.1


@pytest.mark.parametrize("penalty", ["none", "l2", "elasticnet"])
@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic", "squared_hinge"])
def test_the_shortcut_agrees_with_the_problem(loss, penalty):
    X, y, weights, offset = sample()
    X[:, 4] = 3 - X[:, 3] if loss == "squared" else X[:, 4]
    data = Data(X, y if loss == "squared" else y > 1, weights, offset)
    model = Specification(loss, penalty, factors=[1, 0, 2, 1, 1, 1])
    direct, written = (
        regression.fit(each, data, 0.1) for each in (model, replace(model, time_limit=1e3))
    )
    assert direct.method == written.method
    assert direct.objective == pytest.approx(written.objective, rel=1e-12)
    np.testing.assert_allclose(direct.coefficients, written.coefficients, atol=1e-8)


@pytest.mark.parametrize("count", [60, 1200])
def test_each_fold_is_standardised_by_its_own_rows(count):
    X, y, weights, offset = sample(count)
    X[:10, 0] *= 30
    model = estimators.LassoCV(alphas=[0.3, 0.02], cv=3, standardize=True).fit(
        X, y, weights, offset=offset
    )
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        scaled = StandardScaler().fit(X[train], sample_weight=weights[train]).transform(X)
        for row, alpha in enumerate(model.alphas_):
            lasso = linear_model.Lasso(alpha, tol=1e-12)
            lasso.fit(scaled[train], (y - offset)[train], weights[train])
            errors = (lasso.predict(scaled) + offset - y)[test] ** 2
            assert model.mse_path_[row, fold] == pytest.approx(
                np.average(errors, weights=weights[test])
            )


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("penalty", ["l2", "sparse_group", "subset"])
def test_cross_validation_ignores_units(penalty, unit):
    X, y, _, _ = sample(1100)
    units = unit ** np.linspace(-1, 1, 6)
    model = Specification(penalty=penalty, groups=GROUPS, standardize=True)
    plain, scaled = (
        regression.cross_validate(model, data, 3, count=6, rule="1se")
        for data in (Data(X, y), Data(X * units, y * unit))
    )
    np.testing.assert_allclose(scaled.errors / unit**2, plain.errors, rtol=1e-6)
    np.testing.assert_allclose(
        scaled.fit.coefficients * units / unit, plain.fit.coefficients, atol=1e-6
    )


def test_one_standard_error_takes_the_simplest_model_within_it():
    X, y, _, _ = sample()
    model = estimators.LassoCV(rule="1se").fit(X, y)
    means = model.mse_path_.mean(axis=1)
    limit = means.min() + model.mse_path_[means.argmin()].std(ddof=1) / 5**0.5
    assert model.alpha_ == model.alphas_[means <= limit].max() > model.alphas_[means.argmin()]
    alphas, path = model.coefficient_path(X, y)
    np.testing.assert_allclose(path[alphas == model.alpha_][0], model.coef_, atol=1e-9)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # By scikit-learn 1.10; 1.9 needs it.
def test_multiclass_validation_scores_the_log_loss():
    X, y, _, _ = sample()
    labels, train, test = np.digitize(y, [0.5, 2]), np.arange(50), np.arange(50, 80)
    model = estimators.ClassifierCV(alphas=[0.1], cv=[(train, test)]).fit(X, labels)
    theirs = linear_model.LogisticRegression(C=0.2, tol=1e-10).fit(X[train], labels[train])
    expected = -theirs.predict_log_proba(X[test])[np.arange(30), labels[test]].mean()
    assert model.cv_errors_.item() == pytest.approx(expected)


def test_best_subset_is_the_best_of_all():
    X, y, _, _ = sample()

    def error(columns):
        return np.linalg.lstsq(np.column_stack([X[:, columns], np.ones(len(y))]), y)[1].item()

    best = min(map(list, itertools.combinations(range(6), 2)), key=error)
    assert list(np.flatnonzero(estimators.BestSubset(2).fit(X, y).coef_)) == best
    assert estimators.BestSubsetCV(rule="1se").fit(X, y).k_ == 3
    forced = estimators.BestSubset(1, penalty_factors={3: 0}).fit(X, y)
    assert list(np.flatnonzero(forced.coef_)) == sorted(
        min(([3, j] for j in (0, 1, 2, 4, 5)), key=error)
    )


def test_losses_penalties_and_constraints_may_be_functions():
    X, y, _, _ = sample()
    options = {"alphas": [0.3, 0.01], "cv": 2}
    named = estimators.RegressorCV(
        "absolute", "l1", constraints=LinearConstraint(np.ones(6), 1, 1), **options
    )
    written = estimators.RegressorCV(
        lambda scores, y: abs(scores - y), tw.norm1, constraints=lambda w: w.sum() == 1, **options
    )
    np.testing.assert_allclose(written.fit(X, y).cv_errors_, named.fit(X, y).cv_errors_)
    assert written.coef_.sum() == pytest.approx(1)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_categorical_column_is_one_group(library):
    columns, y = frame()
    X = pytest.importorskip(library).DataFrame(columns)
    for model in estimators.GroupLasso(0.15, standardize=True), estimators.BestSubset(2):
        named = model.fit(X, y).named_coef_
        assert {name.split("=")[0] for name, value in named.items() if value} == {"size", "colour"}
        assert list(model.feature_names_in_) == list(columns)
        np.testing.assert_array_equal(
            pickle.loads(pickle.dumps(model)).predict(X), model.predict(X)
        )

    dummies = pd.get_dummies(pd.DataFrame(columns), prefix_sep="=", dtype=float)
    groups = [name.split("=")[0] for name in dummies]
    by_hand = estimators.SparseGroupLasso(0.05, groups=groups).fit(dummies, y)
    assert estimators.SparseGroupLasso(0.05).fit(X, y).named_coef_ == pytest.approx(
        by_hand.named_coef_
    )


def test_options_are_given_by_name():
    columns, y = frame()
    X = pd.DataFrame(columns)
    options = {
        "penalty_factors": {"noise": 0},
        "upper": {"colour=red": 1.0},
        "lower": [0, -9, -9, 0],
    }
    named = estimators.Regressor("squared", "l1", 0.1, **options).fit(X, y).named_coef_
    assert named["colour=red"] == 1
    assert any(named[f"noise={level}"] for level in "abcd")
    joined = estimators.GroupLasso(0.1, groups=[["size", "age"]], standardize=True).fit(X, y)
    assert joined.named_coef_["age"] != 0


def test_an_unseen_category_warns_and_a_search_survives_it():
    columns, y = frame()
    X = pd.DataFrame(columns)
    pipeline = make_pipeline(estimators.SparseGroupLasso(standardize=True))
    search = GridSearchCV(pipeline, {"sparsegrouplasso__alpha": [3.0, 0.01]}, cv=2).fit(X, y)
    assert search.best_params_ == {"sparsegrouplasso__alpha": 0.01}
    with pytest.warns(UserWarning, match="pink.*colour"):
        assert np.isfinite(search.predict(X.assign(colour="pink"))).all()


def test_an_offset_is_an_exposure():
    X, y, exposure, _ = sample()
    counts = np.floor(exposure * np.exp(y / 3))
    ours = estimators.PoissonRegressor(alpha=0).fit(X, counts, offset=np.log(exposure))
    rates = linear_model.PoissonRegressor(alpha=0, tol=1e-10).fit(X, counts / exposure, exposure)
    np.testing.assert_allclose(
        ours.predict(X, np.log(exposure)), exposure * rates.predict(X), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (estimators.Lasso(-1), "alpha"),
        (estimators.ElasticNet(l1_ratio=2), "l1_ratio"),
        (estimators.Regressor("sqared"), "no loss 'sqared'"),
        (estimators.Regressor("hinge"), "Classifier"),
        (estimators.Regressor("poisson"), "y >= 0"),
        (
            estimators.Regressor(lower=1, constraints=LinearConstraint(np.ones(6), ub=1)),
            "infeasible",
        ),
        (estimators.Regressor(constraints=LinearConstraint(np.ones(7), ub=1)), "7 columns"),
        (estimators.Regressor(upper={"height": 1}), "no such column"),
        (estimators.GroupLasso(groups=[0, 1]), "6 columns"),
        (estimators.GroupLasso(groups=[[0, 1], [1, 2]]), "overlap"),
        (estimators.Lasso(penalty_factors=-1), "at least 0"),
        (estimators.LassoCV(rule="2se"), "rule"),
        (estimators.RegressorCV(penalty=tw.norm1), "alphas"),
    ],
)
def test_bad_input_is_named(estimator, cause):
    with pytest.raises(tw.ModelError, match=cause):
        estimator.fit(*sample()[:2])


@pytest.mark.parametrize(
    "name", ["LinearRegression", "Lasso", "LassoCV", "RegressorCV", "QuantileRegressor"]
)
@pytest.mark.parametrize("count", [80, 30_000])
def test_nan_is_reported_at_its_row(name, count):
    X, y, _, _ = sample(count)
    X[70, 2] = np.nan
    with pytest.raises(tw.ModelError, match=r"X.* NaN at index \[70, 2\]"):
        getattr(estimators, name)().fit(X, y)


@pytest.mark.parametrize(
    "estimator", [estimators.LinearSVC(), estimators.Classifier("squared_hinge", alpha=1e-6)]
)
def test_few_support_vectors_in_sparse_counts(estimator):
    rng = np.random.default_rng(3)
    X = sp.random_array((1500, 6000), density=0.01, rng=rng, format="csr")
    X = sp.hstack([20 * rng.standard_normal((1500, 2)), X], format="csr")
    signs = np.sign(X[:, :2] @ [1, 1] + rng.standard_normal(1500))
    slack = np.maximum(1 - signs * estimator.fit(X, signs).decision_function(X), 0)
    pull = 2 * (signs * slack) @ X / (1500 * getattr(estimator, "alpha", 1 / 1500))
    assert np.count_nonzero(slack) < 500
    assert np.linalg.norm(pull - estimator.coef_[0]) < 2e-3 * np.linalg.norm(pull)
