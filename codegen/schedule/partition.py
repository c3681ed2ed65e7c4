"""Divides each kernel's rows into chunks, and gives reductions across rows a result for each chunk.

Chunks are fixed when the program is compiled, so the order of a sum does not depend on which
member happens to take which chunk.
"""

import functools
from dataclasses import replace

from codegen.graph.elementwise import SHORT_REDUCTION
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import program as pg
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.target import Target

LONG_LINE = 32  # of partial results, which are then added by a loop however few they are


def partition(block: pg.Block, target: Target, team: int, buffers: Buffers) -> pg.Block:
    # For each stand-in that lowering made: the real partial results, and their fold.
    partials: dict[Buffer, tuple[Buffer, str]] = {}

    def divided(write: pg.Write, chunks: int) -> pg.Write:
        assert write.fold
        # One chunk still gets its dimension, so that a scalar's partial result is in memory.
        buffer = buffers.new((chunks, *write.buffer.shape), write.buffer.dtype)
        partials[write.buffer] = buffer, write.fold
        return write._replace(
            buffer=buffer, index=(ix.axis(ix.CHUNK, max(chunks, 2)), *write.index)
        )

    def combining(sweep: pg.Sweep) -> pg.Sweep:
        write = sweep.writes[0]
        if write.value.op != "load" or write.value.payload not in partials:
            return sweep
        buffer, fold = partials[write.value.payload]
        chunks, last = buffer.shape[0], len(sweep.box)
        if chunks > SHORT_REDUCTION or (chunks > 1 and sweep.box[-1] > LONG_LINE):
            value = ex.load(buffer, (ix.axis(last, chunks), *write.index))
            folding = write._replace(value=value, fold=fold)
            return pg.Sweep((*sweep.box, chunks), (folding,), frozenset([last]), chunk_axis=last)
        parts = (ex.load(buffer, (ix.fixed(k), *write.index)) for k in range(chunks))
        value = functools.reduce(functools.partial(ex.apply, fold, buffer.dtype), parts)
        return pg.Sweep(sweep.box, (write._replace(value=value),))

    def partitioned(kernel: pg.Kernel, team: int) -> pg.Kernel:
        if isinstance(kernel, pg.Members):
            return kernel
        if kernel.ordered:
            return target.partition(kernel, team, buffers)
        kernel = replace(kernel, sweeps=tuple(map(combining, kernel.sweeps)))
        kernel = target.partition(kernel, team, buffers)
        new = {write: divided(write, kernel.chunks) for write in kernel.partials}
        sweeps = (replace(x, writes=tuple(new.get(w, w) for w in x.writes)) for x in kernel.sweeps)
        return replace(kernel, sweeps=tuple(sweeps))

    def visit(statements: pg.Block, is_alone: bool, in_loop: bool) -> pg.Block:
        done: list[pg.Statement] = []
        for statement in statements:
            if isinstance(statement, pg.Kernel):
                done.append(partitioned(statement, 1 if is_alone else team))
            elif isinstance(statement, pg.Assign) and statement.value.payload in partials:
                buffer, fold = partials[statement.value.payload]
                done.append(pg.Combine(statement.scalar, fold, buffer))
                if in_loop and not is_alone and (team > 1 or target.is_general):
                    # Two buffers: a fast member may write the next partial while a slow one reads.
                    done.append(pg.Swap(buffer, buffers.new(buffer.shape, buffer.dtype)))
            else:
                inside = in_loop or isinstance(statement, pg.Loop)
                alone = is_alone or (isinstance(statement, pg.Loop) and statement.is_alone)
                inner = functools.partial(visit, is_alone=alone, in_loop=inside)
                done.append(pg.map_blocks(statement, inner))
        return tuple(done)

    return visit(block, is_alone=False, in_loop=False)
