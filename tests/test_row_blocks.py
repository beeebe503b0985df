"""The same model text on Dask arrays, memory maps and readers gives the answer in memory."""

import pickle
import sys
import time
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import talweg as tw
from talweg.linear import row_blocks, sweeps
from talweg.linear.row_blocks import RowBlocks
from talweg.linear.sweeps import Sweeper

da = pytest.importorskip("dask.array")

ROWS, WIDTH = 600, 6
UNEVEN = (0, 250, 1, 0, 199, 2, 148, 0)


class Data:
    def __init__(self, seed=0):
        rng = np.random.default_rng(seed)
        self.A = rng.standard_normal((ROWS, WIDTH)) * (rng.random((ROWS, WIDTH)) < 0.7)
        signal = self.A @ rng.standard_normal(WIDTH) / 2
        self.b = signal + 3 + rng.standard_normal(ROWS)
        self.y = np.sign(signal + rng.logistic(size=ROWS))
        self.labels = (self.y > 0).astype(int)
        self.counts = rng.poisson(np.exp(signal / 2))
        self.w = rng.random(ROWS) * (np.arange(ROWS) > 252)  # Whole blocks have no weight.

    def converted(self, matrix, vector):
        twin = Data()
        vars(twin).update({k: (vector if k != "A" else matrix)(v) for k, v in vars(self).items()})
        return twin

    def dask(self):
        return self.converted(
            lambda A: da.from_array(A, (UNEVEN, (4, 2))), lambda v: da.from_array(v, 170)
        )


DATA = Data()
x, c, mu = tw.Variable(WIDTH, name="x"), tw.Variable(name="c"), tw.Parameter(20.0, name="mu")
GROUPS = [0, 0, 1, 1, 2, 2]


def cross_entropy(d):
    p = tw.sigmoid(d.A @ x + c)
    return -tw.sum(d.labels * tw.log(p) + (1 - d.labels) * tw.log(1 - p))


SMOOTH = {
    "least squares": lambda d: tw.sum_squares(d.A @ x + c - d.b),
    "reversed": lambda d: tw.mean((d.b - c - x @ d.A.T) ** 2),
    "inner product": lambda d: (d.A @ x - c - d.b) @ (d.A @ x - c - d.b),
    "weighted ridge": lambda d: d.w @ (d.A @ x + c - d.b) ** 2 / d.w.sum() + tw.sum_squares(x),
    "lasso": lambda d: tw.sum_squares(tw.matmul(d.A, x) + c - d.b) / 2 + mu * tw.norm1(x),
    "scaled lasso": lambda d: tw.sum_squares(d.A @ x - d.b) + mu * tw.norm1(abs(d.A).mean(0) * x),
    "groups": lambda d: tw.sum_squares(d.A @ x + c - d.b) + mu * tw.group_norm(x, GROUPS),
    "tikhonov": lambda d: tw.sum_squares(d.A @ x + c - d.b) + mu * tw.sum_squares(tw.diff(x)),
    "two data sets": lambda d: (
        tw.sum_squares(d.A[:300] @ x - d.b[:300]) + tw.sum(tw.huber(d.A[400:] @ x + c - d.b[400:]))
    ),
    "columns": lambda d: tw.sum_squares(x[0] * d.A[:, 0] + d.A[:, 1:] @ x[1:] + c - d.b),
    "logistic": lambda d: tw.sum(tw.softplus(-d.y * (d.A @ x + c))),
    "spelt logistic": lambda d: (
        np.average(np.log1p(np.exp(-(d.A @ x - c) * d.y)), weights=d.w) + tw.norm1(x) / 100
    ),
    "cross-entropy": cross_entropy,
    "poisson": lambda d: tw.sum(tw.exp(d.A @ x + c)) - d.counts @ (d.A @ x + c),
    "weighted poisson": lambda d: tw.sum(d.w * (tw.exp(e := d.A @ x + c) - d.counts * e)),
    "poisson in parts": lambda d: (
        tw.sum(tw.exp(d.A @ x + c)) - d.counts @ (d.A @ x) - c * d.counts.sum()
    ),
    "huber": lambda d: tw.sum(tw.huber(d.b - d.A @ x - c, 0.5)),
    "length": lambda d: tw.norm(d.A @ x + c - d.b),
    "squared length": lambda d: np.linalg.norm(d.A @ x + c - d.b) ** 2 + mu * tw.norm1(x),
}
KINKED = {
    "deviations": lambda d: tw.sum(d.w * tw.abs(d.A @ x + c - d.b)),
    "quantile": lambda d: tw.mean(tw.pinball(d.b - d.A @ x - c, 0.3)) + tw.norm1(x) / 50,
    "tilted deviations": lambda d: tw.sum(abs(r := d.b - d.A @ x - c) / 2 - 0.21 * r),
    "svm": lambda d: tw.sum(tw.maximum(0, 1 - d.y * (d.A @ x - c))) + tw.sum_squares(x),
}
MODELS = SMOOTH | KINKED


