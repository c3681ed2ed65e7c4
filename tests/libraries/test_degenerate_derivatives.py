"""At tied, zero or dropped values, a derivative is the central difference of NumPy, or raises."""

import numpy as np
import pytest
import scipy.linalg

import lazytensor as lt
from codegen.backends.cpu import blas
from codegen.backends.cpu.routines import algebra
from lazytensor import linalg
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close
from tests.libraries.matrices import adjoint, random

full = pytest.mark.full
pytestmark = pytest.mark.usefixtures("uncompiled")
SPECTRA = [3, 2, 2], [2, 2, 2], [3, 2, 0], [3, 0, 0], [0, 0, 0], [3, 2 + 1e-11, 2], [3, 0.3, 0.3]
SHAPES = [((3, 3), "f8"), ((3, 5), "c16")]
SHAPES += [pytest.param(*x, marks=full) for x in [((5, 3), "f8"), ((3, 3), "c16"), ((5, 3), "c16")]]


def with_spectra(shape, dtype, is_hermitian=False):
    """Each spectrum on a diagonal, where ties are exact, and rotated, where they are rounded."""
    u, v = (np.linalg.qr(random((n, 3), dtype, seed=k))[0] for k, n in enumerate(shape))
    for s in np.array(SPECTRA):
        yield (np.eye(shape[0], 3) * s) @ np.eye(3, shape[1], dtype=dtype)
        yield (u * s) @ adjoint(u if is_hermitian else v)


def assert_slopes(function, oracle, matrices, forward=False, backend="numpy", tol=1e-6):
    def slopes(a, da, dy):
        found = [lt.vdot(lt.vjp(function, a)[1](dy)[0], da).real]
        return found + [lt.vdot(dy, lt.jvp(function, (a,), (da,))[1]).real] * forward

    slopes = lt.jit(slopes, backend=backend)
    for a in matrices:
        da = random(a.shape, a.dtype, seed=5)
        wide = a.astype(np.result_type(a, float))
        difference = np.asarray((oracle(wide + 1e-6 * da) - oracle(wide - 1e-6 * da)) / 2e-6)
        dy = random(difference.shape, difference.dtype, seed=6)
        expected = np.vdot(dy, difference).real
        dy = dy.astype(a.dtype) if a.dtype == "f" else dy
        np.testing.assert_allclose(slopes(a, da, dy), expected, tol, tol, err_msg=str(a))


def of_singular_values(f, full_matrices=False):
    def function(a):
        u, s, vh = np.linalg.svd(a, full_matrices)
        return (u[..., :3] * f(s)[..., None, :]) @ vh[..., :3, :]

    return function


def of_eigenvalues(f, side="L"):
    def function(a):
        w, v = np.linalg.eigh(a, side)
        return (v * f(w)[..., None, :]) @ adjoint(v)

    return function


shrunk = of_singular_values(lambda s: np.maximum(s - 0.5, 0))
exponential = of_eigenvalues(np.exp)


@compiled_only_in_full
@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_the_nuclear_prox_in_both_modes(shape, dtype, backend):
    matrices = with_spectra(shape, dtype)
    assert_slopes(lt.prox.Nuclear(0.5).prox, shrunk, matrices, True, backend)


def test_the_nuclear_prox_by_its_weight_and_without_any():
    a, g = np.diag([3.0, 3, 0]), random((3, 3))
    gradient = lt.grad(lambda a, w: lt.sum(g * lt.prox.Nuclear(w).prox(a)), (0, 1))
    assert gradient(a, 0.5)[1] == pytest.approx(-g[0, 0] - g[1, 1])
    assert_close(gradient(a, 0.0)[0], g)


@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_nuclear_norms(shape, dtype):
    matrices = list(with_spectra(shape, dtype))
    for function in lt.prox.Nuclear(), lambda a: linalg.norm(a, "nuc"):
        assert_slopes(function, lambda a: np.linalg.norm(a, "nuc"), matrices, True)


