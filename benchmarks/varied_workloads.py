"""Workloads of other kinds than the reference ones, in ordinary NumPy idioms.

They check that speed carries over to other programs, so do not reword them to suit the compiler.
"""

import numpy as np

from benchmarks.workloads import Workload, normal


def _uniform(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).random(shape, np.float32)


def jacobi_3d_step(xp, state, data):
    """A Jacobi sweep for Poisson's equation in a box, whose faces keep their values."""
    (u,) = state
    (source,) = data
    new = xp.copy(u)
    new[1:-1, 1:-1, 1:-1] = (
        u[:-2, 1:-1, 1:-1]
        + u[2:, 1:-1, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, 1:-1, :-2]
        + u[1:-1, 1:-1, 2:]
        + source[1:-1, 1:-1, 1:-1]
    ) / 6
    return (new,)


def make_jacobi_3d(*shape: int):
    u = np.zeros(shape, np.float32)
    u[0] = 1
    return (u,), (normal(*shape) / 10,)


def gray_scott_step(xp, state, data):
    """Gray-Scott reaction and diffusion on a torus."""
    u, v = state
    feed, kill = data

    def laplacian(z):
        return xp.roll(z, 1, 0) + xp.roll(z, -1, 0) + xp.roll(z, 1, 1) + xp.roll(z, -1, 1) - 4 * z

    reaction = u * v * v
    return (
        u + 0.16 * laplacian(u) - reaction + feed * (1 - u),
        v + 0.08 * laplacian(v) + reaction - (feed + kill) * v,
    )


def make_gray_scott(*shape: int):
    u, v = 0.5 + _uniform(*shape) / 2, _uniform(*shape, seed=1) / 2
    return (u, v), (np.float32(0.035), np.float32(0.06))


def wave_step(xp, state, data):
    """Leapfrog for the acoustic wave equation, with a speed and a damping that vary in space."""
    previous, u = state
    courant, damping = data
    laplacian = xp.zeros_like(u)
    laplacian[1:-1, 1:-1] = (
        u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    )
    return u, (2 * u - (1 - damping) * previous + courant**2 * laplacian) / (1 + damping)


def make_wave(rows: int, columns: int):
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    pulse = np.exp(-20 * (x**2 + y**2)) * np.cos(columns / 8 * x)
    courant = 0.3 + 0.1 * np.floor(1.9 * (y + 1))  # layers of rock
    damping = np.maximum(np.maximum(abs(x), abs(y)) - 0.8, 0)  # a sponge along the edges
    pulse, courant, damping = (a.astype(np.float32) for a in (pulse, courant, damping))
    return (pulse, pulse.copy()), (courant, damping)


def colour_diffusion_step(xp, state, data):
    """Perona-Malik smoothing of an (H, W, 3) picture, whose channels share their edges."""
    (image,) = state
    (contrast,) = data

    def flux(gradient):
        return gradient / (1 + xp.sum(gradient**2, axis=2, keepdims=True) / contrast**2)

    down = xp.pad(flux(xp.diff(image, axis=0)), ((1, 1), (0, 0), (0, 0)))
    across = xp.pad(flux(xp.diff(image, axis=1)), ((0, 0), (1, 1), (0, 0)))
    return (image + 0.2 * (xp.diff(down, axis=0) + xp.diff(across, axis=1)),)


