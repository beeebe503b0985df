"""Images and volumes by splitting, against the conic route, closed forms and changes of units."""

import tracemalloc

import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose
from scipy import fft
from scipy.signal import convolve
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import talweg as tw
from talweg.reformulate.steps.point import Values
from talweg.reformulate.steps.reduction import worst_violation
from talweg.routes import splitting
from talweg.solving import Instance

SHAPE = 9, 11
RANDOM = np.random.default_rng(0)
KERNEL = np.array([[1.0, 2, 0], [2, 5, 3], [0, 1, 2]]) / 16
KNOWN, WEIGHTS = RANDOM.random(SHAPE) < 0.6, RANDOM.uniform(0.2, 3, SHAPE)
SENSING = RANDOM.standard_normal((45, 99)) / 7


def picture(shape, noise=0.1):
    """A disc on a ramp."""
    grid = np.indices(shape) / np.reshape(shape, (-1, *[1] * len(shape)))
    clean = 0.3 * grid[0] + 0.6 * (((grid - 0.45) ** 2).sum(axis=0) < 0.1)
    return clean + noise * np.random.default_rng(1).standard_normal(shape)


def fit(residual):
    return 0.5 * tw.sum_squares(residual)


def sensed(x):
    return tw.matmul(aslinearoperator(SENSING), x.ravel())


def sparsity(x, name="db2"):
    return tw.norm1(tw.wavelet(x, name, 2))


def blur(x, b, mode="same"):
    return tw.convolve(x, KERNEL, mode) - convolve(b, KERNEL, mode)


# Each takes the variable, the data and their unit, and gives an objective and constraints.
MODELS = {
    "denoising": lambda x, b, u: [fit(x - b) + 0.1 * u * tw.tv(x)],
    "anisotropic": lambda x, b, u: [fit(x - b) + 0.1 * u * tw.tv(x, isotropic=False)],
    "weighted": lambda x, b, u: [tw.sum(WEIGHTS * (b - x) ** 2) + u * tw.tv(-0.3 * x)],
    "absolute": lambda x, b, u: [tw.norm1(x - b) + 0.6 * tw.tv(x)],
    "huber": lambda x, b, u: [tw.sum(tw.huber(x - b, 0.05 * u)) + 0.03 * u * tw.tv(x)],
    "quantile": lambda x, b, u: [tw.sum(tw.pinball(b - x, 0.8)) + 0.2 * tw.tv(x)],
    "bounded": lambda x, b, u: [fit(x - b) + 0.1 * u * tw.tv(x), x >= 0.2 * u, 2 * x <= u],
    "expanded": lambda x, b, u: [fit(x) - tw.sum(b * x) + 0.1 * u * tw.tv(x)],
    "reference": lambda x, b, u: [fit(x - b) + 0.1 * u * tw.tv(x - u * WEIGHTS / 9)],
    "mask": lambda x, b, u: [fit(KNOWN * x - b) + 0.1 * u * tw.tv(x)],
    "indexed": lambda x, b, u: [tw.norm1((x - b)[KNOWN]) + 0.4 * tw.tv(x)],
    "known pixels": lambda x, b, u: [tw.tv(x), x[KNOWN] == b[KNOWN]],
    "masked equality": lambda x, b, u: [sparsity(x), KNOWN * x == KNOWN * b],
    "full blur": lambda x, b, u: [fit(blur(x, b, "full")) + 0.01 * u * tw.tv(x)],
    "valid blur": lambda x, b, u: [fit(blur(x, b, "valid")) + 0.01 * u * tw.tv(x)],
    "positive blur": lambda x, b, u: [fit(blur(x, b)) + 0.01 * u * tw.tv(x), x >= 0.1 * u],
    "absolute masked blur": lambda x, b, u: [tw.norm1(KNOWN * blur(x, b)) + 0.1 * tw.tv(x)],
    "wavelet inpainting": lambda x, b, u: [fit(KNOWN * (x - b)) + 0.05 * u * sparsity(x)],
    "biorthogonal": lambda x, b, u: [fit(blur(x, b)) + 0.01 * u * sparsity(x, "bior2.2")],
    "details only": lambda x, b, u: [
        fit(blur(x, b)) + 0.02 * u * tw.norm1(tw.wavelet(x, "haar", 1)[5:])
    ],
    "three penalties": lambda x, b, u: [
        fit(sensed(x - b)) + 0.02 * u * (tw.tv(x) + sparsity(x) + tw.norm1(x))
    ],
    "exact sensing": lambda x, b, u: [tw.tv(x), sensed(x) == SENSING @ b.ravel()],
    "noise ball": lambda x, b, u: [tw.tv(x), tw.norm2(x - b) <= u],
    "squared ball": lambda x, b, u: [tw.tv(x), 3 * tw.sum_squares(blur(x, b)) <= 0.2 * u * u],
    "mean": lambda x, b, u: [fit(x - b) + 0.1 * u * tw.tv(x), tw.mean(x) <= 0.2 * u],
    "segmentation": lambda x, b, u: [
        tw.sum((0.4 * u - b) * x) + 0.1 * u * tw.tv(x),
        x >= 0,
        x <= 1,
    ],
    "root loss": lambda x, b, u: [tw.norm2(x - b) + 0.1 * tw.tv(x)],
}


