"""Runs a Program as native code, in slices between which Python can see Ctrl-C."""

from __future__ import annotations

import ctypes
import operator
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from codegen import threads
from codegen.alignment import PAGE, stagger
from codegen.backends import running
from codegen.backends.cpu import blas, machine, native, routines
from codegen.backends.cpu.blocks import address, allocator
from codegen.backends.cpu.launch import Launch
from codegen.backends.executable import Plan
from codegen.backends.records import Records
from codegen.backends.toolchain import Compiler, find_compiler
from codegen.emit.interface import FUEL, HEADER, RESUME, STATUS
from codegen.errors import out_of_memory
from codegen.graph.node import Graph, Type
from codegen.options import Options

if TYPE_CHECKING:
    from codegen.backends.cpu.planner import Planner

FIRST_FUEL = 50_000_000
CACHED_BYTES = 1 << 18
MOVABLE_BYTES = 1 << 25  # whoever donates a larger array may need the memory more than the speed


class CpuExecutable:
    def __init__(self, graph: Graph, options: Options) -> None:
        self._compiler, self._options, self._graph = find_compiler(), options, graph
        records = Records(graph, options, (machine.description(options), blas.identity()))
        self.launch = records.get("cpu", lambda: self.planner.launch())

    @threads.lazy
    def planner(self) -> Planner:
        from codegen.backends.cpu.planner import Planner  # which takes longer than a warm start

        return Planner(self._graph, self._options)

    @threads.lazy
    def _binary(self) -> _Binary:
        return _Binary(self.launch, self._compiler, self._options)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return self._binary.run(arguments)

    def plan(self) -> Plan:
        return self.planner.plan(self.launch)

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        launch = self.planner.launch(profiling=True)
        binary = _Binary(launch, self._compiler, self._options)
        state = (ctypes.c_int64 * launch.unit.cells)()
        on_host: dict[str, list[float]] = defaultdict(list)
        binary.run(arguments, state, on_host)
        timers, names = iter(state[binary.filled :]), self.planner.program.passes
        totals = {name: (next(timers), next(timers) / 1e9) for name in names.values()}
        return totals | {name: (len(times), sum(times)) for name, times in on_host.items()}


class _Binary:
    def __init__(self, launch: Launch, compiler: Compiler, options: Options) -> None:
        unit, team, called = launch.unit, launch.team, launch.native_calls
        self._failures, self._results = launch.failures, launch.results
        self._offsets = launch.offsets
        self._nbytes = launch.offsets[-1] + sum(x.nbytes for x in launch.results.fresh_types)
        machine.check_memory(self._nbytes)
        flags = native.flags(options.fastmath), native.gcc_flags(unit.source)
        parts = min(unit.parts, machine.own_cores())
        self._library = compiler.load(unit.source, *flags, sizes=unit.sizes, parts=parts)
        natives = list(filter(None, (routines.planned(each, team) for each in called)))
        uses_blas = any(each.uses_blas for each in natives)
        controls = blas.thread_controls() if uses_blas and team > 1 else None
        job = team, not options.stress, controls or ()
        self._launch = native.launcher(compiler, self._library, *job)
        if uses_blas and not controls:  # one member calls it, and it shares the work out itself
            teams = (1 if each.uses_blas else team for each in natives)
            natives = list(filter(None, map(routines.planned, called, teams)))
        self._routines = [each.bind(compiler) for each in natives]
        self._calls = launch.host_calls
        self._pace = running.Pace(FIRST_FUEL * (not options.stress))
        self._fresh = [allocator(t, stagger(k)) for k, t in enumerate(self._results.fresh_types)]
        nbytes = launch.offsets[-1] + team * unit.scratch_bytes
        nbytes = max(nbytes, PAGE * bool(called))  # a smaller array is not aligned for vectors
        self._arena = allocator(Type((nbytes,), np.dtype(np.uint8)), 0) if nbytes else None
        self._cells = [cell for each in self._routines for cell in each.cells]
        self._state = ctypes.c_int64 * unit.cells
        self.filled = len(HEADER) + launch.slots + 1 + len(self._cells)
        self._fill = struct.Struct(f"{self.filled}q").pack_into
        sizes = ((k, launch.looped_bytes[k]) for k in sorted(options.donated))
        self._movable = [k for k, nbytes in sizes if PAGE <= nbytes <= MOVABLE_BYTES]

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
            pooled = tuple(map(address(arena).__add__, pooled))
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
                    times[call.name].append(time.perf_counter() - began)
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
