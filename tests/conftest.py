"""Fixtures that several test modules share."""

import logging
import signal

import pytest


@pytest.fixture(scope="module")
def cluster():
    """A client of two worker processes on loopback. Use it `with cluster.as_current()`."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as workers,
        distributed.Client(workers, set_as_default=False, timeout=120) as client,
    ):
        yield client


def pytest_configure():
    """A shell's background job ignores Ctrl-C, as would the processes that the tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