def problem_of(name, unit=1.0):
    x = tw.Variable(SHAPE)
    objective, *constraints = MODELS[name](x, unit * picture(SHAPE), unit)
    return tw.Problem(minimize=objective, subject_to=constraints), objective, constraints


def split(problem, **options):
    result = problem.solve(**options)
    assert (result.status, result.method) == ("optimal", "splitting")
    return result


def check_against_cones(problem):
    result, truth = split(problem), problem.solve(method="conic", tol=1e-8)
    assert_allclose(result.objective, truth.objective, rtol=1e-6)
    assert result.certificate.bound <= truth.objective + 1e-9 * abs(truth.objective)
    return result, truth


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_the_conic_route(name):
    problem, objective, constraints = problem_of(name)
    result, truth = check_against_cones(problem)
    assert_allclose(result[objective], result.objective, rtol=1e-12)
    for each in constraints:
        ours, theirs = result.multiplier(each), truth.multiplier(each)
        if name in (
            "bounded",
            "positive blur",
            "segmentation",
        ):  # A level region shares its price out freely.
            ours, theirs = ours.sum(), theirs.sum()
        if name not in ("known pixels", "masked equality"):
            assert_allclose(ours, theirs, atol=2e-3 * abs(theirs).max())


@pytest.mark.parametrize("name", ["denoising", "positive blur", "known pixels", "exact sensing"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(name, unit):
    degree = 2 if name in ("denoising", "positive blur") else 1
    scaled, plain = (split(problem_of(name, each)[0]).objective for each in (unit, 1.0))
    assert_allclose(scaled, plain * unit**degree, rtol=1e-6)


@pytest.mark.parametrize("name", ["mask", "valid blur", "three penalties", "positive blur"])
@pytest.mark.parametrize("rounds", [1, 4])
def test_an_early_stop_has_a_true_bound(name, rounds):
    problem = problem_of(name)[0]
    with pytest.warns(Warning, match="max_iter"):
        early = problem.solve(max_iter=rounds)
    assert early.status == "limit"
    assert 0 < early.certificate.bound <= split(problem).objective <= early.objective


def spellings(x):
    down, across = np.diff(x, axis=0), x[:, 1:] - x[:, :-1]
    stacked = tw.stack([down[:, :-1].ravel(), across[:-1].ravel()])
    return {
        "diff": tw.norm1(down) + tw.norm1(np.diff(x, axis=1)),
        "weighted slices": tw.sum(abs(across) * np.arange(16) / 9) + 2 * tw.sum(abs(-down)),
        "root of squares": tw.sum(tw.sqrt(down[:, :-1] ** 2 + 4 * across[:-1] ** 2)),
        "stacked": tw.sum(tw.norm2(stacked, axis=0)),
        "periodic": tw.sum(tw.sqrt((np.roll(x, 1, 0) - x) ** 2 + (np.roll(x, 1, 1) - x) ** 2)),
        "second differences": tw.norm1(np.diff(x, 2, axis=0)) + tw.norm1(np.diff(x, 2, axis=1)),
        "transposed": tw.tv(x.T),
        "halves": tw.tv(x[:8]) + 2 * tw.tv(x[8:]),
    }


@pytest.mark.parametrize("name", spellings(tw.Variable((16, 17))))
def test_spellings_reach_the_route(name):
    x = tw.Variable((16, 17))
    check_against_cones(tw.Problem(minimize=fit(x - picture(x.shape)) + 0.1 * spellings(x)[name]))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 4, 6), {}),
        ((7, 5, 3), {"axes": (0, 1)}),
        ((7, 5, 3), {"channel_axis": -1}),
        ((3, 7, 5), {"channel_axis": 0}),
        ((7, 5, 3), {"channel_axis": 2, "isotropic": False}),
        ((1, 9), {}),
        ((9, 1), {}),
    ],
)
def test_volumes_and_colours_of_integers(shape, options):
    x, b = tw.Variable(shape), (255 * picture(shape).clip(0, 1)).astype(np.uint8)
    check_against_cones(tw.Problem(minimize=fit(x - b) + 15 * tw.tv(x, **options)))


