"""Stochastic ensembles with a noise for each state, by lazytensor and by Diffrax."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from benchmarks import ode_sweeps
from benchmarks.harness import Runner, Unavailable


class Ensemble(NamedTuple):
    """Over the span from 0 to 1."""

    drift: Callable
    diffusion: Callable
    y0: tuple[float, ...]
    members: int
    steps: int
    method: str
    rival: str  # Diffrax's of the same strong order


def lorenz(members: int, steps: int) -> Ensemble:
    def drift(t, y, p):
        return ode_sweeps.lorenz(t, y, 28.0)

    return Ensemble(
        drift, lambda t, y, p: 0.3 * y, (1.0, 1.0, 1.0), members, steps, "euler", "Euler"
    )


def double_well(members: int, steps: int) -> Ensemble:
    """Two coupled particles, with additive noise."""

    def drift(t, y, p):
        return 4 * y[0] * (1 - y[0] * y[0]) + y[1], 4 * y[1] * (1 - y[1] * y[1]) + y[0]

    def diffusion(t, y, p):
        return np.array([1.0, 2.0])

    return Ensemble(drift, diffusion, (0.5, -0.5), members, steps, "sriw1", "SRA1")


def lazytensor(ensemble: Ensemble, backend: str) -> Runner:
    drift, diffusion, y0, members, steps, method, _ = ensemble
    options = {"dt": 1 / steps, "key": 0, "members": members, "method": method, "backend": backend}
    return Runner(
        lambda: lt.to_host(lt.ode.sde(drift, diffusion, (0, 1), y0, **options).y_end), np.asarray
    )


def diffrax(ensemble: Ensemble, platform: str) -> Runner:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the GPU is shared
    import diffrax
    import jax
    import lineax

    try:
        device = jax.devices(platform)[0]
    except RuntimeError as error:
        raise Unavailable(f"this JAX has no {platform} device") from error
    area = diffrax.BrownianIncrement if ensemble.rival == "Euler" else diffrax.SpaceTimeLevyArea

    def diffusion(t, y, p):
        return lineax.DiagonalLinearOperator(jax.numpy.asarray(ensemble.diffusion(t, y, p)))

    def last_state(key):
        path = diffrax.UnsafeBrownianPath((len(ensemble.y0),), key, area)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(ensemble.drift(t, y, p))),
            diffrax.ControlTerm(diffusion, path),
        )
        solver, y0 = getattr(diffrax, ensemble.rival)(), jax.numpy.array(ensemble.y0)
        options = {
            "adjoint": diffrax.ForwardMode(),
            "max_steps": ensemble.steps + 1,
            "throw": False,
        }
        return diffrax.diffeqsolve(terms, solver, 0.0, 1.0, 1 / ensemble.steps, y0, **options).ys[0]

    last_states = jax.jit(jax.vmap(last_state))
    keys = jax.device_put(jax.random.split(jax.random.key(0), ensemble.members), device)

    def run():
        with jax.enable_x64():
            return last_states(keys).block_until_ready()

    return Runner(run, np.asarray)
