"""What every operator promises: reuse of programs, transformations, norms and refusals."""

import numpy as np
import pytest
import scipy.sparse

import lazytensor as lt
from lazytensor import linop
from tests.helpers import assert_close, assert_names_line
from tests.linop.catalogue import centered_fft, noise

SHAPE = 4, 6


def test_new_masks_maps_and_factors_reuse_the_program(default_backend):
    def check(seed):
        maps, mask = noise((2, *SHAPE), "F", seed), noise(SHAPE, seed=seed) > 0
        x = noise(SHAPE, "F", 9)
        result = ((seed + 0.5) * linop.SENSE(maps, mask)) @ x
        assert type(result) is np.ndarray
        assert_close(result, (seed + 0.5) * mask.astype("f") * centered_fft(maps * x, (1, 2)))

    check(0)
    before = lt.cache_info()
    check(1)
    assert lt.cache_info() == before


def test_arrays_are_held_by_reference(uncompiled):
    weights, matrix = np.ones(3), scipy.sparse.eye_array(3, format="csr")
    A = linop.Diagonal(weights) @ matrix
    assert_close(A @ np.ones(3), np.ones(3))
    weights *= 2
    matrix.data *= 3
    assert_close(A @ np.ones(3), np.full(3, 6.0))


def test_tensors_stay_lazy_and_flat_stays_flat(uncompiled):
    A, x = linop.FFT(SHAPE), noise(SHAPE)
    lazy = A @ lt.asarray(x)
    assert isinstance(lazy, lt.Tensor)
    assert_close([lazy, A @ x.ravel()], [y := np.fft.fft2(x, norm="ortho"), y.ravel()])


def test_arrays_are_taken_as_loaders_give_them(uncompiled):
    x = np.arange(24).reshape(SHAPE)
    weights = np.asfortranarray(x.astype(">f4"))
    weights.flags.writeable = False
    A = linop.Diagonal(weights)
    assert_close([A @ x.astype("u1"), A @ x.tolist(), A @ weights], [x**2.0, x**2.0, weights**2])


def test_device_arrays_stay_on_the_device():
    mask, x = noise(SHAPE) > 0, noise(SHAPE, "f", 1)
    A = linop.Diagonal(lt.to_device(mask, "cuda-sim"))
    result = A @ lt.to_device(x, "cuda-sim")
    assert not isinstance(result, np.ndarray)
    assert_close(lt.to_host(result), mask * x)
    assert A.norm() == 1


def test_operators_are_mapped_and_differentiated(backend):
    weights, x, y = noise((3, 6), complex), noise(6, complex, 1), noise(6, complex, 2)
    F = np.fft.fft(np.eye(6), norm="ortho")

    def misfit(w, x):
        return lt.sum(abs(linop.Diagonal(w) @ linop.FFT(6) @ x - y) ** 2) / 2

    both = lt.jit(lt.vmap(lt.grad(misfit, (0, 1)), (0, None)), backend=backend)
    residuals = weights * (F @ x) - y
    expected = residuals * (F @ x).conj(), (weights.conj() * residuals) @ F.conj()
    assert_close(both(weights, x), expected)


def test_power_iteration_runs_in_a_trace_and_has_the_derivative_of_the_norm(backend):
    a = noise((5, 4))
    u, s, vt = np.linalg.svd(a)
    norm = lt.jit(lt.value_and_grad(lambda a: linop.Matrix(a).norm(tol=1e-14)), backend=backend)
    assert_close(norm(a), (s[0], np.outer(u[:, 0], vt[0])), double=1e-6)


@pytest.mark.parametrize("scale", [0, 1e-25, 1, 1e25])
def test_norms_do_not_depend_on_the_scale(scale, uncompiled):
    a = noise((30, 20), "f")
    A, norm = linop.Matrix(a * np.float32(scale)), scale * np.linalg.norm(a.astype(float), 2)
    assert A.norm() == pytest.approx(norm, rel=2e-4, abs=0)
    assert norm <= A.norm_bound() <= 1.03 * norm


def test_the_bound_holds_for_a_crowded_spectrum_and_for_a_lone_peak(uncompiled):
    peak = np.ones(20_000)
    peak[7] = 1.3
    for values in np.linspace(0, 1.3, 20_000), peak:
        assert 1.3 <= linop.Matrix(scipy.sparse.diags_array(values)).norm_bound() <= 1.33


def test_orthogonality_is_known():
    F, W = linop.FFT((8, 8), centered=True), linop.Wavelet((8, 8), "sym4", 2)
    assert all(A.is_orthogonal for A in (F, W, F @ W.H, F.T, linop.BlockDiagonal([F, W])))
    others = [linop.Wavelet((8, 8), name, 1) for name in ("bior2.2", "dmey")]
    others += linop.Wavelet((8, 6), "db2", 2), linop.FFT(8, norm="forward"), 2 * F, F + W
    assert not any(A.is_orthogonal for A in others)


