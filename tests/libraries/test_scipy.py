"""SciPy's own functions, called untouched under `lt.compile`, against what SciPy gives."""

import itertools

import numpy as np
import pytest
from scipy import fft, fftpack, linalg, ndimage, signal, sparse, special
from scipy.sparse import linalg as spla

import lazytensor as lt
from tests.conftest import BACKENDS

FULL = pytest.mark.full
RNG = np.random.default_rng(0)
IMAGE, CUBE, LINE = RNG.normal(size=(9, 12)), RNG.normal(size=(4, 5, 6)), RNG.normal(size=41)
BYTES = np.kron(RNG.integers(0, 256, (3, 4)), np.ones((3, 3))).astype(np.uint8)  # with flat parts
A, B, KERNEL = RNG.normal(size=(10, 10)), RNG.normal(size=(10, 3)), RNG.normal(size=(3, 4))
Z, SPD = A + 1j * A.T[::-1], A @ A.T + np.eye(10)
POINTS = np.hstack(
    [RNG.uniform(-15, 25, (2, 60)), [[0, 8, 2.5, -1, 8.2, -0.3], [0, 11, 3.5, 12, 4, 4]]]
)
HALVES = np.array([np.arange(-30, 60, 0.5), np.arange(55, -35, -0.5)])
MODES = "reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"


def assert_alike(ours, theirs, exact=False):
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs)
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            try:
                assert_alike(*pair, exact)
            except AssertionError as error:
                error.add_note(f"in result {number}")
                raise
        return
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if exact or theirs.dtype.kind not in "fc":
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        scale = abs(theirs[np.isfinite(theirs)]).max(initial=0)
        tolerance = (2e-5 if theirs.real.dtype == np.float32 else 1e-11) * scale
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)


def check(function, *arguments, backend="numpy", exact=False):
    ours = lt.compile(function, backend=backend, strict=True)(*arguments)
    assert_alike(ours, function(*arguments), exact)


@pytest.mark.parametrize("x", [IMAGE, Z.astype("c8"), BYTES], ids=["real", "complex64", "uint8"])
def test_fourier_transforms(x):
    def transforms(x):
        half = fft.rfft2(x.real, workers=2)
        return [
            (fft.fft2(x), fft.ifft(x, 7, 0, "ortho"), fft.fftn(x=x, s=(4, 20), overwrite_x=False)),
            (half, fft.irfft2(half, x.shape), fft.fftshift(x), fft.fftfreq(5, 0.1)),
            fft.fft(x, fft.next_fast_len(x.shape[1] + 1)),
            (fftpack.fft2(x), fftpack.ifft(x), fftpack.idct(x), fftpack.dst(x, 3, norm="ortho")),
        ]

    check(transforms, x)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_cosine_and_sine_transforms(name, type):
    one, several = getattr(fft, name), getattr(fft, f"{name}n")

    def transforms(x, z):
        results = [one(x, type, norm=norm) for norm in (None, "ortho", "forward")]
        results += [one(x[:, :n], type, norm="ortho") for n in (1, 2, 3) if n > 1 or type > 1]
        results += [one(x, type, 5, 0, orthogonalize=True), several(z, type, norm="ortho")]
        return results

    check(transforms, IMAGE, Z[:5, :4].astype("c8"))


def unsigned(vectors):
    """An eigenvector's sign or phase is the library's choice."""
    return abs(vectors)


