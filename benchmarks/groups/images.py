"""Denoising, deblurring and inpainting of a synthetic picture: scikit-image and PyProximal."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.row import UNLIMITED, Peer, Row, Score, ladder

WAVELET, LEVEL = "db4", 3
#: PyProximal has no stopping rule, so its ladder is of iteration counts: one over each of these.
COUNTS = tuple(1 / round(20 * 1.3**k) for k in range(16))


class Scene(NamedTuple):
    observed: np.ndarray
    weight: float
    kernel: np.ndarray | None = None
    known: np.ndarray | None = None


def picture(side):
    """Discs of many sizes on a smooth ground, with a patch of stripes."""
    random, (down, across) = np.random.default_rng(0), np.indices((side, side)) / side
    image = 0.3 + 0.3 * across * down
    for radius in np.geomspace(0.25, 0.01, 60):
        row, column, shade = random.random(3)
        inside = (down - row) ** 2 + (across - column) ** 2 < radius**2
        image[inside] = (0.1 + 0.7 * shade + 0.2 * down)[inside]
    return image + 0.08 * np.sin(150 * across) * (down > 0.8)


def noise(side):
    return np.random.default_rng(1).standard_normal((side, side))


def noisy(side):
    return Scene(picture(side) + 0.1 * noise(side), 0.1)


def blurred(side):
    from scipy.signal import convolve

    bell = np.exp(-(np.arange(-4, 5) ** 2) / (2 * 1.6**2))
    kernel = np.outer(bell, bell) / bell.sum() ** 2
    return Scene(convolve(picture(side), kernel, "same") + 0.01 * noise(side), 0.002, kernel)


def masked(side):
    known = np.random.default_rng(2).random((side, side)) < 0.5
    return Scene(known * (picture(side) + 0.02 * noise(side)), 0.02, known=known)


def modelled(scene, tol):
    import talweg as tw

    x = tw.Variable(scene.observed.shape)
    if scene.known is None:
        seen = x if scene.kernel is None else tw.convolve(x, scene.kernel, "same")
        penalty = tw.tv(x)
    else:
        seen, penalty = scene.known * x, tw.norm1(tw.wavelet(x, WAVELET, LEVEL))
    objective = 0.5 * tw.sum_squares(seen - scene.observed) + scene.weight * penalty
    result = tw.Problem(minimize=objective).solve(tol=tol)
    return {"x": result[x], "status": result.status}


def chambolle(scene, tol):
    from skimage.restoration import denoise_tv_chambolle

    image = denoise_tv_chambolle(scene.observed, scene.weight, eps=tol, max_num_iter=UNLIMITED)
    return {"x": image}


def primal_dual(scene, tol, balance):
    """The blur and the gradient are both dualised. `balance` is the gradient's dual step."""
    import pylops
    import pyproximal

    shape, size, data = scene.observed.shape, scene.observed.size, scene.observed.ravel()
    middle = tuple(n // 2 for n in scene.kernel.shape)
    blur = pylops.signalprocessing.Convolve2D(shape, scene.kernel, offset=middle)
    step, root = 0.1, np.sqrt(balance / 0.1)
    stacked = pylops.VStack([blur, root * pylops.Gradient(shape, kind="forward")])
    parts = [pyproximal.L2(b=data), pyproximal.L21(2, scene.weight / root)]
    x = pyproximal.optimization.primaldual.PrimalDual(
        pyproximal.Box(),
        pyproximal.VStack(parts, nn=[size, 2 * size]),
        stacked,
        data.copy(),
        tau=0.99 / (step + 8 * balance),
        mu=step,
        niter=round(1 / tol),
    )
    return {"x": x.reshape(shape)}


def fista(scene, tol):
    """On the coefficients, from the picture with its holes at the mean."""
    import pylops
    import pyproximal

    shape, known = scene.observed.shape, scene.known.ravel()
    transform = pylops.signalprocessing.DWT2D(shape, wavelet=WAVELET, level=LEVEL)
    product = pylops.Restriction(known.size, np.flatnonzero(known)) @ transform.H
    seen = pylops.FunctionOperator(product.matvec, product.rmatvec, *product.shape)  # Kept flat.
    data = scene.observed.ravel()
    coefficients = pyproximal.optimization.primal.ProximalGradient(
        pyproximal.L2(Op=seen, b=data[known]),
        pyproximal.L1(scene.weight),
        transform.matvec(np.where(known, data, data[known].mean())),
        tau=1.0,
        niter=round(1 / tol),
        acceleration="fista",
    )
    return {"x": (transform.H @ coefficients).reshape(shape)}


def score(scene, answer):
    import pywt
    from scipy.signal import convolve

    x = np.asarray(answer["x"], float)
    if scene.known is None:
        seen = x if scene.kernel is None else convolve(x, scene.kernel, "same")
        steps = np.diff(x, axis=0, append=x[-1:]), np.diff(x, axis=1, append=x[:, -1:])
        penalty = np.hypot(*steps).sum()
    else:
        bands = pywt.wavedec2(x, WAVELET, "periodization", LEVEL)
        seen, penalty = scene.known * x, abs(pywt.coeffs_to_array(bands)[0]).sum()
    return Score(objectives=0.5 * np.sum((seen - scene.observed) ** 2) + scene.weight * penalty)


def row(scene, side, peers, accuracy):
    """talweg proves the accuracy; a peer only has to come that close to talweg's objective."""
    ours = partial(modelled, tol=accuracy)
    return Row(partial(scene, side), ours, peers, score, accuracy, partial(scene, 64), side / 5)


DENOISERS = [Peer("scikit-image", "Chambolle", chambolle, tolerances=ladder(-4, -12))]
DEBLURRERS = [
    Peer("pyproximal", f"primal-dual, {b}", partial(primal_dual, balance=b), tolerances=COUNTS)
    for b in (0.03, 0.1)
]
INPAINTERS = [Peer("pyproximal", "FISTA", fista, tolerances=COUNTS[:10])]
ROWS = {
    "TV denoising, 256 x 256": row(noisy, 256, DENOISERS, 2e-5),
    "TV denoising, 1,024 x 1,024": row(noisy, 1024, DENOISERS, 2e-5),
    "TV deblurring, 512 x 512": row(blurred, 512, DEBLURRERS, 1e-4),
    "wavelet inpainting, 512 x 512": row(masked, 512, INPAINTERS, 1e-4),
}
