"""Draw the solutions of the examples in docs/functions.md."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import talweg as tw
from talweg import derivative as d


def on_edges(w, values):
    a, b = w.domain
    edges = [(end, b) for end in a.limits] + [(a, end) for end in b.limits]
    return [w(*edge) == values(*edge) for edge in edges]


def curve(axes, title, solution, **style):
    x = np.linspace(*solution.limits[0], 400)
    axes.plot(x, solution(x), **style)
    axes.set_title(title)


def surface(axes, title, solution):
    grid = np.meshgrid(*(np.linspace(*ends, 80) for ends in solution.limits))
    axes.figure.colorbar(axes.contourf(*grid, solution(*grid), 12, cmap="RdBu_r"))
    axes.set_title(title)


def curves(panels):
    t = tw.Interval(0, 1, 200)
    u = tw.Function(t)
    arc, pinned = tw.sqrt(1 + d(u) ** 2), u([0, 1]) == 0
    chain = tw.Problem(
        tw.integral(u * arc), subject_to=[u([0, 1]) == [1, 3], tw.integral(arc) == 4]
    )
    curve(panels[0], "Hanging chain", chain.solve()[u])

    x = tw.Interval(0, np.pi, 200)
    depth = tw.Function(x, lower=0)
    time = tw.integral(tw.sqrt((1 + d(depth) ** 2) / (2 * depth)))
    slide = tw.Problem(time, subject_to=depth([0, np.pi]) == [0, 2])
    curve(panels[1], "Brachistochrone", slide.solve()[-depth])

    fence = tw.integral(arc) <= 2 * np.pi / 3**1.5
    field = tw.Problem(maximize=tw.integral(u), subject_to=[pinned, fence])
    curve(panels[2], "Greatest area", field.solve()[u])
    panels[2].set_aspect("equal", "datalim")

    obstacle = 0.5 - 8 * (t - 0.5) ** 2
    taut = tw.Problem(tw.integral(d(u) ** 2), subject_to=[pinned, u >= obstacle]).solve()
    curve(panels[3], "", taut[tw.pos(obstacle)], color="0.7")
    curve(panels[3], "String over an obstacle", taut[u])


def surfaces(panels):
    a, b = tw.Interval(-1.2, 1.2, 18), tw.Interval(-1.2, 1.2, 18)
    w = tw.Function((a, b))
    area = tw.integral(tw.sqrt(1 + d(w, a) ** 2 + d(w, b) ** 2))
    film = tw.Problem(area, subject_to=on_edges(w, lambda a, b: np.log(np.cos(b) / np.cos(a))))
    surface(panels[0], "Minimal surface", film.solve()[w])

    z, t = tw.Interval(0, 1, 24), tw.Interval(0, 0.9, 24)
    y = tw.Function((z, t))
    held = on_edges(y, lambda z, t: np.sin(np.pi * z) * np.cos(np.pi * t))
    action = tw.Problem(tw.integral(d(y, t) ** 2 - d(y, z) ** 2), subject_to=held)
    surface(panels[1], "Vibrating string (time upward)", action.solve(method="stationary")[y])

    s, r = tw.Interval(0, 1, 15), tw.Interval(0, 1, 15)
    heat, source = tw.Function((s, r)), tw.Function((s, r))
    misfit = tw.integral((heat - tw.sin(np.pi * s) * tw.sin(np.pi * r)) ** 2 + 1e-7 * source**2)
    poisson = [-d(heat, s, 2) - d(heat, r, 2) == source, on_edges(heat, lambda s, r: 0)]
    surface(panels[2], "Source of heat", tw.Problem(misfit, subject_to=poisson).solve()[source])

    h, true = tw.Function(s, lower=0.5, start=1), 1 + 0.2 * tw.sin(np.pi * s)
    seen = tw.exp(r * true) * tw.sin(s + 1)

    def across(f):
        return d(f, s) - r * d(h) / h * d(f, r)

    laplace = across(across(heat)) + d(heat, r, 2) / h**2 == 0
    conditions = [laplace, on_edges(heat, seen), h([0, 1]) == 1]
    shape = tw.Problem(tw.integral((heat - seen) ** 2), subject_to=conditions).solve()
    grid = np.meshgrid(*[np.linspace(0, 1, 60)] * 2)
    panels[3].contourf(grid[0], shape[r * h](*grid), shape[heat](*grid), 12, cmap="RdBu_r")
    curve(panels[3], "Shape (dashed: true)", shape[true], color="k", linestyle="--")


def main(folder):
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    top, bottom = figure.subplots(2, 4)
    curves(top)
    surfaces(bottom)
    figure.savefig(Path(folder) / "functions.png", dpi=70)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else ".")