def test_two_variables():
    cartoon, texture = tw.Variable(SHAPE), tw.Variable(SHAPE)
    penalty = 0.1 * tw.tv(cartoon) + 0.08 * tw.norm1(texture)
    check_against_cones(tw.Problem(minimize=fit(cartoon + texture - picture(SHAPE)) + penalty))


def test_wavelet_denoising_is_soft_thresholding():
    x, b = tw.Variable((48, 40)), picture((48, 40))
    result = split(tw.Problem(minimize=fit(x - b) + 0.1 * sparsity(x)), tol=1e-12)
    array, places = pywt.coeffs_to_array(pywt.wavedecn(b, "db2", "periodization", 2))
    bands = pywt.array_to_coeffs(pywt.threshold(array, 0.1), places)
    assert_allclose(result[x], pywt.waverecn(bands, "db2", "periodization"), atol=1e-5)


@pytest.mark.parametrize("shape", [(1,), (1, 1), (40, 30)])
def test_extreme_weights(shape):
    x, b, mu = tw.Variable(shape), picture(shape), tw.Parameter(0.0)
    problem = tw.Problem(minimize=fit(x - b) + mu * tw.tv(x))
    assert_allclose(problem.solve()[x], b, atol=1e-12)
    level = problem.solve(parameters={mu: 1e9})
    assert level.status == "optimal"
    assert np.ptp(level[x]) == 0
    assert_allclose(level[x], b.mean(), rtol=1e-4)


def test_a_large_model_with_no_weight_on_its_penalty():
    x, b = tw.Variable((150, 150), lower=0.2), picture((150, 150))
    result = split(tw.Problem(minimize=tw.norm1(x - b) + tw.Parameter(0.0) * tw.tv(x)))
    assert np.array_equal(result[x], np.maximum(b, 0.2))


def test_perfect_fits():
    x = tw.Variable((40, 40))
    for residual in x - 3.7, tw.convolve(x, KERNEL, "valid") - 3.7:
        result = split(tw.Problem(minimize=fit(residual) + tw.tv(x)))
        assert_allclose(result[x], 3.7, rtol=1e-7)


def test_data_far_from_the_origin():
    x, b = tw.Variable((40, 40)), picture((40, 40))
    near, far = (split(tw.Problem(minimize=fit(x - b - c) + 0.1 * tw.tv(x))) for c in (0, 1e6))
    assert_allclose(far.objective, near.objective, rtol=2e-6)


