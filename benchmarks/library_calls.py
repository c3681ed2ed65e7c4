"""Loops around transforms, sorts, factorisations and large products, in plain NumPy."""

import functools
from collections.abc import Iterator

import numpy as np

import lazytensor as lt
from benchmarks.harness import Comparison
from benchmarks.topics import Case, Setting, contender

TITLE = "Loops around library calls"
ABOUT = (
    "Plain NumPy under `lt.compile`. Time per iteration. JAX compiles the loops of products whole, "
    "and `torch.compile` one step of each."
)


def split_step(xp, state, data):
    (psi,), (kinetic,) = state, data
    psi = xp.fft.ifft(kinetic * xp.fft.fft(psi))
    return (psi * (1 - 0.01j * (psi.real**2 + psi.imag**2)) * 0.999,)


def newton(xp, state, data):
    (x,), (a, b) = state, data
    return (x - 0.5 * xp.linalg.solve(a + xp.diag(3 * x**2), a @ x + x**3 - b),)


def sampling(xp, state, data):
    (x,), (a, b) = state, data
    return (0.5 * x + 0.1 * xp.linalg.cholesky(a + xp.outer(x, x)) @ b,)


def self_consistency(xp, state, data):
    (x,), (a, b) = state, data
    _, vectors = xp.linalg.eigh(a + xp.diag(b + x))
    return (0.7 * x + 0.3 * (vectors[:, : len(x) // 2] ** 2).sum(axis=1),)


def ranking(xp, state, data):
    (x,), (noise,) = state, data
    return (0.5 * xp.sort(x + noise) - 0.1 * x,)


def factorisation(xp, state, data):
    """Lee and Seung's updates for non-negative factors."""
    (w, h), (v,) = state, data
    h = h * (w.T @ v) / (w.T @ w @ h + 1e-9)
    return w * (v @ h.T) / (w @ (h @ h.T) + 1e-9), h


def alternating_least_squares(xp, state, data):
    (u, v), (r, ridge) = state, data
    u = xp.linalg.solve(v.T @ v + ridge, (r @ v).T).T
    return u, xp.linalg.solve(u.T @ u + ridge, u.T @ r).T


def wide_network(xp, state, data):
    """A step of gradient descent on two layers."""
    (first, second), (x, y) = state, data
    hidden = xp.tanh(x @ first)
    error = (hidden @ second - y) / len(x)
    back = (error @ second.T) * (1 - hidden**2)
    return first - 0.01 * (x.T @ back), second - 0.01 * (hidden.T @ error)


def _wave(rng, n):
    return (rng.random(n) + 0j,), (np.exp(-1j * np.fft.fftfreq(n) ** 2),)


def _system(rng, n):
    a = rng.normal(size=(n, n))
    return (rng.random(n),), (a @ a.T / n + np.eye(n), rng.random(n))


def _scores(rng, n):
    return (rng.random(n),), (rng.random(n),)


def _non_negative(rng, m, n, k):
    return (rng.random((m, k)), rng.random((k, n))), (rng.random((m, n)),)


def _ratings(rng, m, n, k):
    return (rng.normal(size=(m, k)), rng.normal(size=(n, k))), (rng.random((m, n)), np.eye(k))


def _samples(rng, rows, inputs, width):
    def normal(*shape):
        return (rng.normal(size=shape) / shape[0] ** 0.5).astype("f4")

    return (normal(inputs, width), normal(width, 16)), (
        normal(inputs, rows).T.copy(),
        normal(rows, 16),
    )


# A step, its data, and a small and a large size.
CALLS = {
    "FFT": (split_step, _wave, 64, 2**18),
    "Solve": (newton, _system, 24, 600),
    "Cholesky": (sampling, _system, 24, 600),
    "eigh": (self_consistency, _system, 24, 300),
    "Sort": (ranking, _scores, 64, 10**6),
}
SHAPES = (300, 200, 10), (1000, 800, 30), (5000, 300, 50), (2000, 2000, 100), (1200, 3000, 200)
WIDTHS = (64, 100, 512), (256, 784, 1024), (2048, 64, 2048), (1024, 1024, 1024), (128, 512, 4096)
PRODUCTS = {
    "Non-negative factorisation": (factorisation, _non_negative, SHAPES),
    "Alternating least squares": (alternating_least_squares, _ratings, SHAPES),
    "Wide network": (wide_network, _samples, WIDTHS),
}


def iterated(step, state, data, count):
    for _ in range(count):
        state = step(np, state, data)
    return state


def _with_jax(step, state, data, count):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")

    @jax.jit
    def loop(state, data):
        return jax.lax.fori_loop(0, count, lambda _, state: step(jax.numpy, state, data), state)

    placed = jax.device_put((state, data))
    return lambda: tuple(map(np.asarray, loop(*placed)))


def _with_torch(step, state, data, count):
    import torch

    torch._dynamo.reset()
    compiled = torch.compile(functools.partial(step, torch), fullgraph=True, dynamic=False)
    start, data = ([torch.from_numpy(x) for x in each] for each in (state, data))

    @torch.no_grad()
    def loop():
        state = start
        for _ in range(count):
            state = compiled(tuple(state), data)
        return tuple(x.numpy() for x in state)

    return loop


def _case(setting: Setting, name: str, step, given, count: int, targets) -> Case:
    def with_lazytensor():
        program = lt.compile(iterated, backend=setting.backend, strict=True)
        return functools.partial(program, step, *setting.placed(given), count)

    eager = functools.partial(iterated, step, *given, count)
    peers = {"JAX": (_with_jax, "jax"), "torch.compile": (_with_torch, "torch")}
    contenders = [contender("lazytensor", with_lazytensor), contender("NumPy", lambda: eager)]
    for peer, (build, package) in peers.items() if setting.is_full else ():
        if peer in targets:
            contenders.append(
                contender(peer, functools.partial(build, step, *given, count), package)
            )
    return Case(name, count, eager, contenders, targets)


def comparisons(setting: Setting) -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    for name, (step, make, small, large) in CALLS.items():
        runs = [(small, 500, 1.05), (large, 5, 1)] if setting.is_full else [(10, 2, 1)]
        for n, count, least in runs:
            given, targets = make(rng, n), {"NumPy": least}
            yield setting.compare(_case(setting, f"{name}, {n:,}", step, given, count, targets))
    for name, (step, make, shapes) in PRODUCTS.items():
        for shape in shapes if setting.is_full else [(12, 10, 3)]:
            label, targets = f"{name}, {shape}", dict.fromkeys(("NumPy", "JAX", "torch.compile"), 1)
            yield setting.compare(_case(setting, label, step, make(rng, *shape), 6, targets))
