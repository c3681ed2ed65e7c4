"""Describes a Program in words, for `explain` and for the comments of generated source."""

import itertools
from collections import Counter
from collections.abc import Iterator

from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import Type, toposort
from codegen.graph.primitives import UNBOUNDED
from codegen.schedule import program as pg
from codegen.schedule.buffer import Buffer

_FOLDS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}
_MAX_LISTED = 6


def _listed(items: list[str]) -> str:
    rest = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def sweep_summary(sweep: pg.Sweep) -> str:
    if isinstance(sweep, pg.Product):
        return f"{'x'.join(map(str, sweep.box))}: product" + " across rows" * (0 in sweep.folded)
    exprs = toposort(sweep.values)
    counts = Counter(x.op for x in exprs if x.op in ELEMENTWISE)
    operations = _listed([op if n == 1 else f"{n} {op}" for op, n in counts.most_common()])
    is_whole = len(sweep.folded) == len(sweep.box)
    extent = "" if is_whole else " across rows" if 0 in sweep.folded else " in each row"
    folds = [_FOLDS[write.fold] + extent for write in sweep.writes if write.fold]
    folds += ["gather"] * any(x.op == "load" and x.operands for x in exprs)
    folds += [f"{_FOLDS[x.payload.fold]} of segments" for x in exprs if x.op == "segment"]
    if isinstance(sweep, pg.Ordered):
        folds.append(f"running {_FOLDS[str(sweep.fold)]}" if sweep.is_running else "scatter")
    work = "; ".join(filter(None, [operations, _listed(folds)])) or "copy"
    sizes = (f"(up to {n})" if sweep.limit(k) else str(n) for k, n in enumerate(sweep.box))
    return f"{'x'.join(sizes)}: {work}"


def details(kernel: pg.Kernel) -> list[str]:
    if not isinstance(kernel, pg.Members):
        return list(map(sweep_summary, kernel.sweeps))
    if isinstance(kernel.code, pg.Program) and kernel.dealt_work:
        turns = pg.loops_in(kernel.code.body)
        lines = outline(kernel.code, turns[1].body, in_loop=True)
        return [f"independent iterations, dealt to {kernel.count} threads", *lines]
    if isinstance(kernel.code, pg.Program):
        how = f"each a program of {len(kernel.code.passes)} kernels on one thread or block"
    else:
        count = sum(isinstance(each, pg.Assign) for each in pg.walk(kernel.code))
        how = f"each {count} scalar operations in one lane or thread"
    return [f"{kernel.count} members, {how}"]


def summary(each: pg.Kernel | pg.Call) -> str:
    if isinstance(each, pg.Call):
        return f"library {each.what.routine.name} of {_listed([*map(str, each.what.operands)])}"
    return " | ".join(details(each)[: 1 if isinstance(each, pg.Members) else None])


def arrays(program: pg.Program) -> Iterator[tuple[list[str], list[str]]]:
    """For each pass: the arrays on which it depends, also through scalars, and those it writes."""
    behind: dict[Buffer, list[str]] = {}
    for statement in pg.walk(program.body):
        reads, writes = pg.accesses(statement)
        if isinstance(statement, pg.Rename):  # a carry keeps its first meaning, to avoid a cycle
            for target, source in zip(*statement, strict=True):
                behind.setdefault(target, behind.get(source, [source.name]))
            continue
        names = (behind.get(b, [b.name] * bool(b.shape)) for b in reads if b not in writes)
        sources = list(dict.fromkeys(itertools.chain.from_iterable(names)))
        if isinstance(statement, pg.Kernel | pg.Call):
            is_patch = isinstance(statement, pg.Kernel) and statement.is_patch
            made = {b: b.name + f" after {program.passes[statement]}" * is_patch for b in writes}
            sources += [name for b in writes if is_patch for name in behind.get(b, [b.name])]
            behind |= {buffer: [name] for buffer, name in made.items()}
            yield sources, list(made.values())
        else:
            behind |= {buffer: sources for buffer in writes if not buffer.shape}


