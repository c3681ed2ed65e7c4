"""Large stiff systems: the pattern that is read, the algebra that is chosen, and the results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import lazytensor as lt
from benchmarks.stiff_problems import brusselator_1d, brusselator_2d
from codegen.graph.node import Type
from lazytensor._language import scope
from lazytensor.ode import _model, _selection, _structure
from lazytensor.ode._sparsity import pattern_of

pytestmark = pytest.mark.usefixtures("uncompiled")
FULL = pytest.mark.full

N = 12
SHUFFLED = np.random.default_rng(0).permutation(N)
STENCIL = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 2], shape=(N, N)).tocsr()
DENSE_STENCIL = STENCIL.toarray()


def by_loop(t, y, p):
    slope = np.zeros_like(y)
    for i in range(1, N - 1):
        slope[i] = y[i - 1] * y[i + 1]
    return slope


def by_writes(t, y, p):
    slope = y * y
    slope[2::3] = y[:4]
    np.add.at(slope, [0, 0, 5], y[-3:])
    return slope


PATTERNS = {
    "roll": lambda t, y, p: np.roll(y, 1) * y[::-1],
    "grid": lambda t, y, p: np.diff(np.pad(y.reshape(3, 4).T, [(0, 0), (1, 0)], "wrap")).ravel(),
    "sums": lambda t, y, p: np.repeat(y.reshape(4, 3).sum(1), 3) ** 2,
    "indices": lambda t, y, p: y[SHUFFLED] + y[(np.arange(N) + 5) % N],
    "sparse": lambda t, y, p: STENCIL @ y + STENCIL.T @ y**2,
    "matrix": lambda t, y, p: DENSE_STENCIL @ y + y**2 @ DENSE_STENCIL,
    "convolve": lambda t, y, p: np.convolve(y, [1, -2, 1], "same"),
    "mapped": lambda t, y, p: lt.vmap(lambda x: x * x[0])(y.reshape(4, 3)).ravel(),
    "loop": by_loop,
    "writes": by_writes,
}


def read(rhs, p=None):
    with scope.tracing() as trace:
        given = None if p is None else lt.Tensor(trace.argument(Type(p.shape, p.dtype)))
        model, operands = _model.traced(rhs, [], lt.ones(N), given)
        return pattern_of(model.rhs, [x._node for x in operands]).toarray()


def jacobian(rhs, p=None):
    y = np.random.default_rng(1).uniform(1, 2, N)
    return np.array([rhs(0.0, y + e, p) - rhs(0.0, y, p) for e in 0.01 * np.eye(N)]).T


@pytest.mark.parametrize("name", PATTERNS)
def test_the_pattern_is_that_of_differences(name):
    assert_array_equal(read(PATTERNS[name]), jacobian(PATTERNS[name]) != 0)


@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, y, p: y[p],
        lambda t, y, p: np.cumsum(y),
        lambda t, y, p: np.fft.fft(y).real,
        lambda t, y, p: np.sort(y),
        lambda t, y, p: np.roll(y, 1) if t > 1 else y,
        lambda t, y, p: np.roll(y, p[0]),
    ],
)
def test_the_pattern_covers_what_only_the_run_decides(rhs):
    assert read(rhs, SHUFFLED)[jacobian(rhs, SHUFFLED) != 0].all()


def around(u, axis=0):
    return np.roll(u, 1, axis) + np.roll(u, -1, axis) - 2 * u


@pytest.mark.parametrize(
    "rhs, shape, kind",
    [
        (lambda t, y, p: around(y, 1) + y[::-1], (2, 3000), "banded"),
        (lambda t, y, p: around(y, 0) + y[:, ::-1], (3000, 2), "banded"),
        (lambda t, y, p: around(y, 0) + around(y, 1), (60, 60), "sparse"),
        (lambda t, y, p: around(y) + y[0], (3000,), "sparse"),
        (lambda t, y, p: around(y) + y.mean(), (3000,), "krylov"),
        (lambda t, y, p: around(y) + y.mean(), (300,), "dense"),
    ],
)
def test_the_algebra_suits_the_pattern(rhs, shape, kind):
    model, operands = _model.traced(rhs, [], lt.ones(shape), None)
    plan, tables = _selection.planned("auto", model, operands, None, False)
    assert plan.structure.kind == kind and plan.structure.colours < 16
    assert sum(x.size for x in tables) < 20 * np.prod(shape)


def by_scipy(system):
    def flat(t, y):
        return system.rhs(t, y.reshape(system.y0.shape), None).ravel()

    options = {"rtol": 1e-9, "atol": 1e-10, "jac_sparsity": system.sparsity}
    return solve_ivp(flat, (0, system.end), system.y0.ravel(), "Radau", **options).y[:, -1]


@pytest.mark.parametrize(
    "system, backend",
    [
        (brusselator_1d(600)._replace(end=0.5), "numpy"),
        pytest.param(brusselator_1d(600), "cpu", marks=FULL),
        pytest.param(brusselator_2d(24)._replace(end=1.5), "cpu", marks=FULL),
    ],
)
def test_the_brusselator_needs_no_hints(system, backend):
    found = lt.ode.solve(system.rhs, (0, system.end), system.y0, backend=backend)
    assert_allclose(found.y_end.ravel(), by_scipy(system), rtol=1e-5)
    assert found.steps < 600 and found.stiff_steps > 5


def linear_case(kind, monkeypatch):
    """A small system that gets this algebra: its operator, a start, and the operator's matrix."""
    monkeypatch.setattr(_structure, "MOST_DENSE", 1024 if kind == "dense" else 64)
    operator = {
        "banded": lambda y: around(y.ravel()).reshape(y.shape) + np.roll(y, 1) - y,
        "sparse": lambda y: around(y, 0) + around(y, 1) + np.roll(y, 1, 0) - y,
    }.get(kind, lambda y: around(y, 0) + np.roll(y, 1, 1) - y + 0.1 * y.mean())
    y0 = 2 + np.sin(np.arange(81.0)).reshape(9, 9)
    return operator, y0, np.array([operator(e.reshape(9, 9)).ravel() for e in np.eye(81)]).T


