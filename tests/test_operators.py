"""Every linear map against its adjoint, its matrix and, where there is one, a library."""

import numpy as np
import pytest
import pywt
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.signal import convolve
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import talweg as tw
from talweg.linear.algebra import Chain, Sum
from talweg.linear.blocks import Blocks
from talweg.linear.difference import Difference
from talweg.linear.gradient import Gradient, Stencil
from talweg.linear.maps import Entries, Selection
from talweg.linear.matrices import as_matrix
from talweg.linear.operators import AlongAxis, Convolution, CumulativeSum, Operator
from talweg.linear.outputs import PerOutput
from talweg.linear.row_stack import RowStack
from talweg.linear.tiles import Tile, Tiled
from talweg.linear.wavelets import Wavelet

RANDOM = np.random.default_rng(0)
A = RANDOM.standard_normal((7, 5))
BELL = np.exp(-(np.arange(-2, 3) ** 2) / 3)
KERNELS = {
    "separable": np.outer(BELL, [0, 1, -2, 0]),
    "dense": RANDOM.standard_normal((3, 4)),
    "sparse": np.eye(4)[::-1],
    "large": RANDOM.standard_normal((11, 12)),
    "zero": np.zeros((2, 2)),
    "one tap": np.array([[2.0]]),
    "volume": np.einsum("i,j,k->ijk", BELL, BELL[1:], BELL[:2]),
    "line": BELL,
}
MAPS = {
    "selection": Selection(5, np.array([4, 0, 0]), np.array([1.0, -2, 3])),
    "entries": Entries(np.array([0, 0, 2]), np.array([1, 1, 0]), np.array([1.0, 2, 3]), (3, 2)),
    "dense": as_matrix(A),
    "sparse": as_matrix(sp.csr_array(A * (A > 0))),
    "operator": Operator(aslinearoperator(A)),
    "chain": Chain((as_matrix(A), CumulativeSum(5))),
    "chain of selections": Chain(
        (Selection(7, np.array([6, 1, 1]), 2.0), as_matrix(A), Selection(3, np.arange(5) % 3, A[0]))
    ),
    "sum": Sum([CumulativeSum(5), Selection(5)]),
    "running sum": CumulativeSum(6),
    "along an axis": AlongAxis(as_matrix(A), 2, 3),
    "blocks": Blocks([(1, 2, as_matrix(A)), (0, 0, Selection(4))], (9, 8)),
    "tiles": Tiled([[Tile(2.0, as_matrix(A), np.arange(1, 6))]], 7),
    "outputs": PerOutput.of(as_matrix(A), 3),
    "row stack": RowStack([sp.csr_array(A), sp.csr_array(A[:2])], 5),
    "difference": Difference(9, 3),
    "stencil": Stencil(np.array([1, 3]), np.array([1.0, 0.5]), np.arange(9) < [[8], [4]]),
    "gradient": Gradient((4, 5), (0, 1)),
    "gradient of colours": Gradient((3, 4, 5), (1, 2)),
    "gradient of one row": Gradient((1, 5), (0, 1)),
    "wavelet": Wavelet((7, 10), "db3", 2),
    "biorthogonal wavelet": Wavelet((13,), "bior2.4", 3),
    "wavelet of colours": Wavelet((5, 6, 3), "sym4", 2, (0, 1)),
    "wavelet of one sample": Wavelet((1,), "db2", None),
    **{f"{name} kernel": Convolution(k, (6, 5, 3)[: k.ndim]) for name, k in KERNELS.items()},
}


@pytest.mark.parametrize("name", MAPS)
def test_adjoint_and_matrix(name):
    mapping, random = MAPS[name], np.random.default_rng(1)
    y, x = (random.standard_normal(size) for size in mapping.shape)
    assert_allclose(mapping.apply(x) @ y, x @ mapping.adjoint(y), atol=1e-11)
    assert_allclose(mapping.matrix() @ x, mapping.apply(x), atol=1e-12)
    assert_allclose(mapping.entries().adjoint(y), mapping.adjoint(y), atol=1e-12)


@pytest.mark.parametrize("name", KERNELS)
def test_convolution_matches_scipy(name):
    kernel = KERNELS[name]
    x = np.random.default_rng(2).integers(0, 255, (13, 14, 4)[: kernel.ndim], np.uint8)
    for mode in ("full", "same", "valid") if kernel.ndim < 3 else ("full",):
        assert_allclose(tw.convolve(x, kernel, mode), convolve(1.0 * x, kernel, mode), atol=1e-9)


@pytest.mark.parametrize("name", ["haar", "db2", "coif1", "bior3.1"])
def test_wavelet_along_axes_matches_pywavelets(name):
    x = np.random.default_rng(3).standard_normal((24, 3, 32))
    bands = pywt.wavedecn(x, name, "periodization", 2, axes=(0, 2))
    expected = pywt.coeffs_to_array(bands, axes=(0, 2))[0]
    assert_allclose(tw.wavelet(x, name, 2, axes=(0, 2)), expected, atol=1e-12)
    assert_allclose(tw.wavelet(x, name, 2, channel_axis=1), expected, atol=1e-12)


def test_total_variation_of_colours():
    x = np.random.default_rng(4).integers(0, 255, (5, 6, 3), np.uint8)
    steps = [np.diff(1.0 * x, axis=a, append=np.take(x, [-1], a)) for a in (0, 1)]
    squares = steps[0] ** 2 + steps[1] ** 2
    assert_allclose(tw.tv(x, axes=(0, 1)), np.sqrt(squares).sum())
    assert_allclose(tw.tv(x, channel_axis=-1), np.sqrt(squares.sum(2)).sum())
    assert_allclose(tw.tv(x.transpose(2, 0, 1), channel_axis=0), np.sqrt(squares.sum(2)).sum())
    assert_allclose(tw.tv(x, False, channel_axis=2), np.abs(steps).sum())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"axes": 2}, "no axis"),
        ({"axes": ()}, "at least"),
        ({"axes": 0, "channel_axis": 0}, "other"),
    ],
)
def test_bad_axes(options, words):
    for atom in tw.tv, tw.wavelet:
        with pytest.raises(tw.ModelError, match=words):
            atom(tw.Variable((4, 4)), **options)


@pytest.mark.parametrize(
    ("forward", "back", "words"),
    [
        (np.cumsum, None, "has no adjoint"),
        (np.cumsum, np.cumsum, "is not the adjoint"),
        (np.flip, lambda y: 1.001 * np.flip(y), "is not the adjoint"),
        (np.fft.fft, np.fft.ifft, "complex"),
        (lambda x: x * np.nan, np.flip, "NaN"),
    ],
)
def test_faulty_operators(forward, back, words):
    operator, x = LinearOperator((36, 36), forward, back, dtype=float), tw.Variable((6, 6))
    loss = tw.sum_squares(tw.matmul(operator, x.ravel()) - np.arange(36))
    with pytest.raises(tw.ModelError, match=words):
        tw.Problem(minimize=loss + tw.tv(x)).solve()
