"""Runs a Program as native code, in slices between which Python can see Ctrl-C."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.backends import planning
from codegen.backends.cpu import machine, native
from codegen.backends.cpu.emit import Unit, emit
from codegen.backends.cpu.native import address
from codegen.backends.executable import Plan
from codegen.backends.toolchain import Compiler, find_compiler
from codegen.emit.control import FUEL, HEADER, RESUME, STATUS
from codegen.graph.node import Graph, Type
from codegen.options import Options
from codegen.schedule import schedule
from codegen.schedule.memory import PAGE, stagger
from codegen.schedule.program import Program

FIRST_FUEL = 50_000_000


class CpuExecutable:
    def __init__(self, graph: Graph, options: Options) -> None:
        self._compiler, self._options = find_compiler(), options
        self.program = schedule(graph, machine.target(options), options)
        self._types = [output.type for output in graph.outputs]
        self._unit = emit(self.program, options)

    def _build(self, unit: Unit) -> _Binary:
        return _Binary(self.program, unit, self._types, self._compiler, self._options)

    @functools.cached_property
    def _binary(self) -> _Binary:
        return self._build(self._unit)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return self._binary.run(arguments)

    def plan(self) -> Plan:
        team = self.program.team
        note = f"It runs on {team} threads." if team > 1 else "It runs on one thread."
        scratch = team * self._unit.scratch_bytes
        return planning.plan(self.program, "cpu", self._unit.source, [note], scratch)

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        binary = self._build(emit(self.program, self._options, profiling=True))
        binary.run(arguments)
        timers = iter(binary.idle[0].state[binary.idle[0].filled :])
        return {name: (next(timers), next(timers) / 1e9) for name in self.program.passes.values()}


class _Workspace:
    """The memory of one call in progress. It is kept, as first touching a page is slow."""

    def __init__(self, program: Program, unit: Unit) -> None:
        arena_bytes = program.memory.arena_bytes
        self.arena = native.placed(arena_bytes + program.team * unit.scratch_bytes, 0)
        base = address(self.arena)
        self.pointers = [
            base + offset for offset in (*program.memory.offsets.values(), arena_bytes)
        ]
        self.pointers += map(native.gemm_address, unit.products)
        self.state = (ctypes.c_int64 * unit.cells)()
        self.filled = len(HEADER) + len(program.slots) + 1 + len(unit.products)
        self.spares: dict[int, NDArray[Any]] = {}  # fresh slots' arrays that held no result


class _Binary:
    def __init__(
        self,
        program: Program,
        unit: Unit,
        types: Sequence[Type],
        compiler: Compiler,
        options: Options,
    ) -> None:
        self._program, self._unit = program, unit
        library = compiler.load(unit.source, native.flags(options.fastmath))
        self._entry = ctypes.cast(library.lt_run, ctypes.c_void_p)
        self._launch = native.launcher(compiler)
        self._team = program.team, machine.usable_cores(), not options.stress
        self._pace = planning.Pace(0 if options.stress else FIRST_FUEL)
        self._results = planning.Results(program, types)
        self.idle: list[_Workspace] = []

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        try:
            space = self.idle.pop()
        except IndexError:  # the first call, or another thread's is in progress
            space = _Workspace(self._program, self._unit)
        state, pace, spares = space.state, self._pace, space.spares
        arrays = [*arguments]
        for k, type in enumerate(self._results.fresh_types):
            arrays.append(spares.pop(k) if k in spares else _allocate(type, k))
        pointers = [*map(address, arrays)]
        state[: space.filled] = [0, 0, pace.fuel, *pointers, *space.pointers]
        while True:
            began = time.perf_counter()
            was_cut_short = self._launch(self._entry, state, *self._team)
            if not state[RESUME]:
                break
            if not was_cut_short:
                pace.learn(began)
            state[FUEL] = pace.fuel
        status = state[STATUS]
        results = [] if status else self._results.collect(arrays, pointers, state, spares)
        self.idle.append(space)
        if status:
            raise self._program.failures[status - 1].exception()
        return results


def _allocate(type: Type, number: int) -> NDArray[Any]:
    if type.nbytes < PAGE:
        return np.empty(*type)
    return native.placed(type.nbytes, stagger(number)).view(type.dtype).reshape(type.shape)