def test_the_dot_test_tells_true_adjoints_from_false(uncompiled):
    def shift(x):
        return lt.pad(x[1:], (0, 1))

    blur = linop.Convolution((40, 40), noise((3, 3), "f"))
    assert all(linop.dottest(blur, seed=seed) is True for seed in range(20))
    assert linop.dottest(linop.from_function(shift, 500))
    wrong_at_one_end = linop.from_function(shift, 500, adjoint=lambda y: lt.roll(y, 1))
    unconjugated = linop.from_function(lambda x: 1j * x, 3, adjoint=lambda y: 1j * y)
    assert not any(map(linop.dottest, [wrong_at_one_end, 1e-9 * wrong_at_one_end, unconjugated]))


def test_a_function_may_write_to_its_argument(uncompiled):
    def doubled_first(x):
        x[0] *= 2
        return x

    A = linop.from_function(doubled_first, 2) + linop.Identity(2)
    assert_close([A @ np.ones(2), A.H @ np.ones(2)], [np.array([3.0, 2])] * 2)


def test_a_wrong_shape_names_the_line():
    with pytest.raises(ValueError, match=r"takes an array of shape \(4, 6\), not \(6, 4\)") as info:
        linop.FFT(SHAPE) @ np.zeros((6, 4))  # here
    assert_names_line(info.value, test_a_wrong_shape_names_the_line)


A, POINTS = linop.Identity(SHAPE), np.zeros((5, 2))
REFUSALS = {
    "cannot follow": lambda: A @ linop.Identity((6, 4)),
    "cannot be added": lambda: A + linop.Identity(24),
    "only by a scalar": lambda: np.ones(SHAPE) * A,
    "not a linear operator": lambda: A @ "x",
    "only the operators' base class": lambda: linop.LinearOperator(),
    "positive lengths": lambda: linop.Identity((3, 0)),
    "do not broadcast": lambda: linop.Diagonal(np.ones(4), SHAPE),
    "two axes": lambda: linop.Matrix(np.ones(4)),
    "norm is 'unitary'": lambda: linop.FFT(4, norm="unitary"),
    "repeated axis": lambda: linop.FFT(SHAPE, (0, -2)),
    "boundary is 'wrap'": lambda: linop.Gradient(4, boundary="wrap"),
    "spacing is 0": lambda: linop.Laplacian(4, spacing=0),
    "none negative": lambda: linop.Pad(4, -1),
    "leaves nothing": lambda: linop.Crop(4, 2),
    "run from 0 to 4": lambda: linop.Restriction(4, [0, 4]),
    "The mask has shape": lambda: linop.Restriction(SHAPE, np.ones(4, bool)),
    "cannot convolve": lambda: linop.Convolution(4, np.ones((3, 3))),
    "outer product": lambda: linop.Convolution(SHAPE, np.eye(3), method="separable"),
    "no discrete wavelet": lambda: linop.Wavelet(8, "morl", 1),
    "allow 1 to 2": lambda: linop.Wavelet(SHAPE, "haar", 3),
    "level is 0": lambda: linop.Starlet(SHAPE, 0),
    "in radians": lambda: linop.NUFFT(POINTS + 128, SHAPE),
    "reach nan": lambda: linop.NUFFT(POINTS + np.nan, SHAPE),
    "must be \\(count, ndim\\)": lambda: linop.NUFFT(POINTS.T, SHAPE),
    "eps is 0": lambda: linop.NUFFT(POINTS, SHAPE, 0),
    "a column for each axis": lambda: linop.SENSE(np.ones(SHAPE), points=POINTS),
    "one input shape": lambda: linop.VStack([A, linop.Identity(3)]),
    "not linear": lambda: linop.from_function(lambda x: x + 1, 3),
    "The adjoint gives shape": lambda: linop.from_function(lt.diff, 3, adjoint=lt.diff),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_mistakes_are_refused_by_name(message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message) as info:
        REFUSALS[message]()
    assert "test_operators.py:" in str(info.value)


def test_the_norm_finds_a_lone_singular_value_that_barely_leads(uncompiled):
    weights = np.r_[np.ones(100_000), 1.02]
    A = linop.from_function(lt.multiply, weights.shape, args=(weights,))
    assert A.norm() == pytest.approx(1.02, 1e-3)


def test_a_function_that_is_linear_only_over_the_reals_has_its_real_adjoint(uncompiled):
    x, y = noise(6, "D"), noise(6, "D", 1)
    for function in lambda x: lt.fft.fft(x.real), lambda x: lt.fft.fft(x).conj():
        A = (1 + 2j) * linop.from_function(function, 6)
        assert np.vdot(y, A @ x).real == pytest.approx(np.vdot(A.H @ y, x).real)
