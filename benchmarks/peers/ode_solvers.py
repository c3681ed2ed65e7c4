"""lazytensor, Diffrax and numbalsoda on a sweep. Each gives a function from rtol to a Runner."""

import os
from collections.abc import Callable

import numpy as np

import lazytensor as lt
from benchmarks.harness import Runner, Unavailable
from benchmarks.ode_sweeps import Sweep
from benchmarks.peers import gpu
from codegen.backends.cpu.machine import thread_limit
from codegen.backends.registry import DEVICE_BACKENDS

Solver = Callable[[float], Runner]

MAX_STEPS = 1_000_000
DIFFRAX_ADJOINT_STEPS = 512  # its checkpoints grow with the bound, so that is kept tight


def compiled(method: str, backend: str, sweep: Sweep):
    """The function of (parameters, rtol), and the parameters where it runs."""

    def last_states(parameters, rtol):
        options = {"over": "p", "method": method, "rtol": rtol, "atol": rtol * sweep.floor}
        return lt.ode.ensemble(sweep.rhs, (0, sweep.end), sweep.y0, parameters, **options).y_end

    answers = lt.grad(lambda *args: last_states(*args).sum()) if sweep.gradient else last_states
    on_device = backend in DEVICE_BACKENDS
    parameters = lt.to_device(sweep.parameters, backend) if on_device else sweep.parameters
    return lt.jit(answers, backend=backend), parameters


def lazytensor(method: str, backend: str, sweep: Sweep) -> Solver:
    answers, parameters = compiled(method, backend, sweep)

    def run(rtol: float):
        result = answers(parameters, rtol)
        gpu.synchronise(backend)
        return result

    return lambda rtol: Runner(lambda: run(rtol), lt.to_host)


def diffrax(method: str, platform: str, sweep: Sweep) -> Solver:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the GPU is shared
    import diffrax
    import jax

    try:
        device = jax.devices(platform)[0]
    except RuntimeError as error:
        raise Unavailable(f"this JAX has no {platform} device") from error

    def last_state(p, rtol):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(sweep.rhs(t, y, p))),
            getattr(diffrax, method)(),
            0.0,
            sweep.end,
            None,
            jax.numpy.array(sweep.y0),
            p,
            stepsize_controller=diffrax.PIDController(rtol, rtol * sweep.floor),
            max_steps=DIFFRAX_ADJOINT_STEPS if sweep.gradient else MAX_STEPS,
            throw=False,
        ).ys[0]

    answer = jax.grad(lambda *args: last_state(*args).sum()) if sweep.gradient else last_state
    answers = jax.jit(jax.vmap(answer, (0, None)))
    with jax.enable_x64():
        parameters = jax.device_put(sweep.parameters, device)

    def run(rtol: float):
        with jax.enable_x64():
            return answers(parameters, rtol).block_until_ready()

    return lambda rtol: Runner(lambda: run(rtol), np.asarray)


def numbalsoda(sweep: Sweep) -> Solver:
    """LSODA on as many threads as lazytensor has."""
    import numba
    from numbalsoda import lsoda, lsoda_sig

    numba.set_num_threads(min(thread_limit(), numba.config.NUMBA_NUM_THREADS))
    rhs, y0, times = numba.njit(sweep.rhs), np.array(sweep.y0), np.array([0, sweep.end])

    @numba.cfunc(lsoda_sig)
    def write_slope(t, y, slope, p):
        for k, value in enumerate(rhs(t, y, p[0])):
            slope[k] = value

    @numba.njit(parallel=True)
    def last_states(address, parameters, rtol, atol):
        states = np.empty((len(parameters), len(y0)))
        for k in numba.prange(len(parameters)):
            states[k] = lsoda(address, y0, times, parameters[k : k + 1], rtol, atol, MAX_STEPS)[0][
                1
            ]
        return states

    def run(rtol: float):
        return last_states(write_slope.address, sweep.parameters, rtol, rtol * sweep.floor)

    return lambda rtol: Runner(lambda: run(rtol), np.asarray)
