"""Row blocks on a real `distributed` cluster, of two worker processes on loopback."""

import os
import signal
from functools import partial

import numpy as np
import pytest
from test_row_blocks import DATA, MODELS, ROWS, WIDTH, Data, assert_same, mu, read, x

import talweg as tw

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=120)
    with cluster.as_current():
        yield cluster


@pytest.mark.parametrize(
    "name", ["least squares", "lasso", "groups", "logistic", "poisson", "deviations", "svm"]
)
def test_uneven_and_empty_blocks_give_the_answer_in_memory(client, name):
    result, _ = assert_same(MODELS[name], DATA.dask())
    assert result.traffic.bytes_sent > 0


def test_persisted_arrays_paths_and_lazy_values(client):
    d = DATA.dask()
    d.A, d.b = d.A.persist(), DATA.b
    path = tw.Problem(MODELS["lasso"](d)).path(mu, count=5)
    expected = tw.Problem(MODELS["lasso"](DATA)).path(mu, count=5, tol=1e-10)
    np.testing.assert_allclose(path[x], expected[x], atol=1e-8)
    np.testing.assert_allclose(path[-1][d.A @ x].compute(), DATA.A @ path[-1][x])


def test_readers_run_on_the_workers(client):
    def reader(first, home):
        assert os.getpid() != home
        return DATA.A[first : first + 100], DATA.b[first : first + 100]

    readers = [partial(reader, first, os.getpid()) for first in range(0, ROWS, 100)]
    readers[1] = dask.delayed(readers[1])()
    A, b = tw.row_blocks(readers, [100] * 6, [(WIDTH,), ()])
    result = tw.Problem(tw.sum_squares(A @ x - b)).solve()
    np.testing.assert_allclose(result[x], np.linalg.lstsq(DATA.A, DATA.b)[0], atol=1e-10)
    assert_same(MODELS["logistic"], read(DATA))


def test_what_travels_does_not_grow_with_the_rows(client):
    def traffic(rows):
        A = da.random.default_rng(0).standard_normal((2 * rows, WIDTH), chunks=(rows, -1))
        return tw.Problem(tw.mean((A @ x - A[:, 0] ** 2) ** 2)).solve().traffic

    few, many = traffic(1000), traffic(100_000)
    assert many.bytes_read == 100 * few.bytes_read
    assert many.bytes_sent + many.bytes_returned < 1.1 * (few.bytes_sent + few.bytes_returned)


def test_nan_is_reported_from_a_worker(client):
    data = Data()
    data.b[260] = np.inf
    with pytest.raises(tw.ModelError, match=r"infinite value in block 4, row 9 \(row 260 "):
        tw.Problem(MODELS["lasso"](data.dask())).solve()


def test_losing_a_worker_in_the_middle_of_a_solve(client, tmp_path):
    """A worker of this cluster dies in the second pass, holding data and partial sums."""

    def fatal(block, block_id=None):
        if block_id == (4, 0):
            with open(tmp_path / "reads", "a") as file:
                file.write("read\n")
            if len((tmp_path / "reads").read_text().split()) == 2:
                os.kill(os.getpid(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return block

    before = set(client.run(os.getpid).values())
    d = DATA.dask()
    d.A = d.A.persist().map_blocks(fatal, meta=DATA.A)
    assert_same(MODELS["logistic"], d)
    client.wait_for_workers(2, timeout=120)
    assert len(before - set(client.run(os.getpid).values())) == 1
