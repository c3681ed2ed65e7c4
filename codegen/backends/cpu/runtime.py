"""Runs a Program as native code, in slices between which Python can see Ctrl-C."""

from __future__ import annotations

import ctypes
import operator
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen import threads
from codegen.backends import planning
from codegen.backends.cpu import blas, machine, native, routines
from codegen.backends.cpu.blocks import address, allocator, view
from codegen.backends.cpu.emit import Unit, emit
from codegen.backends.cpu.target import target
from codegen.backends.executable import Plan
from codegen.backends.toolchain import find_compiler
from codegen.emit import control
from codegen.emit.control import FUEL, HEADER, RESUME, STATUS
from codegen.errors import out_of_memory
from codegen.graph.node import Graph, Type
from codegen.options import Options
from codegen.schedule import schedule, traffic
from codegen.schedule.memory import PAGE, stagger
from codegen.schedule.program import Call, Kernel, Program

FIRST_FUEL = 50_000_000
CACHED_BYTES = 1 << 18
MOVABLE_BYTES = 1 << 25  # whoever donates a larger array may need the memory more than the speed


class CpuExecutable:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.compiler, self.options = find_compiler(), options
        self.program = schedule(graph, target(options), options)
        self.types = [output.type for output in graph.outputs]
        self._unit = emit(self.program, options)

    @threads.lazy
    def _binary(self) -> _Binary:
        return _Binary(self, self._unit)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return self._binary.run(arguments)

    def plan(self) -> Plan:
        team = self.program.team
        note = f"It runs on {team} threads." if team > 1 else "It runs on one thread."
        scratch = team * self._unit.scratch_bytes
        return planning.plan(self.program, "cpu", self._unit.source, note, scratch)

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        unit = emit(self.program, self.options, profiling=True)
        binary, state = _Binary(self, unit), (ctypes.c_int64 * unit.cells)()
        on_host: dict[Kernel | Call, list[float]] = defaultdict(list)
        binary.run(arguments, state, on_host)
        timers, names = iter(state[binary.filled :]), self.program.passes
        totals = {name: (next(timers), next(timers) / 1e9) for name in names.values()}
        return totals | {names[call]: (len(times), sum(times)) for call, times in on_host.items()}


class _HostCall:
    def __init__(self, statement: Call, program: Program) -> None:
        self.statement, self._invocation = statement, statement.what
        cells = (len(HEADER) + program.slots.index(each.slot) for each in statement.arrays)
        self._places = list(zip(cells, statement.what.types, strict=True))

    def run(self, state: Any, views: dict[tuple[int, Type], Any]) -> None:
        """`views` lasts as long as the memory does, which saves making them in every iteration."""
        keys = [(state[cell], type) for cell, type in self._places]
        for key in keys:
            if key not in views:
                views[key] = view(*key)
        self._invocation.run(np, [views[key] for key in keys])


class _Binary:
    def __init__(self, planned: CpuExecutable, unit: Unit) -> None:
        program, compiler, options = planned.program, planned.compiler, planned.options
        self._nbytes = program.memory.arena_bytes + sum(b.nbytes for b in program.memory.fresh)
        machine.check_memory(self._nbytes)
        flags = native.flags(options.fastmath), native.gcc_flags(unit.source)
        self._library = compiler.load(unit.source, *flags, sizes=unit.sizes)
        called = [each.what for each in program.native_calls]
        uses_blas = any(each.routine.uses_blas for each in called)
        controls = blas.thread_controls() if uses_blas and program.team > 1 else None
        job = program.team, not options.stress, controls or ()
        self._launch = native.launcher(compiler, self._library, *job)
        teams = (program.team if controls or not x.routine.uses_blas else 1 for x in called)
        natives = filter(None, map(routines.planned, called, teams))
        self._routines = [each.bind(compiler) for each in natives]
        self._pace = planning.Pace(0 if options.stress else FIRST_FUEL)
        self._failures, self._results = program.failures, planning.Results(program, planned.types)
        self._fresh = [allocator(t, stagger(k)) for k, t in enumerate(self._results.fresh_types)]
        arena_bytes = program.memory.arena_bytes
        nbytes = arena_bytes + program.team * unit.scratch_bytes
        nbytes = max(nbytes, PAGE * bool(called))  # a smaller array is not aligned for vectors
        self._arena = allocator(Type((nbytes,), np.dtype(np.uint8)), 0) if nbytes else None
        self._offsets = [*program.memory.offsets.values(), arena_bytes]  # the last is the scratch
        self._cells = [cell for each in self._routines for cell in each.cells]
        self._state = ctypes.c_int64 * unit.cells
        self.filled = len(HEADER) + len(program.slots) + 1 + len(self._cells)
        self._fill = struct.Struct(f"{self.filled}q").pack_into
        calls = ((k, x) for k, x in enumerate(control.pauses(program), 1) if isinstance(x, Call))
        self._calls = {k: _HostCall(call, program) for k, call in calls}
        has_loop = any(traffic.outer_loops(program.body))
        sizes = {k: program.arguments[k].nbytes for k in sorted(options.donated) if has_loop}
        self._movable = [k for k, nbytes in sizes.items() if PAGE <= nbytes <= MOVABLE_BYTES]

    def run(self, arguments: Sequence[Any], state: Any = None, times: Any = None) -> list[Any]:
        """Each call has its own state and memory, so any number may be in progress."""
        try:
            arrays = [*arguments, *map(operator.call, self._fresh)]
            arena = self._arena() if self._arena else None
        except MemoryError:
            raise out_of_memory(self._nbytes, "that much is not free") from None
        if self._movable:
            self._move_badly_placed(arrays)
        pointers, pooled, pace = [*map(address, arrays)], self._offsets, self._pace
        if arena is not None:
            pooled = [*map(address(arena).__add__, pooled)]
        state = self._state() if state is None else state
        self._fill(state, 0, 0, 0, pace.fuel, *pointers, *pooled, *self._cells)
        views: dict[tuple[int, Type], Any] = {}
        while True:
            began = time.perf_counter()
            was_cut_short = self._launch(state)
            if not state[RESUME]:
                break
            if call := self._calls.get(state[RESUME]):
                began = time.perf_counter()
                call.run(state, views)
                if times is not None:
                    times[call.statement].append(time.perf_counter() - began)
            elif not was_cut_short:
                pace.learn(began)
            state[FUEL] = pace.fuel
        if state[STATUS]:
            raise self._failures[state[STATUS] - 1].exception()
        return self._results.collect(arrays, pointers, state)

    def _move_badly_placed(self, arrays: list[Any]) -> None:
        """A loop runs up to twice as fast on a copy of a donated array that is small and straddles
        cache lines, or that is one of several to fall on the same cache sets.
        """
        offsets = [address(arrays[k]) % PAGE for k in self._movable]
        for k, offset in zip(self._movable, offsets, strict=True):
            array = arrays[k]
            rivals = sum((other - offset + 256) % PAGE < 512 for other in offsets)
            if rivals > 2 or (array.nbytes <= CACHED_BYTES and offset % machine.LINE_BYTES):
                place = stagger(len(self._fresh) + k)
                arrays[k] = allocator(Type(array.shape, array.dtype), place)()
                arrays[k][...] = array
