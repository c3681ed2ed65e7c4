"""GMRES, BiCGSTAB, MINRES, preconditioners and direct solves agree with NumPy and SciPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import lazytensor as lt
from lazytensor import solvers
from lazytensor.linop import _packing
from lazytensor.solvers import ConvergenceError, ConvergenceWarning
from tests.conftest import BACKENDS, compiled_only_in_full
from tests.helpers import assert_close, uniform

pytestmark = pytest.mark.usefixtures("uncompiled")

norm = np.linalg.norm
N = 36
LOAD = uniform(N)
SOLVERS = solvers.gmres, solvers.bicgstab, solvers.minres


def grid(wind=0.0, side=6):
    line = sparse.diags_array([-1 - wind, 2, wind - 1], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.csr_array(sparse.kronsum(line, line))


def matrix_for(solver, dtype=float):
    """Indefinite for minres, and otherwise not symmetric."""
    a = grid() - 1.1 * sparse.eye_array(N) if solver is solvers.minres else grid(0.4)
    twist = sparse.diags_array([0.3j, -0.3j], offsets=[-1, 1], shape=(N, N))
    return (a + twist if np.dtype(dtype).kind == "c" else a).astype(dtype).tocsr()


def assert_solves(result, a, b, tol):
    assert result.status == "converged"
    assert norm(b - a @ result.x) <= 1.001 * tol * norm(b)


@compiled_only_in_full
@pytest.mark.parametrize("solver", SOLVERS)
def test_complex_systems_with_a_preconditioner_from_a_far_start(solver, backend):
    a, M = matrix_for(solver, complex), np.diag(2 + LOAD)
    options = {"restart": 7} if solver is solvers.gmres else {}
    result = solver(a, LOAD, np.full(N, 1e7), M=M, tol=1e-11, backend=backend, **options)
    assert_solves(result, a, LOAD, 1e-11)


@pytest.mark.parametrize(
    ("solver", "ours", "theirs"),
    [
        (solvers.gmres, {"restart": 4, "max_iter": 12}, {"restart": 4, "maxiter": 3}),
        (solvers.bicgstab, {"max_iter": 6}, {"maxiter": 6}),
        (solvers.minres, {"max_iter": 9}, {"maxiter": 9}),
    ],
)
def test_the_steps_are_scipys(solver, ours, theirs):
    a = matrix_for(solver)
    expected, _ = getattr(linalg, solver.__name__)(a, LOAD, rtol=0, **theirs)
    result = solver(a, LOAD, tol=0, **ours)
    assert_close(result.x, expected, double=1e-10)
    assert result.history["residual"][-1] == pytest.approx(norm(LOAD - a @ expected) / norm(LOAD))


@pytest.mark.parametrize("solver", SOLVERS)
def test_units_penalties_and_exact_ends(solver):
    a = matrix_for(solver).toarray()
    for of_a, of_b in (1e-25, 1.0), (1e20, 1e30), (1.0, 1e-30):
        result = solver((of_a * a).astype("f"), (of_b * LOAD).astype("f"))
        assert result.status == "converged" and result.x.dtype == np.float32
        assert_close(result.x * (of_a / of_b), np.linalg.solve(a, LOAD).astype("f"), single=1e-3)

    stiff, load = a.copy(), LOAD.copy()
    stiff[0, 0], load[0] = 1e20, 3e20
    result = solver(stiff, load, tol=1e-9)
    assert result.status == "converged"
    assert_close(result.x[1:], np.linalg.solve(a[1:, 1:], LOAD[1:] - 3 * a[1:, 0]), double=1e-6)

    nothing = solver(a, 0 * LOAD, LOAD)
    assert nothing.status == "converged" and not nothing.x.any()
    assert_close(solver(2 * np.eye(N), LOAD).x, LOAD / 2)
    long = solver(a, LOAD, tol=0, max_iter=300)
    assert long.status == "max_iter"
    assert_close(long.x, np.linalg.solve(a, LOAD), double=1e-10)


@pytest.mark.parametrize("solver", SOLVERS)
def test_bad_systems_never_converge(solver):
    singular = grid().toarray() - np.diag(grid().sum(axis=1))
    assert_solves(solver(singular, LOAD - LOAD.mean()), singular, LOAD - LOAD.mean(), 1e-5)
    for a in singular, np.zeros((N, N)), np.diag(np.arange(N) % 3.0):
        with pytest.warns(ConvergenceWarning):
            assert solver(a, LOAD + 1, max_iter=300).status != "converged"
    with pytest.warns(ConvergenceWarning, match="no longer falls"):
        assert solver(matrix_for(solver).toarray(), LOAD, tol=1e-20).status == "stalled"
    holed = np.where(np.arange(N) == 3, np.nan, 1)
    for a, b in (singular * holed, LOAD), (singular, holed):
        with pytest.warns(ConvergenceWarning, match="NaN"):
            assert solver(a, b).status == "diverged"


def test_bicgstab_recovers_from_breakdown():
    skew = grid(1.0) - grid()
    for a in np.array([[0.0, 1], [1, 0]]), np.roll(np.eye(5), 1, 0), skew[:6, :6]:
        b = np.eye(a.shape[0])[0]
        assert_solves(solvers.bicgstab(a, b), a, b, 1e-5)


def test_what_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="Hermitian A"):
        solvers.minres(grid(0.1), LOAD)
    with pytest.raises(ValueError, match="gmres needs a square"):
        solvers.gmres(np.ones((N, 3)), LOAD)
    with pytest.raises(ValueError, match="does not fit"):
        solvers.bicgstab(grid(), LOAD, M=np.eye(3))
    with pytest.raises(ValueError, match="restart"):
        solvers.gmres(grid(), LOAD, restart=0)
    with pytest.raises(ValueError, match="diagonal"):
        solvers.jacobi(np.eye(3)[::-1])
    with pytest.raises(TypeError, match="not known"):
        solvers.jacobi(lt.linop.Laplacian(5))
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        solvers.ichol(grid(0.3))


@pytest.mark.parametrize(
    ("solver", "backend"),
    [
        (solvers.gmres, "numpy"),
        *(pytest.param(solver, "numpy", marks=pytest.mark.full) for solver in SOLVERS[1:]),
        *(pytest.param(solvers.gmres, name, marks=pytest.mark.full) for name in BACKENDS[1:]),
    ],
)
def test_one_failed_member_disturbs_no_other(solver, backend):
    a, rows = matrix_for(solver), np.stack([LOAD, np.full(N, np.nan), LOAD**2])

    def solve(b):
        result = solver(a, b, tol=1e-11, max_iter=200)
        return result.x, result.status

    x, status = lt.jit(lt.vmap(solve), backend=backend)(rows)
    assert list(status == "converged") == [True, False, True]
    assert_close(x[::2], np.linalg.solve(a.toarray(), rows[::2].T).T, double=1e-8)
    with pytest.raises(ConvergenceError):
        lt.jit(lambda b: solver(a, b, max_iter=200).x)(rows[1])


def check_derivatives(solve, a):
    """By an operator that captures what varies, beside the rules of the dense solve."""

    def loss(solve):
        return lambda shift, b: lt.sum(abs(solve(shift, b)) ** 2 * LOAD)

    def dense(shift, b):
        return lt.linalg.solve(a + lt.diag(shift), b)

    arguments = 0.05 * LOAD[::-1], (LOAD**2).astype(a.dtype)
    found, expected = (lt.grad(loss(each), (0, 1))(*arguments) for each in (solve, dense))
    assert_close(found, expected, double=1e-7)
    return [lambda t, each=each: loss(each)(t * lt.ones(N), LOAD) for each in (solve, dense)]


@pytest.mark.parametrize(
    "solver", [solvers.bicgstab, *(pytest.param(s, marks=pytest.mark.full) for s in SOLVERS[::2])]
)
def test_derivatives_are_those_of_the_solution(solver):
    a = matrix_for(solver, complex).toarray()
    M = np.eye(N) if solver is solvers.minres else solvers.ilu(a, drop_tol=0.1)

    def solve(shift, b):
        A = lt.linop.from_function(lambda v: a @ v + shift * v, N)
        return solver(A, b, M=M, tol=1e-10).x

    pair = check_derivatives(solve, a)
    if solver is solvers.gmres:
        assert_close(*(lt.grad(lt.grad(each))(0.1) for each in pair), double=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_run_goes_on_bit_for_bit(solver):
    a = matrix_for(solver)
    first = solver(a, LOAD, tol=0, max_iter=5)
    whole = solver(a, LOAD)
    assert np.array_equal(solver(a, LOAD, state=first.state).x, whole.x)
    assert_solves(solver(a, LOAD**2, state=whole.state), a, LOAD**2, 1e-5)


@pytest.mark.parametrize("make", [solvers.jacobi, solvers.polynomial, solvers.ilu, solvers.ichol])
def test_preconditioners_save_iterations(make):
    scales = sparse.diags_array(np.geomspace(1, 20, N)[np.argsort(LOAD)])
    a = scales @ grid(0.3 * (make is not solvers.ichol)) @ scales
    plain = linalg.bicgstab(a, LOAD, rtol=1e-8, callback=(steps := []).append)
    result = solvers.bicgstab(a, LOAD, M=make(a), tol=1e-8)
    assert_solves(result, a, LOAD, 1e-8)
    assert plain[1] == 0 and result.iterations < len(steps) / (2 if make is solvers.jacobi else 5)


@pytest.mark.parametrize("make", [solvers.polynomial, lambda a: solvers.ichol(a, drop_tol=0.05)])
def test_preconditioners_for_cg_are_definite(make):
    a = matrix_for(solvers.minres, complex) + 1.3 * sparse.eye_array(N)
    M = make(a)
    dense = np.stack([M @ column for column in np.eye(N, dtype=complex)], axis=1)
    assert_close(dense, dense.conj().T)
    values = np.sort(np.linalg.eigvals(dense @ a).real)
    assert 0 < values[-1] / values[0] < np.linalg.cond(a.toarray()) / 4


def test_direct_solves():
    a, b = sparse.diags_array(np.geomspace(1e-12, 1e12, N)) @ grid(0.4), uniform((N, 2)) + 1j
    expected = np.linalg.solve(a.toarray(), b)
    assert_close(solvers.spsolve(a.tocoo(), b), expected, double=1e-10)
    assert_close(solvers.factorized(a) @ b[:, 0], expected[:, 0], double=1e-10)
    assert lt.linop.dottest(solvers.factorized(matrix_for(None, complex)))
    assert_close(solvers.spsolve([[2, 0], [1, 1]], [2, 3]), np.array([1.0, 2.0]))
    for singular in 0.1 * (grid() - sparse.diags_array(grid().sum(axis=1))), 0 * a:
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            solvers.spsolve(singular, LOAD)
    with pytest.raises(ValueError, match="NaN"):
        solvers.spsolve(a * np.nan, LOAD)


@compiled_only_in_full
def test_a_direct_solve_has_derivatives_by_the_entries(backend):
    a = matrix_for(None, complex)

    def slopes(solve):
        def loss(data, b, a):
            return lt.sum(abs(solve(a.with_data(data), b)) ** 2)

        return lt.jit(lt.grad(loss, (0, 1)), backend=backend)(a.data, LOAD, a)

    expected = slopes(lambda a, b: lt.linalg.solve(a.toarray(), b))
    assert_close(slopes(solvers.spsolve), expected, double=1e-9)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_large_sparse_matrices_are_repacked_without_change(is_shuffled):
    a, b = (grid(0.4, 30) + (2 + 1j) * sparse.eye_array(900)).tocsc(), uniform(900)
    order = np.argsort(b) if is_shuffled else np.arange(900)
    a = a[order][:, order]
    kind = _packing.PaddedRows if is_shuffled else _packing.Diagonals
    packed = _packing.packed(lt.linop.Matrix(a))
    assert isinstance(packed, kind)
    assert_close((packed @ b, packed.H @ b), (a @ b, a.T.conj() @ b))
    assert_solves(solvers.bicgstab(a, b, tol=1e-10), a, b, 1e-10)
