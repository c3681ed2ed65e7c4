"""What the compiled back ends share: a Program's Plan, and the pacing of its slices."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from codegen.backends.executable import Pass, Plan
from codegen.emit import outline
from codegen.emit.control import HEADER
from codegen.graph.node import Type
from codegen.schedule import traffic
from codegen.schedule.program import Block, Call, If, Kernel, Loop, Program, Wavefront, accesses

SLICE_SECONDS = 0.1  # Python sees Ctrl-C, and a display gets its GPU back, this often


def iteration(program: Program) -> Block:
    """The body of the costliest outermost loop, or else the whole program."""
    bodies = [loop.body for loop in traffic.outer_loops(program.body)]
    return max(bodies, key=traffic.moved_bytes, default=program.body)


def _surroundings(block: Block, within: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """For each pass, the loops and branches that it lies in."""
    for each in block:
        if isinstance(each, Kernel | Call):
            yield within
        elif isinstance(each, Loop):
            yield from _surroundings(each.body, (*within, f"in the loop at {each.origin.short}"))
        elif isinstance(each, If):
            yield from _surroundings(each.then, (*within, "if true"))
            yield from _surroundings(each.otherwise, (*within, "if false"))
        elif isinstance(each, Wavefront):
            yield from _surroundings(each.body, within)


def _passes(program: Program) -> Iterator[Pass]:
    details = outline.arrays(program), _surroundings(program.body)
    for (each, name), (reads, writes), within in zip(program.passes.items(), *details, strict=True):
        moved = tuple(reads), tuple(writes), traffic.pass_bytes(each)
        is_library = isinstance(each, Call)
        yield Pass(name, outline.summary(each), *moved, each.origins, is_library, within)


def _roles(program: Program) -> dict[str, tuple[str, Type]]:
    roles = {b: "array" for each in program.passes for part in accesses(each) for b in part}
    last = {b.slot: b for each in program.passes for b in accesses(each)[1]}
    roles |= {last[b.slot]: "result" for b in program.results if b.slot in last}
    roles |= dict.fromkeys(program.arguments, "argument")
    return {b.name: (role, Type(b.shape, b.dtype)) for b, role in roles.items()}


def plan(
    program: Program, backend: str, source: str, note: str, scratch: int = 0, syncs: float = 0
) -> Plan:
    held = sum(buffer.nbytes for buffer in (*program.arguments, *program.memory.fresh))
    return Plan(
        backend=backend,
        outline=(*outline.legend(program), *outline.outline(program)),
        notes=(note,),
        passes=tuple(_passes(program)),
        kernels_per_iteration=len(traffic.passes(iteration(program))),
        bytes_per_iteration=traffic.moved_bytes(iteration(program)),
        peak_bytes=held + program.memory.arena_bytes + scratch,
        host_syncs_per_iteration=syncs,
        source=source,
        arrays=_roles(program),
    )


class Results:
    """Finds a call's results among the arrays of its arguments and its fresh slots."""

    def __init__(self, program: Program, types: Sequence[Type]) -> None:
        wanted = {result.slot: type for result, type in zip(program.results, types, strict=True)}
        self.fresh_types = [wanted.get(b) or Type(b.shape, b.dtype) for b in program.memory.fresh]
        self._places = [(program.slots.index(slot), type) for slot, type in wanted.items()]
        self._starts = [k for k, _ in self._places]
        rotation = program.memory.rotation
        self.may_move = any(slot in rotation or slot in program.arguments for slot in wanted)

    def collect(self, arrays: Sequence[Any], pointers: Sequence[int], state: Any) -> list[Any]:
        """`arrays` started out at `pointers`, and `state` says where the slots ended up."""
        if not self.may_move:
            return [*map(arrays.__getitem__, self._starts)]
        # An empty array may have any address, even a donated array's.
        at = {pointer: k for k, pointer in enumerate(pointers) if arrays[k].size}
        found = [at[state[len(HEADER) + k]] if type.size else k for k, type in self._places]
        return [_as_type(arrays[k], type) for k, (_, type) in zip(found, self._places, strict=True)]


def _as_type(array: Any, type: Type) -> Any:
    """The same bytes. A slot knows neither axes of length one nor complex numbers."""
    if (array.shape, array.dtype) == type:
        return array
    return array.reshape(-1).view(type.dtype).reshape(type.shape)


class Pace:
    """Learns how much work makes one slice. It starts from a low guess, or stays at nothing."""

    def __init__(self, guess: int) -> None:
        self.fuel = guess

    def learn(self, began: float) -> None:
        """From a slice that began at this time and used all its fuel."""
        factor = min(1.25 * SLICE_SECONDS / max(time.perf_counter() - began, 1e-6), 64)
        self.fuel = min(round(self.fuel * factor) or bool(self.fuel), 2**60)
