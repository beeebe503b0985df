"""A table of 4 GB, and fits to it that each run in a fresh process, whose peak memory is read.

`python -m benchmarks.large_table JOB FOLDER` runs one, and prints what it found as JSON.
"""

import io
import json
import re
import resource
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

FILES, FILE_ROWS, WIDTH = 40, 250_000, 50
COUNT = FILES * FILE_ROWS
NAMES = [f"x{at}" for at in range(WIDTH)]


def draw(seed, count, width, correlation=0.5):
    """Columns that share a common factor, and a score of about unit variance from a few of them."""
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((count, width))
    design += (correlation / (1 - correlation)) ** 0.5 * rng.standard_normal((count, 1))
    return rng, design, design[:, :10] @ np.resize([0.4, -0.3, 0.2, -0.3], 10)


@cache
def _written():
    """The same rows as arrays, and as a folder of Parquet. They go when this process ends."""
    import duckdb

    scratch = TemporaryDirectory()
    folder, responses, signs = Path(scratch.name), [], []
    (folder / "table").mkdir()
    with open(folder / "design.bin", "wb") as stream, duckdb.connect() as database:
        for at in range(FILES):
            rng, design, score = draw(at, FILE_ROWS, WIDTH)
            responses.append(3 + score + rng.standard_normal(FILE_ROWS))
            signs.append(np.sign(score - 0.5 + rng.logistic(size=FILE_ROWS)))
            design.tofile(stream)
            columns = dict(zip(NAMES, design.T.copy(), strict=True)) | {"y": responses[-1]}
            database.register("part", columns)
            path = folder / "table" / f"part-{at}.parquet"
            database.execute(f"copy part to '{path}' (dictionary_size_limit 0)")
    np.concatenate(responses).tofile(folder / "response.bin")
    np.concatenate(signs).tofile(folder / "signs.bin")
    return scratch


def folder():
    return Path(_written().name)


def mapped(folder):
    design = np.memmap(folder / "design.bin", float, "r", shape=(COUNT, WIDTH))
    return design, *(
        np.memmap(folder / f"{name}.bin", float, "r") for name in ("response", "signs")
    )


def peak_bytes():
    """Linux's `getrusage` would count the memory of the process that started this one."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1])


def local_cluster():
    from distributed import Client

    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    return Client(n_workers=2, threads_per_worker=1, **options)


def _found(results, x, intercept, alphas):
    return {
        "coefficients": [result[x].tolist() for result in results],
        "intercepts": [float(result[intercept]) for result in results],
        "alphas": list(alphas),
        "status": ", ".join({str(result.status) for result in results}),
        "passes": results[-1].traffic.passes,
    }


def lasso_path(folder):
    import talweg as tw

    design, response, _ = mapped(folder)
    x, intercept, alpha = tw.Variable(WIDTH), tw.Variable(), tw.Parameter(1.0)
    loss = tw.sum_squares(design @ x + intercept - response) / (2 * COUNT)
    path = tw.Problem(minimize=loss + alpha * tw.norm1(x)).path(alpha, count=100)
    return _found(list(path), x, intercept, path.values)


def logistic(folder):
    import talweg as tw

    design, _, signs = mapped(folder)
    x, intercept = tw.Variable(WIDTH), tw.Variable()
    loss = tw.mean(tw.softplus(-(signs * (design @ x + intercept))))
    return _found([tw.Problem(minimize=loss).solve()], x, intercept, [0.0])


def command(folder, *more):
    from talweg.cli import main

    words = ["--target", "y", "--penalty", "l1", "--cv", "5", "--no-standardize", "--json", *more]
    with redirect_stdout(io.StringIO()) as printed:
        main(["fit", str(folder / "table"), *words])
    fit = json.loads(printed.getvalue())
    return {
        "coefficients": [[fit["coefficients"][name] for name in NAMES]],
        "intercepts": [fit["intercept"]],
        "alphas": [fit["alpha"]],
        "status": fit["status"],
    }


def command_on_cluster(folder):
    """This process is the scheduler as well as the command."""
    with local_cluster() as client:
        found = command(folder, "--scheduler", client.scheduler.address)
        return found | {"peaks": list(client.run(peak_bytes).values())}


JOBS = {job.__name__: job for job in (lasso_path, logistic, command, command_on_cluster)}

if __name__ == "__main__":
    answer = JOBS[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps(answer | {"peaks": [peak_bytes(), *answer.get("peaks", [])]}))
