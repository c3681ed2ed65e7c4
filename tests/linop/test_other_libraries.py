"""Their operators in our programs, and ours in their solvers."""

import types

import numpy as np
import pytest
import scipy.sparse.linalg

import lazytensor as lt
from lazytensor import linop
from tests.helpers import assert_close
from tests.linop.catalogue import matrix_of, noise


def test_a_wrapped_operator_runs_in_loops_and_has_a_gradient(backend):
    a, x = noise((4, 4)), noise(4, complex, 1)
    theirs = scipy.sparse.linalg.aslinearoperator(a)

    @lt.jit(backend=backend)
    def use(A, x):
        gradient = lt.grad(lambda x: lt.sum(abs(A @ x) ** 2) / 2)(x)
        return lt.fori_loop(0, 3, lambda _, x: A @ x, x), gradient, lt.vmap(A.matvec)(a)

    assert_close(use(linop.aslinearoperator(theirs), x), [a @ a @ a @ x, a.T @ a @ x, a @ a.T])
    before = lt.cache_info()
    use(linop.aslinearoperator(theirs), x)
    assert lt.cache_info() == before


def test_an_object_with_op_and_adj_op_needs_its_shape(uncompiled):
    theirs = types.SimpleNamespace(op=np.fft.fft2, adj_op=lambda y: np.fft.ifft2(y, norm="forward"))
    with pytest.raises(TypeError, match="does not say what shape"):
        linop.aslinearoperator(theirs)
    A, x = linop.aslinearoperator(theirs, (3, 4)), noise((3, 4), "f")
    assert_close(A @ x, np.fft.fft2(x))
    assert linop.dottest(A)
    assert A.norm() == pytest.approx(np.sqrt(12))


def test_scipy_solves_with_our_operators(uncompiled):
    A, b = linop.Identity((4, 5)) - linop.Laplacian((4, 5)), noise(20)
    expected = np.linalg.solve(matrix_of(A.matvec, (20,)), b)
    assert_close(scipy.sparse.linalg.cg(A.to_scipy(), b, rtol=1e-12)[0], expected, double=1e-9)
    assert_close(scipy.sparse.linalg.lsqr(A, b, atol=0, btol=1e-12)[0], expected, double=1e-9)


@pytest.mark.full
def test_pylops(uncompiled, monkeypatch):
    monkeypatch.setenv("CUPY_PYLOPS", "0")  # or importing it needs cuBLAS wherever CuPy is
    pylops = pytest.importorskip("pylops")
    theirs, x = pylops.Gradient((4, 5), kind="forward"), noise((4, 5), complex)
    wrapped, ours = linop.aslinearoperator(theirs), linop.Gradient((4, 5))
    assert_close([wrapped @ x, wrapped.H @ ours @ x], [ours @ x, ours.H @ ours @ x])
    assert pylops.utils.dottest(pylops.aslinearoperator(ours.to_scipy()))


@pytest.mark.full
def test_modopt(uncompiled):
    linear = pytest.importorskip("modopt.opt.linear")
    a, x = noise((3, 4)), noise(4, seed=1)
    A = linop.aslinearoperator(linear.MatrixOperator(a), 4)
    assert_close(A.H @ A @ x, a.T @ a @ x)
