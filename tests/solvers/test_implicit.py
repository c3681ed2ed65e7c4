"""A solution has the derivatives of the exact one, and a failure is never silent."""

import numpy as np
import pytest
import scipy.optimize

import lazytensor as lt
from lazytensor import loss, prox, solvers
from lazytensor.solvers import ConvergenceError, ConvergenceWarning
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, uniform
from tests.solvers.test_solvers import BEST, METHODS, WEIGHT, A, B, F, denoised_signal

CHAIN = 3 * np.eye(12) - np.eye(12, k=1) - np.eye(12, k=-1)
INDEFINITE = CHAIN - 1.5 * np.eye(12)
LINEAR = {
    "cg": solvers.cg,
    "cgls": solvers.cgls,
    "lsqr": solvers.lsqr,
    "lbfgs": lambda a, b: solvers.lbfgs(loss.LeastSquares(a, b), np.zeros(12)),
    "captured": lambda a, b: solvers.minimize(lambda x: lt.sum((a @ x - b) ** 2), np.zeros(12)),
}


def sampled(names, *quick):
    return [pytest.param(name, marks=[pytest.mark.full] * (name not in quick)) for name in names]


def central(function, x, h=1e-6):
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + d) - function(x - d)) / (2 * h) for d in steps], x.shape)


@pytest.mark.parametrize("name", sampled(LINEAR, "cgls"))
def test_a_smooth_load_has_derivatives_along_every_mode(name, uncompiled):
    gradient = lt.grad(lambda b: LINEAR[name](CHAIN, b).x[0])(np.ones(12))
    assert_close(gradient, np.linalg.inv(CHAIN)[0], double=1e-6)


@pytest.mark.parametrize("name", sampled(METHODS, "fista"))
def test_a_warm_start_has_the_derivative_of_the_solution(name, uncompiled):
    slope = lt.grad(lambda w: METHODS[name](F, prox.L1(w), BEST).x.sum())(WEIGHT)
    active = A[:, BEST != 0]
    expected = -np.linalg.solve(active.T @ active, np.sign(BEST[BEST != 0])).sum()
    assert slope == pytest.approx(expected, rel=1e-4)


@compiled_only_in_full
@pytest.mark.parametrize("shape", [(7, 4), pytest.param((4, 7), marks=pytest.mark.full)])
def test_least_squares_has_derivatives_by_its_matrix_in_both_modes(shape, backend):
    a, b = uniform(shape) + 1j * uniform(shape, seed=1), uniform(shape[0])
    a = a * np.geomspace(1, 30, shape[1])

    def size(x):
        return (x.real * np.arange(shape[1]) + x.imag**2).sum()

    def both(a):
        def solved(a):
            return size(solvers.lsqr(a, b).x)

        return lt.grad(solved)(a), lt.jvp(solved, (a,), (np.ones(shape) + 0j,))[1]

    def exact(a):
        return size(np.linalg.pinv(a) @ b)

    expected = central(exact, a) + 1j * central(lambda y: exact(a.real + 1j * y), a.imag)
    assert_close(lt.jit(both, backend=backend)(a), (expected, expected.real.sum()), double=1e-5)


@pytest.mark.full
def test_raw_columns_have_their_gradient(uncompiled):
    units = np.geomspace(1e-6, 1e6, 8)
    gradient = lt.grad(lambda b: solvers.lsqr(A * units, b).x @ units)(B)
    assert_close(gradient, np.linalg.pinv(A).sum(0), double=1e-6)


@pytest.mark.full
def test_derivatives_of_every_order(uncompiled):
    def root(c):  # of x^3 = c
        return solvers.lbfgs(lambda x: x**4 / 4 - c * x, np.ones(())).x

    second = lt.grad(lt.grad(root))
    found = lt.hessian(root)(8.0), second(8.0), lt.grad(second)(8.0)
    assert found == pytest.approx([-2 / 9 / 32, -2 / 9 / 32, 10 / 27 / 256])


def test_total_variation_and_bounds_have_their_derivatives(uncompiled):
    def denoised(weight):
        f, D = loss.LeastSquares(None, B), lt.linop.Gradient(B.shape)
        return solvers.primal_dual(None, f, prox.L1(weight), D, B, tol=1e-9).x @ B

    expected = central(lambda w: denoised_signal(B, w) @ B, np.array(0.3))
    assert_close(lt.grad(denoised)(0.3), expected, double=1e-6)

    def exact(lower):
        return scipy.optimize.lsq_linear(A, B, (lower, np.inf), "bvls").x.sum()

    slope = lt.grad(lambda lower: solvers.minimize(F + prox.Box(lower), 0 * BEST).x.sum())(0.01)
    assert_close(slope, central(exact, np.array(0.01)), double=1e-6)


def test_any_fixed_point_is_differentiated_from_a_warm_start(uncompiled):
    def root(c):
        return solvers.iterate(lambda x: x - 0.1 * (x * x - c), np.full((), 2.0), tol=1e-9).x

    assert lt.grad(root)(4.0) == pytest.approx(0.25)
    a = -A.T @ A

    def exact(shift):
        return np.linalg.eigh(a + np.diag(shift))[1][0, 0] ** 2

    found = lt.grad(lambda s: solvers.power_iteration(a + lt.diag(s), tol=1e-10).x[0] ** 2)(
        0 * BEST
    )
    assert_close(found, central(exact, 0 * BEST), double=1e-5)


def test_without_a_tolerance_the_iterations_are_differentiated(uncompiled):
    def after(b, **options):
        f = loss.LeastSquares(A, b)
        return solvers.forward_backward(f, None, 0 * BEST, step=0.01, max_iter=2, **options).x[0]

    expected = 0.01 * (2 * np.eye(8) - 0.01 * A.T @ A) @ A.T
    assert_close(lt.grad(lambda b: after(b, tol=0))(B), expected[0])
    with pytest.raises(ConvergenceError, match="pass tol=0"):
        lt.grad(after)(B)


