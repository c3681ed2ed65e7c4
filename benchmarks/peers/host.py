"""Eager NumPy and lazytensor, on NumPy arrays."""

import numpy as np

from benchmarks.harness import Contender, Forms, Runner
from benchmarks.problems import Problem

NUMPY = Contender("NumPy", lambda problem: {"eager": lambda: Runner(problem.eager)})


def lazytensor(backend: str = "cpu", donate: bool = False) -> Contender:
    def build(problem: Problem) -> Runner:
        solve = problem.jit(backend, donate)
        if not donate:
            return Runner(lambda: solve(problem.state, problem.data))
        state = tuple(np.array(array) for array in problem.state)
        return Runner(lambda: solve(state, problem.data), reset=lambda: refill(state, problem))

    def forms(problem: Problem) -> Forms:
        return {"fori_loop, donated" if donate else "fori_loop": lambda: build(problem)}

    return Contender("lazytensor", forms)


def refill(state, problem: Problem) -> None:
    """Puts the starting values back into arrays that a run has overwritten."""
    for array, start in zip(state, problem.state, strict=True):
        array[...] = start
