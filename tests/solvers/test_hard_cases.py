"""Problems on which a solver could claim a solution, or a derivative, that it does not have."""

import numpy as np
import pytest

import lazytensor as lt
from lazytensor import loss, prox, solvers

RNG = np.random.default_rng(5)
A, B = RNG.standard_normal((9, 4)), RNG.standard_normal(9)
BEST = np.linalg.lstsq(A, B)[0]


@pytest.fixture(autouse=True, params=["numpy", pytest.param("cpu", marks=pytest.mark.full)])
def _backend(request, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_BACKEND", request.param)


def assert_solves(result, expected, tolerance=1e-3):
    assert result.status == "converged"
    np.testing.assert_allclose(result.x, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.full
@pytest.mark.parametrize(("of_a", "of_b"), [(1e6, 1e6), (1, 1e-26), (1, 1e22)])
def test_krylov_methods_take_single_precision_data_in_any_unit(of_a, of_b):
    a, b = np.float32(of_a * A), np.float32(of_b * B)
    for result in solvers.cgls(a, b), solvers.lsqr(a, b), solvers.cg(a.T @ a, a.T @ b):
        assert_solves(result, BEST * of_b / of_a)


@pytest.mark.parametrize("unit", [1e-26, 1e22])
def test_data_whose_squares_leave_single_precision_is_refused(unit):
    with pytest.raises(ValueError, match="scale is beyond float32"):
        solvers.fista(loss.LeastSquares(A, unit * B), None, np.zeros(4, "float32"))


@pytest.mark.full
def test_a_function_that_is_steep_at_zero_does_not_stop_early():
    def f(x):
        return lt.sum(x - 2 * lt.log(x + 1e-12))

    for objective in f, f + prox.NonNegative():
        assert_solves(solvers.minimize(objective, np.array([25, 0.1])), [2, 2])


def test_reaching_a_solution_of_zero_is_not_divergence():
    assert_solves(solvers.fista(loss.LeastSquares(A, 0 * B), prox.L1(1), np.ones(4)), np.zeros(4))


def test_coordinate_descent_sheds_the_rounding_of_a_far_start():
    start = np.full(4, 1e6, "float32")
    assert_solves(solvers.coordinate_descent(loss.LeastSquares(A, B), None, start), BEST)


def test_a_converged_state_does_not_pass_for_the_solution_of_other_data():
    first = solvers.fista(loss.LeastSquares(A, B), None, np.zeros(4))
    same, other = (
        solvers.fista(loss.LeastSquares(A, b), None, np.zeros(4), state=first.state)
        for b in (B, -B)
    )
    assert same.iterations == first.iterations
    assert_solves(other, -BEST)


@pytest.mark.full
def test_cg_has_derivatives_along_modes_that_its_load_does_not_excite():
    stiffness, load, probe = 2 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1), np.ones(6), B[:6]

    def response(k):
        operator = lt.linop.from_function(lambda u: stiffness @ u + k * u, 6)
        return probe @ solvers.cg(operator, load, tol=1e-10).x

    gradient, curvature = lt.jvp(lt.grad(response), (np.zeros(6),), (B[3:],))
    inverse = np.linalg.inv(stiffness)
    u, v = inverse @ load, inverse @ probe
    np.testing.assert_allclose(gradient, -u * v)
    np.testing.assert_allclose(curvature, inverse @ (B[3:] * u) * v + u * (inverse @ (B[3:] * v)))


def test_a_real_function_through_the_fft_serves_under_a_complex_operator():
    spectrum = np.fft.rfft(B[:4])
    blur = lt.linop.from_function(lambda x: lt.fft.irfft(spectrum * lt.fft.rfft(x)), 4)
    data = np.fft.fft(np.fft.irfft(spectrum * np.fft.rfft(BEST)), norm="ortho")
    f = loss.LeastSquares(lt.linop.FFT(4) @ blur, data)
    assert_solves(solvers.fista(f, None, np.zeros(4), real=True), BEST)


def test_a_term_can_be_divided_and_its_conjugate_still_has_a_value():
    assert (prox.Ridge() / 4).conjugate()(B) == pytest.approx(2 * B @ B)


def test_boxes_that_do_not_meet_are_refused():
    with pytest.raises(ValueError, match="empty"):
        prox.Box(0, 1) + prox.L1() + prox.Box(2, 3)