@pytest.mark.parametrize(
    "a", [A, Z, A.astype("f4"), (5 * A).astype(int)], ids=["f8", "c16", "f4", "int"]
)
def test_linear_algebra(a):
    def algebra(a, b):
        spd = a @ a.conj().T + 10 * np.eye(10, dtype=a.dtype)
        w, v = linalg.eigh(a + a.conj().T, spd)
        x, squares, rank, singular = linalg.lstsq(a[:, :4], b[:, 0])
        return [
            (linalg.solve(a, b), linalg.solve(spd, b[:, 0], assume_a="pos"), linalg.inv(a)),
            (
                linalg.solve(a, b, lower=True, assume_a="sym"),
                linalg.solve(np.triu(spd), b, assume_a="her"),
            ),
            (
                np.asarray(linalg.det(a), spd.dtype if a.dtype.kind == "f" else complex),
                linalg.norm(a),
                np.float32(linalg.norm(a[0])),
                np.float32(linalg.norm(a, 1)),
                linalg.pinv(a[:4]),
            ),
            (
                linalg.cholesky(spd),
                linalg.cho_factor(spd)[0],
                linalg.cho_solve(linalg.cho_factor(spd, True), b),
            ),
            (linalg.lu_factor(a), linalg.lu_solve(linalg.lu_factor(a), b, 1)),
            (
                linalg.solve_triangular(spd, b, lower=True),
                linalg.qr(a[:, :3]),
                linalg.qr(a[:, :3], mode="r"),
            ),
            (
                linalg.svd(a, compute_uv=False),
                unsigned(linalg.svd(a[:3], False)[2]),
                linalg.svdvals(a),
            ),
            (
                w,
                unsigned(v),
                linalg.eigvalsh(a, subset_by_index=[1, 3]),
                linalg.eigvalsh(a, spd, type=2),
            ),
            (
                unsigned(linalg.eigh(a, spd, type=3, lower=False)[1]),
                np.sort(abs(linalg.eigvals(a))),
            ),
            (x, squares, rank, singular, linalg.expm(a / 4)),
            (linalg.toeplitz(a[0]), linalg.toeplitz(a[0, :3], a[1]), linalg.circulant(a[2])),
        ]

    check(algebra, a, B.astype(np.result_type(a, 1.0)))


def test_the_exponential_of_hard_matrices(backend):
    stack = [np.zeros((2, 2)), [[1, 1e8], [0, -1]], [[-49, 24], [-64, 31]], [[0, 100], [-100, 0]]]
    stack += [[[-1e4, 1], [0, -1]], [[1e-9, 0], [3e-9, 0]]]
    found = lt.jit(lt.linalg.expm, backend=backend)(np.array(stack))
    for ours, matrix in zip(found, stack, strict=True):
        assert_alike(ours, linalg.expm(matrix))


def test_input_that_is_not_finite_raises_scipys_error():
    def solve(a, b):
        return linalg.solve(a, b)

    with pytest.raises(ValueError, match="infs or NaNs"):
        lt.compile(solve, backend="numpy")(A, B * np.inf)
    check(lambda x: linalg.norm(x), np.array([1e200, 1e200]))


@pytest.mark.parametrize("mode", [*MODES[:2], *(pytest.param(x, marks=FULL) for x in MODES[2:])])
@pytest.mark.parametrize("x", [IMAGE, BYTES, IMAGE.astype("f4")], ids=["f8", "u1", "f4"])
def test_linear_filters_have_scipys_very_bits(x, mode):
    def filters(x):
        options = {"mode": mode, "cval": 1.5}
        return [
            ndimage.gaussian_filter(x, (1.3, 4), **options),
            ndimage.gaussian_filter1d(x, 0.8, 0, order=1, output=float, **options),
            (
                ndimage.laplace(x, **options),
                ndimage.sobel(x, 0, **options),
                ndimage.prewitt(x, **options),
            ),
            ndimage.gaussian_laplace(x, 1, **options),
            ndimage.convolve(x, KERNEL, origin=(1, -1), **options),
            ndimage.correlate(x, np.ones((3, 3)) / 9, **options),
        ]

    def to_rounding(x):
        options = {"mode": mode, "cval": 2}
        return [
            ndimage.convolve1d(x, KERNEL[0], 0, origin=1, **options),
            ndimage.correlate1d(x, np.array([0.1, 0.8, 0.1]), **options),
            ndimage.uniform_filter(x, (4, 3), origin=(-1, 0), **options),
            ndimage.gaussian_gradient_magnitude(x, 1.5, output=float, **options),
        ]

    check(filters, x, exact=True)
    check(to_rounding, x)


