"""Prints small matrix products as tiles of accumulators that stay in vector registers.

Whether a kernel's rows are the result's rows or its terms, a block of them is C += A B with B and C
contiguous along their columns. Each strip of columns gets a function with every stride built in.
"""

from collections.abc import Iterator
from typing import NamedTuple

from codegen.backends.cpu import machine
from codegen.emit.interface import value_type
from codegen.emit.scalar import Printer, flat_index
from codegen.emit.text import Source
from codegen.schedule.program import Kernel, Product

RUN = 256  # terms at a time, so that a strip of B stays in L1 and a sum stays accurate
ACROSS_RUN = 64  # the same, where each term of A is a stream from memory
MAX_HEIGHT = 8  # rows of A that are read at once, beyond which they evict each other
FAR_BYTES = 1024  # a step that no prefetcher follows
COLUMNS = 2  # the axis


class _Strip(NamedTuple):
    start: int
    stop: int
    widths: tuple[int, ...]  # of the vectors that cover one step from `start`


def _strips(columns: int, itemsize: int) -> Iterator[_Strip]:
    lanes = machine.registers().nbytes // itemsize
    widths = [lanes] * (columns // lanes)
    widths += [1 << k for k in reversed(range(lanes.bit_length() - 1)) if columns >> k & 1]
    # Pairs of whole vectors in a loop, and then the rest, at most three to a strip.
    pairs = max(columns // (2 * lanes) - (len(widths) % 2 and columns % (2 * lanes) <= lanes), 0)
    if start := 2 * lanes * pairs:
        yield _Strip(0, start, (lanes, lanes))
    for k in range(2 * pairs, len(widths), 3):
        part = tuple(widths[k : k + 3])
        yield _Strip(start, start + sum(part), part)
        start += sum(part)


def streams_across(sweep: Product) -> bool:
    """Whether A is too large for the cache, and its memory runs across the result's rows."""
    a = sweep.writes[0].value.inputs[0]
    if 0 in sweep.folded or not a.is_array_load or a.index[-1].stride(0) != 1:
        return False
    return sweep.box[0] * sweep.box[1] * sweep.width > 2 * machine.own_cache_bytes()


def suits_tiles(kernel: Kernel, sweep: Product) -> bool:
    (write,) = sweep.writes
    if not all(x.is_array_load for x in write.value.inputs):
        return False
    a, b = (flat_index(x.payload, x.index, kernel) for x in write.value.inputs)
    is_contiguous = b.stride(COLUMNS) == flat_index(*write[:2], kernel).stride(COLUMNS) == 1
    return is_contiguous and all(x.stride(k) is not None for x in (a, b) for k in (0, 1))


class ProductPrinter:
    def __init__(self, out: Source, kernel: Kernel, sweep: Product, name: str) -> None:
        self._out, self._kernel, self._sweep, self._name = out, kernel, sweep, name
        (write,), self._terms = sweep.writes, min(sweep.folded)
        self._rows, self._kind = 1 - self._terms, value_type(write.buffer.dtype)
        self._places = [*((x.payload, x.index) for x in write.value.inputs), write[:2]]
        a, b, c = (flat_index(*place, kernel) for place in self._places)
        self._row_steps = [flat.stride(self._rows) or 0 for flat in (a, c)]
        self._term_steps = [flat.stride(self._terms) or 0 for flat in (a, b)]
        self._strips = list(_strips(sweep.box[COLUMNS], write.buffer.dtype.itemsize))

    def _heights(self, strip: _Strip) -> list[int]:
        """Of the tiles that it takes to cover every number of rows that a block may have."""
        vectors, (chunk, block), rows = len(strip.widths), self._kernel.partition, self._kernel.rows
        full = min((machine.registers().number - vectors - 1) // vectors, MAX_HEIGHT)
        if self._out.size.varies(rows if self._terms else self._sweep.box[1]):
            return [full, *(height for height in (4, 2, 1) if height < full)]
        blocks = {block, chunk % block, rows % chunk % block}
        counts = blocks if self._terms else {self._sweep.box[1]}
        whole = [full] * any(count >= full for count in counts)
        return sorted({*whole, *(count % full for count in counts)} - {0}, reverse=True)

    def print_functions(self) -> None:
        out, kind, (_, c_row) = self._out, self._kind, self._row_steps
        arrays = f"const {kind} *a, const {kind} *b, {kind} *restrict c"
        for number, strip in enumerate(self._strips):
            name = f"{self._name}_{number}"
            header = f"{name}({arrays}, i64 rows, i64 terms, bool adds)"
            # clang's pragma must open its block, and the function's own may start with its sizes.
            with out.function(name, f"static LT_CONTRACTING void {header}"), out.block(""):
                out.line("LT_CONTRACT")
                row, term = map(out.size, (self._row_steps[0], self._term_steps[0]))
                out.line(f"const i64 a_row = {row}, a_term = {term};")
                for width in dict.fromkeys(strip.widths):
                    size = f"vector_size({width} * sizeof *a), aligned(1), may_alias"
                    attribute = f" __attribute__(({size}))" * (width > 1)
                    out.line(f"typedef {kind} V{width}{attribute};")
                for height in self._heights(strip):
                    steps = f"rows -= {height}, a += {height} * a_row, c += {height * c_row}"
                    with out.block(f"for (; rows >= {height}; {steps})"):
                        self._tile(height, strip.widths)

    def _tile(self, height: int, widths: tuple[int, ...]) -> None:
        out, vectors = self._out, [(width, sum(widths[:k])) for k, width in enumerate(widths)]
        (_, c_row), (a_term, b_term) = self._row_steps, self._term_steps
        for v, width in enumerate(widths):
            out.line(f"V{width} {', '.join(f'c{r}_{v} = {{0}}' for r in range(height))};")
        with out.block("for (i64 k = 0; k < terms; k++)"):
            if abs(a_term) * self._sweep.width >= FAR_BYTES:
                ahead = 2 * machine.LINE_BYTES // self._sweep.width
                out.line(f"__builtin_prefetch(a + k * a_term + {ahead}, 0, 2);")
            for v, (width, offset) in enumerate(vectors):
                out.line(f"const V{width} b{v} = *(const V{width} *)(b + k * {b_term} + {offset});")
            for r in range(height):
                terms = " ".join(f"c{r}_{v} += a{r} * b{v};" for v in range(len(widths)))
                out.line(f"const {self._kind} a{r} = a[k * a_term + {r} * a_row]; {terms}")
        for header, assignment in ("if (adds)", "+="), ("else", "="):
            with out.block(header):
                for r in range(height):
                    places = (f"*(V{width} *)(c + {r * c_row + at})" for width, at in vectors)
                    out.line(" ".join(f"{x} {assignment} c{r}_{v};" for v, x in enumerate(places)))

    def print_calls(self, printer: Printer) -> None:
        """For the rows `lo` to `hi`. A chunk has cleared its partial results."""
        out, spans = self._out, [("lo", "hi"), ("0", self._out.size(self._sweep.box[1]))]
        (first_row, last_row), (first, last) = spans[self._rows], spans[self._terms]
        k, adds = f"i{self._terms}", f"i{self._terms} > 0" if self._terms else "1"
        run = ACROSS_RUN if streams_across(self._sweep) else RUN
        starts = f"i{self._rows} = {first_row}, {k} = {first}"
        with out.block(f"for (i64 {starts}; {k} < {last}; {k} += {run})"):
            arrays = ", ".join(f"&{printer.element(*place)}" for place in self._places)
            sizes = f"{last_row} - {first_row}, lt_smaller({last} - {k}, {run})"
            for number, (start, stop, widths) in enumerate(self._strips):
                out.line(f"for (i64 i2 = {start}; i2 < {stop}; i2 += {sum(widths)})")
                out.line(f"    {self._name}_{number}({arrays}, {sizes}, {adds});")
