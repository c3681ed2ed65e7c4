"""The linear solvers and power iteration agree with dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import lazytensor as lt
from lazytensor import solvers
from lazytensor.solvers import ConvergenceWarning
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, uniform

norm = np.linalg.norm
TALL = uniform((14, 6)) + 1j * uniform((14, 6), seed=1)
DATA = uniform(14, seed=2)
SCALES = sparse.diags_array(np.geomspace(1, 30, 40))
CHAIN = sparse.diags_array([-1, 2.5, -1], offsets=[-1, 0, 1], shape=(40, 40))
STIFF, LOAD = sparse.csr_array(SCALES @ CHAIN @ SCALES), uniform(40)
LEAST_SQUARES = solvers.cgls, solvers.lsqr


@compiled_only_in_full
def test_cg_takes_scipys_steps_with_a_preconditioner(backend):
    jacobi, steps = sparse.diags_array(1 / STIFF.diagonal()), []
    expected, _ = linalg.cg(STIFF, LOAD, rtol=1e-8, M=jacobi, callback=steps.append)
    result = solvers.cg(STIFF, LOAD, M=jacobi, tol=1e-8, backend=backend)
    assert (result.status, result.iterations) == ("converged", len(steps))
    assert_close(result.x, np.linalg.solve(STIFF.toarray(), LOAD))
    plain = solvers.cg(STIFF, LOAD, M=jacobi, tol=0, max_iter=len(steps), backend=backend)
    assert_close(plain.x, expected)


def test_cg_converges_only_if_the_true_residual_is_small():
    def solve(b, x0, tol):
        return solvers.cg(STIFF, b, x0, tol=tol, max_iter=400, backend="numpy")

    # From far away, the recurrence's rounding alone exceeds the tolerance.
    for run in solve, lt.jit(solve, backend="numpy"):
        result = run(LOAD, np.full(40, 1e8), 1e-11)
        assert result.status == "converged"
        assert norm(LOAD - STIFF @ result.x) <= 1e-11 * norm(LOAD)
    with pytest.warns(ConvergenceWarning, match="max_iter after 400"):
        assert solve(LOAD.astype("f"), None, 1e-10).x.dtype == np.float32


def check_least_squares(solver, backend):
    stacked = np.vstack([TALL, 0.5 * np.eye(6)]), np.r_[DATA, np.zeros(6)]
    expected, (squares,), *_ = np.linalg.lstsq(*stacked)
    for x0 in None, np.full(6, 100.0):
        result = solver(TALL, DATA, x0, damp=0.5, tol=1e-11, backend=backend)
        assert result.status == "converged"
        assert_close([result.x, result.history["cost"][-1]], [expected, squares / 2], double=1e-9)


@pytest.mark.parametrize("solver", LEAST_SQUARES)
def test_damped_complex_least_squares_from_any_start(solver):
    check_least_squares(solver, "numpy")


@pytest.mark.full
@pytest.mark.parametrize("solver", LEAST_SQUARES)
def test_least_squares_on_every_back_end(solver, backend):
    check_least_squares(solver, backend)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("solver", [solvers.cg, *LEAST_SQUARES])
def test_any_units_zero_data_and_iterating_long_past_the_solution(solver):
    a, b = CHAIN.tocsr().astype("f"), LOAD.astype("f")
    expected = np.linalg.solve(a.toarray(), b)
    results = {s: solver(a, s * b, backend="numpy") for s in (1e-6, 1.0, 1e6)}
    assert len({result.iterations for result in results.values()}) == 1
    for scale, result in results.items():
        assert_close(result.x, scale * expected, single=1e-3)
    nothing = solver(a, 0 * b, b, backend="numpy")
    assert nothing.status == "converged" and not nothing.x.any()
    long = solver(a, b, tol=0, max_iter=500, backend="numpy")
    assert long.status == "max_iter"
    assert_close(long.x, expected)


@pytest.mark.parametrize("solver", [solvers.cg, *LEAST_SQUARES])
@pytest.mark.full
def test_columns_under_vmap_and_the_gradient_by_the_data(solver):
    a = CHAIN.toarray()

    def solve(b):
        return solver(a, b, tol=1e-12, max_iter=200).x

    def program(rows):
        return lt.vmap(solve)(rows), lt.grad(lambda b: solve(b) @ LOAD)(rows[0])

    rows = uniform((2, 40), seed=5)
    expected = np.linalg.solve(a, rows.T).T, np.linalg.solve(a, LOAD)
    assert_close(lt.jit(program, backend="numpy")(rows), expected, double=1e-6)


def test_cg_keeps_an_operators_shape_and_refuses_what_does_not_fit():
    A, b = lt.linop.Identity((5, 8)) - lt.linop.Laplacian((5, 8)), LOAD.reshape(5, 8)
    assert_close(A @ solvers.cg(A, b, tol=1e-13, backend="numpy").x, b)
    with pytest.warns(ConvergenceWarning, match="not positive definite"):
        indefinite = np.diag(np.linspace(-1, 1, 40))
        assert solvers.cg(indefinite, LOAD, backend="numpy").status == "diverged"
    with pytest.raises(ValueError, match="square"):
        solvers.cg(TALL, DATA)
    with pytest.raises(ValueError, match=r"b has shape \(14,\)"):
        solvers.cg(STIFF, DATA)


def test_power_iteration_finds_the_dominant_pair():
    a = -TALL.conj().T @ TALL
    values, vectors = np.linalg.eigh(a)
    result = solvers.power_iteration(a, tol=1e-10, backend="numpy")
    assert result.history["eigenvalue"][-1] == pytest.approx(values[0])
    assert abs(np.vdot(result.x, vectors[:, 0])) == pytest.approx(1)
