"""`tw.curve_fit`: its inputs, its statistics and its report."""

import math
import pickle

import nist
import numpy as np
import pytest
from reference import DATA, needs_data
from scipy import integrate, optimize, stats

import talweg as tw

X = np.linspace(0, 5, 60)
Y = 3 * np.exp(-1.3 * X) + 0.5 + 0.05 * np.random.default_rng(0).standard_normal(60)
START = [1, 1, 0]
TIGHT = {"ftol": 1e-14, "xtol": 1e-14}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def branching(x, a, k, c):
    return decay(x, a, k if k < 50 else 50, c)


def integrated(x, a, k, c):
    return integrate.odeint(lambda u, _: k * (c - u), a + c, x, rtol=1e-11, atol=1e-12)[:, 0]


def assert_agrees(fit, reference):
    values, covariance = reference
    assert fit.status == "local"
    np.testing.assert_allclose(fit.values, values, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance(), covariance, rtol=1e-4)


REFERENCE = optimize.curve_fit(decay, X, Y, START, **TIGHT)


@needs_data
@pytest.mark.parametrize("name", nist.MODELS)
def test_nist_from_both_starts(name):
    problem = nist.read(DATA / "nist-nls", name)
    for start in problem.starts:
        fit = tw.curve_fit(nist.MODELS[name], problem.x, problem.y, start)
        assert fit.status == "local"
        np.testing.assert_allclose(fit.values, problem.values, rtol=1e-7)
        if name != "Lanczos1":  # Its residuals are rounding error.
            np.testing.assert_allclose(fit.standard_error(), problem.errors, rtol=1e-5)
            assert fit.chi_square == pytest.approx(problem.sum_of_squares, rel=1e-8)


@needs_data
@pytest.mark.parametrize("name", ["BoxBOD", "MGH10", "MGH17"])
def test_hard_starts_by_finite_differences(name):
    problem = nist.read(DATA / "nist-nls", name)

    def opaque(x, b):
        return nist.MODELS[name](x, np.frombuffer(b.tobytes()))

    fit = tw.curve_fit(opaque, problem.x, problem.y, problem.starts[0])
    assert (fit.status, fit.summary.traced) == ("local", False)
    np.testing.assert_allclose(fit.values, problem.values, rtol=1e-6)
    np.testing.assert_allclose(fit.standard_error(), problem.errors, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "start", "traced"),
    [
        (decay, {"c": 0, "k": 1, "a": 1}, True),
        (lambda x, p: decay(x, p[0], p[1], p[2]), np.float32(START), True),
        (lambda x, *p: decay(x, *p), START, True),
        (lambda x, p: decay(x, **p), {"a": 1, "k": 1, "c": 0}, True),
        (lambda x, *, a, k, c, unused=2: decay(x, a, k, c), {"a": 1, "k": 1, "c": 0}, True),
        (lambda x, a, k, c: a * math.exp(-k * x) + c, START, True),
        (branching, START, False),
        (integrated, START, False),
    ],
)
def test_ways_to_write_a_model(model, start, traced):
    fit = tw.curve_fit(model, list(X), Y[:, None], start)
    assert_agrees(fit, REFERENCE)
    assert fit.summary.traced == traced


def test_a_model_may_write_to_its_predictors():
    def shifting(x, a, k, c):
        x += 1
        return decay(x - 1, a, k, c)

    assert_agrees(tw.curve_fit(shifting, X, Y, START), REFERENCE)


def test_several_predictors_and_data_frames():
    pandas = pytest.importorskip("pandas")
    columns = {"t": X, "one": np.ones(60, int)}
    for x, time, one in (
        (columns, "t", "one"),
        (pandas.DataFrame(columns), "t", "one"),
        (tuple(columns.values()), 0, 1),
    ):

        def model(x, a, k, c, time=time, one=one):
            return decay(x[time], a, k, c * x[one])

        assert_agrees(tw.curve_fit(model, x, pandas.Series(Y), START), REFERENCE)


