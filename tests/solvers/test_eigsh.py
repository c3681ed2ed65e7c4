"""`eigsh` and `svds` agree with dense decompositions, or raise."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse
from scipy.sparse import linalg

import lazytensor as lt
from lazytensor import solvers
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, uniform

pytestmark = pytest.mark.usefixtures("uncompiled")

N = 40
SQUARE = uniform((N, N)) + 1j * uniform((N, N), seed=1)
HERMITIAN = SQUARE + SQUARE.conj().T
CHAIN = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(N, N)).tocsr()
# With its default room, a matrix of this size would be decomposed whole.
eigsh, svds = partial(solvers.eigsh, ncv=24), partial(solvers.svds, ncv=24)


def assert_pairs(found, a, expected, mass=None, share=1e-11):
    (w, v), mass = found, np.eye(a.shape[0]) if mass is None else mass
    assert_close(w, expected, double=share, floor=1e-3 * abs(a).max())
    assert_close(a @ v, mass @ v * w, double=share, floor=abs(a).max())
    assert_close(v.conj().T @ mass @ v, np.eye(len(w), dtype=v.dtype), double=share)


@compiled_only_in_full
def test_the_largest_pairs_of_a_complex_matrix(backend):
    w = np.linalg.eigvalsh(HERMITIAN)
    expected = np.sort(w[np.argsort(abs(w))[-4:]])
    assert_pairs(eigsh(HERMITIAN, 4, backend=backend), HERMITIAN, expected)


@pytest.mark.parametrize("which", ["SM", "LA", "SA", "BE"])
def test_each_choice_is_scipys(which):
    a = HERMITIAN.real
    expected, _ = linalg.eigsh(a, 3, which=which, v0=uniform(N), maxiter=10_000)
    assert_pairs(eigsh(a, 3, which=which), a, np.sort(expected))


def test_every_copy_of_a_repeated_eigenvalue_is_found():
    for values in np.r_[np.linspace(0, 1, N - 4), 3, 3, 3, 3], np.arange(N) // 38, np.zeros(N):
        a = np.diag(values * 1.0)
        for tol in 0, 1e-7:
            found = eigsh(a, 5, tol=tol)
            assert_pairs(found, a, np.diag(a)[-5:], share=max(10 * tol, 1e-11))
    w = eigsh(CHAIN, 1, v0=np.ones(N), tol=1e-6, return_eigenvectors=False)
    assert_close(w, np.linalg.eigvalsh(CHAIN.toarray())[-1:], double=1e-6)


def test_a_shift_and_a_mass_matrix():
    mass = sparse.diags_array([1.0, 4, 1], offsets=[-1, 0, 1], shape=(N, N))
    w = scipy.linalg.eigvalsh(CHAIN.toarray(), mass.toarray())
    nearest = np.sort(w[np.argsort(abs(w - 0.3))[:3]])
    assert_pairs(eigsh(CHAIN, 3, mass, sigma=0.3), CHAIN, nearest, mass)
    assert_pairs(eigsh(CHAIN, 2, mass), CHAIN, w[-2:], mass)


def test_data_as_it_comes():
    w = np.linalg.eigvalsh(CHAIN.toarray())[-2:]
    assert_pairs(eigsh(CHAIN.astype(int).todia(), 2), CHAIN, w)
    assert_close(eigsh((1e-25 * CHAIN).astype("f"), 2)[0], (1e-25 * w).astype("f"))
    assert_pairs(eigsh(linalg.aslinearoperator(CHAIN), 2), CHAIN, w)
    assert_close(solvers.eigsh([[2, 1], [1, 2]], 1)[0], np.array([3.0]))


def test_failures_raise():
    with pytest.raises(solvers.ConvergenceError, match="did not converge"):
        eigsh(CHAIN, 2, ncv=6, maxiter=2)
    with pytest.raises(ValueError, match="Hermitian"):
        eigsh(SQUARE, 2)
    with pytest.raises(ValueError, match="NaN"):
        eigsh(CHAIN * np.nan, 2)
    with pytest.raises(np.linalg.LinAlgError, match="sigma is an eigenvalue"):
        eigsh(np.diag(np.arange(N)), 2, sigma=3)
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        eigsh(CHAIN, 2, CHAIN - sparse.eye_array(N))
    with pytest.raises(ValueError, match="only 40"):
        solvers.svds(SQUARE, 41)


@pytest.mark.parametrize("is_wide", [False, True])
def test_singular_triplets_rise_as_scipys_do(is_wide):
    a = SQUARE[:30] if is_wide else SQUARE[:, :30]
    u, s, vh = svds(sparse.csr_array(a), 3)
    left, values, right = np.linalg.svd(a)
    assert_close(s, values[2::-1])
    assert_close((u * s) @ vh, (left[:, :3] * values[:3]) @ right[:3], double=1e-11)


@pytest.mark.full
def test_vmap_and_derivatives_of_values_and_vectors():
    def loss(decompose):
        def of(d):
            w, v = decompose(HERMITIAN + lt.diag(d))
            return lt.sum(w[-2:] ** 2) + lt.sum(abs(v[:5, -2:]) ** 2 * np.array([100, 300]))

        return of

    def energy(decompose):
        def of(a):
            u, s, vh = decompose(a)
            return lt.sum(((u * s) @ vh)[:4] ** 3)

        return of

    def leading(a):
        u, s, vh = lt.linalg.svd(a, full_matrices=False)
        return u[:, :2], s[:2], vh[:2]

    pair = loss(lambda a: eigsh(a, 2, which="LA")), loss(lt.linalg.eigh)
    assert_close(*(lt.vmap(lt.grad(each))(uniform((2, N))) for each in pair), double=1e-6)
    pair = energy(lambda a: svds(a, 2)), energy(leading)
    assert_close(*(lt.grad(each)(SQUARE.real[:30]) for each in pair), double=1e-6)


def with_singular_values(values, dtype):
    rng, n = np.random.default_rng(0), len(values)
    u, v = (np.linalg.qr(rng.normal(size=(rows, n)))[0] for rows in (n + 40, n))
    return (u * values @ v.T).astype(dtype)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.r_[1, 0.5, 1e-9, 5e-10, np.geomspace(1e-10, 1e-12, 96)], "float64"),
        (np.geomspace(1, 1e-80, 100), "float32"),
        (np.r_[1, 1e-3, np.zeros(98)], "float64"),
    ],
)
def test_svds_resolves_values_far_below_the_largest(values, dtype):
    A, rounding = with_singular_values(values, dtype), 30 * np.finfo(dtype).eps
    u, s, vh = lt.solvers.svds(A, 8, backend="numpy")
    assert abs(s - values[7::-1]).max() < rounding
    assert abs(u.T @ A - s[:, None] * vh).max() < rounding


def test_svds_refuses_least_values_that_it_cannot_tell_apart():
    A = with_singular_values(np.r_[np.linspace(1, 0.5, 36), 4e-9, 3e-9, 2e-9, 1e-9], "float64")
    with pytest.raises(lt.solvers.ConvergenceError, match="Raise k"):
        lt.solvers.svds(A, 1, which="SM", backend="numpy")
    assert abs(lt.solvers.svds(A, 5, which="SM", backend="numpy")[1][0] - 1e-9) < 1e-14
