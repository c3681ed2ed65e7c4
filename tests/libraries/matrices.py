"""Seeded, well-conditioned matrices."""

import numpy as np


def random(shape, dtype="f8", seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, shape)
    return (x + 1j * rng.uniform(-1, 1, shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def regular(shape, dtype="f8", seed=0):
    """Dominated by a cyclic shift, so that elimination must exchange rows."""
    n = shape[-1]
    return (random(shape, dtype, seed) + np.sqrt(4 * n) * np.roll(np.eye(n), 1, 0)).astype(dtype)


def adjoint(a):
    return a.mT.conj()


def definite(shape, dtype="f8", seed=0):
    a = regular(shape, dtype, seed)
    return a @ adjoint(a)
