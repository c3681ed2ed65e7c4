"""Derivatives beside hand-written ones, and the time that ever larger graphs take to compile."""

import os
import time
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

import lazytensor as lt
from benchmarks import markdown as md
from benchmarks import topics, workloads
from benchmarks.harness import Comparison
from benchmarks.topics import Case, Setting, contender

TITLE = "Derivatives and large graphs"
ABOUT = (
    "A speed-up of 0.87 over a gradient written by hand means 1.15 times its time. The large "
    "graphs are unrolled maps, shifts and sums, timed to their first result with nothing cached."
)


def _logistic_by_grad(_, state, data):
    (w, velocity, _), (features, labels) = state, data

    def loss(w):
        return lt.mean(lt.log1p(lt.exp(-labels * (features @ w))))

    value, gradient = lt.value_and_grad(loss)(w)
    velocity = 0.9 * velocity - 0.5 * gradient
    return w + velocity, velocity, value


def _logistic(setting: Setting) -> Case:
    workload = (workloads.WORKLOADS if setting.is_full else workloads.SMALL)["logistic"]
    (state, data), count = workload.make(), workload.iterations
    placed = setting.placed((state, data))

    def compiled(step):
        def solve(state, data):
            return lt.fori_loop(0, count, lambda _, state: step(lt, state, data), state)

        run = lt.jit(solve, backend=setting.backend)
        return lambda: lambda: run(*placed)

    def eager(state=state):
        for _ in range(count):
            state = workload.step(np, state, data)
        return state

    ours, theirs = map(compiled, (_logistic_by_grad, workload.step))
    contenders = contender("lazytensor", ours), contender("by hand", theirs)
    return Case("logistic regression by grad", count, eager, contenders, {"by hand": 0.87})


def _energy(xp, loop, steps):
    def step(_, u):
        around = sum(xp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u + 0.1 * (around - 4 * u) + 1e-4 * u * (1 - u * u)

    return lambda u: xp.sum(loop(0, steps, step, u) ** 2)


def _reversed_stencil(setting: Setting) -> Comparison:
    side, steps = (256, 10_000) if setting.is_full else (8, 5)
    u = setting.placed(0.5 + workloads.normal(side, side) / 10)
    energy = _energy(lt, lt.fori_loop, steps)
    gradient, value = (lt.jit(f, backend=setting.backend) for f in (lt.grad(energy), energy))
    contenders = (
        contender("lazytensor", lambda: lambda: (gradient(u),)),
        contender("the value alone", lambda: lambda: (value(u),)),
    )
    name = f"gradient through {steps:,} steps of a {side}² stencil"
    comparison = setting.compare(Case(name, steps, lambda: None, contenders, {}))
    comparison.notes.append(f"peak memory {gradient.explain(u).peak_bytes / 1e6:.1f} MB")
    return comparison


def _first_call(setting: Setting, nodes: int) -> Comparison:
    salt = 1 + int.from_bytes(os.urandom(4)) / 2**40  # so that no cache has seen the source

    def unrolled(x):
        for shifts in [[0.1 * salt] * 8] * (nodes // 40):  # a `range` would stay a loop
            for shift in shifts:
                x = (x * x + x) * 0.3 + shift
            x = (x + lt.roll(x, 1)) / x.sum()
        return x

    run, x = lt.jit(unrolled, backend=setting.backend), setting.placed(np.ones(1000))
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # that the loop is unrolled
        lt.to_host(run(x))
    seconds = time.perf_counter() - began
    return Comparison(f"{nodes:,}", {"lazytensor": {"": seconds}}, facts={"nodes": nodes})


def comparisons(setting: Setting) -> Iterator[Comparison]:
    yield setting.compare(_logistic(setting))
    yield _reversed_stencil(setting)
    for nodes in (1000, 10_000, 100_000) if setting.is_full else (40,):
        yield _first_call(setting, nodes)


def table(found: Sequence[Comparison]) -> str:
    timed = [
        (c.name, c.seconds("lazytensor"), c.facts["nodes"]) for c in found if "nodes" in c.facts
    ]
    rows = [[name, md.duration(t), md.duration(t / nodes)] for name, t, nodes in timed]
    others = topics.speedups([c for c in found if "nodes" not in c.facts])
    return md.paragraphs(others, md.table(["Operations", "First call", "For each"], rows))
