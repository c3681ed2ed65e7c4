"""`jax.jit` of the whole loop, with the data already on JAX's device."""

import functools
import os

import numpy as np

from benchmarks.harness import Contender, Forms, Runner, Unavailable
from benchmarks.peers.immutable import Namespace, without_assignment
from benchmarks.problems import Problem


def contender(platform: str = "cpu") -> Contender:
    return Contender("JAX", functools.partial(_forms, platform), "jax")


def _forms(platform: str, problem: Problem) -> Forms:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the GPU is shared
    import jax

    try:
        device = jax.devices(platform)[0]
    except RuntimeError as error:
        raise Unavailable(f"this JAX has no {platform} device") from error
    jax.config.update("jax_enable_x64", any(a.dtype == np.float64 for a in problem.state))
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, like the others
    xp = Namespace(jax.numpy, updated=lambda array, index, value: array.at[index].set(value))
    step = without_assignment(problem.step)
    state, data = jax.device_put((problem.state, problem.data), device)

    def build(unroll: int) -> Runner:
        @jax.jit
        def solve(state, data):
            def body(_, state):
                return step(xp, state, data)

            return jax.lax.fori_loop(0, problem.iterations, body, state, unroll=unroll)

        return Runner(lambda: jax.block_until_ready(solve(state, data)), jax.device_get)

    # With two steps in the body, XLA can alternate buffers instead of copying the carry.
    return {"fori_loop": lambda: build(1), "fori_loop, unrolled twice": lambda: build(2)}