def assert_same(model, data, subject_to=(), accuracy=1e-8, **options):
    """Solve both ways, and return both results."""
    expected = tw.Problem(model(DATA), subject_to=subject_to).solve(tol=1e-10)
    result = tw.Problem(model(data), subject_to=subject_to).solve(**options)
    assert (result.status, result.method) == ("optimal", "row-blocks")
    assert result.objective == pytest.approx(expected.objective, rel=1e-8)
    assert result.certificate.bound <= expected.objective + 1e-11 * abs(expected.objective)
    np.testing.assert_allclose(result[x], expected[x], atol=accuracy)
    return result, expected


@pytest.mark.parametrize("name", MODELS)
def test_dask_arrays_give_the_answer_in_memory(name):
    assert_same(MODELS[name], DATA.dask())


def unknown_sizes(array):
    padded = da.from_array(np.repeat(array, 2, axis=0), 333)
    return padded[da.from_array(np.arange(2 * ROWS) % 2 == 0, 333)]


def sparse_blocks(array):
    return da.from_array(array, (UNEVEN, (4, 2))).map_blocks(sp.csr_matrix, dtype=float)


def read(data, names=None):
    edges = np.cumsum([0, *UNEVEN])
    readers = [
        lambda i=i, j=j: tuple(array[i:j] for array in vars(data).values())
        for i, j in pairwise(edges)
    ]
    shapes = [array.shape[1:] for array in vars(data).values()]
    twin = Data()
    vars(twin).update(
        zip(vars(data), tw.row_blocks(readers, UNEVEN, shapes, names=names), strict=True)
    )
    return twin


