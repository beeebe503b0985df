"""The passes that each model takes on a cluster, and the bytes that each pass moves."""

import sys

import dask.array as da
import numpy as np

import talweg as tw
from benchmarks.large_table import WIDTH, draw, local_cluster
from benchmarks.report import table

BLOCKS, BLOCK_ROWS = 8, 125_000


def block(block_id):
    """The design, and after it a quantity, a sign and a count."""
    rng, design, score = draw(block_id[0], BLOCK_ROWS, WIDTH)
    signs = np.sign(score + rng.logistic(size=BLOCK_ROWS))
    return np.column_stack([design, rng.normal(score), signs, rng.poisson(np.exp(score))])


def solves(rows):
    """Each model's name, and a function that gives its result, or the last of its path."""
    columns = rows[:, :WIDTH], *(rows[:, WIDTH + at] for at in range(3))
    design, y, signs, counts = (each.persist() for each in columns)
    x, intercept, alpha = tw.Variable(WIDTH), tw.Variable(), tw.Parameter(0.01)
    scores, l1 = design @ x + intercept, alpha * tw.norm1(x)
    squares, logistic = tw.mean((scores - y) ** 2), tw.mean(tw.softplus(-(signs * scores)))

    def fit(objective):
        return tw.Problem(minimize=objective).solve

    def path(objective, count):
        return lambda: tw.Problem(minimize=objective).path(alpha, count=count)[-1]

    return {
        "Least squares": fit(squares),
        "Lasso path of 100": path(squares + l1, 100),
        "Logistic": fit(logistic),
        "Poisson": fit(tw.mean(tw.exp(scores) - counts * scores)),
        "Huber": fit(tw.mean(tw.huber(scores - y))),
        "Least absolute deviations": fit(tw.mean(tw.abs(scores - y))),
        "SVM": fit(tw.mean(tw.pos(1 - signs * scores)) + 1e-3 * tw.sum_squares(x)),
        "L1 logistic path of 20": path(logistic + l1, 20),
    }


def main():
    chunks, lines = ((BLOCK_ROWS,) * BLOCKS, WIDTH + 3), []
    with local_cluster():
        rows = da.map_blocks(block, chunks=(chunks[0], chunks[1:]), meta=np.empty((0, 0))).persist()
        for name, solve in solves(rows).items():
            result = solve()
            traffic = result.traffic
            moved = traffic.bytes_read, traffic.bytes_sent, traffic.bytes_returned
            each = (f"{size / traffic.passes / BLOCKS / 1e3:,.0f} kB" for size in moved)
            lines.append([name, str(result.status), f"{traffic.passes:.3g}", *each])
            print(*lines[-1], file=sys.stderr)
    print(f"{BLOCKS} blocks of {BLOCK_ROWS:,} x {WIDTH}. Bytes are for one block in one pass.\n")
    print(table(["Model", "Status", "Passes", "Read", "Sent", "Returned"], lines))


if __name__ == "__main__":
    main()
