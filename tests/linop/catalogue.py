"""Every operator, beside a NumPy function that does the same by other means."""

import warnings

import numpy as np
import pywt
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.sparse.linalg

import lazytensor as lt
from lazytensor import linop

NDIMAGE = {"zero": "constant", "periodic": "wrap", "reflect": "reflect"}
NUMPY_PAD = {"zero": "constant", "periodic": "wrap", "reflect": "symmetric"}


def noise(shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def matrix_of(function, shape):
    """The dense matrix of a linear function on arrays of `shape`."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.stack([np.ravel(function(unit)) for unit in units], 1)


def centered_fft(x, axes, norm="ortho"):
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(x, axes), axes=axes, norm=norm), axes)


def direct_sum(points, x):
    rank = points.shape[1]
    modes = np.indices(x.shape[-rank:]).reshape(rank, -1).T - np.array(x.shape[-rank:]) // 2
    return x.reshape(*x.shape[:-rank], -1) @ np.exp(-1j * modes @ points.T.astype(float))


def wavelet_coefficients(x, name, level, axes=None):
    with warnings.catch_warnings(action="ignore"):  # that every coefficient feels the boundary
        return pywt.coeffs_to_array(pywt.wavedecn(x, name, "periodization", level, axes), axes=axes)


def correlated(x, taps, axis, boundary):
    return scipy.ndimage.correlate1d(x, np.array(taps, float), axis, mode=NDIMAGE[boundary])


def starlet(x, level, axes, boundary):
    planes = []
    for scale in range(level):
        taps, smooth = np.zeros(4 * 2**scale + 1), x
        taps[:: 2**scale] = np.array([1, 4, 6, 4, 1]) / 16
        for axis in axes:
            smooth = correlated(smooth, taps, axis, boundary)
        planes.append(x - smooth)
        x = smooth
    return np.stack([*planes, x])


def matrices():
    a, c, d = noise((4, 6)), noise((6, 6), complex, 1), noise((2, 3), complex, 2)
    sparse = scipy.sparse.coo_array(c * (abs(c) > 1))
    yield "identity", linop.Identity((2, 3)), lambda x: x
    yield "dense", linop.Matrix(a), lambda x: a @ x
    yield "columns", linop.Matrix(c, columns=2), lambda x: c @ x
    yield "sparse", linop.Matrix(sparse), lambda x: sparse @ x
    yield "diagonal", linop.Diagonal(d, (4, 2, 3)), lambda x: d * x
    yield "scipy", linop.aslinearoperator(scipy.sparse.linalg.aslinearoperator(a)), lambda x: a @ x


def algebra():
    a, c, d = noise((4, 6)), noise((6, 6), complex, 1), noise((2, 3), complex, 2)
    A, C, D, G = linop.Matrix(a), linop.Matrix(c), linop.Diagonal(d), linop.Identity((2, 3))
    yield "product", a @ C @ D, lambda x: a @ c @ (d * x).ravel()
    yield "sum", 2j * C - C.T / 4 + c, lambda x: (2j * c - c.T / 4 + c) @ x
    yield "adjoint", (A @ C).H, lambda x: (a @ c).conj().T @ x
    yield "scaled", -(np.float64(3) * D.conj()), lambda x: -3 * d.conj() * x
    yield "stacked", linop.VStack([D, G]), lambda x: np.stack([d * x, x])
    yield "joined", linop.VStack([a, C]), lambda x: np.vstack([a, c]) @ x
    yield "row", linop.HStack([A.H, C]), lambda x: np.hstack([a.T, c]) @ x
    yield "blocks", linop.BlockDiagonal([A, c[:3, :2]]), scipy.linalg.block_diag(a, c[:3, :2]).dot
    yield "like blocks", linop.BlockDiagonal([D, G]), lambda x: np.stack([d * x[0], x[1]])
    summed = linop.from_function(lambda x, d: lt.cumsum(d * x, 1)[::-1], (2, 3), args=(d,))
    yield "function", summed, lambda x: np.cumsum(d * x, 1)[::-1]


def layout():
    mask, picks = noise((3, 4)) > 0, np.array([2, -1, 0, 2])
    yield "reshape", linop.Reshape((3, 4), (2, -1)), lambda x: x.reshape(2, 6)
    yield "transpose", linop.Transpose((2, 3, 4), (1, 2, 0)), lambda x: x.transpose(1, 2, 0)
    yield "broadcast", linop.Broadcast((3, 1), (2, 3, 4)), lambda x: x * np.ones((2, 3, 4))
    yield "crop", linop.Crop((5, 6), (1, 2)), lambda x: x[1:-2, 1:-2]
    yield "mask", linop.Restriction((2, 3, 4), mask), lambda x: x[:, mask]
    yield "take", linop.Restriction((3, 4), picks, 1), lambda x: x[:, picks]
    yield "flat take", linop.Restriction((3, 4), picks), lambda x: x.take(picks)
    for boundary, mode in NUMPY_PAD.items():
        pad = linop.Pad((3, 4), widths := ((7, 2), (0, 5)), boundary=boundary)
        yield f"{boundary} pad", pad, lambda x, mode=mode: np.pad(x, widths, mode)


def differences():
    for b in NDIMAGE:
        yield (
            f"{b} gradient",
            linop.Gradient((2, 5, 4), (1, 2), spacing=(1, 0.5), boundary=b),
            lambda x, b=b: np.stack([correlated(x, [0, -k, k], k, b) for k in (1, 2)]),
        )
        yield (
            f"{b} laplacian",
            linop.Laplacian((5, 4), spacing=2, boundary=b),
            lambda x, b=b: scipy.ndimage.laplace(x, mode=NDIMAGE[b]) / 4,
        )
        for kind, taps in ("backward", [-1, 1, 0]), ("centered", [-0.5, 0, 0.5]):
            derivative = linop.Derivative((5, 2), 0, kind=kind, boundary=b)
            yield f"{b} {kind}", derivative, lambda x, b=b, taps=taps: correlated(x, taps, 0, b)


def convolutions():
    def case(shape, kernel, b, method, axes=None):
        def expected(x):
            weights = kernel.reshape(*kernel.shape, *[1] * (x.ndim - kernel.ndim))
            order = range(-kernel.ndim, 0) if axes is None else axes
            weights = np.moveaxis(weights, range(kernel.ndim), order)
            wide = np.pad(x + 0 * kernel.flat[0], 12, NUMPY_PAD[b])
            return scipy.ndimage.convolve(wide, weights)[(slice(12, -12),) * x.ndim]

        operator = linop.Convolution(shape, kernel, axes, boundary=b, method=method)
        return f"{b} {method} {kernel.shape}", operator, expected

    for b in NDIMAGE:
        yield case((5, 6), noise((2, 3), complex), b, "direct")
        yield case((5, 6), np.outer(noise(3), noise(4)), b, "separable")
        yield case((5, 2, 4), noise((3, 4)), b, "fft", (2, 0))
        yield case((4,), noise(10, complex), b, "fft")
    yield case((4, 5), noise((11, 10)), "reflect", "direct")


def fourier():
    maps, mask = noise((2, 4, 5), complex), noise((4, 5)) > 0
    yield "fft", linop.FFT((3, 4), norm="backward"), np.fft.fft2
    for shape in (2, 4, 6), (2, 4, 5), (2, 3, 5):
        yield f"fft {shape}", linop.FFT(shape, (1, 2), True), lambda x: centered_fft(x, (1, 2))
    masked = linop.Diagonal(mask) @ linop.FFT((2, 4, 5), (1, 2), True, "forward")
    yield "masked", masked, lambda x: mask * centered_fft(x, (1, 2), "forward")
    yield "sense", linop.SENSE(maps, mask), lambda x: mask * centered_fft(maps * x, (1, 2))


def nonuniform():
    points, maps = np.random.default_rng(0).uniform(-4, 4, (7, 2)), noise((2, 4, 5), complex)
    line = points[:, :1]
    yield "line", linop.NUFFT(line, 9, 1e-14), lambda x: direct_sum(line, x)
    sense = linop.SENSE(maps, points=points, eps=1e-14)
    yield "radial sense", sense, lambda x: direct_sum(points, maps * x)


def wavelets():
    def case(shape, *settings):
        operator = linop.Wavelet(shape, *settings)
        return f"{settings}", operator, lambda x: wavelet_coefficients(x, *settings)[0]

    yield case((8, 4), "db2", 2)
    yield case((2, 5, 6), "bior2.2", 2, (1, 2))
    yield "starlet", linop.Starlet((5, 6), 2), lambda x: starlet(x, 2, (0, 1), "reflect")


def more_wavelets():
    for shape, *settings in [
        ((7,), "haar", 3),
        ((11, 2, 3), "sym8", 2, (0, 2)),
        ((4, 3, 5), "db3", 1),
        ((12,), "rbio3.1", 2),
    ]:
        operator = linop.Wavelet(shape, *settings)
        yield f"{settings}", operator, lambda x, s=settings: wavelet_coefficients(x, *s)[0]
    periodic = linop.Starlet((2, 7), 3, 1, boundary="periodic")
    yield "periodic starlet", periodic, lambda x: starlet(x, 3, (1,), "periodic")


FAMILIES = [
    matrices,
    algebra,
    layout,
    differences,
    convolutions,
    fourier,
    nonuniform,
    wavelets,
    more_wavelets,
]
