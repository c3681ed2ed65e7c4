"""Library solvers beside the bare iterations of `workloads`, which have no test and no history."""

import functools

import lazytensor as lt
from benchmarks import workloads
from benchmarks.harness import Contender
from benchmarks.inverse.solvers import our_denoising, ours
from benchmarks.problems import Problem
from benchmarks.topics import Case, Setting, contender


def _beside_bare_loop(setting: Setting, problem: Problem, library: Contender) -> Case:
    def by_hand():
        loop, arguments = (
            problem.jit(setting.backend),
            setting.placed((problem.state, problem.data)),
        )
        return lambda: loop(*arguments)[:1]

    contenders = [library, contender("lazytensor by hand", by_hand)]
    targets = {"lazytensor by hand": 1 / 1.15}
    return Case(problem.name, problem.iterations, lambda: problem.eager()[:1], contenders, targets)


def fista(rows: int, columns: int, iterations: int, setting: Setting) -> Case:
    if not setting.is_full:
        rows, columns, iterations = rows // 16, columns // 64, 5
    name = f"FISTA, {rows} x {columns}, float32"
    problem = Problem(name, workloads.fista_step, iterations, *workloads.make_lasso(rows, columns))
    a, b, step, weight = problem.data
    arguments = lt.loss.LeastSquares(a, b), lt.prox.L1(weight), problem.state[0]
    library = ours(setting, iterations, lt.solvers.fista, *arguments, step=step, restart=None)
    return _beside_bare_loop(setting, problem, library)


def chambolle_pock(setting: Setting) -> Case:
    side, iterations = (512, 500) if setting.is_full else (12, 5)
    name = f"Chambolle-Pock, {side}², float32"
    problem = Problem(name, workloads.tv_step, iterations, *workloads.make_tv(side))
    return _beside_bare_loop(setting, problem, our_denoising(setting, iterations, *problem.data))


CASES = (
    functools.partial(fista, 64, 256, 5000),
    functools.partial(fista, 1024, 2048, 500),
    chambolle_pock,
)
