"""Schedules and prints a Graph for the CPU."""

from codegen.backends import planning, running
from codegen.backends.cpu.emit import emit
from codegen.backends.cpu.launch import HostCall, Launch
from codegen.backends.cpu.target import target
from codegen.backends.executable import Plan
from codegen.emit import control
from codegen.emit.interface import HEADER
from codegen.graph.node import Graph
from codegen.options import Options
from codegen.schedule import schedule, traffic
from codegen.schedule.program import Call


class Planner:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.program = schedule(graph, target(options), options)
        self._options, self._types = options, [output.type for output in graph.outputs]

    def plan(self, launch: Launch) -> Plan:
        team, unit = launch.team, launch.unit
        note = f"It runs on {team} threads." if team > 1 else "It runs on one thread."
        return planning.plan(self.program, "cpu", unit.source, note, team * unit.scratch_bytes)

    def launch(self, profiling: bool = False) -> Launch:
        program = self.program

        def on_host(call: Call) -> HostCall:
            cells = (len(HEADER) + program.slots.index(each.slot) for each in call.arrays)
            return HostCall(program.passes[call], call.what, tuple(cells))

        has_loop, pauses = any(traffic.outer_loops(program.body)), control.pauses(program.body)
        return Launch(
            emit(program, self._options, profiling),
            program.team,
            len(program.slots),
            (*program.memory.offsets.values(), program.memory.arena_bytes),
            running.Results(program, self._types),
            tuple(each.nbytes * has_loop for each in program.arguments),
            program.failures,
            [call.what for call in program.native_calls],
            {k: on_host(each) for k, each in enumerate(pauses, 1) if isinstance(each, Call)},
        )
