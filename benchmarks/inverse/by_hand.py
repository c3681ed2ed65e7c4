"""Library solvers beside the loops of `workloads`, bare and with a stopping test and history."""

import functools

import lazytensor as lt
from benchmarks import workloads
from benchmarks.harness import Contender
from benchmarks.inverse.solvers import our_denoising, ours
from benchmarks.problems import Problem
from benchmarks.topics import Case, Setting, contender


def _lasso_cost(old, new, data):
    return new[3] + data[3] * lt.sum(abs(new[0]))


def _tv_cost(old, new, data):
    (noisy, weight), u = data, old[1]
    down = lt.pad(u[1:] - u[:-1], ((0, 1), (0, 0)))
    right = lt.pad(u[:, 1:] - u[:, :-1], ((0, 0), (0, 1)))
    return lt.sum((new[0] - noisy) ** 2) / 2 + weight * lt.sum(lt.sqrt(down**2 + right**2))


def _monitored(problem: Problem, cost, backend: str):
    def solve(state, data, tol=0.0):
        def iterate(loop):
            old, k, _, history = loop
            new = problem.step(lt, old, data)
            change = lt.linalg.norm(new[0] - old[0]) / lt.linalg.norm(new[0])
            return new, k + 1, change, history.at[k].set(cost(old, new, data))

        def goes_on(loop):
            return (loop[1] < problem.iterations) & (loop[2] >= tol)

        history = lt.zeros(problem.iterations, state[0].dtype)
        state, *_, history = lt.while_loop(goes_on, iterate, (state, 0, lt.inf, history))
        return state[0], history

    return lt.jit(solve, backend=backend)


def _beside_loops(setting: Setting, problem: Problem, cost, library: Contender) -> Case:
    def by_hand(loop):
        arguments = setting.placed((problem.state, problem.data))
        return lambda: loop(*arguments)[:1]

    loops = {
        "by hand, monitored": _monitored(problem, cost, setting.backend),
        "by hand, bare": problem.jit(setting.backend),
    }
    contenders = [library, *(contender(k, functools.partial(by_hand, f)) for k, f in loops.items())]
    targets = dict.fromkeys(loops, 1 / 1.15)
    return Case(problem.name, problem.iterations, lambda: problem.eager()[:1], contenders, targets)


def fista(rows: int, columns: int, iterations: int, setting: Setting) -> Case:
    if not setting.is_full:
        rows, columns, iterations = rows // 16, columns // 64, 5
    name = f"FISTA, {rows} x {columns}, float32"
    problem = Problem(name, workloads.fista_step, iterations, *workloads.make_lasso(rows, columns))
    a, b, step, weight = problem.data
    arguments = lt.loss.LeastSquares(a, b), lt.prox.L1(weight), problem.state[0]
    library = ours(setting, iterations, lt.solvers.fista, *arguments, step=step, restart=None)
    return _beside_loops(setting, problem, _lasso_cost, library)


def chambolle_pock(setting: Setting) -> Case:
    side, iterations = (512, 500) if setting.is_full else (12, 5)
    name = f"Chambolle-Pock, {side}², float32"
    problem = Problem(name, workloads.tv_step, iterations, *workloads.make_tv(side))
    library = our_denoising(setting, iterations, *problem.data)
    return _beside_loops(setting, problem, _tv_cost, library)


CASES = (
    functools.partial(fista, 64, 256, 5000),
    functools.partial(fista, 1024, 2048, 500),
    chambolle_pock,
)
