"""`minimize` beside a primal-dual method that was tuned by hand, and norms that are remembered."""

import numpy as np
import pytest
import scipy.sparse.linalg

import lazytensor as lt
from lazytensor import linop, loss, prox, solvers
from tests.linop.catalogue import matrix_of, noise

pytestmark = pytest.mark.usefixtures("uncompiled")

SHAPE = 12, 12
IMAGE = np.pad(np.kron([[1, 0.3], [0.6, 0]], np.ones((3, 4))), [(3, 3), (2, 2)])
OPERATORS = {
    "ct": lambda: linop.Radon(SHAPE, np.linspace(0, np.pi, 5, endpoint=False)),
    "blur": lambda: linop.Convolution(SHAPE, np.outer([1, 2, 1], [1, 2, 1]) / 4),
    "mask": lambda: linop.Diagonal(3.0 * (noise(SHAPE) > 0)),
}


def by_hand(A, b, weight, stiffness, count):
    """Chambolle and Pock's objectives, for both blocks at one norm and a ratio of steps."""
    eye, step = np.eye(12), np.diff(np.eye(12), axis=0, append=np.eye(12)[-1:])
    D, size = np.vstack([np.kron(step, eye), np.kron(eye, step)]), np.linalg.norm(A, 2) ** 2
    x, ahead, y, z, values = np.zeros(144), np.zeros(144), 0 * b, np.zeros((2, 144)), []
    for _ in range(count):
        y = (y + stiffness * (A @ ahead - b)) / (1 + stiffness)
        z += stiffness * size / 8 * (D @ ahead).reshape(2, -1)
        z /= np.maximum(1, np.hypot(*z) / weight)
        new = np.maximum(x - (A.T @ y + D.T @ z.ravel()) / (2 * stiffness * size), 0)
        x, ahead = new, 2 * new - x
        values.append(
            np.sum((A @ x - b) ** 2) / 2 + weight * np.hypot(*(D @ x).reshape(2, -1)).sum()
        )
    return np.array(values)


@pytest.mark.full
@pytest.mark.parametrize("name", OPERATORS)
def test_minimize_needs_no_more_iterations_than_the_best_fixed_steps(name):
    A = OPERATORS[name]()
    b = A @ IMAGE + 0.05 * noise(A.output_shape, seed=1)
    matrix = matrix_of(lambda x: A @ x, SHAPE)
    runs = [by_hand(matrix, b.ravel(), 0.1, s, 800) for s in (0.03, 0.1, 0.3, 1)]
    goal = (1 + 1e-4) * np.min(runs)
    fewest = min(np.argmax(run <= goal) + 1 for run in runs if run.min() <= goal)
    objective = loss.LeastSquares(A, b) + prox.TV(0.1) + prox.NonNegative()
    assert objective(solvers.minimize(objective, 0 * IMAGE, tol=0, max_iter=fewest).x) <= goal


@pytest.mark.full
@pytest.mark.parametrize(("gain", "unit"), [(1e4, 1e-3), (1e-3, 1e5)])
def test_units_change_neither_the_solution_nor_the_work(gain, unit):
    A = OPERATORS["ct"]()
    b = A @ IMAGE + 0.05 * noise(A.output_shape)
    plain = solvers.minimize(loss.LeastSquares(A, b) + prox.TV(0.1), 0 * IMAGE)
    objective = loss.LeastSquares(gain * A, gain * unit * b) + prox.TV(0.1 * gain**2 * unit)
    scaled = solvers.minimize(objective, 0 * IMAGE)
    assert scaled.status == "converged" and abs(scaled.iterations - plain.iterations) < 5
    assert abs(scaled.x / unit - plain.x).max() < 1e-3


def test_tuning_goes_on_alike_across_slices_states_and_traces():
    A = OPERATORS["ct"]()
    objective = loss.LeastSquares(A, A @ IMAGE) + prox.TV(0.1)

    def solve(count, **options):
        return solvers.minimize(objective, 0 * IMAGE, tol=0, max_iter=count, **options)

    whole = solve(14).x
    assert np.array_equal(solve(6, state=solve(8).state).x, whole)
    assert np.allclose(lt.jit(lambda: solve(14).x)(), whole)


def test_a_users_function_is_evaluated_only_within_the_constraint():
    def fit(x):
        return lt.sum((x - IMAGE + 0.5) ** 2 + x**2.5)

    objective = loss.Smooth(fit, lipschitz=6) + prox.TV(0.1) + prox.Box(0, 1)
    assert solvers.minimize(objective, 0 * IMAGE + 1, tol=0, max_iter=30).status == "max_iter"


class Counted(scipy.sparse.linalg.LinearOperator):
    def __init__(self, matrix):
        super().__init__(matrix.dtype, matrix.shape)
        self.matrix, self.count = matrix, 0

    def _matvec(self, x):
        self.count += 1
        return self.matrix @ x

    def _rmatvec(self, y):
        return self.matrix.T @ y


@pytest.mark.parametrize(
    "solve",
    [
        lambda f, **options: solvers.fista(f, prox.L1(0.1), **options),
        lambda f, **options: solvers.minimize(f + prox.L1(0.1) + prox.L2Ball(1), **options),
        lambda f, **options: solvers.primal_dual(None, None, f, None, sigma=0.1, **options),
    ],
)
def test_a_norm_is_estimated_once_until_the_data_changes(solve, monkeypatch):
    monkeypatch.setattr("lazytensor.linop._norms._known", {})
    A = Counted(noise((9, 6)))

    def products():
        A.count = 0
        result = solve(loss.LeastSquares(A, np.ones(9)), x0=np.zeros(6), tol=0, max_iter=2)
        return A.count, result.x

    (first, x), (second, again) = products(), products()
    assert first >= second + 30 and second < 10 and np.array_equal(x, again)
    A.matrix[3, 2] = 50
    assert products()[0] >= second + 30


def test_a_remembered_norm_follows_every_change():
    matrix = noise((7, 5), "float32")
    A = linop.Matrix(matrix)
    for place, factor in (..., 1), (..., 1e-25), (..., 2), (..., 1e24), ((6, 4), 100), (0, 0):
        matrix[place] *= factor
        norm = np.linalg.norm(matrix.astype(float), 2)
        assert A.norm() == pytest.approx(norm, rel=1e-3, abs=0)
        assert norm <= A.norm_bound() <= 1.03 * norm
