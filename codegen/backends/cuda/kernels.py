"""Prints a Kernel as a device function. Every form of loop calls the same one, so all agree."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from codegen.backends.cuda import ordered
from codegen.backends.cuda.mapping import MAX_PACKED_COST, choose_mapping, pack_of
from codegen.backends.cuda.target import THREADS
from codegen.backends.device import ALIGNMENT
from codegen.emit import control, outline
from codegen.emit.interface import value_type
from codegen.emit.scalar import Printer, fill, literal, memory_type, scratch_offsets
from codegen.emit.text import Source
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import DType
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.expr import Expr
from codegen.schedule.index import Index
from codegen.schedule.program import Kernel, Members, Sweep, Write, kernels_in

LOADS_IN_FLIGHT = 8
MAX_HELD = 32  # accumulators that a thread keeps in registers from block to block

_Access = tuple[Buffer, Index | int, str]  # a pack's start or a lone store's number, and its guard


def math_name(name: str, dtype: DType) -> str:
    return name + "f" * (dtype.itemsize == 4)


class DevicePrinter(Printer):
    def cast(self, value: str, source: DType, target: DType) -> str:
        """A GPU saturates a float that an integer cannot hold, where NumPy's cast wraps."""
        if source.kind == "f" and target.kind in "iu":
            is_wide = target.itemsize == 8 or target == "uint32"
            through = "unsigned" if target == "uint64" else "wide" if is_wide else "narrow"
            return f"({value_type(target)})lt_as_{through}({value})"
        return super().cast(value, source, target)


def fold_call(fold: str, dtype: DType, value: str, count: int = THREADS, stride: int = 1) -> str:
    kind = value_type(dtype)
    folded = fill(ELEMENTWISE[fold].c_text(dtype), dtype, math_name, "a", "b")
    step = f"[]({kind} a, {kind} b) -> {kind} {{ return {folded}; }}"
    return f"lt_fold<{count}, {stride}>({value}, {step})" if count > 1 else value


def call(kernel: Kernel, name: str) -> str:
    arguments = [buffer.name for buffer, _ in control.parameters(kernel)]
    return f"{name}({', '.join(arguments + ['scratch'] * bool(scratch_bytes(kernel)))});"


def scratch_bytes(kernel: Kernel) -> int:
    if isinstance(kernel, Members):
        return max(map(scratch_bytes, kernels_in(kernel.statements)), default=0)
    return scratch_offsets(kernel, ALIGNMENT)[1]


def _integer(count: int) -> str:
    return "i32" if count < 2**30 else "i64"


def assume_global(out: Source, buffers: Iterable[Buffer]) -> None:
    """A pointer that was read from the state would otherwise take slower, generic accesses."""
    for buffer in (each for each in buffers if each.shape):
        out.line(f"__builtin_assume(__isGlobal({buffer.name}));")


@contextlib.contextmanager
def function(out: Source, kernel: Kernel, name: str) -> Iterator[None]:
    parameters = dict(control.parameters(kernel))
    # No `__restrict__`: within a persistent kernel, these arrays do change.
    declared = [
        "const " * (bool(buffer.shape) and not is_written) + control.declaration(buffer)
        for buffer, is_written in parameters.items()
    ]
    declared += ["char *scratch"] * bool(scratch_bytes(kernel))
    for text in () if out.size.are_general else outline.details(kernel):
        out.line(f"// {text}")
    with out.block(f"LT_INLINE void {name}({', '.join(declared)})"):
        assume_global(out, parameters)
        for buffer, offset in scratch_offsets(kernel, ALIGNMENT)[0].items():
            pointer = f"({memory_type(buffer.dtype)} *)(scratch + {out.size(offset)})"
            out.line(f"{control.declaration(buffer)} = {pointer};")
        out.line("const i32 thread = threadIdx.x;")
        yield
    out.line()


