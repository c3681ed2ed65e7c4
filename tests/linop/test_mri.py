"""Gridding on each back end, Toeplitz products, density compensation and coil maps."""

import pickle

import numpy as np
import pytest

import lazytensor as lt
from lazytensor import linop
from lazytensor._language import nests
from lazytensor.linop import _gridding, _toeplitz
from tests.conftest import sampled_on
from tests.helpers import assert_close
from tests.linop.catalogue import centered_fft, direct_sum, noise

uncompiled = pytest.mark.usefixtures("uncompiled")


def scattered(count, rank, seed=0):
    points = np.random.default_rng(seed).uniform(-np.pi, np.pi, (count, rank))
    points[:3] = [[-np.pi], [0], [np.pi]]
    return points


def radial(side, count):
    radii = np.linspace(-np.pi, np.pi, 2 * side, endpoint=False)
    k = np.outer(np.exp(1j * np.pi * np.arange(count) / count), radii).ravel()
    return np.stack([k.real, k.imag], 1)


def error(actual, expected):
    return np.linalg.norm(np.ravel(actual) - np.ravel(expected)) / np.linalg.norm(expected)


def dense(points, shape):
    return direct_sum(points, np.eye(np.prod(shape)).reshape(-1, *shape)).T


def is_toeplitz(A):
    return _toeplitz.Toeplitz in nests.classes(nests.flatten(A, []))


