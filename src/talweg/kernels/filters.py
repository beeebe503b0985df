"""Short filters applied directly: convolution, and one level of a wavelet transform."""

import numpy as np
from numba import uint64

from talweg.arrays import Array
from talweg.kernels import helper, kernel

_CHUNK = 2048


@helper
def _weighted_sum(out: Array, source: Array, places: Array, shift: int, weights: Array) -> None:
    """out[i] = the sum of weights[t] * source[places[t] + shift + i], four taps at a time."""
    count, taps = uint64(len(out)), len(weights)
    for i in range(count):
        out[i] = 0.0
    for t in range(0, taps - 3, 4):
        a, b = source[places[t] + shift :], source[places[t + 1] + shift :]
        c, d = source[places[t + 2] + shift :], source[places[t + 3] + shift :]
        wa, wb, wc, wd = weights[t], weights[t + 1], weights[t + 2], weights[t + 3]
        for i in range(count):
            out[i] += wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
    for t in range(taps - taps % 4, taps):
        a, wa = source[places[t] + shift :], weights[t]
        for i in range(count):
            out[i] += wa * a[i]


@kernel
def correlate(source: Array, places: Array, weights: Array, count: int) -> Array:
    """The first `count` sums of weights[t] * source[places[t] + i]."""
    out = np.empty(count)
    for start in range(0, count, _CHUNK):
        _weighted_sum(out[start : start + _CHUNK], source, places, start, weights)
    return out


@helper
def _wrap(line: Array, margin: int) -> None:
    """Fill a margin at each end with the periodic continuation of what lies between them."""
    period = len(line) - 2 * margin
    for k in range(margin):
        line[margin - 1 - k] = line[margin - 1 - k + period]
        line[margin + period + k] = line[margin + k]


@kernel
def analyse(out: Array, signal: Array, filters: Array, first: int, last: int) -> None:
    """Split the middle of three axes into a coarse half and a fine one, periodically.

    Entry k of a half is the sum of filter[t] * signal[2 * k + taps / 2 - t]. The work is done for
    first:last of the lines, if the last axis has one entry, and else of the values of k.
    """
    before, length, after = signal.shape
    taps, half = filters.shape[1], length // 2
    places, width = np.empty(taps, np.int64), half + taps
    if after > 1:
        for b in range(before):
            source = signal[b].reshape(-1)
            for k in range(first, last):
                for t in range(taps):
                    places[t] = (2 * k + taps // 2 - t) % length * after
                _weighted_sum(out[b, k], source, places, 0, filters[0])
                _weighted_sum(out[b, half + k], source, places, 0, filters[1])
        return
    # The even and the odd samples are laid apart, so that the sums vectorise.
    parted = np.empty(2 * width)
    lines, targets = signal.reshape(before, -1), out.reshape(before, -1)
    even, odd = parted[taps // 2 :], parted[width + taps // 2 :]
    for t in range(taps):
        reach = taps + taps // 2 - t
        places[t] = reach // 2 + reach % 2 * width
    for b in range(first, last):
        line = lines[b]
        for i in range(uint64(half)):
            even[i], odd[i] = line[i + i], line[i + i + uint64(1)]
        _wrap(parted[:width], taps // 2)
        _wrap(parted[width:], taps // 2)
        _weighted_sum(targets[b, :half], parted, places, 0, filters[0])
        _weighted_sum(targets[b, half:], parted, places, 0, filters[1])


@kernel
def synthesise(out: Array, halves: Array, filters: Array, first: int, last: int) -> None:
    """The adjoint of `analyse`."""
    before, length, after = halves.shape
    taps, half = filters.shape[1], length // 2
    # Sample 2 * k + parity takes weights[parity, t] of entry k + reach[parity, t] of half t % 2.
    weights, reach = np.empty((2, taps)), np.empty((2, taps), np.int64)
    for t in range(taps):
        parity = (taps // 2 + t) % 2
        for side in range(2):
            weights[parity, t - t % 2 + side] = filters[side, t]
            reach[parity, t - t % 2 + side] = (parity + t - taps // 2) // 2
    places, width = np.empty((2, taps), np.int64), half + taps
    if after > 1:
        for b in range(before):
            source = halves[b].reshape(-1)
            for j in range(2 * first, 2 * last):
                for t in range(taps):
                    places[0, t] = ((j // 2 + reach[j % 2, t]) % half + t % 2 * half) * after
                _weighted_sum(out[b, j], source, places[0], 0, weights[j % 2])
        return
    padded = np.empty(2 * width)
    lines, targets = halves.reshape(before, -1), out.reshape(before, -1)
    coarse, fine = padded[taps // 2 :], padded[width + taps // 2 :]
    even, odd = np.empty(half), np.empty(half)
    for parity in range(2):
        for t in range(taps):
            places[parity, t] = reach[parity, t] + taps // 2 + t % 2 * width
    for b in range(first, last):
        line, target = lines[b], targets[b]
        for i in range(uint64(half)):
            coarse[i], fine[i] = line[i], line[i + uint64(half)]
        _wrap(padded[:width], taps // 2)
        _wrap(padded[width:], taps // 2)
        _weighted_sum(even, padded, places[0], 0, weights[0])
        _weighted_sum(odd, padded, places[1], 0, weights[1])
        for i in range(uint64(half)):
            target[i + i], target[i + i + uint64(1)] = even[i], odd[i]
