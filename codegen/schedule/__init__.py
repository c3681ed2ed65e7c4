"""From a Graph to a Program: which values are stored, in which kernels, and where."""

from itertools import zip_longest

from codegen.graph.node import Graph
from codegen.graph.optimise import optimise
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import ownership
from codegen.schedule.barriers import insert_barriers
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.hazards import check_hazards
from codegen.schedule.layout import new_stored
from codegen.schedule.lower import Context, lower
from codegen.schedule.members import MemberCompiler, Orders
from codegen.schedule.memory import plan_memory, with_fixed_calls
from codegen.schedule.partition import partition
from codegen.schedule.program import Assign, Block, Program, Put
from codegen.schedule.sharing import with_lone_loops
from codegen.schedule.target import Target
from codegen.schedule.wavefront import tile


def schedule(graph: Graph, target: Target, options: Options) -> Program:
    return scheduled(optimise(graph, options, target), target, options)


def scheduled(graph: Graph, target: Target, options: Options, orders: Orders = ()) -> Program:
    """Of a graph that is optimised. Its parameters lie in these `orders`, or else row-major."""
    buffers = Buffers()
    params = [new_stored(x, buffers, order) for x, order in zip_longest(graph.params, orders)]

    def in_memory(buffer: Buffer) -> Buffer:
        return buffer if buffer.shape else buffers.new((1,), buffer.dtype)

    arguments = [in_memory(param.buffer) for param in params]
    donated = [params[k].buffer for k in sorted(options.donated)]
    members = MemberCompiler(target, options, buffers, scheduled)
    context = Context(buffers, target, options, members)
    body, (_, *outputs) = lower(graph, params, donated, context)
    if options.enabled("inplace"):
        ownership.overwrite(body, outputs, donated)
    results = list(map(in_memory, outputs))
    # Scalars arrive and leave in memory, like arrays.
    inward = zip((param.buffer for param in params), arguments, strict=True)
    outward = zip(outputs, results, strict=True)
    block: Block = (
        *(Assign(value, ex.load(cell, (ix.ZERO,))) for value, cell in inward if not value.shape),
        *body,
        *(Put(cell, (ix.ZERO,), ex.load(value)) for value, cell in outward if not value.shape),
    )
    block = with_fixed_calls(block, buffers) if target.queues_ahead else block
    block = with_lone_loops(block, target.barrier_work)
    team = target.choose_team(block)
    block = partition(block, target, team, buffers)
    if target.caches and options.enabled("tile"):
        block = tile(block, target, team)
    memory = plan_memory(block, arguments, results, options)
    block = insert_barriers(block, memory)
    program = Program(block, tuple(arguments), tuple(results), memory, team)
    check_hazards(program)
    return program
