from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg

import lazytensor as lt
from tests.helpers import IS_OLD_NUMPY, assert_close, assert_names_line, assert_same
from tests.libraries.matrices import definite, random, regular

SCIPYS = "solve_triangular", "cho_factor", "cho_solve", "lu_factor", "lu_solve"
ORACLE = SimpleNamespace(**vars(np.linalg), **{k: getattr(scipy.linalg, k) for k in SCIPYS})
full = pytest.mark.full


def assert_like_oracle(backend, function, *arguments):
    actual = lt.jit(lambda *traced: function(lt.linalg, *traced), backend=backend)(*arguments)
    assert_close(actual, function(ORACLE, *arguments), single=1e-4, double=1e-11)


def systems(la, a, positive, b):
    lu = la.lu_factor(a)
    return [
        la.solve(a, b),
        la.det(a),
        la.slogdet(a),
        lu,
        la.lu_solve(lu, b, 2),
        la.cholesky(positive),
        la.solve_triangular(positive, b, lower=True),
    ]


def more_systems(la, a, positive, b):
    lu = la.lu_factor(a)
    return [
        la.inv(a),
        la.solve(a, b.reshape(-1)[: a.shape[-1]]),
        la.lu_solve(lu, b),
        la.lu_solve(lu, b[..., :1], 1),
        la.cholesky(positive + np.tril(np.ones(a.shape[-2:], a.dtype), -1), upper=True),
        la.cho_solve((la.cholesky(positive), True), b),
        la.cho_solve((la.cho_factor(positive)[0], False), b),
        la.solve_triangular(positive, b[..., :1], "T"),
        la.solve_triangular(positive, b, 2, lower=True),
        la.solve_triangular(a / 8, b, unit_diagonal=True),
        la.matrix_power(a, -3),
    ]


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (systems, (3, 3), "f8"),
        (systems, (12, 12), "c8"),
        pytest.param(systems, (2, 3, 3), "c16", marks=full),
        pytest.param(systems, (40, 9, 9), "f4", marks=full),
        pytest.param(more_systems, (12, 12), "c16", marks=full),
        pytest.param(more_systems, (2, 20, 9, 9), "c16", marks=full),
        pytest.param(more_systems, (2, 2), "f4", marks=full),
    ],
)
def test_systems_agree_with_numpy_and_scipy(backend, function, shape, dtype):
    b = random((*shape[:-1], 2), dtype, seed=1)
    assert_like_oracle(backend, function, regular(shape, dtype), definite(shape, dtype), b)


def decompositions(la, a):
    square = a[..., :3, :3]
    return [
        *(la.qr(a, mode) for mode in ("reduced", "complete", "r")),
        la.svd(a),
        la.svd(a.mT, full_matrices=False),
        la.svdvals(a),
        la.svd(square, compute_uv=False, hermitian=True),
        la.eigh(square),
        la.eigh(square, "U"),
        la.eigvalsh(square),
        la.pinv(a),
        la.matrix_rank(a),
    ]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((5, 3), "f8"),
        pytest.param((3, 4), "c8", marks=full),
        pytest.param((2, 2, 4, 3), "c16", marks=full),
        pytest.param((2, 3, 40), "f8", marks=full),
    ],
)
def test_decompositions_agree_with_numpy_signs_included(backend, shape, dtype):
    if backend == "cuda":
        pytest.skip("cuSOLVER chooses other signs")
    assert_like_oracle(backend, decompositions, random(shape, dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((5, 5), "f8"),
        *(pytest.param(*x, marks=full) for x in [((2, 3, 4, 4), "f4"), ((2, 40, 40), "c16")]),
    ],
)
def test_eigenvalues_of_any_matrix_are_numpys_but_always_complex(backend, shape, dtype):
    a, kind = random(shape, dtype), np.result_type(dtype, "c8")
    solve = lt.jit(lambda a: (*np.linalg.eig(a), np.linalg.eigvals(a)), backend=backend)
    for matrix in a, a + a.mT, a[..., :0, :0]:
        values, vectors, alone = solve(matrix)
        assert values.dtype == vectors.dtype == alone.dtype == kind
        assert_close(matrix @ vectors, vectors * values[..., None, :], single=1e-4, double=1e-11)
        expected = *np.linalg.eig(matrix), np.linalg.eigvals(matrix)
        if backend != "cuda":  # cuSOLVER chooses another order
            assert_same((values, vectors, alone), tuple(x.astype(kind) for x in expected))


