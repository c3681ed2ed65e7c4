"""lazytensor and CuPy on a GPU, with the data already there."""

import functools

import numpy as np

import lazytensor as lt
from benchmarks.harness import Contender, Forms, Runner, seconds_of
from benchmarks.isolation import environment
from benchmarks.peers import cupy_fused_steps
from benchmarks.problems import Problem


def synchronise(backend: str) -> None:
    if backend == "cuda":  # the simulator finishes its work before it returns
        import cupy

        cupy.cuda.Device().synchronize()


def lazytensor(backend: str, loop_form: str = "") -> Contender:
    """With no `loop_form`, the cost model chooses one."""

    def build(problem: Problem) -> Runner:
        solve = problem.jit(backend)
        arguments = lt.to_device((problem.state, problem.data), backend)

        def run():
            result = solve(*arguments)
            synchronise(backend)
            return result

        with environment(LAZYTENSOR_CUDA_LOOP=loop_form):  # read when the program is planned
            run()
        return Runner(run, lt.to_host)

    def forms(problem: Problem) -> Forms:
        return {"fori_loop": lambda: build(problem)}

    return Contender(f"lazytensor, {loop_form}" if loop_form else "lazytensor", forms)


def _cupy_runner(problem: Problem, fuse: bool) -> Runner:
    import cupy

    state, data = (tuple(map(cupy.asarray, arrays)) for arrays in (problem.state, problem.data))
    problem = problem._replace(state=state, data=data)
    if fuse:
        kind = problem.name.removesuffix("_small").removesuffix("_large")
        problem = problem._replace(step=getattr(cupy_fused_steps, kind)(cupy))

    def run():
        result = problem.eager(cupy)
        synchronise("cuda")
        return result

    return Runner(run, lambda result: tuple(map(cupy.asnumpy, result)))


CUPY = Contender("CuPy", lambda p: {"eager": functools.partial(_cupy_runner, p, False)}, "cupy")
CUPY_FUSE = Contender(
    "cupy.fuse", lambda p: {"by hand": functools.partial(_cupy_runner, p, True)}, "cupy"
)


def copy_bandwidth(backend: str, nbytes: int) -> float:
    """Bytes read and written per second by a copy within the device."""
    source, copies = lt.to_device(np.ones(nbytes // 4, np.float32), backend), 10

    def run():
        for _ in range(copies):
            source.copy()  # after the first, the pool has the memory ready
        synchronise(backend)

    return 2 * nbytes * copies / min(seconds_of(run) for _ in range(5))