@pytest.mark.full
def test_a_solution_that_depends_on_its_start_has_no_implicit_derivative(uncompiled):
    def settled(level):
        return solvers.iterate(lambda x: (x + x[::-1] + level - level) / 2, B, tol=1e-6).x[0]

    with pytest.raises(ArithmeticError, match="depends on the start"):
        lt.grad(settled)(1.0)


def test_a_program_that_takes_no_derivative_needs_none(uncompiled):
    g = prox.Custom(lambda v, tau: lt.callback(np.abs, v, v, pure=True) / 2 + v / 2)
    x = lt.jit(lambda b: solvers.fista(loss.LeastSquares(A, b), g, 0 * BEST, tol=1e-9).x)(B)
    assert_close(x, scipy.optimize.nnls(A, B)[0], double=1e-6)


def solved(a):
    return solvers.cg(a, uniform(12))


@pytest.mark.one_in(2)
def test_an_unread_failure_raises_at_its_line(backend):
    program = lt.jit(lambda a: solved(a).x, backend=backend)
    assert_close(program(CHAIN), np.linalg.solve(CHAIN, uniform(12)))
    with pytest.raises(ConvergenceError, match=r"(?s)cg did not converge.*solvers.cg\(a,"):
        program(INDEFINITE)


@pytest.mark.full
def test_a_failure_under_vmap_or_grad_raises_unless_the_status_is_read(uncompiled):
    both = np.stack([CHAIN, INDEFINITE])
    for silent in lambda a: lt.vmap(solved)(a).x, lt.grad(lambda a: lt.vmap(solved)(a).x.sum()):
        with pytest.raises(ConvergenceError):
            lt.jit(silent)(both)

    def masked(a):
        result = lt.vmap(solved)(a)
        return lt.where(result.status == "converged", result.x[:, 0], 0).sum()

    inverse = np.linalg.inv(CHAIN)
    expected = np.stack([-np.outer(inverse[0], inverse @ uniform(12)), 0 * CHAIN])
    assert_close(lt.grad(masked)(both), expected, double=1e-6)


def test_a_result_that_leaves_its_program_warns_unless_its_status_is_read(uncompiled):
    both = np.stack([CHAIN, INDEFINITE])
    with pytest.warns(ConvergenceWarning, match="diverged"):
        assert lt.vmap(solved)(both).x.shape == (2, 12)
    result = lt.vmap(solved)(both)
    assert list(result.status == "converged") == [True, False]
    with np.testing.assert_no_warnings():
        assert result.x.shape == (2, 12)


def test_the_default_limit_is_a_failure_and_a_chosen_one_is_a_budget(uncompiled):
    def halved(x, **options):
        return solvers.iterate(lambda x: -x / 2, x, residual=lambda *_: 1.0, **options).x

    assert lt.jit(lambda x: halved(x, max_iter=2))(8.0) == 2
    with pytest.raises(ConvergenceError):
        lt.jit(halved)(8.0)


def heron(carry):
    x, square = carry
    return (x + square / x) / 2, square


def denoised(p, denoiser):
    return solvers.forward_backward(F, prox.Custom(denoiser), 0 * BEST, step=p * STEP, tol=1e-10).x


def denoised_exactly(p, w):
    step = np.eye(len(w)) - p * STEP * A.T @ A
    return np.linalg.solve(np.eye(len(w)) - w @ step, p * STEP * w @ A.T @ B)


STEP = 0.5 / np.linalg.norm(A, 2) ** 2
WIDE, START = uniform((4, 9)), uniform(9, seed=1)
SKEWED = 0.7 * np.eye(A.shape[1]) + 0.2 * np.eye(A.shape[1], k=1)
INDIRECT = {
    "the start of a wide system": (
        lambda p: solvers.lsqr(WIDE + p * WIDE**2, np.ones(4), x0=p * START).x,
        lambda p: p * START + np.linalg.pinv(a := WIDE + p * WIDE**2) @ (1 - p * a @ START),
    ),
    "a parameter in the carry": (
        lambda p: solvers.iterate(heron, (np.ones(2), p), solution=lambda carry: carry[0]).x,
        lambda p: np.full(2, p**0.5),
    ),
    "the step before a denoiser that is no prox": (
        lambda p: denoised(p, lambda x, tau: SKEWED @ x),
        lambda p: denoised_exactly(p, SKEWED),
    ),
}


@pytest.mark.parametrize("name", INDIRECT)
def test_whatever_the_solution_depends_on_has_its_derivative(name, uncompiled):
    solve, exact = INDIRECT[name]
    expected = central(lambda p: np.sin(exact(p[0])).sum(), np.array([1.3]))[0]
    assert lt.grad(lambda p: lt.sin(solve(p)).sum())(1.3) == pytest.approx(expected, rel=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("part", [lambda r: r.state.carry.x.sum(), lambda r: r.history["cost"][3]])
def test_the_path_to_a_solution_refuses_its_derivative(part, uncompiled):
    with pytest.raises(TypeError, match="state and history have no derivative"):
        lt.grad(lambda w: part(solvers.fista(F, prox.L1(w), 0 * BEST)))(WEIGHT)


@pytest.mark.full
def test_reading_one_status_excuses_no_other_solve_from_that_line(uncompiled):
    def solved(step):
        return solvers.forward_backward(F, prox.L1(WEIGHT), 0 * BEST, step=step)

    with pytest.raises(ConvergenceError):
        lt.jit(lambda step: (solved(step).status, solved(100 * step).x))(STEP)