def legend(program: pg.Program) -> Iterator[str]:
    given = (each for each in program.arguments if each.shape != (1,))
    if listed := [f"{each.name} {Type(each.shape, each.dtype)}" for each in given]:
        yield f"array arguments, in order: {_listed(listed)}"


def outline(
    program: pg.Program,
    block: pg.Block | None = None,
    in_loop: bool = False,
    is_alone: bool = False,
) -> Iterator[str]:
    def indented(inner: pg.Block) -> Iterator[str]:
        repeats = in_loop or isinstance(statement, pg.Loop)
        alone = is_alone or (isinstance(statement, pg.Loop) and statement.is_alone)
        return (f"    {line}" for line in outline(program, inner, repeats, alone))

    is_first, in_scalars = True, False
    for statement in program.body if block is None else block:
        if isinstance(statement, pg.Assign | pg.Combine | pg.Check):
            if isinstance(statement, pg.Combine) and not in_scalars:
                yield "every member combines the partial results, and does the scalar arithmetic"
                in_scalars = True
        elif isinstance(statement, pg.Kernel | pg.Call):
            yield from _pass_lines(program, statement, is_first)
            copies = statement.copies if in_loop and isinstance(statement, pg.Kernel) else ()
            yield from (f"    copies a whole array {each}" for each in copies)
            is_first, in_scalars = False, False
        elif isinstance(statement, pg.Barrier) and program.team > 1 and not is_alone:
            yield "barrier"
        elif isinstance(statement, pg.Loop) and statement.spent:  # the rounds of an ensemble
            yield from outline(program, statement.body[:1])
        elif isinstance(statement, pg.Loop):
            limit = statement.count
            count = limit.value if limit.op == "const" else "a run-time number of"
            limits = [f"for {count} iterations"] * (str(count) != str(UNBOUNDED))
            limits += ["while its condition holds"] * (statement.going.op != "const")
            limits += ["on one thread"] * (statement.is_alone and program.team > 1)
            yield f"loop {', '.join(limits)} ({statement.origin.short}):"
            if _is_nest(statement) and statement.iterations and statement.iterations.obstacle:
                yield f"    its iterations run in order, as {statement.iterations.obstacle}"
            yield from indented(statement.body)
        elif isinstance(statement, pg.If) and (
            pg.kernels_in([statement])
            or pg.loops_in([statement])
            or any(isinstance(x, pg.Call) for x in pg.walk([statement]))
        ):
            yield from ("if:", *indented(statement.then), "else:", *indented(statement.otherwise))
        elif isinstance(statement, pg.Wavefront):
            yield f"wavefront, {statement.depth} kernels to a pass over memory:"
            yield from indented(statement.body)


def _is_nest(loop: pg.Loop) -> bool:
    """Unlike the loop of a solver, it works on parts of arrays, so it might have been parallel."""
    kernels = pg.kernels_in(loop.body)
    return not kernels or any(isinstance(x, pg.Put) or getattr(x, "is_patch", 0) for x in loop.body)


def _pass_lines(program: pg.Program, each: pg.Kernel | pg.Call, is_first: bool) -> Iterator[str]:
    reads, writes = pg.accesses(each)
    sources = {buffer.slot for buffer in reads if buffer not in writes}
    written = [b.slot.name + " in place" * (b.slot in sources) for b in writes]
    read = [buffer.name for buffer in sorted(sources) if buffer.shape]
    lines = _listed(list(dict.fromkeys(origin.short for origin in each.origins)))
    traffic = f"reads {_listed(read) or 'no array'}; writes {_listed(written)}"
    yield f"{program.passes[each]} ({lines}): {traffic}"
    for text in details(each) if isinstance(each, pg.Kernel) else [summary(each)]:
        yield f"    {text}"
    if isinstance(each, pg.Kernel) and each.why_apart and not is_first:
        yield f"    not fused: {each.why_apart}"