@pytest.mark.parametrize("model", [decay, branching])
@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("sigma", [0.02 + 0.02 * X, 0.0025 * 0.6 ** abs(X - X[:, None])])
def test_sigma_means_what_it_does_in_scipy(model, sigma, absolute):
    options = {"sigma": sigma, "absolute_sigma": absolute}
    reference = optimize.curve_fit(decay, X, Y, START, **options, **TIGHT)
    assert_agrees(tw.curve_fit(model, X, Y, START, **options), reference)


def test_points_without_weight_do_not_count():
    kept = X < 4
    reference = optimize.curve_fit(decay, X[kept], Y[kept], START, (1 + X[kept]) ** -0.5, **TIGHT)
    assert_agrees(tw.curve_fit(decay, X, Y, START, weights=kept * (1 + X)), reference)


@pytest.mark.parametrize("line", [lambda t, a, b: a + b * t, lambda t, a, b: a + b * t * (b < 9)])
def test_an_estimate_of_zero_and_single_precision_data(line):
    fit = tw.curve_fit(line, [-2, -1, 0, 1, 2], [2.99, 3.02, 3, 2.98, 3.01], [1, 1])
    np.testing.assert_allclose(fit.values, [3, 0], atol=1e-11)
    np.testing.assert_allclose(fit.standard_error(), [0.0081649658, 0.0057735027], rtol=1e-7)
    fit = tw.curve_fit(line, np.float32(range(5)), np.float32([1, 2.5, 5.5, 7, 9]), [1, 1])
    np.testing.assert_allclose([*fit.values, fit.chi_square], [0.9, 2.05, 0.475], rtol=1e-9)