@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
@pytest.mark.parametrize(
    "function",
    [
        of_singular_values(np.tanh, full_matrices=True),
        pytest.param(shrunk, marks=full),
        pytest.param(of_singular_values(lambda s: s / (1 + (s * s).sum())), marks=full),
        pytest.param(of_singular_values(lambda s: np.exp(s) - np.exp(-s)), marks=full),
    ],
)
def test_a_users_function_of_singular_values(function, shape, dtype):
    assert_slopes(function, function, with_spectra(shape, dtype))


@compiled_only_in_full
@pytest.mark.parametrize("dtype", ["f8", pytest.param("c16", marks=full)])
def test_a_users_function_of_eigenvalues(dtype, backend):
    def several(a):
        w, v = np.linalg.eigh(a)
        logarithm = of_eigenvalues(lambda w: np.log((w + 1) / 3), "U")
        return exponential(exponential(a) / 9) + logarithm(a) + abs(v) ** 2 @ np.sin(w)

    assert_slopes(several, several, with_spectra((3, 3), dtype, True), backend=backend)


@full
def test_ties_in_loops_stacks_single_precision_and_other_units():
    def looped(a):
        return lt.fori_loop(0, 2, lambda _, x: exponential(x) / 9, a)

    matrices = list(with_spectra((3, 3), "f8", True))
    assert_slopes(looped, lambda a: exponential(exponential(a) / 9) / 9, matrices)
    assert_slopes(lt.vmap(exponential), exponential, [np.stack(matrices)])
    assert_slopes(exponential, exponential, [a.astype("f") for a in matrices], tol=1e-3)
    tiny = of_eigenvalues(lambda w: np.exp(1e-9 * w) * 1e9)
    assert_slopes(tiny, of_eigenvalues(lambda w: np.expm1(1e-9 * w) * 1e9), matrices[2:4])


def test_values_that_come_another_way():
    def apart(a):
        v = np.linalg.eigh(a)[1]
        return (v * np.exp(np.linalg.eigvalsh(a))) @ v.T

    def by_rayleigh(a):
        v = np.linalg.eigh(a := a + a.T)[1]
        return (v * np.sin((v * (a @ v)).sum(0))) @ v.T

    for function in apart, by_rayleigh:
        assert_slopes(function, function, with_spectra((3, 3), "f8", True))


def test_ties_that_are_not_used_do_no_harm():
    def leading(a):
        v = np.linalg.eigh(a)[1][:, -1]
        return v / v[0]

    def dominant(a):
        w, v = np.linalg.eig(a)
        v = v[:, np.argmax(w.real)]
        return (v / v[0]).real

    for function in leading, dominant:
        assert_slopes(function, function, [np.diag([3.0, 2, 2]), np.ones((3, 3))])


def test_eigenvectors_keep_lapacks_phase():
    def vectors(a):
        w, v = np.linalg.eig(a)
        return v @ np.exp(w)

    assert_slopes(vectors, vectors, [random((3, 3), "c16")], True)


@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_truncated_inverses(shape, dtype):
    matrices = [a for a in with_spectra(shape, dtype) if a.any()]
    b = random(shape[0])
    for function in lambda a: np.linalg.pinv(a, 0.2), lambda a: np.linalg.lstsq(a, b, 0.2)[0]:
        assert_slopes(function, function, matrices, True)


@compiled_only_in_full
@pytest.mark.parametrize("dtype", ["f8", pytest.param("c16", marks=full)])
def test_determinants_of_any_rank(dtype, backend):
    regular = random((3, 3), dtype)
    others = [regular * [0, 1, 1], np.eye(3, k=1), np.ones((3, 3)), regular]
    stack = np.stack([*with_spectra((3, 3), dtype), *others])
    assert_slopes(np.linalg.det, np.linalg.det, [stack], True, backend)


def test_second_derivatives_at_a_singular_matrix_and_of_tied_values():
    a = random((2, 2)) * [0, 1]
    expected = np.fliplr(np.diag([1.0, -1, -1, 1]))
    assert_close(lt.hessian(linalg.det)(a).reshape(4, 4), expected)
    slope = lt.grad(lambda a: lt.log(linalg.eigvalsh((a + a.T) / 2)).sum())
    assert_close(lt.grad(lambda a: slope(a)[0, 1])(np.eye(2)), np.array([[0, -0.5], [-0.5, 0]]))


