"""Draw fits and controls under differential equations, for docs/dynamics.md."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import talweg as tw
from talweg import derivative as d


def pinene(y, k):
    exchange = k[3] * y[2] - k[4] * y[4]
    third = k[1] * y[0] - k[2] * y[2] - exchange
    return [-(k[0] + k[1]) * y[0], k[0] * y[0], third, k[2] * y[2], exchange]


def robertson(y, k):
    back, onward = k[2] * y[1] * y[2] - k[0] * y[0], k[1] * y[1] ** 2
    return [back, -back - onward, onward]


def predation(y, k):
    return [k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]]


def fitted(axes, law, initial, times, rates, noise, start=0, weights=1.0):
    """Simulate observations, and fit them."""
    y, k = tw.Function(tw.Interval(0, times[-1]), len(initial)), tw.Variable(len(rates), lower=0)
    truth = tw.Problem(subject_to=[d(y) == tw.stack(law(y, rates)), y(0) == initial]).solve()
    data = np.random.default_rng(0).normal(truth[y](times) * weights, noise)
    laws = [d(y) == tw.stack(law(y, k)), y(0) == initial]
    fit = tw.Problem(tw.sum_squares(y(times) * weights - data), subject_to=laws)
    grid = np.interp(np.linspace(0, len(times) - 1, 500), np.arange(len(times)), times)
    for line, seen in zip(
        axes.plot(grid, fit.solve(start={k: start})[y](grid) * weights), data.T, strict=True
    ):
        axes.plot(times, seen, ".", color=line.get_color())


def drawn(axes, result, **curves):
    for name, curve in curves.items():
        grid = np.linspace(*result[curve].limits[0], 600)
        axes.plot(grid, result[curve](grid), label=name)
    axes.legend(frameon=False)


def dash(axes):
    time = tw.Variable(lower=0.1, start=3)
    t = tw.Interval(0, time)
    x, push = tw.Function(t, 2), tw.Function(t, lower=-1, upper=1.7)
    laws = [d(x) == tw.stack([x[1], push]), x(0) == 0, x(time) == [1, 0]]
    drawn(axes, tw.Problem(time, subject_to=laws).solve(), place=x[0], speed=x[1], push=push)


def oscillator(axes):
    t = tw.Interval(0, 10)
    x, u = tw.Function(t, 2, lower=[-0.25, -np.inf]), tw.Function(t, lower=-1, upper=1)
    laws = [d(x) == tw.stack([(1 - x[1] ** 2) * x[0] - x[1] + u, x[0]]), x(0) == [0, 1]]
    result = tw.Problem(tw.integral(tw.sum_squares(x) + u**2), subject_to=laws).solve()
    drawn(axes, result, place=x[1], speed=x[0], force=u)


def rocket(axes):
    time = tw.Variable(lower=0.01, start=0.2)
    t = tw.Interval(0, time, 200)
    h, v = tw.Function(t, lower=1), tw.Function(t, lower=0, start=0.05)
    m, thrust = tw.Function(t, lower=0.6, upper=1), tw.Function(t, lower=0, upper=3.5, start=1.7)
    drag = 310 * v**2 * tw.exp(-500 * (h - 1))
    laws = [d(h) == v, d(v) == (thrust - drag) / m - 1 / h**2, d(m) == -2 * thrust]
    ends = [h(0) == 1, v(0) == 0, m(0) == 1, m(time) == 0.6]
    result = tw.Problem(maximize=h(time), subject_to=laws + ends).solve()
    drawn(axes, result, **{"100 x height": 100 * (h - 1), "mass": m, "thrust": thrust})


def main(folder):
    figure = Figure(figsize=(11, 6), layout="constrained")
    panels = figure.subplots(2, 3).ravel()
    times = np.array([0, 1230, 3060, 4920, 7800, 10680, 15030, 22620, 36420])
    rates = 1e-5 * np.array([5.93, 2.96, 2.05, 27.45, 4.0])
    fitted(panels[0], pinene, [100, 0, 0, 0, 0], times, rates, 0.7)
    stiff = np.geomspace(1e-4, 1e5, 25), [0.04, 3e7, 1e4], 0.01, [0.02, 1e7, 2e4], [1, 1e4, 1]
    fitted(panels[1], robertson, [1, 0, 0], *stiff)
    panels[1].set_xscale("log")
    fitted(panels[2], predation, [1, 1], np.linspace(0, 10, 40), [1.5, 1, 1, 3], 0.2)
    for draw, axes in zip((dash, oscillator, rocket), panels[3:], strict=True):
        draw(axes)
    titles = "Alpha-pinene scheme", "Robertson (second state x 1e4)", "Lotka-Volterra"
    titles += "Bang-bang in least time", "Van der Pol with a speed limit", "Goddard's rocket"
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel="time")
    figure.savefig(Path(folder) / "dynamics.png", dpi=75)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else ".")