def print_chunks(out: Source, kernel: Kernel, vectorise: bool, is_alone: bool) -> None:
    """A block that `is_alone` takes them all."""
    rank, team = ("0", "1") if is_alone else ("blockIdx.x", "gridDim.x")
    printer = DevicePrinter(out, math_name, kernel)
    if kernel.ordered:
        ordered.print_rows(printer, kernel.ordered, rank, team)
        return
    sweeps = [_SweepPrinter(printer, kernel, sweep, vectorise) for sweep in kernel.sweeps]
    (chunk_rows, block_rows), rows = kernel.partition, kernel.rows
    per_chunk, whole, blocks = chunk_rows // block_rows, rows // block_rows, -(-rows // block_rows)
    kind, is_any = _integer(blocks), out.size.varies(rows)
    size = functools.partial(out.size, within=rows)

    def block(number: Index, header: str) -> None:
        printer.first_row = number.times(block_rows)
        with printer.block(header):
            for sweep in sweeps:
                sweep.block(number)
                if len(sweeps) > 1:
                    out.line("__syncthreads();")

    def whole_or_short_block() -> None:
        if is_any:
            block(ix.axis(ix.BLOCK, max(whole, 2)), f"if (block < {size(whole)})")
            block(ix.axis(ix.BLOCK, whole + 2), "else")
            return
        if whole:
            block(ix.axis(ix.BLOCK, whole), f"if (block < {whole})" * (whole < blocks))
        if whole < blocks:  # the last block is short, and alone pays for bounds checks
            block(ix.fixed(whole), "else" * bool(whole))

    chunks = size(kernel.chunks)
    with out.block(f"for ({kind} chunk = {rank}; chunk < {chunks}; chunk += {team})"):
        for sweep in sweeps:
            sweep.begin_chunk()
        if per_chunk == 1 and not (is_any and kernel.partials):
            out.line(f"const {kind} block = chunk;")
            whole_or_short_block()
        else:
            first = f"chunk * {size(per_chunk)}"
            bound = f"block < {first} + {size(per_chunk)}"
            bound += f" && block < {size(blocks)}" * bool(is_any or blocks % per_chunk)
            with out.block(f"for ({kind} block = {first}; {bound}; block++)"):
                whole_or_short_block()
        for sweep in sweeps:
            sweep.end_chunk()


