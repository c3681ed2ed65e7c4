"""The checker accepts what the scheduler makes, and refuses each way of spoiling it."""

from dataclasses import replace

import numpy as np
import pytest

import lazytensor as lt
from benchmarks.problems import load
from codegen.schedule.hazards import HazardError, check_hazards
from codegen.schedule.program import (
    Barrier,
    Partition,
    Swap,
    Wavefront,
    kernels_in,
    map_blocks,
    walk,
)
from codegen.schedule.traffic import outer_loops


def edited(program, edit):
    """`program` with each statement replaced by the list `edit(statement)`."""

    def visit(block):
        return tuple(new for each in block for new in edit(map_blocks(each, visit)))

    return replace(program, body=visit(program.body))


@pytest.fixture
def program_of(executables, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "4")

    def plan(name):
        problem = load(name)
        problem.jit("cpu").explain(problem.state, problem.data)
        check_hazards(executables[-1].planner.program)
        return executables[-1].planner.program

    return plan


@pytest.mark.parametrize("name", ["cg_large", "lasso_large", "sinkhorn"])
def test_every_barrier_in_a_loop_is_needed(name, program_of):
    program = program_of(name)
    (loop,) = outer_loops(program.body)
    barriers = [each for each in loop.body if isinstance(each, Barrier)]
    assert len(barriers) == len(kernels_in(loop.body)) >= 2
    for barrier in barriers:
        with pytest.raises(HazardError, match="barrier is missing"):
            check_hazards(edited(program, lambda each, gone=barrier: [each] * (each is not gone)))


def test_a_missing_swap_is_found(program_of):
    with pytest.raises(HazardError, match="read after it was overwritten"):
        check_hazards(
            edited(program_of("heat"), lambda each: [each] * (not isinstance(each, Swap)))
        )


def test_a_stencil_in_place_is_found(program_of, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_DISABLE", "tile")
    program = program_of("heat")
    (swap,) = (each for each in walk(program.body) if isinstance(each, Swap))
    swap.second.overwrites = swap.first
    with pytest.raises(HazardError, match="where it writes"):
        check_hazards(program)


def test_live_arrays_that_share_memory_are_found(executables):
    def two_temporaries(u):
        v, w = lt.exp(u), lt.sin(u)
        return v * v[::-1] + w * w[::-1]

    lt.jit(two_temporaries, backend="cpu").explain(np.empty(100_000))
    program = executables[-1].planner.program
    assert len(program.memory.offsets) == 2
    memory = replace(program.memory, offsets=dict.fromkeys(program.memory.offsets, 0))
    with pytest.raises(HazardError, match="same memory"):
        check_hazards(replace(program, memory=memory))


def test_a_wavefront_that_misses_a_dependence_is_found(program_of):
    program = program_of("gray_scott")
    first = kernels_in(program.body)[0]
    for edit in (
        lambda each: [replace(each, periodic=False) if isinstance(each, Wavefront) else each],
        lambda each: [replace(each, partition=Partition(7, 7)) if each is first else each],
    ):
        with pytest.raises(HazardError, match="wavefront"):
            check_hazards(edited(program, edit))
