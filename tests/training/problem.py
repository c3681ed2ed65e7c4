"""A small regression, and its training in NumPy alone, with the gradient derived by hand."""

import functools

import numpy as np

import lazytensor as lt

ROWS, BATCH_SIZE = 14, 3  # five steps to an epoch, the last with two rows
MODEL = lt.nn.MLP([3, 4, 2])


def make_data(seed=0, dtype=np.float64):
    x = np.random.default_rng(seed).standard_normal((ROWS, 3))
    return x.astype(dtype), np.sin(x[:, :2] + x[:, 1:]).astype(dtype)


def make_params(dtype=np.float64):
    rng = np.random.default_rng(1)
    shapes = [{"weights": shape, "bias": shape[1]} for shape in [(3, 4), (4, 2)]]
    return [{k: rng.uniform(-1, 1, s).astype(dtype) for k, s in each.items()} for each in shapes]


DATA, PARAMS = make_data(), make_params()


def loss(params, x, y):
    return lt.nn.mean_squared_error(MODEL(params, x), y)


def fit(optimizer=None, params=PARAMS, data=DATA, **options):
    options = {"epochs": 20, "batch_size": BATCH_SIZE, "backend": "numpy"} | options
    return lt.optim.fit(loss, params, data, optimizer or lt.optim.Adam(0.01), **options)


def resume(earlier, optimizer=None, **options):
    return fit(optimizer, earlier.params, state=earlier.state, **options)


def flat(params):
    return np.concatenate([layer[name].ravel() for layer in params for name in ("weights", "bias")])


def value_and_gradient(p, x, y):
    w1, b1, w2, b2 = p[:12].reshape(3, 4), p[12:16], p[16:24].reshape(4, 2), p[24:]
    hidden = np.tanh(x @ w1 + b1)
    error = hidden @ w2 + b2 - y
    outer = 2 * error / error.size
    inner = outer @ w2.T * (1 - hidden**2)
    parts = x.T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0)
    return np.mean(error**2), np.concatenate([part.ravel() for part in parts])


@functools.cache
def batches(epoch):
    key = lt.random.fold_in(lt.random.key(0), epoch)
    order = lt.evaluate(lt.random.permutation(key, ROWS), backend="numpy")
    return [order[k : k + BATCH_SIZE] for k in range(0, ROWS, BATCH_SIZE)]


def train(rule, epochs=20):
    """The parameters and each epoch's loss. `rule(p, g, t, memory)` is step t, from 1."""
    p, memory, t, history = flat(PARAMS), {}, 0, np.zeros(epochs)
    for epoch in range(epochs):
        for rows in batches(epoch):
            value, g = value_and_gradient(p, *(column[rows] for column in DATA))
            t, memory["rows"] = t + 1, rows
            p = rule(p, g, t, memory)
            history[epoch] += value * len(rows) / ROWS
    return p, history


def adam(p, g, t, memory):
    m = memory["m"] = 0.9 * memory.get("m", 0) + 0.1 * g
    v = memory["v"] = 0.999 * memory.get("v", 0) + 0.001 * g**2
    return p - 0.01 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