@pytest.mark.parametrize("backend", sampled_on("cpu"))
@pytest.mark.parametrize(
    ("shape", "rank", "eps", "dtype"),
    [
        ((3, 13, 18), 2, 1e-4, "F"),
        pytest.param((5, 9, 12), 3, 1e-9, "D", marks=pytest.mark.full),
        pytest.param((2, 41), 1, 1e-2, "F", marks=pytest.mark.full),
    ],
)
def test_both_types_are_the_direct_sums(backend, shape, rank, eps, dtype, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_BACKEND", "numpy")  # for the weights
    points = scattered(1500 if backend == "cpu" else 40, rank)
    A, matrix = linop.NUFFT(points, shape, eps), dense(points, shape[-rank:])
    x, y = noise(shape, dtype), noise(A.output_shape, dtype, 1)
    samples, image = lt.jit(lambda A, x, y: (A @ x, A.H @ y), backend=backend)(A, x, y)
    assert samples.dtype == image.dtype == dtype
    assert error(samples, direct_sum(points, x)) <= eps
    assert error(image, y @ matrix.conj()) <= eps


@pytest.mark.parametrize("backend", sampled_on("numpy"))
def test_coils_with_many_points_are_spread_one_by_one(backend, monkeypatch):
    monkeypatch.setattr(_gridding, "_MANY_POINTS", 1)
    points, x, y = scattered(20, 2), noise((3, 4, 5), "D"), noise((3, 20), "D", 1)

    def both(A, x, y):
        return A.H @ y, linop.from_function(lambda y: A.H @ y, y.shape).H @ x

    image, samples = lt.jit(both, backend=backend)(linop.NUFFT(points, x.shape, 1e-11), x, y)
    assert error(image, y @ dense(points, (4, 5)).conj()) < 1e-10
    assert error(samples, direct_sum(points, x)) < 1e-10


@pytest.mark.full
def test_a_spectrum_s_parts_are_stacked_in_either_order():
    def stacked(x):
        z = np.fft.fft(x)
        return np.stack([z.real, z.imag], -1), np.stack([z.imag, z.real], -1)

    x = noise((3, 64), "D")
    assert_close(lt.jit(stacked, backend="cpu")(x), stacked(x))


@pytest.mark.full
def test_no_array_holds_every_cell_of_every_window():
    A = linop.NUFFT(scattered(20_000, 3), (4, 8, 8, 8), 1e-9)
    for each in A, A.H:
        plan = lt.jit(lambda A, x: A @ x, backend="cpu").explain(each, noise(each.input_shape, "D"))
        assert plan.peak_bytes < 20_000 * A._kernels[0].width ** 3 * 16 / 4


@pytest.mark.full
@pytest.mark.parametrize("shape", [(40, 50), (12, 10, 14)])
def test_spreading_gives_the_same_bits_on_any_number_of_threads(shape, monkeypatch):
    A, y = linop.NUFFT(scattered(40_000, len(shape)), shape, 1e-4), noise(40_000, "F")
    results = []
    for threads in "1", "3":
        monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", threads)
        results.append(lt.jit(lambda A, y: A.H @ y, backend="cpu")(A, y))
    np.testing.assert_array_equal(*results)


@uncompiled
@pytest.mark.parametrize("eps", [1e-1, 1e-3, 1e-6, 1e-9, 1e-13])
@pytest.mark.parametrize("shape", [(300,), (64, 45), (1, 33), (20, 24, 21), (3, 2, 4, 3)])
def test_any_choice_of_grid_is_accurate_and_has_a_true_adjoint(shape, eps):
    points, x = scattered(60 if len(shape) < 4 else 20, len(shape)), noise(shape, "D")
    A = linop.NUFFT(points, shape, eps if len(shape) < 4 else max(eps, 1e-3))
    assert error(A @ x, direct_sum(points, x)) <= A._eps
    assert linop.dottest(A)


@pytest.mark.parametrize("backend", sampled_on("numpy"))
def test_images_and_points_may_be_mapped_and_differentiated(backend):
    points, x = np.stack([scattered(7, 2, seed) for seed in (0, 1)]), noise((2, 5, 4), "D")
    y, modes = noise(7, "D", 2), np.indices((5, 4)) - 2

    def forward(points, x):
        return linop.NUFFT(points, (5, 4), 1e-10) @ x

    def product(points):
        image = linop.NUFFT(points, (5, 4), 1e-10).H @ y
        return lt.vdot(y, forward(points, x[0])).real + lt.vdot(image, x[0]).real

    @lt.jit(backend=backend)
    def run(points, x):
        shared = lt.vmap(lambda x: forward(points[0], x))(x)
        moved = lt.jvp(product, (points[0],), (points[1],))[1]
        return lt.vmap(forward)(points, x), shared, lt.grad(product)(points[0]), moved

    slopes = 2 * (y.conj() * direct_sum(points[0], -1j * modes * x[0])).real.T
    each = np.stack([*map(direct_sum, points, x)])
    expected = each, direct_sum(points[0], x), slopes, np.sum(slopes * points[1])
    assert_close(run(points, x), expected, double=1e-7)


@uncompiled
@pytest.mark.parametrize(
    "eps", [1e-6, *(pytest.param(e, marks=pytest.mark.full) for e in (1e-5, 1e-12))]
)
def test_points_on_the_grid_have_derivatives(eps):
    points = np.add.outer(np.pi * np.arange(-16, 16) / 16, [0, 1e-15, -1e-15, 1e-9]).reshape(-1, 1)
    x = noise(8, "D")

    def forward(points):
        return (linop.NUFFT(points, 8, eps) @ x).real

    slopes = direct_sum(points, -1j * (np.arange(8) - 4) * x).real
    backward = lt.grad(lambda points: lt.sum(forward(points)))(points)[:, 0]
    for found in backward, lt.jvp(forward, (points,), (np.ones_like(points),))[1]:
        assert abs(found - slopes).max() < 30 * eps * abs(slopes).max()


@uncompiled
@pytest.mark.parametrize("shape", [(9,), (6, 7), (13, 4), (3, 4, 5)])
def test_the_normal_operator_is_a_convolution_with_any_weights(shape):
    points, maps = scattered(50, len(shape)), noise((2, *shape), "D")
    S, x = linop.SENSE(maps, points=points, eps=1e-11), noise(shape, "D", 1)
    matrix = np.vstack([dense(points, shape) * each.ravel() for each in maps])
    for weights in noise(50), noise((2, 50), "D"):
        D, rows = linop.Diagonal(weights), np.broadcast_to(weights, (2, 50)).ravel()
        A, B = (2 - 1j) * D @ S, linop.SENSE(maps, weights, points=points, eps=1e-11)
        cases = (S.H @ S, 1), (S.H @ D @ S, rows), (A.H @ A, 5 * abs(rows) ** 2)
        for N, diagonal in *cases, (B.H @ B, abs(rows) ** 2):
            expected = matrix.conj().T * diagonal @ matrix
            assert is_toeplitz(N)
            assert error(N @ x, expected @ x.ravel()) < 1e-10
            assert error(N.H @ x, expected.conj().T @ x.ravel()) < 1e-10


@uncompiled
def test_other_products_stay_as_they_are():
    A, B = (linop.NUFFT(scattered(30, 2, seed), (5, 6)) for seed in (0, 1))
    rough = linop.NUFFT(scattered(30, 2), (5, 6), 1e-2)
    mixing = linop.Matrix(noise((30, 30)))
    assert not any(map(is_toeplitz, [A.H @ B, A @ A.H, A.T @ A, rough.H @ rough, A.H @ mixing @ A]))


@uncompiled
def test_the_convolution_follows_its_points_and_weights():
    points, weights, x = scattered(30, 2), noise(30), noise((5, 6), "D")
    A, D = linop.NUFFT(points, x.shape, 1e-11), linop.Diagonal(weights)
    N = A.H @ D @ A
    assert (A.H @ D @ A)._held("spectrum") is N._held("spectrum")
    for changed in points, weights:
        changed *= 0.5
        matrix = dense(points, x.shape)
        for each in N, A.H @ D @ A, pickle.loads(pickle.dumps(N)):
            assert error(each @ x, matrix.conj().T @ (weights * (matrix @ x.ravel()))) < 1e-10


@pytest.mark.parametrize("backend", sampled_on("numpy"))
def test_large_images_are_convolved_one_by_one(backend, monkeypatch):
    monkeypatch.setattr(_toeplitz, "_LARGE_GRID", 1)
    monkeypatch.setattr(_gridding, "_MANY_POINTS", 1)
    points, weights, x = scattered(20, 2), noise((3, 20)), noise((3, 4, 5), "D")
    matrix = dense(points, (4, 5))

    def normal(x):
        A = linop.NUFFT(points, x.shape, 1e-11)
        return A.H @ linop.Diagonal(weights) @ A @ x

    def both(x):
        return normal(x), linop.from_function(normal, x.shape).H @ x

    for found in lt.jit(both, backend=backend)(x):
        assert error(found, (weights * direct_sum(points, x)) @ matrix.conj()) < 1e-10


@uncompiled
def test_solvers_reach_the_dense_solution_through_the_convolution():
    points, maps, y = scattered(60, 2), noise((2, 6, 5), "F"), noise((2, 60), "F", 1)
    A = linop.SENSE(maps, points=points)
    matrix = np.vstack([dense(points, (6, 5)) * each.ravel() for each in maps])
    expected = np.linalg.solve(matrix.conj().T @ matrix + 9 * np.eye(30), y.ravel() @ matrix.conj())
    f, zero = lt.loss.LeastSquares(A, y), np.zeros((6, 5), "F")
    for result in (
        lt.solvers.cg(A.H @ A + 9 * linop.Identity((6, 5)), A.H @ y),
        lt.solvers.admm(f, lt.prox.Ridge(9), None, zero),
    ):
        assert result.status == "converged" and error(result.x, expected) < 2e-3


@uncompiled
def test_density_weights_are_the_areas_around_the_samples():
    grid = 2 * np.pi * (np.indices((12, 16)).reshape(2, -1).T / (12, 16) - 0.5)
    assert np.allclose(linop.density_compensation(grid, (12, 16)), 1 / 192, rtol=0.02)
    points = radial(24, 40)
    radii = np.hypot(*points.T)
    areas = radii * (np.pi / 24) * (np.pi / 40) / (2 * np.pi) ** 2
    ratios = linop.density_compensation(points, (24, 24)) / np.maximum(areas, 1e-9)
    assert np.allclose(ratios[(radii > 0.6) & (radii < 2.2)], 1, rtol=0.05)


def coil_images(shape):
    axes = np.meshgrid(*((np.arange(n) - n // 2) / n for n in shape), indexing="ij")
    z = axes[-1] + 1j * axes[-2]
    maps = np.stack([1 / (z - 0.9 * 1j**k) for k in range(4)])
    is_inside = sum(x**2 for x in axes) < 0.35**2
    maps /= np.linalg.norm(maps, axis=0)
    return maps, is_inside, maps * is_inside * (1 + axes[0])


@uncompiled
@pytest.mark.parametrize("scan", ["grid", "calibration alone", "volume", "radial"])
def test_espirit_finds_the_maps_up_to_a_phase(scan):
    shape = (12, 14, 13) if scan == "volume" else (33, 40)
    maps, is_inside, images = coil_images(shape)
    kspace = 1e-9 * centered_fft(images, range(1, images.ndim)).astype("F")
    if scan == "grid":
        kspace[:, :8:2] = kspace[:, 25::2] = 0
        found = linop.espirit(kspace)
    elif scan == "volume":
        found = linop.espirit(kspace, kernel=4)
    elif scan == "radial":
        points = radial(20, 64)
        found = linop.espirit(direct_sum(points, images).astype("F"), points=points, shape=shape)
    else:
        found = linop.espirit(kspace[:, 6:27, 10:30], shape=shape)
    assert found.dtype == "F"
    assert abs(np.sum(found.conj() * maps, 0))[is_inside].min() > 0.99


@uncompiled
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_espirit_refuses_a_scan_that_is_laid_out_otherwise(scale):
    kspace = scale * centered_fft(coil_images((33, 40))[2], (1, 2)).astype("F")
    for message, scan in {
        "axis 1 .* near index 0, but must be at 16": np.fft.ifftshift(kspace, (1, 2)),
        "axis 2 .* near index 2, but must be at 11": kspace[..., 18:],
        "moveaxis": np.moveaxis(kspace, 0, -1),
    }.items():
        with pytest.raises(ValueError, match=message):
            linop.espirit(scan)


KSPACE = noise((2, 16, 16), "F")
MISTAKES = {
    "must be complex": lambda: linop.espirit(KSPACE.real),
    "not a number": lambda: linop.espirit(KSPACE * np.nan),
    "apply fftshift": lambda: linop.espirit(KSPACE * (np.arange(16) % 2)),
    "told from noise": lambda: linop.espirit(KSPACE),
    "needs the image's shape": lambda: linop.espirit(KSPACE[:, 0], points=scattered(16, 2)),
    "does not suit": lambda: linop.espirit(KSPACE, points=scattered(16, 2), shape=(16, 16)),
    "kernel <= calibration": lambda: linop.espirit(KSPACE, kernel=30),
    "in radians": lambda: linop.density_compensation(64 * scattered(9, 2), (8, 8)),
    "iterations": lambda: linop.density_compensation(scattered(9, 2), (8, 8), iterations=0),
}


@uncompiled
@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