def measures(la, a, b):
    deficient, square = la.outer(a[:, 0], a[0]), a[:3]
    orders = None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf
    return [
        *(la.norm(a, order) for order in orders),
        *(la.cond(square, order) for order in orders),
        *(la.cond(0 * square, order) for order in (None, 1)),
        *(la.vector_norm(a, axis=0, ord=order) for order in (0, 1, 3, -1, np.inf)),
        la.norm(b, 2, (2, 0), keepdims=True),
        la.matrix_norm(b, ord="nuc"),
        la.lstsq(a, b[0]),
        la.lstsq(a.T, a[0]),
        la.lstsq(deficient, a[:, 1])[::2],
        la.pinv(deficient, rtol=None),
        la.pinv(square, 0.5, hermitian=True),
        la.matrix_rank(deficient),
        la.matrix_rank(b, 0.9),
        la.matrix_rank(a[0]),
        la.matrix_power(square, 0),
        la.matrix_power(square, 5),
        la.multi_dot([a[:, 0], a, a.T, b[0]]),
        la.cross(a, a[0]),
        la.trace(b, offset=-1),
        la.diagonal(b),
        la.tensordot(a, b, axes=(0, 1)),
        la.tensorinv(b.reshape(4, 2, 2), 1),
        la.tensorsolve(b.reshape(2, 2, 4), a[:2, :2]),
    ]


@full
def test_norms_ranks_and_products_agree_with_numpy(backend):
    assert_like_oracle(backend, measures, random((4, 3), "c16"), random((2, 4, 2), seed=1))


@full
def test_stacks_broadcast_and_dtypes_promote(backend):
    def mixed(la, a, b, whole):
        return la.solve(a, b), la.solve(a[0, 0], b), la.inv(whole), la.matrix_power(whole, 3)

    whole = np.array([[2, 1], [7, 4]], "i2")
    assert_like_oracle(backend, mixed, regular((2, 1, 9, 9), "f4"), random((3, 9, 2), "c16"), whole)


def test_empty_matrices_and_stacks(backend):
    def empty(la, square, tall, none):
        return [
            *(la.solve(square, tall.T), la.solve(none, none), la.inv(square), la.det(square)),
            *(la.slogdet(square), la.det(none), la.cholesky(square), la.eigh(none)),
            *(la.qr(tall, "complete"), la.svd(tall), la.svd(none), la.pinv(tall)),
            *(la.norm(tall, order) for order in (2, 1) if not IS_OLD_NUMPY),
        ]

    assert_like_oracle(backend, empty, np.ones((0, 0)), np.ones((3, 0)), np.ones((0, 2, 2)))


@full
def test_determinants_survive_extreme_pivots(backend):
    def determinants(la, a):
        return [(la.det(x), *la.slogdet(x)) for x in a]

    pivots = [[1e200, 1e200, -1e-200, 1e-200], [1e200, 1e200, 0, -1], [1, 2, 0, -1]]
    assert_like_oracle(backend, determinants, np.stack([np.diag(row) for row in pivots]))


def test_calls_run_inside_loops_and_branches(backend):
    def step(xp, a, x):
        x = xp.linalg.solve(a, xp.fft.irfft(xp.fft.rfft(x) / 2))
        return x / xp.linalg.norm(x)

    def iterate(a, x):
        def body(k, x):
            return lt.cond(k % 2 == 0, lambda: step(lt, a, x), lambda: x * lt.linalg.svdvals(a))

        return lt.fori_loop(0, 5, body, x)

    a, x = regular((10, 10)), random(10)
    expected = x
    for k in range(5):
        expected = expected * np.linalg.svdvals(a) if k % 2 else step(np, a, expected)
    assert_close(lt.jit(iterate, backend=backend)(a, x), expected)