def make_colour_diffusion(rows: int, columns: int):
    patch = np.add.outer(np.arange(rows) // 24, np.arange(columns) // 32) % 5
    return (_uniform(5, 3)[patch] + normal(rows, columns, 3) / 20,), (np.float32(0.25),)


def nmf_step(xp, state, data):
    """Lee and Seung's multiplicative updates for non-negative matrix factorisation."""
    w, h = state
    (v,) = data
    h = h * (w.T @ v) / (w.T @ w @ h + 1e-9)
    w = w * (v @ h.T) / (w @ (h @ h.T) + 1e-9)
    return w, h


def make_nmf(rows: int, columns: int, rank: int):
    v = _uniform(rows, rank, seed=2) ** 4 @ _uniform(rank, columns, seed=3) ** 4
    return (_uniform(rows, rank), _uniform(rank, columns, seed=1)), (v,)


def pendulums_step(xp, state, data):
    """The midpoint rule for many damped pendulums, each driven at its own frequency."""
    angle, velocity, t = state
    frequency, dt = data

    def acceleration(angle, velocity, t):
        return 0.9 * xp.cos(frequency * t) - xp.sin(angle) - 0.5 * velocity

    half_angle = angle + dt / 2 * velocity
    half_velocity = velocity + dt / 2 * acceleration(angle, velocity, t)
    return (
        angle + dt * half_velocity,
        velocity + dt * acceleration(half_angle, half_velocity, t + dt / 2),
        t + dt,
    )


def make_pendulums(count: int):
    state = normal(count), normal(count, seed=1), np.float32(0)
    return state, (0.5 + _uniform(count), np.float32(0.05))


def nbody_step(xp, state, data):
    """Symplectic Euler for softened gravity between all pairs of bodies."""
    position, velocity = state
    mass, dt = data
    offset = position[None, :, :] - position[:, None, :]
    pull = mass * (xp.sum(offset**2, axis=2) + 0.01) ** -1.5
    velocity = velocity + dt * xp.sum(pull[:, :, None] * offset, axis=1)
    return position + dt * velocity, velocity


def make_nbody(bodies: int):
    state = normal(bodies, 3), normal(bodies, 3, seed=1) / 10
    return state, ((0.5 + _uniform(bodies)) / bodies, np.float32(0.01))


WORKLOADS = {
    "jacobi_3d": Workload(lambda: make_jacobi_3d(200, 200, 200), jacobi_3d_step, 20),
    "gray_scott": Workload(lambda: make_gray_scott(1024, 1024), gray_scott_step, 100),
    "wave": Workload(lambda: make_wave(1500, 2000), wave_step, 40),
    "colour_diffusion": Workload(
        lambda: make_colour_diffusion(720, 1280), colour_diffusion_step, 16
    ),
    "nmf": Workload(lambda: make_nmf(2000, 1500, 32), nmf_step, 30),
    "pendulums": Workload(lambda: make_pendulums(500_000), pendulums_step, 50),
    "nbody": Workload(lambda: make_nbody(1500), nbody_step, 8),
}

SMALL = {
    "jacobi_3d": Workload(lambda: make_jacobi_3d(16, 16, 32), jacobi_3d_step, 4),
    "gray_scott": Workload(lambda: make_gray_scott(32, 64), gray_scott_step, 8),
    "wave": Workload(lambda: make_wave(32, 64), wave_step, 6),
    "colour_diffusion": Workload(lambda: make_colour_diffusion(32, 64), colour_diffusion_step, 4),
    "nmf": Workload(lambda: make_nmf(64, 48, 8), nmf_step, 4),
    "pendulums": Workload(lambda: make_pendulums(2048), pendulums_step, 8),
    "nbody": Workload(lambda: make_nbody(64), nbody_step, 4),
}

ODD = {
    "jacobi_3d": Workload(lambda: make_jacobi_3d(11, 7, 37), jacobi_3d_step, 5),
    "gray_scott": Workload(lambda: make_gray_scott(29, 67), gray_scott_step, 7),
    "wave": Workload(lambda: make_wave(29, 67), wave_step, 7),
    "colour_diffusion": Workload(lambda: make_colour_diffusion(29, 67), colour_diffusion_step, 5),
    "nmf": Workload(lambda: make_nmf(67, 43, 5), nmf_step, 5),
    "pendulums": Workload(lambda: make_pendulums(2039), pendulums_step, 7),
    "nbody": Workload(lambda: make_nbody(67), nbody_step, 3),
}
