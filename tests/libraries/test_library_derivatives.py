"""Derivatives and vmap of library calls. The oracles are finite differences and Python loops."""

import numpy as np
import pytest
import scipy.sparse as sp

import lazytensor as lt
from lazytensor import fft, linalg
from tests.helpers import assert_close, assert_same
from tests.libraries.matrices import adjoint, definite, random, regular

full = pytest.mark.full
N = 3
STEP = 1e-5


def eigenvector_function(a, side):
    """Vectors have arbitrary phases, so only what does not depend on those can be compared."""
    values, vectors = linalg.eigh(a, side)
    return (vectors * lt.exp(values)[..., None, :]) @ adjoint(vectors)


def general_eigenvector_function(a):
    """Nor on the order of the values."""
    values, vectors = linalg.eig(a)
    weighted = vectors * lt.exp(values)[..., None, :]
    return weighted @ adjoint(vectors) + weighted @ linalg.inv(vectors)


def singular_vector_function(a, full_matrices=False):
    (u, s, vh), k = linalg.svd(a, full_matrices), min(a.shape[-2:])
    rest = (
        u[..., k:] @ adjoint(u[..., k:]) @ a.conj()
        + a.conj() @ adjoint(vh[..., k:, :]) @ vh[..., k:, :]
    )
    return (u[..., :k] * lt.exp(s)[..., None, :]) @ vh[..., :k, :] + rest


def complete_qr(a):
    (q, r), k = linalg.qr(a, "complete"), a.shape[-1]
    return q[..., :k] + r + q[..., k:] @ adjoint(q[..., k:]) @ (a * a)


def joined(arrays):
    return lt.concat([x.ravel() for x in arrays])


def square(x):
    return x[..., :N] + regular((N, N)) * 2


def positive(x):
    return x[..., :N] + definite((N, N))


def rhs(x):
    return x[..., N:]


# Each takes matrices of shape (N, N + 2).
CASES = {
    "fft": lambda x: joined([fft.fft(x, 4), fft.ifft2(x, norm="ortho"), fft.fftshift(x)]),
    "rfft": lambda x: joined([fft.rfft(x.real), fft.rfft2(x.real, (2, 6)), fft.ihfft(x.real)]),
    "irfft": lambda x: joined([fft.irfft(x), fft.irfft2(x, axes=(-1, -2)), fft.hfft(x, 7)]),
    "solve": lambda x: linalg.solve(square(x), rhs(x)),
    "inv": lambda x: linalg.inv(square(x)),
    "det": lambda x: joined([linalg.det(square(x)), *linalg.slogdet(square(x))]),
    "lu_factor": lambda x: linalg.lu_factor(square(x))[0],
    "lu_solve": lambda x: joined(
        linalg.lu_solve(linalg.lu_factor(square(x)), rhs(x), trans) for trans in "NTC"
    ),
    "solve_triangular": lambda x: joined(
        linalg.solve_triangular(positive(x), rhs(x), *options)
        for options in [(0, True), (1, False), (2, True, True)]
    ),
    "cholesky": lambda x: linalg.cholesky(positive(x)),
    "cho_solve": lambda x: linalg.cho_solve(linalg.cho_factor(positive(x)), rhs(x)),
    "qr": lambda x: joined([*linalg.qr(x), *linalg.qr(x.mT), linalg.qr(x, "r")]),
    "complete qr": lambda x: complete_qr(x.mT),
    "eig": lambda x: general_eigenvector_function(x[..., :N]),
    "eigvals": lambda x: abs(linalg.eigvals(x[..., :N])).max(-1),
    "eigh": lambda x: eigenvector_function(x[..., :N], "L") + eigenvector_function(x[..., 2:], "U"),
    "eigvalsh": lambda x: linalg.eigvalsh(x[..., :N]),
    "svd": lambda x: joined(map(singular_vector_function, [x, x.mT, x[..., :N]])),
    "full svd": lambda x: joined(singular_vector_function(a, True) for a in (x, x.mT)),
    "svdvals": lambda x: joined([linalg.svdvals(x), linalg.cond(x), linalg.cond(square(x), 1)]),
    "pinv": lambda x: joined([linalg.pinv(x), linalg.pinv(x.mT)]),
    "deficient pinv": lambda x: linalg.pinv(x[..., :2] @ x[..., :2, :], 1e-5),
    "lstsq": lambda x: joined(linalg.lstsq(x.reshape(-1, N), (x * x).reshape(-1, N)[:, 0])),
}


def cases(*sampled):
    return [pytest.param(name, marks=() if name in sampled else full) for name in CASES]


def on_numpy(function):
    return lt.jit(function, backend="numpy")


def assert_derivatives_hold(function, x, backend="numpy"):
    """Forward mode is the central difference, and reverse mode is its adjoint."""
    dx, plain = random(x.shape, x.dtype, seed=1), on_numpy(function)
    difference = (plain(x + STEP * dx) - plain(x - STEP * dx)) / (2 * STEP)
    dy = random(difference.shape, difference.dtype, seed=2)

    def both(x, dx, dy):
        return lt.jvp(function, (x,), (dx,))[1], lt.vjp(function, x)[1](dy)[0]

    forward, backward = lt.jit(both, backend=backend)(x, dx, dy)
    assert_close(forward, difference, double=1e-6)
    assert np.vdot(dy, forward).real == pytest.approx(np.vdot(backward, dx).real, rel=1e-10)


