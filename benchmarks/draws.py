"""Times loops that draw random numbers, untouched under `lt.compile`, beside themselves."""

import functools
from collections.abc import Iterator

import numpy as np

import lazytensor as lt
from benchmarks.harness import Comparison
from benchmarks.topics import Case, Setting, contender

TITLE = "Random draws"
ABOUT = "Time per step with `strict=True`, beside Python running the same function and seed."


def metropolis(rng, x, steps):
    for _ in range(steps):
        proposal = x + rng.normal(0, 0.3, x.shape)
        if np.log(rng.random()) < (x @ x - proposal @ proposal) / 2:
            x = proposal
    return x


def langevin(rng, x, steps):
    for _ in range(steps):
        x = x + 0.01 * (x - x * x * x) + 0.05 * rng.standard_normal(x.shape)
    return x


PROGRAMS = (metropolis, 8, 5000), (langevin, 10_000, 200)  # with elements and steps


def _runner(function, start, steps):
    return lambda: (function(np.random.default_rng(0), start, steps),)


def _ours(function, start, steps, setting: Setting):
    compiled = lt.compile(function, backend=setting.backend, strict=True)
    return _runner(compiled, setting.placed(start), steps)


def comparisons(setting: Setting) -> Iterator[Comparison]:
    for function, *sizes in PROGRAMS:
        size, steps = sizes if setting.is_full else (8, 3)
        given = function, np.ones(size), steps
        contenders = [
            contender("lazytensor", functools.partial(_ours, *given, setting)),
            contender("NumPy", functools.partial(_runner, *given)),
        ]
        yield setting.compare(Case(function.__name__, steps, _runner(*given), contenders, {}))
