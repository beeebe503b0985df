"""Primal-dual steps on images, and the sums of their certificate.

An image is flat. Differences have one row of duals for each direction, and are given by a
`stencil`: the stride to each direction's neighbour, its scale, and which points have one.
A `cost` is the four arrays of `forms.split.terms.Cost`. Any array of settings holds either a value
for every entry or `CHUNK` copies of one value, which keeps uniform settings out of main memory.
"""

from typing import TypeAlias

import numpy as np
from numba import uint64

from talweg.arrays import Array
from talweg.kernels import exact_kernel, helper, kernel

Arrays: TypeAlias = tuple[Array, ...]

#: Entries that are worked on together, in the fastest cache.
CHUNK = 512


@kernel
def _window(values: Array, start: int, stop: int) -> Array:
    return values[start:stop] if stop <= len(values) else values[: stop - start]


@helper
def _clip(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value


@helper
def _add_adjoint(out: Array, start: int, duals: Array, stencil: Arrays) -> None:
    strides, scales, _ = stencil
    for a in range(len(strides)):
        scale, skipped = scales[a], min(max(strides[a] - start, 0), len(out))
        own, behind = duals[a, start:], duals[a, max(start - strides[a], 0) :]
        for i in range(uint64(skipped)):
            out[i] -= scale * own[i]
        rest, own = out[skipped:], own[skipped:]
        for i in range(uint64(len(rest))):
            rest[i] += scale * (behind[i] - own[i])


@kernel
def add_adjoint(out: Array, duals: Array, stencil: Arrays) -> None:
    for start in range(0, len(out), CHUNK):
        _add_adjoint(out[start : start + CHUNK], start, duals, stencil)


@kernel
def descend(
    x: Array,
    ahead: Array,
    pull: Array,
    duals: Array,
    stencil: Arrays,
    pixels: Arrays,
    step: float,
    relaxation: float,
    momentum: float,
    first: int,
    last: int,
) -> None:
    """A proximal step on x[first:last], against `pull` plus the adjoint of the differences.

    `pixels` is a cost, then the two bounds. `ahead` gets the point at which to move the duals.
    """
    buffer = np.empty(CHUNK)
    for start in range(first, last, CHUNK):
        stop = min(start + CHUNK, last)
        force, own, beyond = buffer[: stop - start], x[start:stop], ahead[start:stop]
        outer, count = _window(pull, start, stop), uint64(stop - start)
        centre, give = _window(pixels[0], start, stop), _window(pixels[1], start, stop)
        low, high = _window(pixels[2], start, stop), _window(pixels[3], start, stop)
        lower, upper = _window(pixels[4], start, stop), _window(pixels[5], start, stop)
        for i in range(count):
            force[i] = outer[i]
        _add_adjoint(force, start, duals, stencil)
        for i in range(count):
            moved = own[i] - step * force[i]
            new = centre[i] + give[i] / (step + give[i]) * (moved - centre[i])
            new = _clip(new, moved - step * high[i], moved - step * low[i])
            force[i] = _clip(new, lower[i], upper[i])
        for i in range(count):
            new, change = force[i], force[i] - own[i]
            beyond[i] = new + momentum * change
            own[i] = new if relaxation == 1 else own[i] + relaxation * change


@kernel
def ascend_rows(duals: Array, image: Array, cost: Arrays, step: float, relaxation: float) -> None:
    """A proximal step on the duals of rows whose values are `image`."""
    for start in range(0, len(duals), CHUNK):
        stop = min(start + CHUNK, len(duals))
        own, values = duals[start:stop], image[start:stop]
        centre, give = _window(cost[0], start, stop), _window(cost[1], start, stop)
        low, high = _window(cost[2], start, stop), _window(cost[3], start, stop)
        for i in range(uint64(stop - start)):
            new = (own[i] + step * (values[i] - centre[i])) / (1 + step * give[i])
            new = _clip(new, low[i], high[i])
            own[i] = new if relaxation == 1 else own[i] + relaxation * (new - own[i])


@kernel
def extrapolate(old: Array, new: Array, momentum: float) -> None:
    """Overwrite `old` with the point beyond `new`."""
    for i in range(uint64(len(old))):
        old[i] = new[i] + momentum * (new[i] - old[i])


@helper
def _differences(out: Array, x: Array, start: int, a: int, stencil: Arrays, factor: float) -> None:
    strides, scales, live = stencil
    count, scale = max(min(len(out), len(x) - strides[a] - start), 0), factor * scales[a]
    here, there, exists = x[start:], x[start + strides[a] :], live[a, start:]
    for i in range(uint64(count)):
        out[i] = scale * (there[i] - here[i]) * exists[i]
    for i in range(count, len(out)):
        out[i] = 0.0


@helper
def _pool(squares: Array, channels: int) -> None:
    """Give each of a point's channels the sum over them all."""
    for point in range(0, len(squares), channels):
        total = 0.0
        for c in range(channels):
            total += squares[point + c]
        for c in range(channels):
            squares[point + c] = total


@kernel
def ascend_differences(
    duals: Array,
    x: Array,
    stencil: Arrays,
    radii: Array,
    channels: int,
    step: float,
    relaxation: float,
    first: int,
    last: int,
) -> None:
    """Move the duals of points first:last along the differences of x, and project them.

    A ball spans all directions of `channels` consecutive points. If that is zero, each difference
    has an interval of its own, and `radii` has a row for each direction.
    """
    moved, buffer = np.empty((len(duals), CHUNK)), np.empty(CHUNK)
    chunk = CHUNK - CHUNK % max(channels, 1)
    for start in range(first, last, chunk):
        stop = min(start + chunk, last)
        count, factor = uint64(stop - start), buffer[: stop - start]
        for i in range(count):
            factor[i] = 0.0
        for a in range(len(duals)):
            own, new = duals[a, start:stop], moved[a, : stop - start]
            _differences(new, x, start, a, stencil, step)
            if channels:
                for i in range(count):
                    new[i] += own[i]
                    factor[i] += new[i] * new[i]
                continue
            radius = _window(radii[a], start, stop)
            for i in range(count):
                own[i] += relaxation * (_clip(own[i] + new[i], -radius[i], radius[i]) - own[i])
        if not channels:
            continue
        if channels > 1:
            _pool(factor, channels)
        radius = _window(radii[0], start, stop)
        for i in range(count):
            shrink = radius[i] / np.sqrt(factor[i])
            factor[i] = shrink if shrink < 1 else 1.0
        for a in range(len(duals)):
            own, new = duals[a, start:stop], moved[a]
            for i in range(count):
                own[i] += relaxation * (new[i] * factor[i] - own[i])


@kernel
def measure_differences(
    duals: Array, x: Array, stencil: Arrays, radii: Array, channels: int
) -> tuple[float, float]:
    """The total variation of x, and the product of its differences with the duals."""
    change, buffer = np.empty(CHUNK), np.empty(CHUNK)
    chunk, value, product = CHUNK - CHUNK % max(channels, 1), 0.0, 0.0
    for start in range(0, len(x), chunk):
        stop = min(start + chunk, len(x))
        count, squares, part = uint64(stop - start), buffer[: stop - start], 0.0
        for i in range(count):
            squares[i] = 0.0
        for a in range(len(duals)):
            _differences(change[: stop - start], x, start, a, stencil, 1.0)
            own, radius = duals[a, start:stop], _window(radii[0 if channels else a], start, stop)
            for i in range(count):
                product += own[i] * change[i]
                squares[i] += change[i] * change[i]
                part += radius[i] * abs(change[i])
        if channels:
            if channels > 1:
                _pool(squares, channels)
            radius, part = _window(radii[0], start, stop), 0.0
            for i in range(count):
                part += radius[i] * np.sqrt(squares[i]) / channels
        value += part
    return value, product


@helper
def _cost(miss: float, give: float, low: float, high: float) -> float:
    slope = _clip(miss / give, low, high) if miss else 0.0
    return slope * (miss - give * slope / 2)


@exact_kernel
def measure_pixels(
    x: Array, pull: Array, pixels: Arrays, least: float, most: float
) -> tuple[float, float, float, float]:
    """The cost of x, and the minimum of cost(z) + pull @ (z - x) for z within the bounds.

    The bounds are narrowed to `least` and `most`. Third comes what the minimum would be without the
    part of `pull` that nothing balances, and last the largest such part that no bound stops. The
    minimum leaves those out: it holds only if they vanish.
    """
    value = minimum = hoped = stray = 0.0
    for start in range(0, len(x), CHUNK):
        stop = min(start + CHUNK, len(x))
        centres, gives = _window(pixels[0], start, stop), _window(pixels[1], start, stop)
        lows, highs = _window(pixels[2], start, stop), _window(pixels[3], start, stop)
        lowers, uppers = _window(pixels[4], start, stop), _window(pixels[5], start, stop)
        for i in range(uint64(stop - start)):
            here, wanted = x[uint64(start) + i], -pull[uint64(start) + i]
            centre, give, low, high = centres[i], gives[i], lows[i], highs[i]
            lower, upper = max(lowers[i], least), min(uppers[i], most)
            slope = _clip(wanted, low, high)
            best = _clip(centre + give * slope, lower, upper)
            own = _cost(here - centre, give, low, high)
            part = _cost(best - centre, give, low, high) - slope * (best - here)
            value += own
            if wanted != slope:
                wall = upper if wanted > slope else lower
                hoped += own if wall == here else part
                if np.isinf(wall):
                    stray = max(stray, abs(wanted - slope))
                else:
                    part = _cost(wall - centre, give, low, high) - wanted * (wall - here)
            else:
                hoped += part
            minimum += part
    return value, minimum, hoped, stray


@helper
def _root(parents: Array, point: int) -> int:
    while parents[point] != point:
        parents[point] = parents[parents[point]]
        point = parents[point]
    return point


@exact_kernel
def flatten(x: Array, joined: Array, strides: Array, pinned: Array) -> Array:
    """x with each region that `joined` connects at its mean, or at a pinned point's value."""
    parents = np.arange(len(x))
    for a in range(len(strides)):
        for i in range(len(x) - strides[a]):
            if joined[a, i]:
                one, other = _root(parents, i), _root(parents, i + strides[a])
                if (pinned[one], other) > (pinned[other], one):
                    parents[other] = one
                else:
                    parents[one] = other
    out, counts = np.zeros(len(x)), np.zeros(len(x), np.int32)
    for i in range(len(x)):
        root = parents[i] = _root(parents, i)
        counts[root] += 1
        out[root] += 0.0 if pinned[root] else x[i] - x[root]
    for i in range(len(x)):
        if counts[i]:
            out[i] = x[i] + out[i] / counts[i]
    for i in range(len(x)):
        out[i] = out[parents[i]]
    return out
