"""The DCT, interpolation, Kronecker products, undecimated wavelets and the parts of a number."""

import numpy as np
import pytest
import pywt
import scipy.fft
import scipy.ndimage
import scipy.sparse

import lazytensor as lt
from lazytensor import linop
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close
from tests.linop.catalogue import matrix_of, noise

MODES = {"zero": "grid-constant", "periodic": "grid-wrap", "reflect": "reflect"}
POINTS = np.random.default_rng(0).uniform(-6, 10, (3, 9, 2))
a, c = noise((3, 4)), noise((2, 5), complex, 1)


def swt(x, name, level, axes=None):
    smooth, *details = pywt.swtn(x, name, level, axes=axes, trim_approx=True, norm=True)
    return np.stack([smooth, *(bands[key] for bands in details for key in sorted(bands))])


def sampled(x, order=1, boundary="zero", points=POINTS):
    at = np.moveaxis(points, -1, 0)
    return scipy.ndimage.map_coordinates(x, at, order=order, mode=MODES[boundary])


def cases():
    for k in 1, 2, 3, 4:
        A = linop.DCT((3, 2, 4), (0, 2), type=k)
        yield A, lambda x, k=k: scipy.fft.dctn(x, k, axes=(0, 2), norm="ortho")
    for settings in (0, "reflect"), (1, "zero"), (1, "periodic"), (1, "reflect"):
        A = linop.Interpolation((4, 5), POINTS, order=settings[0], boundary=settings[1])
        yield A, lambda x, settings=settings: sampled(x, *settings)
    A = linop.Interpolation((2, 5, 3), at := [0, 0.25, 3.5, 4], 1)
    yield A, lambda x: np.apply_along_axis(lambda line: np.interp(at, range(5), line), 1, x)
    yield linop.Kronecker(scipy.sparse.csr_array(a), c), lambda x: a @ x @ c.T
    A = linop.Kronecker(linop.FFT((2, 3)), a)
    yield A, lambda x: np.fft.fft2(x, axes=(0, 1), norm="ortho") @ a.T
    yield linop.UndecimatedWavelet((2, 8), "db3", 3, 1), lambda x: swt(x, "db3", 3, (1,))
    yield linop.UndecimatedWavelet((4, 8), "db2", 2), lambda x: swt(x, "db2", 2)


@compiled_only_in_full
def test_products_and_adjoints_match_scipy_and_pywavelets(backend):
    dtype = "F" if backend == "numpy" else "f"
    triples = [(A, noise(A.input_shape, dtype), noise(A.output_shape, dtype)) for A, _ in cases()]
    found = lt.jit(lambda all: [(A @ x, A.H @ y) for A, x, y in all], backend=backend)(triples)
    for (A, x, y), (_, oracle), result in zip(triples, cases(), found, strict=True):
        matrix, wanted = matrix_of(oracle, A.input_shape), "F" if A.dtype.kind == "c" else dtype
        adjoint = (matrix.conj().T @ y.ravel()).reshape(x.shape)
        assert_close(result, [oracle(x).astype(wanted), adjoint.astype(wanted)])


@pytest.mark.full
def test_dot_tests_and_norms(uncompiled):
    for A, oracle in cases():
        norm = np.linalg.norm(matrix_of(oracle, A.input_shape), 2)
        assert linop.dottest(A, "D") and A.norm() == pytest.approx(norm, rel=1e-3)
        assert norm * (1 - 1e-6) <= A.norm_bound() <= 1.05 * norm


@pytest.mark.parametrize("name", ["sym4", "bior2.2"])
def test_undecimated_wavelets_are_inverted_at_any_size(name, uncompiled):
    W, x = linop.UndecimatedWavelet((5, 7), name, 2), noise((5, 7))
    assert_close(W.inverse @ (W @ x), x, double=1e-10)


def test_parts_have_the_adjoints_of_the_real_inner_product(uncompiled):
    z, y = noise(4, "F"), noise(4, "f", 1)
    R, J = linop.Real(4), linop.Imag(4)
    assert_close([R @ z, J @ z, R.H @ y, J.H @ y], [z.real, z.imag, y + 0j, 1j * y])
    assert linop.dottest(R @ linop.FFT(4)) and linop.dottest(a @ J)
    assert (a @ J).norm() == pytest.approx(np.linalg.norm(a, 2), rel=1e-3)


@pytest.mark.full
def test_each_part_takes_a_term_of_its_own(uncompiled):
    z = noise(6, complex)
    terms = lt.prox.NonNegative() @ linop.Real(6) + lt.prox.L1(0.5) @ linop.Imag(6)
    result = lt.solvers.minimize(lt.loss.LeastSquares(None, z) + terms, 0 * z, tol=1e-9)
    expected = np.maximum(z.real, 0) + 1j * (z.imag - np.clip(z.imag, -0.5, 0.5))
    assert result.status == "converged"
    assert_close(result.x, expected, double=1e-6)


def test_interpolation_has_a_derivative_by_its_points(uncompiled):
    x = noise((4, 5))
    slopes = lt.grad(lambda points: lt.sum(linop.Interpolation(x.shape, points) @ x))(POINTS)
    moved = [sampled(x, points=POINTS + step) - sampled(x) for step in 1e-7 * np.eye(2)]
    assert_close(slopes, 1e7 * np.stack(moved, -1), double=1e-6)


@pytest.mark.parametrize("boundary", MODES)
def test_the_nearest_node_is_scipys_at_a_tie(boundary, uncompiled):
    x, points = noise(4), np.arange(-10, 14, 0.5)[:, None]
    A = linop.Interpolation(4, points, order=0, boundary=boundary)
    assert np.array_equal(A @ x, sampled(x, 0, boundary, points))


def test_a_missing_value_at_the_edge_does_not_spread_outside(uncompiled):
    x = np.pad(noise((2, 3)), 1, constant_values=np.nan)
    assert np.allclose(linop.Interpolation(x.shape, POINTS) @ x, sampled(x), equal_nan=True)


def test_bad_points_are_refused():
    with pytest.raises(ValueError, match="last axis of 2 coordinates"):
        linop.Interpolation((4, 5), np.zeros((2, 7)))
    with pytest.raises(ValueError, match="must be finite"):
        linop.Interpolation(4, [1, np.nan])


@pytest.mark.full
def test_pylops_agrees(uncompiled, monkeypatch):
    monkeypatch.setenv("CUPY_PYLOPS", "0")
    pylops = pytest.importorskip("pylops")
    signal, x, points = pylops.signalprocessing, noise((4, 5)), POINTS[0] % 3
    for ours, theirs in [
        (linop.DCT(x.shape), signal.DCT(x.shape)),
        (linop.Interpolation(x.shape, points), signal.Bilinear(points.T, x.shape)),
        (linop.Interpolation(x.shape, points[:, 0], 1), signal.Interp(x.shape, points[:, 0])[0]),
        (linop.Kronecker(a, c.real), pylops.Kronecker(*map(pylops.MatrixMult, (a, c.real)))),
    ]:
        assert_close(ours.matvec(x), theirs.matvec(x.ravel()))
    z, y = noise(4, complex), noise(4)
    for ours, theirs in (linop.Real(4), pylops.Real(4)), (linop.Imag(4), pylops.Imag(4)):
        assert np.array_equal([ours @ z, ours.H @ y], [theirs @ z, theirs.H @ y])
