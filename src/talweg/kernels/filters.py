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


@kernel
def analyse(signal: Array, filters: Array) -> Array:
    """Split the middle of three axes into a coarse half and a fine one, periodically.

    Entry k of a half is the sum of filter[t] * signal[2 * k + taps / 2 - t].
    """
    before, length, after = signal.shape
    taps, half = filters.shape[1], length // 2
    out, reach = np.empty(signal.shape), taps // 2 - np.arange(taps)
    places = np.empty(taps, np.int64)
    # Along the last axis, the even and the odd samples are laid apart, so that sums vectorise.
    width = half + taps
    parted, wrapped = np.empty(2 * width), (np.arange(2 * width) - taps) % length
    for b in range(before):
        source, target = signal[b].reshape(-1), out[b].reshape(-1)
        if after == 1:
            for k in range(width):
                parted[k], parted[width + k] = source[wrapped[2 * k]], source[wrapped[2 * k + 1]]
            for t in range(taps):
                places[t] = (reach[t] + taps) // 2 + (reach[t] + taps) % 2 * width
            _weighted_sum(target[:half], parted, places, 0, filters[0])
            _weighted_sum(target[half:], parted, places, 0, filters[1])
            continue
        for k in range(half):
            for t in range(taps):
                places[t] = (2 * k + reach[t]) % length * after
            _weighted_sum(out[b, k], source, places, 0, filters[0])
            _weighted_sum(out[b, half + k], source, places, 0, filters[1])
    return out


@kernel
def synthesise(halves: Array, filters: Array) -> Array:
    """The adjoint of `analyse`."""
    before, length, after = halves.shape
    taps, half = filters.shape[1], length // 2
    out = np.empty(halves.shape)
    # Sample 2 * k + parity takes weights[parity, t] of entry k + reach[parity, t] of half t % 2.
    weights, reach = np.empty((2, taps)), np.empty((2, taps), np.int64)
    for t in range(taps):
        parity = (taps // 2 + t) % 2
        for side in range(2):
            weights[parity, t - t % 2 + side] = filters[side, t]
            reach[parity, t - t % 2 + side] = (parity + t - taps // 2) // 2
    places, width = np.empty(taps, np.int64), half + taps
    padded, wrapped = np.empty(2 * width), (np.arange(width) - taps // 2) % half
    line = np.empty((2, half))
    for b in range(before):
        source, target = halves[b].reshape(-1), out[b].reshape(-1)
        if after == 1:
            for k in range(width):
                padded[k], padded[width + k] = source[wrapped[k]], source[half + wrapped[k]]
            for parity in range(2):
                for t in range(taps):
                    places[t] = reach[parity, t] + taps // 2 + t % 2 * width
                _weighted_sum(line[parity], padded, places, 0, weights[parity])
            for k in range(half):
                target[2 * k], target[2 * k + 1] = line[0, k], line[1, k]
            continue
        for j in range(length):
            for t in range(taps):
                places[t] = ((j // 2 + reach[j % 2, t]) % half + t % 2 * half) * after
            _weighted_sum(out[b, j], source, places, 0, weights[j % 2])
    return out