@pytest.mark.parametrize("dtype", [pytest.param("f8", marks=full), "c16"])
@pytest.mark.parametrize("name", CASES)
def test_first_derivatives(name, dtype):
    assert_derivatives_hold(CASES[name], random((2, N, N + 2), dtype))


@pytest.mark.parametrize("dtype", [pytest.param("f8", marks=full), "c16"])
@pytest.mark.parametrize("name", cases("irfft", "solve"))
def test_second_derivatives(name, dtype):
    gradient = lt.grad(lambda x: lt.sin(CASES[name](x)).real.sum())
    assert_derivatives_hold(gradient, random((N, N + 2), dtype, seed=3))


@full
@pytest.mark.parametrize("name", ["solve", "eigh"])
def test_derivatives_through_a_loop_compile(backend, name):
    def iterate(x):
        return lt.fori_loop(0, 2, lambda _, x: x + CASES[name](x)[:, :1] / 9, x)

    assert_derivatives_hold(iterate, random((N, N + 2)), backend)


def test_derivatives_where_the_plain_formulas_divide_by_zero():
    singular, rotation = np.array([[1.0, 2], [2, 4]]), np.array([[0.0, 1], [-1, 0]])
    assert_close(on_numpy(lt.grad(linalg.det))(singular), np.array([[4.0, -2], [-2, 1]]))
    assert_derivatives_hold(linalg.pinv, rotation)
    assert_close(on_numpy(lt.grad(lambda a: linalg.norm(a, "nuc")))(rotation), rotation)


@full
def test_single_precision_stays_single():
    def total(x):
        return sum(abs(case(x)).sum().astype("f4") for case in CASES.values())

    x = random((N, N + 2), "c8")
    gradient = on_numpy(lt.grad(total))
    assert_close(gradient(x), gradient(x.astype("c16")).astype("c8"), single=1e-3)


def test_linear_calls_transpose():
    a = regular((4, 4), "c16")

    def linear(x):
        x = linalg.lu_solve(linalg.lu_factor(a), linalg.solve(a, fft.ifft(x)), 1)
        return linalg.lstsq(a, linalg.solve_triangular(a, x))[0]

    x = random(4, "c16")
    matrix = on_numpy(lt.vmap(linear, out_axes=1))(np.eye(4, dtype="c16"))
    assert_close(on_numpy(lambda y: lt.linear_transpose(linear, y)(y)[0])(x), matrix.T @ x)


def test_a_loop_and_its_gradient_factor_a_fixed_matrix_once():
    def cost(a, x):
        return lt.fori_loop(0, 5, lambda _, x: lt.sin(linalg.solve(a, x)), x).sum()

    for function in (cost, lt.grad(cost)):
        profile = lt.jit(function, backend="cpu").profile(regular((12, 12)), random(12))
        assert [each.calls for each in profile.kernels if "lu_factor" in each.summary] == [1]


@pytest.mark.parametrize("format", ["csr", pytest.param("csc", marks=full)])
def test_sparse_products_by_the_vector_and_by_the_data(backend, format):
    def cost(data, x, a):
        return lt.sin(a.with_data(data) @ x).sum()

    a, x = sp.random_array((7, 5), density=0.3, format=format, rng=0), random(5)
    by_data, by_x = lt.jit(lt.grad(cost, (0, 1)), backend=backend)(a.data, x, a)
    outer, (rows, columns) = np.cos(a @ x), a.tocoo().coords
    assert_close((by_data, by_x), (outer[rows] * x[columns], a.T @ outer))


@pytest.mark.parametrize("name", cases("rfft", "lu_solve", "svdvals"))
def test_vmap_agrees_with_a_python_loop(name):
    stack, function = random((2, 2, N, N + 2), "c16"), on_numpy(CASES[name])
    expected = np.array([[function(x) for x in row] for row in stack])
    assert_close(on_numpy(lt.vmap(lt.vmap(CASES[name])))(stack), expected)


@pytest.mark.parametrize("n", [pytest.param(3, marks=full), 10])
def test_vmap_shares_a_matrix(backend, n):
    a, xs = regular((n, n)), random((4, n))
    sparse = sp.csr_array(a * (a > 0))
    mapped = lt.vmap(lambda a, x: linalg.solve(a, sparse @ x), (None, 0))
    assert_close(lt.jit(mapped, backend=backend)(a, xs), np.linalg.solve(a, sparse @ xs.T).T)


@pytest.mark.parametrize("n", [3, pytest.param(10, marks=full)])
@pytest.mark.parametrize(
    "function", [linalg.inv, *(pytest.param(f, marks=full) for f in (linalg.cholesky, linalg.pinv))]
)
def test_a_member_fails_only_in_the_branch_that_it_takes(backend, function, n):
    guarded = lt.vmap(lambda a, takes: lt.cond(takes, function, lambda a: a, a))
    bad = np.full((n, n), np.nan if function is linalg.pinv else 0)
    compiled, stack = lt.jit(guarded, backend=backend), np.stack([np.eye(n), bad])
    assert_same(compiled(stack, np.array([True, False])), stack, zero_signs=False)
    with pytest.raises(np.linalg.LinAlgError):
        compiled(stack, np.array([False, True]))
