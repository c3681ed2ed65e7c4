"""Mass matrices, and differential-algebraic systems of index 1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag, expm

import lazytensor as lt

pytestmark = pytest.mark.usefixtures("uncompiled")
FULL = pytest.mark.full


def akzo_nobel(t, y, p):
    root = np.sqrt(y[1])
    r1, r2, r3 = 18.7 * y[0] ** 4 * root, 0.58 * y[2] * y[3], 0.58 / 34.4 * y[0] * y[4]
    r4, r5 = 0.09 * y[0] * y[3] ** 2, 0.42 * y[5] ** 2 * root
    return [
        -2 * r1 + r2 - r3 - r4,
        -r1 / 2 - r4 - r5 / 2 + 3.3 * (0.9 / 737 - y[1]),
        r1 - r2 + r3,
        -r2 + r3 - 2 * r4,
        r2 - r3 + r5,
        115.83 * y[0] * y[3] - y[5],
    ]


def amplifier(t, y, p):
    first, second = (1e-6 * (np.exp((y[k] - y[k + 1]) / 0.026) - 1) for k in (1, 4))
    return [
        (y[0] - 0.1 * np.sin(200 * np.pi * t)) / 1000,
        (2 * y[1] - 6) / 9000 + 0.01 * first,
        y[2] / 9000 - first,
        (y[3] - 6) / 9000 + 0.99 * first,
        (2 * y[4] - 6) / 9000 + 0.01 * second,
        y[5] / 9000 - second,
        (y[6] - 6) / 9000 + 0.99 * second,
        y[7] / 9000,
    ]


def robertson(t, y, p):
    slow, fast, back = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
    return [back - slow, slow - back - fast, y[0] + y[1] + y[2] - 1]


FLOATING = np.array([[-1, 1], [1, -1]])
# The Test Set for IVP Solvers (Mazzia and Magherini, University of Bari), with its own values.
# fmt: off
BARI = {
    "chemakzo": (
        akzo_nobel, 180, [0.444, 0.00123, 0, 0.007, 0, 115.83 * 0.444 * 0.007], [1, 1, 1, 1, 1, 0],
        [0.1150794920661702, 0.1203831471567715e-2, 0.1611562887407974, 0.3656156421249283e-3,
         0.1708010885264404e-1, 0.4873531310307455e-2],
    ),
    "transamp": (
        amplifier, 0.2, [0, 3, 3, 6, 3, 3, 6, 0],
        1e-6 * block_diag(FLOATING, -2, 3 * FLOATING, -4, 5 * FLOATING),
        [-0.5562145012262709e-2, 3.006522471903042, 2.849958788608128, 2.926422536206241,
         2.704617865010554, 2.761837778393145, 4.770927631616772, 1.236995868091548],
    ),
    "rober": (
        robertson, 1e11, [1, 0, 0], np.diag([1, 1, 0]),
        [0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050],
    ),
}
# fmt: on


@pytest.mark.parametrize(
    "name, backend, tolerances",
    [
        ("chemakzo", "numpy", [1e-6]),
        *(pytest.param(name, "cpu", [1e-4, 1e-6, 1e-10], marks=FULL) for name in BARI),
        pytest.param("chemakzo", "cuda-sim", [1e-4], marks=FULL),
    ],
)
def test_the_bari_problems_reach_their_published_values(name, backend, tolerances):
    rhs, end, y0, mass, published = BARI[name]
    for rtol in tolerances:
        found = lt.ode.solve(rhs, (0, end), y0, mass=mass, rtol=rtol, backend=backend)
        assert_allclose(found.y_end, published, rtol=30 * rtol)


def decay(t, y, rate):
    """With y[1] = y[0]³, so that y[0] = (1 + 2 rate t)^-0.5."""
    return [-rate * y[1], y[1] + y[1] ** 3 - y[0] ** 3 - y[0] ** 9]


def test_a_bad_start_has_a_status_and_disturbs_no_other_member():
    starts = [[1, 1], [1, 3], [1, 1.0001], [np.nan, 1]]
    found = lt.ode.ensemble(decay, (0, 1), starts, 1.5, over="y0", mass=[1, 0])
    assert list(map(str, found.status)) == ["success", "inconsistent", "success", "non_finite"]
    assert_allclose(found.y_end[[0, 2]], [[0.5, 0.125]] * 2, rtol=1e-5)
    assert np.isnan(found.y_end[1]).all()
    assert_allclose(found.y_last[1], [1, 1])  # from which it can start


@pytest.mark.parametrize("mixing", [np.eye(2), np.array([[1.0, 0.3], [0.7, -2.0]])])
def test_a_higher_index_has_a_status(mixing):
    def rhs(t, z, p):
        y = mixing @ z
        return mixing.T @ np.array([y[1], y[0] - np.sin(t)])

    start, mass = np.linalg.solve(mixing, [0, 1]), mixing.T @ np.diag([1, 0]) @ mixing
    assert lt.ode.solve(rhs, (0, 1), start, mass=mass).status == "high_index"


def test_samples_follow_a_constraint_that_no_slope_feels():
    times = np.linspace(0, 3, 50)
    rhs = lambda t, y, p: [0 * y[0], y[1] - 2 - np.sin(5 * t)]  # noqa: E731
    found = lt.ode.solve(rhs, (0, 3), [1, 2], mass=[1, 0], t_eval=times)
    assert_allclose(found.ys[:, 1], 2 + np.sin(5 * times), rtol=5e-6)


def stepped(t, y, when):
    return [y[1], y[1] ** 3 - np.where(t < when, 1.0, 8.0)]


@pytest.mark.parametrize("stops", [None, pytest.param([0.5], marks=FULL)])
def test_a_constrained_state_jumps_with_its_input(stops):
    times = [0.499, 0.501, 1]
    found = lt.ode.solve(stepped, (0, 1), [0, 1], 0.5, mass=[1, 0], t_eval=times, stops=stops)
    assert_allclose(found.ys, [[0.499, 1], [0.502, 2], [1.5, 2]], rtol=1e-6)


@FULL
def test_derivatives_pass_through_the_constraints():
    def end(first, rate):
        return lt.ode.solve(decay, (0, 1), [first, 1.0], rate, mass=[1, 0]).y_end[1]

    assert_allclose(lt.jit(lt.grad(end, (0, 1)))(1.0, 1.5), [3 / 32, -3 / 32], rtol=1e-5)
    moved = lt.grad(lambda when: lt.ode.solve(stepped, (0, 1), [0, 1], when, mass=[1, 0]).y_end[0])
    assert_allclose(lt.jit(moved)(0.5), -1, rtol=1e-6)


def test_a_regular_matrix_serves_any_method():
    mass, a = np.array([[2e-9, 1e-9], [0, 3]]), np.array([[-1e-9, 2e-9], [1, -4]])
    found = lt.ode.solve(lambda t, y, p: a @ y, (0, 1), [1, 2], mass=mass, method="tsit5")
    assert_allclose(found.y_end, expm(np.linalg.solve(mass, a)) @ [1, 2], rtol=1e-6)


def test_finite_elements_with_their_ends_as_constraints():
    n = 400
    mass = sparse.diags_array([1 / 6, 2 / 3, 1 / 6], offsets=[-1, 0, 1], shape=(n, n)).tolil()
    mass[[0, -1]] = 0

    def heat(t, y, p):
        return np.concatenate([y[:1], (n - 1) ** 2 * np.diff(y, 2), y[-1:]])

    y0, cosine = np.sin(np.linspace(0, np.pi, n)), np.cos(np.pi / (n - 1))
    rate = 6 * (n - 1) ** 2 * (1 - cosine) / (2 + cosine)
    found = lt.ode.solve(heat, (0, 0.1), y0, mass=mass)
    assert_allclose(found.y_end, np.exp(-0.1 * rate) * y0, atol=1e-6)
    assert found.steps < 40


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"mass": np.eye(3)}, ValueError, "does not fit a state"),
        ({"mass": [1, np.nan]}, ValueError, "finite"),
        ({"mass": [1, 1j]}, TypeError, "real"),
        ({"mass": lambda t: 1}, TypeError, "constant"),
        ({"mass": [1, 0], "method": "tsit5"}, ValueError, "rodas5p"),
    ],
)
def test_a_bad_matrix_is_named(options, error, words):
    with pytest.raises(error, match=words):
        lt.ode.solve(decay, (0, 1), [1, 1], 1.0, **options)