class _SweepPrinter:
    def __init__(self, printer: Printer, kernel: Kernel, sweep: Sweep, vectorise: bool) -> None:
        self._printer, self._out, self._kernel, self._sweep = printer, printer.out, kernel, sweep
        m = self._mapping = choose_mapping(sweep, kernel, vectorise)
        self._sums = {k: printer.fresh("sums") for k, w in enumerate(sweep.writes) if w.fold}
        self._passes = -(-m.items // m.item_threads)
        self._spans_blocks = 0 in sweep.folded and len(set(kernel.partition)) > 1
        accumulators = self._passes * m.item_pack * len(self._sums)
        self._is_held = self._spans_blocks and accumulators <= MAX_HELD
        fast = m.term_threads if m.terms_are_contiguous else m.item_threads
        threads = ("thread", "0") if fast == THREADS else (f"thread % {fast}", f"thread / {fast}")
        self._item_thread, self._term_thread = threads[::-1] if m.terms_are_contiguous else threads

    def begin_chunk(self) -> None:
        if self._is_held:
            self._clear(self._passes)

    def end_chunk(self) -> None:
        if self._is_held:
            with self._each_pass() as item:
                self._finish(ix.ZERO, item)

    def block(self, number: Index) -> None:
        m = self._mapping
        if not self._sums:
            with self._strided(ix.ITEM, self._item_thread, m.item_threads, m.items) as items:
                self._points(number, [(item, ix.ZERO) for item in items])
            return
        size = self._out.size
        is_short = size.varies(m.items) or bool(m.items % m.item_threads)
        with self._each_pass() as item:
            if not self._is_held:
                self._clear(1)
            with (
                self._printer.block(f"if (item < {size(m.items)})" * is_short),
                self._strided(ix.TERM, self._term_thread, m.term_threads, m.terms) as terms,
            ):
                self._points(number, [(item, term) for term in terms])
            if not self._is_held:
                self._finish(number, item)

    @contextlib.contextmanager
    def _each_pass(self) -> Iterator[Index]:
        """All threads make every pass, as a fold needs them all."""
        m, kind = self._mapping, _integer(self._mapping.items)
        passes = self._passes if self._is_held else self._out.size(self._passes, m.items)
        self._out.line("#pragma unroll" if self._is_held else "#pragma unroll 1")
        with self._printer.block(f"for ({kind} pass = 0; pass < {passes}; pass++)"):
            self._out.line(f"const {kind} item = pass * {m.item_threads} + {self._item_thread};")
            yield ix.axis(ix.ITEM, m.items)

    @contextlib.contextmanager
    def _strided(self, axis: int, first: str, step: int, count: int) -> Iterator[list[Index]]:
        """A thread's loop, unrolled by hand so that loads are issued ahead of stores."""
        sweep, name = self._sweep, ix.AXIS_NAMES[axis]
        loads = sum(len(each.axes) == len(sweep.box) for each in sweep.loads)
        cost = ex.cost(sweep.values) * self._mapping.pack
        affordable = (n for n in (2, 4) if n * cost <= MAX_PACKED_COST // 2)
        most = max((n for n in affordable if n * loads <= LOADS_IN_FLIGHT), default=1)
        copies = max((n for n in (2, 4) if n <= most and count % (n * step) == 0), default=1)
        copies, stop = 1 if self._out.size.varies(count) else copies, self._out.size(count)
        self._out.line(f"#pragma unroll {most // copies}")
        start, advance = f"{_integer(count)} {name} = {first}", f"{name} += {copies * step}"
        with self._printer.block(f"for ({start}; {name} < {stop}; {advance})"):
            yield [ix.axis(axis, count - (copies - 1) * step).plus(k * step) for k in range(copies)]

    def _sum(self, write: int, lane: int) -> str:
        row = "pass" if self._is_held else 0
        return f"{self._sums[write]}[{row}][{lane % self._mapping.item_pack}]"

    def _clear(self, passes: int) -> None:
        for k, name in self._sums.items():
            write, pack = self._sweep.writes[k], self._mapping.item_pack
            row = "{" + ", ".join([literal(_identity(write), write.buffer.dtype)] * pack) + "}"
            kind = value_type(write.buffer.dtype)
            self._out.line(f"{kind} {name}[{passes}][{pack}] = {{{', '.join([row] * passes)}}};")

    def _element(self, block: Index, item: Index, term: Index, lane: int) -> tuple[Sweep, Expr]:
        """The sweep at one element, and whether that element's row exists."""
        axes = self._mapping.axes(block, item, term, lane)
        return self._sweep.substitute(axes), ex.is_below(axes[0], self._kernel.rows)

    def _points(self, block: Index, packs: Sequence[tuple[Index, Index]]) -> None:
        printer, stores, folds = self._printer, [], []
        for item, term in packs:
            for lane in range(self._mapping.pack):
                sweep, exists = self._element(block, item, term, lane)
                for k, write in enumerate(sweep.writes):
                    if write.fold:
                        start = ex.constant(_identity(write), write.buffer.dtype)
                        value = ex.apply("where", start.dtype, exists, write.value, start)
                        folds.append((write._replace(value=value), self._sum(k, lane)))
                    else:
                        stores.append((write, exists))
        values = [write.value for write, _ in (*stores, *folds)]
        self._load_packs(values)
        printer.values(values)
        self._store([(write, printer.value(write.value), exists) for write, exists in stores])
        for write, total in folds:
            self._out.line(f"{total} = {self._folded(write, total, printer.value(write.value))};")

    def _folded(self, write: Write, first: str, second: str) -> str:
        assert write.fold
        return self._printer.operation(write.fold, write.buffer.dtype, first, second)

    def _pack_type(self, buffer: Buffer) -> str:
        return f"lt_pack<{memory_type(buffer.dtype)}, {self._mapping.pack}>"

    def _pack_of(self, buffer: Buffer, index: ix.Indices) -> tuple[Index, int] | None:
        if buffer in self._kernel.scratch:
            return None
        return pack_of(buffer, self._printer.flat(buffer, index), self._mapping.pack)

    def _load_packs(self, values: Sequence[Expr]) -> None:
        printer = self._printer
        packs: dict[tuple[Buffer, Index, str], dict[Expr, int]] = defaultdict(dict)
        for load in (x for x in ex.loads(values) if x.index and not x.is_irregular):
            if found := self._pack_of(load.payload, load.index):
                start, lane = found
                packs[load.payload, start, printer.all_negative(ex.guards(load))][load] = lane
        for (buffer, start, inside), lanes in packs.items():
            if len(lanes) > 1:
                kind, name = self._pack_type(buffer), printer.fresh("p")
                fetch = f"*(const {kind} *)&{buffer.slot.name}[{printer.index(start)}]"
                if inside:
                    self._out.line(f"{kind} {name} = {{}};")
                    self._out.line(f"if ({inside}) {name} = {fetch};")
                else:
                    self._out.line(f"const {kind} {name} = {fetch};")
                cast = "(bool)" * (buffer.dtype.kind == "b")
                printer.names |= {load: f"{cast}{name}.at[{lane}]" for load, lane in lanes.items()}

    def _store(self, stores: Sequence[tuple[Write, str, Expr]]) -> None:
        printer, pack = self._printer, self._mapping.pack
        groups: dict[_Access, dict[int, tuple[Write, str]]] = defaultdict(dict)
        for number, (write, value, exists) in enumerate(stores):
            target = ex.load(write.buffer, write.index)
            if target.op == "load" and (exists.op != "const" or exists.value):
                inside = printer.all_negative([*ex.guards(exists), *ex.guards(target)])
                start, lane = self._pack_of(write.buffer, write.index) or (number, 0)
                groups[write.buffer, start, inside][lane] = write, value
        for (buffer, start, inside), lanes in groups.items():
            guard = f"if ({inside}) " * bool(inside)
            if isinstance(start, Index) and len(lanes) == pack:
                kind, element = self._pack_type(buffer), memory_type(buffer.dtype)
                values = ", ".join(f"({element}){lanes[k][1]}" for k in range(pack))
                place = f"*({kind} *)&{buffer.slot.name}[{printer.index(start)}]"
                self._out.line(f"{guard}{place} = {kind}{{{{{values}}}}};")
            else:
                for write, value in lanes.values():
                    self._out.line(f"{guard}{printer.element(buffer, write.index)} = {value};")

    def _finish(self, block: Index, item: Index) -> None:
        """Folds the threads' sums, and has the first thread of each item store the result."""
        printer, m, stores = self._printer, self._mapping, []
        stride = 1 if m.terms_are_contiguous else m.item_threads
        for lane in range(m.item_pack):
            sweep, exists = self._element(block, item, ix.ZERO, lane)
            for k in self._sums:
                write, total = sweep.writes[k], self._sum(k, lane)
                assert write.fold
                if m.term_threads > 1:
                    dtype = write.buffer.dtype
                    folded = fold_call(write.fold, dtype, total, m.term_threads, stride)
                    self._out.line(f"{total} = {folded};")
                stores.append((write, total, exists))
        with printer.block(f"if ({self._term_thread} == 0 && item < {self._out.size(m.items)})"):
            if self._spans_blocks and not self._is_held:
                chunk_rows, block_rows = self._kernel.partition
                for write, total, _ in stores:
                    step = self._folded(write, printer.element(write.buffer, write.index), total)
                    self._out.line(f"if (block % {chunk_rows // block_rows}) {total} = {step};")
            self._store(stores)


def _identity(write: Write) -> object:
    assert write.fold
    return prim.identity(write.fold, write.buffer.dtype)