FAILURES = {
    "solve": (lambda a: lt.linalg.solve(a, a[0]), 1.0),  # here
    "cholesky": (lambda a: lt.linalg.cholesky(a), -1.0),  # here
    "solve_triangular": (lambda a: lt.linalg.solve_triangular(a, a[0]), 0.0),  # here
    "svd": (lambda a: lt.linalg.svd(a).S, np.nan),  # here
    "svdvals": (lambda a: lt.linalg.svdvals(a), np.inf),  # here
    "eigh": (lambda a: lt.linalg.eigh(a).eigenvectors, np.nan),  # here
    "eigvals": (lambda a: lt.linalg.eigvals(a), np.inf),  # here
    "lstsq": (lambda a: lt.linalg.lstsq(a[:, :2], a[0])[1], 0.0),  # here
}


@pytest.mark.parametrize(
    ("name", "n"),
    [
        ("solve", 3),
        *(pytest.param(name, 9, marks=full) for name in FAILURES),
        pytest.param("cholesky", 3, marks=full),
    ],
)
def test_a_failure_raises_at_the_users_line(backend, name, n):
    function, bad = FAILURES[name]
    compiled = lt.jit(function, backend=backend)
    with pytest.raises(np.linalg.LinAlgError) as caught:
        compiled(np.full((n, n), bad))
    assert_names_line(caught.value, function)
    assert np.isfinite(compiled(definite((n, n)))).all()


@full
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(3, 3), (9, 9), (40, 9, 9)])
def test_lu_takes_singular_matrices_and_nan(backend, shape):
    def solved(a):
        lu, pivots = lt.linalg.lu_factor(a)
        return lu, lt.linalg.lu_solve((lu, pivots), lt.arange(shape[-1]))

    compiled, expected = lt.jit(solved, backend=backend), np.zeros(shape)
    expected[..., 0, :] = expected[..., 0] = 1
    lu, x = compiled(np.ones(shape))
    assert_same(lu, expected)
    assert not np.isfinite(x).any()
    assert np.isnan(compiled(np.full(shape, np.nan))[1]).all()


@full
def test_pivots_from_elsewhere_are_checked(backend):
    a, b = regular((9, 9)), random(9)
    lu, pivots = scipy.linalg.lu_factor(a)
    compiled = lt.jit(lt.linalg.lu_solve, backend=backend)
    assert_close(compiled((lu, pivots), b), np.linalg.solve(a, b))
    with pytest.raises(ValueError, match="pivots"):
        compiled((lu, pivots + 10**8), b)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (np.linalg.LinAlgError, lambda la, a: la.inv(a)),  # here
        (np.linalg.LinAlgError, lambda la, a: la.svd(a[0])),  # here
        (np.linalg.LinAlgError, lambda la, a: la.lstsq(a, a[0])),  # here
        (np.linalg.LinAlgError, lambda la, a: la.cond(a[:0])),  # here
        (ValueError, lambda la, a: la.solve(a[:, :2], a[0])),  # here
        (ValueError, lambda la, a: la.eigh(a[:, :2], "X")),  # here
        (ValueError, lambda la, a: la.qr(a, "thin")),  # here
        (ValueError, lambda la, a: la.outer(a, a)),  # here
        (ValueError, lambda la, a: la.solve_triangular(a, a)),  # here
        (ValueError, lambda la, a: la.pinv(a, 0.1, rtol=0.1)),  # here
        (TypeError, lambda la, a: la.matrix_power(a[:, :2], 0.5)),  # here
    ],
)
def test_what_numpy_refuses_is_refused(kind, call):
    with pytest.raises(kind):
        call(ORACLE, np.ones((2, 3)))
    with pytest.raises(kind) as caught:
        call(lt.linalg, lt.ones((2, 3)))
    assert_names_line(caught.value, call)


def test_single_precision_has_numpys_rank(uncompiled):
    flat, tall = np.ones((5, 4), "f"), (random((20_000, 2)) * [1, 1e-3]).astype("f")
    b = tall.sum(axis=1)
    assert_close(np.asarray(lt.linalg.pinv(flat)), np.linalg.pinv(flat))
    assert_close(np.asarray(lt.linalg.lstsq(tall, b)[0]), np.linalg.lstsq(tall, b)[0])
    hilbert = (1 / (1 + np.add.outer(np.arange(8), np.arange(8)))).astype("f")
    assert float(lt.linalg.cond(hilbert)) == pytest.approx(np.linalg.cond(hilbert), 1e-4)
