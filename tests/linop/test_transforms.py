"""What is particular to wavelets, convolutions and the NUFFT."""

import numpy as np
import pytest
import pywt

from lazytensor import linop
from tests.helpers import assert_close
from tests.linop.catalogue import direct_sum, noise, wavelet_coefficients

pytestmark = pytest.mark.usefixtures("uncompiled")


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("shape", "name"), [((13, 10), "bior2.4"), ((23,), "db3")])
def test_the_inverse_is_that_of_pywavelets(shape, name):
    W, x = linop.Wavelet(shape, name, 2), noise(shape, complex)
    y, slices = noise(W.output_shape, complex, 1), wavelet_coefficients(x, name, 2)[1]
    expected = pywt.waverecn(pywt.array_to_coeffs(y, slices), name, "periodization")
    assert_close([W.inverse @ y, W.inverse @ (W @ x)], [expected[tuple(map(slice, shape))], x])
    assert linop.dottest(W.inverse)


@pytest.mark.full
def test_every_family_of_filters_matches():
    x = noise(21)
    for name in "db9", "sym5", "coif3", "bior1.5", "bior6.8", "rbio3.9", "dmey":
        assert_close(linop.Wavelet(21, name, 2) @ x, wavelet_coefficients(x, name, 2)[0])


def test_starlet_planes_sum_to_the_image():
    S, x = linop.Starlet((9, 7), 3), noise((9, 7))
    assert_close(S.inverse @ (S @ x), x)


def test_convolution_takes_the_cheapest_method():
    bell = np.exp(-(np.linspace(-2, 2, 15, dtype="f") ** 2))
    kernels = {"direct": noise((3, 3)), "separable": np.outer(bell, bell), "fft": noise((15, 15))}
    assert [linop.Convolution((256, 256), k).method for k in kernels.values()] == list(kernels)


@pytest.mark.parametrize(
    ("shape", "eps", "dtype"),
    [
        ((50,), 1e-2, "F"),
        ((2, 21, 16), 1e-6, "F"),
        pytest.param((2, 21, 16), 1e-3, "F", marks=pytest.mark.full),
        pytest.param((301,), 1e-12, "D", marks=pytest.mark.full),
        pytest.param((2, 1, 7, 8), 1e-9, "D", marks=pytest.mark.full),
        pytest.param((2, 12, 11, 10), 1e-5, "D", marks=pytest.mark.full),
    ],
)
def test_the_nufft_is_as_accurate_as_asked(shape, eps, dtype):
    rank = max(len(shape) - 1, 1)
    points = np.random.default_rng(0).uniform(-np.pi, np.pi, (200, rank))
    points[:3] = [[-np.pi], [0], [np.pi]]
    A, x = linop.NUFFT(points, shape, eps), noise(shape, dtype)
    assert relative_error(A @ x, direct_sum(points, x)) <= eps
    assert linop.dottest(A, dtype)


@pytest.mark.full
def test_the_nufft_has_the_conventions_of_finufft():
    finufft = pytest.importorskip("finufft")
    points, x = np.random.default_rng(0).uniform(-np.pi, np.pi, (90, 2)), noise((15, 12), complex)
    A, columns, y = linop.NUFFT(points, x.shape, 1e-9), points.T.copy(), noise(90, complex)
    assert relative_error(A @ x, finufft.nufft2d2(*columns, x, eps=1e-12)) <= 1e-9
    assert relative_error(A.H @ y, finufft.nufft2d1(*columns, y, x.shape, eps=1e-12)) <= 1e-9
