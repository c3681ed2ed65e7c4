"""Prints small members, one to each SIMD lane. A worker's variables are arrays in its own memory,
so it can stop at any back edge, and go on from there in the next round.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from codegen.alignment import round_up
from codegen.backends.cpu.masks import Kind, Piece, Run, Vectorised, When, While, scalars, vectorise
from codegen.backends.cpu.printer import APART, CpuPrinter, is_far, math_name
from codegen.emit import members
from codegen.emit.interface import value_type
from codegen.emit.scalar import memory_type
from codegen.emit.text import Source
from codegen.schedule import expr as ex
from codegen.schedule.buffer import Buffer
from codegen.schedule.program import Assign, Block, Check, Members, Put, failures_in, slot_accesses

LANES = 16
DEALT_TOGETHER = 64  # neighbours tend to take the same branches, and write the same cache lines


def _every(pieces: Sequence[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        yield piece
        yield from () if isinstance(piece, Run) else _every(piece.body)


def _all_pieces(code: Vectorised) -> list[Piece]:
    return list(_every([*code.prologue, *filter(None, [code.main]), *code.epilogue]))


def _inputs(run: Run) -> list[Buffer]:
    """The variables that it reads before it writes them."""
    found: dict[Buffer, None] = {}
    made: set[Buffer] = set()
    for reads, writes in map(scalars, run.statements):
        found |= {each: None for each in reads if each not in made}
        made.update(writes)
    return list(found)


def _lasting(code: Vectorised) -> list[Buffer]:
    """The variables that pass from one loop over the lanes to another."""
    pieces = _all_pieces(code)
    read = (each for piece in pieces if isinstance(piece, Run) for each in _inputs(piece))
    return sorted({code.fresh, code.live, *read, *(each.mask for each in pieces if each.mask)})


_vectorised = functools.lru_cache(maxsize=8)(vectorise)


def state_bytes(block: Block) -> int:
    return round_up(64 + 8 * LANES * (len(_lasting(_vectorised(block))) + 2))


class LanePrinter:
    def __init__(self, out: Source, kernel: Members, name: str) -> None:
        self._out, self._kernel, self._code = out, kernel, _vectorised(kernel.statements)
        self._name = name
        self._lasting = dict.fromkeys([*_lasting(self._code), kernel.member, kernel.slot])
        self._printer = CpuPrinter(out, math_name)
        self._printer.is_in_lanes = True
        self._failures = failures_in(kernel.statements)
        loops = (each for each in _all_pieces(self._code) if isinstance(each, While))
        self._pauses = {each.mask: number for number, each in enumerate(loops, 1)}
        self._calls: dict[int, str] = {}  # by the identity of a run
        # Masks as wide as the data save packing and unpacking them.
        widths = Counter(each.dtype.itemsize for each in self._lasting if each.dtype.kind == "f")
        self._mask_type = "i32" if widths[4] > widths[8] else "i64"

    def print_runs(self) -> None:
        """Each is a function, as a C compiler's time grows faster than the length of one."""
        out = self._out
        with out.block("typedef struct", close=f"}} {self._name}_Lanes;"):
            for each in self._lasting:
                kind = self._mask_type if each.dtype.kind == "b" else value_type(each.dtype)
                out.line(f"{kind} {each.name}[{LANES}];")
            out.line("i64 dealt, resume;")
        out.line()
        for run in (each for each in _all_pieces(self._code) if isinstance(each, Run)):
            name = f"{self._name}_run{len(self._calls)}"
            arrays = sorted(b for b in set.union(*slot_accesses(run.statements)) if b.shape)
            self._calls[id(run)] = f"{name}({', '.join(['v', *(b.name for b in arrays)])})"
            declared = (f"{memory_type(b.dtype)} *restrict {b.name}" for b in arrays)
            parameters = ", ".join([f"{self._name}_Lanes *restrict v", *declared])
            header = f"{APART} i32 {name}({parameters})"
            with out.function(name, header), self._printer.function_body():
                (self._angles if run.kind is Kind.ANGLES else self._run)(run)
                out.line("return 0;")

    def print_worker(self) -> None:
        """Within a function that has `chunk`."""
        out, kernel, code = self._out, self._kernel, self._code
        out.line(f"const i64 budget = {kernel.budget};")
        size = kernel.state.nbytes // kernel.workers
        out.line(f"{self._name}_Lanes *v = (void *)({kernel.state.name} + chunk * {size});")
        with out.block(f"if (!{kernel.round.name})"):
            out.line("__builtin_memset(v, 0, sizeof *v);")
            slots = f"v->{kernel.slot.name}[lane] = chunk * {LANES} + lane"
            out.line(f"for (i32 lane = 0; lane < {LANES}; lane++) {slots};")
        out.line("i64 fuel = budget, status = 0, idle = 0;")
        for number in self._pauses.values():
            out.line(f"if (v->resume == {number}) goto resume{number};")
        with out.block("for (;;)"):
            self._deal()
            self._pieces(code.prologue)
            if code.main:
                self._while(code.main, is_main=True)
            self._pieces(code.epilogue)
        out.line("v->resume = 0;")
        out.line("leave:")
        out.line(f"{kernel.reports.slot.name}[chunk] = {members.REPORT};")

    def _next_member(self) -> str:
        kernel = self._kernel
        most = max(min(DEALT_TOGETHER, kernel.count // (8 * kernel.workers)), 1)
        bits, workers = (
            self._out.size(n, kernel.count) for n in (most.bit_length() - 1, kernel.workers)
        )
        start = f"((v->dealt >> {bits}) * {workers} + chunk) << {bits}"
        return f"(({start}) + (v->dealt & ((1 << {bits}) - 1)))"

    def _deal(self) -> None:
        out, fresh, live = self._out, self._code.fresh.name, self._code.live.name
        member, count = self._kernel.member.name, out.size(self._kernel.count)
        with out.block(f"for (i32 lane = 0; lane < {LANES}; lane++)"):
            out.line(f"const i64 next = {self._next_member()};")
            out.line(f"v->{fresh}[lane] = !v->{live}[lane] && next < {count};")
            out.line(f"if (!v->{fresh}[lane]) continue;")
            out.line(f"v->{member}[lane] = next, v->{live}[lane] = 1, v->dealt++;")
        out.line(f"if (!{self._count(self._code.live)}) break;")
        out.line(f"idle = 0, fuel -= {self._code.refill_cost // 16 + 1};")

    def _count(self, mask: Buffer) -> str:
        return f"lt_count_{self._mask_type}(v->{mask.name}, {LANES})"

    def _pieces(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, While):
                self._while(piece)
            elif isinstance(piece, When):
                with self._out.block(f"if ({self._count(piece.mask)})"):
                    self._pieces(piece.body)
            elif any(isinstance(each, Check) for each in piece.statements):
                self._out.line(f"if ((status = {self._calls[id(piece)]})) goto leave;")
            else:
                self._out.line(f"{self._calls[id(piece)]};")

    def _while(self, loop: While, is_main: bool = False) -> None:
        out, number = self._out, self._pauses[loop.mask]
        with out.block(f"resume{number}: for (i32 busy; (busy = {self._count(loop.mask)});)"):
            if is_main:  # refills once idle lanes have cost as much as that will
                patience = LANES * self._code.refill_cost // max(loop.cost, 1)
                has_more = f"{self._next_member()} < {out.size(self._kernel.count)}"
                out.line(f"if ((idle += {LANES} - busy) > {patience} && {has_more}) break;")
            self._pieces(loop.body)
            pause = f"v->resume = {number}, status = {Members.UNFINISHED}; goto leave;"
            out.line(f"if ((fuel -= {loop.cost + 8}) < 0) {{ {pause} }}")

    def _angles(self, run: Run) -> None:
        """Huge angles need a slow reduction. If one turns up, the run is made again with that."""
        self._out.line(f"{self._mask_type} far[{LANES}];")
        self._printer.math_name = functools.partial(math_name, near=True)
        self._run(run, finds_far=True)
        self._printer.math_name = math_name
        self._out.line(f"if (!lt_count_{self._mask_type}(far, {LANES})) return 0;")
        self._run(run._replace(kind=Kind.SCALAR))

    def _run(self, run: Run, finds_far: bool = False) -> None:
        out, printer, declared = self._out, self._printer, set(_inputs(run))
        header = f"for (i32 lane = 0; lane < {LANES}; lane++)"
        header += f" if (v->{run.mask.name}[lane])" if run.mask else ""
        self._widen_flags(run)
        out.line("#pragma GCC unroll 1" if run.kind is Kind.SCALAR else "#pragma omp simd")
        with printer.block(header):
            for each in sorted(declared):
                out.line(f"{value_type(each.dtype)} {each.name} = v->{each.name}[lane];")
            made: dict[Buffer, None] = {}
            for statement in run.statements:
                if isinstance(statement, Assign):
                    scalar = statement.scalar
                    kind = f"{value_type(scalar.dtype)} " * (scalar not in declared)
                    out.line(f"{kind}{scalar.name} = {printer.inline(statement.value)};")
                    declared.add(scalar)
                    made[scalar] = None
                else:
                    self._effect(statement)
            if finds_far:
                angles = (x.value.inputs[0] for x in run.statements if isinstance(x, Assign))
                tests = (f"({printer.inline(is_far(angle))})" for angle in angles)
                out.line(f"far[lane] = {' | '.join(tests)};")
            for each in filter(self._lasting.__contains__, made):
                out.line(f"v->{each.name}[lane] = {each.name};")

    def _widen_flags(self, run: Run) -> None:
        """Reads the Booleans that all members share. A byte in the loop would keep it scalar."""
        printer = self._printer
        printer.widened = {}
        if run.kind is Kind.SCALAR:
            return
        loads = ex.loads(each.value for each in run.statements if isinstance(each, Assign))
        flags = {x: printer.fresh("flag") for x in loads if x.index and x.dtype.kind == "b"}
        for load, name in flags.items():
            self._out.line(f"const {self._mask_type} {name} = {printer.inline(load)};")
        printer.widened = flags

    def _effect(self, statement: Put | Check) -> None:
        printer = self._printer
        if isinstance(statement, Put):
            value = printer.inline(statement.value)
            self._out.line(f"{printer.element(statement.buffer, statement.index)} = {value};")
        else:
            status = Members.UNFINISHED + 1 + self._failures.index(statement.failure)
            self._out.line(f"if (!({printer.inline(statement.ok)})) return {status};")