@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_hessians_of_functions_of_singular_values(shape, dtype):
    gradient = lt.grad(lambda a: lt.sum(linalg.svdvals(a) ** 4 + linalg.svdvals(a) ** 2) / 2)
    assert_slopes(gradient, lambda a: 2 * a @ adjoint(a) @ a + a, with_spectra(shape, dtype), True)


@compiled_only_in_full
@pytest.mark.parametrize("dtype", ["f8", pytest.param("c16", marks=full)])
def test_hessians_of_functions_of_eigenvalues(dtype, backend):
    def cost(a):
        return lt.log(lt.exp(linalg.eigvalsh((a + adjoint(a)) / 2)).sum())

    def softmax(a):
        return (x := scipy.linalg.expm((a + adjoint(a)) / 2)) / np.trace(x)

    assert_slopes(lt.grad(cost), softmax, with_spectra((3, 3), dtype, True), True, backend)
    largest = lt.grad(lambda a: linalg.eigvalsh(a)[-1] ** 2)
    assert_slopes(largest, largest, [np.diag([3, 2, 2]).astype(dtype)], True, backend)


def values_through_a_branch(a):
    return lt.sum((lt.cond(a[0, 0] > 0, linalg.eigvalsh, lambda a: a[0], a) - 1) ** 2)


def through_a_branch(a):
    w, v = lt.cond(a[0, 0] > 0, linalg.eigh, lambda a: linalg.eigh(-a), a)
    return (v * lt.log(w)) @ v.T


def by_eig(a):
    w, v = linalg.eig(a)
    return (v * lt.exp(w)) @ linalg.inv(v)


@pytest.mark.parametrize(
    ("function", "a", "message"),
    [
        (lambda a: linalg.eigh(a)[1][:, 0] ** 3, np.ones((3, 3)), "tied or zero"),
        (through_a_branch, np.eye(3), "tied or zero"),
        (lt.grad(values_through_a_branch), np.eye(3), "tied or zero"),
        (by_eig, np.zeros((3, 3)), "tied or zero"),
        (of_singular_values(np.exp), np.eye(4, 3) * [2, 1, 0], "tied or zero"),
        (lambda a: lt.jvp(exponential, (a,), (a,))[1], np.eye(3), "tied or zero"),
        (lt.grad(lambda a: exponential(a).sum()), np.eye(3), "higher derivatives"),
        (linalg.eigvals, np.eye(3, k=1), "no basis of eigenvectors"),
        (lambda a: linalg.eigh(a)[1], random((3, 3), "c16"), "arbitrary choice"),
        (lambda a: linalg.svd(a)[0], random((3, 3), "c16"), "arbitrary choice"),
        (lambda a: linalg.svd(a)[0], random((5, 3)), "arbitrary choice"),
        (lambda a: linalg.qr(a, "complete")[0], random((5, 3)), "arbitrary choice"),
        (lambda a: linalg.qr(a)[0], np.ones((4, 3)), "not independent"),
        (lambda a: linalg.lu_factor(a)[0], np.ones((3, 3)), "pivot"),
    ],
)
def test_what_cannot_be_differentiated_raises(function, a, message):
    def cost(a):
        y = function(a)
        return lt.sum(random(y.shape) * y.real)

    with pytest.raises(np.linalg.LinAlgError, match=message):
        lt.grad(cost)(a)


def test_forward_mode_raises_at_a_tie():
    with pytest.raises(np.linalg.LinAlgError, match="Forward mode"):
        lt.jvp(exponential, (np.eye(3),), (np.ones((3, 3)),))


def test_what_would_overflow_32_bits_avoids_scipys_lapack(monkeypatch):
    assert algebra.MAX_COUNT < 2**31
    a = random((46, 2))
    expected = scipy.linalg.svdvals(a)
    monkeypatch.setattr(algebra, "MAX_COUNT", 46**2)
    monkeypatch.setattr(blas, "function", None)
    assert_close(lt.jit(linalg.svd, backend="cpu")(a).S, expected)
