"""Each workload in plain NumPy under `lt.compile`, beside its `fori_loop` under `lt.jit`."""

import copy
from collections.abc import Callable, Iterator

import lazytensor as lt
from benchmarks import problems
from benchmarks.harness import Comparison, Contender, Runner
from benchmarks.peers.gpu import synchronise
from benchmarks.plain_workloads import PROGRAMS
from benchmarks.problems import Problem
from benchmarks.topics import Case, Setting
from benchmarks.workloads import Arrays

TITLE = "Plain NumPy"
ABOUT = (
    "The workloads with Python's loops and in-place updates under `lt.compile`, beside their "
    "`fori_loop`s under `lt.jit`. Time per iteration. A speed-up of 0.91 means 1.1 times its time."
)


def _runner(setting: Setting, problem: Problem, solve: Callable[..., Arrays]) -> Runner:
    """Every run gets a new state, even if it writes to none, so that all meet the same caches."""
    state, data = [], setting.placed(problem.data)

    def reset():
        state[:] = setting.placed(copy.deepcopy(problem.state))
        synchronise(setting.backend)

    def run():
        result = solve(tuple(state), data)
        synchronise(setting.backend)
        return result

    return Runner(run, lt.to_host, reset)


def _case(setting: Setting, problem: Problem) -> Case:
    compiled = lt.compile(PROGRAMS[problem.name], backend=setting.backend, strict=True)

    def plain(state, data):
        return compiled(*state, *data, problem.iterations)

    def contender(name, solve):
        return Contender(name, lambda _: {"": lambda: _runner(setting, problem, solve)})

    contenders = contender("lazytensor", plain), contender("lt.jit", problem.jit(setting.backend))
    return Case(problem.name, problem.iterations, problem.eager, contenders, {"lt.jit": 1 / 1.1})


def comparisons(setting: Setting) -> Iterator[Comparison]:
    for name in setting.names:
        problem = problems.load(name, "full" if setting.is_full else "small")
        yield setting.compare(_case(setting, problem))