@pytest.mark.parametrize("mode", MODES[:5])
@pytest.mark.parametrize("x", [IMAGE, BYTES, IMAGE > 0], ids=["f8", "u1", "bool"])
def test_rank_filters(x, mode):
    def filters(x):
        cross, options = ndimage.generate_binary_structure(2, 1), {"mode": mode, "cval": 1}
        return [
            (ndimage.median_filter(x, 3, **options), ndimage.median_filter(x, (9, 8), **options)),
            ndimage.rank_filter(x, -2, footprint=cross, origin=(1, 0), **options),
            ndimage.percentile_filter(x, 30, (2, 5), **options),
            (
                ndimage.maximum_filter(x, (4, 3), **options),
                ndimage.minimum_filter(x, footprint=cross, **options),
            ),
            ndimage.minimum_filter1d(x, 4, 0, origin=-1, **options),
        ]

    check(filters, x, exact=True)


def test_filters_of_volumes_long_kernels_and_gaps():
    def filters(cube, image, out):
        ndimage.gaussian_filter(cube, 1, axes=(0, 2), output=out)
        gappy = np.where(image > 1.8, np.nan, image)
        return [
            (out, ndimage.median_filter(cube, 3), ndimage.gaussian_filter(image, 0)),
            (
                ndimage.gaussian_filter1d(image, 40),
                ndimage.correlate(image, np.cos(np.arange(132.0)).reshape(11, 12)),
            ),
            ndimage.convolve(gappy, np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])),
            ndimage.correlate(image, KERNEL * (1 + 2j)),
            ndimage.gaussian_filter(image * 1j + 1, 1),
        ]

    check(filters, CUBE, IMAGE, np.zeros(CUBE.shape, "f4"))


@pytest.mark.one_in(5)
@pytest.mark.parametrize(("order", "mode"), [*itertools.product(range(6), MODES)])
def test_interpolation(order, mode):
    def sample(x, at):
        return ndimage.map_coordinates(x, at, order=order, mode=mode, cval=2.25)

    check(sample, np.tile(IMAGE, (3, 2)), np.hstack([POINTS * 2, HALVES]))
    if order in (1, 3):
        check(sample, np.tile(BYTES, (3, 2)), POINTS[:, :60] * 2)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(mode):
    def convolutions(x, kernel, line, counts):
        results = [
            (signal.convolve(x, kernel, mode), signal.correlate(kernel * 1j, x, mode)),
            (signal.fftconvolve(x, kernel, mode), signal.oaconvolve(line[:6], line, mode)),
            signal.fftconvolve(x.astype("f4"), x[:, :4].astype("f4"), mode, axes=1),
            signal.convolve(np.tile(line, 90), np.tile(line, 20), mode),
            signal.correlate(counts, counts[:2, :3], mode),
        ]
        for boundary in "fill", "wrap", "symm":
            results.append(signal.convolve2d(x, kernel, mode, boundary, 2))
            results.append(signal.correlate2d(x, kernel * (1 + 1j), mode, boundary))
        return results, signal.convolve2d(kernel, x, mode), signal.correlate2d(kernel, x, mode)

    check(convolutions, IMAGE, KERNEL, LINE, BYTES.astype(int))


def recursive(x, cutoff):
    b, a = signal.butter(3, cutoff)
    sos = signal.butter(4, cutoff, output="sos")
    return [
        (signal.lfilter(b, a, x), signal.lfilter([1], [2, -0.9], x, 0), signal.lfilter(b, 2, x)),
        signal.lfilter(b, a, x[0], zi=signal.lfilter_zi(b, a) * x[0, 0]),
        signal.lfilter(b, [1.0], x, 0, zi=x[:3]),
        (signal.sosfilt(sos, x), signal.sosfilt(sos, x[0], zi=x[1, :4].reshape(2, 2))),
        signal.filtfilt(b, a, np.tile(x, 2)),
    ]


def test_recursive_filters():
    check(recursive, IMAGE, 0.3)
    check(recursive, BYTES, 0.2)


def incomplete(a, x):
    share = x / (1 + x)
    return (
        special.gammainc(a, x),
        special.gammaincc(2, x),
        special.betainc(a, 2.5, share),
        special.beta(a, x),
    )


def pipeline(x):
    smooth = ndimage.gaussian_filter(ndimage.median_filter(x, 3), 1.5)
    warped = ndimage.map_coordinates(smooth, np.indices(x.shape) * 0.9, order=1)
    weights = special.softmax(fft.dct(warped, norm="ortho"), axis=1)
    return signal.lfilter([1, 0.5], [1, -0.5], weights).astype(x.dtype), incomplete(
        1 + abs(x), abs(smooth)
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=pytest.mark.full)])
def test_a_pipeline_on_each_back_end(dtype, backend):
    check(pipeline, IMAGE.astype(dtype), backend=backend)