CASES = [*((x, "rodas5p") for x in ("banded", "sparse", "krylov", "dense")), ("sparse", "eserk5")]


@pytest.mark.parametrize("kind, method", CASES)
def test_each_algebra_follows_the_exponential(kind, method, each_backend, monkeypatch):
    operator, y0, matrix = linear_case(kind, monkeypatch)
    times, options = np.linspace(0, 2, 8), {"method": method, "backend": each_backend}
    found = lt.ode.solve(lambda t, y, p: p * operator(y), (0, 2), y0, 3.0, t_eval=times, **options)
    exact = [expm(3 * t * matrix) @ y0.ravel() for t in times]
    assert_allclose(found.ys.reshape(8, -1), exact, rtol=3e-6)
    assert found.steps < 70


@FULL
@pytest.mark.parametrize("kind, method", CASES)
def test_each_algebra_has_derivatives_for_each_member(kind, method, monkeypatch):
    operator, y0, matrix = linear_case(kind, monkeypatch)

    def corner(rate):
        rhs = lambda t, y, p: p * operator(y)  # noqa: E731
        return lt.ode.solve(rhs, (0, 0.1), y0, rate, method=method).y_end[0, 0]

    rates = np.array([1.0, 3.0])
    exact = [(0.1 * matrix @ expm(0.1 * x * matrix) @ y0.ravel())[0] for x in rates]
    assert_allclose(lt.jit(lt.vmap(lt.grad(corner)))(rates), exact, rtol=1e-5)
    assert_allclose(lt.jit(lambda x: lt.jvp(corner, (x,), (1.0,))[1])(3.0), exact[1], rtol=1e-5)