HOLDERS = {
    "unknown sizes": lambda: DATA.converted(unknown_sizes, unknown_sizes),
    "sparse": lambda: DATA.converted(sparse_blocks, np.asarray),
    "only vectors": lambda: DATA.converted(np.asarray, lambda v: da.from_array(v, (UNEVEN,))),
    "one chunk": lambda: DATA.converted(lambda A: da.from_array(A, 99), da.from_array),
    "readers": lambda: read(DATA),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("name", ["lasso", "cross-entropy", "deviations"])
def test_other_holders_of_blocks(holder, name):
    assert_same(MODELS[name], HOLDERS[holder]())


def test_data_frames_and_small_integers():
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    A = (DATA.A * 20).astype(np.int8)
    frame = dd.from_pandas(pd.DataFrame(A).assign(b=DATA.b), npartitions=3)
    expected = np.linalg.lstsq(A.astype(float), DATA.b)[0]
    for design in frame[list(range(WIDTH))], da.from_array(A, 100):
        result = tw.Problem(tw.sum_squares(tw.matmul(design, x) - frame["b"])).solve()
        np.testing.assert_allclose(result[x], expected, rtol=1e-9)


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """The data in mapped files, which count as large and have several blocks."""
    monkeypatch.setattr(row_blocks, "LARGE_FILE", 1)
    monkeypatch.setattr("talweg.expressions.data.COPY_BYTES", 1000)
    monkeypatch.setattr(sweeps, "BLOCK_ENTRIES", 1000)

    def stored(array, mode="r"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode=mode)

    return stored


@pytest.mark.parametrize("name", ["reversed", "logistic", "svm"])
def test_memory_maps(mapped, name):
    result, _ = assert_same(MODELS[name], DATA.converted(mapped, mapped))
    assert result.traffic.bytes_read >= DATA.A.nbytes


def test_changes_to_a_private_map_survive_a_pass(mapped):
    A = mapped(np.zeros_like(DATA.A), "c")
    A[:] = DATA.A
    assert_same(SMOOTH["logistic"], DATA.converted(lambda _: A, np.asarray))
    np.testing.assert_array_equal(A, DATA.A)


def test_a_memory_map_is_paged_in_for_other_models(mapped):
    problem = tw.Problem(tw.norm_inf(mapped(DATA.A) @ x - DATA.b))
    assert problem.solve().method == "interior-point"
    assert "paged in" in problem.explain()


@pytest.mark.parametrize("name", ["lasso", "logistic", "deviations"])
def test_constraints_and_their_multipliers(name):
    constraints = [tw.sum(x) == 1, x[0] - x[1] >= 2, x[2:] >= 0]
    result, expected = assert_same(MODELS[name], DATA.dask(), constraints, 1e-7)
    for each in constraints:
        np.testing.assert_allclose(result.multiplier(each), expected.multiplier(each), atol=1e-4)


@pytest.mark.parametrize("name", ["lasso", "logistic", "deviations"])
@pytest.mark.parametrize("conflict", [[x >= 1, tw.sum(x) <= 1], [x >= 1, x[0] <= 0]])
def test_conflicting_constraints_are_proved_so(name, conflict):
    result = tw.Problem(MODELS[name](DATA.dask()), subject_to=conflict).solve()
    assert result.status == "infeasible"


def test_squares_go_with_any_penalty_or_in_a_constraint():
    def fused(d):
        return tw.sum_squares(d.A @ x + c - d.b) + mu * tw.tv(x)

    def sparsest(d):
        close = tw.norm(d.A @ x + c - d.b) <= 28
        return tw.Problem(tw.norm1(x), subject_to=[close]).solve(tol=1e-9)

    assert assert_same(fused, DATA.dask(), tol=1e-9)[0].traffic.passes == 1
    np.testing.assert_allclose(sparsest(DATA.dask())[x], sparsest(DATA)[x], atol=1e-6)


@pytest.mark.parametrize("name", ["tasks", "classes", "classes by row"])
def test_several_outputs(name):
    W, levels = tw.Variable((WIDTH, 3)), tw.Variable(3)

    def fit(d, **options):
        Y = np.stack([d.counts == 0, d.counts == 1, d.counts > 1], axis=1)
        Z = d.A @ W + levels
        losses = {
            "tasks": tw.sum_squares(Z - Y),
            "classes": tw.sum(tw.log_sum_exp(Z, axis=1)) - tw.sum(Y * Z),
            "classes by row": d.w @ (tw.log_sum_exp(Z, axis=-1) - (Y * Z).sum(axis=1)),
        }
        result = tw.Problem(losses[name] + tw.sum(tw.norm(W, 2, axis=1))).solve(**options)
        assert result.status == "optimal"
        return result[W]

    np.testing.assert_allclose(fit(DATA.dask()), fit(DATA, tol=1e-11), atol=1e-7)


def test_a_poisson_fit_of_indicators_with_fewer_entries_than_rows():
    levels = np.arange(ROWS) % (WIDTH + 1)
    A = sparse_blocks(np.eye(WIDTH + 1)[levels, 1:])
    result = tw.Problem(tw.sum(tw.exp(c + A @ x)) - DATA.counts @ (c + A @ x)).solve()
    logs = np.log(np.bincount(levels, DATA.counts) / np.bincount(levels))
    np.testing.assert_allclose(result[x], logs[1:] - logs[0], atol=1e-8)


def test_weights_that_are_positive_only_on_the_real_rows():
    assert_same(lambda d: tw.sum((d.b**2 + 2 * abs(d.y) - 2) * (d.A @ x - d.b) ** 2), read(DATA))


def test_squares_that_fall_for_ever_are_proved_unbounded():
    d = DATA.dask()
    problem = tw.Problem(tw.sum_squares(d.A @ x + c - d.b) + mu * tw.norm1(x) - tw.Variable())
    assert problem.solve().status == "unbounded"
    assert [result.status for result in problem.path(mu, [1, 2])] == ["unbounded"] * 2


def test_maximising():
    def fit(d):
        return tw.Problem(maximize=5 - SMOOTH["poisson"](d)).solve()

    assert fit(DATA.dask()).objective == pytest.approx(fit(DATA).objective, rel=1e-9)


PATHS = {
    "lasso": SMOOTH["lasso"],
    "squared length": SMOOTH["squared length"],
    "logistic": lambda d: SMOOTH["logistic"](d) + mu * tw.norm1(x),
    "deviations": lambda d: tw.norm1(d.A @ x + c - d.b) + mu * tw.norm1(x),
    "ridge": lambda d: SMOOTH["least squares"](d) + mu * tw.sum_squares(x),
}


@pytest.mark.parametrize("name", PATHS)
def test_default_paths(name):
    expected = tw.Problem(PATHS[name](DATA)).path(mu, count=8, tol=1e-10)
    path = tw.Problem(PATHS[name](DATA.dask())).path(mu, count=8)
    np.testing.assert_allclose(path.values, expected.values, rtol=1e-5)
    np.testing.assert_allclose(path[x], expected[x], atol=1e-5)
    assert all(result.status == "optimal" for result in path)
    assert name in ("logistic", "deviations") or path[0].traffic.passes == 1


@pytest.mark.parametrize(
    "model",
    [
        SMOOTH["lasso"],
        SMOOTH["tikhonov"],
        lambda d: tw.sum(tw.huber(d.A @ x - d.b, mu + 1)),
        lambda d: (mu + 1) * tw.sum(tw.pos(1 - d.y * (d.A @ x))) + tw.sum_squares(x),
    ],
)
def test_paths_over_given_values(model):
    values = [3.0, 0.0, 30.0]
    expected = tw.Problem(model(DATA)).path(mu, values, tol=1e-10)
    np.testing.assert_allclose(
        tw.Problem(model(DATA.dask())).path(mu, values)[x], expected[x], atol=1e-7
    )


def test_a_parameter_may_have_an_entry_for_each_row():
    w, d = tw.Parameter(np.ones(ROWS)), DATA.dask()
    result = tw.Problem(tw.sum(w * (d.A @ x - d.b) ** 2)).solve(parameters={w: DATA.w})
    root = np.sqrt(DATA.w)
    np.testing.assert_allclose(result[x], np.linalg.lstsq(root[:, None] * DATA.A, root * DATA.b)[0])


def test_values_of_rows_stay_lazy_and_totals_are_numbers():
    d = DATA.dask()
    problem = tw.Problem(SMOOTH["lasso"](d))
    result = problem.solve()
    residuals = DATA.A @ result[x] - DATA.b
    assert isinstance(result[d.A @ x - d.b], da.Array)
    np.testing.assert_allclose(result[d.A @ x - d.b].compute(), residuals)
    assert result[problem.objective] == pytest.approx(result.objective)
    assert result[tw.norm_inf(d.A @ x - d.b)] == pytest.approx(abs(residuals).max())
    assert result[np.std(d.A @ x - d.b)] == pytest.approx(residuals.std())
    np.testing.assert_allclose(result[(d.A @ x - d.b) @ d.A], residuals @ DATA.A)
    assert isinstance(problem.path(mu, [1, 2])[d.A @ x], da.Array)
    np.testing.assert_allclose(tw.softplus(d.b).compute(), np.logaddexp(0, DATA.b))


@pytest.mark.parametrize("name", ["least squares", "reversed", "logistic", "poisson", "huber"])
def test_standard_errors(name):
    result, expected = assert_same(MODELS[name], DATA.dask())
    np.testing.assert_allclose(result.covariance(x, c), expected.covariance(x, c), rtol=1e-5)
    assert name == "huber" or result.bic == pytest.approx(expected.bic)


def test_standard_errors_with_weights_and_an_equality():
    def model(d):
        return tw.sum(d.w * (d.A @ x + c - d.b) ** 2)

    result, expected = assert_same(model, DATA.dask(), [tw.sum(x) == 1])
    np.testing.assert_allclose(result.confidence_interval(x), expected.confidence_interval(x))
    assert result.aic == pytest.approx(expected.aic)
    with pytest.raises(tw.NoValueError, match="penalty"):
        tw.Problem(SMOOTH["lasso"](DATA.dask())).solve().standard_error(x)


def test_printing_explaining_and_pickling():
    problem = pickle.loads(pickle.dumps(tw.Problem(SMOOTH["lasso"](DATA.dask()))))
    assert "blocks(600x6) @ x" in repr(problem)
    explanation = problem.explain()
    assert (explanation.route, explanation.convex, explanation.smooth) == (
        "row-blocks",
        True,
        False,
    )
    assert explanation.model == "lasso with an intercept, on 600 rows in 5 blocks"
    result = pickle.loads(pickle.dumps(problem.solve()))
    assert result.traffic.bytes_read == DATA.A.nbytes + DATA.b.nbytes
    assert "1 pass" in repr(result)


def unreadable(array):
    def refuse(block):
        raise AssertionError("The data was read.")

    return da.from_array(array, 100).map_blocks(refuse, meta=array[:0])


REFUSED = {
    "inside|not a|neither|maximum": lambda d: tw.Problem(tw.norm_inf(d.A @ x - d.b)),
    "mixes the rows": lambda d: tw.Problem(tw.norm1(tw.diff(d.A @ x - d.b))),
    "every row": lambda d: tw.Problem(tw.sum_squares(x), subject_to=[d.y * (d.A @ x) >= 1]),
    "unknown for each row": lambda d: tw.Problem(tw.sum_squares(tw.Variable(ROWS) - d.b)),
    "within another": lambda d: tw.Problem(np.var(d.A @ x - d.b)),
    "not a": lambda d: tw.Problem(tw.sum_squares(tw.tanh(d.A @ x) - d.b)),
    "in a constraint": lambda d: tw.Problem(tw.norm1(x), subject_to=[SMOOTH["logistic"](d) <= 9]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_other_models_are_refused_without_reading(reason):
    problem = REFUSED[reason](DATA.converted(unreadable, unreadable))
    with pytest.raises(tw.UnsupportedModelError, match=f"row blocks, because .*({reason})"):
        problem.solve()
    assert problem.explain().route is None


def test_nothing_else_collects_blocks():
    d = DATA.converted(unreadable, unreadable)
    problem = tw.Problem(SMOOTH["lasso"](d))
    for attempt in (
        lambda: problem.solve(method="conic"),
        lambda: problem.relax().solve(),
        lambda: tw.Parameter(d.b),
        lambda: (DATA.A @ x)[d.y > 0],
        lambda: np.where(d.y > 0, d.A @ x, 0),
        lambda: tw.curve_fit(lambda t, a: a * t, d.b, d.b, [1.0]),
    ):
        with pytest.raises(tw.ModelError, match="never collected"):
            attempt()


@pytest.mark.parametrize("holder", ["dense", "sparse", "readers"])
def test_nan_is_reported_with_its_block_and_row(holder):
    data = Data()
    data.A[260, 5] = np.nan
    named = "" if holder != "readers" else r" \(e\)"
    held = {
        "dense": data.dask,
        "sparse": lambda: data.converted(sparse_blocks, np.asarray),
        "readers": lambda: read(data, "abcdefgh"),
    }[holder]()
    with pytest.raises(tw.ModelError, match=rf"NaN in block 4{named}, row 9, column 5 \(row 260 "):
        tw.Problem(SMOOTH["logistic"](held)).solve()


def test_faults_of_one_block_name_it():
    data = Data()
    data.w[451] = -1
    with pytest.raises(tw.ModelError, match=r"block 5.*negative weight"):
        tw.Problem(KINKED["deviations"](data.dask())).solve()
    (A,) = tw.row_blocks([lambda: DATA.A], [ROWS + 1], [(WIDTH,)])
    with pytest.raises(tw.ModelError, match=r"block 0.*declared as \(601, 6\)"):
        tw.Problem(tw.sum_squares(A @ x - 1)).solve()


@pytest.mark.parametrize("name", ["lasso", "logistic", "svm", "length"])
def test_a_pass_is_abandoned_at_the_time_limit(name):
    reads = []

    def slowly(block):
        reads.append(time.sleep(0.02))
        return block

    d = DATA.converted(lambda A: da.from_array(A, (1, -1)).map_blocks(slowly, meta=A), np.asarray)
    with pytest.warns(tw.ConvergenceWarning, match="time_limit"):
        result = tw.Problem(MODELS[name](d)).solve(time_limit=0.05)
    assert result.status == "limit"
    assert len(reads) < ROWS


def test_a_model_of_a_billion_rows_forms_nothing_of_that_length():
    A, y = da.zeros((10**9, WIDTH), chunks=(10**7, -1)), da.ones(10**9, chunks=10**7)
    tracemalloc.start()
    try:
        explanation = tw.Problem(tw.mean(tw.softplus(-y * (A @ x + c)), axis=0)).explain()
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert explanation.model.endswith("on 1,000,000,000 rows in 100 blocks")


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_pass_releases_the_pages_of_a_file(tmp_path):
    def resident_kilobytes():
        maps = Path("/proc/self/smaps").read_text()
        return int(maps.split(str(tmp_path / "table"))[1].split("Rss:")[1].split()[0])

    np.ones((500_000, WIDTH)).tofile(tmp_path / "table")
    A = np.memmap(tmp_path / "table", float, "r", shape=(500_000, WIDTH))
    assert A.sum() == A.size
    assert resident_kilobytes() > 20_000
    result = tw.Problem(tw.sum_squares(A @ x - A[:, 0])).solve(method="row-blocks")
    assert result[x].sum() == pytest.approx(1.0)
    assert resident_kilobytes() == 0


def test_row_blocks_are_a_linear_map():
    A = RowBlocks.from_dask(DATA.dask().A)
    np.testing.assert_allclose(A.apply(np.arange(6.0)), DATA.A @ np.arange(6.0))
    np.testing.assert_allclose(A.adjoint(DATA.b), DATA.b @ DATA.A)
    (doubled,) = Sweeper([A, DATA.b]).mapped(lambda _, A, b: (b[:, None] * A,), [(WIDTH,)])
    np.testing.assert_allclose(doubled.adjoint(np.ones(ROWS)), DATA.b @ DATA.A)


DENSITIES = {
    "poisson": lambda d: tw.sum(tw.stats.poisson(log_mean=d.A @ x + c).logpmf(d.counts)),
    "bernoulli": lambda d: tw.mean(tw.stats.bernoulli(logit=d.A @ x + c).logpmf(d.labels)),
    "binomial": lambda d: tw.sum(tw.stats.binomial(40, logit=d.A @ x + c).logpmf(d.counts)),
    "normal": lambda d: tw.sum(tw.stats.normal(d.A @ x + c, 1 + d.w).logpdf(d.b)),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_log_densities_and_their_standard_errors(name):
    whole, blocked = (tw.Problem(maximize=DENSITIES[name](d)) for d in (DATA, DATA.dask()))
    expected, result = whole.solve(tol=1e-12), blocked.solve()
    assert (result.status, blocked.explain().route) == ("optimal", "row-blocks")
    assert result.objective == pytest.approx(expected.objective, rel=1e-10)
    np.testing.assert_allclose(result.standard_error(x), expected.standard_error(x), rtol=1e-6)


def test_an_impossible_observation_is_reported_with_its_block():
    counts = da.from_array(DATA.counts + 0.5 * (np.arange(ROWS) == 400), 170)
    with pytest.raises(tw.ModelError, match=r"block 2.* index \[60\].*whole number"):
        tw.Problem(maximize=tw.sum(tw.stats.poisson(log_mean=c).logpmf(counts))).solve()


def test_a_number_of_trials_is_not_taken_for_a_factor_on_the_likelihood():
    d = DATA.dask()
    result = tw.Problem(tw.sum(40 * tw.softplus(d.A @ x) - d.counts * (d.A @ x))).solve()
    with pytest.raises(tw.NoValueError, match="which multiple"):
        result.standard_error(x)


def test_an_absolute_loss_that_a_linear_term_outweighs():
    d = DATA.dask()
    result = tw.Problem(tw.norm1(d.A @ x - d.b) - 1e4 * x[0]).solve()
    ray = result.direction(x)
    assert result.status == "unbounded"
    assert abs(DATA.A @ ray).sum() < 1e4 * ray[0]


def test_a_dask_series_left_of_an_operator_is_told_what_to_do():
    series = pytest.importorskip("dask.dataframe").from_dask_array(da.from_array(DATA.b, 170))
    with pytest.raises(tw.ModelError, match=r"series\.values"):
        series - c
    assert tw.Problem(tw.sum_squares(series.values - c)).solve()[c] == pytest.approx(DATA.b.mean())
