"""Nested loops over scalars, with run-time bounds, beside the same loops under Numba."""

from collections.abc import Iterator

import numpy as np

import lazytensor as lt
from benchmarks.harness import Comparison
from benchmarks.topics import Case, Setting, contender

TITLE = "Scalar loop nests"
ABOUT = (
    "Nested `fori_loop`s over single elements, and a stencil with a stopping test, beside loops "
    "under Numba. Time per innermost iteration. A speed-up of 0.83 means 1.2 times its time."
)


def product(a, b, c, n):
    def element(i, j, c):
        return c.at[i, j].set(lt.fori_loop(0, n, lambda k, s: s + a[i, k] * b[k, j], 0.0))

    return lt.fori_loop(0, n, lambda i, c: lt.fori_loop(0, n, lambda j, c: element(i, j, c), c), c)


def plain_product(a, b, c, n):
    c = c.copy()
    for i in range(n):
        for j in range(n):
            s = 0.0
            for k in range(n):
                s += a[i, k] * b[k, j]
            c[i, j] = s
    return c


def edit_distances(a, b, table, n):
    def cell(i, j, t):
        moves = lt.minimum(t[i - 1, j], t[i, j - 1]) + 1
        return t.at[i, j].set(lt.minimum(moves, t[i - 1, j - 1] + (a[i - 1] != b[j - 1])))

    return lt.fori_loop(1, n, lambda i, t: lt.fori_loop(1, n, lambda j, t: cell(i, j, t), t), table)


def plain_edit_distances(a, b, table, n):
    t = table.copy()
    for i in range(1, n):
        for j in range(1, n):
            moves = min(t[i - 1, j], t[i, j - 1]) + 1
            t[i, j] = min(moves, t[i - 1, j - 1] + (a[i - 1] != b[j - 1]))
    return t


def relaxation(u, tol, n):
    def step(state):
        u, _, k = state
        new = u.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4)
        return new, abs(new - u).max(), k + 1

    return lt.while_loop(lambda state: (state[1] > tol) & (state[2] < n), step, (u, np.inf, 0))[0]


def plain_relaxation(u, tol, n):
    u, new = u.copy(), u.copy()
    for _ in range(n):
        change = 0.0
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                new[i, j] = (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]) / 4
                change = max(change, abs(new[i, j] - u[i, j]))
        u, new = new, u
        if change <= tol:
            break
    return u


def _relaxed(u, n):
    u = u.copy()
    for _ in range(n):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    return u


def _case(setting: Setting, name: str, steps: int, ours, plain, arguments, eager) -> Case:
    def with_lazytensor():
        program, placed = lt.jit(ours, backend=setting.backend), setting.placed(arguments)
        return lambda: (program(*placed),)

    def with_numba():
        import numba

        program = numba.njit(plain)
        return lambda: (program(*arguments),)

    contenders = [contender("lazytensor", with_lazytensor), contender("Numba", with_numba, "numba")]
    return Case(name, steps, lambda: (eager(),), contenders, {"Numba": 1 / 1.2})


def comparisons(setting: Setting) -> Iterator[Comparison]:
    rng, (n, length) = np.random.default_rng(0), (200, 1000) if setting.is_full else (4, 6)
    a, b = rng.random((2, n, n))
    given = a, b, np.zeros((n, n)), n
    yield setting.compare(
        _case(setting, f"Matrix product, {n}³", n**3, product, plain_product, given, lambda: a @ b)
    )
    edges = np.arange(length + 1)
    given = *rng.integers(0, 4, (2, length)), edges[:, None] + edges, length + 1
    name, functions = f"Edit distances, {length}²", (edit_distances, plain_edit_distances)
    yield setting.compare(
        _case(setting, name, length**2, *functions, given, lambda: plain_edit_distances(*given))
    )
    side, steps = (1536, 200) if setting.is_full else (8, 3)
    name, grid = f"Relaxation, {side}², tested in every step", rng.random((side, side))
    functions, points = (relaxation, plain_relaxation), steps * side**2
    yield setting.compare(
        _case(setting, name, points, *functions, (grid, 0.0, steps), lambda: _relaxed(grid, steps))
    )