def test_the_stabilised_method_has_order_five():
    def error(dt):
        rhs = lambda t, y, p: -y * y * np.cos(t)  # noqa: E731
        found = lt.ode.solve(rhs, (0, 1), 1.0, dt=dt, method="eserk5")
        return abs(found.y_end - 1 / (1 + np.sin(1)))

    assert np.log2(error(1 / 16) / error(1 / 32)) == pytest.approx(5, abs=0.3)


@FULL
def test_a_wave_stays_explicit():
    def wave(t, y, p):
        return np.stack([y[1], 1e4 * around(y[0])])

    y0 = np.stack([np.exp(-(np.linspace(-40, 40, 400) ** 2)), np.zeros(400)])
    found = lt.ode.solve(wave, (0, 30), y0, rtol=1e-3, backend="cpu")
    assert found.success and found.stiff_steps < 0.03 * found.steps


@FULL
def test_fast_chemistry_on_a_grid_goes_implicit():
    def exchange(t, y, p):
        flow = 1e11 * (y[0] - y[1])
        return around(y, 1) + around(y, 2) + np.stack([-flow, flow])

    mode = np.cos(2 * np.pi * np.arange(24) / 24) * np.ones((24, 1))
    found = lt.ode.solve(exchange, (0, 10), np.stack([4 + 2 * mode, 0 * mode]), backend="cpu")
    assert_allclose(found.y_end[1], 2 + np.exp(20 * (np.cos(np.pi / 12) - 1)) * mode, rtol=1e-6)
    assert found.steps < 500


def test_a_sparse_matrix_among_the_parameters_shows_its_pattern(monkeypatch):
    monkeypatch.setattr(_structure, "unstructured", None)  # so that falling back on it fails
    matrix = sparse.diags_array([1e3, -2e3, 1e3], offsets=[-1, 0, 1], shape=(100, 100)).tocsr()

    def rhs(t, y, p):
        return p["A"] @ y

    for a in matrix, matrix[::-1, ::-1] * 2, sparse.tril(matrix, format="csr"):
        found = lt.ode.solve(rhs, (0, 0.001), np.ones(100), {"A": a}, method="rodas5p")
        assert_allclose(found.y_end, expm(0.001 * a.toarray()).sum(1), rtol=1e-5)


def test_rounding_at_the_nodes_of_a_field_does_not_shorten_its_steps():
    mode = np.sin(2 * np.pi * np.arange(2000) / 2000)
    found = lt.ode.solve(lambda t, y, p: 4e6 * around(y), (0, 0.1), mode, max_steps=200)
    assert_allclose(found.y_end, np.exp(-16e5 * np.sin(np.pi / 2000) ** 2) * mode, atol=1e-7)


@FULL
def test_nor_does_that_where_nodal_lines_cross():
    mode = np.outer(*[np.sin(2 * np.pi * np.arange(64) / 64)] * 2)
    rhs = lambda t, y, p: 4e3 * (around(y, 0) + around(y, 1))  # noqa: E731
    found = lt.ode.solve(rhs, (0, 0.1), mode, max_steps=600)  # Tsit5 needs 900
    assert_allclose(found.y_end, np.exp(-3200 * np.sin(np.pi / 64) ** 2) * mode, atol=1e-9)


def test_a_large_system_without_derivatives_stays_explicit():
    found = lt.ode.solve(lambda t, y, p: lt.callback(np.negative, y, y), (0, 1), np.ones(2000))
    assert_allclose(found.y_end, np.exp(-1), rtol=1e-6)


def test_a_complex_field():
    mode = np.exp(2j * np.pi * np.arange(100) / 100)
    found = lt.ode.solve(lambda t, y, p: (1e3 + 2e2j) * around(y), (0, 0.3), mode, method="rodas5p")
    rate = (1e3 + 2e2j) * 2 * (np.cos(2 * np.pi / 100) - 1)
    assert_allclose(found.y_end, np.exp(0.3 * rate) * mode, rtol=1e-6)
    assert found.steps < 25