def test_special_functions_do_not_return_to_python():
    def loop(x):
        for _ in range(100):
            x = special.erf(x) + special.gammainc(2, abs(x))
        return x

    assert "goto leave;  // for" not in lt.compile(loop, backend="cpu").explain(LINE).source


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ndimage.gaussian_filter(x, 1) + ndimage.median_filter(x, 3),
        lambda x: ndimage.convolve(IMAGE, x[:3, :3] - x[0, 0]),
        lambda x: ndimage.map_coordinates(x, 3 + x[:2] / 2),
        lambda x: signal.lfilter(x[0, :3], [1, x[1, 0] / 9], x) + signal.fftconvolve(x, x, "same"),
        lambda x: fft.idctn(fft.dst(x) ** 2),
        lambda x: linalg.expm(x[:, :9]) + linalg.eigvalsh(x[:, :9] + x[:, :9].T, x @ x.T),
        lambda x: sum(incomplete(np.exp(x), np.exp(x[::-1]))),
    ],
    ids=["filters", "weights", "interpolation", "signal", "fft", "linalg", "special"],
)
def test_gradients_match_differences_of_scipy(function, uncompiled):
    def total(x):
        return np.sum(np.sin(function(x)))

    direction, step = np.random.default_rng(1).normal(size=IMAGE.shape), 1e-6
    expected = (total(IMAGE + step * direction) - total(IMAGE - step * direction)) / (2 * step)
    assert np.vdot(lt.jit(lt.grad(total))(IMAGE), direction) == pytest.approx(expected, 1e-6)


def test_what_has_no_counterpart_stays_in_python_and_says_why():
    def pivoted(a):
        return linalg.qr(a * 2, pivoting=True)

    assert_alike(lt.compile(pivoted)(A), pivoted(A))
    with pytest.raises(
        lt.NotCompiledError, match="`qr` of SciPy cannot be compiled with `pivoting`"
    ):
        lt.compile(pivoted, strict=True)(A)


def diffusion(drift=0.0):
    line = sparse.diags_array([-1 - drift, 2.5, -1 + drift], offsets=[-1, 0, 1], shape=(41, 41))
    return line.tocsr()


@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres"])
def test_implicit_steps_by_an_iterative_solver(name):
    solver = getattr(spla, name)

    def steps(matrix, u):
        for _ in range(3):
            u, info = solver(matrix, u, rtol=1e-14 if name == "minres" else 1e-13)
        return u, info

    check(steps, diffusion(0.3 * (name in ("bicgstab", "gmres"))), LINE)


@pytest.mark.parametrize("name", ["cg", "gmres"])
def test_a_solver_that_is_cut_short_gives_scipys_iterate(name):
    solver = getattr(spla, name)
    check(lambda matrix, b: solver(matrix, b, maxiter=1, rtol=1e-12), diffusion(), LINE)


@pytest.mark.parametrize("options", [{"iter_lim": 3}, {"damp": 0.5, "atol": 1e-2}, {"conlim": 4}])
def test_lsqr_stops_where_scipys_does_with_its_estimates(options):
    check(lambda a, b: spla.lsqr(a, b, **options), IMAGE.T, LINE[:12])


def test_direct_solves_and_eigenpairs():
    def spectra(matrix, b):
        (w, v), (u, s, _) = spla.eigsh(matrix, 3), spla.svds(matrix, 2)
        return spla.spsolve(matrix, b), w, unsigned(v), s, unsigned(u)

    check(spectra, diffusion() + sparse.diags_array(np.arange(41.0)).tocsr(), LINE)


def test_a_singular_sparse_system_gives_scipys_warning_and_nan():
    with pytest.warns(spla.MatrixRankWarning):
        check(lambda matrix, b: spla.spsolve(matrix, b), diffusion() * 0, LINE)


@pytest.mark.parametrize("rate", [1e8, 1e16])
def test_the_exponential_keeps_the_slow_mode_of_a_decay_chain(rate):
    chain = np.array([[-rate, 0, 0], [rate, -0.7, 0], [0, 0.7, 0]])
    check(lambda a: (linalg.expm(a), linalg.expm(a.T)), chain)


