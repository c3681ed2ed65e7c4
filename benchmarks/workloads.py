"""The reference workloads: solver iterations as a NumPy user writes them.

Each step is `step(xp, state, data) -> state`, where `xp` is NumPy or any namespace with the
same functions, so one text serves the eager baseline, the peers and lazytensor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Arrays = tuple[Any, ...]


class Workload(NamedTuple):
    make: Callable[[], tuple[Arrays, Arrays]]  # () -> (state, data)
    step: Callable[[Any, Arrays, Arrays], Arrays]
    iterations: int


def normal(*shape: int, dtype: type = np.float32, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def fista_step(xp, state, data):
    """FISTA for the lasso, keeping the smooth part of the cost."""
    x, z, t, _ = state
    a, b, step, weight = data
    residual = a @ z - b
    v = z - step * (a.T @ residual)
    x_new = xp.sign(v) * xp.maximum(xp.abs(v) - step * weight, 0.0)
    t_new = (1 + xp.sqrt(1 + 4 * t * t)) / 2
    return x_new, x_new + (t - 1) / t_new * (x_new - x), t_new, 0.5 * xp.sum(residual**2)


def make_lasso(rows: int, columns: int):
    a = normal(rows, columns) / np.float32(np.sqrt(rows))
    truth = normal(columns, seed=1) * (np.arange(columns) % 20 == 0)
    step = np.float32(0.9 / (1 + np.sqrt(columns / rows)) ** 2)
    x = np.zeros(columns, np.float32)
    return (x, x.copy(), np.float32(1), np.float32(0)), (a, a @ truth, step, np.float32(0.05))


def tv_step(xp, state, data):
    """Chambolle-Pock for total-variation denoising."""
    u, u_bar, py, px = state
    noisy, weight = data
    tau = sigma = 0.35
    py = py + sigma * xp.pad(u_bar[1:] - u_bar[:-1], ((0, 1), (0, 0)))
    px = px + sigma * xp.pad(u_bar[:, 1:] - u_bar[:, :-1], ((0, 0), (0, 1)))
    shrink = 1 / xp.maximum(xp.sqrt(py * py + px * px) / weight, 1.0)
    py, px = py * shrink, px * shrink
    div = py - xp.pad(py[:-1], ((1, 0), (0, 0))) + px - xp.pad(px[:, :-1], ((0, 0), (1, 0)))
    u_new = (u + tau * (div + noisy)) / (1 + tau)
    return u_new, 2 * u_new - u, py, px


def make_tv(side: int):
    blocks = (np.add.outer(np.arange(side) // 64, np.arange(side) // 48) % 3).astype(np.float32)
    noisy = blocks / 2 + normal(side, side) / 10
    zeros = np.zeros_like(noisy)
    return (noisy.copy(), noisy.copy(), zeros, zeros.copy()), (noisy, np.float32(0.1))


def _neighbours(xp, u):
    g = xp.pad(u, ((1, 1), (1, 1)))
    return g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:]


def cg_step(xp, state, data):
    """Conjugate gradients on the five-point Poisson operator, matrix-free."""
    x, r, p, rr = state
    ap = 4 * p - _neighbours(xp, p)
    alpha = rr / xp.sum(p * ap)
    r = r - alpha * ap
    rr_new = xp.sum(r * r)
    return x + alpha * p, r, r + rr_new / rr * p, rr_new


def make_poisson(side: int):
    b = normal(side, side, dtype=np.float64)
    return (np.zeros_like(b), b, b.copy(), np.sum(b * b)), ()


def heat_step(xp, state, data):
    """One explicit step of the heat equation."""
    (u,) = state
    return (u + 0.2 * (_neighbours(xp, u) - 4 * u),)


def make_heat(side: int):
    return (normal(side, side),), ()


def logistic_step(xp, state, data):
    """Gradient descent with momentum on logistic regression, keeping the loss."""
    w, velocity, _ = state
    features, labels = data
    margin = labels * (features @ w)
    loss = xp.mean(xp.log1p(xp.exp(-margin)))
    gradient = features.T @ (-labels / (1 + xp.exp(margin))) / features.shape[0]
    velocity = 0.9 * velocity - 0.5 * gradient
    return w + velocity, velocity, loss


def make_logistic(rows: int, columns: int):
    features = normal(rows, columns)
    labels = np.sign(features @ normal(columns, seed=1) + 8 * normal(rows, seed=2))
    w = np.zeros(columns, np.float32)
    return (w, w.copy(), np.float32(0)), (features, labels)


def sinkhorn_step(xp, state, data):
    """Log-domain Sinkhorn between two point clouds: the cost matrix need never be stored."""
    _, g = state
    source, target = data
    cost = xp.sum((source[:, None, :] - target[None, :, :]) ** 2, axis=2) / 0.5

    def soft_min(values, axis):
        low = xp.min(values, axis=axis, keepdims=True)
        return xp.min(values, axis=axis) - xp.log(xp.mean(xp.exp(low - values), axis=axis))

    f = soft_min(cost - g[None, :], 1)
    return f, soft_min(cost - f[:, None], 0)


def make_sinkhorn(points: int):
    zeros = np.zeros(points, np.float32)
    return (zeros, zeros.copy()), (normal(points, 3), normal(points, 3, seed=1) + 1)


WORKLOADS = {
    "lasso_small": Workload(lambda: make_lasso(64, 256), fista_step, 5000),
    "lasso_large": Workload(lambda: make_lasso(4096, 8192), fista_step, 20),
    "tv_small": Workload(lambda: make_tv(256), tv_step, 500),
    "tv_large": Workload(lambda: make_tv(2048), tv_step, 32),
    "cg_small": Workload(lambda: make_poisson(64), cg_step, 150),
    "cg_large": Workload(lambda: make_poisson(2048), cg_step, 20),
    "heat": Workload(lambda: make_heat(4096), heat_step, 32),
    "logistic": Workload(lambda: make_logistic(400_000, 64), logistic_step, 20),
    "sinkhorn": Workload(lambda: make_sinkhorn(2048), sinkhorn_step, 8),
}

# For tests and the simulator. Small sizes fill whole vectors and warps; odd ones leave remainders.
SMALL = {
    "lasso_small": Workload(lambda: make_lasso(16, 64), fista_step, 20),
    "lasso_large": Workload(lambda: make_lasso(128, 256), fista_step, 4),
    "tv_small": Workload(lambda: make_tv(16), tv_step, 20),
    "tv_large": Workload(lambda: make_tv(128), tv_step, 4),
    "cg_small": Workload(lambda: make_poisson(16), cg_step, 12),
    "cg_large": Workload(lambda: make_poisson(128), cg_step, 4),
    "heat": Workload(lambda: make_heat(128), heat_step, 8),
    "logistic": Workload(lambda: make_logistic(1024, 64), logistic_step, 4),
    "sinkhorn": Workload(lambda: make_sinkhorn(64), sinkhorn_step, 4),
}

ODD = {
    "lasso_small": Workload(lambda: make_lasso(7, 23), fista_step, 19),
    "lasso_large": Workload(lambda: make_lasso(131, 263), fista_step, 5),
    "tv_small": Workload(lambda: make_tv(13), tv_step, 19),
    "tv_large": Workload(lambda: make_tv(131), tv_step, 5),
    "cg_small": Workload(lambda: make_poisson(13), cg_step, 11),
    "cg_large": Workload(lambda: make_poisson(131), cg_step, 5),
    "heat": Workload(lambda: make_heat(131), heat_step, 11),
    "logistic": Workload(lambda: make_logistic(1009, 37), logistic_step, 5),
    "sinkhorn": Workload(lambda: make_sinkhorn(67), sinkhorn_step, 3),
}