def test_basis_pursuit_under_a_large_operator():
    random, size = np.random.default_rng(2), 2**13
    rows, truth = random.permutation(size)[: size // 4], np.zeros(size)
    truth[random.permutation(size)[:60]] = random.standard_normal(60)
    operator = LinearOperator(
        (len(rows), size),
        lambda v: fft.dct(v, norm="ortho")[rows],
        lambda y: fft.idct(np.bincount(rows, y, size), norm="ortho"),
    )
    x = tw.Variable(size)
    exact = tw.matmul(operator, x) == operator @ truth
    result = split(tw.Problem(minimize=tw.norm1(x), subject_to=[exact]))
    assert_allclose(result[x], truth, atol=1e-4)
    assert np.count_nonzero(result[x]) == 60


def test_an_operator_in_single_precision():
    matrix, b = SENSING.astype(np.float32), SENSING @ picture(SHAPE).ravel()
    operator = LinearOperator(
        matrix.shape, lambda v: matrix @ v.astype("f4"), lambda y: y.astype("f4") @ matrix
    )
    x = tw.Variable(SHAPE)
    single, double = (
        split(tw.Problem(minimize=fit(tw.matmul(each, x.ravel()) - b) + 0.02 * tw.tv(x)), tol=1e-5)
        for each in (operator, SENSING)
    )
    assert_allclose(single.objective, double.objective, rtol=2e-5)


def test_a_path_starts_from_a_level_image():
    x, mu = tw.Variable(SHAPE), tw.Parameter(1.0)
    problem = tw.Problem(minimize=fit(blur(x, picture(SHAPE))) + mu * tw.tv(x))
    path = problem.path(mu, count=4)
    assert [each.status for each in path] == ["optimal"] * 4
    assert np.ptp(path[0][x]) < 1e-6 < np.ptp(path[1][x])


def test_a_large_model_never_reaches_the_conic_route(monkeypatch):
    monkeypatch.setattr(splitting, "_STEP_RANGE", (30, 30))
    x = tw.Variable((150, 150))
    problem = tw.Problem(minimize=fit(x - picture(x.shape)) + tw.tv(x))
    with pytest.warns(Warning, match="too slow"):
        result = problem.solve()
    assert (result.status, result.method) == ("limit", "splitting")
    assert "isotropic total variation" in problem.explain()
    assert "conic" not in problem.explain()


def test_memory_is_a_small_multiple_of_the_image():
    split(problem_of("denoising")[0])  # Loads the kernels.
    b = picture((300, 300))
    tracemalloc.start()
    x = tw.Variable(b.shape)
    split(tw.Problem(minimize=fit(x - b) + 0.05 * tw.tv(x)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 22 * b.nbytes


@pytest.mark.parametrize("isotropic", [True, False])
def test_large_images_that_splitting_declines_are_refused_with_a_mend(isotropic):
    x, counts = tw.Variable((512, 512)), np.full((512, 512), 3.0)
    variation = tw.tv(x, isotropic=isotropic)
    for problem in (
        tw.Problem(tw.sum(x - counts * tw.log(x)) + variation),
        tw.Problem(tw.sum_squares(x - counts), subject_to=[variation <= 5]),
        tw.Problem(tw.sum_squares(tw.sin(x) - counts) + variation),
    ):
        with pytest.raises(tw.ModelError, match=r"262,144 unknowns.*smaller tiles"):
            problem.solve(time_limit=1)
        assert "smaller tiles" in str(problem.explain())


def test_a_violation_is_measured_without_writing_an_operator_out():
    size = 512 * 512
    double = LinearOperator((size, size), lambda v: 2 * v, lambda v: 2 * v, dtype=float)
    x = tw.Variable(size)
    problem = tw.Problem(tw.norm1(x), subject_to=[tw.matmul(double, x) == 1])
    model = Instance(problem._statement, {}).model
    assert worst_violation(model.conditions, Values(model, np.ones(size))) == pytest.approx(1 / 3)