@pytest.mark.parametrize("loss", ["squares", "cauchy", "absolute"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(loss, unit):
    units = np.array([unit, unit, unit])
    scaled = tw.curve_fit(decay, X / unit, Y * unit, START * units, loss=loss)
    plain = tw.curve_fit(decay, X, Y, START, loss=loss)
    np.testing.assert_allclose(scaled.values / units, plain.values, rtol=1e-7)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy", "arctan"])
def test_robust_losses(loss):
    y = Y + 2 * (np.arange(60) % 9 == 4)
    options = {"loss": loss, "f_scale": 0.1, "gtol": 1e-14, **TIGHT}
    reference = optimize.least_squares(lambda p: decay(X, *p) - y, REFERENCE[0], **options)
    traced, called = (
        tw.curve_fit(model, X, y, REFERENCE[0], loss=loss, loss_scale=0.1)
        for model in (decay, branching)
    )
    assert traced.objective == pytest.approx(2 * reference.cost, rel=1e-9)
    assert_agrees(called, (reference.x, traced.covariance()))
    automatic = tw.curve_fit(decay, X, y, START, loss=loss)
    np.testing.assert_allclose(automatic.values, [3, 1.3, 0.5], rtol=0.08)


@pytest.mark.parametrize("loss", ["absolute", "minimax"])
def test_kinked_losses_have_no_standard_errors(loss):
    traced, called = (tw.curve_fit(model, X, Y, START, loss=loss) for model in (decay, branching))
    assert traced.status == called.status == "local"
    np.testing.assert_allclose(called.values, traced.values, rtol=1e-8)
    with pytest.raises(tw.NoValueError, match="kink"):
        traced.standard_error("a")


@pytest.mark.parametrize("model", [decay, branching])
def test_bounds_and_fixed_parameters(model):
    def guarded(x, a, k, c):
        assert not isinstance(k, float) or k <= 1.2
        return model(x, a, k, c)

    bounded = tw.curve_fit(guarded, X, Y, [1, 2, 0], bounds={"k": (None, 1.2)})
    assert bounded["k"] == 1.2
    assert "at its upper bound" in str(bounded)
    with pytest.raises(tw.NoValueError, match="`k` is at its upper bound"):
        bounded.standard_error("a")
    fixed = tw.curve_fit(model, X, Y, bounded, fixed=["k"])
    values, covariance = optimize.curve_fit(lambda x, a, c: decay(x, a, 1.2, c), X, Y)
    np.testing.assert_allclose([bounded["a"], fixed["c"]], values, rtol=1e-7)
    np.testing.assert_allclose(fixed.covariance("a", "c"), covariance, rtol=1e-5)


@pytest.mark.parametrize("model", [decay, branching])
def test_redundant_parameters_have_no_standard_errors(model):
    fit = tw.curve_fit(lambda x, a, b, k: model(x, a * b, k, 0.5), X, Y, [1, 1, 1])
    assert "singular" in str(fit)
    with pytest.raises(tw.NoValueError, match="singular"):
        fit.standard_error()


def test_reading_by_name_position_and_expression():
    fit, (values, covariance) = tw.curve_fit(decay, X, Y, START), REFERENCE
    assert fit["k"] == fit[1] == fit[-2] == fit.parameters["k"] == fit.values[1]
    assert fit.standard_error("c") == pytest.approx(covariance[2, 2] ** 0.5, rel=1e-5)
    lifetime = fit.standard_error(1 / fit.variables["k"])
    assert lifetime == pytest.approx(covariance[1, 1] ** 0.5 / values[1] ** 2, rel=1e-5)
    np.testing.assert_allclose(fit.residuals, Y - fit.predict(X))
    assert fit.r_squared == pytest.approx(1 - np.mean(fit.residuals**2) / Y.var())
    with pytest.raises(KeyError, match="a, k, c"):
        fit["rate"]
    with pytest.raises(TypeError, match="popt"):
        _, _ = fit


def test_bands_of_a_straight_line():
    fit, new = tw.curve_fit(lambda x, a, b: a + b * x, X, Y, [0, 0]), np.array([1.0, 7.0])
    leverage = 1 / 60 + (new - X.mean()) ** 2 / (60 * X.var())
    reach = stats.t.ppf(0.95, 58) * fit.reduced_chi_square**0.5
    for band, own in (fit.confidence_band, 0), (fit.prediction_band, 1):
        expected = fit.predict(new) + np.outer([-1, 1], reach * np.sqrt(own + leverage))
        np.testing.assert_allclose(band(new, 0.9), expected, rtol=1e-9)


def test_the_report():
    lines = [" ".join(line.split()) for line in str(tw.curve_fit(decay, X, Y, START)).splitlines()]
    values, covariance = REFERENCE
    error = covariance[0, 0] ** 0.5
    assert {"status local", "points 60", "parameters 3", "degrees of freedom 57"} <= set(lines)
    assert any(line.endswith(f"+/- {error:.6g} ({error / values[0]:.2%}) 1") for line in lines)
    assert f"a, k {covariance[0, 1] / error / covariance[1, 1] ** 0.5:+.4f}" in lines
    for label in "chi-square", "reduced chi-square", "R squared", "AIC", "BIC":
        assert any(line.startswith(label) for line in lines)


def test_pickling():
    fit = tw.curve_fit(decay, X, Y, START)
    twin = pickle.loads(pickle.dumps(fit))
    assert (str(twin), twin.confidence_band(2)) == (str(fit), fit.confidence_band(2))
    twin = pickle.loads(pickle.dumps(tw.curve_fit(lambda x, p: decay(x, *p), X, Y, START)))
    assert twin.standard_error("p[1]") == pytest.approx(fit.standard_error("k"))
    with pytest.raises(tw.NoValueError, match="lambda"):
        twin.predict(X)


def test_an_exception_reaches_the_user():
    def failing(x, a, k, c):
        if a > 2:
            raise OverflowError("mine")
        return decay(x, a, k, c)

    with pytest.raises(OverflowError, match="mine"):
        tw.curve_fit(failing, X, Y, START)


def test_a_callback_reads_parameters_by_name():
    seen = []
    fit = tw.curve_fit(decay, X, Y, START, callback=lambda snapshot: seen.append(snapshot["k"]))
    assert len(seen) == fit.iterations
    assert seen[-1] == pytest.approx(fit["k"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.where(X > 4, np.nan, Y)}, "`y`.* NaN at index"),
        ({"x": np.where(X > 4, np.inf, X)}, "`x`.* infinite"),
        ({"y": Y[1:]}, "same number of points"),
        ({"x": X[:2], "y": Y[:2]}, "2 points cannot determine 3"),
        ({"start": [1, 1]}, "takes 3: a, k, c"),
        ({"start": {"a": 1, "rate": 1, "c": 0}}, "no value for `k` and names `rate`"),
        ({"sigma": X}, "`sigma` is 0 at index 0"),
        ({"sigma": np.ones((60, 60))}, "positive definite"),
        ({"weights": X[1:]}, "one for each point"),
        ({"bounds": (2, 1)}, "No value of `a`"),
        ({"bounds": [(0, 1)] * 3}, "pair"),
        ({"fixed": "b"}, "names `b`"),
        ({"loss": "tukey"}, "no loss"),
        ({"loss_scale": 2}, "loss_scale"),
        ({"model": lambda x, a, k, c: np.log(c - a) * x * k}, r"log\(c - a\)"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(tw.ModelError, match=message):
        tw.curve_fit(**{"model": decay, "x": X, "y": Y, "start": START} | changes)


@pytest.mark.parametrize("loss", ["squares", "absolute"])
def test_differences_stop_at_the_time_limit(loss):
    calls = []

    def opaque(x, p):
        calls.append(total := np.frombuffer(p.tobytes()).sum())
        return x * total

    with pytest.warns(tw.ConvergenceWarning, match="time_limit"):
        result = tw.curve_fit(opaque, X, X, np.ones(30), loss=loss, time_limit=0)
    assert result.status == "limit"
    assert len(calls) < 30  # Fewer than one Jacobian takes.


def test_p0_is_another_name_for_start():
    assert (
        tw.curve_fit(decay, X, Y, p0=START).objective == tw.curve_fit(decay, X, Y, START).objective
    )
    for options in {}, {"start": START, "p0": START}:
        with pytest.raises(tw.ModelError, match="`start`"):
            tw.curve_fit(decay, X, Y, **options)


def peaks_in_turn(x, *p):
    return sum(p[k] * np.exp(-(((x - p[k + 1]) / p[k + 2]) ** 2)) for k in range(0, len(p), 3))


def peaks_at_once(x, *p):
    heights, centres, widths = np.array(p).reshape(-1, 3).T
    return np.sum(heights * np.exp(-(((x[:, None] - centres) / widths) ** 2)), axis=1)


@pytest.mark.parametrize("peaks", [peaks_in_turn, peaks_at_once])
def test_a_sum_of_many_peaks_agrees_with_scipy(peaks):
    random, x = np.random.default_rng(0), np.linspace(0, 12, 400)
    truth = np.column_stack([random.uniform(1, 2, 12), np.arange(12) + 0.5, [0.3] * 12]).ravel()
    y = peaks(x, *truth) + 0.05 * random.standard_normal(400)
    fit = tw.curve_fit(peaks, x, y, truth)
    assert fit.status == "local"
    assert np.allclose(fit.values, optimize.curve_fit(peaks, x, y, truth, **TIGHT)[0], rtol=1e-6)


def added_in_place(x, a, k, c):
    total = np.zeros_like(x)
    total += 1.0
    total += a * np.exp(-k * x)
    total -= 1 - c
    return total


def added_through_a_view(x, a, k, c):
    total = np.zeros(len(x))
    view = total[:]
    view += a * np.exp(-k * x)
    return total + c


def added_under_another_name(x, a, k, c):
    total = same = np.zeros(len(x))
    total += a * np.exp(-k * x) / 2
    return total + same + c


def by_a_distribution(x, a, k, c):
    return a * stats.expon.sf(x, scale=1 / k) + c


@pytest.mark.parametrize(
    "model", [added_in_place, added_through_a_view, added_under_another_name, by_a_distribution]
)
def test_imperative_spellings_give_the_same_fit(model):
    expected = optimize.curve_fit(decay, X, Y, START, **TIGHT)[0]
    assert np.allclose(tw.curve_fit(model, X, Y, START).values, expected, rtol=1e-6)
