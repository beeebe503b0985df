"""talweg's peak memory on top of the data, as a share of the design matrix's size.

Measured by tracemalloc with kernels warm. It sees NumPy's, SciPy's and numba's arrays, but not
the fixed buffers inside BLAS. The peak includes the returned coefficients.
"""

import argparse
import tracemalloc
from dataclasses import replace

import numpy as np

from benchmarks.groups import images
from benchmarks.models import solve
from benchmarks.report import machine, table
from benchmarks.rows import GROUPS, select
from benchmarks.task import Task

LARGE_BYTES = 10e6


def design_bytes(task: Task) -> int:
    A = task.design
    return int(A.data.nbytes + A.indices.nbytes + A.indptr.nbytes if task.is_sparse else A.nbytes)


def variants(task: Task) -> dict[str, Task]:
    if task.is_sparse:
        return {"CSC": task.in_layout("csc"), "CSR": task.in_layout("csr")}
    single = replace(task, design=task.design.astype(np.float32))
    return {"C order": task.in_layout("C"), "Fortran order": task.in_layout("F"), "float32": single}


def measure(task: Task) -> list[str]:
    """The peak's share, the returned coefficients' share, and the status."""
    try:
        solve(task)
        tracemalloc.start()
        fit = solve(task)
        peak = tracemalloc.get_traced_memory()[1]
    except Exception as error:
        return ["", "", f"failed: {type(error).__name__}: {error}"]
    finally:
        tracemalloc.stop()
    size = design_bytes(task)
    return [f"{peak / size:.1%}", f"{fit.coefficients.nbytes / size:.1%}", fit.status]


def image_line(side: int = 2048) -> list[str]:
    """Total-variation denoising, model building included, as a share of the image."""
    images.modelled(images.noisy(64), 1e-6)
    scene = images.noisy(side)
    tracemalloc.start()
    status = images.modelled(scene, 1e-6)["status"]
    peak, size = tracemalloc.get_traced_memory()[1], scene.observed.nbytes
    tracemalloc.stop()
    name = f"TV denoising, {side:,} x {side:,}"
    return [name, "C order", f"{size / 1e6:.0f} MB", f"{peak / size:.1%}", "100.0%", status]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    which = "run the large rows whose group or name has one; by default, fits and images"
    parser.add_argument("substring", nargs="*", default=["fits:", "images:"], help=which)
    substrings = parser.parse_args().substring
    lines = [
        [name, layout, f"{design_bytes(variant) / 1e6:.0f} MB", *measure(variant)]
        for group in GROUPS
        for name, task in select(substrings, group)
        if isinstance(task, Task) and design_bytes(task) >= LARGE_BYTES
        for layout, variant in variants(task).items()
    ]
    if any("images" in substring for substring in substrings):
        lines.append(image_line())
    header = ["Work", "Layout", "Design", "Peak extra (tracemalloc)", "Of it, the answer", "Status"]
    print(table(header, lines), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