def test_a_single_precision_determinant_has_the_range_of_a_double():
    check(lambda a: np.float32(np.log(linalg.det(a))), np.eye(20, dtype="f4") * 1e-3)


@pytest.mark.parametrize("norm", [None, "backward", "forward", "ortho"])
def test_the_scales_of_fftpack(norm):
    check(lambda x: (fftpack.idct(x, norm=norm), fftpack.dst(x, norm=norm)), LINE)


def test_a_gap_stays_in_its_block_of_an_overlapped_convolution():
    gappy = np.where(np.arange(5000) == 99, np.nan, 1)
    check(lambda x: signal.oaconvolve(x, np.ones(5)), gappy)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [0, 1])
def test_coordinates_that_are_not_finite(order, mode):
    def sample(x, at):
        return ndimage.map_coordinates(x, at, order=order, mode=mode, cval=7)

    for value in np.nan, np.inf, -np.inf:
        check(sample, IMAGE, np.array([[0.25, value, 30], [1, 2, value]]))


def test_an_output_that_is_also_the_input():
    def in_place(x, at):
        y, z = x.copy(), x.copy()
        ndimage.map_coordinates(y, at, output=y, order=1)
        ndimage.correlate(z, np.ones(3), output=z)
        return y, z

    arguments = LINE, np.arange(41.0)[None] / 2
    assert_alike(lt.compile(in_place, backend="numpy")(*arguments), in_place(*arguments))


@pytest.mark.parametrize("a", [A, A[:1], BYTES.astype(int)], ids=["f8", "row", "int"])
def test_a_norm_is_a_python_float_only_where_scipys_is(a):
    def scaled(a, v):
        return [v / linalg.norm(a, ord) for ord in ("fro", 1, None)], v / linalg.norm(a[0])

    check(scaled, a, LINE.astype("f4"))


def test_recursive_filters_of_booleans():
    check(recursive, IMAGE > 0, 0.3)


@pytest.mark.parametrize("size", [3, (1, 3)])
def test_a_median_beside_nan_is_scipys(size):
    check(lambda x: ndimage.median_filter(x, size), np.where(IMAGE > 1, np.nan, IMAGE))


@pytest.mark.parametrize("x", [BYTES, BYTES[0], IMAGE > 0], ids=["u1", "line", "bool"])
def test_rank_filters_with_a_cval_that_the_image_cannot_hold(x):
    def filters(x, cval):
        cross = ndimage.generate_binary_structure(x.ndim, 1)
        options = {"mode": "constant", "cval": cval}
        return [
            ndimage.median_filter(x, 3, output=float, **options),
            ndimage.maximum_filter(x, footprint=cross, **options),
            ndimage.minimum_filter(x, 3, output=float, **options),
        ]

    for cval in -1.0, 300.0, 0.5:
        check(filters, x, cval, exact=True)


def test_a_separable_extreme_is_cast_after_each_axis():
    check(lambda x: ndimage.maximum_filter(x, 3, output="u1"), 9 * IMAGE)
    check(lambda x: ndimage.minimum_filter(x, 3, mode="constant", cval=-1), BYTES)


def test_tiny_weights_pass_for_symmetric():
    for weights in [1e-17, 2e-17, 5e-17], [2e-16, 1e-16, -1e-16]:
        check(lambda x, w: ndimage.convolve1d(x, w), LINE, np.array(weights))


@pytest.mark.parametrize("dtype", ["i1", "i2", "u4"])
def test_the_softmax_of_narrow_integers(dtype):
    def shares(x):
        return special.softmax(x), special.log_softmax(x)

    x = np.array([1, 2], dtype)
    with np.errstate(all="ignore"):
        assert_alike(lt.compile(shares, backend="numpy")(x), shares(x), exact=True)


@pytest.mark.full
@pytest.mark.parametrize("name", ["cg", "bicgstab"])
def test_a_solver_that_converges_on_its_last_iteration(name):
    solver = getattr(spla, name)
    for limit in range(1, 14):
        check(lambda a, b, n: solver(a, b, maxiter=n, rtol=1e-3)[1], diffusion(), LINE, limit)
