"""The training problems of the benchmark. Each is written once, for any array namespace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

import lazytensor as lt

RATE = 1e-3  # Adam's
TIMES = np.linspace(0, 3, 31)
GROWTH = np.array([1.3, -1.8])  # the known, linear part of the predator-prey model
TOLERANCES = {"rtol": 1e-6, "atol": 1e-8}
MAX_STEPS = 128


class Library(NamedTuple):
    """The few operations that a loss needs."""

    tanh: Callable
    relu: Callable
    cross_entropy: Callable
    trajectory: Callable | None = None  # of (rhs, y0, params), at TIMES


class Task(NamedTuple):
    name: str
    loss: Callable  # of (library, params, x, y)
    params: list[dict[str, np.ndarray]]
    data: tuple[np.ndarray, np.ndarray]
    batch_size: int
    epochs: int

    @property
    def rows(self) -> int:
        return len(self.data[0])

    @property
    def steps(self) -> int:
        return self.epochs * -(-self.rows // self.batch_size)

    def orders(self) -> np.ndarray:
        """The order of the rows in each epoch of `fit`."""
        keys = [lt.random.fold_in(lt.random.key(0), epoch) for epoch in range(self.epochs)]
        orders = [lt.random.permutation(key, self.rows) for key in keys]
        return lt.evaluate(lt.stack(orders), backend="numpy")


def network(params: Any, x: Any, activation: Callable) -> Any:
    *hidden, last = params
    for layer in hidden:
        x = activation(x @ layer["weights"] + layer["bias"])
    return x @ last["weights"] + last["bias"]


def _first_params(sizes: list[int], dtype: str) -> list[dict[str, np.ndarray]]:
    return lt.nn.MLP(sizes).init(0, dtype)


def matrix_exponential(rows: int, batch_size: int, epochs: int) -> Task:
    """SimpleChains' example: a network learns the exponential of a 2 x 2 matrix."""
    x = np.random.default_rng(0).standard_normal((rows, 2, 2), np.float32)
    values, vectors = np.linalg.eig(x.astype(np.float64))
    y = (vectors * np.exp(values)[:, None]) @ np.linalg.inv(vectors)
    data = x.reshape(-1, 4), y.real.astype(np.float32).reshape(-1, 4)

    def loss(library, params, x, y):
        return ((network(params, x, library.tanh) - y) ** 2).mean()

    name = "4-32-16-4, " + ("full batch" if batch_size == rows else f"batches of {batch_size}")
    return Task(name, loss, _first_params([4, 32, 16, 4], "float32"), data, batch_size, epochs)


def classifier(rows: int, batch_size: int, epochs: int, pixels: int = 784) -> Task:
    """MNIST's shapes, on noisy copies of ten random pictures."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, rows)
    pictures = 0.1 * rng.standard_normal((10, pixels), np.float32)
    data = pictures[labels] + rng.standard_normal((rows, pixels), np.float32), labels

    def loss(library, params, x, y):
        return library.cross_entropy(network(params, x, library.relu), y)

    name, params = f"{pixels}-256-10", _first_params([pixels, 256, 10], "float32")
    return Task(f"{name}, batches of {batch_size}", loss, params, data, batch_size, epochs)


def differential_equation(epochs: int) -> Task:
    """A 2-16-16-2 network stands for the interaction of predator and prey, on one trajectory."""

    def truth(_, y):
        return GROWTH * y + np.array([-0.9, 0.8]) * y[0] * y[1]

    y0 = np.array([0.44, 4.63])
    ys = scipy.integrate.solve_ivp(truth, TIMES[[0, -1]], y0, t_eval=TIMES, rtol=1e-10).y.T

    def loss(library, params, y0, ys):
        def rhs(t, y, params):
            return GROWTH * y + network(params, y, library.tanh)

        return ((library.trajectory(rhs, y0[0], params) - ys[0]) ** 2).mean()

    params = _first_params([2, 16, 16, 2], "float64")
    return Task("differential equation", loss, params, (y0[None], ys[None].copy()), 1, epochs)
