"""Describes a Program as a Plan."""

from collections.abc import Iterator

from codegen.backends.executable import Pass, Plan
from codegen.emit import outline
from codegen.graph.node import Type
from codegen.schedule import traffic
from codegen.schedule.program import Block, Call, If, Kernel, Loop, Program, Wavefront, accesses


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
